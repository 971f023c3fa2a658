//===- Problem.h - What schedules know of an op ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_PROBLEM_H
#define FA_DIALECT_FA_TRANSFORMS_PROBLEM_H

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

/// Returns the problem that `op`, whose mask and scores are expanded, poses to
/// `target`.
Problem getProblem(const Target &target, AttentionOp op,
                   const MaskAnalysis &mask);

/// Returns `problem` as the kernel of `proposal` solves it.
Problem narrow(Problem problem, const Proposal &proposal);

/// Returns whether `proposal` passes `verifySchedule`, without a diagnostic.
bool canRun(const Target &target, const Proposal &proposal,
            const Problem &problem);

/// Returns whether a block can take only one work item, because its merges
/// overwrite its buffers.
inline bool takesOneItem(ScheduleAttr schedule) {
  return schedule.getReduce() == Reduction::Cluster ||
         (schedule.hasBlockPerTile() && schedule.getSlices() > 1);
}

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_PROBLEM_H
