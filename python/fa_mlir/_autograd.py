"""Records calls for PyTorch's autograd. It is imported by the first call that needs it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fa_mlir import _attention, _backward, _combine, _tensors, _variant
from fa_mlir._dispatch import Dispatcher

Tensors = Mapping[Any, Tensor]

Forward = Callable[[Tensors], tuple[Tensor, Tensor]]
"""Returns an output, and its LSE or stats."""

Backward = Callable[[Tensors, Sequence[Any], dict[str, Any]], Mapping[Any, Tensor]]
"""Also takes the keys that need a gradient, and `out`, `lse`, `d_out` and `d_lse`. Returns
gradients by their keys."""

# The bytes that the tiled kernels copy at a time.
_ALIGNMENT = 16


def _is_copyable(tensor: Tensor) -> bool:
    *outer, last = tensor.stride()
    steps = (tensor.storage_offset(), *outer)
    return (
        last == 1 and 0 not in outer and all(x * tensor.itemsize % _ALIGNMENT == 0 for x in steps)
    )


def make_copyable(tensor: Tensor) -> Tensor:
    """Autograd's gradients come in any layout. That of a sum has strides of 0."""
    return tensor if _is_copyable(tensor) else tensor.clone(memory_format=torch.contiguous_format)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Forward, Backward, list[Any]], *tensors: Tensor) -> Any:
        run, ctx.differentiate, ctx.keys = call
        results = run(dict(zip(ctx.keys, tensors, strict=True)))
        # Index arrays and seeds are saved too, so that a change to one is an error.
        ctx.save_for_backward(*results, *tensors)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
        out, lse, *tensors = ctx.saved_tensors
        if d_lse is not None:
            # The maximum of stats counts as a constant, so the log has the LSE's gradient.
            d_lse = (d_lse[..., 1] if lse.ndim == out.ndim else d_lse).contiguous()
        saved = {"out": out, "lse": lse, "d_lse": d_lse}
        saved["d_out"] = torch.zeros_like(out) if d_out is None else d_out
        wanted = [
            key for key, needs in zip(ctx.keys, ctx.needs_input_grad[1:], strict=True) if needs
        ]
        gradients = ctx.differentiate(dict(zip(ctx.keys, tensors, strict=True)), wanted, saved)
        return None, *(gradients.get(key) if key in wanted else None for key in ctx.keys)


def record(forward: Forward, backward: Backward, tensors: Tensors) -> tuple[Tensor, Tensor]:
    """Runs `forward`. `backward` must not hold the activations, which checkpointing frees."""
    if torch._C._are_functorch_transforms_active():  # noqa: SLF001
        raise NotImplementedError(
            "a tensor requires a gradient under a transform of torch.func, which has no rule for "
            "this call; use backward() or torch.autograd.grad"
        )
    results: tuple[Tensor, Tensor] = _Recorded.apply(
        (forward, backward, list(tensors)), *tensors.values()
    )
    return results


def split(arguments: Mapping[str, Any]) -> tuple[dict[Any, Tensor], dict[str, Any]]:
    """Returns the tensors among the arguments of attention, and the rest."""
    _backward.refuse_inference(arguments, lambda x: x.dtype == torch.float8_e4m3fn)
    tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
    for name, tensor in tensors.items():
        _tensors.refuse_tangent(name, tensor)
    return tensors, {name: x for name, x in arguments.items() if name not in tensors}


def _refuse_outputs(arguments: Mapping[str, Any]) -> None:
    for name in ("out", "lse_out"):
        if arguments.get(name) is not None:
            raise ValueError(
                f"'{name}' is given, but a tensor requires a gradient; "
                "leave it out, or use torch.no_grad()"
            )


def _join(options: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Puts the tensors back, each capture by the name of its function and its place there."""
    arguments = options | {key: x for key, x in tensors.items() if isinstance(key, str)}
    for name in _variant.FUNCTIONS:
        if (function := arguments.get(name)) is not None:
            captures = tuple(
                each._replace(value=tensors.get((name, place), each.value))
                for place, each in enumerate(function.captures)
            )
            arguments[name] = (
                dataclasses.replace(function, captures=captures)
                if name == "mask"
                else function._replace(captures=captures)
            )
    return arguments


def attention(arguments: dict[str, Any], dispatcher: Dispatcher = _attention.dispatcher) -> Any:
    """Does what `fa_mlir.attention` does, where a tensor requires a gradient."""
    _refuse_outputs(arguments)
    if not all(isinstance(arguments[name], Tensor) for name in "qkv"):
        raise TypeError("a tensor requires a gradient, so 'q', 'k' and 'v' must be tensors too")
    workspace = arguments.pop("workspace", None)
    tensors, options = split(arguments)
    if options.get("mask") is not None:
        _variant.check_mask(options["mask"])
    if options.get("score_mod") is not None:
        options["score_mod"] = _variant.read_score("score_mod", options["score_mod"], trains=True)
    for name in _variant.FUNCTIONS:
        for place, each in enumerate(getattr(options.get(name), "captures", ())):
            if isinstance(each.value, Tensor):
                tensors[name, place] = each.value
    has_stats = bool(options.get("return_stats"))
    returns_both = has_stats or options.get("return_lse")
    if not has_stats:
        options["return_lse"] = True

    def forward(tensors: Tensors) -> Any:
        given = _join(options, tensors) | {"workspace": workspace}
        return dispatcher.launch_eagerly(given)

    def backward(tensors: Tensors, wanted: Sequence[Any], saved: dict[str, Any]) -> Any:
        given = _join(options, tensors)
        given = {name: given.get(name) for name in (*"qkv", *_backward.OF_ATTENTION)} | saved
        given["d_out"] = make_copyable(saved["d_out"].to(given["q"].dtype))
        roles = {key: key for key in _backward.OPERANDS if key in wanted}
        roles |= {key: key[1] for key in wanted if key[0] == "score_mod"}
        gradients = _backward.launch(given, dict.fromkeys(roles.values()))
        return dict(zip((*"qkv", *roles), gradients, strict=True))

    out, lse = record(forward, backward, tensors)
    return (out, lse) if returns_both else out


def lse_combine(
    parts: dict[str, Tensor], options: dict[str, Any], launch: Callable[[dict[str, Any]], Any]
) -> tuple[Tensor, Tensor]:
    """Does what `launch` does with both kinds of argument, where a part requires a gradient."""
    _refuse_outputs(options)
    if not all(isinstance(part, Tensor) for part in parts.values()):
        raise TypeError("a part requires a gradient, so all must be tensors")

    def backward(tensors: Tensors, _: Sequence[Any], saved: dict[str, Any]) -> Any:
        values, count = list(tensors.values()), len(tensors) // 2
        d_outs, d_lses = _combine.lse_combine_backward(
            make_copyable(saved["d_out"]),
            values[:count],
            values[count:],
            d_lse=saved["d_lse"],
            target=options["target"],
            emulator=options["emulator"],
        )
        if saved["lse"].ndim == saved["out"].ndim:
            d_lses = [x[..., None].expand(*x.shape, 2) for x in d_lses]
        return dict(zip(tensors, d_outs + d_lses, strict=True))

    return record(lambda tensors: launch({**tensors, **options}), backward, parts)
