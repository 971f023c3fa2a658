"""Any scores that f32 can hold give their softmax, however the keys are split."""

import math

import numpy as np
import pytest

from devices import BF16, CAUSAL, F32, FP8, each_kernel, normal, ramp, slow_unless

LOWEST = np.finfo(F32).min
each_split = pytest.mark.parametrize(
    ("q_len", "splits"),
    [(1, None), (1, 1), (1, 17), (150, 1), slow_unless(False, 1, 3), slow_unless(False, 40, 3)],
)


@each_kernel
@pytest.mark.parametrize("size", [16, 7088, 7696, 60000])
def test_one_key_has_all_the_weight(device, kernel, size):
    q, k, v = normal(1, 1, dtype=np.float16)
    q[:], k[:], v[:] = size, size, 3
    out, lse = device.run(q, k, v, **kernel)
    assert (out == 3).all()
    np.testing.assert_allclose(lse, 8 * size**2, rtol=1e-6)


@pytest.mark.parametrize("depth", [64, slow_unless(False, 128)])
@pytest.mark.parametrize("q_len", [1, 150])
def test_a_huge_scale_picks_the_best_key(device, q_len, depth):
    q, k, v = normal(q_len, 700, depth, dtype=np.float16)
    dots = q[0, :, 0].astype(float) @ k[0, :, 0].astype(float).T
    for scale in (1e9, -1e9, 1e17, 1e30):
        out, _ = device.check(q, k, v, scale=scale)
        assert (out[0] == v[0, (dots * scale).argmax(1)]).all()


def test_the_largest_scale(device):
    q, k, v = ramp(3, 300)
    out, _ = device.check(q, k, v, scale=3e38)
    assert (out == 150.5).all()


@each_split
@pytest.mark.parametrize("bias", [LOWEST, -LOWEST, 1e8])
def test_every_key_counts_under_a_huge_bias(device, q_len, splits, bias):
    out, lse = device.run(*ramp(q_len, 300), bias=np.full(1, bias, F32), splits=splits)
    assert (out == 150.5).all()
    np.testing.assert_allclose(lse, bias, rtol=1e-6)


@each_split
@pytest.mark.parametrize("score", [2040, 2050, -2050, 1e6, -(2**23)])
def test_near_scores_keep_their_distances(device, q_len, splits, score):
    """The scores are whole numbers, and their maxima cross from the usual to the huge."""
    q, k, v = normal(q_len, 900, dtype=np.float16)
    q[:], k[:] = 0, 0
    q[..., :3] = 1024, 1, 1
    k[..., 0], k[..., 1] = divmod(score, 1024)
    k[0, :, 0, 2] = np.arange(900) // 60 + np.arange(900) % 3
    device.check(q, k, v, scale=1, mask=CAUSAL, splits=splits)


def test_a_row_keeps_its_bits_beside_a_huge_one(device):
    q, k, v = normal(150, 700, dtype=np.float16)
    usual = device.run(q, k, v)
    q[:, 1::2] *= 4096
    out, lse = device.run(q, k, v)
    assert (out[:, ::2] == usual[0][:, ::2]).all()
    assert (lse[..., ::2] == usual[1][..., ::2]).all()


@pytest.mark.parametrize("splits", [1, 3, slow_unless(False, 17)])
def test_a_sink_as_large_as_the_scores_is_one_more_key(device, splits):
    sinks, bias = np.full(1, LOWEST), np.full(1, LOWEST)
    out, _ = device.run(*ramp(1, 299), bias=bias, sinks=sinks, splits=splits)
    assert (out == 149.5).all()


@pytest.mark.parametrize("splits", [1, 3])
def test_bands_of_a_deep_row(device, splits):
    depth = 256 if device.target.startswith(("apple", "vulkan")) else 512
    out, _ = device.run(*ramp(1, 300, depth), bias=np.full(1, LOWEST), splits=splits)
    assert (out == 150.5).all()


@pytest.mark.parametrize("q_len", [1, 150])
def test_fp8(device, q_len):
    q, k, v = normal(q_len, 700, 128, dtype=BF16)
    q, k = (np.sign(x) * (abs(x) > 1) for x in (q, k))
    for scale in (2.0**30, math.pi * 1e4):
        device.check(*(x.astype(FP8) for x in (q, k, v)), scale=scale)
