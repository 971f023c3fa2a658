"""Both forms of `vulkan` on lavapipe and on a GPU, against the float64 reference."""

import dataclasses
import json
import math

import numpy as np
import pytest

import fa_mlir
from batches import sequences, store
from devices import BF16, CAUSAL, F16, F32, FP8, OnVulkan, normal, portable, random, slow_unless
from fa_mlir import masks
from vulkan_drivers import GPU_FORMS, LAVAPIPE, WITH_MATRICES, WITHOUT_MATRICES, validate

LAZY = {"rescale_threshold": 8}


def using(driver):
    with driver.use():
        yield OnVulkan(driver)


@pytest.fixture(
    params=[*LAVAPIPE.values(), pytest.param(GPU_FORMS[1], marks=pytest.mark.gpu)], ids=str
)
def subgroups(request):
    yield from using(request.param)


@pytest.fixture(
    params=[
        pytest.param(WITH_MATRICES, marks=pytest.mark.slow),
        pytest.param(GPU_FORMS[0], marks=pytest.mark.gpu),
    ],
    ids=str,
)
def matrices(request):
    yield from using(request.param)


def check(device, text, depth, dtype, **options):
    inputs = normal(70, 90, depth, heads=2, dtype=dtype)
    device.check(*inputs, mask=CAUSAL, schedule=text, **options)


@pytest.mark.parametrize(
    ("fields", "depth", "dtype"),
    [
        slow_unless(True, {"queries": 32, "groups": 2, **LAZY}, 64, BF16, id="usual"),
        slow_unless(False, {"queries": 32, "groups": 1, "heads": 2}, 40, F16, id="two rows"),
        slow_unless(
            False,
            {"queries": 16, "groups": 1, "stages": 2, "overlap": True, "order": "folded", **LAZY},
            16,
            F16,
            id="pipelined",
        ),
    ],
)
def test_subgroup_schedules(subgroups, fields, depth, dtype):
    check(subgroups, portable(keys=32, **fields), depth, dtype, max_sms=1)


@pytest.mark.parametrize(
    ("rows", "fields", "depth"),
    [
        (1, {"keys": 80, **LAZY}, 8),
        (2, {"keys": 16, "heads": 2}, 16),
        (1, {"keys": 16, "stages": 2, "overlap": True, "order": "folded", **LAZY}, 32),
    ],
    ids=["in pieces", "two rows of matrices", "pipelined"],
)
@pytest.mark.parametrize("is_open", [False, True], ids=["sealed", "open"])
def test_matrix_schedules(matrices, rows, fields, depth, is_open):
    size, fields = matrices.driver.matrix_size, fields | {"open_matrices": is_open}
    text = portable(queries=rows * 512 // size, groups=1, mma_rows=size, **fields)
    check(matrices, text, depth, F16, max_sms=1)


@pytest.mark.parametrize("rise", [7.9, 8.1])
def test_an_opaque_sum_is_rescaled(matrices, rise):
    q, k, v = normal(40, 320, 16, dtype=F16)
    q[:], q[..., 0] = q / 64, 4 * math.log(2)
    k[..., 0] = (np.arange(320) // 64 * rise)[:, None]
    matrices.check(q, k, v)


def test_features_come_from_the_shared_levels(subgroups):
    batch = sequences([20, 0, 1, 35], [50, 9, 60, 40], depth=16, dtype=F16)
    options = {"mask": masks.window(20, 0) | masks.prefix(5), "softcap": 3.0, "sinks": random(4)}
    store(batch, "ragged", "paged").check(subgroups, **options)


def test_split_keys(subgroups):
    inputs = normal(1, 300, 16, heads=2)
    subgroups.check(*inputs, splits=3, plan="workspace", out_dtype=F32)


def read_modules(bundle):
    size = int.from_bytes(bundle[16:24], "little")
    code = bundle[32 + size :]
    for (form,) in json.loads(bundle[32 : 32 + size])["modules"]:
        yield code[form["offset"] :][: form["bytes"]]


def compile_modules(folder, *inputs, **options):
    with LAVAPIPE[8].use():
        fa_mlir.compile(*inputs, target="vulkan", **options).save(folder / "kernel.fab")
    return list(read_modules((folder / "kernel.fab").read_bytes()))


def test_the_validator_accepts_the_modules_of_every_subgroup_size(tmp_path):
    text = portable(queries=16, keys=16, groups=1, reduce="workspace")
    modules = compile_modules(tmp_path, *normal(1, 1, 16), mask=CAUSAL, schedule=text)
    # Attention, the merge, the naive kernel, and the copies in and out.
    assert len(modules) == 5 * 5
    for module in modules:
        validate(module)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [BF16, F16, FP8])
def test_the_validator_accepts_every_default_module(tmp_path, dtype):
    """This reaches the kernels that lavapipe cannot run, such as those for matrices of bf16."""
    mask = CAUSAL & masks.documents(np.zeros(1, np.int64))
    modules = compile_modules(tmp_path, *normal(1, 1, 32, dtype=dtype), mask=mask, softcap=2.0)
    assert any(b"SPV_KHR_cooperative_matrix" in module for module in modules) == (dtype != FP8)
    for module in modules:
        validate(module, matrices=True)


@pytest.mark.slow
def test_the_device_picks_the_form():
    """The forms round differently, so their bits tell which one ran."""
    inputs = normal(70, 90, 32, dtype=F16)
    plain = portable(queries=32, keys=32, groups=2, **LAZY)
    cooperative = portable(queries=128, keys=8, groups=2, mma_rows=8, **LAZY)

    def run(driver, text=None):
        with driver.use():
            return OnVulkan(driver).check(*inputs, schedule=text, out_dtype=F32)[0].tobytes()

    with_matrices, without = run(WITH_MATRICES), run(WITHOUT_MATRICES)
    assert with_matrices == run(WITH_MATRICES, cooperative) != without
    assert without == run(WITHOUT_MATRICES, plain)
    inputs = normal(70, 90, 72, dtype=F16)
    assert run(WITH_MATRICES) == run(WITHOUT_MATRICES)


@pytest.mark.slow
def test_open_matrices_need_a_known_layout():
    text = portable(queries=64, keys=16, groups=1, mma_rows=8, open_matrices=True)
    with (
        dataclasses.replace(WITH_MATRICES, sealed=True).use(),
        pytest.raises(NotImplementedError, match=r"a known layout.*without open_matrices"),
    ):
        fa_mlir.attention(*normal(4, 4, 16, dtype=F16), target="vulkan", schedule=text)


@pytest.mark.gpu
def test_a_gpu_opens_its_matrices():
    """Only their bits tell which form ran, so the call is long enough for those to differ."""
    inputs = normal(300, 300, 128, dtype=F16, batch=16, heads=8)
    fields = {"queries": 128, "keys": 16, "groups": 2, "stages": 2, "mma_rows": 16, **LAZY}
    with GPU_FORMS[0].use():
        usual, forced = (
            OnVulkan(GPU_FORMS[0]).check(*inputs, schedule=text, out_dtype=F32)[0].tobytes()
            for text in (None, portable(open_matrices=True, **fields))
        )
    assert usual == forced


def test_what_a_device_lacks_is_named():
    inputs = normal(4, 4, 16, dtype=F16)
    text = portable(queries=64, keys=16, groups=1, mma_rows=8)
    with LAVAPIPE[8].use(), pytest.raises(NotImplementedError, match="cooperativeMatrix"):
        fa_mlir.attention(*inputs, target="vulkan", schedule=text)
    with LAVAPIPE[4].use(), pytest.raises(ValueError, match=r"subgroups of 4, .* only for 16, 8"):
        fa_mlir.attention(*inputs, target="vulkan", schedule=text)


@pytest.mark.parametrize(
    ("dtype", "depth", "keys"),
    [slow_unless(True, F32, 512, 16384), slow_unless(False, F16, 64, 65536)],
    ids=["naive", "tiled"],
)
def test_loops_that_lavapipe_cuts_short_fail_the_call(dtype, depth, keys):
    q, k, v = normal(1, keys, depth, dtype=dtype)
    out = np.full_like(q, 7)
    with LAVAPIPE[8].use():
        with pytest.raises(NotImplementedError, match=r"after 65,535 trips.*more splits"):
            fa_mlir.attention(q, k, v, out=out, splits=1, target="vulkan")
        assert (out == 7).all()
        OnVulkan(LAVAPIPE[8]).check(q, k, v, splits=16, plan=("naive", "workspace"))
