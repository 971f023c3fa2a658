"""NVIDIA's and AMD's blocks add up dQ in a fixed order, in the loop of dK and dV."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import sequences, store
from devices import AMD, BF16, BLACKWELL, CAUSAL, F32, HOPPER, normal, random, slow_unless
from fa_mlir import masks, testing
from gradients import E0, E1, LOWEST, check, check_poisoned, gradients, like_output, rows


def find_plan(target, q, k, v, **options):
    """Returns the plan that `target` has for a call, which an empty workspace gives away."""
    lse = np.zeros((*q.shape[:-3], q.shape[-2], q.shape[-3]), F32)
    out = like_output(q, v)
    with pytest.raises(ValueError, match="'workspace' has 0 bytes") as error:
        fa_mlir.attention_backward(
            out, q, k, v, out, lse, target=target, workspace=np.zeros(0, np.uint8), **options
        )
    return str(error.value).split("'")[3]


@pytest.mark.parametrize(
    ("target", "q_len", "depth", "dtype", "plan"),
    [
        (HOPPER, 32, 128, BF16, "relay"),
        (HOPPER, 31, 128, BF16, "tiled"),
        (HOPPER, 200, 128, np.float16, "tiled"),
        (HOPPER, 200, 136, BF16, "tiled"),
        *(
            (target, 200, depth, BF16, "relay")
            for target in (BLACKWELL, *AMD)
            for depth in (64, 128)
        ),
    ],
)
def test_which_calls_it_serves(target, q_len, depth, dtype, plan):
    assert find_plan(target, *normal(q_len, 50, depth, dtype=dtype)) == plan


@pytest.mark.parametrize(
    ("depth", "v_depth", "options"),
    [
        (128, 128, {}),
        (80, 40, {}),
        slow_unless(False, 64, 128, {}),
        slow_unless(False, 24, 24, {}),
        # With a function the steps are short, and the groups share out a part's columns.
        (64, 64, {"softcap": 3.0}),
        slow_unless(False, 32, 32, {"dropout": 0.3, "dropout_seed": 5}),
        slow_unless(False, 16, 16, {"alibi_slopes": np.full(2, 0.1, F32)}),
    ],
)
def test_depths(relaying, depth, v_depth, options):
    check(relaying, *normal(200, 300, depth, v_depth=v_depth, heads=2), **options)


@pytest.mark.parametrize("depth", [slow_unless(d == 24, d) for d in (8, 24, 40, 72, 104, 120)])
def test_padded_depths_where_both_factors_are_gathered(relaying, depth):
    lengths = {"q_lengths": np.array([62], np.int32), "kv_lengths": np.array([5], np.int32)}
    q, k, v = normal(66, 9, depth)
    assert find_plan(relaying.target, q, k, v, **lengths) == "relay"
    check(relaying, q, k, v, **lengths)


def in_blocks(kept):
    def build(upload):
        table = upload(np.array(kept, bool))
        return masks.function(lambda b, h, i, j: table[i // 128, j // 128])

    return build


MASKS = {
    "window": lambda _: masks.window(140, 30),
    "later keys": lambda _: masks.function(lambda b, h, i, j: j >= i),
    "documents": lambda upload: CAUSAL & masks.documents(upload(np.arange(512) // 170)),
    # Peers with no step, peers that end early, and queries that nobody visits.
    "gaps": in_blocks([[1, 0, 0, 1], [0, 0, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]]),
}


@pytest.mark.parametrize("name", [slow_unless(name != "later keys", name) for name in MASKS])
def test_peers_that_leave_sums_out(relaying, name):
    q, k, v = normal(512, 512, 32, heads=2, kv_heads=1)
    check(relaying, q, k, v, mask=MASKS[name](relaying.upload))


def test_peers_that_rise_from_the_diagonal(relaying):
    """All heads but the last 256 tiles' do. Some of the tiles here are past their keys."""
    q, k, v = normal(260, 1024, 16, batch=2, heads=18, kv_heads=18)
    lengths = np.array([300, 100], np.int32)
    check(relaying, q, k, v, mask=CAUSAL, kv_lengths=lengths)


def test_ragged_sequences(relaying):
    stored = store(
        sequences([260, 0, 70, 130], [300, 9, 0, 140], depth=32, dtype=BF16), "ragged", "ragged"
    )
    assert find_plan(relaying.target, *stored.operands, **stored.indices) == "relay"
    check(relaying, *stored.operands, **stored.indices, mask=masks.window(200, 3))


@pytest.mark.parametrize("target", [HOPPER, BLACKWELL, AMD[0]])
def test_the_same_bits_however_many_blocks_run(target):
    q, k, v = normal(130, 600, 32, heads=2)
    out, lse = testing.reference(q, k, v)
    arrays = like_output(q, v), q, k, v, out.astype(BF16), lse.astype(F32)
    results = {
        fa_mlir.attention_backward(
            *arrays, grad_dtype=F32, target=target, emulator=fa_mlir.Emulator(seed, processors)
        )[0].tobytes()
        for seed, processors in enumerate((1, 2, 5, 5))
    }
    assert len(results) == 1


def repeat(vector, count):
    return rows(*[vector] * count, dtype=BF16)


def test_spare_keys_that_score_above_the_lse(relaying):
    inputs = repeat(E0, 64), repeat(16 * E0, 64), repeat(-8 * E0, 64), repeat(E0, 64)
    dq, dk, dv = gradients(relaying, *inputs)
    assert not dq.astype(F32).any()
    assert not dk.astype(F32).any()
    np.testing.assert_array_equal(dv, inputs[3])


def test_a_large_lse_beside_small_ones(relaying):
    """Only its own tile of queries has origins, and the first row of that has an LSE of 0."""
    bias = np.full((300, 1), -math.log(4), F32)
    bias[140] = LOWEST
    k = rows(E1, -E1, E1, -E1, dtype=BF16)
    dq, _, dv = gradients(relaying, repeat(E0, 300), repeat(E0, 300), k, repeat(E0, 4), bias=bias)
    assert not dq.astype(F32).any()
    np.testing.assert_array_equal(dv, repeat(75 * E0, 4))


def test_hidden_rows_may_hold_nan(relaying):
    def poison(d_out, q, k):
        d_out[:, 3, 0, 1], k[:, 139, 0, 3] = math.inf, math.nan

    mask = masks.function(lambda b, h, i, j: (i != 3) & (j != 139))
    check_poisoned(relaying, normal(150, 140, 32), poison, mask=mask, align="top_left")


def test_with_further_gradients_in_the_same_workspace(relaying):
    bias = random(1, 200)
    check(relaying, *normal(130, 200, 32), bias=bias, wrt=[bias])
