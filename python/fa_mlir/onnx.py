"""Imports ONNX's `Attention` operator, of opsets 23 to 25, to `fa.attention`."""

import math
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import fa_mlir
from fa_mlir import _arrays, masks, ops
from fa_mlir._arrays import Array
from fa_mlir._program import choose_target
from fa_mlir._reference import cast, namespace
from fa_mlir._view import FLOAT_TYPES

__all__ = ["Attention", "evaluator"]

_INPUTS = ("Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen")
_ATTRIBUTES: dict[str, Any] = {
    "is_causal": 0,
    "kv_num_heads": None,
    "left_window_size": -1,
    "q_num_heads": None,
    "qk_matmul_output_mode": 0,
    "right_window_size": -1,
    "scale": None,
    "softcap": 0.0,
    "softmax_precision": None,
}


class Attention:
    """One node, to call on NumPy arrays or PyTorch tensors.

    A call takes the node's inputs in order, with None for each that has no name, and returns a
    tuple of its outputs. `target` and `schedule` are as for `fa_mlir.attention`.
    """

    def __init__(
        self, node: onnx.NodeProto, *, target: str | None = None, schedule: str | None = None
    ) -> None:
        if node.op_type != "Attention" or node.domain not in ("", "ai.onnx"):
            raise ValueError(
                f"'node' is {node.op_type} of the domain {node.domain!r}, "
                "but must be ONNX's own Attention"
            )
        if any(node.output[3:]):
            raise NotImplementedError(
                f"the node asks for 'qk_matmul_output' (as {node.output[3]!r}), but the matrix of "
                "scores is never formed; remove that output"
            )
        self._target = None if target is None else choose_target(target, None)
        self._schedule, self._outputs = schedule, len(node.output[:3])
        self._attributes = dict(_ATTRIBUTES)
        for attribute in node.attribute:
            if attribute.name not in _ATTRIBUTES:
                raise NotImplementedError(
                    f"the node has the attribute '{attribute.name}', which opsets 23 to 25 do not"
                )
            if attribute.ref_attr_name:
                raise NotImplementedError(
                    f"'{attribute.name}' refers to an attribute of a function; inline that first"
                )
            self._attributes[attribute.name] = onnx.helper.get_attribute_value(attribute)
        for name in ("left_window_size", "right_window_size"):
            if self._attributes[name] < -1:
                raise ValueError(f"'{name}' is {self._attributes[name]}, but must be at least -1")

    def __call__(self, *inputs: Array | None) -> tuple[Any, ...]:
        """Returns `Y`, and `present_key` and `present_value` if the node has them."""
        operands, options, presents = self._import(inputs)
        out = fa_mlir.attention(*operands, **options)
        batch, length, heads, depth = out.shape
        is_flat = np.ndim(inputs[0]) == 3  # type: ignore[arg-type]
        y = out.reshape(batch, length, heads * depth) if is_flat else out.swapaxes(1, 2)
        return (y, *presents)[: self._outputs]

    def compile(self, *inputs: Array | None) -> fa_mlir.Kernel:
        """Returns the kernel that such a call runs, which has the text of its `fa.attention`."""
        operands, options, _ = self._import(inputs)
        return fa_mlir.compile(*operands, **options)

    def _import(self, inputs: tuple[Any, ...]) -> tuple[list[Array], dict[str, Any], list[Array]]:
        """Returns the arguments of `fa_mlir.attention`, and the present K and V."""
        if len(inputs) > len(_INPUTS):
            raise TypeError(f"there are {len(inputs)} inputs, but at most {len(_INPUTS)} may be")
        q, k, v, mask, past_k, past_v, lengths = (*inputs, *[None] * len(_INPUTS))[: len(_INPUTS)]
        if (past_k is None) != (past_v is None):
            raise ValueError("'past_key' and 'past_value' must be given together")
        if past_k is not None and lengths is not None:
            raise ValueError("'nonpad_kv_seqlen' cannot be used with 'past_key'")
        q = self._split_heads("Q", q, "q_num_heads")
        k = self._split_heads("K", k, "kv_num_heads")
        v = self._split_heads("V", v, "kv_num_heads")
        self._check_precision(q)

        # Row `r` is at `r + past`, or if there are lengths the last row is at the last key.
        align, shift = "top_left" if lengths is None else "bottom_right", 0
        if past_k is not None:
            align, shift = "bottom_right", q.shape[2] - k.shape[2]
            k, v = (namespace(q).concatenate(pair, 2) for pair in ((past_k, k), (past_v, v)))
        options = {
            "mask": self._band(shift),
            "align": align,
            "scale": self._attributes["scale"],
            "softcap": self._attributes["softcap"] if self._attributes["softcap"] > 0 else None,
            "kv_lengths": lengths,
            "out_dtype": q.dtype,
            "target": self._target,
            "schedule": self._schedule,
        }
        if mask is not None:
            _add_mask(options, mask, k.shape[2])
        operands = [x.swapaxes(1, 2) for x in (q, k, v)]
        if v.dtype != q.dtype and all(_is_float(x) for x in operands):
            operands = [cast(x, namespace(q).float32) for x in operands]
        return operands, options, [k, v]

    def _split_heads(self, name: str, array: Array, attribute: str) -> Array:
        """Returns `[batch, heads, length, depth]`, with a contiguous depth."""
        if not (isinstance(array, np.ndarray) or _arrays.is_torch(array)):
            raise TypeError(
                f"'{name}' is a {type(array).__name__}, but must be a NumPy or PyTorch array"
            )
        if array.ndim not in (3, 4):
            raise ValueError(f"'{name}' has shape {tuple(array.shape)}, but must have rank 3 or 4")
        if _arrays.view(name, array).strides[-1] != 1:
            array = array.copy() if isinstance(array, np.ndarray) else array.contiguous()
        if array.ndim == 4:
            return array
        heads, (batch, length, width) = self._attributes[attribute], array.shape
        if heads is None or heads < 1 or width % heads:
            raise ValueError(
                f"'{attribute}' is {heads}, but must divide the {width} columns of '{name}'"
            )
        return array.reshape(batch, length, heads, width // heads).swapaxes(1, 2)

    def _check_precision(self, q: Array) -> None:
        on_cpu = self._target in (None, "cpu") and _arrays.view("Q", q).gpu is None
        if self._attributes["softmax_precision"] == onnx.TensorProto.DOUBLE and not on_cpu:
            raise NotImplementedError(
                "'softmax_precision' is DOUBLE, but every target except 'cpu' has float32"
            )

    def _band(self, shift: int) -> masks.Mask | None:
        """Returns the mask for queries whose positions are `i + shift`."""
        left, right = (self._attributes[f"{side}_window_size"] for side in ("left", "right"))
        right = 0 if self._attributes["is_causal"] else right
        if left < 0 and right < 0:
            return None
        if shift == 0 and left < 0 and right == 0:
            return masks.causal()
        if shift == 0:
            return masks.window(*(None if side < 0 else side for side in (left, right)))
        far = 2**30
        behind = ops.capture(far if left < 0 else min(left - shift, far))
        ahead = ops.capture(far if right < 0 else min(right + shift, far))
        return masks.function(lambda b, h, i, j: (i - j <= behind) & (j - i <= ahead))


def _is_float(array: Array) -> bool:
    return _arrays.view("array", array).dtype in FLOAT_TYPES


def _add_mask(options: dict[str, Any], mask: Array, keys: int) -> None:
    dtype = _arrays.view("attn_mask", mask).dtype
    xp, is_bool = namespace(mask), dtype == "i1"
    if not is_bool and dtype not in FLOAT_TYPES:
        mask = cast(mask, xp.float32)
    # The last dimension does not broadcast: the keys past its end are hidden.
    if mask.ndim and mask.shape[-1] < keys:
        shape, hidden = (*mask.shape[:-1], keys - mask.shape[-1]), False if is_bool else -math.inf
        rest = xp.full(shape, hidden, dtype=mask.dtype, device=mask.device)
        mask = xp.concatenate((mask, rest), -1)
    if not is_bool:
        options["bias"] = mask
    elif options["mask"] is None:
        options["mask"] = masks.dense(mask)
    else:
        options["mask"] &= masks.dense(mask)


def evaluator(model: onnx.ModelProto, *, target: str | None = None) -> ReferenceEvaluator:
    """Returns ONNX's own interpreter of `model`, with our kernels for its `Attention` nodes."""

    def initialise(self: Any, node: onnx.NodeProto, parameters: Any) -> None:
        OpRun.__init__(self, node, parameters)
        self.imported = Attention(node, target=target)

    def run(self: Any, *inputs: Array | None, **_: Any) -> Any:
        return self.imported(*inputs)

    # The interpreter takes the class's name for the operator's.
    operator = type("Attention", (OpRun,), {"op_domain": "", "__init__": initialise, "_run": run})
    return ReferenceEvaluator(model, new_ops=[operator])
