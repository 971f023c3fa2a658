//===- Backward.h - The schedules of the backward pass --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_BACKWARD_H
#define FA_SCHEDULE_BACKWARD_H

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Dialect/FA/Transforms/Variables.h"
#include "fa/Schedule/BackwardLoop.h"
#include "fa/Target/Target.h"

#include <map>

namespace mlir::fa {

/// How one loop runs.
struct LoopSchedule {
  BackwardLoop loop;
  ScheduleAttr schedule;
  TileDepths depths;
};

/// The loops of a plan, in their order, and the devices that can run them. All
/// have the same matrix instructions, so that they agree on the scores.
struct BackwardProposal {
  SmallVector<LoopSchedule> loops;
  Guard guard = {};
};

/// A schedule for each of the loops in one of `getSummingLoops`.
using LoopSchedules = std::map<BackwardLoop, ScheduleAttr>;

/// Chooses and checks the schedules of one op's loops on one kind of device.
class BackwardScheduler {
public:
  /// The mask and the scores of `op` are expanded.
  BackwardScheduler(const Target &target, AttentionBackwardOp op,
                    ArrayRef<Variable> variables);

  /// Returns what tuning files know the op by. Its output is the gradients.
  const Problem &getProblem() const { return whole; }
  /// Returns what `readProblem` will find in the kernel of `loop`.
  Problem getProblem(BackwardLoop loop, TileDepths padded) const;
  /// Returns the loops that sum the gradients among the others that the op has.
  SmallVector<BackwardLoop> listLoops(ArrayRef<BackwardLoop> summing) const;

  std::optional<std::string> whyNotTiled() const;
  /// Returns the default plans, the best first. The last has no guard.
  SmallVector<BackwardProposal> propose() const;
  /// Returns a plan with those loops in each form of product that the target
  /// has, if it has the loops.
  SmallVector<BackwardProposal> propose(ArrayRef<BackwardLoop> summing) const;
  /// Returns the plan that has `schedules`, or fails after a diagnostic.
  FailureOr<BackwardProposal> complete(const LoopSchedules &schedules,
                                       EmitError emitError) const;
  /// Does the same without a diagnostic.
  FailureOr<BackwardProposal> complete(const LoopSchedules &schedules) const;

private:
  /// One of the target's tiles for a loop, in each form of product.
  struct Tile {
    TileDepths depths;
    SmallVector<Proposal> forms;
  };

  WorkOrder chooseOrder(BackwardLoop loop) const;
  bool takes(ScheduleAttr schedule, Problem problem, TileDepths padded) const;
  SmallVector<Tile> listTiles(BackwardLoop loop) const;
  LogicalResult verifyFields(const LoopSchedule &usual, ScheduleAttr schedule,
                             EmitError emitError) const;
  LogicalResult verify(const LoopSchedule &usual, ScheduleAttr schedule,
                       EmitError emitError) const;

  const Target &target;
  mutable AttentionBackwardOp op;
  MaskAnalysis mask;
  Problem whole;
  TileDepths depths;
  bool spreads;
};

} // namespace mlir::fa

#endif // FA_SCHEDULE_BACKWARD_H
