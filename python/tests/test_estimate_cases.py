"""benchmarks/estimate.py needs a GPU to measure its cases, but not to estimate them."""

import pytest

from benchmarked import estimate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target, cases in estimate.CASES.items() for name in cases],
)
def test_each_case_has_an_estimate(target, name):
    assert estimate.estimate(estimate.CASES[target][name], target) > 0
