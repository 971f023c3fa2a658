"""The compiling half of the C API."""

import ctypes
import functools
import itertools
import os
import re
import shutil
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
_WHEEL_PTXAS = ("nvidia/cu13/bin/ptxas", "nvidia/cuda_nvcc/bin/ptxas")


class Compilation(NamedTuple):
    output: bytes
    report: str


@functools.cache
def targets() -> tuple[str, ...]:
    """Returns the names that `target` may have."""
    names = map(library().faGetTargetName, itertools.count())
    return tuple(name.decode() for name in itertools.takewhile(bool, names))


def _toolkit_ptxas() -> str | None:
    """Searches as the compiler would."""
    home = [f"{root}/bin"] if (root := os.getenv("CUDA_HOME")) else []
    search = os.pathsep.join([*home, *os.get_exec_path(), "/usr/local/cuda/bin"])
    return shutil.which("ptxas", path=search)


def wheel_ptxas() -> str | None:
    """Returns the ptxas of NVIDIA's wheel, unless the compiler's own search settles it."""
    if "FA_PTXAS" in os.environ or _toolkit_ptxas():
        return None
    paths = (Path(root, suffix) for suffix in _WHEEL_PTXAS for root in sys.path)
    return next((str(path) for path in paths if path.is_file()), None)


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
        ptxas = None
        if target.startswith("sm_"):
            ptxas = os.getenv("FA_PTXAS", _toolkit_ptxas()) or wheel_ptxas()
        # It may be the whole text of a file.
        schedule = (schedule or "").removeprefix("\N{BYTE ORDER MARK}").strip()
        return cls(source, target, schedule, ptxas or "", tuning, emit)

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
