//===- Proposals.h - Which schedule serves which call ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_PROPOSALS_H
#define FA_SCHEDULE_PROPOSALS_H

#include "fa/Target/Target.h"

namespace mlir::fa {

inline int64_t getDepth(const Problem &problem) {
  return std::max(problem.depth, problem.valueDepth);
}

/// Each step rounds a sum, and beyond so many steps that shows in f32.
constexpr int64_t kMostPreciseSteps = 1024;

/// Returns the schedule that every target has.
ScheduleAttr getNaiveSchedule(const Target &target, MLIRContext *context);

/// Returns when the largest clusters pay: the keys are many, and such clusters
/// fill at most half of the processors.
Guard getLargeClusterGuard(const Target &target, ScheduleAttr schedule,
                           const Problem &problem);
/// Returns the number of partitions of the keys.
Formula getSplits(const Target &target, ScheduleAttr schedule,
                  const Problem &problem);

/// Returns `wanted` with as little of its overlap and its buffers given up as
/// lets it run in `bytes` of shared memory, or else with all given up. Its
/// tiles stay as they are, which is what an `fa.kernel` needs.
ScheduleAttr fitWithSameTiles(const Target &target, const Problem &problem,
                              const ScheduleFields &wanted,
                              std::optional<int64_t> bytes = {});

/// Gives up buffers, then keys a step, and then groups, until a schedule for
/// f32 can run.
ScheduleAttr fitPrecise(const Target &target, ScheduleFields fields,
                        const Problem &problem);

/// Chooses the packed heads and the work order of a prefill kernel, whose warps
/// each hold `warpRows` consecutive rows.
void chooseWorkItems(ScheduleFields &fields, const Problem &problem,
                     int64_t warpRows);

/// Decides when a target's tiles pack heads and split the keys.
struct Proposer {
  const Target &target;
  const Problem &problem;
  /// Gives up what matters least until a schedule fits a processor.
  function_ref<ScheduleAttr(const Target &, ScheduleFields, const Problem &)>
      fit;
  /// Whether the device shares the work out. That pays where the host knows
  /// only a bound on each sequence's keys.
  bool balances = problem.gathers && !problem.splits && !problem.batchInvariant;

  /// Returns proposals in which `tile` serves prefill and decode.
  SmallVector<Proposal> proposeOneTile(ScheduleFields tile) const;
  /// Returns the same, after those with shared values where V may be part of K.
  SmallVector<Proposal> proposeLatent(ScheduleFields tile) const;
  /// Returns proposals in which the first of `decodes` that holds a key head's
  /// queries serves them, `wide` serves long keys under few tiles, and
  /// `prefill` all else.
  SmallVector<Proposal> proposeBySize(ArrayRef<ScheduleFields> decodes,
                                      ScheduleFields wide,
                                      ArrayRef<Proposal> prefill) const;

  /// Returns proposals in which the first of `packed` that holds a key head's
  /// queries serves them, and `prefill` all else. Where tiles are few, the keys
  /// are split through the workspace, unless it `balances`.
  SmallVector<Proposal> proposeWithoutClusters(ArrayRef<ScheduleFields> packed,
                                               ScheduleAttr prefill) const;

  /// Returns proposals in which the first of `decodes` that holds a key head's
  /// queries serves them, and `wide` other calls that have fewer queries than
  /// keys. All share their work out on the device. Where `inClusters`, a decode
  /// that has too little room to be uneven merges in clusters instead. `adapt`
  /// makes the balanced form of a decode.
  SmallVector<Proposal>
  proposeBalanced(ArrayRef<ScheduleFields> decodes, ScheduleFields wide,
                  bool inClusters,
                  function_ref<void(ScheduleFields &)> adapt = {}) const;

  /// Returns the schedule of `tile` with as many packed heads as it holds.
  ScheduleAttr pack(ScheduleFields tile, Reduction reduce) const;
};

} // namespace mlir::fa

#endif // FA_SCHEDULE_PROPOSALS_H
