"""Merges attention over disjoint sets of keys."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from fa_mlir import _dispatch, _tensors
from fa_mlir._arrays import Array, float_type
from fa_mlir._description import Combination, PartGradients, operand_type
from fa_mlir._dispatch import Binding, Dispatcher, Given, Kind, Parameter, Result
from fa_mlir._operands import check_floats, lse_shape, output_type
from fa_mlir._program import check_emulator, choose_target, loader
from fa_mlir._runtime import Emulator
from fa_mlir._storage import query_dimensions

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

    A part whose LSE is `-inf` contributes nothing, even if its output holds NaN. PyTorch's
    autograd follows the call.

    Args:
        outs: 1 to 32 outputs of one type and shape, dense or ragged, or an array of them.
        lses: The LSE of each, as `attention` returns it, or the stats of each. The result is then
            stats too.
        out_dtype: By default that of `out`, or else of the parts.
        out: Where to write the output.
        lse_out: Where to write the LSE.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        emulator: The seed and size of the emulated GPU.
    """
    if _tensors.is_compiling():
        options = {"out_dtype": out_dtype, "out": out, "lse_out": lse_out, "target": target}
        return _tensors.untraced(lse_combine)(outs, lses, emulator=emulator, **options)  # type: ignore[no-any-return]
    parts = _name_parts(outs, lses)
    options = {"out": out, "lse_out": lse_out, "out_dtype": out_dtype}
    options |= {"target": target, "emulator": emulator}
    dispatcher = _dispatcher(len(parts) // 2)
    try:
        results: tuple[Any, Any] = dispatcher.launch_eagerly(parts | options)
    except _tensors.GradientError:
        from fa_mlir import _autograd  # It imports PyTorch.
    else:
        return results
    return _autograd.lse_combine(parts, options, dispatcher.launch_eagerly)


def lse_combine_backward(
    d_out: Array,
    outs: Iterable[Array],
    lses: Iterable[Array],
    *,
    d_lse: Array | None = None,
    target: str | None = None,
    emulator: Emulator | None = None,
) -> tuple[list[Any], list[Any]]:
    """Returns the gradients of the outputs and of the LSEs that `lse_combine` merged.

    Args:
        d_out: The gradient of the merged output.
        outs: As for `lse_combine`.
        lses: As for `lse_combine`. The gradients have the shape of an LSE, even for stats.
        d_lse: The gradient of the merged LSE, if that has one.
        target: As for `lse_combine`.
        emulator: As for `lse_combine`.
    """
    parts = _name_parts(outs, lses)
    count = len(parts) // 2
    options = {"d_out": d_out, "d_lse": d_lse, "target": target, "emulator": emulator}
    results = _backward_dispatcher(count).launch(parts | options)
    return list(results[:count]), list(results[count:])


def _name_parts(outs: Iterable[Array], lses: Iterable[Array]) -> dict[str, Array]:
    outs, lses = _parts("outs", outs), _parts("lses", lses)
    if len(lses) != len(outs):
        raise ValueError(f"'lses' has {len(lses)} parts, but 'outs' has {len(outs)}")
    return dict(zip(_names(len(outs)), outs + lses, strict=True))


def _parts(name: str, arrays: Iterable[Array]) -> list[Array]:
    if not isinstance(arrays, Iterable):
        raise TypeError(f"'{name}' is a {type(arrays).__name__}, but must be a sequence of arrays")
    parts = list(arrays)
    if not 1 <= len(parts) <= _MAX_PARTS:
        raise ValueError(f"'{name}' has {len(parts)} parts, but must have 1 to {_MAX_PARTS}")
    return parts


@functools.cache
def _names(parts: int) -> tuple[str, ...]:
    return tuple(f"{group}[{index}]" for group in ("outs", "lses") for index in range(parts))


def _make_dispatcher(
    parts: int, more: Iterable[Parameter], required: int, bind: Callable[[int, Given], Binding]
) -> Dispatcher:
    first, *others = _names(parts)
    parameters = (
        Parameter(first, Kind.INPUT, static_sizes=2),
        *(Parameter(name, Kind.INPUT) for name in others),
        *more,
        *(Parameter(name, Kind.OPTION) for name in ("out_dtype", "target", "emulator")),
    )
    return Dispatcher(parameters, 2 * parts + required, functools.partial(bind, parts))


@functools.cache
def _dispatcher(parts: int) -> Dispatcher:
    return _make_dispatcher(parts, map(_dispatch.output, ("out", "lse_out")), 0, _bind)


@functools.cache
def _backward_dispatcher(parts: int) -> Dispatcher:
    gradients = [Parameter(name, Kind.INPUT) for name in ("d_out", "d_lse")]
    gradients += [Parameter(f"d_{name}", Kind.RESULT) for name in _names(parts)]
    return _make_dispatcher(parts, gradients, 1, _bind_backward)


def _has_stats(given: Given) -> bool:
    return len(given["lses[0]"].shape) == len(given["outs[0]"].shape)


def _describe(parts: int, given: Given) -> Combination:
    first = given["outs[0]"]
    check_floats("outs[0]", first, query_dimensions(["q_offsets"] * (len(first.shape) == 3)))
    for name in _names(parts):
        _dispatch.check_type(name, given[name], first.dtype if name.startswith("outs") else "f32")
    return Combination(operand_type(first), parts, output_type(given, first), _has_stats(given))


def _make_binding(parts: int, description: object, results: list[Result], given: Given) -> Binding:
    gpu = given["outs[0]"].gpu
    target = choose_target(given.get("target"), gpu)
    check_emulator(given.get("emulator"), target, gpu)
    load = loader((description, target, None), gpu, given.get("emulator"))
    return Binding(load, results, functools.partial(_explain, parts))


def _sizes(given: Given) -> list[tuple[str, int]]:
    return [("outs[0]", dim) for dim in range(len(given["outs[0]"].shape))]


def _bind(parts: int, given: Given) -> Binding:
    description, sizes = _describe(parts, given), _sizes(given)
    results = [
        Result("out", description.out_dtype, sizes),
        Result("lse_out", "f32", lse_shape(sizes, description.has_stats)),
    ]
    return _make_binding(parts, description, results, given)


def _bind_backward(parts: int, given: Given) -> Binding:
    out_dtype = float_type("d_out", given["d_out"].dtype)
    forward, sizes = _describe(parts, given)._replace(out_dtype=out_dtype), _sizes(given)
    if "d_lse" in given:
        _dispatch.check_type("d_lse", given["d_lse"], "f32")
    results = [Result(f"d_outs[{index}]", forward.part.dtype, sizes) for index in range(parts)]
    results += [Result(f"d_lses[{index}]", "f32", lse_shape(sizes)) for index in range(parts)]
    return _make_binding(parts, PartGradients(forward, "d_lse" in given), results, given)


def _explain(parts: int, given: Given) -> dict[str, str]:
    shape = given["outs[0]"].shape
    lse = lse_shape(shape, _has_stats(given) and given["lses[0]"].shape[-1] == 2)
    shapes = {name: shape if name.startswith("outs") else lse for name in _names(parts)}
    for name, expected in (shapes | {"d_out": shape, "d_lse": lse_shape(shape)}).items():
        if name in given:
            _dispatch.check_shape(name, given[name], expected)
    in_bundle = (f"{group}{index}" for group in ("o", "lse") for index in range(parts))
    names = dict(zip(in_bundle, _names(parts), strict=True))
    return names | {"out_grad": "d_out", "lse_grad": "d_lse"}
