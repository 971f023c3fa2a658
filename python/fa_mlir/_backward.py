"""The gradients of attention's Q, K and V."""

from collections.abc import Callable
from typing import Any

from fa_mlir import _arrays, _attention, _dispatch, _storage, _variant
from fa_mlir._arrays import Array
from fa_mlir._description import Gradients
from fa_mlir._dispatch import Binding, Dispatcher, Given, Kind, Parameter, Result
from fa_mlir._operands import check_floats, lse_shape
from fa_mlir._program import loader
from fa_mlir._runtime import Emulator
from fa_mlir._view import FP8
from fa_mlir.masks import Mask


def attention_backward(
    d_out: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    *,
    d_lse: Array | None = None,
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
    grad_dtype: object = None,
    dq: Array | None = None,
    dk: Array | None = None,
    dv: Array | None = None,
    target: str | None = None,
    emulator: Emulator | None = None,
    workspace: Array | None = None,
    check: bool | None = None,
) -> tuple[Any, ...]:
    """Returns a tuple that starts with the gradients of `q`, `k` and `v`.

    Give it the arguments that `attention` had, which mean the same here. Rows that no sequence
    owns get 0, and the same call gives the same bits.

    Args:
        d_out: The gradient of `out`, in the type of `q`.
        q: The queries, of bfloat16, float16 or float32.
        k: The keys, of the same type.
        v: The values, of the same type.
        out: What `attention` returned, or `lse_combine` if there are more keys than these.
        lse: The LSE that came with it.
        d_lse: The gradient of `lse`, if that has one.
        mask: As for `attention`.
        align: As for `attention`.
        scale: As for `attention`.
        softcap: As for `attention`.
        bias: As for `attention`.
        alibi_slopes: As for `attention`.
        sinks: As for `attention`.
        score_mod: As for `attention`. The compiler derives its derivative.
        q_offsets: As for `attention`.
        kv_offsets: As for `attention`.
        max_q_len: As for `attention`.
        max_kv_len: As for `attention`.
        page_table: Is refused, as pages have no gradients.
        q_lengths: As for `attention`.
        kv_lengths: As for `attention`.
        kv_starts: As for `attention`.
        lengths_before_append: As for `attention`.
        grad_dtype: The type of all three results. By default that of any that is given, or else
            of `q`.
        dq: Where to write the gradient of `q`.
        dk: The same for `k`.
        dv: The same for `v`.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        emulator: The seed and size of the emulated GPU.
        workspace: A uint8 array of 16 bytes for each element of `lse`, instead of allocating one.
        check: As for `attention`.
    """
    results: tuple[Any, ...] = _dispatcher.launch(dict(locals()))
    return results


# The entry's names for the gradients.
_NAMES = {"out_grad": "d_out", "lse_grad": "d_lse"} | {f"{x}_grad": f"d{x}" for x in "qkv"}
_RESULTS = ("dq", "dk", "dv")
_OF_ATTENTION = (
    *("scale", "softcap", "bias", "alibi_slopes", "sinks", *_variant.FUNCTIONS),
    *(*_storage.INDICES, *_storage.BOUNDS, "lengths_before_append", "align"),
    *("workspace", "check", "target", "emulator"),
)
_PARAMETERS = (
    *(Parameter(name, Kind.INPUT, static_sizes=2) for name in "qkv"),
    *(Parameter(name, Kind.INPUT) for name in ("out", "lse", "d_out", "d_lse")),
    *map(_dispatch.output, _RESULTS),
    *(each for each in _attention.PARAMETERS if each.name in _OF_ATTENTION),
    Parameter("grad_dtype", Kind.OPTION),
)


def _refuse_inference(given: Given) -> None:
    if "page_table" in given:
        raise NotImplementedError(
            "'page_table' is given, but pages have no gradients; "
            "gather 'k' and 'v' into dense or ragged arrays"
        )
    for name in "qkv":
        if given[name].dtype == FP8:
            raise NotImplementedError(
                f"'{name}' is {FP8}, which has no gradients; widen it to bfloat16 or float16"
            )


def _bind(given: Given) -> Binding:
    _refuse_inference(given)
    q = given["q"]
    check_floats("out", given["out"], _storage.query_dimensions(given))
    forward = _attention.describe({**given, "return_lse": True})
    for name, dtype in {"d_out": q.dtype, "lse": "f32", "d_lse": "f32"}.items():
        if name in given:
            _dispatch.check_type(name, given[name], dtype)
    types = [(name, given[name].dtype) for name in (*_RESULTS, "q") if name in given]
    source = ("grad_dtype", given["grad_dtype"]) if "grad_dtype" in given else types[0]
    description = Gradients(forward, "d_lse" in given, _arrays.float_type(*source))
    results = [
        Result(f"d{x}", description.dtype, [(x, dim) for dim in range(len(given[x].shape))])
        for x in "qkv"
    ]
    load = loader((description, _attention.check_target(given), None), q.gpu, given.get("emulator"))
    return Binding(load, results, _explain, _attention.choose_check(forward, given))


def _explain(given: Given) -> dict[str, str]:
    names = _attention.explain(given)
    shape = (*given["q"].shape[:-1], given["v"].shape[-1])
    for name in ("out", "d_out", "lse", "d_lse"):
        if name in given:
            _dispatch.check_shape(name, given[name], lse_shape(shape) if "lse" in name else shape)
    return names | _NAMES


_dispatcher = Dispatcher(_PARAMETERS, 6, _bind)
