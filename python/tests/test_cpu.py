"""The target `cpu` against the float64 reference."""

import math
import subprocess
import sys

import numpy as np
import pytest

import fa_mlir
from batches import KEY_FORMS, QUERY_FORMS, corrupt, partial_results, sequences, store, uneven
from devices import BF16, CAUSAL, F16, F32, MARKER, Cpu, normal, ramp

each_mask = pytest.mark.parametrize("mask", [None, CAUSAL], ids=["full", "causal"])
each_index_array = pytest.mark.parametrize(
    "form", [("padded", "left-padded"), ("ragged", "ragged"), ("ragged", "paged")], ids="-".join
)

cpu = Cpu()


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


@pytest.mark.parametrize("kv_form", KEY_FORMS)
@pytest.mark.parametrize("q_form", QUERY_FORMS)
def test_storage_forms(q_form, kv_form):
    out, _ = uneven(q_form, kv_form).check(cpu, mask=CAUSAL)
    if q_form == "ragged":
        assert (out[[0, 1, -3, -2, -1]] == MARKER).all()


@each_index_array
def test_storage_with_a_scale_and_top_left(form):
    uneven(*form).check(cpu, mask=CAUSAL, align="top_left", scale=-0.3)


def test_padding_rows_with_no_mask():
    uneven("padded", "paged").check(cpu)


@each_index_array
@pytest.mark.parametrize("index", ["int32", "int64", "uint32", "uint64"])
def test_wrong_indices_are_clamped(form, index):
    stored = uneven(*form, index=index, fill=0)
    stored.check(cpu, mask=CAUSAL)
    # A read outside Q, K or V finds NaN.
    padded = (
        np.pad(x, 1, constant_values=math.nan)[(slice(1, -1),) * x.ndim] for x in stored.operands
    )
    stored = stored._replace(operands=tuple(padded))
    for seed in range(8):
        out, _ = corrupt(stored, seed).run(cpu, mask=CAUSAL, check=False)
        assert np.isfinite(out).all()


def test_a_pool_with_no_pages_gives_empty_rows():
    stored = store(sequences([1], [5]), "dense", "paged")
    q, k, v = stored.operands
    for pool in (np.s_[:0], np.s_[:, :0]):
        out, lse = cpu.run(q, k[pool], v[pool], mask=CAUSAL, check=False, **stored.indices)
        assert (out == 0).all()
        assert (lse == -math.inf).all()


def test_neither_pages_nor_splits_change_a_bit():
    batch = sequences([1, 40], [100, 70])
    ragged = store(batch, "ragged", "ragged")
    expected = ragged.check(cpu, mask=CAUSAL)
    for page_size in (1, 7, 128):
        paged = store(batch, "ragged", "paged", page_size=page_size)
        results = paged.run(cpu, mask=CAUSAL, splits=5, batch_invariant=True)
        assert all(paged.bits(results, b) == ragged.bits(expected, b) for b in (0, 1))


@pytest.mark.parametrize(
    ("parts", "ragged", "dtype"), [(1, False, F32), (3, True, BF16), (32, False, F16)]
)
def test_lse_combine(parts, ragged, dtype):
    expected, outs, lses = partial_results(parts, ragged=ragged, dtype=dtype)
    out, lse = cpu.combine(outs, lses)
    tolerance = {F32: 1e-6, F16: 2e-3, BF16: 2e-2}[dtype]
    np.testing.assert_allclose(out.astype(F32), expected[0], atol=tolerance)
    np.testing.assert_allclose(lse, expected[1], atol=1e-5)


def test_lse_combine_of_stacked_parts_of_which_some_are_empty():
    outs = np.array([[math.nan, math.nan, 1], [2, math.nan, 3]], F16).reshape(2, 3, 1, 1)
    lses = np.array([[[-math.inf, -math.inf, -3e38]], [[1e6, -math.inf, -3e38]]], F32)
    out, lse = fa_mlir.lse_combine(outs, lses, out_dtype=F32)
    assert (out.dtype, out.ravel().tolist()) == (F32, [2, 0, 2])
    assert (lse == lses[1]).all()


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
