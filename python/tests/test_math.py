"""The approximate functions of a region, bit by bit against float64, over all of f32."""

import math

import numpy as np
import pytest

import c_calls
from devices import F16, F32, NAIVE, VULKAN, Hardware, normal
from fa_mlir import _arrays, _compiler, _runtime, masks, ops

TINY, HUGE = float(np.finfo(F32).tiny), float(np.finfo(F32).max)

# What makes `%r` of `%x` and `%y`, the same in float64, and the absolute and relative errors.
FUNCTIONS = {
    "sin": ("math.sin %x", lambda x, y: np.sin(x), 1e-11, 2e-7),
    "cos": ("math.cos %x", lambda x, y: np.cos(x), 1e-11, 2e-7),
    "log": ("math.log %x", lambda x, y: np.log(x), 5e-7, 5e-7),
    "log2": ("math.log2 %x", lambda x, y: np.log2(x), 5e-7, 5e-7),
    "tanh": ("math.tanh %x", lambda x, y: np.tanh(x), 1e-6, 0),
    "erf": ("math.erf %x", lambda x, y: np.vectorize(math.erf)(x), 1e-6, 0),
    "exp": ("math.exp %x", lambda x, y: np.exp(x), TINY, 1e-5),
    "exp2": ("math.exp2 %x", lambda x, y: np.exp2(x), TINY, 1e-5),
    "sqrt": ("math.sqrt %x", lambda x, y: np.sqrt(x), math.sqrt(TINY), 1e-6),
    "rsqrt": ("math.rsqrt %x", lambda x, y: 1 / np.sqrt(x), 0, 1e-6),
    "divf": ("arith.divf %x, %y", lambda x, y: x / y, TINY, 1e-6),
}
# The errors beside inputs of f32.
PRECISE = {"log": (2e-7, 1e-7), "log2": (2.5e-7, 1e-7), "exp": (TINY, 4e-7)}


def operands():
    """Every exponent with both signs, the floats nearest to quarter turns, and the corners."""
    rng = np.random.default_rng(0)
    fractions = rng.integers(1 << 23, size=(4, 510))
    exponents = np.r_[0:255, 256:511] << 23
    spread = (exponents + fractions).astype(np.uint32).view(F32).ravel()
    turns = np.pi / 2 * np.r_[1:9, 10 ** np.arange(2, 8)]
    corners = [0, -0.0, 1, -1, 1e-45, TINY, HUGE, -HUGE, np.inf, -np.inf, np.nan, 88.7, -87.3]
    corners += [16367173 * 2.0**72]  # No f32 is nearer to a quarter turn.
    x = np.concatenate([spread, turns, np.linspace(-12, 12, 200), np.repeat(corners, len(corners))])
    y = rng.permutation(x)
    y[: len(spread) // 2] = np.roll(spread, 1)[: len(spread) // 2]
    y[-(len(corners) ** 2) :] = np.tile(corners, len(corners))
    return x.astype(F32), y.astype(F32)


def describe(element):
    """Heads 2n and 2n + 1 score the two halves of the bits of function n."""
    lines = []
    for n, (text, *_) in enumerate(FUNCTIONS.values()):
        lines += [
            f"%r{n} = {text} : f32 %bits{n} = arith.bitcast %r{n} : f32 to i32",
            f"%n{n} = arith.constant {n} : i32 %is{n} = arith.cmpi eq, %which, %n{n} : i32",
            f"%chosen{n + 1} = arith.select %is{n}, %bits{n}, %chosen{n} : i32",
        ]
    body = "\n".join(lines)
    return f"""
        !t = tensor<1x?x?x1x{element}>
        !lse = tensor<1x?x?xf32>
        !v = tensor<?xf32>
        func.func @f(%q: !t, %k: !t, %o: !t, %lse: !lse, %xs: !v, %ys: !v) -> (!t, !lse) {{
          %all:2 = fa.attention ins(%q, %k, %k : !t, !t, !t) outs(%o, %lse : !t, !lse)
              align(top_left) score {{
          ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
            %x = fa.read %xs[%i] : !v
            %y = fa.read %ys[%i] : !v
            %chosen0 = arith.constant 0 : i32
            %two = arith.constant 2 : i32
            %sixteen = arith.constant 16 : i32
            %which = arith.divui %h, %two : i32
            {body}
            %odd = arith.remui %h, %two : i32
            %shift = arith.muli %odd, %sixteen : i32
            %shifted = arith.shrui %chosen{len(FUNCTIONS)}, %shift : i32
            %half = arith.trunci %shifted : i32 to i16
            %score = arith.uitofp %half : i16 to f32
            fa.yield %score : f32
          }}
          return %all#0, %all#1 : !t, !lse
        }}"""


def evaluate(device, x, y, dtype):
    """Returns `[function, operand]`. With one key, the LSE is the score."""
    if isinstance(device, Hardware):
        import torch  # noqa: F401 (it knows whose GPU this is)

        driver = _runtime.gpu_device(_arrays.torch_gpu(0))
    elif device.target == VULKAN:
        driver = _runtime.vulkan_device()
    else:
        driver = _runtime.emulated_device(device.target, _runtime.Emulator())
    heads = 2 * len(FUNCTIONS)
    q, k = np.zeros((1, len(x), heads, 1), dtype), np.zeros((1, 1, 1, 1), dtype)
    lse = np.full((1, heads, len(x)), np.nan, F32)
    source = describe("f32" if dtype == F32 else "f16")
    bundle = _compiler.compile_text(source, device.target, NAIVE, "bundle").output
    executable = _runtime.Executable(_runtime.read_bundle(bundle), driver)
    with device.writing(q.copy(), lse) as outputs:
        arrays = *map(device.upload, (q, k, k)), *outputs, *map(device.upload, (x, y))
        c_calls.launch(executable, *arrays)
    halves = lse[0].round().astype(np.uint32)
    return (halves[::2] | halves[1::2] << 16).view(F32)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [F16, F32], ids=["f16", "f32"])
def test_each_function_over_all_floats(device, dtype):
    x, y = operands()
    failures = []
    for (name, (_, exact, *errors)), got in zip(
        FUNCTIONS.items(), evaluate(device, x, y, dtype), strict=True
    ):
        absolute, relative = PRECISE.get(name, errors) if dtype == F32 else errors
        with np.errstate(all="ignore"):
            want = exact(x.astype(float), y.astype(float))
            is_right = abs(got - want) <= absolute + relative * abs(want)
            is_right &= np.isfinite(want)
            is_right |= (got == want.astype(F32)) | (np.isnan(got) & np.isnan(want))
        x_is_subnormal, y_is_subnormal = ((a != 0) & (abs(a) < TINY) for a in (x, y))
        if name in ("log", "log2", "sqrt", "rsqrt"):
            is_right |= x_is_subnormal & (x < 0)  # It may be taken for -0.
        if name == "divf" and device.target == VULKAN:
            is_right |= x_is_subnormal | y_is_subnormal
        failures += [
            f"{name}({x[n]}, {y[n]}) = {got[n]}, not {want[n]}"
            for n in np.flatnonzero(~is_right)[:4]
        ]
    assert not failures, "\n".join(failures)


def test_sine_and_cosine_of_large_arguments(backend):
    def score_mod(s, b, h, i, j):
        return s + 4 * ops.sin(ops.to_float(j) * 2.0**20) + ops.cos(ops.to_float(i - j) * 2.0**100)

    backend.check(*normal(40, 150), score_mod=score_mod)


def test_exact_quotients_and_roots_are_not_rounded_down(backend):
    def visible(b, h, i, j):
        return (ops.floor(j * (i + 1) / (i + 1)) == j) & (ops.sqrt(ops.to_float(j * j)) == j)

    inputs = normal(130, 130)
    out, _ = backend.run(*inputs, mask=masks.function(visible))
    np.testing.assert_allclose(out.astype(F32), backend.run(*inputs)[0].astype(F32), atol=4e-3)
