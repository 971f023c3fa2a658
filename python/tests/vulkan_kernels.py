"""SPIR-V kernels and bundles that keep to lib/Runtime/Vulkan/README.md, with no compiler."""

import functools
import json
import struct
import subprocess
import zlib

import c_calls
from fa_mlir import _runtime
from vulkan_drivers import spirv_tool

_MODULE = """
OpCapability Shader
OpCapability Int64
OpCapability PhysicalStorageBufferAddresses
OpCapability VulkanMemoryModel
{capabilities}
OpMemoryModel PhysicalStorageBuffer64 Vulkan
OpEntryPoint GLCompute %main "kernel" %push %group_id %thread_id {interface}
OpExecutionMode %main LocalSize {block}
{annotations}
OpDecorate %group_id BuiltIn WorkgroupId
OpDecorate %thread_id BuiltIn LocalInvocationIndex
OpDecorate %Push Block
OpMemberDecorate %Push 0 Offset 0
%void = OpTypeVoid
%Main = OpTypeFunction %void
%bool = OpTypeBool
%i32 = OpTypeInt 32 0
%i64 = OpTypeInt 64 0
%f32 = OpTypeFloat 32
%v3 = OpTypeVector %i32 3
%Push = OpTypeStruct %i64
%push_struct = OpTypePointer PushConstant %Push
%push_i64 = OpTypePointer PushConstant %i64
%in_i32 = OpTypePointer Input %i32
%in_v3 = OpTypePointer Input %v3
%to_i32 = OpTypePointer PhysicalStorageBuffer %i32
%to_i64 = OpTypePointer PhysicalStorageBuffer %i64
%to_f32 = OpTypePointer PhysicalStorageBuffer %f32
%push = OpVariable %push_struct PushConstant
%group_id = OpVariable %in_v3 Input
%thread_id = OpVariable %in_i32 Input
%zero = OpConstant %i32 0
%one = OpConstant %i32 1
%subgroup = OpConstant %i32 3
%four = OpConstant %i64 4
%row = OpConstant %i32 65535
{declarations}
%main = OpFunction %void None %Main
%entry = OpLabel
%parameters_at = OpAccessChain %push_i64 %push %zero
%parameters = OpLoad %i64 %parameters_at
%group = OpLoad %v3 %group_id
%group_x = OpCompositeExtract %i32 %group 0
%group_y = OpCompositeExtract %i32 %group 1
%rows = OpIMul %i32 %group_y %row
%block = OpIAdd %i32 %rows %group_x
%thread = OpLoad %i32 %thread_id
{body}
OpReturn
OpFunctionEnd
"""


def source(parameters="", body="", *, block=(64, 1, 1), capabilities="", extensions="", **sections):
    """Returns a kernel in which each of `parameters`, a `name:type`, has been loaded."""
    fields = dict.fromkeys(("interface", "annotations", "declarations"), "") | sections
    offset, loads = 0, ""
    for name, type_ in (parameter.split(":") for parameter in parameters.split()):
        size = int(type_[1:]) // 8
        offset += -offset % size
        fields["declarations"] += f"\n%{name}_offset = OpConstant %i64 {offset}"
        loads += f"""
            %{name}_address = OpIAdd %i64 %parameters %{name}_offset
            %{name}_at = OpConvertUToPtr %to_{type_} %{name}_address
            %{name} = OpLoad %{type_} %{name}_at Aligned {size}"""
        offset += size
    head = [f"OpCapability {name}" for name in capabilities.split()]
    head += [f'OpExtension "{name}"' for name in extensions.split()]
    return _MODULE.format(
        capabilities="\n".join(head),
        block=" ".join(map(str, block)),
        body=f"{loads}\n{body}",
        **fields,
    )


@functools.cache
def assemble(text, version="1.5"):
    tool = spirv_tool("spirv-as", matrices="SPV_KHR_cooperative_matrix" in text)
    command = [tool, "--target-env", f"spv{version}", "-o", "-", "-"]
    return subprocess.check_output(command, input=text.encode())


STORE = source(
    "to:i64 value:i64",
    """%to_pointer = OpConvertUToPtr %to_i64 %to
    OpStore %to_pointer %value Aligned 8""",
)
"""`*to = value`."""


def _element(name):
    return f"""
        %{name}_row = OpIMul %i64 %i %{name}_stride0
        %{name}_column = OpIMul %i64 %j %{name}_stride1
        %{name}_index = OpIAdd %i64 %{name}_row %{name}_column
        %{name}_bytes = OpIMul %i64 %{name}_index %four
        %{name}_sum = OpIAdd %i64 %{name} %{name}_bytes
        %{name}_pointer = OpConvertUToPtr %to_f32 %{name}_sum"""


AXPY = source(
    "columns:i32 {} alpha:f32 {} {}".format(
        *(f"{name}:i64 {name}_stride0:i64 {name}_stride1:i64" for name in "xyz")
    ),
    f"""%inside = OpULessThan %bool %thread %columns
    OpSelectionMerge %end None
    OpBranchConditional %inside %then %end
    %then = OpLabel
    %i = OpUConvert %i64 %block
    %j = OpUConvert %i64 %thread
    {"".join(map(_element, "xyz"))}
    %x_value = OpLoad %f32 %x_pointer Aligned 4
    %y_value = OpLoad %f32 %y_pointer Aligned 4
    %scaled = OpFMul %f32 %alpha %x_value
    %result = OpFAdd %f32 %scaled %y_value
    OpStore %z_pointer %result Aligned 4
    OpBranch %end
    %end = OpLabel""",
)
"""`z[block, thread] = alpha * x[block, thread] + y[block, thread]` in the first `columns`."""

SUBGROUPS = source(
    "to:i64",
    """%sum = OpGroupNonUniformIAdd %i32 %subgroup Reduce %thread
    %mine = OpAccessChain %shared_i32 %shared %thread
    OpStore %mine %sum NonPrivatePointer
    OpControlBarrier %workgroup %workgroup %acquire_release_shared
    %mirrored = OpISub %i32 %last %thread
    %theirs = OpAccessChain %shared_i32 %shared %mirrored
    %value = OpLoad %i32 %theirs NonPrivatePointer
    %index = OpUConvert %i64 %thread
    %bytes = OpIMul %i64 %index %four
    %address = OpIAdd %i64 %to %bytes
    %pointer = OpConvertUToPtr %to_i32 %address
    OpStore %pointer %value Aligned 4""",
    capabilities="GroupNonUniformArithmetic",
    interface="%shared",
    declarations="""%workgroup = OpConstant %i32 2
    %acquire_release_shared = OpConstant %i32 0x6108
    %last = OpConstant %i32 63
    %threads = OpConstant %i32 64
    %Shared = OpTypeArray %i32 %threads
    %shared_array = OpTypePointer Workgroup %Shared
    %shared_i32 = OpTypePointer Workgroup %i32
    %shared = OpVariable %shared_array Workgroup""",
)
"""`to[63 - thread]` is the sum of the indices of the threads in `thread`'s subgroup."""


def product(n, threads, dtype="f16"):
    """Returns a kernel for `c = a @ b` as one cooperative product of n x n x n."""
    bf16 = dtype == "bf16"
    return source(
        "a:i64 b:i64 c:i64",
        """%a_pointer = OpConvertUToPtr %to_half %a
        %b_pointer = OpConvertUToPtr %to_half %b
        %c_pointer = OpConvertUToPtr %to_f32 %c
        %lhs = OpCooperativeMatrixLoadKHR %A %a_pointer %zero %n Aligned 16
        %rhs = OpCooperativeMatrixLoadKHR %B %b_pointer %zero %n Aligned 16
        %sum = OpCooperativeMatrixMulAddKHR %C %lhs %rhs %nothing
        OpCooperativeMatrixStoreKHR %c_pointer %sum %zero %n Aligned 16""",
        block=(threads, 1, 1),
        capabilities="CooperativeMatrixKHR StorageBuffer16BitAccess "
        + ("BFloat16TypeKHR BFloat16CooperativeMatrixKHR" if bf16 else "Float16"),
        extensions="SPV_KHR_cooperative_matrix" + " SPV_KHR_bfloat16" * bf16,
        declarations=f"""%half = OpTypeFloat 16 {"BFloat16KHR" * bf16}
        %to_half = OpTypePointer PhysicalStorageBuffer %half
        %two = OpConstant %i32 2
        %n = OpConstant %i32 {n}
        %A = OpTypeCooperativeMatrixKHR %half %subgroup %n %n %zero
        %B = OpTypeCooperativeMatrixKHR %half %subgroup %n %n %one
        %C = OpTypeCooperativeMatrixKHR %f32 %subgroup %n %n %two
        %f32_zero = OpConstant %f32 0
        %nothing = OpConstantComposite %C %f32_zero""",
    )


def argument(name, kind, dtype, rank):
    return {"name": name, "kind": kind, "type": dtype, "shape": [-1] * rank, "strided": True}


def integer(value, size=8):
    return {"integer": {"bytes": size, "value": value}}


def launch(code, *parameters, grid="1", block=(64, 1, 1), **fields):
    """`code` is assembly or a binary, and a parameter that is a formula has 8 bytes."""
    return {
        "module": assemble(code) if isinstance(code, str) else code,
        "kernel": "kernel",
        "grid": [grid, "1", "1"] if isinstance(grid, str) else grid,
        "block": block,
        "cluster": ["1"] * 3,
        "shared_bytes": 0,
        "parameters": [integer(each) if isinstance(each, str) else each for each in parameters],
        "start": "in-order",
    } | fields


def plan(*launches, name="only", guard="1", workspace="0"):
    fields = {"name": name, "guard": guard, "warning": "", "workspace_bytes": workspace}
    return fields | {"launches": launches}


def bundle(arguments, *plans, name="entry", form="spirv"):
    """Returns the contents of a `.fab` file."""
    modules, code = [], b""

    def place(launch):
        nonlocal code
        modules.append([{"format": form, "offset": len(code), "bytes": len(launch["module"])}])
        code += launch["module"]
        return launch | {"module": len(modules) - 1}

    plans = [plan | {"launches": list(map(place, plan["launches"]))} for plan in plans]
    entry = {"name": name, "target": "vulkan", "arguments": arguments, "requirements": []}
    manifest = json.dumps({"entries": [entry | {"plans": plans}], "modules": modules}).encode()
    sizes = struct.pack("<IIQQ", 1, zlib.crc32(manifest + code), len(manifest), len(code))
    return b"\x89FAB\r\n\x1a\n" + sizes + manifest + code


def load(contents, device=None):
    return _runtime.Executable(_runtime.read_bundle(contents), device or _runtime.vulkan_device())


run = c_calls.launch
