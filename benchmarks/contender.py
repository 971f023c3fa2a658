"""What the benchmark asks of each implementation."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Call(NamedTuple):
    """Attention on one set of inputs, which are already laid out as it wants them."""

    run: Callable[[], Any]
    """Enqueues the work that is timed, and returns the output in the shape of Q."""
    note: str = ""
    unmasked: bool = False
    """Whether it leaves the workload's mask out, because it cannot express it."""


Contender = Callable[[Any, Any, Any], Call]
"""Prepares a call on a workload's Q, K and V. Preparing is not timed."""


def integers(values: Sequence[int], like: Any) -> Any:
    """Returns an int32 tensor on the device of `like`."""
    import torch  # It takes seconds, during which our kernels compile.

    return torch.tensor(values, dtype=torch.int32, device=like.device)


def offsets(lengths: Sequence[int], like: Any) -> Any:
    return integers([0, *itertools.accumulate(lengths)], like)
