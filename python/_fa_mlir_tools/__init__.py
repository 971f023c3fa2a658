"""The commands that pip installs. Each becomes the native program of its name.

They stand outside `fa_mlir`, whose imports take longer than many runs of a tool.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_SITE = Path(__file__).resolve().parent.parent


def _become(name: str) -> NoReturn:
    program = _SITE / "fa_mlir/bin" / name
    # The extra `ptxas` installs NVIDIA's assembler there.
    path = os.pathsep.join([*os.get_exec_path(), str(_SITE / "nvidia/cu13/bin")])
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(program, [str(program), *sys.argv[1:]], os.environ | {"PATH": path})


def fa_compile() -> NoReturn:
    """Runs fa-compile."""
    _become("fa-compile")


def fa_opt() -> NoReturn:
    """Runs fa-opt."""
    _become("fa-opt")


def fa_run() -> NoReturn:
    """Runs fa-run."""
    _become("fa-run")
