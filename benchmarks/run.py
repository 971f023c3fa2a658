"""Times fa-mlir beside cuDNN, FlashAttention-2 and FlexAttention on an H100.

Each contender is captured in a CUDA graph over input sets that together exceed L2, checked against
float64, and then replayed in turn with the others.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import fa_mlir
import report
import workloads
from workloads import Workload

TARGET = "sm_90a"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["*"], help="depths, or globs such as 'd128-*-causal'")
    peers = list(report.PEER_TITLES)
    add("--peers", nargs="*", choices=peers, default=peers, help="all by default")
    add("--schedule", action="append", default=[], help="an extra contender in every workload")
    add("--schedules", type=Path, help='extra contenders, as JSON: {"<depth or glob>": [schedule]}')
    add("--head-major", action="store_true", help="store inputs as [batch, heads, length, depth]")
    add("--rounds", type=int, default=20, help="timed replays of each graph")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    add("--no-plot", action="store_true", help="write only the JSON")
    arguments = parser.parse_args()
    try:
        if arguments.rounds < 1:
            raise ValueError("--rounds must be at least 1")
        arguments.workloads = workloads.load(arguments.workloads)
        arguments.schedules = load_schedules(arguments.schedules) if arguments.schedules else {}
        arguments.schedules.setdefault("*", []).extend(arguments.schedule)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return arguments


def load_schedules(path: Path) -> dict[str, list[str]]:
    schedules = json.loads(path.read_text())
    if not isinstance(schedules, dict) or not all(
        isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        for texts in schedules.values()
    ):
        raise ValueError(f"{path} must map depths or globs to lists of schedules")
    workloads.load(list(schedules))
    return schedules


def start_compiling(
    chosen: list[Workload], schedules: dict[str, list[str]], pool: ThreadPoolExecutor
) -> dict[Workload, dict[str, Future[fa_mlir.Kernel]]]:
    """Returns our contenders in each workload. Those that differ only in lengths are shared."""

    @functools.cache
    def submit(
        heads: tuple[tuple[int, ...], ...], dtype: str, **options: Any
    ) -> Future[fa_mlir.Kernel]:
        examples = [np.empty((0, 0, *shape), dtype) for shape in heads]
        return pool.submit(fa_mlir.compile, *examples, target=TARGET, **options)

    kernels = {}
    for workload in chosen:
        texts: dict[str, str | None] = {report.OURS: None}
        for pattern in filter(workload.matches, schedules):
            texts |= {text: text for text in schedules[pattern]}
        heads = tuple(shape[2:] for shape in workload.shapes)
        kernels[workload] = {
            name: submit(heads, workload.long_dtype, mask=workload.mask, schedule=text)
            for name, text in texts.items()
        }
    return kernels


def main() -> int:
    arguments = parse_arguments()
    pool = ThreadPoolExecutor()
    try:
        kernels = start_compiling(arguments.workloads, arguments.schedules, pool)
        # PyTorch takes seconds to import, during which the kernels compile.
        import timing
        from peers import PEERS

        machine = timing.describe_machine()
        arguments.output.mkdir(parents=True, exist_ok=True)
        results = report.Results(
            machine=machine, rounds=arguments.rounds, peers=arguments.peers, workloads={}
        )
        print(report.format_header(arguments.peers), flush=True)
        for workload, ours in kernels.items():
            contenders: dict[str, Callable[[], Any]] = {
                name: functools.partial(PEERS[name], workload) for name in arguments.peers
            }
            contenders |= {name: kernel.result for name, kernel in ours.items()}
            outcomes = timing.race(workload, contenders, arguments.rounds, arguments.head_major)
            results["workloads"][workload.name] = outcomes
            print(report.format_workload(workload.name, outcomes, arguments.peers), flush=True)
    finally:
        pool.shutdown(cancel_futures=True)

    print(report.format_summary(results))
    (arguments.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if not arguments.no_plot:
        report.plot(results, arguments.output / "results.png")
    return any("failure" in outcomes[report.OURS] for outcomes in results["workloads"].values())


if __name__ == "__main__":
    sys.exit(main())
