"""The two ways in: call attention now, or compile it for later."""

from typing import Any

from fa_mlir import _arrays
from fa_mlir._arrays import Array
from fa_mlir._description import ALIGNMENTS, Description, check_operand, operand_type
from fa_mlir._kernel import Inputs, Kernel, check_scale, view_inputs
from fa_mlir._program import HOST_TARGET, choose_target, get_program
from fa_mlir._runtime import Emulator
from fa_mlir.masks import Mask


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Mask | None = None,
    align: str = "bottom_right",
    scale: float | None = None,
    out_dtype: object = None,
    out: Array | None = None,
    return_lse: bool = False,
    target: str | None = None,
    schedule: str | None = None,
    emulator: Emulator | None = None,
) -> Any:
    """Computes `softmax(scale * q @ k.T) @ v` for each sequence and head.

    Arrays on a GPU run there, on the current stream. Host arrays run on the target `cpu`, or in
    the emulator if `target` is a GPU. The first call with new head counts, depths, types or
    options compiles; batch, lengths, strides and the value of `scale` never do.

    Args:
        q: `[batch, q_len, heads, depth]` of bfloat16, float16 or float32.
        k: `[batch, kv_len, kv_heads, depth]`, where `kv_heads` divides `heads`.
        v: `[batch, kv_len, kv_heads, v_depth]`.
        mask: One of `fa_mlir.masks`. By default every key is visible.
        align: Whether the mask lines up the last query with the last key ("bottom_right") or
            the first with the first ("top_left").
        scale: By default `1 / sqrt(depth)`.
        out_dtype: By default that of `out`, or else of `q`.
        out: Where to write the result, `[batch, q_len, heads, v_depth]`.
        return_lse: Also return each row's log-sum-exp, `[batch, heads, q_len]` of float32.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        schedule: The text of an `#fa.schedule`, instead of the target's own choice.
        emulator: The seed and size of the emulated GPU.

    Returns:
        The output, or with `return_lse` the output and the LSE.
    """
    stream = _arrays.stream_handle(None, q)
    inputs = view_inputs(q, k, v, stream)
    description = _describe(inputs, mask, align, scale, out_dtype, out, return_lse=return_lse)
    kernel = _build(description, inputs.q.gpu, scale, target, schedule, emulator)
    return kernel._run(inputs, stream, out=out)  # noqa: SLF001


def compile(  # noqa: A001
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Mask | None = None,
    align: str = "bottom_right",
    scale: float | None = None,
    out_dtype: object = None,
    out: Array | None = None,
    return_lse: bool = False,
    target: str | None = None,
    schedule: str | None = None,
    emulator: Emulator | None = None,
) -> Kernel:
    """Compiles what `attention` would run, and loads every plan if the arrays are on a GPU.

    The arguments are those of `attention`. The arrays are only examples: their device, types,
    head counts and depths matter, and they may be empty.
    """
    inputs = view_inputs(q, k, v, 0)
    description = _describe(inputs, mask, align, scale, out_dtype, out, return_lse=return_lse)
    kernel = _build(description, inputs.q.gpu, scale, target, schedule, emulator)
    if inputs.q.gpu is not None:
        kernel._executable(inputs.q.gpu).load_kernels()  # noqa: SLF001
    return kernel


def _describe(
    inputs: Inputs,
    mask: Mask | None,
    align: str,
    scale: float | None,
    out_dtype: object,
    out: Array | None,
    *,
    return_lse: bool,
) -> Description:
    if mask is not None and not isinstance(mask, Mask):
        raise TypeError(f"'mask' is a {type(mask).__name__}, but must come from fa_mlir.masks")
    if align not in ALIGNMENTS:
        raise ValueError(f"'align' is {align!r}, but must be one of {', '.join(ALIGNMENTS)}")
    if scale is not None:
        check_scale(scale)
    if out_dtype is not None:
        result = _arrays.float_type("out_dtype", out_dtype)
    elif out is not None:
        given = _arrays.view("out", out)
        check_operand("out", given)
        result = given.dtype
    else:
        result = inputs.q.dtype
    q, k, v = map(operand_type, inputs)
    return Description(q, k, v, result, bool(return_lse), scale is not None, mask, align)


def _build(
    description: Description,
    gpu: int | None,
    scale: float | None,
    target: str | None,
    schedule: str | None,
    emulator: Emulator | None,
) -> Kernel:
    target = choose_target(target, gpu)
    if schedule is not None and not isinstance(schedule, str):
        raise TypeError(f"'schedule' is a {type(schedule).__name__}, but must be a string")
    if emulator is not None:
        if not isinstance(emulator, Emulator):
            raise TypeError(f"'emulator' is a {type(emulator).__name__}, but must be an Emulator")
        if gpu is not None or target == HOST_TARGET:
            raise ValueError("'emulator' needs host arrays and a GPU target")
    return Kernel(get_program(description, target, schedule), scale, emulator)
