"""What the package raises besides Python's own exceptions."""

import inspect
import warnings


class CompileError(ValueError):
    """The compiler rejected a description or a schedule, or a function is too large for it."""


class DeviceError(RuntimeError):
    """The GPU's driver failed, or the emulator caught a kernel breaking a rule."""


class PerformanceWarning(UserWarning):
    """A call ran on a slower plan than better-placed arrays would get, or on one that spills."""


def warn_of_performance(message: str) -> None:
    """Warns at the line that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PerformanceWarning, stacklevel=level)
