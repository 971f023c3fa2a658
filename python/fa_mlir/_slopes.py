"""Differentiates a score function with NumPy, for the reference."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fa_mlir import _closures
from fa_mlir._grids import Evaluator, Functions, Grid
from fa_mlir._values import Capture


def _share(wins: Any, ties: Any) -> tuple[Any, Any]:
    first = wins + ties / 2
    return first, 1 - first


# Each takes the result and the operands, and gives the derivative by each operand.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "positive": lambda z, x: (1,),
    "to_float": lambda z, x: (1,),
    "negative": lambda z, x: (-1,),
    "absolute": lambda z, x: (np.sign(x),),
    "exp": lambda z, x: (z,),
    "exp2": lambda z, x: (z * math.log(2),),
    "log": lambda z, x: (1 / x,),
    "log2": lambda z, x: (1 / (x * math.log(2)),),
    "tanh": lambda z, x: (1 / np.cosh(x) ** 2,),
    "sqrt": lambda z, x: (0.5 / z,),
    "rsqrt": lambda z, x: (-0.5 * z / x,),
    "sin": lambda z, x: (np.cos(x),),
    "cos": lambda z, x: (-np.sin(x),),
    "erf": lambda z, x: (2 / math.sqrt(math.pi) * np.exp(-x * x),),
    "add": lambda z, x, y: (1, 1),
    "subtract": lambda z, x, y: (1, -1),
    "multiply": lambda z, x, y: (y, x),
    "divide": lambda z, x, y: (1 / y, -z / y),
    "remainder": lambda z, x, y: (1, -np.floor(x / y)),
    "power": lambda z, x, y: (y * x ** (y - 1), z * np.log(x)),
    "maximum": lambda z, x, y: _share(x > y, x == y),
    "minimum": lambda z, x, y: _share(x < y, x == y),
}


class _Dual(NamedTuple):
    """A value that depends on one variable, and its derivative by that."""

    value: Any
    slope: Any


class _DualFunctions(Functions):
    def apply(self, name: str, operands: Sequence[Any]) -> Any:
        values = [x.value if isinstance(x, _Dual) else x for x in operands]
        slopes = [x.slope if isinstance(x, _Dual) else 0 for x in operands]
        result = super().apply(name, values)
        if not any(isinstance(x, _Dual) for x in operands):
            return result
        if name == "where":
            return _Dual(result, np.where(values[0], *slopes[1:]))
        if name not in _PARTIALS:  # It compares or rounds.
            return result
        partials = _PARTIALS[name](result, *(np.asarray(x, result.dtype) for x in values))
        terms = (np.where(s == 0, 0, s * p) for s, p in zip(slopes, partials, strict=True))
        return _Dual(result, sum(terms))


class _DualReads(_DualFunctions):
    """Its variable is read number `chosen` of `array`."""

    def __init__(self, *arguments: Any, array: object, chosen: int) -> None:
        super().__init__(*arguments)
        self._array, self._chosen = array, chosen
        self.reads: list[Sequence[Any]] = []

    def read(self, captured: Capture, dtype: str, indices: Sequence[Any]) -> Any:
        value = super().read(captured, dtype, indices)
        if captured.value is not self._array:
            return value
        self.reads.append(indices)
        return _Dual(value, 1) if len(self.reads) == self._chosen + 1 else value


def _find_slopes(
    functions: Functions, score_mod: Callable[..., Any], scores: Any, grid: Grid
) -> Any:
    terms = {"s": scores} | {name: getattr(grid, name) for name in "bhij"}
    result = _closures.call("'score_mod'", score_mod, functions, terms)
    return result.slope if isinstance(result, _Dual) else 0


def differentiate(
    evaluator: Evaluator, score_mod: Callable[..., Any], scores: Any, grid: Grid
) -> Any:
    """Returns the derivative of a rebound `score_mod` at each of `scores`."""
    functions = _DualFunctions(evaluator, grid, scores.dtype.type)
    slopes = _find_slopes(functions, score_mod, _Dual(scores, 1), grid)
    return np.broadcast_to(slopes, scores.shape).astype(scores.dtype)


def differentiate_reads(
    evaluator: Evaluator, score_mod: Callable[..., Any], scores: Any, grid: Grid, array: object
) -> Iterator[tuple[Sequence[Any], Any]]:
    """Yields the indices of each read of `array`, and the derivative by what it reads."""
    for chosen in itertools.count():
        functions = _DualReads(evaluator, grid, scores.dtype.type, array=array, chosen=chosen)
        slopes = _find_slopes(functions, score_mod, scores, grid)
        if chosen == len(functions.reads):
            return
        yield functions.reads[chosen], np.asarray(slopes, scores.dtype)
