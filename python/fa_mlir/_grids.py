"""Evaluates masks and score functions with NumPy on grids of indices, for the reference."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fa_mlir import _arrays, _closures
from fa_mlir._arrays import Array
from fa_mlir._mask import Mask, fold
from fa_mlir._values import FLOAT_FUNCTIONS, Capture

_KEEP_BOOLS = ("bitwise_", "logical_", "invert")
_SCALAR_TYPES: dict[type, type] = {bool: np.bool_, int: np.int32, float: np.float32}
_NOT_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
    "to_float": lambda x: x,
}


class Grid(NamedTuple):
    """Some of a call's scores, as int32 arrays that broadcast to `[batch, heads, row, key]`."""

    b: Any
    h: Any
    row: Any
    i: Any
    j: Any
    q_length: int
    kv_length: int
    q_offset: int
    kv_offset: int


def _integers(x: Any) -> Any:
    """Returns `x` as a function sees it: in 32 bits if it always fits, else in 64."""
    fits = -(2**31) <= x < 2**31 if isinstance(x, int) else np.can_cast(x.dtype, np.int32)
    return np.asarray(x).astype(np.int32 if fits else np.int64)


def _is_float(x: Any) -> bool:
    return np.asarray(x).dtype.kind not in "biu"


def _read(array: Any, indices: Sequence[Any]) -> Any:
    """Returns `array[*indices]`, with zero for what is outside it."""
    inside = np.True_
    for index, size in zip(indices, array.shape, strict=True):
        inside = inside & (index >= 0) & (index < size)
    if array.size == 0:
        return np.zeros(np.shape(inside), array.dtype)
    clipped = tuple(np.clip(i, 0, size - 1) for i, size in zip(indices, array.shape, strict=True))
    return np.where(inside, array[clipped], np.zeros((), array.dtype))


class Evaluator:
    """Holds a copy on the host of each array that it has read."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Array, Any]] = {}

    def host(self, array: Array) -> Any:
        if id(array) not in self._copies:
            copy = _arrays.to_numpy(array) if _arrays.is_array(array) else np.asarray(array)
            self._copies[id(array)] = array, copy.astype(np.float32) if _is_float(copy) else copy
        return self._copies[id(array)][1]

    def broadcast(self, array: Array, grid: Grid) -> Any:
        """Returns the elements of an array that broadcasts to `[batch, heads, row, key]`."""
        values = self.host(array)
        indices = (grid.b, grid.h, grid.row, grid.j)[4 - values.ndim :]
        return _read(values, [i * (n != 1) for i, n in zip(indices, values.shape, strict=True)])

    def visible(self, mask: Mask, grid: Grid) -> Any:
        return fold(mask, lambda part, operands: self._visible(part, operands, grid))

    def _visible(self, mask: Mask, operands: list[Any], grid: Grid) -> Any:
        i, j = grid.i, grid.j
        match mask.kind, mask.arguments:
            case "and", _:
                return operands[0] & operands[1]
            case "or", _:
                return operands[0] | operands[1]
            case "not", _:
                return ~operands[0]
            case "causal", ():
                return j <= i
            case "window", (left, right):
                return (left is None or j >= i - left) & np.asarray(right is None or j <= i + right)
            case "chunked", (size,):
                return i // size == j // size
            case "prefix", (size,):
                return j < size
            case "documents", (ids,):
                ids = self.host(ids)
                if ids.ndim == 2:
                    return _read(ids, (grid.b, i)) == _read(ids, (grid.b, j))
                ids = ids[grid.kv_offset : grid.kv_offset + grid.kv_length]
                return _read(ids, [i]) == _read(ids, [j])
            case "dense", (array,):
                return self.broadcast(array, grid)
        # A mask has no error to measure, so its floats are the kernel's.
        return Functions(self, grid, np.float32).call("a mask function", mask.arguments[0], {})

    def modify(self, score_mod: Callable[..., Any], scores: Any, grid: Grid) -> Any:
        functions = Functions(self, grid, scores.dtype.type)
        result = functions.call("'score_mod'", score_mod, {"s": scores})
        return np.broadcast_to(result, scores.shape).astype(scores.dtype)


class Functions:
    """What a user's function computes with on one grid. Its floats are of the type `real`."""

    def __init__(self, evaluator: Evaluator, grid: Grid, real: type) -> None:
        self._evaluator, self._grid, self._real = evaluator, grid, real

    def call(self, what: str, function: Callable[..., Any], first: dict[str, Any]) -> Any:
        terms = first | {name: getattr(self._grid, name) for name in "bhij"}
        with np.errstate(all="ignore"):
            return np.asarray(_closures.call(what, function, self, terms))

    def apply(self, name: str, operands: Sequence[Any]) -> Any:
        if name == "where":
            return np.where(operands[0], *self._promote(operands[1:], keep_bools=True))
        if name == "power" and not (isinstance(operands[1], int) and operands[1] >= 0):
            return np.power(*(np.asarray(x, self._real) for x in operands))
        if name in (*FLOAT_FUNCTIONS, "divide", "to_float"):
            operands = [np.asarray(x, self._real) for x in operands]
        x, *others = self._promote(operands, keep_bools=name.startswith(_KEEP_BOOLS))
        if name == "to_int":
            return (
                np.fmin(np.fmax(x, -(2**31)), 2**31 - 128).astype(np.int32) if _is_float(x) else x
            )
        if name in ("floor_divide", "remainder") and not _is_float(x):
            others = [np.where(others[0] == 0, 1, others[0])]
        return (_NOT_IN_NUMPY.get(name) or getattr(np, name))(x, *others)

    def read(self, captured: Capture, dtype: str, indices: Sequence[Any]) -> Any:
        return _read(self._evaluator.host(captured.value), [_integers(x) for x in indices])

    def scalar(self, captured: Capture) -> Any:
        return np.asarray(captured.value, _SCALAR_TYPES[type(captured.value)])

    def index(self, name: str) -> Any:
        return np.asarray(getattr(self._grid, name), np.int32)

    def _promote(self, operands: Sequence[Any], *, keep_bools: bool) -> list[Any]:
        if any(map(_is_float, operands)):
            return [np.asarray(x, self._real) for x in operands]
        if keep_bools and all(np.asarray(x).dtype == bool for x in operands):
            return list(map(np.asarray, operands))
        return list(map(_integers, operands))
