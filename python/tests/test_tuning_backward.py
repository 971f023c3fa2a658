"""Tuning the backward pass."""

import json
import re
import subprocess

import numpy as np
import pytest

import fa_mlir
import tunings
from batches import sequences, store
from devices import (
    BF16,
    BLACKWELL,
    CAUSAL,
    F16,
    F32,
    FP8,
    HOPPER,
    MI300,
    Emulated,
    Hardware,
    normal,
    slow_unless,
)
from fa_mlir import _library, masks, scores
from gradients import check, like_output
from vulkan_drivers import LAVAPIPE

FA_TUNE = _library._find().parent.parent / "bin/fa-tune"
NO_REGISTERS = "insufficient register"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.json"


def list_choices(backward):
    """Returns what `fa-tune --list` offers, by the loops of each plan."""
    command = [FA_TUNE, "-", f"--target={backward.target}", "--shape=batch=1", "--list"]
    text = subprocess.check_output(command, input=backward.source, text=True)
    plans = {}
    for line in text.splitlines()[1:]:
        loops = dict(loop.strip().split(": ") for loop in line.split(";"))
        plans.setdefault(tuple(loops), []).append(loops)
    return plans


def ragged():
    stored = store(sequences([170, 0, 90], [150, 9, 200], depth=32, dtype=BF16), "ragged", "ragged")
    return stored.operands, stored.indices | {"mask": masks.window(100, 3)}


CALLS = {
    "causal": lambda: (normal(270, 290, 64, heads=2), {"mask": CAUSAL}),
    "padded depths": lambda: (normal(140, 150, 72, v_depth=40, dtype=F16), {"softcap": 3.0}),
    "gaps": lambda: (normal(270, 270, 32), {"mask": masks.documents(np.arange(270) // 100 % 2)}),
    "ragged": ragged,
    "deep": lambda: (normal(140, 150, 256), {}),
}


def runs(backward, loops, inputs, options):
    """Checks a choice, unless the assembler has too few registers for it."""
    assert backward.takes(loops)
    try:
        with tunings.use(backward.write(loops)):
            check(Emulated(target=backward.target), *inputs, **options)
    except fa_mlir.CompileError as error:
        if NO_REGISTERS not in str(error):
            raise
        return False
    return True


@pytest.mark.filterwarnings("ignore:.*kernel spills")
@pytest.mark.parametrize("target", [HOPPER, BLACKWELL, MI300])
@pytest.mark.parametrize("name", [slow_unless(name == "causal", name) for name in CALLS])
def test_a_listed_choice_of_each_plan_is_right(target, name):
    inputs, options = CALLS[name]()
    backward = tunings.Backward(target, *inputs, **options)
    plans, rng = list_choices(backward), np.random.default_rng(list(CALLS).index(name))
    assert ("dq", "dk", "dv") in plans
    for choices in plans.values():
        assert any(runs(backward, loops, inputs, options) for loops in rng.permutation(choices))


def test_loops_with_other_tiles_agree_on_huge_scores():
    """A weight is right only if its loop finds the very score that `stats` found."""
    inputs = normal(200, 200, 64)
    backward = tunings.Backward(HOPPER, *inputs, scale=3e4)
    usual = dict(backward.find_schedules())
    steps = {"dq": 32, "dkv": 48}
    loops = {name: re.sub(r"keys = \d+", f"keys = {n}", usual[name]) for name, n in steps.items()}
    assert not loops.items() & usual.items()
    assert backward.takes(loops)
    with tunings.use(backward.write(loops)):
        check(Emulated(), *inputs, scale=3e4)


def test_the_environment_names_a_file():
    def find_plan(q_len):
        q, k, v = normal(q_len, 200, 64)
        out, lse, empty = like_output(q, v), np.zeros((1, 1, q_len), F32), np.zeros(0, np.uint8)
        with pytest.raises(ValueError, match="'workspace' has 0 bytes") as error:
            fa_mlir.attention_backward(out, q, k, v, out, lse, target=HOPPER, workspace=empty)
        return str(error.value).split("'")[3]

    backward = tunings.Backward(HOPPER, *normal(200, 200, 64))
    assert find_plan(200) == "relay"
    with tunings.use(backward.write(list_choices(backward)["dq", "dkv"][0])):
        assert [*map(find_plan, (100, 101, 200, 201))] == ["relay", "tiled", "tiled", "relay"]


@pytest.mark.slow
def test_autograd_reads_the_file():
    import torch

    inputs = normal(40, 50, 32, dtype=F16)
    q, k, v = (torch.from_numpy(x).requires_grad_() for x in inputs)
    with tunings.use(tunings.Backward(HOPPER, *inputs).write({"dqkv": "no schedule"})):
        out = fa_mlir.attention(q, k, v, target=HOPPER)
        with pytest.raises(fa_mlir.CompileError, match="tuning file, but it has 'no schedule'"):
            out.sum().backward()


def test_one_file_holds_both_passes(path):
    inputs = normal(40, 50, 32, dtype=F16, heads=2)
    table = np.linspace(0, 1, 18, dtype=F32).reshape(2, 9)
    options = {"mask": masks.window(20, 0), "score_mod": scores.relative_position(table)}
    options |= {"dropout": 0.25, "seed": 3}
    shapes = [{"batch": 1, "q_len": 40, "kv_len": 50}]
    with LAVAPIPE[8].use():
        kernel = fa_mlir.compile(*inputs, target="vulkan", **options)
        fa_mlir.tune(kernel, shapes, path, budget=1)
        fa_mlir.tune(kernel, shapes, path, backward=True, budget=6)
    forward, backward = json.loads(path.read_text())["cases"]
    assert backward["problem"] == forward["problem"] | {"pass": "backward"}
    assert backward["sizes"] == forward["sizes"]
    timed = [tuple(each.get("loops", ())) for each in backward["trials"] if "failure" not in each]
    assert timed[:3] == [(), ("dq", "dkv"), ("dq", "dk", "dv")]
    assert len(timed) == 4
    # The others need matrices, which this driver does not have.
    failures = {each["failure"] for each in backward["trials"] if "failure" in each}
    assert failures == {"its plan does not serve this call on this device"}


def test_kernels_that_have_no_gradients(path, monkeypatch):
    monkeypatch.setattr(fa_mlir.Kernel, "_prepare_all_plans", lambda *_: None)
    q, k, v = normal(1, 16, 64)
    pages = {"page_table": np.zeros((1, 1), np.int32), "kv_lengths": np.int32([9])}
    for kernel in (
        fa_mlir.compile(q, k, v, **pages, target=HOPPER),
        fa_mlir.compile(q, k.astype(FP8), v.astype(FP8), target=HOPPER),
    ):
        with pytest.raises(NotImplementedError, match="no gradients"):
            fa_mlir.tune(kernel, [{"batch": 1}], path, backward=True)


@pytest.mark.gpu
def test_on_a_gpu(path):
    device, inputs = Hardware(), normal(1000, 1000, 64, batch=2, heads=4, kv_heads=2)
    kernel = fa_mlir.compile(*map(device.upload, inputs), mask=CAUSAL)
    shapes = [{"batch": 2, "q_len": 1000, "kv_len": 1000}]
    fa_mlir.tune(kernel, shapes, path, backward=True, budget=20)
    file = json.loads(path.read_text())
    [case] = file["cases"]
    failures = [each["failure"] for each in case["trials"] if "failure" in each]
    assert [each for each in failures if NO_REGISTERS not in each] == []
    # The default may have won, which would leave the file nothing to do.
    timed = [each for each in case["trials"] if "loops" in each and "failure" not in each]
    case["best"] = {"loops": min(timed, key=lambda each: each["microseconds"])["loops"]}
    with tunings.use(json.dumps(file)):
        check(device, *inputs, mask=CAUSAL)
