//===- Lockstep.cpp - Warps that all run the same code --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lockstep.h"

#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;

InFlightDiagnostic fa::needs(const Chip &chip, EmitError emitError) {
  return emitError() << "a schedule for " << chip.name << " needs ";
}

LogicalResult fa::verifyGroupsAreAlike(const Chip &chip, ScheduleAttr schedule,
                                       EmitError emitError) {
  if (schedule.getSlices() > 1 ||
      (schedule.getTurns() && schedule.getGroups() > 1))
    return needs(chip, emitError) << "slices = 1 and turns = false";
  return success();
}

LogicalResult Lockstep::verify(const Target &target, ScheduleAttr schedule,
                               const Problem &, EmitError emitError) const {
  const std::pair<bool, StringRef> rules[] = {
      {!schedule.getProducer(), "producer = false"},
      {schedule.getStaging() == 0, "staging = 0"},
      {schedule.getBands() == 1, "bands = 1"},
      {schedule.getReduce() != Reduction::Cluster,
       "reduce = none or workspace"},
      {!schedule.getFlush() && !schedule.getSpeculate() &&
           !schedule.getLateWeights(),
       "no flush, speculate or late_weights"}};
  for (auto [holds, what] : rules)
    if (!holds)
      return needs(target.chip, emitError) << what;
  return success();
}

Roles Lockstep::getRoles(const Target &target, ScheduleAttr schedule,
                         const Problem &) const {
  return {{Role::Softmax, schedule.getGroups() * target.chip.groupWarps}};
}

/// The warps meet once, for the tiles of this trip, and start the next ones'
/// copies. With overlap each product has a part of the softmax beside it, with
/// no branch between them: the second has the weights, and the next first one
/// their sums and their narrowing. A relay's part has the whole trip in which
/// to be added.
LoopOrder Lockstep::getOrder(ScheduleAttr schedule) const {
  using enum Step;
  SmallVector<Step> steps = {AwaitKeys, AwaitValues, Send};
  // With one stage, the copies are this trip's own.
  steps.insert(schedule.getStages() == 1 ? steps.begin() : steps.end(),
               {FetchKeys, FetchValues});
  if (schedule.getOverlap())
    steps.append({TakeTurn, StartScores, SumWeights, NarrowWeights, AwaitScores,
                  PassTurn, Rescale, StartOutput, AwaitOutput, Weigh});
  else
    steps.append({StartScores, AwaitScores, Weigh, SumWeights, NarrowWeights,
                  Rescale, StartOutput, AwaitOutput});
  return {steps,
          {FetchValues, AwaitValues, SumWeights, NarrowWeights, Rescale,
           StartOutput, AwaitOutput}};
}

/// A group that takes its turn second still reads V when the first has moved
/// on.
int64_t Lockstep::getValueStages(ScheduleAttr schedule) const {
  bool lags = schedule.getTurns() && schedule.getGroups() > 1;
  return schedule.getStages() + (lags ? 1 : 0);
}

ScheduleAttr Lockstep::fitWithin(const Target &target, ScheduleFields fields,
                                 const Problem &problem,
                                 std::optional<int64_t> bytes) {
  MLIRContext *context = problem.input.getContext();
  auto fits = [&] {
    return fitsSharedMemory(target, fields.get(context), problem, bytes);
  };
  if (fields.groups > 1 && !fits())
    fields.turns = false;
  int64_t least = target.unit.getKeyStep(fields.get(context), problem);
  while (fields.keys > least && !fits())
    fields.keys /= 2;
  if (!fits())
    fields.stages = 1;
  return fields.get(context);
}
