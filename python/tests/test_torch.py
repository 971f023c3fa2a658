"""PyTorch tensors, on the host and on a GPU."""

import gc
import importlib
import subprocess
import sys
import types
import weakref
from pathlib import Path

import pytest

import fa_mlir
from devices import each_torch_device
from fa_mlir import masks, testing

ROOT = Path(__file__).resolve().parents[2]
CAUSAL = masks.causal()


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.fixture
def torch():
    return importlib.import_module("torch")


def operands(torch, device, length=200):
    """Returns slices of a packed QKV."""
    torch.manual_seed(0)
    packed = torch.randn(2, length, 8, 64, dtype=torch.bfloat16, device=device)
    return packed.split([4, 2, 2], dim=2)


@each_torch_device
def test_tensors_in_tensors_out(torch, device):
    q, k, v = operands(torch, device)
    out, lse = fa_mlir.attention(q, k, v, mask=CAUSAL, out_dtype=torch.float32, return_lse=True)
    assert (out.device, out.dtype) == (q.device, torch.float32)
    testing.assert_accurate(out, q, k, v, lse=lse, mask=CAUSAL)


@pytest.mark.slow
def test_the_reference_agrees_with_pytorch(torch):
    q, k, v = operands(torch, "cpu")
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.double().transpose(1, 2) for x in (q, k, v)), is_causal=True, enable_gqa=True
    )
    torch.testing.assert_close(testing.reference(q, k, v, mask=CAUSAL)[0], expected.transpose(1, 2))


@each_torch_device
def test_functions_written_for_pytorch(torch, device):
    q, k, v = operands(torch, device)
    ids = torch.arange(200, device=device) // 70
    table = torch.randn(4, 50, dtype=torch.float64, device=device)
    layer = types.SimpleNamespace(table=table.bfloat16(), gain=torch.tensor(2.0, device=device))

    def score_mod(s, b, h, i, j):
        distance = (i - j).abs().clamp(max=49)
        near = layer.gain * torch.tanh(s) + table[h, distance]
        return torch.where(layer.gain < distance, s - layer.table[h][distance], near)

    mask = masks.function(lambda b, h, i, j: ids[i] == ids[j])
    out = fa_mlir.attention(q, k, v, mask=mask, score_mod=score_mod)
    testing.assert_accurate(out, q, k, v, mask=masks.documents(ids), score_mod=score_mod)

    h, i, j = (torch.arange(n, device=device) for n in (4, 200, 200))
    scores = q[0].double().transpose(0, 1) @ k[0].double().repeat_interleave(2, 1).permute(1, 2, 0)
    layer.table = layer.table.double()
    scores = torch.stack([score_mod(scores[n] / 8, 0, n, i[:, None], j) for n in h])
    expected = scores.masked_fill(ids[:, None] != ids, -torch.inf).logsumexp(-1)
    _, lse = testing.reference(q, k, v, mask=mask, score_mod=score_mod)
    torch.testing.assert_close(lse[0], expected, atol=1e-5, rtol=0)


@each_torch_device
def test_fp8_tensors_directly_and_through_dlpack(torch, device):
    inputs = [x.to(torch.float8_e4m3fn) for x in operands(torch, device)]
    scales = {"k_scale": torch.tensor([0.5, 2], device=device), "v_scale": 3.0}
    out = fa_mlir.attention(*inputs, **scales)
    assert out.dtype == torch.bfloat16
    testing.assert_accurate(out, *inputs, **scales)
    again = torch.empty_like(out)
    fa_mlir.attention(*map(Foreign, inputs), **scales, out=again)
    assert torch.equal(again, out)


@pytest.mark.slow
def test_gradients_are_not_dropped_silently(torch):
    q, k, v = (x.clone().requires_grad_() for x in operands(torch, "cpu"))
    assert fa_mlir.attention(q, k, v).requires_grad
    with torch.no_grad():
        testing.assert_accurate(fa_mlir.attention(q, k, v), q, k, v)


@pytest.mark.slow
def test_smollm_example():
    command = [sys.executable, ROOT / "examples/smollm.py", "--tokens=300"]
    assert subprocess.check_output(command, text=True).count("30 of 30 layers") == 2


@pytest.mark.slow
def test_smollm_in_fp8():
    command = [sys.executable, ROOT / "examples/smollm.py", "--tokens=300", "--types=fp8"]
    assert "30 of 30 layers" in subprocess.check_output(command, text=True)


@pytest.mark.gpu
def test_a_graph_replays_on_new_data(torch):
    q, k, v = operands(torch, "cuda")
    kernel = fa_mlir.compile(q, k, v)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kernel(q, k, v)
    v.normal_()
    graph.replay()
    testing.assert_accurate(out, q, k, v)


@pytest.mark.gpu
def test_a_graph_replays_after_a_variants_arrays_change(torch):
    q, k, v = operands(torch, "cuda")
    ids, scale = torch.zeros(200, dtype=torch.int32, device="cuda"), torch.ones((), device="cuda")
    options = {"mask": CAUSAL & masks.documents(ids), "k_scale": scale}
    kernel = fa_mlir.compile(q, k, v, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = kernel(q, k, v)
    ids[130:] = 1
    scale.fill_(0.5)
    graph.replay()
    testing.assert_accurate(out, q, k, v, **options)


@pytest.mark.gpu
def test_an_explicit_stream_orders_the_kernel(torch):
    q, k, v = operands(torch, "cuda")
    kernel = fa_mlir.compile(q, k, v)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        v.normal_()
    out = kernel(q, k, v, stream=stream, max_sms=5)
    stream.synchronize()
    testing.assert_accurate(out, q, k, v)


@pytest.mark.gpu
def test_dlpack_on_a_gpu(torch):
    inputs = operands(torch, "cuda")
    out = torch.empty_like(inputs[0])
    fa_mlir.attention(*map(Foreign, inputs), out=Foreign(out))
    testing.assert_accurate(out, *inputs)
    with pytest.raises(TypeError, match="'out' must be given"):
        fa_mlir.attention(*map(Foreign, inputs))


@pytest.mark.gpu
def test_devices_may_not_be_mixed(torch):
    q, k, v = operands(torch, "cuda")
    with pytest.raises(ValueError, match="'k' is on the host, but 'q' is on GPU 0"):
        fa_mlir.attention(q, k.cpu(), v)
    table = torch.zeros(200)
    with pytest.raises(ValueError, match="'score_mod: table' is on the host, but 'q' is on GPU 0"):
        fa_mlir.attention(q, k, v, score_mod=lambda s, b, h, i, j: s + table[j])
    with pytest.raises(ValueError, match="'target' is 'cpu', but the arrays are on GPU 0"):
        fa_mlir.attention(q, k, v, target="cpu")


@each_torch_device
def test_a_warm_call_reads_its_own_tensors_and_numbers(torch, device):
    q, k, v = operands(torch, device, length=21)

    def run(window, scale):
        inputs = [x.normal_().clone() for x in (q, k, v)]
        ids, lengths = (
            torch.randint(2, (21,), device=device),
            torch.randint(21, (2,), device=device),
        )
        options = {"mask": masks.window(window, 0) & masks.documents(ids), "scale": scale}
        options |= {"kv_lengths": lengths, "sinks": torch.randn(4, device=device)}
        out, lse = fa_mlir.attention(*inputs, **options, return_lse=True, check=False, splits=32)
        testing.assert_accurate(out, *inputs, lse=lse, **options)

    for numbers in ((5, 0.1), (5, 0.1), (2, 0.1), (5, 0.3), (2, 0.1)):
        run(*numbers)


@each_torch_device
def test_a_warm_call_is_not_misled_by_tensors_that_were_the_same(torch, device):
    q, k, v = (x.contiguous() for x in operands(torch, device, length=22))
    for inputs in ((q, k, k), (q, k, v), (q, v, v), (q, v, k)):
        testing.assert_accurate(fa_mlir.attention(*inputs), *inputs)


@each_torch_device
def test_a_warm_kernel_fills_what_it_is_given(torch, device):
    q, k, v = operands(torch, device, length=23)
    kernel = fa_mlir.compile(q, k, v, return_lse=True)
    for _ in range(2):
        lse = torch.empty(2, 4, 23, device=device)
        results = kernel(q.normal_(), k, v, lse_out=lse)
        assert results[1] is lse
        testing.assert_accurate(results[0], q, k, v, lse=lse)


@each_torch_device
def test_a_growing_cache_keeps_no_tensor(torch, device):
    def run(length):
        q, k, v = operands(torch, device, length)
        inputs, table = (q[:, -1:], k, v), torch.randn(length, device=device)
        options = {"score_mod": lambda s, b, h, i, j: s + table[j]}
        out, lse = fa_mlir.attention(*inputs, **options, return_lse=True)
        testing.assert_accurate(out, *inputs, lse=lse, **options)
        return [weakref.ref(x) for x in (*inputs, table, out, lse)]

    references = [each for length in range(20, 24) for each in run(length)]
    gc.collect()
    assert all(each() is None for each in references)


@pytest.mark.slow
def test_warm_calls_still_copy_check_and_refuse(torch):
    q, k, v = operands(torch, "cpu", length=24)
    table, lengths = torch.zeros(24, dtype=torch.float64), torch.tensor([3, 4])
    mask = masks.function(lambda b, h, i, j: table[j] > 0)
    for key in range(3):
        table[key] = 1
        testing.assert_accurate(fa_mlir.attention(q, k, v, mask=mask), q, k, v, mask=mask)

    fa_mlir.attention(q, k, v, kv_lengths=lengths)
    with pytest.raises(ValueError, match=r"kv_lengths\[0\] is 30"):
        fa_mlir.attention(q, k, v, kv_lengths=lengths * 10)
    q = q.clone().requires_grad_()
    with torch.no_grad():
        fa_mlir.attention(q, k, v)
    assert fa_mlir.attention(q, k, v).requires_grad


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fa_mlir.PerformanceWarning")
def test_a_warm_call_gets_the_workspace_that_its_alignment_needs(torch):
    memory = torch.randn(1 + 40 * 64, dtype=torch.float16)
    for start in (1, 0, 1):
        kv = memory[start:][: 40 * 64].view(1, 40, 1, 64)
        q = kv[:, :1].clone()
        out = fa_mlir.attention(q, kv, kv, splits=32, target="sm_90a")
        testing.assert_accurate(out, q, kv, kv)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo")
def test_torch_compile_breaks_its_graph_around_attention(torch):
    q, k, v = operands(torch, "cpu", length=25)
    kernel = fa_mlir.compile(q, k, v, mask=CAUSAL)

    @torch.compile(backend="eager")
    def both(q):
        return fa_mlir.attention(-q, k, v, mask=CAUSAL), kernel(-q, k, v)

    for _ in range(2):
        for out in both(q.normal_()):
            testing.assert_accurate(out, -q, k, v, mask=CAUSAL)
