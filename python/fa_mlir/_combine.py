"""Merges attention over disjoint sets of keys."""

from collections.abc import Iterable
from typing import Any

from fa_mlir import _arrays, _runtime
from fa_mlir._arrays import Array
from fa_mlir._description import Combination, operand_type
from fa_mlir._operands import (
    Output,
    check_device,
    check_matches,
    lse_shape,
    note_writes,
    output_type,
    view_floats,
)
from fa_mlir._program import check_emulator, choose_target, get_program
from fa_mlir._runtime import Emulator
from fa_mlir._storage import query_dimensions
from fa_mlir._view import View

_MAX_PARTS = 32


def lse_combine(
    outs: Iterable[Array],
    lses: Iterable[Array],
    *,
    out_dtype: object = None,
    out: Array | None = None,
    lse_out: Array | None = None,
    target: str | None = None,
    emulator: Emulator | None = None,
) -> tuple[Any, Any]:
    """Returns the output and LSE of attention over all the keys, given those over each part.

    A part whose LSE is `-inf` contributes nothing, even if its output holds NaN.

    Args:
        outs: 1 to 32 outputs of one type and shape, dense or ragged, or an array of them.
        lses: The LSE of each, as `attention` returns it.
        out_dtype: By default that of `out`, or else of the parts.
        out: Where to write the output.
        lse_out: Where to write the LSE.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        emulator: The seed and size of the emulated GPU.
    """
    outs, lses = _parts("outs", outs), _parts("lses", lses)
    if len(lses) != len(outs):
        raise ValueError(f"'lses' has {len(lses)} parts, but 'outs' has {len(outs)}")
    stream = _arrays.stream_handle(None, outs[0])
    views = _view_parts(outs, lses, stream)
    first, shape = views[0], tuple(views[0].shape)
    description = Combination(operand_type(first), len(outs), output_type(out_dtype, out, first))
    target = choose_target(target, first.gpu)
    check_emulator(emulator, target, first.gpu)
    executable = get_program(description, target, None).load(first.gpu, emulator)

    outputs = (
        Output("out", out, shape, description.out_dtype).allocate(first, stream),
        Output("lse_out", lse_out, lse_shape(shape), "f32").allocate(first, stream),
    )
    views += [output.view(first, stream, "outs[0]") for output in outputs]
    try:
        executable.launch(_runtime.make_call(views, stream, 0))
    except ValueError as error:
        names = {f"o{n}": f"outs[{n}]" for n in range(len(outs))}
        names |= {f"lse{n}": f"lses[{n}]" for n in range(len(outs))}
        raise _runtime.renamed(error, names) from None
    note_writes(out, lse_out)
    return outputs[0].array, outputs[1].array


def _parts(name: str, arrays: Iterable[Array]) -> list[Array]:
    if not isinstance(arrays, Iterable):
        raise TypeError(f"'{name}' is a {type(arrays).__name__}, but must be a sequence of arrays")
    parts = list(arrays)
    if not 1 <= len(parts) <= _MAX_PARTS:
        raise ValueError(f"'{name}' has {len(parts)} parts, but must have 1 to {_MAX_PARTS}")
    return parts


def _view_parts(outs: list[Array], lses: list[Array], stream: int) -> list[View]:
    ragged = len(_arrays.view("outs[0]", outs[0], stream).shape) == 3
    first = view_floats("outs[0]", outs[0], query_dimensions(["q_offsets"] * ragged), stream)
    views = []
    for name, arrays, shape, dtype in (
        ("outs", outs, tuple(first.shape), first.dtype),
        ("lses", lses, lse_shape(first.shape), "f32"),
    ):
        for index, array in enumerate(arrays):
            label = f"{name}[{index}]"
            views.append(_arrays.view(label, array, stream))
            check_device(label, views[-1], first, "outs[0]")
            check_matches(label, views[-1], shape, dtype)
    return views
