"""What a kernel is compiled for, and its MLIR text."""

from typing import NamedTuple

from fa_mlir._view import FLOAT_TYPES, View
from fa_mlir.masks import Mask

ALIGNMENTS = ("bottom_right", "top_left")


class TensorType(NamedTuple):
    shape: tuple[int | None, ...]
    """None for a size that each call chooses."""
    dtype: str

    def __str__(self) -> str:
        sizes = "".join(f"{'?' if size is None else size}x" for size in self.shape)
        return f"tensor<{sizes}{self.dtype}>"


def check_operand(name: str, view: View) -> None:
    """Checks what must hold of Q, K, V and O before their sizes can be read."""
    if view.dtype not in FLOAT_TYPES:
        raise TypeError(f"'{name}' is {view.dtype}, but must be bfloat16, float16 or float32")
    if len(view.shape) != 4:
        raise ValueError(
            f"'{name}' has shape {tuple(view.shape)}, but must be [batch, length, heads, depth]"
        )


def operand_type(view: View) -> TensorType:
    return TensorType((None, None, view.shape[2], view.shape[3]), view.dtype)


class Description(NamedTuple):
    """Everything that is static. Batch, lengths, strides and the scale's value are not."""

    q: TensorType
    k: TensorType
    v: TensorType
    out_dtype: str
    has_lse: bool
    has_scale: bool
    mask: Mask | None
    align: str

    def verify(self) -> None:
        """Raises in terms of Python's arguments what the compiler would say of the text."""
        for name, operand in self._inputs().items():
            if operand.dtype != self.q.dtype:
                raise TypeError(f"'{name}' is {operand.dtype}, but 'q' is {self.q.dtype}")
            if 0 in operand.shape:
                raise ValueError(f"'{name}' must have at least one head and a depth of at least 1")
        heads, depth = self.q.shape[2:]
        key_heads, key_depth = self.k.shape[2:]
        if key_depth != depth:
            raise ValueError(f"'k' has depth {key_depth}, but 'q' has depth {depth}")
        if self.v.shape[2] != key_heads:
            raise ValueError(f"'v' has {self.v.shape[2]} heads, but 'k' has {key_heads}")
        if heads and key_heads and heads % key_heads:
            raise ValueError(
                f"'q' has {heads} heads, which is not a multiple of the {key_heads} heads of 'k'"
            )

    def to_mlir(self) -> str:
        """Returns a function whose arguments are the inputs, the outputs and the scalars."""
        inputs, outputs = self._inputs(), self._outputs()
        scalars = {"scale": "f32"} if self.has_scale else {}
        clauses = [f"ins({_operands(inputs)})", f"outs({_operands(outputs)})"]
        clauses += [f"{name}(%{name})" for name in scalars]
        if self.mask is not None:
            clauses.append(f"mask({self.mask.attribute})")
        if self.align != ALIGNMENTS[0]:
            clauses.append(f"align({self.align})")

        arguments = {**inputs, **outputs, **scalars}
        signature = ", ".join(f"%{name}: {type_}" for name, type_ in arguments.items())
        types = ", ".join(map(str, outputs.values()))
        results = ", ".join(f"%r#{index}" for index in range(len(outputs)))
        return (
            f"func.func @attention({signature}) -> ({types}) {{\n"
            f"  %r:{len(outputs)} = fa.attention {' '.join(clauses)}\n"
            f"  return {results} : {types}\n"
            "}\n"
        )

    def _inputs(self) -> dict[str, TensorType]:
        return {"q": self.q, "k": self.k, "v": self.v}

    def _outputs(self) -> dict[str, TensorType]:
        heads = self.q.shape[2]
        outputs = {"out": TensorType((None, None, heads, self.v.shape[3]), self.out_dtype)}
        if self.has_lse:
            outputs["lse"] = TensorType((None, heads, None), "f32")
        return outputs


def _operands(tensors: dict[str, TensorType]) -> str:
    names = ", ".join(f"%{name}" for name in tensors)
    return f"{names} : {', '.join(map(str, tensors.values()))}"
