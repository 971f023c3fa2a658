"""The compiling half of the C API."""

import ctypes
import functools
import itertools
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fa_mlir import _cache
from fa_mlir._errors import CompileError
from fa_mlir._library import CompileOptions, LazyOptions, LoadPlan, StorePlan, check, library
from fa_mlir._runtime import Bundle

LEVELS = ("algorithm", "tile", "threads", "llvm", "asm")
_EMITS = ("bundle", *LEVELS)  # By FaEmit.

# Where nvidia-cuda-nvcc and nvidia-cuda-nvcc-cu12 put the assembler.
_WHEELS = ("nvidia/cu13/bin", "nvidia/cuda_nvcc/bin")
_TOOLKIT = "/usr/local/cuda/bin"
_FIRST_WITH_PTX_86 = (12, 7)


class Compilation(NamedTuple):
    output: bytes
    report: str


@functools.cache
def targets() -> tuple[str, ...]:
    """Returns the names that `target` may have."""
    names = map(library().faGetTargetName, itertools.count())
    return tuple(name.decode() for name in itertools.takewhile(bool, names))


@functools.cache
def _is_too_old(ptxas: str, _identity: object) -> bool:
    try:
        answer = subprocess.run([ptxas, "--version"], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return False  # The compiler will say what is wrong with it.
    release = re.search(rb"release (\d+)\.(\d+)", answer.stdout)
    return release is not None and tuple(map(int, release.groups())) < _FIRST_WITH_PTX_86


def find_ptxas() -> str:
    """Searches as the compiler would, and then in NVIDIA's wheels."""
    if "FA_PTXAS" in os.environ:
        return os.environ["FA_PTXAS"]
    home = [f"{root}/bin"] if (root := os.getenv("CUDA_HOME")) else []
    folders = [*home, *filter(None, os.get_exec_path()), _TOOLKIT]
    folders += [str(Path(root, suffix)) for suffix in _WHEELS for root in sys.path]
    found = filter(None, (shutil.which("ptxas", path=folder) for folder in folders))
    return next((path for path in found if not _is_too_old(path, _cache.identify(path))), "")


def read_tuning(path: str | os.PathLike[str]) -> str:
    """Returns the text of a tuning file, which must not change between one plan and the next."""
    text = Path(path).read_text("utf-8-sig", errors="replace").lstrip()
    if not text.startswith("{") or "\0" in text:
        raise ValueError(f"{os.fspath(path)} is not a tuning file")
    return text


_read_tuning_once = functools.cache(read_tuning)


def default_tuning() -> str:
    path = os.getenv("FA_MLIR_TUNING")
    return _read_tuning_once(path) if path else ""


class Job(NamedTuple):
    """With the library, everything that decides the compiler's output."""

    source: str
    target: str
    schedule: str
    ptxas: str
    tuning: str
    """The text of a tuning file."""
    emit: str

    @classmethod
    def of(
        cls, source: str, target: str, schedule: str | None, emit: str, tuning: str = ""
    ) -> "Job":
        ptxas = find_ptxas() if target.startswith("sm_") else ""
        # It may be the whole text of a file.
        schedule = (schedule or "").removeprefix("\N{BYTE ORDER MARK}").strip()
        return cls(source, target, schedule, ptxas, tuning, emit)

    @property
    def options(self) -> CompileOptions:
        return CompileOptions(
            self.target.encode(),
            self.schedule.encode(),
            os.fsencode(self.ptxas),
            self.tuning.encode(),
            _EMITS.index(self.emit),
        )

    def key(self, plan: int | None = None) -> str:
        ptxas = self.ptxas and _cache.identify(self.ptxas)
        return _cache.make_key(library().identity, *self._replace(ptxas=ptxas), plan)


def compile_lazily(source: str, target: str, schedule: str | None, tuning: str) -> Bundle:
    """Returns a bundle that compiles each plan at its first launch, unless that is on disk."""
    job = Job.of(source, target, schedule, "bundle", tuning)
    options = LazyOptions(job.options)
    if cache := _cache.from_environment():

        def load(plan: int, receive: Callable[[int, bytes, int], None], receiver: int) -> None:
            if contents := cache.load(job.key(plan)):
                receive(receiver, contents, len(contents))

        def store(plan: int, address: int, size: int) -> None:
            cache.store(job.key(plan), ctypes.string_at(address, size))

        options.load, options.store = LoadPlan(load), StorePlan(store)
    return Bundle("faInternalBundleCreateLazy", source.encode(), options)


def compile_text(
    source: str, target: str, schedule: str | None, emit: str, tuning: str = ""
) -> Compilation:
    """Compiles MLIR text to a bundle, or to the text of one of `LEVELS`."""
    job = Job.of(source, target, schedule, emit, tuning)
    cache, key = _cache.from_environment(), job.key()
    contents = cache.load(key) if cache else None
    if contents is None:
        contents = b"\0".join(_compile(job))
        if cache:
            cache.store(key, contents)
    diagnostics, report, output = contents.split(b"\0", 2)
    if diagnostics:
        warnings.warn(diagnostics.decode(), stacklevel=1)
    return Compilation(output, report.decode())


def guess_target(name: object) -> str | None:
    """Returns the target that the compiler suggests for a name that it does not know."""
    if isinstance(name, str) and name.isprintable():
        try:
            _compile(Job.of("module {}", name, None, "algorithm"))
        except CompileError as error:
            if found := re.search(r"'; use (\S+)$", str(error), re.MULTILINE):
                return found[1]
    return None


def _compile(job: Job) -> tuple[bytes, bytes, bytes]:
    """Returns the diagnostics, the report and the output."""
    api = library()
    handle, size = ctypes.c_void_p(), ctypes.c_size_t()
    check(api.faCompile(job.source.encode(), job.options, handle))
    try:
        address = api.faCompilationGetOutput(handle, size)
        output = ctypes.string_at(address, size.value)
        return api.faCompilationGetDiagnostics(handle), api.faCompilationGetReport(handle), output
    finally:
        api.faCompilationDestroy(handle)
