"""Runs the linters, lit, the unit tests and pytest, and ends with their totals."""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import lint

BUILD = lint.ROOT / "build"

Totals = collections.Counter[str]


def _run(name: str, command: Sequence[str | Path], report: Path, **environment: str) -> Totals:
    """Runs a suite that writes JUnit XML to `report`, and counts its cases by outcome."""
    print(f"== {name}", flush=True)
    report.unlink(missing_ok=True)
    status = subprocess.run(command, cwd=lint.ROOT, env=os.environ | environment, check=False)
    totals = Totals()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            totals["failed"] += 1
        elif "skipped" in tags or case.get("status") == "notrun":
            print(f"skipped: {case.get('classname')} {case.get('name')}")
            totals["failed" if os.getenv("CI") else "skipped"] += 1
        else:
            totals["passed"] += 1
    if not totals["failed"] and (status.returncode != 0 or not totals):
        print(f"error: {name} crashed or found no tests")
        totals["failed"] += 1
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="also the slow and large tests")
    selection = "not gpu and not " + ("manylinux" if parser.parse_args().full else "slow")

    totals = Totals(failed=len(lint.lint()))
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        check = ["cmake", "--build", str(BUILD), "--target", "check-fa"]
        totals += _run("lit", check, report, LIT_OPTS=f"--xunit-xml-output={report}")
        for program in sorted((BUILD / "unittests/bin").iterdir()):
            options = ["--gtest_brief=1", f"--gtest_output=xml:{report}"]
            totals += _run(program.name, [program, *options], report)
        options = ["-q", "-n", "auto", "--dist=loadgroup", "-m", selection, f"--junit-xml={report}"]
        # Each core has a worker already, and idle threads of BLAS would spin.
        command = [sys.executable, "-m", "pytest", *options]
        totals += _run("pytest", command, report, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

    print(f"{totals['passed']} passed, {totals['failed']} failed")
    return totals["failed"] != 0


if __name__ == "__main__":
    sys.exit(main())
