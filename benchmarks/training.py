"""Times the backward pass through autograd, beside the peers, on the first GPU.

Each contender's is captured in a CUDA graph. That is first replayed with an output gradient that is
0 outside a few rows, so that float64 is affordable for all three gradients.
"""

import argparse
import functools
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config

import fa_mlir
import peers
import report
import timing
import workloads
from contender import Call, Contender, Peer, offsets, upload
from fa_mlir import testing
from workloads import TYPES, Workload

# The backward pass counts as five products, where the forward one has two.
PRODUCTS = 2.5
# The relative RMS error that passes. Rounding to bf16 comes to about a fifth of it.
TOLERANCE = 0.02


def _describe(workload: Workload, q: Any) -> dict[str, Any]:
    options = workload.options(functools.partial(upload, q))
    if workload.ragged:
        options["q_offsets"] = offsets(workload.q_lens, q)
        options["kv_offsets"] = offsets(workload.kv_lens, q)
    return options


def _ours(workload: Workload) -> Contender:
    def prepare(q: Any, k: Any, v: Any) -> Call:
        options = _describe(workload, q)
        return Call(lambda: fa_mlir.attention(q, k, v, **options))

    return prepare


def _differentiate(workload: Workload, inputs: Sequence[Any], rows: list[int], d_out: Any) -> Any:
    exact = [x.detach().double().requires_grad_() for x in inputs]
    out, _ = testing.reference(*exact, rows=rows, **_describe(workload, inputs[0]))
    return torch.autograd.grad(out, exact, d_out[..., rows, :, :].double())


def _step(out: Any, inputs: Sequence[Any], d_out: Any, gradients: list[Any]) -> Any:
    gradients[:] = torch.autograd.grad(out, inputs, d_out, retain_graph=True)
    return gradients[0]


def race(
    workload: Workload, contenders: Mapping[str, Peer], rounds: int
) -> dict[str, report.Outcome]:
    """Checks and times each contender. One that fails gets a reason and no time."""
    torch.manual_seed(0)
    dtype = getattr(torch, TYPES[workload.dtype][0])
    inputs = [torch.randn(s, dtype=dtype, device="cuda").requires_grad_() for s in workload.shapes]
    d_out = inputs[0].new_zeros((*inputs[0].shape[:-1], workload.depth_v))
    rows = testing.sample_rows(d_out.shape[-3], timing.CHECKED_ROWS)
    d_out[..., rows, :, :] = torch.randn_like(d_out[..., rows, :, :])
    expected = functools.cache(lambda each: _differentiate(each, inputs, rows, d_out))

    outcomes: dict[str, report.Outcome] = {name: {} for name in contenders}
    graphs, outs = {}, {}  # The outputs own memory that the graphs read.
    for name, build in contenders.items():
        found: list[Any] = []
        try:
            call = build(workload)(*inputs)
            outs[name] = call.run()
            graph, _ = timing.capture([functools.partial(_step, outs[name], inputs, d_out, found)])
        except Exception as error:  # Dynamo and the peers raise every kind.
            outcomes[name]["failure"] = str(error).strip() or type(error).__name__
            continue
        if call.note:
            outcomes[name]["note"] = call.note
        if workload.dropout and name != report.OURS:
            outcomes[name]["note"] = "is not checked, as it drops other weights"
            graphs[name] = graph
            continue
        pairs = zip(found, expected(call.computes or workload), strict=True)
        errors = torch.stack([(x - y).norm() / y.norm() for x, y in pairs])
        if errors.max() <= TOLERANCE:
            graphs[name], outcomes[name]["rms_error"] = graph, float(errors.max())
        else:
            outcomes[name]["failure"] = f"wrong gradients: relative errors of {errors.tolist()}"

    d_out.normal_()
    for name, milliseconds in timing.time_graphs(graphs, rounds).items():
        median = 1e3 * statistics.median(milliseconds)
        outcomes[name]["microseconds"] = round(median, 2)
        outcomes[name]["tflops"] = round(PRODUCTS * workload.flops / median / 1e6, 1)
    return outcomes


def main() -> int:
    installed = [name for name in peers.find_installed() if name != "flashinfer"]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["*"], help="training, training-variant, or globs")
    add("--peers", nargs="*", choices=installed, default=installed)
    add("--rounds", type=int, default=20, help="timed replays of each graph")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    arguments = parser.parse_args()
    try:
        if arguments.rounds < 1:
            raise ValueError("--rounds must be at least 1")
        chosen = workloads.load(arguments.workloads, [workloads.TRAINING])
    except ValueError as error:
        parser.error(str(error))

    # Otherwise FlexAttention's backward pass may run only once.
    torch._functorch.config.donated_buffer = False  # noqa: SLF001
    results = report.Results(
        machine=timing.describe_machine(), rounds=arguments.rounds, peers=arguments.peers, groups={}
    )
    arguments.output.mkdir(parents=True, exist_ok=True)
    print(report.format_header(results), flush=True)
    for workload in chosen:
        others = {n: peer for n, peer in peers.available(workload).items() if n in arguments.peers}
        torch.cuda.empty_cache()
        # The default stream cannot be captured.
        with torch.cuda.stream(torch.cuda.Stream()):
            outcomes = race(workload, others | {report.OURS: _ours}, arguments.rounds)
        results["groups"].setdefault(workload.group, {})[workload.name] = outcomes
        print(report.format_workload(workload.name, outcomes, results), flush=True)
        (arguments.output / "training.json").write_text(json.dumps(results, indent=1) + "\n")
    print(report.format_summary(results))
    return any("failure" in outcomes[report.OURS] for outcomes in report.rows(results).values())


if __name__ == "__main__":
    sys.exit(main())
