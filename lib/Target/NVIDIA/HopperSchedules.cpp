//===- HopperSchedules.cpp - The default schedules of sm_90a --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The figures behind these choices are in docs/performance.md.

#include "Hopper.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;
using llvm::formatv;

static int64_t getDepth(const Problem &problem) {
  return std::max(problem.depth, problem.valueDepth);
}

/// Returns the most heads of a group that fit into `rows`.
static int64_t getPackedHeads(const Problem &problem, int64_t rows) {
  int64_t heads = std::min(problem.group, rows);
  while (problem.group % heads != 0)
    --heads;
  return heads;
}

/// Two groups in turns, for calls that the tensor cores bound.
static ScheduleFields getWide(const Problem &problem) {
  bool isDeep = getDepth(problem) > 128;
  return {.queries = 128,
          .keys = isDeep ? 64 : 128,
          .groups = 2,
          .lateRescale = getDepth(problem) > 64,
          .rescaleThreshold = 8};
}

static SmallVector<Proposal> proposePrefill(const Problem &problem) {
  MLIRContext *context = problem.input.getContext();
  ScheduleFields fields = getWide(problem);
  fields.queryStages = getDepth(problem) > 128 ? 1 : 2;
  // O is staged in one or two panels a row.
  int64_t panel = problem.output.isF32() ? 32 : 64;
  fields.staging = problem.valueDepth % (2 * panel) == 0 ? 2 * panel : panel;
  // Packed heads make tiles short, so that a batch's short sequences fill them.
  if (problem.ragged || problem.gathers)
    fields.heads = std::gcd(problem.group, kWarpRows);
  if (problem.triangular && !problem.ragged)
    fields.order = WorkOrder::Folded;
  if (getDepth(problem) > 64 || problem.batchInvariant)
    return {{fields.get(context)}};
  // Short sequences are mostly start and end, which a second block covers.
  if (problem.ragged || problem.gathers) {
    ScheduleFields narrow = fields;
    narrow.queries = kMmaRows;
    narrow.groups = 1;
    narrow.residents = 2;
    return {{narrow.get(context), problem.sizes.keys + " <= 512"},
            {fields.get(context)}};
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
  return {{three.get(context),
           formatv("{0} > 2048 || {0} <= 192", problem.sizes.queries)},
          {four.get(context)}};
}

/// One group, for calls that memory bounds. Two such blocks on a processor
/// cover each other's start and end.
static ScheduleAttr getDecode(const Problem &problem, Reduction reduce) {
  return ScheduleFields{.queries = kMmaRows,
                        .keys = getDepth(problem) > 64 ? 64 : 128,
                        .groups = 1,
                        .heads = getPackedHeads(problem, kMmaRows),
                        .residents = getDepth(problem) > 128 ? 1 : 2,
                        .overlap = false,
                        .rescaleThreshold = 8,
                        .staging = 0,
                        .reduce = reduce}
      .get(problem.input.getContext());
}

static ScheduleAttr getWideSplit(const Problem &problem) {
  ScheduleFields fields = getWide(problem);
  fields.heads = getPackedHeads(problem, fields.queries);
  fields.staging = 0;
  fields.reduce = Reduction::Workspace;
  return fields.get(problem.input.getContext());
}

SmallVector<Proposal> nvidia::proposeHopperSchedules(const Problem &problem) {
  ScheduleAttr decode = getDecode(problem, Reduction::Cluster),
               wideSplit = getWideSplit(problem);
  if (problem.splits > 1) {
    if (problem.batchInvariant ||
        problem.splits > getHopper().getResources().maxCluster)
      return {{wideSplit}};
    return {{decode, formatv("device.cluster_size >= {0}", problem.splits)},
            {wideSplit}};
  }
  if (problem.batchInvariant)
    return proposePrefill(problem);

  const CallSizes &sizes = problem.sizes;
  SmallVector<Proposal> proposals;
  std::string isShort =
      formatv("{0} <= {1}", sizes.queries, decode.getPositions());
  if (problem.splits == 0) {
    // A cluster's merge is the quicker, until the sequences are so few and long
    // that more blocks than it has pay off. Gathering makes a block slower.
    proposals.push_back(
        {getDecode(problem, Reduction::Workspace),
         formatv("{0} && {1} >= {2} && 2 * {3} * {4} <= device.processors",
                 isShort, sizes.keys, problem.gathers ? 8192 : 16384,
                 sizes.getTiles(decode),
                 getHopper().getResources().usualCluster)});
    // Clusters of blocks this large do not all fit on the device at once.
    proposals.push_back(
        {wideSplit,
         formatv("!({0}) && {1} >= 2048 && 2 * {2} <= device.processors",
                 isShort, sizes.keys, sizes.getTiles(wideSplit))});
  }
  proposals.push_back({decode, isShort});
  llvm::append_range(proposals, proposePrefill(problem));
  return proposals;
}
