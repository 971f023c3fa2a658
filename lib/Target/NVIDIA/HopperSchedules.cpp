//===- HopperSchedules.cpp - The default schedules of sm_90a --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hopper.h"

using namespace mlir;
using namespace mlir::fa;

/// The figures behind these choices are in docs/performance.md.
SmallVector<Proposal> nvidia::proposeHopperSchedules(const Problem &problem) {
  MLIRContext *context = problem.input.getContext();
  ScheduleFields fields = {.queries = 128,
                           .keys = 128,
                           .groups = 2,
                           .rescaleThreshold = 8,
                           .order = problem.triangular ? WorkOrder::Folded
                                                       : WorkOrder::Linear};
  // O is staged in one or two panels a row.
  int64_t panel = problem.output.isF32() ? 32 : 64;
  fields.staging = problem.valueDepth % (2 * panel) == 0 ? 2 * panel : panel;

  int64_t depth = std::max(problem.depth, problem.valueDepth);
  if (depth > 128) {
    fields.keys = 64;
    fields.lateRescale = true;
    return {{fields.get(context)}};
  }
  fields.queryStages = 2;
  if (depth > 64) {
    fields.lateRescale = true;
    return {{fields.get(context)}};
  }

  // At depth 64 the softmax takes longer than the products, and it takes more
  // groups to keep the tensor cores busy. Three are best where the rows that
  // pad their odd tile count for little.
  ScheduleFields three = fields, four = fields;
  three.queries = 192;
  three.groups = 3;
  four.queries = 256;
  four.groups = 4;
  four.keys = 64;
  four.stages = 4;
  return {{three.get(context), "q.size1 > 2048 || q.size1 <= 192"},
          {four.get(context)}};
}
