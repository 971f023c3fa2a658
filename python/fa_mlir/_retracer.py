"""Traces a score function at every call, without lowering again what it has lowered before.

The function itself always runs, so it sees its variables as they are. The operations that it has
applied in earlier calls form a tree, and only a call that leaves the tree needs a `Tracer`.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fa_mlir import _closures, _tracer
from fa_mlir._region import Captured, Region
from fa_mlir._tracer import Term, Traced, Tracer
from fa_mlir._values import Capture, refuse

_WHAT = "score_mod"
# A named tuple's own constructor takes three times as long.
_make = tuple.__new__


class _Step:
    """An operation, which comes after those of its ancestors. It holds none of a call's arrays."""

    __slots__ = ("arguments", "following", "location", "method", "parent", "term")
    term: Term
    location: str

    def __init__(self, parent: "_Step | None", method: str, arguments: tuple[Any, ...]) -> None:
        """The method is one of `Tracer`. A place among the captures stands for that capture."""
        self.parent, self.method, self.arguments = parent, method, arguments
        # For each operation that has come next, its `_Step`; and for each result, its `_End`.
        self.following: dict[object, Any] = {}


class _End(NamedTuple):
    region: Region
    captures: tuple[int, ...]
    """Each as its place among all that the function has used."""


def _spell(x: Any) -> object:
    """1, 1.0 and True are equal, and so are the two zeros. A NaN is not equal to itself."""
    return x if type(x) is Term else (type(x), x if x > 0 or x < 0 else repr(x))


class _Retracer:
    """An evaluator that gives the terms that a `Tracer` would."""

    # These are set once the call leaves the tree. Its branch is added only if nothing fails.
    _tracer: Tracer | None = None
    _fork: tuple[_Step, object, _Step] | None = None

    def __init__(self, root: _Step) -> None:
        self._step = root
        self._captures: list[Capture] = []
        self._places: dict[int, int] = {}

    def apply(self, name: str, operands: tuple[Any, ...]) -> Term:
        following = self._step.following
        # No key has a bare number, so the first search finds only an operation on terms.
        step: _Step = (
            following.get((name, operands))
            or following.get(key := (name, tuple(map(_spell, operands))))
            or self._lower(key, "apply", name, operands)
        )
        self._step = step
        return step.term

    def read(self, captured: Capture, dtype: str, indices: tuple[Any, ...]) -> Term:
        following, place = self._step.following, self._place(captured)
        step: _Step = (
            following.get((place, dtype, indices))
            or following.get(key := (place, dtype, tuple(map(_spell, indices))))
            or self._lower(key, "read", place, dtype, indices)
        )
        self._step = step
        return step.term

    def scalar(self, captured: Capture) -> Term:
        place = self._place(captured)
        key = place, type(captured.value)
        self._step = self._step.following.get(key) or self._lower(key, "scalar", place)
        return self._step.term

    def index(self, name: str) -> Term:
        self._step = self._step.following.get(name) or self._lower(name, "index", name)
        return self._step.term

    def finish(self, function: Callable[..., Any], result: Any) -> Traced:
        key = None, _spell(result)
        if end := self._step.following.get(key):
            captures = []
            for place in end.captures:
                captured = self._captures[place]
                label = _tracer.label(_WHAT, captured)
                captures.append(_make(Captured, (label, captured.value, "")))
            return _make(Traced, (end.region, tuple(captures)))

        tracer = self._catch_up()
        traced = _tracer.finish_score(tracer, function, result)
        self._step.following[key] = _End(traced.region, tracer.places(traced.region))
        if self._fork:
            parent, first, step = self._fork
            parent.following[first] = step
        return traced

    def _place(self, captured: Capture) -> int:
        place = self._places.setdefault(captured.identify(), len(self._captures))
        if place == len(self._captures):
            self._captures.append(captured)
        return place

    def _lower(self, key: object, method: str, *arguments: Any) -> _Step:
        parent, is_first = self._step, self._tracer is None
        tracer = self._catch_up()
        step = _Step(parent, method, arguments)
        # The function may catch an error, and go on from a state that no steps lead to.
        fork, self._fork, self._step = self._fork, None, step
        step.term, step.location = self._repeat(tracer, step), tracer.locate()
        if is_first:
            self._fork = parent, key, step
        else:
            self._fork, parent.following[key] = fork, step
        return step

    def _repeat(self, tracer: Tracer, step: _Step) -> Term:
        first, *others = step.arguments
        method: Callable[..., Term] = getattr(tracer, step.method)
        return method(self._captures[first] if type(first) is int else first, *others)

    def _catch_up(self) -> Tracer:
        if self._tracer is None:
            self._tracer, taken, step = Tracer(_WHAT), [], self._step
            while step.parent is not None:
                taken.append(step)
                step = step.parent
            for step in reversed(taken):
                with self._tracer.at(step.location):
                    self._repeat(self._tracer, step)
        return self._tracer


class _ForAutograd(_Retracer):
    """The compiler differentiates what the function computes, and knows of no other rule."""

    def apply(self, name: str, operands: tuple[Any, ...]) -> Term:
        if not sys.modules["torch"].is_grad_enabled():
            refuse(
                "a score function cannot train through an autograd.Function or torch.no_grad(); "
                "write it with plain operations"
            )
        return super().apply(name, operands)


@functools.lru_cache(maxsize=256)
def _root(_code: Hashable) -> _Step:
    return _Step(None, "", ())


def trace_score(function: Callable[..., Any], *, for_autograd: bool = False) -> Traced:
    """Does what `_tracer.trace_score` does, but the locations may be those of an earlier call."""
    root = _root(_closures.find_code(function) or type(function).__qualname__)
    retracer = (_ForAutograd if for_autograd else _Retracer)(root)
    return retracer.finish(function, _tracer.call_score(function, retracer))
