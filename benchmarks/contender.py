"""What the benchmark asks of each implementation."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from workloads import FP8, FP8_LARGEST, FP8_SCALE, TYPES, Workload


class Call(NamedTuple):
    """Attention on one set of inputs, which are already laid out as it wants them."""

    run: Callable[[], Any]
    """Enqueues the work that is timed, and returns the output laid out as Q is."""
    note: str = ""
    computes: Workload | None = None
    """What it does in place of the workload, if it cannot express that."""


Contender = Callable[[Any, Any, Any], Call]
"""Prepares a call on a workload's unquantised Q, K and V. Preparing is not timed."""

Peer = Callable[[Workload], Contender]


def integers(values: Sequence[int], like: Any) -> Any:
    """Returns an int32 tensor on the device of `like`."""
    import torch  # It takes seconds, during which our kernels compile.

    return torch.tensor(values, dtype=torch.int32, device=like.device)


def upload(like: Any, array: Any) -> Any:
    """Returns a NumPy array on the device of `like`."""
    import torch

    # PyTorch does not take NumPy's bfloat16.
    words = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return words.view(getattr(torch, array.dtype.name)).to(like.device)


def as_stored(workload: Workload, q: Any, k: Any, v: Any) -> tuple[Any, Any, Any]:
    """Returns Q, K and V in the workload's types, and V as a view if it is one."""
    import torch

    def quantise(x: Any, dtype: str) -> Any:
        if dtype != FP8:
            return x
        return (x / FP8_SCALE).clamp_(-FP8_LARGEST, FP8_LARGEST).to(getattr(torch, TYPES[FP8][0]))

    q, k, v = map(quantise, (q, k, v), workload.types)
    return q, k, k[..., : workload.depth_v] if workload.v_is_view_of_k else v


def paginate(workload: Workload, k: Any, v: Any, page_size: int) -> tuple[Any, Any, Any]:
    """Returns K and V in shuffled pages, and the page table."""
    import torch

    lengths = workload.kv_lens
    counts = [math.ceil(length / page_size) for length in lengths]
    shuffled = torch.randperm(sum(counts), device=k.device).split(counts)
    table = torch.nn.utils.rnn.pad_sequence(list(shuffled), batch_first=True)
    slots = (table[..., None] * page_size + torch.arange(page_size, device=k.device)).flatten(1)
    slots = torch.cat([row[:length] for row, length in zip(slots, lengths, strict=True)])

    def scatter(x: Any) -> Any:
        pool = x.new_zeros((sum(counts), page_size, *x.shape[-2:]))
        pool.flatten(0, 1)[slots] = x.reshape(-1, *x.shape[-2:])
        return pool

    spare = max(0, workload.capacity // page_size - max(counts))
    table = torch.nn.functional.pad(table.to(torch.int32), (0, spare))
    return scatter(k), scatter(v), table.contiguous()


def without_sinks(workload: Workload) -> tuple[str, Workload]:
    """Returns the note and the workload of a peer that has no sinks."""
    return "ran without the sinks" * workload.sinks, dataclasses.replace(workload, sinks=False)


def offsets(lengths: Sequence[int], like: Any) -> Any:
    return integers([0, *itertools.accumulate(lengths)], like)
