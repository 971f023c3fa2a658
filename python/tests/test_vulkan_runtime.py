"""The Vulkan driver and its staging, with kernels that are written in SPIR-V's assembly."""

import concurrent.futures
import ctypes
import dataclasses
import gc
import json
import mmap
import multiprocessing
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fa_mlir
from devices import BF16, F16, F32, normal, random
from fa_mlir import _compiler, _program, _runtime
from fa_mlir._view import Gpu
from vulkan_drivers import (
    CONDA,
    DRIVERS,
    LAVAPIPE,
    WITH_MATRICES,
    WITHOUT_MATRICES,
    ValidationError,
    validate,
)
from vulkan_kernels import (
    AXPY,
    STORE,
    SUBGROUPS,
    argument,
    assemble,
    bundle,
    integer,
    launch,
    load,
    plan,
    product,
    run,
    source,
)

ROOT = Path(__file__).resolve().parents[2]
FA_RUN, FAULTY = ROOT / "build/bin/fa-run", ROOT / "build/unittests/Runtime/faulty/libvulkan.so.1"
TRAITS = [
    f"device.{name}"
    for name in ("subgroup_size", "shared_bytes", "matrix_f16", "matrix_bf16", "open_matrices")
]

each_driver = pytest.mark.parametrize("driver", DRIVERS, indirect=True)


@pytest.fixture
def driver(request):
    driver = getattr(request, "param", LAVAPIPE[8])
    with driver.use():
        yield driver


def open_device(ordinal=0):
    return _runtime.Device("faDeviceCreateVulkan", ordinal)


def evaluate(formulas, *arrays, device=None):
    """Returns the values that kernels get for formulas, in which the arrays are x0, x1..."""
    inputs = [argument(f"x{i}", "input", "f32", x.ndim) for i, x in enumerate(arrays)]
    stores = [launch(STORE, f"out.address + {8 * i}", each) for i, each in enumerate(formulas)]
    out = np.zeros(len(formulas), np.int64)
    run(
        load(bundle([argument("out", "output", "i64", 1), *inputs], plan(*stores)), device),
        out,
        *arrays,
    )
    return out.tolist()


def axpy(x, y, z, columns="z.size1"):
    def matrix(name):
        if name == "workspace":
            return "workspace.address", "z.size1", "1"
        return f"{name}.address", f"{name}.stride0", f"{name}.stride1"

    parameters = integer(columns, 4), *matrix(x), {"scalar": {"argument": "alpha"}}
    return launch(AXPY, *parameters, *matrix(y), *matrix(z), grid="z.size0")


def load_axpy(*launches, device=None, **options):
    inputs = [argument(name, "input", "f32", 2) for name in "xy"]
    arguments = [*inputs, argument("z", "output", "f32", 2), argument("alpha", "scalar", "f32", 0)]
    return load(bundle(arguments, plan(*launches or [axpy(*"xyz")], **options)), device)


def load_two_steps(device=None):
    """Returns `z = alpha * (alpha * x + y) + y`, which goes through the workspace."""
    steps = axpy("x", "y", "workspace"), axpy("workspace", "y", "z")
    return load_axpy(*steps, workspace="4 * z.size0 * z.size1", device=device)


def load_kernel(code, **fields):
    load(bundle([], plan(launch(code, **fields)))).load_kernels()


# Devices


@each_driver
def test_guards_see_the_device(driver):
    expected = [
        driver.subgroup_size,
        32768,
        8 * driver.matrices,
        0,
        driver.matrices,
        os.cpu_count(),
        1,
    ]
    assert evaluate([*TRAITS, "device.processors", "device.cluster_size"]) == expected


@each_driver
def test_subgroups_are_full_and_in_order(driver):
    (size,), out = evaluate(TRAITS[:1]), np.zeros(64, np.int32)
    run(
        load(bundle([argument("to", "output", "i32", 1)], plan(launch(SUBGROUPS, "to.address")))),
        out,
    )
    assert (out[::-1] == np.arange(64).reshape(-1, size).sum(1).repeat(size)).all()


def test_only_the_devices_plans_are_loaded(driver):
    def plans(*sizes):
        for size in sizes:
            guard = f"device.subgroup_size == {size} && x.size0 > 0"
            code = source(block=(size, 1, 1))
            yield plan(launch(code, block=(size, 1, 1)), name=str(size), guard=guard)

    x = argument("x", "input", "f32", 1)
    executable = load(bundle([x], *plans(4, 8)))
    executable.load_kernels()
    assert run(executable, random(1)) == "8"
    with pytest.raises(
        NotImplementedError, match=r"== 4 && x.size0 > 0\n  device.subgroup_size is 8$"
    ):
        run(load(bundle([x], *plans(4))), random(1))


@pytest.mark.parametrize(
    ("variables", "ordinal", "message"),
    [
        ({}, 1, r"no Vulkan device 1 .*the devices are:\n  0: llvmpipe"),
        ({}, -1, "no Vulkan device -1"),
        ({"FA_VULKAN_DEVICE": "Radeon"}, 0, "with FA_VULKAN_DEVICE=Radeon; the devices are"),
        ({"FA_VULKAN_DEVICE": "1"}, 0, "with FA_VULKAN_DEVICE=1;"),
        (
            {"FA_VULKAN_MATRICES": "off"},
            0,
            "FA_VULKAN_MATRICES is 'off', but must be 0, 1 or sealed",
        ),
        ({"FA_VULKAN_PROCESSORS": "0"}, 0, "FA_VULKAN_PROCESSORS is '0', but must be a number"),
        ({"FA_VULKAN_PROCESSORS": "8x"}, 0, "FA_VULKAN_PROCESSORS is '8x'"),
        ({"VK_DRIVER_FILES": "none.json"}, 0, "cannot start Vulkan: no Vulkan driver is installed"),
    ],
)
def test_a_device_that_cannot_be_opened(driver, variables, ordinal, message):
    errors = (fa_mlir.DeviceError, ValueError)
    with mock.patch.dict(os.environ, variables), pytest.raises(errors, match=message):
        open_device(ordinal)


@pytest.mark.parametrize("choice", ["", "0", "pipe"])
def test_a_device_is_chosen_by_number_or_name(driver, choice):
    with mock.patch.dict(os.environ, FA_VULKAN_DEVICE=choice):
        assert open_device().target == "vulkan"


def test_the_processors_may_be_given(driver):
    with mock.patch.dict(os.environ, FA_VULKAN_PROCESSORS="77"):
        assert evaluate(["device.processors"], device=open_device()) == [77]


def test_a_portability_driver_is_found(driver, tmp_path):
    manifest = json.loads(Path(os.environ["VK_DRIVER_FILES"]).read_text())
    manifest["file_format_version"] = "1.0.1"
    manifest["ICD"]["is_portability_driver"] = True
    (tmp_path / "driver.json").write_text(json.dumps(manifest))
    with mock.patch.dict(os.environ, VK_DRIVER_FILES=str(tmp_path / "driver.json")):
        assert evaluate(["1 + 2"], device=open_device()) == [3]


@pytest.mark.parametrize("lavapipe", [DRIVERS[1], DRIVERS[-1]])
def test_a_validation_message_fails_a_test(lavapipe):
    # The runtime does not look at decorations, and lavapipe does not mind this one.
    code = source(annotations="OpDecorate %thread_id Location 0")
    with pytest.raises(ValidationError, match="VUID-StandaloneSpirv-Location"), lavapipe.use():
        load_kernel(code)
    with pytest.raises(ValidationError, match="Location"):
        validate(assemble(code))
    validate(assemble(AXPY))


# Cooperative matrices


def multiply(n, threads, dtype):
    name = "f16" if dtype == F16 else "bf16"
    arguments = [argument(x, "input", name, 2) for x in "ab"] + [argument("c", "output", "f32", 2)]
    addresses = (f"{x}.address" for x in "abc")
    step = launch(product(n, threads, name), *addresses, block=(threads, 1, 1))
    (a, b), c = random(2, n, n, dtype=dtype), np.zeros((n, n), F32)
    run(load(bundle(arguments, plan(step))), a, b, c)
    np.testing.assert_allclose(c, a.astype(F32) @ b.astype(F32), atol=1e-5)


@pytest.mark.slow
def test_cooperative_matrices():
    validate(assemble(product(8, 8)), matrices=True)
    with WITH_MATRICES.use():
        multiply(8, 8, F16)
        with pytest.raises(NotImplementedError, match="needs cooperative matrices of 16x16 f16"):
            multiply(16, 8, F16)
        with pytest.raises(NotImplementedError, match="needs shaderBFloat16Type, which llvmpipe"):
            multiply(8, 8, BF16)
    with WITHOUT_MATRICES.use(), pytest.raises(NotImplementedError, match="FA_VULKAN_MATRICES=0"):
        multiply(8, 8, F16)


@pytest.mark.slow
def test_lavapipe_has_no_matrices_for_wider_subgroups():
    with dataclasses.replace(WITH_MATRICES, subgroup_size=16).use():
        assert evaluate(TRAITS) == [16, 32768, 0, 0, 0]


@pytest.mark.slow
def test_our_declarations_agree_with_newer_headers():
    header = ROOT / "lib/Runtime/Vulkan/Extensions.h"
    with WITH_MATRICES.environment():
        command = ["clang++-22", "-std=c++20", "-fsyntax-only", f"-I{CONDA}/include", "-xc++", "-"]
        text = f'#include "{header}"\nstatic_assert(VK_KHR_shader_bfloat16);'
        subprocess.run(command, input=text, text=True, check=True)


# Modules


def with_shared(words, element="%i32"):
    """Returns a kernel with a variable of 4 bytes in shared memory, and then an array."""
    declarations = f"""%count = OpConstant %i32 {words}
        %Pair = OpTypeStruct %i64 %i32
        %Array = OpTypeArray {element} %count
        %to_word = OpTypePointer Workgroup %i32
        %to_array = OpTypePointer Workgroup %Array
        %word = OpVariable %to_word Workgroup
        %array = OpVariable %to_array Workgroup"""
    return source(declarations=declarations, interface="%word %array")


def test_shared_memory_may_be_filled(driver):
    load_kernel(with_shared(8191))


@pytest.mark.parametrize(
    ("code", "block", "message"),
    [
        (with_shared(8192), None, r"32772 bytes of shared memory, but llvmpipe .* has 32768"),
        (with_shared(2048, "%v3"), None, "32784 bytes of shared memory"),
        (with_shared(2048, "%Pair"), None, "32776 bytes of shared memory"),
        (with_shared(2**32 - 1, "%Pair"), None, "4294967295 bytes of shared memory"),
        (source(capabilities="Geometry"), None, "capability 2, which the runtime does not enable"),
        (source(capabilities="GroupNonUniformClustered"), None, "_CLUSTERED_BIT, which llvmpipe"),
        (
            source(
                capabilities="DenormPreserve", annotations="OpExecutionMode %main DenormPreserve 32"
            ),
            None,
            "shaderDenormPreserveFloat32, which llvmpipe",
        ),
        (None, (2048, 1, 1), r"workgroups of 2048x1x1, .*\(maxComputeWorkGroupSize\)"),
        (None, (64, 32, 1), r"1024 invocations \(maxComputeWorkGroupInvocations\)"),
        (None, (512, 1, 1), r"32 subgroups of 8 \(maxComputeWorkgroupSubgroups\)"),
        (None, (4, 2, 1), "do not fill the subgroups of 8"),
    ],
    ids=lambda value: "" if isinstance(value, str) and "\n" in value else None,
)
def test_what_the_device_lacks_is_named(driver, code, block, message):
    with pytest.raises(NotImplementedError, match=f"kernel 'kernel' needs .*{message}"):
        load_kernel(code or source(block=block), block=block or (64, 1, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"kernel"', '"kernel2"', "is not a GLCompute entry point"),
        ("PhysicalStorageBuffer64", "Logical", "does not use PhysicalStorageBuffer64"),
        ("LocalSize 64", "LocalSize 32", "of 32x1x1, but is launched with blocks of 64x1x1"),
        ("Mode %main LocalSize 64 1 1", "ModeId %main LocalSizeId %row %one %one", "of 65535x1x1"),
        ("BuiltIn WorkgroupId", "BuiltIn NumWorkgroups", "reads NumWorkgroups"),
        ("OpTypeStruct %i64", "OpTypeStruct %i64 %i64", "has 16 bytes of push constants"),
        ("%push_struct PushConstant", "%push_struct StorageBuffer", "takes a descriptor"),
    ],
)
def test_a_module_must_keep_to_the_abi(driver, old, new, message):
    with pytest.raises(ValueError, match=message):
        load_kernel(source().replace(old, new))


def test_a_damaged_module_is_refused(driver):
    code = assemble(SUBGROUPS)
    for damaged, message in (
        (b"", "is not SPIR-V"),
        (code[:-1], "is not SPIR-V"),
        (code[4:], "is not SPIR-V"),
        (code[:24], "truncated instruction"),
        (code[:20] + bytes(4), "truncated instruction"),
        (assemble(SUBGROUPS, "1.4"), "is SPIR-V 1.4, but must be 1.5 or 1.6"),
    ):
        with pytest.raises(ValueError, match=message):
            load_kernel(damaged)
    with pytest.raises(NotImplementedError, match="has no SPIR-V"):
        load(bundle([], plan(launch(code)), form="ptx")).load_kernels()
    load_kernel(assemble(SUBGROUPS, "1.6"))


# Launches


@pytest.mark.parametrize("driver", [DRIVERS[1], DRIVERS[-1]], indirect=True)
@pytest.mark.parametrize("blocks", [65535, 2 * 65535 + 3])
def test_each_block_of_a_long_grid_runs_once(driver, blocks):
    x, counts = np.arange(blocks + 1, dtype=F32)[:, None], np.ones((blocks + 1, 1), F32)
    run(load_axpy(axpy(*"xzz")), x, x, counts[:-1], 1.0)
    assert (counts[:-1] == x[:-1] + 1).all()


@pytest.mark.parametrize("grid", [["1", "2", "1"], ["65535 * 65535 + 1", "1", "1"]])
def test_a_grid_that_cannot_be_folded(driver, grid):
    executable = load(bundle([argument("x", "input", "f32", 1)], plan(launch(source(), grid=grid))))
    with pytest.raises(NotImplementedError, match="Vulkan's are at most 4294836225x1x1"):
        run(executable, random(1))


def test_parameters_outgrow_one_buffer(driver):
    stores = [launch(STORE, f"out.address + {8 * i}", str(i), *["0"] * 1000) for i in range(5)]
    out = np.zeros(5, np.int64)
    run(load(bundle([argument("out", "output", "i64", 1)], plan(*stores))), out)
    assert out.tolist() == [0, 1, 2, 3, 4]


@each_driver
def test_launches_meet_in_the_workspace(driver):
    (x, y, z), executable = random(3, 50, 40), load_two_steps()
    workspace = np.zeros(z.nbytes + 16, np.uint8)
    run(executable, x, y, z, 2.0, workspace=workspace)
    assert (z == 2 * (2 * x + y) + y).all()
    for bad, message in (
        (None, "'workspace' has 0 bytes"),
        (workspace[32:], "has 7984 bytes, but plan 'only' needs 8000"),
        (workspace[8:], "not aligned to 16 bytes"),
    ):
        with pytest.raises(ValueError, match=message):
            run(executable, x, y, z, 2.0, workspace=bad)


def test_threads_share_a_device_and_an_output(driver):
    (x, y), z = random(2, 30, 64), np.zeros((30, 64), F32)
    executable = load_axpy(axpy(*"xzz"))

    def add_to_columns(first):
        for _ in range(10):
            run(executable, x[:, first::8], x[:, first::8], z[:, first::8], 1.0)

    x[:], z[:] = np.round(x * 8), np.round(y * 8)
    expected = z + 10 * x
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(add_to_columns, range(8)))
    assert (z == expected).all()


# Staging

VIEWS = {
    "whole": lambda a: a[:6].reshape(-1)[:30].reshape(6, 5),
    "rows": lambda a: a[1:13:2, 3:8],
    "elements": lambda a: a[::3, ::4][:6, :5],
    "transposed": lambda a: a.T[2:8, 1:6],
    "reversed": lambda a: a[::-2, ::-1][1:7, :5],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strided_views(driver, view):
    x, y, frame = random(3, 20, 20)
    y, expected = np.broadcast_to(y[0, :5], (6, 5)), frame.copy()
    view(expected)[:, :4] = (2 * view(x) + y)[:, :4]
    run(load_axpy(axpy(*"xyz", columns="4")), view(x), y, view(frame), 2.0)
    assert (frame == expected).all()


def test_the_gaps_of_a_view_are_not_touched(driver):
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), F32).reshape(3, -1)
    z, gap = pages[::2, :64], ctypes.c_void_p(pages[1].ctypes.data)
    z[:] = 1
    assert ctypes.CDLL(None).mprotect(gap, mmap.PAGESIZE, 0) == 0
    x = pages[::2, 64:128]
    x[:] = 1
    run(load_axpy(axpy(*"xzz")), x, x, z, 2.0)
    assert (z == 3).all()


def test_addresses_keep_their_alignment_and_overlap(driver):
    k, other = random(2, 10, 100)
    arrays = k[:, 1:], k[3:, 7:20], k[8:, 90:], other[5:, 33:]
    names = [f"x{i}.address" for i in range(4)]
    addresses = np.array(evaluate(names, *arrays))
    on_host = np.array([x.ctypes.data for x in arrays])
    assert (addresses % 256 == on_host % 256).all()
    assert len(set((addresses - on_host)[:3])) == 1
    assert addresses[0] != on_host[0]


def test_an_empty_call(driver):
    x = np.zeros((0, 4), F32)
    assert run(load_axpy(), x, x, x, 1.0) == "only"


def test_a_view_that_spans_too_much(driver):
    x = np.lib.stride_tricks.as_strided(random(1), (2, 1), (1 << 40, 4))
    with pytest.raises(fa_mlir.DeviceError, match=r"allocate 1099511627780 bytes.*in one piece"):
        run(load_axpy(), x, x, np.zeros((2, 1), F32), 1.0)


# Failures, through unittests/Runtime/FaultyVulkan.cpp

OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -2, -4


def in_faulty_process(function):
    """The loader that a process has opened stays, so the faulty one needs a new process."""
    spawn = multiprocessing.get_context("spawn")
    with LAVAPIPE[8].environment(), concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function).result()


def load_faulty():
    faulty = ctypes.CDLL(FAULTY)
    faulty.faultyVulkanGetLog.restype = ctypes.c_char_p
    faulty.faultyVulkanFail.restype = ctypes.c_bool
    return faulty


def run_two_steps(executable):
    x, y, z = random(3, 4, 4)
    run(executable, x, y, z, 2.0, workspace=np.zeros(64, np.uint8))
    assert (z == 2 * (2 * x + y) + y).all()


def fail_each_call(faulty):
    """Returns the errors, and checks that what survives one still works."""
    messages = []

    def fails(action, index):
        faulty.faultyVulkanFail(index, OUT_OF_DEVICE_MEMORY)
        try:
            action()
        except fa_mlir.DeviceError as error:
            messages.append(str(error))
            return True
        assert faulty.faultyVulkanFail(-1, 0), "a failure went unnoticed"
        return False

    device = open_device()
    executable = load_two_steps(device)
    for action in (
        open_device,
        lambda: load_axpy(device=device).load_kernels(),
        executable.load_kernels,
        lambda: run_two_steps(executable),
    ):
        index = 0
        while fails(action, index):
            index += 1

    faulty.faultyVulkanFail(index - 1, DEVICE_LOST)
    with pytest.raises(fa_mlir.DeviceError, match=r"run commands on .*the device was lost"):
        run_two_steps(executable)
    return messages


def fail_each_call_and_close():
    faulty = load_faulty()
    messages = fail_each_call(faulty)
    # The layer reports leaks when their device is destroyed.
    gc.collect()
    assert faulty.faultyVulkanGetLog().endswith(b"vkDestroyDevice\nvkDestroyInstance\n")
    return messages


def test_every_failure_is_an_error_and_leaks_nothing():
    messages = in_faulty_process(fail_each_call_and_close)
    assert all(each.endswith("memory (VK_ERROR_OUT_OF_DEVICE_MEMORY)") for each in messages)
    verbs = {"list", "open", "load", "allocate", "map", "start", "finish", "create", "run"}
    assert {message.split()[1] for message in messages} == verbs


def list_commands():
    faulty = load_faulty()
    run_two_steps(load_two_steps(open_device()))
    return re.findall(r"vkCmd(Copy|Dispatch|PipelineBarrier)", faulty.faultyVulkanGetLog().decode())


def test_a_barrier_follows_each_step():
    """lavapipe runs commands one by one, and the layer cannot follow addresses."""
    commands = in_faulty_process(list_commands)
    assert commands[1::2] == ["Copy"] * 3 + ["Dispatch"] * 2 + ["Copy"]
    assert commands[::2] == ["PipelineBarrier"] * 7


# The ways in


def one_key_bundle(copied):
    """Returns a bundle that copies an input. With one key, attention copies V."""
    arguments = [argument(name, "input", "f16", 4) for name in "qkv"]
    arguments.append(argument("out", "output", "f16", 4))
    for each in arguments:
        each |= {"shape": [-1, 1, 1, 4], "strided": False}
    code = source(
        "from:i64 to:i64",
        """%index = OpUConvert %i64 %block
        %bytes = OpIMul %i64 %index %eight
        %from_sum = OpIAdd %i64 %from %bytes
        %to_sum = OpIAdd %i64 %to %bytes
        %from_pointer = OpConvertUToPtr %to_i64 %from_sum
        %to_pointer = OpConvertUToPtr %to_i64 %to_sum
        %value = OpLoad %i64 %from_pointer Aligned 8
        OpStore %to_pointer %value Aligned 8""",
        declarations="%eight = OpConstant %i64 8",
    )
    return bundle(arguments, plan(launch(code, f"{copied}.address", "out.address", grid="q.size0")))


def test_fa_run_checks_and_times(tmp_path):
    reference = tmp_path / "entry.mlir"
    reference.write_text("""!t = tensor<?x1x1x4xf16>
        func.func @entry(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {
          %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t)
          return %o : !t
        }""")

    def fa_run(copied, *options):
        path = tmp_path / "entry.fab"
        path.write_bytes(one_key_bundle(copied))
        options = "--target=vulkan", "--check", f"--reference={reference}", *options
        return LAVAPIPE[8].run(FA_RUN, path, *options)

    result = fa_run("v", "--bench")
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"for vulkan on llvmpipe.*check passed", result.stdout, re.DOTALL)
    assert 0 < float(re.search(r"median time: (\S+) us", result.stdout)[1]) < 1e6
    assert "check failed" in fa_run("k").stdout
    assert "--emulate cannot run vulkan" in fa_run("v", "--emulate").stderr


def test_python_runs_host_arrays(driver):
    q, k, v = normal(1, 1, 4, dtype=F16, batch=3)
    with (
        mock.patch.object(_compiler, "targets", return_value=("vulkan",)),
        mock.patch.object(_compiler, "compile_lazily") as compile_lazily,
        mock.patch("fa_mlir._program.get_program", _program.Program),
    ):
        compile_lazily.return_value = _runtime.read_bundle(one_key_bundle("v"))
        assert (fa_mlir.attention(q, k, v, target="vulkan") == v).all()
        with pytest.raises(ValueError, match="'emulator' cannot run 'vulkan'"):
            fa_mlir.attention(q, k, v, target="vulkan", emulator=fa_mlir.Emulator())
        with pytest.raises(ValueError, match=r"'vulkan', but the arrays are on GPU 0 \(CUDA\)"):
            _program.Program(mock.Mock(), "vulkan", None).load(Gpu("CUDA", 0), None)
