"""The schedules of `gfx942` and `gfx950` in the emulator, against the float64 reference."""

import math

import numpy as np
import pytest

from batches import sequences, store
from devices import (
    BF16,
    CAUSAL,
    F16,
    F32,
    FP8,
    MI355,
    NAIVE,
    Emulated,
    lockstep,
    normal,
    random,
    slow_unless,
)
from fa_mlir import masks

LAZY = {"rescale_threshold": 8}
EIGHT_WAVES = {"queries": 256, "keys": 32, "groups": 2, **LAZY}
FOUR_WAVES = {"queries": 128, "keys": 64, "groups": 1, **LAZY}
NARROW = FOUR_WAVES | {"queries": 64, "mma_rows": 16}


def check(device, text, depth=64, dtype=BF16, **options):
    # One block, so that it goes round its rings many times, and meets empty key loops.
    for seed, (q_len, kv_len) in enumerate([(600, 150), (150, 400)]):
        inputs = normal(q_len, kv_len, depth, heads=2, dtype=dtype)
        device.check(*inputs, mask=CAUSAL, schedule=text, max_sms=1, seed=seed, **options)


@pytest.mark.parametrize(
    ("fields", "depth", "dtype"),
    [
        slow_unless(True, EIGHT_WAVES, 128, BF16, id="turns"),
        slow_unless(False, EIGHT_WAVES | {"keys": 64, "turns": False}, 128, BF16, id="no turns"),
        slow_unless(
            False,
            EIGHT_WAVES | {"overlap": False, "turns": False, "rescale_threshold": 0},
            72,
            F16,
            id="no overlap",
        ),
        slow_unless(
            False, FOUR_WAVES | {"queries": 256, "keys": 96, "heads": 2}, 24, F16, id="64 rows"
        ),
        slow_unless(False, FOUR_WAVES | {"keys": 32}, 256, BF16, id="deep"),
        slow_unless(True, NARROW | {"stages": 1}, 80, F16, id="16 rows, one stage"),
        slow_unless(True, FOUR_WAVES | {"keys": 32, "stages": 3}, 128, BF16, id="three stages"),
        slow_unless(False, NARROW | {"stages": 4, "overlap": False}, 64, F16, id="four stages"),
        slow_unless(False, NARROW | {"queries": 256, "groups": 2}, 64, BF16, id="16 rows, twice"),
    ],
)
def test_each_schedule(amd, fields, depth, dtype):
    check(amd, lockstep(**fields), depth, dtype)


@pytest.mark.parametrize("slices", [1, 4])
def test_split_keys(amd, slices):
    fields = {"queries": 128 // slices, "keys": 128, "slices": slices, "order": "hardware"}
    text = lockstep(**FOUR_WAVES | fields, reduce="workspace")
    inputs = normal(3, 700, heads=2)
    amd.check(*inputs, mask=CAUSAL, schedule=text, splits=3, plan="workspace", out_dtype=F32)


@pytest.mark.parametrize("rise", [7.9, 8.1])
def test_maxima_that_rise_around_the_threshold(amd, rise):
    """A lazy rescale must also reach the weights that have yet to be multiplied."""
    q, k, v = normal(256, 320)
    q[:], q[..., 0] = q / 64, 8 * math.log(2)
    k[..., 0] = (np.arange(320) // 32 * rise)[:, None]
    for seed in range(4):
        amd.check(q, k, v, schedule=lockstep(**EIGHT_WAVES), seed=seed)


@pytest.mark.parametrize("kv_form", ["ragged", "paged"])
def test_features_come_from_the_shared_levels(amd, kv_form):
    batch = sequences([70, 0, 1, 150], [150, 9, 260, 140], depth=40, dtype=F16)
    mask = masks.window(40, 0) | masks.prefix(5)
    options = {"mask": mask, "softcap": 3.0, "sinks": random(4), "schedule": lockstep(**FOUR_WAVES)}
    store(batch, "ragged", kv_form).check(amd, **options)


@pytest.mark.parametrize("text", [lockstep(**FOUR_WAVES), NAIVE])
def test_every_fp8_is_read_in_the_ocp_encoding(amd, text):
    """With one key, O is V. The FNUZ encoding would halve it, and make NaN of -0."""
    v = np.arange(256, dtype=np.uint8).view(FP8).reshape(1, 4, 1, 64).swapaxes(0, 1)
    q, k, _ = normal(1, 1, batch=4, dtype=F16)
    out, _ = amd.run(q, k.astype(FP8), v, schedule=text, plan=("tiled", "naive"))
    np.testing.assert_array_equal(out, v.astype(F16))


@pytest.mark.parametrize(
    "fields",
    [EIGHT_WAVES | {"keys": 64}, NARROW | {"keys": 128}],
    ids=["32x32x64", "16x16x128"],
)
@pytest.mark.parametrize("depth", [128, slow_unless(False, 80), slow_unless(False, 192)])
def test_fp8_queries(amd, fields, depth):
    """`gfx942` widens them, since its matrix cores would read them as FNUZ."""
    fields = fields | {"rescale_threshold": 2}
    if depth > 128:
        fields |= {"queries": fields["queries"] // fields["groups"], "groups": 1, "stages": 1}
    inputs = [x.astype(FP8) for x in normal(100, 500, depth, heads=2)]
    for seed in range(3):
        amd.check(*inputs, mask=CAUSAL, schedule=lockstep(**fields), seed=seed)
    # The rule allows FP8 several per cent, but equal weights are exact.
    inputs[0][:] = 0
    out, _ = amd.run(*inputs, schedule=lockstep(**fields), out_dtype=F32)
    np.testing.assert_allclose(out[0, 0, 0], inputs[2].astype(F32).mean(axis=1)[0, 0], atol=1e-4)


@pytest.mark.parametrize("rise", [1.9, 2.1])
@pytest.mark.parametrize("fields", [FOUR_WAVES, NARROW], ids=["32x32x64", "16x16x128"])
def test_fp8_maxima_that_rise_around_the_threshold(fields, rise):
    """The conversion to FP8 does not saturate, so a weight above 448 would be NaN."""
    q, k, v = normal(32, 640, 128, dtype=FP8)
    q[:], q[..., 0] = 0, 1
    k[..., 0] = (np.arange(640) // 128)[:, None]
    text = lockstep(**fields | {"keys": 128, "rescale_threshold": 2})
    Emulated(target=MI355).check(q, k, v, scale=rise * math.log(2), schedule=text)


@pytest.mark.slow
def test_default_plans_are_chosen_by_shape(amd):
    for q_len, kv_len, plan in ((1, 600, "workspace"), (1, 100, "tiled"), (300, 300, "tiled")):
        amd.check(*normal(q_len, kv_len, 128, heads=4), mask=CAUSAL, plan=plan)
