//===- LoopWatch.cpp - Finds loops that lavapipe cut short ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoopWatch.h"

#include "Writer.h"

#include <cstring>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;
using spv::Op;

namespace {
/// The words of the buffer. With the count in memory, and there twice, no
/// compiler can unroll the loop or foresee the comparison after it.
enum Word : uint8_t { kTrips, kExpectedTrips, kFlag, kWordCount };

/// Copies a module, and adds to it on the way.
class Watcher : public Writer {
public:
  Watcher(std::span<const uint32_t> header, uint64_t address)
      : Writer{{header.begin(), header.end()}}, address(address) {}

  /// Adds what `addLoop` uses. The module's own declarations must be complete.
  void addDeclarations() {
    integer = getType(Op::OpTypeInt, {32, 0});
    boolean = getType(Op::OpTypeBool, {});
    Id pair = getType(Op::OpTypeVector, {integer, 2});
    pointer =
        getType(Op::OpTypePointer,
                {uint32_t(spv::StorageClass::PhysicalStorageBuffer), integer});
    auto constant = [&](uint64_t value) {
      return addValue(Op::OpConstant, integer, {uint32_t(value)});
    };
    zero = constant(0);
    one = constant(1);
    for (size_t word = 0; word < kWordCount; ++word) {
      uint64_t place = address + word * sizeof(uint32_t);
      addresses[word] = addValue(Op::OpConstantComposite, pair,
                                 {constant(place), constant(place >> 32)});
    }
  }

  void addLoop() {
    Id before = makeId(), loop = makeId(), after = makeId(), raise = makeId(),
       end = makeId(), next = makeId();
    add(Op::OpBranch, {before});
    add(Op::OpLabel, {before});
    Id trips = load(kTrips);
    add(Op::OpBranch, {loop});

    add(Op::OpLabel, {loop});
    Id made = addValue(Op::OpPhi, integer, {zero, before, next, loop});
    add(Op::OpIAdd, {integer, next, made, one});
    Id goesOn = addValue(Op::OpULessThan, boolean, {next, trips});
    add(Op::OpLoopMerge, {after, loop, 0});
    add(Op::OpBranchConditional, {goesOn, loop, after});

    add(Op::OpLabel, {after});
    Id isCut = addValue(Op::OpULessThan, boolean, {next, load(kExpectedTrips)});
    add(Op::OpSelectionMerge, {end, 0});
    add(Op::OpBranchConditional, {isCut, raise, end});
    add(Op::OpLabel, {raise});
    add(Op::OpStore, {getPointer(kFlag), one, kAligned, sizeof(uint32_t)});
    add(Op::OpBranch, {end});
    add(Op::OpLabel, {end});
  }

private:
  Id getPointer(Word word) {
    return addValue(Op::OpBitcast, pointer, {addresses[word]});
  }

  Id load(Word word) {
    return addValue(Op::OpLoad, integer,
                    {getPointer(word), kAligned, sizeof(uint32_t)});
  }

  uint64_t address;
  Id integer = 0, boolean = 0, pointer = 0, zero = 0, one = 0;
  std::array<Id, kWordCount> addresses = {};
};
} // namespace

Result<std::unique_ptr<LoopWatch>> LoopWatch::create(const Device &device) {
  // Two would not do: the driver may count the next trip before it starts it.
  constexpr uint32_t kContents[kWordCount] = {4, 4, 0};
  Result<Buffer> buffer = Buffer::createOnDevice(device, sizeof(kContents));
  if (!buffer)
    return buffer.error();
  if (Status status = buffer->map(device); !status)
    return status.error();
  std::memcpy(buffer->data, kContents, sizeof(kContents));
  auto watch = std::make_unique<LoopWatch>();
  watch->buffer = std::move(*buffer);
  return watch;
}

Words LoopWatch::instrument(std::span<const uint32_t> module) const {
  Watcher writer(module.first(kHeaderWords), buffer.address);
  bool isInCode = false;
  forEachInstruction(
      module.subspan(kHeaderWords),
      [&](Op opcode, std::span<const uint32_t> instruction) {
        if (opcode == Op::OpFunction && !std::exchange(isInCode, true))
          writer.addDeclarations();
        if (opcode == Op::OpReturn)
          writer.addLoop();
        writer.words.insert(writer.words.end(), instruction.begin(),
                            instruction.end());
      });
  return std::move(writer.words);
}

bool LoopWatch::takeFlag() {
  return std::exchange(reinterpret_cast<uint32_t *>(buffer.data)[kFlag], 0);
}
