//===- Planner.h - An op's kernels, and the calls that each serves --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_PLANNER_H
#define FA_CONVERSION_FATOLOOP_PLANNER_H

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Dialect/FA/Transforms/Variables.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

struct BackwardProposal;
struct TileLists;

/// Where plans go, and their kernels, and the kind of device that they are for.
struct PlanSite {
  EntryOp entry;
  SymbolTable &symbols;
  const Target &target;
};

/// Adds a module with one kernel, and returns the module's name.
StringRef addKernel(const PlanSite &site, StringRef kind, ScheduleAttr schedule,
                    function_ref<void(IRBuilder &)> build);

/// Returns the blocks that share `items` of work.
Formula getBlockCount(const Target &target, ScheduleAttr schedule,
                      const Formula &items);

/// Adds a plan for each of `proposals`, and naive ones for all other calls.
void addPlans(const PlanSite &site, AttentionOp op, const MaskAnalysis &mask,
              ArrayRef<Proposal> proposals, bool recordsTimeline);

/// Adds the kernel that fills `lists`. `mask` is solved for what streams.
KernelLaunch addListKernel(const PlanSite &site, AttentionOpInterface op,
                           const MaskAnalysis &mask, const TileLists &lists);
/// Adds the kernel that then fills their `order`.
KernelLaunch addSortKernel(const PlanSite &site, AttentionOp op,
                           const TileLists &lists);

/// Adds a plan that only lists the tiles that have `queries` and `keys`.
void addListingPlan(const PlanSite &site, AttentionOp op,
                    const MaskAnalysis &mask, int64_t queries, int64_t keys);

/// Its scores are expanded. The `tuned` plans come before the default ones.
void addPlans(const PlanSite &site, AttentionBackwardOp op,
              ArrayRef<Variable> variables, ArrayRef<BackwardProposal> tuned);
/// For an `fa.lse_combine`, or its gradients.
void addCombinePlan(const PlanSite &site, DescriptionOpInterface op);
void addPlans(const PlanSite &site, AppendOp op);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_PLANNER_H
