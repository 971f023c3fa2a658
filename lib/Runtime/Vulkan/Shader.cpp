//===- Shader.cpp - What a SPIR-V kernel needs of a device ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Shader.h"

#include "Writer.h"

#include "../Errors.h"

#include <algorithm>
#include <map>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

namespace {

/// An instruction's operands. Those that a damaged one lacks read as 0.
struct Operands {
  uint32_t operator[](size_t index) const {
    return index < words.size() ? words[index] : 0;
  }
  std::span<const uint32_t> from(size_t index) const {
    return words.subspan(std::min(index, words.size()));
  }

  std::span<const uint32_t> words;
};

/// The room that a type takes in shared memory, which Vulkan bounds by the
/// layout of a storage buffer ("Shared Memory", in its chapter on shaders).
struct Layout {
  /// Sizes stop here, so that no product of two overflows.
  static constexpr uint64_t kMaxBytes = UINT32_MAX;

  void append(Layout member) {
    bytes = std::min(alignTo(member.alignment) + member.bytes, kMaxBytes);
    alignment = std::max(alignment, member.alignment);
  }
  Layout repeat(uint32_t count) const {
    uint64_t stride = std::min(alignTo(alignment), kMaxBytes);
    return {std::min(stride * count, kMaxBytes), alignment};
  }
  uint64_t alignTo(uint64_t multiple) const {
    multiple = std::max<uint64_t>(multiple, 1);
    return (bytes + multiple - 1) / multiple * multiple;
  }

  uint64_t bytes = 0, alignment = 1;
};

/// One pass suffices: a module defines its types and constants before it uses
/// them, and only names them earlier, as in decorations.
class Reader {
public:
  explicit Reader(const Launch &launch) : launch(launch) {}
  Result<Shader> read(std::span<const uint32_t> words);

private:
  void readType(spv::Op opcode, Operands operands);
  void readEntryPoint(Operands operands);
  void readExecutionMode(Operands operands);
  Status readVariable(Operands operands);
  Status readInstruction(spv::Op opcode, Operands operands);
  Error refuse(const auto &...pieces) const {
    return badBundle("kernel '", launch.kernel, "' ", pieces...);
  }

  const Launch &launch;
  Shader shader;
  Id function = 0;
  std::set<Id> interface, matrices;
  /// The constants that give the workgroup's size, if literals do not.
  std::span<const Id> workgroup;
  std::map<Id, spv::BuiltIn> builtIns;
  std::map<Id, uint32_t> constants;
  std::map<Id, Component> halfTypes;
  std::map<Id, Id> pointees;
  std::map<Id, Layout> layouts;
  Layout shared;
};
} // namespace

void Reader::readType(spv::Op opcode, Operands operands) {
  using enum spv::Op;
  Id id = operands[0];
  if (opcode == OpTypeBool) {
    layouts[id] = {4, 4};
  } else if (opcode == OpTypeInt || opcode == OpTypeFloat) {
    layouts[id] = {operands[1] / 8, operands[1] / 8};
    // Of the floats of 16 bits, only bfloat16 names its encoding.
    if (opcode == OpTypeFloat && operands[1] == 16)
      halfTypes[id] =
          operands.from(2).empty() ? Component::F16 : Component::BF16;
  } else if (opcode == OpTypeVector) {
    Layout element = layouts[operands[1]];
    layouts[id] = {element.repeat(operands[2]).bytes,
                   element.repeat(operands[2] == 2 ? 2 : 4).bytes};
  } else if (opcode == OpTypeMatrix) {
    layouts[id] = layouts[operands[1]].repeat(operands[2]);
  } else if (opcode == OpTypeArray) {
    layouts[id] = layouts[operands[1]].repeat(constants[operands[2]]);
  } else if (opcode == OpTypeStruct) {
    Layout members;
    for (Id member : operands.from(1))
      members.append(layouts[member]);
    layouts[id] = members.repeat(1);
  } else if (opcode == OpTypePointer) {
    layouts[id] = {8, 8};
    pointees[id] = operands[2];
  } else if (opcode == kOpTypeMatrix) {
    matrices.insert(id);
    if (halfTypes.contains(operands[1]) && constants[operands[5]] != kUsedAsSum)
      shader.factors.insert({halfTypes[operands[1]], constants[operands[3]],
                             constants[operands[4]]});
  }
}

void Reader::readEntryPoint(Operands operands) {
  std::span<const uint32_t> rest = operands.from(2);
  std::string_view name(reinterpret_cast<const char *>(rest.data()),
                        rest.size_bytes());
  size_t length = name.find('\0');
  if (spv::ExecutionModel(operands[0]) != spv::ExecutionModel::GLCompute ||
      length == name.npos || name.substr(0, length) != launch.kernel)
    return;
  function = operands[1];
  // Since SPIR-V 1.4, these are all of the global variables that it uses.
  rest = rest.subspan(length / 4 + 1);
  interface.insert(rest.begin(), rest.end());
}

void Reader::readExecutionMode(Operands operands) {
  using enum spv::ExecutionMode;
  if (operands[0] != function)
    return;
  auto mode = spv::ExecutionMode(operands[1]);
  if (mode == LocalSize)
    shader.workgroup = {operands[2], operands[3], operands[4]};
  else if (mode == LocalSizeId)
    workgroup = operands.from(2);
  else if (mode >= DenormPreserve && mode <= RoundingModeRTZ)
    shader.floatControls.emplace(mode, operands[2]);
}

Status Reader::readVariable(Operands operands) {
  using enum spv::StorageClass;
  Id id = operands[1];
  if (!interface.contains(id))
    return {};
  auto storage = spv::StorageClass(operands[2]);
  Layout layout = layouts[pointees[operands[0]]];
  if (storage == Workgroup)
    shared.append(layout);
  if (storage == Uniform || storage == UniformConstant ||
      storage == StorageBuffer)
    return refuse("takes a descriptor, but gets only addresses");
  if (storage == PushConstant && layout.bytes > sizeof(VkDeviceAddress))
    return refuse("has ", layout.bytes,
                  " bytes of push constants, but gets only an address");
  if (builtIns.contains(id) && builtIns[id] == spv::BuiltIn::NumWorkgroups)
    return refuse("reads NumWorkgroups, which is not the size of its grid; "
                  "pass that as a parameter");
  return {};
}

Status Reader::readInstruction(spv::Op opcode, Operands operands) {
  using enum spv::Op;
  switch (opcode) {
  case OpCapability:
    shader.capabilities.insert(spv::Capability(operands[0]));
    break;
  case OpMemoryModel:
    if (spv::AddressingModel(operands[0]) !=
        spv::AddressingModel::PhysicalStorageBuffer64)
      return refuse("does not use PhysicalStorageBuffer64 addressing");
    break;
  case OpEntryPoint:
    readEntryPoint(operands);
    break;
  case OpExecutionMode:
  case OpExecutionModeId:
    readExecutionMode(operands);
    break;
  case OpDecorate:
    if (spv::Decoration(operands[1]) == spv::Decoration::BuiltIn)
      builtIns[operands[0]] = spv::BuiltIn(operands[2]);
    break;
  case OpConstant:
  case OpSpecConstant:
    constants[operands[1]] = operands[2];
    break;
  case OpConstantComposite:
  case OpSpecConstantComposite:
    // This takes precedence over the execution modes.
    if (builtIns.contains(operands[1]) &&
        builtIns[operands[1]] == spv::BuiltIn::WorkgroupSize)
      workgroup = operands.from(2);
    break;
  case OpCompositeInsert:
    shader.opensMatrices |= matrices.contains(operands[0]);
    break;
  case OpVariable:
    return readVariable(operands);
  default:
    readType(opcode, operands);
  }
  return {};
}

Result<Shader> Reader::read(std::span<const uint32_t> words) {
  constexpr uint32_t kFirstVersion = 0x10500, kLastVersion = 0x10600;
  if (words.size() < kHeaderWords || words[0] != spv::MagicNumber)
    return refuse("is not SPIR-V");
  if (words[1] < kFirstVersion || words[1] > kLastVersion)
    return refuse("is SPIR-V ", words[1] >> 16, '.', words[1] >> 8 & 0xff,
                  ", but must be 1.5 or 1.6");
  shader.letsSubgroupsVary = words[1] > kFirstVersion;

  for (words = words.subspan(kHeaderWords); !words.empty();) {
    size_t count = words[0] >> spv::WordCountShift;
    if (count == 0 || count > words.size())
      return refuse("has a truncated instruction");
    if (Status status = readInstruction(spv::Op(words[0] & spv::OpCodeMask),
                                        {words.subspan(1, count - 1)});
        !status)
      return status.error();
    words = words.subspan(count);
  }

  if (function == 0)
    return refuse("is not a GLCompute entry point of its module");
  auto &[x, y, z] = shader.workgroup;
  if (workgroup.size() == 3)
    shader.workgroup = {constants[workgroup[0]], constants[workgroup[1]],
                        constants[workgroup[2]]};
  if (shader.workgroup != launch.block)
    return refuse("has workgroups of ", x, 'x', y, 'x', z,
                  ", but is launched with blocks of ", launch.block[0], 'x',
                  launch.block[1], 'x', launch.block[2]);
  shader.sharedBytes = shared.bytes;
  return std::move(shader);
}

Result<Shader> Shader::read(std::span<const uint32_t> words,
                            const Launch &launch) {
  return Reader(launch).read(words);
}
