//===- Planner.cpp - An op's kernels, and the calls that each serves ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Planner.h"

#include "Algorithm.h"
#include "Copies.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/Verifier.h"
#include "fa/Support/TimelineRecord.h"

using namespace mlir;
using namespace mlir::fa;

StringRef fa::addKernel(const PlanSite &site, StringRef kind,
                        ScheduleAttr schedule,
                        function_ref<void(IRBuilder &)> build) {
  auto [entry, symbols, target] = site;
  IRBuilder b(entry.getLoc(), entry.getContext());
  auto module =
      gpu::GPUModuleOp::create(b, (entry.getSymName() + "_" + kind).str());
  module->setAttr(kTargetAttrName, entry.getTargetAttr());
  if (!target.variants.empty())
    module->setAttr(kLanesAttrName, b.getI64IntegerAttr(target.chip.lanes));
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

Formula fa::getBlockCount(const Target &target, ScheduleAttr schedule,
                          const Formula &items) {
  // The runtime launches as many of these at a time as the call allows.
  if (schedule.takesOneItem())
    return items;
  Formula most = Formula::maxBlocks();
  // Tiled blocks fill a processor and stay. Naive blocks are small, and hide
  // latency by their number.
  constexpr int64_t kNaiveResidents = 64;
  if (!schedule.hasBlockPerTile() &&
      (!schedule.getNaive() || target.chip.knowsProcessors))
    most =
        min((schedule.getNaive() ? kNaiveResidents : schedule.getResidents()) *
                Formula::processors(),
            most);
  return min(items, most);
}

/// Adds the kernel that merges the parts of `op`.
static KernelLaunch addCombineKernel(const PlanSite &site,
                                     DescriptionOpInterface op,
                                     const Formula &splits) {
  const Target &target = site.target;
  ScheduleAttr naive = getNaiveSchedule(target, op.getContext());
  Value output = cast<DestinationStyleOpInterface>(*op).getDpsInits().front();
  int64_t depth = cast<ShapedType>(output.getType()).getShape().back();
  Tiling tiling = {naive, getTileDepths(target, naive, {depth, depth}), splits};
  return {addKernel(site, "combine", tiling.schedule,
                    [&](IRBuilder &b) { buildCombine(b, op, tiling); }),
          getBlockCount(target, tiling.schedule,
                        getCombineCount(op, tiling.schedule))};
}

namespace {
/// Decides which kernels one op gets on one kind of device, and which calls
/// each of them serves.
class Planner {
public:
  Planner(const PlanSite &site, AttentionOp op, const MaskAnalysis &mask,
          bool recordsTimeline)
      : site(site), target(site.target), op(op), mask(mask),
        problem(getProblem(target, op, mask)),
        recordsTimeline(recordsTimeline) {}

  void addPlans(ArrayRef<Proposal> proposals) {
    ScheduleAttr naive = getNaiveSchedule(target, op.getContext());
    if (!proposals.empty() && proposals.back().schedule.getNaive())
      addPlan({proposals.back().schedule});
    else if (std::optional<std::string> why = target.unit.whyNotTiled(problem))
      addPlan({naive}, *why + ", so the slow naive kernel runs");
    else
      addTiledPlans(proposals, naive);
  }

  void listTiles(int64_t queries, int64_t keys) {
    TileLists lists(op, ScheduleFields{queries, keys, 1}.get(op.getContext()),
                    MaskVariety(), /*marks=*/false, /*offset=*/0);
    lists.isExact = true;
    appendPlan(site.entry, "lists", {}, "",
               addListKernel(site, op, mask, lists))
        .setWorkspace(lists.getEnd().str());
  }

private:
  void addTiledPlans(ArrayRef<Proposal> proposals, ScheduleAttr naive) {
    Guard isView = Formula::address("v") == Formula::address("k");
    for (int64_t dim : llvm::seq(op.getKey().getType().getRank() - 1))
      isView &= Formula::stride("v", dim) == Formula::stride("k", dim);
    // It needs no copies.
    if (proposals.front().schedule.getNaive())
      addPlan(proposals.consume_front());
    std::string why = fa::addTiledPlans(site, op, problem, [&] {
      for (Proposal proposal : proposals) {
        proposal.guard &= problem.sizes.keys > 0;
        if (proposal.schedule.getSharedValues())
          proposal.guard &= isView;
        addPlan(proposal);
      }
    });
    addPlan({naive, problem.sizes.keys == 0});
    if (proposals.back().schedule.getSharedValues())
      addPlan({naive, !isView},
              "the slow naive kernel runs, because the schedule has "
              "shared_values, but v is not a view of the first columns of k");
    addPlan({naive}, "the slow naive kernel runs, because " + why);
  }

  /// Adds the kernel that merges the tiles that `attention` cuts. A block takes
  /// several heads, since decode has one row.
  KernelLaunch addCutMergeKernel(const Tiling &attention,
                                 const Balance &balance) {
    ScheduleFields fields =
        ScheduleFields::of(getNaiveSchedule(target, op.getContext()));
    fields.heads = 2 * fields.queries;
    while (attention.schedule.getHeads() % fields.heads != 0)
      --fields.heads;
    fields.queries = fields.groups =
        fields.heads * std::max<int64_t>(1, fields.queries / fields.heads);
    // With few registers, all the rows' loads are in flight at once.
    fields.residents = 4;
    ScheduleAttr schedule = fields.get(op.getContext());
    auto build = [&](IRBuilder &b) {
      Storage storage(b, op);
      if (attention.lists)
        storage.addLists(*attention.lists);
      WorkLine(b, op, mask, storage, balance).mergeParts(schedule);
    };
    Formula items =
        llvm::product_of(balance.getMergeBounds(schedule), Formula(1));
    return {addKernel(site, "merge", schedule, build),
            getBlockCount(target, schedule, items)};
  }

  Type getWeightsType(ScheduleAttr schedule) const {
    if (schedule.getNaive() || problem.isPrecise())
      return Float32Type::get(schedule.getContext());
    // Warps that widen FP8 themselves take a quarter of the work to reach f16.
    if (schedule.getAbreast() && isFp8(problem.cache) &&
        !getRoles(target, schedule, problem).has(Role::Conversions))
      return Float16Type::get(schedule.getContext());
    return target.unit.getOperandType(problem.input);
  }

  /// Returns `schedule`, but if it is naive, with the splits that the op
  /// forces.
  ScheduleAttr withSplits(ScheduleAttr schedule) const {
    if (!schedule.getNaive() || problem.splits <= 1)
      return schedule;
    ScheduleFields fields = ScheduleFields::of(schedule);
    fields.staging = 0;
    fields.order = WorkOrder::Linear;
    fields.reduce = Reduction::Workspace;
    return fields.get(schedule.getContext());
  }

  void addPlan(const Proposal &proposal, StringRef warning = {}) {
    ScheduleAttr schedule = withSplits(proposal.schedule);
    Reduction reduce = schedule.getReduce();
    StringRef kind = schedule.getNaive()         ? "naive"
                     : schedule.isBalanced()     ? "balanced"
                     : reduce != Reduction::None ? stringifyReduction(reduce)
                                                 : "tiled";
    // The naive kernel takes the tensors as they are.
    Problem own = schedule.getNaive()
                      ? Problem{op.getDepth(), op.getValueDepth()}
                      : problem;
    Tiling tiling = {schedule, getTileDepths(target, schedule, own),
                     getSplits(target, schedule, narrow(problem, proposal))};
    tiling.weights = getWeightsType(schedule);
    tiling.hasTanh = target.chip.hasTanh && !schedule.getNaive();
    Formula workspace = 0;
    if (schedule.isBalanced())
      workspace = tiling.balance.emplace(op, schedule, mask).end;
    else if (reduce == Reduction::Workspace)
      workspace = getWorkspaceBytes(op, tiling.splits);
    // A page that no query sees may hold NaN, so it must not be read.
    bool marks = op.getPageTable() && !mask.showsOneRun();
    bool isListed = marks || !mask.isClosedForm();
    if (!schedule.getNaive() &&
        (isListed || schedule.getOrder() == WorkOrder::Drawn)) {
      tiling.lists.emplace(op, schedule, MaskVariety::of(op, mask), marks,
                           workspace);
      if (isListed)
        tiling.lists->sortLastTiles(op);
      else
        tiling.lists->count = 0;
      workspace = tiling.lists->getEnd();
    }
    StringRef &kernel = kernels[{schedule, proposal.splits}];
    if (kernel.empty())
      kernel = addKernel(site, kind, schedule, [&](IRBuilder &b) {
        buildAttention(b, op, mask, tiling);
      });
    if (recordsTimeline && !schedule.getNaive())
      workspace = addTimeline(kernel, workspace);

    Formula items = getWorkCount(op, schedule) * tiling.splits;
    PlanOp plan = appendPlan(
        site.entry, kind, proposal.guard, warning,
        {kernel, tiling.balance ? tiling.balance->blocks
                                : getBlockCount(target, schedule, items)});
    if (!workspace.isZero())
      plan.setWorkspace(workspace.str());
    if (reduce == Reduction::Cluster)
      cast<fa::LaunchOp>(plan.getBody()->front())
          .setCluster(tiling.splits.str());
    auto b = IRBuilder::atBlockBegin(plan.getLoc(), plan.getBody());
    auto launch = [&](const KernelLaunch &other) {
      fa::LaunchOp::create(b, other.kernel, other.blocks.str());
    };
    if (tiling.lists)
      launch(addListKernel(site, op, mask, *tiling.lists));
    if (tiling.lists && tiling.lists->mostSorted)
      launch(addSortKernel(site, op, *tiling.lists));
    b.setInsertionPointToEnd(plan.getBody());
    if (tiling.balance)
      launch(addCutMergeKernel(tiling, *tiling.balance));
    else if (reduce == Reduction::Workspace)
      launch(addCombineKernel(site, op, tiling.splits));
  }

  /// Gives `kernel` a record after the `workspace` that it needs anyway, and
  /// returns the size of both.
  Formula addTimeline(StringRef kernel, const Formula &workspace) {
    Formula offset = ceilDiv(workspace, 16) * 16,
            address = Formula::address("workspace") + offset;
    site.symbols.lookup(kernel)->walk([&](gpu::GPUFuncOp function) {
      function->setAttr(kTimelineAttrName,
                        StringAttr::get(op.getContext(), address.str()));
    });
    return offset + sizeof(timeline::Record);
  }

  const PlanSite &site;
  const Target &target;
  AttentionOp op;
  const MaskAnalysis &mask;
  Problem problem;
  bool recordsTimeline;
  /// By their schedules and splits.
  DenseMap<std::pair<Attribute, int64_t>, StringRef> kernels;
};
} // namespace

void fa::addPlans(const PlanSite &site, AttentionOp op,
                  const MaskAnalysis &mask, ArrayRef<Proposal> proposals,
                  bool recordsTimeline) {
  Planner(site, op, mask, recordsTimeline).addPlans(proposals);
}

void fa::addListingPlan(const PlanSite &site, AttentionOp op,
                        const MaskAnalysis &mask, int64_t queries,
                        int64_t keys) {
  Planner(site, op, mask, /*recordsTimeline=*/false).listTiles(queries, keys);
}

void fa::addCombinePlan(const PlanSite &site, DescriptionOpInterface op) {
  appendPlan(site.entry, "naive", {}, "", addCombineKernel(site, op, 1));
}
