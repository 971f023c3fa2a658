"""Ready-made values for `score_mod`."""

from collections.abc import Callable
from typing import Any

from fa_mlir import ops
from fa_mlir._arrays import Array
from fa_mlir._values import Capture

__all__ = ["relative_position"]


def relative_position(table: Array, center: int | None = None) -> Callable[..., Any]:
    """Adds `table[h, center + j - i]` to each score. Distances past either end take that end.

    Args:
        table: `[heads, distances]`, or `[distances]` for all heads.
        center: The entry for `j == i`. By default the middle one, `distances // 2`.
    """
    entries = Capture(table, "table")
    shape = tuple(entries.view().shape)
    if len(shape) not in (1, 2) or shape[-1] == 0:
        raise ValueError(
            f"'table' has shape {shape}, but must be [heads, distances] or [distances]"
        )
    center = shape[-1] // 2 if center is None else center
    if center not in range(shape[-1]):
        raise ValueError(f"'center' is {center!r}, but must be in 0 to {shape[-1] - 1}")
    origin, last = ops.capture(int(center)), ops.capture(shape[-1] - 1)

    def add_entry(s: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return s + (entries[h] if len(shape) == 2 else entries)[ops.clip(origin + j - i, 0, last)]

    return add_entry
