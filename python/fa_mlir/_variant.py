"""What turns plain attention into a variant: masks, modifiers, sinks, scales and dropout."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from fa_mlir import _arrays, _closures, _retracer
from fa_mlir._arrays import Array
from fa_mlir._dispatch import Given, Kind, Parameter, read_number
from fa_mlir._mask import Mask
from fa_mlir._region import Captured, Region
from fa_mlir._storage import Extents
from fa_mlir._tracer import Traced
from fa_mlir._view import FLOAT_TYPES, View

_SMALLEST_F32 = 2.0**-126
_RANKS = {"bias": (0, 1, 2, 3, 4), "alibi_slopes": (1, 2), "sinks": (1,)}


class Operands(TypedDict, total=False):
    """The numbers and arrays, in the order of the description's arguments."""

    softcap: float | None
    bias: Array | None
    alibi_slopes: Array | None
    sinks: Array | None
    q_scale: float | Array | None
    k_scale: float | Array | None
    v_scale: float | Array | None
    dropout: float | None
    seed: int | Array | None


class VariantOptions(Operands, total=False):
    mask: Mask | None
    score_mod: Callable[[Any, Any, Any, Any, Any], Any] | None


OPERANDS = tuple(Operands.__annotations__)
_ARRAYS = OPERANDS[1:]
FUNCTIONS = ("mask", "score_mod")

# The runtime holds the arrays of the other roles to the same rules as `check_shapes` does.
STRICTER_ROLES = ("bias", "documents")


def check_mask(mask: object) -> None:
    if not isinstance(mask, Mask):
        advice = "; wrap it in masks.function" if callable(mask) else ""
        raise TypeError(
            f"'mask' is a {type(mask).__name__}, but must come from fa_mlir.masks{advice}"
        )


def check_score(score_mod: object) -> None:
    if not callable(score_mod):
        raise TypeError(f"'score_mod' is a {type(score_mod).__name__}, but must be a function")


def _read_softcap(name: str, value: Any, _stream: int) -> float:
    if (number := read_number(name, value)) < _SMALLEST_F32:
        raise ValueError(f"'softcap' is {value}, but must be positive, or None for no cap")
    return number


def _read_scale(name: str, value: Any, stream: int) -> View | float:
    is_array = _arrays.is_array(value)
    return _arrays.view(name, value, stream) if is_array else read_number(name, value)


def scale_parameter(name: str) -> Parameter:
    return Parameter(name, Kind.NUMBER_OR_INPUT, _read_scale)


def _read_mask(_name: str, mask: Mask, _stream: int) -> tuple[Region, tuple[Captured, ...]]:
    if type(mask) is not Mask:
        check_mask(mask)
    return mask.region, mask.captures


def read_score(_name: str, score_mod: Any, _stream: int = 0, *, trains: bool = False) -> Traced:
    """Takes a function, or what a kernel has kept of one."""
    if type(score_mod) is Traced:
        return score_mod
    check_score(score_mod)
    return _retracer.trace_score(_closures.rebind(score_mod), for_autograd=trains)


PARAMETERS = (
    Parameter("softcap", Kind.NUMBER, _read_softcap, least=_SMALLEST_F32),
    *(Parameter(name, Kind.INPUT) for name in _RANKS),
    *(scale_parameter(f"{name}_scale") for name in "qkv"),
    Parameter("dropout", Kind.NUMBER, read_number),
    Parameter("seed", Kind.INPUT),
    Parameter("mask", Kind.FUNCTION, _read_mask),
    Parameter("score_mod", Kind.FUNCTION, read_score),
)


def region(given: Given, name: str) -> Region | None:
    return given[name][0][0] if name in given else None


def captures(given: Given) -> list[tuple[Captured, View | float]]:
    """Returns them as the description orders them, each with what is passed for it."""
    functions = (given[name] for name in FUNCTIONS if name in given)
    return [pair for (_, each), values in functions for pair in zip(each, values, strict=True)]


def operand_types(given: Given) -> tuple[tuple[str, str], ...]:
    def spell(x: View | float) -> str:
        return f"tensor<{'?x' * len(x.shape)}{x.dtype}>" if isinstance(x, View) else "f32"

    return tuple((name, spell(given[name])) for name in OPERANDS if name in given)


def shaped_arrays(given: Given) -> list[tuple[str, View, str]]:
    """Returns the name and the view of each array whose shape obeys a rule, and its role."""
    arrays = []
    for name in _ARRAYS:
        if name in given and type(view := given[name]) is View:
            arrays.append((name, view, name))
    if "mask" in given:
        (_, captured), views = given["mask"]
        for index, (name, _, role) in enumerate(captured):
            if role:
                arrays.append((name, views[index], role))
    return arrays


def check_shapes(arrays: Iterable[tuple[str, View, str]], extents: Extents) -> None:
    for name, view, role in arrays:
        if expected := _unmet_shape(role, shape := tuple(view.shape), extents):
            raise ValueError(f"'{name}' has shape {shape}, but must {expected}")


def _unmet_shape(role: str, shape: tuple[int, ...], extents: Extents) -> str | None:
    batch, heads, kv_heads, queries, keys, total_keys = extents
    if role == "bias":
        b, h, rows, columns = (1, 1, 1, 1, *shape)[-4:]
        if not (
            b in (1, batch)
            and h in (1, heads)
            and (rows == 1 or queries.is_spanned_by(rows))
            and (columns == 1 or keys.is_spanned_by(columns))
        ):
            sizes = ", ".join(map(str, (batch, heads, queries, keys)))
            return f"broadcast to [batch, heads, q_len, kv_len], here [{sizes}]"
    elif role == "documents":
        if total_keys is not None and len(shape) == 1:
            return None if shape[0] >= total_keys else f"be [total_kv], here [{total_keys}]"
        if shape[:-1] not in ((), (batch,)) or shape[-1] < (keys.longest or 0):
            return f"be [batch, kv_len] or [kv_len], here [{batch}, {keys}]"
    elif role == "alibi_slopes" and shape not in ((heads,), (batch, heads)):
        return f"be [heads] or [batch, heads], here [{batch}, {heads}]"
    elif role == "sinks" and shape != (heads,):
        return f"be [heads], here [{heads}]"
    elif role.endswith("_scale"):
        count = heads if role == "q_scale" else kv_heads
        if shape not in ((), (count,)):
            return f"have one element, or one for each of {count} heads"
    return None


def check_operand(name: str, view: View) -> None:
    if name == "seed":
        if view.dtype not in ("i64", "ui64") or view.shape:
            raise TypeError(
                f"'seed' is {view.dtype} of shape {tuple(view.shape)}, "
                "but must be an integer, or one element of int64 or uint64"
            )
        return
    may_be_narrow = name in ("bias", "sinks")
    if view.dtype not in (FLOAT_TYPES if may_be_narrow else ("f32",)):
        allowed = "bfloat16, float16 or float32" if may_be_narrow else "float32"
        advice = "; a mask of bools goes in masks.dense" if view.dtype == "i1" else ""
        raise TypeError(f"'{name}' is {view.dtype}, but must be {allowed}{advice}")
    if len(view.shape) not in (ranks := _RANKS.get(name, (0, 1))):
        raise ValueError(
            f"'{name}' has shape {tuple(view.shape)}, "
            f"but its rank must be one of {', '.join(map(str, ranks))}"
        )
