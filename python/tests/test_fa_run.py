"""fa-run as a user sees it, beside NumPy's files and Python's reference."""

import re
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fa_mlir
from batches import uneven
from fa_mlir import _library, masks, testing

FA_RUN = _library._find().parent.parent / "bin/fa-run"
OPTIONS = {"mask": masks.causal(), "scale": 0.25}
CPU = "kernel.mlir --target=cpu"


@pytest.fixture(autouse=True)
def problem(tmp_path, monkeypatch):
    """Leaves a description, its bundle and its inputs in the working folder."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    shapes = {"q": (2, 9, 4, 64), "k": (2, 6, 2, 64), "v": (2, 6, 2, 64)}
    arrays = {n: random.normal(size=s).astype(ml_dtypes.bfloat16) for n, s in shapes.items()}
    for name, array in arrays.items():
        np.save(name, array)
    kernel = fa_mlir.compile(**arrays, **OPTIONS, return_lse=True)
    Path("kernel.mlir").write_text(kernel.ir())
    kernel.save("kernel.fab")
    return arrays


def fa_run(arguments, status=0):
    command = [FA_RUN, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("kernel", [CPU, "kernel.mlir --target=sm_90a --emulate", "kernel.fab"])
def test_files_in_and_out_and_both_references_agree(problem, kernel):
    report = fa_run(
        f"{kernel} --input=q=q.npy --input=k=k.npy --input=v=v.npy --scale=0.25 "
        "--output=out=out.npy --output=lse=lse.npy --check --reference=kernel.mlir"
    )
    out = np.load("out.npy").view(ml_dtypes.bfloat16)
    accuracy = testing.assert_accurate(out, **problem, lse=np.load("lse.npy"), **OPTIONS)
    figures = re.findall(r"\d\.\d\de-\d\d", report)
    expected = [accuracy.rms, accuracy.rms_limit, accuracy.worst, accuracy.worst_limit]
    assert list(map(float, figures)) == pytest.approx(expected, rel=0.02)


def test_the_seed_decides_the_inputs():
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        fa_run(f"kernel.fab --batch=3 --q-len=5 --kv-len=0 --seed={seed} --output=q={name}.npy")
    a, b, c = (np.load(f"{name}.npy").view(ml_dtypes.bfloat16).astype("f4") for name in "abc")
    assert a.shape == (3, 5, 4, 64)
    assert a.std() == pytest.approx(1, abs=0.05)
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def save_stored(stored):
    """Leaves a description and its inputs, and returns the options that read them."""
    arrays = dict(zip("qkv", stored.operands, strict=True)) | stored.indices
    Path("stored.mlir").write_text(fa_mlir.compile(**arrays, **OPTIONS, return_lse=True).ir())
    for name, array in arrays.items():
        np.save(name, array)
    return " ".join(f"--input={name}={name}.npy" for name in arrays)


@pytest.mark.parametrize(
    ("form", "index"),
    [(("padded", "left-padded"), "i8"), (("ragged", "ragged"), "u4"), (("dense", "paged"), "u8")],
)
def test_storage_forms_from_files_and_from_the_seed(form, index):
    stored = uneven(*form, index=index)
    command = "stored.mlir --target=cpu --check --scale=0.25 --output=out=out.npy"
    assert "check passed" in fa_run(f"{command} {save_stored(stored)}")
    testing.assert_accurate(np.load("out.npy"), *stored.operands, **stored.indices, **OPTIONS)

    names = ["q", "k", "v", *stored.indices]
    outputs = " ".join(f"--output={name}={name}.npy" for name in names)
    assert "check passed" in fa_run(f"{command} --batch=6 --q-len=9 --kv-len=40 {outputs}")
    drawn = {name: np.load(f"{name}.npy") for name in names}
    assert all(len(np.unique(drawn[name])) > 2 for name in stored.indices)
    out = fa_mlir.attention(**drawn, **OPTIONS)
    assert np.array_equal(out, np.load("out.npy"))


def test_a_workspace_is_allocated():
    save_stored(uneven("ragged", "paged"))
    text = Path("stored.mlir").read_text().replace("mask(", "splits(17) mask(")
    Path("stored.mlir").write_text(text)
    report = fa_run(
        "stored.mlir --target=sm_90a --emulate --check --q-len=3 --kv-len=300 --page-size=5"
    )
    assert "plan 'workspace'" in report
    assert "k: 120x5x2x64xf16" in report


@pytest.mark.parametrize(
    ("name", "entry", "value", "message"),
    [
        ("q_offsets", 2, 1, "q_offsets[2] is 1, but must be in 72 to 114"),
        ("kv_lengths", 1, 289, "kv_lengths[1] is 289, but must be in 0 to 288"),
        ("page_table", (2, 5), -1, "page_table[2, 5] is -1, but 'k' has 32 pages"),
    ],
)
def test_a_wrong_index_is_named(name, entry, value, message):
    stored = uneven("ragged", "paged")
    stored.indices[name][entry] = value
    assert message in fa_run(f"stored.mlir --target=cpu {save_stored(stored)}", status=1)


def test_lse_combine_runs():
    Path("merge.mlir").write_text("""
        !o = tensor<?x2x8xf32>
        !l = tensor<2x?xf32>
        func.func @merge(%a: !o, %b: !o, %la: !l, %lb: !l, %o: !o, %l: !l) -> (!o, !l) {
          %r:2 = fa.lse_combine ins(%a, %b : !o, !o) lses(%la, %lb : !l, !l) outs(%o, %l : !o, !l)
          return %r#0, %r#1 : !o, !l
        }""")
    names = ("lse0", "lse1", "lse")
    fa_run("merge.mlir --target=cpu " + " ".join(f"--output={n}={n}.npy" for n in names))
    first, second, merged = (np.load(f"{name}.npy") for name in names)
    np.testing.assert_allclose(merged, np.logaddexp(first, second), atol=1e-6)


def test_the_check_follows_the_reference_file():
    def check(mask, status):
        text = Path("kernel.mlir").read_text().replace("mask(#fa.causal)", mask)
        Path("other.mlir").write_text(text)
        return fa_run("kernel.fab --q-len=5 --kv-len=9 --check --reference=other.mlir", status)

    region = """where {
      ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
        %distance = arith.subi %i, %j : i32
        %least = arith.constant LEAST : i32
        %visible = arith.cmpi sge, %distance, %least : i32
        fa.yield %visible : i1
    }"""
    assert "check passed" in check(region.replace("LEAST", "0"), 0)
    for wrong in region.replace("LEAST", "1"), "", "mask(#fa.causal) align(top_left)":
        assert "check failed" in check(wrong, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.mlir", "cannot read missing.mlir"),
        ("broken.mlir --target=cpu", "broken.mlir:1:1: error:"),
        ("kernel.mlir", "--target must be one of"),
        ("short.fab", "the bundle is truncated"),
        ("kernel.fab --check", "needs its description as --reference"),
        ("kernel.fab --target=sm_90a", "was compiled for cpu"),
        ("kernel.fab --schedule=x", "--schedule cannot change a bundle"),
        ("kernel.fab --entry=other", "no entry 'other', only: attention"),
        ("kernel.fab --emulate", "--emulate needs a GPU target"),
        ("kernel.fab --bench", "--bench needs a real GPU"),
        ("kernel.fab --processors=2", "--processors needs --emulate"),
        ("kernel.fab --max-sms=0", "--max-sms must be at least 1"),
        ("kernel.fab --page-size=4", "takes no page_table"),
        ("kernel.fab --heads=3", "dimension 2 of 'q' is 4"),
        ("kernel.fab --batch=4000000000", "over the limit"),
        ("kernel.fab --input=x=q.npy", "the name of an argument"),
        ("kernel.fab --input=out=q.npy", "has no input 'out'"),
        ("kernel.fab --input=k=q.npy", "q.npy: dimension 2 of 'k' is 4"),
        ("kernel.fab --input=q=kernel.mlir", "not a .npy file"),
        ("kernel.fab --input=q=short.npy", "bytes of data, but 2x9x4x64xbf16 takes"),
        ("kernel.fab --input=q=fortran.npy", "Fortran order; save it again"),
        ("kernel.fab --input=q=big.npy", "big-endian; save it again"),
        ("kernel.fab --input=q=half.npy", "'q' has type f16, but the kernel takes bf16"),
    ],
)
def test_bad_input_gets_an_error_and_no_output(arguments, message):
    Path("broken.mlir").write_text("nonsense")
    Path("short.fab").write_bytes(Path("kernel.fab").read_bytes()[:-1])
    np.save("fortran", np.zeros((2, 3), "f4", order="F"))
    np.save("big", np.zeros(2, ">f4"))
    Path("short.npy").write_bytes(Path("q.npy").read_bytes()[:-1])
    np.save("half", np.zeros((2, 9, 4, 64), np.float16))
    assert message in fa_run(f"{arguments} --output=out=out.npy", status=1)
    assert not Path("out.npy").exists()
