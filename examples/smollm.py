"""Checks the tuned Hopper kernel on the attention of every layer of SmolLM2-135M-Instruct.

The model reads smollm.txt (American public-domain texts), and each layer's Q, K and V go through
the kernel: on the GPU if PyTorch sees one, else in the emulator. They go in bf16, then with K and V
in FP8; `--types fp8` has all three in FP8. Running the model needs torch and transformers; `--save`
and `--load` carry its activations to a machine without them or a network.
"""

import argparse
import importlib.util
import math
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import fa_mlir
from fa_mlir import masks, testing

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TUNED_PLAN = "tiled"
LARGEST_FP8 = 448
# Which operands are in FP8.
QUANTISED = {"bf16": "", "fp8-cache": "kv", "fp8": "qkv"}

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


def to_device(array: Any) -> Any:
    """Returns a NumPy array on the GPU if there is one, else as it is."""
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            on_gpu = torch.from_numpy(np.ascontiguousarray(array).view(np.uint8)).cuda()
            return on_gpu.view(getattr(torch, array.dtype.name))
    return array


def quantise(layer: dict[str, Any], names: str) -> dict[str, Any]:
    """Returns a layer's arguments, with those in `names` in FP8 and a scale for each head."""
    arguments = dict(layer)
    for name in names:
        values = layer[name].astype(np.float32)
        scale = np.abs(values).max(axis=(0, 1, 3)).clip(min=1e-30) / np.float32(LARGEST_FP8)
        arguments[name] = (values / scale[:, None]).astype(ml_dtypes.float8_e4m3fn)
        arguments[f"{name}_scale"] = scale
    return {name: to_device(array) for name, array in arguments.items()}


def relative_error(out: Any, arguments: dict[str, Any]) -> float:
    """Returns the RMS error against float64, as a share of the output's RMS."""
    expected, _ = testing.reference(**arguments, mask=masks.causal())
    out = out.astype(np.float64) if isinstance(out, np.ndarray) else out.double()
    return math.sqrt(((out - expected) ** 2).sum() / (expected**2).sum())


def check(layers: list[dict[str, Any]], types: str) -> bool:
    accuracies, errors = [], []
    for index, layer in enumerate(layers):
        arguments = quantise(layer, QUANTISED[types])
        # With FP8 queries, only a call that asks for no LSE multiplies in FP8.
        options: dict[str, Any] = arguments | {"mask": masks.causal(), "target": "sm_90a"}
        kernel = fa_mlir.compile(**options)
        out, (_, lse) = kernel(**arguments), fa_mlir.attention(**options, return_lse=True)
        if (plan := kernel.plan(**arguments, out=out)) != TUNED_PLAN:
            sys.exit(f"error: layer {index} ran the plan '{plan}', not '{TUNED_PLAN}'")
        accuracy = testing.Checker(**arguments, mask=masks.causal()).measure(out, lse)
        print(f"layer {index:2}: {'ok' if accuracy.ok else 'WRONG'}, {accuracy}", flush=True)
        accuracies.append(accuracy)
        errors.append([relative_error(out, each) for each in (arguments, quantise(layer, ""))])
    passed = sum(accuracy.ok for accuracy in accuracies)
    print(f"{types}: {passed} of {len(layers)} layers are within the accuracy rule")
    print(
        f"{types}: the worst LSE is at "
        f"{max(accuracy.lse for accuracy in accuracies):.0%} of its tolerance"
    )
    for inputs, column in zip(("its", "the bf16"), np.transpose(errors), strict=True):
        print(
            f"{types}: relative RMS error against float64 on {inputs} inputs: "
            f"median {np.median(column):.2%}, worst layer {column.max():.2%}"
        )
    return passed == len(layers)


def check_all(activations: Activations, types: list[str]) -> bool:
    q, k, v = (activations[name].view(ml_dtypes.bfloat16) for name in "qkv")
    place = "in the emulator" if isinstance(to_device(q[0]), np.ndarray) else "on the GPU"
    print(f"{q.shape[2]} tokens, {q.shape[3]} heads on {k.shape[3]}, depth {q.shape[4]}, {place}")
    layers = [dict(zip("qkv", layer, strict=True)) for layer in zip(q, k, v, strict=True)]
    verdicts = [check(layers, each) for each in types]
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save", type=Path, help="write the activations to this .npz, and stop")
    files.add_argument("--load", type=Path, help="read the activations instead of the model")
    parser.add_argument("--tokens", type=int, default=1024, help="the most tokens to use")
    parser.add_argument("--types", nargs="+", choices=QUANTISED, default=["bf16", "fp8-cache"])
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
    return 0 if check_all(activations, arguments.types) else 1


if __name__ == "__main__":
    sys.exit(main())
