"""PyTorch's functions that are a few of the basic ones. Each takes a traced value first."""

import math
from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _composite(function: Callable[..., Any]) -> Callable[..., Any]:
    FUNCTIONS[function.__name__] = function
    return function


def _decay(x: Any) -> Any:
    """Returns `exp(-abs(x))`. At 0 it has the slope of the right side, where `abs` has none."""
    return x.where(x < 0, -x).exp()


@_composite
def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return x.where(mask == 0, value)


@_composite
def clamp_min(x: Any, min: Any) -> Any:  # noqa: A002 (as PyTorch)
    return x.maximum(min)


@_composite
def clamp_max(x: Any, max: Any) -> Any:  # noqa: A002
    return x.minimum(max)


@_composite
def square(x: Any) -> Any:
    return x * x


@_composite
def reciprocal(x: Any) -> Any:
    return 1 / x


@_composite
def log1p(x: Any) -> Any:
    return (1 + x).log()


@_composite
def expm1(x: Any) -> Any:
    return x.exp() - 1


@_composite
def relu(x: Any, inplace: bool = False) -> Any:
    return x.masked_fill(x <= 0, 0)


@_composite
def leaky_relu(x: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    return x.where(x > 0, x * negative_slope)


@_composite
def sigmoid(x: Any) -> Any:
    decay = _decay(x)
    return decay.where(x < 0, 1) / (1 + decay)


@_composite
def log_sigmoid(x: Any) -> Any:
    return x.where(x < 0, 0) - log1p(_decay(x))


@_composite
def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return x.where(x * beta > threshold, -log_sigmoid(x * -beta) / beta)


@_composite
def silu(x: Any, inplace: bool = False) -> Any:
    return x * sigmoid(x)


@_composite
def gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x * math.sqrt(0.5)).erf())
