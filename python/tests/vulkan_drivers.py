"""Runs the target `vulkan` on lavapipe, Mesa's driver for CPUs, under the validation layer.

    with LAVAPIPE[4].use():
        fa_mlir.attention(q, k, v, target="vulkan")

Debian's packages predate cooperative matrices. Those of conda-forge, which have them, come with
`scripts/setup.sh --full`, so tests that need them are slow ones.
"""

import contextlib
import ctypes
import dataclasses
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

CONDA, DEBIAN = Path(__file__).resolve().parents[2] / ".venv/vulkan", Path("/usr")

# conda-forge's layer needs a newer libstdc++ than Debian's. A process keeps the first that it
# loads, so conftest.py imports this module before NumPy.
if CONDA.exists():
    ctypes.CDLL(CONDA / "lib/libstdc++.so.6")
    # Likewise both drivers need libxcb, and only the newer copy serves both.
    ctypes.CDLL(CONDA / "lib/libvulkan_lvp.so")

_MESSAGE = re.compile(r"Validation (Error|Warning|Performance)|VUID-|SYNC-HAZARD")


class ValidationError(AssertionError):
    pass


def _require(prefix):
    if not prefix.exists():
        pytest.skip("needs conda-forge's Vulkan packages; run `scripts/setup.sh --full`")
    return prefix


def spirv_tool(name, *, matrices=False):
    """Returns the path of one of SPIRV-Tools. Only with `matrices` must it know them, and bf16."""
    return (_require(CONDA) if matrices or CONDA.exists() else DEBIAN) / "bin" / name


def validate(module, *, matrices=False):
    """Holds a SPIR-V binary to Vulkan's rules."""
    tool = spirv_tool("spirv-val", matrices=matrices)
    command = [tool, "--target-env", "vulkan1.3", "--scalar-block-layout", "-"]
    result = subprocess.run(command, input=module, capture_output=True, check=False)
    if result.returncode:
        raise ValidationError(result.stderr.decode())


@contextlib.contextmanager
def _forbid_messages():
    """Watches the descriptor of the standard output, which child processes inherit."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        saved = os.dup(1)
        os.dup2(log.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(saved, 1)
            os.close(saved)
            log.seek(0)
            text = log.read()
            if _MESSAGE.search(text):
                raise ValidationError(text)
            sys.stdout.write(text)


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="fa-vulkan-")


@functools.cache
def _make_manifests(prefix, subgroup_size):
    """Returns a folder with `driver.json`, and with the layer's manifest in `layers`."""
    folder = Path(tempfile.mkdtemp(dir=_scratch().name))
    (source,) = prefix.glob("share/vulkan/icd.d/lvp_icd*.json")
    driver = json.loads(source.read_text())
    # lavapipe keeps its vector width in a global, so another width needs another copy of it.
    if subgroup_size != 8:
        driver["ICD"]["library_path"] = shutil.copy(driver["ICD"]["library_path"], folder)
    (folder / "driver.json").write_text(json.dumps(driver))

    source = prefix / "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
    layer = json.loads(source.read_text())
    if prefix == CONDA:
        layer["layer"]["library_path"] = str(CONDA / "lib" / layer["layer"]["library_path"])
    (folder / "layers").mkdir()
    (folder / "layers" / source.name).write_text(json.dumps(layer))
    return folder


@dataclasses.dataclass(frozen=True)
class Lavapipe:
    prefix: Path
    subgroup_size: int = 8
    matrices: bool = False
    sealed: bool = False

    def __str__(self):
        origin = "conda" if self.prefix == CONDA else "debian"
        return f"{origin}-{self.subgroup_size}{'-matrices' * self.matrices}"

    @property
    def matrix_size(self):
        return 8 * self.matrices

    def _variables(self):
        folder = _make_manifests(_require(self.prefix), self.subgroup_size)
        variables = {
            "FA_VULKAN_DEVICE": "llvmpipe",
            "FA_VULKAN_MATRICES": "sealed" if self.sealed else str(int(self.matrices)),
            "LP_NATIVE_VECTOR_WIDTH": str(32 * self.subgroup_size),
            # The thread that writes Mesa's cache reads the environment, while tests change it.
            "MESA_SHADER_CACHE_DISABLE": "true",
            "VK_DRIVER_FILES": str(folder / "driver.json"),
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_LAYER_PATH": str(folder / "layers"),
            "VK_LAYER_SETTINGS_PATH": str(Path(__file__).with_name("vk_layer_settings.txt")),
        }
        if self.prefix == DEBIAN:
            synchronization = "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"
            return variables | {"VK_LAYER_ENABLES": synchronization}
        return variables | {
            "LD_PRELOAD": str(CONDA / "lib/libstdc++.so.6"),
            "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        }

    @contextlib.contextmanager
    def environment(self):
        """Gives this driver to new devices and processes, and fails on any validation message."""
        with mock.patch.dict(os.environ, self._variables()), _forbid_messages():
            if self.prefix == CONDA:
                os.environ.pop("VK_LAYER_ENABLES", None)
            yield

    @contextlib.contextmanager
    def use(self):
        """Like `environment`, and also makes this the device of `target="vulkan"`."""
        with (
            self.environment(),
            mock.patch("fa_mlir._runtime.vulkan_device", return_value=_open(self)),
        ):
            yield

    def for_long_loops(self):
        """Like `use`, but never Debian's, which ends a kernel's loops after 65,535 trips."""
        return dataclasses.replace(self, prefix=CONDA).use()

    def run(self, *command):
        """Runs a tool such as fa-run, and returns the completed process with its output."""
        with self.environment():
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            os.write(1, result.stdout.encode())
        return result


@dataclasses.dataclass(frozen=True)
class Gpu:
    """The machine's first device, with no validation layer."""

    matrices: bool

    @property
    def matrix_size(self):
        return 16 * self.matrices

    def __str__(self):
        return f"gpu{'-matrices' * self.matrices}"

    @contextlib.contextmanager
    def use(self):
        with mock.patch.dict(os.environ, FA_VULKAN_MATRICES=str(int(self.matrices))):
            device = _open(self)
        with mock.patch("fa_mlir._runtime.vulkan_device", return_value=device):
            yield

    for_long_loops = use


@functools.cache
def _open(_driver):
    from fa_mlir._runtime import Device  # This loads libstdc++.

    # Plans then are the same on any machine.
    with mock.patch.dict(os.environ, FA_VULKAN_PROCESSORS="2"):
        return Device("faDeviceCreateVulkan", 0)


LAVAPIPE = {size: Lavapipe(DEBIAN, size) for size in (4, 8, 16)}
"""By the size of their subgroups."""

WITH_MATRICES, WITHOUT_MATRICES = Lavapipe(CONDA, matrices=True), Lavapipe(CONDA)
"""One driver in both forms. Its matrices are 8x8x8 and f16, and need subgroups of 8."""

GPU_FORMS = Gpu(matrices=True), Gpu(matrices=False)

DRIVERS = [
    pytest.param(driver, id=str(driver), marks=pytest.mark.slow if driver.prefix == CONDA else ())
    for driver in (*LAVAPIPE.values(), WITH_MATRICES, WITHOUT_MATRICES)
]
