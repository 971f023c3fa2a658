"""Runs the same NumPy problem in the emulator or on a GPU, and checks what came out."""

import contextlib
import copy
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import fa_mlir
from fa_mlir import masks, testing
from fa_mlir._arrays import torch_gpu
from fa_mlir._program import choose_target
from fa_mlir._reference import Options
from fa_mlir._storage import INDICES
from fa_mlir._variant import OPERANDS

BF16, F16, F32, FP8 = ml_dtypes.bfloat16, np.float16, np.float32, ml_dtypes.float8_e4m3fn
CAUSAL = masks.causal()
MARKER = -7.0
HOPPER, BLACKWELL, MI300, MI355 = "sm_90a", "sm_100a", "gfx942", "gfx950"
AMD = (MI300, MI355)
APPLE = M1, M5 = "apple-m1", "apple-m5"
VULKAN = "vulkan"
PORTABLE = (*APPLE, VULKAN)
LOCKSTEP = (*AMD, *PORTABLE)


def schedule(**fields):
    return f"#fa.schedule<{', '.join(f'{k} = {v}'.lower() for k, v in fields.items())}>"


def lockstep(**fields):
    """Returns a schedule for a target whose warps fill their buffers together."""
    return schedule(**{"producer": False, "staging": 0} | fields)


def portable(**fields):
    """Returns a schedule for Apple's GPUs or for Vulkan."""
    return lockstep(**{"stages": 1, "overlap": False, "turns": False, "order": "hardware"} | fields)


def cooperative(**fields):
    """Returns schedules for lavapipe's and NVIDIA's matrices, by their size."""
    return {
        (VULKAN, 8): portable(queries=64, keys=8, groups=1, mma_rows=8, **fields),
        (VULKAN, 16): portable(queries=32, keys=32, groups=1, mma_rows=16, **fields),
    }


# A schedule for a `Device` is its text, or a dictionary with one for each target.
NAIVE = schedule(queries=4, keys=64, groups=4, naive=True)
TILED = {
    HOPPER: schedule(queries=128, keys=64, groups=2),
    (HOPPER, FP8): schedule(queries=128, keys=64, groups=2, overlap=False, flush=True),
    BLACKWELL: schedule(queries=128, keys=64, groups=1, score_stages=2, correction=True),
    MI300: lockstep(queries=128, keys=32, groups=1),
    MI355: lockstep(queries=128, keys=64, groups=1),
    M1: portable(queries=32, keys=16, groups=4),
    M5: portable(queries=64, keys=16, groups=4),
    VULKAN: portable(queries=32, keys=16, groups=2),
    **cooperative(rescale_threshold=8),
}
FAST_PLANS = ("tiled", "cluster", "workspace", "balanced")

each_kernel = pytest.mark.parametrize(
    "kernel", [{}, {"schedule": NAIVE, "plan": "naive"}], ids=["tiled", "naive"]
)
each_torch_device = pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)


def slow_unless(quick, *values, **options):
    return pytest.param(*values, marks=() if quick else pytest.mark.slow, **options)


def split_schedule(reduce, heads=2, slices=4, **more):
    """Returns a decode schedule. Forcing it compiles a quarter of what `splits` alone does."""
    fields = {"keys": 64, "groups": 1, "heads": heads, "slices": slices, "staging": 0} | more
    # Where there are no clusters, the workspace stands in for them.
    small = portable(queries=16, keys=16, groups=1, heads=heads, reduce="workspace", **more)
    amd = {"order": "hardware", "reduce": reduce.replace("cluster", "workspace")} | fields
    amd |= {"queries": 64 // slices, "mma_rows": 16, "stages": 1}
    hopper = fields | {"overlap": False, "reduce": reduce}
    return {
        **dict.fromkeys((*APPLE, VULKAN), small),
        **cooperative(heads=heads, reduce="workspace", **more),
        MI300: lockstep(**amd),
        MI355: lockstep(**amd | {"keys": 128}),
        HOPPER: schedule(queries=64 // slices, **hopper),
        (HOPPER, FP8): schedule(queries=64 // slices, **hopper, flush=True),
        BLACKWELL: schedule(queries=128 // slices, **fields, stages=1, reduce=reduce),
    }


def balanced_schedule(heads=2):
    return split_schedule("workspace", heads, order="balanced")


def column(values):
    """Returns one value for each row, to compare with every head and depth."""
    return np.array(values, F16)[:, None, None]


def random(*shape, dtype=F32):
    return np.random.default_rng(shape).standard_normal(shape, F32).astype(dtype)


def normal(q_len, kv_len, depth=64, *, dtype=BF16, batch=1, heads=1, kv_heads=1, v_depth=None):
    """Returns seeded Q, K and V."""
    rng = np.random.default_rng([q_len, kv_len, depth])
    shapes = (
        (batch, q_len, heads, depth),
        (batch, kv_len, kv_heads, depth),
        (batch, kv_len, kv_heads, v_depth or depth),
    )
    return [rng.standard_normal(shape, F32).astype(dtype) for shape in shapes]


def misalign(x):
    """Returns `x` in rows that start one element past a multiple of 16 bytes, among NaN."""
    pool = np.full((*x.shape[:-1], x.shape[-1] + 3), np.nan, x.dtype)
    pool[..., 1:-2] = x
    return pool[..., 1:-2]


def ramp(q_len, kv_len, depth=64, dtype=F16):
    """Returns inputs for which a row of the output is the mean of the visible `j + 1`."""
    q, k, v = normal(q_len, kv_len, depth, dtype=dtype)
    q[:] = 0
    v[:] = np.arange(1, kv_len + 1)[:, None, None]
    return q, k, v


def faint_tail(q_len, kv_len, peak=11, place=0):
    """Returns FP8 inputs whose key `place` scores `peak` at a scale of 1, and all others 0."""
    q, k = (np.zeros((1, length, 1, 128), FP8) for length in (q_len, kv_len))
    q[..., 0], k[:, place, :, 0] = 1, peak
    return q, k, np.ones_like(k)


def long_loops(device):
    return device.driver.for_long_loops() if device.target == VULKAN else contextlib.nullcontext()


def may_overlap(offsets):
    return offsets is not None and bool((offsets[1:] < offsets[:-1]).any())


def _owner(array):
    return array if array.base is None else _owner(array.base)


class _Framed:
    """An output and its LSE, filled with a marker and surrounded by more of it."""

    def __init__(self, shape, dtype, stats=False):
        *batch, length, heads, depth = shape
        spare, inside = [size + 1 for size in batch], [slice(size) for size in batch]
        self._frames = (
            np.full((*spare, length + 2, heads, depth + 8), MARKER, dtype),
            np.full((*spare, heads, length + 2, *[3] * stats), MARKER, F32),
        )
        self.out = self._frames[0][*inside, 1:-1, :, :depth]
        self.lse = self._frames[1][*inside, :, 1:-1, *[slice(2)] * stats]

    def results(self):
        """Returns O and LSE, after checking the memory around them."""
        results = self.out.copy(), self.lse.copy()
        self.out[:], self.lse[:] = MARKER, MARKER
        assert all((frame == MARKER).all() for frame in self._frames)
        return results


def _select(options, names):
    return {name: options[name] for name in names if name in options}


def _for_attention(options):
    """The tests' `seed` is the emulator's."""
    rest = {name: value for name, value in options.items() if name != "seed"}
    if "dropout_seed" in rest:
        rest["seed"] = rest.pop("dropout_seed")
    return rest


def select_meaning(options):
    """Returns those of a device's options that the reference takes."""
    return _select(_for_attention(options), Options.__annotations__)


class Device:
    plans = FAST_PLANS

    def __init__(self, schedule=None):
        """`schedule` is for the calls that name none."""
        self.schedule = schedule
        if schedule == NAIVE:
            self.plans = ("naive",)

    def takes(self, schedule):
        """Returns whether the device has the matrices that the text of a schedule asks for."""
        return True

    def for_offsets(self, offsets):
        """Returns the device for a call with these `q_offsets`, whose sequences may overlap."""
        return self

    def run(self, q, k, v, *, out_dtype=None, plan=None, with_lse=True, stats=False, **options):
        """Returns O and LSE, after checking the plan that ran and the memory around them.

        `plan` is a name, or a tuple of the names that may run; by default the fast ones.
        """
        out_dtype = out_dtype or (BF16 if q.dtype == FP8 else q.dtype)
        framed = _Framed((*q.shape[:-1], v.shape[-1]), out_dtype, stats)
        ran = self.launch(q, k, v, framed.out, framed.lse if with_lse else None, **options)
        expected = (plan,) if isinstance(plan, str) else plan or self.plans
        if "cluster" in expected and self.target in LOCKSTEP:
            expected = (*expected, "workspace")
        assert ran in expected
        out, lse = framed.results()
        return out, lse if with_lse else None

    def check(self, q, k, v, **options):
        """Like `run`, and holds the results to the accuracy rule."""
        out, lse = self.run(q, k, v, **options)
        checker = testing.Checker(q, k, v, **select_meaning(options))
        accuracies = [checker.measure(out, lse)]
        # Hopper multiplies in FP8 only if no LSE is asked for.
        if q.dtype == FP8 and self.target == HOPPER and lse is not None:
            out, _ = self.run(q, k, v, **options | {"with_lse": False})
            accuracies.append(checker.measure(out))
        for accuracy in accuracies:
            assert accuracy.ok, f"outside the accuracy rule: {accuracy}"
        return out, lse

    def launch(self, q, k, v, out, lse, *, seed=0, max_sms=None, check=None, **options):
        """Runs into `out` and `lse` with a workspace full of NaN, and returns the plan's name."""
        input_type = q.dtype.type
        with self.writing(out, lse) as (out, lse):
            q, k, v = self.upload_views(q, k, v)
            for name, value in _select(options, OPERANDS).items():
                options[name] = self.upload(value) if isinstance(value, np.ndarray) else value
            indices = {name: self.upload(options.pop(name)) for name in _select(options, INDICES)}
            options = {"schedule": self.schedule} | _for_attention(options) | self.options(seed)
            options |= indices
            if lse is not None:
                options["return_stats" if lse.ndim == out.ndim else "return_lse"] = True
            if isinstance(options["schedule"], dict):
                each = options["schedule"]
                options["schedule"] = each.get((self.target, input_type), each[self.target])
            # As with `attention`, only the plan that runs is compiled.
            with mock.patch.object(fa_mlir.Kernel, "_prepare_all_plans"):
                kernel = fa_mlir.compile(q, k, v, out=out, **options)
            call = {"out": out, "lse_out": lse, "max_sms": max_sms, **indices}
            workspace = self.scratch(kernel.workspace_size(q, k, v, **call))
            kernel(q, k, v, workspace=workspace, check=check, **call)
            return kernel.plan(q, k, v, **call)

    def backward(self, d_out, q, k, v, out, lse, *, grad_dtype=None, seed=0, wrt=(), **options):
        """Returns the gradients, after checking the memory around them. They start as NaN.

        `seed` is the emulator's, and `dropout_seed` that of the call.
        """
        frames = [_Framed(x.shape, grad_dtype or q.dtype) for x in (q, k, v)]
        for frame in frames:
            frame.out[:] = np.nan
        further = [np.full(x.shape, np.nan, str(x.dtype).removeprefix("torch.")) for x in wrt]
        names = {id(x): name for name, x in options.items()}
        options = {n: self.upload(x) if type(x) is np.ndarray else x for n, x in options.items()}
        options["wrt"] = [options[names[id(x)]] if id(x) in names else x for x in wrt]
        most = 64 * 512 * max((x.size for x in further), default=0)
        lists = 2**19 if options.get("mask") is not None else 0
        sums = q.size // q.shape[-1] * 1024 + k.size // k.shape[-1] * 8 + 256
        copies = sum((x.size // x.shape[-1] + 16) * (x.shape[-1] + 16) * 16 for x in (q, k, v, out))
        size = 4096 + 16 * lse.size + copies + max(4 * min(most, 2**24), sums + 4 * lists)
        options = _for_attention(options) | self.options(seed) | {"workspace": self.scratch(size)}
        with self.writing(*(frame.out for frame in frames), *further) as (dq, dk, dv, *d_wrt):
            arrays = self.upload_views(d_out, q, k, v, out, lse)
            fa_mlir.attention_backward(*arrays, dq=dq, dk=dk, dv=dv, d_wrt=d_wrt, **options)
        return [frame.results()[0] for frame in frames] + further

    def check_backward(self, d_out, q, k, v, *, d_lse=None, wrt=(), **options):
        """Like `backward` from the reference's O and LSE, and holds it to the accuracy rule."""
        meaning = select_meaning(options)
        out, lse = testing.reference(q, k, v, **meaning)
        saved = out.astype(q.dtype), lse.astype(F32)
        gradients = self.backward(d_out, q, k, v, *saved, d_lse=d_lse, wrt=wrt, **options)
        checker = testing.GradientChecker(d_out, q, k, v, d_lse=d_lse, wrt=wrt, **meaning)
        for name, accuracy in checker.measure(*gradients).items():
            assert accuracy.ok, f"{name} is outside the accuracy rule: {accuracy}"
        return gradients

    def combine(self, outs, lses, out_dtype=None):
        """Returns what `lse_combine` does, after checking the memory around it."""
        framed = _Framed(outs[0].shape, out_dtype or outs[0].dtype, lses[0].ndim == outs[0].ndim)
        with self.writing(framed.out, framed.lse) as (out, lse):
            parts = map(self.upload, outs), map(self.upload, lses)
            fa_mlir.lse_combine(*parts, out=out, lse_out=lse, **self.options(seed=0))
        return framed.results()


class _OnHost(Device):
    def upload(self, array):
        return array

    def upload_views(self, *arrays):
        return arrays

    def scratch(self, size):
        memory = np.full(size + 256, 0xFF, np.uint8)
        return memory[-memory.ctypes.data % 256 :][:size]

    def writing(self, *arrays):
        return contextlib.nullcontext(arrays)


class Cpu(_OnHost):
    plans = ("linalg",)
    target = "cpu"

    def options(self, seed):
        return {"target": self.target}


class Emulated(_OnHost):
    _allows_races = False

    def __init__(self, schedule=None, target=HOPPER):
        super().__init__(schedule)
        self.target = target

    def for_offsets(self, offsets):
        other = copy.copy(self)
        other._allows_races = may_overlap(offsets)
        return other

    def options(self, seed):
        emulator = fa_mlir.Emulator(seed, processors=4, allow_global_races=self._allows_races)
        return {"target": self.target, "emulator": emulator}


def _fits_f16(array):
    return _owner(array).dtype == array.dtype == BF16 and not (abs(array.astype(F32)) > 6e4).any()


def _as_f16(array):
    """Returns the same view of a copy in f16, which is all that lavapipe's matrices take."""
    owner = _owner(array)
    offset = array.ctypes.data - owner.ctypes.data if array.size else 0
    return np.ndarray(array.shape, F16, owner.ravel("K").astype(F16), offset, array.strides)


class OnVulkan(_OnHost):
    target = VULKAN

    def __init__(self, driver):
        super().__init__()
        self.driver = driver

    def options(self, seed):
        return {"target": self.target}

    def takes(self, schedule):
        size = self.driver.matrix_size
        return f"mma_rows = {size}," in schedule if size else "mma_rows" not in schedule

    def launch(self, q, k, v, out, lse, **options):
        """Leads as many tests as it can to the matrices."""
        size = self.driver.matrix_size
        if size == 8 and all(map(_fits_f16, (q, k, v))):
            q, k, v = map(_as_f16, (q, k, v))
        has_matrices = size and k.dtype in ((F16,) if size == 8 else (F16, BF16))
        if has_matrices and isinstance(options.get("schedule"), dict):
            options["schedule"] = options["schedule"][VULKAN, size]
        return super().launch(q, k, v, out, lse, **options)


class Hardware(Device):
    @property
    def target(self):
        import torch  # noqa: F401 (it knows whose GPU this is, and may bring its own HIP)

        return choose_target(None, torch_gpu(0))

    def options(self, seed):
        return {"target": self.target}

    def upload(self, array):
        return self._mirror(array)[1]

    def upload_views(self, *arrays):
        """Arrays that view the same memory still do on the GPU."""
        memories = {}
        for array in arrays:
            memory, tensor = self._mirror(array, memories.get(id(_owner(array))))
            memories[id(_owner(array))] = memory
            yield tensor

    def scratch(self, size):
        return self.upload(np.full(size, 0xFF, np.uint8))

    @contextlib.contextmanager
    def writing(self, *arrays):
        """Yields the arrays on the GPU, and then copies back all the memory that they view."""
        mirrors = [(None, None) if array is None else self._mirror(array) for array in arrays]
        yield [tensor for _, tensor in mirrors]
        for array, (memory, _) in zip(arrays, mirrors, strict=True):
            if array is not None:
                _owner(array).reshape(-1).view(np.uint8)[:] = memory.cpu().numpy()

    def _mirror(self, array, memory=None):
        """Returns a copy of all the memory that `array` views, and the same view of that."""
        import torch

        owner = _owner(array)
        if memory is None:
            memory = torch.from_numpy(owner.ravel("K").view(np.uint8)).cuda()
        dtype = getattr(torch, array.dtype.name)
        if array.size == 0:
            return memory, torch.empty(array.shape, dtype=dtype, device="cuda")
        strides = [stride // array.itemsize for stride in array.strides]
        offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize
        return memory, memory.view(dtype).as_strided(array.shape, strides, offset)
