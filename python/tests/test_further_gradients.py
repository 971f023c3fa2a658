"""The gradients of the bias, the slopes, the sinks and what a score function reads."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import uneven
from devices import BF16, CAUSAL, F16, F32, normal, random, slow_unless
from fa_mlir import masks, ops, scores, testing
from gradients import E0, E1, check, expect, gradients, like_output, pair, rows


def test_a_bias_of_zeros(any_target):
    bias = np.zeros((1, 2), F32)
    expect(gradients(any_target, *pair(), bias=bias, wrt=[bias])[3:], np.array([[0.5, -0.5]]))


def test_a_sink(any_target):
    sinks, arrays = np.zeros(1, F32), (rows(E0), rows(E0), rows(E1), rows(E0))
    expect(gradients(any_target, *arrays, sinks=sinks, wrt=[sinks])[3:], np.array([-0.25]))


def test_a_bias_that_broadcasts_in_each_way(any_target):
    """One kernel serves all of them."""
    inputs = normal(140, 70, 32, batch=2, heads=2)
    for shape in [(2, 2, 140, 70), (1, 2, 140, 70), (2, 1, 1, 70), (1, 2, 140, 1), (1, 1, 1, 1)]:
        bias = random(*shape, dtype=BF16)
        check(any_target, *inputs, mask=CAUSAL, bias=bias, wrt=[bias], d_lse=random(2, 2, 140))


@pytest.mark.parametrize(
    ("q_form", "kv_form"), [("ragged", "ragged"), slow_unless(False, "padded", "left-padded")]
)
def test_all_of_them_on_uneven_sequences(any_target, q_form, kv_form):
    stored = uneven(q_form, kv_form)
    q = stored.operands[0]
    heads = q.shape[-2]
    table = any_target.upload(random(heads, 41))
    operands = {"alibi_slopes": abs(random(heads)) / 16, "sinks": random(heads, dtype=F16)}
    options = stored.indices | operands | {"score_mod": scores.relative_position(table)}
    options["d_lse"] = random(*q.shape[:-3], heads, q.shape[-3])
    wrt = [table, *operands.values()]
    check(any_target, *stored.operands, mask=masks.window(90, 3), softcap=4.0, wrt=wrt, **options)


READS = {
    "one number": ((), lambda x, s, b, h, i, j: s * x[()]),
    "by head": ((2,), lambda x, s, b, h, i, j: ops.tanh(s / (2 + x[h] ** 2))),
    "by pair": ((2, 40, 100), lambda x, s, b, h, i, j: s + x[h, i - 30, j]),
    "twice": ((100, 100), lambda x, s, b, h, i, j: s + x[i, j] * x[j, i]),
    "in one lane": ((2000,), lambda x, s, b, h, i, j: s + x[(i + j) % 31 * 64]),
    "past its ends": ((7,), lambda x, s, b, h, i, j: s + x[j - i + 3]),
    "in one branch": ((100,), lambda x, s, b, h, i, j: ops.where(i % 2 == 0, s * x[j], s)),
}


@pytest.mark.parametrize(
    "name", [slow_unless(name in ("twice", "in one lane"), name) for name in READS]
)
def test_reads(any_target, name):
    shape, read = READS[name]
    x = any_target.upload(np.array(random(*shape)))
    inputs = normal(70, 100, 32, batch=2, heads=2, dtype=F16)
    check(any_target, *inputs, score_mod=lambda s, b, h, i, j: read(x, s, b, h, i, j), wrt=[x])


def test_the_same_bits_whatever_the_order_of_the_blocks(device):
    table, inputs = device.upload(random(9)), normal(150, 70, 32, batch=2, heads=3)
    options = {"score_mod": scores.relative_position(table), "wrt": [table]}
    assert (
        len({check(device, *inputs, seed=seed, **options)[3].tobytes() for seed in range(3)}) == 1
    )


@pytest.mark.parametrize(("q_len", "kv_len"), [(5, 0), (0, 5), (0, 0)])
def test_no_pairs(any_target, q_len, kv_len):
    """With no keys, the LSE is the sink."""
    operands = {"bias": random(2, 1, 1), "sinks": random(2)}
    options = operands | {"d_lse": np.ones((1, 2, q_len), F32), "wrt": [*operands.values()]}
    found = check(any_target, *normal(q_len, kv_len, 32, heads=2), **options)
    expect(found[3:], np.zeros((2, 1, 1)), np.full(2, q_len))


def test_a_hidden_pair_adds_nothing(any_target):
    bias = np.where(np.tri(20, dtype=bool), random(20, 20), math.nan)
    found = check(any_target, *normal(20, 20, 32), mask=CAUSAL, bias=bias, wrt=[bias])[3]
    assert not np.triu(found, 1).any()


def test_they_are_allocated_in_the_order_of_wrt():
    q, k, v = normal(5, 7, 8, heads=2, dtype=F32)
    table, sinks = random(3).astype(float), random(2, dtype=BF16)
    options = {"score_mod": scores.relative_position(table), "sinks": sinks}
    saved = fa_mlir.attention(q, k, v, return_lse=True, **options)
    found = fa_mlir.attention_backward(q, q, k, v, *saved, wrt=(table, sinks), **options)
    assert [(x.shape, x.dtype) for x in found[3:]] == [((3,), F32), ((2,), BF16)]
    accuracies = testing.GradientChecker(q, q, k, v, wrt=(table, sinks), **options).measure(*found)
    assert all(each.ok for each in accuracies.values()), accuracies


def test_the_reference_agrees_with_differences():
    inputs = [x.astype(float) for x in normal(5, 7, 4, dtype=F32, batch=2, heads=4, kv_heads=2)]
    d_out, d_lse = random(2, 5, 4, 4), random(2, 4, 5)
    # The reference reads these as float32, which holds each with its step.
    wrt = [np.round(random(*shape) * 8) / 8 for shape in ((4, 1, 7), (2, 4), (4,), (4, 9))]

    def describe(bias, slopes, sinks, table):
        def score_mod(s, b, h, i, j):
            return s * table[h, abs(i - j)] + ops.sin(table[0, j] + s)

        operands = {"bias": bias, "alibi_slopes": slopes, "sinks": sinks, "score_mod": score_mod}
        return operands | {"q_lengths": np.array([5, 3]), "dropout": 0.3, "seed": 1}

    def loss(index, step):
        changed = [x + step if place == index else x for place, x in enumerate(wrt)]
        out, lse = testing.reference(*inputs, **describe(*changed))
        return (out * d_out).sum() + (lse * d_lse).sum()

    checker = testing.GradientChecker(d_out, *inputs, d_lse=d_lse, wrt=wrt, **describe(*wrt))
    for index, expected in enumerate(checker.expected[3:]):
        step = np.sign(random(3, *expected.shape)[0]) * F32(2**-14)
        change = (loss(index, step) - loss(index, -step)) / 2
        assert change == pytest.approx(np.vdot(expected, step), rel=1e-4, abs=0)


def test_the_rule_fails_a_wrong_one():
    (q, k, v), bias = normal(20, 30), random(30)
    checker = testing.GradientChecker(like_output(q, v), q, k, v, bias=bias, wrt=[bias])
    *others, right = checker.expected
    assert checker.measure(*others, right)["d_wrt[0]"].ok
    assert not checker.measure(*others, right * 1.02)["d_wrt[0]"].ok


BIAS, COUNTS = np.zeros((3, 5), F32), np.zeros(5, np.int32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bias": BIAS, "wrt": [BIAS.copy()]}, ValueError, r"'wrt\[0\]' is none of"),
        ({"bias": BIAS, "wrt": BIAS}, TypeError, "must be a list or a tuple"),
        ({"bias": BIAS, "wrt": [BIAS, BIAS]}, ValueError, "has an array twice"),
        ({"bias": BIAS, "wrt": [BIAS], "d_wrt": [BIAS[:1].copy()]}, ValueError, "has shape"),
        ({"bias": BIAS, "wrt": [BIAS], "d_wrt": [BIAS]}, ValueError, "overlaps"),
        (
            {"bias": BIAS, "score_mod": lambda s, b, h, i, j: s * BIAS[i, j], "wrt": [BIAS]},
            ValueError,
            "has several roles",
        ),
        (
            {"score_mod": lambda s, b, h, i, j: s + COUNTS[j], "wrt": [COUNTS]},
            TypeError,
            "i32, which has no gradient",
        ),
    ],
)
def test_wrong_arguments(options, error, message):
    q, k, v = normal(3, 5, 8)
    with pytest.raises(error, match=message):
        fa_mlir.attention_backward(q, q, k, v, q, np.zeros((1, 1, 3), F32), **options)


@pytest.mark.slow
def test_in_f32(any_target):
    operands = {"bias": random(2, 1, 40), "alibi_slopes": abs(random(2)), "sinks": random(2)}
    check(any_target, *normal(30, 40, 8, heads=2, dtype=F32), wrt=[*operands.values()], **operands)
