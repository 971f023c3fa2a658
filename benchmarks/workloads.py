"""The shapes that are timed."""

import dataclasses
import fnmatch
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fa_mlir import masks

ELEMENT_BYTES = 2


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    group: str
    q_lens: tuple[int, ...]
    kv_lens: tuple[int, ...]
    heads: int
    kv_heads: int
    depth: int
    dtype: str
    causal: bool
    page_size: int | None
    """If our kernel reads a paged cache. The peers always read contiguous keys."""

    @property
    def mask(self) -> masks.Mask | None:
        return masks.causal() if self.causal else None

    @property
    def hides_keys(self) -> bool:
        """Whether the mask has any effect. A lone query is the last, and sees every key."""
        return self.causal and max(self.q_lens) > 1

    @property
    def ragged(self) -> bool:
        return len(set(zip(self.q_lens, self.kv_lens, strict=True))) > 1

    @property
    def memory_bound(self) -> bool:
        return self.group in ("decode", "extend", "mixed")

    @property
    def long_dtype(self) -> str:
        return {"bf16": "bfloat16", "f16": "float16"}[self.dtype]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of Q, K and V, dense or ragged."""

        def shape(lengths: tuple[int, ...], heads: int) -> tuple[int, ...]:
            rows = (sum(lengths),) if self.ragged else (len(lengths), lengths[0])
            return (*rows, heads, self.depth)

        return [shape(self.q_lens, self.heads), *[shape(self.kv_lens, self.kv_heads)] * 2]

    @property
    def flops(self) -> int:
        """Of the two products, over the visible pairs only."""
        pairs = sum(
            sum(range(max(0, kv_len - q_len) + 1, kv_len + 1)) if self.causal else q_len * kv_len
            for q_len, kv_len in zip(self.q_lens, self.kv_lens, strict=True)
        )
        return 4 * self.heads * pairs * self.depth

    @property
    def bytes_read(self) -> int:
        return sum(map(math.prod, self.shapes)) * ELEMENT_BYTES

    def matches(self, pattern: str) -> bool:
        """Returns whether `pattern` is the group, a prefill's depth, or a glob for the name."""
        if self.group == "prefill" and pattern == str(self.depth):
            return True
        return pattern == self.group or fnmatch.fnmatchcase(self.name, pattern)


def _parse(row: dict[str, Any]) -> Workload:
    def lengths(value: int | list[int]) -> tuple[int, ...]:
        return tuple(value if isinstance(value, list) else [value] * row["batch"])

    return Workload(
        **{key: row[key] for key in ("name", "group", "heads", "kv_heads", "depth", "dtype")},
        q_lens=lengths(row["q_len"]),
        kv_lens=lengths(row["kv_len"]),
        causal={"none": False, "causal": True}[row["mask"]],
        page_size=row.get("page_size"),
    )


def load(patterns: Sequence[str]) -> list[Workload]:
    """Returns the workloads that match any of `patterns`, each of which must match one."""
    known = list(map(_parse, json.loads(Path(__file__).with_suffix(".json").read_text())))
    for pattern in patterns:
        if not any(workload.matches(pattern) for workload in known):
            names = ", ".join(workload.name for workload in known)
            raise ValueError(f"'{pattern}' matches none of the workloads: {names}")
    return [workload for workload in known if any(map(workload.matches, patterns))]
