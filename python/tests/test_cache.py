"""Compiled kernels on disk."""

import _thread
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fa_mlir
from devices import HOPPER, NAIVE, normal
from fa_mlir import _cache, _compiler, _library, _program, testing

INPUTS = normal(2, 3, 8)
KEY = _cache.make_key("key")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FA_MLIR_CACHE", str(tmp_path / "my cache"))
    monkeypatch.delenv("FA_MLIR_CACHE_MIB", raising=False)
    yield tmp_path / "my cache"
    _program.get_program.cache_clear()


@pytest.fixture
def compiles():
    with mock.patch.object(_compiler, "_compile", wraps=_compiler._compile) as spy:
        yield spy


def run_afresh(*inputs, **options):
    """Calls attention as a new process would."""
    _program.get_program.cache_clear()
    out = fa_mlir.attention(*(inputs or INPUTS), **options)
    testing.assert_accurate(out, *(inputs or INPUTS))
    return out


def start(script, *arguments):
    prelude = "import os, sys\nfrom fa_mlir import _cache\ncache = _cache.from_environment()\n"
    environment = os.environ | {"PYTHONPATH": str(Path(fa_mlir.__file__).parents[1])}
    return subprocess.Popen([sys.executable, "-c", prelude + script, *arguments], env=environment)


def write_ptxas(path, spills):
    report = f"{spills} bytes stack frame, {spills} bytes spill stores"
    path.write_text(f"#!/bin/sh\necho >> {path}.log\necho {report}\n")
    path.chmod(0o755)


def test_plans_come_back_with_their_warnings_until_ptxas_changes(folder, tmp_path, monkeypatch):
    ptxas, log = tmp_path / "ptxas", tmp_path / "ptxas.log"
    monkeypatch.setenv("FA_PTXAS", str(ptxas))
    write_ptxas(ptxas, spills=16)
    for _ in range(2):
        with pytest.warns(fa_mlir.PerformanceWarning, match="spills 16 bytes"):
            run_afresh(target=HOPPER, schedule=NAIVE)
        assert log.read_text() == "\n"
    # One entry has the guards of all the plans, and one the plan that ran.
    assert len(list(folder.iterdir())) == 2

    write_ptxas(ptxas, spills=0)
    run_afresh(target=HOPPER, schedule=NAIVE)
    assert log.read_text() == "\n\n"


def test_an_interrupt_during_a_lazy_compilation_is_not_lost(folder, monkeypatch):
    _program.get_program.cache_clear()
    monkeypatch.setattr(_cache.Cache, "store", lambda *_: _thread.interrupt_main())
    # A job in the background starts with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fa_mlir.attention(*INPUTS, target=HOPPER, schedule=NAIVE)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_whole_bundle_comes_back_with_its_report(folder, compiles):
    out = run_afresh()
    report = fa_mlir.compile(*INPUTS).report
    assert np.array_equal(run_afresh(), out)
    assert fa_mlir.compile(*INPUTS).report == report
    assert compiles.call_count == 1
    assert folder.stat().st_mode & 0o077 == 0


def test_whatever_decides_the_output_changes_the_key(monkeypatch, tmp_path):
    job = _compiler.Job("source", HOPPER, "", "", "", "bundle")
    keys = [job.key(), job.key(0), job.key(1)]
    keys += [job._replace(**{field: "other"}).key() for field in job._fields]
    monkeypatch.setattr(_library.library(), "identity", "another build")
    keys.append(job.key())
    assert len(set(keys)) == len(keys)

    # Some package managers give every file the same time.
    builds = tmp_path / "old", tmp_path / "new"
    for path in builds:
        path.write_text(path.name)
        os.utime(path, (0, 0))
    assert _cache.identify(builds[0]) != _cache.identify(builds[1])


def test_a_damaged_entry_is_compiled_again(folder, compiles):
    run_afresh()
    [path] = folder.iterdir()
    whole = path.read_bytes()
    _cache.from_environment().store(KEY, whole[32:])
    misplaced = (folder / f"{KEY}.kernel").read_bytes()
    damaged = [b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), misplaced]
    for count, contents in enumerate(damaged, 2):
        path.write_bytes(contents)
        run_afresh()
        assert compiles.call_count == count
        assert path.read_bytes() == whole


def test_a_truncated_plan_is_compiled_again(folder, tmp_path, monkeypatch):
    ptxas, log = tmp_path / "ptxas", tmp_path / "ptxas.log"
    monkeypatch.setenv("FA_PTXAS", str(ptxas))
    write_ptxas(ptxas, spills=0)
    run_afresh(target=HOPPER, schedule=NAIVE)
    for path in folder.iterdir():
        os.truncate(path, path.stat().st_size // 2)
    for _ in range(2):
        run_afresh(target=HOPPER, schedule=NAIVE)
        assert log.read_text() == "\n\n"


def test_a_kill_in_mid_write_leaves_the_old_entry_and_is_cleared_up(folder):
    cache = _cache.from_environment()
    cache.store(KEY, b"old")
    # The kernel kills a process that writes past its limit.
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
cache.store(sys.argv[1], bytes(100_000))
"""
    assert start(script, KEY).wait() == -signal.SIGXFSZ
    [partial] = folder.glob("*.partial")
    assert partial.stat().st_size == 1000
    assert cache.load(KEY) == b"old"

    cache.store(KEY, b"new")
    assert partial.exists(), "its writer might have been alive"
    os.utime(partial, (0, time.time() - 7200))
    cache.store(KEY, b"new")
    assert [path.name for path in folder.iterdir()] == [f"{KEY}.kernel"]


def test_processes_that_write_and_evict_at_once_read_only_whole_entries(folder, monkeypatch, capfd):
    monkeypatch.setenv("FA_MLIR_CACHE_MIB", "1")
    script = """
hits = 0
for step in range(150):
    key = _cache.make_key(step % 7)
    cache.store(key, sys.argv[1].encode() * 200_000)
    if contents := cache.load(key):
        assert contents == contents[:1] * 200_000
        hits += 1
assert hits
"""
    writers = [start(script, letter) for letter in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert capfd.readouterr().err == ""
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path):
    cache, keys = _cache.Cache(tmp_path, 3500), [_cache.make_key(n) for n in range(4)]
    (tmp_path / "notes.kernel").write_bytes(bytes(5000))
    for age, key in enumerate(keys[:3]):
        cache.store(key, bytes(1000))
        os.utime(tmp_path / f"{key}.kernel", (age, age))
    cache.load(keys[0])
    cache.store(keys[3], bytes(1000))
    assert [cache.load(key) is not None for key in keys] == [True, False, True, True]
    assert (tmp_path / "notes.kernel").exists()


@pytest.mark.filterwarnings("error")
def test_a_folder_that_cannot_be_written_is_reported_once(folder, caplog):
    folder.write_text("a file, which stops root too")
    run_afresh()
    run_afresh()
    [message] = caplog.messages
    assert f"cannot cache kernels in {folder}" in message


def test_where_the_cache_is(monkeypatch, tmp_path):
    monkeypatch.delenv("FA_MLIR_CACHE")
    monkeypatch.delenv("FA_MLIR_CACHE_MIB", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert _cache.from_environment() == (tmp_path / ".cache/fa-mlir", 1 << 30)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert _cache.from_environment().folder == tmp_path / "xdg/fa-mlir"

    monkeypatch.setenv("FA_MLIR_CACHE_MIB", "2G")
    with pytest.raises(ValueError, match="FA_MLIR_CACHE_MIB is '2G'"):
        _cache.from_environment()
    monkeypatch.setenv("FA_MLIR_CACHE", "")
    run_afresh()
    assert list(tmp_path.iterdir()) == []
