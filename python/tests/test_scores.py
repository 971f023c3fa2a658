"""Softcap, bias, ALiBi, score functions and sinks."""

import math

import numpy as np
import pytest

from batches import sequences, store, uneven
from devices import BF16, CAUSAL, F16, F32, Cpu, normal, ramp, random, slow_unless, split_schedule
from fa_mlir import masks, ops, scores

SLOPES = np.exp2(-np.arange(2, 10, 2, dtype=F32))
LOWEST = np.finfo(F32).min


def problem(q_len=140, kv_len=200):
    return normal(q_len, kv_len, batch=2, heads=4, kv_heads=2)


@pytest.mark.parametrize("kv_form", ["left-padded", "paged"])
@pytest.mark.parametrize("q_len", [1, 70])
def test_a_softcap_bends_scores_beside_keys_of_nan(backend, q_len, kv_form):
    """Each tile that has a large score has slots of NaN too, where no key is."""
    stored = store(sequences([q_len] * 3, [3, 9, 20]), "dense", kv_form)
    stored.check(backend, softcap=0.5)


@pytest.mark.parametrize("softcap", [0.5, 5, 50.0, 1e4])
@pytest.mark.parametrize("scale", [0.125, -2.0, 0.0])
def test_softcap(backend, softcap, scale):
    backend.check(*problem(), mask=CAUSAL, softcap=softcap, scale=scale)


@pytest.mark.parametrize("shape", [(2, 4, 140, 200), (2, 1, 1, 200), (1, 4, 140, 1), (1, 1, 1, 1)])
def test_bias_broadcasts(backend, shape):
    backend.check(*problem(), bias=3 * random(*shape))


def test_bias_takes_any_strides(backend):
    backend.check(*problem(), bias=random(200, 140, 4, 2).T)
    backend.check(*problem(3, 77), bias=np.broadcast_to(random(3, 80)[:, 1:78], (2, 4, 3, 77)))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 140, 200), BF16), *(slow_unless(False, s, F16) for s in [(140, 200), (200,), ()])],
)
def test_bias_of_lower_ranks_and_narrow_types(backend, shape, dtype):
    backend.check(*problem(), mask=CAUSAL, bias=np.asarray(random(*shape, dtype=dtype)))


@pytest.mark.parametrize(("length", "row"), [(4, 0), (150, 149)])
@pytest.mark.parametrize("value", [LOWEST, -LOWEST])
def test_a_row_of_the_most_extreme_finite_bias(backend, length, row, value):
    bias = np.zeros((length, length), F32)
    bias[row] = value
    out, _ = backend.check(*ramp(length, length, dtype=BF16), bias=bias)
    assert (out == (length + 1) / 2).all()


@pytest.mark.parametrize("hidden", [LOWEST, -math.inf])
def test_a_bias_that_hides_whole_tiles_and_rows(backend, hidden):
    i, j = np.ogrid[:150, :150]
    bias = np.where((j > i) & (j < 140), 0, hidden).astype(F32)
    out, lse = backend.check(*ramp(150, 150, dtype=BF16), bias=bias)
    assert (out[0, -1] == (0 if hidden == -math.inf else 75.5)).all()
    assert not np.isnan(lse).any()


def test_a_hidden_score_may_be_nan(backend):
    bias = np.where(np.tri(140, 200, 60, bool), 0, math.nan).astype(BF16)
    backend.check(*problem(), mask=CAUSAL, bias=np.broadcast_to(bias, (4, 140, 200)))


@pytest.mark.parametrize("lengths", [(140, 200), (200, 70), (1, 2000)])
@pytest.mark.parametrize("mask", [CAUSAL, None], ids=["causal", "full"])
def test_alibi(backend, mask, lengths):
    slopes = SLOPES if mask is CAUSAL else np.stack([SLOPES, -SLOPES / 8])
    backend.check(*problem(*lengths), mask=mask, alibi_slopes=slopes)


@pytest.mark.parametrize(("distances", "center"), [(33, None), (1, None), (400, 399)])
def test_relative_positions(backend, distances, center):
    table = random(4, distances)
    score_mod = scores.relative_position(backend.upload(table), center)
    out, _ = backend.check(*problem(), score_mod=score_mod)
    i, j = np.ogrid[60:200, :200]
    bias = table[:, np.clip((center or distances // 2) + j - i, 0, distances - 1)]
    np.testing.assert_allclose(
        out.astype(F32), Cpu().run(*problem(), bias=bias)[0].astype(F32), atol=0.02
    )


@pytest.mark.parametrize("length", [127, 1, 64, 130])
def test_a_read_by_key_stays_inside_its_tensor(backend, length):
    table = backend.upload(random(length))
    options = {"mask": masks.prefix(length), "score_mod": lambda s, b, h, i, j: s + table[j]}
    backend.check(*normal(128, length + 1), **options)


def test_a_score_function_may_hide_keys(backend):
    def score_mod(s, b, h, i, j):
        return ops.where((j < i - 100) & (j > 66), s * ops.log(ops.kv_length()), -math.inf)

    backend.check(*problem(), score_mod=score_mod)


def everything(device, batch, q_len, kv_len):
    """Returns modifiers that give another result in any other order."""
    weights = device.upload(1 + random(4) / 4)
    return {
        "softcap": 2.0,
        "bias": random(batch, 4, q_len, kv_len),
        "alibi_slopes": SLOPES,
        "score_mod": lambda s, b, h, i, j: weights[h] * ops.maximum(s, -3) + (b + j) % 3,
        "sinks": 2 + random(4),
    }


def test_the_order_of_the_modifiers(backend):
    _, lse = backend.check(
        *(np.ones((1, length, 1, 64), F16) for length in (2, 1, 1)),
        softcap=2.0,
        bias=np.array([1], F32),
        alibi_slopes=np.array([0.5], F32),
        score_mod=lambda s, b, h, i, j: s * s,
    )
    capped = 2 * math.tanh(8 / 2)
    np.testing.assert_allclose(lse[0, 0], [(capped + 0.5) ** 2, (capped + 1) ** 2], rtol=1e-3)


@pytest.mark.parametrize(
    ("q_form", "kv_form"),
    [("ragged", "paged"), ("padded", "left-padded"), slow_unless(False, "ragged", "ragged")],
)
def test_storage_forms(backend, q_form, kv_form):
    uneven(q_form, kv_form).check(backend, mask=CAUSAL, **everything(backend, 5, 70, 260))


@pytest.mark.parametrize("reduce", ["cluster", "workspace"])
def test_split_keys(device, reduce):
    stored = store(sequences([1, 2, 1, 20], [900, 0, 65, 300]), "ragged", "paged")
    options = {"schedule": split_schedule(reduce), "splits": 3, "plan": reduce}
    stored.check(device, mask=CAUSAL, **everything(device, 4, 20, 900), **options)


@pytest.mark.parametrize("dtype", [F32, slow_unless(False, BF16), slow_unless(False, F16)])
def test_sinks_of_any_size(backend, dtype):
    for sinks in ([0, 3, -2, 6], [-math.inf, 100, -100, 3e4]):
        for lengths in ((140, 200), (200, 70), (1, 300)):
            options = {"sinks": np.array(sinks, dtype), "scale": 0.2}
            backend.check(*problem(*lengths), mask=CAUSAL, **options)


def test_a_row_with_no_key_has_the_lse_of_its_sink(backend):
    sinks = np.array([0, 3, -2, -math.inf], F32)
    for kv_len, plan in ((1, None), (0, ("naive", "linalg"))):
        out, lse = backend.check(
            *problem(2, kv_len), mask=CAUSAL, sinks=sinks, scale=0.2, plan=plan
        )
        assert (out[:, 0] == 0).all()
        np.testing.assert_allclose(lse[0, :, 0], sinks, rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        slow_unless(True, {"schedule": split_schedule("none", 1)}, id="slices"),
        slow_unless(True, {"schedule": split_schedule("cluster", 1), "splits": 4}, id="cluster"),
        slow_unless(
            True, {"schedule": split_schedule("workspace", 1), "splits": 4}, id="workspace"
        ),
        *(slow_unless(False, {"splits": n}, id=str(n)) for n in (None, 1, 4, 17)),
    ],
)
def test_a_sink_counts_once_however_the_keys_are_split(device, options):
    q, k, v = ramp(1, 1024)
    v[:] = 1
    for left in (2, 1022):
        out, lse = device.check(
            q, k, v, mask=masks.window(left, 0), sinks=np.zeros(1, F32), **options
        )
        assert (out == F16((left + 1) / (left + 2))).all()
        np.testing.assert_allclose(lse, math.log(left + 2), rtol=1e-5)


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("cap", [50.0, 87.0, 88.0, 1000.0])
def test_scores_on_either_side_of_half_the_cap(device, cap, dtype):
    """Small caps, and small scores, each have a shorter way through `tanh`."""
    q, k, v = normal(140, 300, dtype=dtype)
    q[:, 70:] *= dtype(cap / 3)
    device.check(q, k, v, softcap=cap)
