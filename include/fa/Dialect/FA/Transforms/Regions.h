//===- Regions.h - Masks and score functions ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_REGIONS_H
#define FA_DIALECT_FA_TRANSFORMS_REGIONS_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// The most ops in a mask or a score function.
constexpr int64_t kMaxRegionOps = 4096;

/// Returns whether every target can lower that kind of op in a function.
bool isSupportedInRegion(Operation *op);
/// Makes a division of integers take 1 for a divisor of 0, and for -1 where the
/// quotient would wrap. Leaves other ops alone.
void guardDivisor(Operation *op);

/// Checks that every target can lower `op`, in a region that has that `role`.
LogicalResult checkRegionOp(Operation *op, StringRef role);
/// Checks that every target can lower `region`, which its op calls its `role`,
/// and makes it harmless at any position.
LogicalResult checkRegion(Region &region, StringRef role);
/// Checks that the mask of `op` is expanded and any derivative derived, and all
/// its regions. Copies the constants that they use into them.
LogicalResult checkRegions(AttentionOpInterface op);

/// Writes the named mask of `op`, if it has one, into its mask region.
void expandMask(AttentionOpInterface op);

/// Builds the derivative of `tanh` at `x`. As `1 - tanh(x)^2` it would have no
/// bits left where `x` is large.
Value buildTanhSlope(ImplicitLocOpBuilder &b, Value x);

/// Gives `region` a block that takes `leading` and a position, and moves there.
Block *addBlock(ImplicitLocOpBuilder &b, Region &region, TypeRange leading);
/// Makes `body`, which is like a score region's, start from the softcap, the
/// bias and ALiBi of `op`. Returns what the first takes the `tanh` of, or null.
Value prependStandardScore(ImplicitLocOpBuilder &b, AttentionOpInterface op,
                           Block &body);
/// Makes such a `body` yield its derivative by one of its values.
LogicalResult differentiate(Block &body, Value variable);

/// Puts the softcap, the bias and ALiBi at the start of the score region, and
/// of a derivative, which stays empty where it is 1. They stay operands, so
/// call this once, just before `op` is lowered.
void expandScores(AttentionOpInterface op);
/// Returns whether that region has a softcap and nothing else.
bool isOnlyCapped(AttentionOpInterface op);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_REGIONS_H
