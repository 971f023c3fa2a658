"""The Metal source of `apple-m1`, compiled by clang and run against the float64 reference."""

import subprocess

import numpy as np
import pytest

import fa_mlir
import mac
from batches import partial_results, sequences, store
from devices import BF16, CAUSAL, F16, F32, FP8, NAIVE, normal, random, slow_unless, split_schedule
from fa_mlir import _metal, masks, ops


@pytest.fixture
def metal():
    return mac.through_clang()


@pytest.mark.parametrize(
    ("depth", "dtype"),
    [
        (32, F16),
        slow_unless(False, 128, BF16),
        slow_unless(False, 256, F16),
        slow_unless(False, 32, FP8),
    ],
)
def test_tiled(metal, depth, dtype):
    metal.check(*normal(70, 100, depth, dtype=dtype, heads=2), mask=CAUSAL, plan="tiled")


def test_naive(metal):
    metal.check(*normal(9, 300, 20, dtype=F32), mask=CAUSAL, schedule=NAIVE, plan="naive")


def test_split_keys_and_their_merge(metal):
    metal.check(*normal(1, 400, 32, heads=4), sinks=random(4), plan="workspace")


@pytest.mark.parametrize("dtype", [np.int64, slow_unless(False, np.int8)])
def test_a_mask_that_reads_a_tensor(metal, dtype):
    mask = masks.documents((np.arange(150) // 55).astype(dtype)) & CAUSAL
    metal.check(*normal(150, 150, 16, dtype=F16), mask=mask, plan="tiled")


@pytest.mark.slow
@pytest.mark.parametrize("kv_form", ["ragged", "left-padded", "paged"])
def test_storage_and_scores(metal, kv_form):
    def score(s, b, h, i, j):
        return s + ops.sin((i - j) / 7) + ops.erf(s) + ops.log(ops.sqrt(j + 1.0))

    batch = sequences([70, 0, 1, 20], [90, 9, 130, 10], depth=32)
    options = {"softcap": 3.0, "alibi_slopes": random(4) / 50, "score_mod": score}
    store(batch, "ragged", kv_form).check(metal, mask=masks.window(40, 0), **options)


@pytest.mark.slow
def test_lse_combine(metal):
    whole, outs, lses = partial_results(3)
    for result, expected in zip(metal.combine(outs, lses), whole, strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_fast_math_is_refused_where_no_pragma_can_turn_it_off():
    source = fa_mlir.compile(*normal(1, 1, 8), target="apple-m1", schedule=NAIVE).ir("asm")
    command = [*mac.CLANG, "-E", "-ffast-math", "-xc++", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert "fast math must be off" in done.stderr


def test_the_kernels_of_a_bundle_may_share_a_file():
    inputs, text = normal(1, 300, 16, heads=2), split_schedule("workspace")["apple-m1"]
    source = fa_mlir.compile(*inputs, target="apple-m1", schedule=text, return_lse=True).ir("asm")
    assert source.count("kernel void") > 1

    def load(code):
        return mac.load_source(code._replace(contents=source.encode()))

    device = mac.Delegated("apple-m1", _metal.SOURCE, load)
    device.check(*inputs, schedule=text, plan="workspace")


def test_what_metal_refuses_reaches_the_caller():
    def load(code):
        raise SyntaxError(f"no room for {code.kernel}")

    device = mac.Delegated("apple-m1", _metal.SOURCE, load)
    with pytest.raises(fa_mlir.DeviceError, match=r"SyntaxError: no room for fa_\w+_naive"):
        device.run(*normal(1, 1, 8), schedule=NAIVE)
