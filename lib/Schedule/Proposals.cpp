//===- Proposals.cpp - Which schedule serves which call -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/Proposals.h"

#include "fa/Schedule/SharedMemory.h"
#include "fa/Schedule/Verifier.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

ScheduleAttr fa::getNaiveSchedule(const Target &target, MLIRContext *context) {
  // Long steps keep the sum over the steps short, and so accurate in f32.
  constexpr int64_t kRows = 4, kLaneKeys = 8;
  int64_t keys = std::clamp<int64_t>(kLaneKeys * target.chip.lanes, 128, 256);
  return ScheduleFields{
      .queries = kRows, .keys = keys, .groups = kRows, .naive = true}
      .get(context);
}

Guard fa::getLargeClusterGuard(const Target &target, ScheduleAttr schedule,
                               const Problem &problem) {
  return problem.sizes.keys >= target.chip.thresholds.largeClusterKeys &&
         2 * target.chip.maxCluster * problem.sizes.getTiles(schedule) <=
             Formula::processors();
}

/// Returns how many parts a row of f32 needs.
static Formula getLeastSplits(ScheduleAttr schedule, const Problem &problem) {
  return ceilDiv(problem.sizes.keys, kMostPreciseSteps * schedule.getKeys());
}

/// Returns a plan for the rows that need more than one part, if there may be
/// any.
static SmallVector<Proposal> proposeLongRows(const Proposer &proposer,
                                             ScheduleFields tile) {
  const Problem &problem = proposer.problem;
  if (!problem.isPrecise() || problem.splits || problem.batchInvariant)
    return {};
  ScheduleAttr split = proposer.pack(tile, Reduction::Workspace);
  return {{split, getLeastSplits(split, problem) > 1}};
}

Formula fa::getSplits(const Target &target, ScheduleAttr schedule,
                      const Problem &problem) {
  if (problem.splits && schedule.getReduce() != Reduction::None)
    return problem.splits;
  if (schedule.getReduce() == Reduction::None || problem.batchInvariant)
    return 1;
  // As many as give each processor a block, unless that leaves each too few
  // keys to pay for the merge.
  const Chip &chip = target.chip;
  Formula tiles = problem.sizes.getTiles(schedule),
          processors = Formula::processors(), most = chip.thresholds.mostSplits;
  if (schedule.getReduce() == Reduction::Cluster) {
    Formula isLarge(getLargeClusterGuard(target, schedule, problem));
    most = min(Formula::clusterSize(),
               chip.usualCluster +
                   (chip.maxCluster - chip.usualCluster) * isLarge);
    if (chip.clusterPercent < 100)
      most = min(most, max(2, processors * chip.clusterPercent / 100 / tiles));
  }
  Formula useful =
      min(processors / tiles, problem.sizes.keys / chip.thresholds.splitKeys);
  if (problem.isPrecise())
    useful = max(useful, getLeastSplits(schedule, problem));
  return max(1, min(useful, most));
}

ScheduleAttr fa::fitWithSameTiles(const Target &target, const Problem &problem,
                                  const ScheduleFields &wanted,
                                  std::optional<int64_t> bytes) {
  MLIRContext *context = problem.input.getContext();
  ScheduleFields fields = wanted;
  auto runs = [&] {
    ScheduleAttr schedule = fields.getIfValid(context);
    return schedule && canRun(target, {schedule}, problem) &&
           fitsSharedMemory(target, schedule, problem, bytes);
  };
  while (!runs()) {
    if (fields.queryStages > 1) {
      fields.queryStages = 1;
    } else if (fields.staging) {
      fields.staging = 0;
    } else if (fields.stages > (fields.overlap ? 2 : 1)) {
      --fields.stages;
    } else if (fields.overlap) {
      fields = wanted;
      fields.overlap = false;
      fields.scoreStages = 1;
    } else {
      break;
    }
  }
  return fields.get(context);
}

ScheduleAttr fa::fitPrecise(const Target &target, ScheduleFields fields,
                            const Problem &problem) {
  fields.overlap = fields.turns = false;
  Problem unsplit = problem;
  unsplit.splits = 0;
  while (true) {
    ScheduleAttr schedule = fields.get(problem.input.getContext());
    if (canRun(target, {schedule}, unsplit))
      return schedule;
    if (fields.stages > 1) {
      --fields.stages;
    } else if (fields.queryStages > 1) {
      fields.queryStages = 1;
    } else if (fields.residents > 1) {
      --fields.residents;
    } else if (fields.keys > 2 * target.unit.getKeyStep(schedule, problem)) {
      fields.keys /= 2;
    } else if (fields.staging) {
      fields.staging = 0;
    } else if (fields.groups > fields.bands) {
      fields.queries = fields.queries / fields.groups * (fields.groups - 1);
      --fields.groups;
      fields.heads = std::gcd(fields.heads, fields.queries);
    } else {
      fields.keys = target.unit.getKeyStep(schedule, problem);
      return fields.get(problem.input.getContext());
    }
  }
}

void fa::chooseWorkItems(ScheduleFields &fields, const Problem &problem,
                         int64_t warpRows) {
  // Packed heads make tiles short, so that a batch's short sequences fill them.
  if (problem.ragged || problem.gathers || problem.banded)
    fields.heads = std::gcd(problem.group, warpRows);
  // A mask that is read from memory is often triangular too.
  if ((problem.triangular || problem.listed) && !problem.banded &&
      !problem.ragged)
    fields.order = WorkOrder::Folded;
  // A server's batch mixes short tiles with very long ones, which no fixed
  // order evens out.
  if (problem.ragged && problem.isPaged())
    fields.order = WorkOrder::Hardware;
}

ScheduleAttr Proposer::pack(ScheduleFields tile, Reduction reduce) const {
  tile.heads = std::min(problem.group, tile.queries);
  while (problem.group % tile.heads != 0)
    --tile.heads;
  if (tile.order != WorkOrder::Balanced)
    tile.staging = 0;
  tile.reduce = reduce;
  return fit(target, tile, problem);
}

/// Returns when `schedule` has tiles for at most half of the processors.
static Guard fillsHalf(const CallSizes &sizes, ScheduleAttr schedule) {
  return 2 * sizes.getTiles(schedule) <= Formula::processors();
}

/// Returns when splitting the keys pays.
static Guard hasFewTiles(const Proposer &proposer, ScheduleAttr schedule) {
  const CallSizes &sizes = proposer.problem.sizes;
  return sizes.keys >= 2 * proposer.target.chip.thresholds.splitKeys &&
         fillsHalf(sizes, schedule);
}

/// Returns when one tile holds a sequence's queries.
static Guard holds(const CallSizes &sizes, ScheduleAttr schedule) {
  return sizes.queries <= schedule.getPositions();
}

SmallVector<Proposal>
Proposer::proposeWithoutClusters(ArrayRef<ScheduleFields> packed,
                                 ScheduleAttr prefill) const {
  SmallVector<Proposal> proposals = proposeLongRows(*this, packed.back());
  if (balances) {
    SmallVector<Proposal> balanced =
        proposeBalanced(packed, packed.back(), /*inClusters=*/false);
    // A balanced kernel has one block for each processor. Where the device may
    // hold more, that would be slower than a block for each of many tiles.
    if (!target.chip.knowsProcessors) {
      for (Proposal &each : balanced)
        each.guard &=
            problem.sizes.getTiles(each.schedule) <= Formula::processors();
      for (const ScheduleFields &tile : packed) {
        ScheduleAttr whole = pack(tile, Reduction::None);
        balanced.push_back({whole, holds(problem.sizes, whole)});
      }
    }
    proposals.append(balanced);
    proposals.push_back({prefill});
    return proposals;
  }
  for (const ScheduleFields &tile : packed) {
    ScheduleAttr split = pack(tile, Reduction::Workspace);
    Guard fits = holds(problem.sizes, split);
    Guard serves = &tile == &packed.back() ? Guard() : fits;
    if (problem.splits > 1) {
      proposals.push_back({split, serves});
    } else if (!problem.batchInvariant) {
      if (problem.splits == 0)
        proposals.push_back({split, serves && hasFewTiles(*this, split)});
      proposals.push_back({pack(tile, Reduction::None), fits});
    }
  }
  if (problem.splits <= 1)
    proposals.push_back({prefill});
  return proposals;
}

SmallVector<Proposal> Proposer::proposeOneTile(ScheduleFields tile) const {
  ScheduleAttr whole = pack(tile, Reduction::None),
               split = pack(tile, Reduction::Workspace);
  if (problem.splits > 1)
    return {{split}};
  if (problem.splits == 1 || problem.batchInvariant)
    return {{whole}};
  SmallVector<Proposal> proposals = proposeLongRows(*this, tile);
  tile.staging = 0;
  proposals.push_back(
      balances ? proposeBalanced({}, tile, /*inClusters=*/false).front()
               : Proposal{split, hasFewTiles(*this, whole)});
  proposals.push_back({whole});
  return proposals;
}

SmallVector<Proposal> Proposer::proposeLatent(ScheduleFields tile) const {
  // Latent attention, whose V is part of its K, has room for twice the keys.
  ScheduleFields latent = tile;
  latent.sharedValues = true;
  latent.overlap = latent.lateRescale = latent.lateWeights = false;
  latent.scoreStages = 1;
  TileDepths depths =
      target.unit.getTileDepths(pack(latent, Reduction::None), problem);
  SmallVector<Proposal> proposals;
  if (!isFp8(problem.cache) && depths.values < depths.keys)
    proposals = proposeOneTile(latent);
  proposals.append(proposeOneTile(tile));
  return proposals;
}

SmallVector<Proposal>
Proposer::proposeBalanced(ArrayRef<ScheduleFields> decodes, ScheduleFields wide,
                          bool inClusters,
                          function_ref<void(ScheduleFields &)> adapt) const {
  if (problem.splits)
    return {};
  // A block starts on its next tile's Q and K while it ends the last.
  auto balance = [&](ScheduleFields tile) {
    tile.order = WorkOrder::Balanced;
    tile.queryStages = 2;
    return pack(tile, Reduction::Workspace);
  };
  const CallSizes &sizes = problem.sizes;
  // A sequence's bits depend on its own lengths alone. If no sequence is cut,
  // the prefill kernel gives the same ones.
  if (problem.batchInvariant)
    return {{balance(wide), problem.ragged || problem.listed
                                ? Guard()
                                : sizes.queries <= kMaxInvariantCutQueries}};

  const SplitThresholds &thresholds = target.chip.thresholds;
  Formula processors = Formula::processors();
  SmallVector<Proposal> proposals;
  for (ScheduleFields tile : decodes) {
    tile.staging = 0;
    ScheduleAttr balanced = balance(tile);
    // Among ragged decodes may be one long chunk, which needs tall tiles.
    Guard serves = holds(sizes, balanced);
    if (problem.ragged)
      serves &= sizes.mostQueries <= 4 * balanced.getPositions();
    if (inClusters) {
      ScheduleAttr cluster = pack(tile, Reduction::Cluster);
      Formula splits = getSplits(target, cluster, problem);
      Guard hasFew = sizes.mostKeys <= thresholds.fewKeys * splits,
            hasSome = sizes.mostKeys <= thresholds.someKeys * splits,
            isBusy = 2 * splits * sizes.getTiles(cluster) >= 3 * processors;
      proposals.push_back({cluster, serves && (hasFew || (hasSome && isBusy))});
    }
    if (adapt)
      adapt(tile);
    balanced = balance(tile);
    // Few tiles are cut into fewer parts by one block on each processor. Many
    // need a second one, to cover their starts and ends.
    if (balanced.getResidents() > 1) {
      tile.keys = std::min(tile.keys * tile.residents, thresholds.stepKeys);
      tile.residents = 1;
      proposals.push_back(
          {balance(tile), serves && sizes.getTiles(balanced) <= processors});
    }
    // The merge of its slices may leave no room for a second stage. The next
    // tile then serves, as memory bounds that one too.
    if (canRun(target, {balanced}, problem) &&
        balanced.getStages() >= std::min<int64_t>(2, tile.stages))
      proposals.push_back({balanced, serves});
  }
  // A sequence whose own tiles fill the device twice is not worth cutting.
  ScheduleAttr tall = balance(wide);
  Guard isWorthCutting = sizes.getTiles(tall) < 2 * sizes.batch * processors;
  if (problem.ragged)
    isWorthCutting = isWorthCutting || sizes.batch > 1;
  proposals.push_back(
      {tall, 2 * sizes.queries <= sizes.keys && isWorthCutting});
  return proposals;
}

SmallVector<Proposal>
Proposer::proposeBySize(ArrayRef<ScheduleFields> decodes, ScheduleFields wide,
                        ArrayRef<Proposal> prefill) const {
  const Chip &chip = target.chip;
  ScheduleAttr wideSplit = pack(wide, Reduction::Workspace);
  if (problem.splits > chip.maxCluster ||
      (problem.splits > 1 && problem.batchInvariant))
    return {{wideSplit}};
  if (problem.batchInvariant)
    return llvm::to_vector(prefill);

  const CallSizes &sizes = problem.sizes;
  auto clusters = llvm::map_to_vector(decodes, [&](const ScheduleFields &tile) {
    return pack(tile, Reduction::Cluster);
  });

  SmallVector<Proposal> proposals;
  if (problem.splits > 1) {
    for (ScheduleAttr decode : clusters) {
      Guard serves = holds(sizes, decode);
      if (decode == clusters.back())
        serves = serves || sizes.keys < chip.thresholds.wideKeys;
      proposals.push_back(
          {decode, Formula::clusterSize() >= problem.splits && serves});
    }
    proposals.push_back({wideSplit});
    return proposals;
  }

  // A cluster's merge is the quicker, until the sequences are so few and long
  // that more blocks than a cluster has pay off. That is sooner where small
  // pages must be gathered.
  if (problem.splits == 0) {
    ScheduleAttr decode = pack(decodes.front(), Reduction::Workspace);
    int64_t longKeys = chip.thresholds.longKeys;
    Formula isGathered(sizes.pageSize % 16 > 0);
    proposals.push_back(
        {decode, holds(sizes, decode) &&
                     sizes.keys >= longKeys - longKeys / 2 * isGathered &&
                     2 * sizes.getTiles(decode) * chip.usualCluster <=
                         Formula::processors()});
  }
  for (ScheduleAttr decode : clusters)
    proposals.push_back({decode, holds(sizes, decode)});
  // Clusters of blocks this large do not all fit on the device at once.
  if (problem.splits == 0)
    proposals.push_back({wideSplit, sizes.keys >= chip.thresholds.wideKeys &&
                                        fillsHalf(sizes, wideSplit)});
  // A few queries leave much of a tile empty, unless their heads share it. In
  // FP8 each row of such a tile has a scale, so more must be saved.
  int64_t eighths = isFp8(problem.input) ? 5 : 7;
  if (ScheduleAttr packed = pack(wide, Reduction::None),
      plain = prefill.back().schedule;
      packed.getHeads() > plain.getHeads())
    proposals.push_back(
        {packed, 8 * packed.getQueries() * sizes.getTiles(packed) <=
                     eighths * plain.getQueries() * sizes.getTiles(plain)});
  llvm::append_range(proposals, prefill);
  return proposals;
}
