//===- HopperPrefill.cpp - The default schedules of prefill on sm_90a -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The figures behind these choices are in README.md.

#include "HopperSchedules.h"

#include "fa/Schedule/Proposals.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// Returns how many tiles the busiest processor takes.
static Formula getRounds(ScheduleAttr schedule, const Problem &problem) {
  return ceilDiv(problem.sizes.getTiles(schedule), Formula::processors());
}

/// Returns whether the sizes of a call say what each tile sees: all keys, or a
/// triangle's.
static bool isRegular(const Problem &problem) {
  return problem.isPredictable() && !problem.banded && !problem.unsolved;
}

/// Processors idle in the last round, unless tiles are cut. Returns a plan that
/// cuts those of `fields`, of which a round takes `pace`, for the calls on
/// which that is quicker than `time`.
static SmallVector<Proposal> proposeCut(const Target &target,
                                        ScheduleFields fields, int64_t pace,
                                        const Formula &time,
                                        const Problem &problem) {
  if (!isRegular(problem) || problem.triangular || problem.scored ||
      problem.splits)
    return {};
  fields.order = WorkOrder::Balanced;
  fields.reduce = Reduction::Workspace;
  ScheduleAttr cut = fitHopper(target, fields, problem);
  // The parts and their merge take as long as a tile of so many keys.
  constexpr int64_t kMergeKeys = 1024;
  const CallSizes &sizes = problem.sizes;
  Formula processors = Formula::processors(),
          keysEach = sizes.getTiles(cut) * sizes.keys / processors;
  // Blocks that each read another head would share no keys in the cache.
  Guard share = 2 * sizes.batch * sizes.heads <= problem.group * processors;
  return {{cut, sizes.keys >= 2 * kMergeKeys && share &&
                    pace * (keysEach + keysEach / 100 + kMergeKeys) <
                        time * sizes.keys}};
}

/// Four groups are the quickest for each row, but a small problem may take
/// fewer of the processors' rounds, or shorter ones, with three or two.
static SmallVector<Proposal> proposeByRounds(const Target &target,
                                             ScheduleFields fields,
                                             const Problem &problem) {
  fields.stages = 4;
  auto withGroups = [&](int64_t groups) {
    fields.groups = groups;
    fields.queries = groups * kMmaRows;
    // Beside a bias, four have no register to keep track of a threshold.
    if (groups == 4 && problem.keyWords)
      fields.rescaleThreshold = 0;
    return fitHopper(target, fields, problem);
  };
  ScheduleAttr two = withGroups(2), three = withGroups(3), four = withGroups(4);
  // Four have no registers for both a score function and a mask.
  if (problem.scored && (problem.banded || problem.triangular))
    four = three;
  if (problem.banded)
    return {{four}};
  // A round of folded tiles takes a pair, and is as long as the longest.
  auto getTime = [&](ScheduleAttr schedule) {
    constexpr int64_t kRoundPercent[] = {69, 89, 100};
    int64_t tilesEach = schedule.getOrder() == WorkOrder::Folded ? 2 : 1;
    return kRoundPercent[schedule.getGroups() - 2] *
           ceilDiv(problem.sizes.getTiles(schedule),
                   tilesEach * Formula::processors());
  };
  if (four == three)
    return {{two, getTime(two) < getTime(three)}, {three}};
  // Cut tiles need no short steps, and three groups have room for long ones.
  ScheduleFields cut = ScheduleFields::of(three);
  cut.keys = 128;
  cut.speculate = false;
  cut.lateRescale = cut.lateWeights = true;
  cut.rescaleThreshold = 8;
  Formula ofMore = min(getTime(three), getTime(four));
  SmallVector<Proposal> proposals =
      proposeCut(target, cut, /*pace=*/74, min(getTime(two), ofMore), problem);
  proposals.append({{two, getTime(two) < ofMore},
                    {three, getTime(three) < getTime(four)},
                    {four}});
  return proposals;
}

/// Returns whether the tensor cores and little else bound a loop at a depth
/// that leaves registers to spare.
static bool isLean(const Problem &problem) {
  return getDepth(problem) > 64 && getDepth(problem) <= 128 &&
         !problem.scored && !problem.gathers && !isFp8(problem.cache) &&
         !isCrowded(problem);
}

/// A third group shares each tile of keys, and makes up for shorter steps.
static void addThirdGroup(ScheduleFields &fields) {
  fields.groups = 3;
  fields.queries = 3 * kMmaRows;
  fields.keys = 64;
  fields.stages = 4;
}

/// Returns a measure of how long a call takes, if a step of `schedule` takes
/// `pace` for each key. Padding counts, and a tile's start and end take about
/// as long as a key for each of its rows.
static Formula getCost(ScheduleAttr schedule, int64_t pace,
                       const Problem &problem) {
  const CallSizes &sizes = problem.sizes;
  int64_t rows = schedule.getQueries(), step = schedule.getKeys();
  if (!problem.triangular)
    return pace * getRounds(schedule, problem) *
           (ceilDiv(sizes.keys, step) * step + rows);
  // The mean tile sees half the keys, and half of the last round idles.
  return pace * (2 * sizes.getTiles(schedule) + Formula::processors()) *
         (ceilDiv(sizes.keys, rows) * rows + (rows + 4 * step));
}

/// Chooses between two groups and three, whose steps take `pace` percent as
/// long.
static SmallVector<Proposal> proposeTwoOrThree(const Target &target,
                                               ScheduleAttr two,
                                               ScheduleAttr three, int64_t pace,
                                               const Problem &problem) {
  SmallVector<Proposal> proposals = proposeCut(
      target, ScheduleFields::of(three), pace,
      min(100 * getRounds(two, problem), pace * getRounds(three, problem)),
      problem);
  proposals.append(
      {{three, getCost(three, pace, problem) < getCost(two, 100, problem)},
       {two}});
  return proposals;
}

/// Returns when a triangle has at least `keys`, and tiles enough to even out.
static Guard isLargeTriangle(ScheduleAttr schedule, int64_t keys,
                             const Problem &problem) {
  return problem.sizes.keys >= keys && getRounds(schedule, problem) >= 8;
}

/// Long rows run at the power limit, so they gain from whatever moves fewer
/// bytes: Q in registers, or more rows for each load of K and V.
static SmallVector<Proposal> proposeLean(const Target &target,
                                         ScheduleFields fields,
                                         const Problem &problem) {
  ScheduleFields many = fields;
  addThirdGroup(many);
  fields.queryInRegisters = true;
  fields.queryStages = 1;
  ScheduleAttr two = fitHopper(target, fields, problem);
  if (problem.triangular) {
    // Tall tiles waste less on the diagonal where their heads are packed.
    many.heads = std::gcd(problem.group, kWarpRows);
    many.order = WorkOrder::Drawn;
  }
  if (problem.batchInvariant)
    return {{two}};
  // A shallower O leaves three groups room for longer steps.
  if (!problem.triangular && getDepth(problem) <= 96) {
    many.keys = 96;
    many.stages = 3;
  }
  ScheduleAttr three = fitHopper(target, many, problem);
  if (!problem.triangular)
    return proposeTwoOrThree(target, two, three,
                             /*pace=*/three.getKeys() > 64 ? 136 : 146,
                             problem);
  int64_t keys = many.heads < 4 ? 16384 : 8192;
  return {{three, isLargeTriangle(three, keys, problem)}, {two}};
}

/// FP8 products are so quick that the softmax sets the pace. A third group then
/// keeps the tensor cores busier than the overlap that it leaves no room for.
static SmallVector<Proposal> proposeFp8(const Target &target,
                                        ScheduleFields fields,
                                        const Problem &problem) {
  ScheduleAttr two = fitHopper(target, fields, problem);
  fields.groups = 3;
  fields.queries = 3 * kMmaRows;
  fields.overlap = fields.turns = fields.lateWeights = false;
  fields.convertedStages = 4;
  fields.staging = kSwizzleBytes / getBytes(problem.output);
  ScheduleAttr three = fitHopper(target, fields, problem);
  SmallVector<Proposal> proposals;
  if (problem.triangular && getDepth(problem) > 64) {
    fields.order = WorkOrder::Drawn;
    proposals.push_back({fitHopper(target, fields, problem),
                         isLargeTriangle(three, 4096, problem)});
  }
  proposals.append(
      proposeTwoOrThree(target, two, three,
                        /*pace=*/getDepth(problem) > 64 ? 128 : 122, problem));
  return proposals;
}

/// Above depth 128 only two groups fit, so all that is left is to even out
/// their rounds.
static SmallVector<Proposal> proposeEven(const Target &target,
                                         ScheduleFields fields,
                                         const Problem &problem) {
  ScheduleAttr usual = fitHopper(target, fields, problem);
  SmallVector<Proposal> proposals = proposeCut(
      target, fields, /*pace=*/1, getRounds(usual, problem), problem);
  if (problem.triangular && problem.valueDepth > 128) {
    fields.order = WorkOrder::Drawn;
    proposals.push_back({fitHopper(target, fields, problem),
                         isLargeTriangle(usual, 4096, problem)});
  }
  proposals.push_back({usual});
  return proposals;
}

/// Makes the tiles of a mask that has no closed form lie along its edges.
static void followMask(ScheduleFields &fields, const Problem &problem) {
  // No fixed order evens out tiles whose work depends on data.
  fields.order = WorkOrder::Drawn;
  // With packed heads a tile has fewer positions.
  if (!problem.masksByHead)
    fields.heads = std::gcd(problem.group, kWarpRows);
  if (isFp8(problem.cache))
    return;
  if (problem.maskBlock) {
    // A tile that straddles blocks has the keys of all of them, and masks most.
    if (fields.keys > problem.maskBlock || problem.maskBlock % fields.keys != 0)
      fields.keys = 64;
    if (problem.maskBlock % (fields.queries / fields.heads) != 0) {
      fields.queries = kMmaRows;
      fields.groups = 1;
      fields.residents = 2;
    }
  }
}

/// Tall tiles straddle the edges of a mask, so a few rounds of them are too
/// uneven to share out, unless packed heads make them span few positions.
static SmallVector<Proposal> proposeTallIfMany(const Target &target,
                                               ScheduleFields low,
                                               ScheduleFields tall,
                                               const Problem &problem) {
  ScheduleAttr fitted = fitHopper(target, tall, problem);
  if (tall.heads >= 4)
    return {{fitted}};
  // Documents may be short, and only the device knows.
  if (tall.heads == 1 && problem.keyWords && !problem.masksByHead)
    return {{fitHopper(target, low, problem)}};
  int64_t rounds = tall.heads > 1 ? 4 : 8;
  return {{fitHopper(target, low, problem),
           problem.sizes.getTiles(fitted) <= rounds * Formula::processors()},
          {fitted}};
}

/// For a lean loop under a mask with no closed form.
static SmallVector<Proposal> proposeLeanMasked(const Target &target,
                                               ScheduleFields fields,
                                               const Problem &problem) {
  ScheduleFields tall = fields;
  addThirdGroup(tall);
  if (problem.batchInvariant)
    return {{fitHopper(target, tall, problem)}};
  fields.queryInRegisters = true;
  fields.queryStages = 1;
  return proposeTallIfMany(target, fields, tall, problem);
}

/// The same up to depth 64. Each step costs a look at the list, so steps are
/// long.
static SmallVector<Proposal> proposeShallowMasked(const Target &target,
                                                  ScheduleFields fields,
                                                  const Problem &problem) {
  ScheduleFields tall = fields;
  tall.groups = tall.stages = 3;
  tall.queries = 3 * kMmaRows;
  // A dense mask leaves three groups no registers for long steps.
  if (problem.masksByHead)
    addThirdGroup(tall);
  fields.queries = kMmaRows;
  fields.groups = 1;
  fields.residents = 2;
  fields.speculate = false;
  fields.lateRescale = fields.lateWeights = true;
  fields.rescaleThreshold = 8;
  return proposeTallIfMany(target, fields, tall, problem);
}

/// At depth 64 the softmax takes longer than the products. It takes more
/// groups to keep the tensor cores busy, and the maxima are worth sparing,
/// unless a score function makes them rise in each step.
static SmallVector<Proposal> proposeShallow(const Target &target,
                                            ScheduleFields fields,
                                            const Problem &problem) {
  if (!problem.scored) {
    fields.lateRescale = fields.lateWeights = false;
    fields.speculate = true;
    fields.rescaleThreshold = 15;
  }
  if (problem.unsolved && !problem.ragged && !problem.gathers)
    return proposeShallowMasked(target, fields, problem);
  ScheduleFields many = fields;
  many.keys = 64;
  if (!problem.ragged && !problem.gathers)
    return proposeByRounds(target, many, problem);
  // Short sequences are mostly start and end, which other blocks cover.
  many.queries = kMmaRows;
  many.groups = 1;
  many.residents = many.stages = 3;
  return {{fitHopper(target, many, problem), problem.sizes.keys <= 512},
          {fitHopper(target, fields, problem)}};
}

SmallVector<Proposal> nvidia::proposeHopperPrefill(const Target &target,
                                                   const Problem &problem) {
  ScheduleFields fields = getHopperWide(problem);
  fields.queryStages = getDepth(problem) > 128 ? 1 : 2;
  // O is staged in one or two panels a row.
  int64_t panel = problem.output.isF32() ? 32 : 64;
  fields.staging = problem.valueDepth % (2 * panel) == 0 ? 2 * panel : panel;
  chooseWorkItems(fields, problem, kWarpRows);
  // With packed heads, less of a sequence's last tile is empty.
  if (isRegular(problem) && !problem.scored && !isFp8(problem.cache))
    fields.heads = std::gcd(problem.group, kWarpRows);
  bool followsMask = problem.unsolved && !problem.isPaged();
  if (followsMask)
    followMask(fields, problem);
  if (isLean(problem) && followsMask && !problem.maskBlock &&
      !problem.masksByHead)
    return proposeLeanMasked(target, fields, problem);
  if (isLean(problem) && !problem.ragged && !problem.banded && !problem.listed)
    return proposeLean(target, fields, problem);
  // Up to depth 192 there is room for longer steps, which a triangle would
  // waste. Otherwise products this deep outlast a softmax that comes early.
  if (problem.valueDepth > 128 && !isFp8(problem.input)) {
    if (getDepth(problem) <= 192 && isRegular(problem) && !problem.triangular &&
        !problem.scored && !problem.widens() && !problem.batchInvariant)
      fields.keys = 96;
    else
      fields.lateRescale = fields.lateWeights = false;
  }
  if (isRegular(problem) && !problem.batchInvariant && !problem.widens() &&
      !isCrowded(problem)) {
    if (getDepth(problem) > 128)
      return proposeEven(target, fields, problem);
    if (isFp8(problem.input) && !problem.scored)
      return proposeFp8(target, fields, problem);
  }
  if (getDepth(problem) > 64 || problem.maskBlock || problem.batchInvariant ||
      isFp8(problem.cache) || isCrowded(problem))
    return {{fitHopper(target, fields, problem)}};

  return proposeShallow(target, fields, problem);
}
