"""The C headers are C, and the shared libraries are all that a program needs."""

import subprocess
from pathlib import Path

from fa_mlir import _library

ROOT = Path(__file__).resolve().parents[2]


def test_the_example_runs(tmp_path):
    source, program = ROOT / "examples/attention.c", tmp_path / "attention"
    strict = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    link = [_library._find(), f"-Wl,-rpath,{_library._find().parent}"]
    subprocess.check_call(["clang-22", *strict, source, *link, "-o", program])
    assert subprocess.check_output([program], text=True) == "1 1.5 2\n"


def test_the_runtime_half_has_no_llvm():
    runtime = _library._find().with_name("libfa_mlir_runtime.so")
    assert "faExecutableLaunch" in subprocess.check_output(["nm", "-D", runtime], text=True)
    assert "LLVM" not in subprocess.check_output(["ldd", runtime], text=True)
    assert b"LLVM ERROR" not in runtime.read_bytes()
