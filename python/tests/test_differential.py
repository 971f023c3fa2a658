"""Random descriptions under random schedules, against the float64 reference."""

import re

import pytest

from devices import Cpu
from differential import Case, GradientCase
from fa_mlir import CompileError


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.option.seeds.split(":"))))


def get_failure(case, device):
    try:
        case.check(device)
    except Exception as error:
        return error
    return None


def get_kind(error):
    """Returns the start of the message, without its figures."""
    return type(error), re.sub(r"\W|\d|e[-+]", "", str(error))[:40]


def lacks_room(error):
    """Only the assembler knows that the registers run out, and only a Vulkan device its limits."""
    if isinstance(error, CompileError):
        return re.search("(?i)insufficient register", str(error))
    return re.search("maxComputeSharedMemorySize|there are kernels only for", str(error))


def hold(seed, device, kind=Case):
    case = kind.draw(seed, device)
    error = get_failure(case, device)
    if lacks_room(error):
        case = case.by_default()
        error = get_failure(case, device)
    if error:
        small = case.shrink(lambda other: get_kind(get_failure(other, device)) == get_kind(error))
        pytest.fail(f"{small}: {get_failure(small, device)}", pytrace=False)


def test_a_gpu_target(device, seed):
    hold(seed, device)


def test_cpu(seed):
    hold(seed, Cpu())


def test_gradients(any_target, seed):
    hold(seed, any_target, GradientCase)


def test_a_failure_shrinks_to_its_cause():
    def fails(case):
        return case.kv_form == "paged" and max(case.kv_lens) > 20

    cases = (Case.draw(seed, Cpu()) for seed in range(1000))
    small = next(case for case in cases if fails(case) and len(case.q_lens) > 1).shrink(fails)
    assert (small.q_lens, small.q_form, small.kv_form) == ((1,), "dense", "paged")
    assert 20 < small.kv_lens[0] < 24
    assert (small.group, small.kv_heads, small.hardness, small.splits) == (1, 1, "", None)
    assert small._arguments(Cpu().upload)[1].keys() == {
        "kv_lengths",
        "page_table",
        "schedule",
        "splits",
        "batch_invariant",
    }
