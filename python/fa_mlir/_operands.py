"""Checks a call's arrays as it views them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fa_mlir import _arrays, _storage, _tensors
from fa_mlir._arrays import Array
from fa_mlir._variant import Variant
from fa_mlir._view import FLOAT_TYPES, FP8, INDEX_TYPES, View, contiguous_strides, describe_device


def _check_rank(name: str, view: View, dimensions: Sequence[str]) -> None:
    if len(view.shape) != len(dimensions):
        raise ValueError(
            f"'{name}' has shape {tuple(view.shape)}, but must be [{', '.join(dimensions)}]"
        )


def view_floats(name: str, array: Array, dimensions: Sequence[str], stream: int) -> View:
    view = _arrays.view(name, array, stream)
    if view.dtype not in FLOAT_TYPES:
        raise TypeError(f"'{name}' is {view.dtype}, but must be bfloat16, float16 or float32")
    _check_rank(name, view, dimensions)
    return view


def _view_input(name: str, array: Array, dimensions: Sequence[str], stream: int) -> View:
    view = _arrays.view(name, array, stream)
    if view.dtype not in FLOAT_TYPES and view.dtype != FP8:
        raise TypeError(
            f"'{name}' is {view.dtype}, but must be bfloat16, float16, float32 or float8_e4m3fn"
        )
    _check_rank(name, view, dimensions)
    return view


def _view_index(name: str, array: Array, stream: int) -> View:
    view = _arrays.view(name, array, stream)
    if view.dtype not in INDEX_TYPES:
        raise TypeError(f"'{name}' is {view.dtype}, but must be int32, int64, uint32 or uint64")
    _check_rank(name, view, _storage.index_dimensions(name))
    return view


def check_device(name: str, view: View, first: View, first_name: str = "q") -> None:
    if view.gpu != first.gpu:
        raise ValueError(
            f"'{name}' is on {describe_device(view.gpu)}, "
            f"but '{first_name}' is on {describe_device(first.gpu)}"
        )


def lse_shape(out_shape: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the shape of the LSE that goes with a dense or a ragged output."""
    *batch, length, heads, _ = out_shape
    return (*batch, heads, length)


class Inputs:
    """What a call of attention reads."""

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        storage: Mapping[str, Any],
        variant: Variant,
        stream: int,
    ) -> None:
        self._arrays, self._bounds = _storage.split(storage)
        keys = _storage.key_dimensions(self._arrays)
        self.q = _view_input("q", q, _storage.query_dimensions(self._arrays), stream)
        self.k = _view_input("k", k, keys, stream)
        self.v = _view_input("v", v, keys, stream)
        self.indices = {
            name: _view_index(name, array, stream) for name, array in self._arrays.items()
        }
        for name, view in (("k", self.k), ("v", self.v), *self.indices.items()):
            check_device(name, view, self.q)
        self.variant, self.extras = variant, variant.bind(stream)
        self.operand_types: tuple[tuple[str, str], ...] = ()
        for extra in self.extras:
            if not extra.is_number:
                check_device(extra.name, extra.view, self.q)
            if extra.name in variant.operands:
                self.operand_types += ((extra.name, extra.type),)

    def check_shapes(self) -> None:
        if self.indices:
            _storage.check_batch(self.q, self.k, self.indices)
        if self.extras:
            self._check_extras((None, None))

    def check_entries(self) -> None:
        """Reads the index arrays, which waits for the GPU if they are on one."""
        if self._arrays or self._bounds:
            entries = {name: _arrays.to_numpy(array) for name, array in self._arrays.items()}
            self._check_extras(_storage.check_entries(self.q, self.k, entries, self._bounds))

    def _check_extras(self, longest: tuple[int | None, int | None]) -> None:
        extents = _storage.measure(self.q, self.k, self.indices, longest)
        for extra in self.extras:
            extra.check_shape(extents)


class Output(NamedTuple):
    """An array that a call writes, on the device of the input `like`."""

    name: str
    array: Array | None
    shape: Sequence[int]
    dtype: str

    def view(self, like: View, stream: int, like_name: str = "q") -> View:
        """Views the array, or stands in for the one that would be allocated."""
        if self.array is None:
            return View(0, self.dtype, self.shape, contiguous_strides(self.shape), like.gpu, None)
        view = _arrays.view(self.name, self.array, stream, written=True)
        check_device(self.name, view, like, like_name)
        check_matches(self.name, view, self.shape, self.dtype)
        return view

    def allocate(self, like: View, stream: int) -> "Output":
        if self.array is not None:
            return self
        array = _arrays.empty(self.name, like, self.shape, self.dtype, stream)
        return Output(self.name, array, self.shape, self.dtype)


def note_writes(*arrays: Array | None) -> None:
    for array in filter(_arrays.is_torch, arrays):
        _tensors.note_write(array)


def check_matches(name: str, view: View, shape: Sequence[int], dtype: str) -> None:
    if view.dtype != dtype:
        raise TypeError(f"'{name}' is {view.dtype}, but must be {dtype}")
    if tuple(view.shape) != shape:
        raise ValueError(f"'{name}' has shape {tuple(view.shape)}, but must have {shape}")


def output_type(out_dtype: object, out: Array | None, like: View) -> str:
    """Returns `out_dtype`, or else the type of `out`, or else that of `like` (bf16 for FP8)."""
    if out_dtype is not None:
        return _arrays.float_type("out_dtype", out_dtype)
    if out is None:
        return "bf16" if like.dtype == FP8 else like.dtype
    return _arrays.float_type("out", _arrays.view("out", out).dtype)
