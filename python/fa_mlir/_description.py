"""What a kernel is compiled for, and its MLIR text."""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fa_mlir import _tracer
from fa_mlir._operands import lse_shape
from fa_mlir._region import Region
from fa_mlir._view import FP8, View

ALIGNMENTS = ("bottom_right", "top_left")
_MAX_CAPTURES = 56


def check_alignment(align: str) -> None:
    if align not in ALIGNMENTS:
        raise ValueError(f"'align' is {align!r}, but must be one of {', '.join(ALIGNMENTS)}")


class TensorType(NamedTuple):
    shape: tuple[int | None, ...]
    """None for a size that each call chooses."""
    dtype: str

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return f"tensor<{sizes}{self.dtype}>"


def operand_type(view: View) -> TensorType:
    """Returns the type of a Q, K, V or O, of which only the heads and the depth are static."""
    *lengths, heads, depth = view.shape
    return TensorType((*(None for _ in lengths), heads, depth), view.dtype)


def index_type(view: View) -> TensorType:
    return TensorType((None,) * len(view.shape), view.dtype)


class Description(NamedTuple):
    """Everything that is static. Batch, lengths, strides and the values of numbers are not."""

    q: TensorType
    k: TensorType
    v: TensorType
    out_dtype: str
    has_lse: bool = False
    has_scale: bool = False
    mask: Region | None = None
    score: Region | None = None
    align: str = ALIGNMENTS[0]
    indices: tuple[tuple[str, TensorType], ...] = ()
    """The offsets, lengths and page table, by name."""
    operands: tuple[tuple[str, str], ...] = ()
    """The types of the softcap, bias, slopes, sinks, scales of Q, K and V, and dropout, by name."""
    splits: int | None = None
    batch_invariant: bool = False
    list_tiles: tuple[int, int] | None = None
    """Asks for the list of the mask's tiles of this size instead of attention."""
    lengths_before_append: bool = False
    has_stats: bool = False
    """Whether the LSE is stats."""

    @property
    def capture_types(self) -> list[str]:
        regions = filter(None, (self.mask, self.score))
        return [type_ for region in regions for _, type_ in region.captures]

    def verify(self) -> None:
        """Raises in terms of Python's arguments what the compiler would say of the text."""
        if self.k.dtype not in (self.q.dtype, FP8):
            raise TypeError(f"'k' is {self.k.dtype}, but 'q' is {self.q.dtype}")
        if self.v.dtype != self.k.dtype:
            raise TypeError(f"'v' is {self.v.dtype}, but 'k' is {self.k.dtype}")
        if self.lengths_before_append and "kv_lengths" not in dict(self.indices):
            raise ValueError("'lengths_before_append' needs 'kv_lengths'")
        if self.k.dtype == FP8 and (self.has_stats or "dropout" in dict(self.operands)):
            raise NotImplementedError(
                f"'k' is {FP8}, which has no {'stats' if self.has_stats else 'dropout'}; "
                "widen it to bfloat16 or float16"
            )
        for name, operand in self._inputs().items():
            _check_not_flat(name, operand)
        if (count := len(self.capture_types)) > _MAX_CAPTURES:
            raise ValueError(
                f"'mask' and 'score_mod' have {count} sizes, captured numbers and arrays, "
                f"but the limit is {_MAX_CAPTURES}"
            )
        heads, depth = self.q.shape[-2:]
        key_heads, key_depth = self.k.shape[-2:]
        if key_depth != depth:
            raise ValueError(f"'k' has depth {key_depth}, but 'q' has depth {depth}")
        if self.v.shape[-2] != key_heads:
            raise ValueError(f"'v' has {self.v.shape[-2]} heads, but 'k' has {key_heads}")
        if heads and key_heads and heads % key_heads:
            raise ValueError(
                f"'q' has {heads} heads, which is not a multiple of the {key_heads} heads of 'k'"
            )

    def to_mlir(self) -> str:
        """Returns a function whose arguments are in the order of the entry's."""
        return self.write_op("attention", {"outs": self.outputs()})

    def write_op(self, op: str, groups: Mapping[str, dict[str, TensorType]]) -> str:
        """Returns a function of either pass, whose `groups` of tensors follow Q, K and V."""
        groups = {"ins": self._inputs(), **groups}
        scalars = {"scale": "f32"} if self.has_scale else {}
        clauses = [f"{keyword}({_operands(group)})" for keyword, group in groups.items()]
        clauses += [f"{name}(%{name})" for name in scalars]
        clauses += [f"{name}(%{name} : {type_})" for name, type_ in self.indices]
        clauses += [
            f"{name}(%{name})" if name in ("softcap", "dropout") else f"{name}(%{name} : {type_})"
            for name, type_ in self.operands
        ]
        if self.mask is not None and self.mask.attribute:
            clauses.append(f"mask({self.mask.attribute})")
        if self.align != ALIGNMENTS[0]:
            clauses.append(f"align({self.align})")
        if self.splits is not None:
            clauses.append(f"splits({self.splits})")
        if self.batch_invariant:
            clauses.append("batch_invariant")
        if self.lengths_before_append:
            clauses.append("lengths_before_append")
        names = (f"capture{index}" for index in itertools.count())
        if self.mask is not None and not self.mask.attribute:
            clauses.append(f"where {self.mask.to_mlir(_tracer.MASK_ARGUMENTS, 'i1', names)}")
        if self.score is not None:
            clauses.append(f"score {self.score.to_mlir(_tracer.SCORE_ARGUMENTS, 'f32', names)}")
        if self.list_tiles is not None:
            clauses.append("{{fa.list_tiles = array<i64: {}, {}>}}".format(*self.list_tiles))
        tensors = {name: type_ for group in groups.values() for name, type_ in group.items()}
        arguments = {**tensors, **scalars, **dict(self.indices), **dict(self.operands)}
        arguments |= {f"capture{index}": type_ for index, type_ in enumerate(self.capture_types)}
        outputs = {
            name: type_
            for keyword, group in groups.items()
            for name, type_ in group.items()
            if keyword not in ("ins", "saved", "grads")
        }
        return write_function(op, arguments, clauses, outputs)

    def _inputs(self) -> dict[str, TensorType]:
        return {"q": self.q, "k": self.k, "v": self.v}

    def outputs(self) -> dict[str, TensorType]:
        shape = (*self.q.shape[:-1], self.v.shape[-1])
        outputs = {"out": TensorType(shape, self.out_dtype)}
        if self.has_lse:
            outputs["lse"] = TensorType(lse_shape(shape, self.has_stats), "f32")
        return outputs


class Gradients(NamedTuple):
    """Everything that is static in a backward pass."""

    forward: Description
    has_lse_grad: bool
    dtype: str
    further: tuple[tuple[str | int, TensorType], ...] = ()
    """The types of more gradients, each by its operand's name or its place among the captures of
    the score function."""

    def verify(self) -> None:
        self.forward.verify()

    def to_mlir(self) -> str:
        forward = self.forward
        saved = forward.outputs()
        grads = {"out_grad": saved["out"]._replace(dtype=forward.q.dtype)}
        if self.has_lse_grad:
            grads["lse_grad"] = TensorType(lse_shape(saved["out"].shape), "f32")
        inputs = {"q": forward.q, "k": forward.k, "v": forward.v}
        outs = {f"{name}_grad": x._replace(dtype=self.dtype) for name, x in inputs.items()}
        groups = {"saved": saved, "grads": grads, "outs": outs}
        groups |= {f"{x}_grad": {f"{x}_grad": t} for x, t in self.further if isinstance(x, str)}
        captures = {x: type_ for x, type_ in self.further if isinstance(x, int)}
        if captures and forward.score:
            forward = forward._replace(score=forward.score.with_variables([*captures]))
            groups["capture_grads"] = _numbered("capture_grad{}", captures.values())
        return forward.write_op("attention_backward", groups)


class Combination(NamedTuple):
    """Everything that is static in a merge of partial results."""

    part: TensorType
    parts: int
    out_dtype: str
    has_stats: bool = False

    def verify(self) -> None:
        _check_not_flat("outs[0]", self.part)

    def to_mlir(self) -> str:
        lse = TensorType(lse_shape(self.part.shape, self.has_stats), "f32")
        outs = {"out": TensorType(self.part.shape, self.out_dtype), "lse": lse}
        return self.write_op("lse_combine", {"outs": outs})

    def write_op(self, op: str, groups: Mapping[str, dict[str, TensorType]]) -> str:
        """Returns a function of the merge or of its gradients, whose `groups` follow the parts."""
        lse = TensorType(lse_shape(self.part.shape, self.has_stats), "f32")
        parts = _numbered("o{}", [self.part] * self.parts)
        groups = {"ins": parts, "lses": _numbered("lse{}", [lse] * self.parts), **groups}
        clauses = [f"{keyword}({_operands(group)})" for keyword, group in groups.items()]
        tensors = {name: type_ for group in groups.values() for name, type_ in group.items()}
        return write_function(op, tensors, clauses, groups["outs"])


class PartGradients(NamedTuple):
    """Everything that is static in the gradients of a merge."""

    forward: Combination
    has_lse_grad: bool

    def verify(self) -> None:
        self.forward.verify()

    def to_mlir(self) -> str:
        part, count, out_dtype, _ = self.forward
        lse = TensorType(lse_shape(part.shape), "f32")
        grads = {"out_grad": part._replace(dtype=out_dtype)}
        if self.has_lse_grad:
            grads["lse_grad"] = lse
        outs = _numbered("o{}_grad", [part] * count) | _numbered("lse{}_grad", [lse] * count)
        return self.forward.write_op("lse_combine_backward", {"grads": grads, "outs": outs})


def _numbered(name: str, types: Iterable[TensorType]) -> dict[str, TensorType]:
    return {name.format(number): type_ for number, type_ in enumerate(types)}


def _check_not_flat(name: str, operand: TensorType) -> None:
    if 0 in operand.shape:
        raise ValueError(f"'{name}' must have at least one head and a depth of at least 1")


def write_function(
    op: str, arguments: Mapping[str, object], clauses: Iterable[str], outputs: Mapping[str, object]
) -> str:
    signature = ", ".join(f"%{name}: {type_}" for name, type_ in arguments.items())
    types = ", ".join(map(str, outputs.values()))
    results = ", ".join(f"%r#{index}" for index in range(len(outputs)))
    return (
        f"func.func @{op}({signature}) -> ({types}) {{\n"
        f"  %r:{len(outputs)} = fa.{op} {' '.join(clauses)}\n"
        f"  return {results} : {types}\n"
        "}\n"
    )


def _operands(tensors: dict[str, TensorType]) -> str:
    names = ", ".join(f"%{name}" for name in tensors)
    return f"{names} : {', '.join(map(str, tensors.values()))}"
