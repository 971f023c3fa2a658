"""Importing this gives Hugging Face's Transformers the `attn_implementation` "fa_mlir"."""

import functools
import sys
from typing import Any, NoReturn

import torch
import transformers
from torch import Tensor

from fa_mlir._transformers_mask import ModelMask, make_mask
from fa_mlir.torch import _op

__all__: list[str] = []

_NAME = "fa_mlir"
# What some models pass that would change the result, or ask for more.
_REFUSED = ("block_indices", "cache", "head_mask", "indices", "output_attentions", "sinks")


def _refuse(owner: object, what: str) -> NoReturn:
    raise NotImplementedError(
        f"{type(owner).__name__} {what}, which attn_implementation='{_NAME}' does not take; "
        "use 'eager'"
    )


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: ModelMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes `[batch, heads, length, depth]`, and returns `[batch, length, heads, depth]`."""
    for name in _REFUSED:
        if others.get(name) is not None and others[name] is not False:
            _refuse(module, f"passes '{name}'")
    mask, is_packed = attention_mask, cu_seq_lens_q is not None or cu_seq_lens_k is not None
    if isinstance(mask, ModelMask) and (mask.tensor is not None or not _fits(mask, query, key)):
        # Some layers crop or extend their mask, but only if it is a tensor.
        if mask.shape[3] < key.shape[2] or mask.shape[2] not in (1, query.shape[2]):
            _refuse(module, "has other queries or more keys than its mask")
        mask = mask.additive()[..., : key.shape[2]]

    options: dict[str, Any] = {"bias": position_bias}
    if isinstance(mask, ModelMask):
        # A bias and the packed sequences count from the first slot, so they rule out starts.
        options |= _unpack(mask, key, may_start=position_bias is None and not is_packed)
    elif mask is None:
        # As for "sdpa": several queries are the sequence's first, and a single one is its last.
        if query.shape[2] > 1 and _is_causal(module, is_causal, query, key):
            options |= {"causal": True, "align": "top_left"}
    elif not isinstance(mask, Tensor):
        _refuse(module, f"passes a {type(mask).__name__} as its mask")
    elif mask.dtype == torch.bool:
        options["mask"] = mask
    else:
        options["bias"] = mask if position_bias is None else position_bias + mask

    if is_packed:
        # A model hands its keywords to all its parts. Those that make no mask, such as an image's
        # encoder, may have other tokens than the offsets are for.
        if mask is None or cu_seq_lens_q is None or cu_seq_lens_k is None:
            _refuse(module, "passes 'cu_seq_lens_q' or 'cu_seq_lens_k' without the other or a mask")
        if query.shape[2] != key.shape[2]:
            _refuse(module, "passes 'cu_seq_lens_q' with more or fewer keys than queries")
        options = _pack(options, key, cu_seq_lens_q, cu_seq_lens_k)
    options |= {"scale": scaling, "softcap": softcap or None, "sinks": s_aux}
    return _attend(query, key, value, dropout, options), None


def _is_causal(module: Any, stated: bool | None, query: Tensor, key: Tensor) -> bool:
    """Returns what a layer means by passing no mask."""
    kind = type(module)
    if not any(each.__module__.startswith("transformers.models.") for each in kind.__mro__):
        # It may count on the default of "sdpa".
        return bool(getattr(module, "is_causal", True) if stated is None else stated)
    # Transformers' models make a mask for causal attention, so the flag matters only to a layer
    # that is called on its own. It is also set in some cross-attention, and in one encoder.
    if query.shape[2] != key.shape[2]:
        return False
    if kind.__name__ == "BridgeTowerSelfAttention" and not module.config.is_decoder:
        return False
    return bool(getattr(module, "is_causal", False) if stated is None else stated)


def _fits(mask: ModelMask, query: Tensor, key: Tensor) -> bool:
    """Returns whether the layer has the lengths that the mask's short form relies on."""
    if mask.band:
        return bool(query.shape[2] == mask.shape[2] and key.shape[2] == mask.shape[3])
    return mask.visible is None or bool(key.shape[2] == mask.shape[3])


def _unpack(mask: ModelMask, key: Tensor, *, may_start: bool) -> dict[str, Any]:
    if mask.span is not None and may_start:
        options = {**mask.band, **mask.span}
    else:
        options = {**mask.band, "mask": mask.visible, "kv_lengths": mask.lengths}
    if mask.visible is not None or mask.lengths is not None:
        # A model may be spread over several devices.
        options = {n: x.to(key.device) if isinstance(x, Tensor) else x for n, x in options.items()}
    return options


def _pack(options: dict[str, Any], key: Tensor, *starts: Tensor) -> dict[str, Any]:
    """Keeps apart the sequences whose queries and keys have these `starts` in the flat batch."""
    batch, _, length, _ = key.shape
    starts = tuple(x.to(key.device) for x in starts)
    if batch == 1 and not any(isinstance(x, Tensor) for x in options.values()):
        # Any tokens before the first sequence or after the last get one of their own.
        q_offsets, kv_offsets = (
            torch.cat((x.new_zeros(1), x, x.new_full((1,), length))) for x in starts
        )
        return options | {"q_offsets": q_offsets, "kv_offsets": kv_offsets}
    tokens = torch.arange(batch * length, device=key.device).view(batch, 1, length)
    rows, columns = (torch.searchsorted(x.long(), tokens, right=True) for x in starts)
    visible = rows[..., None] == columns[..., None, :]
    return options | {"mask": visible if options.get("mask") is None else visible & options["mask"]}


def _attend(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, options: dict[str, Any]
) -> Tensor:
    q, k, v = _op.autocast(query, key, value)
    if not q.shape[0] == k.shape[0] == v.shape[0]:
        # Learned queries may have a batch of one.
        q, k, v = (x.expand(max(q.shape[0], k.shape[0]), -1, -1, -1) for x in (q, k, v))
    is_dense = "q_offsets" not in options
    if not is_dense:
        q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    arguments = {"q": q, "k": k, "v": v, **options}
    if dropout:
        _op.add_dropout(arguments, "dropout", dropout)
    out = _op.attend(arguments, heads_first=is_dense)
    return out if is_dense else out[None]


def _explain_fixed_attention() -> None:
    """Replaces the `KeyError` of a model that picks its layers from a table of its own.

    Transformers has no hook for that, but each model calls this method before it makes a layer.
    """
    choose = transformers.PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(choose)
    def choose_and_explain(model: Any, *arguments: Any, **options: Any) -> Any:
        chosen = choose(model, *arguments, **options)
        for kind in type(model).__mro__ if chosen == _NAME else ():
            for name, table in getattr(sys.modules.get(kind.__module__), "__dict__", {}).items():
                if name.endswith("ATTENTION_CLASSES") and isinstance(table, dict):
                    table[_NAME] = _refusing_layer(type(model).__name__)
        return chosen

    transformers.PreTrainedModel.get_correct_attn_implementation = choose_and_explain


def _refusing_layer(model: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            f"{model} has only its own attention layers, and none for "
            f"attn_implementation='{_NAME}'; use 'eager'"
        )

    return refuse


transformers.AttentionInterface.register(_NAME, _attention)
transformers.AttentionMaskInterface.register(_NAME, make_mask)
_explain_fixed_attention()
