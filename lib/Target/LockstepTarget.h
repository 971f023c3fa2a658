//===- LockstepTarget.h - Targets whose warps all run the same code -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_LOCKSTEPTARGET_H
#define FA_TARGET_LOCKSTEPTARGET_H

#include "fa/Target/Target.h"

namespace mlir::fa {

/// A target with no copy engine, whose warps fill their buffers together.
class LockstepTarget : public Target {
public:
  LogicalResult verify(ScheduleAttr schedule, const Problem &problem,
                       EmitError emitError) const final;
  std::string getCopyGuard(StringRef tensor, RankedTensorType type) const final;
  Roles getRoles(ScheduleAttr schedule, const Problem &problem) const final;

protected:
  virtual int64_t countWarps(ScheduleAttr schedule) const {
    return schedule.getGroups() * getResources().groupWarps;
  }

  /// Gives up turns, keys, and then the second buffers, until the schedule
  /// takes no more than `bytes` of shared memory, by default all.
  ScheduleAttr fit(ScheduleFields fields, const Problem &problem,
                   std::optional<int64_t> bytes = {}) const;

  /// Returns an error that says what a schedule for this target needs.
  InFlightDiagnostic needs(EmitError emitError) const;

  /// Refuses groups that share out a step's keys, or take turns.
  LogicalResult verifyGroupsAreAlike(ScheduleAttr schedule,
                                     EmitError emitError) const;

private:
  /// Returns what the keys of a step are a multiple of.
  virtual int64_t getKeyStep(ScheduleAttr schedule,
                             const Problem &problem) const = 0;
  /// Checks what is left: the rows, and whatever only this target limits.
  virtual LogicalResult verifyTile(ScheduleAttr schedule,
                                   const Problem &problem,
                                   EmitError emitError) const = 0;
};

} // namespace mlir::fa

#endif // FA_TARGET_LOCKSTEPTARGET_H
