"""Attention for PyTorch, under the names and conventions that its users know.

Importing this registers the operator `torch.ops.fa_mlir.attention`, one for its gradients, and
one for a call that appends. The functions here call those, and `torch.compile` keeps them in its
graph.
"""

from fa_mlir.torch._flash import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from fa_mlir.torch._op import host_target
from fa_mlir.torch._packed import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from fa_mlir.torch._sdpa import scaled_dot_product_attention

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "host_target",
    "scaled_dot_product_attention",
]
