"""Attention's parameters, and how a call of it is bound to a kernel."""

import functools
from collections.abc import Callable, Collection

from fa_mlir import _compiler, _dispatch, _storage, _variant
from fa_mlir._description import ALIGNMENTS, Description, check_alignment, index_type, operand_type
from fa_mlir._dispatch import Arguments, Binding, Dispatcher, Given, Kind, Parameter, Result
from fa_mlir._errors import check_integer
from fa_mlir._operands import Inputs, lse_shape, output_type
from fa_mlir._program import check_emulator, choose_target, loader
from fa_mlir._runtime import Executable

REQUIRED = 3
_MAX_SPLITS = 128


def _check_bound(name: str, bound: object, _stream: int) -> None:
    check_integer(name, bound, 0)


# What each call of a `Kernel` may be given.
CALL_PARAMETERS = (
    *(Parameter(name, Kind.INPUT, static_sizes=2) for name in "qkv"),
    _dispatch.output("out"),
    _dispatch.output("lse_out"),
    Parameter("scale", Kind.NUMBER, _dispatch.read_number),
    *(Parameter(name, Kind.INPUT) for name in _storage.INDICES),
    *_variant.PARAMETERS,
    *(Parameter(name, Kind.HINT, _check_bound) for name in _storage.BOUNDS),
    _dispatch.WORKSPACE,
    Parameter("check", Kind.FLAG),
)
# What `attention` may be given.
PARAMETERS = (
    *(p._replace(kind=Kind.RESULT) if p.name == "lse_out" else p for p in CALL_PARAMETERS),
    *(
        Parameter(name, Kind.FLAG)
        for name in ("batch_invariant", "return_lse", "return_stats", "lengths_before_append")
    ),
    *(
        Parameter(name, Kind.OPTION)
        for name in ("align", "splits", "out_dtype", "target", "schedule", "emulator")
    ),
)


def describe(given: Given) -> Description:
    inputs = Inputs(given)
    inputs.check_types()
    check_alignment(align := given.get("align", ALIGNMENTS[0]))
    splits, has_stats = given.get("splits"), given.get("return_stats", False)
    if has_stats and given.get("return_lse"):
        raise ValueError("'return_lse' cannot be used with 'return_stats', whose sum is the LSE")
    return Description(
        q=operand_type(inputs.q),
        k=operand_type(inputs.k),
        v=operand_type(inputs.v),
        out_dtype=output_type(given, inputs.q),
        has_lse=has_stats or given.get("return_lse", False),
        has_stats=has_stats,
        has_scale="scale" in given,
        mask=_variant.region(given, "mask"),
        score=_variant.region(given, "score_mod"),
        align=align,
        indices=tuple((name, index_type(view)) for name, view in inputs.indices.items()),
        operands=_variant.operand_types(given),
        splits=None if splits is None else check_integer("splits", splits, 1, _MAX_SPLITS),
        batch_invariant=given.get("batch_invariant", False),
        lengths_before_append=given.get("lengths_before_append", False),
    )


def check_target(given: Given) -> str:
    """Returns the target, once the schedule and the emulator are known to go with it."""
    gpu, schedule = given["q"].gpu, given.get("schedule")
    target = choose_target(given.get("target"), gpu)
    if schedule is not None and not isinstance(schedule, str):
        raise TypeError(f"'schedule' is a {type(schedule).__name__}, but must be a string")
    check_emulator(given.get("emulator"), target, gpu)
    return target


def make_binding(description: Description, load: Callable[[], Executable], given: Given) -> Binding:
    """Binds a call that fits `description`."""
    last = len(description.q.shape) - 1
    sizes = [*(("q", dim) for dim in range(last)), ("v", len(description.v.shape) - 1)]
    results = [Result("out", description.out_dtype, sizes, given.get("head_major", False))]
    if description.has_lse:
        results.append(Result("lse_out", "f32", lse_shape(sizes, description.has_stats)))
    return Binding(load, results, explain, choose_check(description, given))


def choose_check(
    description: Description, given: Given
) -> Callable[[Given, Arguments], None] | None:
    """Returns what each call must check that the runtime does not."""
    if given.get("check", given["q"].gpu is None):
        return functools.partial(_check_entries, description)
    roles = {role for *_, role in _variant.shaped_arrays(given)}
    return None if roles.isdisjoint(_variant.STRICTER_ROLES) else _check_variant


def _check_entries(description: Description, given: Given, arguments: Arguments) -> None:
    inputs = Inputs(given)
    inputs.check_shapes()
    inputs.check_entries(arguments, description.lengths_before_append)


def _check_variant(given: Given, _: Arguments) -> None:
    extents = _storage.measure(given["q"], given["k"], given)
    _variant.check_shapes(_variant.shaped_arrays(given), extents)


def explain(given: Given) -> dict[str, str]:
    Inputs(given).check_shapes()
    return {f"capture{n}": each.name for n, (each, _) in enumerate(_variant.captures(given))}


def _bind(given: Given) -> Binding:
    description = describe(given)
    program = description, check_target(given), given.get("schedule"), _compiler.default_tuning()
    load = loader(program, given["q"].gpu, given.get("emulator"))
    return make_binding(description, load, given)


dispatcher = Dispatcher(PARAMETERS, REQUIRED, _bind)


def make_dispatcher(heads_first: Collection[str]) -> Dispatcher:
    """Takes the names of those among `q`, `k`, `v` and `out` that are `[.., heads, length, depth]`.

    It has one more flag, `head_major`, which stores the output with its heads outermost.
    """
    parameters = [p._replace(is_swapped=p.name in heads_first) for p in PARAMETERS]
    return Dispatcher([*parameters, Parameter("head_major", Kind.FLAG)], REQUIRED, _bind)
