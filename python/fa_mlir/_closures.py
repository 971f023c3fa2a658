"""Calls a user's function so that the arrays among its variables can take traced indices."""

import contextlib
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from fa_mlir import _arrays, _values
from fa_mlir._errors import CompileError
from fa_mlir._values import Capture, Evaluator, Value


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


class _Rebinder:
    """Copies a function, and those that it calls, with a `Capture` in the place of each array."""

    def __init__(self) -> None:
        self._copies: dict[object, Any] = {}
        self._unfilled: list[tuple[FunctionType, FunctionType]] = []

    def run(self, function: Callable[..., Any]) -> Callable[..., Any]:
        rebound: Callable[..., Any] = self._rebind("", function)
        # Recursion would follow a chain of closures less far than a call of them goes.
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return rebound

    def _rebind(self, name: str, value: Any) -> Any:
        if _arrays.is_array(value):
            return Capture(value, name)
        if isinstance(value, functools.partial):
            return self._copies.get(value) or self._copy_partial(value)
        if isinstance(value, MethodType):
            return MethodType(self._rebind("", value.__func__), value.__self__)
        if isinstance(value, FunctionType):
            package = (value.__module__ or "").partition(".")[0]
            if package not in _values.LIBRARIES:
                return self._copies.get(value) or self._copy(value)
        return value

    def _rebind_all(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._rebind(name, value) for name, value in values.items()}

    def _copy_partial(self, partial: functools.partial[Any]) -> Any:
        function, *arguments = [self._rebind("", each) for each in (partial.func, *partial.args)]
        keywords = self._rebind_all(partial.keywords)
        copy = self._copies[partial] = functools.partial(function, *arguments, **keywords)
        return copy

    def _copy(self, function: FunctionType) -> FunctionType:
        """Returns a copy whose variables `_fill` is yet to set."""
        code, scope = function.__code__, dict(function.__globals__)
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = self._copies[function] = FunctionType(code, scope, function.__name__, None, cells)
        copy.__dict__.update(function.__dict__)
        self._unfilled.append((copy, function))
        return copy

    def _fill(self, copy: FunctionType, function: FunctionType) -> None:
        code, scope = copy.__code__, copy.__globals__
        for name, cell, old in zip(
            code.co_freevars, copy.__closure__ or (), function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # The variable is not assigned yet.
                cell.cell_contents = self._rebind(name, old.cell_contents)
        scope |= self._rebind_all({n: scope[n] for n in _global_names(code) if n in scope})
        defaults = function.__defaults__ or ()
        names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
        copy.__defaults__ = tuple(map(self._rebind, names, defaults))
        copy.__kwdefaults__ = self._rebind_all(function.__kwdefaults__ or {})


def rebind(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` with its variables as they are now, and its arrays captured."""
    try:
        return _Rebinder().run(function)
    except RecursionError:
        raise _too_deep("the function", function) from None


def _too_deep(what: str, function: Callable[..., Any]) -> CompileError:
    return CompileError(
        f"{locate(function)}{what} nests its calls more deeply than Python allows; "
        "write a loop, or combine masks with & | ~"
    )


def locate(function: Callable[..., Any]) -> str:
    """Returns the start of a message about the whole of `function`."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}: " if code else ""


def call(
    what: str, function: Callable[..., Any], evaluator: Evaluator, terms: Mapping[str, Any]
) -> Any:
    """Returns the number, or the evaluator's term, that a rebound function gives for `terms`."""
    token = _values.current.set(evaluator)
    try:
        try:
            result = function(*(Value(evaluator, term) for term in terms.values()))
        except TypeError as error:
            # With no frame below this one, the call itself has failed.
            if error.__traceback__ and not error.__traceback__.tb_next:
                raise TypeError(
                    f"{locate(function)}{what} must take ({', '.join(terms)}), but {error}"
                ) from None
            raise
        except RecursionError:
            raise _too_deep(what, function) from None
        if not (isinstance(result, Value | Capture) or _is_plain(result)):
            raise TypeError(
                f"{locate(function)}{what} returns a {type(result).__name__}, "
                "but must return one value"
            )
        return _values.resolve(result)
    finally:
        _values.current.reset(token)


def _is_plain(result: object) -> bool:
    return isinstance(result, numbers.Real | np.bool_) or _arrays.is_array(result)
