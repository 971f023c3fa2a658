"""The objects of the C API that a launch needs."""

import ctypes
import dataclasses
import functools
import re
import weakref
from collections.abc import Mapping

from fa_mlir._errors import check_integer
from fa_mlir._library import LazyOptions, check, library
from fa_mlir._view import Gpu


@dataclasses.dataclass(frozen=True)
class Emulator:
    """How a GPU target is emulated when the arrays are on the host.

    Attributes:
        seed: Chooses the order of threads and when asynchronous work lands.
        processors: How many multiprocessors the GPU has. None gives a few.
        allow_global_races: Lets a call go on after a race in global memory. A correct kernel has
            one if its indices name one place twice.
    """

    seed: int = 0
    processors: int | None = None
    allow_global_races: bool = False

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
    create = "faDeviceCreateEmulator"
    if emulator.allow_global_races:
        create = "faDeviceCreateEmulatorAllowingGlobalRaces"
    return Device(create, target.encode(), emulator.seed, emulator.processors or 0)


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
        self.address = self.handle.value  # For the extension module.

    def load_kernels(self) -> None:
        check(library().faExecutableLoadKernels(self.handle))


def renamed(error: ValueError, names: Mapping[str, str]) -> ValueError:
    """Returns an error of the runtime's with Python's names for the arguments of a bundle."""
    names = {"lse": "lse_out", **names}
    error.args = (re.sub(r"'(\w+)'", lambda x: f"'{names.get(x[1], x[1])}'", str(error)),)
    return error
