"""`torch.nn.attention.flex_attention.flex_attention`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.attention.flex_attention import AuxOutput, AuxRequest

from fa_mlir import _autograd, _tensors
from fa_mlir.torch import _block_mask, _op
from fa_mlir.torch._mods import Mod


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Stands in for PyTorch's function of this name, and needs no `torch.compile`.

    Args:
        query: `[batch, heads, q_len, depth]`.
        key: `[batch or 1, kv_heads, kv_len, depth]`.
        value: `[batch or 1, kv_heads, kv_len, v_depth]`.
        score_mod: `score_mod(score, b, h, q_idx, kv_idx)` replaces each score.
        block_mask: A `BlockMask`, from either `create_block_mask` or from its own lists.
        scale: By default `1 / sqrt(depth)`.
        enable_gqa: Lets `kv_heads` be any divisor of `heads`.
        return_lse: Also return each row's log-sum-exp, `[batch, heads, q_len]`.
        kernel_options: Change nothing.
        return_aux: Also return an `AuxOutput`, with the LSE or each row's highest score.
    """
    if _tensors.is_compiling():
        return _tensors.untraced(flex_attention)(
            query,
            key,
            value,
            score_mod,
            block_mask,
            scale,
            enable_gqa,
            return_lse,
            return_aux=return_aux,
        )
    if return_lse and return_aux is not None:
        raise ValueError("'return_lse' cannot be used with 'return_aux'")
    wanted = return_aux or AuxRequest(lse=return_lse)
    arguments = _arrange(query, key, value, enable_gqa)
    arguments |= {"align": "top_left", "scale": scale, "target": _op.choose_target_for(query)}
    arguments["return_stats" if wanted.max_scores else "return_lse"] = any(wanted)
    if score_mod is not None:
        arguments["score_mod"] = Mod("score_mod", score_mod)
    if block_mask is not None:
        arguments["mask"] = _block_mask.convert(block_mask, (*query.shape[:3], key.shape[2]))
    try:
        results = _op.LENGTH_FIRST.launch_eagerly(arguments)
    except _tensors.GradientError:
        results = _autograd.attention(arguments, _op.LENGTH_FIRST)

    if not any(wanted):
        out = results.transpose(1, 2)
        return out if return_aux is None else (out, AuxOutput())
    out, lse, highest = results[0].transpose(1, 2), results[1], None
    if wanted.max_scores:
        highest, lse = lse[..., 0].detach(), lse.sum(-1)
    return out, lse if return_aux is None else AuxOutput(lse if wanted.lse else None, highest)


def _arrange(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> dict[str, Any]:
    """Returns Q, K and V as `fa_mlir.attention` takes them, and the output's order in memory."""
    tensors = {"query": query, "key": key, "value": value}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"'{name}' is a {type(tensor).__name__}, but must be a tensor")
        _tensors.check_strided(name, tensor)
        if tensor.ndim != 4:
            raise ValueError(
                f"'{name}' has shape {tuple(tensor.shape)}, "
                "but must be [batch, heads, length, depth]"
            )
    if not grouped and key.shape[1] != query.shape[1]:
        raise ValueError(
            f"'key' has {key.shape[1]} heads, but must have {query.shape[1]} without 'enable_gqa'"
        )
    arguments: dict[str, Any] = {"head_major": query.stride(1) > query.stride(2)}
    for name, tensor in zip("qkv", _op.autocast(query, key, value), strict=True):
        rows = tensor if tensor.stride(-1) == 1 else tensor.contiguous()
        whole = rows.expand(len(query), -1, -1, -1) if len(rows) == 1 else rows
        arguments[name] = whole.transpose(1, 2)
    return arguments
