"""The default kernels against the float64 reference."""

import math
import re

import numpy as np
import pytest

import fa_mlir
from devices import (
    BF16,
    CAUSAL,
    F16,
    F32,
    NAIVE,
    Emulated,
    Hardware,
    each_kernel,
    long_loops,
    normal,
    ramp,
)

each_mask = pytest.mark.parametrize("mask", [None, CAUSAL], ids=["full", "causal"])
each_depth = pytest.mark.parametrize("depth", [64, 128, 256])


@each_mask
@each_depth
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_grouped_heads_in_a_batch(device, dtype, depth, mask):
    device.check(*normal(200, 300, depth, dtype=dtype, batch=2, heads=6, kv_heads=2), mask=mask)


@each_mask
@each_depth
def test_lengths_around_each_tile_size(device, depth, mask):
    report = fa_mlir.compile(*normal(0, 0, depth), mask=mask, target=device.target).report
    tiles = re.findall(r"queries = (\d+), keys = (\d+)", report)
    assert len(tiles) >= 2
    for queries, keys in {(int(queries), int(keys)) for queries, keys in tiles}:
        for q_len in (1, queries - 1, queries, queries + 1):
            for kv_len in (1, keys - 1, keys, keys + 1, 2 * keys + 1):
                device.check(*normal(q_len, kv_len, depth), mask=mask, seed=q_len + kv_len)


@each_mask
@each_kernel
def test_nothing_to_compute(device, kernel, mask):
    options = kernel | {"mask": mask, "plan": "empty"}
    assert device.run(*normal(0, 5), **options)[0].shape == (1, 0, 1, 64)
    assert device.run(*normal(5, 5, batch=0), **options)[0].shape == (0, 5, 1, 64)


@each_mask
def test_no_keys(device, mask):
    out, lse = device.run(*normal(4, 0), mask=mask, plan="naive")
    assert (out == 0).all()
    assert (lse == -math.inf).all()


@each_kernel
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
def test_causal_ramp(device, kernel, q_len, kv_len, options, expected):
    out, _ = device.check(*ramp(q_len, kv_len), mask=CAUSAL, **options, **kernel)
    assert (out == np.array(expected, F16)[:, None, None]).all()


@pytest.mark.parametrize("align", ["bottom_right", "top_left"])
@pytest.mark.parametrize(("q_len", "kv_len"), [(700, 130), (130, 700)])
def test_whole_tiles_are_hidden(device, q_len, kv_len, align):
    device.check(*normal(q_len, kv_len, heads=2), mask=CAUSAL, align=align, max_sms=2)


@each_kernel
@pytest.mark.parametrize("scale", [0.0, -0.3, 1e-30, 2.0])
def test_any_scale(device, kernel, scale):
    device.check(*normal(70, 300), mask=CAUSAL, scale=scale, **kernel)


@each_kernel
def test_scores_that_are_all_minus_infinity(device, kernel):
    q, k, v = normal(3, 140)
    q[:], k[:] = 1, -math.inf
    out, lse = device.run(q, k, v, **kernel)
    assert (out == 0).all()
    assert (lse == -math.inf).all()


@each_kernel
def test_nan_in_a_hidden_key(device, kernel):
    q, k, v = normal(1, 2)
    k[0, 1] = math.nan
    out, _ = device.run(q, k, v, mask=CAUSAL, align="top_left", **kernel)
    assert (out == v[:, :1]).all()


@each_depth
@pytest.mark.parametrize("out_dtype", [BF16, F32])
@pytest.mark.parametrize("kind", ["peaked", "rising", "slowly rising", "outliers"])
@pytest.mark.parametrize(("q_len", "plan"), [(4, "cluster"), (130, "tiled")])
def test_hard_inputs(device, q_len, plan, kind, depth, out_dtype):
    q, k, v = normal(q_len, 900, depth)
    if kind == "peaked":
        q *= 8
    elif kind == "outliers":
        k[:, 3::97] *= 30
        v[:, 5::89] *= 100
    else:
        q[..., 0] = math.sqrt(depth)
        k[..., 0] = np.linspace(0, 200 if kind == "rising" else 30, 900)[:, None]
    device.check(q, k, v, out_dtype=out_dtype, plan=plan, splits=1 if plan == "tiled" else None)


@each_kernel
@pytest.mark.parametrize("layout", ["head-major", "packed", "broadcast", "inside a pool"])
def test_strides(device, kernel, layout):
    q, k, v = normal(70, 70, batch=2, heads=3, kv_heads=3)
    if layout == "head-major":
        q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in (q, k, v))
    elif layout == "packed":
        q, k, v = np.stack([q, k, v], axis=2).transpose(2, 0, 1, 3, 4)
    elif layout == "broadcast":
        k, v = (np.broadcast_to(x[:1, :, :1], x.shape) for x in (k, v))
    else:
        pool = np.full((3, 2, 400, 3, 96), math.nan, BF16)
        pool[:, :, 9:79, :, 16:80] = q, k, v
        q, k, v = pool[:, :, 9:79, :, 16:80]
    device.check(q, k, v, mask=CAUSAL, **kernel)


@pytest.mark.parametrize(
    ("dtype", "depth", "v_depth"),
    [(F32, 1, 1), (F32, 64, 64), (F32, 300, 33), (BF16, 7, 5), (F16, 84, 84), (BF16, 600, 512)],
)
def test_naive_takes_any_depth_and_f32(device, dtype, depth, v_depth):
    inputs = normal(9, 70, depth, dtype=dtype, v_depth=v_depth, batch=2, heads=2)
    device.check(*inputs, mask=CAUSAL, schedule=NAIVE, plan="naive")


@pytest.mark.parametrize(("depth", "v_depth"), [(192, 192), (192, 128), (64, 256)])
def test_other_tiled_depths(device, depth, v_depth):
    device.check(*normal(150, 200, depth, v_depth=v_depth), mask=CAUSAL)


def test_output_of_the_other_narrow_type(device):
    device.check(*normal(70, 70), out_dtype=F16)


@each_mask
def test_bits_depend_on_neither_timing_nor_the_number_of_blocks(device, mask):
    inputs = normal(600, 600, heads=3)
    with long_loops(device):
        first, _ = device.check(*inputs, mask=mask)
        for blocks in (1, 2, 3):
            assert (device.run(*inputs, mask=mask, max_sms=blocks, seed=blocks)[0] == first).all()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_128k_keys(device, dtype):
    with long_loops(device):
        device.check(*normal(4, 128 * 1024, dtype=dtype))


@pytest.mark.slow
def test_a_long_row_of_f32_is_split_however_few_the_processors(device):
    q, k, v = normal(4, 128 * 1024, 16, dtype=F32)
    lengths = np.array([k.shape[1]], np.int32)
    with long_loops(device):
        device.check(q, k, v, kv_lengths=lengths, max_sms=1, plan="workspace")


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [{"batch": 65536}, {"heads": 65536, "kv_heads": 65536}])
def test_more_than_65535_sequences_or_heads(shape):
    q, k, v = normal(1, 1, **shape)
    assert (Hardware().run(q, k, v)[0] == v).all()


@pytest.mark.gpu
@each_mask
@each_depth
def test_emulator_agrees_with_the_hardware(depth, mask):
    """They add in another order, so a weight may round the other way, but few do."""
    inputs = normal(200, 500, depth, heads=2)
    (emulated, emulated_lse), (real, real_lse) = (
        device.check(*inputs, mask=mask)
        for device in (Emulated(target=Hardware().target), Hardware())
    )
    same = (emulated == real).mean()
    print(f"{same:.2%} of the outputs have the same bits")
    assert same > 0.98
    np.testing.assert_allclose(emulated.astype(F32), real.astype(F32), rtol=2**-7, atol=1e-3)
    np.testing.assert_allclose(emulated_lse, real_lse, atol=1e-5)
