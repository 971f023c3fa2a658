"""The float64 reference and the accuracy rule that every kernel is held to.

The reference uses neither the compiler nor the tracer. NumPy arrays are checked with NumPy, and
PyTorch tensors with PyTorch on their own device, which makes long sequences affordable.

The yardstick is the reference's computation in float32, with `exp(s - max)` rounded to the type
of Q and the output to the output type. In FP8 that rounding keeps the exponent, so that no weight
is lost. A kernel may have twice the yardstick's RMS error and four times its worst error. As the
yardstick can happen to be exact, a quarter of the epsilon of Q's type (RMS) and a half (worst),
relative to the output's size, always pass.

Gradients are held to the same rule. Their yardstick rounds the output, the weights and the scores'
gradients. A gradient can cancel to nothing, so its size counts as at least 1/64 of its terms'.
Those of `wrt` may have too few elements for anyone's errors to be typical. With n elements, their
sizes count as at least 1 + 4 / sqrt(n) times their terms', and an epsilon as at least 2^-18.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Unpack

import ml_dtypes
import numpy as np

from fa_mlir._arrays import Array, is_torch
from fa_mlir._reference import Options, Problem, cast, namespace
from fa_mlir._reference_gradients import GradientProblem

__all__ = ["Accuracy", "Checker", "GradientChecker", "assert_accurate", "reference", "sample_rows"]


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """A kernel's errors against the reference, and what the rule allows."""

    rms: float
    rms_limit: float
    worst: float
    worst_limit: float
    lse: float
    """The LSE's worst error as a share of its tolerance: 2e-3, or 1e-3 of its size if more."""

    @property
    def ok(self) -> bool:
        """Whether the rule holds. It never does with a NaN."""
        return self.rms <= self.rms_limit and self.worst <= self.worst_limit and self.lse <= 1

    def __str__(self) -> str:
        """Returns one line for a log."""
        return (
            f"RMS error {self.rms:.2e} (limit {self.rms_limit:.2e}), "
            f"worst {self.worst:.2e} (limit {self.worst_limit:.2e}), "
            f"LSE at {self.lse:.0%} of its tolerance"
        )


def reference(
    q: Array, k: Array, v: Array, *, rows: Sequence[int] | None = None, **options: Unpack[Options]
) -> tuple[Array, Array]:
    """Returns the output and LSE in float64, for all query rows or only for `rows`.

    `options` are the arguments of `fa_mlir.attention` that say what it computes. In a ragged batch
    `rows` count through all the sequences, and a row that none owns comes out empty.
    """
    rows = range(q.shape[-3]) if rows is None else rows
    return Problem(q, k, v, options).evaluate(rows, exact=True)


def _rms_and_worst(values: Array) -> tuple[float, float]:
    if 0 in values.shape:
        return 0.0, 0.0
    return math.sqrt(float((values**2).mean())), float(abs(values).max())


def _lse_error(lse: Array, expected: Array) -> float:
    xp = namespace(lse)
    with np.errstate(invalid="ignore"):
        tolerance = xp.where(abs(expected) > 2, abs(expected) * 1e-3, 2e-3)
        return _rms_and_worst(xp.where(lse == expected, 0, (lse - expected) / tolerance))[1]


def _epsilon(q: Array) -> float:
    return float((namespace(q) if is_torch(q) else ml_dtypes).finfo(q.dtype).eps)


def _measure(
    result: Array, expected: Array, yardstick: Array, epsilon: float, sizes: tuple[float, float]
) -> Accuracy:
    rms, worst = _rms_and_worst(cast(result, expected.dtype) - expected)
    yardstick = cast(cast(yardstick, result.dtype), expected.dtype)
    yardstick_rms, yardstick_worst = _rms_and_worst(yardstick - expected)
    rms_limit = max(2 * yardstick_rms, epsilon / 4 * sizes[0])
    return Accuracy(rms, rms_limit, worst, max(4 * yardstick_worst, epsilon / 2 * sizes[1]), 0.0)


def _check_shape(name: str, given: Array, shape: Sequence[int]) -> None:
    if tuple(given.shape) != tuple(shape):
        raise ValueError(f"'{name}' has shape {tuple(given.shape)}, but must have {tuple(shape)}")


class Checker:
    """The reference and the yardstick of one problem, to measure any number of results by.

    The arguments are those of `reference`. Rows of a ragged batch that no sequence owns do not
    count.
    """

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        rows: Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> None:
        problem = Problem(q, k, v, options)
        self._rows = list(range(q.shape[-3]) if rows is None else rows)
        if offsets := problem.indices.get("q_offsets"):
            self._rows = [row for row in self._rows if offsets[0] <= row < offsets[-1]]
        self._out, self._lse = problem.evaluate(self._rows, exact=True)
        self._yardstick, _ = problem.evaluate(self._rows, exact=False)
        self._epsilon = _epsilon(q)
        *batch, q_len, heads, _ = q.shape
        self._shapes = {"out": (*batch, q_len, heads, v.shape[-1]), "lse": (*batch, heads, q_len)}

    def measure(self, out: Array, lse: Array | None = None) -> Accuracy:
        """Measures a kernel's results, which are given whole even if only some rows count.

        Stats count as their sum.
        """
        if lse is not None and lse.ndim == out.ndim:
            lse = cast(lse, self._lse.dtype).sum(-1)
        for (name, shape), given in zip(self._shapes.items(), (out, lse), strict=True):
            if given is not None:
                _check_shape(name, given, shape)
        rows, sizes = out[..., self._rows, :, :], _rms_and_worst(self._out)
        accuracy = _measure(rows, self._out, self._yardstick, self._epsilon, sizes)
        if lse is None:
            return accuracy
        error = _lse_error(cast(lse[..., self._rows], self._lse.dtype), self._lse)
        return dataclasses.replace(accuracy, lse=error)


class GradientChecker:
    """The same for `fa_mlir.attention_backward`. It works out the output and the LSE itself."""

    def __init__(
        self,
        d_out: Array,
        q: Array,
        k: Array,
        v: Array,
        *,
        d_lse: Array | None = None,
        wrt: Sequence[Array] = (),
        **options: Unpack[Options],
    ) -> None:
        problem = GradientProblem(d_out, q, k, v, d_lse, wrt, options)
        self.expected, self._terms = problem.differentiate(exact=True)
        """The gradients of Q, K, V and each of `wrt` in float64."""
        self._yardsticks, _ = problem.differentiate(exact=False)
        self._epsilon = _epsilon(q)

    def measure(self, dq: Array, dk: Array, dv: Array, *d_wrt: Array) -> dict[str, Accuracy]:
        """Measures each gradient, by its name."""
        results = {"dq": dq, "dk": dk, "dv": dv} | {f"d_wrt[{i}]": x for i, x in enumerate(d_wrt)}
        accuracies = {}
        for (name, result), expected, yardstick, terms in zip(
            results.items(), self.expected, self._yardsticks, self._terms, strict=True
        ):
            _check_shape(name, result, expected.shape)
            share = 1 / 64
            if "wrt" in name:
                luck = 1 + 4 / math.sqrt(max(math.prod(expected.shape), 1))
                share = luck * max(1, 2**-18 / self._epsilon)
            rms, worst = map(max, _rms_and_worst(expected), _rms_and_worst(terms * share))
            accuracies[name] = _measure(result, expected, yardstick, self._epsilon, (rms, worst))
        return accuracies


def assert_accurate(
    out: Array, q: Array, k: Array, v: Array, *, lse: Array | None = None, **options: Any
) -> Accuracy:
    """Raises `AssertionError` unless the rule holds. `options` are those of `reference`."""
    accuracy = Checker(q, k, v, **options).measure(out, lse)
    if not accuracy.ok:
        raise AssertionError(f"outside the accuracy rule: {accuracy}")
    return accuracy


def sample_rows(q_len: int, count: int, seed: int = 0) -> list[int]:
    """Returns about `count` query rows: the first, the last, and random ones between."""
    if q_len <= count:
        return list(range(q_len))
    between = np.random.default_rng(seed).choice(q_len, count, replace=False)
    return sorted({0, q_len - 1, *between.tolist()})
