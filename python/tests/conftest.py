import contextlib
import gc
import os

import pytest

from vulkan_drivers import GPU_FORMS, LAVAPIPE, WITH_MATRICES  # It must come before NumPy.

# isort: split
from devices import AMD, APPLE, BLACKWELL, HOPPER, NAIVE, TILED, Cpu, Emulated, Hardware, OnVulkan
from fa_mlir._program import get_program

# Tests exercise the compiler, and leave the user's cache alone.
os.environ["FA_MLIR_CACHE"] = ""

LAVAPIPES = {f"vulkan-{each}": OnVulkan(each) for each in (*LAVAPIPE.values(), WITH_MATRICES)}
GPUS = {"gpu": Hardware()} | {f"vulkan-{each}": OnVulkan(each) for each in GPU_FORMS}
OTHERS = (BLACKWELL, *AMD, *APPLE, *LAVAPIPES)
BACKENDS = {
    "cpu": Cpu(),
    "tiled": Emulated(TILED),
    "naive": Emulated(NAIVE),
    HOPPER: Emulated(),
    BLACKWELL: Emulated(target=BLACKWELL),
    **{target: Emulated(target=target) for target in (*AMD, *APPLE)},
    **LAVAPIPES,
    **GPUS,
}


def pytest_addoption(parser):
    parser.addoption(
        "--seeds", default="0:4", help="FIRST:END, the seeds of the random cases on each device"
    )


@pytest.fixture(autouse=True)
def _bound_programs():
    """A process keeps each program that it has run, and those of the full suite take gigabytes."""
    if get_program.cache_info().currsize > 200:
        get_program.cache_clear()
        gc.collect()


def _each(*names, slow=()):
    marks = dict.fromkeys(GPUS, pytest.mark.gpu) | dict.fromkeys(slow, pytest.mark.slow)
    # A worker that has all of a back end's tests compiles each kernel only once.
    return [
        pytest.param(name, marks=[pytest.mark.xdist_group(name), *filter(None, [marks.get(name)])])
        for name in names
    ]


def _only(targets, device):
    if device.target not in targets:
        pytest.skip(f"the GPU is not {' or '.join(targets)}")
    return device


def _using(device):
    with device.driver.use() if isinstance(device, OnVulkan) else contextlib.nullcontext():
        yield device


@pytest.fixture(params=_each(HOPPER, *OTHERS, *GPUS, slow=OTHERS))
def device(request):
    """Runs GPU kernels on NumPy arrays. For all but Hopper, the quick run has the target's file."""
    yield from _using(BACKENDS[request.param])


@pytest.fixture(params=_each("cpu", HOPPER, *OTHERS, *GPUS, slow=OTHERS))
def any_target(request):
    """Each `device`, and `cpu`."""
    yield from _using(BACKENDS[request.param])


@pytest.fixture(params=_each(HOPPER, "gpu"))
def hopper(request):
    return _only([HOPPER], BACKENDS[request.param])


@pytest.fixture(params=_each(HOPPER, BLACKWELL, *AMD, "gpu", slow=AMD[1:]))
def relaying(request):
    """Each device whose blocks may wait for each other."""
    return BACKENDS[request.param]


@pytest.fixture(params=_each(BLACKWELL, "gpu"))
def blackwell(request):
    return _only([BLACKWELL], BACKENDS[request.param])


@pytest.fixture(params=_each(*AMD, "gpu"))
def amd(request):
    return _only(AMD, BACKENDS[request.param])


@pytest.fixture(params=_each(*APPLE))
def apple(request):
    return BACKENDS[request.param]


@pytest.fixture(params=_each(*BACKENDS, slow=[HOPPER, *OTHERS]))
def backend(request):
    """Runs a description in each way. The quick run forces schedules, which compiles less."""
    yield from _using(BACKENDS[request.param])
