"""The benchmark's kernels compile for `sm_100a` with no spills, and with the right key loops."""

import functools
import re
import subprocess
import sysconfig
from collections import defaultdict
from pathlib import Path

import pytest

from benchmarked import compile_example, compile_signature, list_signatures
from code_objects import list_launches, read_entry
from devices import BLACKWELL

pytestmark = pytest.mark.slow

NVDISASM = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvdisasm")
# The key loop of each role has all of its patterns.
ROLES = {
    "loads": [r"UTMALDG"],
    "products": [r"UTC[HQ]MMA\S* gdesc", r"UTC[HQ]MMA\S* tmem", r"UTCBAR"],
    "softmax": [r"LDTM", r"MUFU\.EX2", r"STTM"],
}


def list_tiled_cubins(bundle):
    """Returns the code of each kernel that has tensor maps."""
    return {
        launch["kernel"]: launch["code"]
        for launch in list_launches(read_entry(bundle, "cubin"))
        if any("tensor_map" in parameter for parameter in launch["parameters"])
    }


def find_loops(sass):
    """Returns the instructions, and the indices in each natural loop.

    Not every backward branch closes one: ptxas moves each barrier's retry to the kernel's end,
    from where it jumps back.
    """
    code, labels = [], {}
    for label, text in re.findall(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/ +(.*);", sass, re.MULTILINE):
        if label:
            labels[label] = len(code)
        else:
            code.append(text)
    sources = defaultdict(list)
    for index, text in enumerate(code):
        if branch := re.search(r"\bBRA\b.*`\((.*)\)", text):
            sources[labels[branch[1]]].append(index)
        if not re.match(r"BRA `|EXIT|RET", text):
            sources[index + 1].append(index)

    def reach_back(last, header):
        seen, stack = {header}, [last]
        while stack:
            if (index := stack.pop()) not in seen:
                seen.add(index)
                stack += sources[index]
        return seen

    loops = defaultdict(set)
    for header in labels.values():
        for last in sources[header]:
            # A way from the entry that avoids the header makes it no header.
            if last >= header and 0 not in (body := reach_back(last, header)):
                loops[header] |= body
    return code, list(loops.values())


def check_key_loops(name, sass):
    code, loops = find_loops(sass)

    @functools.cache
    def find(pattern):
        return {index for index, text in enumerate(code) if re.search(pattern, text)}

    def count_loops(patterns):
        return sum(all(loop & find(pattern) for pattern in patterns) for loop in loops)

    # The loop over a block's tiles has them all too, and only it goes on to store O.
    outer = count_loops([*ROLES["softmax"], r"\b(STG|UTMASTG)"])
    # A pool that is read in place goes through registers.
    loads = {"loads": [r"\bLDG", r"\bSTS"]} if name.endswith("_in_place") else {}
    for role, patterns in (ROLES | loads).items():
        assert count_loops(patterns) > outer, f"{name} has no key loop of {role}"


@pytest.fixture
def check(tmp_path):
    if not NVDISASM.exists():
        pytest.skip("needs nvdisasm; install scripts/requirements-full.txt")

    def check_compilation(bundle, report):
        cubins = list_tiled_cubins(bundle)
        assert len(cubins) == report.count("#fa.schedule") - report.count("naive = true") > 0
        for name, cubin in cubins.items():
            (tmp_path / name).write_bytes(cubin)
            sass = subprocess.check_output([NVDISASM, "--print-code", tmp_path / name], text=True)
            check_key_loops(name, sass)
        spills = re.findall(r" kernel (\w+).*?(\d+) bytes spilled", report, re.DOTALL)
        assert len(spills) == report.count(" kernel ")
        assert {size for _, size in spills} == {"0"}, f"bytes spilled: {dict(spills)}"

    return check_compilation


def test_the_example(check):
    check(*compile_example(BLACKWELL))


@pytest.mark.parametrize("signature", list_signatures(BLACKWELL))
def test_each_workload(check, signature):
    check(*compile_signature(signature, BLACKWELL))
