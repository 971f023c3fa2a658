"""What HIP is handed for real kernels, as unittests/Runtime/FakeHIP.cpp sees it.

The fake runs nothing, so its GPUs' arrays can be the host's. It is loaded in a process of its own,
where it cannot meet a real HIP.
"""

import concurrent.futures
import ctypes
import multiprocessing
import os
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import fa_mlir
from code_objects import LDS_BYTES, read_entry, read_metadata
from devices import CAUSAL, F16, F32, normal, slow_unless
from fa_mlir import _runtime, masks

ROOT = Path(__file__).resolve().parents[2]
FAKE = ROOT / "build/unittests/Runtime/libamdhip64-fake.so"
ORDINALS, PROCESSORS = {"gfx942": 0, "gfx950": 1}, {"gfx942": 304, "gfx950": 256}

pytestmark = pytest.mark.skipif(not FAKE.exists(), reason="the build found no HIP headers")


@pytest.fixture(scope="module")
def with_fake():
    """Returns a function that calls another where the fake is loaded."""
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn, take_launches) as pool:
        yield lambda *call: pool.submit(*call).result()


def take_launches():
    """Returns the launches since the last call, with the code object that each was loaded from."""
    take_log = ctypes.CDLL(FAKE).fakeHIPTakeLog
    take_log.restype = ctypes.c_char_p
    launches = []
    for gpu, *words in map(str.split, take_log().decode().splitlines()):
        if words[0] == "launch":
            launch = dict(zip(words[::2], words[1::2], strict=True))
            # HIP is given no size. The section headers come last.
            image = int(launch["image"], 16)
            start, size, count = struct.unpack("<40xQ10xHH", ctypes.string_at(image, 62))
            launches.append(
                launch | {"gpu": gpu, "code": ctypes.string_at(image, start + size * count)}
            )
    return launches


class OnAMD:
    """A DLPack array that says it is on a GPU of type kDLROCM."""

    def __init__(self, array, ordinal):
        self.array, self.streams = array, []
        self.__dlpack_device__ = lambda: (10, ordinal)

    def __dlpack__(self, stream, max_version):
        self.streams.append(stream)
        return self.array.__dlpack__(max_version=max_version)


def make_problem(case, upload):
    q_len, kv_len = (2, 4096) if case == "split keys" else (300, 500)
    q, k, v = normal(q_len, kv_len, 64, dtype=F16, batch=2, heads=4, kv_heads=2)
    options = {"mask": CAUSAL}
    if case == "listed mask":
        options["mask"] &= masks.documents(upload(np.zeros((2, kv_len), np.int32)))
    elif case == "paged":
        options["page_table"] = upload(np.zeros((2, 3), np.int32))
        options["kv_lengths"] = upload(np.full(2, 700, np.int64))
    elif case == "scalars":
        options = {"mask": masks.window(77, 3), "scale": 0.3, "softcap": 20.0, "v_scale": 1.5}
        options["sinks"] = upload(np.zeros(4, F32))
    options["splits"] = 3 if case == "split keys" else 1
    return [upload(x) for x in (q, k, v)], upload(np.empty_like(q)), options


def evaluate(formula, names):
    """Evaluates a formula of docs/bundle.md in which nothing is negative."""
    for ours, pythons in (("/", "//"), ("&&", " and "), ("||", " or ")):
        formula = formula.replace(ours, pythons)
    return eval(formula, names | {"ceildiv": lambda a, b: -(-a // b)})


def run(case, target):
    """Returns the launches that HIP got, and beside each what the bundle's manifest asks for."""
    inputs, out, options = make_problem(case, lambda array: OnAMD(array, ORDINALS[target]))
    kernel = fa_mlir.compile(*inputs, **options)
    assert kernel.target == target
    call = {name: options[name] for name in ("page_table", "kv_lengths") if name in options}
    workspace = np.empty(kernel.workspace_size(*inputs, **call), np.uint8)
    call |= {"out": out, "workspace": OnAMD(workspace, ORDINALS[target]), "stream": 0x70}
    with mock.patch.object(_runtime, "make_call", wraps=_runtime.make_call) as make_call:
        kernel(*inputs, **call)
    # On ROCm the default stream is 0, where CUDA has 1.
    assert (inputs[0].streams[0], inputs[0].streams[-1]) == (0, 0x70)

    entry = read_entry(kernel._program.compile_all_plans().output, "code-object")
    names = {
        "device": SimpleNamespace(
            processors=PROCESSORS[target], cluster_size=1, max_blocks=2**63 - 1
        ),
        "first_block": 0,
        "workspace": SimpleNamespace(address=workspace.ctypes.data),
    }
    for argument, view in zip(entry["arguments"], make_call.call_args.args[0], strict=True):
        fields = {f"size{dim}": size for dim, size in enumerate(view.shape)}
        fields |= {f"stride{dim}": stride for dim, stride in enumerate(view.strides)}
        names[argument["name"]] = SimpleNamespace(address=view.address, **fields)

    def encode(parameter):
        if integer := parameter.get("integer"):
            return evaluate(integer["value"], names).to_bytes(
                integer["bytes"], "little", signed=True
            )
        return ctypes.string_at(names[parameter["scalar"]["argument"]].address, 4)

    plan = next(plan for plan in entry["plans"] if evaluate(plan["guard"], names))
    for launch in plan["launches"]:
        launch["values"] = list(map(encode, launch["parameters"]))
        launch["blocks"] = evaluate(launch["grid"][0], names)
    return plan["name"], list(zip(take_launches(), plan["launches"], strict=True))


@pytest.mark.parametrize(
    ("target", "case", "plan", "count"),
    [
        slow_unless((target, case[0]) == ("gfx950", "split keys"), target, *case)
        for target in ORDINALS
        for case in (
            ("prefill", "tiled", 1),
            ("split keys", "workspace", 2),
            ("listed mask", "tiled", 2),
            ("paged", "tiled", 1),
            ("scalars", "tiled", 1),
        )
    ],
)
def test_launches_agree_with_the_code_objects_metadata(with_fake, target, case, plan, count):
    ran, launches = with_fake(run, case, target)
    assert (ran, len(launches)) == (plan, count)
    for got, asked in launches:
        assert got["code"] == asked["code"]
        assert (got["gpu"], got["stream"]) == (f"{ORDINALS[target]}:", "0x70")
        metadata, packed = read_metadata(got["code"]), bytes.fromhex(got["arguments"])
        assert metadata.fields["name"] == got["launch"]
        # With no features named, it loads whether SRAM ECC and XNACK are on or off.
        assert metadata.fields["target"] == f"amdgcn-amd-amdhsa--{target}"

        # The grid's size is an argument of ours, so HIP has no hidden ones to add.
        assert {kind for _, _, kind in metadata.arguments} == {"by_value"}
        assert [packed[at : at + size] for at, size, _ in metadata.arguments] == asked["values"]
        assert metadata["kernarg_segment_size"] == len(packed)

        assert int(got["blocks"]) == asked["blocks"]
        assert int(got["threads"]) == metadata["max_flat_workgroup_size"]
        assert int(got["shared"]) == asked["shared_bytes"] <= LDS_BYTES[target]
        assert metadata["group_segment_fixed_size"] == 0


def count_blocks(case, max_sms):
    inputs, out, options = make_problem(case, lambda array: OnAMD(array, ORDINALS["gfx950"]))
    kernel = fa_mlir.compile(*inputs, **options)
    workspace = OnAMD(np.empty(1 << 20, np.uint8), ORDINALS["gfx950"])
    kernel(*inputs, out=out, workspace=workspace, max_sms=max_sms)
    return [int(launch["blocks"]) for launch in take_launches()]


@pytest.mark.parametrize("case", ["split keys", slow_unless(False, "listed mask")])
def test_no_launch_has_more_blocks_than_max_sms(with_fake, case):
    assert min(with_fake(count_blocks, case, None)) > 3
    assert max(with_fake(count_blocks, case, 3)) == 3


def run_pytorch_for_rocm():
    class Tensor(np.ndarray):
        """As much of one as the package reads. On ROCm too, its device is called "cuda"."""

        is_cuda, requires_grad, is_nested, layout = True, False, False, "strided"
        is_neg = _is_zerotensor = staticmethod(lambda: False)

        def get_device(self):
            return 1

        def data_ptr(self):
            return self.ctypes.data

        def stride(self):
            return tuple(stride // self.itemsize for stride in self.strides)

    torch = SimpleNamespace(
        Tensor=Tensor,
        version=SimpleNamespace(hip="7.1"),
        compiler=SimpleNamespace(is_dynamo_compiling=lambda: False),
        nn=SimpleNamespace(Parameter=None),
        dtype=None,
        strided="strided",
        autograd=SimpleNamespace(
            forward_ad=SimpleNamespace(_current_level=-1),
            graph=SimpleNamespace(increment_version=lambda tensor: None),
        ),
        _C=SimpleNamespace(
            _cuda_getCurrentRawStream=lambda ordinal: 0x50 + ordinal,
            _len_torch_dispatch_stack=lambda: 0,
            _is_tracing=lambda: False,
            _get_dispatch_mode=lambda key: None,
            _TorchDispatchModeKey=SimpleNamespace(PROXY=None),
            _functorch=SimpleNamespace(is_functorch_wrapped_tensor=lambda tensor: False),
        ),
    )
    q, k, v = (x.view(Tensor) for x in normal(1, 0, dtype=F16))
    with mock.patch.dict(sys.modules, torch=torch):
        fa_mlir.attention(q, k, v, out=q.copy())
        with pytest.raises(
            NotImplementedError, match=r"for gfx942, but GPU 1 \(MI355X\) is gfx950"
        ):
            fa_mlir.attention(q, k, v, out=q.copy(), target="gfx942")
    with pytest.raises(NotImplementedError, match="is gfx90a, but the targets are"):
        fa_mlir.attention(*(OnAMD(x, 2) for x in normal(1, 0, dtype=F16)))
    return take_launches()


def test_pytorch_gives_the_gpu_and_the_stream(with_fake):
    (launch,) = with_fake(run_pytorch_for_rocm)
    assert (launch["gpu"], launch["stream"]) == ("1:", "0x51")
    assert read_metadata(launch["code"]).fields["target"].endswith("gfx950")


def test_fa_run_finds_rocm_and_times_a_kernel(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").symlink_to(FAKE)

    def fa_run(target):
        command = [ROOT / "build/bin/fa-run", ROOT / "examples/causal.mlir", "--q-len=8", "--bench"]
        return subprocess.run(
            [*command, f"--target={target}"],
            env=os.environ | {"ROCM_PATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    # Ten calls take the fake's 250 ms.
    assert "median time: 25000.0 us" in fa_run("gfx942").stdout
    assert "for gfx950, but GPU 0 (MI300X) is gfx942" in fa_run("gfx950").stderr
