"""An embedded op between two of upstream's kernels, on a stream of an NVIDIA GPU."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from devices import BLACKWELL, CAUSAL, F16, HOPPER, Hardware
from fa_mlir import _library, testing

HEADS, DEPTH = 4, 64
# The queries, the keys, and clauses. The second takes a workspace.
CALLS = {"prefill": (700, 700, ""), "split": (1, 5000, "splits(4) batch_invariant")}

MODULE = """
!q = memref<1x{queries}x{heads}x{depth}xf16>
!k = memref<1x{keys}x{heads}x{depth}xf16>

module attributes {{gpu.container_module}} {{
  gpu.module @kernels {{
    gpu.func @double(%from: !q, %to: !q) kernel {{
      %b = gpu.block_id z
      %i = gpu.block_id x
      %h = gpu.block_id y
      %d = gpu.thread_id x
      %once = memref.load %from[%b, %i, %h, %d] : !q
      %twice = arith.addf %once, %once : f16
      memref.store %twice, %to[%b, %i, %h, %d] : !q
      gpu.return
    }}
  }}
  func.func @layer({parameter}%x: !q, %k: !k, %v: !k, %q: !q, %o: !q, %y: !q) {{
    %one = arith.constant 1 : index
    %queries = arith.constant {queries} : index
    %heads = arith.constant {heads} : index
    %depth = arith.constant {depth} : index
    {steps[0]} @kernels::@double blocks in (%queries, %heads, %one)
        threads in (%depth, %one, %one) args(%x : !q, %q : !q)
    {steps[1]} ins(%q, %k, %v : !q, !k, !k) outs(%o : !q) mask(#fa.causal) {clauses}
    {steps[2]} @kernels::@double blocks in (%queries, %heads, %one)
        threads in (%depth, %one, %one) args(%o : !q, %y : !q)
    return
  }}
}}
"""
STEPS = ("gpu.launch_func", "fa.attention", "gpu.launch_func")
TO_LLVM = [
    "--convert-gpu-to-nvvm",
    "--nvvm-attach-target=chip=sm_75",
    "--reconcile-unrealized-casts",
    "--gpu-module-to-binary=format=isa",
    "--expand-strided-metadata",
    "--convert-scf-to-cf",
    "--gpu-to-llvm",
    "--reconcile-unrealized-casts",
]


def build(folder, target, call, takes_stream):
    """Returns a library with @layer, which takes the caller's stream or else makes its own."""
    queries, keys, clauses = CALLS[call]
    steps, parameter, passes = STEPS, "", ["--gpu-async-region"]
    if takes_stream:
        steps = [f"%t{n + 1} = {step} async [%t{n}]" for n, step in enumerate(STEPS)]
        parameter, passes = "%t0: !gpu.async.token, ", []
    sizes = {"queries": queries, "keys": keys, "heads": HEADS, "depth": DEPTH}
    text = MODULE.format(**sizes, steps=steps, parameter=parameter, clauses=clauses)
    ours, library = _library._find(), folder / "layer.so"
    link = [Path(__file__).with_name("cuda_runtime.c"), ours, "-o", library]
    for command in (
        [ours.parents[1] / "bin/fa-opt", *passes, f"--fa-lower-to-target=target={target}"],
        ["mlir-opt-22", *TO_LLVM],
        ["mlir-translate-22", "--mlir-to-llvmir"],
        ["clang-22", "-shared", "-fPIC", "-Wno-override-module", *link, "-xir", "-"],
    ):
        text = subprocess.check_output(command, input=text, text=True)
    return library


class Layer:
    def __init__(self, folder, call, takes_stream):
        import torch

        if (target := Hardware().target) not in (HOPPER, BLACKWELL):
            pytest.skip("the GPU is not NVIDIA's")
        queries, keys, _ = CALLS[call]
        self.tensors = [
            torch.zeros(1, length, HEADS, DEPTH, dtype=torch.float16, device="cuda")
            for length in (queries, keys, keys, queries, queries, queries)
        ]
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(str(build(folder, target, call, takes_stream)))

    def __call__(self, *stream):
        fields = [(t.data_ptr(), t.data_ptr(), 0, *t.shape, *t.stride()) for t in self.tensors]
        self.library.layer(*map(ctypes.c_int64, sum(fields, stream)))

    def count(self, *names):
        return [ctypes.c_int.in_dll(self.library, name).value for name in names]

    def check(self, run):
        """Runs on new inputs. A step that came too early would read NaN."""
        import torch

        for n, tensor in enumerate(self.tensors):
            tensor.normal_() if n < 3 else tensor.fill_(np.nan)
        torch.cuda.synchronize()
        run()
        x, k, v, _, _, y = (tensor.cpu().numpy() for tensor in self.tensors)
        testing.assert_accurate(y / F16(2), x * F16(2), k, v, mask=CAUSAL)


@pytest.mark.parametrize("takes_stream", [False, True])
def test_only_a_layer_with_its_own_stream_waits(tmp_path, takes_stream):
    library = build(tmp_path, HOPPER, "split", takes_stream)
    code = subprocess.check_output(["objdump", "--disassemble=layer", library], text=True)
    assert code.count("<mgpuLaunchKernel@plt>\n") == 2
    assert code.count("<mgpuStreamSynchronize@plt>\n") == (not takes_stream)


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
def test_a_layer_runs_on_one_stream_with_one_wait(tmp_path, call):
    layer = Layer(tmp_path, call, takes_stream=False)
    layer.check(layer)
    assert layer.count("streams", "waits", "errors") == [1, 1, 0]
    assert any(layer.count("allocated")) == (call == "split")


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
def test_a_graph_captures_a_layer(tmp_path, call):
    import torch

    layer, graph = Layer(tmp_path, call, takes_stream=True), torch.cuda.CUDAGraph()
    # The capture is the first call, so it also opens the device and loads the kernels.
    with torch.cuda.graph(graph):
        layer(torch.cuda.current_stream().cuda_stream)
    for _ in range(3):
        layer.check(graph.replay)
    assert layer.count("streams", "waits", "errors") == [0, 0, 0]
