"""What the benchmarks compile, for a target that this machine need not have."""

import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest

from fa_mlir import _compiler

ROOT = Path(__file__).resolve().parents[2]

with mock.patch.object(sys, "path", [*sys.path, str(ROOT / "benchmarks")]):
    estimate, ours, workloads = map(importlib.import_module, ("estimate", "ours", "workloads"))


def list_signatures(target):
    """Returns each as a test's parameter, named after the first workload that needs it."""
    names = {}
    with mock.patch.object(ours, "target", return_value=target):
        for workload in workloads.load(["*"], [workloads.TUNED]):
            for name, variant in ours.variants(workload, []).items():
                timed = workload.unquantised if variant.unquantised else workload
                names.setdefault(ours._signature(timed, variant), f"{workload.name}, {name}")
    return [pytest.param(signature, id=name) for signature, name in names.items()]


def compile_signature(signature, target):
    """Returns the bundle and the report."""
    with mock.patch.object(ours, "target", return_value=target):
        return signature.compile()._program.compile_all_plans()


def compile_example(target):
    source = (ROOT / "examples/causal.mlir").read_text()
    return _compiler.compile_text(source, target, None, "bundle")
