"""Random combinations of features, against the float64 reference."""

import pytest

from devices import FP8, NAIVE, TILED, Cpu, slow_unless, split_schedule
from draws import Draw


@pytest.mark.parametrize("seed", [slow_unless(seed < 16, seed) for seed in range(120)])
def test_forced_schedules(device, seed):
    draw = Draw(seed)
    operands, options, group = draw.problem(device.upload)
    slices = 1 if operands[0].dtype == FP8 else draw.one_of(1, 4)
    options |= draw.one_of(
        {"schedule": TILED},
        {"schedule": TILED},
        {"schedule": split_schedule("cluster", group, slices), "splits": 3},
        {"schedule": split_schedule("workspace", group, slices), "splits": 2},
        {"schedule": NAIVE, "plan": "naive"},
    )
    device.check(*operands, **options, seed=seed, max_sms=draw.one_of(None, 3))


@pytest.mark.parametrize("seed", [slow_unless(seed < 1002, seed) for seed in range(1000, 1040)])
def test_default_plans(device, seed):
    draw = Draw(seed)
    operands, options, _ = draw.problem(device.upload)
    options |= draw.one_of({}, {}, {"splits": 3}, {"splits": 17}, {"batch_invariant": True})
    device.check(*operands, **options, seed=seed)


@pytest.mark.parametrize("seed", [slow_unless(seed < 2016, seed) for seed in range(2000, 2100)])
def test_cpu(seed):
    operands, options, _ = Draw(seed).problem(Cpu().upload)
    Cpu().check(*operands, **options)
