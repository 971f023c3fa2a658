"""Compares the estimates of `fa-compile --report` with the cycles that a GPU takes.

Each case runs under Nsight Compute on two lengths of keys, with one tile for each resident block.
The difference in cycles, over the difference in key steps, leaves out a tile's start and end.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fa_mlir
from workloads import FP8, TYPES

COMPILER = Path(__file__).resolve().parent.parent / "build/bin/fa-compile"
KEY_STEPS = (64, 320)
METRIC = "sm__cycles_elapsed.max"
TOLERANCE = 0.15


class Case(NamedTuple):
    depth: int
    fields: str
    dtype: str = "bf16"

    @property
    def schedule(self) -> str:
        return f"#fa.schedule<{self.fields}>"

    def field(self, name: str) -> int:
        found = re.search(rf"\b{name} = (\d+)", self.fields)
        return int(found[1]) if found else 1

    def compile(self, target: str) -> fa_mlir.Kernel:
        x = np.empty((0, 0, 1, self.depth), TYPES[self.dtype][0])
        return fa_mlir.compile(x, x, x, target=target, schedule=self.schedule)


TWO = "queries = 128, keys = 128, groups = 2"
ONE = "queries = 64, keys = 128, groups = 1"
LAZY = "rescale_threshold = 8"
LATE = f"late_rescale = true, late_weights = true, {LAZY}"
SERIAL = "overlap = false"
TWO_TILES = f"queries = 256, keys = 128, groups = 2, correction = true, {LAZY}"
ONE_TILE = f"queries = 128, keys = 128, groups = 1, correction = true, {LAZY}"
CASES = {
    "sm_90a": {
        "default": Case(128, f"{TWO}, {LATE}"),
        "no-overlap-no-turns": Case(128, f"{TWO}, {SERIAL}, turns = false"),
        "one-group-no-overlap": Case(128, f"{ONE}, {SERIAL}"),
        "d64-two-groups": Case(64, f"{TWO}, {LATE}"),
        "eager-rescale": Case(128, TWO),
        "no-overlap": Case(128, f"{TWO}, {SERIAL}, {LAZY}"),
        "no-turns": Case(128, f"{TWO}, turns = false, {LAZY}"),
        "one-group": Case(128, f"{ONE}, {LAZY}"),
        "32-keys": Case(128, f"queries = 128, keys = 32, groups = 2, stages = 4, {LATE}"),
        "d64-default": Case(
            64,
            "queries = 256, keys = 64, groups = 4, stages = 4, speculate = true, "
            "rescale_threshold = 15",
        ),
        "d64-polynomial": Case(64, f"{TWO}, {LAZY}, polynomial = 25"),
        "d64-two-blocks": Case(64, f"{ONE}, residents = 2, {SERIAL}, {LAZY}"),
        "d256-default": Case(256, f"queries = 128, keys = 64, groups = 2, {LATE}"),
        "fp8-default": Case(
            128, f"{TWO}, late_weights = true, rescale_threshold = 3, flush = true", FP8
        ),
        "three-groups": Case(128, f"queries = 192, keys = 64, groups = 3, {LAZY}"),
        "176-keys": Case(128, f"queries = 128, keys = 176, groups = 2, {LATE}"),
        "speculative": Case(128, f"{TWO}, speculate = true, rescale_threshold = 15"),
        "d64-eager-rescale": Case(64, "queries = 192, keys = 96, groups = 3"),
        "d256-one-group": Case(256, f"queries = 64, keys = 64, groups = 1, {SERIAL}, {LAZY}"),
    },
    "sm_100a": {
        "default": Case(128, f"{TWO_TILES}, polynomial = 25"),
        "no-polynomial": Case(128, TWO_TILES),
        "no-overlap": Case(128, f"{ONE_TILE}, {SERIAL}, polynomial = 25"),
        "one-group": Case(128, f"{ONE_TILE}, score_stages = 2, polynomial = 25"),
        "d64-default": Case(64, f"{TWO_TILES}, polynomial = 25"),
    },
}


def launch(target: str) -> None:
    """Runs each case once on each length, for the profiler that started this process."""
    import torch

    cases = CASES[target].values()
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(lambda case: case.compile(target), cases))
    processors = torch.cuda.get_device_properties(0).multi_processor_count
    for case, kernel in zip(cases, kernels, strict=True):
        dtype = getattr(torch, TYPES[case.dtype][0])
        for steps in KEY_STEPS:
            queries = processors * case.field("residents") * case.field("queries")
            q, k, v = (
                torch.randn(1, length, 1, case.depth, device="cuda").to(dtype)
                for length in (queries, *[steps * case.field("keys")] * 2)
            )
            kernel(q, k, v)
    torch.cuda.synchronize()


def measure(target: str) -> dict[str, float]:
    """Returns the cycles of each case's key step."""
    options = ["--csv", "--clock-control=none", "--cache-control=none", "--print-units=base"]
    selection = ["--target-processes=application-only", "--kernel-name=regex:_tiled"]
    profiler = ["ncu", *options, *selection, f"--metrics={METRIC}"]
    log = _run([*profiler, sys.executable, __file__, target, "--launch"])
    cycles = [float(row[-1].replace(",", "")) for row in csv.reader(log) if METRIC in row]
    if len(cycles) != 2 * len(CASES[target]):
        raise SystemExit("error: ncu did not count every launch:\n" + "\n".join(log))
    return {
        name: round((long - short) / (KEY_STEPS[1] - KEY_STEPS[0]))
        for name, short, long in zip(CASES[target], cycles[::2], cycles[1::2], strict=True)
    }


def estimate(case: Case, target: str) -> int:
    command = [str(COMPILER), "-", f"--target={target}", f"--schedule={case.schedule}", "--report"]
    report = "\n".join(_run(command, case.compile(target).ir()))
    if not (found := re.search(r"estimate: (\d+) cycles", report)):
        raise SystemExit(f"error: the report has no estimate:\n{report}")
    return int(found[1])


def _run(command: list[str], text: str = "") -> list[str]:
    try:
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    except OSError as error:
        raise SystemExit(f"error: cannot run {command[0]}: {error.strerror}") from None
    if result.returncode:
        raise SystemExit(f"error: {command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.splitlines()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=CASES, help="that of the GPU")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--save", type=Path, help="only measure, and write the cycles as JSON")
    only.add_argument("--load", type=argparse.FileType(), help="take the cycles from such a file")
    only.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    target = arguments.target
    if arguments.launch:
        launch(target)
        return 0
    measured = json.load(arguments.load) if arguments.load else measure(target)
    if arguments.save:
        arguments.save.write_text(json.dumps(measured, indent=1) + "\n")
        return 0

    print(f"{'cycles a key step':<22}{'measured':>10}{'estimated':>10}{'error':>8}")
    errors = []
    for name, case in CASES[target].items():
        cycles = estimate(case, target)
        errors.append(cycles / measured[name] - 1)
        print(f"{name:<22}{measured[name]:>10}{cycles:>10}{errors[-1]:>+8.1%}", flush=True)
    within = sum(abs(error) <= TOLERANCE for error in errors)
    print(f"{within} of {len(errors)} are within {TOLERANCE:.0%}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
