"""Checks the tuned Hopper kernel on the attention of every layer of SmolLM2-135M-Instruct.

The model reads smollm.txt (American public-domain texts), and each layer's Q, K and V go through
the kernel: on the GPU if PyTorch sees one, else in the emulator. Running the model needs torch and
transformers; `--save` and `--load` carry its activations to a machine without them or a network.
"""

import argparse
import importlib.util
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import fa_mlir
from fa_mlir import masks, testing

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TUNED_PLAN = "tiled"

# Q, K and V, each [layer, batch, length, heads, depth], as the bits of bfloat16.
Activations = dict[str, Any]


def run_model(text: str, max_tokens: int) -> Activations:
    """Returns what each layer passes to attention, after the rotary embedding."""
    import torch
    import transformers
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    layers: dict[str, list[Any]] = {"q": [], "k": [], "v": []}

    def record(module: Any, q: Any, k: Any, v: Any, *arguments: Any, **options: Any) -> Any:
        for name, tensor in zip(layers, (q, k, v), strict=True):
            layers[name].append(tensor.transpose(1, 2).bfloat16().view(torch.int16).numpy())
        return sdpa_attention_forward(module, q, k, v, *arguments, **options)

    transformers.AttentionInterface.register("record", record)
    model = transformers.AutoModel.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="record"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    with torch.no_grad():
        model(tokenizer(text, return_tensors="pt").input_ids[:, :max_tokens])
    return {name: np.stack(tensors) for name, tensors in layers.items()}


def to_device(bits: Any) -> Any:
    """Returns bfloat16 values on the GPU if there is one, else on the host."""
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            return torch.from_numpy(bits).cuda().view(torch.bfloat16)
    return bits.view(ml_dtypes.bfloat16)


def check(activations: Activations) -> bool:
    layers = list(zip(*(to_device(activations[name]) for name in "qkv"), strict=True))
    kernel = fa_mlir.compile(*layers[0], mask=masks.causal(), return_lse=True, target="sm_90a")
    q, k, _ = layers[0]
    place = "in the emulator" if isinstance(q, np.ndarray) else "on the GPU"
    print(f"{q.shape[1]} tokens, {q.shape[2]} heads on {k.shape[2]}, depth {q.shape[3]}, {place}")

    passed = 0
    for index, (q, k, v) in enumerate(layers):
        out, lse = kernel(q, k, v)
        if (plan := kernel.plan(q, k, v, out=out, lse_out=lse)) != TUNED_PLAN:
            sys.exit(f"error: layer {index} ran the plan '{plan}', not '{TUNED_PLAN}'")
        accuracy = testing.Checker(q, k, v, mask=masks.causal()).measure(out, lse)
        print(f"layer {index:2}: {'ok' if accuracy.ok else 'WRONG'}, {accuracy}", flush=True)
        passed += accuracy.ok
    print(f"{passed} of {len(layers)} layers are within the accuracy rule")
    return passed == len(layers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save", type=Path, help="write the activations to this .npz, and stop")
    files.add_argument("--load", type=Path, help="read the activations instead of the model")
    parser.add_argument("--tokens", type=int, default=1024, help="the most tokens to use")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")

    if arguments.load:
        try:
            with np.load(arguments.load) as file:
                activations = {name: file[name][:, :, : arguments.tokens] for name in "qkv"}
        except (OSError, ValueError, KeyError) as error:
            parser.error(f"cannot load {arguments.load}: {error}")
    else:
        activations = run_model(Path(__file__).with_suffix(".txt").read_text(), arguments.tokens)
    if arguments.save:
        np.savez_compressed(arguments.save, **activations)
        return 0
    return 0 if check(activations) else 1


if __name__ == "__main__":
    sys.exit(main())
