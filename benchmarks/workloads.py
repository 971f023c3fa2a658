"""The shapes that are timed."""

import csv
import dataclasses
import fnmatch
from collections.abc import Sequence
from pathlib import Path

from fa_mlir import masks


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    q_len: int
    kv_len: int
    heads: int
    kv_heads: int
    depth: int
    dtype: str
    causal: bool

    @property
    def mask(self) -> masks.Mask | None:
        return masks.causal() if self.causal else None

    @property
    def long_dtype(self) -> str:
        return {"bf16": "bfloat16", "f16": "float16"}[self.dtype]

    @property
    def shapes(self) -> list[tuple[int, int, int, int]]:
        """Those of Q, K and V."""
        keys = (self.batch, self.kv_len, self.kv_heads, self.depth)
        return [(self.batch, self.q_len, self.heads, self.depth), keys, keys]

    @property
    def flops(self) -> int:
        """Of the two products, over the visible pairs only."""
        pairs = self.q_len * self.kv_len
        if self.causal:
            pairs = sum(range(max(0, self.kv_len - self.q_len) + 1, self.kv_len + 1))
        return 4 * self.batch * self.heads * pairs * self.depth

    def matches(self, pattern: str) -> bool:
        """Returns whether `pattern` is the depth, or a glob that fits the name."""
        return pattern == str(self.depth) or fnmatch.fnmatchcase(self.name, pattern)


def load(patterns: Sequence[str]) -> list[Workload]:
    """Returns the workloads that match any of `patterns`, each of which must match one."""
    with Path(__file__).with_suffix(".csv").open() as file:
        rows = list(csv.reader(file))[1:]
    known = []
    for name, *sizes, dtype, mask in rows:
        batch, q_len, kv_len, heads, kv_heads, depth = map(int, sizes)
        causal = {"none": False, "causal": True}[mask]
        known.append(Workload(name, batch, q_len, kv_len, heads, kv_heads, depth, dtype, causal))
    for pattern in patterns:
        if not any(workload.matches(pattern) for workload in known):
            names = ", ".join(workload.name for workload in known)
            raise ValueError(f"'{pattern}' matches none of the workloads: {names}")
    return [workload for workload in known if any(map(workload.matches, patterns))]
