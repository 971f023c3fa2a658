"""FlexAttention's `BlockMask`, as a mask of ours."""

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

from fa_mlir import masks, ops
from fa_mlir._errors import check_integer
from fa_mlir.masks import Tiles
from fa_mlir.torch._mods import Mod

_LISTS = "kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"


class _Snapshot:
    """Tells whether a block mask's lists have been replaced or written since."""

    def __init__(self, block_mask: Any) -> None:
        self.lists = [vars(block_mask).get(name) for name in _LISTS]
        self._versions = self._read_versions()

    def _read_versions(self) -> list[object]:
        # A tensor of inference mode has no version, and so may always have changed.
        return [
            object() if x.is_inference() else x._version  # noqa: SLF001
            for x in self.lists
            if x is not None
        ]

    def holds(self, block_mask: Any) -> bool:
        lists = map(vars(block_mask).get, _LISTS)
        return all(map(operator.is_, lists, self.lists)) and self._read_versions() == self._versions


_kinds = weakref.WeakKeyDictionary[Any, tuple[_Snapshot, Tensor]]()


class _LazyBlockMask(flex.BlockMask):  # type: ignore[misc]
    """Our kernels find the blocks by themselves, so they are listed only for whoever asks."""

    def __init__(
        self,
        mask_mod: Callable[..., Any],
        shape: tuple[int, ...],
        device: Any,
        block_size: tuple[int, int],
    ) -> None:
        self.mask_mod = self._first_mask_mod = mask_mod
        self._snapshot = _Snapshot(self)
        self.seq_lengths, self.BLOCK_SIZE, self._batch_and_heads = shape[2:], block_size, shape[:2]
        self._list = functools.partial(flex.create_block_mask, mask_mod, *shape, device, block_size)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._batch_and_heads, *self.seq_lengths)

    def follows_its_function(self) -> bool:
        return self.mask_mod is self._first_mask_mod and self._snapshot.holds(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self._TENSOR_ATTRS:
            raise AttributeError(name)
        is_untouched = self._snapshot.holds(self)
        with torch.inference_mode(False):
            listed = self._list()
        for each in self._TENSOR_ATTRS:
            if each not in vars(self):
                setattr(self, each, getattr(listed, each))
        if is_untouched:
            self._snapshot = _Snapshot(self)
        return vars(self)[name]


def create_block_mask(
    mask_mod: Callable[..., Any],
    B: int | None,  # noqa: N803 (as PyTorch)
    H: int | None,  # noqa: N803
    Q_LEN: int,  # noqa: N803
    KV_LEN: int,  # noqa: N803
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,  # noqa: N803
    _compile: bool = False,
) -> Any:
    """Stands in for PyTorch's function of this name, but takes no time and no memory.

    The result is a `BlockMask`. PyTorch lists its blocks when something first reads them, which
    `fa_mlir.torch.flex_attention` does not.

    Args:
        mask_mod: `mask_mod(b, h, q_idx, kv_idx)` says whether that key is visible.
        B: The batch, or None if the mask is the same for all sequences.
        H: The query heads, or None likewise.
        Q_LEN: The queries of a call.
        KV_LEN: Its keys.
        device: Where the lists go.
        BLOCK_SIZE: The side of a block, or its queries and keys.
        _compile: Changes nothing.
    """
    Mod("mask_mod", mask_mod)
    sizes = {"B": 1 if B is None else B, "H": 1 if H is None else H}
    sizes |= {"Q_LEN": Q_LEN, "KV_LEN": KV_LEN}
    shape = tuple(check_integer(name, size, 0) for name, size in sizes.items())
    sides = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    return _LazyBlockMask(mask_mod, shape, device, sides)


def _tabulate(lists: list[Any], columns: int) -> Tensor:
    """Takes the counts and the indices of the partial blocks, and then of the full ones."""
    # What lies past a row's count goes to a spare column.
    kinds = lists[0].new_zeros((*lists[0].shape, columns + 1), dtype=torch.int32)
    for kind, (counts, indices) in ((Tiles.PARTIAL, lists[:2]), (Tiles.FULL, lists[2:])):
        if counts is not None:
            counted = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
            places = torch.where(counted & (indices >= 0), indices, columns).clamp(max=columns)
            kinds.scatter_(-1, places.long(), kind)
    return kinds[(None,) * (4 - kinds.ndim)]


def _get_kinds(block_mask: Any) -> Tensor:
    """Returns `[batch, heads, query blocks, key blocks]` of `Tiles`' kinds."""
    lists = [getattr(block_mask, name) for name in _LISTS]
    columns = -(-block_mask.seq_lengths[1] // block_mask.BLOCK_SIZE[1])
    # A graph must read the lists at each replay.
    if lists[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return _tabulate(lists, columns)
    snapshot, kinds = _kinds.get(block_mask, (None, None))
    if snapshot is None or not snapshot.holds(block_mask):
        with torch.inference_mode(False):
            kinds = _tabulate(lists, columns)
        _kinds[block_mask] = _Snapshot(block_mask), kinds
    return kinds


def _check(block_mask: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(block_mask, flex.BlockMask):
        raise TypeError(f"'block_mask' is a {type(block_mask).__name__}, but must be a BlockMask")
    own = (1, 1, *block_mask.shape)[-4:]
    if own[2:] != shape[2:] or any(own[dim] not in (1, shape[dim]) for dim in (0, 1)):
        raise ValueError(
            f"'block_mask' has shape {tuple(block_mask.shape)}, but must have the lengths of "
            f"{shape}, and either its batch and heads or 1"
        )


def convert(block_mask: Any, shape: tuple[int, ...]) -> masks.Mask:
    """Returns the mask for scores of `[batch, heads, q_len, kv_len]`."""
    _check(block_mask, shape)
    mod = Mod("mask_mod", block_mask.mask_mod)
    if isinstance(block_mask, _LazyBlockMask) and block_mask.follows_its_function():
        return masks.function(mod)

    # The lists need not follow from the function: a full block is visible whatever it says.
    kinds, (rows, keys) = _get_kinds(block_mask), block_mask.BLOCK_SIZE
    by_sequence, by_head = (size > 1 for size in kinds.shape[:2])

    def is_visible(b: Any, h: Any, i: Any, j: Any) -> Any:
        kind = ops.capture(kinds)[
            b if by_sequence else 0, h if by_head else 0, i // rows, j // keys
        ]
        return (kind >= Tiles.PARTIAL) & ((kind >= Tiles.FULL) | mod(b, h, i, j))

    return masks.function(is_visible)
