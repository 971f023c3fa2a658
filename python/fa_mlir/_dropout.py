"""Dropout's chance, and the array that holds its seed."""

import sys
from typing import Any

import numpy as np

from fa_mlir import _arrays
from fa_mlir._arrays import Array
from fa_mlir._errors import check_integer, check_number

# Inductor's generator takes no wider range.
_SEEDS = 2**62


def check_chance(name: str, chance: float) -> None:
    check_number(name, chance)
    if not 0 <= chance <= 1:
        raise ValueError(f"'{name}' is {chance}, but must be from 0 to 1")


def draw_seed(like: Array) -> Array:
    """Draws on the device of `like`, so that a graph draws again each time that it is replayed."""
    if _arrays.is_torch(like):
        return sys.modules["torch"].randint(_SEEDS, (), device=like.device)
    return np.array(np.random.randint(_SEEDS, dtype=np.int64))


def add_seed(arguments: dict[str, Any], stream: int | None = None) -> None:
    """Makes `seed` an array of rank 0, for a call on `stream` or else on the current one."""
    q, seed = arguments["q"], arguments.get("seed")
    if stream is not None and _arrays.is_torch(q):
        with _arrays.on_stream(q, stream):
            add_seed(arguments)
    elif seed is None:
        arguments["seed"] = draw_seed(q)
    elif not _arrays.is_array(seed):
        bits = (check_integer("seed", seed, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63
        if _arrays.is_torch(q):
            torch = sys.modules["torch"]
            arguments["seed"] = torch.full((), bits, dtype=torch.int64, device=q.device)
        else:
            arguments["seed"] = np.array(bits, np.int64)
    elif getattr(seed, "shape", None) == (1,):
        arguments["seed"] = seed.reshape(())


def settle(arguments: dict[str, Any]) -> None:
    """Leaves the arguments of a call with both a chance and a seed, or with neither."""
    if (chance := arguments.get("dropout")) is not None:
        check_chance("dropout", chance)
    if chance:
        add_seed(arguments)
    else:
        arguments["dropout"] = arguments["seed"] = None
