"""Kernels that are written as steps on tiles, on each target, against float64."""

import re

import numpy as np
import pytest

from conftest import BACKENDS
from devices import (
    BF16,
    BLACKWELL,
    F16,
    F32,
    HOPPER,
    LOCKSTEP,
    normal,
    random,
    schedule,
    slow_unless,
)
from fa_mlir import testing
from written_kernels import EXAMPLES, Shape, assert_near, by_head, rounded, run


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.option.seeds.split(":"))))


def read_example(name, device):
    """Returns its text and its type. lavapipe's matrices take only f16."""
    text = (EXAMPLES / f"{name}.mlir").read_text()
    if getattr(getattr(device, "driver", None), "matrix_size", 0) == 8:
        return text.replace("bf16", "f16"), F16
    return text, BF16


def attend(q, k, v, dtype=np.float64):
    """Rounds the weights to `dtype` before they meet V."""
    scores = by_head(q) @ by_head(k).mT / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return rounded(weights, dtype) @ by_head(v) / weights.sum(-1, keepdims=True)


def check_differential(device, folder, *options):
    source, dtype = read_example("differential", device)
    q1, k1, v = normal(150, 200, dtype=dtype, heads=2, kv_heads=2)
    q2, k2 = np.roll(q1, 1, -1), np.roll(k1, 3, 1)
    inputs = {"q1": q1, "k1": k1, "q2": q2, "k2": k2, "v": v, "c": 0.75}
    (out,), report = run(device, folder, source, inputs, {"out": dtype}, *options)
    exact, yardstick = (
        attend(q1, k1, v, each) - 0.75 * attend(q2, k2, v, each) for each in (np.float64, dtype)
    )
    assert_near(out, exact, yardstick)
    return report


def test_differential_attention(device, tmp_path):
    assert "one at a time" not in check_differential(device, tmp_path)


@pytest.mark.parametrize(
    ("target", "fields"),
    [
        (HOPPER, {"groups": 2}),
        (HOPPER, {"groups": 2, "overlap": False, "stages": 1, "producer": False}),
        (BLACKWELL, {"groups": 1, "correction": True}),
        (BLACKWELL, {"groups": 1, "overlap": False, "stages": 1}),
    ],
)
def test_differential_attention_under_a_schedule(target, fields, tmp_path):
    text = schedule(queries=128, keys=64, **fields)
    check_differential(BACKENDS[target], tmp_path, f"--schedule={text}", "--max-sms=1")


@pytest.mark.parametrize("scores_first", [True, slow_unless(False, False)])
def test_key_gradients(device, tmp_path, scores_first):
    source, dtype = read_example("key-gradients", device)
    if not scores_first:
        # A tile's first use is then written after one that runs later.
        [line] = re.findall(r" *%dp = .*\n", source)
        source = source.replace(line, "").replace("    %centred =", line + "    %centred =")
    q, k, v = normal(75, 140, 128, dtype=dtype, heads=2, kv_heads=2)
    dout, scale = random(*q.shape, dtype=dtype), 0.09375
    scores = by_head(q) @ by_head(k).mT * scale
    lse = np.log(np.exp(scores).sum(-1, keepdims=True))
    p, dp = np.exp(scores - lse), by_head(dout) @ by_head(v).mT
    delta = (p * dp).sum(-1, keepdims=True)
    ds = p * (dp - delta)

    inputs = {"q": q, "k": k, "v": v, "dout": dout, "scale": scale}
    inputs |= {"lse": lse[..., 0].astype(F32), "delta": delta[..., 0].astype(F32)}
    (dk, dv), report = run(device, tmp_path, source, inputs, {"dk": dtype, "dv": dtype})
    assert_near(dv, *(each.mT @ by_head(dout) for each in (p, rounded(p, dtype))))
    assert_near(dk, *(each.mT @ by_head(q) * scale for each in (ds, rounded(ds, dtype))))
    assert "one at a time" not in report


def check(device, folder, shape, kv_len=150, seed=0):
    dtype = F16 if shape.dtype == "f16" else BF16
    sizes = {"dtype": dtype, "heads": 2, "kv_heads": 2}
    q, k, v = normal(140, min(kv_len, shape.most_keys), shape.depth, **sizes)
    inputs, outputs = {"q": q, "k": k, "v": v, "scale": 0.5}, {"out": dtype, "lse": F32}
    (out, lse), report = run(device, folder, shape.write(), inputs, outputs, f"--seed={seed}")
    testing.assert_accurate(out, q, k, v, lse=lse, scale=0.5)
    return report


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param(Shape(steps=2, trips=1), id="two steps and no loop"),
        pytest.param(Shape(steps=2), id="two steps in a trip"),
        pytest.param(Shape(steps=2, apart=True), id="two sums that are merged"),
        pytest.param(Shape(guarded=True), id="a step in a branch"),
    ],
)
def test_shapes_of_a_loop(device, tmp_path, shape):
    report = check(device, tmp_path, shape)
    is_slow = device.target == BLACKWELL and not shape.trips and not shape.apart
    assert ("one at a time" in report) == is_slow


def test_a_random_shape(device, tmp_path, seed):
    check(device, tmp_path, Shape.draw(seed), kv_len=1 + seed * 37 % 200, seed=seed)


def test_partitions_meet_in_a_cluster(device, tmp_path):
    if device.target not in LOCKSTEP:
        check(device, tmp_path, Shape(splits=3))
        return
    with pytest.raises(AssertionError, match="needs clusters of 3 blocks"):
        check(device, tmp_path, Shape(splits=3))


def test_wrong_indices_stay_inside_their_tensors(device, tmp_path):
    """There are no products either, and so nothing for most roles to do."""
    source = """
    !t = tensor<?x?x?x64xf32>
    fa.kernel @pick(%x: !t, %at: i32, %out: !t) for (%batch, %head, %row) in %out by 128 {
      %from = fa.sequence %x[%at, %at] : !t
      %first = arith.addi %row, %at : i32
      %tile = fa.load %from[%first] : tensor<128x64xf32>
      %to = fa.sequence %out[%batch, %head] : !t
      fa.store %tile, %to[%row] : tensor<128x64xf32>
    }"""
    x = random(2, 100, 3, 64)
    for at, expected in [(-5, x[:1, :, :1]), (2**31 - 1, x[-1:, -1:, -1:])]:
        (out,), _ = run(device, tmp_path, source, {"x": x, "at": at}, {"out": F32})
        np.testing.assert_array_equal(out, np.broadcast_to(expected, x.shape))
