"""The operator `torch.ops.fa_mlir.attention`."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

import fa_mlir
from fa_mlir import _replay, _tensors, masks
from fa_mlir._operands import lse_shape
from fa_mlir._program import choose_target
from fa_mlir._storage import INDICES

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_library = torch.library.Library("fa_mlir", "DEF")
_ARGUMENTS = """
    Tensor q, Tensor k, Tensor v, *,
    bool causal=False, SymInt? window_left=None, SymInt? window_right=None, Tensor? mask=None,
    str align="bottom_right", float? scale=None, float? softcap=None, Tensor? bias=None,
    Tensor? alibi_slopes=None, Tensor? sinks=None, Tensor? q_offsets=None,
    Tensor? kv_offsets=None, Tensor? page_table=None, Tensor? q_lengths=None,
    Tensor? kv_lengths=None, Tensor? kv_starts=None, Tensor? q_scale=None,
    Tensor? k_scale=None, Tensor? v_scale=None, int? splits=None, bool batch_invariant=False,
    bool return_lse=False, bool head_major=False
"""
for _schema in (
    f"attention({_ARGUMENTS}) -> (Tensor, Tensor)",
    f"_after_checks(Tensor value, {_ARGUMENTS}) -> Tensor",
):
    _library.define(_schema, tags=torch.Tag.pt2_compliant_tag)

_host_target = contextvars.ContextVar[str | None]("host_target", default=None)


@contextlib.contextmanager
def host_target(target: str) -> Iterator[None]:
    """Runs the operator's host tensors on `target`, and so for a GPU's in the emulator."""
    token = _host_target.set(choose_target(target, None))
    try:
        yield
    finally:
        _host_target.reset(token)


def _empty_output(q: Tensor, v: Tensor, head_major: bool) -> Tensor:
    *batch, length, heads, _ = q.shape
    dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
    if head_major:
        return q.new_empty((*batch, heads, length, v.shape[-1]), dtype=dtype).transpose(-3, -2)
    return q.new_empty((*batch, length, heads, v.shape[-1]), dtype=dtype)


@functools.lru_cache
def _band(causal: bool, left: int | None, right: int | None) -> masks.Mask | None:
    if left is None and (causal or right is None):
        return masks.causal() if causal else None
    return masks.window(left, 0 if causal else right)


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window_left: int | None = None,
    window_right: int | None = None,
    mask: Tensor | None = None,
    return_lse: bool = False,
    head_major: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    for name, value in {"q": q, "k": k, "v": v, "mask": mask, **options}.items():
        if isinstance(value, Tensor):
            _tensors.check_strided(name, value)
    visible = _band(causal, window_left, window_right)
    if mask is not None:
        visible = masks.dense(mask) if visible is None else visible & masks.dense(mask)
    q, k, v = (x.contiguous() if x.ndim and x.stride(-1) != 1 else x for x in (q, k, v))
    for name in INDICES:
        if options.get(name) is not None:
            options[name] = options[name].contiguous()
    if head_major:
        options["out"] = _empty_output(q, v, head_major)
    if q.is_cpu:
        options["target"] = _host_target.get()
    results = fa_mlir.attention(q, k, v, mask=visible, return_lse=return_lse, **options)
    return results if return_lse else (results, q.new_empty(0, dtype=torch.float32))


def _infer(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    head_major: bool = False,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    refuse_gradients(q=q, k=k, v=v, **options)
    lse = q.new_empty(lse_shape(q.shape) if return_lse else 0, dtype=torch.float32)
    return _empty_output(q, v, head_major), lse


_library.impl("attention", _run, "CompositeExplicitAutograd")
torch.library.register_fake("fa_mlir::attention", _infer, lib=_library)

attention = torch.ops.fa_mlir.attention.default


def refuse_gradients(**arguments: Any) -> None:
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            _tensors.refuse_gradient(name, value)


def refuse_dropout(name: str, probability: float) -> None:
    if probability != 0:
        raise NotImplementedError(
            f"'{name}' is {probability}, but there is no dropout; pass 0, or call model.eval()"
        )


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """Returns the tensors in the types that `torch.autocast` gives PyTorch's own attention."""
    device = tensors[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    floats = (torch.float32, torch.float16, torch.bfloat16)
    return tuple(x.to(dtype) if x is not None and x.dtype in floats else x for x in tensors)


def _is_watched() -> object:
    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._is_any_autocast_enabled()  # noqa: SLF001
        or _host_target.get()
    )


def replayed(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Lets warm calls of a function go around PyTorch's dispatcher, when nothing there watches."""
    return _replay.replayed(function, _is_watched)


@replayed
def _check(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    results = _run(q, k, v, **options)
    return results if options.get("return_lse") else results[0]


def _copy_after_checks(value: Tensor, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    # With no query rows, a call is checked like any other and launches nothing.
    _check(q[:, :0], k, v, **options)
    return value.clone()


_library.impl("_after_checks", _copy_after_checks, "CompositeExplicitAutograd")
torch.library.register_fake(
    "fa_mlir::_after_checks", lambda value, *_, **__: torch.empty_like(value), lib=_library
)


def after_checks(value: Tensor, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    """Returns a copy of `value`, unless the operator would refuse the rest, with a dense `q`.

    A write that depends on the result stays behind the checks in a compiled graph too.
    """
    return torch.ops.fa_mlir._after_checks.default(value, q, k, v, **options)  # noqa: SLF001
