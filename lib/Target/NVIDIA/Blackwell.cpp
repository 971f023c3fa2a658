//===- Blackwell.cpp - The shapes of Blackwell's tensor cores -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Blackwell.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// Returns how many slices lie on top of each other in one group.
static int64_t getGroupSlices(ScheduleAttr schedule) {
  return std::max<int64_t>(1, schedule.getSlices() / schedule.getGroups());
}

static LogicalResult verifyRows(ScheduleAttr schedule, EmitError emitError) {
  int64_t groups = schedule.getGroups(), queries = schedule.getQueries();
  if (groups > kMaxIssuerGroups ||
      schedule.getStackedRows() != groups * kTensorRows || queries < kLanes)
    return emitError() << "schedule has " << queries << " queries, stacked "
                       << schedule.getStack() << " high, in " << groups
                       << " groups, but sm_100a needs " << kLanes
                       << " queries or more, 1 or " << kMaxIssuerGroups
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

static LogicalResult verifyTensorMemory(const Chip &chip, ScheduleAttr schedule,
                                        int64_t scores, int64_t output,
                                        EmitError emitError) {
  int64_t needed =
      schedule.getGroups() * (schedule.getScoreStages() * scores + output);
  if (needed <= chip.tensorColumns)
    return success();
  InFlightDiagnostic error = emitError();
  error << "schedule needs " << needed
        << " columns of tensor memory, but sm_100a has " << chip.tensorColumns;
  error.attachNote() << "each of " << schedule.getGroups() << " groups takes "
                     << schedule.getScoreStages() << " x " << scores
                     << " for scores and " << output
                     << " for O; use fewer keys, score_stages or groups";
  return error;
}

namespace {
struct Blackwell final : TensorCores {
  using TensorCores::TensorCores;

  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    TileDepths depths = getTileDepths(schedule, problem);
    LoopTiles tiles = getLoopTiles(target, schedule, problem);
    int64_t scores = tiles.scores * schedule.getKeys() / schedule.getSlices(),
            output = depths.values / schedule.getBands(),
            parts = std::ssize(tiles.parts) * schedule.getKeys();
    if (failed(verifyRows(schedule, emitError)) ||
        failed(verifyColumns(schedule, problem, depths, emitError)) ||
        failed(verifyTensorMemory(chip, schedule, scores,
                                  llvm::sum_of(tiles.sums) + parts, emitError)))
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
            budget = getSoftmaxRegisters(getRoles(target, schedule, problem),
                                         schedule);
    if (needed > budget)
      return emitError() << "schedule needs " << needed
                         << " registers a thread, but sm_100a leaves its "
                         << schedule.getGroups() << " groups " << budget
                         << "; use fewer keys";
    return success();
  }

  int64_t getKeyStep(ScheduleAttr schedule,
                     const Problem &problem) const override {
    return schedule.getSlices() * getMmaDepth(problem.input);
  }

  bool needsConverter(ScheduleAttr, const Problem &problem) const override {
    return problem.widens();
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

  bool transposesParts() const override { return true; }

  std::optional<PartLayouts>
  getPartLayouts(ScheduleAttr schedule, int64_t columns, Type) const override {
    if (schedule.getStackedRows() != kTensorRows || schedule.getStack() > 1 ||
        (columns != kTensorRows && 2 * columns != kTensorRows))
      return std::nullopt;
    return PartLayouts{getPartLayout(columns, schedule.getKeys())};
  }

  const TensorMemory *getTensorMemory() const override { return &getTcgen05(); }
};
} // namespace

std::unique_ptr<MatrixUnit> nvidia::createBlackwellUnit(const Chip &chip) {
  return std::make_unique<Blackwell>(chip);
}
