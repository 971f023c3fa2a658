"""Every depth whose row is a multiple of 16 bytes runs in place, and so does latent decode."""

import math

import numpy as np
import pytest

from batches import sequences, store
from devices import BF16, CAUSAL, PORTABLE, TILED, normal, random, slow_unless, split_schedule
from fa_mlir import masks

DEPTHS = [(depth, depth) for depth in (8, 24, 40, 72, 80, 96, 112, 136, 160, 200, 256)]
DEPTHS += [(192, 128), (40, 104)]


def pool_of_nan(x):
    """Returns `x` in rows that have NaN on both sides, which a padded depth must not read."""
    pool = np.full((*x.shape[:-1], x.shape[-1] + 16), math.nan, x.dtype)
    pool[..., 8:-8] = x
    return pool[..., 8:-8]


@pytest.mark.parametrize(("depth", "v_depth"), DEPTHS)
def test_prefill(device, depth, v_depth):
    inputs = normal(140, 200, depth, v_depth=v_depth, heads=2)
    device.check(*map(pool_of_nan, inputs), mask=CAUSAL, schedule=TILED)


@pytest.mark.parametrize(
    ("depth", "reduce"), [(24, "cluster"), (80, "workspace"), (136, "cluster")]
)
def test_split_keys_on_pages(device, depth, reduce):
    stored = store(sequences([1, 2, 20], [700, 0, 65], depth=depth), "ragged", "paged", page_size=5)
    stored = stored._replace(operands=tuple(map(pool_of_nan, stored.operands)))
    stored.check(device, mask=CAUSAL, schedule=split_schedule(reduce), splits=3, plan=reduce)


@pytest.mark.parametrize(
    ("depth", "v_depth"),
    [
        slow_unless(depths == (96, 96), *depths)
        for depths in sorted({*DEPTHS, *((n, n) for n in range(16, 257, 16))})
    ],
)
def test_default_plans(device, depth, v_depth):
    for lengths in ((200, 300), (1, 500), (20, 130)):
        inputs = normal(*lengths, depth, v_depth=v_depth, heads=4, kv_heads=2)
        device.check(*map(pool_of_nan, inputs), mask=CAUSAL)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [n for n in range(8, 257, 16) if (n, n) not in DEPTHS])
def test_default_plans_on_padded_depths(hopper, depth):
    test_default_plans(hopper, depth, depth)


@pytest.mark.parametrize(
    ("depth", "kv_form"),
    [
        (72, "ragged"),
        *(slow_unless(False, n, form) for n in (8, 112, 200) for form in ("ragged", "paged")),
    ],
)
def test_ragged_batches(device, depth, kv_form):
    batch = sequences([70, 0, 1, 150], [150, 9, 260, 140], depth=depth)
    store(batch, "ragged", kv_form).check(device, mask=CAUSAL)


def latent(q_lens, kv_lens, q_form="dense", kv_form="paged", heads=16, **options):
    """Returns a batch of depth 576 whose V is the first 512 columns of K."""
    batch = sequences(q_lens, kv_lens, heads=heads, kv_heads=1, depth=576, dtype=BF16)
    stored = store(batch, q_form, kv_form, **options)
    q, k, _ = stored.operands
    return stored._replace(operands=(q, k, k[..., :512]))


def latent_plans(device):
    return "naive" if device.target in PORTABLE else device.plans


ignoring_naive = pytest.mark.filterwarnings("ignore:.*the slow naive kernel runs")


@ignoring_naive
@pytest.mark.parametrize("page_size", [64, 1, 24])
@pytest.mark.parametrize("q_len", [1, 2])
def test_latent_decode(device, q_len, page_size):
    stored = latent([q_len] * 4, [700, 0, 65, 1], page_size=page_size)
    stored.check(device, mask=CAUSAL, scale=192**-0.5, plan=latent_plans(device))


@pytest.mark.slow
@ignoring_naive
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ({"heads": 128}, {}),
        ({"heads": 5}, {}),
        ({"q_form": "ragged"}, {"mask": masks.window(100, 0), "sinks": random(16)}),
        ({"kv_form": "padded"}, {"softcap": 3.0}),
        ({}, {"splits": 3}),
        ({}, {"splits": 17}),
    ],
    ids=["128 heads", "5 heads", "ragged window", "padded", "cluster", "workspace"],
)
def test_latent_decode_with_other_features(device, layout, options):
    options = {"mask": CAUSAL, "plan": latent_plans(device)} | options
    latent([1] * 3, [500, 0, 65], **layout).check(device, **options)


@ignoring_naive
def test_a_separate_v_is_not_taken_for_a_view(device):
    stored = latent([1] * 2, [100, 65])
    q, k, _ = stored.operands
    for v in ((-k)[..., :512], k[..., 64:]):
        options = {"mask": CAUSAL, "scale": 192**-0.5, "plan": ("naive", *device.plans)}
        device.check(q, k, v, **options, **stored.indices)
