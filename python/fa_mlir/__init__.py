"""Attention kernels, compiled on demand for the device that holds the arrays."""

from fa_mlir import masks, ops, scores
from fa_mlir._api import attention, compile
from fa_mlir._append import append
from fa_mlir._backward import attention_backward
from fa_mlir._combine import lse_combine, lse_combine_backward
from fa_mlir._compiler import targets
from fa_mlir._errors import CompileError, DeviceError, PerformanceWarning
from fa_mlir._kernel import Kernel
from fa_mlir._runtime import Emulator
from fa_mlir._tune import tune

__all__ = [
    "CompileError",
    "DeviceError",
    "Emulator",
    "Kernel",
    "PerformanceWarning",
    "append",
    "attention",
    "attention_backward",
    "compile",
    "lse_combine",
    "lse_combine_backward",
    "masks",
    "ops",
    "scores",
    "targets",
    "tune",
]
