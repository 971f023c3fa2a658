"""The masks that Transformers asks us for, as few of them as possible in a tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

# Python looks these up on the class, where `__getattr__` does not see it.
_BINARY_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
_OTHER_OPERATORS = "eq ne lt le gt ge neg pos abs invert bool len iter getitem setitem"


class ModelMask:
    """What a model's layers get in the place of a tensor of `[batch, 1, q_len, kv_len]`.

    Attributes:
        shape: That tensor's.
        band: The operator's arguments that hide keys by their distance.
        visible: Bools for what else is hidden, or None.
        lengths: `[batch]`, the slots up to the last query's own, or None for all.
        span: The operator's arguments that may stand for both of those, or None.
        tensor: The mask of "eager", once the model has asked for it. The model may have changed
            it in place, so it then stands for all of the above.
    """

    ndim = 4

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self.shape = torch.Size(
            (request["batch_size"], 1, request["q_length"], request["kv_length"])
        )
        self.band: dict[str, Any] = {}
        self.visible: Tensor | None = None
        self.lengths: Tensor | None = None
        self.span: dict[str, Tensor] | None = None
        self.tensor: Tensor | None = None
        self.dtype, self.device = request.get("dtype", torch.float32), request["device"]

    def contiguous(self) -> "ModelMask":
        return self

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def additive(self) -> Tensor:
        """Returns the mask that "eager" has, which a model that computes with its mask gets."""
        if self.tensor is None:
            self.tensor = masking_utils.eager_mask(**self._request)
        return self.tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.additive(), name)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        arguments, options = torch.utils._pytree.tree_map_only(  # noqa: SLF001
            cls, cls.additive, (arguments, options or {})
        )
        return function(*arguments, **options)


def _forward_operator(name: str) -> None:
    def operator(mask: ModelMask, *operands: Any) -> Any:
        return getattr(mask.additive(), name)(*operands)

    if hasattr(Tensor, name):
        setattr(ModelMask, name, operator)


for _name in _OTHER_OPERATORS.split():
    _forward_operator(f"__{_name}__")
for _name in _BINARY_OPERATORS.split():
    for _form in ("", "r", "i"):
        _forward_operator(f"__{_form}{_name}__")


def _find_band(request: dict[str, Any], may_skip: dict[str, bool]) -> dict[str, Any] | None:
    """Returns the operator's arguments for the mask function, if it is one that we know."""
    function, size = request["mask_function"], request.get("local_size")
    if function is masking_utils.causal_mask_function:
        return {"causal": True}
    if function is masking_utils.bidirectional_mask_function:
        return {}
    # A window's function is a closure. It may be skipped only if nothing has been laid over it.
    config = request.get("config")
    if size is None or size == getattr(config, "attention_chunk_size", None):
        return None
    if may_skip["causal"]:
        return {"causal": True, "window_left": size - 1}
    return {"window_left": size, "window_right": size} if may_skip["bidirectional"] else None


def make_mask(
    *,
    allow_is_causal_skip: bool = False,
    allow_is_bidirectional_skip: bool = False,
    **request: Any,
) -> ModelMask | Tensor | None:
    """Takes the arguments of `masking_utils.sdpa_mask`, once for all the layers of a kind."""
    padding = request.get("attention_mask")
    # With a static cache, `generate` makes the mask and the model then asks again.
    if isinstance(padding, ModelMask):
        return padding
    # A static cache advances its offset in place, perhaps before a layer reads the request.
    if isinstance(request.get("q_offset"), Tensor):
        request["q_offset"] = request["q_offset"].clone()
    may_skip = {"causal": allow_is_causal_skip, "bidirectional": allow_is_bidirectional_skip}
    band, mask = _find_band(request, may_skip), ModelMask(request)
    batch, _, q_length, kv_length = mask.shape
    kv_offset = request.get("kv_offset", 0)
    if band is not None and q_length > 1 and not any(may_skip.values()):
        # The model says that it needs a tensor.
        return masking_utils.eager_mask(**request)
    if band is not None and not band and padding is None and allow_is_bidirectional_skip:
        return None

    # A band lines the last query up with the last key, so the keys must end at its slot.
    end = request.get("q_offset", 0) + q_length - kv_offset if band else kv_length
    is_cut = isinstance(end, Tensor) or end != kv_length
    if band is None or (is_cut and not _may_cut(band, end, kv_length)):
        mask.visible = masking_utils.sdpa_mask(allow_is_causal_skip=False, **request)
        return mask
    mask.band = band
    if is_cut:
        mask.lengths = torch.zeros(batch, dtype=torch.int64, device=request["device"]) + end
    if padding is not None:
        padding = masking_utils.prepare_padding_mask(padding, kv_length, kv_offset)
        _add_padding(mask, padding[:batch, kv_offset : kv_offset + kv_length].expand(batch, -1))
    return mask


def _may_cut(band: dict[str, Any], end: int | Tensor, kv_length: int) -> bool:
    return "causal" in band and (isinstance(end, Tensor) or 0 <= end <= kv_length)


def _add_padding(mask: ModelMask, keys: Tensor) -> None:
    """Takes `[batch, kv_len]` bools, and turns them into a span if each sequence has one run."""
    mask.visible = keys[:, None, None]
    # Finding that out waits for the GPU, which no graph can.
    if torch.compiler.is_compiling() or (keys.is_cuda and torch.cuda.is_current_stream_capturing()):
        return
    slots = torch.arange(keys.shape[1], device=keys.device)
    if mask.lengths is not None:
        keys = keys & (slots < mask.lengths[:, None])
    lengths = keys.sum(1)
    if mask.band:
        starts = (keys.shape[1] if mask.lengths is None else mask.lengths) - lengths
    else:
        starts = (keys.cumsum(1) == 0).sum(1)
    run = (slots >= starts[:, None]) & (slots < (starts + lengths)[:, None])
    is_run, is_whole = torch.stack([(keys == run).all(), keys.all()]).tolist()
    if is_whole and mask.lengths is None:
        mask.visible = None
    elif is_run:
        mask.span = {"kv_starts": starts, "kv_lengths": lengths}
