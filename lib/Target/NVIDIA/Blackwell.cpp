//===- Blackwell.cpp - The target sm_100a ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Blackwell.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// The warp group that starts the products also has the warps that load.
constexpr int64_t kLoadWarps = 2, kMaxGroups = kGroupWarps - kLoadWarps;
constexpr int64_t kIssueRegisters = 40, kCorrectionRegisters = 80,
                  kConverterRegisters = 40;
/// What a warp needs besides to gather for two.
constexpr int64_t kSharedGatherRegisters = 8;

/// Returns how many slices lie on top of each other in one group.
static int64_t getGroupSlices(ScheduleAttr schedule) {
  return std::max<int64_t>(1, schedule.getSlices() / schedule.getGroups());
}

/// Checks that the schedule asks for nothing that is for products in registers.
static LogicalResult verifyOptions(ScheduleAttr schedule, EmitError emitError) {
  const std::pair<bool, StringRef> options[] = {
      {!schedule.getProducer(), "producer = false"},
      {schedule.getResidents() > 1, "residents above 1"},
      {schedule.getQueryInRegisters(), "query_in_registers"},
      {schedule.getLateRescale(), "late_rescale"},
      {schedule.getLateWeights(), "late_weights"},
      {schedule.getFlush(), "flush"}};
  for (auto [isSet, name] : options)
    if (isSet)
      return emitError() << "schedule has " << name
                         << ", which sm_100a does not take; leave it out";
  return success();
}

static LogicalResult verifyRows(ScheduleAttr schedule, EmitError emitError) {
  int64_t groups = schedule.getGroups(), queries = schedule.getQueries();
  if (groups > kMaxGroups ||
      schedule.getStackedRows() != groups * kTensorRows || queries < kLanes)
    return emitError() << "schedule has " << queries << " queries, stacked "
                       << schedule.getStack() << " high, in " << groups
                       << " groups, but sm_100a needs " << kLanes
                       << " queries or more, 1 or " << kMaxGroups
                       << " groups, and " << kTensorRows << " rows in each";
  if (schedule.getBands() > 1 && (schedule.getBands() > 2 || groups > 1))
    return emitError() << "schedule has " << schedule.getBands()
                       << " bands, but sm_100a has at most 2, in one group";
  return success();
}

static LogicalResult verifyColumns(ScheduleAttr schedule,
                                   const Problem &problem, TileDepths depths,
                                   EmitError emitError) {
  int64_t keys = schedule.getKeys(), stack = getGroupSlices(schedule),
          step = schedule.getSlices() * getMmaDepth(problem.input);
  if (keys % step != 0 || keys > kMaxBoxRows)
    return emitError() << "schedule has " << keys
                       << " keys, but sm_100a needs a multiple of " << step
                       << " up to " << kMaxBoxRows;
  if (depths.values > schedule.getBands() * kMaxMmaColumns)
    return emitError() << "schedule has bands = " << schedule.getBands()
                       << " for " << depths.values
                       << " columns of O, but sm_100a has at most "
                       << kMaxMmaColumns << " in each";
  if (stack == 1)
    return success();
  if (int64_t share = keys / schedule.getGroups();
      share < kMinStackedColumns || !llvm::isPowerOf2_64(share))
    return emitError() << "schedule has " << share << " keys in each group's "
                       << stack << " slices, but sm_100a needs 64, 128 or 256";
  if (stack * std::min(depths.values, kSwizzleBytes / getBytes(problem.input)) >
      kMaxMmaColumns)
    return emitError() << "schedule has " << stack
                       << " slices in a group, but for FP8 values deeper than "
                          "64 sm_100a has at most 2; use 64 queries";
  return success();
}

static LogicalResult verifyTensorMemory(ScheduleAttr schedule, int64_t scores,
                                        int64_t output, EmitError emitError) {
  int64_t needed =
      schedule.getGroups() * (schedule.getScoreStages() * scores + output);
  if (needed <= kTensorColumns)
    return success();
  InFlightDiagnostic error = emitError();
  error << "schedule needs " << needed
        << " columns of tensor memory, but sm_100a has " << kTensorColumns;
  error.attachNote() << "each of " << schedule.getGroups() << " groups takes "
                     << schedule.getScoreStages() << " x " << scores
                     << " for scores and " << output
                     << " for O; use fewer keys, score_stages or groups";
  return error;
}

namespace {
struct Blackwell final : NvidiaTarget {
  Blackwell() : NvidiaTarget({"sm_100a", "+ptx86", /*hasPairs=*/true}) {
    resources.tensorColumns = kTensorColumns;
    // Each block fills a processor, a cluster must lie within one GPC, and a
    // B200's GPCs differ in size.
    resources.clusterPercent = 75;
  }

  SmallVector<Proposal> propose(const Problem &problem) const override {
    return proposeBlackwellSchedules(problem);
  }

  LogicalResult verify(ScheduleAttr schedule, const Problem &problem,
                       EmitError emitError) const override {
    TileDepths depths = getTileDepths(schedule, problem);
    int64_t scores = schedule.getKeys() / schedule.getSlices(),
            output = depths.values / schedule.getBands();
    if (failed(verifyOptions(schedule, emitError)) ||
        failed(verifyRows(schedule, emitError)) ||
        failed(verifyColumns(schedule, problem, depths, emitError)) ||
        failed(verifyTensorMemory(schedule, scores, output, emitError)) ||
        failed(verifyStaging(schedule, problem, kLanes, emitError)))
      return failure();
    if (output > tile::kLongestRun &&
        schedule.getStaging() > tile::kStripColumns)
      return emitError() << "schedule has staging = " << schedule.getStaging()
                         << ", but sm_100a stores an O of " << output
                         << " columns " << tile::kStripColumns << " at a time";

    // The weights take the scores' registers, unless those may be needed again.
    // Maxima, sums, counters and addresses take about 32.
    int64_t weights =
        schedule.getSpeculate() ? scores * getBytes(problem.input) / 4 : 0;
    int64_t needed = std::max(scores + weights,
                              std::min(output, tile::kLongestRun)) +
                     32,
            budget = getSoftmaxRegisters(getRoles(schedule, problem), schedule);
    if (needed > budget)
      return emitError() << "schedule needs " << needed
                         << " registers a thread, but sm_100a leaves its "
                         << schedule.getGroups() << " groups " << budget
                         << "; use fewer keys";
    return success();
  }

  Roles getRoles(ScheduleAttr schedule, const Problem &problem) const override {
    // One softmax group cannot use all that the others would give up.
    int64_t groups = schedule.getGroups(),
            last = std::max(kIssueRegisters * kMaxGroups / groups,
                            getLoadRegisters(problem) + kSharedGatherRegisters);
    Roles roles = {{Role::Softmax, groups * kGroupWarps}};
    if (schedule.getCorrection())
      roles.push_back({Role::Correction, kGroupWarps, kCorrectionRegisters});
    if (problem.widens())
      roles.push_back({Role::Conversions, kGroupWarps, kConverterRegisters});
    roles.append(
        {{Role::Loads, kLoadWarps, last}, {Role::Products, groups, last}});
    if (groups < kMaxGroups)
      roles.push_back({Role::Idle, kMaxGroups - groups, last});
    shareRegisters(roles,
                   problem.widens() ? Role::Conversions : Role::Correction,
                   schedule);
    return roles;
  }

  /// Bands and the instructions of slices start with a panel of V.
  TileDepths getTileDepths(ScheduleAttr schedule,
                           const Problem &problem) const override {
    int64_t bands = schedule.getBands(), depth = problem.valueDepth,
            panel = kSwizzleBytes / getBytes(problem.input);
    int64_t step = depth > tile::kLongestRun ? tile::kStripColumns : 16;
    if (bands > 1)
      step = bands * panel;
    else if (getGroupSlices(schedule) > 1)
      step = std::clamp<int64_t>(llvm::PowerOf2Ceil(depth),
                                 kMinStackedColumns / 2, panel);
    return {roundUp(problem.depth, getMmaDepth(problem.input)),
            roundUp(depth, step)};
  }

  Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                          Type) const override {
    return getTensorLayout(columns, schedule.getGroups(), schedule.getBands());
  }

  const TensorMemory *getTensorMemory() const override { return &getTcgen05(); }
};
} // namespace

const Target &nvidia::getBlackwell() {
  static const Blackwell target;
  return target;
}
