"""The shapes that are timed."""

import dataclasses
import fnmatch
import functools
import itertools
import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from fa_mlir import masks

FP8 = "e4m3"
# NumPy's and PyTorch's name for each type, and its bytes.
TYPES = {
    "f32": ("float32", 4),
    "bf16": ("bfloat16", 2),
    "f16": ("float16", 2),
    FP8: ("float8_e4m3fn", 1),
}
# The shapes that the schedules were chosen on, and calls as users make them.
TUNED, FIELD = (Path(__file__).with_name(name) for name in ("workloads.json", "field.json"))
TRAINING = Path(__file__).with_name("training.json")
# Brings seven standard deviations to the largest FP8 number.
FP8_SCALE, FP8_LARGEST = 1 / 64, 448
LOWEST_BF16 = -255 * 2.0**120


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    group: str
    q_lens: tuple[int, ...]
    kv_lens: tuple[int, ...]
    heads: int
    kv_heads: int
    depth: int
    depth_v: int
    dtype: str
    kv_dtype: str
    ragged: bool
    """Whether Q is. The keys are wherever Q is, or where their lengths differ."""
    mask: str
    """Any but "none", "neighbourhood" and "blocks" is causal, narrowed or widened by the next."""
    window: int = 0
    """The keys that a query sees, its own included."""
    chunk: int = 0
    prefix: int = 0
    documents: tuple[int, ...] = ()
    width: int = 0
    """Of the image in which a query sees the square that reaches `radius` each way."""
    radius: int = 0
    block: int = 0
    """The side of the blocks of scores, of which a head keeps the diagonal and `density` more."""
    density: float = 0
    as_tensor: str | None = None
    """Whether a causal mask is passed as "bool", or as a "float" bias of 0 and the lowest bf16."""
    bias: tuple[int, ...] = ()
    """The batch and the heads of a bf16 bias."""
    softcap: float | None = None
    alibi: bool = False
    sinks: bool = False
    dropout: float = 0
    v_is_view_of_k: bool = False
    page_size: int | None = None
    capacity: int = 0
    """The tokens that the page table has room for, if more than the longest sequence's."""

    @property
    def hides_keys(self) -> bool:
        """Whether the mask has any effect. A lone query is the last, and sees every key."""
        return self.mask != "none" and (self.mask != "causal" or max(self.q_lens) > 1)

    @property
    def ragged_keys(self) -> bool:
        return self.ragged or len(set(self.kv_lens)) > 1

    @property
    def memory_bound(self) -> bool:
        return self.group in ("decode", "extend", "mixed", "serving") or max(self.q_lens) == 1

    @property
    def types(self) -> tuple[str, str, str]:
        """Those of Q, K and V."""
        return self.dtype, self.kv_dtype, self.kv_dtype

    @property
    def unquantised(self) -> "Workload":
        """The same with no FP8, which is what the inputs are made for."""
        dtype = "bf16" if self.dtype == FP8 else self.dtype
        return dataclasses.replace(self, dtype=dtype, kv_dtype=dtype)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of Q, K and V, dense or ragged."""

        def rows(lengths: tuple[int, ...], ragged: bool) -> tuple[int, ...]:
            return (sum(lengths),) if ragged else (len(lengths), lengths[0])

        keys = (*rows(self.kv_lens, self.ragged_keys), self.kv_heads)
        queries = (*rows(self.q_lens, self.ragged), self.heads)
        return [(*queries, self.depth), (*keys, self.depth), (*keys, self.depth_v)]

    @property
    def segments(self) -> tuple[int, ...]:
        """The lengths of the chunks or the documents, which no query looks out of."""
        if self.mask != "chunked":
            return self.documents
        whole, rest = divmod(self.kv_lens[0], self.chunk)
        return (self.chunk,) * whole + (rest,) * bool(rest)

    @property
    def document_ids(self) -> Any:
        return np.arange(len(self.segments), dtype=np.int32).repeat(self.segments)

    @property
    def slopes(self) -> Any:
        return np.exp2(-8 * np.arange(1, self.heads + 1, dtype=np.float32) / self.heads)

    @functools.cached_property
    def kept_blocks(self) -> Any:
        count = self.kv_lens[0] // self.block
        chances = np.random.default_rng(0).random((self.heads, count, count))
        return (chances < self.density) | np.eye(count, dtype=bool)

    @functools.cached_property
    def tensor(self) -> Any:
        """The bias or the dense mask, or None."""
        lengths = self.q_lens[0], self.kv_lens[0]
        if self.bias:
            bias = np.random.default_rng(0).standard_normal((*self.bias, *lengths), np.float32)
            return bias.astype(ml_dtypes.bfloat16)
        if not self.as_tensor:
            return None
        visible = np.tri(*lengths, dtype=bool)[None, None]
        if self.as_tensor == "bool":
            return visible
        return np.where(visible, 0, LOWEST_BF16).astype(ml_dtypes.bfloat16)

    @property
    def flops(self) -> int:
        """Of the two products, over the visible pairs only."""
        pairs = sum(map(self._count_pairs, self.q_lens, self.kv_lens))
        return 2 * self.heads * pairs * (self.depth + self.depth_v)

    @property
    def bytes_read(self) -> int:
        sizes = [math.prod(s) * TYPES[t][1] for s, t in zip(self.shapes, self.types, strict=True)]
        return sum(sizes[:2] if self.v_is_view_of_k else sizes)

    def _count_pairs(self, q_len: int, kv_len: int) -> int:
        if self.mask == "none":
            return q_len * kv_len
        if self.mask == "blocks":
            return int(self.kept_blocks.sum()) * self.block**2 // self.heads
        if self.mask == "neighbourhood":
            near = (np.arange(side) for side in (self.width, q_len // self.width))
            return math.prod(int((abs(x[:, None] - x) <= self.radius).sum()) for x in near)
        if self.segments:
            return sum(length * (length + 1) // 2 for length in self.segments)
        causal = np.arange(kv_len - q_len, kv_len) + 1
        return int(causal.clip(self.prefix, self.window or kv_len).sum())

    def options(self, upload: Callable[[Any], Any]) -> dict[str, Any]:
        """Returns the arguments of attention, with each array passed through `upload`."""
        options: dict[str, Any] = {"mask": self._make_mask(upload), "softcap": self.softcap}
        if self.bias or self.as_tensor == "float":
            options["bias"] = upload(self.tensor)
        if self.alibi:
            options["alibi_slopes"] = upload(self.slopes)
        if self.sinks:
            options["sinks"] = upload(np.linspace(-1, 3, self.heads, dtype=np.float32))
        if self.dropout:
            options |= {"dropout": self.dropout, "seed": upload(np.ones(1, np.int64))}
        for name, dtype, shape in zip("qkv", self.types, self.shapes, strict=True):
            if dtype == FP8:
                options[f"{name}_scale"] = upload(np.full(shape[-2], FP8_SCALE, np.float32))
        return options

    def mask_function(self, upload: Callable[[Any], Any]) -> Callable[..., Any]:
        """Returns a mask that has no name, as fa-mlir and FlexAttention both take it."""
        width, radius, block = self.width, self.radius, self.block
        if self.mask == "neighbourhood":
            return lambda b, h, i, j: (
                (abs(i // width - j // width) <= radius) & (abs(i % width - j % width) <= radius)
            )
        kept = upload(self.kept_blocks)
        return lambda b, h, i, j: kept[h, i // block, j // block]

    def _make_mask(self, upload: Callable[[Any], Any]) -> masks.Mask | None:
        if self.as_tensor:
            return masks.dense(upload(self.tensor)) if self.as_tensor == "bool" else None
        match self.mask:
            case "neighbourhood" | "blocks":
                return masks.function(self.mask_function(upload))
            case "causal":
                return masks.causal()
            case "window":
                return masks.window(self.window - 1, 0)
            case "chunked":
                return masks.causal() & masks.chunked(self.chunk)
            case "prefix":
                return masks.causal() | masks.prefix(self.prefix)
            case "documents":
                return masks.causal() & masks.documents(upload(self.document_ids))
        return None

    def matches(self, pattern: str) -> bool:
        """Returns whether `pattern` is the group, a prefill's depth, or a glob for the name."""
        if self.group == "prefill" and pattern == str(self.depth):
            return True
        return pattern == self.group or fnmatch.fnmatchcase(self.name, pattern)


def _parse(row: dict[str, Any]) -> Workload:
    def lengths(value: int | list[int]) -> tuple[int, ...]:
        return tuple(value if isinstance(value, list) else [value] * row["batch"])

    fields = {"depth_v": row["depth"], "kv_dtype": row["dtype"]} | row
    fields |= {"q_lens": lengths(fields.pop("q_len")), "kv_lens": lengths(fields.pop("kv_len"))}
    fields |= {name: tuple(row.get(name, ())) for name in ("documents", "bias")}
    fields["ragged"] = isinstance(row["q_len"], list)
    del fields["batch"]
    fields.pop("mask_expression", None)  # It is for the reader.
    return Workload(**fields)


def _between(dice: random.Random, least: int, most: int) -> int:
    return round(math.exp(dice.uniform(math.log(least), math.log(most))))


def draw(count: int, seed: int) -> list[Workload]:
    """Returns dense shapes that no schedule was chosen for: prefill, decode and between."""
    dice = random.Random(seed)
    between = functools.partial(_between, dice)

    def draw_one(kind: int) -> Workload:
        kv_heads, group = dice.choice([1, 2, 4, 8, 12, 16]), dice.choice([1, 2, 4, 5, 7, 8])
        kv_len = between(700, 12000 if kind < 2 else 40000)
        q_len = (kv_len, kv_len, 1, between(2, 512))[kind]
        batch = between(1, max(1, (20000, 20000, 300000, 60000)[kind] // kv_len))
        depth = dice.choice([64, 64, 96, 128, 128, 128, 192, 256])
        mask = "none" if kind == 0 else "causal"
        name = f"b{batch}-q{q_len}-k{kv_len}-h{group * kv_heads}x{kv_heads}-d{depth}-{mask}"
        sizes = {"batch": batch, "q_len": q_len, "kv_len": kv_len, "depth": depth}
        sizes |= {"heads": group * kv_heads, "kv_heads": kv_heads}
        return _parse({"name": name, "group": "random", "dtype": "bf16", "mask": mask} | sizes)

    return [draw_one(index % 4) for index in range(count)]


def draw_serving(count: int, seed: int) -> list[Workload]:
    """Returns decode steps on log-normal lengths, of which every other has an outlier."""
    dice = random.Random(seed)
    capacity = 1 << 17

    def draw_one(has_outlier: bool) -> Workload:
        batch, q_len = _between(dice, 1, 256), dice.choice([1, 1, 1, 1, 2, 3, 4, 5, 8])
        median, spread = _between(dice, 300, 5000), dice.uniform(0.4, 1.2)
        lengths = [median * dice.lognormvariate(0, spread) for _ in range(batch)]
        if has_outlier:
            lengths[dice.randrange(batch)] = median * _between(dice, 10, 100)
        kv_heads, group = dice.choice([1, 2, 4, 8]), dice.choice([1, 2, 3, 4, 5, 7, 8, 12, 16])
        depth = dice.choice([64, 96, 128, 128, 128, 192, 256])
        page_size, ragged = 1 << dice.randint(0, 8), dice.random() < 0.3
        name = f"b{batch}-q{q_len}-h{group * kv_heads}x{kv_heads}-d{depth}-p{page_size}"
        name += "-ragged" * ragged + "-outlier" * has_outlier
        sizes = {
            "batch": batch,
            "q_len": [dice.randint(1, q_len) for _ in lengths] if ragged else q_len,
            "kv_len": [min(max(round(length), 8), capacity) for length in lengths],
        }
        sizes |= {"heads": group * kv_heads, "kv_heads": kv_heads, "depth": depth}
        sizes |= {"page_size": page_size, "capacity": capacity}
        return _parse({"name": name, "group": "serving", "dtype": "bf16", "mask": "causal"} | sizes)

    return [draw_one(index % 2 == 1) for index in range(count)]


def _draw_lengths(dice: random.Random, total: int) -> list[int]:
    """Returns those of documents that are packed into `total` tokens."""
    median, lengths = _between(dice, 200, 3000), list[int]()
    while sum(lengths) < total:
        length = max(1, round(median * dice.lognormvariate(0, 0.7)))
        lengths.append(min(length, total - sum(lengths)))
    return lengths


def _draw_kind(dice: random.Random, kind: str) -> dict[str, Any]:
    """Returns the fields in which a call of that kind differs from an ordinary prefill."""
    between, choice = functools.partial(_between, dice), dice.choice
    short, long = between(16, 400), 128 * between(32, 128)
    alone = {"batch": 1, "q_len": long, "kv_len": long}
    match kind:
        case "f32":
            return {"group": "types", "dtype": "f32", "depth": choice([32, 64, 80, 96, 128])}
        case "depth":
            return {"group": "vision", "depth": choice([20, 36, 44, 52, 60, 76, 100, 126])}
        case "short":
            sizes = {"batch": between(30000, 100000) // short, "q_len": short, "kv_len": short}
            return sizes | {"group": "vision", "mask": "none", "depth": choice([32, 64, 72, 80])}
        case "bias":
            return {"group": "tensor", "mask": "none", "bias": True, "depth": choice([32, 64, 128])}
        case "dense":
            return {"group": "tensor", "mask": "causal", "as_tensor": choice(["bool", "float"])}
        case "documents":
            documents = _draw_lengths(dice, long)
            return alone | {"group": "sparse", "mask": "documents", "documents": documents}
        case "blocks":
            blocks = {"block": 128, "density": dice.uniform(0.1, 0.5)}
            return alone | blocks | {"group": "sparse", "mask": "blocks"}
        case "softcap":
            cap = {"softcap": choice([20.0, 30.0, 50.0]), "depth": choice([128, 256])}
            return cap | {"group": "variant", "mask": "causal"}
        case "fp8":
            return {"group": "fp8", "dtype": FP8}
    return {"group": "prefill", "depth": choice([64, 96, 128, 192, 256])}


def draw_field(count: int, seed: int) -> list[Workload]:
    """Returns prefill calls of each kind that `FIELD` has, in turn."""
    dice = random.Random(seed)
    kinds = "f32 depth short bias dense documents blocks softcap fp8 plain"

    def draw_one(kind: str) -> Workload:
        length, heads = _between(dice, 500, 6000), dice.choice([8, 12, 16, 24, 32])
        # PyTorch's kernels for the other kinds take no grouped heads.
        group = dice.choice([1, 2, 4]) if kind in ("documents", "softcap", "fp8", "plain") else 1
        row = {"batch": _between(dice, 4000, 24000) // length or 1, "dtype": "bf16"}
        row |= {"q_len": length, "kv_len": length, "heads": heads, "kv_heads": heads // group}
        row |= {"depth": dice.choice([64, 128, 128]), "mask": dice.choice(["none", "causal"])}
        row |= _draw_kind(dice, kind)
        if row.get("bias"):
            row["bias"] = [1, dice.choice([1, heads])]
        name = "{kind}-b{batch}-k{kv_len}-h{heads}x{kv_heads}-d{depth}-{mask}"
        return _parse(row | {"name": name.format(kind=kind, **row)})

    return [draw_one(kind) for kind in itertools.islice(itertools.cycle(kinds.split()), count)]


def load(patterns: Sequence[str], files: Sequence[Path] = (TUNED, FIELD)) -> list[Workload]:
    """Returns the workloads that match any of `patterns`, each of which must match one."""
    known = [_parse(row) for file in files for row in json.loads(file.read_text())]
    for pattern in patterns:
        if not any(workload.matches(pattern) for workload in known):
            names = ", ".join(workload.name for workload in known)
            raise ValueError(f"'{pattern}' matches none of the workloads: {names}")
    return [workload for workload in known if any(map(workload.matches, patterns))]
