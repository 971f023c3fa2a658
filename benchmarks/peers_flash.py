"""FlashAttention-3 and -4."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from contender import (
    Call,
    Contender,
    Peer,
    as_stored,
    integers,
    offsets,
    paginate,
    upload,
    without_sinks,
)
from workloads import FP8, FP8_SCALE, Workload


def _bind(
    module: Any, workload: Workload, q: Any, k: Any, v: Any, **options: Any
) -> Callable[[], Any]:
    """Returns a call on contiguous keys. Chunks and documents run as a ragged batch."""
    options |= {"causal": workload.hides_keys, "softcap": workload.softcap or 0.0}
    if workload.window:
        options["window_size"] = (workload.window - 1, 0)
    segments = workload.segments
    if not (workload.ragged or segments):
        return functools.partial(module.flash_attn_func, q, k, v, **options)
    lengths = (segments, segments) if segments else (workload.q_lens, workload.kv_lens)
    for name, each in zip("qk", lengths, strict=True):
        options |= {f"cu_seqlens_{name}": offsets(each, q), f"max_seqlen_{name}": max(each)}
    operands = (x.flatten(0, -3) for x in (q, k, v))
    return functools.partial(module.flash_attn_varlen_func, *operands, **options)


def _note(workload: Workload) -> str:
    return "ran the pieces as a ragged batch" * bool(workload.segments)


def _flash3_on_pages(workload: Workload, page_size: int, q: Any, k: Any, v: Any) -> Call:
    import flash_attn_interface as flash3

    k, v, table = paginate(workload, k, v, page_size)
    options: dict[str, Any] = {"cache_seqlens": integers(workload.kv_lens, q)}
    options |= {"causal": workload.hides_keys}
    if workload.ragged:
        options["cu_seqlens_q"] = offsets(workload.q_lens, q)
    # It takes the latent columns of Q and K apart from the rest.
    latent, split = None, workload.depth_v
    if workload.v_is_view_of_k:
        latent, q, k, v = q[..., :split], q[..., split:], k[..., split:], k[..., :split]
    longest = max(workload.q_lens)
    sizes = len(table), longest, table.shape[1] * page_size, workload.heads, workload.kv_heads
    options["scheduler_metadata"] = flash3.get_scheduler_metadata(
        *sizes, q.shape[-1], qkv_dtype=q.dtype, headdim_v=split, page_size=page_size, **options
    )
    options |= {"qv": latent, "page_table": table, "softmax_scale": workload.depth**-0.5}
    options["max_seqlen_q"] = longest if workload.ragged else None
    return Call(lambda: flash3.flash_attn_with_kvcache(q, k, v, **options))


def _flash3(workload: Workload) -> Contender:
    import flash_attn_interface as flash3

    if workload.page_size:
        return functools.partial(_flash3_on_pages, workload, workload.page_size)

    def prepare(q: Any, k: Any, v: Any) -> Call:
        # With 0 it chooses the splits.
        options: dict[str, Any] = {"num_splits": 0 if workload.memory_bound else 1}
        if workload.dtype == FP8:
            scales = torch.full((len(q), workload.kv_heads), FP8_SCALE, device=q.device)
            options |= {f"{name}_descale": scales for name in "qkv"}
        run = _bind(flash3, workload, *as_stored(workload, q, k, v), **options)
        note, computes = without_sinks(workload)
        return Call(lambda: run().view(*q.shape[:-1], -1), note or _note(workload), computes)

    return prepare


def _flash4(workload: Workload) -> Contender:
    from flash_attn import cute

    def prepare(q: Any, k: Any, v: Any) -> Call:
        sinks = workload.options(functools.partial(upload, q)).get("sinks")
        options = {} if sinks is None else {"learnable_sink": sinks.to(q.dtype)}
        run = _bind(cute, workload, q, k, v, **options)
        return Call(lambda: run()[0].view(*q.shape[:-1], -1), _note(workload))

    return prepare


def available(workload: Workload) -> dict[str, Peer]:
    """Returns those that can run `workload`. On Hopper, FlashAttention-4 is for 16-bit prefill."""
    if (
        workload.mask in ("prefix", "neighbourhood", "blocks")
        or workload.alibi
        or workload.dropout
        or workload.bias
        or workload.as_tensor
        or workload.depth % 8
        or workload.dtype == "f32"
        or workload.dtype != workload.kv_dtype
    ):
        return {}
    if workload.page_size or workload.memory_bound or workload.dtype == FP8:
        return {"flash3": _flash3}
    return {"flash3": _flash3, "flash4": _flash4}
