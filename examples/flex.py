"""Trains a relative-position bias under a document mask, with code written for FlexAttention.

Only the import differs, and nothing needs `torch.compile`.
"""

import torch
from torch import Tensor

from fa_mlir.torch import and_masks, create_block_mask, flex_attention

HEADS, LENGTH, DEPTH = 4, 96, 32
device = "cuda" if torch.cuda.is_available() else "cpu"
document = torch.arange(LENGTH, device=device) // 40
bias = torch.zeros(HEADS, LENGTH, device=device, requires_grad=True)


def causal(_b: Tensor, _h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return q_idx >= kv_idx


def same_document(_b: Tensor, _h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return document[q_idx] == document[kv_idx]


def relative(score: Tensor, _b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
    return score + bias[h, q_idx - kv_idx]


def main() -> None:
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, HEADS, LENGTH, DEPTH, device=device)
    block_mask = create_block_mask(and_masks(causal, same_document), None, None, LENGTH, LENGTH)
    optimizer = torch.optim.SGD([bias], lr=100.0)
    # Each token is to repeat the one before it.
    for _ in range(20):
        out = flex_attention(q, k, v, score_mod=relative, block_mask=block_mask)
        loss = (out[:, :, 1:] - v[:, :, :-1]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert bias.argmax(-1).tolist() == [1] * HEADS
    print("every head has learnt to look one token back")


if __name__ == "__main__":
    main()
