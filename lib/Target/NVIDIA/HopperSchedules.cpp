//===- HopperSchedules.cpp - The default schedules of sm_90a --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The figures behind these choices are in README.md.

#include "HopperSchedules.h"

#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/SharedMemory.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

ScheduleAttr nvidia::fitHopper(const Target &target, ScheduleFields fields,
                               const Problem &problem) {
  int64_t panel = problem.output.isF32() ? 32 : 64;
  while (true) {
    ScheduleAttr schedule = fields.get(problem.input.getContext());
    bool lacksMemory = !fitsSharedMemory(target, schedule, problem);
    bool lacksRegisters = countMissingRegisters(target, schedule, problem) > 0;
    if (!lacksMemory && !lacksRegisters)
      return schedule;
    if (lacksRegisters && fields.overlap && fields.flush)
      fields.overlap = false;
    else if (lacksMemory && fields.staging > panel)
      fields.staging = panel;
    else if (lacksMemory && fields.queryStages > 1)
      fields.queryStages = 1;
    else if (lacksMemory && fields.stages > 2)
      --fields.stages;
    else if (fields.residents > 1)
      --fields.residents;
    else if (fields.abreast && fields.queries < kMmaRows && fields.groups > 1)
      fields.groups = 1;
    else if (fields.keys > 64)
      fields.keys = 64;
    else if (fields.keys > 32 && fields.slices == 1 && !isFp8(problem.cache) &&
             (!fields.abreast || fields.queries == kMmaRows))
      fields.keys = 32;
    else if (fields.convertedStages > 1)
      fields.convertedStages = 1;
    else if (lacksMemory && fields.staging)
      fields.staging = 0;
    else
      return schedule;
  }
}

/// Returns whether O, with the product that is flushed into it, is too much
/// for one group's registers.
static bool needsBands(const Problem &problem) {
  return problem.valueDepth > (isFp8(problem.input) ? 128 : kMaxMmaColumns) ||
         problem.depth > kMaxMmaColumns;
}

bool nvidia::isCrowded(const Problem &problem) {
  return problem.keyWords > 1 || (problem.scored && problem.unsolved);
}

ScheduleFields nvidia::getHopperWide(const Problem &problem) {
  ScheduleFields fields = {.queries = 128,
                           .keys = problem.valueDepth > 128 ? 64 : 128,
                           .groups = 2,
                           .lateRescale = true,
                           .lateWeights = true,
                           .rescaleThreshold = 8};
  if (isFp8(problem.input)) {
    fields.keys = 128;
    fields.lateRescale = false;
    fields.rescaleThreshold = 3;
    fields.flush = true;
  }
  // Gathered tiles are copied whole only in multiples of 64 keys.
  if (isCrowded(problem))
    fields.keys = std::min<int64_t>(fields.keys, problem.gathers ? 64 : 96);
  // A dense mask and a score function have no room beside the deepest O.
  if (problem.masksByHead && problem.unsolved && problem.scored &&
      problem.valueDepth > 192 && !problem.gathers && !isFp8(problem.cache))
    fields.keys = 48;
  if (needsBands(problem)) {
    fields.queries = kMmaRows;
    fields.bands = 2;
  }
  return fields;
}

/// Many short sequences would leave most of a prefill tile empty, and are
/// mostly start and end. Several small blocks on a processor cover those for
/// each other.
static SmallVector<Proposal> proposeShortSequences(const Target &target,
                                                   const Problem &problem) {
  if (getDepth(problem) > 128 || isFp8(problem.cache) || problem.isPaged() ||
      problem.splits > 1 || problem.batchInvariant)
    return {};
  ScheduleFields fields = {.queries = kMmaRows,
                           .keys = 32,
                           .groups = 1,
                           .heads = std::gcd(problem.group, kWarpRows),
                           .residents = getDepth(problem) > 64 ? 2 : 4,
                           .queryStages = 2,
                           .overlap = false,
                           .rescaleThreshold = 8};
  const CallSizes &sizes = problem.sizes;
  ScheduleAttr tiny = fitHopper(target, fields, problem);
  fields.keys = 64;
  fields.residents = getDepth(problem) > 64 ? 2 : 3;
  ScheduleAttr small = fitHopper(target, fields, problem);
  Guard serves = sizes.queries <= kMmaRows &&
                 sizes.getTiles(small) >= 2 * Formula::processors();
  return {{tiny, serves && sizes.keys <= 32},
          {small, serves && sizes.keys <= 192}};
}

/// One group, for calls that memory bounds. Two such blocks on a processor
/// cover each other's start and end.
static ScheduleFields getDecode(const Problem &problem, int64_t rows) {
  ScheduleFields fields = {.queries = rows,
                           .keys = getDepth(problem) > 64 ? 64 : 128,
                           .groups = 1,
                           .slices = kMmaRows / rows,
                           .residents = getDepth(problem) > 192 ? 1 : 2,
                           .overlap = false,
                           .rescaleThreshold = 8};
  if (isFp8(problem.cache)) {
    fields.stages = 4;
    fields.convertedStages = 1;
  }
  if (isFp8(problem.input)) {
    fields.rescaleThreshold = 0;
    fields.flush = true;
  }
  return fields;
}

/// In a short decode call the start and the end count, so the loads of one call
/// begin under the end of the last. That takes a free place on each processor.
static SmallVector<Proposal> proposeShortDecode(const Proposer &proposer,
                                                ScheduleFields fields) {
  const Problem &problem = proposer.problem;
  if (!problem.isPredictable() || problem.splits || problem.batchInvariant ||
      isFp8(problem.cache) || fields.residents == 1)
    return {};
  fields.prefetch = 4;
  ScheduleAttr usual = proposer.pack(fields, Reduction::Cluster);
  fields.stages = 3;
  ScheduleAttr deep = proposer.pack(fields, Reduction::Cluster);

  // Longer blocks drift apart, and then the next call's crowd where they ended.
  constexpr int64_t kMaxBytes = 100'000'000;
  int64_t keyBytes =
      (problem.depth + problem.valueDepth) * getBytes(problem.cache);
  const Chip &chip = proposer.target.chip;
  const CallSizes &sizes = problem.sizes;
  Formula tiles = sizes.getTiles(usual), processors = Formula::processors();
  Guard isShort = sizes.queries <= usual.getPositions() &&
                  tiles <= processors &&
                  sizes.keys < chip.thresholds.longKeys * tiles &&
                  tiles * sizes.keys <= kMaxBytes / keyBytes;
  // Blocks on only half of the processors must each have more in flight.
  Guard isSparse = sizes.keys >= 2048 &&
                   2 * chip.usualCluster * tiles <= processors &&
                   !getLargeClusterGuard(proposer.target, usual, problem);
  return {{deep, isShort && isSparse}, {usual, isShort}};
}

/// Warps or groups that are abreast compute each score of a deep head once.
static ScheduleFields getAbreast(const Problem &problem, int64_t rows) {
  bool widens = isFp8(problem.cache);
  return {.queries = rows,
          .keys = widens ? 128 : 64,
          .groups = widens || rows == kMmaRows ? 2 : 1,
          .abreast = true,
          .overlap = false,
          .rescaleThreshold = 8,
          .staging = 0};
}

/// Warps that are abreast need no merge at the end of each tile, as slices do,
/// and no converter.
static void goAbreast(ScheduleFields &decode, const Problem &problem) {
  if (decode.slices == 1 || problem.widensQueries)
    return;
  decode.abreast = true;
  decode.slices = 1;
  if (isFp8(problem.cache)) {
    decode.stages = 2;
    decode.keys *= 2;
  }
}

/// Returns `wide` as a balanced kernel has it.
static ScheduleFields forBalance(ScheduleFields wide, const Problem &problem) {
  if (kWarpRows % problem.group != 0)
    wide.staging = 0;
  return wide;
}

static SmallVector<Proposal> proposeDeep(const Proposer &proposer) {
  const Problem &problem = proposer.problem;
  SmallVector<Proposal> proposals;
  auto add = [&](ArrayRef<ScheduleFields> decodes, ScheduleFields tile) {
    tile.staging = 0;
    SmallVector<Proposal> balanced =
        proposer.proposeBalanced(decodes, tile, /*inClusters=*/false);
    proposals.append(balanced);
    if (balanced.empty())
      proposals.append(proposer.proposeOneTile(tile));
    else if (problem.gathers && !problem.batchInvariant)
      proposals.back().guard = {}; // The kernel below would spill.
    else
      proposals.push_back({proposer.pack(tile, Reduction::None)});
  };
  if (isFp8(problem.input) || problem.widensQueries) {
    add({}, getHopperWide(problem));
    return proposals;
  }
  // Only warps can widen a deep tile of FP8.
  bool widens = isFp8(problem.cache);
  ScheduleFields tall = getAbreast(problem, widens ? 2 * kWarpRows : kMmaRows);
  SmallVector<ScheduleFields> decodes;
  if (problem.group <= kWarpRows)
    decodes.push_back(getAbreast(problem, kWarpRows));
  // Latent attention, whose V is part of its K, has room for twice the keys.
  if (problem.valueDepth < problem.depth) {
    ScheduleFields latent = tall;
    latent.sharedValues = true;
    TileDepths depths = proposer.target.unit.getTileDepths(
        proposer.pack(latent, Reduction::None), problem);
    for (ScheduleFields &decode : decodes)
      decode.sharedValues = true;
    if (depths.values <= depths.keys)
      add(decodes, latent);
  }
  add({}, widens ? tall : getHopperWide(problem));
  return proposals;
}

/// Pieces leave no registers for overlap, so two groups or two blocks keep the
/// tensor cores busy.
static SmallVector<Proposal> proposePrecise(const Target &target,
                                            const Problem &problem) {
  Proposer proposer = {target, problem, fitPrecise};
  ScheduleFields one = {.queries = kMmaRows, .keys = 64, .groups = 1};
  if (problem.valueDepth > 128) {
    one.groups = one.bands = 2;
    one.staging = 0;
    return proposer.proposeOneTile(one);
  }
  ScheduleFields prefill = one;
  if (getDepth(problem) > 64) {
    prefill.groups = 2;
    prefill.queries *= 2;
  } else {
    prefill.residents = prefill.queryStages = 2;
  }
  prefill.staging = kSwizzleBytes / getBytes(problem.output);
  chooseWorkItems(prefill, problem, kWarpRows);
  one.staging = 0;
  return proposer.proposeWithoutClusters(one,
                                         fitPrecise(target, prefill, problem));
}

/// Heads whose rows are no whole sectors share those with their neighbours. In
/// a fixed order the blocks drift apart, and memory then serves such a sector
/// twice. So where memory sets the pace, the tiles are drawn.
static void keepHeadsTogether(SmallVector<Proposal> &proposals,
                              const Target &target, const Problem &problem) {
  constexpr int64_t kSectorBytes = 32, kFewKeys = 512, kManyRounds = 16;
  if (problem.depth <= 64 ||
      problem.depth * getBytes(problem.cache) % kSectorBytes == 0 ||
      problem.gathers || problem.batchInvariant || proposals.empty())
    return;
  ScheduleFields fields = ScheduleFields::of(proposals.back().schedule);
  if (fields.order != WorkOrder::Linear)
    return;
  fields.order = WorkOrder::Drawn;
  ScheduleAttr drawn = fitHopper(target, fields, problem);
  const CallSizes &sizes = problem.sizes;
  Guard gains = proposals.back().guard && sizes.keys <= kFewKeys &&
                sizes.getTiles(drawn) >= kManyRounds * Formula::processors();
  proposals.insert(std::prev(proposals.end()), {drawn, gains});
}

static SmallVector<Proposal> proposeAll(const Target &target,
                                        const Problem &problem) {
  if (problem.isPrecise())
    return proposePrecise(target, problem);
  Proposer proposer = {target, problem, fitHopper};
  if (needsBands(problem))
    return proposeDeep(proposer);
  // A tile of one warp's rows where that holds a key head's queries, else of a
  // group's.
  SmallVector<ScheduleFields> decodes = {getDecode(problem, kMmaRows)};
  if (problem.group <= kWarpRows && !isFp8(problem.input))
    decodes.insert(decodes.begin(), getDecode(problem, kWarpRows));
  SmallVector<Proposal> prefill = proposeHopperPrefill(target, problem);
  SmallVector<Proposal> proposals = proposeShortSequences(target, problem),
                        balanced;
  keepHeadsTogether(prefill, target, problem);
  keepHeadsTogether(proposals, target, problem);
  if (problem.gathers || problem.batchInvariant)
    balanced = proposer.proposeBalanced(
        decodes,
        forBalance(ScheduleFields::of(prefill.back().schedule), problem),
        /*inClusters=*/true,
        [&](ScheduleFields &tile) { goAbreast(tile, problem); });
  proposals.append(balanced);
  if (problem.gathers && !balanced.empty()) {
    proposals.append(prefill);
    return proposals;
  }
  proposals.append(proposeShortDecode(proposer, decodes.front()));
  proposals.append(
      proposer.proposeBySize(decodes, getHopperWide(problem), prefill));
  return proposals;
}

/// Returns whether a loop holds what that of dQ does.
static bool sumsDq(const LoopTiles &held) {
  return held.scores == 2 && held.sums.size() == 1 && held.numbers.empty();
}

namespace {
struct HopperRules final : ScheduleRules {
  SmallVector<Proposal> propose(const Target &target,
                                const Problem &problem) const override {
    return proposeAll(target, problem);
  }

  SmallVector<Proposal> complete(const Target &target, const Problem &problem,
                                 ScheduleFields given) const override {
    given.groups = std::max<int64_t>(1, given.queries / kMmaRows);
    given.stages = 3;
    given.queryStages = 2;
    given.lateRescale = given.lateWeights = true;
    // A third stage would take the room of the staging buffer.
    bool passesTiles = problem.relays() || problem.delegates();
    if (passesTiles ||
        (sumsDq(*problem.tiles) && given.keys * problem.depth > kMmaRows * 128))
      given.stages = 2;
    if (passesTiles || problem.isPrecise())
      given.turns = false;
    // A resident tile that moves to registers soon frees its buffer.
    if (problem.delegates() && given.overlap) {
      given.queryInRegisters = true;
      given.queryStages = 1;
    }
    return {{fitWithSameTiles(target, problem, given)}};
  }

  bool streamsNumbers() const override { return true; }

  bool runsAhead(ScheduleAttr schedule, const Problem &problem) const override {
    if (problem.isPrecise())
      return false;
    if (problem.tiles->numbers.empty())
      return true;
    if (problem.scored || !(problem.relays() || problem.delegates()))
      return false;
    return schedule.getKeys() == kMmaRows ||
           !(problem.banded || problem.gathers);
  }

  /// A step is the rows of a part, which the groups share by rows or by
  /// columns.
  static SmallVector<TileRows> listRelayTiles(const Problem &problem) {
    int64_t depth = std::max(problem.tiles->parts.front(),
                             *llvm::max_element(problem.tiles->sums));
    SmallVector<TileRows> tiles;
    if (depth <= 64 && !problem.scored && !problem.listed)
      tiles.push_back({2 * kMmaRows, 2 * kMmaRows});
    if (depth <= 128)
      tiles.push_back({2 * kMmaRows, kMmaRows});
    return tiles;
  }

  /// Each sum is held twice, and each tile of weights as three pieces.
  static SmallVector<TileRows> listPreciseTiles(const LoopTiles &held) {
    int64_t sums = llvm::sum_of(held.sums);
    SmallVector<TileRows> tiles;
    if (sums <= 64 && held.weights <= 1)
      tiles.push_back({2 * kMmaRows, 64});
    if (sums <= 128)
      tiles.append({{2 * kMmaRows, 32}, {kMmaRows, 32}, {kMmaRows, 16}});
    return tiles;
  }

  /// A loop that runs out of registers has its products serialised.
  SmallVector<TileRows> listTiles(const Problem &problem) const override {
    const LoopTiles &held = *problem.tiles;
    if (problem.relays())
      return listRelayTiles(problem);
    if (problem.isPrecise())
      return listPreciseTiles(held);
    int64_t sums = llvm::sum_of(held.sums);
    bool isPlain = !problem.scored && !problem.listed;
    if (problem.delegates())
      return {{kMmaRows, kMmaRows, isPlain && !problem.gathers && sums <= 320},
              {kMmaRows, kMmaRows}};
    // Larger sums would leave room only for steps that shared memory bounds.
    if (sums > kMaxMmaColumns)
      return {};
    // Those that counters and addresses leave.
    constexpr int64_t kBudget = 216;
    // A thread has half a register for each column of a tile. Its queries'
    // numbers come to a tile and a half, or to a third of that if they stream,
    // and a function or a mask that is worked out for each pair to as much.
    int64_t quarters = 2 * held.scores +
                       (held.numbers.empty() ? 3 : 1 + problem.gathers) +
                       3 * (problem.scored + problem.listed);
    // A loop that keeps no sum of its gradients has an address for each.
    if (held.sums.empty() && held.scores > 1)
      quarters += 4;
    SmallVector<TileRows> tiles;
    // A plain loop has registers left, for long steps or else for overlap.
    bool isDq = sumsDq(held);
    if (isPlain && isDq && sums <= 128 && !problem.banded)
      tiles.push_back({2 * kMmaRows, 2 * kMmaRows});
    else if (isPlain && sums > 0 && sums <= (problem.gathers ? 160 : 192))
      tiles.push_back({2 * kMmaRows, kMmaRows, true});
    for (int64_t step : {64, 48, 32, 16})
      if (sums / 2 + step * quarters / 4 <= kBudget)
        tiles.push_back({2 * kMmaRows, step});
    return tiles;
  }
};
} // namespace

const ScheduleRules &nvidia::getHopperRules() {
  static const HopperRules rules;
  return rules;
}
