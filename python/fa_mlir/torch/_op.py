"""The operator `torch.ops.fa_mlir.attention`, and its gradients."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fa_mlir import _attention, _autograd, _backward, _dropout, _tensors, masks
from fa_mlir._dispatch import Dispatcher
from fa_mlir._extension import extension
from fa_mlir._operands import lse_shape
from fa_mlir._program import choose_target
from fa_mlir._storage import INDICES

_library = torch.library.Library("fa_mlir", "DEF")
_ARGUMENTS = """
    Tensor q, Tensor k, Tensor v, *,
    bool causal=False, SymInt? window_left=None, SymInt? window_right=None, Tensor? mask=None,
    str align="bottom_right", float? scale=None, float? softcap=None, Tensor? bias=None,
    Tensor? alibi_slopes=None, Tensor? sinks=None, Tensor? q_offsets=None,
    Tensor? kv_offsets=None, Tensor? page_table=None, Tensor? q_lengths=None,
    Tensor? kv_lengths=None, Tensor? kv_starts=None, Tensor? q_scale=None,
    Tensor? k_scale=None, Tensor? v_scale=None, int? splits=None, bool batch_invariant=False,
    bool return_lse=False, bool head_major=False, bool lengths_before_append=False,
    float? dropout=None, Tensor? seed=None, bool return_stats=False
"""
_library.define(f"attention({_ARGUMENTS}) -> (Tensor, Tensor)", tags=torch.Tag.pt2_compliant_tag)
# `wanted` says which of the bias, the slopes and the sinks get a gradient.
_library.define(
    f"""attention_backward(
        Tensor d_out, Tensor? d_lse, Tensor out, Tensor lse, bool[] wanted, {_ARGUMENTS}
    ) -> Tensor[]""",
    tags=torch.Tag.pt2_compliant_tag,
)

# The operator converts a tensor that is given for one of these.
_NUMBERS = frozenset(
    ("causal", "window_left", "window_right", "scale", "softcap", "splits", "dropout")
)

_OF_BACKWARD = frozenset((*"qkv", *_backward.OF_ATTENTION))

LENGTH_FIRST = _attention.make_dispatcher(heads_first=())
HEADS_FIRST = _attention.make_dispatcher(heads_first=("q", "k", "v"))

_host_target = contextvars.ContextVar[str | None]("host_target", default=None)


@contextlib.contextmanager
def host_target(target: str) -> Iterator[None]:
    """Runs the operator's host tensors on `target`, and so for a GPU's in the emulator."""
    token = _host_target.set(choose_target(target, None))
    try:
        yield
    finally:
        _host_target.reset(token)


def choose_target_for(q: Tensor) -> str | None:
    return _host_target.get() if q.is_cpu else None


def _empty_output(q: Tensor, v: Tensor, head_major: bool) -> Tensor:
    *batch, length, heads, _ = q.shape
    dtype = torch.bfloat16 if q.dtype == torch.float8_e4m3fn else q.dtype
    if head_major:
        return q.new_empty((*batch, heads, length, v.shape[-1]), dtype=dtype).transpose(-3, -2)
    return q.new_empty((*batch, length, heads, v.shape[-1]), dtype=dtype)


@functools.lru_cache(typed=True)
def band(causal: bool, left: int | None, right: int | None) -> masks.Mask | None:
    if left is None and (causal or right is None):
        return masks.causal() if causal else None
    return masks.window(left, 0 if causal else right)


def join_masks(arguments: dict[str, Any]) -> None:
    """Turns the operator's arguments into those of a dispatcher."""
    take = arguments.pop
    visible = band(take("causal", False), take("window_left", None), take("window_right", None))
    if (mask := arguments.get("mask")) is not None:
        visible = masks.dense(mask) if visible is None else visible & masks.dense(mask)
    arguments["mask"] = visible


def launch(arguments: dict[str, Any], dispatcher: Dispatcher = LENGTH_FIRST) -> Any:
    """Takes the operator's arguments, which it changes. Returns the LSE only if it is asked for."""
    join_masks(arguments)
    return dispatcher.launch(arguments)


def _prepare(arguments: dict[str, Any]) -> None:
    """Makes the operator's arguments ones that a kernel can take."""
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            _tensors.check_strided(name, value)
            if (
                (name in ("q", "k", "v") or name in INDICES)
                and value.ndim
                and value.stride(-1) != 1
            ):
                arguments[name] = value.contiguous()
    if "dropout" in arguments or "seed" in arguments:
        if arguments.get("dropout") and arguments.get("seed") is None:
            raise ValueError("'dropout' needs a 'seed', such as torch.randint(2**62, ())")
        _dropout.settle(arguments)
    arguments["target"] = choose_target_for(arguments["q"])


def _returns_both(options: dict[str, Any]) -> bool:
    return bool(options.get("return_lse") or options.get("return_stats"))


def _run(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    arguments = {"q": q, "k": k, "v": v, **options}
    _prepare(arguments)
    results = launch(arguments)
    return results if _returns_both(options) else (results, q.new_empty(0, dtype=torch.float32))


def infer(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    shape = lse_shape(q.shape, options.get("return_stats", False))
    lse = q.new_empty(shape if _returns_both(options) else 0, dtype=torch.float32)
    return _empty_output(q, v, options.get("head_major", False)), lse


def _select_wanted(wanted: Sequence[bool]) -> list[str]:
    return [name for name, wants in zip(_backward.OPERANDS, wanted, strict=True) if wants]


def _launch_backward(
    arguments: dict[str, Any], saved: dict[str, Any], further: list[str], heads_first: bool = False
) -> tuple[Tensor, ...]:
    """Takes the operator's arguments, which it changes."""
    join_masks(arguments)
    given = {name: x for name, x in arguments.items() if name in _OF_BACKWARD} | saved
    given["d_out"] = _autograd.make_copyable(saved["d_out"])
    return _backward.launch(given, dict.fromkeys(further), heads_first=heads_first)


def _run_backward(*given: Any, **options: Any) -> list[Tensor]:
    d_out, d_lse, out, lse, wanted, q, k, v = given
    arguments = {"q": q, "k": k, "v": v, **options}
    _prepare(arguments)
    saved = {"d_out": d_out, "out": _autograd.make_copyable(out), "lse": lse.contiguous()}
    saved["d_lse"] = d_lse if d_lse is None else d_lse.contiguous()
    return list(_launch_backward(arguments, saved, _select_wanted(wanted)))


def _infer_backward(*given: Any, **options: Any) -> list[Tensor]:
    *_, wanted, q, k, v = given
    further = [options[name] for name in _select_wanted(wanted)]
    return [x.new_empty(x.shape) for x in (q, k, v, *further)]


def _call_backward(
    arguments: dict[str, Any], keys: Sequence[str], saved: dict[str, Any]
) -> dict[str, Tensor]:
    """Returns the gradients by their names, from the operator."""
    wanted = [name in keys for name in _backward.OPERANDS]
    first = [*map(saved.get, ("d_out", "d_lse", "out", "lse")), wanted, *map(arguments.pop, "qkv")]
    gradients = attention_backward(*first, **arguments)
    return dict(zip((*"qkv", *_select_wanted(wanted)), gradients, strict=True))


def _swap_heads(tensors: dict[str, Any]) -> dict[str, Any]:
    return tensors | {name: tensors[name].transpose(1, 2) for name in "qkv"}


def _split(arguments: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, options = _autograd.split(arguments)
    if not options.get("return_stats"):
        options["return_lse"] = True
    return tensors, options


def _record(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Returns the output, and the LSE or stats."""
    tensors, options = _split(arguments)

    def forward(tensors: _autograd.Tensors) -> Any:
        given = {**options, **tensors}
        return attention(*[given.pop(name) for name in "qkv"], **given)

    def backward(tensors: _autograd.Tensors, keys: Sequence[str], saved: dict[str, Any]) -> Any:
        return _call_backward({**options, **tensors}, keys, saved)

    return _autograd.record(forward, backward, tensors)


def _record_plain(arguments: dict[str, Any], heads_first: bool) -> tuple[Tensor, Tensor]:
    """Does the same for plain tensors, which need no operator, and no view to swap their heads."""
    tensors, options = _split(arguments)

    def forward(tensors: _autograd.Tensors) -> Any:
        return launch({**options, **tensors}, HEADS_FIRST if heads_first else LENGTH_FIRST)

    def backward(tensors: _autograd.Tensors, keys: Sequence[str], saved: dict[str, Any]) -> Any:
        given = {**options, **tensors}
        if not may_launch(given, saved):
            swap = _swap_heads if heads_first else dict
            return swap(_call_backward(swap(given), keys, saved))
        further = [name for name in _backward.OPERANDS if name in keys]
        gradients = _launch_backward(given, saved, further, heads_first)
        return dict(zip((*"qkv", *further), gradients, strict=True))

    return _autograd.record(forward, backward, tensors)


def _needs_gradient(arguments: dict[str, Any]) -> bool:
    return torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in arguments.values()
    )


def _run_under_autograd(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    arguments = {"q": q, "k": k, "v": v, **options}
    if extension().are_plain(_NUMBERS, arguments):
        return _run(q, k, v, **options)
    if _needs_gradient(arguments):
        out, lse = _record(arguments)
        return out, lse if _returns_both(options) else lse.new_empty(0)
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            _tensors.refuse_tangent(name, value)
    with torch._C._AutoDispatchBelowAutograd():  # noqa: SLF001
        return attention(q, k, v, **options)  # type: ignore[no-any-return]


_library.impl("attention", _run, "CompositeExplicitAutograd")
_library.impl("attention", _run_under_autograd, "Autograd")
torch.library.register_fake("fa_mlir::attention", infer, lib=_library)
_library.impl("attention_backward", _run_backward, "CompositeExplicitAutograd")
torch.library.register_fake("fa_mlir::attention_backward", _infer_backward, lib=_library)

attention = torch.ops.fa_mlir.attention.default
attention_backward = torch.ops.fa_mlir.attention_backward.default


def refuse_gradients(**arguments: Any) -> None:
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            _tensors.refuse_gradient(name, value)


def add_dropout(arguments: dict[str, Any], name: str, chance: float) -> None:
    """Draws the seed outside the operator, which thus stays a function of its arguments."""
    if not 0 <= chance <= 1:
        raise ValueError(f"'{name}' is {chance}, but must be from 0 to 1")
    arguments["dropout"], arguments["seed"] = float(chance), _dropout.draw_seed(arguments["q"])


is_casting = torch._C._is_any_autocast_enabled  # noqa: SLF001


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """Returns the tensors in the types that `torch.autocast` gives PyTorch's own attention."""
    if not (torch.compiler.is_dynamo_compiling() or is_casting()):
        return tensors
    device = tensors[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    floats = (torch.float32, torch.float16, torch.bfloat16)
    return tuple(x.to(dtype) if x is not None and x.dtype in floats else x for x in tensors)


def is_eager() -> bool:
    """Returns whether the operator has nothing to add to a call of plain tensors."""
    return not torch.compiler.is_dynamo_compiling() and _host_target.get() is None


def may_launch(*arguments: dict[str, Any]) -> bool:
    """Returns whether PyTorch's dispatcher and the operator would only pass these to `launch`."""
    return is_eager() and extension().are_plain(_NUMBERS, *arguments)


def attend(arguments: dict[str, Any], *, heads_first: bool = False) -> Any:
    """Does what `launch` does, through the operator if that has anything to add.

    With `heads_first`, Q, K and V are `[batch, heads, length, depth]`, but the output is not.
    """
    if may_launch(arguments):
        return launch(arguments, HEADS_FIRST if heads_first else LENGTH_FIRST)
    is_plain = False
    if is_eager() and _needs_gradient(arguments):
        with torch.no_grad():
            is_plain = may_launch(arguments)
    if is_plain:
        out, lse = _record_plain(arguments, heads_first)
    else:
        options = _swap_heads(arguments) if heads_first else arguments
        out, lse = attention(options.pop("q"), options.pop("k"), options.pop("v"), **options)
    return (out, lse) if arguments.get("return_lse") else out
