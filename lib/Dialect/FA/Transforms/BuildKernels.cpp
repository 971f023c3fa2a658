//===- BuildKernels.cpp - From a description to plans and kernels ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Algorithm.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Dialect/FA/Transforms/Problem.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Passes.h"
#include "fa/Support/TimelineRecord.h"
#include "fa/Target/Tuning.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Remarks.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::fa {
#define GEN_PASS_DEF_BUILDKERNELSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;
using llvm::formatv;

/// Adds a module to `symbols` with one kernel, and returns the module's name.
static StringRef addKernel(EntryOp entry, const Target &target,
                           SymbolTable &symbols, StringRef kind,
                           ScheduleAttr schedule,
                           function_ref<void(IRBuilder &)> build) {
  IRBuilder b(entry.getLoc(), entry.getContext());
  auto module =
      gpu::GPUModuleOp::create(b, (entry.getSymName() + "_" + kind).str());
  module->setAttr(kTargetAttrName, entry.getTargetAttr());
  if (!target.getVariants().empty())
    module->setAttr(kLanesAttrName,
                    b.getI64IntegerAttr(target.getResources().lanes));
  symbols.insert(module);

  b.setInsertionPointToEnd(module.getBody());
  auto kernel =
      gpu::GPUFuncOp::create(b, module.getName(), b.getFunctionType({}, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel->setAttr(kScheduleAttrName, schedule);
  b.setInsertionPointToEnd(&kernel.front());
  b.setInsertionPoint(gpu::ReturnOp::create(b));
  build(b);
  return module.getName();
}

/// Returns the formula for the blocks that share `items` of work.
static std::string getBlockCount(const Target &target, ScheduleAttr schedule,
                                 const std::string &items) {
  if (schedule.hasBlockPerTile() ||
      (schedule.getNaive() && !target.getResources().knowsProcessors))
    return items;
  // Tiled blocks fill a processor and stay. Naive blocks are small, and hide
  // latency by their number.
  constexpr int64_t kNaiveResidents = 64;
  return formatv("min({0}, {1} * device.processors)", items,
                 schedule.getNaive() ? kNaiveResidents
                                     : schedule.getResidents());
}

/// Adds the kernel that merges the parts of `op`, and returns it and its
/// blocks.
static std::pair<StringRef, std::string>
addCombineKernel(DescriptionOpInterface op, EntryOp entry, const Target &target,
                 SymbolTable &symbols, const std::string &splits) {
  ScheduleAttr naive = getNaiveSchedule(target, op.getContext());
  int64_t depth =
      cast<ShapedType>(op->getResultTypes().front()).getShape().back();
  Tiling tiling = {naive, getTileDepths(target, naive, {depth, depth}), splits};
  return {addKernel(entry, target, symbols, "combine", tiling.schedule,
                    [&](IRBuilder &b) { buildCombine(b, op, tiling); }),
          getBlockCount(target, tiling.schedule,
                        getCombineCount(op, tiling.schedule))};
}

static SmallVector<const Target *> getVariants(const Target &target) {
  if (target.getVariants().empty())
    return {&target};
  return llvm::to_vector(target.getVariants());
}

/// Calls `addPlans` for each of a target's `variants`, and leaves those plans
/// to the devices that it stands for.
static void forEachVariant(EntryOp entry, ArrayRef<const Target *> variants,
                           function_ref<void(const Target &)> addPlans) {
  if (variants.front()->getVariants().empty())
    return addPlans(*variants.front());
  auto b = IRBuilder(entry.getLoc(), *entry.getOps<PlanOp>().begin());
  SmallVector<std::string> sizes, guards;
  for (const Target *variant : variants) {
    sizes.push_back(std::to_string(variant->getResources().lanes));
    guards.push_back("device.subgroup_size == " + sizes.back());
    Operation *last = &entry.getBody()->back();
    addPlans(*variant);
    while ((last = last->getNextNode())) {
      auto plan = cast<PlanOp>(last);
      plan.setGuard(
          formatv("{0} && ({1})", guards.back(), plan.getGuard()).str());
    }
  }
  RequireOp::create(b, llvm::join(guards, " || "),
                    "the device has subgroups of {device.subgroup_size}, but "
                    "there are kernels only for " +
                        llvm::join(sizes, ", "));
}

namespace {
/// What the options of the pass ask for.
struct Wishes {
  ScheduleAttr forced;
  Tuning tuning;
  bool timeline = false;
};

/// The variants of a target that can run their schedules, with those.
using Offers = llvm::MapVector<const Target *, SmallVector<Proposal>>;
} // namespace

/// If no variant can run its schedules, a diagnostic says why the usual one
/// cannot.
static Offers getOffers(AttentionOp op, const Target &target,
                        const Problem &problem, ScheduleAttr forced) {
  auto propose = [&](const Target &variant) -> SmallVector<Proposal> {
    if (forced)
      return {{forced}};
    if (variant.whyNotTiled(problem))
      return {};
    return variant.propose(problem);
  };
  Offers offers;
  for (const Target *variant : getVariants(target)) {
    SmallVector<Proposal> proposals = propose(*variant);
    if (llvm::all_of(proposals, [&](const Proposal &each) {
          return canRun(*variant, each, problem);
        }))
      offers[variant] = std::move(proposals);
  }
  if (offers.empty())
    for (const Proposal &each : propose(target))
      if (failed(verifySchedule(target, each.schedule, narrow(problem, each),
                                [&] { return op.emitError(); })))
        break;
  return offers;
}

/// Puts the schedule of `tuned` first wherever it can run.
static LogicalResult addTuned(Offers &offers, AttentionOp op,
                              const Problem &problem,
                              const Tuning::Case &tuned) {
  Proposal proposal = {dyn_cast_if_present<ScheduleAttr>(parseAttribute(
                           tuned.best.schedule, op.getContext())),
                       tuned.getGuard(problem.sizes),
                       problem.splits ? 0 : tuned.best.splits};
  if (!proposal.schedule || proposal.schedule.getNaive())
    return op.emitError("expected a tiled #fa.schedule<...> in the tuning "
                        "file, but it has '")
           << tuned.best.schedule << "'";
  if (proposal.schedule.getReduce() == Reduction::Cluster)
    proposal.guard += formatv(" && device.cluster_size >= {0}",
                              narrow(problem, proposal).splits);
  bool isUsed = false;
  for (auto &[variant, proposals] : offers) {
    if (canRun(*variant, proposal, problem)) {
      proposals.insert(proposals.begin(), proposal);
      isUsed = true;
    }
  }
  if (!isUsed)
    emitWarning(op.getLoc(), "the tuned ")
        << proposal.schedule
        << " does not fit this op, and is left out; run fa-tune again";
  return success();
}

namespace {
/// Decides which kernels one op gets on one kind of device, and which calls
/// each of them serves.
class Planner {
public:
  Planner(AttentionOp op, const MaskAnalysis &mask, EntryOp entry,
          const Target &target, SymbolTable &symbols, bool recordsTimeline)
      : op(op), target(target), symbols(symbols), mask(mask),
        problem(getProblem(op, mask)), entry(entry),
        recordsTimeline(recordsTimeline) {}

  void addPlans(ArrayRef<Proposal> proposals) {
    ScheduleAttr naive = getNaiveSchedule(target, op.getContext());
    if (!proposals.empty() && proposals.back().schedule.getNaive())
      addPlan({proposals.back().schedule, "1"});
    else if (problem.input.isF32())
      addPlan({naive, "1"});
    else if (std::optional<std::string> why = target.whyNotTiled(problem))
      addPlan({naive, "1"}, *why + ", so the slow naive kernel runs");
    else
      addTiledPlans(proposals, naive);
  }

  /// Adds a plan that only lists the tiles of that size.
  void listTiles(DenseI64ArrayAttr size) {
    TileLists lists(op,
                    ScheduleFields{size[0], size[1], 1}.get(op.getContext()),
                    /*byHead=*/true, /*offset=*/"0");
    auto [kernel, blocks] = addListKernel(lists);
    appendPlan(entry, "lists", "1", "", kernel, blocks)
        .setWorkspace(lists.getEnd());
  }

private:
  void addTiledPlans(ArrayRef<Proposal> proposals, ScheduleAttr naive) {
    std::string copyable = problem.sizes.keys + " > 0";
    SmallVector<NamedOperand> operands = op.getNamedOperands();
    for (const NamedOperand &operand : ArrayRef(operands).take_front(4))
      copyable += " && " + target.getCopyGuard(operand.name, operand.getType());
    std::string isView = "v.address == k.address";
    for (int64_t dim : llvm::seq(op.getKey().getType().getRank() - 1))
      isView += formatv(" && v.stride{0} == k.stride{0}", dim);

    for (Proposal proposal : proposals) {
      proposal.guard = proposal.guard.empty()
                           ? copyable
                           : "(" + proposal.guard + ") && " + copyable;
      if (proposal.schedule.getSharedValues())
        proposal.guard += " && " + isView;
      addPlan(proposal);
    }
    addPlan({naive, problem.sizes.keys + " == 0"});
    if (proposals.back().schedule.getSharedValues())
      addPlan({naive, copyable},
              "the slow naive kernel runs, because the schedule has "
              "shared_values, but v is not a view of the first columns of k");
    addPlan({naive, "1"},
            "the slow naive kernel runs, because q, k, v or out has an address "
            "or a stride that is negative or not a multiple of 16 bytes; "
            "pass a contiguous copy");
  }

  /// Adds the kernel that fills `lists`, and returns it and its blocks.
  std::pair<StringRef, std::string> addListKernel(const TileLists &lists) {
    // A warp bounds what the mask reads in a tile. Without that, a lane will
    // do.
    int64_t warps = mask.readsData() ? 16 : 4;
    ScheduleAttr schedule = ScheduleFields{.queries = warps,
                                           .keys = target.getResources().lanes,
                                           .groups = warps,
                                           .naive = true}
                                .get(op.getContext());
    return {
        addKernel(entry, target, symbols, "lists", schedule,
                  [&](IRBuilder &b) { buildTileLists(b, op, mask, lists); }),
        getBlockCount(target, schedule, lists.count)};
  }

  void addPlan(const Proposal &proposal, StringRef warning = {}) {
    ScheduleAttr schedule = proposal.schedule;
    Reduction reduce = schedule.getReduce();
    StringRef kind = reduce != Reduction::None ? stringifyReduction(reduce)
                     : schedule.getNaive()     ? "naive"
                                               : "tiled";
    Tiling tiling = {schedule, getTileDepths(target, schedule, problem),
                     getSplits(target, schedule, narrow(problem, proposal))};
    tiling.weights = schedule.getNaive() ? Float32Type::get(op.getContext())
                                         : target.getOperandType(problem.input);
    std::string workspace = reduce == Reduction::Workspace
                                ? getWorkspaceBytes(op, tiling.splits)
                                : "0";
    if (!schedule.getNaive() && !mask.isClosedForm())
      workspace =
          tiling.lists.emplace(op, schedule, mask.dependsOnHead(), workspace)
              .getEnd();
    StringRef &kernel = kernels[{schedule, proposal.splits}];
    if (kernel.empty())
      kernel =
          addKernel(entry, target, symbols, kind, schedule,
                    [&](IRBuilder &b) { buildAttention(b, op, mask, tiling); });
    if (recordsTimeline && !schedule.getNaive())
      workspace = addTimeline(kernel, workspace);

    std::string items = getWorkCount(op, schedule) + " * " + tiling.splits;
    PlanOp plan = appendPlan(entry, kind, proposal.guard, warning, kernel,
                             getBlockCount(target, schedule, items));
    if (workspace != "0")
      plan.setWorkspace(workspace);
    if (reduce == Reduction::Cluster)
      cast<fa::LaunchOp>(plan.getBody()->front()).setCluster(tiling.splits);
    auto b = IRBuilder::atBlockBegin(plan.getLoc(), plan.getBody());
    if (tiling.lists) {
      auto [lister, blocks] = addListKernel(*tiling.lists);
      fa::LaunchOp::create(b, lister, blocks);
    }
    if (reduce == Reduction::Workspace) {
      auto [combine, blocks] =
          addCombineKernel(op, entry, target, symbols, tiling.splits);
      b.setInsertionPointToEnd(plan.getBody());
      fa::LaunchOp::create(b, combine, blocks);
    }
  }

  /// Gives `kernel` a record after the `workspace` that it needs anyway, and
  /// returns the size of both.
  std::string addTimeline(StringRef kernel, StringRef workspace) {
    std::string offset = formatv("ceildiv({0}, 16) * 16", workspace);
    symbols.lookup(kernel)->walk([&](gpu::GPUFuncOp function) {
      function->setAttr(
          kTimelineAttrName,
          StringAttr::get(op.getContext(), "workspace.address + " + offset));
    });
    return formatv("{0} + {1}", offset, sizeof(timeline::Record));
  }

  AttentionOp op;
  const Target &target;
  SymbolTable &symbols;
  const MaskAnalysis &mask;
  Problem problem;
  EntryOp entry;
  bool recordsTimeline;
  /// By their schedules and splits.
  DenseMap<std::pair<Attribute, int64_t>, StringRef> kernels;
};
} // namespace

static EntryOp plan(AttentionOp op, const Target &target, SymbolTable &symbols,
                    const Wishes &wishes) {
  if (failed(checkRegions(op)))
    return {};
  expandScores(op);
  MaskAnalysis mask(op.getMask());
  ScheduleAttr forced = op.getSchedule().value_or(wishes.forced);
  auto size = op->getAttrOfType<DenseI64ArrayAttr>(kListTilesAttrName);
  if (op->hasAttr(kListTilesAttrName) &&
      (!size || size.size() != 2 ||
       llvm::any_of(size.asArrayRef(),
                    [](int64_t n) { return n < 1 || n > 1024; }))) {
    op.emitOpError("expects ")
        << kListTilesAttrName << " to be two sizes from 1 to 1024";
    return {};
  }
  Problem problem = getProblem(op, mask);
  Offers offers = getOffers(op, target, problem, size ? nullptr : forced);
  if (offers.empty())
    return {};
  if (!forced && !size)
    for (const Tuning::Case *tuned :
         llvm::reverse(wishes.tuning.find(target, problem)))
      if (failed(addTuned(offers, op, problem, *tuned)))
        return {};

  EntryOp entry = createEntry(op, target.getName(), symbols);
  if (!op.getMask().empty()) {
    std::string note = "mask: " + mask.describe();
    entry.setNote(note);
    remark::analysis(op.getLoc(),
                     remark::RemarkOpts::name("mask").category("fa"))
        << note;
  }
  forEachVariant(
      entry, llvm::to_vector(offers.keys()), [&](const Target &variant) {
        Planner planner(op, mask, entry, variant, symbols, wishes.timeline);
        if (size)
          planner.listTiles(size);
        else
          planner.addPlans(offers[&variant]);
      });
  return entry;
}

static EntryOp plan(LseCombineOp op, const Target &target,
                    SymbolTable &symbols) {
  EntryOp entry = createEntry(op, target.getName(), symbols);
  forEachVariant(entry, getVariants(target), [&](const Target &variant) {
    auto [kernel, blocks] = addCombineKernel(op, entry, variant, symbols, "1");
    appendPlan(entry, "naive", "1", "", kernel, blocks);
  });
  return entry;
}

namespace {
struct BuildKernels : fa::impl::BuildKernelsPassBase<BuildKernels> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  FailureOr<Wishes> readWishes(const Target &gpu, Location loc) const {
    Wishes wishes = {.timeline = timeline};
    if (timeline && !gpu.getCopyEngine())
      return emitError(loc, "a timeline is of roles, which ")
             << gpu.getName() << " does not have; use sm_90a or sm_100a";
    if (!schedule.empty()) {
      wishes.forced = dyn_cast_if_present<ScheduleAttr>(
          parseAttribute(schedule, loc.getContext()));
      if (!wishes.forced)
        return emitError(loc, "expected the schedule option to be an "
                              "#fa.schedule<...>, but it is '")
               << schedule << "'";
    }
    if (!tuning.empty())
      if (llvm::Error error = Tuning::read(tuning).moveInto(wishes.tuning))
        return emitError(loc, toString(std::move(error)));
    return wishes;
  }

  LogicalResult run(ModuleOp module) {
    const Target *gpu = lookupTarget(target, module.getLoc());
    if (!gpu)
      return failure();
    SmallVector<DescriptionOpInterface> ops;
    module.walk([&](DescriptionOpInterface op) {
      if (!op->getParentOfType<gpu::GPUModuleOp>())
        ops.push_back(op);
    });

    if (ops.empty())
      return success();
    FailureOr<Wishes> wishes = readWishes(*gpu, module.getLoc());
    if (failed(wishes))
      return failure();

    SymbolTable symbols(module);
    auto build = [&](DescriptionOpInterface op) {
      auto attention = dyn_cast<AttentionOp>(*op);
      return attention ? plan(attention, *gpu, symbols, *wishes)
                       : plan(cast<LseCombineOp>(*op), *gpu, symbols);
    };
    if (failed(replaceWithDispatches(ops, symbols, build)))
      return failure();
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    UnitAttr::get(module.getContext()));
    return success();
  }
};
} // namespace
