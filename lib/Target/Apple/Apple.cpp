//===- Apple.cpp - The targets apple-m1 and apple-m5 ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Apple.h"

#include "../Common/Lockstep.h"

#include "fa/Schedule/Proposals.h"
#include "fa/Target/GPUs.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::apple;

namespace {
/// A group is one simdgroup.
struct SimdgroupMatrices final : MatrixUnit {
  SimdgroupMatrices(const AppleChip &chip, const Emitter &emitter)
      : chip(chip), products(createProducts(chip, emitter)) {}

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    constexpr TileDepths kDepths = {256, 256};
    return whyNotInChunks(chip, problem, kDepths);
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

  const RegisterProducts *getRegisterProducts() const override {
    return products.get();
  }

  int64_t getKeyStep(ScheduleAttr, const Problem &) const override {
    return chip.block;
  }

  LogicalResult verify(const Target &, ScheduleAttr schedule, const Problem &,
                       EmitError emitError) const override {
    if (failed(verifyGroupsAreAlike(chip, schedule, emitError)))
      return failure();
    if (schedule.getQueries() % (schedule.getGroups() * chip.block) != 0)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries, but " << chip.name
                         << " needs a multiple of " << chip.block
                         << " in each of its " << schedule.getGroups()
                         << " simdgroups";
    return success();
  }

  const AppleChip &chip;
  std::unique_ptr<RegisterProducts> products;
};

struct AppleRules final : ScheduleRules {
  explicit AppleRules(const AppleChip &chip) : chip(chip) {}

  SmallVector<Proposal> propose(const Target &target,
                                const Problem &problem) const override {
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
    return Proposer{target, problem, Lockstep::fit}.proposeWithoutClusters(
        {getTile(1, chip.block), tile},
        Lockstep::fit(target, prefill, problem));
  }

  SmallVector<Proposal> complete(const Target &target, const Problem &problem,
                                 ScheduleFields given) const override {
    constexpr int64_t kMostSimdgroups = 16;
    given.groups = std::gcd(kMostSimdgroups,
                            std::max<int64_t>(1, given.queries / chip.block));
    given.stages = 1;
    given.producer = given.overlap = given.turns = false;
    given.order = WorkOrder::Hardware;
    return {{fitWithSameTiles(target, problem, given)}};
  }

  SmallVector<TileRows> listTiles(const Problem &) const override {
    return {{4 * chip.block, 16}};
  }

  const AppleChip &chip;
};

struct AirBackend final : Backend {
  explicit AirBackend(const AppleChip &chip) : chip(chip) {}

  const Emitter &getEmitter() const override { return *emitter; }
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm(gpu::GPUModuleOp::getOperationName());
    buildPasses(pm);
    pm.getDependentDialects(registry);
  }
  void buildPasses(OpPassManager &pm) const override {
    buildAirPipeline(pm, chip);
  }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return TargetAttr::get(context, StringAttr::get(context, chip.name));
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &) const override {
    return serializeAir(module, chip);
  }
  StringRef getOtherSource() const override {
    return "the Metal source of apple-m1, which runs on every Apple GPU";
  }

  const AppleChip &chip;
  std::unique_ptr<Emitter> emitter = createEmitter();
};

/// A target, and its parts.
struct Gpu {
  AppleChip chip;

  AirBackend backend{chip};
  SimdgroupMatrices unit{chip, backend.getEmitter()};
  PlainCopies copies = {};
  Lockstep pipeline{copies};
  AppleRules rules{chip};
  Target target = {chip, unit, pipeline, backend, rules};
};
} // namespace

static AppleChip getChip(StringRef name, SmallVector<StringRef> aliases,
                         AirVersion version, int64_t block) {
  // The M5's larger product keeps only the top 19 bits of an f32.
  bool multipliesF32 = block == 8;
  return {{.name = name,
           .aliases = std::move(aliases),
           .lanes = kLanes,
           .groupWarps = 1,
           .maxThreads = 1024,
           .sharedBytes = 32768,
           .thresholds = kUsualThresholds,
           .knowsProcessors = false,
           .multipliesF32 = multipliesF32,
           .maxF32Depth = multipliesF32 ? 256 : 128},
          version,
          block};
}

SmallVector<const Target *> fa::getAppleTargets() {
  static const Gpu gpus[] = {
      {getChip("apple-m1", {"metal"}, kAir26, /*block=*/8)},
      {getChip("apple-m5", {}, kAir28, /*block=*/16)}};
  return llvm::map_to_vector(gpus, [](const Gpu &gpu) { return &gpu.target; });
}
