//===- Schedule.cpp - Checks of a schedule that all targets share ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Target/Emitter.h"
#include "fa/Target/Target.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;

ScheduleAttr fa::getNaiveSchedule(const Target &target, MLIRContext *context) {
  // Long steps keep the sum over the steps short, and so accurate in f32.
  constexpr int64_t kRows = 4, kKeys = 256;
  return ScheduleFields{
      .queries = kRows, .keys = kKeys, .groups = kRows, .naive = true}
      .get(context);
}

std::string CallSizes::getTiles(ScheduleAttr schedule) const {
  return llvm::formatv("({0} * ({1} / {2}) * ceildiv({3}, {4}))", batch, heads,
                       schedule.getHeads(), queries, schedule.getPositions());
}

std::string fa::getSplits(const Target &target, ScheduleAttr schedule,
                          const Problem &problem) {
  if (problem.splits && schedule.getReduce() != Reduction::None)
    return std::to_string(problem.splits);
  if (schedule.getReduce() == Reduction::None || problem.batchInvariant)
    return "1";
  // As many as give each processor a block, unless that leaves each too few
  // keys to pay for the merge.
  constexpr int64_t kMinKeys = 128, kMaxSplits = 64;
  std::string most = schedule.getReduce() == Reduction::Cluster
                         ? llvm::formatv("min(device.cluster_size, {0})",
                                         target.getResources().usualCluster)
                               .str()
                         : std::to_string(kMaxSplits);
  return llvm::formatv(
      "max(1, min(min(device.processors / {0}, {1} / {2}), {3}))",
      problem.sizes.getTiles(schedule), problem.sizes.keys, kMinKeys, most);
}

static LogicalResult verifySplits(const Target &target, ScheduleAttr schedule,
                                  const Problem &problem, EmitError emitError) {
  int64_t most = schedule.getReduce() == Reduction::Cluster
                     ? target.getResources().maxCluster
                     : 1;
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
  constexpr int64_t kKiB = 1024, kSlotBytes = 2 * Emitter::kBarrierBytes;
  int64_t inputBytes = problem.input.getIntOrFloatBitWidth() / 8;
  int64_t outputBytes = problem.output.getIntOrFloatBitWidth() / 8;
  int64_t stage =
      schedule.getKeys() * (problem.depth + problem.valueDepth) * inputBytes +
      2 * kSlotBytes;
  int64_t rest =
      schedule.getQueryStages() *
          (schedule.getQueries() * problem.depth * inputBytes + kSlotBytes) +
      schedule.getQueries() * schedule.getStaging() * outputBytes;
  if (schedule.getSlices() > 1)
    rest += schedule.getStackedRows() * (problem.valueDepth + 8) * 4;
  if (schedule.getReduce() == Reduction::Cluster)
    rest += schedule.getQueries() * (problem.valueDepth + 1) * 4;
  int64_t total = schedule.getStages() * stage + rest;
  int64_t limit = target.getResources().getSharedBytes(schedule.getResidents());
  if (total <= limit)
    return success();

  InFlightDiagnostic error = emitError();
  error << "schedule needs " << llvm::divideCeil(total, kKiB)
        << " KiB of shared memory, but " << target.getName() << " has "
        << limit / kKiB << " KiB";
  Diagnostic &note = error.attachNote();
  note << "K and V take " << schedule.getStages() << " stages of "
       << stage / kKiB << " KiB, Q and O " << rest / kKiB << " KiB; ";
  if (int64_t fit = (limit - rest) / stage; fit > 0)
    note << "stages = " << fit << " would fit";
  else
    note << "use smaller tiles";
  return error;
}

LogicalResult fa::verifySchedule(const Target &target, ScheduleAttr schedule,
                                 const Problem &problem, EmitError emitError) {
  const Resources &resources = target.getResources();
  int64_t warps = schedule.getNaive()
                      ? schedule.getGroups()
                      : (schedule.getGroups() + schedule.getProducer()) *
                            resources.groupWarps;
  if (warps * resources.lanes > resources.maxThreads)
    return emitError() << "schedule needs " << warps * resources.lanes
                       << " threads, but " << target.getName() << " has "
                       << resources.maxThreads << " in a block";

  if (problem.group % schedule.getHeads() != 0)
    return emitError() << "schedule packs " << schedule.getHeads()
                       << " heads, which does not divide the group size that "
                          "the types give, "
                       << problem.group;

  if (schedule.getNaive()) {
    if (schedule.getQueries() == schedule.getGroups() &&
        schedule.getKeys() % resources.lanes == 0)
      return success();
    return emitError() << "a naive schedule on " << target.getName()
                       << " needs queries = groups, and keys a multiple of "
                       << resources.lanes;
  }

  if (std::optional<std::string> reason = target.whyNotTiled(problem))
    return emitError() << *reason << "; use "
                       << getNaiveSchedule(target, schedule.getContext());
  if (schedule.getStaging() && problem.valueDepth % schedule.getStaging() != 0)
    return emitError() << "schedule has staging = " << schedule.getStaging()
                       << ", which does not divide the depth of V, "
                       << problem.valueDepth;
  if (problem.gathers && !schedule.getProducer())
    return emitError() << "a schedule for ragged, padded or paged keys needs "
                          "producer = true";
  if (failed(verifySplits(target, schedule, problem, emitError)) ||
      failed(target.verify(schedule, problem, emitError)))
    return failure();
  return verifySharedMemory(target, schedule, problem, emitError);
}
