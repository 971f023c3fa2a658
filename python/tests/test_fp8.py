"""FP8 inputs, an FP8 cache under wider queries, and their scales."""

import math

import numpy as np
import pytest

import fa_mlir
from batches import quantise, sequences, store
from devices import (
    BF16,
    BLACKWELL,
    CAUSAL,
    F16,
    F32,
    FP8,
    HOPPER,
    MI355,
    NAIVE,
    VULKAN,
    Cpu,
    Hardware,
    faint_tail,
    normal,
    ramp,
    random,
    schedule,
    slow_unless,
)
from fa_mlir import masks, testing

each_kind = pytest.mark.parametrize("names", ["qkv", "kv"], ids=["fp8", "cache"])


def problem(names, q_len=70, kv_len=200, depth=128, dtype=BF16):
    """Returns Q, K and V, whose heads differ in size, and the scales of those in `names`."""
    batch = 2 if q_len < 10 else 1
    q, k, v = normal(q_len, kv_len, depth, dtype=dtype, batch=batch, heads=4, kv_heads=2)
    q[:, :, 1] *= 2
    k[:, :, 0] /= 3
    v[:, :, 1] *= 5
    return quantise(names, q, k, v)


def check_exactly(backend, operands, **options):
    """The rule allows FP8 several per cent, so this uses weights that it holds exactly."""
    out, _ = backend.check(*operands, out_dtype=F32, **options)
    expected, _ = testing.reference(*operands, **options)
    np.testing.assert_allclose(out, expected, rtol=2e-3, atol=2e-3 * abs(expected).max())


@each_kind
@pytest.mark.parametrize("lengths", [(70, 200), (130, 70), (1, 700), (5, 1)])
def test_scales_for_each_head(backend, names, lengths):
    operands, scales = problem(names, *lengths)
    backend.check(*operands, mask=CAUSAL, **scales)


@each_kind
@pytest.mark.parametrize("lengths", [(70, 200), (3, 129)])
def test_each_weight_meets_its_own_row_of_v(backend, names, lengths):
    (q, k, v), scales = problem(names, *lengths)
    q[:] = 0
    check_exactly(backend, (q, k, v), mask=CAUSAL, **scales)


@pytest.mark.parametrize("names", ["qkv", slow_unless(False, "kv"), slow_unless(False, "")])
def test_scales_as_numbers_and_as_single_elements(backend, names):
    operands = [
        x.astype(FP8) if n in names else x for n, x in zip("qkv", normal(70, 200), strict=True)
    ]
    for q_scale, k_scale, v_scale in ((0.5, 3, 7), (-2.0, 0.25, -1e-3), (0, 1, 1)):
        scales = {"k_scale": np.array(k_scale, F32), "v_scale": np.array([v_scale], F32)}
        backend.check(*operands, q_scale=q_scale, **scales)


@each_kind
def test_every_finite_value_is_read_exactly(backend, names):
    (q, k, v), scales = problem(names, 1, 1)
    v[:] = (
        np.delete(np.arange(256, dtype=np.uint8), [127, 255])[np.arange(256) % 254]
        .view(FP8)
        .reshape(2, 128)
    )
    scales["v_scale"][:] = 1
    out, _ = backend.run(q, k, v, mask=CAUSAL, **scales, with_lse=False)
    assert (out == v.astype(BF16).repeat(2, axis=2)).all()


@each_kind
@pytest.mark.parametrize("kind", ["peaked", "rising", "outliers", "one key and a flat tail"])
def test_hard_inputs(backend, names, kind):
    q, k, v = normal(10, 900, 128, heads=4, kv_heads=2)
    if kind == "peaked":
        q *= 8
    elif kind == "outliers":
        k[:, 3::97] *= 30
        v[:, 5::89] *= 100
    else:
        q[..., 0] = math.sqrt(128)
        k[..., 0] = (np.linspace(0, 40, 900) if kind == "rising" else 7 * (np.arange(900) == 0))[
            :, None
        ]
    operands, scales = quantise(names, q, k, v)
    backend.check(*operands, mask=CAUSAL, **scales)


@each_kind
@pytest.mark.parametrize(
    ("q_form", "kv_form"),
    [
        ("ragged", "paged"),
        slow_unless(False, "ragged", "ragged"),
        slow_unless(False, "padded", "left-padded"),
    ],
)
def test_storage_forms_with_nan_between_the_sequences(backend, names, q_form, kv_form):
    batch = sequences([70, 0, 1, 5, 33], [150, 9, 260, 0, 20], dtype=BF16)
    for page_size in (16, 3) if kv_form == "paged" else (16,):
        stored = store(batch, q_form, kv_form, page_size=page_size)
        operands, scales = quantise(names, *stored.operands)
        backend.check(*operands, mask=CAUSAL, **scales, **stored.indices)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("kv", None),
        ("qkv", 3),
        *(slow_unless(False, *x) for x in [("kv", 3), ("kv", 17), ("qkv", None), ("qkv", 17)]),
    ],
)
def test_decode_with_a_window_and_sinks(device, names, splits):
    stored = store(sequences([1] * 3, [1500, 1, 200], depth=128, dtype=BF16), "dense", "paged")
    operands, scales = quantise(names, *stored.operands)
    options = {"mask": masks.window(700, 0), "sinks": 3 + random(4), "splits": splits}
    plan = ("cluster", "workspace") if splits else None
    device.check(*operands, **options, **scales, **stored.indices, plan=plan)


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("depth", [16, 64, 96, 192, 256])
def test_depths(device, names, depth):
    for lengths in ((140, 300), (1, 300)):
        operands, scales = problem(names, *lengths, depth)
        device.check(*operands, mask=CAUSAL, softcap=20.0, **scales)


@pytest.mark.parametrize(
    ("q_len", "kv_len", "peak", "place", "splits"),
    [
        (130, 8192, 11, 0, 1),
        (1, 8192, 14, 0, 1),
        slow_unless(False, 130, 32768, 11, 0, None),
        slow_unless(False, 40, 8192, 14, 5000, 3),
        slow_unless(False, 1, 8192, 24, 0, 1),
    ],
)
def test_a_faint_tail_keeps_its_weight(device, q_len, kv_len, peak, place, splits):
    if device.target not in (HOPPER, BLACKWELL, MI355):
        peak = min(peak, 14)  # The others have 16-bit weights, and f16 ends at e^-17.
    if device.target == VULKAN:
        splits = splits or 8  # lavapipe 22.3 refuses a workgroup so many keys.
    q, k, v = faint_tail(q_len, kv_len, peak, place)
    v[:, place, :, 1] = 0
    options = {"scale": 1, "splits": splits, "out_dtype": F32, "with_lse": False}
    out, _ = device.check(q, k, v, **options)
    tail = (kv_len - 1) / (kv_len - 1 + math.exp(peak))
    # The tail's weights are all rounded alike, and those in the step of the peak may be lost.
    error = 1 / 16 + 256 / kv_len
    np.testing.assert_allclose(out[..., 0], 1, atol=tail * error + 1e-3)
    np.testing.assert_allclose(out[..., 1], tail, rtol=error)


def test_scores_that_fall_without_end_stay_finite(device):
    q, k, v = faint_tail(20, 3000)
    k[0, :, 0, 0] = np.linspace(0, -448, 3000)
    device.check(q, k, v, scale=4, splits=1)


@pytest.mark.parametrize("q_len", [1, 150])
def test_the_lse_of_products_that_do_not_cancel(device, q_len):
    """Sums of 13 bits would put it at four times its tolerance."""
    q, k, v = (abs(x).astype(FP8) for x in normal(q_len, 200, 128, heads=2))
    q[..., 0], k[..., 0] = 32, 32
    device.check(q, k, v, scale=1 / 16)


def test_hopper_refuses_fp8_products_that_are_not_flushed():
    plain = schedule(queries=128, keys=64, groups=2)
    with pytest.raises(fa_mlir.CompileError, match="needs flush = true"):
        fa_mlir.attention(*ramp(1, 4, dtype=FP8), target=HOPPER, schedule=plain)


def test_a_lone_keys_weight_is_exact_under_a_fractional_threshold(hopper):
    q, k, v = normal(3, 1, dtype=FP8)
    fractional = schedule(queries=128, keys=64, groups=2, flush=True, rescale_threshold=2.75)
    out, _ = hopper.run(q, k, v, schedule=fractional, with_lse=False)
    np.testing.assert_array_equal(out.astype(F32), np.broadcast_to(v.astype(F32), out.shape))


def test_a_cache_under_f16_queries(backend):
    operands, scales = problem("kv", depth=64, dtype=F16)
    backend.check(*operands, **scales)


def test_a_cache_under_f32_queries(device):
    operands, scales = problem("kv", 9, 70, dtype=F32)
    Cpu().check(*operands, **scales)
    device.check(*operands, **scales, schedule=NAIVE, plan="naive")


def test_the_output_of_fp8_queries_is_bf16_by_default():
    out = fa_mlir.attention(*ramp(1, 4, dtype=FP8))
    assert out.dtype == BF16
    assert (out == 2.5).all()


@pytest.mark.gpu
@each_kind
@pytest.mark.parametrize("q_len", [1, 16384])
def test_128k_keys_whose_values_do_not_cancel(names, q_len):
    """An accumulator of few bits stops growing, which values of zero mean would hide."""
    q, k, v = normal(q_len, 128 * 1024, 128)
    operands, scales = quantise(names, q, k, v + BF16(2))
    out, _ = Hardware().run(*operands, **scales, out_dtype=F32, with_lse=False)
    rows = testing.sample_rows(q_len, 32)
    accuracy = testing.assert_accurate(out, *operands, rows=rows, **scales)
    unrounded, _ = testing.reference(q, k, v + BF16(2), rows=rows)
    total = math.sqrt(((out[:, rows] - unrounded) ** 2).mean())
    print(f"FP8 {names}, {q_len} queries, outputs near 2: {accuracy}; unrounded RMS {total:.2e}")
    assert accuracy.rms < 0.01
