"""PyTorch's `mps` tensors. Tensors on the host stand in for them, and `mac` for Metal."""

import functools
import importlib
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import disguise
import fa_mlir
import mac
from devices import CAUSAL, F16, normal, random
from fa_mlir import _attention, _metal, _program, masks, testing

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]


class Library:
    """Calls kernels as `_mps_MetalKernel` in PyTorch's torch/csrc/mps/Module.cpp does."""

    def __init__(self, torch, load):
        self._torch, self._load = torch, load

    def __getattr__(self, name):
        return functools.partial(self._call, self._load(name))

    def _call(self, launch, *arguments, threads, group_size):
        *tensors, scalars = arguments
        assert scalars
        assert all(type(word) is int for word in scalars)
        assert threads % group_size == 0
        torch = self._torch
        buffers = [torch._C.TensorBase.data_ptr(tensor) for tensor in tensors]
        storages = [torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()) for x in tensors]
        memory = list({x.numpy().ctypes.data: x.numpy() for x in storages}.values())
        launch(threads // group_size, group_size, buffers, scalars, memory)


@pytest.fixture
def torch(monkeypatch):
    """Returns PyTorch, in which every tensor is on `mps`."""
    torch = importlib.import_module("torch")

    def compile_shader(source):
        return Library(torch, lambda name: lambda *x: mac.compile_source(source, name)(*x[:-1]))

    def load_metallib(contents):
        return Library(torch, lambda name: mac.load_library(contents, name))

    patch = functools.partial(monkeypatch.setattr, raising=False)
    patch(torch.mps, "compile_shader", compile_shader)
    patch(torch.mps, "load_metallib", load_metallib)
    patch(torch.backends.mps, "is_available", lambda: True)
    patch(torch.backends.mps, "get_core_count", lambda: 4)
    patch(torch.backends.mps, "get_name", lambda: "Apple M5 Pro")
    patch(torch.Tensor, "is_cpu", False)
    patch(torch.Tensor, "is_mps", True)
    # There it is the address of an MTLBuffer object plus an offset, so those of two may be equal.
    patch(torch.Tensor, "data_ptr", lambda x: 4096 + x.storage_offset() * x.element_size())
    with disguise.tensors_on(torch, disguise.METAL):
        yield torch
    _metal.mps_device.cache_clear()
    _attention.dispatcher._table.bindings.clear()
    _program.get_program.cache_clear()


def on_mps(torch, *arrays):
    return [torch.from_numpy(array).clone() for array in arrays]


@pytest.mark.parametrize("target", [None, "apple-m5"])
def test_slices_of_one_tensor(torch, target):
    (packed,) = on_mps(torch, random(2, 70, 8, 32, dtype=F16))
    q, k, v = packed.split([4, 2, 2], dim=2)
    for _ in range(2):
        packed.neg_()
        out, lse = fa_mlir.attention(q, k, v, mask=CAUSAL, return_lse=True, target=target)
        testing.assert_accurate(*(x.numpy() for x in (out, q, k, v)), lse=lse.numpy(), mask=CAUSAL)


def test_a_workspace_with_tile_lists_and_partitions(torch):
    inputs, ids = normal(1, 600, 32, dtype=F16, heads=4), np.arange(600, dtype=np.int32) // 400
    *tensors, documents = on_mps(torch, *inputs, ids)
    kernel = fa_mlir.compile(*tensors, mask=masks.documents(documents), scale=0.25, splits=3)
    assert (kernel.target, kernel.plan(*tensors)) == ("apple-m1", "workspace")
    own = torch.full((16 + kernel.workspace_size(*tensors),), 0xFF, dtype=torch.uint8)
    for workspace in (None, own[16:]):
        out = kernel(*tensors, workspace=workspace).numpy()
        testing.assert_accurate(out, *inputs, mask=masks.documents(ids), scale=0.25)
    assert (own[:16] == 0xFF).all()


def test_guards_see_where_a_tensor_starts(torch):
    inputs = normal(5, 20, 32, dtype=F16)
    q, k, v = on_mps(torch, *inputs)
    shifted = torch.cat([q.new_zeros(1), q.flatten()])[1:].view(q.shape)
    kernel = fa_mlir.compile(q, k, v)
    assert kernel.workspace_size(shifted, k, v) > kernel.workspace_size(q, k, v)
    testing.assert_accurate(fa_mlir.attention(shifted, k, v).numpy(), *inputs)


def test_lse_combine(torch):
    outs, lses = on_mps(torch, random(2, 1, 5, 2, 8), random(2, 1, 2, 5))
    out, lse = fa_mlir.lse_combine(outs, lses)
    weights = lses.softmax(0).transpose(-1, -2)[..., None]
    np.testing.assert_allclose(out.numpy(), (outs * weights).sum(0).numpy(), atol=1e-5)
    np.testing.assert_allclose(lse.numpy(), lses.logsumexp(0).numpy(), atol=1e-5)


def test_what_mps_cannot_run_is_named(torch, monkeypatch):
    tensors = on_mps(torch, *normal(1, 1, 32, dtype=F16))
    with pytest.raises(ValueError, match="'sm_90a', but mps takes apple-m1 or apple-m5"):
        fa_mlir.attention(*tensors, target="sm_90a")
    monkeypatch.delattr(torch.mps, "load_metallib")
    with pytest.raises(NotImplementedError, match=r"needs torch.mps.load_metallib.*'apple-m1'"):
        fa_mlir.attention(*tensors, target="apple-m5")


def test_the_check_for_a_mac(torch, monkeypatch, tmp_path, capsys):
    archive = str(tmp_path / "check.pyz")
    subprocess.run([sys.executable, ROOT / "scripts/pack_mac_check.py", archive], check=True)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device: tensor.clone())

    def run():
        with pytest.raises(SystemExit) as stopped:
            runpy.run_path(archive, run_name="__main__")
        return stopped.value.code, capsys.readouterr().out.splitlines()[-1]

    assert run() == (0, "21 ok, 0 FAILED, 0 not run")
    monkeypatch.delattr(torch.mps, "load_metallib")
    idle = Library(torch, lambda name: lambda *arguments: None)
    monkeypatch.setattr(torch.mps, "compile_shader", lambda source: idle)
    assert run() == (1, "0 ok, 7 FAILED, 14 not run")
