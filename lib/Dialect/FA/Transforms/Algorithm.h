//===- Algorithm.h - Attention as steps on tiles --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_ALGORITHM_H
#define FA_DIALECT_FA_TRANSFORMS_ALGORITHM_H

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// Returns the formula for the number of query tiles of one head.
std::string getTileCount(ScheduleAttr schedule);

/// Builds the body of a kernel that computes `op` with the schedule's tiles.
void buildAlgorithm(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                    ScheduleAttr schedule, int64_t lanes);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_ALGORITHM_H
