"""What `flash_attn_with_kvcache` does before attention, in operations that never wait for a GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


class Cache:
    """The arguments that say where the keys are."""

    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        ends: Any,
        rows: Tensor | None,
        starts: Tensor | None,
        table: Tensor | None,
    ) -> None:
        for name, tensor in (("q", q), ("k_cache", k), ("v_cache", v)):
            if tensor.ndim != 4:
                raise ValueError(f"'{name}' has shape {tuple(tensor.shape)}, but must have rank 4")
        batch = q.shape[0]
        if ends is not None and not isinstance(ends, Tensor):
            ends = q.new_full((batch,), ends, dtype=torch.int32)
        named = {"cache_seqlens": ends, "cache_batch_idx": rows, "cache_leftpad": starts}
        for name, index in named.items():
            if index is not None and index.shape != (batch,):
                raise ValueError(f"'{name}' has shape {tuple(index.shape)}, but must be [{batch}]")
            if index is not None and table is not None and name != "cache_seqlens":
                raise ValueError(f"'{name}' cannot be used with 'block_table'")
        if table is not None and (table.ndim != 2 or table.shape[0] != batch):
            raise ValueError(
                f"'block_table' has shape {tuple(table.shape)}, but must be [{batch}, max_pages]"
            )
        self._batch, self._k, self._v = batch, k, v
        self._ends, self._rows, self._starts, self._table = ends, rows, starts, table

    def reserve(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Lengthens the sequences by new keys and values, but does not write those.

        Returns each sequence's first new slot, and whether the new slots exist. If they do not,
        the first is given as 0.
        """
        self._check_append(k, v)
        ends, rows, table = self._ends, self._rows, self._table
        capacity = self._k.shape[1] * (1 if table is None else table.shape[1])
        is_real = ends >= 0
        if rows is not None:
            is_real = is_real & (rows >= 0)
            self._rows = rows * is_real
        elif table is not None and table.shape[1] > 0:
            is_real = is_real & (table[:, 0] >= 0)
        if self._starts is not None:
            self._starts = self._starts * is_real
        self._ends = (ends + k.shape[1]) * is_real
        fits = is_real & (ends <= capacity - k.shape[1])
        return ends * fits, fits

    def _check_append(self, k: Tensor, v: Tensor) -> None:
        if k is None or v is None:
            raise ValueError("'k' and 'v' must be given together")
        for name, new, old in (("k", k, self._k), ("v", v, self._v)):
            shape = (self._batch, *k.shape[1:2], *old.shape[2:])
            if new.shape != shape:
                raise ValueError(f"'{name}' has shape {tuple(new.shape)}, but must have {shape}")
            if new.dtype != old.dtype:
                raise TypeError(f"'{name}' is {new.dtype}, but '{name}_cache' is {old.dtype}")
            if new.device != old.device:
                raise ValueError(f"'{name}' is on {new.device}, but '{name}_cache' on {old.device}")
            if any(old.shape[dim] > 1 and old.stride(dim) == 0 for dim in range(4)):
                raise ValueError(f"'{name}_cache' is written, but has a stride of 0; clone it")
        if self._ends is None:
            raise ValueError("'k' and 'v' need 'cache_seqlens'")

    def append(
        self, k: Tensor, v: Tensor, first_slots: Tensor, fits: Tensor, keys: Tensor, values: Tensor
    ) -> None:
        """Takes the results of `reserve`, and the K and V of `operands`."""
        if k.numel() == 0 or self._k.numel() == 0:
            return
        slots = first_slots[:, None] + torch.arange(k.shape[1], device=k.device)
        sequences = torch.arange(self._batch, device=k.device)[:, None]
        if self._table is not None:
            if self._table.shape[1] == 0:
                return
            columns = (slots // self._k.shape[1]).clamp(max=self._table.shape[1] - 1)
            pages, slots = self._table.gather(1, columns), slots % self._k.shape[1]
        else:
            pages = (sequences if self._rows is None else self._rows[:, None]).expand_as(slots)
        is_valid = fits[:, None] & (pages >= 0) & (pages < self._k.shape[0])
        _scatter((self._k, self._v), (k, v), pages, slots, is_valid)
        if self._rows is not None and self._starts is not None:  # `operands` has made copies.
            _scatter((keys, values), (k, v), sequences.expand_as(slots), slots, is_valid)

    def operands(self) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Returns K, V and the operator's index arrays."""
        k, v, ends, table = self._k, self._v, self._ends, self._table
        if self._rows is not None and self._starts is None:
            # Each sequence is one page.
            table = self._rows[:, None]
        elif self._rows is not None:
            # A kernel takes pages or starts, but not both.
            rows = _within(self._rows, k.shape[0])
            k, v = k.index_select(0, rows), v.index_select(0, rows)
        elif table is None and k.shape[0] > self._batch:
            k, v = k[: self._batch], v[: self._batch]

        if table is not None:
            if ends is None:
                ends = table.new_full((self._batch,), table.shape[1] * k.shape[1])
            return k, v, {"page_table": table, "kv_lengths": ends}
        if self._starts is not None:
            lengths = (k.shape[1] if ends is None else ends) - self._starts
            return k, v, {"kv_starts": self._starts, "kv_lengths": lengths}
        return k, v, {} if ends is None else {"kv_lengths": ends}


def _within(rows: Tensor, count: int) -> Tensor:
    """Treats `cache_batch_idx` as a kernel does its pages: checked on the host, else clamped."""
    if not rows.is_cpu:
        return rows.clamp(0, count - 1)
    if not torch.compiler.is_compiling():
        for sequence, row in enumerate(rows.tolist()):
            if not 0 <= row < count:
                raise ValueError(
                    f"cache_batch_idx[{sequence}] is {row}, but 'k_cache' has {count} sequences"
                )
    return rows


def _scatter(
    caches: Sequence[Tensor], news: Sequence[Tensor], pages: Tensor, slots: Tensor, is_valid: Tensor
) -> None:
    """Does `cache[pages, slots] = new` for the tokens that are valid.

    Leaving the others out would wait for their count. Instead each repeats the first valid write.
    One more token ensures that there is such a write: it puts back what the first slot holds.
    """
    is_valid = pad(is_valid.flatten(), (0, 1), value=True)
    tokens = torch.arange(is_valid.shape[0], device=is_valid.device)
    first = is_valid.int().argmax(0, keepdim=True)
    sources = torch.where(is_valid, tokens, first)[:-1]
    place = tuple(pad(index.flatten(), (0, 1))[sources] for index in (pages, slots))
    rows = [
        torch.cat((new.flatten(0, 1), cache[0, :1]))[sources]
        for cache, new in zip(caches, news, strict=True)
    ]
    for cache, each in zip(caches, rows, strict=True):
        cache.index_put_(place, each)


def rotate(
    x: Tensor, first: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, *, advances: bool
) -> Tensor:
    """Turns pairs of the first columns of `x`, in float32 so as to round once.

    A sequence's rows are at the positions from `first`, or unless it `advances` all at that one.
    """
    if cos.ndim != 2 or sin.shape != cos.shape or 2 * cos.shape[1] > x.shape[-1]:
        raise ValueError(
            f"'rotary_cos' and 'rotary_sin' have shapes {tuple(cos.shape)} and {tuple(sin.shape)}, "
            f"but must both be [positions, at most {x.shape[-1] // 2}]"
        )
    width = 2 * cos.shape[1]
    positions = first[:, None] + torch.arange(x.shape[1] if advances else 1, device=first.device)
    cos, sin = (table[positions].unsqueeze(2).float() for table in (cos, sin))
    axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    real, imaginary = x[..., :width].float().unflatten(-1, pairs).unbind(axis)
    turned = torch.stack((real * cos - imaginary * sin, real * sin + imaginary * cos), axis)
    turned = turned.flatten(-2).to(x.dtype)
    return turned if width == x.shape[-1] else torch.cat((turned, x[..., width:]), -1)
