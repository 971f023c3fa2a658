"""The trace of `fa-run --timeline`."""

import collections
import itertools
import json
import subprocess
from pathlib import Path

import pytest

from fa_mlir import _library

FA_RUN = _library._find().parent.parent / "bin/fa-run"
CAUSAL = Path(__file__).resolve().parents[2] / "examples/causal.mlir"
IN_TURNS = "--schedule=#fa.schedule<queries = 128, keys = 64, groups = 2>"


def record(tmp_path, *options):
    """Returns the events of each named track, having checked the kernel's results."""
    path = tmp_path / "trace.json"
    command = [FA_RUN, CAUSAL, "--batch=1", "--check", "--check-rows=4", f"--timeline={path}"]
    subprocess.run([*command, *options], check=True)
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[event["pid"] - 1, names[event["tid"]]].append(event)
    for track in tracks.values():
        for before, after in itertools.pairwise(track):
            assert before["ts"] >= 0
            assert before["dur"] >= 0
            assert before["ts"] + before["dur"] == pytest.approx(after["ts"], abs=1e-6)
    return tracks


@pytest.mark.parametrize(
    "where",
    [("--emulate", "--processors=32"), pytest.param((), marks=pytest.mark.gpu)],
    ids=["emulated", "gpu"],
)
def test_each_wait_is_recorded(tmp_path, where):
    """Each of the 32 blocks has one head's tile, with four steps."""
    tracks = record(tmp_path, "--target=sm_90a", "--q-len=128", "--kv-len=256", IN_TURNS, *where)
    names = "softmax, warp 0", "softmax, warp 4", "loads, warp 8"
    assert set(tracks) == set(itertools.product(range(16), names))
    for (_, name), track in tracks.items():
        counts = collections.Counter(event["name"] for event in track)
        wait = "wait for room for" if name.startswith("loads") else "wait for"
        assert [counts[f"{wait} {tensor}"] for tensor in "QKV"] == [1, 4, 4]
        assert sum(event["dur"] for event in track) > 0


def test_the_roles_of_blackwell(tmp_path):
    tracks = record(tmp_path, "--target=sm_100a", "--emulate", "--q-len=130")
    roles = {name.split(",")[0] for _, name in tracks}
    assert roles == {"softmax", "loads", "products", "correction"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target=gfx950"], "a timeline is of roles, which gfx950 does not have"),
        (["--target=sm_90a", "--kv-len=0", "--q-len=1"], "records no timeline"),
    ],
)
def test_refusals(tmp_path, options, message):
    command = [FA_RUN, CAUSAL, "--emulate", f"--timeline={tmp_path / 'trace'}", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "trace").exists()
