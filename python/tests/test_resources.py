"""ptxas neither spills the default kernels nor serialises their products."""

import re
import warnings

import numpy as np
import pytest

import fa_mlir
from devices import AMD, BF16, BLACKWELL, CAUSAL, F16, F32, FP8, HOPPER, normal, slow_unless
from fa_mlir import masks

each_target = pytest.mark.parametrize("target", [HOPPER, slow_unless(False, BLACKWELL)])


def check_no_spills(inputs, **options):
    # Serialised products are an error of the compiler, and spills a warning.
    with warnings.catch_warnings(action="error"):
        report = fa_mlir.compile(*inputs, **options).report
    spills = re.findall(r"(\d+) bytes spilled", report)
    assert len(spills) == report.count(" kernel ") >= 2
    assert set(spills) == {"0"}


@each_target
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
def test_no_spills(dtype, options, depth, mask, target):
    inputs = normal(0, 0, depth, dtype=dtype, heads=24, kv_heads=8)
    check_no_spills(inputs, mask=mask, target=target, **options)


PER_HEAD = np.ones(32, F32)
VARIANTS = {
    "window": (128, 128, "", {"mask": masks.window(1023, 0)}),
    "window and sinks": (64, 64, "", {"mask": masks.window(127, 0), "sinks": PER_HEAD}),
    "chunks": (128, 128, "", {"mask": CAUSAL & masks.chunked(2048)}),
    "documents": (128, 128, "", {"mask": CAUSAL & masks.documents(np.zeros(0, np.int32))}),
    "softcap": (256, 256, "", {"softcap": 50.0}),
    "alibi": (128, 128, "", {"alibi_slopes": PER_HEAD}),
    "bias": (128, 128, "", {"bias": np.zeros((1, 1, 0, 0), BF16)}),
    "fp8": (128, 128, "qkv", {"q_scale": PER_HEAD, "k_scale": 1.0, "v_scale": 1.0}),
    "fp8 with a scale": (128, 128, "qkv", {"mask": None, "scale": 0.3}),
    "fp8 with an lse": (128, 128, "qkv", {"return_lse": True}),
    "fp8 cache": (128, 128, "kv", {"k_scale": 1.0, "v_scale": 1.0}),
    "shallow fp8 cache": (64, 64, "kv", {"k_scale": 1.0, "v_scale": 1.0}),
    "192 and 128": (192, 128, "", {}),
    "latent": (576, 512, "", {}),
}


@each_target
@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_no_spills_in_variants(name, target):
    depth, v_depth, in_fp8, options = VARIANTS[name]
    inputs = normal(0, 0, depth, v_depth=v_depth, heads=32, kv_heads=8)
    inputs = [x.astype(FP8) if n in in_fp8 else x for n, x in zip("qkv", inputs, strict=True)]
    check_no_spills(inputs, target=target, **{"mask": CAUSAL} | options)


SWEPT_MASKS = {
    "full": None,
    "causal": CAUSAL,
    "window": masks.window(1023, 0),
    "documents": VARIANTS["documents"][-1]["mask"],
    "dense": masks.dense(np.zeros((1, 1, 0, 0), bool)),
}
SWEPT_SCORES = {"plain": {}} | {name: VARIANTS[name][-1] for name in ("softcap", "bias", "alibi")}


@pytest.mark.slow
@pytest.mark.parametrize("target", [HOPPER, BLACKWELL, AMD[0]])
@pytest.mark.parametrize("depth", [64, 128, 256])
@pytest.mark.parametrize("mask", SWEPT_MASKS)
@pytest.mark.parametrize("score", SWEPT_SCORES)
def test_no_spills_under_a_mask_with_a_score_function(score, mask, depth, target):
    inputs = normal(0, 0, depth, heads=32, kv_heads=8, dtype=BF16)
    check_no_spills(inputs, target=target, mask=SWEPT_MASKS[mask], **SWEPT_SCORES[score])


GRADIENTS = {
    "full": {},
    "window": {"mask": masks.window(100, 0)},
    "softcap": {"mask": CAUSAL, "softcap": 30.0},
    "alibi": {"mask": CAUSAL, "alibi_slopes": np.ones(8, F32)},
    "dropout": {"mask": CAUSAL, "dropout": 0.1, "seed": 1},
    "documents": {"mask": CAUSAL & masks.documents(np.zeros(128, np.int32))},
    "padded": {"mask": CAUSAL, "kv_lengths": np.ones(1, np.int32)},
}


@pytest.mark.parametrize(
    ("target", "depth"),
    [
        slow_unless(False, HOPPER, 256),
        *(
            slow_unless((target, depth) == (HOPPER, 128), target, depth)
            for target in (HOPPER, BLACKWELL, *AMD)
            for depth in (64, 128)
        ),
    ],
)
@pytest.mark.parametrize("name", [slow_unless(name == "window", name) for name in GRADIENTS])
def test_no_spills_in_gradients(name, target, depth):
    q, k, v = normal(128, 128, depth, heads=8, kv_heads=2)
    lse = np.zeros((1, 8, 128), F32)
    with warnings.catch_warnings(action="error"):
        dq, _, _ = fa_mlir.attention_backward(q, q, k, v, q, lse, target=target, **GRADIENTS[name])
    assert dq.shape == q.shape


@pytest.mark.slow
def test_no_spills_in_gradients_of_two_depths():
    q, k, v = normal(128, 128, 192, v_depth=128, heads=32, kv_heads=32, dtype=BF16)
    lse = np.zeros((1, 32, 128), F32)
    with warnings.catch_warnings(action="error"):
        dq, _, _ = fa_mlir.attention_backward(v, q, k, v, v, lse, target=HOPPER, mask=CAUSAL)
    assert dq.shape == q.shape


@pytest.mark.slow
@pytest.mark.parametrize(
    ("heads", "kv_heads", "depth", "v_depth", "cache"),
    [
        (32, 8, 64, 64, BF16),
        (32, 8, 128, 128, BF16),
        (32, 8, 128, 128, FP8),
        (32, 8, 256, 256, BF16),
        (16, 1, 576, 512, BF16),
        (128, 1, 576, 512, BF16),
        (32, 1, 576, 512, FP8),
    ],
)
def test_no_spills_on_pages(heads, kv_heads, depth, v_depth, cache):
    q, k, v = normal(0, 0, depth, v_depth=v_depth, heads=heads, kv_heads=kv_heads, dtype=BF16)
    pages = {"kv_lengths": np.zeros(0, np.int32), "page_table": np.zeros((0, 0), np.int32)}
    check_no_spills((q, k.astype(cache), v.astype(cache)), target=HOPPER, mask=CAUSAL, **pages)
