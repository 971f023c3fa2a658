"""Views and allocates the arrays of NumPy, PyTorch and other frameworks.

The first two are read directly, which is several times quicker than DLPack, and NumPy cannot
export bf16 at all. PyTorch is never imported: whoever passes a tensor already has.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import ml_dtypes  # noqa: F401 (it registers bfloat16 with NumPy)
import numpy as np

from fa_mlir import _dlpack, _mps, _tensors
from fa_mlir._extension import extension
from fa_mlir._tensors import is_torch as is_torch
from fa_mlir._tensors import torch_gpu as torch_gpu
from fa_mlir._view import DTYPES, FLOAT_TYPES, FP8, MPS, View, short_name

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with `__dlpack__`."""

# What a workspace needs. It also keeps a result that we allocate on the fast plans.
_HOST_ALIGNMENT = 64

_CURRENT_STREAM = contextlib.nullcontext()

# What a function's array is copied to, if no kernel reads its own type.
_CAPTURED_AS = {"float64": "f32", FP8: "f32", "uint16": "i32"}


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


@functools.cache
def _dtype_name(dtype: object) -> str:
    return short_name(str(dtype).removeprefix("torch."))


def float_type(name: str, dtype: object) -> str:
    """Returns MLIR's spelling of a framework's floating-point type, or of its name."""
    spelling = _dtype_name(dtype)
    if spelling not in FLOAT_TYPES:
        # A scalar type such as `np.float16`, or one of NumPy's other names.
        with contextlib.suppress(TypeError):
            spelling = _dtype_name(np.dtype(dtype))  # type: ignore[call-overload]
    if spelling not in FLOAT_TYPES:
        raise TypeError(f"'{name}' is {spelling}, but must be bfloat16, float16 or float32")
    return spelling


def _view_torch(name: str, tensor: Any, stream: int, *, written: bool) -> View:
    _tensors.refuse_tracing()
    _tensors.check_strided(name, tensor)
    _tensors.refuse_gradient(name, tensor)
    if not (tensor.is_cuda or tensor.is_cpu or tensor.is_mps):
        raise NotImplementedError(
            f"'{name}' is on {tensor.device}; tensors must be on cpu, cuda or mps"
        )
    if _tensors.is_lazy(tensor):
        if written:
            raise ValueError(
                f"'{name}' is written, but is a lazily negated or zero tensor; pass a plain one"
            )
        with on_stream(tensor, stream):
            tensor = tensor.clone(memory_format=sys.modules["torch"].contiguous_format)
    layout = _dtype_name(tensor.dtype), tensor.shape, tensor.stride()
    if tensor.is_mps:
        address, placement = _mps.place(tensor)
        return View(address, *layout, MPS, tensor, placement)
    gpu = torch_gpu(tensor.get_device()) if tensor.is_cuda else None
    return View(tensor.data_ptr(), *layout, gpu, tensor)


def _view_numpy(name: str, array: Any, *, written: bool) -> View:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"'{name}' is a MaskedArray, whose mask no kernel reads; use filled()")
    if written and not array.flags.writeable:
        raise ValueError(f"'{name}' is read-only")
    if not array.flags.aligned:
        raise ValueError(f"'{name}' is not aligned to its {array.itemsize}-byte elements")
    strides = [stride // (array.itemsize or 1) for stride in array.strides]
    return View(array.ctypes.data, _dtype_name(array.dtype), array.shape, strides, None, array)


def view(name: str, array: Array, stream: int = 0, *, written: bool = False) -> View:
    """Borrows the argument called `name` for work on `stream`."""
    if is_torch(array):
        return extension().view(array) or _view_torch(name, array, stream, written=written)
    if isinstance(array, np.ndarray):
        return _view_numpy(name, array, written=written)
    if hasattr(array, "__dlpack__"):
        return _dlpack.view(name, array, stream, written=written)
    raise TypeError(
        f"'{name}' is a {type(array).__name__}, but must be a NumPy, PyTorch or DLPack array"
    )


def captured_type(dtype: str) -> str:
    """Returns the type in which a kernel gets a function's array of `dtype`."""
    return _CAPTURED_AS.get(dtype, dtype)


def view_captured(name: str, array: Array, stream: int) -> View:
    """Borrows a function's array, or a copy of it in `captured_type`."""
    borrowed = view(name, array, stream)
    if borrowed.dtype not in _CAPTURED_AS:
        return borrowed
    long_name = DTYPES[_CAPTURED_AS[borrowed.dtype]].long_name
    if is_torch(array):
        with on_stream(array, stream):
            return view(name, array.to(getattr(sys.modules["torch"], long_name)))
    if borrowed.gpu is not None:
        raise TypeError(f"'{name}' is {borrowed.dtype}, but must be {long_name}")
    return view(name, to_numpy(array).astype(long_name))


def to_numpy(array: Array) -> Any:
    """Returns an array in the host's memory, which waits for a GPU that holds it."""
    if is_torch(array):
        torch = sys.modules["torch"]
        if array.is_cuda:
            # It may have been written on a stream other than the current one.
            torch.cuda.synchronize(array.device)
        host, dtype = array.detach().cpu(), _dtype_name(array.dtype)
        if _tensors.is_lazy(host):
            host = host.clone()
        if dtype in ("bf16", FP8):
            bits = host.view(torch.int16 if dtype == "bf16" else torch.uint8)
            return bits.numpy().view(DTYPES[dtype].long_name)
        return host.numpy()
    if isinstance(array, np.ndarray):
        return array
    return np.from_dlpack(array) if _dlpack.on_host(array) else np.from_dlpack(array, device="cpu")


def current_stream(tensor: Any) -> int:
    if not tensor.is_cuda:
        return 0
    # What Triton and Inductor call: `torch.cuda.current_stream` costs more than our launch.
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.get_device()))  # noqa: SLF001


def stream_handle(stream: Any, like: Array) -> int:
    """Returns the handle of `stream`, or if that is None the current one for `like`."""
    if stream is None:
        return current_stream(like) if is_torch(like) else 0
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise TypeError(f"'stream' is {stream!r}, but must be a GPU's stream or its handle")
    return handle


def on_stream(like: Any, stream: int) -> Any:
    """Returns a context in which PyTorch works and allocates on `stream`."""
    torch = sys.modules["torch"]
    if not like.is_cuda or stream == stream_handle(None, like):
        return _CURRENT_STREAM
    # The caching allocator orders a block's reuse only on the stream that allocated it.
    owner = (
        torch.cuda.ExternalStream(stream, like.device)
        if stream
        else torch.cuda.default_stream(like.device)
    )
    return torch.cuda.stream(owner)


def allocate(
    name: str, like: View, shape: Sequence[int], strides: Sequence[int], dtype: str, stream: int
) -> View:
    """Allocates the argument called `name` beside `like`. The strides leave no gaps."""
    long_name, size = DTYPES[dtype]
    if is_torch(tensor := cast(Any, like.owner)):
        element = getattr(sys.modules["torch"], long_name)
        with on_stream(tensor, stream):
            return view(name, tensor.new_empty_strided(shape, strides, dtype=element))
    if like.gpu is not None:
        raise TypeError(f"'{name}' must be given: on a GPU, only PyTorch tensors are allocated")
    storage = np.empty(math.prod(shape) * size + _HOST_ALIGNMENT, np.uint8)
    start = -storage.ctypes.data % _HOST_ALIGNMENT
    return view(name, np.ndarray(shape, long_name, storage, start, [size * x for x in strides]))
