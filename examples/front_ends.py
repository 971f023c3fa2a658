"""Takes a Llama through torch-mlir and a function through JAX, and raises their attention.

Each is lowered for the target `cpu`, by our passes and upstream's, run, and compared with its
framework. Its attention is then compiled for Hopper beside the op that one would write by hand.
"""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_mlir import fx

BUILD = Path(__file__).resolve().parents[1] / "build"
[_MLIR_DIR] = re.findall(r"^MLIR_DIR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
LLVM = Path(_MLIR_DIR).parents[2]

TO_LLVM = [
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--drop-equivalent-buffer-results",
    "--buffer-deallocation-pipeline",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--arith-expand",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def run(tool: Path, *options: str, text: str) -> str:
    return subprocess.check_output([tool, *options], input=text, text=True)


def fa_opt(module: str, *passes: str) -> str:
    return run(BUILD / "bin/fa-opt", *passes, text=module)


def from_torch(
    model: Any, inputs: tuple[Any, ...], dynamic: Any = None, dialect: str = "linalg-on-tensors"
) -> str:
    """Exports a module. `dynamic` lists the dimensions of each input that may vary."""
    shapes = torch.export.ShapesCollection()
    for tensor, dims in zip(inputs, dynamic or (), strict=False):
        shapes[tensor] = dict.fromkeys(dims, torch.export.Dim.DYNAMIC)
    with sdpa_kernel(SDPBackend.MATH):
        program = torch.export.export(model, inputs, dynamic_shapes=shapes if dynamic else None)
        return str(fx.export_and_import(program, output_type=dialect))


def from_jax(function: Callable[..., Any], inputs: Sequence[NDArray[Any]]) -> str:
    traced = jax.jit(function, keep_unused=True).trace(*inputs)
    stablehlo = traced.lower(lowering_platforms=("cuda",)).as_text()
    # StableHLO does not lower a product that names its algorithm, as JAX's of 16 bits do.
    stablehlo = re.sub(r", algorithm = <[^>]*>", "", stablehlo)
    tool = Path(sys.executable).with_name("torch-mlir-opt")
    return run(tool, "--inline", "--stablehlo-legalize-to-linalg", text=stablehlo)


def execute(module: str, inputs: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    """Lowers a module for the target `cpu`, calls @main, and returns its result's elements."""
    [(head, parameters, result)] = re.findall(
        r"(func\.func .*@main)\((.*)\) -> \(?([^ )]+)", module
    )
    types = re.findall(r"tensor<[^>]*>", parameters)
    lines = ['func.func private @printMemrefF64(tensor<*xf64> {bufferization.access = "read"})']
    lines += ["func.func @run() {"]
    for n, (array, wanted) in enumerate(zip(inputs, types, strict=True)):
        static = re.sub(r"<([\d?]+x)*", "<" + "".join(f"{size}x" for size in array.shape), wanted)
        data = (
            str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
        )
        lines += [
            f"%data{n} = arith.constant dense<{data}> : {static}",
            f"%in{n} = tensor.cast %data{n} : {static} to {wanted}",
        ]
    wide = re.sub(r"f\d+>", "f64>", result)
    arguments = ", ".join(f"%in{n}" for n in range(len(inputs)))
    lines += [
        f"%y = call @main({arguments}) : ({', '.join(types)}) -> {result}",
        f"%wide = arith.extf %y : {result} to {wide}",
        f"%any = tensor.cast %wide : {wide} to tensor<*xf64>",
        "call @printMemrefF64(%any) : (tensor<*xf64>) -> ()",
        "return\n}",
    ]
    module = module.replace(head, "\n".join([*lines, head]))
    module = fa_opt(module, "--fa-lower-to-target=target=cpu", *TO_LLVM)
    libraries = [BUILD / "lib/libfa_mlir.so", *(LLVM / "lib").glob("libmlir_*runner_utils.so")]
    options = ["-e=run", "--entry-point-result=void", *(f"--shared-libs={p}" for p in libraries)]
    printed = run(LLVM / "bin/mlir-runner", *options, text=module).split("data =")[1]
    return np.array(re.findall(r"[^\s\[\],]+", printed), dtype=np.float64)


def get_plans(module: str) -> set[str]:
    """The plans, with their guards, and the schedules that a module's attention has on Hopper."""
    lowered = fa_opt(module, "--fa-lower-to-target=target=sm_90a stop-at=algorithm")
    return set(re.findall(r"fa\.plan .*|#fa\.schedule<.*?>", lowered))


def write_by_hand(sizes: str, mask: str) -> str:
    q, k = (f"tensor<{sizes}x{heads}x64xf16>" for heads in (4, 2))
    return f"""
        func.func @main(%q: {q}, %k: {k}, %v: {k}, %init: {q}) -> {q} {{
          %o = fa.attention ins(%q, %k, %v : {q}, {k}, {k}) outs(%init : {q}) mask({mask})
          return %o : {q}
        }}"""


class BatchedLinear(torch.nn.Linear):  # type: ignore[misc]
    """torch-mlir takes the length for 1 where `Linear` flattens two dynamic dimensions."""

    def forward(self, x: Any) -> Any:
        return torch.bmm(x, self.weight.T.expand(x.shape[0], -1, -1))


class Llama(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, attention: str) -> None:
        super().__init__()
        # Large weights make the attention peaked, so that a wrong one shows.
        config = transformers.LlamaConfig(
            vocab_size=8,
            hidden_size=32,
            intermediate_size=16,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=64,
            initializer_range=0.2,
        )
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        for module in self.modules():
            module._non_persistent_buffers_set.clear()  # noqa: SLF001 (only those are imported)
            if isinstance(module, torch.nn.Linear):
                module.__class__ = BatchedLinear

    def forward(self, x: Any) -> Any:
        return self.model(inputs_embeds=x)[0]


def check(
    name: str, module: str, inputs: list[NDArray[Any]], expected: Any, by_hand: str, square: str
) -> None:
    """`square` matches the type of a tensor that has the length in two dimensions."""
    raised = fa_opt(module, "--convert-linalg-to-fa")
    assert re.search(square, module)
    assert not re.search(square, raised)
    np.testing.assert_allclose(execute(raised, inputs), np.ravel(expected), atol=3e-2)
    assert get_plans(raised) == get_plans(by_hand)
    print(f"{name}: right, in linear memory, with the plans of the op written by hand")


def main() -> None:
    torch.manual_seed(0)
    for attention in ("eager", "sdpa"):
        model = Llama(attention).half().eval().requires_grad_(False)
        module = from_torch(model, (torch.randn(2, 5, 32).half(),), dynamic=[(0, 1)])
        x = torch.randn(3, 11, 32).half()
        by_hand = write_by_hand("?x?", "#fa.causal")
        check(f"Llama, {attention}", module, [x.numpy()], model(x), by_hand, r"x\?x\?x[fi]")

    def local(q: Any, k: Any, v: Any) -> Any:
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(20, 0))

    random = np.random.default_rng(0)
    inputs = [random.standard_normal((2, 100, n, 64)).astype(np.float16) for n in (4, 2, 2)]
    expected = local(*(array.astype(np.float32) for array in inputs))
    by_hand = write_by_hand("2x100", "#fa.window<left = 20, right = 0>")
    check("JAX", from_jax(local, inputs), inputs, expected, by_hand, "100x100")


if __name__ == "__main__":
    main()
