"""Finds out whether a PyTorch tensor's memory holds what the tensor means.

PyTorch is never imported: whoever passes a tensor already has.
"""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fa_mlir._view import DTYPES, TYPE_CODES, Gpu


def is_torch(array: object) -> bool:
    # Another thread may be halfway through importing it.
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


@functools.cache
def torch_gpu(ordinal: int) -> Gpu:
    """Returns the device `cuda:<ordinal>`, which is AMD's in PyTorch for ROCm."""
    return Gpu("HIP" if sys.modules["torch"].version.hip else "CUDA", ordinal)


class Torch(NamedTuple):
    """What the extension module needs of PyTorch. lib/Python/Package.h has the same fields."""

    tensor: type
    parameter: type
    exchange: object
    """The capsule of DLPack's functions for C."""
    types: tuple[object, ...]
    """By FaType."""
    watchers: tuple[Callable[[], object], ...]
    """One gives a true value if PyTorch is to see each operation, as when it traces."""
    forward_mode: object
    """The module whose `_current_level` is negative unless PyTorch differentiates forwards."""
    is_grad_enabled: Callable[[], bool]
    gpu: Callable[[int], Gpu]
    # These are what Inductor's code calls. The public functions cost as much as a launch.
    current_gpu: Callable[[], int] | None
    current_stream: Callable[[int], int] | None
    empty_on_host: Callable[..., Any]
    empty_on_gpu: Callable[..., Any]
    increment_versions: Callable[[Iterable[Any]], None]


def find_torch(value: object) -> Torch | None:
    if not is_torch(value):
        return None
    torch = sys.modules["torch"]
    state = torch._C  # noqa: SLF001
    watchers = "_len_torch_dispatch_stack", "_is_tracing", "_are_functorch_transforms_active"
    allocators = state._dynamo.guards  # noqa: SLF001
    return Torch(
        torch.Tensor,
        torch.nn.Parameter,
        torch.Tensor.__dlpack_c_exchange_api__,
        tuple(getattr(torch, DTYPES[name].long_name) for name in TYPE_CODES),
        tuple(getattr(state, name) for name in watchers),
        torch.autograd.forward_ad,
        torch.is_grad_enabled,
        torch_gpu,
        getattr(state, "_cuda_getDevice", None),
        getattr(state, "_cuda_getCurrentRawStream", None),
        allocators._empty_strided_cpu,  # noqa: SLF001
        allocators._empty_strided_cuda,  # noqa: SLF001
        state._increment_version,  # noqa: SLF001
    )


def is_compiling() -> bool:
    """Returns whether Dynamo is following the caller."""
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any]) -> Any:
    """Dynamo cannot follow a launch, so it is to break its graph at `function`."""
    return sys.modules["torch"].compiler.disable(function)


def in_forward_mode() -> bool:
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)  # noqa: SLF001


class GradientError(NotImplementedError):
    """Autograd is to follow a tensor. The calls that it can record catch this."""


def refuse_tangent(name: str, tensor: Any) -> None:
    forward_ad = sys.modules["torch"].autograd.forward_ad
    if in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(
            f"'{name}' requires a gradient in forward mode, but there is only a backward pass; "
            "use backward() or torch.autograd.grad"
        )


def refuse_gradient(name: str, tensor: Any) -> None:
    refuse_tangent(name, tensor)
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise GradientError(
            f"'{name}' requires a gradient, but this call has none; "
            "detach it or use torch.no_grad()"
        )


def refuse_tracing() -> None:
    """A tracer would record the allocation of the output, and not the launch that fills it."""
    state = sys.modules["torch"]._C  # noqa: SLF001
    if state._is_tracing() or state._get_dispatch_mode(state._TorchDispatchModeKey.PROXY):  # noqa: SLF001
        raise NotImplementedError(
            "PyTorch is tracing this call, but cannot record its launch; "
            "use torch.ops.fa_mlir.attention or a function of fa_mlir.torch"
        )


def _redefines_operations(kind: type[Any]) -> bool:
    torch = sys.modules["torch"]
    function = getattr(kind.__torch_function__, "__func__", kind.__torch_function__)
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or function not in (
        torch.Tensor.__torch_function__.__func__,
        torch.nn.Parameter.__torch_function__,
    )


def check_strided(name: str, tensor: Any) -> None:
    """Refuses a tensor that an address and strides do not describe."""
    torch, kind = sys.modules["torch"], type(tensor)
    if kind is not torch.Tensor and _redefines_operations(kind):
        raise TypeError(
            f"'{name}' is a {kind.__name__}, which redefines PyTorch's operations, so its memory "
            "may not hold its values; pass a plain tensor of them"
        )
    if tensor.is_nested:
        raise TypeError(f"'{name}' is nested; pass its values and offsets as a ragged batch")
    if tensor.layout is not torch.strided:
        raise TypeError(f"'{name}' is {tensor.layout}, but must be strided; use to_dense()")
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # noqa: SLF001
        raise NotImplementedError(
            f"'{name}' belongs to a transform of torch.func, and has no memory; "
            "use torch.ops.fa_mlir.attention or a function of fa_mlir.torch"
        )


def is_lazy(tensor: Any) -> bool:
    """Returns whether PyTorch has yet to negate the memory, or to make it and fill it with 0."""
    return bool(tensor.is_neg() or tensor._is_zerotensor())  # noqa: SLF001


def note_writes(arrays: Iterable[object]) -> None:
    """Lets autograd notice that a tensor which it has saved has changed."""
    if tensors := [*filter(is_torch, arrays)]:
        sys.modules["torch"].autograd.graph.increment_version(tensors)
