//===- MatrixDescriptor.cpp - Operands of WGMMA in shared memory ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MatrixDescriptor.h"

#include "Swizzle.h"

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

// These are the canonical layouts of PTX ISA 9.7.15.5.1.2.1.3, in bytes.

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
