//===- PTX.h - Statements of inline PTX -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_PTX_H
#define FA_EMULATOR_NVIDIA_PTX_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>
#include <vector>

namespace fa_mlir::emulator::nvidia {

struct Operand {
  enum class Kind : uint8_t {
    Register,
    Immediate,
    /// `_`
    Sink,
    /// A label or a special register.
    Name,
    /// `{a, b}`
    Vector,
    /// `d|p`
    Pair,
    /// `[base + value]`, or `[base, {coordinates}]`
    Address
  };

  static Operand getRegister(unsigned slot, unsigned bits) {
    return {Kind::Register, false, slot,
            bits >= 64 ? ~uint64_t(0) : (uint64_t(1) << bits) - 1};
  }
  static Operand getImmediate(uint64_t value) {
    return {Kind::Immediate, false, 0, value};
  }

  bool isValue() const {
    return kind == Kind::Register || kind == Kind::Immediate;
  }
  bool isDestination() const {
    return kind == Kind::Register || kind == Kind::Sink;
  }

  Kind kind = Kind::Sink;
  /// `!p`
  bool negated = false;
  unsigned slot = 0;
  /// An immediate, an address's offset, or the mask of a register's bits.
  uint64_t value = 0;
  std::string name;
  std::vector<Operand> elements;
};

struct Statement {
  /// Removes a modifier, and tells whether it was there.
  bool take(llvm::StringRef modifier);
  /// Removes the first of `choices` that is there, and returns it or "".
  llvm::StringRef takeOneOf(llvm::ArrayRef<llvm::StringRef> choices);
  /// Whether the operands have this form, with one letter for each:
  ///   d  a destination     D  a vector of them     p  `d` or `d|p`
  ///   v  a value           V  a vector of them     n  a name
  ///   a  an address        t  an address with coordinates
  bool hasOperands(llvm::StringRef form) const;

  /// The opcode with its modifiers, as written.
  std::string spelling;
  std::string opcode;
  std::vector<std::string> modifiers;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  /// For a branch, the index of the statement at its label.
  std::optional<unsigned> destination;
  /// For a `tcgen05.ld`, whether its results are tokens until its wait.
  bool givesTokens = false;
  /// Set by the decoder of a strong access to global memory.
  bool usesFlags = false;
};

/// Parses the text of one asm call, in which `$i` stands for `arguments[i]`.
/// Registers that it declares get new slots, which raise `slotCount`.
llvm::Expected<std::vector<Statement>>
parsePTX(llvm::StringRef text, llvm::ArrayRef<Operand> arguments,
         unsigned &slotCount);

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_PTX_H
