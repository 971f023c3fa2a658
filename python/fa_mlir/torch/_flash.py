"""The functions of FlashAttention-2's package, `flash_attn`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fa_mlir.torch import _kv_cache, _op, _probabilities


def _variant(
    scale: float | None,
    causal: bool,
    left: int,
    right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
) -> dict[str, Any]:
    """Returns the operator's arguments for FlashAttention's."""
    return {
        "causal": bool(causal),
        "window_left": left if left >= 0 else None,
        "window_right": right if right >= 0 else None,
        "scale": scale,
        "softcap": None if softcap <= 0 else softcap,
        "alibi_slopes": alibi_slopes,
    }


def _attend(
    arguments: dict[str, Any],
    dropout_p: float,
    return_probabilities: bool,
    longest: tuple[int, int] | None = None,
) -> Any:
    """`longest` has the most queries and keys of a ragged batch."""
    if dropout_p:
        _op.add_dropout(arguments, "dropout_p", dropout_p)
    if not return_probabilities:
        return _op.attend(arguments)
    out, lse = _with_lse(*_op.attend(arguments | {"return_lse": True}))
    # Without dropout, FlashAttention leaves them empty too.
    return out, lse, _probabilities.find(arguments, longest) if dropout_p else out.new_empty(0)


def _with_lse(out: Tensor, lse: Tensor) -> tuple[Tensor, Tensor]:
    # FlashAttention gives a row with no keys +inf.
    return out, lse.nan_to_num(nan=torch.nan, posinf=torch.inf, neginf=torch.inf)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on a dense batch.

    Args:
        q: `[batch, q_len, heads, depth]`.
        k: `[batch, kv_len, kv_heads, depth]`.
        v: `[batch, kv_len, kv_heads, v_depth]`.
        dropout_p: The chance that a weight is left out.
        softmax_scale: By default `1 / sqrt(depth)`.
        causal: Hides later keys. The last query lines up with the last key.
        window_size: How many keys a query sees to its left and right. -1 is no bound.
        softcap: If positive, replaces each score `s` with `softcap * tanh(s / softcap)`.
        alibi_slopes: `[heads]` or `[batch, heads]` of float32.
        deterministic: Either value holds, as the same call always gives the same bits.
        return_attn_probs: Return the output, the LSE as `[batch, heads, q_len]`, and for tests the
            weights as `[batch, heads, q_len, kv_len]`. Those that dropout left out are negative.
            Without dropout the last is empty.
    """
    left, right = window_size
    arguments = _variant(softmax_scale, causal, left, right, softcap, alibi_slopes)
    arguments["q"], arguments["k"], arguments["v"] = q, k, v
    return _attend(arguments, dropout_p, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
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
    block_table: Tensor | None = None,
) -> Any:
    """Like `flash_attn_func`, on sequences that lie end to end.

    `q` is `[total_q, heads, depth]` and the LSE `[heads, total_q]`. The two `cu_seqlens` are
    `[batch + 1]`, where each sequence starts. No kernel needs the two `max_seqlen`. `k` and `v`
    are `[total_kv, kv_heads, depth]`, or with a `block_table` of `[batch, max_pages]` they are
    `[pages, page_size, kv_heads, depth]`.
    """
    left, right = window_size
    arguments = _variant(softmax_scale, causal, left, right, softcap, alibi_slopes)
    arguments |= {"q": q, "k": k, "v": v, "q_offsets": cu_seqlens_q}
    if block_table is None:
        arguments["kv_offsets"] = cu_seqlens_k
    else:
        arguments |= {"page_table": block_table, "kv_lengths": cu_seqlens_k.diff()}
    return _attend(arguments, dropout_p, return_attn_probs, (max_seqlen_q, max_seqlen_k))


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Like `flash_attn_func`, on a cache to which it first appends `k` and `v` in place.

    In a call that appends, a sequence whose `cache_seqlens`, `cache_batch_idx` or first page is
    negative is padding: it writes nothing and sees no key. A call that raises writes nothing.

    Args:
        q: `[batch, q_len, heads, depth]`.
        k_cache: `[sequences, capacity, kv_heads, depth]`, or with a `block_table`
            `[pages, page_size, kv_heads, depth]`.
        v_cache: The same for V.
        k: `[batch, new_len, kv_heads, depth]`, to store from the slot `cache_seqlens`. It is
            rounded to the type of the cache, and FP8 saturates.
        v: The same for V.
        rotary_cos: `[positions, rotary_dim / 2]`. Rotates `k` by its slots, and `q` by the slots
            from `cache_seqlens`; without `causal` or a window, all of `q` by that first one.
        rotary_sin: Goes with `rotary_cos`.
        cache_seqlens: A number or `[batch]`: the slots in use before the call, padding included.
            By default all. It is not updated.
        cache_batch_idx: `[batch]`, which sequence of the cache each query's is.
        cache_leftpad: `[batch]`, the slot of each first key.
        block_table: `[batch, max_pages]`.
        softmax_scale: As for `flash_attn_func`.
        causal: As for `flash_attn_func`.
        window_size: As for `flash_attn_func`.
        softcap: As for `flash_attn_func`.
        rotary_interleaved: Whether neighbouring columns rotate together, rather than the halves.
        alibi_slopes: As for `flash_attn_func`.
        num_splits: Into how many partitions to split the keys. 0 chooses.
        return_softmax_lse: Return the output and the LSE.
    """
    if (rotary_cos is None) != (rotary_sin is None):
        raise ValueError("'rotary_cos' and 'rotary_sin' must be given together")
    if rotary_cos is not None and k is v is None:
        raise ValueError("'rotary_cos' needs 'k' and 'v'")
    left, right = window_size
    splits = num_splits if num_splits > 0 else None
    if (
        _op.is_eager()
        and cache_seqlens is not None
        and cache_batch_idx is cache_leftpad is None
        and type(left) is type(right) is int
        and (k is None) == (v is None)
    ):
        mask = _op.band(bool(causal), left if left >= 0 else None, right if right >= 0 else None)
        arguments = {
            "q": q,
            "k": k_cache,
            "v": v_cache,
            "kv_lengths": cache_seqlens,
            "page_table": block_table,
            "mask": mask,
            "scale": softmax_scale,
        }
        # Even an entry of None takes time to read.
        if softcap or splits or return_softmax_lse or alibi_slopes is not None:
            arguments["softcap"] = None if softcap <= 0 else softcap
            arguments["alibi_slopes"], arguments["splits"] = alibi_slopes, splits
            arguments["return_lse"] = return_softmax_lse
        appended: dict[str, Any] | None = None
        if k is not None:
            appended = {
                "k": k,
                "v": v,
                "k_cache": k_cache,
                "v_cache": v_cache,
                "kv_lengths": cache_seqlens,
                "page_table": block_table,
                "rotary_cos": rotary_cos,
                "rotary_sin": rotary_sin,
            }
            if rotary_cos is not None:
                appended["q"], appended["same_q_position"] = q, mask is None
                appended["interleaved"] = rotary_interleaved
        if (results := _kv_cache.try_launch(arguments, appended)) is not None:
            return _with_lse(*results) if return_softmax_lse else results

    options = _variant(softmax_scale, causal, left, right, softcap, alibi_slopes)
    options["splits"], options["return_lse"] = splits, bool(return_softmax_lse)
    cache = {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "k": k,
        "v": v,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "kv_lengths": cache_seqlens,
        "cache_batch_idx": cache_batch_idx,
        "kv_starts": cache_leftpad,
        "page_table": block_table,
        "interleaved": bool(rotary_interleaved),
    }
    if k is not None or v is not None:
        results = _kv_cache.append_and_attend(cache, options)
    else:
        results = _kv_cache.attend(cache, options)
    return _with_lse(*results) if return_softmax_lse else results
