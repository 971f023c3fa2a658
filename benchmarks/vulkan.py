"""Times the target `vulkan` beside PyTorch's FlashAttention-2, on a GPU that runs both.

Vulkan cannot use PyTorch's memory, so fa-run checks and times our kernels on a copy of such inputs.
"""

import argparse
import dataclasses
import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

import peers
import timing
import workloads
from workloads import Workload

FA_RUN = Path(__file__).resolve().parent.parent / "build/bin/fa-run"
DESCRIPTION = """
!q = tensor<?x?x{0.heads}x{0.depth}x{0.dtype}>
!k = tensor<?x?x{0.kv_heads}x{0.depth}x{0.dtype}>
func.func @attention(%q: !q, %k: !k, %v: !k, %init: !q) -> !q {{
  %o = fa.attention ins(%q, %k, %v : !q, !k, !k) outs(%init : !q) {1}
  return %o : !q
}}
"""
MASKS = {"none": "", "causal": "mask(#fa.causal)"}


def write_inputs(workload: Workload, folder: Path) -> list[str]:
    """Returns the arguments with which fa-run finds them. Its own generator is slower."""
    source = folder / "attention.mlir"
    source.write_text(DESCRIPTION.format(workload, MASKS[workload.mask]))
    arguments = [str(source)]
    for name, shape in zip("qkv", workload.shapes, strict=True):
        dtype = ml_dtypes.bfloat16 if workload.dtype == "bf16" else np.float16
        np.save(folder / name, torch.randn(shape, device="cuda").cpu().numpy().astype(dtype))
        arguments.append(f"--input={name}={folder / name}.npy")
    return arguments


def time_ours(inputs: list[str], *, matrices: bool, schedule: str = "") -> float:
    """Returns microseconds, after a check against float64."""
    command = [str(FA_RUN), *inputs, "--target=vulkan", f"--schedule={schedule}"]
    command += ["--bench", "--check", "--check-rows=2"]
    variables = os.environ | {"FA_VULKAN_MATRICES": str(int(matrices))}
    result = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    found = re.search(r"median time: (\S+) us", result.stdout)
    if result.returncode or not found:
        raise SystemExit(f"error: fa-run failed\n{result.stdout}{result.stderr}")
    return float(found[1])


def race(workload: Workload, schedules: list[str]) -> None:
    flash2 = functools.partial(peers.available(workload)["flash2"], workload)
    outcomes = timing.race(workload, {"flash2": flash2}, rounds=20, head_major=False)
    if failure := outcomes["flash2"].get("failure"):
        raise SystemExit(f"error: FlashAttention-2 was not timed: {failure}")
    theirs = outcomes["flash2"]["microseconds"]

    def show(name: str, time: float) -> None:
        speed = workload.flops / time / 1e6
        print(f"{time:10.1f} us {speed:6.1f} TFLOP/s {theirs / time:5.2f}  {name}", flush=True)

    print(f"{workload.name}, {workload.dtype}")
    show("FlashAttention-2", theirs)
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_inputs(workload, Path(folder))
        show("cooperative matrices", time_ours(inputs, matrices=True))
        for schedule in schedules:
            show(schedule, time_ours(inputs, matrices=True, schedule=schedule))
        show("subgroups", time_ours(inputs, matrices=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["d128-4k-full"], help="names or globs")
    parser.add_argument("--dtype", choices=["f16", "bf16"], default="f16")
    parser.add_argument("--schedule", action="append", default=[], help="an extra contender")
    arguments = parser.parse_args()
    try:
        chosen = workloads.load(arguments.workloads)
    except ValueError as error:
        parser.error(str(error))
    for each in chosen:
        if each.group not in ("prefill", "decode", "extend") or each.depth != each.depth_v:
            parser.error(f"'{each.name}' is not a dense batch with one depth")

    print(timing.describe_machine()["gpu"])
    for each in chosen:
        workload = dataclasses.replace(each, dtype=arguments.dtype, kv_dtype=arguments.dtype)
        race(workload, arguments.schedule)
    return 0


if __name__ == "__main__":
    sys.exit(main())
