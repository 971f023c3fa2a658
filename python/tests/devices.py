"""Runs the same NumPy problem in the emulator or on an H100, and checks what came out."""

import ml_dtypes
import numpy as np

import fa_mlir
from fa_mlir import masks, testing

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
CAUSAL = masks.causal()
MARKER = -7.0


def normal(q_len, kv_len, depth=64, *, dtype=BF16, batch=1, heads=1, kv_heads=1, v_depth=None):
    """Returns seeded Q, K and V."""
    rng = np.random.default_rng([q_len, kv_len, depth])
    shapes = (
        (batch, q_len, heads, depth),
        (batch, kv_len, kv_heads, depth),
        (batch, kv_len, kv_heads, v_depth or depth),
    )
    return [rng.standard_normal(shape, F32).astype(dtype) for shape in shapes]


def ramp(q_len, kv_len, depth=64, dtype=F16):
    """Returns inputs for which a row of the output is the mean of the visible `j + 1`."""
    q, k, v = normal(q_len, kv_len, depth, dtype=dtype)
    q[:] = 0
    v[:] = np.arange(1, kv_len + 1)[:, None, None]
    return q, k, v


def _owner(array):
    return array if array.base is None else _owner(array.base)


class Device:
    def run(self, q, k, v, *, out_dtype=None, plan="tiled", **options):
        """Returns O and LSE, after checking the plan that ran and the memory around them."""
        (batch, q_len, heads, _), depth = q.shape, v.shape[3]
        out_frame = np.full((batch + 1, q_len + 2, heads, depth + 8), MARKER, out_dtype or q.dtype)
        lse_frame = np.full((batch + 1, heads, q_len + 2), MARKER, F32)
        out, lse = out_frame[:batch, 1:-1, :, :depth], lse_frame[:batch, :, 1:-1]
        assert self.launch(q, k, v, out, lse, **options) == plan
        results = out.copy(), lse.copy()
        out[:], lse[:] = MARKER, MARKER
        assert (out_frame == MARKER).all()
        assert (lse_frame == MARKER).all()
        return results

    def check(self, q, k, v, **options):
        """Like `run`, and holds the results to the accuracy rule."""
        out, lse = self.run(q, k, v, **options)
        meaning = {name: options[name] for name in ("mask", "align", "scale") if name in options}
        testing.assert_accurate(out, q, k, v, lse=lse, **meaning)
        return out, lse

    def call(self, q, k, v, out, lse, max_sms=None, **options):
        kernel = fa_mlir.compile(q, k, v, out=out, return_lse=True, target="sm_90a", **options)
        kernel(q, k, v, out=out, lse_out=lse, max_sms=max_sms)
        return kernel.plan(q, k, v, out=out, lse_out=lse)


class Emulated(Device):
    def launch(self, *arrays, seed=0, **options):
        return self.call(*arrays, emulator=fa_mlir.Emulator(seed, processors=4), **options)


class Hardware(Device):
    def launch(self, *arrays, seed=0, **options):
        import torch

        def upload(array):
            """Returns a copy of all the memory that `array` views, and the same view of that."""
            owner = _owner(array)
            memory = torch.from_numpy(owner.reshape(-1).view(np.uint8)).cuda()
            dtype = getattr(torch, array.dtype.name)
            if array.size == 0:
                return memory, torch.empty(array.shape, dtype=dtype, device="cuda")
            strides = [stride // array.itemsize for stride in array.strides]
            offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize
            return memory, memory.view(dtype).as_strided(array.shape, strides, offset)

        memories, tensors = zip(*map(upload, arrays), strict=True)
        plan = self.call(*tensors, **options)
        for array, memory in zip(arrays[3:], memories[3:], strict=True):
            _owner(array).reshape(-1).view(np.uint8)[:] = memory.cpu().numpy()
        return plan
