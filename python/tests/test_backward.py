"""The gradients of Q, K and V, against float64 and on inputs that have broken other kernels."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import corrupt, sequences, store, uneven
from devices import BF16, CAUSAL, F16, F32, FP8, Cpu, normal, random, slow_unless
from fa_mlir import masks, ops, testing
from gradients import (
    E0,
    E1,
    LOWEST,
    check,
    check_poisoned,
    expect,
    gradients,
    like_output,
    pair,
    rows,
)

PAIR = rows(E1), rows(E0 / 2, -E0 / 2), rows(E0 / 2, E0 / 2)


@pytest.mark.parametrize(
    "hidden",
    [
        {"mask": masks.function(lambda b, h, i, j: i == 1)},
        {"bias": np.array([[-math.inf], [0]], F32)},
    ],
    ids=["mask", "bias"],
)
def test_a_query_that_sees_nothing(any_target, hidden):
    _, _, k, v = pair()
    found = gradients(any_target, rows(E0, E0), rows(E0, E0), k, v, **hidden)
    expect(found, rows(0 * E1, E1), *PAIR[1:])


def test_padding_that_scores_above_the_lse(any_target):
    k, v = rows(*[-8 * E0] * 65), rows(*[E0] * 65)
    expect(gradients(any_target, rows(E0), rows(16 * E0), k, v), rows(0 * E0), 0 * k, v / 65)


@pytest.mark.parametrize(
    ("size", "options"), [(4096, {}), (0, {"bias": np.full((1, 1), LOWEST)})], ids=["q", "bias"]
)
def test_an_lse_too_large_for_its_sum(any_target, size, options):
    q, k, v = rows(size * E0), rows(*[4096 * E0] * 4), rows(*[E0] * 4)
    expect(gradients(any_target, rows(E0), q, k, v, **options), 0 * q, 0 * k, v / 4)


def test_slopes_past_the_range_of_f16(any_target):
    d_out, q, k, v = pair()
    found = gradients(any_target, d_out * F16(32768), q / 1024, k / 1024, v * 16)
    expect(found, PAIR[0] * 512, PAIR[1] * 512, PAIR[2] * F16(32768))


def test_slopes_below_the_range_of_f16(any_target):
    d_out, q, k, v = pair()
    found = gradients(any_target, d_out / 16384, q * 16384, k * 16384, v / 16384)
    expect(found, *(x.astype(float) / 16384 for x in PAIR))


def test_a_group_of_heads_adds_up(any_target):
    d_out, q, k, v = pair(heads=6, kv_heads=2)
    dv = gradients(any_target, d_out * np.arange(1, 7, dtype=F16)[:, None], q, k, v)[2]
    expect([dv], rows(E0, E0, heads=2) * np.array([[3], [7.5]]))


def test_a_sink(any_target):
    found = gradients(any_target, rows(E0), rows(E0), rows(E1), rows(E0), sinks=np.zeros(1, F32))
    expect(found, rows(E1 / 4), rows(E0 / 4), rows(E0 / 2))


def test_the_lse_as_the_loss(any_target):
    arrays = rows(0 * E0), rows(E0), rows(E1, 3 * E1), rows(E0, E1)
    found = gradients(any_target, *arrays, d_lse=np.ones((1, 1, 1), F32))
    expect(found, rows(2 * E1), rows(E0 / 2, E0 / 2), rows(0 * E0, 0 * E0))


def test_tokens_that_nothing_uses_get_zero(any_target):
    q, k, v = (x[0] for x in normal(11, 23, 32))
    q[8:], k[20:], v[20:] = math.nan, math.nan, math.nan
    offsets = {"q_offsets": np.array([0, 0, 8, 8]), "kv_offsets": np.array([0, 5, 13, 20])}
    dq, dk, dv = check(any_target, q, k, v, **offsets)
    for unused in (dq[8:], dk[:5], dk[13:], dv[:5], dv[13:]):
        assert not unused.astype(F32).any()


@pytest.mark.parametrize(("q_len", "kv_len"), [(0, 5), (5, 0), (0, 0)])
def test_no_pairs(any_target, q_len, kv_len):
    assert not any(x.astype(F32).any() for x in check(any_target, *normal(q_len, kv_len, 32)))


def test_the_same_bits_on_any_schedule_and_strides(device):
    q, k, v = normal(64, 300, 32, heads=8)
    d_out = like_output(q, v)
    head_major = d_out.swapaxes(1, 2).copy().swapaxes(1, 2)
    results = [
        device.check_backward(each, q, k, v, seed=seed)
        for seed, each in enumerate((d_out, d_out, head_major))
    ]
    assert len({b"".join(x.tobytes() for x in each) for each in results}) == 1


@pytest.mark.parametrize(
    ("depth", "v_depth", "dtype"),
    [
        (64, 64, BF16),
        slow_unless(False, 128, 128, BF16),
        slow_unless(False, 72, 40, BF16),
        slow_unless(False, 192, 128, BF16),
        slow_unless(False, 256, 256, BF16),
        (20, 36, F32),
    ],
)
def test_types_and_depths(any_target, depth, v_depth, dtype):
    inputs = normal(150, 170, depth, v_depth=v_depth, dtype=dtype, heads=2)
    check(any_target, *inputs, mask=CAUSAL, d_lse=random(1, 2, 150))


@pytest.mark.parametrize(
    ("q_form", "kv_form"),
    [("padded", "left-padded"), slow_unless(False, "ragged", "padded"), ("dense", "ragged")],
)
def test_storage_forms(any_target, q_form, kv_form):
    stored = uneven(q_form, kv_form)
    check(any_target, *stored.operands, **stored.indices, mask=masks.window(90, 3))


def test_wrong_indices_stay_inside_the_tensors(device):
    stored = store(sequences([70, 0, 5], [20, 9, 140], depth=32), "padded", "left-padded", fill=1)
    q, k, v = stored.operands
    lse = np.zeros((3, 4, q.shape[1]), F32)
    for seed in range(4):
        indices = corrupt(stored, seed).indices
        found = device.backward(q, q, k / 8, v, q, lse, **indices, check=False)
        assert all(np.isfinite(x).all() for x in found)


def test_tiles_in_a_gap_of_the_mask_are_skipped(device):
    """The gap is whole tiles on every target. Rows that met its NaN would get other bits."""
    q, k, v = normal(800, 800, 32, heads=2, kv_heads=1)
    d_out, is_gap = like_output(q, v), np.arange(800) // 384 == 1
    options = {"mask": masks.documents(device.upload(is_gap.astype(np.int32)))}
    out, lse = testing.reference(q, k, v, **options)
    arrays = d_out, q, k, v, out.astype(F16), lse.astype(F32)
    clean = device.backward(*arrays, **options)
    accuracies = testing.GradientChecker(d_out, q, k, v, **options).measure(*clean)
    assert all(each.ok for each in accuracies.values())
    for x in (d_out, q, k, v):
        x[:, is_gap] = np.nan
    for x, y in zip(device.backward(*arrays, **options), clean, strict=True):
        assert x[:, ~is_gap].tobytes() == y[:, ~is_gap].tobytes()


def test_every_modifier_together(any_target):
    table = any_target.upload(random(4, 9))
    check(
        any_target,
        *normal(70, 150, 32, batch=2, heads=4, kv_heads=2),
        mask=masks.documents(any_target.upload(np.arange(150) // 47)),
        align="top_left",
        scale=-0.3,
        softcap=5.0,
        bias=random(4, 70, 150),
        alibi_slopes=abs(random(4)) / 16,
        sinks=random(4),
        score_mod=lambda s, b, h, i, j: s * table[h, abs(i - j) % 9] + ops.sin(s),
        grad_dtype=F32,
    )


FUNCTIONS = {
    "arithmetic": lambda s: (s * s - 3) / (2 + s * s) - 1 / (4 + abs(s)) + s % 100,
    "exponentials": lambda s: ops.exp(s / 4) - ops.exp2(-s / 3) + ops.tanh(s) * ops.erf(s),
    "logarithms": lambda s: ops.log(1 + s * s) + ops.log2(3 + ops.cos(s)) + ops.sin(s),
    "roots": lambda s: ops.sqrt(1 + s * s) + ops.rsqrt(2 + s * s) + (1 + abs(s)) ** 0.7 + s**2,
    "extremes": lambda s: ops.clip(s, -0.5, 0.7) + ops.maximum(s, s) + ops.minimum(s, -s),
    "steps": lambda s: ops.floor(s / 50) + ops.to_int(s / 50) * 0.1 + 2.0 ** (s / 2),
    "a branch that is not taken": lambda s: ops.where(s > 1, ops.sqrt(s), s),
    "a clamp at a pole": lambda s: s + ops.sqrt(ops.maximum(s - 20, 0)),
    "a constant": lambda s: 1.5,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_of_score_functions(name):
    function = FUNCTIONS[name]
    check(Cpu(), *normal(9, 40, 8, dtype=F32), score_mod=lambda s, b, h, i, j: function(s))


@pytest.mark.parametrize(
    "cap", [{"softcap": 1.0}, {"score_mod": lambda s, b, h, i, j: ops.tanh(s)}], ids=["cap", "tanh"]
)
def test_a_tanh_that_rounds_to_one(any_target, cap):
    d_out, q, k, v = pair()
    dq = gradients(any_target, d_out, q, k + rows(12 * E0), v, grad_dtype=F32, **cap)[0]
    expect([dq[..., 1]], np.array(1 / math.cosh(12) ** 2))


def test_a_hidden_pair_may_score_nan(any_target):
    def score_mod(s, b, h, i, j):
        return s * ops.sqrt(i - j + 0.5) / 4

    check(any_target, *normal(40, 40, 32), mask=CAUSAL, score_mod=score_mod)


@pytest.mark.parametrize(
    ("dtype", "size", "stats"),
    [
        (F16, 1, False),
        slow_unless(False, BF16, 2**14, False),
        slow_unless(False, BF16, 2**14, True),
    ],
)
def test_hidden_rows_may_hold_nan(any_target, dtype, size, stats):
    """They share their tiles with rows that count."""

    def poison(d_out, q, k):
        d_out[:, 3, 0, 1], q[:, 70, 1, 2] = -math.inf, math.nan
        k[:, 5, 0, 3], k[:, 72, 0, 4] = -math.nan, math.inf

    q, k, v = normal(75, 80, 32, dtype=dtype, heads=2, kv_heads=1)
    mask = masks.function(lambda b, h, i, j: (i % 67 != 3) & (j % 67 != 5))
    inputs = q * dtype(size), k * dtype(size), v
    check_poisoned(any_target, inputs, poison, stats=stats, mask=mask, align="top_left")


@pytest.mark.parametrize(
    ("q_form", "kv_form"), [("ragged", "ragged"), slow_unless(False, "padded", "left-padded")]
)
def test_a_hidden_key_in_any_storage(any_target, q_form, kv_form):
    arrays = sequences([5, 0, 30], [20, 9, 40], depth=32)
    clean = store(arrays, q_form, kv_form)
    for _, k, _ in arrays:
        k[-1] = math.nan
    poisoned = store(arrays, q_form, kv_form).operands[1]
    options = {"mask": CAUSAL, "align": "top_left", **clean.indices}
    check_poisoned(any_target, clean.operands, lambda _, q, k: np.copyto(k, poisoned), **options)


def test_nan_reaches_only_the_keys_that_its_query_sees(any_target):
    def poison(d_out, q, k):
        d_out[:, 20] = math.nan

    later = np.s_[:, 21:]
    inputs, compared = normal(40, 40, 32), (np.s_[:, np.arange(40) != 20], later, later)
    dq, dk, dv = check_poisoned(any_target, inputs, poison, compared, mask=CAUSAL)
    assert all(np.isnan(x.astype(F32)).all() for x in (dq[:, 20], dk[:, :21], dv[:, :21]))


@pytest.mark.parametrize("offset", [0, 300])
def test_a_shard_of_the_keys(any_target, offset):
    """With the O and LSE over all keys, the shards' gradients are parts of the whole."""
    q, k, v = normal(40, 100, 32, dtype=F16)
    d_out, options = like_output(q, v), {"scale": 0.2, "bias": np.full((1, 1), offset, F32)}
    out, lse = testing.reference(q, k, v, **options)
    saved = out.astype(F16), lse.astype(F32)
    shards = [
        any_target.backward(d_out, q, k[:, run], v[:, run], *saved, **options)
        for run in (slice(30), slice(30, None))
    ]
    dqs, dks, dvs = zip(*shards, strict=True)
    whole = (dqs[0].astype(F32) + dqs[1]).astype(F16), np.hstack(dks), np.hstack(dvs)
    accuracies = testing.GradientChecker(d_out, q, k, v, **options).measure(*whole)
    assert all(each.ok for each in accuracies.values()), accuracies


def test_after_the_forward_kernel(any_target):
    q, k, v = normal(150, 170, heads=2)
    d_out, d_lse = like_output(q, v), random(1, 2, 150)
    saved = any_target.check(q, k, v, mask=CAUSAL)
    found = any_target.backward(d_out, q, k, v, *saved, mask=CAUSAL, d_lse=d_lse)
    accuracies = testing.GradientChecker(d_out, q, k, v, mask=CAUSAL, d_lse=d_lse).measure(*found)
    assert all(each.ok for each in accuracies.values()), accuracies


@pytest.mark.filterwarnings("error::fa_mlir.PerformanceWarning")
def test_unaligned_arrays_are_copied(device):
    q, k, v = normal(9, 20, 40, kv_heads=3, heads=3)
    check(device, q[..., 1:33], k[..., :32], v)


def test_the_reference_agrees_with_differences():
    inputs = [x.astype(float) for x in normal(5, 7, 4, dtype=F32, heads=4, kv_heads=2)]
    d_out, d_lse = random(1, 5, 4, 4), random(1, 4, 5)
    options = {"mask": CAUSAL, "softcap": 2.0, "sinks": random(4), "bias": random(5, 7)}

    def loss(*operands):
        out, lse = testing.reference(*operands, **options)
        return (out * d_out).sum() + (lse * d_lse).sum()

    for function in FUNCTIONS.values():
        options["score_mod"] = (lambda f: lambda s, b, h, i, j: f(s))(function)
        expected = testing.GradientChecker(d_out, *inputs, d_lse=d_lse, **options).expected
        steps = [random(index + 1, *x.shape)[0] * 1e-6 for index, x in enumerate(inputs)]
        change = loss(*map(np.add, inputs, steps)) - loss(*map(np.subtract, inputs, steps))
        assert change / 2 == pytest.approx(sum(map(np.vdot, expected, steps)), rel=1e-5, abs=0)


def test_the_rule_fails_wrong_gradients():
    q, k, v = normal(20, 30)
    checker = testing.GradientChecker(like_output(q, v), q, k, v)
    for gain, ok in ((1, True), (1.02, False)):
        accuracies = checker.measure(*((x * gain).astype(BF16) for x in checker.expected))
        assert [each.ok for each in accuracies.values()] == [ok] * 3


Q, K, V = normal(3, 5, 8)
GOOD = {"d_out": Q, "q": Q, "k": K, "v": V, "out": Q, "lse": np.zeros((1, 1, 3), F32)}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"page_table": np.zeros((1, 1), int)}, NotImplementedError, "pages have no gradients"),
        ({"k": K.astype(FP8)}, NotImplementedError, "'k' is f8E4M3FN, which has no gradients"),
        ({"d_out": Q.astype(F32)}, TypeError, "'d_out' is f32, but must be bf16"),
        ({"d_out": Q[:, :2]}, ValueError, r"'d_out' has shape \(1, 2, 1, 8\)"),
        ({"d_lse": np.zeros((1, 3), F32)}, ValueError, r"'d_lse' has shape \(1, 3\)"),
        ({"lse": None}, TypeError, "'lse' is a NoneType"),
        ({"dq": Q.astype(F32), "dv": V.copy()}, TypeError, "'dv' is bf16, but must be f32"),
        ({"dk": V}, ValueError, "'dk'.*'v'|'v'.*'dk'"),
    ],
)
def test_wrong_arguments(change, error, message):
    with pytest.raises(error, match=message):
        fa_mlir.attention_backward(**GOOD | change)
