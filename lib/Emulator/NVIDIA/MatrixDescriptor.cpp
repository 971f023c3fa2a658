//===- MatrixDescriptor.cpp - Operands of products in shared memory -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatrixDescriptor.h"

#include "../Block.h"
#include "Swizzle.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;

/// PTX ISA 9.7.15.5.1.2.2
MatrixDescriptor::MatrixDescriptor(uint64_t bits) {
  static constexpr unsigned kSwizzleBytes[] = {0, 128, 64, 32};
  auto getBytes = [&](unsigned lowest) {
    return (bits >> lowest & 0x3fff) << 4;
  };
  start = getBytes(0);
  leadingOffset = getBytes(16);
  strideOffset = getBytes(32);
  baseOffset = bits >> 49 & 7;
  swizzleBytes = kSwizzleBytes[bits >> 62];
}

void MatrixDescriptor::read(std::span<const Thread> readers, Stamp end,
                            InputType type, bool transposed, unsigned first,
                            unsigned last, uint16_t *matrix,
                            unsigned pitch) const {
  const Thread &thread = readers.front();
  if (baseOffset)
    thread.fail("a descriptor with a base offset is not emulated");
  Access access = Access::by(thread, Access::Kind::Read);
  access.end = end;
  access.asynchronous = true;
  access.swizzleBytes = swizzleBytes;
  auto fetch = [&](uint32_t address, void *to) {
    std::memcpy(
        to, thread.block->shared.access(readers, address, kChunkBytes, access),
        kChunkBytes);
  };

  if (!transposed) {
    for (unsigned row = first; row < last; ++row) {
      uint16_t steps[kDepth];
      fetch(locateKMajor(row, 0), steps);
      fetch(locateKMajor(row, 8), steps + 8);
      for (unsigned k = 0; k < kDepth; ++k)
        matrix[k * pitch + row] = steps[k];
    }
  } else if (type != InputType::E4M3) {
    for (unsigned k = 0; k < kDepth; ++k)
      for (unsigned row = first; row < last; row += 8)
        fetch(locateMNMajor(row, k), &matrix[k * pitch + row]);
  } else {
    for (unsigned k = 0; k < kDepth; ++k) {
      for (unsigned row = first; row < last; row += kChunkBytes) {
        uint8_t low[kChunkBytes], high[kChunkBytes];
        fetch(locateMNMajor(row / 2, 2 * k), low);
        fetch(locateMNMajor(row / 2, 2 * k + 1), high);
        for (unsigned i = 0; i < kChunkBytes; ++i)
          matrix[k * pitch + row + i] = high[i] << 8 | low[i];
      }
    }
  }
}

// These are the canonical layouts of PTX ISA 9.7.15.5.1.2.1.3 and 9.7.16.3.3,
// in bytes.

uint32_t MatrixDescriptor::locateKMajor(unsigned row, unsigned k) const {
  uint32_t group = start + row / 8 * strideOffset;
  if (!swizzleBytes)
    return group + row % 8 * kChunkBytes + k / 8 * leadingOffset;
  return swizzle(group + row % 8 * swizzleBytes + k / 8 * kChunkBytes,
                 swizzleBytes);
}

uint32_t MatrixDescriptor::locateMNMajor(unsigned row, unsigned k) const {
  if (!swizzleBytes)
    return start + row / 8 * strideOffset + k % 8 * kChunkBytes +
           k / 8 * leadingOffset;
  unsigned offset = row * sizeof(uint16_t);
  return swizzle(start + offset % swizzleBytes +
                     offset / swizzleBytes * leadingOffset +
                     k % 8 * swizzleBytes + k / 8 * strideOffset,
                 swizzleBytes);
}
