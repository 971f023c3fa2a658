"""Checks and times the contenders of one workload."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fa_mlir import testing
from peers import Attention
from report import Outcome
from workloads import Workload

CHECKED_ROWS = 48
WARM_UP_ROUNDS = 3
# A graph repeats its calls up to this much work (about 2 ms), to dwarf its own launch.
GRAPH_FLOPS = 1e12


def describe_machine() -> dict[str, str]:
    if not torch.cuda.is_available():
        raise SystemExit("error: the benchmark needs a CUDA GPU, but PyTorch sees none")
    return {
        "gpu": torch.cuda.get_device_name(),
        "pytorch": str(torch.__version__),
        "cudnn": str(torch.backends.cudnn.version()),
    }


def _make_calls(workload: Workload, head_major: bool) -> list[list[Any]]:
    """Returns the Q, K and V of each call of a graph: sets that together are thrice L2."""
    dtype = getattr(torch, workload.long_dtype)
    set_bytes = sum(map(math.prod, workload.shapes)) * dtype.itemsize
    l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    torch.manual_seed(0)
    sets = [
        [torch.randn(shape, dtype=dtype, device="cuda") for shape in workload.shapes]
        for _ in range(max(2, math.ceil(3 * l2_bytes / set_bytes)))
    ]
    if head_major:
        sets = [[x.transpose(1, 2).contiguous().transpose(1, 2) for x in each] for each in sets]
    return sets * math.ceil(GRAPH_FLOPS / (len(sets) * workload.flops))


def _capture(attend: Attention, calls: Sequence[Sequence[Any]]) -> tuple[Any, Any]:
    """Returns a graph of the calls, and what replaying it gave for the last."""
    attend(*calls[0])  # Compilation and planning cannot be captured.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for call in calls:
            out = attend(*call)
    finally:
        graph.capture_end()
    out.fill_(math.nan)
    graph.replay()
    return graph, out


def _time(graphs: Mapping[str, Any], rounds: int) -> dict[str, list[float]]:
    """Returns the milliseconds of each replay, with the GPU kept busy from first to last.

    A GPU at its power limit slows down after a hungry kernel, so the order rotates, and each
    full turn goes the other way round.
    """
    names = list(graphs)
    events: dict[str, list[tuple[Any, Any]]] = {name: [] for name in names}
    for index in range(WARM_UP_ROUNDS + rounds if names else 0):
        turn, first = divmod(index, len(names))
        order = names[first:] + names[:first]
        for name in order[::-1] if turn % 2 else order:
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graphs[name].replay()
            stop.record()
            events[name].append((start, stop))
    torch.cuda.synchronize()
    return {
        name: [start.elapsed_time(stop) for start, stop in pairs[WARM_UP_ROUNDS:]]
        for name, pairs in events.items()
    }


def race(
    workload: Workload,
    contenders: Mapping[str, Callable[[], Attention]],
    rounds: int,
    head_major: bool,
) -> dict[str, Outcome]:
    """Builds, checks and times each contender. One that fails gets a reason and no time."""
    torch.cuda.empty_cache()
    # The default stream cannot be captured.
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        calls = _make_calls(workload, head_major)
        rows = testing.sample_rows(workload.q_len, CHECKED_ROWS)
        checker = testing.Checker(*calls[-1], mask=workload.mask, rows=rows)

        outcomes: dict[str, Outcome] = {name: {} for name in contenders}
        graphs, keep_alive = {}, []
        for name, build in contenders.items():
            try:
                attend = build()
                graph, out = _capture(attend, calls)
            except (RuntimeError, ValueError) as error:
                outcomes[name]["failure"] = str(error).strip()
                continue
            keep_alive.append(attend)  # It may own memory that its graph reads.
            accuracy = checker.measure(out)
            if accuracy.ok:
                graphs[name] = graph
                outcomes[name]["rms_error"] = accuracy.rms
            else:
                outcomes[name]["failure"] = f"wrong result: {accuracy}"

        for name, milliseconds in _time(graphs, rounds).items():
            samples = [1e3 * time / len(calls) for time in milliseconds]
            median = statistics.median(samples)
            outcomes[name]["microseconds"] = round(median, 2)
            outcomes[name]["range"] = [round(min(samples), 2), round(max(samples), 2)]
            outcomes[name]["tflops"] = round(workload.flops / median / 1e6, 1)
    return outcomes
