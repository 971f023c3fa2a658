//===- Verifier.cpp - Checks of a schedule that all targets share ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/Verifier.h"

#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;

static LogicalResult verifySplits(const Target &target, ScheduleAttr schedule,
                                  const Problem &problem, EmitError emitError) {
  int64_t most =
      schedule.getReduce() == Reduction::Cluster ? target.chip.maxCluster : 1;
  if (schedule.isBalanced() && problem.splits)
    return emitError() << "a schedule with order = balanced finds its splits "
                          "on the device; leave out splits, or use another "
                          "order";
  if (problem.splits <= most || schedule.getReduce() == Reduction::Workspace)
    return success();
  return emitError() << "schedule with reduce = "
                     << stringifyReduction(schedule.getReduce())
                     << " allows splits up to " << most << ", but there are "
                     << problem.splits << "; use reduce = workspace";
}

static LogicalResult verifySharedMemory(const Target &target,
                                        ScheduleAttr schedule,
                                        const Problem &problem,
                                        EmitError emitError) {
  constexpr int64_t kKiB = 1024;
  int64_t total = allocateShared(target, schedule, problem).getBytes();
  int64_t limit = target.chip.getSharedBytes(schedule.getResidents());
  if (total <= limit)
    return success();

  InFlightDiagnostic error = emitError();
  error << "schedule needs " << llvm::divideCeil(total, kKiB)
        << " KiB of shared memory, but " << target.chip.name << " has "
        << limit / kKiB << " KiB";
  ScheduleFields fewer = ScheduleFields::of(schedule);
  while (--fewer.stages > 0) {
    ScheduleAttr other = fewer.getIfValid(schedule.getContext());
    if (other && fitsSharedMemory(target, other, problem)) {
      error.attachNote() << "stages = " << fewer.stages << " would fit";
      return error;
    }
  }
  bool merges =
      schedule.getSlices() > 1 || schedule.getReduce() == Reduction::Cluster;
  error.attachNote() << "use smaller tiles"
                     << (merges ? ", or fewer slices or partitions to merge"
                                : "");
  return error;
}

static LogicalResult verifyRelay(const Target &target, ScheduleAttr schedule,
                                 const Problem &problem, EmitError emitError) {
  StringRef name = target.chip.name;
  if (!target.pipeline.getSignals())
    return emitError() << "blocks cannot wait for each other on " << name
                       << ", so it has no 'fa.add_product'";
  if (target.pipeline.getCopyEngine() &&
      !getRoles(target, schedule, problem).has(Role::Sends))
    return emitError() << "schedule has no role on " << name
                       << " for 'fa.add_product'";
  for (int64_t columns : problem.tiles->parts)
    if (target.unit.transposesParts() &&
        !target.unit.getPartLayouts(schedule, columns, problem.input))
      return emitError() << "schedule has " << schedule.getGroups()
                         << " groups for sums of " << schedule.getKeys()
                         << " by " << columns << ", which " << name
                         << " does not take in 'fa.add_product'";
  return success();
}

LogicalResult fa::verifySchedule(const Target &target, ScheduleAttr schedule,
                                 const Problem &problem, EmitError emitError) {
  const Chip &chip = target.chip;
  int64_t warps = getRoles(target, schedule, problem).countWarps();
  if (warps * chip.lanes > chip.maxThreads)
    return emitError() << "schedule needs " << warps * chip.lanes
                       << " threads, but " << target.chip.name << " has "
                       << chip.maxThreads << " in a block";

  if (problem.group % schedule.getHeads() != 0)
    return emitError() << "schedule packs " << schedule.getHeads()
                       << " heads, which does not divide the group size that "
                          "the types give, "
                       << problem.group;

  if (schedule.getNaive()) {
    bool isWide = problem.tiles && !problem.tiles->scores &&
                  !problem.tiles->weights &&
                  schedule.getQueries() ==
                      schedule.getGroups() * chip.lanes / kWideRowLanes;
    if ((schedule.getQueries() == schedule.getGroups() || isWide) &&
        schedule.getKeys() % chip.lanes == 0)
      return success();
    return emitError() << "a naive schedule on " << target.chip.name
                       << " needs queries = groups, and keys a multiple of "
                       << chip.lanes;
  }

  if (std::optional<std::string> reason = target.unit.whyNotTiled(problem))
    return emitError() << *reason << "; use "
                       << getNaiveSchedule(target, schedule.getContext());
  if (problem.isPrecise() &&
      (schedule.getOverlap() || schedule.getSlices() > 1 ||
       schedule.getAbreast() || schedule.getFlush() ||
       schedule.getSpeculate() || schedule.getPolynomial()))
    return emitError() << "a schedule for f32 has overlap = false, and no "
                          "slices, abreast, flush, speculate or polynomial";
  if ((problem.gathers || isFp8(problem.cache)) && !schedule.getProducer() &&
      target.pipeline.getCopyEngine())
    return emitError()
           << "a schedule for ragged, padded, paged or FP8 keys needs "
              "producer = true";
  if (schedule.getPrefetch() &&
      (!schedule.getProducer() || !problem.isPredictable()))
    return emitError()
           << "a schedule with prefetch needs producer = true, dense "
              "tensors, and a mask with a closed form that reads none";
  if ((schedule.getCorrection() || schedule.getScoreStages() > 1) &&
      !target.unit.getTensorMemory())
    return emitError() << "correction and score_stages are for tensor memory, "
                          "which "
                       << target.chip.name << " does not have; leave them out";
  if (schedule.getOrder() == WorkOrder::Drawn &&
      (!target.pipeline.getSignals() ||
       (target.pipeline.getCopyEngine() && !schedule.getProducer())))
    return emitError() << "a schedule with order = drawn needs counters that "
                          "blocks share, and beside a copy engine producer = "
                          "true; on "
                       << chip.name << " use another order";
  if (problem.delegates() &&
      !getRoles(target, schedule, problem).has(Role::Delegate))
    return emitError() << "schedule has no role on " << chip.name
                       << " for 'fa.delegate'";
  if (problem.relays() &&
      failed(verifyRelay(target, schedule, problem, emitError)))
    return failure();
  if (schedule.getAbreast() && !chip.goesAbreast)
    return emitError() << target.chip.name
                       << " has no schedules with abreast = true; leave it out";
  if (schedule.getOpenMatrices() && !target.unit.getOpaqueProducts())
    return emitError()
           << chip.name
           << " has no cooperative matrices; leave out open_matrices";
  if (int64_t rows = schedule.getMmaRows();
      rows && !llvm::is_contained(chip.mmaRows, rows)) {
    InFlightDiagnostic error = emitError() << "schedule has mma_rows = " << rows
                                           << ", but " << target.chip.name;
    if (chip.mmaRows.empty())
      return error << " has no choice; leave it out";
    return error << " has " << ArrayRef(chip.mmaRows);
  }
  TileDepths depths = target.unit.getTileDepths(schedule, problem);
  if (schedule.getSharedValues() &&
      (depths.values > depths.keys || isFp8(problem.input)))
    return emitError() << "a schedule with shared_values needs 16-bit queries, "
                          "and tiles of K as deep as those of V, which have "
                       << depths.values << " columns";
  // FP8 weights reach up to 2^8, which is all the room for a maximum to grow.
  if (isFp8(target.unit.getOperandType(problem.input)) &&
      schedule.getRescaleThreshold() > 8)
    return emitError() << "schedule has rescale_threshold = "
                       << schedule.getRescaleThreshold().str()
                       << ", but FP8 products allow at most 8";
  if (failed(verifySplits(target, schedule, problem, emitError)) ||
      failed(target.pipeline.verify(target, schedule, problem, emitError)) ||
      failed(target.unit.verify(target, schedule, problem, emitError)))
    return failure();
  if (int64_t step = target.unit.getKeyStep(schedule, problem);
      schedule.getKeys() % step != 0)
    return emitError() << "schedule has " << schedule.getKeys() << " keys, but "
                       << chip.name << " needs a multiple of " << step;
  if (isFp8(problem.input) && chip.sumsFp8Roughly && !schedule.getFlush())
    return emitError() << target.chip.name
                       << " sums FP8 products with too few bits for a long "
                          "row, so a schedule for them needs flush = true";
  return verifySharedMemory(target, schedule, problem, emitError);
}

Problem fa::narrow(Problem problem, const Proposal &proposal) {
  if (proposal.splits)
    problem.splits = proposal.splits;
  return problem;
}

bool fa::canRun(const Target &target, const Proposal &proposal,
                const Problem &problem) {
  auto ignore = [&] {
    InFlightDiagnostic error =
        emitError(UnknownLoc::get(proposal.schedule.getContext()));
    error.abandon();
    return error;
  };
  return succeeded(verifySchedule(target, proposal.schedule,
                                  narrow(problem, proposal), ignore));
}
