"""A call whose signature is known is held to every rule, and reads its own arguments."""

import copy
import functools
import gc
import inspect
import itertools
import sys
import types
import weakref
from unittest import mock

import numpy as np
import pytest

import fa_mlir
from devices import F32, normal, random
from fa_mlir import _attention, _closures, _retracer, _tracer, masks, ops, testing

GAIN = 1.0


def test_a_signature_is_bound_once():
    def run(batch, q_len, kv_len):
        inputs = normal(q_len, kv_len, 24, dtype=F32, batch=batch, heads=3)
        options = {"mask": masks.window(kv_len // 2, 0), "scale": 1 / kv_len}
        options |= {"kv_lengths": np.full(batch, kv_len - 1), "bias": random(q_len, kv_len)}
        out = fa_mlir.attention(*inputs, **options, max_kv_len=kv_len)
        testing.assert_accurate(out, *inputs, **options)

    with mock.patch.object(_attention, "describe", wraps=_attention.describe) as describe:
        for sizes in ((1, 1, 5), (1, 1, 6), (3, 4, 9)):
            run(*sizes)
    assert describe.call_count == 1


def ints(*values):
    return np.array(values, np.int32)


DENSE = dict(zip("qkv", normal(5, 7, dtype=F32, batch=2, heads=2, kv_heads=2), strict=True))
RAGGED = DENSE | {"q": DENSE["q"][0], "q_offsets": ints(0, 2, 5)}
PAGED = RAGGED | {"page_table": ints([0], [1]), "kv_lengths": ints(7, 7)}
SHAPED = {
    "alibi_slopes": random(2, 2),
    "sinks": random(2),
    "k_scale": random(2),
    "softcap": 3.0,
    "scale": 1,
}
VISIBLE, IDS = np.ones((5, 7), bool), ints([0])


@pytest.mark.parametrize(
    ("good", "wrong", "error", "message"),
    [
        (DENSE | {"bias": random(5, 7)}, {"bias": random(5, 8)}, ValueError, "'bias' has shape"),
        (DENSE | SHAPED, {"softcap": 0.0}, ValueError, "'softcap' is 0.0"),
        (DENSE | SHAPED, {"scale": 10**400}, ValueError, "'scale' is 1000"),
        (PAGED | SHAPED, {"alibi_slopes": random(3, 2)}, ValueError, "'alibi_slopes' has shape"),
        (PAGED | SHAPED, {"sinks": random(3)}, ValueError, "'sinks' has shape"),
        (PAGED | SHAPED, {"k_scale": random(3)}, ValueError, "'k_scale' has shape"),
        (PAGED | SHAPED, {"kv_lengths": ints(7, 7, 7)}, ValueError, "'kv_lengths' is for 3"),
        (PAGED | SHAPED, {"page_table": ints([0])}, ValueError, "'page_table' is for 1"),
        (PAGED | SHAPED, {"q_offsets": ints()}, ValueError, "'q_offsets' is empty"),
        (PAGED | SHAPED, {"max_q_len": -1}, ValueError, "'max_q_len' is -1"),
        (RAGGED, {"q_offsets": ints(0, 5)}, ValueError, "'k' is for 2 .* 'q_offsets' is for 1"),
        (DENSE | {"splits": 2}, {"splits": 2.0}, TypeError, "'splits' is a float"),
        (DENSE | {"splits": 2}, {"splits": [2]}, TypeError, "'splits' is a list"),
        (DENSE, {"lse_out": random(2, 2, 5)}, TypeError, "no argument called 'lse_out'"),
        (DENSE, {"k": None}, TypeError, "'k' is a NoneType"),
        (
            DENSE | {"mask": masks.dense(VISIBLE[:1])},
            {"mask": masks.dense(np.ones((6, 7), bool))},
            ValueError,
            "'m' has shape",
        ),
        (
            DENSE | {"mask": masks.function(lambda b, h, i, j: IDS[b, i] == IDS[b, j])},
            {"mask": masks.documents(IDS)},
            ValueError,
            "'ids' has shape",
        ),
    ],
)
def test_rules_hold_where_no_entries_are_checked(good, wrong, error, message):
    """That is how a call on a GPU goes."""
    fa_mlir.attention(**good, check=False)
    with pytest.raises(error, match=message):
        fa_mlir.attention(**good | wrong, check=False)


def test_a_call_keeps_nothing():
    def run():
        arrays = [*normal(3, 5, dtype=F32), random(5), np.zeros(64, np.uint8)]
        q, k, v, table, workspace = arrays
        options = {"score_mod": lambda s, b, h, i, j: s + table[j], "workspace": workspace}
        arrays += fa_mlir.attention(q, k, v, **options, return_lse=True)
        with pytest.raises(ValueError, match="'out' is written, but overlaps"):
            fa_mlir.attention(q, k, v, **options, return_lse=True, out=q)
        return list(map(weakref.ref, arrays))

    def count_blocks(calls):
        for _ in range(calls):
            references = run()
        gc.collect()
        assert [each() for each in references] == [None] * 7
        sys._clear_type_cache()  # It keeps the names that were looked up last.
        return sys.getallocatedblocks()

    before = count_blocks(50)
    assert count_blocks(300) - before < 150


def interrupt_at(count):
    """Returns a profiler that raises as Ctrl-C would, at the start of a function, and its log."""
    started = []

    def profiler(frame, event, _):
        # Python itself drops what is raised as a generator is closed.
        if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            started.append(frame.f_code.co_qualname)
            if len(started) > count:
                raise KeyboardInterrupt

    return profiler, started


@pytest.mark.parametrize("framework", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_an_interrupt_is_never_dropped(framework):
    inputs = [pytest.importorskip(framework).asarray(x) for x in normal(3, 5, dtype=F32)]
    call = functools.partial(fa_mlir.attention, *inputs, mask=masks.causal(), check=False)
    call()
    for count in itertools.count():
        profiler, started = interrupt_at(count)
        try:
            sys.setprofile(profiler)
            call()
        except KeyboardInterrupt:
            continue
        finally:
            sys.setprofile(None)
        assert len(started) == count, f"{started[-1]} dropped it"
        break


def test_a_score_function_sees_its_variables_as_they_are(monkeypatch):
    inputs = normal(3, 5, dtype=F32)
    layer, settings, shift = types.SimpleNamespace(tables=[random(5)]), {"power": 1}, 0

    def score_mod(s, b, h, i, j):
        entry = ops.capture(layer.tables[0])[j + shift]
        return ops.capture(GAIN) * s + entry ** settings["power"]

    def check():
        out = fa_mlir.attention(*inputs, score_mod=score_mod)
        testing.assert_accurate(out, *inputs, score_mod=score_mod)

    check()
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check()
    layer.tables[0] = random(9)
    check()
    settings["power"] = 2
    check()
    shift = 1
    check()


def test_retracing_gives_what_tracing_does():
    first, second = random(4), random(4, 2)[:, 0]

    def score_mod(x, y, number, scalar, is_long, s, b, h, i, j):
        ignored = y[i]  # noqa: F841
        total = s * number + x[j] * scalar
        try:
            total += y[j / 2] if is_long is None else 0
        except TypeError:
            total -= ops.row()
        return total - y[h] if is_long else total

    usual = {"x": first, "y": second, "number": 1, "scalar": ops.capture(2), "is_long": False}
    changes = [
        {},
        *({"number": number} for number in (1.0, True, 0.0, -0.0, float("nan"))),
        *({"scalar": ops.capture(number)} for number in (3, 2.0, True)),
        {"y": first},
        {"x": second, "y": first},
        {"x": first.astype(np.float16)},
        {"is_long": True},
        {"is_long": None},
    ]
    functions = [
        _closures.rebind(functools.partial(score_mod, *(usual | change).values()))
        for change in changes
    ]
    for function in functions * 2:
        traced, expected = _retracer.trace_score(function), _tracer.trace_score(function)
        assert traced.region == expected.region
        assert traced.region.locations == expected.region.locations
        assert [id(each.value) for each in traced.captures] == [
            id(each.value) for each in expected.captures
        ]
    with mock.patch.object(_retracer, "Tracer", None):
        for function in functions[:-1]:
            _retracer.trace_score(function)


def test_a_copy_of_a_captured_number_is_another_argument():
    first = ops.capture(2.0)
    second = copy.copy(first)
    second.value = 3.0
    traced = _retracer.trace_score(lambda s, b, h, i, j: first * s + second)
    assert [each.value for each in traced.captures] == [2.0, 3.0]


def test_only_a_traced_values_missing_attribute_is_refused():
    def total(s, b, h, i, j):
        return s.sum()

    line = total.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=f"test_warm_calls.py:{line}: '.sum' cannot be lowered"):
        _retracer.trace_score(total)
    with pytest.raises(AttributeError, match="'float' object has no attribute 'sum'"):
        _retracer.trace_score(lambda s, b, h, i, j: s * GAIN.sum())
