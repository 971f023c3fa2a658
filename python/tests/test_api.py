"""What the Python calls do with good arguments. test_kernels*.py have the numerical cases."""

import concurrent.futures
import subprocess
import warnings

import ml_dtypes
import numpy as np
import pytest

import fa_mlir
from devices import FAST_PLANS, NAIVE
from fa_mlir import _compiler, _library, masks, ops, testing

BF16 = ml_dtypes.bfloat16
CAUSAL = masks.causal()


def operands(batch=2, q_len=5, kv_len=7, dtype=BF16):
    random = np.random.default_rng(0)
    shapes = [(batch, q_len, 4, 64), (batch, kv_len, 2, 64), (batch, kv_len, 2, 64)]
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def misaligned(array):
    copy = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    copy[...] = array
    return copy


class Foreign:
    """An array that speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Unversioned(Foreign):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)


@pytest.mark.parametrize("target", fa_mlir.targets())
def test_every_option_reaches_the_kernel(target):
    q, k, v = operands()
    options = {"mask": CAUSAL, "align": "top_left", "scale": 0.3}
    out, lse = fa_mlir.attention(
        q, k, v, **options, out_dtype="float32", return_lse=True, target=target
    )
    assert (out.dtype, lse.dtype) == (np.float32, np.float32)
    testing.assert_accurate(out, q, k, v, lse=lse, **options)


def test_description_is_readable():
    kernel = fa_mlir.compile(*operands(), mask=CAUSAL)
    q, kv = "tensor<?x?x4x64xbf16>", "tensor<?x?x2x64xbf16>"
    assert kernel.ir() == (
        f"func.func @attention(%q: {q}, %k: {kv}, %v: {kv}, %out: {q}) -> ({q}) {{\n"
        f"  %r:1 = fa.attention ins(%q, %k, %v : {q}, {kv}, {kv}) outs(%out : {q}) "
        "mask(#fa.causal)\n"
        f"  return %r#0 : {q}\n"
        "}\n"
    )


def test_sizes_strides_and_scales_do_not_recompile(monkeypatch):
    fa_mlir.attention(*operands(), scale=1.0)
    monkeypatch.delattr(_compiler, "compile_text")
    q, k, v = operands(batch=3, q_len=9, kv_len=4)
    q = np.ascontiguousarray(q.swapaxes(1, 2)).swapaxes(1, 2)
    k = np.broadcast_to(k[:1], k.shape)
    testing.assert_accurate(fa_mlir.attention(q, k, v, scale=-0.5), q, k, v, scale=-0.5)


def variant(seed, q_len=5, kv_len=7):
    """Returns options of one structure, in which every number and array depends on the seed."""
    random = np.random.default_rng(seed)
    ids, table = random.integers(2, size=kv_len), random.normal(size=3 + seed)
    gain, stride = ops.capture(1 + seed / 4), ops.capture(2 + seed)
    mask = masks.window(3 + seed, seed) & masks.chunked(4 + seed) | masks.prefix(seed)
    mask |= masks.documents(ids) & masks.function(lambda b, h, i, j: j % stride == 0)
    shapes = {"bias": (1 + seed % 2, 1, q_len, kv_len), "alibi_slopes": 4, "sinks": 4, "k_scale": 2}
    return {name: random.random(shape, np.float32) for name, shape in shapes.items()} | {
        "mask": mask,
        "score_mod": lambda s, b, h, i, j: gain * s + table[j],
        "softcap": 1.0 + seed,
        "v_scale": 2 + seed,
    }


def test_a_variants_numbers_and_arrays_do_not_recompile(monkeypatch):
    fa_mlir.attention(*operands(), **variant(0))
    monkeypatch.delattr(_compiler, "compile_text")
    inputs, options = operands(q_len=9, kv_len=20), variant(1, 9, 20)
    testing.assert_accurate(fa_mlir.attention(*inputs, **options), *inputs, **options)


def test_a_kernel_keeps_its_variant_and_a_call_may_replace_any_part():
    inputs, compiled = operands(), variant(0)
    kernel = fa_mlir.compile(*inputs, **compiled)
    for change in [*({name: value} for name, value in variant(1).items()), variant(2), {}]:
        assert kernel.plan(*inputs, **change) == "linalg"
        testing.assert_accurate(kernel(*inputs, **change), *inputs, **compiled | change)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_kernel_sees_the_new_contents_of_a_captured_array(dtype):
    q, k, v = operands()
    table = np.zeros(7, dtype)
    kernel = fa_mlir.compile(q, k, v, score_mod=lambda s, b, h, i, j: s + table[j])
    table[3] = 100
    assert (kernel(q, k, v) == v[:, 3:4].repeat(2, axis=2)).all()


def test_the_same_function_on_another_line_shares_its_kernel(monkeypatch):
    fa_mlir.attention(*operands(), mask=masks.function(lambda b, h, i, j: j != i))
    monkeypatch.delattr(_compiler, "compile_text")
    fa_mlir.attention(*operands(), mask=masks.function(lambda b, h, row, key: key != row))


def test_a_variant_takes_dlpack_arrays():
    inputs, visible, sinks = operands(), np.tri(5, 7, dtype=bool), np.ones(4, np.float32)
    out = fa_mlir.attention(*inputs, mask=masks.dense(Foreign(visible)), sinks=Foreign(sinks))
    testing.assert_accurate(out, *inputs, mask=CAUSAL, align="top_left", sinks=sinks)


@pytest.mark.parametrize("target", fa_mlir.targets())
@pytest.mark.filterwarnings("ignore::fa_mlir.PerformanceWarning")
def test_negative_strides(target):
    q, k, v = (array[:, ::-1] for array in operands())
    out = fa_mlir.attention(q, k, v, mask=CAUSAL, target=target)
    testing.assert_accurate(out, q, k, v, mask=CAUSAL)


def test_out_is_returned_and_sets_the_type():
    q, k, v = operands()
    out = np.empty(q.shape, np.float32)
    assert fa_mlir.attention(q, k, v, out=out) is out
    testing.assert_accurate(out, q, k, v)


@pytest.mark.parametrize("spelling", ["f32", "float32", np.float32, np.dtype("float32")])
def test_out_dtype_spellings(spelling):
    assert fa_mlir.attention(*operands(), out_dtype=spelling).dtype == np.float32


@pytest.mark.parametrize("wrap", [Foreign, Unversioned])
def test_dlpack(wrap):
    q, k, v = (array[:, 1:] for array in operands(dtype=np.float16))
    out = np.empty_like(q)
    fa_mlir.attention(wrap(q), wrap(k), wrap(v), out=wrap(out))
    testing.assert_accurate(out, q, k, v)
    assert np.array_equal(fa_mlir.attention(wrap(q), wrap(k), wrap(v)), out)


def test_kernel_fills_what_it_is_given():
    kernel = fa_mlir.compile(*operands(0, 0, 0), scale=1.0, return_lse=True)
    q, k, v = operands()
    out, lse = np.empty_like(q), np.empty((2, 4, 5), np.float32)
    workspace = np.empty(kernel.workspace_size(q, k, v), np.uint8)
    results = kernel(q, k, v, scale=0.2, out=out, lse_out=lse, workspace=workspace)
    assert results[0] is out
    assert results[1] is lse
    testing.assert_accurate(out, q, k, v, lse=lse, scale=0.2)


def test_plans_and_the_one_warning():
    q, k, v = operands()
    # An emulator of its own, as no other test may have used up the warning.
    kernel = fa_mlir.compile(q, k, v, target="sm_90a", emulator=fa_mlir.Emulator(seed=77))
    assert kernel.plan(q, k, v) in FAST_PLANS
    assert kernel.plan(*operands(batch=0)) == "empty"
    assert kernel.plan(misaligned(q), k, v) in FAST_PLANS

    pages = {"kv_lengths": np.array([7, 7], np.int32), "page_table": np.array([[0], [1]], np.int32)}
    kernel = fa_mlir.compile(q, k, v, **pages, target="sm_90a", emulator=fa_mlir.Emulator(seed=77))
    assert kernel.plan(q, misaligned(k), v, **pages) in FAST_PLANS
    # These are too large to copy, and are read in place.
    k[1], v[1] = k[0], v[0]
    pools = [np.broadcast_to(misaligned(x[0]), (1 << 24, *x.shape[1:])) for x in (k, v)]
    assert kernel.plan(q, *pools, **pages) in FAST_PLANS
    testing.assert_accurate(kernel(q, *pools, **pages), q, k, v)

    # No tile is this deep.
    deep = [np.tile(x, 16) for x in operands()]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = fa_mlir.compile(*deep, target="sm_90a", emulator=fa_mlir.Emulator(seed=77))
        assert kernel.plan(*deep) == "naive"
        caught.clear()
        for _ in range(2):
            testing.assert_accurate(kernel(*deep), *deep)
    assert [(w.category, w.filename) for w in caught] == [(fa_mlir.PerformanceWarning, __file__)]


def test_bits_depend_on_neither_the_emulator_nor_max_sms():
    q, k, v = operands()
    expected = fa_mlir.attention(q, k, v, target="sm_90a")
    kernel = fa_mlir.compile(q, k, v, target="sm_90a", emulator=fa_mlir.Emulator(5, processors=7))
    assert np.array_equal(kernel(q, k, v), expected)
    assert np.array_equal(kernel(q, k, v, max_sms=1), expected)


def test_schedule_report_and_levels():
    schedule = "#fa.schedule<queries = 64, keys = 64, groups = 1>"
    kernel = fa_mlir.compile(*operands(), target="sm_90a", schedule=schedule)
    assert kernel.target == "sm_90a"
    assert "queries = 64" in kernel.report
    assert "fa.softmax_warp_group" in kernel.ir("algorithm")
    assert "fa_tile." in kernel.ir("tile")
    assert "wgmma.mma_async" in kernel.ir("asm")


def test_a_schedule_may_have_a_byte_order_mark_and_crlf():
    text = "\N{BYTE ORDER MARK}\r\n" + NAIVE.replace(", ", ",\r\n") + "\r\n"
    inputs = operands()
    out = fa_mlir.attention(*inputs, target="sm_90a", schedule=text)
    testing.assert_accurate(out, *inputs)


def test_save_leaves_one_whole_file_or_none(tmp_path):
    kernel = fa_mlir.compile(*operands())
    kernel.save(tmp_path / "kernel.fab")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        kernel.save(tmp_path / "folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "kernel.fab"]
    assert (tmp_path / "kernel.fab").read_bytes().startswith(b"\x89FAB")


def test_threads_share_a_kernel():
    kernel = fa_mlir.compile(*operands())
    problems = [operands(q_len=length) for length in range(1, 17)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outs = list(pool.map(lambda problem: kernel(*problem), problems))
    for out, problem in zip(outs, problems, strict=True):
        testing.assert_accurate(out, *problem)


def test_ptxas_is_the_first_that_is_new_enough(monkeypatch, tmp_path):
    def install(folder, release):
        ptxas = tmp_path / folder / "ptxas"
        ptxas.parent.mkdir(parents=True)
        ptxas.write_text(f"#!/bin/sh\necho Cuda compilation tools, release {release}, V{release}.1")
        ptxas.chmod(0o755)
        return str(ptxas)

    monkeypatch.delenv("FA_PTXAS", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path}/old:{tmp_path}/new")
    monkeypatch.setattr(_compiler, "_TOOLKIT", str(tmp_path))
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    install("home/bin", "11.8")
    install("old", "12.6")
    assert _compiler.find_ptxas() == ""
    assert install("nvidia/cu13/bin", "13.0") == _compiler.find_ptxas()
    assert install("new", "12.10") == _compiler.find_ptxas()
    monkeypatch.setenv("FA_PTXAS", "")
    assert _compiler.find_ptxas() == ""


def test_library_is_self_contained():
    def run(*command):
        return subprocess.check_output([*command, _library._find()], text=True)

    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols").split()
    embedded = {f"fa{verb}Embedded" for verb in ("Run", "Try", "Enqueue")}
    embedded |= {"faGetEmbeddedWorkspace", "faAbortOnFailure"}
    assert set(exported) == {*_library._SIGNATURES, "faBundleGetEntry", *embedded}
    assert not [name for name in ("libLLVM", "libMLIR", "libcuda") if name in run("ldd")]
    # Packed relocations need glibc 2.36, whichever one the library was built with.
    assert "RELR" not in run("readelf", "--dynamic")
