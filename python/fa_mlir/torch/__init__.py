"""Attention for PyTorch, under the names and conventions that its users know.

Importing this registers the operator `torch.ops.fa_mlir.attention`, one for its gradients, and
one for a call that appends. The functions here but `flex_attention` call those, and
`torch.compile` keeps them in its graph.
"""

from torch.nn.attention.flex_attention import and_masks, noop_mask, or_masks

from fa_mlir.torch._block_mask import create_block_mask
from fa_mlir.torch._flash import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from fa_mlir.torch._flex import flex_attention
from fa_mlir.torch._op import host_target
from fa_mlir.torch._packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from fa_mlir.torch._sdpa import scaled_dot_product_attention

__all__ = [
    "and_masks",
    "create_block_mask",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "host_target",
    "noop_mask",
    "or_masks",
    "scaled_dot_product_attention",
]
