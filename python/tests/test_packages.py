"""Builds the project again as its users do, and uses the result outside the checkout."""

import os
import re
import shutil
import signal
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MANUAL = ROOT / "docs/using/wheel.md"
WHEEL_ENV = ROOT / "build-wheel/env"
FROM_DIST = pytest.param("from_dist", marks=pytest.mark.manylinux)
CHECK = ("--check", "--batch=1", "--q-len=40")
OURS = ("PYTHONPATH", "FA_MLIR_LIBRARY", "CMAKE_CXX_COMPILER_LAUNCHER")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packages")]


def run(*command, cwd, status=0, **variables):
    """Returns what the command prints, or its errors if it is to fail."""
    environment = {name: value for name, value in os.environ.items() if name not in OURS}
    environment |= {"PIP_CACHE_DIR": str(cwd / "pip"), "FA_MLIR_CACHE": str(cwd / "kernels")}
    environment |= variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stderr if status else done.stdout


def install(requirement, folder):
    """Returns the Python of a new environment that has only `requirement`."""
    venv.create(folder / "env", with_pip=True)
    python = folder / "env/bin/python"
    run(python, "-m", "pip", "install", requirement, cwd=folder)
    return python


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """Installs the last commit. pip keeps the wheel that it builds for a commit's hash."""
    folder = tmp_path_factory.mktemp("git")
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD", cwd=folder).strip()
    return install(f"git+{ROOT.as_uri()}@{commit}", folder), folder


@pytest.fixture(scope="module")
def from_wheel(from_git, tmp_path_factory):
    [built] = (from_git[1] / "pip").rglob("fa_mlir-*.whl")
    assert "-cp311-abi3-" in built.name
    folder = tmp_path_factory.mktemp("wheel")
    return install(shutil.copy(built, folder), folder), folder


@pytest.fixture(scope="module")
def manylinux_wheel():
    built = list(ROOT.glob("dist/fa_mlir-*.whl"))
    assert len(built) == 1, "run `make wheel` first"
    return built[0]


@pytest.fixture(scope="module")
def from_dist(manylinux_wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manylinux wheel")
    return install(manylinux_wheel, folder), folder


@pytest.fixture(params=["from_wheel", FROM_DIST])
def python(request, tmp_path):
    """Returns the Python that has the wheel, and leaves the examples in `tmp_path`."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return request.getfixturevalue(request.param)[0]


def find(python, option):
    return Path(run(python, "-m", "fa_mlir", option, cwd=python.parent).rstrip("\n"))


@pytest.mark.parametrize("way", ["from_git", "from_wheel", FROM_DIST])
def test_the_readme_in_a_clean_environment(request, way):
    python, folder = request.getfixturevalue(way)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    checked = """
from fa_mlir import testing
for target in ("cpu", "sm_90a", "gfx950"):
    inputs = np.random.randn(3, 1, 100, 2, 64).astype(np.float16)
    out = fa_mlir.attention(*inputs, mask=masks.causal(), target=target)
    testing.assert_accurate(out, *inputs, mask=masks.causal())
print(open("/proc/self/maps").read())
"""
    maps = run(python, "-c", code + checked, cwd=folder)
    assert f"{folder}/env/" in next(line for line in maps.splitlines() if "libfa_mlir" in line)
    assert not re.search(f"libLLVM|libMLIR|{re.escape(str(ROOT))}/", maps)


@pytest.mark.parametrize(
    ("way", "example", "expected"),
    [
        ("from_wheel", "pytorch.py", "decode agrees with PyTorch"),
        ("from_wheel", "onnx_model.py", "agrees with ONNX's reference"),
        ("from_wheel", "chat.py", "Paris"),
        # Its hidden libstdc++ meets PyTorch's.
        pytest.param(
            "from_dist", "pytorch.py", "decode agrees with PyTorch", marks=pytest.mark.manylinux
        ),
    ],
)
def test_examples_on_the_installed_package(request, way, example, expected):
    """PyTorch is too large to install again, so it is borrowed from this environment."""
    python, folder = request.getfixturevalue(way)
    code = f"""
import runpy, sys, fa_mlir
assert fa_mlir.__file__.startswith({str(folder)!r})
sys.path += {site.getsitepackages()!r}
runpy.run_path({shutil.copy(ROOT / "examples" / example, folder)!r})
"""
    assert expected in run(python, "-c", code, cwd=folder)


def test_the_manual_of_the_wheel(python, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.S))
    path = f"{python.parent}:{os.defpath}"
    output = run("bash", "-ec", script, cwd=tmp_path, PATH=path)
    assert "check passed" in output
    assert output.count("1.000 1.500 2.000\n") == 2
    lowered = (tmp_path / "lowered.mlir").read_text()
    assert "faRunEmbedded" in lowered
    assert "tensor<" not in lowered


def test_the_tools_compile_and_run_for_every_target(python, tmp_path):
    source = "examples/causal.mlir"
    targets = run(python, "-c", "import fa_mlir; print(*fa_mlir.targets())", cwd=tmp_path).split()
    assert len(targets) >= 8
    for target in targets:
        run(python.with_name("fa-compile"), source, f"--target={target}", "-o=k.fab", cwd=tmp_path)
        options = [f"--reference={source}", *CHECK]
        options += [] if target in ("cpu", "vulkan") else ["--emulate"]
        output = run(python.with_name("fa-run"), "k.fab", *options, cwd=tmp_path)
        assert f"for {target} on" in output
        assert "check passed" in output


@pytest.mark.parametrize(
    "command", [["fa-opt"], ["fa-compile", "--target=cpu", "--report"], ["fa-run", "--target=cpu"]]
)
def test_a_tool_reports_bad_input(python, tmp_path, command):
    (tmp_path / "bad input.mlir").write_text("fa.nothing")
    tool, *options = command
    errors = run(python.with_name(tool), "bad input.mlir", *options, cwd=tmp_path, status=1)
    assert "bad input.mlir:1:1: error: custom op 'fa.nothing' is unknown" in errors


def test_a_command_finds_the_ptxas_of_nvidias_wheel(python, tmp_path):
    nvidia = find(python, "--libdir").with_name("nvidia")
    ptxas = nvidia / "cu13/bin/ptxas"
    ptxas.parent.mkdir(parents=True)
    ptxas.write_text("#!/bin/sh\necho the ptxas of the wheel >&2\nexit 1\n")
    ptxas.chmod(0o755)
    command = ("env", "-i", "PATH=/nowhere", python.with_name("fa-compile"), "examples/causal.mlir")
    try:
        errors = run(*command, "--target=sm_90a", "-o=k.fab", cwd=tmp_path, status=1)
    finally:
        shutil.rmtree(nvidia)
    assert "the ptxas of the wheel" in errors


def test_a_closed_pipe_ends_a_command_quietly(python):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([python.with_name("fa-opt"), "--help"], stdout=writer)
    os.close(writer)
    assert done.returncode == -signal.SIGPIPE


def test_the_wheel_hides_one_copy_of_llvm(python, tmp_path):
    package = find(python, "--libdir")
    binaries = [*package.glob("*.so"), *find(python, "--bindir").iterdir()]
    assert len(binaries) == 6
    assert [path.name for path in binaries if path.stat().st_size > 10**6] == ["libfa_mlir.so"]
    assert not re.search("libLLVM|libMLIR|not found", run("ldd", *binaries, cwd=tmp_path))
    for library in package.glob("lib*.so"):
        names = run("nm", "--dynamic", "--defined-only", "--just-symbols", library, cwd=tmp_path)
        assert re.fullmatch(r"(fa[A-Z]\w+\n)+", names)


def test_a_c_program_compiles_with_the_wheel(python, tmp_path):
    include, lib = find(python, "--includedir"), find(python, "--libdir")
    link = [f"-L{lib}", f"-Wl,-rpath,{lib}", "-lfa_mlir"]
    run("cc", "examples/attention.c", f"-I{include}", *link, "-o", "attention", cwd=tmp_path)
    assert run("./attention", cwd=tmp_path) == "1 1.5 2\n"


def test_cmake_says_that_the_wheel_has_no_cxx_api(python, tmp_path):
    lists = "project(host NONE)\nfind_package(FA REQUIRED COMPONENTS compiler)\n"
    (tmp_path / "CMakeLists.txt").write_text(lists)
    errors = run("cmake", ".", f"-DFA_DIR={find(python, '--cmakedir')}", cwd=tmp_path, status=1)
    assert "build fa-mlir against your MLIR 22" in " ".join(errors.split())


def test_a_checkout_names_no_folders(tmp_path):
    command = (sys.executable, "-m", "fa_mlir", "--libdir")
    errors = run(*command, cwd=tmp_path, status=2, PYTHONPATH=str(ROOT / "python"))
    assert "is not from a wheel" in errors


@pytest.mark.manylinux
def test_auditwheel_finds_the_glibc_of_the_manual(manylinux_wheel, tmp_path):
    [minor] = re.findall(r"\*\*glibc 2\.(\d+)\*\*", MANUAL.read_text())
    tag = f"manylinux_2_{minor}_x86_64"
    assert tag in manylinux_wheel.name
    verdict = run(WHEEL_ENV / "bin/auditwheel", "show", manylinux_wheel, cwd=tmp_path)
    assert f'consistent with the following platform tag: "{tag}"' in " ".join(verdict.split())


@pytest.mark.manylinux
@pytest.mark.parametrize("options", [["--target=cpu"], ["--target=gfx942", "--emulate"]])
def test_fa_run_on_the_oldest_glibc(from_dist, options):
    """It is started by the loader of the sysroot that it was linked with."""
    python, folder = from_dist
    [glibc] = WHEEL_ENV.glob("*/sysroot/lib64")
    [libgcc] = WHEEL_ENV.glob("lib/gcc/*/*")
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{libgcc}"]
    command = [*loader, find(python, "--bindir") / "fa-run", ROOT / "examples/causal.mlir"]
    assert "check passed" in run(*command, *options, *CHECK, cwd=folder)


def test_add_subdirectory(tmp_path):
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    names = "MLIR_DIR|CMAKE_(?:C|CXX)_COMPILER|CMAKE_EXE_LINKER_FLAGS"
    options = [f"-D{line}" for line in re.findall(rf"^(?:{names}):.*", cache, re.M)]
    host = ROOT / "examples/mlir-project"
    run("cmake", "-GNinja", host, f"-DFA_SOURCE={ROOT}", *options, cwd=tmp_path)
    run("cmake", "--build", ".", "--parallel", str(len(os.sched_getaffinity(0))), cwd=tmp_path)
    (tmp_path / "lowered.mlir").write_text(run("./host", "sm_90a", cwd=tmp_path))
    check = ["--target=sm_90a", "--emulate", "--check", "--batch=1", "--q-len=40"]
    reference = f"--reference={ROOT}/test/Package/Inputs/causal.mlir"
    output = run(ROOT / "build/bin/fa-run", "lowered.mlir", *check, reference, cwd=tmp_path)
    assert "check passed" in output
