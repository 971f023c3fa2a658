//===- Overlap.h - Writes that land on other arguments --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_OVERLAP_H
#define FA_RUNTIME_OVERLAP_H

#include "fa/Runtime/Executable.h"

namespace fa_mlir::runtime {

/// A tensor that is not empty, or the part of the workspace that a plan uses.
struct Operand {
  const char *name;
  const ArgumentValue *value;
  MemoryRange range;
};

/// Refuses a call that writes a byte twice, or one that it also reads. Views
/// that only interleave, such as slices of one packed buffer, pass.
Status checkOverlap(std::span<const Operand> operands);

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_OVERLAP_H
