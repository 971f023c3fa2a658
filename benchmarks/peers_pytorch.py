"""The kernels that ship in PyTorch."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from contender import Call, Contender, Peer, offsets, upload, without_sinks
from workloads import FP8, Workload


def _head_major(function: Callable[..., Any], *tensors: Any, **options: Any) -> Any:
    q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
    return function(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options).transpose(1, 2)


def _needs_bottom_right(workload: Workload) -> bool:
    """Returns whether the mask differs from `is_causal`, which aligns top-left."""
    return workload.hides_keys and workload.q_lens != workload.kv_lens


def _sdpa(backend: Any, *tensors: Any, **options: Any) -> Any:
    with sdpa_kernel(backend):
        return _head_major(scaled_dot_product_attention, *tensors, **options)


def _through_sdpa(backend: Any, workload: Workload, note: str = "") -> Contender:
    def prepare(q: Any, k: Any, v: Any) -> Call:
        options: dict[str, Any] = {"is_causal": workload.hides_keys, "dropout_p": workload.dropout}
        if workload.tensor is not None:
            options = {"attn_mask": upload(q, workload.tensor)}
        return Call(lambda: _sdpa(backend, q, k, v, **options), note, workload)

    return prepare


def _cudnn(workload: Workload) -> Contender:
    note, computes = "ran in bf16" * (workload != workload.unquantised), workload.unquantised
    if _needs_bottom_right(workload):
        note = "ran unmasked: PyTorch gives it no bottom-right causal mask"
        computes = dataclasses.replace(computes, mask="none")
    return _through_sdpa(SDPBackend.CUDNN_ATTENTION, computes, note)


def _flash2(workload: Workload) -> Contender:
    causal, segments = workload.hides_keys, workload.segments
    if not (workload.ragged or _needs_bottom_right(workload) or workload.window or segments):
        return _through_sdpa(SDPBackend.FLASH_ATTENTION, workload)

    # The op underneath takes offsets and a window, and aligns its mask bottom-right.
    forward = torch.ops.aten._flash_attention_forward  # noqa: SLF001
    lengths = (segments, segments) if segments else (workload.q_lens, workload.kv_lens)
    window = {"window_size_left": workload.window - 1, "window_size_right": 0}
    options = window if workload.window else {}
    dropout, return_debug_mask = 0.0, False
    note, computes = without_sinks(workload)
    if workload.page_size:
        note = "read contiguous keys, not pages"
    elif segments:
        note = "ran the pieces as a ragged batch"

    def prepare(q: Any, k: Any, v: Any) -> Call:
        starts = [offsets(each, q) if workload.ragged or segments else None for each in lengths]
        operands = [x.squeeze(0) for x in (q, k, v)] if segments else (q, k, v)
        arguments = (*operands, *starts, *map(max, lengths), dropout, causal, return_debug_mask)
        return Call(lambda: forward(*arguments, **options)[0].view(q.shape), note, computes)

    return prepare


def _flex_mask(workload: Workload, device: Any) -> Callable[..., Any]:
    if workload.width or workload.block:
        return workload.mask_function(lambda array: torch.from_numpy(array).to(device))
    offset = workload.kv_lens[0] - workload.q_lens[0]
    window, chunk, prefix = workload.window, workload.chunk, workload.prefix
    ids = torch.from_numpy(workload.document_ids).to(device)
    return {
        "causal": lambda b, h, row, key: key <= row + offset,
        "window": lambda b, h, row, key: (key <= row) & (row - key < window),
        "chunked": lambda b, h, row, key: (key <= row) & (row // chunk == key // chunk),
        "prefix": lambda b, h, row, key: (key <= row) | (key < prefix),
        "documents": lambda b, h, row, key: (key <= row) & (ids[row] == ids[key]),
    }[workload.mask]


def _flex_score(workload: Workload, device: Any) -> Callable[..., Any] | None:
    if cap := workload.softcap:
        return lambda s, b, h, row, key: cap * torch.tanh(s / cap)
    if workload.alibi:
        slopes = torch.from_numpy(workload.slopes).to(device)
        return lambda s, b, h, row, key: s + slopes[h] * (key - row)
    return None


def _flex(workload: Workload) -> Contender:
    # Importing this brings in the whole of Dynamo, which takes seconds.
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    # After a few shapes Dynamo would stop compiling, and the eager version would be timed.
    torch.compiler.reset()
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)

    @functools.cache
    def options(device: Any) -> dict[str, Any]:
        block_mask, lengths = None, (workload.q_lens[0], workload.kv_lens[0])
        if workload.hides_keys:
            mask = _flex_mask(workload, device)
            heads = workload.heads if workload.block else None
            block_mask = create_block_mask(mask, None, heads, *lengths, device=device)
        return {"block_mask": block_mask, "score_mod": _flex_score(workload, device)}

    def prepare(q: Any, k: Any, v: Any) -> Call:
        run = functools.partial(_head_major, compiled, q, k, v, **options(q.device))
        return Call(run, *without_sinks(workload))

    return prepare


def available(workload: Workload) -> dict[str, Peer]:
    """Returns those that can run `workload`.

    cuDNN's ragged call in PyTorch spends 60 ms on the host, and cannot be captured.
    """
    efficient = functools.partial(_through_sdpa, SDPBackend.EFFICIENT_ATTENTION)
    if workload.dtype == FP8:
        return {"cudnn": _cudnn}
    if workload.kv_dtype == FP8 or workload.v_is_view_of_k:
        return {}
    if workload.ragged_keys:
        return {"flash2": _flash2} if workload.ragged else {}
    if workload.dropout:
        return {"cudnn": _cudnn, "flash2": _flash2}
    if workload.group in ("variant", "sparse", "training-variant"):
        flash2_can = workload.window or workload.segments
        return {"flash2": _flash2, "flex": _flex} if flash2_can else {"flex": _flex}
    if workload.dtype == "f32":
        return {"efficient": efficient}
    if workload.bias or workload.as_tensor:
        return {"cudnn": _cudnn, "efficient": efficient}
    if workload.depth % 8:
        return {"flash2": _flash2}
    if workload.depth_v != workload.depth:
        return {"cudnn": _cudnn, "flex": _flex}
    return {"cudnn": _cudnn, "flash2": _flash2, "flex": _flex}
