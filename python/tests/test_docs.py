"""Runs the manual's commands and its Python, as they are written, and follows its links."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fa_mlir

ROOT = Path(__file__).resolve().parents[2]
GENERATED = ("fa.md", "fa_tile.md", "passes.md")
PAGES = {
    str(page.relative_to(ROOT).with_suffix("")).removeprefix("docs/"): page
    for pattern in ("*.md", "docs/*/*.md", "lib/**/README.md")
    for page in sorted(ROOT.glob(pattern))
    if page.name not in GENERATED
}
GUIDES = ("pytorch", "masks", "serving")
NEEDS_GPU = r"^fa-tune|--bench|--timeline|benchmarks/"


def blocks_of(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name].read_text(), re.S)


def blocks(language):
    for name in PAGES:
        for index, code in enumerate(blocks_of(name, language)):
            yield f"{name}-{index}", code


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def commands():
    for name, block in blocks("sh"):
        if name.startswith("using/wheel-"):
            continue  # test_packages.py runs these, on an installed wheel.
        # A line goes on after a backslash or a pipe, or inside quotes.
        for index, command in enumerate(re.findall(r"(?:'[^']*'|[\\|]\n|[^\n])+", block)):
            needs = pytest.mark.gpu if re.search(NEEDS_GPU, command) else pytest.mark.slow
            yield pytest.param(command, id=f"{name}-{index}", marks=needs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Looks like a checkout, with the files that the commands take from their reader."""
    folder = tmp_path_factory.mktemp("manual")
    for name in (".venv", "benchmarks", "build", "examples", "python", "scripts", "test"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "window.mlir").write_text(blocks_of("using/mlir", "mlir")[0])
    shutil.copy(ROOT / "examples/ahead-of-time/attention.mlir", folder)
    shutil.copy(ROOT / "examples/tutorial.mlir", folder / "in.mlir")
    shutil.copy(ROOT / "test/Tuning/Inputs/version-1.json", folder / "tuning.json")
    raised = (ROOT / "test/Conversion/LinalgToFA/raise.mlir").read_text()
    (folder / "model.mlir").write_text(raised.split("// -----")[0])
    for name in "qkv":
        np.save(folder / name, np.ones((1, 5, 1, 64), np.float16))
    for source, *options in (
        ("examples/causal.mlir", "--target=sm_90a", "--emit=algorithm", "-o=edited.mlir"),
        ("examples/tutorial.mlir", "--target=sm_90a", "--emit=tile", "-o=tile.mlir"),
        ("test/Inputs/unscheduled.mlir", "--target=cpu", "-o=kernel.fab"),
    ):
        subprocess.check_call([ROOT / "build/bin/fa-compile", source, *options], cwd=folder)
    return folder


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("command", list(commands()))
def test_command(folder, command):
    if command == "python3 check.pyz":
        # It follows the command that packs it. Only a Mac can go further.
        command = f"({sys.executable} check.pyz || true) | grep 'needs a Mac'"
    elif command.startswith("make "):
        # These run this very suite, or build everything again.
        is_whole = command.split()[1] in ("test", "check-gpu", "fuzz")
        options = "--dry-run" if is_whole else "--assume-old=build"
        command = command.replace("make", f"make -C '{ROOT}' {options}", 1)
    elif " pytest " in command:
        command += " --seeds=0:1"

    cache = (ROOT / "build/CMakeCache.txt").read_text()
    llvm = Path(re.search(r"^MLIR_DIR:\w+=(.*)", cache, re.M)[1]).parents[2]
    environment = os.environ | {
        "LLVM": str(llvm),
        "PATH": f"{ROOT}/build/bin:{os.environ['PATH']}:{llvm}/bin",
        "LD_LIBRARY_PATH": f"{ROOT}/build/lib:{os.getenv('LD_LIBRARY_PATH', '')}",
    }
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-2000:]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=name)
        for name, code in blocks("python")
        if name.startswith(("reference/python-", "reference/training-", "reference/torch-"))
    ],
)
def test_python_of_the_reference(code):
    """The blocks of the other pages are parts of the examples, which have their own tests."""
    import torch

    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 40, 4, 16, dtype=torch.bfloat16)
    out, lse = fa_mlir.attention(q, k, v, mask=fa_mlir.masks.causal(), return_lse=True)
    ids = torch.arange(40, dtype=torch.int32) // 9
    names = {"torch": torch, "fa_mlir": fa_mlir, "masks": fa_mlir.masks, "stream": None}
    names |= {"q": q, "k": k, "v": v, "out": out, "lse": lse}
    names |= {"v8": v.to(torch.float8_e4m3fn), "v_scale": 1.0, "ids": ids, "next_ids": ids}
    exec(code, names)
    assert torch.as_tensor(names["out"]).isfinite().all()


@pytest.mark.parametrize(
    "name",
    [
        *(pytest.param(f"using/{each}", marks=pytest.mark.slow) for each in GUIDES),
        *(
            pytest.param(f"using/{each}", marks=pytest.mark.gpu, id=f"{each}-gpu")
            for each in GUIDES
        ),
    ],
)
def test_python_of_a_guide(name):
    """Each block goes on from the one before it."""
    names = {}
    for code in blocks_of(name, "python"):
        exec(code, names)
    assert names["out"].isfinite().all()


def test_the_drawing_of_tiles():
    example = doctest.DocTestParser().get_doctest(
        blocks_of("using/masks", "pycon")[0], {"masks": fa_mlir.masks}, "masks", None, 0
    )
    assert doctest.DocTestRunner().run(example) == (0, 2)


def test_excerpts_of_a_kernel_are_from_its_file():
    source = (ROOT / "examples/kernels/attention.mlir").read_text()
    assert [excerpt in source for excerpt in blocks_of("using/kernels", "mlir")] == [True] * 3


def test_the_demo_has_every_target():
    assert list(runpy.run_path(ROOT / "scripts/demo.py")["TARGETS"]) == list(fa_mlir.targets())


@pytest.mark.parametrize(
    "page", [*PAGES.values(), ROOT / "docs/README.md"], ids=[*PAGES, "contents"]
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
