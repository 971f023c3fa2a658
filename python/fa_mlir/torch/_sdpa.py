"""`torch.nn.functional.scaled_dot_product_attention`."""

import sys

import torch
from torch import Tensor

from fa_mlir import _attention
from fa_mlir.torch import _op

_HEADS_FIRST = _attention.make_dispatcher(heads_first=("q", "k", "v", "out"))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands in for PyTorch's function of this name.

    Args:
        query: `[..., heads, q_len, depth]`. The leading dimensions of all three broadcast.
        key: `[..., kv_heads, kv_len, depth]`.
        value: `[..., kv_heads, kv_len, v_depth]`.
        attn_mask: Bools that are true for the visible keys, or floats to add to the scores. It
            broadcasts to `[..., heads, q_len, kv_len]`. It may also be a `CausalBias`.
        dropout_p: The chance that a weight is left out, whether or not a model is training.
        is_causal: Shows query `i` the keys up to `i`, whatever the two lengths are.
        scale: By default `1 / sqrt(depth)`.
        enable_gqa: Lets `kv_heads` be any divisor of `heads`.
    """
    if is_causal and attn_mask is not None:
        raise ValueError("'attn_mask' cannot be used with 'is_causal'")
    arguments = {"q": query, "k": key, "v": value, "mask": attn_mask, "scale": scale}
    if _op.may_launch(arguments) and not _op.is_casting() and _agree(query, key, value, enable_gqa):
        if attn_mask is not None and getattr(attn_mask, "dtype", None) is not torch.bool:
            arguments["bias"] = arguments.pop("mask")
        arguments["causal"], arguments["align"] = bool(is_causal), "top_left"
        arguments["head_major"] = query.is_contiguous() or query.stride(1) > query.stride(2)
        if dropout_p:
            _op.add_dropout(arguments, "dropout_p", dropout_p)
        return _op.launch(arguments, _HEADS_FIRST)

    for name, tensor in (("query", query), ("key", key), ("value", value)):
        _check_layout(name, tensor)
    align = "top_left"
    if attn_mask is not None and _is_causal_bias(attn_mask):
        attn_mask, is_causal, align = None, True, _alignment(attn_mask, query, key)
    query, key, value, attn_mask = _op.autocast(query, key, value, attn_mask)

    rank = max(query.ndim, key.ndim, value.ndim)
    q, k, v = (_with_rank(x, max(rank, 4)) for x in (query, key, value))
    q, k, v = _match_heads(q, k, v, enable_gqa)
    batch = q.shape[:-3]
    if k.shape[:-3] != batch or v.shape[:-3] != batch:
        batch = torch.broadcast_shapes(batch, k.shape[:-3], v.shape[:-3])
    if attn_mask is not None and rank > 4:
        attn_mask = _with_one_batch(_with_rank(attn_mask, rank), batch)
    is_bool = attn_mask is not None and attn_mask.dtype == torch.bool
    arguments = {
        "q": _with_one_batch(q, batch),
        "k": _with_one_batch(k, batch),
        "v": _with_one_batch(v, batch),
        "causal": bool(is_causal),
        "mask" if is_bool else "bias": attn_mask,
        "align": align,
        "scale": scale,
        # As in PyTorch, the output's heads and rows are in the order of the query's.
        "head_major": rank != 4 or query.is_contiguous() or bool(q.stride(1) > q.stride(2)),
    }
    if dropout_p:
        _op.add_dropout(arguments, "dropout_p", dropout_p)
    out = _op.attend(arguments, heads_first=True).transpose(1, 2)
    return out if rank == 4 else out.view((*batch, *out.shape[1:])[-rank:])


def _agree(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> bool:
    """Returns whether the three are tensors of rank 4, none of which has to be broadcast."""
    try:
        (batch, heads, _, _), (k_batch, k_heads, _, _) = query.shape, key.shape
        v_batch, v_heads, _, _ = value.shape
    except (AttributeError, ValueError):
        return False
    if not (batch == k_batch == v_batch and k_heads == v_heads > 0):
        return False
    return bool(heads % k_heads == 0 if grouped or (k_heads == 1 and heads) else heads == k_heads)


def _is_causal_bias(mask: Tensor) -> bool:
    # Importing the module would import Dynamo, which takes seconds.
    module = sys.modules.get("torch.nn.attention.bias")
    return module is not None and isinstance(mask, module.CausalBias)


def _alignment(bias: Tensor, query: Tensor, key: Tensor) -> str:
    """Takes a `CausalBias`, which stands for a mask and whose memory is uninitialised."""
    sizes = bias.seq_len_q, bias.seq_len_kv
    # PyTorch takes these for `is_causal`, whatever the lengths of the call.
    if bias.variant.name == "UPPER_LEFT" or sizes[0] == sizes[1]:
        return "top_left"
    if sizes != (query.shape[-2], key.shape[-2]):
        raise ValueError(
            f"'attn_mask' is for {sizes[0]} queries and {sizes[1]} keys, "
            f"but there are {query.shape[-2]} and {key.shape[-2]}"
        )
    return "bottom_right"


def _check_layout(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"'{name}' is a {type(tensor).__name__}, but must be a tensor")
    if tensor.is_nested:
        raise NotImplementedError(f"'{name}' is nested; flash_attn_varlen_func takes such batches")
    if tensor.layout != torch.strided:
        raise TypeError(f"'{name}' is {tensor.layout}, but must be strided; use to_dense()")
    if tensor.ndim < 2:
        raise ValueError(
            f"'{name}' has shape {tuple(tensor.shape)}, but must be [..., length, depth]"
        )


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.ndim >= rank else tensor[(None,) * (rank - tensor.ndim)]


def _with_one_batch(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    if tensor.shape[:-3] != batch:
        tensor = tensor.expand(*batch, *tensor.shape[-3:])
    return tensor.flatten(0, -4)


def _match_heads(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Returns Q, K and V such that the last two have the same heads, which divide the first's."""
    counts = q.shape[-3], k.shape[-3], v.shape[-3]
    heads = counts[0] if grouped else max(counts)
    for name, count in zip(("query", "key", "value"), counts, strict=True):
        # Dynamo misjudges `in` between symbolic sizes.
        if not (count == heads or count == 1 or (grouped and count > 0 and heads % count == 0)):
            rule = f"a divisor of {heads}" if grouped else f"1 or {heads} without 'enable_gqa'"
            raise ValueError(f"'{name}' has {count} heads, but must have {rule}")
    kv_heads = counts[1] if counts[1] == counts[2] else heads
    return _with_heads(q, heads), _with_heads(k, kv_heads), _with_heads(v, kv_heads)


def _with_heads(tensor: Tensor, heads: int) -> Tensor:
    *batch, count, length, depth = tensor.shape
    if count == heads:
        return tensor
    return tensor.unsqueeze(-3).expand(*batch, count, heads // count, length, depth).flatten(-4, -3)
