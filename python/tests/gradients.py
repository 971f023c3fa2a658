"""What the tests of the backward pass share."""

import numpy as np

from devices import F16, F32, random, select_meaning
from fa_mlir import testing

E0, E1 = np.eye(2, 32)
LOWEST = np.finfo(F32).min


def like_output(q, v):
    """Returns a gradient of O, which is NaN wherever Q is."""
    return (random(*q.shape[:-1], v.shape[-1]) + 0 * q[..., :1].astype(F32)).astype(q.dtype)


def check(device, q, k, v, **options):
    return device.check_backward(like_output(q, v), q, k, v, **options)


def check_poisoned(device, inputs, poison, compared=(..., ..., ...), stats=False, **options):
    """Holds the `compared` gradients to those from before `poison(d_out, q, k)`."""
    q, k, v = inputs
    d_out = like_output(q, v)
    out, lse = testing.reference(*inputs, **options)
    checker = testing.GradientChecker(d_out, *inputs, **options)
    lse = device.run(*inputs, stats=True, **options)[1] if stats else lse.astype(F32)
    poison(d_out, q, k)
    found = device.backward(d_out, *inputs, out.astype(q.dtype), lse, **options)
    mended = [expected.astype(q.dtype) for expected in checker.expected]
    for x, y, part in zip(mended, found, compared, strict=True):
        x[part] = y[part]
    accuracies = checker.measure(*mended)
    assert all(each.ok for each in accuracies.values()), accuracies
    return found


def rows(*vectors, heads=1, dtype=F16):
    """Returns one sequence that has these rows in each head."""
    return np.array(vectors)[None, :, None].repeat(heads, 2).astype(dtype)


def pair(heads=1, kv_heads=1):
    """Returns dO, Q, K and V of one query that weighs two keys alike."""
    return (
        *(rows(E0, heads=heads) for _ in range(2)),
        *(rows(x, -x, heads=kv_heads) for x in (E1, E0)),
    )


def gradients(device, d_out, q, k, v, *, d_lse=None, grad_dtype=None, **options):
    """Runs from the reference's O and LSE, with a scale of 1."""
    out, lse = testing.reference(q, k, v, scale=1.0, **select_meaning(options))
    saved = out.astype(q.dtype), lse.astype(F32)
    options |= {"d_lse": d_lse, "grad_dtype": grad_dtype, "scale": 1.0}
    return device.backward(d_out, q, k, v, *saved, **options)


def expect(found, *expected):
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x.astype(float), y.astype(float), rtol=2e-3, atol=0)
