//===- MatrixProbe.cpp - Tests the layout of matrices ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatrixProbe.h"

#include "Writer.h"

#include "fa/Runtime/OpenMatrix.h"

#include <bit>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

namespace {
constexpr uint32_t kLength = OpenMatrix::kLength, kMostElements = 256;

/// The memory of the kernel, which loads `matrix` and takes it apart.
struct Memory {
  std::array<uint32_t, kMostElements> matrix;
  /// What each invocation holds, as `f32`.
  std::array<uint32_t, kMostElements> held;
  uint32_t length;
};
} // namespace

/// Returns the bits of an element that is unlike all others, and of its `f32`.
static std::pair<uint32_t, uint32_t> getElement(Component type, int64_t index) {
  // The numbers that follow 1.
  constexpr uint32_t kOne = std::bit_cast<uint32_t>(1.F), kHalfOne = 0x3c00;
  auto steps = uint32_t(index);
  if (type == Component::F16)
    return {kHalfOne + steps, kOne + (steps << 13)};
  uint32_t wide = kOne + (steps << 16);
  return {type == Component::BF16 ? wide >> 16 : wide, wide};
}

static Words writeKernel(Component type, uint32_t size, uint32_t lanes,
                         uint64_t address) {
  using enum spv::Op;
  using spv::Capability;
  constexpr auto kGlobal = uint32_t(spv::StorageClass::PhysicalStorageBuffer),
                 kInput = uint32_t(spv::StorageClass::Input);
  constexpr uint32_t kVersion = 0x10500, kAligned = Writer::kAligned;
  Writer w = {{spv::MagicNumber, kVersion, 0, /*bound=*/1, 0}};
  auto withText = [](Words words, std::string_view text, const Words &rest) {
    size_t first = words.size();
    words.resize(first + text.size() / 4 + 1);
    text.copy(reinterpret_cast<char *>(&words[first]), text.size());
    words.insert(words.end(), rest.begin(), rest.end());
    return words;
  };

  std::vector capabilities = {Capability::Shader,
                              Capability::PhysicalStorageBufferAddresses,
                              Capability::VulkanMemoryModel,
                              Capability::GroupNonUniform, kMatrixCapability};
  if (type == Component::F16)
    capabilities.push_back(Capability::Float16);
  if (type == Component::BF16)
    capabilities.insert(capabilities.end(),
                        {kBFloat16Capability, kBFloat16MatrixCapability});
  for (spv::Capability each : capabilities)
    w.add(OpCapability, {uint32_t(each)});
  w.add(OpExtension, withText({}, "SPV_KHR_cooperative_matrix", {}));
  if (type == Component::BF16)
    w.add(OpExtension, withText({}, "SPV_KHR_bfloat16", {}));
  w.add(OpMemoryModel, {uint32_t(spv::AddressingModel::PhysicalStorageBuffer64),
                        uint32_t(spv::MemoryModel::Vulkan)});
  Id function = w.makeId(), lane = w.makeId(), array = w.makeId();
  w.add(OpEntryPoint,
        withText({uint32_t(spv::ExecutionModel::GLCompute), function}, "probe",
                 {lane}));
  w.add(OpExecutionMode,
        {function, uint32_t(spv::ExecutionMode::LocalSize), lanes, 1, 1});
  w.add(OpDecorate, {lane, uint32_t(spv::Decoration::BuiltIn),
                     uint32_t(spv::BuiltIn::SubgroupLocalInvocationId)});
  w.add(OpDecorate, {array, uint32_t(spv::Decoration::ArrayStride), 4});

  Id none = w.getType(OpTypeVoid, {}), word = w.getType(OpTypeInt, {32, 0}),
     f32 = w.getType(OpTypeFloat, {32});
  auto constant = [&](uint64_t value) {
    return w.addValue(OpConstant, word, {uint32_t(value)});
  };
  bool isSum = type == Component::F32;
  Id element = isSum
                   ? f32
                   : w.getType(OpTypeFloat, type == Component::F16
                                                ? Words{16}
                                                : Words{16, kBFloat16Encoding});
  Id matrix = w.getType(kOpTypeMatrix,
                        {element, constant(uint32_t(spv::Scope::Subgroup)),
                         constant(size), constant(size),
                         constant(isSum ? kUsedAsSum : kUsedAsLeft)});
  w.add(OpTypeArray, {array, word, constant(sizeof(Memory) / 4)});
  Id toArray = w.getType(OpTypePointer, {kGlobal, array}),
     toWord = w.getType(OpTypePointer, {kGlobal, word});
  w.add(OpVariable, {w.getType(OpTypePointer, {kInput, word}), lane, kInput});
  Id start = w.addValue(OpConstantComposite, w.getType(OpTypeVector, {word, 2}),
                        {constant(address), constant(address >> 32)});
  Id zero = constant(0), pitch = constant(isSum ? size : size / 2),
     last = constant(offsetof(Memory, length) / 4);
  Words firsts;
  for (uint32_t index = 0; index < kLength; ++index)
    firsts.push_back(constant(offsetof(Memory, held) / 4 + index * lanes));

  w.add(OpFunction, {none, function, 0, w.getType(OpTypeFunction, {none})});
  w.add(OpLabel, {w.makeId()});
  Id memory = w.addValue(OpBitcast, toArray, {start});
  auto at = [&](Id index) {
    return w.addValue(OpAccessChain, toWord, {memory, index});
  };
  Id loaded = w.addValue(kOpLoadMatrix, matrix,
                         {at(zero), /*row major*/ zero, pitch, kAligned, 16});
  for (uint32_t index = 0; index < kLength; ++index) {
    Id held = w.addValue(OpCompositeExtract, element, {loaded, index});
    if (!isSum)
      held = w.addValue(OpFConvert, f32, {held});
    Id place = w.addValue(OpIAdd, word,
                          {firsts[index], w.addValue(OpLoad, word, {lane})});
    w.add(OpStore,
          {at(place), w.addValue(OpBitcast, word, {held}), kAligned, 4});
  }
  w.add(OpStore,
        {at(last), w.addValue(kOpMatrixLength, word, {matrix}), kAligned, 4});
  w.add(OpReturn, {});
  w.add(OpFunctionEnd, {});
  return std::move(w.words);
}

/// Returns the number, row by row, of the element that an invocation holds.
static int64_t locate(const OpenMatrix &layout, uint32_t lane, uint32_t index) {
  auto move = [&](std::span<const OpenMatrix::Place> bits, uint32_t number) {
    int64_t sum = 0;
    for (auto [row, column] : bits) {
      sum += (number & 1) * (row * layout.size + column);
      number >>= 1;
    }
    return sum;
  };
  return move(layout.lanes, lane) + move(layout.elements, index);
}

static bool isOpen(GPUDriver &driver, const OpenMatrix &layout,
                   Component type) {
  uint32_t lanes = driver.getTraits().subgroupSize;
  Memory memory = {};
  for (uint32_t index = 0, perWord = type == Component::F32 ? 1 : 2;
       index < lanes * kLength; ++index)
    memory.matrix[index / perWord] |= getElement(type, index).first
                                      << index % perWord * 16;

  Result<std::shared_ptr<void>> onDevice = driver.allocate(sizeof(memory));
  if (!onDevice)
    return false;
  Words words = writeKernel(type, uint32_t(layout.size), lanes,
                            reinterpret_cast<uint64_t>(onDevice->get()));
  std::string bytes(reinterpret_cast<const char *>(words.data()),
                    std::span(words).size_bytes());
  Result<std::unique_ptr<Kernel>> kernel =
      driver.load({{{Code::Format::SPIRV, std::move(bytes)}}},
                  {.kernel = "probe", .block = {lanes, 1, 1}});
  if (!kernel ||
      !driver.copy(onDevice->get(), &memory, sizeof(memory),
                   GPUDriver::Direction::ToDevice) ||
      !(*kernel)->launch({.grid = {1, 1, 1}}) ||
      !driver.copy(&memory, onDevice->get(), sizeof(memory),
                   GPUDriver::Direction::ToHost))
    return false;

  for (uint32_t place = 0; place < lanes * kLength; ++place)
    if (memory.held[place] !=
        getElement(type, locate(layout, place % lanes, place / lanes)).second)
      return false;
  return memory.length == kLength;
}

bool vulkan::hasOpenMatrices(GPUDriver &driver) {
  DeviceTraits traits = driver.getTraits();
  const OpenMatrix *layout = OpenMatrix::find(traits.subgroupSize);
  return layout && traits.matrixF16 == layout->size &&
         isOpen(driver, *layout, Component::F32) &&
         isOpen(driver, *layout, Component::F16) &&
         (!traits.matrixBF16 || isOpen(driver, *layout, Component::BF16));
}
