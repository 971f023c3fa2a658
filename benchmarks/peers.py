"""The kernels that ship in PyTorch, as functions of `[batch, length, heads, depth]` tensors."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from workloads import Workload

Attention = Callable[[Any, Any, Any], Any]


def _from_head_major(function: Callable[..., Any], workload: Workload, **options: Any) -> Attention:
    def attend(q: Any, k: Any, v: Any) -> Any:
        views = (tensor.transpose(1, 2) for tensor in (q, k, v))
        grouped = workload.heads != workload.kv_heads
        return function(*views, enable_gqa=grouped, **options).transpose(1, 2)

    return attend


def _sdpa(backend: Any, workload: Workload) -> Attention:
    def forced(*tensors: Any, **options: Any) -> Any:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*tensors, **options)

    return _from_head_major(forced, workload, is_causal=workload.causal)


def _flex(workload: Workload) -> Attention:
    # Importing this brings in the whole of Dynamo, which takes seconds.
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    # After a few shapes Dynamo would stop compiling, and the eager version would be timed.
    torch.compiler.reset()
    block_mask = None
    if workload.causal:
        offset = workload.kv_len - workload.q_len
        block_mask = create_block_mask(
            lambda b, h, row, key: key <= row + offset, None, None, workload.q_len, workload.kv_len
        )
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return _from_head_major(compiled, workload, block_mask=block_mask)


PEERS: dict[str, Callable[[Workload], Attention]] = {
    "cudnn": functools.partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "flash2": functools.partial(_sdpa, SDPBackend.FLASH_ATTENTION),
    "flex": _flex,
}
