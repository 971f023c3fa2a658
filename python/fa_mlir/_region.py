"""The body of a mask or a score function, as MLIR text."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fa_mlir._errors import CompileError

# The compiler's kMaxRegionOps, which counts the `fa.yield`.
MAX_OPS = 4096

# A value's name starts with this unless it is an argument of the block. Joining two bodies adds a
# prefix after it in one of them, which keeps their names apart.
LOCAL = "%$"
_LOCAL_NAME = re.compile(r"%\$\w*")
_LINE = re.compile(r"(\S+) = (\S+) ([^ \[]+)(\[.*\])?")


class Captured(NamedTuple):
    """What a call passes for an outer value of a region."""

    name: str
    """What a message calls it."""
    value: Any
    """A number or an array."""
    role: str = ""
    """Which rule an array's shape obeys, if any."""


@dataclasses.dataclass(frozen=True)
class Region:
    """Bodies that differ only in their locations are equal, and share a compiled kernel."""

    body: str
    """A line for each operation."""
    result: str
    captures: tuple[tuple[str, str], ...]
    """The name and type of each outer value, in the order of first use."""
    locations: tuple[str, ...] = dataclasses.field(compare=False)
    """One for each line."""
    attribute: str = ""
    """The named mask that a description has in its place, if any."""

    def __hash__(self) -> int:
        return hash(self.body)

    @functools.cached_property
    def key(self) -> str:
        """What makes regions equal, as a string, which hashes without a call of Python."""
        return repr((self.body, self.result, self.captures, self.attribute))

    def check_size(self, what: str) -> None:
        if (count := len(self.locations) + 1) > MAX_OPS:
            raise CompileError(
                f"{what} has {count} ops, but the limit is {MAX_OPS}; "
                "compute part of it beforehand, into an array"
            )

    def renamed(self, prefix: str) -> "Region":
        """Returns the same body with names that start with `prefix` instead of `LOCAL`."""

        def rename(text: str) -> str:
            return text.replace(LOCAL, prefix)

        captures = tuple((rename(name), type_) for name, type_ in self.captures)
        return Region(rename(self.body), rename(self.result), captures, self.locations)

    def join(self, op: str, other: "Region") -> "Region":
        """Returns the mask that applies the `arith` operation `op` to the results of two."""
        return _join(op, self, other, self.locations, other.locations)

    def with_variables(self, places: Sequence[int]) -> "Region":
        """Marks what is read of the captures at `places`, whose gradients are in that order."""
        numbers = {self.captures[place][0]: number for number, place in enumerate(places)}
        # By the name of each element that has been read, what it is an element of.
        elements: dict[str, str] = {}
        lines = []
        for line, location in zip(self.body.splitlines(), self.locations, strict=True):
            name, op, operand, indices = _LINE.match(line).groups()  # type: ignore[union-attr]
            if op == "fa.read" and operand in numbers:
                elements[name] = f"{numbers[operand]}{indices}"
            # A narrow float is marked once it is widened.
            element = elements.get(operand if op == "arith.extf" else name)
            if element and line.endswith(("f32", "f32>")):
                lines.append((f"{name}_{line.removeprefix(name)}", location))
                line = f"{name} = fa.variable {element} = {name}_"
            lines.append((line, location))
        body = "".join(f"{line}\n" for line, _ in lines)
        return Region(body, self.result, self.captures, tuple(place for _, place in lines))

    def to_mlir(self, arguments: str, result_type: str, outer_names: Iterator[str]) -> str:
        """Returns the region, whose outer values take their names from `outer_names`."""
        names = {name: f"%{next(outer_names)}" for name, _ in self.captures}
        numbers = itertools.count()

        def rename(match: re.Match[str]) -> str:
            if match[0] not in names:
                names[match[0]] = f"%{next(numbers)}"
            return names[match[0]]

        lines = [*self.body.splitlines(), f"fa.yield {self.result} : {result_type}"]
        body = "".join(
            f"    {_LOCAL_NAME.sub(rename, line)}{location}\n"
            for line, location in zip(lines, (*self.locations, ""), strict=True)
        )
        return f"{{\n  ^bb0({arguments}):\n{body}  }}"


# Masks are often combined anew for each call. Equal regions may differ in their locations.
@functools.lru_cache
def _join(op: str, first: Region, second: Region, *_locations: tuple[str, ...]) -> Region:
    # No join inside either has this many lines. Renaming only the smaller keeps the names in a
    # long chain short.
    name = f"{LOCAL}{len(first.locations) + len(second.locations)}_"
    if len(first.locations) < len(second.locations):
        left, right = first.renamed(name), second
    else:
        left, right = first, second.renamed(name)
    joined = Region(
        f"{left.body}{right.body}{name} = arith.{op} {left.result}, {right.result} : i1\n",
        name,
        left.captures + right.captures,
        (*left.locations, *right.locations, ""),
    )
    joined.check_size("the combined mask")
    return joined
