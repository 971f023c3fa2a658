"""Biases and masks are read in runs where they lie so, and else by element."""

import numpy as np
import pytest

import fa_mlir
from devices import BF16, CAUSAL, F16, F32, HOPPER, misalign, normal, random, slow_unless
from fa_mlir import masks

LAYOUTS = {
    "aligned": lambda x: x,
    "transposed": lambda x: x.swapaxes(-1, -2).copy().swapaxes(-1, -2),
    "misaligned": misalign,
    "one row": lambda x: x[..., :1, :],
}


@pytest.mark.parametrize("dtype", [BF16, slow_unless(False, F32)])
@pytest.mark.parametrize("kv_len", [160, 161])
def test_each_layout_of_a_bias(device, dtype, kv_len):
    inputs, bias = normal(70, kv_len, batch=3, heads=2), random(1, 2, 70, kv_len, dtype=dtype)
    for lay_out in LAYOUTS.values():
        device.check(*inputs, bias=lay_out(bias))


def test_runs_that_start_anywhere_and_leave_the_tensor(device):
    table = device.upload(random(2, 64, dtype=F16))
    device.check(*normal(70, 130, heads=2), score_mod=lambda s, b, h, i, j: s + table[h, j - i])


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 4), (2, 4)])
def test_lists_are_shared_only_where_the_mask_is(device, shape):
    blocks = np.random.default_rng(shape).random((*shape, 2, 3)) < 0.6
    visible = blocks.repeat(128, -1).repeat(128, -2)[..., :150, :].copy()
    visible[..., 149, 383] ^= True
    inputs = normal(150, 384, batch=2, heads=4, kv_heads=2)
    device.check(*inputs, mask=masks.dense(device.upload(visible)))


def test_a_shared_mask_has_one_list_for_each_tile():
    inputs = normal(512, 512, batch=3, heads=4, kv_heads=4)
    visible = np.ones((3, 4, 512, 512), bool)
    kernel = fa_mlir.compile(*inputs, mask=masks.dense(visible), target=HOPPER, splits=1)
    own, shared = (
        kernel.workspace_size(*inputs, mask=masks.dense(each))
        for each in (visible, np.broadcast_to(visible[:1, :1], visible.shape))
    )
    assert own - 4 == 12 * (shared - 4)


def test_scans_in_chunks_find_a_single_element():
    for row, key in ((0, 0), (127, 127), (33, 79), (200, 255)):
        visible = np.zeros((256, 256), bool)
        visible[row, key] = True
        for each, others in ((visible, 0), (~visible, 2)):
            expected = np.full((1, 1, 2, 2), others)
            expected[0, 0, row // 128, key // 128] = 1
            np.testing.assert_array_equal(masks.tiles(masks.dense(each), 256, 256).kinds, expected)


@pytest.mark.parametrize("block", [128, 64, slow_unless(False, 24)])
def test_blocks(device, block):
    kept = device.upload(random(2, 300 // block + 1, 400 // block + 1) > 0)
    mask = masks.function(lambda b, h, i, j: kept[h, i // block, j // block])
    device.check(*normal(300, 400, heads=2), mask=mask, align="top_left")


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_documents_that_repeat_their_ids(device, dtype):
    ids = device.upload(np.array([3, 1, 3, 7, 0], dtype).repeat([40, 200, 3, 130, 27]))
    device.check(*normal(400, 400, 128, heads=4, kv_heads=2), mask=CAUSAL & masks.documents(ids))


# Masks of the labels `a` and `b`. Only in the first three may a tile's first key stand for all.
LABELLED = {
    "two labels": lambda a, b, h, i, j: (a[i] == a[j]) & (b[h, j] >= b[h, i]),
    "a table of labels": lambda a, b, h, i, j: b[a[i], 200 * a[j]] != 1,
    "labels that end": lambda a, b, h, i, j: a[i + 150] == a[j + 150],
    "labels or positions": lambda a, b, h, i, j: (a[i] == a[j]) | (j % 3 == 0),
    "labels by distance": lambda a, b, h, i, j: a[i] == a[abs(j - i)],
}


@pytest.mark.parametrize("name", [slow_unless(name == "two labels", name) for name in LABELLED])
def test_tiles_whose_keys_have_one_label(device, name):
    """Tiles of queries straddle the runs, of which some hold whole tiles of keys."""
    a = device.upload(np.array([2, 0, 1], np.int32).repeat([290, 270, 40]))
    b = np.stack([np.arange(600, dtype=np.int32) // run % 3 for run in (150, 200, 270, 600)])
    b = device.upload(b)
    mask = masks.function(lambda _, h, i, j: LABELLED[name](a, b, h, i, j))
    device.check(*normal(600, 600, heads=4, kv_heads=2), mask=mask)
