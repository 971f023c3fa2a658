"""A wrong argument raises an exception that names it."""

import numpy as np
import pytest

import fa_mlir
from fa_mlir import _library


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


class Foreign:
    def __init__(self, array, device=(1, 0)):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, lambda: device


GOOD = {"q": zeros(2, 5, 4, 64), "k": zeros(2, 7, 2, 64), "v": zeros(2, 7, 2, 64)}


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"q": [1.0]}, TypeError, "'q' is a list"),
        ({"q": zeros(2, 5, 4, 64, dtype="f8")}, TypeError, "'q' is float64"),
        ({"q": zeros(2, 5, 4, 64, dtype=">f2")}, TypeError, "'q' is >f2"),
        ({"q": Foreign(zeros(2, 5, 4, 64, dtype="i4"))}, TypeError, "'q' is int32"),
        ({"q": Foreign(GOOD["q"], (10, 0))}, NotImplementedError, "'q' is on a device of"),
        ({"k": zeros(2, 7, 2, 64, dtype="f4")}, TypeError, "'k' is f32, but 'q' is f16"),
        ({"v": zeros(7, 2, 64)}, ValueError, r"'v' has shape \(7, 2, 64\)"),
        ({"q": zeros(2, 5, 3, 64)}, ValueError, "'q' has 3 heads, .* the 2 heads of 'k'"),
        ({"q": zeros(2, 5, 0, 64)}, ValueError, "'q' must have at least one head"),
        ({"k": zeros(2, 7, 2, 32)}, ValueError, "'k' has depth 32, but 'q' has depth 64"),
        ({"v": zeros(2, 7, 1, 64)}, ValueError, "'v' has 1 heads, but 'k' has 2"),
        ({"v": zeros(2, 8, 2, 64)}, ValueError, r"\bv\b.* 8"),
        ({"q": zeros(3, 5, 4, 64)}, ValueError, r"\bq\b.* 3"),
        ({"k": zeros(2, 7, 2, 128)[..., ::2]}, ValueError, "'k' has stride 2"),
        ({"mask": "causal"}, TypeError, "'mask' is a str"),
        ({"align": "top"}, ValueError, "'align' is 'top'"),
        ({"scale": "1"}, TypeError, "'scale' is a str"),
        ({"scale": float("nan")}, ValueError, "'scale' is nan"),
        ({"scale": 1e39}, ValueError, "'scale' is 1e"),
        ({"out_dtype": np.int8}, TypeError, "'out_dtype' is int8"),
        ({"out_dtype": "nonsense"}, TypeError, "'out_dtype' is nonsense"),
        ({"out": zeros(2, 6, 4, 64)}, ValueError, r"'out' has shape \(2, 6, 4, 64\)"),
        ({"out": zeros(2, 5, 4, 64), "out_dtype": "f32"}, TypeError, "'out' is f16"),
        ({"out": read_only(zeros(2, 5, 4, 64))}, ValueError, "'out' is read-only"),
        ({"out": Foreign(read_only(zeros(2, 5, 4, 64)))}, ValueError, "'out' is read-only"),
        ({"target": "sm_1"}, ValueError, "'target' is 'sm_1', but must be one of .*sm_90a"),
        ({"schedule": 128}, TypeError, "'schedule' is a int"),
        ({"schedule": "#fa.schedule<", "target": "sm_90a"}, fa_mlir.CompileError, "error: "),
        ({"emulator": 3, "target": "sm_90a"}, TypeError, "'emulator' is a int"),
        ({"emulator": fa_mlir.Emulator()}, ValueError, "'emulator' needs .* a GPU target"),
    ],
)
def test_attention(wrong, error, message):
    with pytest.raises(error, match=message):
        fa_mlir.attention(**GOOD | wrong)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"q": zeros(2, 5, 8, 64)}, ValueError, "'q' has size 8 in dimension 2, but .* 4"),
        ({"v": zeros(2, 7, 2, 64, dtype="f4")}, TypeError, "'v' is f32, but the kernel takes"),
        ({"scale": 1.0}, ValueError, "'scale' needs a kernel that was compiled with"),
        ({"lse_out": zeros(2, 4, 5, dtype="f4")}, ValueError, "'lse_out' needs .* return_lse"),
        ({"workspace": zeros(8)}, TypeError, "'workspace' is f16"),
        ({"workspace": zeros(8, dtype="u1")[::2]}, ValueError, "'workspace' must be .* contig"),
        ({"stream": "default"}, TypeError, "'stream' is 'default'"),
        ({"max_sms": 0}, ValueError, "'max_sms' is 0"),
        ({"max_sms": 1.5}, TypeError, "'max_sms' is a float"),
    ],
)
def test_kernel_call(wrong, error, message):
    with pytest.raises(error, match=message):
        fa_mlir.compile(**GOOD)(**GOOD | wrong)


def test_unknown_level():
    with pytest.raises(ValueError, match=r"'level' is 'sass', but must be one of .*tile"):
        fa_mlir.compile(**GOOD).ir("sass")


@pytest.mark.parametrize("wrong", [{"seed": -1}, {"processors": 0}])
def test_emulator(wrong):
    with pytest.raises(ValueError, match=f"'{next(iter(wrong))}' is"):
        fa_mlir.Emulator(**wrong)


def test_missing_library(monkeypatch):
    monkeypatch.setenv("FA_MLIR_LIBRARY", "/nowhere/libfa_mlir.so")
    with pytest.raises(ImportError, match="found no library at /nowhere"):
        _library._find()
