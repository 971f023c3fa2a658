"""A page that the mask hides from all queries of its sequence may have been given away."""

import numpy as np
import pytest

import fa_mlir
from batches import give_away_hidden_pages, quantise, sequences, store
from devices import BF16, CAUSAL, HOPPER, PORTABLE, each_kernel, slow_unless
from fa_mlir import masks

SINKS_AND_WINDOW = masks.prefix(4) | masks.window(31, 0)
MASKS = {
    "sinks and a window": SINKS_AND_WINDOW,
    "a prefix": masks.prefix(40),
    "a run that jumps": masks.function(lambda b, h, i, j: j == 20 * (i % 16)),
    "a band behind": masks.function(lambda b, h, i, j: (i - j >= 150) & (i - j < 200)),
    "an empty band": masks.function(lambda b, h, i, j: (i - j >= 50) & (i - j < 49)),
    "a window for each head": masks.function(lambda b, h, i, j: i - j <= 40 * (h % 3)),
    "keys for each head": masks.function(lambda b, h, i, j: j // 16 % 9 == 2 * h),
    "floats": masks.function(lambda b, h, i, j: j % 100 * 0.5 < 3.0),
    "chunks less their ends": masks.chunked(64) & masks.function(lambda b, h, i, j: j < i - 40),
}


@each_kernel
def test_sinks_and_a_window_on_a_ramp(device, kernel):
    stored = store(sequences([1], [1024], ramp=True), "dense", "paged")
    assert give_away_hidden_pages(stored, SINKS_AND_WINDOW) == 61
    out, _ = stored.check(device, mask=SINKS_AND_WINDOW, out_dtype=np.float32, **kernel)
    np.testing.assert_allclose(out, 896.72, atol=0.01)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("q_lens", [(1, 2, 1), slow_unless(False, (150, 0, 40))], ids=str)
def test_masks(device, name, q_lens):
    for page_size in (16, 1):
        batch = sequences(q_lens, (500, 70, 333))
        stored = store(batch, "ragged", "paged", page_size=page_size)
        assert give_away_hidden_pages(stored, MASKS[name]) > 0
        stored.check(device, mask=MASKS[name])


def test_the_pages_after_the_last_query(device):
    stored = store(sequences([20, 20], [300, 100]), "dense", "paged")
    assert give_away_hidden_pages(stored, CAUSAL, "top_left") > 0
    stored.check(device, mask=CAUSAL, align="top_left")


def test_a_dense_mask_with_split_keys(device):
    stored = store(sequences([3, 2], [900, 400]), "padded", "paged", page_size=7)
    visible = np.random.default_rng(0).random((2, 4, 3, 900)) < 0.01
    mask = masks.dense(device.upload(visible))
    assert give_away_hidden_pages(stored, mask) > 0
    stored.check(device, mask=mask, splits=3)


@pytest.mark.parametrize("names", ["kv", "qkv"])
def test_fp8(device, names):
    stored = store(sequences([2, 2], [500, 333], depth=128, dtype=BF16), "dense", "paged")
    operands, scales = quantise(names, *stored.operands)
    stored = stored._replace(operands=operands)
    assert give_away_hidden_pages(stored, SINKS_AND_WINDOW) > 0
    stored.check(device, mask=SINKS_AND_WINDOW, **scales)


def test_values_that_are_part_of_the_keys(device):
    depth, v_depth = (192, 128) if device.target in PORTABLE else (576, 512)
    batch = sequences([1, 1], [300, 200], depth=depth, kv_heads=1)
    stored = store(batch, "dense", "paged")
    assert give_away_hidden_pages(stored, SINKS_AND_WINDOW) > 0
    q, k, _ = stored.operands
    device.check(q, k, k[..., :v_depth], mask=SINKS_AND_WINDOW, **stored.indices)


@pytest.mark.parametrize(
    "mask",
    [
        CAUSAL,
        masks.window(31, 5),
        CAUSAL & masks.chunked(64),
        masks.prefix(9) & masks.function(lambda b, h, i, j: abs(i - j) < 7 + b),
    ],
)
def test_a_mask_that_shows_one_run_needs_no_launch_ahead(mask):
    stored = store(sequences([1], [100]), "dense", "paged")
    options = {"mask": mask, "splits": 1, "target": HOPPER, **stored.indices}
    assert "fa.list_tiles" not in fa_mlir.compile(*stored.operands, **options).ir("algorithm")
