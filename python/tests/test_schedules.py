"""`sm_90a` schedules of every kind go through the one pipelining pass, and are right."""

import itertools
import math

import numpy as np
import pytest

import devices
import fa_mlir
from devices import BF16, CAUSAL, F32, FP8, HOPPER, Emulated, normal, slow_unless
from fa_mlir import CompileError, Emulator, masks, testing


def schedule(**fields):
    return devices.schedule(**{"queries": 128, "keys": 64, "groups": 2} | fields)


def check(hopper, text, depth=64, **options):
    # Two blocks, so that each goes round its rings many times, and meets empty key loops.
    for seed, (q_len, kv_len) in enumerate([(400, 150), (150, 400)]):
        inputs = normal(q_len, kv_len, depth, heads=2)
        hopper.check(*inputs, mask=CAUSAL, schedule=text, max_sms=2, seed=seed, **options)


@pytest.mark.parametrize("blocks", [2, 3, 5])
def test_folding_deals_every_tile(hopper, blocks):
    """The sizes give hands alone, a tail alone, and tails that cut a line either way."""
    text = schedule(queries=64, groups=1, order="folded")
    for batch, tiles in itertools.product([1, 2, 3, 5], [1, 3, 4, 7]):
        inputs = normal(64 * tiles, 20, batch=batch, heads=1)
        hopper.check(*inputs, schedule=text, max_sms=blocks)


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize(
    ("producer", "overlap", "turns"), list(itertools.product([True, False], repeat=3))
)
def test_roles_overlap_and_turns(hopper, producer, overlap, turns, stages):
    check(hopper, schedule(producer=producer, overlap=overlap, turns=turns, stages=stages))


@pytest.mark.parametrize(
    "fields",
    [
        {"queries": 64, "groups": 1},
        {"queries": 192, "groups": 3},
        {"queries": 256, "groups": 4, "keys": 32},
        {"queries": 256, "groups": 2},
        {"keys": 16},
        {"keys": 176},
        {"query_stages": 2},
        {"query_in_registers": True},
        {"query_in_registers": True, "queries": 256, "keys": 32, "producer": False},
        {"late_rescale": True},
        {"late_rescale": True, "rescale_threshold": 4, "producer": False},
        {"staging": 0},
        {"order": "folded"},
        {"order": "hardware"},
        {"order": "drawn"},
        {"prefetch": 2},
        {"prefetch": 1, "order": "folded", "overlap": False},
    ],
    ids=lambda fields: schedule(**fields),
)
def test_each_knob(hopper, fields):
    check(hopper, schedule(**fields))


@pytest.mark.parametrize("staging", [0, 32, 128])
def test_staging_of_f32(hopper, staging):
    check(hopper, schedule(staging=staging), depth=128, out_dtype=F32)


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize("rise", [7.9, 8.1])
def test_maxima_that_rise_around_the_threshold(hopper, rise, late):
    q, k, v = normal(64, 320)
    q[:], q[..., 0] = q / 64, 8 * math.log(2)
    k[..., 0] = (np.arange(320) // 64 * rise)[:, None]
    hopper.check(q, k, v, schedule=schedule(rescale_threshold=8, late_rescale=late))


@pytest.mark.parametrize("reduce", ["none", "cluster", "workspace"])
@pytest.mark.parametrize(
    "fields",
    [
        {"queries": 16, "groups": 1, "slices": 4, "overlap": False},
        {"queries": 16, "groups": 2, "slices": 8, "keys": 256},
        {"queries": 64, "groups": 2, "slices": 2, "keys": 128},
    ],
    ids=["warps", "warps of two groups", "groups"],
)
def test_slices_of_the_keys_within_a_block(hopper, fields, reduce):
    text = schedule(**fields, heads=3, staging=0, reduce=reduce)
    splits = None if reduce == "none" else 3
    for seed, (q_len, kv_len) in enumerate([(1, 700), (30, 20), (7, 1)]):
        inputs = normal(q_len, kv_len, heads=6, kv_heads=2)
        hopper.check(*inputs, mask=CAUSAL, schedule=text, splits=splits, max_sms=3, seed=seed)


@pytest.mark.parametrize(
    ("q_len", "kv_len", "plan"),
    [(2, 1024, "cluster"), (70, 1023, "cluster"), (70, 1024, "workspace")],
)
def test_forced_splits_keep_wide_tiles_on_long_keys(hopper, q_len, kv_len, plan):
    hopper.check(*normal(q_len, kv_len), mask=CAUSAL, splits=3, plan=plan)


@pytest.mark.parametrize(("kv_heads", "kv_len"), [(8, 2100), (2, 4200), (8, 70)])
def test_short_decode_on_a_large_gpu(hopper, monkeypatch, kv_heads, kv_len):
    """Three stages, clusters of 16, and the usual schedule, each with prefetches."""
    if isinstance(hopper, Emulated):
        emulator = Emulator(processors=132)
        monkeypatch.setattr(hopper, "options", lambda _: {"target": HOPPER, "emulator": emulator})
    inputs = normal(1, kv_len, heads=2 * kv_heads, kv_heads=kv_heads)
    hopper.check(*inputs, mask=CAUSAL, plan="cluster")


def test_prefetch_needs_to_know_its_tiles(hopper):
    with pytest.raises(CompileError, match="prefetch needs producer = true, dense tensors"):
        hopper.run(*normal(1, 70), kv_lengths=np.int32([5]), schedule=schedule(prefetch=1))


def test_a_schedule_that_ptxas_gets_wrong(hopper):
    """The PTX is right, so only an H100 shows it: at depth 128, with 128 keys a step."""
    with pytest.raises(CompileError, match="query_in_registers needs overlap = true"):
        check(hopper, schedule(keys=128, query_in_registers=True, overlap=False), depth=128)


@pytest.mark.parametrize("depth", [64, 128])
def test_queries_in_registers_as_many_as_the_weights(hopper, depth):
    check(hopper, schedule(keys=depth, query_in_registers=True), depth=depth)


@pytest.mark.parametrize(("keys", "depth"), [(48, 32), (32, 16), (176, 16)])
def test_a_warp_gathers_fewer_rows_than_its_lanes_could(hopper, keys, depth):
    hopper.check(*normal(5, 200, depth), kv_lengths=np.int32([189]), schedule=schedule(keys=keys))


def test_padded_queries_do_without_prefetch(hopper):
    hopper.check(*normal(2, 70), q_lengths=np.int32([1]), plan="cluster")


@pytest.mark.parametrize(
    ("depth", "dtype"),
    [(64, BF16), *(slow_unless(False, *each) for each in ((128, BF16), (256, BF16), (128, FP8)))],
)
def test_prefill_cuts_its_tiles_where_the_last_round_would_idle(hopper, depth, dtype):
    inputs = normal(1100, 2200, depth, dtype=dtype)
    hopper.check(*inputs, max_sms=4, with_lse=dtype != FP8, plan="balanced")
    hopper.check(*inputs, max_sms=3, with_lse=dtype != FP8, plan="tiled")


@pytest.mark.slow
@pytest.mark.parametrize("length", [562, 640])
@pytest.mark.parametrize(("depth", "dtype"), [(96, BF16), (128, BF16), (192, BF16), (64, FP8)])
def test_lengths_that_fit_two_groups_or_three(hopper, depth, dtype, length):
    inputs = normal(length, length, depth, dtype=dtype, heads=2, kv_heads=2)
    hopper.check(*inputs, max_sms=2, with_lse=dtype != FP8, plan="tiled")


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "dtype"), [(256, BF16), (128, FP8), (64, FP8)])
def test_a_large_triangle(hopper, depth, dtype):
    inputs = normal(1400, 4100, depth, dtype=dtype)
    hopper.check(*inputs, mask=CAUSAL, align="top_left", max_sms=1, with_lse=dtype != FP8)


@pytest.mark.slow
def test_a_middling_triangle_in_fp8(hopper):
    inputs = normal(1600, 1600, 128, dtype=FP8)
    hopper.check(*inputs, mask=CAUSAL, max_sms=2, with_lse=False)


@pytest.mark.parametrize(("depth", "keys"), [(128, 128), slow_unless(False, 48, 64)])
def test_three_groups_in_fp8_share_a_fourth_for_loads_and_transposes(hopper, depth, keys):
    text = schedule(queries=192, keys=keys, groups=3, overlap=False, flush=True, order="drawn")
    inputs = normal(400, 700, depth, dtype=FP8, heads=2)
    hopper.check(*inputs, mask=CAUSAL, schedule=text, max_sms=2, with_lse=False)


@pytest.mark.parametrize("length", [1000, slow_unless(False, 4200)])
@pytest.mark.parametrize("shared", [False, slow_unless(False, True)])
def test_drawn_tiles_are_sorted_by_their_work(shared, length):
    """Some are as long as others. The longer call has more tiles than are sorted."""
    starts = np.random.default_rng(0).random((1 if shared else 2, length)) < 1 / 150
    ids = np.cumsum(starts, axis=1, dtype=np.int32)
    inputs = normal(length, length, 16, batch=2, heads=8, kv_heads=1)
    mask = CAUSAL & masks.documents(ids[0] if shared else ids)
    text = schedule(queries=64, keys=64, groups=1, heads=8, order="drawn")
    kernel = fa_mlir.compile(*inputs, mask=mask, schedule=text, target=HOPPER)
    workspace = np.zeros(kernel.workspace_size(*inputs, max_sms=3), np.uint8)
    testing.assert_accurate(kernel(*inputs, workspace=workspace, max_sms=3), *inputs, mask=mask)

    rows = np.arange(0, length, 8)
    orders = workspace.view(np.int32)[-len(ids) * len(rows) :].reshape(len(ids), -1)
    for own, order in zip(ids, orders, strict=True):
        steps = rows // 64 - np.searchsorted(own, own[rows]) // 64
        assert np.array_equal(order[:512], np.argsort(steps[:512], kind="stable"))


@pytest.mark.parametrize("heads", [6, slow_unless(False, 8)])
def test_drawn_tiles_of_a_long_call_come_in_bunches_of_heads(hopper, heads):
    mask = CAUSAL & masks.documents(hopper.upload(np.arange(500) // 210))
    hopper.check(*normal(500, 500, batch=2, heads=heads, kv_heads=heads), mask=mask, max_sms=2)


def test_sorted_tiles_with_a_shared_bias(hopper):
    mask = CAUSAL & masks.documents(hopper.upload(np.arange(500) // 210))
    bias = hopper.upload(devices.random(1, 2, 500, 500))
    hopper.check(*normal(500, 500, batch=2, heads=2), mask=mask, bias=bias, max_sms=2)


def test_maxima_of_either_sign(hopper):
    """They are found by their bits, whose order is the reverse below zero."""
    q, k, v = normal(128, 300)
    k[..., 0] = 40 + 8 * np.linspace(-1, 1, 300)[:, None]
    q[:, :70, :, 0], q[:, 100], q[:, 101, :, 0] = -200, 0, 200
    text = schedule(keys=128)
    hopper.check(q, k, v, schedule=text)
    for sign in (1, -1):
        k[:, 200, :, 1] = math.copysign(math.nan, sign)
        assert np.isnan(hopper.run(q, k, v, schedule=text)[0].astype(F32)).all()
