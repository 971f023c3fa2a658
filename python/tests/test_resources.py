"""ptxas neither spills the default `sm_90a` kernels nor serialises their products."""

import re
import warnings

import pytest

import fa_mlir
from devices import BF16, CAUSAL, F16, F32, normal


@pytest.mark.parametrize("mask", [None, CAUSAL], ids=["full", "causal"])
@pytest.mark.parametrize("depth", [64, 128, 256])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (BF16, {}),
        (F16, {"return_lse": True, "scale": 0.1}),
        (BF16, {"return_lse": True, "out_dtype": F32}),
    ],
    ids=["plain", "lse and scale", "f32 output"],
)
def test_no_spills(dtype, options, depth, mask):
    inputs = normal(0, 0, depth, dtype=dtype, heads=24, kv_heads=8)
    # Serialised products are an error of the compiler, and spills a warning.
    with warnings.catch_warnings(action="error"):
        report = fa_mlir.compile(*inputs, mask=mask, target="sm_90a", **options).report
    spills = re.findall(r"(\d+) bytes spilled", report)
    assert len(spills) == report.count(" kernel ") >= 2
    assert set(spills) == {"0"}
