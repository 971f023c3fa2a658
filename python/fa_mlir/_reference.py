"""Attention written plainly, in float64 for the reference and in float32 for the yardstick.

NumPy arrays are computed with NumPy, and PyTorch tensors with PyTorch on their own device, which
makes long sequences affordable. Masks and score functions are always evaluated with NumPy.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fa_mlir import _closures, _reference_dropout
from fa_mlir._arrays import Array, is_torch
from fa_mlir._description import check_alignment
from fa_mlir._grids import Evaluator, Grid
from fa_mlir._storage import INDICES, Indices
from fa_mlir._variant import VariantOptions, check_mask

# The most scores to hold at once.
CHUNK_ELEMENTS = 1 << 24


class Options(Indices, VariantOptions, total=False):
    """The arguments of `fa_mlir.attention` that say what it computes."""

    align: str
    scale: float | None
    lengths_before_append: bool


def namespace(array: Array) -> Any:
    return sys.modules["torch"] if is_torch(array) else np


def cast(array: Array, dtype: Any) -> Array:
    return array.to(dtype) if is_torch(array) else array.astype(dtype)


def on_host(array: Array) -> Any:
    return array.cpu().numpy() if is_torch(array) else array


def _empty_rows(q: Array, v: Array, count: int) -> tuple[Array, Array]:
    """Returns the O and LSE of `count` rows of a dense `q` that see no key and no sink."""
    xp, (batch, _, heads, _) = namespace(q), q.shape
    return (
        xp.zeros((batch, count, heads, v.shape[-1]), dtype=xp.float64, device=q.device),
        xp.full((batch, heads, count), -math.inf, dtype=xp.float64, device=q.device),
    )


def _multiply(rows: Array, shared: Array) -> Array:
    """Returns `rows @ shared`, without the copy of `shared` for each head that PyTorch makes."""
    return (rows.reshape(len(rows), 1, -1, rows.shape[-1]) @ shared).reshape(*rows.shape[:-1], -1)


class _Sequences(NamedTuple):
    """A run of sequences of equal lengths, as dense operands."""

    q: Array
    k: Array
    v: Array
    first: int = 0
    q_offset: int = 0
    kv_offset: int = 0


class Problem:
    """One call of attention."""

    def __init__(self, q: Array, k: Array, v: Array, options: Options) -> None:
        self._options: dict[str, Any] = {n: x for n, x in options.items() if x is not None}
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no argument called '{name}'")
        if "align" in self._options:
            check_alignment(self._options["align"])
        if "mask" in self._options:
            check_mask(self._options["mask"])
        self.indices = {n: self._options[n].tolist() for n in INDICES if n in self._options}
        self._xp, self._input_type = namespace(q), q.dtype
        # PyTorch has few operations on FP8, all of whose values float16 holds.
        self._q, self._k, self._v = (
            cast(x, self._xp.float16) if x.itemsize == 1 else x for x in (q, k, v)
        )
        self._score_mod = _closures.rebind(self._options.get("score_mod"))  # type: ignore[arg-type]
        self._evaluator = Evaluator()

    def evaluate(self, rows: Sequence[int], *, exact: bool) -> tuple[Array, Array]:
        """Gathers each sequence, whatever the storage form, and attends to it as a dense one."""
        if not self.indices:
            return self._evaluate_dense(_Sequences(self._q, self._k, self._v), rows, exact)
        ragged = "q_offsets" in self.indices
        q = self._q[None] if ragged else self._q
        out, lse = self._empty_rows(q, len(rows))
        for entry, owned, sequence in self._sequences(q):
            if places := [place for place, row in enumerate(rows) if row in owned]:
                local = [rows[place] - owned.start for place in places]
                results = self._evaluate_dense(sequence, local, exact)
                out[entry][places], lse[entry][:, places] = results[0][0], results[1][0]
        return (out[0], lse[0]) if ragged else (out, lse)

    def _empty_rows(self, q: Array, count: int) -> tuple[Array, Array]:
        out, lse = _empty_rows(q, self._v, count)
        if "sinks" in self._options:
            lse[:] = self._upload(self._evaluator.host(self._options["sinks"])[:, None])
        return out, lse

    def _sequences(self, q: Array) -> Iterator[tuple[int, range, _Sequences]]:
        """Yields which of Q's batch holds each sequence, its rows there, and the sequence."""
        indices = self.indices
        if "q_offsets" in indices:
            places = [(0, range(*ends)) for ends in itertools.pairwise(indices["q_offsets"])]
        else:
            places = list(enumerate(map(range, indices.get("q_lengths", [q.shape[1]] * len(q)))))
        for b, (entry, rows) in enumerate(places):
            operands = (
                q[entry, rows.start : rows.stop],
                *(self._gather(x, b, len(rows)) for x in (self._k, self._v)),
            )
            kv_offset = indices["kv_offsets"][b] if "kv_offsets" in indices else 0
            queries, keys, values = (x[None] for x in operands)
            yield entry, rows, _Sequences(queries, keys, values, b, rows.start, kv_offset)

    def _gather(self, x: Array, b: int, queries: int) -> Array:
        """Returns sequence `b` of K or V as `[length, heads, depth]`."""
        indices = self.indices
        if "kv_offsets" in indices:
            return x[indices["kv_offsets"][b] : indices["kv_offsets"][b + 1]]
        length = indices["kv_lengths"][b] if "kv_lengths" in indices else x.shape[1]
        if self._options.get("lengths_before_append"):
            length = 0 if length < 0 else length + queries
        if "page_table" in indices:
            pages = indices["page_table"][b][: math.ceil(length / max(x.shape[1], 1))]
            return x[pages].reshape(len(pages) * x.shape[1], *x.shape[2:])[:length]
        start = indices["kv_starts"][b] if "kv_starts" in indices else 0
        return x[b, start : start + length]

    def _evaluate_dense(
        self, sequences: _Sequences, rows: Sequence[int], exact: bool
    ) -> tuple[Array, Array]:
        q, k, v, first, *offsets = sequences
        (batch, q_len, heads, _), (_, kv_len, kv_heads, _) = q.shape, v.shape
        out, lse = self._empty_rows(q, len(rows))
        if batch == 0 or kv_len == 0:
            return out, lse

        align = self._options.get("align", "bottom_right")
        shift = {"bottom_right": kv_len - q_len, "top_left": 0}[align]
        b = np.arange(first, first + batch, dtype=np.int32)[:, None, None, None]
        j = np.arange(kv_len, dtype=np.int32)
        group = heads // kv_heads
        step = max(1, CHUNK_ELEMENTS // (batch * group * kv_len))
        for start in range(0, len(rows), step):
            chunk = slice(start, start + step)
            row = np.array(rows[chunk], np.int32)[:, None]
            queries = q[:, list(rows[chunk])].swapaxes(1, 2)
            for head in range(kv_heads):
                shared = slice(head * group, (head + 1) * group)
                h = np.arange(shared.start, shared.stop, dtype=np.int32)[:, None, None]
                grid = Grid(b, h, row, row + shift, j, q_len, kv_len, *offsets)
                operands = queries[:, shared], k[:, None, :, head], v[:, None, :, head]
                with np.errstate(all="ignore"):
                    result, lse[:, shared, chunk] = self._attend(*operands, head, grid, exact)
                out[:, chunk, shared] = result.swapaxes(1, 2)
        return out, lse

    def _attend(self, q: Array, k: Array, v: Array, kv_head: int, grid: Grid, exact: bool) -> Any:
        """Returns O and LSE of `[batch, heads, length, depth]` operands that share one key head."""
        xp = self._xp
        real = xp.float64 if exact else xp.float32
        q, k, v = (
            cast(x, real) * self._per_head(name, head, 1, real)
            if name in self._options
            else cast(x, real)
            for x, name, head in (
                (q, "q_scale", grid.h),
                (k, "k_scale", kv_head),
                (v, "v_scale", kv_head),
            )
        )
        scale = float(self._options.get("scale", 1 / math.sqrt(q.shape[-1])))
        scores = self._modify(_multiply(q, k.swapaxes(-1, -2)) * scale, grid)
        if "mask" in self._options:
            visible = self._upload(self._evaluator.visible(self._options["mask"], grid))
            scores = xp.where(visible, scores, -math.inf)
            # A page that the mask hides may have been given away, and hold NaN.
            v = xp.where((scores != -math.inf).any(-2).any(1)[:, None, :, None], v, 0)
        peak = xp.amax(scores, -1)[..., None]
        sink = self._per_head("sinks", grid.h, -math.inf, real)
        shift = xp.where(peak == -math.inf, 0, peak)
        weights = xp.exp(scores - shift)
        total = weights.sum(-1)[..., None]
        if not exact:
            weights = self._round(weights)
        weights = self._drop(weights, grid)
        # The sink joins last, so that a large one does not round the weights to zero.
        top = xp.maximum(peak, sink)
        top = xp.where(top == -math.inf, 0, top)
        share = xp.exp(peak - top)
        total = total * share + xp.exp(sink - top)
        out = xp.where(total == 0, 0, _multiply(weights, v) * share / total)
        return out, (top + xp.log(total))[..., 0]

    def _drop(self, pairs: Array, grid: Grid) -> Array:
        if not (chance := self._options.get("dropout")):
            return pairs
        if "seed" not in self._options:
            raise ValueError("'dropout' needs the 'seed' that attention had")
        seed = self._evaluator.host(self._options["seed"]).item()
        is_kept = _reference_dropout.is_kept(chance, seed, grid.b, grid.h, grid.row, grid.j)
        return self._xp.where(self._upload(is_kept), pairs * _reference_dropout.get_gain(chance), 0)

    def _round(self, weights: Array) -> Array:
        """Rounds to the type of Q. In FP8 a weight keeps its exponent, so that none is lost."""
        if self._input_type.itemsize > 1:
            return cast(cast(weights, self._input_type), weights.dtype)
        return self._round_fractions(weights)

    def _round_fractions(self, x: Array) -> Array:
        """Rounds to the precision of Q's type, but not to its range."""
        fractions, exponents = self._xp.frexp(x)
        return self._xp.ldexp(cast(cast(fractions, self._input_type), x.dtype), exponents)

    def _modify(self, scores: Array, grid: Grid) -> Array:
        scores = self._modify_by_operands(scores, grid)
        if self._score_mod is None:
            return scores
        return self._upload(self._evaluator.modify(self._score_mod, on_host(scores), grid))

    def _modify_by_operands(self, scores: Array, grid: Grid) -> Array:
        options, evaluator = self._options, self._evaluator
        if "softcap" in options:
            cap = float(options["softcap"])
            scores = cap * self._xp.tanh(scores / cap)
        if "bias" in options:
            scores = scores + self._upload(evaluator.broadcast(options["bias"], grid))
        if "alibi_slopes" in options:
            slopes = evaluator.host(options["alibi_slopes"])
            slope = slopes[grid.b, grid.h] if slopes.ndim == 2 else slopes[grid.h]
            distance = cast(self._upload(abs(grid.i - grid.j)), scores.dtype)
            scores = scores - self._upload(slope) * distance
        return scores

    def _per_head(self, name: str, head: Any, default: float, real: Any) -> Array:
        values = self._evaluator.host(self._options.get(name, default))
        return cast(self._upload(values.reshape(()) if values.size == 1 else values[head]), real)

    def _upload(self, values: Any) -> Array:
        return self._xp.asarray(np.array(values), device=self._q.device)
