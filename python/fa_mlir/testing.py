"""The float64 reference and the accuracy rule that every kernel is held to.

Nothing here shares code with the compiler. NumPy arrays are checked with NumPy, and PyTorch
tensors with PyTorch on their own device, which makes long sequences affordable.

The yardstick is the reference's computation in float32, with `exp(s - max)` rounded to the input
type and the output to the output type. A kernel may have twice its RMS error and four times its
worst error. As the yardstick can happen to be exact, a quarter of the input type's epsilon (RMS)
and a half (worst), relative to the output's size, always pass.
"""

import dataclasses
import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import ml_dtypes
import numpy as np

from fa_mlir import masks
from fa_mlir._arrays import Array, is_torch
from fa_mlir._storage import INDICES, Indices

__all__ = ["Accuracy", "Checker", "assert_accurate", "reference", "sample_rows"]

# The most scores to hold at once.
_CHUNK_ELEMENTS = 1 << 24

# Whether the query at position `i` sees key `j`.
_VISIBLE: dict[masks.Mask, Callable[[Array, Array], Array]] = {masks.causal(): lambda i, j: j <= i}


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """A kernel's errors against the reference, and what the rule allows."""

    rms: float
    rms_limit: float
    worst: float
    worst_limit: float
    lse: float
    """The LSE's worst error as a share of its tolerance: 2e-3, or 1e-3 of its size if more."""

    @property
    def ok(self) -> bool:
        """Whether the rule holds. It never does with a NaN."""
        return self.rms <= self.rms_limit and self.worst <= self.worst_limit and self.lse <= 1

    def __str__(self) -> str:
        """Returns one line for a log."""
        return (
            f"RMS error {self.rms:.2e} (limit {self.rms_limit:.2e}), "
            f"worst {self.worst:.2e} (limit {self.worst_limit:.2e}), "
            f"LSE at {self.lse:.0%} of its tolerance"
        )


def _namespace(array: Array) -> Any:
    return sys.modules["torch"] if is_torch(array) else np


def _cast(array: Array, dtype: Any) -> Array:
    return array.to(dtype) if is_torch(array) else array.astype(dtype)


def _attend(q: Array, k: Array, v: Array, visible: Array | None, scale: float, exact: bool) -> Any:
    """Returns O and LSE of `[batch, heads, length, depth]` operands that share one key head."""
    xp = _namespace(q)
    real = xp.float64 if exact else xp.float32
    with np.errstate(all="ignore"):
        scores = (_cast(q, real) @ _cast(k, real).swapaxes(-1, -2)) * scale
        if visible is not None:
            scores = xp.where(visible, scores, -math.inf)
        peak = xp.amax(scores, -1)[..., None]
        peak = xp.where(peak == -math.inf, 0, peak)
        weights = xp.exp(scores - peak)
        total = weights.sum(-1)[..., None]
        if not exact:
            weights = _cast(_cast(weights, q.dtype), real)
        out = xp.where(total == 0, 0, weights @ _cast(v, real) / total)
        return out, (peak + xp.log(total))[..., 0]


def _empty_rows(q: Array, v: Array, count: int) -> tuple[Array, Array]:
    """Returns the O and LSE of `count` rows of a dense `q` that see no key."""
    xp, (batch, _, heads, _) = _namespace(q), q.shape
    return (
        xp.zeros((batch, count, heads, v.shape[-1]), dtype=xp.float64, device=q.device),
        xp.full((batch, heads, count), -math.inf, dtype=xp.float64, device=q.device),
    )


def _evaluate_dense(
    q: Array,
    k: Array,
    v: Array,
    mask: masks.Mask | None,
    align: str,
    scale: float | None,
    rows: Sequence[int],
    *,
    exact: bool,
) -> tuple[Array, Array]:
    xp = _namespace(q)
    (batch, q_len, heads, depth), (_, kv_len, kv_heads, _) = q.shape, v.shape
    scale = 1 / math.sqrt(depth) if scale is None else float(scale)
    offset = {"bottom_right": kv_len - q_len, "top_left": 0}[align]
    chosen = xp.asarray(list(rows), device=q.device)
    keys = xp.arange(kv_len, device=q.device)
    out, lse = _empty_rows(q, v, len(rows))
    if batch == 0 or kv_len == 0:
        return out, lse

    group = heads // kv_heads
    step = max(1, _CHUNK_ELEMENTS // (batch * group * kv_len))
    for start in range(0, len(chosen), step):
        chunk = slice(start, start + step)
        visible = None if mask is None else _VISIBLE[mask](chosen[chunk, None] + offset, keys)
        queries = q[:, chosen[chunk]].swapaxes(1, 2)
        for head in range(kv_heads):
            shared = slice(head * group, (head + 1) * group)
            operands = queries[:, shared], k[:, None, :, head], v[:, None, :, head]
            result, lse[:, shared, chunk] = _attend(*operands, visible, scale, exact)
            out[:, chunk, shared] = result.swapaxes(1, 2)
    return out, lse


class _Sequence(NamedTuple):
    entry: int
    """Which of Q's batch holds it. A ragged Q counts as a batch of one."""
    rows: range
    k: Array
    v: Array


def _gather(x: Array, b: int, indices: dict[str, list[Any]]) -> Array:
    """Returns sequence `b` of K or V as `[length, heads, depth]`."""
    if "kv_offsets" in indices:
        return x[indices["kv_offsets"][b] : indices["kv_offsets"][b + 1]]
    length = indices["kv_lengths"][b] if "kv_lengths" in indices else x.shape[1]
    if "page_table" in indices:
        pages = indices["page_table"][b][: math.ceil(length / max(x.shape[1], 1))]
        return x[pages].reshape(len(pages) * x.shape[1], *x.shape[2:])[:length]
    start = indices["kv_starts"][b] if "kv_starts" in indices else 0
    return x[b, start : start + length]


def _sequences(q: Array, k: Array, v: Array, indices: dict[str, list[Any]]) -> Iterator[_Sequence]:
    if "q_offsets" in indices:
        places = [(0, range(*ends)) for ends in itertools.pairwise(indices["q_offsets"])]
    else:
        places = list(enumerate(map(range, indices.get("q_lengths", [q.shape[1]] * len(q)))))
    for b, (entry, rows) in enumerate(places):
        yield _Sequence(entry, rows, _gather(k, b, indices), _gather(v, b, indices))


def _read_indices(indices: Indices) -> dict[str, list[Any]]:
    given: dict[str, Any] = dict(indices)
    for name in given.keys() - INDICES:
        raise TypeError(f"there is no argument called '{name}'")
    return {name: array.tolist() for name, array in given.items() if array is not None}


def _evaluate(
    q: Array,
    k: Array,
    v: Array,
    mask: masks.Mask | None,
    align: str,
    scale: float | None,
    rows: Sequence[int],
    indices: dict[str, list[Any]],
    *,
    exact: bool,
) -> tuple[Array, Array]:
    """Gathers each sequence, whatever the storage form, and attends to it as a dense one."""
    if not indices:
        return _evaluate_dense(q, k, v, mask, align, scale, rows, exact=exact)
    ragged = "q_offsets" in indices
    q = q[None] if ragged else q
    out, lse = _empty_rows(q, v, len(rows))
    for entry, owned, keys, values in _sequences(q, k, v, indices):
        if places := [place for place, row in enumerate(rows) if row in owned]:
            operands = q[entry, owned.start : owned.stop][None], keys[None], values[None]
            local = [rows[place] - owned.start for place in places]
            results = _evaluate_dense(*operands, mask, align, scale, local, exact=exact)
            out[entry][places], lse[entry][:, places] = results[0][0], results[1][0]
    return (out[0], lse[0]) if ragged else (out, lse)


def reference(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: masks.Mask | None = None,
    align: str = "bottom_right",
    scale: float | None = None,
    rows: Sequence[int] | None = None,
    **indices: Unpack[Indices],
) -> tuple[Array, Array]:
    """Returns the output and LSE in float64, for all query rows or only for `rows`.

    `indices` are the offsets, lengths and page table of `fa_mlir.attention`. In a ragged batch
    `rows` count through all the sequences, and a row that none owns comes out empty.
    """
    rows = range(q.shape[-3]) if rows is None else rows
    return _evaluate(q, k, v, mask, align, scale, rows, _read_indices(indices), exact=True)


def _rms_and_worst(values: Array) -> tuple[float, float]:
    if 0 in values.shape:
        return 0.0, 0.0
    return math.sqrt(float((values**2).mean())), float(abs(values).max())


def _lse_error(lse: Array, expected: Array) -> float:
    xp = _namespace(lse)
    with np.errstate(invalid="ignore"):
        tolerance = xp.where(abs(expected) > 2, abs(expected) * 1e-3, 2e-3)
        return _rms_and_worst(xp.where(lse == expected, 0, (lse - expected) / tolerance))[1]


class Checker:
    """The reference and the yardstick of one problem, to measure any number of results by.

    The arguments are those of `reference`. Rows of a ragged batch that no sequence owns do not
    count.
    """

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        mask: masks.Mask | None = None,
        align: str = "bottom_right",
        scale: float | None = None,
        rows: Sequence[int] | None = None,
        **indices: Unpack[Indices],
    ) -> None:
        entries = _read_indices(indices)
        self._rows = list(range(q.shape[-3]) if rows is None else rows)
        if offsets := entries.get("q_offsets"):
            self._rows = [row for row in self._rows if offsets[0] <= row < offsets[-1]]
        problem = q, k, v, mask, align, scale, self._rows, entries
        self._out, self._lse = _evaluate(*problem, exact=True)
        self._yardstick, _ = _evaluate(*problem, exact=False)
        self._epsilon = float((_namespace(q) if is_torch(q) else ml_dtypes).finfo(q.dtype).eps)
        *batch, q_len, heads, _ = q.shape
        self._shapes = {"out": (*batch, q_len, heads, v.shape[-1]), "lse": (*batch, heads, q_len)}

    def measure(self, out: Array, lse: Array | None = None) -> Accuracy:
        """Measures a kernel's results, which are given whole even if only some rows count."""
        for (name, shape), given in zip(self._shapes.items(), (out, lse), strict=True):
            if given is not None and tuple(given.shape) != shape:
                raise ValueError(f"'{name}' has shape {tuple(given.shape)}, but must have {shape}")
        real = self._out.dtype
        rms, worst = _rms_and_worst(_cast(out[..., self._rows, :, :], real) - self._out)
        yardstick = _cast(_cast(self._yardstick, out.dtype), real)
        yardstick_rms, yardstick_worst = _rms_and_worst(yardstick - self._out)
        size_rms, size_worst = _rms_and_worst(self._out)
        return Accuracy(
            rms,
            max(2 * yardstick_rms, self._epsilon / 4 * size_rms),
            worst,
            max(4 * yardstick_worst, self._epsilon / 2 * size_worst),
            0.0 if lse is None else _lse_error(_cast(lse[..., self._rows], real), self._lse),
        )


def assert_accurate(
    out: Array, q: Array, k: Array, v: Array, *, lse: Array | None = None, **options: Any
) -> Accuracy:
    """Raises `AssertionError` unless the rule holds. `options` are those of `reference`."""
    accuracy = Checker(q, k, v, **options).measure(out, lse)
    if not accuracy.ok:
        raise AssertionError(f"outside the accuracy rule: {accuracy}")
    return accuracy


def sample_rows(q_len: int, count: int, seed: int = 0) -> list[int]:
    """Returns about `count` query rows: the first, the last, and random ones between."""
    if q_len <= count:
        return list(range(q_len))
    between = np.random.default_rng(seed).choice(q_len, count, replace=False)
    return sorted({0, q_len - 1, *between.tolist()})
