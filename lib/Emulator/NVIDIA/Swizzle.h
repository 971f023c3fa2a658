//===- Swizzle.h - The swizzles of shared memory --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_SWIZZLE_H
#define FA_EMULATOR_NVIDIA_SWIZZLE_H

#include <cstdint>

namespace fa_mlir::emulator::nvidia {

/// The unit that a swizzle moves.
constexpr unsigned kChunkBytes = 16;

/// Applies the swizzle whose span is 32, 64 or 128 bytes, or 0 for none. In
/// each line of 128 bytes, the index of a chunk is XORed with the low 1, 2 or 3
/// bits of the index of the line (PTX ISA 5.5.7).
constexpr uint32_t swizzle(uint32_t address, unsigned spanBytes) {
  unsigned chunks = spanBytes ? spanBytes / kChunkBytes : 1;
  return address ^ (address / 128 & (chunks - 1)) * kChunkBytes;
}

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_SWIZZLE_H
