"""The two ways in: call attention now, or compile it for later."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fa_mlir import (
    _attention,
    _closures,
    _compiler,
    _dispatch,
    _dropout,
    _tensors,
    _tracer,
    _variant,
)
from fa_mlir._arrays import Array
from fa_mlir._kernel import KEPT, Kernel
from fa_mlir._runtime import Emulator
from fa_mlir.masks import Mask

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _dispatched(declaration: _Function) -> _Function:
    """Passes on only the keywords that a call has: filling in the rest would take microseconds."""

    @functools.wraps(declaration)
    def call(q: Array, k: Array, v: Array, **arguments: Any) -> Any:
        if _tensors.is_compiling():
            return _tensors.untraced(call)(q, k, v, **arguments)
        arguments["q"], arguments["k"], arguments["v"] = q, k, v
        if "dropout" in arguments or "seed" in arguments:
            _dropout.settle(arguments)
        try:
            return _attention.dispatcher.launch_eagerly(arguments)
        except _tensors.GradientError:
            from fa_mlir import _autograd  # It imports PyTorch.
        return _autograd.attention(arguments)

    return cast(_Function, call)


@_dispatched
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Mask | None = None,
    align: str = "bottom_right",
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    score_mod: Callable[[Any, Any, Any, Any, Any], Any] | None = None,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    max_q_len: int | None = None,
    max_kv_len: int | None = None,
    page_table: Array | None = None,
    q_lengths: Array | None = None,
    kv_lengths: Array | None = None,
    kv_starts: Array | None = None,
    lengths_before_append: bool = False,
    q_scale: float | Array | None = None,
    k_scale: float | Array | None = None,
    v_scale: float | Array | None = None,
    dropout: float = 0.0,
    seed: int | Array | None = None,
    splits: int | None = None,
    batch_invariant: bool = False,
    out_dtype: object = None,
    out: Array | None = None,
    return_lse: bool = False,
    return_stats: bool = False,
    target: str | None = None,
    schedule: str | None = None,
    emulator: Emulator | None = None,
    workspace: Array | None = None,
    check: bool | None = None,
) -> Any:
    """Computes `softmax(scale * q @ k.T) @ v` for each sequence and head.

    Arrays on a GPU run there, on the current stream. Host arrays run on the target `cpu`; with
    `vulkan`, on the Vulkan driver; and with any other target, in the emulator.

    Head counts, depths, types and options make a description, and the sizes and strides of a call
    pick one of its few plans. A plan is compiled when it is first picked. The sizes of masks and
    the values of numbers and arrays never compile.

    PyTorch's autograd follows the call, to `q`, `k`, `v`, `bias`, `alibi_slopes`, `sinks` and the
    tensors that `score_mod` reads.

    Args:
        q: `[batch, q_len, heads, depth]` of bfloat16, float16, float32 or float8_e4m3fn.
        k: `[batch, kv_len, kv_heads, depth]` of the same type or of float8_e4m3fn, where
            `kv_heads` divides `heads`.
        v: `[batch, kv_len, kv_heads, v_depth]` of the type of `k`. It may be a view of `k`.
        mask: One of `fa_mlir.masks`. By default every key is visible.
        align: Whether the mask lines up the last query with the last key ("bottom_right") or
            the first with the first ("top_left").
        scale: By default `1 / sqrt(depth)`.
        softcap: Replaces each score `s` with `softcap * tanh(s / softcap)`.
        bias: Is added next. It broadcasts to `[batch, heads, longest q_len, longest kv_len]`.
        alibi_slopes: `[heads]` or `[batch, heads]` of float32. Subtracts `slope * abs(i - j)` next.
        sinks: `[heads]`. Adds `exp(sink)` to each row's sum of weights.
        score_mod: `score_mod(s, b, h, i, j)` replaces each score last. It is traced at each call,
            as `masks.function` describes.
        q_offsets: `[batch + 1]`. Makes `q` and the output `[total_q, heads, depth]` and the LSE
            `[heads, total_q]`. Rows that no sequence owns are not written.
        kv_offsets: `[batch + 1]`. Makes `k` and `v` `[total_kv, kv_heads, depth]`.
        max_q_len: An upper bound on the query lengths. No kernel needs it, but `check` holds
            the lengths to it.
        max_kv_len: The same for the key lengths.
        page_table: `[batch, max_pages]`. Makes `k` and `v` `[pages, page_size, kv_heads, depth]`,
            and needs `kv_lengths`.
        q_lengths: `[batch]`, for a dense `q`. The rows past a length come out as empty rows.
        kv_lengths: `[batch]`, for a dense or paged `k`.
        kv_starts: `[batch]`, the slot of each sequence's first key in a dense `k`. Needs
            `kv_lengths`.
        lengths_before_append: Whether `kv_lengths` is what `append` took, and so leaves out one
            key for each query. A negative entry is then padding, with no keys.
        q_scale: What `q` is multiplied by: a number, or float32 with one element or one a head.
        k_scale: The same for `k`.
        v_scale: The same for `v`.
        dropout: The chance that a weight is left out. The others are divided by `1 - dropout`.
        seed: An integer of 64 bits, or an array of one, which picks those weights. By default it
            is drawn from PyTorch's generator, or for other arrays from NumPy's.
        splits: Into how many partitions, 1 to 128, the tiled kernels split the keys. By default
            it is chosen from the shapes and the GPU.
        batch_invariant: Makes a sequence's bits independent of the rest of the batch and of the
            page size.
        out_dtype: By default that of `out`, or else of `q`; bfloat16 for float8_e4m3fn.
        out: Where to write the result, `[batch, q_len, heads, v_depth]`.
        return_lse: Also return each row's log-sum-exp, `[batch, heads, q_len]` of float32.
        return_stats: Return in its place each row's maximum and the log of its sum, along a last
            axis of 2. They add up to the LSE.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        schedule: The text of an `#fa.schedule`, instead of the target's own choice.
        emulator: The seed and size of the emulated GPU.
        workspace: A uint8 array to use as scratch memory, instead of allocating one.
        check: Whether to check the offsets, lengths and page numbers. By default those on the
            host are checked; checking those on a GPU waits for it. Whatever they hold, a kernel
            stays inside its buffers.

    Returns:
        The output, or with `return_lse` or `return_stats` the output and that.
    """


def compile(  # noqa: A001
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Mask | None = None,
    align: str = "bottom_right",
    scale: float | None = None,
    softcap: float | None = None,
    bias: Array | None = None,
    alibi_slopes: Array | None = None,
    sinks: Array | None = None,
    score_mod: Callable[[Any, Any, Any, Any, Any], Any] | None = None,
    q_offsets: Array | None = None,
    kv_offsets: Array | None = None,
    max_q_len: int | None = None,
    max_kv_len: int | None = None,
    page_table: Array | None = None,
    q_lengths: Array | None = None,
    kv_lengths: Array | None = None,
    kv_starts: Array | None = None,
    lengths_before_append: bool = False,
    q_scale: float | Array | None = None,
    k_scale: float | Array | None = None,
    v_scale: float | Array | None = None,
    dropout: float = 0.0,
    seed: int | Array | None = None,
    splits: int | None = None,
    batch_invariant: bool = False,
    out_dtype: object = None,
    out: Array | None = None,
    return_lse: bool = False,
    return_stats: bool = False,
    target: str | None = None,
    schedule: str | None = None,
    emulator: Emulator | None = None,
    tuning: str | os.PathLike[str] | None = None,
) -> Kernel:
    """Compiles every plan that `attention` could run, and loads them if the arrays are on a GPU.

    The arguments are those of `attention`. The arrays are only examples: their device, types,
    head counts and depths matter, and they may be empty. The kernel keeps the mask, the score's
    modifiers, the sinks, the scales, the dropout and any seed, for the calls that give none of
    their own. `tuning` is a file from `tune`, instead of the one that `FA_MLIR_TUNING` may name.
    """
    arguments = dict(locals())
    del arguments["tuning"]
    # A seed that is drawn is not kept, and the caller's generator should not move for it.
    arguments["seed"] = 0 if seed is None else seed
    _dropout.settle(arguments)
    if score_mod is not None:
        _variant.check_score(score_mod)
        arguments["score_mod"] = _tracer.trace_score(_closures.rebind(score_mod))
    given = _attention.dispatcher.read(arguments)
    _dispatch.check_devices(_attention.PARAMETERS, given)
    description, target = _attention.describe(given), _attention.check_target(given)
    text = _compiler.default_tuning() if tuning is None else _compiler.read_tuning(tuning)
    kept = {name: arguments[name] for name in KEPT if name in given}
    if seed is None:
        kept.pop("seed", None)
    kernel = Kernel(description, target, schedule, kept, emulator, text)
    kernel._prepare_all_plans(given["q"].gpu)  # noqa: SLF001
    return kernel
