"""Finds out whether a PyTorch tensor's memory holds what the tensor means.

PyTorch is never imported: whoever passes a tensor already has.
"""

import sys
from typing import Any


def in_forward_mode() -> bool:
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)  # noqa: SLF001


def is_watched() -> object:
    """Returns whether PyTorch is to see each operation, as when it traces or differentiates."""
    state = sys.modules["torch"]._C  # noqa: SLF001
    return state._len_torch_dispatch_stack() or state._is_tracing() or in_forward_mode()  # noqa: SLF001


def refuse_gradient(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if (tensor.requires_grad and torch.is_grad_enabled()) or (
        in_forward_mode() and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    ):
        raise NotImplementedError(
            f"'{name}' requires a gradient, but there is only a forward pass; "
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


def note_write(tensor: Any) -> None:
    """Lets autograd notice that a tensor which it has saved has changed."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)
