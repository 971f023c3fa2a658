"""The target `cpu` against the float64 reference."""

import math
import subprocess
import sys

import numpy as np
import pytest

import fa_mlir
from devices import BF16, CAUSAL, F16, F32, Device, normal, ramp

each_mask = pytest.mark.parametrize("mask", [None, CAUSAL], ids=["full", "causal"])


class Host(Device):
    def run(self, *inputs, plan="linalg", **options):
        return super().run(*inputs, plan=plan, **options)

    def launch(self, q, k, v, out, lse, **options):
        kernel = fa_mlir.compile(q, k, v, out=out, return_lse=True, target="cpu", **options)
        kernel(q, k, v, out=out, lse_out=lse)
        return kernel.plan(q, k, v, out=out, lse_out=lse)


cpu = Host()


@pytest.mark.parametrize("out_dtype", [BF16, F16, F32])
@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_types(dtype, out_dtype):
    inputs = normal(40, 70, dtype=dtype, batch=2, heads=6, kv_heads=2)
    cpu.check(*inputs, mask=CAUSAL, out_dtype=out_dtype)


@pytest.mark.parametrize(("depth", "v_depth"), [(1, 1), (1, 9), (7, 5), (576, 512), (2048, 1)])
def test_depths(depth, v_depth):
    cpu.check(*normal(9, 20, depth, dtype=F32, v_depth=v_depth, heads=3, kv_heads=3))


@pytest.mark.parametrize("align", ["bottom_right", "top_left"])
@pytest.mark.parametrize("q_len", [1, 31, 32, 33, 65])
@pytest.mark.parametrize("kv_len", [1, 33, 100])
def test_lengths_around_the_block_of_rows(q_len, kv_len, align):
    cpu.check(*normal(q_len, kv_len), mask=CAUSAL, align=align)


@each_mask
def test_lengths_of_zero(mask):
    assert cpu.run(*normal(0, 5), mask=mask, plan="empty")[0].shape == (1, 0, 1, 64)
    assert cpu.run(*normal(5, 5, batch=0), mask=mask, plan="empty")[0].shape == (0, 5, 1, 64)
    out, lse = cpu.run(*normal(4, 0), mask=mask)
    assert (out == 0).all()
    assert (lse == -math.inf).all()


@pytest.mark.parametrize(
    ("q_len", "kv_len", "options", "expected"),
    [
        (5, 2, {}, [0, 0, 0, 1, 1.5]),
        (5, 2, {"align": "top_left"}, [1, 1.5, 1.5, 1.5, 1.5]),
        (2, 5, {}, [2.5, 3]),
        (2, 5, {"align": "top_left"}, [1, 1.5]),
        (4, 4, {"scale": 0.0}, [1, 1.5, 2, 2.5]),
        (4, 4, {"scale": -1.0}, [1, 1.5, 2, 2.5]),
    ],
)
def test_causal_ramp(q_len, kv_len, options, expected):
    out, _ = cpu.check(*ramp(q_len, kv_len), mask=CAUSAL, **options)
    assert (out == np.array(expected, F16)[:, None, None]).all()


@pytest.mark.parametrize("scale", [0.0, -0.3, 1e-30, 2.0, 1e5, -1e5])
def test_any_scale(scale):
    cpu.check(*normal(20, 50), mask=CAUSAL, scale=scale)


def test_scores_that_are_all_minus_infinity():
    q, k, v = normal(3, 40)
    q[:], k[:] = 1, -math.inf
    out, lse = cpu.run(q, k, v)
    assert (out == 0).all()
    assert (lse == -math.inf).all()


@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_nan_in_a_key_reaches_only_the_rows_that_see_it(scale):
    q, k, v = normal(2, 2)
    k[0, 1] = math.nan
    out, _ = cpu.run(q, k, v, mask=CAUSAL, scale=scale)
    assert (out[:, 0] == v[:, 0]).all()
    assert np.isnan(out[:, 1]).all()


def test_nan_in_a_value_does_not_reach_an_empty_row():
    q, k, v = normal(2, 1)
    v[:] = math.nan
    assert (cpu.run(q, k, v, mask=CAUSAL)[0][:, 0] == 0).all()


@pytest.mark.parametrize("kind", ["normal", "peaked", "rising", "offset"])
def test_128k_keys_of_f32(kind):
    q, k, v = normal(2, 128 * 1024, 16, dtype=F32)
    if kind == "peaked":
        q *= 8
    elif kind == "rising":
        q[..., 0], k[..., 0] = 4, np.linspace(0, 200, k.shape[1])[:, None]
    elif kind == "offset":
        v += 100
    cpu.check(q, k, v)


LAYOUTS = {
    "head-major": lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    "broadcast": lambda x: np.broadcast_to(x[:1, :1, :1], x.shape),
    "reversed": lambda x: x[::-1, ::-1, ::-1],
    "amid NaN": lambda x: np.pad(x, 1, constant_values=math.nan)[1:-1, 1:-1, 1:-1, 1:-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_do_not_change_a_bit(layout):
    views = [LAYOUTS[layout](x) for x in normal(40, 50, batch=2, heads=6, kv_heads=2)]
    expected, _ = cpu.check(*(x.copy() for x in views), mask=CAUSAL)
    assert (cpu.run(*views, mask=CAUSAL)[0] == expected).all()


def test_negative_strides_in_the_outputs():
    q, k, v = normal(40, 50, batch=2, heads=6, kv_heads=2)
    expected, expected_lse = cpu.check(q, k, v)
    out, lse = np.zeros_like(expected)[::-1, ::-1, ::-1], np.zeros_like(expected_lse)[::-1, ::-1]
    cpu.launch(q, k, v, out, lse)
    assert (out == expected).all()
    assert (lse == expected_lse).all()


@pytest.mark.parametrize("shape", [{"batch": 65536}, {"heads": 65536, "kv_heads": 65536}])
def test_more_than_65535_sequences_or_heads(shape):
    q, k, v = normal(1, 1, 4, **shape)
    assert (cpu.run(q, k, v)[0] == v).all()


def test_memory_does_not_grow_with_the_product_of_the_lengths():
    """All the scores would take 512 MiB, whether they are held at once or leaked by blocks."""
    program = """
import re, numpy as np, fa_mlir
def peak(length):
    x = np.zeros((1, length, 1, 1), np.float32)
    fa_mlir.attention(x, x, x)
    return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1])
before = peak(1)
print(peak(8192) - before)
"""
    kibibytes = int(subprocess.check_output([sys.executable, "-c", program]))
    assert kibibytes < 32 * 1024


def test_levels():
    kernel = fa_mlir.compile(*normal(1, 1), target="cpu")
    assert "linalg.generic" in kernel.ir("algorithm")
    assert "memref.load" in kernel.ir("tile")
    assert "define void @fa_attention_cpu(ptr" in kernel.ir("llvm")
    assert "fa_attention_cpu:" in kernel.ir("asm")


def test_a_schedule_is_refused():
    schedule = "#fa.schedule<queries = 64, keys = 64, groups = 1>"
    with pytest.raises(fa_mlir.CompileError, match="the target cpu has no schedules"):
        fa_mlir.compile(*normal(1, 1), target="cpu", schedule=schedule)
