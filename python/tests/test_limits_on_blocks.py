"""`max_sms` and `splits` in the kernels that have no persistent blocks to limit."""

import numpy as np
import pytest

import fa_mlir
from batches import sequences, store
from devices import CAUSAL, F32, HOPPER, NAIVE, normal, ramp, random, split_schedule


@pytest.mark.parametrize("splits", [1, 2])
def test_decode_in_parts_gives_the_same_bits(device, splits):
    inputs = normal(2, 300, batch=3, heads=4, kv_heads=2)
    options = {"mask": CAUSAL, "splits": splits, "schedule": split_schedule("cluster")}
    whole, _ = device.check(*inputs, **options)
    assert np.array_equal(device.run(*inputs, **options, max_sms=3)[0], whole)


def test_few_blocks_share_a_ragged_batch_on_pages(device):
    stored = store(sequences((150, 1, 140), (200, 90, 140)), "ragged", "paged")
    stored.check(device, mask=CAUSAL, max_sms=2, splits=1)


def test_splits_that_no_cluster_has_room_for(hopper):
    inputs = normal(1, 600, heads=2)
    hopper.check(*inputs, splits=3, max_sms=2, plan="workspace")
    with pytest.raises(ValueError, match=r"clusters of 3 blocks, .* only 2 .*raise max_sms"):
        hopper.run(*inputs, splits=3, max_sms=2, schedule=split_schedule("cluster"))


def test_the_naive_kernel_splits_its_keys(device):
    inputs = normal(5, 700, 24, dtype=F32, batch=2, heads=4, kv_heads=2)
    device.check(*inputs, mask=CAUSAL, sinks=random(4), splits=7, schedule=NAIVE, plan="naive")


def test_a_forced_naive_schedule_takes_splits():
    inputs = ramp(1, 300)
    kernel = fa_mlir.compile(*inputs, splits=3, schedule=NAIVE, target=HOPPER)
    assert kernel.workspace_size(*inputs) >= 3 * 4 * 65
    assert (kernel(*inputs) == 150.5).all()
