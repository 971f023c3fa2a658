"""Traces functions that were written for FlexAttention, on symbols that behave as tensors do.

A symbol is a traced value or a short vector of them, and has PyTorch's rules: a negative index
counts from the end. Captured tensors stay tensors until a symbol meets them.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fa_mlir import _closures, _values, ops
from fa_mlir._values import Capture, refuse

# Each element of a vector is traced by itself.
_MAX_VECTOR = 256
_DTYPES = {"i1": torch.bool, "i32": torch.int32, "i64": torch.int64, "f32": torch.float32}
# Whether a result is never negative, given which operands are not.
_KEEPS_SIGN: dict[str, Callable[[list[bool]], bool]] = {
    **dict.fromkeys(("add", "multiply", "floor_divide", "right_shift", "minimum"), all),
    **dict.fromkeys(("maximum", "bitwise_and"), any),
    "remainder": operator.itemgetter(1),
}


class _Symbol:
    """Has the shape `()` and one value, or `(n,)` and `n`."""

    def __init__(
        self, values: Sequence[Any], *, is_vector: bool = False, is_natural: bool = False
    ) -> None:
        self._values, self.is_natural = values, is_natural
        self.shape: tuple[int, ...] = (len(values),) * is_vector

    def get_values(self) -> Sequence[Any]:
        return self._values

    def get_scalar(self) -> Any:
        if self.shape:
            refuse(f"this has shape {self.shape}, but must be one number")
        return self.get_values()[0]

    @property
    def dtype(self) -> torch.dtype:
        return _DTYPES[ops.where(True, *[self.get_values()[0]] * 2).term.type]

    @property
    def device(self) -> torch.device:
        """Numbers that are made on the host serve any device."""
        return torch.device("cpu")

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: Any, options: Any = None) -> Any:
        if function.__name__ == "__getitem__":
            return _Slice(operands[0], ())[operands[1]]
        if function.__name__.startswith("__"):
            return NotImplemented  # Python then asks the other operand.
        name, operands = _values.as_function(function, operands)
        return _call(name, *operands, **options or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(_call, name, self)

    def where(self, condition: Any, other: Any) -> Any:
        return _call("where", condition, self, other)

    def __getitem__(self, index: Any) -> "_Symbol":
        if not (self.shape and isinstance(index, int)):
            refuse("only a captured tensor can take this index; a vector takes a Python int")
        return _Symbol([self.get_values()[index]])

    def __bool__(self) -> bool:
        return bool(self.get_scalar())

    def __float__(self) -> float:
        return float(self.get_scalar())

    def __index__(self) -> int:
        return operator.index(self.get_scalar())


def _define_operator(spelling: str, name: str) -> None:
    setattr(_Symbol, f"__{spelling}__", lambda *operands: _call(name, *operands))
    if spelling in _values.OPERATORS:
        setattr(_Symbol, f"__r{spelling}__", lambda self, other: _call(name, other, self))


_UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
for _spelling, _name in (_values.OPERATORS | _values.COMPARISONS | _UNARY).items():
    _define_operator(_spelling, _name)


@functools.lru_cache
def _capture_size(size: int) -> Capture:
    return Capture(size)


class _Slice(_Symbol):
    """A tensor with some of its indices. Those that are None are still to come."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self._tensor, self._indices = tensor, indices + (None,) * (tensor.ndim - len(indices))
        self._open = [dim for dim, index in enumerate(self._indices) if index is None]
        self.shape, self.is_natural = tuple(tensor.shape[dim] for dim in self._open), False

    def __getitem__(self, key: Any) -> _Symbol:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self._open):
            refuse(f"this has {len(self._open)} dimensions, but is given {len(keys)} indices")
        indices = list(self._indices)
        for dim, each in zip(self._open, keys, strict=False):
            if not (isinstance(each, slice) and each == slice(None)):
                indices[dim] = self._wrap(each, self._tensor.shape[dim])
        return _Slice(self._tensor, tuple(indices))

    @staticmethod
    def _wrap(index: Any, size: int) -> Any:
        if isinstance(index, int):
            return range(size)[index]
        if not isinstance(index, _Symbol | Tensor):
            refuse(f"{index!r} cannot index beside a traced value; slice the tensor beforehand")
        symbol = _as_symbol(index)
        value = symbol.get_scalar()
        # A bare position lets the compiler read in runs, and skip tiles.
        if symbol.is_natural:
            return value
        return ops.where(value < 0, value + _capture_size(size), value)

    def get_values(self) -> Sequence[Any]:
        if not self.shape:
            return [Capture(self._tensor)[self._indices]]
        if len(self.shape) > 1 or not 0 < self.shape[0] <= _MAX_VECTOR:
            refuse(
                f"this has shape {self.shape}, but a function can compute only with numbers, "
                f"and with vectors of 1 to {_MAX_VECTOR}; index it further"
            )
        return [self[index].get_scalar() for index in range(self.shape[0])]


def _as_symbol(x: Any) -> _Symbol:
    if isinstance(x, _Symbol):
        return x
    if not isinstance(x, Tensor):
        return _Symbol([x], is_natural=isinstance(x, int) and x >= 0)
    if x.ndim or x.requires_grad or not x.is_cpu:
        return _Slice(x, ())
    number = x.item()
    return _Symbol([ops.capture(number) if abs(number) < 2**31 else number])


def _map(function: Callable[..., Any], *operands: Any, is_natural: bool = False) -> _Symbol:
    """Applies `function` to each element. Numbers and vectors of one broadcast."""
    symbols = [_as_symbol(x) for x in operands]
    columns = [symbol.get_values() for symbol in symbols]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        refuse(f"the shapes {[symbol.shape for symbol in symbols]} do not broadcast")
    values = [function(*(column[n % len(column)] for column in columns)) for n in range(count)]
    return _Symbol(values, is_vector=any(x.shape for x in symbols), is_natural=is_natural)


def _convert(x: Any, dtype: torch.dtype) -> _Symbol:
    """Floats keep their 32 bits, and integers theirs."""
    is_float, symbol = dtype.is_floating_point, _as_symbol(x)
    if dtype == torch.bool:
        return _map(lambda value: _values.apply("not_equal", value, 0), symbol)
    return _map(ops.to_float if is_float else ops.to_int, symbol, is_natural=symbol.is_natural)


def _to(x: Any, *targets: Any, **options: Any) -> Any:
    """Takes a type, a device or something that has those."""
    for target in (*targets, *options.values()):
        if isinstance(dtype := getattr(target, "dtype", target), torch.dtype):
            return _convert(x, dtype)
    return x


def _fill(x: Any, fill_value: Any, *, dtype: torch.dtype | None = None, **_: Any) -> _Symbol:
    return _convert(_map(lambda _, value: value, x, fill_value), dtype or x.dtype)


def _new(x: Any, size: Any, fill_value: Any, *, dtype: Any = None, **_: Any) -> _Symbol:
    if size != () and size != []:
        refuse(f"a function can make only tensors of shape (), and not of {size}")
    return _convert(fill_value, dtype or x.dtype)


def _unsqueeze(x: Any, dim: int) -> _Symbol:
    if x.shape or dim not in (0, -1):
        refuse("a function can unsqueeze only a number, into a vector")
    return _Symbol(x.get_values(), is_vector=True)


def _reduce(name: str, x: Any, dim: int | None = None) -> _Symbol:
    if dim not in (None, 0, -1):
        refuse(f"'dim' is {dim}, but a vector has only one")
    first, *others = _as_symbol(x).get_values()
    return _Symbol([functools.reduce(functools.partial(_values.apply, name), others, first)])


def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return _call("floor_divide" if rounding_mode else "divide", x, y)
    x, y = _as_symbol(x), _as_symbol(y)
    quotient = abs(x) // abs(y)
    return quotient.where(_call("equal", _call("less", x, 0), _call("less", y, 0)), -quotient)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "type_as": _to,
    "bool": functools.partial(_convert, dtype=torch.bool),
    **dict.fromkeys(("half", "bfloat16", "double"), lambda x: _convert(x, torch.float32)),
    "full_like": _fill,
    "zeros_like": functools.partial(_fill, fill_value=0),
    "ones_like": functools.partial(_fill, fill_value=1),
    "new_full": _new,
    "new_zeros": functools.partial(_new, fill_value=0),
    "new_ones": functools.partial(_new, fill_value=1),
    "unsqueeze": _unsqueeze,
    "sum": lambda x, dim=None: _reduce("add", _call("positive", x), dim),
    "any": lambda x, dim=None: _reduce("logical_or", _convert(x, torch.bool), dim),
    "all": lambda x, dim=None: _reduce("logical_and", _convert(x, torch.bool), dim),
    "amax": functools.partial(_reduce, "maximum"),
    "amin": functools.partial(_reduce, "minimum"),
    "dot": lambda x, y: _reduce("add", _call("multiply", x, y)),
    "div": _divide,
}


def _call(name: str, *operands: Any, **options: Any) -> Any:
    """Applies PyTorch's function or method of that name."""
    if function := _FUNCTIONS.get(name):
        _values.check_arguments(name, function, operands, options)
        return function(*operands, **options)
    symbols = [_as_symbol(x) for x in operands]
    keeps_sign = _KEEPS_SIGN.get(name)
    is_natural = keeps_sign is not None and keeps_sign([x.is_natural for x in symbols])
    keys, count = list(options), len(operands)

    def apply(*values: Any) -> Any:
        return _values.dispatch(
            name, *values[:count], **dict(zip(keys, values[count:], strict=True))
        )

    return _map(apply, *symbols, *options.values(), is_natural=is_natural)


class Mod:
    """A `mask_mod` or a `score_mod`, as a function that fa-mlir can trace."""

    def __init__(self, what: str, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"'{what}' is a {type(function).__name__}, but must be a function")
        self._what, self.func = what, function

    def __call__(self, *values: Any) -> Any:
        *scores, b, h, i, j = values
        symbols = [_Symbol([s]) for s in scores]
        symbols += [_Symbol([x], is_natural=True) for x in (b, h, i, j)]
        try:
            result = _as_symbol(self.func(*symbols))
        except TypeError as error:
            # With no frame below this one, the call itself has failed.
            if error.__traceback__ and not error.__traceback__.tb_next:
                raise TypeError(
                    f"{_closures.locate(self)}'{self._what}' must take {len(values)} arguments, "
                    f"but {error}"
                ) from None
            raise
        if math.prod(result.shape) != 1:
            raise TypeError(
                f"{_closures.locate(self)}'{self._what}' returns the shape {result.shape}, "
                "but must return one number"
            )
        return result.get_values()[0]
