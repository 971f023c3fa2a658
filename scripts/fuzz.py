"""Runs the fuzzers, on seeds that are made of this project's own tests and examples."""

import argparse
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
MAX_BYTES = 1 << 16

# Descriptions with a schedule, whose lower levels have one kernel of each kind.
LOWERED = (
    ("small", "sm_90a", ""),
    ("fp8", "sm_90a", ""),
    ("tensor-memory", "sm_100a", ""),
    ("paged", "gfx942", "queries = 16, keys = 64, groups = 1, slices = 4, mma_rows = 16"),
    ("paged", "apple-m5", "queries = 16, keys = 16, groups = 1, stages = 1, reduce = workspace"),
    ("unscheduled", "vulkan", "queries = 32, keys = 32, groups = 1, stages = 1, mma_rows = 16"),
    ("unscheduled", "vulkan", "queries = 4, keys = 64, groups = 4, naive = true"),
    ("unscheduled", "gfx950", "queries = 128, keys = 64, groups = 1"),
    ("unscheduled", "apple-m1", "queries = 8, keys = 16, groups = 1, stages = 1"),
)


def _compile(path: Path, *options: str) -> bytes:
    return subprocess.check_output([ROOT / "build/bin/fa-compile", path, "-o", "-", *options])


def _descriptions() -> Iterator[bytes]:
    for path in sorted([*ROOT.glob("examples/*.mlir"), *ROOT.glob("test/**/*.mlir")]):
        for part in path.read_bytes().split(b"// -----"):
            yield re.sub(rb"(?m)^\s*(//.*)?\n", b"", part)


def _levels() -> Iterator[bytes]:
    yield from _descriptions()
    for name, target, fields in LOWERED:
        schedule = fields and f"#fa.schedule<{fields}, producer = false, staging = 0>"
        for level in ("algorithm", "tile"):
            options = (f"--target={target}", f"--schedule={schedule}", f"--emit={level}")
            yield _compile(ROOT / f"test/Inputs/{name}.mlir", *options)


def _bundles() -> Iterator[bytes]:
    """Yields manifests, each with one plan, and then the start of a whole file."""
    bundle = _compile(ROOT / "test/Inputs/paged.mlir", "--target=sm_90a")
    manifest = json.loads(bundle[32 : 32 + int.from_bytes(bundle[16:24], "little")])
    for index, code in enumerate(code for module in manifest["modules"] for code in module):
        code.update(offset=index, bytes=1)
    [entry] = manifest["entries"]
    for plan in entry["plans"]:
        one = entry | {"plans": [plan | {"guard": "1"}]}
        yield json.dumps(manifest | {"entries": [one]}).encode()
    yield bundle[:64]


def _arrays() -> Iterator[bytes]:
    for dtype in ("f2", "f4", "i8", "?", "V2"):
        for shape in ((), (0, 3), (2, 3, 4)):
            np.save(file := io.BytesIO(), np.zeros(shape, dtype))
            yield file.getvalue()


def _tunings() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in ROOT.glob("test/Tuning/Inputs/*.json"))


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "bundle": _bundles,
    "compile": _levels,
    "npy": _arrays,
    "syntax": _levels,
    "tuning": _tunings,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SEEDS)}; by default all")
    parser.add_argument("--seconds", type=int, default=300, help="for each fuzzer")
    parser.add_argument("--build", type=Path, default=ROOT / "build-fuzz")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - SEEDS.keys():
        parser.error(f"there is no fuzzer '{unknown.pop()}'")

    failed = []
    for name in arguments.names or SEEDS:
        corpus = arguments.build / "corpus" / name
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(SEEDS[name]()):
            if len(seed) <= MAX_BYTES:
                (corpus / f"seed-{index}").write_bytes(seed)
        subprocess.run(["cmake", "--build", arguments.build, "-t", f"fuzz-{name}"], check=True)
        command = [
            arguments.build / f"bin/fuzz-{name}",
            corpus,
            f"-max_total_time={arguments.seconds}",
            f"-max_len={MAX_BYTES}",
            f"-artifact_prefix={corpus}-",
            "-timeout=120",
        ]
        if subprocess.run(command, env=os.environ | {"FA_PTXAS": ""}, check=False).returncode:
            failed.append(name)
    print(f"faults found by: {', '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
