"""The schedules of `apple-m1` and `apple-m5` in the emulator, against the float64 reference."""

import math

import numpy as np
import pytest

import fa_mlir
import mac
from batches import partial_results, sequences, store
from devices import BF16, CAUSAL, F16, F32, FP8, lockstep, normal, random, slow_unless
from fa_mlir import _metal, masks, testing

ROWS = {"apple-m1": 8, "apple-m5": 16}


def tile(device, groups=4, matrices=1, **fields):
    """Returns a schedule in which each simdgroup has that many matrices of rows."""
    queries = groups * matrices * ROWS[device.target]
    usual = {"keys": 32, "stages": 1, "overlap": False, "turns": False, "rescale_threshold": 8}
    return lockstep(queries=queries, groups=groups, **usual | fields)


@pytest.mark.parametrize(
    ("fields", "depth", "dtype"),
    [
        slow_unless(True, {}, 64, BF16, id="default"),
        slow_unless(False, {"stages": 2, "overlap": True}, 64, F16, id="overlap"),
        slow_unless(False, {"stages": 2, "rescale_threshold": 0}, 72, F16, id="two stages"),
        slow_unless(False, {"stages": 3, "overlap": True}, 32, F16, id="three stages"),
        slow_unless(True, {"groups": 3, "matrices": 2, "keys": 48}, 24, F16, id="odd"),
        slow_unless(False, {"groups": 1, "keys": 16, "heads": 2}, 80, BF16, id="one simdgroup"),
        slow_unless(False, {"groups": 16, "keys": 64}, 48, F16, id="16 simdgroups"),
    ],
)
def test_each_schedule(apple, fields, depth, dtype):
    # One threadgroup, so that it reuses its buffers for many tiles, and meets empty key loops.
    for seed, (q_len, kv_len) in enumerate([(200, 70), (50, 150)]):
        inputs = normal(q_len, kv_len, depth, heads=2, dtype=dtype)
        apple.check(*inputs, mask=CAUSAL, schedule=tile(apple, **fields), max_sms=1, seed=seed)


@pytest.mark.slow
@pytest.mark.parametrize("depth", range(16, 257, 16))
def test_every_depth_has_tiled_kernels(apple, depth):
    dtype = F16 if depth % 32 else BF16
    apple.check(*normal(70, 70, depth, dtype=dtype), mask=CAUSAL, plan="tiled")
    apple.check(*normal(1, 300, depth, dtype=dtype, heads=4), plan="workspace")


def test_the_last_trip_loads_nothing_by_what_follows_a_list_of_tiles(apple):
    # Three groups share a tile unevenly, so that LLVM cannot sink the loads to their stores.
    mask, schedule = masks.dense(np.arange(100) < 40), tile(apple, groups=3, stages=2)
    apple.check(*normal(5, 100, dtype=F16), mask=mask, schedule=schedule, kv_lengths=np.int32([28]))


def test_decode_splits_its_keys(apple):
    apple.check(*normal(2, 400, 32, heads=3), mask=CAUSAL, plan="workspace", out_dtype=F32)


@pytest.mark.slow
@pytest.mark.parametrize("rise", [7.9, 8.1])
def test_maxima_that_rise_around_the_threshold(apple, rise):
    q, k, v = normal(64, 320, dtype=F16)
    q[:], q[..., 0] = q / 64, 8 * math.log(2)
    k[..., 0] = (np.arange(320) // 32 * rise)[:, None]
    apple.check(q, k, v, schedule=tile(apple))


@pytest.mark.parametrize("kv_form", [slow_unless(False, "ragged"), "paged"])
def test_features_come_from_the_shared_levels(apple, kv_form):
    batch = sequences([70, 0, 1, 20], [90, 9, 130, 10], depth=32, dtype=F16)
    mask = masks.window(40, 0) | masks.prefix(5)
    options = {"mask": mask, "softcap": 3.0, "sinks": random(4), "schedule": tile(apple)}
    store(batch, "ragged", kv_form).check(apple, **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [F16, BF16, FP8])
def test_every_fp8_is_widened_exactly(apple, dtype):
    """With one key, O is V."""
    v = np.arange(256, dtype=np.uint8).view(FP8).reshape(4, 1, 1, 64)
    q, k, _ = normal(1, 1, batch=4, dtype=dtype)
    out, _ = apple.run(q, k.astype(FP8), v, schedule=tile(apple), out_dtype=F32)
    np.testing.assert_array_equal(out, v.astype(F32))


def test_more_tensors_than_metal_binds_are_refused(apple):
    _, outs, lses = partial_results(15)
    with pytest.raises(fa_mlir.CompileError, match="32 of them for tensors, but Metal binds 31"):
        apple.combine(outs, lses)


def test_reading_a_dense_mask_leaves_no_vector_of_booleans(apple):
    """LLVM's vectorisers would make one of the scan that classifies tiles, and AIR has none."""
    mask = masks.dense(random(1, 1, 40, 70) > np.arange(70) / 10 - 3)
    apple.check(*normal(40, 70, 16), mask=mask, schedule=tile(apple))


def test_what_llvm_14_reads_back_is_attention(apple):
    """`mac.load_library` has it verify the bitcode, print it and write it again."""
    q, k, v = normal(40, 70, 32)
    out, launched = np.full_like(q, np.nan), []

    def load(code):
        launch = mac.load_library(code.contents, code.kernel)
        launched.append(mac.read_with_llvm_14(code.contents)[0])
        return lambda groups, *rest: launch(groups, code.threads, *rest, [q, k, v, out])

    device = mac.Delegated(apple.target, _metal.LIBRARY, load)
    with device.writing():
        options = {"mask": CAUSAL, "schedule": tile(apple)} | device.options(seed=0)
        fa_mlir.attention(q, k, v, out=out, **options)
    testing.assert_accurate(out, q, k, v, mask=CAUSAL)
    (text,) = launched
    size = ROWS[apple.target]
    assert f"@air.simdgroup_matrix_{size}x{size}" in text
    assert "addrspace(1)*" in text
