//===- Float16.h - Sixteen-bit floating point in portable code ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_FLOAT16_H
#define FA_EMULATOR_FLOAT16_H

#include <bit>
#include <cstdint>

namespace fa_mlir::emulator {

inline float fromBF16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t(bits) << 16);
}

/// Has no branches and no subnormal operands, so that it is fast in vectors.
inline float fromF16(uint16_t bits) {
  uint32_t magnitude = bits & 0x7fff;
  uint32_t bias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  uint32_t normal = (magnitude << 13) + (bias << 23);
  auto subnormal = std::bit_cast<uint32_t>(int32_t(magnitude) * 0x1p-24f);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) |
                              uint32_t(bits & 0x8000) << 16);
}

/// Rounds to nearest, ties to even.
inline uint16_t toBF16(float value) {
  if (value != value)
    return 0x7fff;
  auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Rounds to nearest, ties to even.
inline uint16_t toF16(float value) {
  if (value != value)
    return 0x7fff;
  auto bits = std::bit_cast<uint32_t>(value);
  uint32_t sign = bits >> 16 & 0x8000;
  uint32_t magnitude = bits & 0x7fffffff;
  float size = std::bit_cast<float>(magnitude);
  if (size >= 65520.0f)
    return sign | 0x7c00;
  // Next to one half, floats are as far apart as subnormal halves are.
  if (size < 0x1p-14f)
    return sign | (std::bit_cast<uint32_t>(size + 0.5f) & 0x7ff);
  magnitude -= (127 - 15) << 23;
  return sign | (magnitude + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_FLOAT16_H
