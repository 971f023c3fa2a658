"""The functions of `flash_attn` that take Q, K and V in one tensor, or K and V."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fa_mlir.torch._flash import flash_attn_func, flash_attn_varlen_func


def _unpack(name: str, packed: Tensor, leading: str) -> tuple[Tensor, ...]:
    if packed.ndim != leading.count(",") + 4 or packed.shape[-3] != len(name):
        raise ValueError(
            f"'{name}' has shape {tuple(packed.shape)}, "
            f"but must be [{leading}, {len(name)}, heads, depth]"
        )
    parts: tuple[Tensor, ...] = packed.unbind(-3)
    return parts


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_func`, where `qkv` is `[batch, length, 3, heads, depth]`."""
    q, k, v = _unpack("qkv", qkv, "batch, length")
    variant = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, *variant, deterministic, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_func`, where `kv` is `[batch, kv_len, 2, kv_heads, depth]`."""
    k, v = _unpack("kv", kv, "batch, length")
    variant = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    return flash_attn_func(q, k, v, *variant, deterministic, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_varlen_func`, where `qkv` is `[total, 3, heads, depth]`."""
    q, k, v = _unpack("qkv", qkv, "total")
    batch = q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    variant = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    arguments = *batch, *variant, deterministic, return_attn_probs
    return flash_attn_varlen_func(*arguments)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Like `flash_attn_varlen_func`, where `kv` is `[total_kv, 2, kv_heads, depth]`."""
    k, v = _unpack("kv", kv, "total")
    batch = q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    variant = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes
    arguments = *batch, *variant, deterministic, return_attn_probs
    return flash_attn_varlen_func(*arguments)
