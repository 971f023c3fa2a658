"""Fine-tunes SmolLM2-135M-Instruct, which it downloads, with our attention and with PyTorch's."""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import fa_mlir.transformers  # noqa: F401 (it registers "fa_mlir")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MANUAL = Path(__file__).resolve().parents[1] / "docs"


def fine_tune(
    model: Any, text: Any, steps: int, batch: int = 16, length: int = 2048
) -> tuple[list[float], float]:
    """Trains on random passages of `text`. Returns each step's loss, and a step's seconds."""
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True)
    dice, losses, seconds = torch.Generator().manual_seed(0), [], []
    for _ in range(steps):
        start = time.perf_counter()
        firsts = torch.randint(len(text) - length, (batch, 1), generator=dice)
        tokens = text[firsts + torch.arange(length)].to(model.device)
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"steps": 200, "batch": 16, "length": 2048}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    sizes = vars(parser.parse_args())
    pages = "".join(page.read_text() for page in sorted(MANUAL.rglob("*.md")))
    text = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(pages, verbose=False).input_ids)
    for attention in ("fa_mlir", "sdpa"):
        model = AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=torch.float32, attn_implementation=attention
        ).to("cuda" if torch.cuda.is_available() else "cpu")
        losses, seconds = fine_tune(model, text, **sizes)
        shown = " ".join(f"{loss:.3f}" for loss in losses[:: max(1, len(losses) // 10)])
        print(f"{attention}: {1e3 * seconds:.1f} ms a step, with losses {shown}")


if __name__ == "__main__":
    main()
