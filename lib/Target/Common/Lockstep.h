//===- Lockstep.h - Warps that all run the same code ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_COMMON_LOCKSTEP_H
#define FA_TARGET_COMMON_LOCKSTEP_H

#include "fa/Target/Target.h"

namespace mlir::fa {

/// An H100's, for chips on which none have been measured.
constexpr SplitThresholds kUsualThresholds = {.splitKeys = 128,
                                              .mostSplits = 64};

/// The pipeline of a chip with no copy engine, whose warps fill their buffers
/// together.
class Lockstep final : public LoopPipeline {
public:
  explicit Lockstep(const BlockCopies &copies, const Signals *signals = nullptr)
      : copies(copies), signals(signals) {}

  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override;
  Roles getRoles(const Target &target, ScheduleAttr schedule,
                 const Problem &problem) const override;
  LoopOrder getOrder(ScheduleAttr schedule) const override;
  int64_t getValueStages(ScheduleAttr schedule) const override;
  const BlockCopies *getBlockCopies() const override { return &copies; }
  const Signals *getSignals() const override { return signals; }

  /// Gives up turns, keys, and then the second buffers, until the schedule
  /// takes no more than `bytes` of shared memory.
  static ScheduleAttr fitWithin(const Target &target, ScheduleFields fields,
                                const Problem &problem,
                                std::optional<int64_t> bytes);
  static ScheduleAttr fit(const Target &target, ScheduleFields fields,
                          const Problem &problem) {
    return fitWithin(target, fields, problem, std::nullopt);
  }

private:
  const BlockCopies &copies;
  const Signals *signals;
};

/// Returns an error that says what a schedule for `chip` needs.
InFlightDiagnostic needs(const Chip &chip, EmitError emitError);

/// Refuses groups that share out a step's keys, or take turns.
LogicalResult verifyGroupsAreAlike(const Chip &chip, ScheduleAttr schedule,
                                   EmitError emitError);

} // namespace mlir::fa

#endif // FA_TARGET_COMMON_LOCKSTEP_H
