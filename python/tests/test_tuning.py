"""The tuner, on lavapipe and on a GPU."""

import json
from pathlib import Path

import numpy as np
import pytest

import fa_mlir
from devices import CAUSAL, F16, HOPPER, Hardware, normal
from fa_mlir import _compiler, _library, _tune, masks, testing
from vulkan_drivers import LAVAPIPE

FA_TUNE = _library._find().parent.parent / "bin/fa-tune"
SAMPLE = Path(__file__).resolve().parents[2] / "test/Tuning/Inputs/version-1.json"
INPUTS = normal(1, 300, 32, dtype=F16, heads=4, kv_heads=2)
SHAPE = {"batch": 1, "q_len": 1, "kv_len": 300}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my tuning.json"


@pytest.fixture
def kernel():
    with LAVAPIPE[8].use():
        yield fa_mlir.compile(*INPUTS, mask=masks.window(200, 0), target="vulkan")


def trials(path):
    [case] = json.loads(path.read_text())["cases"]
    return case["trials"]


def test_an_interrupted_run_is_resumed(kernel, path):
    def interrupt(line):
        if "[5/" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fa_mlir.tune(kernel, [SHAPE], path, progress=interrupt)
    first = trials(path)
    assert len(first) == 5

    lines = []
    fa_mlir.tune(kernel, [SHAPE], path, budget=10, progress=lines.append)
    assert lines[0] == "batch=1,q-len=1,kv-len=300,capture0=200,capture1=0"
    assert sum(line.startswith("  [") for line in lines) == 5
    assert trials(path)[:5] == first
    # This driver has no matrices. All else passes its check.
    for trial in trials(path):
        assert (
            "cooperativeMatrix" in trial["failure"]
            if "failure" in trial
            else trial["microseconds"] > 0
        )
    assert sum("microseconds" in trial for trial in trials(path)) >= 5

    tuned = fa_mlir.compile(*INPUTS, mask=masks.window(200, 0), target="vulkan", tuning=path)
    testing.assert_accurate(tuned(*INPUTS), *INPUTS, mask=masks.window(200, 0))


def test_the_tool_keeps_the_cases_of_other_targets(kernel, path, tmp_path):
    path.write_text(SAMPLE.read_text())
    (tmp_path / "kernel.mlir").write_text(kernel.ir())
    options = ["--target=vulkan", "--shape=batch=1,q-len=8,kv-len=64", "--budget=1", "-o", path]
    result = LAVAPIPE[8].run(FA_TUNE, tmp_path / "kernel.mlir", *options)
    assert "kept the default" in result.stdout, result.stderr
    old, new = json.loads(path.read_text())["cases"]
    assert [old] == json.loads(SAMPLE.read_text())["cases"]
    assert new["sizes"] == {"batch": 1, "heads": 4, "queries": 8, "keys": 64}


def test_the_environment_names_a_file(monkeypatch):
    inputs = normal(1, 300, 128, heads=32, kv_heads=8)
    monkeypatch.setattr(fa_mlir.Kernel, "_prepare_all_plans", lambda *_: None)
    assert fa_mlir.compile(*inputs, mask=CAUSAL, target=HOPPER).plan(*inputs) == "cluster"
    monkeypatch.setenv("FA_MLIR_TUNING", str(SAMPLE))
    assert fa_mlir.compile(*inputs, mask=CAUSAL, target=HOPPER).plan(*inputs) == "workspace"


def test_a_file_may_have_a_byte_order_mark_and_crlf(path):
    path.write_text(SAMPLE.read_text(), "utf-8-sig", newline="\r\n")
    assert _compiler.read_tuning(path) == _compiler.read_tuning(SAMPLE)


def test_a_shape_may_hold_numpys_integers():
    assert _tune._spell({"q_len": np.int64(8)}, {"softcap": 2.0}) == b"q-len=8,softcap=2.0"


def test_wrong_arguments(kernel, path):
    with pytest.raises(ValueError, match="'shapes' has"):
        fa_mlir.tune(kernel, [{"length": 3}], path)
    with pytest.raises(ValueError, match="'kv_len' is 0"):
        fa_mlir.tune(kernel, [{"kv_len": 0}], path)
    with pytest.raises(ValueError, match="no page_table"):
        fa_mlir.tune(kernel, [{"page_size": 16}], path)
    assert not path.exists()
    path.write_text("[]")
    with pytest.raises(ValueError, match="is not a tuning file"):
        fa_mlir.compile(*INPUTS, target=HOPPER, tuning=path)


@pytest.mark.gpu
def test_on_a_gpu(path):
    device, inputs = Hardware(), normal(1, 2000, 128, batch=2, heads=8, kv_heads=2)
    lengths = np.int32([2000, 700])
    on_gpu = [device.upload(x) for x in inputs]
    options = {"mask": CAUSAL, "kv_lengths": device.upload(lengths)}
    kernel = fa_mlir.compile(*on_gpu, **options)
    fa_mlir.tune(kernel, [{"batch": 2, "q_len": 1, "kv_len": 2000}], path, budget=20)
    assert [trial for trial in trials(path) if "failure" in trial] == []
    tuned = fa_mlir.compile(*on_gpu, **options, tuning=path)
    testing.assert_accurate(tuned(*on_gpu, **options), *on_gpu, **options)
