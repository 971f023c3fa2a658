"""Finds libfa_mlir.so and declares its C API (include/fa-c)."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from fa_mlir import _cache
from fa_mlir._errors import CompileError, DeviceError

_FILE_NAME = "libfa_mlir.so"
PACKAGE = Path(__file__).resolve().parent
# Where a wheel and a checkout have what is built.
FOLDERS = (PACKAGE, PACKAGE.parent.parent / "build/lib")


class CompileOptions(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("schedule", c_char_p),
        ("ptxas", c_char_p),
        ("tuning", c_char_p),
        ("emit", c_uint32),
    )


# These are declared in lib/CAPI/Compiler.cpp.
Receiver = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_size_t)
LoadPlan = ctypes.CFUNCTYPE(None, c_size_t, Receiver, c_void_p)
StorePlan = ctypes.CFUNCTYPE(None, c_size_t, c_void_p, c_size_t)


class LazyOptions(ctypes.Structure):
    _fields_ = (("compile", CompileOptions), ("load", LoadPlan), ("store", StorePlan))


# And these in lib/CAPI/Tuner.cpp.
Report = ctypes.CFUNCTYPE(ctypes.c_bool, c_char_p)


class TuneOptions(ctypes.Structure):
    _fields_ = (
        ("compile", CompileOptions),
        ("shapes", POINTER(c_char_p)),
        ("path", c_char_p),
        ("budget", c_uint32),
        ("jobs", c_uint32),
        ("report", Report),
    )


_Status = c_int
_Created = POINTER(c_void_p)

# Each function's result, then its parameters.
_SIGNATURES = {
    "faGetLastError": (c_char_p, ()),
    "faGetTargetName": (c_char_p, (c_size_t,)),
    "faCompile": (_Status, (c_char_p, POINTER(CompileOptions), _Created)),
    "faCompilationDestroy": (None, (c_void_p,)),
    "faCompilationGetOutput": (c_void_p, (c_void_p, POINTER(c_size_t))),
    "faCompilationGetReport": (c_char_p, (c_void_p,)),
    "faCompilationGetDiagnostics": (c_char_p, (c_void_p,)),
    "faBundleCreate": (_Status, (c_char_p, c_size_t, _Created)),
    "faInternalBundleCreateLazy": (_Status, (c_char_p, POINTER(LazyOptions), _Created)),
    "faInternalTune": (_Status, (c_char_p, POINTER(TuneOptions))),
    "faBundleDestroy": (None, (c_void_p,)),
    "faDeviceCreateCUDA": (_Status, (c_int, _Created)),
    "faDeviceCreateHIP": (_Status, (c_int, _Created)),
    "faDeviceCreateVulkan": (_Status, (c_int, _Created)),
    "faInternalDeviceCreateMetal": (
        _Status,
        (c_char_p, c_char_p, c_uint32, c_void_p, c_void_p, _Created),
    ),
    "faDeviceCreateHost": (_Status, (_Created,)),
    "faDeviceCreateEmulator": (_Status, (c_char_p, c_uint64, c_uint32, _Created)),
    "faDeviceCreateEmulatorAllowingGlobalRaces": (
        _Status,
        (c_char_p, c_uint64, c_uint32, _Created),
    ),
    "faDeviceDestroy": (None, (c_void_p,)),
    "faDeviceGetTarget": (c_char_p, (c_void_p,)),
    "faExecutableCreate": (_Status, (c_void_p, c_char_p, c_void_p, _Created)),
    "faExecutableDestroy": (None, (c_void_p,)),
    "faExecutableLoadKernels": (_Status, (c_void_p,)),
    "faExecutableSelectPlan": (_Status, (c_void_p, c_void_p, c_void_p)),
    "faExecutableLaunch": (_Status, (c_void_p, c_void_p, c_void_p)),
}

# By FaStatus.
_EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,
    2: NotImplementedError,
    3: ValueError,
    4: DeviceError,
    5: CompileError,
}


def _find() -> Path:
    if named := os.environ.get("FA_MLIR_LIBRARY"):
        candidates = [Path(named).absolute()]
    else:
        candidates = [folder / _FILE_NAME for folder in FOLDERS]
    for path in candidates:
        if path.is_file():
            return path
    raise ImportError(
        f"found no library at {' or '.join(map(str, candidates))}; "
        f"run `make build`, or set FA_MLIR_LIBRARY to the path of {_FILE_NAME}"
    )


class Library(ctypes.CDLL):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        # Taken now, as an upgrade may replace the file while the process runs.
        self.path, self.identity = path, _cache.identify(path)


@functools.cache
def library() -> Library:
    """Returns the library, which is loaded on first use."""
    loaded = Library(_find())
    for name, (result, parameters) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, parameters
    return loaded


def last_error(status: int) -> Exception:
    """Returns the exception that goes with an FaStatus other than success."""
    return _EXCEPTIONS[status](library().faGetLastError().decode(errors="replace"))


def check(status: int) -> None:
    if status:
        raise last_error(status)
