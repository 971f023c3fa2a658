"""The one way from a call's arguments to a launch, for every operation.

An operation lists its parameters, and has a function that *binds* a call: it checks all that is
static, and says which kernel runs and what it returns. The static part of a call is its
*signature*: which arguments it has, the type, rank and device of each array, the sizes that its
parameter calls static, the structure of each function, and the value of each option.

The extension module reads the arguments and looks the signature up, so a signature is bound once.
Addresses, the other sizes, strides and numbers are read and checked afresh at every call, and no
binding may depend on them.
"""

import copy
import enum
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from fa_mlir import _arrays, _errors, _library, _runtime, _tensors
from fa_mlir._extension import extension
from fa_mlir._view import TYPE_CODES, View, describe_device

Arguments: TypeAlias = Mapping[str, Any]
"""A dict of what the caller passed, in which None is the same as leaving a name out."""

Given: TypeAlias = Mapping[str, Any]
"""What has been read of the arguments that are given, as their `Kind` says."""


class Kind(enum.IntEnum):
    """What a parameter takes, and what is `Given` for it."""

    INPUT = 0
    """An array, as a `View`."""
    OUTPUT = 1
    """The same, for an array that is written."""
    RESULT = 2
    """An output that is always allocated, so that no call may name it."""
    WORKSPACE = 3
    NUMBER = 4
    """A float, passed as an f32."""
    NUMBER_OR_INPUT = 5
    """Either. An array of shape `[1]` is taken to have rank 0."""
    INTEGER_OR_INPUT = 6
    """An int, passed as an i32, or an array."""
    FUNCTION = 7
    """A region and its `Captured`, and then a `View` or a number for each of those."""
    OPTION = 8
    """An immutable value."""
    FLAG = 9
    """Anything, as a bool."""
    HINT = 10
    """Is only checked, by `read`. It is neither given nor part of the signature."""


class Parameter(NamedTuple):
    """lib/Python/Package.h has the same fields, and likewise for `_Result` to `_Table`."""

    name: str
    kind: Kind
    read: Callable[[str, Any, int], object] = _arrays.view
    """Takes the name, the value and the stream. It returns a `View`, a number, or a region and its
    captures; or it raises. Plain tensors and numbers that fit do not come here."""
    static_sizes: int = 0
    """How many of an array's last sizes are part of the signature."""
    is_swapped: bool = False
    """Whether the array has `[heads, length]` where the kernel has `[length, heads]`."""
    least: float = -_errors.LARGEST_F32
    """The least number that need not go through `read`."""


def _view_written(name: str, array: object, stream: int) -> View:
    return _arrays.view(name, array, stream, written=True)


def _view_workspace(name: str, array: object, stream: int) -> View:
    view = _view_written(name, array, stream)
    _check_workspace(view)
    return view


def _check_workspace(view: View) -> None:
    if view.dtype != "ui8":
        raise TypeError(f"'workspace' is {view.dtype}, but must be uint8")
    if len(view.shape) != 1 or (view.shape[0] > 1 and view.strides[0] != 1):
        raise ValueError("'workspace' must be one-dimensional and contiguous")


def read_number(name: str, value: Any, _stream: int = 0) -> float:
    _errors.check_number(name, value)
    return float(value)


def output(name: str, static_sizes: int = 0) -> Parameter:
    return Parameter(name, Kind.OUTPUT, _view_written, static_sizes)


WORKSPACE = Parameter("workspace", Kind.WORKSPACE, _view_workspace)


class Result(NamedTuple):
    """An output that a call returns, and allocates unless it is given."""

    name: str
    dtype: str
    sizes: Sequence[tuple[str, int] | int]
    """Each as the name and the dimension of an input, or as a number."""
    is_swapped: bool = False
    """Whether it is allocated with `[heads, length]` in memory."""


class Binding(NamedTuple):
    """What serves a signature. The entry takes the arrays and numbers in the parameters' order."""

    load: Callable[[], _runtime.Executable]
    results: Sequence[Result]
    explain: Callable[[Given], Mapping[str, str]] = lambda _: {}
    """For a call that the runtime refuses. It raises a better error, or returns the caller's
    names for the entry's arguments."""
    check: Callable[[Given, Arguments], None] | None = None
    """Is run by every call, for the rules that the runtime does not know."""


class _Result(NamedTuple):
    position: int
    type: int
    sizes: tuple[tuple[int, int] | int, ...]
    is_swapped: bool


class _Binding(NamedTuple):
    load: Callable[[], _runtime.Executable]
    results: tuple[_Result, ...]
    check: Callable[[Given, Arguments], None] | None
    fail: Callable[[int, Given], None]


class _Table(NamedTuple):
    parameters: tuple[Parameter, ...]
    forms: bytes
    """The `kind`, `static_sizes` and `is_swapped` of each."""
    positions: dict[str, int]
    required: int
    takes_workspace: bool
    is_plain_only: bool
    bindings: dict[object, _Binding]
    bind: Callable[[Given], _Binding]
    variable: bytes = b"FA_MLIR_TUNING"
    """Its value is part of every signature."""
    find_stream: object = _arrays.stream_handle
    view_captured: object = _arrays.view_captured
    allocate: object = _arrays.allocate
    note_writes: object = _tensors.note_writes
    warn: object = _errors.warn_of_performance


class Dispatcher:
    """Launches an operation on the device of its first parameter, which is an array."""

    def __init__(
        self, parameters: Sequence[Parameter], required: int, bind: Callable[[Given], Binding]
    ) -> None:
        """The first `required` parameters may not be left out."""
        positions = {p.name: i for i, p in enumerate(parameters) if p.kind != Kind.RESULT}
        bind_table = functools.partial(_bind, parameters, bind)
        forms = bytes(x for p in parameters for x in (p.kind, p.static_sizes, p.is_swapped))
        takes_workspace = WORKSPACE.name in positions
        self._table = _Table(
            tuple(parameters), forms, positions, required, takes_workspace, False, {}, bind_table
        )

    def plain_only(self) -> Self:
        """Returns a copy that launches nothing and returns None unless the call is plain.

        It is if the extension module can read each array and number by itself, each array's last
        dimension is contiguous, and each option is an int.
        """
        other = copy.copy(self)
        other._table = self._table._replace(is_plain_only=True)  # noqa: SLF001
        return other

    def read(self, arguments: Arguments) -> Given:
        return extension().read(self._table, arguments)

    def select(self, arguments: Arguments, max_processors: int = 0) -> tuple[str, int]:
        """Checks a call, and returns the name of its plan and the bytes of its workspace."""
        return extension().select(self._table, arguments, max_processors)

    def launch(
        self, arguments: Arguments, max_processors: int = 0, stream: int | None = None
    ) -> Any:
        """Returns the one result, a tuple of several, or None."""
        if _tensors.is_compiling():
            return _tensors.untraced(Dispatcher.launch)(self, arguments, max_processors, stream)
        return extension().launch(self._table, arguments, max_processors, stream)

    def launch_eagerly(self, arguments: Arguments) -> Any:
        """Does what `launch` does, for a caller that Dynamo is not following."""
        return extension().launch(self._table, arguments, 0, None)

    def launch_after(
        self,
        arguments: dict[str, Any],
        first: "Dispatcher",
        first_arguments: Arguments,
        names: tuple[str, ...],
    ) -> Any:
        """Launches `first` before this, but only once this has been checked and has its memory.

        The results of `first` become the arguments that `names` lists, and `arguments` changes.
        They are yet to be written, so no check may read them. Neither call may be given a result
        or a workspace, and `first` must need none.
        """
        table = first._table  # noqa: SLF001
        return extension().launch_after(self._table, arguments, table, first_arguments, names)


def _views(parameters: Sequence[Parameter], given: Given) -> Iterator[tuple[str, View]]:
    for name, kind, *_ in parameters:
        named = [(name, given.get(name))]
        if kind == Kind.FUNCTION and name in given:
            (_, captures), values = given[name]
            named = [(each.name, value) for each, value in zip(captures, values, strict=True)]
        yield from ((label, view) for label, view in named if isinstance(view, View))


def check_devices(parameters: Sequence[Parameter], given: Given) -> None:
    (first_name, first), *others = _views(parameters, given)
    for name, view in others:
        if view.gpu != first.gpu:
            raise ValueError(
                f"'{name}' is on {describe_device(view.gpu)}, "
                f"but '{first_name}' is on {describe_device(first.gpu)}"
            )


def check_type(name: str, view: View, dtype: str) -> None:
    if view.dtype != dtype:
        raise TypeError(f"'{name}' is {view.dtype}, but must be {dtype}")


def check_shape(name: str, view: View, shape: Sequence[int]) -> None:
    if tuple(view.shape) != tuple(shape):
        raise ValueError(f"'{name}' has shape {tuple(view.shape)}, but must have {tuple(shape)}")


def _bind(
    parameters: Sequence[Parameter], bind: Callable[[Given], Binding], given: Given
) -> _Binding:
    check_devices(parameters, given)
    if WORKSPACE.name in given:
        _check_workspace(given[WORKSPACE.name])
    binding = bind(given)
    names = [parameter.name for parameter in parameters]
    results = []
    for name, dtype, sizes, is_swapped in binding.results:
        if name in given:
            check_type(name, given[name], dtype)
        sources = tuple(x if isinstance(x, int) else (names.index(x[0]), x[1]) for x in sizes)
        results.append(_Result(names.index(name), TYPE_CODES[dtype], sources, is_swapped))
    return _Binding(binding.load, tuple(results), binding.check, functools.partial(_fail, binding))


def _fail(binding: Binding, status: int, given: Given) -> None:
    raise _explained(_library.last_error(status), binding, given)


def _explained(error: Exception, binding: Binding, given: Given) -> Exception:
    if not isinstance(error, ValueError):
        return error
    names = binding.explain(given)
    for name, _, sizes, _ in binding.results:
        if name in given:
            shape = [x if isinstance(x, int) else given[x[0]].shape[x[1]] for x in sizes]
            check_shape(name, given[name], shape)
    return _runtime.renamed(error, names)
