"""Masks and score functions that are too long to unroll."""

import pytest

import fa_mlir
from devices import CAUSAL, HOPPER, TILED, normal, random, slow_unless
from fa_mlir import masks, ops


def scramble(i, j, rounds):
    for _ in range(rounds):
        j = (j * 3 + i) % 1021
    return j


def scrambled_mask(rounds):
    return masks.function(lambda b, h, i, j: scramble(i, j, rounds) < 500)


@pytest.mark.parametrize("q_len", [slow_unless(True, 140), slow_unless(False, 2)])
def test_a_long_mask_and_score_function(backend, q_len):
    table = backend.upload(random(2, 1021))

    def score_mod(s, b, h, i, j):
        return ops.tanh(s) + ops.capture(table)[h, scramble(j, i, 12)]

    inputs = normal(q_len, 200, heads=2)
    backend.check(*inputs, mask=CAUSAL & scrambled_mask(25), score_mod=score_mod)


def test_code_grows_with_the_ops_and_not_with_the_tile():
    def count_lines(rounds):
        options = {"mask": scrambled_mask(rounds), "target": HOPPER, "schedule": TILED[HOPPER]}
        return fa_mlir.compile(*normal(1, 1), **options).ir("asm").count("\n")

    # A thread of the tiled kernel has 32 scores, and a round takes about ten instructions.
    assert count_lines(130) - count_lines(110) < 20 * 10 * 4
