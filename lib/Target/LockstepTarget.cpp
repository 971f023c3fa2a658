//===- LockstepTarget.cpp - Targets whose warps run the same code ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LockstepTarget.h"

using namespace mlir;
using namespace mlir::fa;

InFlightDiagnostic LockstepTarget::needs(EmitError emitError) const {
  return emitError() << "a schedule for " << getName() << " needs ";
}

LogicalResult LockstepTarget::verify(ScheduleAttr schedule,
                                     const Problem &problem,
                                     EmitError emitError) const {
  const std::pair<bool, StringRef> rules[] = {
      {!schedule.getProducer(), "producer = false"},
      {schedule.getStaging() == 0, "staging = 0"},
      {schedule.getStages() <= 2, "stages = 1 or 2"},
      {schedule.getBands() == 1, "bands = 1"},
      {schedule.getReduce() != Reduction::Cluster,
       "reduce = none or workspace"},
      {!schedule.getFlush() && !schedule.getSpeculate() &&
           !schedule.getLateWeights(),
       "no flush, speculate or late_weights"}};
  for (auto [holds, what] : rules)
    if (!holds)
      return needs(emitError) << what;
  if (failed(verifyTile(schedule, problem, emitError)))
    return failure();
  if (int64_t step = getKeyStep(schedule, problem);
      schedule.getKeys() % step != 0)
    return emitError() << "schedule has " << schedule.getKeys() << " keys, but "
                       << getName() << " needs a multiple of " << step;
  return success();
}

LogicalResult LockstepTarget::verifyGroupsAreAlike(ScheduleAttr schedule,
                                                   EmitError emitError) const {
  if (schedule.getSlices() > 1 ||
      (schedule.getTurns() && schedule.getGroups() > 1))
    return needs(emitError) << "slices = 1 and turns = false";
  return success();
}

std::string LockstepTarget::getCopyGuard(StringRef tensor,
                                         RankedTensorType type) const {
  return getAlignmentGuard(tensor, type);
}

Roles LockstepTarget::getRoles(ScheduleAttr schedule, const Problem &) const {
  return {{Role::Softmax, countWarps(schedule)}};
}

ScheduleAttr LockstepTarget::fit(ScheduleFields fields, const Problem &problem,
                                 std::optional<int64_t> bytes) const {
  MLIRContext *context = problem.input.getContext();
  auto fits = [&] {
    return countSharedBytes(*this, fields.get(context), problem)
               .getTotal(fields.stages) <=
           bytes.value_or(getResources().getSharedBytes(fields.residents));
  };
  if (fields.groups > 1 && !fits())
    fields.turns = false;
  int64_t least = getKeyStep(fields.get(context), problem);
  while (fields.keys > least && !fits())
    fields.keys /= 2;
  if (!fits())
    fields.stages = 1;
  return fields.get(context);
}
