"""Each row's maximum and sum apart, and the gradients of a merge."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import uneven
from devices import CAUSAL, F16, F32, FP8, NAIVE, normal, random, slow_unless, split_schedule
from fa_mlir import testing
from gradients import E0, LOWEST, expect, like_output, rows


def maxima(q, k):
    k = k.repeat(q.shape[2] // k.shape[2], 2)
    return np.einsum("bihd,bjhd->bhij", q.astype(float), k.astype(float)).max(-1) / 8


@pytest.mark.parametrize(
    ("q_len", "options"),
    [
        (150, {}),
        (2, {"schedule": split_schedule("cluster"), "splits": 3}),
        slow_unless(False, 2, {"schedule": split_schedule("workspace"), "splits": 3}),
        slow_unless(False, 2, {"schedule": NAIVE, "plan": "naive"}),
        (1, {"kv_lengths": np.array([900, 900])}),
    ],
    ids=["prefill", "cluster", "workspace", "naive", "balanced"],
)
def test_the_maximum_is_the_true_one(device, q_len, options):
    """The scores rise so slowly that the usual softmax would keep its first maximum."""
    q, k, v = normal(q_len, 900, batch=2, heads=2, dtype=F16)
    q[..., 0], k[..., 0] = 8, np.linspace(0, 4, 900)[:, None]
    _, stats = device.check(q, k, v, stats=True, **options)
    np.testing.assert_allclose(stats[..., 0], maxima(q, k), atol=1e-4)


def test_sinks_and_empty_rows(any_target):
    stored, sinks = uneven("padded", "ragged"), np.array([-math.inf, 30, 0, -5], F32)
    _, stats = stored.check(any_target, mask=CAUSAL, sinks=sinks, stats=True)
    assert (stats[:, 1, :, 0] == 30).all()
    assert (stats[:, 0][stats[:, 0, :, 0] == -math.inf] == -math.inf).all()


@pytest.mark.parametrize(
    ("size", "options"), [(4096, {}), (0, {"bias": np.full((1, 1), LOWEST)})], ids=["q", "bias"]
)
def test_shards_of_huge_scores(any_target, size, options):
    """An LSE could not tell one key from three here, nor its own keys from all."""
    q, k, v = rows(size * E0), rows(*[4096 * E0] * 4), rows(4 * E0, *[0 * E0] * 3)
    shards = [(k[:, run], v[:, run]) for run in (slice(1), slice(1, None))]
    options = options | {"scale": 1.0}
    parts = [any_target.run(q, *shard, stats=True, **options) for shard in shards]
    out, stats = any_target.combine(*zip(*parts, strict=True))
    expect([out, stats[..., 1]], rows(E0), np.array(math.log(4)))
    for shard in shards:
        dv = any_target.backward(rows(E0), q, *shard, out, stats, **options)[2]
        expect([dv], rows(*[E0 / 4] * dv.shape[1]))


def differentiate_merge(device, d_out, outs, lses, d_lse):
    arrays = [list(map(device.upload, each)) for each in (outs, lses)]
    options = device.options(seed=0) | {"d_lse": device.upload(d_lse)}
    results = fa_mlir.lse_combine_backward(device.upload(d_out), *arrays, **options)
    return [np.stack(list(map(fa_mlir._arrays.to_numpy, each))) for each in results]


@pytest.mark.parametrize(("shape", "stats"), [((2, 9, 3, 40), False), ((21, 2, 64), True)])
def test_the_gradients_of_a_merge(any_target, shape, stats):
    outs, d_out = random(3, *shape, dtype=F16), random(*shape, dtype=F16)
    by_row = random(4, *shape[:-1], 2)
    lses, d_lse = by_row[:3].sum(-1), by_row[3, ..., 0]
    # One part has no keys in the first head, and no part has any in the first row.
    lses[0, ..., 0], lses[..., 0, :], outs[0, ..., 0, :] = -math.inf, -math.inf, math.nan
    with np.errstate(invalid="ignore"):
        shares = np.nan_to_num(np.exp(lses) / np.exp(lses.astype(float)).sum(0))
    dots = np.nan_to_num((outs.astype(float) * d_out).sum(-1))
    expected = shares * (dots - (shares * dots).sum(0) + d_lse)

    given = lses.swapaxes(-1, -2).copy()
    if stats:
        logs = by_row[:3, ..., 1].swapaxes(-1, -2)
        given = np.stack([given - logs, logs], -1)
    found = differentiate_merge(any_target, d_out, outs, given, d_lse.swapaxes(-1, -2).copy())
    np.testing.assert_allclose(found[0], shares[..., None] * d_out, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(found[1].swapaxes(-1, -2), expected, rtol=1e-4, atol=2e-5)


def test_a_backward_pass_from_stats(any_target):
    q, k, v = normal(150, 170, heads=2)
    d_out, options = like_output(q, v), {"mask": CAUSAL, "softcap": 3.0}
    saved = any_target.check(q, k, v, stats=True, **options)
    options["d_lse"] = random(1, 2, 150)
    found = any_target.backward(d_out, q, k, v, *saved, **options)
    accuracies = testing.GradientChecker(d_out, q, k, v, **options).measure(*found)
    assert all(each.ok for each in accuracies.values()), accuracies


def test_wrong_arguments():
    q, k, v = normal(3, 5, 16)
    out, stats = fa_mlir.attention(q, k, v, return_stats=True)
    assert stats.shape == (1, 1, 3, 2)
    with pytest.raises(ValueError, match="'return_lse' cannot be used with 'return_stats'"):
        fa_mlir.attention(q, k, v, return_stats=True, return_lse=True)
    with pytest.raises(NotImplementedError, match="has no stats"):
        fa_mlir.attention(q, k.astype(FP8), v.astype(FP8), return_stats=True)
    with pytest.raises(ValueError, match=r"'lses\[1\]' has shape \(1, 1, 3\)"):
        fa_mlir.lse_combine([out, out], [stats, stats.sum(-1)])
    with pytest.raises(ValueError, match=r"'d_lse' has shape \(1, 1, 3, 2\)"):
        fa_mlir.lse_combine_backward(out, [out], [stats], d_lse=stats)
