//===- Memory.cpp - Buffers, and loads to LDS -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions.h"
#include "Workgroup.h"

#include "llvm/Support/MathExtras.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::amd;
using llvm::Twine;

static constexpr unsigned kDwordBytes = 4;

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

Action amd::decodeMakeResource(Call &call) {
  return [in = call.operands, result = call.results[0]](Thread &thread) {
    write(thread, result,
          Workgroup::of(thread).getHandle(
              {.base = read<uint64_t>(thread, in[0]),
               .records = read<uint64_t>(thread, in[2]),
               .flags = read<uint32_t>(thread, in[3]),
               .stride = read<uint16_t>(thread, in[1])}));
  };
}

/// Checked at each use, since LLVM may make a resource that it never uses.
static void checkRaw(const Thread &thread, const BufferResource &resource) {
  // 9.1.8. The stride is bits 48 to 63, and the flags are bits 96 to 127.
  constexpr uint16_t kSwizzle = 1 << 15;
  constexpr uint32_t kDataFormat = 15 << 15, kAddThread = 1 << 23,
                     kReservedAndType = 0xf7000000;
  if (resource.stride & kSwizzle || resource.flags & kAddThread)
    thread.fail("swizzled and per-thread buffers are not emulated");
  if (!(resource.flags & kDataFormat) || resource.flags & kReservedAndType)
    thread.fail("the buffer's flags are " + hex(resource.flags) +
                ", but need a data format and no reserved bit, as 0x27000 has");
  if (resource.records > UINT32_MAX)
    thread.fail("the buffer has " + Twine(resource.records) +
                " bytes, but a resource keeps only 32 bits of that");
}

/// Returns the host's memory for the part of an access that is in range, which
/// is checked for each dword (9.1.5.1).
static std::span<std::byte> accessBuffer(const Thread &thread, uint64_t handle,
                                         uint32_t offset, uint32_t scalarOffset,
                                         unsigned bytes, bool writes) {
  const BufferResource &resource =
      Workgroup::of(thread).getResource(thread, handle);
  checkRaw(thread, resource);
  if (offset >= resource.records)
    return {};
  unsigned unit = std::min(bytes, kDwordBytes);
  uint64_t inRange =
      std::min<uint64_t>(bytes, llvm::alignTo(resource.records - offset, unit));
  // The manual checks where a dword starts and leaves out the scalar offset.
  // AMD's simulator, which follows gfx950, checks where it ends and counts it.
  if (inRange + offset + scalarOffset > resource.records)
    thread.fail("accesses " + Twine(inRange) + " bytes at offset " +
                Twine(offset) + " and scalar offset " + Twine(scalarOffset) +
                " of a buffer of " + Twine(resource.records) +
                ", which is in range by the manual but may not be on a GPU");
  uint64_t address = resource.base + offset + scalarOffset;
  checkAlignment(thread, address, unit);
  Access::Kind kind = writes ? Access::Kind::Write : Access::Kind::Read;
  return {thread.block->grid.global.access(thread, address, inRange, kind),
          inRange};
}

/// Whether the last operand, which is otherwise about caches, asks to swizzle.
static bool isSwizzled(const Call &call) {
  return call.getImmediate(call.operands.size() - 1) & 8;
}

static void copyAndFill(std::span<const std::byte> from, std::byte *to,
                        unsigned bytes) {
  std::fill(std::ranges::copy(from, to).out, to + bytes, std::byte(0));
}

Action amd::decodeBufferAccess(Call &call) {
  bool writes = call.results.empty();
  Operand data = writes ? call.operands[0] : call.results[0];
  if (data.bytes > 2 && data.bytes % kDwordBytes)
    return call.refuse("must move 1 or 2 bytes or whole dwords");
  if (isSwizzled(call))
    return call.refuse("is not emulated with swizzling");
  const Operand *in = &call.operands[writes];
  return [writes, data, handle = in[0], offset = in[1],
          scalarOffset = in[2]](Thread &thread) {
    std::span<std::byte> memory = accessBuffer(
        thread, read<uint64_t>(thread, handle), read<uint32_t>(thread, offset),
        read<uint32_t>(thread, scalarOffset), data.bytes, writes);
    if (writes)
      std::copy_n(locate(thread, data), memory.size(), memory.data());
    else
      copyAndFill(memory, locate(thread, data), data.bytes);
  };
}

//===----------------------------------------------------------------------===//
// Loads to LDS
//===----------------------------------------------------------------------===//

/// A lane writes whole dwords, and three take the room of four (9.1.9, 10.3).
/// The data moves at once: clocks report any access that could tell.
static void loadToLDS(Thread &thread, std::span<const std::byte> from,
                      uint32_t base, unsigned bytes) {
  unsigned written = std::max(bytes, kDwordBytes);
  checkAlignment(thread, base, kDwordBytes);
  Access access = Access::by(thread, Access::Kind::Write);
  access.end = Wave::of(thread).loads.issue(thread, base);
  access.asynchronous = true;
  uint32_t address = base + thread.lane * std::bit_ceil(written);
  copyAndFill(
      from, thread.block->shared.access({&thread, 1}, address, written, access),
      written);
}

static bool hasValidSize(Call &call) {
  uint64_t bytes = call.getImmediate(2);
  bool isWide = bytes == 12 || bytes == 16;
  if (isWide && call.chip != Chip::GFX950)
    call.refuse("needs gfx950 to load " + Twine(bytes) + " bytes");
  else if (!isWide && bytes != 1 && bytes != 2 && bytes != 4)
    call.refuse("must load 1, 2, 4, 12 or 16 bytes, not " + Twine(bytes));
  return call.refusal.empty();
}

/// The immediate offset moves both the source and the destination.
Action amd::decodeBufferLoadToLDS(Call &call) {
  if (!hasValidSize(call))
    return nullptr;
  if (isSwizzled(call))
    return call.refuse("is not emulated with swizzling");
  uint32_t bytes = call.getImmediate(2), immediate = call.getImmediate(5);
  if (immediate >= 1 << 12)
    return call.refuse("has only 12 bits for its offset of " +
                       Twine(immediate));
  return [=, in = call.operands](Thread &thread) {
    std::span<std::byte> from =
        accessBuffer(thread, read<uint64_t>(thread, in[0]),
                     read<uint32_t>(thread, in[3]) + immediate,
                     read<uint32_t>(thread, in[4]), bytes, /*writes=*/false);
    loadToLDS(thread, from, read<uint32_t>(thread, in[1]) + immediate, bytes);
  };
}

Action amd::decodeGlobalLoadToLDS(Call &call) {
  if (!hasValidSize(call))
    return nullptr;
  uint32_t bytes = call.getImmediate(2);
  int32_t immediate = call.getImmediate(3);
  if (!llvm::isInt<13>(immediate))
    return call.refuse("has only 13 bits for its offset of " +
                       Twine(immediate));
  return
      [=, source = call.operands[0], base = call.operands[1]](Thread &thread) {
        uint64_t address = read<uint64_t>(thread, source) + immediate;
        checkAlignment(thread, address, std::min(bytes, kDwordBytes));
        const std::byte *from = thread.block->grid.global.access(
            thread, address, bytes, Access::Kind::Read);
        loadToLDS(thread, {from, bytes},
                  read<uint32_t>(thread, base) + immediate, bytes);
      };
}
