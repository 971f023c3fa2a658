"""The reference gives known answers, and the rule rejects what it should."""

import math

import ml_dtypes
import numpy as np
import pytest

from batches import KEY_FORMS, QUERY_FORMS, sequences, store
from devices import faint_tail
from fa_mlir import _reference, masks, testing


@pytest.mark.parametrize(
    ("q_len", "kv_len", "align", "expected"),
    [
        (5, 2, "bottom_right", [0, 0, 0, 1, 1.5]),
        (5, 2, "top_left", [1, 1.5, 1.5, 1.5, 1.5]),
        (2, 5, "bottom_right", [2.5, 3]),
        (2, 0, "top_left", [0, 0]),
    ],
)
def test_a_ramp_gives_the_mean_of_the_visible_keys(q_len, kv_len, align, expected):
    q = np.zeros((1, q_len, 1, 1), np.float16)
    v = np.arange(1, kv_len + 1, dtype=np.float16).reshape(1, kv_len, 1, 1)
    out, lse = testing.reference(q, v, v, mask=masks.causal(), align=align)
    assert out.ravel().tolist() == expected
    visible = [max(0, 2 * mean - 1) for mean in expected]
    assert np.exp(lse).ravel().tolist() == pytest.approx(visible)


def test_heads_share_keys_in_runs():
    q = np.ones((1, 1, 4, 4), np.float32)
    kv = np.array([1, 2], np.float32).repeat(4).reshape(1, 1, 2, 4)
    out, lse = testing.reference(q, kv, kv)
    assert out[0, 0, :, 0].tolist() == [1, 1, 2, 2]
    assert lse.ravel().tolist() == [2, 2, 4, 4]


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(2, n, 2, 16)).astype(ml_dtypes.bfloat16) for n in (40, 30, 30))
    out, lse = testing.reference(q, k, v, mask=masks.causal())
    return (q, k, v), out.astype(q.dtype), lse.astype(np.float32)


def test_the_rounded_reference_passes_in_any_rows_and_chunks(problem, monkeypatch):
    inputs, out, lse = problem
    whole = testing.assert_accurate(out, *inputs, lse=lse, mask=masks.causal())
    monkeypatch.setattr(_reference, "CHUNK_ELEMENTS", 200)
    chunked = testing.assert_accurate(out, *inputs, lse=lse, mask=masks.causal())
    assert chunked.rms == pytest.approx(whole.rms)
    rows = testing.sample_rows(40, 5)
    assert (rows[0], rows[-1]) == (0, 39)
    testing.assert_accurate(out, *inputs, lse=lse, mask=masks.causal(), rows=rows)


@pytest.mark.parametrize(
    ("result", "index", "change"),
    [
        ("out", (1, 39, 1, 15), 0.125),
        ("out", (0, 0, 0, 0), math.nan),
        ("out", ..., 0.004),
        ("lse", (1, 1, 39), 0.01),
        ("lse", (1, 1, 39), -math.inf),
        ("lse", (0, 0, 0), math.nan),
    ],
)
def test_a_wrong_result_fails(problem, result, index, change):
    inputs, out, lse = problem
    {"out": out, "lse": lse}[result][index] += change
    with pytest.raises(AssertionError, match="outside the accuracy rule"):
        testing.assert_accurate(out, *inputs, lse=lse, mask=masks.causal())


def test_fp8_may_not_lose_faint_weights():
    inputs = faint_tail(1, 8192)
    testing.assert_accurate(np.ones((1, 1, 1, 128), np.float32), *inputs, scale=1)
    with pytest.raises(AssertionError, match="outside the accuracy rule"):
        testing.assert_accurate(np.full((1, 1, 1, 128), 0.879, np.float32), *inputs, scale=1)


def test_an_empty_row_must_have_an_infinite_lse(problem):
    inputs, out, lse = problem
    lse[0, 0, 0] = -1e30
    assert not testing.Checker(*inputs, mask=masks.causal()).measure(out, lse).ok


@pytest.mark.parametrize("kv_form", KEY_FORMS[1:])
@pytest.mark.parametrize("q_form", QUERY_FORMS[1:])
def test_every_storage_form_gives_each_sequence_its_own_answer(q_form, kv_form):
    batch = sequences([5, 0, 2, 1], [2, 4, 5, 0], ramp=True)
    stored = store(batch, q_form, kv_form, page_size=3)
    options = {"mask": masks.causal(), **stored.indices}
    out, lse = testing.reference(*stored.operands, **options)
    means = [out[rows][:, 0, 0].tolist() for rows in stored.rows]
    assert means == [[0, 0, 0, 1, 1.5], [], [2.5, 3], [0]]

    checker = testing.Checker(*stored.operands, **options)
    assert checker.measure(out, lse).ok
    out[stored.rows[2]] += 0.01
    assert not checker.measure(out, lse).ok


def test_padding_rows_count_and_unowned_rows_do_not():
    for q_form, ok in (("padded", False), ("ragged", True)):
        stored = store(sequences([2], [3]), q_form, "dense")
        out, _ = testing.reference(*stored.operands, **stored.indices)
        out[..., -1, :, :] = math.nan
        assert testing.Checker(*stored.operands, **stored.indices).measure(out).ok == ok
