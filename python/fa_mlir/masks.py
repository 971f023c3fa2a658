"""Masks say which keys each query sees, and combine with `&`, `|` and `~`.

Sizes and arrays are arguments of the kernel, so masks that differ only in those share one.
"""

import functools
from collections.abc import Callable
from typing import Any

from fa_mlir import _arrays, _mask
from fa_mlir._arrays import Array
from fa_mlir._errors import check_integer
from fa_mlir._mask import Mask
from fa_mlir._region import Captured
from fa_mlir._tiles import Tiles, tiles

__all__ = [
    "Mask",
    "Tiles",
    "causal",
    "chunked",
    "dense",
    "documents",
    "function",
    "prefix",
    "tiles",
    "window",
]

# More than any distance between a query and a key.
_UNBOUNDED = 2**30


def _size(name: str, value: object, least: int, advice: str = "") -> Captured:
    return Captured(name, min(check_integer(name, value, least, advice=advice), _UNBOUNDED))


@functools.cache
def causal() -> Mask:
    """Key `j` is visible to the query at position `i` when `j <= i`."""
    return Mask("causal", (), _mask.causal_region(), ())


def window(left: int | None = None, right: int | None = None) -> Mask:
    """Key `j` is visible when `i - left <= j <= i + right`. A side that is None is unbounded."""
    sides = {"left": left, "right": right}
    sizes = {
        name: _size(name, side, 0, ", or None for no bound")
        for name, side in sides.items()
        if side is not None
    }
    arguments = tuple(sizes[name].value if name in sizes else None for name in sides)
    region = _mask.window_region(left is not None, right is not None)
    return Mask("window", arguments, region, tuple(sizes.values()))


def chunked(n: int) -> Mask:
    """Key `j` is visible when `i // n == j // n`."""
    size = _size("n", n, 1)
    return Mask("chunked", (size.value,), _mask.chunked_region(), (size,))


def prefix(n: int) -> Mask:
    """Key `j` is visible when `j < n`. With `| causal()` it makes a prefix language model."""
    size = _size("n", n, 0)
    return Mask("prefix", (size.value,), _mask.prefix_region(), (size,))


def documents(ids: Array) -> Mask:
    """Key `j` is visible when `ids[b, i] == ids[b, j]`.

    Args:
        ids: Integers, `[batch, kv_len]` or `[kv_len]`; for ragged keys also `[total_kv]`.
    """
    view = _arrays.view("ids", ids)
    dtype = _arrays.captured_type(view.dtype)
    if dtype.rstrip("0123456789") not in ("i", "ui") or dtype == "i1":
        raise TypeError(f"'ids' is {view.dtype}, but must hold integers")
    if len(view.shape) not in (1, 2):
        raise ValueError(
            f"'ids' has shape {tuple(view.shape)}, but must be [batch, kv_len] or [kv_len]"
        )
    region = _mask.documents_region(len(view.shape), dtype)
    return Mask("documents", (ids,), region, (Captured("ids", ids, "documents"),))


def dense(m: Array) -> Mask:
    """Key `j` is visible to query row `r` when `m[b, h, r, j]`.

    Args:
        m: Bools that broadcast to `[batch, heads, longest q_len, longest kv_len]`.
    """
    view = _arrays.view("m", m)
    if view.dtype != "i1":
        raise TypeError(f"'m' is {view.dtype}, but must be bool; an additive mask is a 'bias'")
    if len(view.shape) > 4:
        raise ValueError(
            f"'m' has shape {tuple(view.shape)}, "
            "but must broadcast to [batch, heads, q_len, kv_len]"
        )
    return Mask("dense", (m,), _mask.dense_region(len(view.shape)), (Captured("m", m, "bias"),))


def function(visible: Callable[[Any, Any, Any, Any], Any]) -> Mask:
    """Key `j` is visible when `visible(b, h, i, j)`, which is traced now.

    It may use operators and `fa_mlir.ops`, and index the arrays among its variables. Its plain
    numbers are compiled in, unless they go through `ops.capture`.
    """
    if not callable(visible):
        raise TypeError(f"'visible' is a {type(visible).__name__}, but must be a function")
    return _mask.traced(visible)
