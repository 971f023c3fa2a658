"""Dropout in both passes, and its generator."""

import numpy as np
import pytest

import fa_mlir
from batches import uneven
from devices import CAUSAL, F16, F32, FP8, NAIVE, normal, random, slow_unless
from fa_mlir import _reference_dropout, testing
from gradients import E0, check, gradients, rows

EYE = np.eye(64, dtype=F16)[None, :, None]


def test_both_passes_drop_the_same_weights(any_target):
    options = {"dropout": 0.5, "dropout_seed": 2**63 + 5}
    out, lse = any_target.check(0 * EYE, EYE, EYE, **options)
    assert set(out.flat) == {0, 1 / 32}
    np.testing.assert_allclose(lse, np.log(64), rtol=1e-5)
    dv = gradients(any_target, EYE, 0 * EYE, EYE, EYE, **options)[2]
    assert (dv[0, :, 0] == out[0, :, 0].T).all()


def test_one_key(any_target):
    q, key, options = rows(*[E0] * 4096), rows(E0), {"dropout": 0.25, "dropout_seed": 1}
    out = any_target.check(q, key, key, **options)[0][..., 0]
    assert set(out.flat) == {0, F16(4 / 3)}
    dv = gradients(any_target, q, q, key, key, grad_dtype=F32, **options)[2]
    assert dv[0, 0, 0, 0] == pytest.approx(np.count_nonzero(out) * 4 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("q_form", "kv_form", "options"),
    [
        ("ragged", "paged", {}),
        slow_unless(False, "padded", "left-padded", {"splits": 3}),
        slow_unless(False, "ragged", "ragged", {"schedule": NAIVE, "plan": "naive"}),
    ],
)
def test_any_storage_and_schedule(device, q_form, kv_form, options):
    uneven(q_form, kv_form).check(device, mask=CAUSAL, dropout=0.2, dropout_seed=7, **options)


def test_decode_with_packed_heads(any_target):
    inputs = normal(2, 700, batch=2, heads=8, kv_heads=2)
    any_target.check(*inputs, sinks=random(8), dropout=0.3, dropout_seed=-1)


def test_gradients(any_target):
    stored, sinks = uneven("ragged", "ragged"), random(4)
    options = {"mask": CAUSAL, "sinks": sinks, "dropout": 0.3, "dropout_seed": 3, "wrt": [sinks]}
    check(any_target, *stored.operands, **stored.indices, **options)


def test_a_chance_of_one_leaves_nothing(any_target):
    options = {"dropout": 1.0, "dropout_seed": 0}
    assert not any_target.check(EYE, EYE, EYE, **options)[0].any()
    assert not any(x.any() for x in gradients(any_target, EYE, EYE, EYE, EYE, **options))


def test_seeds():
    def run(**options):
        return fa_mlir.attention(EYE, EYE, EYE, **{"dropout": 0.5} | options).tobytes()

    arrays = np.array(2**64 - 3, np.uint64), np.array([-3])
    assert len({run(seed=seed) for seed in (-3, 2**64 - 3, *arrays)}) == 1
    assert len({run(), run(), run(seed=0), run(seed=1), run(seed=2**32)}) == 5
    assert run(dropout=0, seed=1) == fa_mlir.attention(EYE, EYE, EYE).tobytes()
    kernel = fa_mlir.compile(EYE, EYE, EYE, dropout=0.1)
    assert (kernel(EYE, EYE, EYE) != kernel(EYE, EYE, EYE)).any()
    assert kernel(EYE, EYE, EYE, dropout=0.5, seed=1).tobytes() == run(seed=1)


def test_the_generator_stays_as_the_manual_defines_it():
    kept = _reference_dropout.is_kept(0.5, 2**40 + 3, 1, 2, np.arange(2)[:, None], np.arange(32))
    assert np.packbits(kept).tobytes().hex() == "d61bcf321e688d49"


@pytest.mark.parametrize("axes", [(2, 3), (1, 3), (0, 3), (1, 2), (0, 1)])
@pytest.mark.parametrize(("chance", "seed"), [(0.1, 0), (0.5, 2**32)])
def test_the_generator_looks_random(axes, chance, seed):
    """Each figure is in standard deviations of a truly random one, or squares of those."""
    size, indices = 512, [1, 2, 3, 4]
    indices[axes[0]], indices[axes[1]] = np.arange(size)[:, None], np.arange(size)
    x = _reference_dropout.is_kept(chance, seed, *indices) - (1 - chance)
    x /= np.sqrt(chance * (1 - chance))
    assert (abs(np.fft.rfft2(x) / size) ** 2).max() < 20
    assert abs((x[1:, 1:] * x[1:, :-1] * x[:-1, 1:] * x[:-1, :-1]).mean() * size) < 4
    for lines in (x, x.T):
        pairs = (lines @ lines.T)[np.triu_indices(size, 1)] / np.sqrt(size)
        assert abs(pairs.std() - 1) < 0.03
        assert abs(pairs).max() < 7


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dropout": 1.5}, ValueError, "'dropout' is 1.5, but must be from 0 to 1"),
        ({"dropout": float("nan")}, ValueError, "'dropout' is nan"),
        ({"dropout": "0.1"}, TypeError, "'dropout' is a str"),
        ({"seed": 2**64}, ValueError, "'seed' is 18446744073709551616"),
        ({"seed": 0.5}, TypeError, "'seed' is a float"),
        ({"seed": np.zeros(2, np.int64)}, TypeError, r"'seed' is i64 of shape \(2,\)"),
        ({"k": EYE.astype(FP8), "v": EYE.astype(FP8)}, NotImplementedError, "has no dropout"),
    ],
)
def test_wrong_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fa_mlir.attention(**{"q": EYE, "k": EYE, "v": EYE, "dropout": 0.5} | options)


def test_what_takes_a_seed_needs_one():
    with pytest.raises(ValueError, match="needs the 'seed' that attention had"):
        fa_mlir.attention_backward(*[EYE] * 5, np.zeros((1, 1, 64), F32), dropout=0.5)
    with pytest.raises(ValueError, match="needs the 'seed' that attention had"):
        testing.reference(EYE, EYE, EYE, dropout=0.5)
    with pytest.raises(ValueError, match="dropout must be from 0 to 1"):
        fa_mlir.compile(EYE, EYE, EYE, dropout=0.5)(EYE, EYE, EYE, dropout=-0.5)
