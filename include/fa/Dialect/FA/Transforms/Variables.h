//===- Variables.h - What the scores depend on ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_VARIABLES_H
#define FA_DIALECT_FA_TRANSFORMS_VARIABLES_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// One read, for each pair's score, of a tensor whose gradient is wanted.
struct VariableUse {
  /// Takes what an expanded score region does, and yields the score's
  /// derivative by the element that is read.
  std::unique_ptr<Region> partial;
  /// Those of that element, as values of `partial`.
  SmallVector<Value> indices;
  bool broadcast;
};

/// A further gradient of an `fa.attention_backward`. The sinks have no uses, as
/// they are in no pair's score.
struct Variable {
  NamedOperand gradient;
  SmallVector<VariableUse, 1> uses = {};

  bool isSinks() const { return gradient.name == "sinks_grad"; }
};

/// The regions of `op` have been checked, but its scores not yet expanded.
LogicalResult findVariables(AttentionBackwardOp op,
                            SmallVectorImpl<Variable> &variables);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_VARIABLES_H
