"""The gradients of attention written plainly, for the reference and for the yardstick."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fa_mlir import _slopes
from fa_mlir._arrays import Array
from fa_mlir._grids import Grid
from fa_mlir._reference import CHUNK_ELEMENTS, Options, Problem, cast, on_host

# A GPU's exponential flushes what is subnormal in float32, so the yardstick does too.
_LEAST_WEIGHT = 2.0**-126


def _add_at(sums: Any, indices: Sequence[Any], factors: Any, values: Any) -> None:
    """Adds each product at its indices, unless its factor is 0 or they are outside `sums`."""
    counts, places = factors != 0, np.zeros(factors.shape, np.int64)
    for index, size in zip(indices, sums.shape, strict=True):
        counts &= (index >= 0) & (index < size)
        places = places * size + index
    sums += np.bincount(places[counts], (factors * values)[counts], sums.size).reshape(sums.shape)


class GradientProblem(Problem):
    """One call of the backward pass."""

    def __init__(
        self,
        d_out: Array,
        q: Array,
        k: Array,
        v: Array,
        d_lse: Array | None,
        wrt: Sequence[Array],
        options: Options,
    ) -> None:
        super().__init__(q, k, v, options)
        for name in self._options.keys() & {"page_table", "q_scale", "k_scale", "v_scale"}:
            raise NotImplementedError(f"there are no gradients with '{name}'")
        self._is_ragged = "q_offsets" in self.indices
        out, lse = self.evaluate(range(q.shape[-3]), exact=True)
        d_lse = self._xp.zeros_like(lse) if d_lse is None else d_lse
        self._rows = [self._as_dense(x) for x in (q, out, d_out, d_lse.swapaxes(-1, -2))]
        self._lse, self._wrt = self._as_dense(lse.swapaxes(-1, -2)), wrt
        self._scale = float(self._options.get("scale", 1 / math.sqrt(q.shape[-1])))

    def differentiate(self, *, exact: bool) -> tuple[list[Array], list[Array]]:
        """Returns the gradients, and how large their terms are before those cancel."""
        xp, queries = self._xp, self._rows[0]
        real = xp.float64 if exact else xp.float32
        sums = [
            xp.zeros(x.shape, dtype=real, device=x.device) for x in (queries, self._k, self._v) * 2
        ]
        # Each has its sums and their terms' squares, on the host.
        further = [np.zeros((2, *x.shape)) for x in self._wrt]
        for entry, owned, (_, k, v, b, *offsets) in self._sequences(queries):
            (_, kv_len, kv_heads, _), heads = k.shape, queries.shape[2]
            align = self._options.get("align", "bottom_right")
            shift = {"bottom_right": kv_len - len(owned), "top_left": 0}[align]
            step, j = max(1, CHUNK_ELEMENTS // max(kv_len, 1)), np.arange(kv_len, dtype=np.int32)
            for h in range(heads if kv_len else 0):
                kv_head = h // (heads // kv_heads)
                keys = [cast(x[0, :, kv_head], real) for x in (k, v)]
                for start in range(0, len(owned), step):
                    part = owned[start : start + step]
                    place = entry, slice(part.start, part.stop), h
                    row = np.arange(start, start + len(part), dtype=np.int32)[:, None]
                    grid = Grid(
                        np.int32(b), np.int32(h), row, row + shift, j, len(owned), kv_len, *offsets
                    )
                    with np.errstate(all="ignore"):
                        terms = self._differentiate(
                            [x[place] for x in self._rows], keys, grid, further
                        )
                    for index, (total, term) in enumerate(zip(sums, terms, strict=True)):
                        if index % 3:
                            self._gather(total, b, len(owned))[:, kv_head] += term
                        else:
                            total[place] = term
        if self._is_ragged:
            sums[0], sums[3] = sums[0][0], sums[3][0]
        for array, totals in zip(self._wrt, further, strict=True):
            if array is self._options.get("sinks"):
                totals += [on_host(x) for x in self._differentiate_sinks(exact)]
        results, squares = ([self._upload(x[index]) for x in further] for index in (0, 1))
        return sums[:3] + results, [x**0.5 for x in sums[3:] + squares]

    def _differentiate_sinks(self, exact: bool) -> tuple[Array, Array]:
        """A sink is a key with a value of 0, which padding sees too."""
        xp, rows = self._xp, slice(None)
        if offsets := self.indices.get("q_offsets"):
            rows = slice(offsets[0], offsets[-1])
        _, out, d_out, d_lse, lse = (cast(x[:, rows], xp.float64) for x in (*self._rows, self._lse))
        if not exact:
            out = cast(cast(out, self._input_type), xp.float64)
        sinks = self._upload(self._evaluator.host(self._options["sinks"]))
        with np.errstate(all="ignore"):
            weights = xp.where(sinks == -math.inf, 0, xp.exp(sinks - lse))
        if not exact:
            weights = xp.where(weights < _LEAST_WEIGHT, 0, weights)
        products = xp.where(out == 0, 0, out * d_out)
        terms = weights * (d_lse - products.sum(-1))
        squares = weights**2 * (d_lse**2 + (products**2).sum(-1))
        return terms.sum((0, 1)), squares.sum((0, 1))

    def _find_reads(
        self, array: Array, products: Array, grid: Grid
    ) -> Iterator[tuple[Sequence[Any], Any]]:
        """Yields the indices of each read of `array`, and each score's derivative by it."""
        options, evaluator, function = self._options, self._evaluator, self._score_mod
        scores = on_host(self._modify_by_operands(products, grid))
        outer = 1 if function is None else _slopes.differentiate(evaluator, function, scores, grid)
        shape = array.shape
        if array is options.get("bias"):
            indices = (grid.b, grid.h, grid.row, grid.j)[4 - len(shape) :]
            yield [i * (size != 1) for i, size in zip(indices, shape, strict=True)], outer
        if array is options.get("alibi_slopes"):
            yield (grid.b, grid.h)[2 - len(shape) :], -abs(grid.i - grid.j) * outer
        if function is not None:
            yield from _slopes.differentiate_reads(evaluator, function, scores, grid, array)

    def _as_dense(self, x: Array) -> Array:
        return x[None] if self._is_ragged else x

    def _differentiate(
        self, rows: list[Array], keys: list[Array], grid: Grid, further: list[Any]
    ) -> list[Array]:
        """Returns what some rows of one head add to dQ, dK and dV, and to their terms' squares.

        It adds to the `further` sums itself.
        """
        xp, (k, v) = self._xp, keys
        exact = k.dtype == xp.float64
        q, out, d_out, d_lse = rows
        q, out, d_out, d_lse = (
            cast(x, k.dtype)
            for x in (q, out if exact else cast(out, self._input_type), d_out, d_lse)
        )
        products = q @ k.T * self._scale
        weights = self._weigh(self._modify(products, grid), grid)
        if not exact:
            weights = xp.where(weights < _LEAST_WEIGHT, 0, weights)
        gains = xp.where(weights == 0, 0, weights * self._slopes(products, grid))
        means = ((out * d_out).sum(-1) - d_lse)[:, None]
        excess = self._drop(d_out @ v.T, grid) - means
        sizes = self._drop(self._drop(d_out**2 @ (v**2).T, grid), grid)
        for array, totals in zip(self._wrt, further, strict=True):
            for indices, partials in self._find_reads(array, products, grid):
                factors = np.where(on_host(weights) == 0, 0, on_host(weights) * partials)
                _add_at(totals[0, ...], indices, factors, on_host(excess))
                _add_at(totals[1, ...], indices, factors**2, on_host(sizes))
        slopes = xp.where(gains == 0, 0, gains * excess)
        if not exact:
            weights, slopes = self._round_fractions(weights), self._round_fractions(slopes)
        weights, squares = self._drop(weights, grid), gains**2 * sizes * self._scale**2
        return [
            slopes @ k * self._scale,
            slopes.T @ q * self._scale,
            weights.T @ d_out,
            squares @ k**2,
            squares.T @ q**2,
            (weights**2).T @ d_out**2,
        ]

    def _weigh(self, scores: Array, grid: Grid) -> Array:
        xp = self._xp
        if "mask" in self._options:
            visible = self._upload(self._evaluator.visible(self._options["mask"], grid))
            scores = xp.where(visible, scores, -math.inf)
        sink = self._per_head("sinks", grid.h, -math.inf, scores.dtype)
        top = xp.maximum(xp.amax(scores, -1)[:, None], sink)
        top = xp.where(top == -math.inf, 0, top)
        weights = xp.exp(scores - top)
        total = weights.sum(-1)[:, None] + xp.exp(sink - top)
        return xp.where(total == 0, 0, weights / total)

    def _slopes(self, products: Array, grid: Grid) -> Any:
        """Returns the derivative of each score by its scaled product."""
        slopes: Any = 1
        if "softcap" in self._options:
            slopes = 1 / self._xp.cosh(products / float(self._options["softcap"])) ** 2
        if self._score_mod is None:
            return slopes
        scores = on_host(self._modify_by_operands(products, grid))
        own = _slopes.differentiate(self._evaluator, self._score_mod, scores, grid)
        return slopes * self._upload(own)
