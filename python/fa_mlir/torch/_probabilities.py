"""The weights that FlashAttention returns for its tests. No kernel stores any."""

from typing import Any

import torch
from torch import Tensor

from fa_mlir.torch import _op

# The keys whose weights one call gives, as the columns of its output.
_WIDTH = 64


def _weigh(arguments: dict[str, Any], positions: Tensor, count: int) -> Tensor:
    """Returns `[.., rows, heads, count]`, by attending to the rows of an identity matrix."""
    k, bands = arguments["k"], []
    for first in range(0, max(count, 1), _WIDTH):
        columns = torch.arange(first, first + _WIDTH, device=k.device)
        ones = (positions[:, None, None] == columns).to(k.dtype)
        bands.append(_op.attend(arguments | {"v": ones.expand(*k.shape[:-1], -1).contiguous()}))
    return torch.cat(bands, -1)[..., :count]


@torch.no_grad()  # type: ignore[untyped-decorator]
def find(arguments: dict[str, Any], longest: tuple[int, int] | None) -> Tensor:
    """Returns `[batch, heads, q_len, kv_len]`, which is negative where dropout applies."""
    q, k, starts = arguments["q"], arguments["k"], arguments.get("kv_offsets")
    if "page_table" in arguments:
        raise NotImplementedError("'return_attn_probs' with dropout takes no 'block_table'")
    positions = torch.arange(k.shape[-3], device=k.device)
    if starts is not None:
        positions = positions - starts[torch.searchsorted(starts.long(), positions, right=True) - 1]
    queries, keys = longest or (q.shape[1], k.shape[1])

    weights = _weigh(arguments | {"dropout": None, "seed": None}, positions, keys)
    # With equal scores, no weight is 0 but by dropout or by the mask.
    level = arguments | {"q": torch.zeros_like(q), "alibi_slopes": None}
    is_kept = _weigh(level, positions, keys) > 0
    is_visible = _weigh(level | {"dropout": None, "seed": None}, positions, keys) > 0
    tiny = torch.finfo(weights.dtype).tiny
    weights = torch.where(is_visible & ~is_kept, -weights.clamp(min=tiny), weights)
    if longest is not None:
        offsets = arguments["q_offsets"]
        rows = offsets[:-1, None] + torch.arange(queries, device=q.device)
        exists = (rows < offsets[1:, None])[..., None, None]
        weights = torch.where(exists, weights[rows.clamp(max=len(weights) - 1)], 0)
    return weights.transpose(1, 2)
