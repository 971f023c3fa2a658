//===- Vulkan.cpp - The target vulkan -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Vulkan.h"

#include "../Common/Lockstep.h"

#include "fa/Runtime/OpenMatrix.h"
#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/SharedMemory.h"
#include "fa/Schedule/Verifier.h"
#include "fa/Target/GPUs.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

using ::fa_mlir::runtime::OpenMatrix;

constexpr int64_t kKiB = 1024;
/// A group has as many invocations whatever the size of a subgroup, so that a
/// schedule can serve all devices.
constexpr int64_t kGroupThreads = 64;
/// What every device has (Vulkan, "Required Limits").
constexpr int64_t kLeastSharedBytes = 16 * kKiB;

/// Returns the fewest rows of a subgroup, with matrices of `size` or none.
static int64_t getSubgroupRows(const Chip &chip, int64_t size) {
  return size ? size : chip.lanes / kRowLanes;
}

namespace {
/// How a form is scheduled by default.
struct Form {
  /// That of its matrices, or 0.
  int64_t size;
  int64_t keys, stages, prefillGroups;
  /// What the devices that it is for have.
  int64_t sharedBytes;
  int64_t maxDepth = std::numeric_limits<int64_t>::max();
  bool isOpen = false;

  bool suits(const Problem &problem) const {
    return std::max(problem.depth, problem.valueDepth) <= maxDepth;
  }
  Form opened() const {
    Form form = *this;
    form.isOpen = true;
    return form;
  }
};
constexpr Form kPlainForm = {0, 32, 1, 2, kLeastSharedBytes};
/// Only lavapipe has these. It takes long to compile each product, and half a
/// minute for those of a deep kernel.
constexpr Form kSmallMatrices = {8, 8, 1, 2, 32 * kKiB, /*maxDepth=*/64};
/// Measured on an H100 and an H200; see docs/reference/performance.md.
constexpr Form kLargeMatrices = {16, 64, 2, 4, 48 * kKiB};

/// The layout of a product's fragments says how it is made.
struct VulkanProducts final : PlainProducts {
  static bool isLaidOut(Type type,
                        function_ref<Layout(Point, int64_t, int64_t)> getLayout,
                        int64_t lanes) {
    const Layout &layout = tile::getLayout(type);
    return layout ==
           getLayout(layout.getShape(), lanes, layout.warps.getCount());
  }

  Value mma(IRBuilder &b, tile::MmaOp op, tile::MmaOp::Adaptor operands,
            Value) const override {
    Type lhs = op.getLhs().getType(), result = op.getType().getFragment();
    if (op.getSlices() == 1 && op.getBands() == 1 && tile::isFragment(lhs)) {
      int64_t lanes = tile::getLayout(lhs).lanes.getCount();
      if (OpenMatrix::find(lanes) &&
          op.getRhs().getType().getElementBytes() == 2 &&
          isLaidOut(lhs, getOpenLayout, lanes) &&
          isLaidOut(result, getOpenLayout, lanes))
        return buildOpenProduct(b, op, operands);
      if (lanes >= kRowLanes && isLaidOut(lhs, getPlainLayout, lanes) &&
          isLaidOut(result, getPlainLayout, lanes))
        return buildPlainProduct(b, op, operands);
    }
    op.emitOpError(
        "needs fragments with four lanes to a row on vulkan, or open matrices");
    return {};
  }
};

/// Cooperative matrices under a schedule with `mma_rows`, and else arithmetic.
struct VulkanUnit final : MatrixUnit {
  explicit VulkanUnit(const Chip &chip) : chip(chip) {}

  int64_t countWarps(ScheduleAttr schedule) const {
    return schedule.getGroups() * chip.groupWarps;
  }

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    constexpr TileDepths kDepths = {256, 256};
    return whyNotInChunks(chip, problem, kDepths);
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
    if (schedule.getOpenMatrices())
      return getOpenLayout(shape, chip.lanes, countWarps(schedule));
    if (int64_t size = schedule.getMmaRows())
      return tile::SealedType::getPlainLayout(shape, size, chip.lanes,
                                              countWarps(schedule));
    return getPlainLayout(shape, chip.lanes, countWarps(schedule));
  }
  /// A cooperative matrix loads from evenly spaced rows.
  tile::BufferType getBufferType(RankedTensorType tile) const override {
    return tile::BufferType::get(tile.getContext(), tile, /*swizzle=*/0,
                                 /*banks=*/128);
  }

  const RegisterProducts *getRegisterProducts() const override {
    static const VulkanProducts products;
    return &products;
  }
  const OpaqueProducts *getOpaqueProducts() const override {
    return &getCooperativeMatrices(chip.lanes);
  }

  /// Also what the depths are padded to.
  int64_t getKeyStep(ScheduleAttr schedule, const Problem &) const override {
    int64_t size = schedule.getMmaRows();
    return size ? std::max(size, 8 * chip.lanes / size) : kLeastColumns;
  }

  LogicalResult verify(const Target &, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    if (failed(verifyGroupsAreAlike(chip, schedule, emitError)))
      return failure();
    int64_t size = schedule.getMmaRows(), lanes = chip.lanes;
    if (size && getBytes(problem.cache) != 2)
      return emitError() << "cooperative matrices do not load "
                         << (isFp8(problem.cache) ? "FP8" : "f32")
                         << "; leave out mma_rows";
    if (size && (lanes < size || lanes > 4 * size))
      return needs(chip, emitError) << "subgroups of 1 to 4 times its mma_rows";
    if (const OpenMatrix *known = OpenMatrix::find(lanes);
        schedule.getOpenMatrices() && (!known || known->size != size))
      return emitError() << "no layout of open matrices with " << size
                         << " rows is known for subgroups of " << lanes
                         << "; leave out open_matrices";
    if (int64_t rows = countWarps(schedule) * getSubgroupRows(chip, size);
        schedule.getQueries() % rows != 0)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries, but its " << schedule.getGroups()
                         << " groups need a multiple of " << rows
                         << " with subgroups of " << lanes;
    return success();
  }

  const Chip &chip;
};

struct VulkanRules final : ScheduleRules {
  explicit VulkanRules(ArrayRef<Form> matrices) : matrices(matrices) {}

  SmallVector<Proposal> propose(const Target &target,
                                const Problem &problem) const override {
    SmallVector<Proposal> proposals;
    for (const Form &form : matrices)
      if (form.suits(problem) && getBytes(problem.cache) == 2)
        proposals.append(proposeForm(target, problem, form));
    for (Proposal &each : proposals)
      each.guard = hasMatrices(target, each.schedule, problem) && each.guard;
    proposals.append(proposeForm(target, problem, kPlainForm));
    return proposals;
  }

  SmallVector<Proposal> complete(const Target &target, const Problem &problem,
                                 ScheduleFields given) const override {
    const Chip &chip = target.chip;
    given.producer = given.overlap = given.turns = false;
    given.order = WorkOrder::Hardware;
    auto inForm = [&](Form form) {
      int64_t groupRows = chip.groupWarps * getSubgroupRows(chip, form.size);
      given.groups = std::gcd(chip.maxThreads / kGroupThreads,
                              std::max<int64_t>(1, given.queries / groupRows));
      given.mmaRows = form.size;
      given.openMatrices = form.isOpen;
      given.stages = form.stages;
      return fitWithSameTiles(target, problem, given, form.sharedBytes);
    };
    SmallVector<Proposal> proposals;
    for (const Form &form : matrices)
      if (ScheduleAttr fast = form.suits(problem) ? inForm(form) : nullptr;
          fast && canRun(target, {fast}, problem))
        proposals.push_back({fast, hasMatrices(target, fast, problem)});
    proposals.push_back({inForm(kPlainForm)});
    return proposals;
  }

  SmallVector<TileRows> listTiles(const Problem &) const override {
    // Two streams of the greatest depth then fit every device.
    return {{kGroupThreads, kLeastColumns}};
  }

  /// Returns when the device can run a schedule with cooperative matrices.
  static Guard hasMatrices(const Target &target, ScheduleAttr schedule,
                           const Problem &problem) {
    Formula size =
        Formula::named(llvm::formatv("device.matrix_{0}", problem.input));
    Guard guard = size == schedule.getMmaRows() &&
                  Formula::named("device.shared_bytes") >=
                      allocateShared(target, schedule, problem).getBytes();
    if (schedule.getOpenMatrices())
      guard &= Formula::named("device.open_matrices") == 1;
    return guard;
  }

  static SmallVector<Proposal> proposeForm(const Target &target,
                                           const Problem &problem, Form form) {
    auto fitHere = [&](const Target &, ScheduleFields fields, const Problem &) {
      return Lockstep::fitWithin(target, fields, problem, form.sharedBytes);
    };
    // The API does not say how many workgroups a processor holds.
    auto getTile = [&](int64_t groups) {
      return ScheduleFields{.queries = groups * target.chip.groupWarps *
                                       getSubgroupRows(target.chip, form.size),
                            .keys = form.keys,
                            .groups = groups,
                            .mmaRows = form.size,
                            .openMatrices = form.isOpen,
                            .stages = form.stages,
                            .producer = false,
                            .overlap = false,
                            .turns = false,
                            .staging = 0,
                            .order = WorkOrder::Hardware};
    };
    ScheduleFields prefill = getTile(form.prefillGroups);
    // A subgroup with two rows of matrices reads K and V half as often. Its
    // registers then hold only short steps.
    if (int64_t depth = std::max(problem.depth, problem.valueDepth);
        form.isOpen && depth <= 128) {
      prefill.groups /= 2;
      prefill.keys = depth <= 64 ? 32 : 16;
    }
    prefill.rescaleThreshold = 8;
    chooseWorkItems(prefill, problem, prefill.queries);
    prefill.order = WorkOrder::Hardware;
    return Proposer{target, problem, fitHere}.proposeWithoutClusters(
        getTile(1), fitHere(target, prefill, problem));
  }

  /// The best first.
  ArrayRef<Form> matrices;
};

struct SpirvBackend final : Backend {
  explicit SpirvBackend(const Chip &chip) : chip(chip) {}

  const Emitter &getEmitter() const override { return vulkan::getEmitter(); }
  void getDependentDialects(DialectRegistry &registry) const override {
    getSpirvDialects(registry);
  }
  void buildPasses(OpPassManager &pm) const override {
    buildSpirvPipeline(pm, chip.lanes);
  }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return TargetAttr::get(context, StringAttr::get(context, chip.name));
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &) const override {
    return serializeSpirv(module);
  }
  StringRef getDeviceFactory() const override { return "faDeviceCreateVulkan"; }

  const Chip &chip;
};

/// The target for one size of subgroup, and its parts.
struct Variant {
  ArrayRef<const Target *> all;
  int64_t lanes;
  std::vector<Form> matrices = {};

  Chip chip = {.name = "vulkan",
               .aliases = {"spirv", "spir-v"},
               .lanes = lanes,
               .groupWarps = kGroupThreads / lanes,
               .maxThreads = std::min<int64_t>(1024, 32 * lanes),
               .sharedBytes = 64 * kKiB,
               .mmaRows = {8, 16},
               .thresholds = kUsualThresholds,
               .knowsGrid = false,
               .knowsProcessors = false,
               .multipliesF32 = true,
               .maxF32Depth = 128};
  VulkanUnit unit{chip};
  Lockstep pipeline{getBlockCopies()};
  SpirvBackend backend{chip};
  VulkanRules rules{matrices};
  Target target = {chip, unit, pipeline, backend, rules, all};
};

struct Variants {
  Variants() {
    for (auto [target, variant] : llvm::zip_equal(targets, variants))
      target = &variant.target;
  }

  std::array<const Target *, 5> targets = {};
  Variant variants[5] = {
      {targets, 32, {kLargeMatrices.opened(), kLargeMatrices}},
      {targets, 64},
      {targets, 16},
      {targets, 8, {kSmallMatrices}},
      {targets, 4}};
};
} // namespace

const Target &fa::getVulkanTarget() {
  static const Variants all;
  return *all.targets.front();
}
