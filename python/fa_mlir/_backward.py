"""The gradients of attention."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fa_mlir import _arrays, _attention, _compiler, _dispatch, _dropout, _storage, _variant
from fa_mlir._arrays import Array
from fa_mlir._description import Description, Gradients, TensorType
from fa_mlir._dispatch import Binding, Dispatcher, Given, Kind, Parameter, Result
from fa_mlir._operands import check_floats, lse_shape
from fa_mlir._program import loader
from fa_mlir._runtime import Emulator
from fa_mlir._view import FLOAT_TYPES, FP8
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
    wrt: Sequence[Array] = (),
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
    dropout: float = 0.0,
    seed: int | Array | None = None,
    grad_dtype: object = None,
    dq: Array | None = None,
    dk: Array | None = None,
    dv: Array | None = None,
    d_wrt: Sequence[Array] | None = None,
    target: str | None = None,
    emulator: Emulator | None = None,
    workspace: Array | None = None,
    check: bool | None = None,
) -> tuple[Any, ...]:
    """Returns the gradients of `q`, `k`, `v` and each of `wrt`.

    Give it the arguments that `attention` had, which mean the same here. Rows that no sequence
    owns get 0, and the same call gives the same bits.

    Args:
        d_out: The gradient of `out`, in the type of `q`.
        q: The queries, of bfloat16, float16 or float32.
        k: The keys, of the same type.
        v: The values, of the same type.
        out: What `attention` returned, or `lse_combine` if there are more keys than these.
        lse: The LSE or the stats that came with it.
        d_lse: The gradient of the LSE, if that has one.
        wrt: Any of `bias`, `alibi_slopes`, `sinks` and up to 16 arrays that `score_mod` reads.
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
        dropout: As for `attention`.
        seed: That of the call of `attention`, which therefore needs to be given one.
        grad_dtype: The type of the first three results. By default that of any that is given, or
            else of `q`.
        dq: Where to write the gradient of `q`.
        dk: The same for `k`.
        dv: The same for `v`.
        d_wrt: The same for each of `wrt`. By default they have the types of those.
        target: One of `fa_mlir.targets()`. By default that of the arrays' device.
        emulator: The seed and size of the emulated GPU.
        workspace: A uint8 array to use as scratch memory, instead of allocating one.
        check: As for `attention`.
    """
    arguments = dict(locals())
    del arguments["wrt"], arguments["d_wrt"]
    if dropout and seed is None:
        raise ValueError("'dropout' needs the 'seed' that attention had")
    _dropout.settle(arguments)
    if score_mod is not None:
        arguments["score_mod"] = _variant.read_score("score_mod", score_mod)
    if not isinstance(wrt, Sequence):
        raise TypeError(f"'wrt' is a {type(wrt).__name__}, but must be a list or a tuple of arrays")
    if d_wrt is not None and len(d_wrt) != len(wrt):
        raise ValueError(f"'d_wrt' has {len(d_wrt)} arrays, but 'wrt' has {len(wrt)}")
    roles = [_find_role(arguments, f"wrt[{index}]", x) for index, x in enumerate(wrt)]
    if len(set(roles)) < len(roles):
        raise ValueError("'wrt' has an array twice")
    for index, (array, gradient) in enumerate(zip(wrt, d_wrt or (), strict=False)):
        name = f"d_wrt[{index}]"
        _dispatch.check_shape(name, _arrays.view(name, gradient), _arrays.view(name, array).shape)
    return launch(arguments, dict(zip(roles, d_wrt or [None] * len(roles), strict=True)))


Role = str | int
"""The name of an operand, or a place among the captures of the score function."""

OPERANDS = ("bias", "alibi_slopes", "sinks")
_MAX_CAPTURES = 16
# The entry's names for the gradients.
_NAMES = {"out_grad": "d_out", "lse_grad": "d_lse"} | {f"{x}_grad": f"d{x}" for x in "qkv"}
_RESULTS = ("dq", "dk", "dv")
OF_ATTENTION = (
    *("scale", "softcap", *OPERANDS, "dropout", "seed", *_variant.FUNCTIONS),
    *(*_storage.INDICES, *_storage.BOUNDS, "lengths_before_append", "align"),
    *("check", "target", "emulator"),
)
"""The arguments of the forward pass that this takes too, besides Q, K and V."""


def list_variables(arguments: Mapping[str, Any]) -> dict[Role, Any]:
    """Returns all that `wrt` may have, in the order of the entry. `score_mod` has been traced."""
    captures = arguments["score_mod"].captures if arguments.get("score_mod") else ()
    variables: dict[Role, Any] = {name: arguments.get(name) for name in OPERANDS}
    return variables | {place: each.value for place, each in enumerate(captures)}


def _find_role(arguments: Mapping[str, Any], name: str, array: Array) -> Role:
    roles = [role for role, each in list_variables(arguments).items() if each is array]
    if not roles or not _arrays.is_array(array):
        raise ValueError(
            f"'{name}' is none of 'bias', 'alibi_slopes', 'sinks' and the arrays that 'score_mod' "
            "reads; pass the same object"
        )
    if len(roles) > 1:
        raise ValueError(f"'{name}' has several roles in the call; give each a view of its own")
    return roles[0]


def _allocate_gradient(name: str, array: Array, q: Array) -> Array:
    stream = _arrays.stream_handle(None, q)
    view = _arrays.view(name, array, stream)
    if (dtype := _arrays.captured_type(view.dtype)) not in FLOAT_TYPES:
        raise TypeError(f"'{name}' is of an array of {dtype}, which has no gradient")
    strides = [math.prod(view.shape[dim + 1 :]) or 1 for dim in range(len(view.shape))]
    like = _arrays.view("q", q, stream)
    return _arrays.allocate(name, like, view.shape, strides, dtype, stream).owner


def launch(
    arguments: dict[str, Any], further: Mapping[Role, Array | None], *, heads_first: bool = False
) -> tuple[Any, ...]:
    """Returns dQ, dK, dV and the `further` gradients, which it allocates unless they are given.

    With `heads_first`, Q, K, V and their gradients are `[batch, heads, length, depth]`.
    """
    if not further:
        return _dispatcher((), heads_first).launch(arguments)  # type: ignore[no-any-return]
    variables = list_variables(arguments)
    roles = tuple(role for role in variables if role in further)
    if (count := sum(isinstance(role, int) for role in roles)) > _MAX_CAPTURES:
        raise ValueError(
            f"{count} arrays of 'score_mod' need gradients, but the limit is {_MAX_CAPTURES}"
        )
    for role, name in _name_gradients(roles).items():
        arguments[name] = further[role]
        if further[role] is None:
            arguments[name] = _allocate_gradient(name, variables[role], arguments["q"])
    results = _dispatcher(roles, heads_first).launch(arguments)
    return (*results, *(arguments[_name_gradients(roles)[role]] for role in further))


@functools.cache
def _name_gradients(roles: tuple[Role, ...]) -> dict[Role, str]:
    places = [role for role in roles if isinstance(role, int)]
    return {x: f"capture_grad{places.index(x)}" if x in places else f"{x}_grad" for x in roles}


@functools.cache
def _dispatcher(roles: tuple[Role, ...], heads_first: bool) -> Dispatcher:
    parameters = (
        *(Parameter(name, Kind.INPUT, static_sizes=2) for name in "qkv"),
        *(Parameter(name, Kind.INPUT) for name in ("out", "lse", "d_out", "d_lse")),
        *map(_dispatch.output, (*_RESULTS, *_name_gradients(roles).values())),
        *(each for each in _attention.PARAMETERS if each.name in (*OF_ATTENTION, "workspace")),
        Parameter("grad_dtype", Kind.OPTION),
    )
    swapped = (*"qkv", *_RESULTS) if heads_first else ()
    parameters = tuple(each._replace(is_swapped=each.name in swapped) for each in parameters)
    return Dispatcher(parameters, 6, functools.partial(_bind, roles))


def refuse_inference(given: Mapping[str, Any], is_fp8: Callable[[Any], bool]) -> None:
    """Raises for what only the forward pass has."""
    if given.get("page_table") is not None:
        raise NotImplementedError(
            "'page_table' is given, but pages have no gradients; "
            "gather 'k' and 'v' into dense or ragged arrays"
        )
    for name in "qkv":
        if is_fp8(given[name]):
            raise NotImplementedError(
                f"'{name}' is {FP8}, which has no gradients; widen it to bfloat16 or float16"
            )
        if given.get(f"{name}_scale") is not None:
            raise NotImplementedError(
                f"'{name}_scale' is given, but has no gradients; multiply '{name}' by it first"
            )


def describe(forward: Description) -> Gradients:
    """Returns the backward pass that autograd runs for the gradients of Q, K and V."""
    given = {"q": forward.q, "k": forward.k, "v": forward.v}
    refuse_inference(given | dict(forward.indices) | dict(forward.operands), _is_fp8)
    forward = forward._replace(has_lse=True, splits=None, batch_invariant=False)
    return Gradients(forward, False, forward.q.dtype)


def _is_fp8(array: Any) -> bool:
    return bool(array.dtype == FP8)


def _bind(roles: tuple[Role, ...], given: Given) -> Binding:
    refuse_inference(given, _is_fp8)
    q = given["q"]
    check_floats("out", given["out"], _storage.query_dimensions(given))
    has_stats = len(given["lse"].shape) == len(q.shape)
    forward = _attention.describe({**given, "return_stats" if has_stats else "return_lse": True})
    for name, dtype in {"d_out": q.dtype, "lse": "f32", "d_lse": "f32"}.items():
        if name in given:
            _dispatch.check_type(name, given[name], dtype)
    types = [(name, given[name].dtype) for name in (*_RESULTS, "q") if name in given]
    source = ("grad_dtype", given["grad_dtype"]) if "grad_dtype" in given else types[0]
    further = []
    for role, name in _name_gradients(roles).items():
        rank, dtype = len(given[name].shape), _arrays.float_type(name, given[name].dtype)
        further.append((role, TensorType((None,) * rank, dtype)))
    description = Gradients(forward, "d_lse" in given, _arrays.float_type(*source), (*further,))
    results = [
        Result(f"d{x}", description.dtype, [(x, dim) for dim in range(len(given[x].shape))])
        for x in "qkv"
    ]
    program = description, _attention.check_target(given), None, _compiler.default_tuning()
    load = loader(program, q.gpu, given.get("emulator"))
    return Binding(load, results, _explain, _attention.choose_check(forward, given))


def _explain(given: Given) -> dict[str, str]:
    names = _attention.explain(given)
    shape = (*given["q"].shape[:-1], given["v"].shape[-1])
    shapes = {"out": shape, "d_out": shape, "d_lse": lse_shape(shape)}
    shapes["lse"] = lse_shape(shape, stats=len(given["lse"].shape) == len(shape))
    for name, expected in shapes.items():
        if name in given:
            _dispatch.check_shape(name, given[name], expected)
    return names | _NAMES
