"""Work that is shared out on the device, from the real lengths and the mask."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import corrupt, give_away_hidden_pages, quantise, sequences, store, uneven
from devices import (
    BF16,
    CAUSAL,
    F32,
    HOPPER,
    MARKER,
    Emulated,
    balanced_schedule,
    may_overlap,
    random,
    schedule,
    slow_unless,
)
from fa_mlir import masks

BALANCED = {"schedule": balanced_schedule(), "plan": "balanced"}
TALL = schedule(queries=128, keys=64, groups=2, heads=2, order="balanced", reduce="workspace")
SKEWED = [40, 2100, 0, 130, 1, 700]


@pytest.mark.parametrize(
    ("q_form", "kv_form"),
    [
        ("dense", "paged"),
        ("ragged", "paged"),
        ("padded", "left-padded"),
        slow_unless(False, "ragged", "ragged"),
        slow_unless(False, "dense", "dense"),
    ],
)
def test_storage_forms(device, q_form, kv_form):
    uneven(q_form, kv_form).check(device, mask=CAUSAL, **BALANCED)
    q_lens = [3] * 6 if q_form == "dense" else [1, 3, 2, 0, 1, 19]
    batch = sequences(q_lens, [900] * 6 if kv_form == "dense" else SKEWED)
    store(batch, q_form, kv_form).check(device, mask=CAUSAL, **BALANCED)


@pytest.mark.parametrize("max_sms", [1, 3, None])
@pytest.mark.parametrize("kv_heads", [1, 3, 4])
def test_any_number_of_blocks_and_heads(hopper, kv_heads, max_sms):
    batch = sequences([1] * 6, SKEWED, heads=2 * kv_heads, kv_heads=kv_heads)
    store(batch, "dense", "paged").check(hopper, mask=CAUSAL, max_sms=max_sms, **BALANCED)


@pytest.mark.parametrize("options", [{}, BALANCED], ids=["default", "forced"])
def test_each_lane_bounds_the_reads_of_its_own_tile(device, options):
    """No key enters the read, so there are no lists. The first key head sees nothing."""
    shown = device.upload(np.array([[0, 0, 0]] * 2 + [[1, 0, 1]] * 2, np.int32))
    mask = masks.function(lambda b, h, i, j: shown[h, i % 3] > 0)
    batch = sequences([3] * 6, SKEWED, heads=4, kv_heads=2)
    store(batch, "dense", "padded").check(device, mask=mask, **options)


def test_more_tiles_than_a_block_has_threads(hopper):
    kv_lens = np.random.default_rng(0).integers(0, 9, 600)
    kv_lens[[0, 333, 599]] = 500
    batch = sequences([1] * 600, kv_lens, ramp=True, heads=2, kv_heads=1)
    stored = store(batch, "ragged", "paged")
    out, _ = stored.run(hopper, mask=CAUSAL, **BALANCED)
    means = [out[rows][0, 0, 0] for rows in stored.rows]
    assert means == [(n + 1) / 2 if n else 0 for n in kv_lens]


@pytest.mark.parametrize(
    "options",
    [
        {"mask": masks.window(300, 0), "sinks": 3 * random(4)},
        {"mask": masks.window(200, 0) | masks.prefix(70)},
        {"mask": masks.function(lambda b, h, i, j: (j <= i) & (i - j < 100 + 500 * h))},
        slow_unless(False, {"softcap": 2.0, "alibi_slopes": abs(random(4)) / 99, "out_dtype": F32}),
    ],
    ids=["window with sinks", "listed", "by head", "scores"],
)
def test_masks_and_scores(hopper, options):
    stored = store(sequences([1, 2, 2, 0, 1, 19], SKEWED), "ragged", "paged")
    if "mask" in options:
        assert give_away_hidden_pages(stored, options["mask"])
    stored.check(hopper, **options, **BALANCED)


@pytest.mark.parametrize("in_fp8", ["kv", "qkv"])
def test_fp8(hopper, in_fp8):
    stored = store(sequences([1] * 6, SKEWED, dtype=BF16), "dense", "paged")
    operands, scales = quantise(in_fp8, *stored.operands)
    hopper.check(*operands, **stored.indices, **scales, plan="balanced", max_sms=4)


@pytest.mark.parametrize("q_form", ["ragged", "padded"])
def test_chunks_among_decodes(hopper, q_form):
    stored = store(sequences([1, 150, 1, 70], [900, 1300, 3, 70]), q_form, "paged")
    out, lse = stored.check(hopper, mask=CAUSAL, schedule=TALL, plan="balanced")
    if q_form == "padded":
        assert (out[0, 1:] == 0).all()
        assert (lse[0, :, 1:] == -math.inf).all()


def test_parts_with_far_apart_maxima(hopper):
    batch = sequences([2, 2], [1500, 1500])
    for (q, k, _), last in zip(batch, (300, -300), strict=True):
        q[..., 0], k[..., 0] = 8, np.linspace(0, last, 1500)[:, None]
    batch[1][1][400:900, :, 0] = -math.inf
    store(batch, "ragged", "paged").check(hopper, mask=CAUSAL, **BALANCED)


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_wrong_indices_stay_inside_the_buffers(hopper, batch_invariant):
    stored = store(sequences([1, 3, 2, 0, 1, 19], SKEWED), "ragged", "paged", fill=0)
    options = {"mask": CAUSAL, "check": False, "batch_invariant": batch_invariant}
    for seed in range(4):
        wrong = corrupt(stored, seed)
        offsets = wrong.indices["q_offsets"]
        out, _ = wrong.run(hopper.for_offsets(offsets), **options, **BALANCED)
        if not may_overlap(offsets):
            assert np.isfinite(out).all()


def test_rows_that_no_sequence_owns_are_not_written(hopper):
    stored = store(sequences([1, 2], [1500, 900]), "ragged", "paged")
    out, _ = stored.run(hopper, mask=CAUSAL, **BALANCED)
    assert (out[[0, 1, -3, -2, -1]] == MARKER).all()


class _KeepingScratch(Emulated):
    def scratch(self, size):
        self.kept = super().scratch(size)
        return self.kept


def count_parts(kv_lens, **options):
    """Returns how many parts four blocks leave in the workspace, of one query on one key head."""
    device = _KeepingScratch()
    batch = sequences([1] * len(kv_lens), kv_lens, ramp=True, heads=2, kv_heads=1)
    for _, _, v in batch:
        v[:] = 0
    store(batch, "dense", "paged").run(device, mask=CAUSAL, **options, **BALANCED)
    zeros = np.count_nonzero(device.kept.view(np.uint32) == 0)
    return zeros // (2 * 64)


def test_long_sequences_are_cut_and_short_ones_are_not():
    assert count_parts([60] * 16) == 0
    assert count_parts([60, 60, 6000, 60]) == 4
    assert count_parts([60] * 20 + [2560]) == 3


def test_invariant_parts_have_a_fixed_length():
    assert count_parts([512, 60], batch_invariant=True) == 0
    assert count_parts([513, 60, 2048], batch_invariant=True) == 2 + 4


@pytest.mark.parametrize("q_len", [1, 8, 9])
def test_invariant_bits_do_not_depend_on_the_form_or_the_blocks(hopper, q_len):
    ours, other = sequences([q_len, 30], [1700, 600])
    options = {"mask": CAUSAL, "batch_invariant": True}
    alone = store([ours], "dense", "dense")
    expected = alone.bits(alone.check(hopper, **options), 0)
    for form, max_sms in (
        (("ragged", "paged"), 3),
        (("padded", "padded"), None),
        (("ragged", "ragged"), 2),
    ):
        stored = store([other, ours], *form)
        assert stored.bits(stored.check(hopper, max_sms=max_sms, **options), 1) == expected


def test_many_short_invariant_sequences_need_little_room():
    stored = store(sequences([1] * 300, [4] * 299 + [1100]), "ragged", "ragged")
    kernel = fa_mlir.compile(
        *stored.operands, **stored.indices, batch_invariant=True, target=HOPPER
    )
    _, k, v = stored.operands
    assert 0 < kernel.workspace_size(*stored.operands, **stored.indices) < (k.nbytes + v.nbytes) / 8


@pytest.mark.parametrize("depth", [72, slow_unless(False, 32), slow_unless(False, 256)])
def test_any_number_of_parts(depth):
    class Wide(Emulated):
        def options(self, seed):
            return {"target": HOPPER, "emulator": fa_mlir.Emulator(seed, processors=132)}

    for kv_lens in ([17000], [4300, 2200, 1100, 1000, 600, 500, 300, 200]):
        batch = sequences([2] * len(kv_lens), kv_lens, heads=2, kv_heads=1, depth=depth)
        store(batch, "dense", "paged").check(Wide(), mask=CAUSAL, **BALANCED)


def test_default_plans(hopper):
    def choose(q_lens, capacity, **options):
        stored = store(sequences(q_lens, [20] * len(q_lens)), "ragged", "paged")
        table = np.zeros((len(q_lens), capacity // 16), np.int32)
        stored.indices["page_table"] = table
        return lambda plan: stored.run(hopper, mask=CAUSAL, plan=plan, **options)

    choose([1, 1], 256)("cluster")
    choose([1, 1], 1 << 17)("balanced")
    choose([1, 200], 1 << 17)("balanced")
    choose([200, 200], 256)("tiled")
    choose([1, 1], 1 << 17, splits=1)("cluster")


@pytest.mark.parametrize("depth", [64, slow_unless(False, 128), slow_unless(False, 256)])
def test_a_skewed_batch_is_balanced_by_default(device, depth):
    batch = sequences([1, 1], [2900, 40], kv_heads=1, depth=depth)
    stored = store(batch, "dense", "paged")
    stored.indices["page_table"] = np.pad(stored.indices["page_table"], [(0, 0), (0, 8192)])
    stored.check(device, mask=CAUSAL, plan="balanced")


def test_splits_cannot_be_forced():
    stored = uneven("dense", "paged")
    options = {"schedule": TALL, "splits": 2, "target": HOPPER}
    with pytest.raises(fa_mlir.CompileError, match="finds its splits on the device"):
        fa_mlir.compile(*stored.operands, **stored.indices, **options)
