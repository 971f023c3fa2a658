"""Masks say which keys each query sees.

A mask is a value: calls with equal masks share a compiled kernel.
"""

import dataclasses

__all__ = ["Mask", "causal"]


@dataclasses.dataclass(frozen=True)
class Mask:
    """What this module's functions return.

    Attributes:
        attribute: The mask as `fa.attention` spells it.
    """

    attribute: str


def causal() -> Mask:
    """Key `j` is visible to the query at position `i` when `j <= i`."""
    return Mask("#fa.causal")
