//===- Vulkan.cpp - The target vulkan -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vulkan.h"

#include "../LockstepTarget.h"
#include "../Proposals.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

constexpr int64_t kKiB = 1024;
/// A group has as many invocations whatever the size of a subgroup, so that a
/// schedule can serve all devices.
constexpr int64_t kGroupThreads = 64;
/// What every device has (Vulkan, "Required Limits").
constexpr int64_t kLeastSharedBytes = 16 * kKiB;

namespace {
/// How a form is scheduled by default.
struct Form {
  /// That of its matrices, or 0.
  int64_t size;
  int64_t keys, stages, prefillGroups;
  /// What the devices that it is for have.
  int64_t sharedBytes;
};
constexpr Form kPlainForm = {0, 32, 1, 2, kLeastSharedBytes};
/// Only lavapipe has these, and it takes long to compile each product.
constexpr Form kSmallMatrices = {8, 8, 1, 2, 32 * kKiB};
/// Measured on an H100; see docs/performance.md.
constexpr Form kLargeMatrices = {16, 64, 2, 4, 48 * kKiB};

class Vulkan final : public LockstepTarget {
public:
  explicit Vulkan(int64_t lanes, std::optional<Form> matrices = {})
      : matrices(matrices),
        resources{.lanes = lanes,
                  .groupWarps = kGroupThreads / lanes,
                  .sharedBytes = 64 * kKiB,
                  .reservedBytes = 0,
                  .maxThreads = std::min<int64_t>(1024, 32 * lanes),
                  .maxCluster = 1,
                  .usualCluster = 1,
                  .mmaRows = {8, 16},
                  .knowsGrid = false,
                  .knowsProcessors = false} {}

  StringRef getName() const override { return "vulkan"; }
  const Resources &getResources() const override { return resources; }
  ArrayRef<const Target *> getVariants() const override;

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    constexpr TileDepths kDepths = {256, 256};
    return whyNotInChunks(*this, problem, kDepths);
  }

  SmallVector<Proposal> propose(const Problem &problem) const override {
    SmallVector<Proposal> proposals;
    if (matrices && !isFp8(problem.cache))
      proposals = propose(problem, *matrices);
    for (Proposal &proposal : proposals)
      proposal.guard = llvm::formatv(
          "device.matrix_{0} == {1} && device.shared_bytes >= {2}{3}{4}",
          problem.input, proposal.schedule.getMmaRows(),
          countSharedBytes(*this, proposal.schedule, problem)
              .getTotal(proposal.schedule.getStages()),
          proposal.guard.empty() ? "" : " && ", proposal.guard);
    proposals.append(propose(problem, kPlainForm));
    return proposals;
  }

  TileDepths getTileDepths(ScheduleAttr schedule,
                           const Problem &problem) const override {
    int64_t step = getKeyStep(schedule, problem);
    return {roundUp(problem.depth, step), roundUp(problem.valueDepth, step)};
  }
  Type getOperandType(Type input) const override {
    return getWideOperand(input);
  }
  Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                          Type) const override {
    Point shape = {schedule.getQueries(), columns};
    if (int64_t size = schedule.getMmaRows())
      return tile::SealedType::getPlainLayout(shape, size, resources.lanes,
                                              countWarps(schedule));
    return getPlainLayout(shape, resources.lanes, countWarps(schedule));
  }
  /// A cooperative matrix loads from evenly spaced rows.
  tile::BufferType getBufferType(RankedTensorType tile) const override {
    return tile::BufferType::get(tile.getContext(), tile, /*swizzle=*/0,
                                 /*banks=*/128);
  }

  const Emitter &getEmitter() const override { return vulkan::getEmitter(); }
  const BlockCopies *getBlockCopies() const override {
    return &vulkan::getBlockCopies();
  }
  const RegisterProducts *getRegisterProducts() const override {
    return &getPlainProducts();
  }
  const OpaqueProducts *getOpaqueProducts() const override {
    return &getCooperativeMatrices(resources.lanes);
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    getSpirvDialects(registry);
  }
  void buildBackend(OpPassManager &pm) const override {
    buildSpirvPipeline(pm, resources.lanes);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &) const override {
    return serializeSpirv(module);
  }
  StringRef getDeviceFactory() const override { return "faDeviceCreateVulkan"; }

private:
  /// Returns the fewest rows of a subgroup, with matrices of `size` or none.
  int64_t getSubgroupRows(int64_t size) const {
    return size ? size : resources.lanes / kRowLanes;
  }

  SmallVector<Proposal> propose(const Problem &problem, Form form) const {
    auto fitHere = [&](ScheduleFields fields, const Problem &) {
      return fit(fields, problem, form.sharedBytes);
    };
    // The API does not say how many workgroups a processor holds.
    auto getTile = [&](int64_t groups) {
      return ScheduleFields{.queries = groups * resources.groupWarps *
                                       getSubgroupRows(form.size),
                            .keys = form.keys,
                            .groups = groups,
                            .mmaRows = form.size,
                            .stages = form.stages,
                            .producer = false,
                            .overlap = false,
                            .turns = false,
                            .staging = 0,
                            .order = WorkOrder::Hardware};
    };
    ScheduleFields prefill = getTile(form.prefillGroups);
    prefill.rescaleThreshold = 8;
    chooseWorkItems(prefill, problem, prefill.queries);
    prefill.order = WorkOrder::Hardware;
    return Proposer{*this, problem, fitHere}.proposeWithoutClusters(
        getTile(1), fitHere(prefill, problem));
  }

  /// Also what the depths are padded to.
  int64_t getKeyStep(ScheduleAttr schedule, const Problem &) const override {
    int64_t size = schedule.getMmaRows();
    return size ? std::max(size, 8 * resources.lanes / size) : kLeastColumns;
  }

  LogicalResult verifyTile(ScheduleAttr schedule, const Problem &problem,
                           EmitError emitError) const override {
    if (failed(verifyGroupsAreAlike(schedule, emitError)))
      return failure();
    int64_t size = schedule.getMmaRows(), lanes = resources.lanes;
    if (size && isFp8(problem.cache))
      return emitError() << "cooperative matrices do not load FP8; leave out "
                            "mma_rows";
    if (size && (lanes < size || lanes > 4 * size))
      return needs(emitError) << "subgroups of 1 to 4 times its mma_rows";
    if (int64_t rows = countWarps(schedule) * getSubgroupRows(size);
        schedule.getQueries() % rows != 0)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries, but its " << schedule.getGroups()
                         << " groups need a multiple of " << rows
                         << " with subgroups of " << lanes;
    return success();
  }

  std::optional<Form> matrices;
  Resources resources;
};
} // namespace

ArrayRef<const Target *> Vulkan::getVariants() const {
  static const Vulkan four(4), eight(8, kSmallMatrices), sixteen(16),
      sixtyFour(64);
  static const Target *const variants[] = {&getTarget(), &sixtyFour, &sixteen,
                                           &eight, &four};
  return variants;
}

const Target &vulkan::getTarget() {
  static const Vulkan target(32, kLargeMatrices);
  return target;
}
