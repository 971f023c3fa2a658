//===- Parameters.h - What kernels ask the host for -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_PARAMETERS_H
#define FA_DIALECT_FA_IR_PARAMETERS_H

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Support/Int.h"

namespace mlir::fa {

/// Builds the value of a host formula.
inline Int buildFormula(IRBuilder &b, const Twine &formula,
                        unsigned bits = 32) {
  return {b, ParameterOp::create(b, b.getIntegerType(bits),
                                 b.getStringAttr(formula))};
}

inline StringRef getArgumentName(Value argument) {
  return argument.getDefiningOp<ArgumentOp>().getName();
}

/// Builds a size of an `fa.argument`.
inline Int buildSize(IRBuilder &b, Value tensor, unsigned dim) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!type.isDynamicDim(dim))
    return Int::constant(b, type.getDimSize(dim));
  return buildFormula(b, getArgumentName(tensor) + ".size" + Twine(dim));
}

} // namespace mlir::fa

#endif // FA_DIALECT_FA_IR_PARAMETERS_H
