//===- Descriptions.h - What the ops on tensors share ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_DESCRIPTIONS_H
#define FA_DIALECT_FA_IR_DESCRIPTIONS_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// Checks the rules whose sizes are static. A call checks the others.
LogicalResult verifySizeRules(DescriptionOpInterface op);
/// Checks that `op` has only tensors or only memrefs.
LogicalResult verifyOneForm(Operation *op);
/// Checks that the last size of `operand` is static, and within the limit.
LogicalResult verifyDepth(Operation *op, const NamedOperand &operand);

/// Adds the results that stand for `inits`, which are none for memrefs.
void addResults(SmallVectorImpl<Type> &types, ValueRange inits);

/// Checks one of Q, K, V, O and LSE, or its gradient, by itself.
LogicalResult verifyTensor(Operation *op, const NamedOperand &operand,
                           bool isRagged);
/// Adds the rules by which `lhs` has the shape of `rhs`, or for an LSE its
/// rows.
void addSameShape(SmallVectorImpl<SizeRule> &rules, const NamedOperand &lhs,
                  const NamedOperand &rhs);

// What a merge and its gradient share.

constexpr size_t kMaxParts = 32;

/// Returns `o0`, `o1` and so on, and then `lse0` and so on.
SmallVector<NamedOperand> nameParts(ValueRange outputs, ValueRange lses,
                                    StringRef suffix = "");
/// All operands have the rows of the first.
SmallVector<SizeRule> getPartSizeRules(DescriptionOpInterface op);
LogicalResult verifyParts(DescriptionOpInterface op);

// What both passes of attention share.

/// Returns `tensors`, and then the optional operands and the captures of `op`.
SmallVector<NamedOperand> nameOperands(AttentionOpInterface op,
                                       ArrayRef<NamedOperand> tensors);
SmallVector<SizeRule> getAttentionSizeRules(AttentionOpInterface op);
LogicalResult verifyAttention(AttentionOpInterface op);
/// Folds casts of the operands. Upstream's pattern for destination-style ops
/// would too, but it crashes on a region with no block.
LogicalResult foldCasts(DestinationStyleOpInterface op,
                        PatternRewriter &rewriter);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_IR_DESCRIPTIONS_H
