"""Checks the arrays of a call of attention."""

from collections.abc import Sequence
from typing import Any

from fa_mlir import _arrays, _storage, _variant
from fa_mlir._dispatch import Arguments, Given
from fa_mlir._view import FLOAT_TYPES, FP8, INDEX_TYPES, View


def _check_rank(name: str, view: View, dimensions: Sequence[str]) -> None:
    if len(view.shape) != len(dimensions):
        raise ValueError(
            f"'{name}' has shape {tuple(view.shape)}, but must be [{', '.join(dimensions)}]"
        )


def check_floats(name: str, view: View, dimensions: Sequence[str]) -> None:
    if view.dtype not in FLOAT_TYPES:
        raise TypeError(f"'{name}' is {view.dtype}, but must be bfloat16, float16 or float32")
    _check_rank(name, view, dimensions)


def _check_input(name: str, view: View, dimensions: Sequence[str]) -> None:
    if view.dtype not in FLOAT_TYPES and view.dtype != FP8:
        raise TypeError(
            f"'{name}' is {view.dtype}, but must be bfloat16, float16, float32 or float8_e4m3fn"
        )
    _check_rank(name, view, dimensions)


def _check_index(name: str, view: View) -> None:
    if view.dtype not in INDEX_TYPES:
        raise TypeError(f"'{name}' is {view.dtype}, but must be int32, int64, uint32 or uint64")
    _check_rank(name, view, _storage.index_dimensions(name))


def lse_shape(out_shape: Sequence[Any], stats: bool = False) -> tuple[Any, ...]:
    """Returns the shape of the LSE or the stats that go with a dense or a ragged output."""
    *batch, length, heads, _ = out_shape
    return (*batch, heads, length, 2) if stats else (*batch, heads, length)


class Inputs:
    """What a call of attention reads."""

    def __init__(self, given: Given) -> None:
        self.q: View = given["q"]
        self.k: View = given["k"]
        self.v: View = given["v"]
        self.indices: dict[str, View] = {n: given[n] for n in _storage.INDICES if n in given}
        self.arrays = _variant.shaped_arrays(given)

    def check_types(self) -> None:
        """Checks what is part of the call's signature."""
        _storage.check_combination(self.indices)
        keys = _storage.key_dimensions(self.indices)
        _check_input("q", self.q, _storage.query_dimensions(self.indices))
        _check_input("k", self.k, keys)
        _check_input("v", self.v, keys)
        for name, view in self.indices.items():
            _check_index(name, view)
        for name, view, _ in self.arrays:
            if name in _variant.OPERANDS:
                _variant.check_operand(name, view)

    def check_shapes(self) -> None:
        if self.indices:
            _storage.check_batch(self.q, self.k, self.indices)
        _variant.check_shapes(self.arrays, _storage.measure(self.q, self.k, self.indices))

    def check_entries(self, arguments: Arguments, lengths_before_append: bool) -> None:
        """Reads the index arrays, which waits for the GPU if they are on one."""
        bounds = {n: arguments[n] for n in _storage.BOUNDS if arguments.get(n) is not None}
        if self.indices or bounds:
            entries = {name: _arrays.to_numpy(arguments[name]) for name in self.indices}
            if lengths_before_append:
                entries["kv_lengths"] = _storage.lengths_after_append(self.q, self.k, entries)
            longest = _storage.check_entries(self.q, self.k, entries, bounds)
            extents = _storage.measure(self.q, self.k, self.indices, longest)
            _variant.check_shapes(self.arrays, extents)


def output_type(given: Given, like: View) -> str:
    """Returns `out_dtype`, or else the type of `out`, or else that of `like` (bf16 for FP8)."""
    if "out_dtype" in given:
        return _arrays.float_type("out_dtype", given["out_dtype"])
    if "out" in given:
        return _arrays.float_type("out", given["out"].dtype)
    return "bf16" if like.dtype == FP8 else like.dtype
