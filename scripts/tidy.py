"""Runs clang-tidy on the built sources of lib/, tools/ and unittests/, or on those that are named.

A clean file is remembered under a hash of its command and of every project file that it includes,
so only what has changed is checked again.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
FOLDERS = ("lib", "tools", "unittests")


@functools.cache
def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _read_includes(root: Path) -> dict[Path, list[Path]]:
    """Returns the project's files that the build read for each source, itself included."""
    log = subprocess.check_output(["ninja", "-C", root / "build", "-t", "deps"], text=True)
    includes: dict[Path, list[Path]] = {}
    for record in log.split("\n\n"):
        lines = [line.strip() for line in record.splitlines()[1:]]
        paths = [root / "build" / line for line in lines if not line.startswith("/usr/")]
        paths = [path for path in paths if path.suffix != ".pch"]
        includes |= {path: paths for path in paths if path.suffix == ".cpp"}
    return includes


def check(root: Path, only: Sequence[Path] = ()) -> bool:
    """Returns whether the sources are clean. The build must be up to date."""
    cache = root / ".cache/clang-tidy"
    cache.mkdir(parents=True, exist_ok=True)
    setup = subprocess.check_output([TIDY, "--version"]) + _digest(root / ".clang-tidy")
    includes = _read_includes(root)
    commands = {
        Path(entry["file"]): entry["command"]
        for entry in json.loads((root / "build/compile_commands.json").read_text())
    }
    folders = [path.resolve() for path in only] or [root / name for name in FOLDERS]
    sources = [source for source in commands if any(map(source.is_relative_to, folders))]
    if unbuilt := [str(source) for source in sources if source not in includes]:
        print(f"error: build these first: {' '.join(unbuilt)}")
        return False

    def is_clean(source: Path) -> bool:
        contents = b"".join(map(_digest, includes[source]))
        marker = cache / hashlib.sha256(setup + commands[source].encode() + contents).hexdigest()
        if not marker.exists():
            command = [TIDY, "--quiet", "-p", str(root / "build"), str(source)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            marker.touch()
        return True

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(is_clean, sources)).count(False) == 0


if __name__ == "__main__":
    sys.exit(not check(Path(__file__).resolve().parent.parent, list(map(Path, sys.argv[1:]))))
