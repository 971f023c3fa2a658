//===- Hopper.cpp - The shapes of Hopper's tensor cores -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hopper.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

static bool hasWarpsAbreast(ScheduleAttr schedule) {
  return schedule.getAbreast() && schedule.getQueries() < kMmaRows;
}

/// Returns how many warps or groups are abreast.
static int64_t countAbreast(ScheduleAttr schedule) {
  return schedule.getGroups() * (hasWarpsAbreast(schedule) ? kGroupWarps : 1);
}

static LogicalResult verifyAbreast(ScheduleAttr schedule,
                                   const Problem &problem,
                                   EmitError emitError) {
  if (isFp8(problem.input) || problem.widensQueries)
    return emitError() << "a schedule with abreast = true needs 16-bit queries";
  int64_t count = countAbreast(schedule), queries = schedule.getQueries();
  if (queries % kWarpRows != 0 || queries > kMmaRows || count < 2 ||
      count > kMaxAbreast)
    return emitError() << "a schedule with abreast = true needs 16, 32 or 48 "
                          "queries and 1 or 2 groups, or 64 queries and at "
                          "least 2 groups";
  if (schedule.getKeys() % (count * kMmaDepth) != 0)
    return emitError() << "schedule has " << schedule.getKeys()
                       << " keys, but with " << count
                       << " abreast it needs a multiple of "
                       << count * kMmaDepth;
  return success();
}

/// Returns the registers that a softmax thread needs.
static int64_t countRegisters(const Target &target, ScheduleAttr schedule,
                              const Problem &problem) {
  LoopTiles tiles = getLoopTiles(target, schedule, problem);
  int64_t keys = schedule.getKeys() / schedule.getSlices();
  int64_t scores = 4 * keys * tiles.scores,
          weights = getBytes(problem.input) * keys * tiles.weights,
          output = 4 * llvm::sum_of(tiles.sums);
  int64_t product =
      weights + (schedule.getFlush() || problem.isPrecise() ? output : 0);
  int64_t bytesPerRow =
      output + (schedule.getOverlap()
                    ? scores + product
                    : std::max(scores + (schedule.getSpeculate() ? weights : 0),
                               product));
  if (schedule.getQueryInRegisters())
    bytesPerRow += getBytes(problem.input) * llvm::sum_of(tiles.queries);
  // Maxima, sums, counters and addresses take about this many.
  constexpr int64_t kOtherRegisters = 16;
  return schedule.getStackedRows() * bytesPerRow /
             (4 * kGroupWarps * kLanes * schedule.getGroups() *
              (1 + tiles.delegates)) +
         kOtherRegisters;
}

int64_t nvidia::countMissingRegisters(const Target &target,
                                      ScheduleAttr schedule,
                                      const Problem &problem) {
  return std::max<int64_t>(
      0,
      countRegisters(target, schedule, problem) -
          getSoftmaxRegisters(getRoles(target, schedule, problem), schedule));
}

namespace {
struct Hopper final : TensorCores {
  using TensorCores::TensorCores;

  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    int64_t slices = schedule.getSlices();
    bool byWarps = slices == schedule.getGroups() * kGroupWarps &&
                   schedule.getQueries() == kWarpRows;
    if ((schedule.getGroups() % slices != 0 && !byWarps) ||
        (slices > 1 && schedule.getKeys() % (slices * kMmaDepth) != 0))
      return emitError()
             << "schedule has " << slices
             << " slices, but sm_90a needs a divisor of the groups, or one "
                "for each warp and "
             << kWarpRows << " queries; and in each a multiple of " << kMmaDepth
             << " keys";
    // ptxas 13.0 then lets P overwrite the registers of Q in the first step.
    if (schedule.getQueryInRegisters() && !schedule.getOverlap())
      return emitError()
             << "a schedule with query_in_registers needs overlap = "
                "true on sm_90a, or ptxas assembles it wrongly";
    int64_t bands = schedule.getBands();
    if (schedule.getAbreast() &&
        failed(verifyAbreast(schedule, problem, emitError)))
      return failure();
    if (schedule.getGroups() % bands != 0 ||
        getTileDepths(schedule, problem).values >
            (schedule.getAbreast() ? countAbreast(schedule) : bands) *
                kMaxMmaColumns)
      return emitError() << "schedule has " << bands
                         << " bands, but sm_90a needs a divisor of the groups, "
                            "and at most "
                         << kMaxMmaColumns << " columns of O in each";
    if (isFp8(problem.input) && (slices > 1 || schedule.getQueryInRegisters()))
      return emitError() << "a schedule for FP8 queries on sm_90a has no "
                            "slices, and Q in shared memory";
    if ((!schedule.getAbreast() &&
         schedule.getStackedRows() % (schedule.getGroups() * kMmaRows) != 0) ||
        schedule.getQueries() > kMaxBoxRows)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries in " << schedule.getGroups()
                         << " groups, but sm_90a needs a multiple of "
                         << kMmaRows << " in each and " << kMaxBoxRows
                         << " at most in all";
    int64_t step = getKeyStep(schedule, problem);
    if (schedule.getKeys() % step != 0 || schedule.getKeys() > kMaxMmaColumns)
      return emitError() << "schedule has " << schedule.getKeys()
                         << " keys, but sm_90a needs a multiple of " << step
                         << " up to " << kMaxMmaColumns;

    if (int64_t missing = countMissingRegisters(target, schedule, problem)) {
      int64_t needed = countRegisters(target, schedule, problem);
      return emitError() << "schedule needs " << needed
                         << " registers a thread, but sm_90a leaves its "
                         << schedule.getGroups() << " groups "
                         << needed - missing
                         << "; use fewer keys, or overlap = false";
    }
    return success();
  }

  int64_t getKeyStep(ScheduleAttr, const Problem &problem) const override {
    return getMmaDepth(problem.input);
  }

  /// Warps that are abreast widen FP8 in their registers.
  bool needsConverter(ScheduleAttr schedule,
                      const Problem &problem) const override {
    return isFp8(problem.cache) && !hasWarpsAbreast(schedule);
  }

  /// A band starts with a panel, and merged slices share out the columns.
  TileDepths getTileDepths(ScheduleAttr schedule,
                           const Problem &problem) const override {
    if (hasWarpsAbreast(schedule))
      return {roundUp(problem.depth,
                      isFp8(problem.cache) ? kWidenedDepth : kMmaDepth),
              roundUp(problem.valueDepth,
                      countAbreast(schedule) * 2 * kMmaColumnStep)};
    int64_t bands =
        schedule.getAbreast() ? schedule.getGroups() : schedule.getBands();
    int64_t step =
        bands > 1 ? bands * kSwizzleBytes / 2
                  : std::max<int64_t>(2, schedule.getSlices()) * kMmaColumnStep;
    return {roundUp(problem.depth, getMmaDepth(problem.input)),
            roundUp(problem.valueDepth, step)};
  }

  Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                          Type element) const override {
    return getMmaLayout({schedule.getStackedRows(), columns}, element,
                        schedule.getGroups() * kGroupWarps);
  }

  Layout getAbreastLayout(ScheduleAttr schedule, int64_t columns,
                          Type cache) const override {
    int64_t rows = schedule.getQueries(), count = countAbreast(schedule);
    if (hasWarpsAbreast(schedule))
      return getWarpsAbreastLayout({rows, columns}, cache, count);
    Layout layout =
        getMmaLayout({rows, columns / count},
                     Float32Type::get(cache.getContext()), kGroupWarps);
    layout.warps.push_back({count, {0, columns / count}});
    return layout;
  }

  const RegisterProducts *getRegisterProducts() const override {
    return &getWgmma();
  }
};
} // namespace

std::unique_ptr<MatrixUnit> nvidia::createHopperUnit(const Chip &chip) {
  return std::make_unique<Hopper>(chip);
}
