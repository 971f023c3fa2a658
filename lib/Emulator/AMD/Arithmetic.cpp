//===- Arithmetic.cpp - Instructions of a single lane ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Block.h"
#include "../Float16.h"
#include "Float8.h"
#include "Instructions.h"

#include "llvm/ADT/StringSwitch.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::amd;

Action amd::decodeIndex(Call &call) {
  unsigned axis = call.name.back() - 'x';
  Operand result = call.results[0];
  if (call.name.starts_with("workgroup"))
    return [=](Thread &thread) {
      write<uint32_t>(thread, result, thread.block->index[axis]);
    };
  return [=](Thread &thread) {
    write<uint32_t>(thread, result, thread.getCoordinate(axis));
  };
}

/// `V_MBCNT_LO_U32_B32` and `V_MBCNT_HI_U32_B32`
Action amd::decodeLaneCount(Call &call) {
  return [shift = call.name == "mbcnt.hi" ? 32 : 0, mask = call.operands[0],
          addend = call.operands[1], result = call.results[0]](Thread &thread) {
    uint32_t below = ((uint64_t(1) << thread.lane) - 1) >> shift;
    write<uint32_t>(thread, result,
                    std::popcount(read<uint32_t>(thread, mask) & below) +
                        read<uint32_t>(thread, addend));
  };
}

static float flushSubnormal(float value) {
  return std::abs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value;
}

/// `V_EXP_F32` and its kin flush subnormals in every mode.
Action amd::decodeFunction(Call &call) {
  if (call.results[0].bytes != sizeof(float))
    return call.refuse("is emulated only on f32");
  auto function = llvm::StringSwitch<float (*)(float)>(call.name)
                      .Case(
                          "exp2", +[](float x) { return std::exp2(x); })
                      .Case(
                          "log", +[](float x) { return std::log2(x); })
                      .Case(
                          "rcp", +[](float x) { return 1 / x; })
                      .Case(
                          "rsq", +[](float x) { return 1 / std::sqrt(x); })
                      .Default(+[](float x) { return std::sqrt(x); });
  return [function, x = call.operands[0],
          result = call.results[0]](Thread &thread) {
    write(thread, result,
          flushSubnormal(function(flushSubnormal(read<float>(thread, x)))));
  };
}

/// `V_MED3_F32` gives the least of the others if an operand is a NaN.
Action amd::decodeMedian(Call &call) {
  if (call.results[0].bytes != sizeof(float))
    return call.refuse("is emulated only on f32");
  return [in = call.operands, result = call.results[0]](Thread &thread) {
    float a = read<float>(thread, in[0]), b = read<float>(thread, in[1]),
          c = read<float>(thread, in[2]);
    write(thread, result,
          std::isnan(a) || std::isnan(b) || std::isnan(c)
              ? std::fmin(std::fmin(a, b), c)
              : std::clamp(c, std::min(a, b), std::max(a, b)));
  };
}

/// `V_PERM_B32`
Action amd::decodeBytePermute(Call &call) {
  return [in = call.operands, result = call.results[0]](Thread &thread) {
    uint64_t data = uint64_t(read<uint32_t>(thread, in[0])) << 32 |
                    read<uint32_t>(thread, in[1]);
    auto bytes = read<std::array<uint8_t, 4>>(thread, in[2]);
    for (uint8_t &byte : bytes) {
      if (byte < 8)
        byte = data >> 8 * byte;
      else if (byte < 12) // The sign of one of the four halfwords.
        byte = data >> (16 * (byte - 8) + 15) & 1 ? 0xff : 0;
      else
        byte = byte == 12 ? 0 : 0xff;
    }
    write(thread, result, bytes);
  };
}

/// `V_CVT_PK_FP8_F32`
Action amd::decodeToFloat8(Call &call) {
  return [chip = call.chip, first = 2 * call.getImmediate(3),
          in = call.operands, result = call.results[0]](Thread &thread) {
    auto bytes = read<std::array<uint8_t, 4>>(thread, in[2]);
    for (unsigned i = 0; i < 2; ++i)
      bytes[first + i] = toFloat8(chip, read<float>(thread, in[i]));
    write(thread, result, bytes);
  };
}

/// `V_CVT_F32_FP8` and `V_CVT_PK_F32_FP8`
Action amd::decodeFromFloat8(Call &call) {
  unsigned count = call.results[0].bytes / sizeof(float);
  uint64_t first = count * call.getImmediate(1);
  if (first >= 4)
    return call.refuse("selects byte " + llvm::Twine(first) + " of 4");
  return [=, &table = getFloat8Table(call.chip), word = call.operands[0],
          result = call.results[0]](Thread &thread) {
    auto bytes = read<std::array<uint8_t, 4>>(thread, word);
    for (unsigned i = 0; i < count; ++i)
      std::memcpy(locate(thread, result) + i * sizeof(float),
                  &table[bytes[first + i]], sizeof(float));
  };
}

/// `V_CVT_SCALEF32_PK_F16_FP8` and its kin use only the exponent of the scale,
/// as an E8M0 (7.3).
Action amd::decodeScaledFromFloat8(Call &call) {
  uint16_t (*narrow)(float) = call.name.contains(".bf16.")  ? toBF16
                              : call.name.contains(".f16.") ? toF16
                                                            : nullptr;
  return [narrow, first = 2 * call.getImmediate(2), in = call.operands,
          result = call.results[0]](Thread &thread) {
    auto bytes = read<std::array<uint8_t, 4>>(thread, in[0]);
    float scale = fromE8M0(read<uint32_t>(thread, in[1]) >> 23);
    float low = fromE4M3(bytes[first]) * scale;
    float high = fromE4M3(bytes[first + 1]) * scale;
    if (narrow)
      write(thread, result, std::array{narrow(low), narrow(high)});
    else
      write(thread, result, std::array{low, high});
  };
}
