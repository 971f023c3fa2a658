"""Times fa-mlir beside its peers on the first GPU.

Each contender is captured in a CUDA graph over input sets that together exceed the caches, checked
against float64, and then replayed in turn with the others. FlashAttention-3 and -4 and FlashInfer
take part if they are installed; the other peers come with PyTorch.
"""

import argparse
import functools
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ours
import report
import workloads
from contender import Contender
from ours import Variant
from workloads import Workload

SELECTION_HELP = """groups (prefill, decode, extend, ragged, variant, fp8, latent, mixed, serving,
vision, types, tensor, sparse), depths of prefill, or globs such as 'd128-*-causal'"""
RANDOM_HELP = """draw the shapes instead: dense ones, or after 'serving' skewed batches on pages, or
after 'field' other types, depths, masks and biases"""
DRAWS = {"*": workloads.draw, "serving": workloads.draw_serving, "field": workloads.draw_field}
EXTRAS_HELP = """extra contenders, as JSON: {"<group, depth or glob>": [contender]}, where each is
a schedule or an object with any of "schedule", "splits" and "page_size" """


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["*"], help=SELECTION_HELP)
    peers = list(report.PEER_TITLES)
    add(
        "--peers", nargs="*", choices=peers, default=peers, help="by default all that are installed"
    )
    add("--schedule", action="append", default=[], help="an extra contender in every workload")
    add("--splits", type=int, action="append", default=[], help="the same, with forced splits")
    add("--random", type=int, nargs=2, metavar=("COUNT", "SEED"), help=RANDOM_HELP)
    add("--schedules", type=Path, help=EXTRAS_HELP)
    add("--head-major", action="store_true", help="store inputs as [batch, heads, length, depth]")
    add("--rounds", type=int, default=20, help="timed replays of each graph")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    add("--no-plot", action="store_true", help="write only the JSON")
    arguments = parser.parse_args()
    try:
        if arguments.rounds < 1:
            raise ValueError("--rounds must be at least 1")
        if arguments.random:
            if len(arguments.workloads) > 1 or arguments.workloads[0] not in DRAWS:
                raise ValueError("--random takes 'serving', 'field' or no name")
            arguments.workloads = DRAWS[arguments.workloads[0]](*arguments.random)
        else:
            arguments.workloads = workloads.load(arguments.workloads)
        arguments.extras = load_extras(arguments.schedules) if arguments.schedules else {}
        everywhere = arguments.extras.setdefault("*", [])
        everywhere += [Variant(schedule) for schedule in arguments.schedule]
        everywhere += [Variant(splits=splits) for splits in arguments.splits]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return arguments


def load_extras(path: Path) -> dict[str, list[Variant]]:
    def parse(extra: object) -> Variant:
        if isinstance(extra, str):
            return Variant(extra)
        if (
            isinstance(extra, dict)
            and extra
            and extra.keys() <= {"schedule", "splits", "page_size"}
        ):
            return Variant(**extra)
        raise ValueError(f"{path} has {extra!r}, but must have {EXTRAS_HELP}")

    extras = json.loads(path.read_bytes())
    if not isinstance(extras, dict) or not all(isinstance(each, list) for each in extras.values()):
        raise ValueError(f"{path} must have {EXTRAS_HELP}")
    workloads.load(list(extras))
    return {pattern: list(map(parse, each)) for pattern, each in extras.items()}


def start_compiling(
    workload: Workload, extras: dict[str, list[Variant]], compiler: ours.Compiler
) -> dict[str, Callable[[], Contender]]:
    matching = [extra for pattern in filter(workload.matches, extras) for extra in extras[pattern]]
    variants = ours.variants(workload, matching)
    return {name: compiler.start(workload, variant) for name, variant in variants.items()}


def main() -> int:
    arguments = parse_arguments()
    target = ours.target()
    pool = ThreadPoolExecutor()
    try:
        compiler = ours.Compiler(pool)
        kernels = {
            workload: start_compiling(workload, arguments.extras, compiler)
            for workload in arguments.workloads
        }
        # PyTorch takes seconds to import, during which the kernels compile.
        import peers
        import timing

        installed = peers.find_installed()
        for name in set(arguments.peers) - installed.keys():
            print(f"note: {report.PEER_TITLES[name]} is not installed, and is left out")
        arguments.peers = [name for name in arguments.peers if name in installed]
        machine = timing.describe_machine() | {"target": target}
        machine |= {name: version for name, version in installed.items() if version}
        arguments.output.mkdir(parents=True, exist_ok=True)
        results = report.Results(
            machine=machine, rounds=arguments.rounds, peers=arguments.peers, groups={}
        )
        if any(workload.memory_bound for workload in kernels):
            results["plain_read"] = timing.measure_plain_read(arguments.rounds)
        print(report.format_header(results), flush=True)
        for workload, variants in kernels.items():
            contenders: dict[str, Callable[[], Contender]] = {
                name: functools.partial(build, workload)
                for name, build in peers.available(workload).items()
                if name in arguments.peers
            }
            contenders |= variants
            outcomes = timing.race(workload, contenders, arguments.rounds, arguments.head_major)
            results["groups"].setdefault(workload.group, {})[workload.name] = outcomes
            print(report.format_workload(workload.name, outcomes, results), flush=True)
            # A kernel's fault ends the process's use of the GPU, so keep what there is so far.
            (arguments.output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    finally:
        pool.shutdown(cancel_futures=True)

    print(report.format_summary(results))
    if not arguments.no_plot:
        report.plot(results, arguments.output / "results.png")
    return any("failure" in outcomes[report.OURS] for outcomes in report.rows(results).values())


if __name__ == "__main__":
    sys.exit(main())
