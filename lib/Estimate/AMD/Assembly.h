//===- Assembly.h - A kernel's AMDGCN text, as blocks ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ESTIMATE_AMD_ASSEMBLY_H
#define FA_ESTIMATE_AMD_ASSEMBLY_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <vector>

namespace mlir::fa::estimate::amd {

constexpr unsigned kLanes = 64;

/// All register files share one numbering, with 256 numbers for each: scalar,
/// vector, and then accumulator.
enum Register : uint16_t {
  Vcc = 106,
  M0 = 124,
  Exec = 126,
  Scc = 128,
  FirstVector = 256,
  RegisterCount = 768
};

/// A range of registers, an integer, or neither: a label or a modifier.
struct Operand {
  unsigned first = 0, count = 0;
  std::optional<int64_t> constant;
  llvm::StringRef text;
};

/// What the report counts. Those up to `Move` issue to the VALU.
enum Kind : uint8_t {
  Mfma,
  Valu,
  /// Arithmetic on pairs of 32-bit floats.
  Packed,
  Transcendental,
  Move,
  LdsRead,
  LdsWrite,
  /// Loads and stores of global memory, and loads from it to LDS.
  Load,
  Scratch,
  Scalar,
  Branch,
  Wait,
  Nop,
  Barrier,
  KindCount
};

struct Instruction {
  /// Without the suffix that names its encoding.
  llvm::StringRef name;
  Kind kind;
  llvm::SmallVector<Operand, 4> operands;
  /// How many of the first operands it writes.
  unsigned results = 0;

  bool isLoadToLds() const;
  bool writesScc() const;
  /// Returns the register that a conditional branch tests.
  std::optional<Register> getCondition() const;
};

struct BasicBlock {
  std::vector<Instruction> instructions;
  /// Where its last instruction jumps to, and where it falls through to.
  std::optional<unsigned> target, next;
};

/// Reads the function `name` from what LLVM prints. The first block is the
/// entry, and the instructions point into `text`.
llvm::Expected<std::vector<BasicBlock>> readAssembly(llvm::StringRef text,
                                                     llvm::StringRef name);

} // namespace mlir::fa::estimate::amd

#endif // FA_ESTIMATE_AMD_ASSEMBLY_H
