"""Draws descriptions from a seed."""

import numpy as np

from batches import KEY_FORMS, QUERY_FORMS, quantise, sequences, store
from devices import BF16, CAUSAL, F16, F32
from expressions import RandomMask
from fa_mlir import masks, ops, scores


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def normal(self, *shape):
        return self.rng.standard_normal(shape, F32)

    def broadcast_shape(self, shape):
        sizes = [1 if self.chance(0.3) else size for size in shape]
        return sizes[self.one_of(0, 0, 1, 2, 3) :]

    def mask(self, upload, shape):
        """Returns a mask for scores of `shape`."""
        rng, size = self.rng, self.one_of(1, 20, 64, 150)
        ids = np.cumsum(rng.random(shape[::3]) < 0.02, axis=1)
        return self.one_of(
            lambda: CAUSAL,
            lambda: masks.window(size, self.one_of(0, 0, 9, None)),
            lambda: masks.chunked(size),
            lambda: CAUSAL | masks.prefix(size),
            lambda: masks.documents(upload(ids)),
            lambda: masks.dense(upload(rng.random(self.broadcast_shape(shape)) < 0.7)),
            lambda: RandomMask(rng).mask(upload),
            lambda: self.mask(upload, shape) & self.mask(upload, shape),
            lambda: self.mask(upload, shape) | ~self.mask(upload, shape),
        )()

    def variant(self, upload, shape):
        batch, heads = shape[:2]
        gain = ops.capture(self.rng.uniform(0.5, 2))
        options = {
            "align": "top_left",
            "scale": self.one_of(0.05, -0.2, 0.3),
            "softcap": self.one_of(1.5, 30.0),
            "bias": self.normal(*self.broadcast_shape(shape)).astype(self.one_of(F32, BF16, F16)),
            "alibi_slopes": abs(self.normal(*self.one_of([heads], [batch, heads]))) / 16,
            "sinks": 2 * self.normal(heads),
            "score_mod": self.one_of(
                scores.relative_position(upload(self.normal(heads, 41))),
                lambda s, b, h, i, j: gain * s - ops.log(1 + abs(i - j)) + (ops.row() + b) % 2,
            ),
        }
        options = {name: value for name, value in options.items() if self.chance(0.3)}
        return options | ({"mask": self.mask(upload, shape)} if self.chance(0.85) else {})

    def problem(self, upload):
        """Returns Q, K and V, the options that say what to compute, and the heads in a group."""
        q_form, kv_form = self.one_of(*QUERY_FORMS), self.one_of(*KEY_FORMS)
        count, group, kv_heads = self.one_of(1, 2, 4), self.one_of(1, 2, 3, 4), self.one_of(1, 2)
        q_lens, kv_lens = (
            [longest]
            + [longest if form == "dense" else self.rng.integers(longest) for _ in range(count - 1)]
            for form, longest in (
                (q_form, self.one_of(1, 4, 40, 150)),
                (kv_form, self.one_of(30, 129, 420)),
            )
        )
        in_fp8 = self.one_of("", "", "", "kv", "qkv")
        depth = (
            self.one_of(64, 64, 128, 32, 80) if in_fp8 else self.one_of(64, 64, 128, 24, 80, 136)
        )
        sizes = {"heads": group * kv_heads, "kv_heads": kv_heads, "depth": depth}
        batch = sequences(q_lens, kv_lens, dtype=self.one_of(BF16, F16), **sizes)
        stored = store(batch, q_form, kv_form, page_size=self.one_of(1, 7, 16, 64))
        operands, scales = quantise(in_fp8, *stored.operands)
        variant = self.variant(upload, (count, group * kv_heads, q_lens[0], kv_lens[0]))
        return operands, stored.indices | scales | variant, group
