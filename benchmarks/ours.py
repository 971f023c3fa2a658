"""The ways in which fa-mlir runs a workload."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np

import fa_mlir
from contender import Call, Contender, as_stored, integers, offsets, paginate, upload
from fa_mlir._program import choose_target
from fa_mlir._view import Gpu
from report import OURS, PAGED
from workloads import TYPES, Workload

PAGE_SIZES = (1, 16, 64, 256)
# The decode schedule of each target that has both ways to merge split keys, to compare them.
DECODE_FIELDS = {
    "sm_90a": "queries = 16, keys = 64, groups = 1, slices = 4, residents = 2, overlap = false",
    "sm_100a": "queries = 32, keys = 128, groups = 2, slices = 8, stages = 3, score_stages = 2, "
    "correction = true, order = hardware",
}
SPLIT_SCHEDULE = (
    "#fa.schedule<{fields}, heads = {heads}, rescale_threshold = 8, staging = 0, reduce = {reduce}>"
)


def _find_target() -> str:
    try:
        # This need not wait for PyTorch to be imported.
        return choose_target(None, Gpu("CUDA", 0))
    except fa_mlir.DeviceError:
        # PyTorch for ROCm brings its own HIP, which must be the one that we find.
        import torch

        if not torch.version.hip:
            raise
    return choose_target(None, Gpu("HIP", 0))


@functools.cache
def target() -> str:
    """Returns the target of the first GPU."""
    try:
        return _find_target()
    except (RuntimeError, NotImplementedError) as error:
        raise SystemExit(f"error: the benchmark needs a supported GPU: {error}") from None


@dataclasses.dataclass(frozen=True)
class Variant:
    schedule: str | None = None
    splits: int | None = None
    page_size: int | None = None
    in_parts: bool = False
    """Whether each run of equal query lengths gets a call of its own, with a dense Q."""
    as_lambda: bool = False
    """Whether a causal mask is written as a user's function."""
    unquantised: bool = False

    def __str__(self) -> str:
        """Returns the options that are set."""
        sizes = {"splits": self.splits, "page_size": self.page_size}
        words = [f"{name}={size}" for name, size in sizes.items() if size]
        return " ".join([self.schedule, *words] if self.schedule else words)


def variants(workload: Workload, extras: Sequence[Variant]) -> dict[str, Variant]:
    """Returns the default, what the workload's group compares it with, and `extras`."""
    chosen = {OURS: Variant(page_size=workload.page_size)}
    if workload.group in ("decode", "extend"):
        chosen |= {f"{PAGED}{size}": Variant(page_size=size) for size in PAGE_SIZES}
    if workload.group in ("decode", "extend") and target() in DECODE_FIELDS:
        fields, heads = DECODE_FIELDS[target()], workload.heads // workload.kv_heads
        for reduce in ("cluster", "workspace"):
            text = SPLIT_SCHEDULE.format(fields=fields, heads=heads, reduce=reduce)
            chosen[f"reduce = {reduce}"] = Variant(text)
    if workload.group == "mixed":
        chosen["prefill, then decode"] = Variant(page_size=workload.page_size, in_parts=True)
    if workload.name == "llama8b-8k":
        chosen["causal as a lambda"] = Variant(as_lambda=True)
    if workload != workload.unquantised:
        chosen["in bf16"] = Variant(page_size=workload.page_size, unquantised=True)
    for extra in extras:
        page_size = extra.page_size or workload.page_size
        chosen[str(extra)] = dataclasses.replace(extra, page_size=page_size)
    return chosen


def _options(workload: Workload, variant: Variant, upload: Callable[[Any], Any]) -> dict[str, Any]:
    options = workload.options(upload)
    if variant.as_lambda:
        options["mask"] = fa_mlir.masks.function(lambda b, h, i, j: j <= i)
    return options


class _Signature(NamedTuple):
    """What a kernel is compiled for."""

    workload: Workload
    """With no name and no sequences."""
    variant: Variant
    indices: tuple[str, ...]

    def compile(self) -> fa_mlir.Kernel:
        workload, variant, names = self
        ragged = ["q_offsets" in names, *["kv_offsets" in names] * 2]
        q, k, v = (
            np.empty((0, 0, *shape[-2:])[is_ragged:], TYPES[dtype][0])
            for shape, dtype, is_ragged in zip(workload.shapes, workload.types, ragged, strict=True)
        )
        options = _options(workload, variant, np.asarray)
        options |= {
            name: np.empty((0, 0) if name == "page_table" else 0, np.int32) for name in names
        }
        options |= {"schedule": variant.schedule, "splits": variant.splits}
        return fa_mlir.compile(q, k, v, target=target(), **options)


def _signature(workload: Workload, variant: Variant) -> _Signature:
    indices = ["q_offsets"] * (workload.ragged and not variant.in_parts)
    if variant.page_size:
        indices += ["kv_lengths", "page_table"]
    elif workload.ragged_keys:
        indices += ["kv_offsets"]
    return _Signature(
        dataclasses.replace(workload, name="", group="", q_lens=(0,), kv_lens=(0,)),
        dataclasses.replace(variant, page_size=None),
        tuple(indices),
    )


class Compiler:
    """Compiles in the background. Workloads that differ only in lengths share a kernel."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._kernels: dict[_Signature, Future[fa_mlir.Kernel]] = {}

    def start(self, workload: Workload, variant: Variant) -> Callable[[], Contender]:
        """Returns a function that waits for the contender."""
        workload = workload.unquantised if variant.unquantised else workload
        signature = _signature(workload, variant)
        if signature not in self._kernels:
            self._kernels[signature] = self._pool.submit(signature.compile)
        kernel = self._kernels[signature]
        return lambda: functools.partial(_prepare, kernel.result(), workload, variant)


def _runs(q_lens: Sequence[int]) -> Iterator[tuple[slice, slice, int]]:
    """Yields the sequences, the rows and the length of each run of equal query lengths."""
    sequence = row = 0
    for length, run in itertools.groupby(q_lens):
        count = len(list(run))
        yield slice(sequence, sequence + count), slice(row, row + count * length), length
        sequence, row = sequence + count, row + count * length


def _prepare(
    kernel: fa_mlir.Kernel, workload: Workload, variant: Variant, q: Any, k: Any, v: Any
) -> Call:
    indices: dict[str, Any] = {}
    if variant.page_size:
        k, v, indices["page_table"] = paginate(workload, k, v, variant.page_size)
        indices["kv_lengths"] = integers(workload.kv_lens, q)
    elif workload.ragged_keys:
        indices["kv_offsets"] = offsets(workload.kv_lens, q)
    q, k, v = as_stored(workload, q, k, v)
    if variant.in_parts:
        return _prepare_parts(kernel, workload, q, k, v, indices)
    if workload.ragged:
        indices["q_offsets"] = offsets(workload.q_lens, q)
    options = indices | _options(workload, variant, functools.partial(upload, q))
    return Call(lambda: kernel(q, k, v, **options), kernel.plan(q, k, v, **options), workload)


def _prepare_parts(
    kernel: fa_mlir.Kernel, workload: Workload, q: Any, k: Any, v: Any, indices: dict[str, Any]
) -> Call:
    out = q.new_empty(q.shape)
    parts = []
    for sequences, rows, length in _runs(workload.q_lens):
        queries, results = (x[rows].unflatten(0, (-1, length)) for x in (q, out))
        options = {name: index[sequences] for name, index in indices.items()}
        parts.append((queries, options | {"out": results}))

    def run() -> Any:
        for queries, options in parts:
            kernel(queries, k, v, **options)
        return out

    return Call(run, ", ".join(kernel.plan(queries, k, v, **options) for queries, options in parts))
