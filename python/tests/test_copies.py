"""Tensors that tiled kernels cannot take as they are get there by way of copies."""

import warnings

import numpy as np
import pytest

import fa_mlir
from batches import quantise, sequences, store
from devices import (
    BF16,
    CAUSAL,
    F16,
    F32,
    FP8,
    HOPPER,
    PORTABLE,
    misalign,
    normal,
    random,
    slow_unless,
)
from fa_mlir import testing
from fa_mlir._compiler import compile_text


@pytest.mark.parametrize(
    ("dtype", "depth", "v_depth"),
    [(BF16, 52, 52), (F16, 7, 64), (BF16, 64, 1), slow_unless(False, F16, 250, 130)],
)
def test_any_depth(device, dtype, depth, v_depth):
    for lengths in ((70, 150), (1, 600)):
        inputs = normal(*lengths, depth, dtype=dtype, v_depth=v_depth, batch=2, heads=2)
        device.check(*inputs, mask=CAUSAL)


@pytest.mark.parametrize("names", ["q", "v"])
def test_any_alignment(device, names):
    inputs = zip("qkv", normal(9, 40, heads=2), strict=True)
    device.check(*(misalign(x) if name in names else x for name, x in inputs))


def test_negative_strides_and_a_misaligned_output():
    q, k, v = normal(9, 40, heads=2)
    expected = fa_mlir.attention(q, k[:, ::-1].copy(), v[:, ::-1].copy(), target=HOPPER)
    out = misalign(q)
    fa_mlir.attention(q, k[:, ::-1], v[:, ::-1], out=out, target=HOPPER)
    np.testing.assert_array_equal(out, expected)
    assert np.isnan(out.base[..., [0, -2, -1]].astype(F32)).all()


@pytest.mark.parametrize(
    ("q_form", "kv_form"),
    [("ragged", "ragged"), ("padded", "left-padded"), slow_unless(False, "ragged", "padded")],
)
def test_rows_that_no_sequence_owns(device, q_form, kv_form):
    stored = store(sequences([70, 0, 1, 5], [150, 9, 260, 0], depth=20), q_form, kv_form)
    out, _ = stored.check(device, mask=CAUSAL)
    if q_form == "ragged":
        assert (out[:2] == out[-1]).all()
        assert len(np.unique(out[-3:])) == 1


def test_only_queries_are_copied_beside_pages(device):
    stored = store(sequences([1, 3], [150, 9]), "ragged", "paged")
    q, k, v = stored.operands
    stored._replace(operands=(misalign(q), k, v)).check(device)


@pytest.mark.parametrize(
    ("names", "depth"), [("qkv", 40), ("kv", 72), slow_unless(False, "qkv", 512)]
)
def test_fp8(device, names, depth):
    if depth > 256 and device.target in PORTABLE:
        depth = 250
    operands, scales = quantise(names, *normal(70, 150, depth, heads=2))
    device.check(*operands, **scales, mask=CAUSAL)


@pytest.mark.parametrize("form", ["dense", slow_unless(False, "ragged")])
def test_gradients(device, form):
    stored = store(sequences([70, 70], [100, 100], depth=20, dtype=BF16), form, form)
    q, k, v = stored.operands
    d_out = misalign(random(*q.shape, dtype=BF16))
    with warnings.catch_warnings(action="error", category=fa_mlir.PerformanceWarning):
        device.check_backward(d_out, q, k, v, mask=CAUSAL, **stored.indices)


@pytest.mark.parametrize(
    ("depth", "dtype"), [(20, BF16), slow_unless(False, 64, F32)], ids=["padded", "in pieces"]
)
@pytest.mark.parametrize("q_len", [slow_unless(False, 1), 70])
def test_a_small_pool_of_pages_is_copied(device, depth, dtype, q_len):
    batch = sequences([q_len, q_len], [600, 90], depth=depth, dtype=dtype)
    store(batch, "dense", "paged").check(device, mask=CAUSAL)


def test_a_misaligned_pool_is_read_in_place(device):
    stored = store(sequences([70], [90]), "dense", "paged")
    stored._replace(operands=tuple(map(misalign, stored.operands))).check(device)


@pytest.mark.parametrize(
    ("depth", "dtype", "cache"),
    [
        (64, F32, F32),
        slow_unless(False, 20, BF16, BF16),
        slow_unless(False, 40, BF16, FP8),
        slow_unless(False, 72, FP8, FP8),
    ],
)
@pytest.mark.parametrize("q_len", [slow_unless(False, 1), 70])
def test_so_is_a_large_one(device, q_len, depth, dtype, cache):
    """All its pages are the same memory. A copy of them would take gigabytes."""
    q = normal(q_len, 48, depth, dtype=dtype, batch=2, heads=4)[0]
    _, k, v = normal(q_len, 48, depth, dtype=cache, kv_heads=2)
    pools = [np.broadcast_to(x, (1 << 20, *x.shape[1:])) for x in (k, v)]
    lengths = np.int32([600, 90])
    table = np.arange(26, dtype=np.int32).reshape(2, 13) * 40_000
    out, lse = device.run(q, *pools, mask=CAUSAL, page_table=table, kv_lengths=lengths)
    k, v = (np.tile(x, (2, 13, 1, 1)) for x in (k, v))
    assert testing.Checker(q, k, v, mask=CAUSAL, kv_lengths=lengths).measure(out, lse).ok


def test_a_tensor_that_a_region_reads_is_not_copied():
    source = """
    !t = tensor<?x?x1x20xf16>
    func.func @f(%x: !t, %o: !t) -> !t {
      %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !t) score {
      ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
        %narrow = fa.read %x[%b, %j, %h, %h] : !t
        %term = arith.extf %narrow : f16 to f32
        %sum = arith.addf %s, %term : f32
        fa.yield %sum : f32
      }
      return %r : !t
    }"""
    text = compile_text(source, HOPPER, None, "algorithm").output
    assert b"slow naive kernel runs" in text
    assert b"fa.bindings" not in text
