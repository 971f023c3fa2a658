"""Traced functions mean what they do in Python, and what cannot be traced is refused."""

import functools
import math
import operator
import re

import numpy as np
import pytest

import fa_mlir
from devices import BF16, F16, F32, FP8, Cpu, Hardware, normal
from fa_mlir import _tracer, masks, ops, testing

XS, YS = range(-20, 21), range(-3, 4)
GLOBAL_TABLE = np.arange(10, dtype=F32)


def wrap(x):
    return (x + 2**31) % 2**32 - 2**31


def augmented(x, y):
    z = x
    z += y
    z *= 2
    return z - x


# What is traced, and if that does not run on Python's integers, what gives the same there.
EXPRESSIONS = {
    "arithmetic": [lambda x, y: 3 - x * y + (-x) + abs(y) + (+y)],
    "floor division": [lambda x, y: x // 7 + 10 * (x // -3) + 100 // (abs(y) + 1)],
    "remainder": [lambda x, y: x % 7 + 10 * (x % -3) + 100 % (abs(y) + 4)],
    "divisor": [lambda x, y: x // y * 8 + x % y, lambda x, y: x // (y or 1) * 8 + x % (y or 1)],
    "true division": [lambda x, y: x / 8 + 3 / (y + 0.5)],
    "floats": [lambda x, y: (x * 0.75) // 2 + (x * 0.75) % -2.0],
    "comparisons": [lambda x, y: (x < y) + 2 * (x <= y) + 4 * (x == y) + 8 * (x != 2) - (x < 3)],
    "mixed comparisons": [lambda x, y: 1 * (x >= y + 0.5) + 2 * (x < math.inf) + 4 * (x < 2**40)],
    "bits": [lambda x, y: (x & y) + (x | 5) + (x ^ y) + ~x + (x << 2) + (x >> 1)],
    "long shifts": [
        lambda x, y: (x >> y * y * 5) + (1 << y * y * 4) % 7,
        lambda x, y: (x >> y * y * 5) + wrap(1 << y * y * 4) % 7,
    ],
    "bools": [
        lambda x, y: 1 * (~(x > 0) ^ (y > 0) | (x == 3) & True),
        lambda x, y: ((x <= 0) ^ (y > 0)) or x == 3,
    ],
    "powers": [lambda x, y: y**3 + x**0 + 2**y + (y + 4) ** -2 + abs(x) ** 0.5 + (y + 4) ** 1.5],
    "wrapping": [lambda x, y: x * 2000000011 % 101, lambda x, y: wrap(x * 2000000011) % 101],
    "64 bits": [lambda x, y: x * 4000000007 % 101],
    "augmented": [augmented],
    "choices": [
        lambda x, y: ops.where(x > y, x, 0.5) + ops.minimum(x, y) + ops.clip(x, -2, 9.5),
        lambda x, y: (x if x > y else 0.5) + min(x, y) + min(max(x, -2), 9.5),
    ],
    "rounding": [
        lambda x, y: ops.floor(x / 4) + 3 * ops.ceil(x / 4) + 9 * ops.to_int(x / 4),
        lambda x, y: math.floor(x / 4) + 3 * math.ceil(x / 4) + 9 * int(x / 4),
    ],
    "saturation": [
        lambda x, y: ops.to_int(x * 1e30) >> 28,
        lambda x, y: 7 if x > 0 else -8 * (x < 0),
    ],
    "exponentials": [
        lambda x, y: ops.exp(y) + ops.exp2(y) + ops.tanh(x / 8) + ops.erf(y / 2),
        lambda x, y: math.exp(y) + 2**y + math.tanh(x / 8) + math.erf(y / 2),
    ],
    "logarithms": [
        lambda x, y: ops.log(x + 21) + ops.log2(y + 4) + ops.rsqrt(y + 4),
        lambda x, y: math.log(x + 21) + math.log2(y + 4) + (y + 4) ** -0.5,
    ],
    "waves": [
        lambda x, y: ops.sin(x) + ops.cos(y) + ops.sqrt(ops.to_float(x + 20)),
        lambda x, y: math.sin(x) + math.cos(y) + math.sqrt(x + 20),
    ],
    "numpy": [
        lambda x, y: np.where(np.logical_and(x, y > 0), np.tanh(x), np.clip(x, -4, np.int8(2)))
    ],
    "captured numbers": [
        lambda x, y: x // ops.capture(3) * ops.capture(0.5) + ops.capture(True),
        lambda x, y: x // 3 * 0.5 + 1,
    ],
    "lengths": [
        lambda x, y: ops.row() + ops.q_length() - ops.kv_length() + ops.kv_offset(),
        lambda x, y: x + 20 + 41 - 1,
    ],
}


def one_key(heads):
    """Returns inputs whose LSE is the score function's value, with `b` over YS and `i` over XS."""
    q, k, v = normal(len(XS), 1, batch=len(YS), heads=heads)
    return 0 * q, k, v


def each_expression_in_a_head(s, b, h, i, j):
    for head, (traced, *_) in enumerate(EXPRESSIONS.values()):
        s = ops.where(h == head, traced(i + XS[-1], b + YS[0]), s)
    return s


@functools.cache
def tabulate(backend):
    inputs, options = one_key(len(EXPRESSIONS)), {"score_mod": each_expression_in_a_head}
    return (backend.run(*inputs, **options) if backend else testing.reference(*inputs, **options))[
        1
    ]


def check_expression(backend, name):
    expected = [[float(EXPRESSIONS[name][-1](x, y)) for x in XS] for y in YS]
    values = tabulate(backend)[:, list(EXPRESSIONS).index(name)]
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_kernels_compute_what_python_does(backend, name):
    check_expression(backend, name)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_the_reference_computes_what_python_does(name):
    check_expression(None, name)


def test_arrays_of_every_type(backend):
    types = (bool, "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", BF16, F16, F32, "f8", FP8)
    arrays = [np.array([3, -1, 0, 96]).astype(dtype) for dtype in types]
    captured = [ops.capture(backend.upload(array)) for array in arrays]

    def score_mod(s, b, h, i, j):
        for head, array in enumerate(captured):
            s = ops.where(h == head, array[b - 1] % 1000, s)
        return s

    _, lse = backend.check(*one_key(len(types)), score_mod=score_mod)
    # A uint64 is read as an int64.
    expected = [
        [0, *(wrap(int(x)) if a.itemsize == 8 else int(x) for x in a), 0, 0] for a in arrays
    ]
    np.testing.assert_allclose(lse[..., 0].T, np.mod(expected, 1000), atol=2e-3)


def test_an_array_may_have_any_strides(backend):
    grid = np.arange(21, dtype=F32).reshape(3, 7)
    views = [grid.T, grid[::2, ::3], np.broadcast_to(grid[1], (7, 7)).T]
    # PyTorch has no negative strides.
    for view in views if isinstance(backend, Hardware) else [*views, grid[::-1, ::-1]]:
        table = backend.upload(view)
        _, lse = backend.check(*one_key(1), score_mod=lambda s, b, h, i, j, t=table: t[b, 1])
        np.testing.assert_allclose(lse[: len(view), 0, 0], view[:, 1], atol=2e-3)


def test_an_index_of_64_bits_is_not_truncated(backend):
    table = backend.upload(np.array([5, 7], F32))
    places = backend.upload(np.array([1, 2**32, 2**32 + 1, -(2**32), 0, -1, 2**63 - 1]))
    _, lse = backend.check(*one_key(1), score_mod=lambda s, b, h, i, j: table[places[b]])
    np.testing.assert_allclose(lse[:, 0, 0], [7, 0, 0, 0, 5, 0, 0], atol=2e-3)


def ways_to_reach(table):
    def helper(index, depth=2):
        return helper(index, depth - 1) if depth else table[index]

    class Layer:
        weights = table

        def __call__(self, s, b, h, i, j):
            return ops.capture(self.weights)[b]

        def method(self, s, b, h, i, j):
            return table[b]

    rows, zero = table.reshape(5, 2), np.zeros((), F32)
    return {
        "closure": lambda s, b, h, i, j: table[b],
        "default": lambda s, b, h, i, j, t=table: t[b],
        "keyword": lambda s, b, h, i, j, *, t=table: t[b],
        "global": lambda s, b, h, i, j: sum(GLOBAL_TABLE[b] for _ in range(2)) / 2,
        "helper": lambda s, b, h, i, j: helper(b),
        "partial": functools.partial(lambda t, s, b, h, i, j: t[b], table),
        "attribute": Layer(),
        "method": Layer().method,
        "rows": lambda s, b, h, i, j: rows[b // rows.shape[1]][b % 2] + zero,
        "from the end": lambda s, b, h, i, j: table[b] + table[-1] - (len(table) - 1),
    }


@pytest.mark.parametrize("way", ways_to_reach(GLOBAL_TABLE))
def test_a_function_reads_the_arrays_among_its_variables(way):
    _, lse = Cpu().check(*one_key(1), score_mod=ways_to_reach(GLOBAL_TABLE.copy())[way])
    assert lse[:, 0, 0].tolist() == list(range(len(YS)))


def test_unused_and_reordered_captures_reach_the_right_arguments(backend):
    first, second, unused = (ops.capture(x) for x in (2.0, 2.0, 9))
    table = backend.upload(GLOBAL_TABLE)

    def score_mod(s, b, h, i, j):
        ignored, entry = unused + i, table[b]  # noqa: F841
        return (ops.capture(5) - entry) / second + first

    mask = masks.function(lambda b, h, i, j: (table[j] > ops.capture(7)) | True) & masks.prefix(1)
    _, lse = backend.check(*one_key(1), mask=mask, score_mod=score_mod)
    np.testing.assert_allclose(lse[:, 0, 0], (5 - np.arange(7)) / 2 + 2, atol=2e-3)


def test_operations_carry_the_users_line_whatever_the_file_is_called():
    source = compile("\n\nlambda b, h, i, j: j < i", 'a "b"\\é%$\n.py', "eval")
    text = fa_mlir.compile(*one_key(1), mask=masks.function(eval(source))).ir()
    assert r'arith.cmpi slt, %j, %i : i32 loc("a \22b\22\5C\C3\A9%$\0A.py":3:20)' in text


class Holder:
    table = GLOBAL_TABLE


COMPLEX = np.zeros(3, complex)


@pytest.mark.parametrize(
    ("visible", "error", "message"),
    [
        (lambda b, h, i, j: True if j < i else h > 0, TypeError, "ops.where for 'if'"),
        (lambda b, h, i, j: j <= i and j > 3, TypeError, r"& \| ~ for 'and'"),
        (lambda b, h, i, j: not j <= i, TypeError, "'not'"),
        (lambda b, h, i, j: 0 <= i - j < 5, TypeError, r"\(a < x\) & \(x < b\)"),
        (lambda b, h, i, j: j <= i & j > 3, TypeError, "cannot branch"),
        (lambda b, h, i, j: j < max(i, 4), TypeError, "ops.maximum"),
        (lambda b, h, i, j: math.exp(j) < 9, TypeError, "ops.exp for math.exp"),
        (lambda b, h, i, j: int(j / 2) < i, TypeError, "ops.to_int for int"),
        (lambda b, h, i, j: j < [4, 9][h], TypeError, "an array instead of a list"),
        (lambda b, h, i, j: j in {1, 2}, TypeError, "a set or a dict"),
        (lambda b, h, i, j: Holder.table[j] > 0, TypeError, r"ops.capture\(array\)"),
        (lambda b, h, i, j: np.arctan(j) > 0, TypeError, "'arctan' cannot be lowered"),
        (lambda b, h, i, j: np.add(i, j, dtype=F16) > 0, TypeError, "no options"),
        (lambda b, h, i, j: GLOBAL_TABLE.sum() > j, TypeError, "'.sum' cannot be lowered"),
        (lambda b, h, i, j: GLOBAL_TABLE[1:][j] > 0, TypeError, "an element at a time"),
        (lambda b, h, i, j: GLOBAL_TABLE[i, j] > 0, TypeError, "'GLOBAL_TABLE' has 1 dim"),
        (lambda b, h, i, j: j < GLOBAL_TABLE, TypeError, "needs 1 more"),
        (lambda b, h, i, j: GLOBAL_TABLE[j / 2] > 0, TypeError, "is a float; use //"),
        (lambda b, h, i, j: COMPLEX[j] > 0, TypeError, "'COMPLEX' is complex128"),
        (lambda b, h, i, j: j < "5", TypeError, "a str cannot be lowered"),
        (lambda b, h, i, j: (j / 2 & 1) == 0, TypeError, "take no floats"),
        (lambda b, h, i, j: j % 0 == 0, ValueError, "division by zero"),
        (lambda b, h, i, j: (-1) ** j > 0, ValueError, "must be positive"),
        (lambda b, h, i, j: j < 2**64, ValueError, "does not fit in 64 bits"),
        (lambda b, h, i, j: j < ops.capture(2**31), ValueError, "does not fit in 32 bits"),
        (lambda b, h, i, j: i - j, TypeError, "must return a bool, but this returns an integer"),
        (lambda b, h, i, j: None, TypeError, "returns a NoneType"),
        (lambda i, j: j <= i, TypeError, r"must take \(b, h, i, j\)"),
    ],
)
def test_a_mask_is_refused_at_its_line(visible, error, message):
    place = re.escape(f"{__file__}:{visible.__code__.co_firstlineno}: ")
    with pytest.raises(error, match=f"^{place}.*{message}"):
        masks.function(visible)


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, i, j: s if j < i else 0, "cannot branch"),
        (lambda s, b, h, i, j: j <= i, "returns a bool; to hide keys, use masks.function"),
        (lambda b, h, i, j: 0, r"must take \(s, b, h, i, j\)"),
    ],
)
def test_a_score_function_is_refused_at_its_line(score_mod, message):
    with pytest.raises(TypeError, match=f"py:{score_mod.__code__.co_firstlineno}: .*{message}"):
        fa_mlir.attention(*one_key(1), score_mod=score_mod)


def test_traced_values_do_not_outlive_their_function():
    kept = []
    masks.function(lambda b, h, i, j: kept.append(i) is None)
    with pytest.raises(TypeError, match="cannot be kept"):
        masks.function(lambda b, h, i, j: j < kept[0])
    with pytest.raises(TypeError, match="'row' has a meaning only inside"):
        ops.row()


def add_ones(count):
    """Returns a score function of `count` additions, a constant and a yield."""
    return lambda s, b, h, i, j: functools.reduce(operator.add, [1] * count, s)


def test_a_function_may_have_as_many_ops_as_the_compiler_takes():
    assert len(_tracer.trace_score(add_ones(4094)).region.body.splitlines()) == 4095
    _, lse = testing.reference(*one_key(1), score_mod=add_ones(4094))
    assert (lse == 4094).all()
    with pytest.raises(fa_mlir.CompileError, match=r"py:\d+: 'score_mod' has 4097 ops, .* is 4096"):
        fa_mlir.attention(*one_key(1), score_mod=add_ones(4095))


def test_unused_ops_do_not_count():
    masks.function(lambda b, h, i, j: (add_ones(5000)(i, b, h, i, j), j <= i)[1])


def doubled(x, depth):
    return doubled(x, depth - 1) + doubled(x, depth - 1) if depth else x


@pytest.mark.parametrize("score_mod", [add_ones(100_000), lambda s, b, h, i, j: doubled(s, 60)])
def test_a_huge_function_is_stopped(score_mod):
    with pytest.raises(fa_mlir.CompileError, match=r"'score_mod' has not returned .* is 4096"):
        fa_mlir.attention(*one_key(1), score_mod=score_mod)


def as_closure(inner):
    return lambda b, h, i, j: inner(b, h, i, j) & (j <= i)


def as_partial(inner):
    return functools.partial(lambda first, second, *indices: first(*indices), inner, inner)


@pytest.mark.parametrize(("wrap_once", "depth"), [(as_closure, 600), (as_partial, 60)])
def test_functions_nest_until_pythons_stack_ends(wrap_once, depth):
    functions = [lambda b, h, i, j: GLOBAL_TABLE[j] > 0]
    for _ in range(3000):
        functions.append(wrap_once(functions[-1]))
    assert len(masks.function(functions[depth]).captures) == 1
    with pytest.raises(fa_mlir.CompileError, match="nests its calls more deeply than Python"):
        masks.function(functions[-1])


@pytest.mark.parametrize(
    ("grow", "steps"),
    [
        (lambda mask: mask & masks.causal(), 2047),
        (lambda mask: masks.causal() | mask, 2047),
        (lambda mask: ~~mask, 1023),
        (lambda mask: mask & mask, 11),
    ],
    ids=["left", "right", "not", "doubling"],
)
def test_masks_combine_up_to_the_limit(grow, steps):
    mask, inputs = masks.causal(), normal(3, 5)
    for _ in range(steps):
        mask = grow(mask)
    names = [line.partition(" ")[0] for line in mask.region.body.splitlines()]
    assert len(set(names)) == len(names) > 4090
    assert max(map(len, names)) < 50
    assert "causal()" in repr(mask)
    expected, _ = testing.reference(*inputs, mask=masks.causal())
    assert np.array_equal(testing.reference(*inputs, mask=mask)[0], expected)
    with pytest.raises(fa_mlir.CompileError, match=r"combined mask has \d+ ops, .* limit is 4096"):
        grow(mask)
