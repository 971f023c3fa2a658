"""Dropout's generator in NumPy, for the reference. docs/reference/training.md defines it."""

from typing import Any

import numpy as np

_GOLDEN = 0x9E3779B9


def _absorb(x: Any, word: Any) -> Any:
    x = x + word + _GOLDEN
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def _scatter(index: Any, stride: Any, start: Any) -> Any:
    x = index * (stride | 1) + start
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    return (x ^ (x >> 13)) | 1


def is_kept(chance: float, seed: int, sequence: Any, head: Any, row: Any, key: Any) -> Any:
    """Returns whether dropout keeps each weight. The four indices broadcast."""
    words = (seed % 2**32, (seed >> 32) % 2**32, sequence, head, row, key)
    low, high, sequence, head, row, key = (np.array(x, np.uint32, ndmin=1) for x in words)
    first = _absorb(_absorb(_absorb(low, 0), high), sequence)
    second = _absorb(_absorb(_absorb(high, 1), low), sequence)
    of_row = _scatter(row, _absorb(first, head), _absorb(second, head))
    return (of_row * _scatter(key, first, second)) >> 8 >= int(float(np.float32(chance)) * 2**24)


def get_gain(chance: float) -> float:
    """Returns what the weights that are kept are multiplied by."""
    chance = float(np.float32(chance))
    return 1 / (1 - chance) if chance < 1 else 0
