"""`attention` compiles the plans that it runs, and `compile` all of them."""

import concurrent.futures
import warnings

import numpy as np
import pytest

import fa_mlir
from devices import HOPPER, normal
from fa_mlir import _program, testing


@pytest.fixture
def ptxas(tmp_path, monkeypatch):
    """Forgets what is compiled, and returns a function that makes ptxas a shell script.

    That returns another, which lists the kernels that have been assembled.
    """
    path, log = tmp_path / "ptxas", tmp_path / "log"

    def install(script="echo 0 bytes stack frame, 0 bytes spill stores"):
        log.write_text("")
        path.write_text(f'#!/bin/sh\ngrep -o "entry [a-z_0-9]*" "$4" >> {log}\n{script}\n')
        path.chmod(0o755)
        return lambda: log.read_text().split()[1::2]

    monkeypatch.setenv("FA_PTXAS", str(path))
    _program.get_program.cache_clear()
    yield install
    _program.get_program.cache_clear()


def test_a_plan_is_compiled_once_when_it_is_first_picked(ptxas):
    assembled, decode = ptxas(), normal(1, 7)
    fa_mlir.attention(*normal(0, 7), target=HOPPER)
    assert assembled() == []

    def run(seed):
        return fa_mlir.attention(*decode, target=HOPPER, emulator=fa_mlir.Emulator(seed % 2))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for out in pool.map(run, range(4)):
            testing.assert_accurate(out, *decode)
    (kernel,) = assembled()
    assert "cluster" in kernel

    fa_mlir.attention(*normal(1, 0), target=HOPPER)
    assert "naive" in assembled()[1]
    assert len(assembled()) == 2


@pytest.mark.slow
def test_compile_leaves_nothing_for_later_and_gives_the_same_bits(ptxas):
    assembled, problems = ptxas(), [normal(1, 7), normal(300, 70), normal(1, 3000)]
    lazy = [fa_mlir.attention(*problem, target=HOPPER) for problem in problems]
    before = len(assembled())
    kernel = fa_mlir.compile(*problems[0], target=HOPPER)
    after = len(assembled())
    assert after - before == kernel.report.count(" kernel ") > before
    for problem, expected in zip(problems, lazy, strict=True):
        assert np.array_equal(kernel(*problem), expected)
        assert np.array_equal(fa_mlir.attention(*problem, target=HOPPER), expected)
    assert len(assembled()) == after


def test_a_plans_errors_and_warnings_reach_the_caller(ptxas):
    inputs = normal(1, 0)
    ptxas("echo no good; exit 1")
    with pytest.raises(fa_mlir.CompileError, match="no good"):
        fa_mlir.attention(*inputs, target=HOPPER)

    ptxas("echo 16 bytes stack frame, 12 bytes spill stores, 12 bytes spill loads")
    with pytest.warns(fa_mlir.PerformanceWarning, match="kernel spills 16 bytes"):
        fa_mlir.attention(*inputs, target=HOPPER)
    with warnings.catch_warnings(action="error"):
        fa_mlir.attention(*inputs, target=HOPPER)


def test_the_errors_of_a_plan_whose_workspace_was_allocated(ptxas):
    q, k, v = normal(4, 4)
    lse = np.zeros((1, q.shape[2], 4), np.float32)
    ptxas("echo no good; exit 1")
    with pytest.raises(fa_mlir.CompileError, match="no good"):
        fa_mlir.attention_backward(q, q, k, v, q, lse, target=HOPPER)
