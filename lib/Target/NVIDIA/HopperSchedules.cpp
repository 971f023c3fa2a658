//===- HopperSchedules.cpp - The default schedules of sm_90a --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hopper.h"

using namespace mlir;
using namespace mlir::fa;

SmallVector<Proposal> nvidia::proposeHopperSchedules(const Problem &problem) {
  ScheduleFields fields = {.queries = 128, .keys = 128, .groups = 2};
  if (problem.triangular)
    fields.order = WorkOrder::Folded;
  if (std::max(problem.depth, problem.valueDepth) > 128)
    fields.keys = 64;
  return {{fields.get(problem.input.getContext())}};
}
