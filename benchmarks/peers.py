"""The kernels that ship in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from contender import Call, Contender, offsets
from workloads import Workload


def _head_major(function: Callable[..., Any], *tensors: Any, **options: Any) -> Any:
    q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
    return function(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options).transpose(1, 2)


def _needs_bottom_right(workload: Workload) -> bool:
    """Returns whether the mask differs from `is_causal`, which aligns top-left."""
    return workload.hides_keys and workload.q_lens != workload.kv_lens


def _sdpa(backend: Any, *tensors: Any, causal: bool) -> Any:
    with sdpa_kernel(backend):
        return _head_major(scaled_dot_product_attention, *tensors, is_causal=causal)


def _cudnn(workload: Workload) -> Contender:
    unmasked = _needs_bottom_right(workload)
    causal = workload.hides_keys and not unmasked
    note = "ran unmasked: PyTorch gives it no bottom-right causal mask" if unmasked else ""
    return lambda q, k, v: Call(
        lambda: _sdpa(SDPBackend.CUDNN_ATTENTION, q, k, v, causal=causal), note, unmasked
    )


def _flash2(workload: Workload) -> Contender:
    causal = workload.hides_keys
    if not workload.ragged and not _needs_bottom_right(workload):
        return lambda q, k, v: Call(
            lambda: _sdpa(SDPBackend.FLASH_ATTENTION, q, k, v, causal=causal)
        )

    # The op underneath takes offsets, and aligns its mask bottom-right.
    forward = torch.ops.aten._flash_attention_forward  # noqa: SLF001
    lengths = workload.q_lens, workload.kv_lens
    dropout, return_debug_mask = 0.0, False

    def prepare(q: Any, k: Any, v: Any) -> Call:
        starts = [offsets(each, q) if workload.ragged else None for each in lengths]
        arguments = (q, k, v, *starts, *map(max, lengths), dropout, causal, return_debug_mask)
        note = "read contiguous keys, not pages" if workload.page_size else ""
        return Call(lambda: forward(*arguments)[0], note)

    return prepare


def _flex(workload: Workload) -> Contender:
    # Importing this brings in the whole of Dynamo, which takes seconds.
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    # After a few shapes Dynamo would stop compiling, and the eager version would be timed.
    torch.compiler.reset()
    block_mask = None
    if workload.hides_keys:
        q_len, kv_len = workload.q_lens[0], workload.kv_lens[0]
        offset = kv_len - q_len
        block_mask = create_block_mask(
            lambda b, h, row, key: key <= row + offset, None, None, q_len, kv_len
        )
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return lambda q, k, v: Call(lambda: _head_major(compiled, q, k, v, block_mask=block_mask))


def available(workload: Workload) -> dict[str, Callable[[Workload], Contender]]:
    """Returns the peers that can run `workload`.

    cuDNN's ragged call in PyTorch spends 60 ms on the host, and cannot be captured.
    """
    if workload.ragged:
        return {"flash2": _flash2}
    return {"cudnn": _cudnn, "flash2": _flash2, "flex": _flex}
