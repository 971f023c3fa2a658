"""Checks and times the contenders of one workload."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from contender import Call, Contender, as_stored, offsets, upload
from fa_mlir import testing
from report import Outcome
from workloads import TYPES, Workload

CHECKED_ROWS = 48
WARM_UP_ROUNDS = 3
# A graph repeats its calls for about this long, to dwarf its own launch.
GRAPH_SECONDS = 2e-3
# Rough figures for an H100, which only size the graphs.
FLOPS_PER_SECOND, BYTES_PER_SECOND, SHORTEST_CALL_SECONDS = 5e14, 3e12, 8e-6
PLAIN_READ_BYTES = 1 << 31
# MI300 and MI355 have this Infinity Cache behind the L2 that PyTorch reports.
INFINITY_CACHE_BYTES = 256 << 20


def describe_machine() -> dict[str, str]:
    if not torch.cuda.is_available():
        raise SystemExit("error: the benchmark needs a GPU, but PyTorch sees none")
    machine = {"gpu": torch.cuda.get_device_name(), "pytorch": str(torch.__version__)}
    if torch.version.hip:
        return machine | {"hip": torch.version.hip}
    return machine | {"cudnn": str(torch.backends.cudnn.version())}


def _make_inputs(workload: Workload, head_major: bool) -> list[list[Any]]:
    """Returns sets of unquantised Q, K and V that, as stored, together are thrice the cache."""
    dtype = getattr(torch, TYPES[workload.unquantised.dtype][0])
    cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    if torch.version.hip:
        cache = max(cache, INFINITY_CACHE_BYTES)
    torch.manual_seed(0)
    sets = [
        [torch.randn(shape, dtype=dtype, device="cuda") for shape in workload.shapes]
        for _ in range(max(2, math.ceil(3 * cache / workload.bytes_read)))
    ]
    if head_major:
        return [[x.transpose(-3, -2).contiguous().transpose(-3, -2) for x in each] for each in sets]
    return sets


def _count_repeats(workload: Workload, sets: int) -> int:
    seconds = max(
        workload.flops / FLOPS_PER_SECOND,
        workload.bytes_read / BYTES_PER_SECOND,
        SHORTEST_CALL_SECONDS,
    )
    return math.ceil(GRAPH_SECONDS / (sets * seconds))


def _is_slow(call: Callable[[], Any]) -> bool:
    """Returns whether one warm call takes as long as a whole graph should."""
    call()
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return bool(start.elapsed_time(stop) > 1e3 * GRAPH_SECONDS)


def _make_checker(inputs: Sequence[Any], workload: Workload) -> testing.Checker:
    q = inputs[0]
    options = workload.options(functools.partial(upload, q))
    rows = testing.sample_rows(q.shape[-3], CHECKED_ROWS)
    if workload.ragged_keys:
        options["kv_offsets"] = offsets(workload.kv_lens, q)
    if workload.ragged:
        options["q_offsets"] = offsets(workload.q_lens, q)
        # A random sample would miss the short sequences, so add each one's last row.
        rows = sorted({*rows, *(end - 1 for end in itertools.accumulate(workload.q_lens))})
    return testing.Checker(*as_stored(workload, *inputs), rows=rows, **options)


def capture(calls: Sequence[Callable[[], Any]]) -> tuple[Any, Any]:
    """Returns a graph of the calls, and what replaying it gave for the last."""
    calls[0]()  # Compilation and planning cannot be captured.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for call in calls:
            out = call()
    finally:
        graph.capture_end()
    out.fill_(math.nan)
    graph.replay()
    return graph, out


def time_graphs(graphs: Mapping[str, Any], rounds: int) -> dict[str, list[float]]:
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


def measure_plain_read(rounds: int) -> float:
    """Returns the TB/s of the fastest of PyTorch's ways to read 2 GiB and write next to nothing."""
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        data = torch.randn(PLAIN_READ_BYTES // 4, dtype=torch.float32, device="cuda")
        reads = {
            "sum": data.sum,
            "short rows": lambda: data.view(-1, 1 << 12).sum(1),
            "long rows": lambda: data.view(-1, 1 << 16).sum(1),
        }
        repeats = 2
        graphs = {name: capture([read] * repeats)[0] for name, read in reads.items()}
        milliseconds = min(map(statistics.median, time_graphs(graphs, rounds).values())) / repeats
    return round(PLAIN_READ_BYTES / milliseconds / 1e9, 3)


def race(
    workload: Workload,
    contenders: Mapping[str, Callable[[], Contender]],
    rounds: int,
    head_major: bool,
) -> dict[str, Outcome]:
    """Builds, checks and times each contender. One that fails gets a reason and no time."""
    torch.cuda.empty_cache()
    # The default stream cannot be captured.
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        sets = _make_inputs(workload, head_major)
        repeats = dict.fromkeys(contenders, _count_repeats(workload, len(sets)))
        checkers = functools.cache(functools.partial(_make_checker, sets[-1]))

        outcomes: dict[str, Outcome] = {name: {} for name in contenders}
        graphs = {}
        calls: dict[str, list[Call]] = {}  # They own memory that the graphs read.
        for name, build in contenders.items():
            try:
                prepare = build()
                calls[name] = [prepare(*inputs) for inputs in sets]
                if _is_slow(calls[name][0].run):
                    repeats[name] = 1
                graph, out = capture([call.run for call in calls[name]] * repeats[name])
                last = calls[name][-1]
                accuracy = checkers(last.computes or workload).measure(out)
            except Exception as error:  # Dynamo and the peers raise every kind.
                outcomes[name]["failure"] = str(error).strip() or type(error).__name__
                continue
            if last.note:
                outcomes[name]["note"] = last.note
            if accuracy.ok:
                graphs[name] = graph
                outcomes[name]["rms_error"] = accuracy.rms
            else:
                outcomes[name]["failure"] = f"wrong result: {accuracy}"

        for name, milliseconds in time_graphs(graphs, rounds).items():
            samples = [1e3 * time / (len(sets) * repeats[name]) for time in milliseconds]
            median = statistics.median(samples)
            outcomes[name]["microseconds"] = round(median, 2)
            outcomes[name]["range"] = [round(min(samples), 2), round(max(samples), 2)]
            outcomes[name]["tflops"] = round(workload.flops / median / 1e6, 1)
            if workload.memory_bound:
                bytes_read = (calls[name][-1].computes or workload).bytes_read
                outcomes[name]["terabytes_per_second"] = round(bytes_read / median / 1e6, 3)
    return outcomes
