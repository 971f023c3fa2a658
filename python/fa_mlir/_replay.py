"""Repeats the launch of an earlier call that differed only in its tensors' addresses.

Checking the arguments and finding the kernel take several times as long as a launch, and depend
only on the types, sizes and strides of tensors and on the values of the other arguments.
"""

import contextvars
import ctypes
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from fa_mlir import _arrays, _errors, _runtime, _tensors
from fa_mlir._library import Call, PlanInfo, check, library
from fa_mlir._mask import Mask
from fa_mlir._view import View

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_MAX_SIGNATURES = 1024
_INVALID_ARGUMENT = 1  # An FaStatus.
_RESULTS = ("out", "lse_out")
_PLAIN_TYPES = frozenset((type(None), bool, int, str, _runtime.Emulator))


class Launch(NamedTuple):
    executable: _runtime.Executable
    views: Sequence[View]
    call: Call


# While a call is being recorded, its launches. None stands for one that may not be repeated.
_launches = contextvars.ContextVar[list[Launch | None] | None]("launches", default=None)


def note(launch: Launch | None) -> None:
    if (launches := _launches.get()) is not None:
        launches.append(launch)


class _Frame:
    """What a launch is passed, made once and then changed in place."""

    def __init__(self, executable: _runtime.Executable, arguments: bytes, call: Call) -> None:
        memory = ctypes.create_string_buffer(arguments, len(arguments))
        self.words = memoryview(memory).cast("B").cast("P")
        self.call, self.plan = Call.from_buffer_copy(call), PlanInfo()
        self.call.arguments = ctypes.addressof(memory)
        self.launch = functools.partial(
            library().faExecutableLaunch,
            executable.handle,
            ctypes.byref(self.call),
            ctypes.byref(self.plan),
        )


def _allocator(result: Any, like: Any) -> Callable[[Any], Any]:
    """Returns the quickest way to make another `result` from a tensor such as `like`."""
    shape, strides, dtype = tuple(result.shape), result.stride(), result.dtype
    if (shape, strides, dtype) == (like.shape, like.stride(), like.dtype):
        empty_like: Callable[[Any], Any] = sys.modules["torch"].empty_like
        return empty_like
    return lambda tensor: tensor.new_empty_strided(shape, strides, dtype=dtype)


class _Recording:
    """A launch whose tensors are a call's own, or else those that it returns."""

    def __init__(
        self,
        launch: Launch,
        sources: list[int | None],
        allocators: list[Callable[[Any], Any] | None],
        workspace_bytes: int,
    ) -> None:
        """`sources` has each view's index among those tensors, or None for a number."""
        executable, views, call = launch
        arguments = b"".join(map(_runtime.pack_argument, views))
        # The copy holds on to no tensor.
        self._make_frame = functools.partial(
            _Frame, executable, arguments, Call.from_buffer_copy(call)
        )
        # There are as many as there have been threads in `run` at once.
        self._frames: list[_Frame] = []
        # An FaArgument starts with its address.
        words = len(arguments) // len(views) // ctypes.sizeof(ctypes.c_void_p)
        self._slots = [(i * words, x) for i, x in enumerate(sources) if x is not None]
        self._numbers = [view.owner for view in views if _runtime.is_scalar(view)]
        self._results = list(zip(_RESULTS, allocators, strict=False))
        self._workspace_bytes = workspace_bytes

    def run(self, like: Any, addresses: list[int], options: Mapping[str, Any]) -> Any:
        """Returns the results, or None if these addresses need more than the recording has."""
        results = []
        for name, allocate in self._results:
            if allocate is None:
                results.append(options[name])
                _tensors.note_write(options[name])
            else:
                results.append(result := allocate(like))
                addresses.append(result.data_ptr())
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._make_frame()
        words, call = frame.words, frame.call
        for slot, source in self._slots:
            words[slot] = addresses[source]
        stream = options.get("stream")
        call.stream = _arrays.current_stream(like) if stream is None else stream
        if self._workspace_bytes:
            if (workspace := options.get("workspace")) is None:
                workspace = like.new_empty(self._workspace_bytes, dtype=sys.modules["torch"].uint8)
            call.workspace = workspace.data_ptr()
        if status := frame.launch():
            # Another alignment may have picked a plan with a larger workspace.
            if status == _INVALID_ARGUMENT:
                return None
            check(status)
        if warning := frame.plan.warning:
            _errors.warn_of_performance(warning.decode())
        self._frames.append(frame)
        return tuple(results) if len(results) > 1 else results[0]


def _record(
    launch: Launch, like: Any, given: list[int], returned: Any, options: Mapping[str, Any]
) -> _Recording | None:
    """Returns None if the call did more than to launch, such as to copy a tensor."""
    results = returned if isinstance(returned, tuple) else (returned,)
    is_made = [options.get(name) is None for name in _RESULTS[: len(results)]]
    named = list(zip(results, is_made, strict=True))
    made = [result.data_ptr() for result, is_new in named if is_new]
    viewed = [None if _runtime.is_scalar(view) else view.address for view in launch.views]
    addresses = given + made
    # Each tensor must account for one view. One that has none was copied, or read as a number. A
    # view that has none is of a copy, or of an array that a kernel keeps.
    used = Counter(address for address in viewed if address is not None)
    if options.get("workspace") is not None:
        used[options["workspace"].data_ptr()] += 1
    if used != Counter(addresses):
        return None
    workspace_bytes = launch.call.workspace_bytes
    # A recording allocates only on the current stream.
    allocates = made or (workspace_bytes and options.get("workspace") is None)
    if allocates and options.get("stream") is not None:
        return None
    sources = [None if address is None else addresses.index(address) for address in viewed]
    allocators = [_allocator(result, like) if is_new else None for result, is_new in named]
    return _Recording(launch, sources, allocators, workspace_bytes)


def _sign(values: Iterable[Any], torch: Any, signature: list[Any], addresses: list[int]) -> bool:
    """Adds `values` to the two lists, and returns whether those say all about them."""
    tensor = torch.Tensor
    for value in values:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            signature += kind, value
        elif kind is float:
            signature += kind, value or str(value)  # The two zeros are equal.
        elif kind is tensor or kind is torch.nn.Parameter:
            if (value.requires_grad and torch.is_grad_enabled()) or value.is_neg():
                return False
            try:
                signature += value.shape, value.stride(), value.dtype, value.device
                addresses.append(value.data_ptr())
            except RuntimeError:  # It is nested or sparse, or has no storage.
                return False
        elif kind is Mask:
            signature.append(value.region)
            for _, captured, role in value.captures:
                signature.append(role)
                if not _sign((captured,), torch, signature, addresses):
                    return False
        elif kind is torch.dtype:
            signature.append(value)
        else:
            return False
    return True


def replayed(
    function: Callable[_Parameters, _Result], is_watched: Callable[[], object] | None = None
) -> Callable[_Parameters, _Result]:
    """Makes a function of PyTorch tensors cheap to call again, unless `is_watched()`.

    Its only effect must be one launch, of views that start where its tensors do, and it must
    return what that writes. The keywords `out`, `lse_out`, `workspace` and `stream` (a handle)
    must mean what they do to a `Kernel`.
    """
    recordings: dict[tuple[Any, ...], _Recording | None] = {}

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        if is_watched is not None and is_watched():
            return function(*arguments, **options)
        if not _arrays.is_torch(like := arguments[0] if arguments else None):
            return function(*arguments, **options)
        results: _Result
        torch = sys.modules["torch"]
        if is_watched is None and torch.compiler.is_dynamo_compiling():
            # Dynamo cannot follow ctypes, so it is to break its graph here.
            results = torch.compiler.disable(call)(*arguments, **options)
            return results
        if _tensors.is_watched():
            return function(*arguments, **options)
        signature: list[Any] = [*options]
        addresses: list[int] = []
        values = (*arguments, *options.values())
        if _launches.get() is not None or not _sign(values, torch, signature, addresses):
            return function(*arguments, **options)
        # A recording knows tensors by their addresses, so which of those are equal matters too.
        if len(set(addresses)) < len(addresses):
            signature += map(addresses.index, addresses)
        if recording := recordings.get(key := tuple(signature)):
            results = recording.run(like, addresses, options)
            return function(*arguments, **options) if results is None else results
        if key in recordings:
            return function(*arguments, **options)

        launches: list[Launch | None] = []
        token = _launches.set(launches)
        try:
            results = function(*arguments, **options)
        finally:
            _launches.reset(token)
        if len(recordings) >= _MAX_SIGNATURES:
            recordings.clear()
        launch = launches[0] if len(launches) == 1 else None
        recordings[key] = launch and _record(launch, like, addresses, results, options)
        return results

    return call
