"""Seeded attention with random masks and scores, through both front ends, against NumPy."""

import os
import random

import numpy as np
import pytest

from test_raising import FUSE, tools  # noqa: F401 (a fixture)

pytestmark = pytest.mark.slow

LOWEST = float(np.finfo(np.float32).min)


def attend(xp, seed, q, k, v, numbers, matrix, marks):
    """Draws the same formula whether `xp` is NumPy, JAX's or PyTorch."""
    draw = random.Random(seed)
    if draw.random() < 0.2:
        q, matrix = q[:, :, 1:], matrix[1:]
    queries, keys = q.shape[2], k.shape[2]
    i, j = xp.arange(queries)[:, None], xp.arange(keys)[None]
    head, mark = xp.arange(4)[:, None, None], marks[:, None, None]

    def condition(depth):
        n = draw.randint(-2, 3)
        leaves = [
            lambda: j <= i,
            lambda: j <= i + (keys - queries),
            lambda: j - i < n,
            lambda: i - j <= n,
            lambda: j + n >= i + keys - queries,
            lambda: j < n,
            lambda: 2 * j > i + n,
            lambda: j <= i + head,
            lambda: j - i <= marks.shape[0],
            lambda: mark != 0,
            lambda: matrix > 0,
            lambda: j != i + n,
        ]
        joined = [
            lambda: condition(depth - 1) & condition(depth - 1),
            lambda: condition(depth - 1) | condition(depth - 1),
            lambda: ~condition(depth - 1),
        ]
        return draw.choice(joined if depth and draw.random() < 0.5 else leaves)()

    def fill():
        return draw.choice([-np.inf, -np.inf, LOWEST, -3.0])

    steps = [
        lambda s: xp.where(condition(2), s, fill()),
        lambda s: xp.where(condition(2), fill(), s),
        lambda s: s + xp.where(condition(2), 0.0, -np.inf),
        lambda s: s - xp.where(condition(2), np.inf, 0.0),
        lambda s: s * 0.5,
        lambda s: 3 * xp.tanh(s / 3),
        lambda s: s + matrix,
        lambda s: s + numbers[:, None, None] * (j - i),
        lambda s: s + numbers[0],
    ]
    s = q @ xp.swapaxes(k, 2, 3)
    for _ in range(draw.randint(1, 3)):
        s = draw.choice(steps)(s)
    powers = xp.exp(s - xp.amax(s, 3)[..., None])
    total = xp.sum(powers, 3)[..., None]
    return powers @ v / total if draw.random() < 0.3 else powers / total @ v


@pytest.mark.parametrize("seed", range(int(os.environ.get("FA_RAISING_CASES", "40"))))
def test_a_random_formula(tools, seed):  # noqa: F811
    import jax.numpy as jnp
    import torch

    class Attention(torch.nn.Module):
        def forward(self, q, k, v, numbers, matrix, marks):
            return attend(torch, seed, q, k, v, numbers, matrix, marks)

    numbers = np.random.default_rng(seed)

    def draw(batch, queries, keys):
        shapes = [(batch, 4, n, 8) for n in (queries, keys, keys)] + [(4,), (queries, keys)]
        floats = [numbers.standard_normal(shape, np.float32) for shape in shapes]
        return [*floats, numbers.integers(0, 3, (batch, keys), np.int32)]

    inputs = draw(2, *numbers.choice([(6, 6), (3, 7), (7, 4)]))
    if seed % 2:
        module = tools.from_jax(lambda *given: attend(jnp, seed, *given), inputs)
    else:
        dynamic = [(0, 2)] * 3 + [(), (0, 1), (0, 1)]
        module = tools.from_torch(Attention(), tuple(map(torch.tensor, draw(3, 5, 9))), dynamic)
    raised = tools.fa_opt(module, *FUSE * (seed % 3 == 0), "--convert-linalg-to-fa")

    assert "math.exp" not in raised
    with np.errstate(all="ignore"):
        wide = (x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs)
        expected = np.nan_to_num(attend(np, seed, *wide))
    np.testing.assert_allclose(tools.execute(raised, inputs), expected.ravel(), atol=2e-5)
