"""The launching half of the C API."""

import ctypes
import dataclasses
import functools
import re
import struct
import weakref
from collections.abc import Mapping, Sequence

from fa_mlir._errors import check_integer
from fa_mlir._library import Call, LazyOptions, PlanInfo, check, library
from fa_mlir._view import FP8, Gpu, View

_FA_TYPES = ("bf16", "f16", "f32", "i32", "i64", "ui32", "ui64", FP8, "i1", "i8", "ui8", "i16")
_TYPES = {name: code for code, name in enumerate(_FA_TYPES)}
_MAX_RANK = 6

# An FaArgument of each rank. Packing bytes takes a tenth of the time that filling in ctypes
# structures does, and this is done on every call.
_ARGUMENTS = [
    struct.Struct("PII" + 2 * f"{rank}q{8 * (_MAX_RANK - rank)}x") for rank in range(_MAX_RANK + 1)
]


@dataclasses.dataclass(frozen=True)
class Emulator:
    """How a GPU target is emulated when the arrays are on the host.

    Attributes:
        seed: Chooses the order of threads and when asynchronous work lands.
        processors: How many multiprocessors the GPU has. None gives a few.
    """

    seed: int = 0
    processors: int | None = None

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, 0, 2**64 - 1)
        if self.processors is not None:
            check_integer("processors", self.processors, 1, 2**31 - 1)


class _Owner:
    """Owns an object of the C API."""

    def __init__(self, create: str, destroy: str, *arguments: object) -> None:
        self.handle = ctypes.c_void_p()
        check(getattr(library(), create)(*arguments, self.handle))
        # At exit a framework may already have shut the GPU's driver down.
        weakref.finalize(self, getattr(library(), destroy), self.handle).atexit = False


class Device(_Owner):
    def __init__(self, create: str, *arguments: object) -> None:
        super().__init__(create, "faDeviceDestroy", *arguments)
        self.target: str = library().faDeviceGetTarget(self.handle).decode()


@functools.cache
def gpu_device(gpu: Gpu) -> Device:
    return Device(f"faDeviceCreate{gpu.runtime}", gpu.ordinal)


@functools.cache
def vulkan_device() -> Device:
    return Device("faDeviceCreateVulkan", 0)


def host_device() -> Device:
    return Device("faDeviceCreateHost")


def emulated_device(target: str, emulator: Emulator) -> Device:
    processors = emulator.processors or 0
    return Device("faDeviceCreateEmulator", target.encode(), emulator.seed, processors)


class Bundle(_Owner):
    def __init__(self, create: str, *arguments: object) -> None:
        super().__init__(create, "faBundleDestroy", *arguments)
        # A lazy bundle's executables call back into these.
        self._arguments = [x for x in arguments if isinstance(x, LazyOptions)]


def read_bundle(contents: bytes) -> Bundle:
    return Bundle("faBundleCreate", contents, len(contents))


class Executable(_Owner):
    """The only entry of a bundle, on one device."""

    def __init__(self, bundle: Bundle, device: Device) -> None:
        super().__init__(
            "faExecutableCreate", "faExecutableDestroy", bundle.handle, None, device.handle
        )
        self._bundle = bundle

    def load_kernels(self) -> None:
        check(library().faExecutableLoadKernels(self.handle))

    def select(self, call: Call) -> PlanInfo:
        plan = PlanInfo()
        check(library().faExecutableSelectPlan(self.handle, call, plan))
        return plan

    def launch(self, call: Call) -> PlanInfo:
        plan = PlanInfo()
        check(library().faExecutableLaunch(self.handle, call, plan))
        return plan


def renamed(error: ValueError, names: Mapping[str, str]) -> ValueError:
    """Returns an error of the runtime's with Python's names for the arguments of a bundle."""
    names = {"lse": "lse_out", **names}
    error.args = (re.sub(r"'(\w+)'", lambda x: f"'{names.get(x[1], x[1])}'", str(error)),)
    return error


def scalar(value: float) -> View:
    """Returns an int as an i32 argument, and a float as an f32."""
    if isinstance(value, int):
        integer = ctypes.c_int32(value)
        return View(ctypes.addressof(integer), "i32", (), (), None, integer)
    real = ctypes.c_float(value)
    return View(ctypes.addressof(real), "f32", (), (), None, real)


def scalar_value(view: View) -> float:
    assert isinstance(view.owner, ctypes.c_int32 | ctypes.c_float)
    return view.owner.value


def is_scalar(view: View) -> bool:
    return isinstance(view.owner, ctypes.c_int32 | ctypes.c_float)


def pack_argument(view: View) -> bytes:
    """Returns an FaArgument."""
    address, dtype, shape, strides, _, _ = view
    return _ARGUMENTS[len(shape)].pack(address, _TYPES[dtype], len(shape), *shape, *strides)


def make_call(views: Sequence[View], stream: int, max_processors: int) -> Call:
    """Returns an FaCall with no workspace, which is valid while `views` live."""
    call = Call(b"".join(map(pack_argument, views)), len(views), None, 0, stream, max_processors)
    call.views = views
    return call
