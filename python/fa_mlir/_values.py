"""What a user's mask or score function computes with.

Every operator, ufunc and PyTorch function on these values reaches the current evaluator under
NumPy's name for it. The tracer is one evaluator, and the float64 reference has another.
"""

import contextvars
import functools
import inspect
import numbers
import sys
import traceback
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, NoReturn, Protocol

import numpy as np

from fa_mlir import _arrays, _composites
from fa_mlir._arrays import Array
from fa_mlir._extension import extension
from fa_mlir._view import View

MAX_RANK = 6
LIBRARIES = ("fa_mlir", "numpy", "torch")

FLOAT_FUNCTIONS = ("exp", "exp2", "log", "log2", "tanh", "sqrt", "rsqrt", "sin", "cos", "erf")
_UNARY = (
    *FLOAT_FUNCTIONS,
    *("negative", "positive", "absolute", "invert", "logical_not"),
    *("floor", "ceil", "to_int", "to_float"),
)
_BINARY = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"),
    *("minimum", "maximum", "left_shift", "right_shift"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
)
_ARITIES = dict.fromkeys(_UNARY, 1) | dict.fromkeys(_BINARY, 2) | {"where": 3}
OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_TORCH_NAMES = COMPARISONS | {
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "true_divide": "divide",
    "neg": "negative",
    "abs": "absolute",
    "pow": "power",
    "bitwise_not": "invert",
    "clamp": "clip",
    "float": "to_float",
    "int": "to_int",
    "long": "to_int",
}


class Evaluator(Protocol):
    """Gives the operations a meaning. An operand is a Python number, or what a method returned."""

    def apply(self, name: str, operands: tuple[Any, ...]) -> Any: ...
    def read(self, captured: "Capture", dtype: str, indices: tuple[Any, ...]) -> Any: ...
    def scalar(self, captured: "Capture") -> Any: ...
    def index(self, name: str) -> Any: ...


current = contextvars.ContextVar[Evaluator]("evaluator")
# With two assignments, it takes half as long as a constructor.
_allocate = object.__new__


def _is_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES


def user_frame() -> FrameType:
    """Returns the innermost frame that is neither ours nor an array library's."""
    frame = sys._getframe(1)  # noqa: SLF001
    while frame.f_back and _is_library(frame):
        frame = frame.f_back
    return frame


def refuse(message: str, error: type[Exception] = TypeError) -> NoReturn:
    frame = user_frame()
    raise error(f"{frame.f_code.co_filename}:{frame.f_lineno}: {message}")


def refuse_attribute(error: AttributeError) -> None:
    """Raises if it is a value that lacks one. A `__getattr__` would slow all their attributes."""
    if isinstance(error.obj, _Operand):
        places = [*traceback.walk_tb(error.__traceback__)]
        frame, line = ([each for each in places if not _is_library(each[0])] or places)[-1]
        raise TypeError(
            f"{frame.f_code.co_filename}:{line}: '.{error.name}' cannot be lowered; "
            "write it with operators and fa_mlir.ops"
        ) from None


def _evaluator(what: str) -> Evaluator:
    evaluator = current.get(None)
    if evaluator is None:
        refuse(f"{what} has a meaning only inside a mask function or a score function")
    return evaluator


def resolve(operand: object) -> Any:
    """Returns the Python number, or the current evaluator's term, that `operand` stands for."""
    if isinstance(operand, Value):
        if operand.evaluator is not current.get(None):
            refuse("a traced value cannot be kept from one call of a function for another")
        return operand.term
    if type(operand) is float:
        return operand
    if isinstance(operand, Capture):
        return _resolve_capture(operand)
    if isinstance(operand, (bool, np.bool_)):
        return bool(operand)
    if isinstance(operand, (int, numbers.Integral)):
        if not -(2**63) <= int(operand) < 2**63:
            refuse(f"{operand} does not fit in 64 bits", ValueError)
        return int(operand)
    if isinstance(operand, numbers.Real):
        return float(operand)
    if not _arrays.is_array(operand):
        refuse(f"a {type(operand).__name__} cannot be lowered; use numbers and arrays")
    return _resolve_capture(Capture(operand))


def _resolve_capture(operand: "Capture") -> Any:
    if operand.is_number:
        return _evaluator("a captured number").scalar(operand)
    if operand.shape:
        refuse(f"{operand} needs {len(operand.shape)} more indices to give one element")
    return resolve(operand[()])


def apply(name: str, *operands: object) -> "Value":
    evaluator = current.get(None) or _evaluator(f"'{name}'")
    return Value(evaluator, evaluator.apply(name, tuple(map(resolve, operands))))


def index(name: str) -> "Value":
    evaluator = _evaluator(f"'{name}'")
    return Value(evaluator, evaluator.index(name))


def clip(x: Any, min: Any = None, max: Any = None) -> Any:  # noqa: A002 (as NumPy and PyTorch)
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


# A score function runs at every call, so each signature is found only once.
_find_signature = functools.cache(inspect.signature)


def check_arguments(name: str, function: Any, operands: Any, options: Any) -> None:
    """Refuses a call that `function`, which stands for `name`, could not take."""
    try:
        _find_signature(function).bind(*operands, **options)
    except TypeError as error:
        refuse(f"'{name}' cannot be lowered with these arguments: {error}")


def dispatch(name: str, *operands: object, **options: object) -> Any:
    """Applies the NumPy or PyTorch function called `name`."""
    known = _TORCH_NAMES.get(name, name)
    if known == "clip":
        return clip(*operands, **options)
    if composite := _composites.FUNCTIONS.get(known):
        check_arguments(name, composite, operands, options)
        first, *others = operands
        value = first if isinstance(first, Value) else apply("where", True, first, first)
        return composite(value, *others, **options)
    if known not in _ARITIES:
        refuse(f"'{name}' cannot be lowered; write it with operators and fa_mlir.ops")
    if options or len(operands) != _ARITIES[known]:
        refuse(f"'{name}' can be lowered only with {_ARITIES[known]} operands and no options")
    return apply(known, *operands)


def as_function(function: Any, operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Returns the name and the operands of PyTorch's function that does what `function` does."""
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch._ops.") and module != "torch._ops.aten":
        refuse(f"the custom operator '{function}' cannot be lowered; write it with PyTorch's own")
    if function.__name__ == "where" and function.__qualname__.startswith("Tensor"):
        return "where", (*operands[1::-1], *operands[2:])
    return function.__name__, operands


class _Operand(np.lib.mixins.NDArrayOperatorsMixin):
    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if options.get("out", [None])[0] is operands[0]:
            del options["out"]  # `x += y` makes a new value, as it does for a Python number.
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return dispatch(name, *operands, **options)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        return dispatch(function.__name__, *operands, **options)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, operands: Any, options: Any = None) -> Any:
        if function.__name__ == "__getitem__":
            return Capture(operands[0])[operands[1]]
        if function.__name__.startswith("__"):
            return NotImplemented  # Python then asks the other operand.
        name, operands = as_function(function, operands)
        return dispatch(name, *operands, **options or {})

    def where(self, condition: object, other: object) -> "Value":
        """As in PyTorch, this is what the condition picks, and not the condition."""
        return apply("where", condition, self, other)

    def __neg__(self) -> "Value":
        return apply("negative", self)

    def __abs__(self) -> "Value":
        return apply("absolute", self)

    def __bool__(self) -> NoReturn:
        refuse(
            "Python cannot branch on a traced value: write & | ~ for 'and', 'or' and 'not', "
            "(a < x) & (x < b) for a < x < b, ops.where for 'if', "
            "and ops.minimum and ops.maximum for min and max"
        )

    def __float__(self) -> NoReturn:
        refuse(
            "a traced value is not a Python float: write ops.exp for math.exp, and so on, "
            "and ops.to_float for float"
        )

    def __index__(self) -> NoReturn:
        refuse(
            "a traced value is not a Python int: write ops.to_int for int, "
            "and index an array instead of a list"
        )

    def __hash__(self) -> NoReturn:
        refuse("a traced value cannot be looked up in a set or a dict: index an array instead")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        refuse(
            "NumPy cannot take a traced value here: to index an array that is not a plain "
            "variable of the function, write ops.capture(array)[index]"
        )


def _define_operator(spelling: str, name: str, *, is_comparison: bool) -> None:
    def forward(self: object, other: object) -> "Value":
        evaluator = current.get(None) or _evaluator(f"'{name}'")
        # A score function runs at every call, and nearly all of its operands are like this.
        x = self.term if type(self) is Value and self.evaluator is evaluator else resolve(self)
        y = other.term if type(other) is Value and other.evaluator is evaluator else resolve(other)
        result = _allocate(Value)
        result.evaluator, result.term = evaluator, evaluator.apply(name, (x, y))
        return result

    def reflected(self: object, other: object) -> "Value":
        return forward(other, self)

    setattr(_Operand, f"__{spelling}__", forward)
    if not is_comparison:
        setattr(_Operand, f"__i{spelling}__", forward)
        setattr(_Operand, f"__r{spelling}__", reflected)


def _define_method(name: str) -> None:
    def method(self: object, *operands: object, **options: object) -> Any:
        return dispatch(name, self, *operands, **options)

    setattr(_Operand, name, method)


for _name in (*_UNARY, *_BINARY, *_TORCH_NAMES, *_composites.FUNCTIONS, "clip"):
    _define_method(_name)
# NumPy's own go through its ufuncs, which takes several times as long.
for _spelling, _name in (OPERATORS | COMPARISONS).items():
    _define_operator(_spelling, _name, is_comparison=_spelling in COMPARISONS)


class Value(_Operand):
    """A bool, an integer or a float that differs from one score to the next."""

    __slots__ = ("evaluator", "term")

    def __init__(self, evaluator: Evaluator, term: Any) -> None:
        self.evaluator, self.term = evaluator, term


def make_values(evaluator: Evaluator, terms: Iterable[Any]) -> list[Value]:
    values = []
    for term in terms:
        value = _allocate(Value)
        value.evaluator, value.term = evaluator, term
        values.append(value)
    return values


class Capture(_Operand):
    """An array or a number that a kernel takes as an argument."""

    def __init__(self, value: Array | float, name: str = "", indices: tuple[Any, ...] = ()) -> None:
        self.value, self.name, self._indices = value, name, indices
        self.is_number = isinstance(value, (int, float))

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else "a captured array"

    def identify(self) -> int:
        # Equal numbers may be one Python object, but must stay separate arguments.
        return id(self if self.is_number else self.value)

    def view(self) -> View:
        """Is for its type and shape. Whether it may require a gradient is up to the launch."""
        value: Any = self.value
        if _arrays.is_torch(value) and value.requires_grad:
            value = value.detach()
        return _arrays.view(self.name or "array", value)

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes that are still to be indexed."""
        return () if self.is_number else tuple(self.view().shape)[len(self._indices) :]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is Value and not self._indices and _arrays.is_torch(self.value):
            evaluator = key.evaluator
            if evaluator is current.get(None) and (dtype := extension().vector_type(self.value)):
                return Value(evaluator, evaluator.read(self, dtype, (key.term,)))
        view = None if self.is_number else self.view()
        keys = key if isinstance(key, tuple) else (key,)
        shape = () if view is None else view.shape[len(self._indices) :]
        if view is None or len(keys) > len(shape):
            refuse(f"{self} has {len(shape)} dimensions, but is given {len(keys)} indices")
        indices = [*self._indices]
        for dim, each in enumerate(keys):
            if each is None or each is ... or type(each) is slice:
                refuse(
                    f"{self} can only be read an element at a time; slice it outside the function"
                )
            # Only a Python int counts from the end. A traced index below 0 is outside the array.
            indices.append(each + shape[dim] if isinstance(each, int) and each < 0 else each)
        if len(keys) < len(shape):
            return Capture(self.value, self.name, tuple(indices))
        if len(indices) > MAX_RANK:
            refuse(f"{self} has {len(indices)} dimensions, but the limit is {MAX_RANK}", ValueError)
        evaluator = _evaluator("reading a captured array")
        return Value(evaluator, evaluator.read(self, view.dtype, tuple(map(resolve, indices))))
