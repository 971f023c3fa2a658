//===- Hopper.cpp - The sm_90a target: its resources and schedules --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hopper.h"

#include "Ptx.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

// CUDA C++ Programming Guide, "Technical Specifications per Compute
// Capability".
constexpr Chip kChip = {"sm_90a", "+ptx86"};
constexpr Resources kResources = {.lanes = kLanes,
                                  .groupWarps = kGroupWarps,
                                  .sharedBytes = int64_t{228} * 1024,
                                  .reservedBytes = 1024,
                                  .maxThreads = 1024,
                                  .maxCluster = 16,
                                  .usualCluster = 8};
constexpr int64_t kBlockRegisters = 65536, kMaxRegisters = 255;
/// The limits of `setmaxnreg`.
constexpr int64_t kRegisterStep = 8, kMinRegisters = 24;
constexpr int64_t kGatherRegisters = 40;
/// The limits of a tensor map.
constexpr int64_t kMaxBoxRows = 256, kCopyAlignment = 16, kMaxStrideBits = 40;

constexpr int64_t kSwizzleBytes = 128, kPanelDepth = 64;

/// Returns the registers that each thread of a block starts with.
static int64_t getLaunchRegisters(ScheduleAttr schedule) {
  int64_t threads = (schedule.getGroups() + schedule.getProducer()) *
                    kGroupWarps * kLanes * schedule.getResidents();
  return std::min(kMaxRegisters,
                  kBlockRegisters / threads / kRegisterStep * kRegisterStep);
}

/// Returns the registers that a softmax thread needs for its fragments.
static int64_t countFragmentRegisters(ScheduleAttr schedule,
                                      const Problem &problem) {
  int64_t keys = schedule.getKeys() / schedule.getSlices();
  int64_t bytesPerRow = 4 * (keys + problem.valueDepth);
  if (schedule.getOverlap())
    bytesPerRow += 2 * keys;
  if (schedule.getQueryInRegisters())
    bytesPerRow += 2 * problem.depth;
  return schedule.getStackedRows() / schedule.getGroups() * bytesPerRow /
         (4 * kGroupWarps * kLanes);
}

namespace {
struct Hopper final : Target {
  StringRef getName() const override { return kChip.name; }
  const Resources &getResources() const override { return kResources; }

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    if (problem.input.isF32())
      return "the tensor cores of sm_90a do not multiply in f32";
    for (int64_t depth : {problem.depth, problem.valueDepth})
      if (depth % kPanelDepth != 0 || depth > kMaxMmaColumns)
        return llvm::formatv("sm_90a has tiled kernels for depths 64, 128, 192 "
                             "and 256, but not {0}",
                             depth);
    return std::nullopt;
  }

  SmallVector<Proposal> propose(const Problem &problem) const override {
    return proposeHopperSchedules(problem);
  }

  LogicalResult verify(ScheduleAttr schedule, const Problem &problem,
                       EmitError emitError) const override {
    int64_t slices = schedule.getSlices();
    bool byWarps = slices == schedule.getGroups() * kGroupWarps &&
                   schedule.getQueries() == kWarpRows;
    if ((schedule.getGroups() % slices != 0 && !byWarps) ||
        (slices > 1 && schedule.getKeys() % (slices * kMmaDepth) != 0) ||
        problem.valueDepth % (slices * kMmaColumnStep) != 0)
      return emitError()
             << "schedule has " << slices
             << " slices, but sm_90a needs a divisor of the groups, or one "
                "for each warp and "
             << kWarpRows << " queries; and in each a multiple of " << kMmaDepth
             << " keys and " << kMmaColumnStep << " columns of O";
    if (schedule.getStackedRows() % (schedule.getGroups() * kMmaRows) != 0 ||
        schedule.getQueries() > kMaxBoxRows)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries in " << schedule.getGroups()
                         << " groups, but sm_90a needs a multiple of "
                         << kMmaRows << " in each and " << kMaxBoxRows
                         << " at most in all";
    if (schedule.getKeys() % kMmaDepth != 0 ||
        schedule.getKeys() > kMaxMmaColumns)
      return emitError() << "schedule has " << schedule.getKeys()
                         << " keys, but sm_90a needs a multiple of "
                         << kMmaDepth << " up to " << kMaxMmaColumns;
    int64_t panel = 8 * kSwizzleBytes / problem.output.getIntOrFloatBitWidth();
    if (schedule.getStaging() % panel != 0)
      return emitError() << "schedule has staging = " << schedule.getStaging()
                         << ", but sm_90a needs a multiple of " << panel;

    if (schedule.getStaging() && kWarpRows % schedule.getHeads() != 0)
      return emitError() << "schedule packs " << schedule.getHeads()
                         << " heads, so it needs staging = 0 or a divisor of "
                         << kWarpRows;

    // Maxima, sums, counters and addresses take about this many.
    constexpr int64_t kOtherRegisters = 16;
    int64_t needed =
        countFragmentRegisters(schedule, problem) + kOtherRegisters;
    int64_t budget = getRegisterBudget(schedule, problem).softmax;
    if (budget == 0)
      budget = getLaunchRegisters(schedule);
    if (needed > budget)
      return emitError() << "schedule needs " << needed
                         << " registers a thread, but sm_90a leaves its "
                         << schedule.getGroups() << " groups " << budget
                         << "; use fewer keys, or overlap = false";
    return success();
  }

  std::string getCopyGuard(StringRef tensor,
                           RankedTensorType type) const override {
    int64_t bytes = type.getElementTypeBitWidth() / 8;
    std::string guard =
        llvm::formatv("{0}.address % {1} == 0", tensor, kCopyAlignment);
    for (int64_t dim : llvm::seq(type.getRank() - 1))
      guard += llvm::formatv(" && {0}.stride{1} % {2} == 0 && "
                             "{0}.stride{1} >= 0 && {0}.stride{1} < {3}",
                             tensor, dim, kCopyAlignment / bytes,
                             (int64_t{1} << kMaxStrideBits) / bytes);
    return guard;
  }

  /// The producer gives up all the registers that the softmax groups can use.
  RegisterBudget getRegisterBudget(ScheduleAttr schedule,
                                   const Problem &problem) const override {
    int64_t launch = getLaunchRegisters(schedule),
            groups = schedule.getGroups();
    if (!schedule.getProducer() || launch == kMaxRegisters)
      return {};
    int64_t pool = launch * (groups + 1);
    // Gathering rows takes addresses in every lane.
    int64_t producer = problem.gathers ? kGatherRegisters : kMinRegisters;
    int64_t softmax =
        (pool - producer) / groups / kRegisterStep * kRegisterStep;
    return {softmax, pool - groups * softmax};
  }

  Layout getAccumulatorLayout(Point shape, int64_t warps) const override {
    return getMmaLayout(shape, warps);
  }
  tile::BufferType getBufferType(RankedTensorType tile) const override {
    return tile::BufferType::get(
        tile.getContext(), tile,
        std::min(kSwizzleBytes, tile.getDimSize(kColumnAxis) *
                                    tile.getElementTypeBitWidth() / 8));
  }

  const Emitter &getEmitter() const override { return getHopperEmitter(); }
  void getDependentDialects(DialectRegistry &registry) const override {
    getNvvmDialects(registry);
  }
  void buildBackend(OpPassManager &pm) const override { buildNvvmPipeline(pm); }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return getNvvmTarget(context, kChip);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &options) const override {
    return serializeNvvm(module, kChip, options);
  }
};
} // namespace

const Target &nvidia::getHopper() {
  static const Hopper target;
  return target;
}
