//===- Metal.h - Kernels as Metal source ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_APPLE_METAL_H
#define FA_TARGET_APPLE_METAL_H

#include "Apple.h"

namespace mlir::fa::apple {

/// Prints a kernel that has only scalars, and whose control flow is still
/// structured, since Metal has no `goto`.
FailureOr<std::string> printMetalSource(LLVM::LLVMFuncOp kernel);

std::string spellType(Type type);
std::string spellConstant(TypedAttr constant);
/// Spells an integer of `type` as a signed one.
std::string spellSigned(Type type, StringRef value);
/// Returns an expression for each result of `op`, or one for its effect, or
/// none if Metal has no such thing.
SmallVector<std::string> spellOp(Operation *op, ArrayRef<std::string> operands);

} // namespace mlir::fa::apple

#endif // FA_TARGET_APPLE_METAL_H
