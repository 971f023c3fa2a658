//===- BlackwellSchedules.cpp - The schedules of sm_100a ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// None of these has been timed on a B200. They follow the published kernels and
// the estimate of `fa-compile --report`; see README.md.

#include "Blackwell.h"

#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// Takes the next lower power of two of keys a step, if the tensor cores take
/// that many.
static bool shortenSteps(ScheduleFields &fields, const Problem &problem) {
  int64_t least = std::max<int64_t>(
      fields.slices > fields.groups ? kMinStackedColumns * fields.groups : 32,
      fields.slices * getMmaDepth(problem.input));
  if (fields.keys <= least)
    return false;
  fields.keys = static_cast<int64_t>(llvm::PowerOf2Ceil(fields.keys)) / 2;
  return true;
}

/// Gives up what matters least until the schedule fits a processor.
static ScheduleAttr fit(const Target &target, ScheduleFields fields,
                        const Problem &problem) {
  while (true) {
    ScheduleAttr schedule = fields.get(problem.input.getContext());
    if (fitsSharedMemory(target, schedule, problem))
      return schedule;
    if (fields.queryStages > 1) {
      fields.queryStages = 1;
    } else if (fields.slices > fields.groups && !schedule.hasBlockPerTile() &&
               !schedule.isBalanced()) {
      // The merge of the slices can then take the memory of K and V.
      fields.order = WorkOrder::Hardware;
    } else if (fields.stages > 2) {
      --fields.stages;
    } else if (fields.convertedStages > 1 && problem.widens()) {
      fields.convertedStages = 1;
    } else if (fields.keys > 64 && shortenSteps(fields, problem)) {
      fields.stages = 4;
    } else if (fields.staging) {
      fields.staging = 0;
    } else if (fields.slices > fields.groups && fields.groups > 1) {
      fields.groups = 1;
      fields.slices /= 2;
    } else if (!shortenSteps(fields, problem)) {
      return schedule;
    }
  }
}

/// Returns the groups whose O's fit beside their scores in tensor memory.
static int64_t getGroups(const Problem &problem) {
  return problem.valueDepth > 128 ? 1 : 2;
}

/// Returns a tile of `queries`, with as many slices as fill the groups.
static ScheduleFields getTile(const Problem &problem, int64_t queries,
                              int64_t groups) {
  ScheduleFields fields = {.queries = queries,
                           .keys = 128,
                           .groups = groups,
                           .slices = groups * kTensorRows / queries,
                           .stages = 4,
                           .rescaleThreshold = isFp8(problem.input) ? 2 : 8,
                           .polynomial = 25};
  // With 16-bit inputs and one slice a group, steps this long would spill.
  if (isFp8(problem.input) ? fields.slices > 1
                           : getDepth(problem) <= 64 && fields.slices > groups)
    fields.keys = 128 * groups;
  // Where the exponentials outlast the products, a softmax must not wait for
  // its next scores.
  else if (groups > 1 && fields.slices == 1 &&
           (getDepth(problem) <= 64 || isFp8(problem.input)))
    fields.keys = problem.valueDepth <= 64 ? 96 : 64;
  // A thread reads for each of its keys, beside their scores.
  // A tanh takes as many registers.
  if (int64_t words = std::max<int64_t>(problem.keyWords, problem.capped))
    fields.keys =
        std::min(fields.keys,
                 fields.slices * (words > 2 || fields.slices > 1 ? 32 : 64));
  // A second place for the scores lets them overlap the group's own softmax.
  if (groups == 1 || fields.keys / fields.slices < 128)
    fields.scoreStages = 2;
  // Beside a converter there are no registers for another group.
  fields.correction = !problem.widens();
  return fields;
}

static Proposal getPrefill(const Target &target, const Problem &problem) {
  int64_t groups = getGroups(problem);
  // A tile that straddles blocks of the mask has the keys of all of them.
  if (problem.maskBlock % (groups * kTensorRows) != 0)
    groups = 1;
  ScheduleFields fields = getTile(problem, groups * kTensorRows, groups);
  fields.queryStages = getDepth(problem) > 128 ? 1 : 2;
  fields.staging = kSwizzleBytes / getBytes(problem.output);
  chooseWorkItems(fields, problem, kLanes);
  return {fit(target, fields, problem)};
}

/// A thread holds its row of O twice, which leaves room for 64 columns.
static SmallVector<Proposal> proposePrecise(const Target &target,
                                            const Problem &problem) {
  int64_t bands = problem.valueDepth > 64 ? 2 : 1;
  return Proposer{target, problem, fitPrecise}.proposeOneTile(
      {.queries = kTensorRows / bands,
       .keys = 32,
       .groups = 1,
       .bands = bands,
       .staging = 0});
}

static SmallVector<Proposal> proposeAll(const Target &target,
                                        const Problem &problem) {
  if (problem.isPrecise())
    return proposePrecise(target, problem);
  Proposer proposer = {target, problem, fit};
  if (getDepth(problem) > kMaxMmaColumns) {
    ScheduleFields fields = getTile(problem, kTensorRows, 1);
    fields.queries /= 2;
    fields.bands = 2;
    fields.polynomial = 0;
    return proposer.proposeLatent(fields);
  }

  // Memory bounds decode, so it has no use for the cubic.
  int64_t groups = getGroups(problem);
  SmallVector<ScheduleFields> decodes;
  for (int64_t queries : {32, 64}) {
    if (queries == 32 && (problem.group > queries ||
                          (isFp8(problem.input) && problem.valueDepth > 64)))
      continue;
    decodes.push_back(getTile(problem, queries, groups));
    decodes.back().polynomial = 0;
  }
  decodes.push_back(getTile(problem, kTensorRows, groups));
  Proposal prefill = getPrefill(target, problem);
  if (!proposer.balances)
    return proposer.proposeBySize(decodes, decodes.back(), prefill);
  ScheduleFields wide = decodes.back();
  wide.staging = 0;
  SmallVector<Proposal> proposals =
      proposer.proposeBalanced(decodes, wide, /*inClusters=*/true);
  proposals.push_back(prefill);
  return proposals;
}

namespace {
struct BlackwellRules final : ScheduleRules {
  SmallVector<Proposal> propose(const Target &target,
                                const Problem &problem) const override {
    return proposeAll(target, problem);
  }

  SmallVector<Proposal> complete(const Target &target, const Problem &problem,
                                 ScheduleFields given) const override {
    given.groups = std::max<int64_t>(1, given.queries / kTensorRows);
    given.stages = 3;
    given.queryStages = 2;
    given.correction = problem.relays();
    given.scoreStages = given.overlap ? 2 : 1;
    return {{fitWithSameTiles(target, problem, given)}};
  }

  SmallVector<TileRows> listTiles(const Problem &problem) const override {
    if (problem.isPrecise())
      return SmallVector<TileRows>(llvm::sum_of(problem.tiles->sums) <= 64,
                                   {kTensorRows, 16});
    // A relay has one part on its way at a time, so its steps are as long as
    // the registers and the tensor memory allow.
    if (problem.relays() && !problem.scored && !problem.listed) {
      bool hasRoom =
          problem.valueDepth <= 64 && !problem.banded && !problem.gathers;
      return {{kTensorRows, hasRoom ? 64 : 48, true}};
    }
    // A thread holds all of a row's scores, and their gradients.
    return {{kTensorRows, 32, true}, {kTensorRows, 16, true}};
  }
};
} // namespace

const ScheduleRules &nvidia::getBlackwellRules() {
  static const BlackwellRules rules;
  return rules;
}
