//===- Arithmetic.cpp - Instructions on a thread's own registers ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Block.h"
#include "../Float16.h"
#include "../Float8.h"
#include "Instructions.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::StringRef;
using llvm::StringSwitch;

namespace {
struct IntegerType {
  /// Extends the low `bits` of a register to 64.
  uint64_t extend(uint64_t value) const {
    return isSigned ? llvm::SignExtend64(value, bits)
                    : value & llvm::maskTrailingOnes<uint64_t>(bits);
  }

  unsigned bits;
  bool isSigned;
};
} // namespace

static std::optional<IntegerType> takeIntegerType(Statement &s) {
  if (s.take("pred"))
    return IntegerType{1, false};
  StringRef name = s.takeOneOf(
      {"b16", "b32", "b64", "u16", "u32", "u64", "s16", "s32", "s64"});
  unsigned bits;
  if (name.empty() || name.drop_front().getAsInteger(10, bits))
    return std::nullopt;
  return IntegerType{bits, name.front() == 's'};
}

/// PTX ISA 10
static Action decodeSpecialRegister(const Operand &result, StringRef name) {
  using Getter = uint32_t (*)(const Thread &, unsigned axis);
  auto [base, suffix] = name.split('.');
  size_t axis = suffix.size() == 1 ? StringRef("xyz").find(suffix) : 3;
  Getter get = nullptr;
  if (name == "%laneid")
    get = [](const Thread &thread, unsigned) { return thread.lane; };
  else if (name == "WARP_SZ" || name == "%warpsize")
    get = [](const Thread &thread, unsigned) {
      return thread.block->grid.waveSize;
    };
  else if (name == "%cluster_ctarank")
    get = [](const Thread &thread, unsigned) -> uint32_t {
      return thread.rank;
    };
  else if (name == "%cluster_nctarank")
    get = [](const Thread &thread, unsigned) {
      return thread.block->grid.getClusterBlocks();
    };
  else if (name == "%clock" || name == "%globaltimer_lo")
    get = [](const Thread &thread, unsigned) -> uint32_t {
      return thread.block->scheduler.getTurn();
    };
  else if (axis >= 3)
    return nullptr;
  else if (base == "%tid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.getCoordinate(axis);
    };
  else if (base == "%ntid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->grid.blockSize[axis];
    };
  else if (base == "%ctaid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->index[axis];
    };
  else if (base == "%nctaid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->grid.size[axis];
    };
  else if (base == "%cluster_ctaid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->index[axis] % thread.block->grid.clusterSize[axis];
    };
  else if (base == "%cluster_nctaid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->grid.clusterSize[axis];
    };
  else if (base == "%clusterid")
    get = [](const Thread &thread, unsigned axis) {
      return thread.block->index[axis] / thread.block->grid.clusterSize[axis];
    };
  else if (base == "%nclusterid")
    get = [](const Thread &thread, unsigned axis) {
      const Grid &grid = thread.block->grid;
      return grid.size[axis] / grid.clusterSize[axis];
    };
  else
    return nullptr;
  return [=](Thread &thread) { write(thread, result, get(thread, axis)); };
}

/// PTX ISA 9.7.9.4. The first element of the vector has the lowest bits.
static Action decodePackingMove(Statement &s) {
  bool packs = s.hasOperands("dV");
  StringRef type = s.takeOneOf({"b32", "b64"});
  std::vector<Operand> parts = s.operands[packs].elements;
  if (type.empty() || (parts.size() != 2 && parts.size() != 4))
    return nullptr;
  unsigned bits = (type == "b32" ? 32 : 64) / parts.size();
  return [=, whole = s.operands[!packs]](Thread &thread) {
    uint64_t mask = llvm::maskTrailingOnes<uint64_t>(bits);
    uint64_t value = packs ? 0 : read(thread, whole);
    unsigned shift = 0;
    for (const Operand &part : parts) {
      if (packs)
        value |= (read(thread, part) & mask) << shift;
      else
        write(thread, part, value >> shift & mask);
      shift += bits;
    }
    if (packs)
      write(thread, whole, value);
  };
}

Action nvidia::decodeMove(Statement &s) {
  if (s.hasOperands("dV") || s.hasOperands("Dv"))
    return decodePackingMove(s);
  if (!s.take("f32") && !takeIntegerType(s))
    return nullptr;
  if (s.hasOperands("dn"))
    return decodeSpecialRegister(s.operands[0], s.operands[1].name);
  if (!s.hasOperands("dv"))
    return nullptr;
  return [operands = s.operands](Thread &thread) {
    write(thread, operands[0], read(thread, operands[1]));
  };
}

Action nvidia::decodeInteger(Statement &s) {
  using Function = uint64_t (*)(uint64_t, uint64_t);
  std::optional<IntegerType> type = takeIntegerType(s);
  if (s.opcode == "not")
    s.operands.push_back(Operand::getImmediate(~uint64_t(0)));
  if (!type || !s.hasOperands("dvv"))
    return nullptr;
  Function shiftRight = [](uint64_t a, uint64_t b) {
    return b < 64 ? a >> b : 0;
  };
  if (type->isSigned)
    shiftRight = [](uint64_t a, uint64_t b) -> uint64_t {
      return int64_t(a) >> std::min<uint64_t>(b, 63);
    };
  Function function =
      StringSwitch<Function>(s.opcode)
          .Case("add", [](uint64_t a, uint64_t b) { return a + b; })
          .Case("sub", [](uint64_t a, uint64_t b) { return a - b; })
          .Case("and", [](uint64_t a, uint64_t b) { return a & b; })
          .Case("or", [](uint64_t a, uint64_t b) { return a | b; })
          .Case("shl",
                [](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; })
          .Case("shr", shiftRight)
          .Default([](uint64_t a, uint64_t b) { return a ^ b; });
  return [function, type = *type, operands = s.operands](Thread &thread) {
    write(thread, operands[0],
          function(type.extend(read(thread, operands[1])),
                   type.extend(read(thread, operands[2]))));
  };
}

Action nvidia::decodeCompare(Statement &s) {
  enum { Less = 1, Equal = 2, Greater = 4 };
  unsigned accepted =
      StringSwitch<unsigned>(s.takeOneOf({"eq", "ne", "lt", "le", "gt", "ge"}))
          .Case("eq", Equal)
          .Case("ne", Less | Greater)
          .Case("lt", Less)
          .Case("le", Less | Equal)
          .Case("gt", Greater)
          .Case("ge", Greater | Equal)
          .Default(0);
  std::optional<IntegerType> type = takeIntegerType(s);
  if (!accepted || !type || !s.hasOperands("pvv"))
    return nullptr;
  return [accepted, type = *type, operands = s.operands](Thread &thread) {
    uint64_t a = type.extend(read(thread, operands[1]));
    uint64_t b = type.extend(read(thread, operands[2]));
    bool less = type.isSigned ? int64_t(a) < int64_t(b) : a < b;
    bool holds = accepted & (less ? Less : a == b ? Equal : Greater);
    write(thread, operands[0], holds, !holds);
  };
}

Action nvidia::decodeSelect(Statement &s) {
  if ((!s.take("f32") && !takeIntegerType(s)) || !s.hasOperands("dvvv"))
    return nullptr;
  return [operands = s.operands](Thread &thread) {
    write(thread, operands[0],
          read(thread, operands[read(thread, operands[3]) ? 1 : 2]));
  };
}

/// PTX ISA 9.7.9.7, without a mode.
Action nvidia::decodePermute(Statement &s) {
  if (!s.take("b32") || !s.hasOperands("dvvv"))
    return nullptr;
  return [operands = s.operands](Thread &thread) {
    uint64_t bytes =
        read(thread, operands[2]) << 32 | uint32_t(read(thread, operands[1]));
    uint32_t result = 0;
    for (unsigned place = 0; place < 4; ++place) {
      unsigned selector = read(thread, operands[3]) >> 4 * place;
      auto byte = int8_t(bytes >> selector % 8 * 8);
      result |= uint32_t(uint8_t(selector & 8 ? byte >> 7 : byte)) << 8 * place;
    }
    write(thread, operands[0], result);
  };
}

/// The host's functions are well within the errors that PTX ISA 9.7.3 allows.
/// Keeps 17 bits of the fraction, which errs by about as much as an H200.
static float tanhCoarsely(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(std::tanh(x)) & ~63U);
}

Action nvidia::decodeApproximation(Statement &s) {
  using Function = float (*)(float);
  bool flushes = s.take("ftz");
  bool mayRound = s.opcode == "rcp" || s.opcode == "sqrt";
  if (!(s.take("approx") || (mayRound && s.take("rn"))) || !s.take("f32") ||
      !s.hasOperands("dv"))
    return nullptr;
  Function function =
      StringSwitch<Function>(s.opcode)
          .Case("ex2", [](float x) { return std::exp2(x); })
          .Case("lg2", [](float x) { return std::log2(x); })
          .Case("tanh", tanhCoarsely)
          .Case("sin", [](float x) { return std::sin(x); })
          .Case("cos", [](float x) { return std::cos(x); })
          .Case("sqrt", [](float x) { return std::sqrt(x); })
          .Case("rsqrt", [](float x) { return 1 / std::sqrt(x); })
          .Case("rcp", [](float x) { return 1 / x; });
  return [=, result = s.operands[0], input = s.operands[1]](Thread &thread) {
    float x = readFloat(thread, input);
    float y = flushes ? flush(function(flush(x))) : function(x);
    write(thread, result, std::bit_cast<uint32_t>(y));
  };
}

Action nvidia::decodeDivide(Statement &s) {
  bool flushes = s.take("ftz");
  StringRef mode = s.takeOneOf({"approx", "full", "rn"});
  if (mode.empty() || !s.take("f32") || !s.hasOperands("dvv"))
    return nullptr;
  return [flushes, approximate = mode == "approx",
          operands = s.operands](Thread &thread) {
    auto round = [&](float value) { return flushes ? flush(value) : value; };
    float a = round(readFloat(thread, operands[1]));
    float b = round(readFloat(thread, operands[2]));
    // The approximation is 0 for divisors beyond 2^126 (PTX ISA 9.7.3.8).
    float quotient = approximate ? a * flush(1 / b) : a / b;
    write(thread, operands[0], std::bit_cast<uint32_t>(round(quotient)));
  };
}

/// PTX ISA 9.7.9.21. The last modifier is the source's type.
static Action decodeFloat8Convert(Statement &s) {
  bool widens = s.modifiers.back() == "e4m3x2";
  if (!s.take("rn") || !s.take("e4m3x2"))
    return nullptr;
  if (widens && s.take("f16x2") && s.hasOperands("dv"))
    return [operands = s.operands](Thread &thread) {
      uint16_t pair = read(thread, operands[1]);
      write(thread, operands[0],
            uint32_t(toF16(fromE4M3(pair >> 8))) << 16 | toF16(fromE4M3(pair)));
    };
  if (!widens && s.take("satfinite") && s.take("f32") && s.hasOperands("dvv"))
    return [operands = s.operands](Thread &thread) {
      write(thread, operands[0],
            toE4M3(readFloat(thread, operands[1])) << 8 |
                toE4M3(readFloat(thread, operands[2])));
    };
  return nullptr;
}

/// The first input of a packing conversion goes to the upper half.
Action nvidia::decodeConvert(Statement &s) {
  if (llvm::is_contained(s.modifiers, "e4m3x2"))
    return decodeFloat8Convert(s);
  if (s.modifiers.empty() || s.modifiers.back() != "f32" || !s.take("f32") ||
      !s.take("rn"))
    return nullptr;
  StringRef type = s.takeOneOf({"f16", "bf16", "f16x2", "bf16x2"});
  if (type.empty() || !s.hasOperands(type.ends_with("x2") ? "dvv" : "dv"))
    return nullptr;
  return [narrow = type.starts_with("b") ? toBF16 : toF16,
          operands = s.operands](Thread &thread) {
    uint32_t packed = 0;
    for (const Operand &input : std::span(operands).subspan(1))
      packed = packed << 16 | narrow(readFloat(thread, input));
    write(thread, operands[0], packed);
  };
}
