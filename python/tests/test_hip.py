"""What HIP is handed for real kernels, as unittests/Runtime/FakeHIP.cpp sees it.

The fake runs nothing, so its GPUs' arrays can be the host's. It is loaded in a process of its own,
where it cannot meet a real HIP.
"""

import concurrent.futures
import contextlib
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

import disguise
import fa_mlir
from code_objects import LDS_BYTES, read_entry, read_metadata
from devices import CAUSAL, F16, F32, normal, slow_unless
from fa_mlir import _variant, masks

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
    """Evaluates a formula of docs/reference/bundle.md in which nothing is negative."""
    for ours, pythons in (("/", "//"), ("&&", " and "), ("||", " or "), ("!(", "negate(")):
        formula = formula.replace(ours, pythons)
    return eval(formula, names | {"ceildiv": lambda a, b: -(-a // b), "negate": lambda a: not a})


def run(case, target):
    """Returns the launches that HIP got, and beside each what the bundle's manifest asks for."""
    inputs, out, options = make_problem(case, lambda array: OnAMD(array, ORDINALS[target]))
    kernel = fa_mlir.compile(*inputs, **options)
    assert kernel.target == target
    indices = {name: options[name] for name in ("page_table", "kv_lengths") if name in options}
    workspace = np.empty(kernel.workspace_size(*inputs, **indices), np.uint8)
    call = indices | {"out": out, "workspace": OnAMD(workspace, ORDINALS[target]), "stream": 0x70}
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
    given = kernel._dispatcher.read(
        kernel._fill(dict(zip("qkv", inputs, strict=True)) | {"out": out} | indices)
    )
    given |= {f"capture{n}": x for n, (_, x) in enumerate(_variant.captures(given))}
    for argument in entry["arguments"]:
        if argument["kind"] != "scalar":
            view = given[argument["name"]]
            fields = {f"size{dim}": size for dim, size in enumerate(view.shape)}
            fields |= {f"stride{dim}": stride for dim, stride in enumerate(view.strides)}
            names[argument["name"]] = SimpleNamespace(address=view.address, **fields)

    def encode(parameter):
        if integer := parameter.get("integer"):
            return evaluate(integer["value"], names).to_bytes(
                integer["bytes"], "little", signed=True
            )
        number = given[parameter["scalar"]["argument"]]
        return struct.pack("i" if isinstance(number, int) else "f", number)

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


@contextlib.contextmanager
def tensors_on_gpu_1(current_gpu):
    """Yields PyTorch's quick allocator, as a mock whose `made` lists its tensors."""
    import torch

    guards, made = torch._C._dynamo.guards, []

    def make(*layout):
        made.append(guards._empty_strided_cpu(*layout))
        return made[-1]

    allocate = mock.Mock(wraps=make, made=made)
    with (
        mock.patch.object(torch.version, "hip", "7.1"),
        mock.patch.object(torch._C, "_cuda_getDevice", return_value=current_gpu, create=True),
        mock.patch.object(torch._C, "_cuda_getCurrentRawStream", {1: 0x70}.get, create=True),
        mock.patch.object(guards, "_empty_strided_cuda", allocate),
        disguise.tensors_on(torch, disguise.ROCM, 1),
    ):
        yield allocate


def is_given(launch, tensor):
    return struct.pack("P", tensor.data_ptr()).hex() in launch["arguments"]


def run_tensors(current_gpu, stream):
    """Returns each launch of a call on GPU 1, and how often PyTorch's quick allocator was used."""
    import torch

    q, k, v = map(torch.from_numpy, make_problem("split keys", lambda array: array)[0])
    with tensors_on_gpu_1(current_gpu) as allocate:
        out = fa_mlir.compile(q, k, v, mask=CAUSAL, splits=3)(q, k, v, stream=stream)
    first, last = take_launches()
    for launch, tensor in ((first, q), (first, v), (last, out)):
        assert is_given(launch, tensor)
    return {(launch["gpu"], launch["stream"]) for launch in (first, last)}, allocate.call_count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("current_gpu", "stream", "expected"),
    [
        (1, None, ("0x70", 2)),
        (1, 0x70, ("0x70", 2)),
        (1, 0x80, ("0x80", 0)),
        (0, None, ("0x70", 0)),
    ],
)
def test_tensors_run_on_their_gpu_and_its_stream(with_fake, current_gpu, stream, expected):
    """The quick allocator knows only the current GPU and stream."""
    places, allocations = with_fake(run_tensors, current_gpu, stream)
    assert (places, allocations) == ({("1:", expected[0])}, expected[1])


def run_append():
    import torch

    from fa_mlir.torch import flash_attn_with_kvcache

    q, *caches = map(torch.from_numpy, make_problem("split keys", lambda array: array)[0])
    k, v = torch.zeros(2, 2, 2, 2, 64, dtype=q.dtype)
    call = *caches, k, v, *torch.zeros(2, 4096, 32), torch.zeros(2, dtype=torch.int32)
    with tensors_on_gpu_1(1) as allocate:
        out = flash_attn_with_kvcache(q, *call, num_splits=1)
        append, attention = take_launches()
        with pytest.raises(ValueError, match="'alibi_slopes' has shape"):
            flash_attn_with_kvcache(q, *call, num_splits=1, alibi_slopes=torch.ones(3))
    assert take_launches() == []
    # One allocation is the output, and the other has the new lengths and then the rotated queries.
    lengths, rotated = allocate.made[1], allocate.made[1][256:]
    assert len(rotated) == q.nbytes
    assert all(is_given(append, x) for x in (q, *call, lengths, rotated))
    assert all(is_given(attention, x) for x in (rotated, *caches, lengths, out))
    assert not is_given(attention, q)
    return {(launch["gpu"], launch["stream"]) for launch in (append, attention)}


@pytest.mark.slow
def test_attention_follows_its_append_on_the_stream(with_fake):
    assert with_fake(run_append) == {("1:", "0x70")}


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
        is_mps = False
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
