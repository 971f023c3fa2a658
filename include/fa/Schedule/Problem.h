//===- Problem.h - What schedules know of an op ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_PROBLEM_H
#define FA_SCHEDULE_PROBLEM_H

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

CallSizes getCallSizes(AttentionOp op);
/// Returns the keys that a row of an attention's page table spans.
Formula getPagedCapacity();

/// Returns whether kernels may work on a copy of one of the operands of `op`.
/// A region must read the tensor itself.
bool canCopy(AttentionOpInterface op, Value tensor);

/// Returns the problem that `op`, whose mask and scores are expanded, poses to
/// `target`.
Problem getProblem(const Target &target, AttentionOp op,
                   const MaskAnalysis &mask);
/// Returns the same for a backward pass, whose output is the gradients.
Problem getProblem(const Target &target, AttentionBackwardOp op,
                   const MaskAnalysis &mask);

/// Reads the problem off the steps of a kernel, whoever wrote or edited them.
Problem readProblem(const Target &target, Operation *kernel);

} // namespace mlir::fa

#endif // FA_SCHEDULE_PROBLEM_H
