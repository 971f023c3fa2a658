"""f32 runs on the matrix units, whole or in pieces, and keeps f32's accuracy and range."""

import math

import numpy as np
import pytest

import fa_mlir
import tunings
from batches import sequences, store
from devices import CAUSAL, F32, HOPPER, Hardware, long_loops, normal, random, slow_unless
from differential import check_from_stats
from fa_mlir import masks, testing


@pytest.mark.parametrize(
    ("depth", "v_depth"),
    [(64, 64), (128, 128), *(slow_unless(False, *each) for each in ((1, 1), (52, 96), (128, 24)))],
)
def test_depths(device, depth, v_depth):
    # An RMS error needs more than a few results.
    sizes = {"v_depth": v_depth, "batch": 16 if v_depth == 1 else 1, "heads": 4, "kv_heads": 2}
    for lengths in ((140, 200), (1, 700)):
        inputs = normal(*lengths, depth, dtype=F32, **sizes)
        device.check(*inputs, mask=CAUSAL)


@pytest.mark.parametrize(("depth", "v_depth"), [(256, 256), slow_unless(False, 192, 128)])
def test_deep_heads(hopper, depth, v_depth):
    hopper.check(*normal(70, 100, depth, dtype=F32, v_depth=v_depth), mask=CAUSAL)


def test_depths_past_the_limit_are_told(hopper):
    with pytest.warns(fa_mlir.PerformanceWarning, match="in f32 for depths up to 256"):
        hopper.check(*normal(3, 40, 260, dtype=F32), plan="naive", seed=32)


def test_one_key_gives_its_value_to_the_last_bit(device):
    q, k, v = normal(9, 1, dtype=F32, batch=2)
    v *= np.exp2(np.linspace(-90, 120, 64)).astype(F32)
    v[0, ..., :2] = np.finfo(F32).max, np.finfo(F32).min
    out, _ = device.run(q, k, v)
    np.testing.assert_array_equal(out, v.repeat(9, 1))


def test_infinite_values_keep_their_signs(device):
    q, k, v = normal(9, 2, dtype=F32)
    v[:, 0, :, :2] = math.inf, -math.inf
    out, _ = device.run(q, k, v)
    assert (out[..., :2] == (math.inf, -math.inf)).all()
    assert np.isfinite(out[..., 2:]).all()


def test_an_infinite_key_with_a_negative_query_is_hidden(device):
    q, k, v = normal(9, 40, dtype=F32)
    q[..., 0], k[:, 5, :, 0] = -1, math.inf
    out, _ = device.run(q, k, v)
    rest = (np.delete(x, 5, 1) for x in (k, v))
    np.testing.assert_allclose(out, testing.reference(q, *rest)[0], atol=1e-6)


def test_values_that_do_not_cancel_along_a_long_row(hopper):
    """Tensor cores round their sums towards zero, which would add up."""
    q, k, v = normal(64, 4096, dtype=F32)
    hopper.check(q, k, v + 3, splits=1)


def test_other_features(device):
    batch = sequences([70, 0, 1, 5], [150, 9, 260, 0], dtype=F32)
    options = {"mask": masks.window(40, 0) | masks.prefix(3), "softcap": 3.0, "sinks": random(4)}
    store(batch, "ragged", "ragged").check(device, **options)


@pytest.mark.filterwarnings("ignore:.*no room for tiled gradients")
@pytest.mark.parametrize("depth", [64, slow_unless(False, 128), slow_unless(False, 20)])
def test_gradients(device, depth):
    q, k, v = normal(70, 100, depth, dtype=F32, heads=2)
    device.check_backward(random(*q.shape), q, k, v, mask=CAUSAL)


@pytest.mark.parametrize(("depth", "kv_len"), [(128, 64), slow_unless(False, 256, 9)])
def test_few_queries_round_as_well_as_a_dot_product(hopper, depth, kv_len):
    """On tensor cores the scores of these had twice the error of the yardstick's."""
    q, k, v = normal(1, kv_len, depth, dtype=F32, batch=16, heads=4, kv_heads=2)
    hopper.check(q, k, v, plan="naive")


@pytest.mark.gpu
def test_scores_are_not_rounded_towards_zero():
    """With one key the LSE is the score. The emulator rounds such sums to the nearest."""
    q, k, v = map(abs, normal(500, 1, 256, dtype=F32))
    _, lse = Hardware().run(q, k, v)
    assert abs(np.mean(lse / testing.reference(q, k, v)[1] - 1)) < 1.5e-7


def test_gradients_of_few_queries(hopper):
    q, k, v = normal(1, 64, 128, dtype=F32, batch=16, heads=4, kv_heads=2)
    hopper.check_backward(random(*q.shape), q, k, v)


@pytest.mark.slow
@pytest.mark.parametrize(("q_len", "kv_len", "heads"), [(16, 2**17, 1), (2**15, 16, 4)])
def test_gradients_that_are_long_sums(device, q_len, kv_len, heads):
    """Summed in one launch, they round too often."""
    q, k, v = normal(q_len, kv_len, 16, dtype=F32, heads=heads)
    with long_loops(device):
        device.check_backward(random(*q.shape), q, k, v)


def test_parts_of_a_sum_may_have_no_steps(hopper):
    """The host counts them by the room for keys."""
    q, k, v = normal(20, 140_000, 6, dtype=F32, batch=2)
    hopper.check_backward(random(*q.shape), q, k, v, kv_lengths=np.int32([130, 0]))


def test_both_passes_agree_on_huge_scores(hopper):
    """A last bit of such a score is a factor of e^64 in its weight."""
    q, k, v = normal(70, 100, dtype=F32)
    check_from_stats(hopper, random(*q.shape), q, k, v, scale=1e8)


def test_the_backward_pass_has_tiled_plans():
    q, k, v = normal(0, 0, 128, dtype=F32)
    loops = tunings.Backward(HOPPER, q, k, v).find_schedules()
    assert {name for name, _ in loops} == {"dq", "dk", "dv"}
