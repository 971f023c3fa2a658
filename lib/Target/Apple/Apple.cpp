//===- Apple.cpp - The targets apple-m1 and apple-m5 ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Apple.h"

#include "../LockstepTarget.h"
#include "../Proposals.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::apple;

namespace {
/// A group is one simdgroup.
class Apple final : public LockstepTarget {
public:
  explicit Apple(const Chip &chip)
      : chip(chip), emitter(createEmitter()),
        products(createProducts(this->chip, *emitter)) {}

  StringRef getName() const override { return chip.name; }
  const Resources &getResources() const override { return resources; }

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    if (problem.input.isF32())
      return (chip.name +
              " has tiled kernels for bf16, f16 and FP8, but not for f32")
          .str();
    constexpr TileDepths kDepths = {256, 256};
    return whyNotInChunks(*this, problem, kDepths);
  }

  SmallVector<Proposal> propose(const Problem &problem) const override {
    auto fitHere = [&](ScheduleFields fields, const Problem &) {
      return fit(fields, problem);
    };
    // A second stage would take memory from other threadgroups.
    auto getTile = [](int64_t simdgroups, int64_t rows) {
      return ScheduleFields{.queries = simdgroups * rows,
                            .keys = 32,
                            .groups = simdgroups,
                            .stages = 1,
                            .producer = false,
                            .overlap = false,
                            .turns = false,
                            .staging = 0};
    };
    ScheduleFields tile = getTile(4, chip.block), prefill = tile;
    prefill.rescaleThreshold = 8;
    chooseWorkItems(prefill, problem, chip.block);
    // The API does not say how many threadgroups a core holds.
    prefill.order = WorkOrder::Hardware;
    return Proposer{*this, problem, fitHere}.proposeWithoutClusters(
        {getTile(1, chip.block), tile}, fit(prefill, problem));
  }

  TileDepths getTileDepths(ScheduleAttr,
                           const Problem &problem) const override {
    return {roundUp(problem.depth, 16), roundUp(problem.valueDepth, 16)};
  }
  Type getOperandType(Type input) const override {
    return getWideOperand(input);
  }
  Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                          Type) const override {
    return apple::getProductLayout(chip, {schedule.getQueries(), columns},
                                   schedule.getGroups());
  }
  tile::BufferType getBufferType(RankedTensorType tile) const override {
    return tile::BufferType::get(tile.getContext(), tile, /*swizzle=*/0,
                                 /*banks=*/128);
  }

  const Emitter &getEmitter() const override { return *emitter; }
  const BlockCopies *getBlockCopies() const override { return &copies; }
  const RegisterProducts *getRegisterProducts() const override {
    return products.get();
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm(gpu::GPUModuleOp::getOperationName());
    buildBackend(pm);
    pm.getDependentDialects(registry);
  }
  void buildBackend(OpPassManager &pm) const override {
    buildAirPipeline(pm, chip);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &) const override {
    return serializeAir(module, chip);
  }

private:
  int64_t getKeyStep(ScheduleAttr, const Problem &) const override {
    return chip.block;
  }

  LogicalResult verifyTile(ScheduleAttr schedule, const Problem &,
                           EmitError emitError) const override {
    if (failed(verifyGroupsAreAlike(schedule, emitError)))
      return failure();
    if (schedule.getQueries() % (schedule.getGroups() * chip.block) != 0)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries, but " << chip.name
                         << " needs a multiple of " << chip.block
                         << " in each of its " << schedule.getGroups()
                         << " simdgroups";
    return success();
  }

  Chip chip;
  Resources resources = {.lanes = kLanes,
                         .groupWarps = 1,
                         .sharedBytes = 32768,
                         .reservedBytes = 0,
                         .maxThreads = 1024,
                         .maxCluster = 1,
                         .usualCluster = 1,
                         .knowsProcessors = false};
  std::unique_ptr<Emitter> emitter;
  PlainCopies copies;
  std::unique_ptr<RegisterProducts> products;
};
} // namespace

const Target &apple::getM1() {
  static const Apple target({"apple-m1", kAir26, /*block=*/8});
  return target;
}

const Target &apple::getM5() {
  static const Apple target({"apple-m5", kAir28, /*block=*/16});
  return target;
}
