"""Sizes and loads that only a GPU can take."""

import ctypes
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fa_mlir
from devices import CAUSAL
from fa_mlir import testing

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    import torch

    yield torch
    torch.cuda.empty_cache()


def inputs(torch, q_len, kv_len, heads=4, kv_heads=2, depth=128):
    shapes = (1, q_len, heads, depth), *[(1, kv_len, kv_heads, depth)] * 2
    return [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]


@pytest.mark.parametrize("q_len", [1, 300, 20_000])
def test_a_million_keys(torch, q_len):
    q, k, v = inputs(torch, q_len, 1_100_000, heads=2, kv_heads=1)
    out, lse = fa_mlir.attention(q, k, v, mask=CAUSAL, return_lse=True)
    rows = testing.sample_rows(q_len, 4)
    testing.assert_accurate(out, q, k, v, lse=lse, mask=CAUSAL, rows=rows)


@pytest.mark.parametrize("page_size", [1, 64])
@pytest.mark.parametrize("q_len", [1, 200])
def test_a_pool_of_more_than_2_to_the_31_elements(torch, page_size, q_len):
    """The sequence is in the last pages, and the rest is NaN."""
    q, k, v = inputs(torch, q_len, 640)
    used, pages = 640 // page_size, 2**31 // (page_size * 256) + 1000
    pool = k.new_full((2, pages, page_size, 2, 128), torch.nan)
    table = pages - 1 - torch.randperm(used, device="cuda")
    pool[:, table] = torch.stack([k, v]).view(2, used, page_size, 2, 128)
    indices = {"page_table": table[None], "kv_lengths": table.new_tensor([640])}
    testing.assert_accurate(
        fa_mlir.attention(q, *pool, mask=CAUSAL, **indices), q, k, v, mask=CAUSAL
    )


def test_threads_on_streams_of_their_own(torch):
    """Each plan is first needed by several threads at once."""

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            q, k, v = inputs(torch, *[(1, 3000), (1, 70_000), (500, 500)][number % 3], depth=48)
            outs = [fa_mlir.attention(q, k, v, mask=CAUSAL) for _ in range(200)]
            assert all(torch.equal(out, outs[0]) for out in outs)
            testing.assert_accurate(outs[0], q, k, v, mask=CAUSAL)

    with ThreadPoolExecutor(9) as pool:
        list(pool.map(work, range(9)))


def test_100_000_calls_take_no_more_memory(torch):
    """The lengths keep changing, so that neither warm calls nor their records hide a leak."""
    q, k, v = inputs(torch, 1, 30_000)

    def call(lengths):
        for length in lengths:
            for _ in range(5):
                fa_mlir.attention(q, k[:, :length], v[:, :length], mask=CAUSAL)
        torch.cuda.synchronize()
        gc.collect()  # Earlier tests leave tensors in cycles.
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE"), torch.cuda.memory_allocated()

    host, device = call(range(1, 30_000, 7))
    host_after, device_after = call(range(5_000, 25_000))
    # 100 bytes a call would show.
    assert host_after - host < 8 << 20
    assert device_after == device


def test_a_failed_allocation_reaches_the_caller(torch):
    q, k, v = inputs(torch, 1, 64)
    with pytest.raises(torch.OutOfMemoryError):
        fa_mlir.attention(
            q.expand(4, 2**26 - 1, -1, -1), *(x.expand(4, -1, -1, -1) for x in (k, v))
        )
    testing.assert_accurate(fa_mlir.attention(q, k, v), q, k, v)


def test_a_failed_launch_reaches_the_caller(torch):
    """The default stream may not be used while a blocking one is being captured."""
    q, k, v = inputs(torch, 1, 64)
    kernel, out = fa_mlir.compile(q, k, v), torch.empty_like(q)
    if torch.version.hip:
        pytest.skip("this calls CUDA's driver")
    cuda, stream, graph = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuStreamCreate(ctypes.byref(stream), 0) == 0
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    try:
        with pytest.raises(fa_mlir.DeviceError, match="cannot launch kernel"):
            kernel(q, k, v, out=out, stream=0)
    finally:
        cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
        cuda.cuStreamDestroy_v2(stream)
    testing.assert_accurate(kernel(q, k, v), q, k, v)
