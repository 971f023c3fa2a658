"""A call may not write memory that it reads, or write any twice."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import fa_mlir
from devices import F16, F32, HOPPER, normal, random, split_schedule
from fa_mlir import _arrays, masks, testing


def refused(first, second):
    other = "itself" if second is None else f"'{second}'"
    return pytest.raises(ValueError, match=f"'{first}' is written, but overlaps {other}; give")


def test_an_output_may_not_be_an_input(backend):
    q, x, _ = normal(700, 700, dtype=F16)
    before = x.copy()
    q, x = backend.upload(q), backend.upload(x)
    with refused("out", "k"):
        fa_mlir.attention(q, x, x, out=x, **backend.options(seed=0))
    with refused("out", "q"):
        fa_mlir.attention(x, q, q, out=x, **backend.options(seed=0))
    assert (_arrays.to_numpy(x) == before).all()


def test_slices_of_one_buffer_are_not_refused(backend):
    packed = random(2, 37, 4, 2, 64, dtype=F16)
    expected, _ = testing.reference(*(packed[:, :, n] for n in range(3)))
    memory = backend.upload(packed)
    q, k, v, out = (memory[:, :, n] for n in range(4))
    fa_mlir.attention(q, k, v, out=out, **backend.options(seed=0))
    np.testing.assert_allclose(_arrays.to_numpy(out), expected, atol=2e-3)


def test_each_array_is_named():
    q, k, v = normal(8, 8, 8, dtype=F32)
    out = np.zeros_like(q)
    square, row = out.reshape(8, 8), out.reshape(-1)[-8:]
    for name, options in {
        "bias": {"bias": square},
        "sinks": {"sinks": row[-1:]},
        "kv_lengths": {"kv_lengths": row.view(np.int32)[:1]},
        "m": {"mask": masks.window(3, 0) & masks.dense(row.view(bool)[-8:])},
        "score_mod: row": {"score_mod": lambda s, b, h, i, j: s + row[j], "softcap": 2.0},
    }.items():
        with refused("out", name):
            fa_mlir.attention(q, k, v, out=out, **options)
    kernel = fa_mlir.compile(q, k, v, return_lse=True)
    with refused("lse_out", "out"):
        kernel(q, k, v, out=out, lse_out=row[None, None])
    with refused("lse_out", "v"):
        kernel(q, k, v, lse_out=v[:, 3])
    with refused("out", None):
        kernel(q, k, v, out=as_strided(out, strides=(0, 28, 0, 4)))


def test_a_workspace():
    q, k, v = normal(1, 600, dtype=F16, heads=2)
    options = {"target": HOPPER, "splits": 2, "schedule": split_schedule("workspace")[HOPPER]}
    with refused("workspace", "k"):
        fa_mlir.attention(q, k, v, workspace=k.reshape(-1).view(np.uint8), **options)
    memory = np.zeros(1 << 16, np.uint8)
    first, last = (x.view(F16).reshape(q.shape) for x in (memory[:256], memory[-256:]))
    with refused("workspace", "out"):
        fa_mlir.attention(q, k, v, out=first, workspace=memory, **options)
    # The plan does not reach that far.
    fa_mlir.attention(q, k, v, out=last, workspace=memory, **options)
    testing.assert_accurate(last, q, k, v)


def test_a_merge():
    outs, lses = random(2, 1, 5, 1, 8), random(2, 1, 1, 5)
    with refused("out", r"outs\[1\]"):
        fa_mlir.lse_combine(outs, lses, out=outs[1])
    with refused("lse_out", r"lses\[0\]"):
        fa_mlir.lse_combine(outs, lses, lse_out=lses[0])


def test_exactly_the_views_that_share_a_byte_are_refused():
    rng, memory = np.random.default_rng(0), np.zeros(4096, np.uint8)

    def draw(shape, dtype):
        """Returns a view with any strides, and the bytes of each of its elements."""
        size = np.dtype(dtype).itemsize
        strides = [*(rng.integers(1, 40, 3) * rng.choice([-size, size], 3)), size]
        start = 2048 + size * int(rng.integers(-20, 20))
        offsets = start + np.tensordot(strides, np.indices(shape), 1)
        touched = (offsets[..., None] + np.arange(size)).ravel().tolist()
        return np.ndarray(shape, dtype, memory, start, strides), touched

    outcomes = []
    k = np.zeros((2, 1, 2, 2), F16)
    kernel = fa_mlir.compile(k, k, k, out_dtype=F32)
    for _ in range(1000):
        (q, read), (out, written) = (draw((2, 3, 2, 2), dtype) for dtype in (F16, F32))
        outcomes.append(
            "q" if set(read) & set(written) else None if len(set(written)) < len(written) else "ok"
        )
        if outcomes[-1] == "ok":
            kernel(q, k, k, out=out)
        else:
            with refused("out", outcomes[-1]):
                kernel(q, k, k, out=out)
    assert min(map(outcomes.count, ("q", None, "ok"))) > 50
