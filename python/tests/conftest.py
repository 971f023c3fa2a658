import pytest

from devices import Emulated, Hardware


@pytest.fixture(params=["emulator", pytest.param("h100", marks=pytest.mark.gpu)])
def device(request):
    """Runs `sm_90a` kernels on NumPy arrays."""
    return Emulated() if request.param == "emulator" else Hardware()
