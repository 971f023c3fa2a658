//===- BuildKernels.cpp - From a description to plans and kernels ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Algorithm.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Passes.h"
#include "fa/Target/Target.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::fa {
#define GEN_PASS_DEF_BUILDKERNELSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;
using llvm::formatv;

/// Adds a module to `symbols` with one kernel, and returns the module's name.
static StringRef addKernel(EntryOp entry, SymbolTable &symbols, StringRef kind,
                           ScheduleAttr schedule,
                           function_ref<void(IRBuilder &)> build) {
  IRBuilder b(entry.getLoc(), entry.getContext());
  auto module =
      gpu::GPUModuleOp::create(b, (entry.getSymName() + "_" + kind).str());
  module->setAttr(kTargetAttrName, entry.getTargetAttr());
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
static std::string getBlockCount(ScheduleAttr schedule,
                                 const std::string &items) {
  // The blocks of a cluster meet once, so each takes one item.
  if (schedule.getReduce() == Reduction::Cluster ||
      schedule.getOrder() == WorkOrder::Hardware)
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
  Tiling tiling = {getNaiveSchedule(target, op.getContext()),
                   target.getResources().lanes, splits};
  return {addKernel(entry, symbols, "combine", tiling.schedule,
                    [&](IRBuilder &b) { buildCombine(b, op, tiling); }),
          getBlockCount(tiling.schedule, getCombineCount(op, tiling.schedule))};
}

static Problem getProblem(AttentionOp op, const MaskAnalysis &mask) {
  auto getHeads = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getShape().drop_back().back();
  };
  int64_t heads = getHeads(op.getQuery()), keyHeads = getHeads(op.getKey());
  return {.depth = op.getDepth(),
          .valueDepth = op.getValueDepth(),
          .input = op.getInputType(),
          .output = op.getOutputType(),
          .group = heads > 0 && keyHeads > 0 ? heads / keyHeads : 1,
          .gathers = op.getKvOffsets() || op.getKvLengths(),
          .ragged = !!op.getQOffsets(),
          .triangular = mask.isTriangular(),
          .splits = static_cast<int64_t>(op.getSplits().value_or(0)),
          .batchInvariant = op.getBatchInvariant(),
          .sizes = getCallSizes(op)};
}

namespace {
/// Decides which kernels one op gets, and which calls each of them serves.
class Planner {
public:
  Planner(AttentionOp op, const Target &target, SymbolTable &symbols)
      : op(op), target(target), symbols(symbols), mask(op.getMask()),
        problem(getProblem(op, mask)) {}

  LogicalResult run(ScheduleAttr forced) {
    std::optional<std::string> whyNotTiled = target.whyNotTiled(problem);
    SmallVector<Proposal> proposals;
    if (forced)
      proposals = {{forced}};
    else if (!whyNotTiled)
      proposals = target.propose(problem);
    for (const Proposal &proposal : proposals)
      if (failed(verifySchedule(target, proposal.schedule, problem,
                                [&] { return op.emitError(); })))
        return failure();

    entry = createEntry(op, target.getName(), symbols);
    ScheduleAttr naive = getNaiveSchedule(target, op.getContext());
    if (forced && forced.getNaive())
      addPlan(forced, "1");
    else if (problem.input.isF32())
      addPlan(naive, "1");
    else if (whyNotTiled)
      addPlan(naive, "1", *whyNotTiled + ", so the slow naive kernel runs");
    else
      addTiledPlans(proposals, naive);
    replaceWithDispatch(op, entry);
    return success();
  }

private:
  void addTiledPlans(ArrayRef<Proposal> proposals, ScheduleAttr naive) {
    std::string copyable = problem.sizes.keys + " > 0";
    SmallVector<NamedOperand> operands = op.getNamedOperands();
    for (const NamedOperand &operand : ArrayRef(operands).take_front(4))
      copyable += " && " + target.getCopyGuard(operand.name, operand.getType());
    for (const Proposal &proposal : proposals)
      addPlan(proposal.schedule,
              proposal.guard.empty()
                  ? copyable
                  : "(" + proposal.guard + ") && " + copyable);
    addPlan(naive, problem.sizes.keys + " == 0");
    addPlan(naive, "1",
            "the slow naive kernel runs, because q, k, v or out has an address "
            "or a stride that is negative or not a multiple of 16 bytes; "
            "pass a contiguous copy");
  }

  void addPlan(ScheduleAttr schedule, StringRef guard, StringRef warning = {}) {
    Reduction reduce = schedule.getReduce();
    StringRef kind = reduce != Reduction::None ? stringifyReduction(reduce)
                     : schedule.getNaive()     ? "naive"
                                               : "tiled";
    Tiling tiling = {schedule, target.getResources().lanes,
                     getSplits(target, schedule, problem)};
    StringRef &kernel = kernels[schedule];
    if (kernel.empty())
      kernel = addKernel(entry, symbols, kind, schedule, [&](IRBuilder &b) {
        buildAttention(b, op, mask, tiling);
      });

    std::string items = getWorkCount(op, schedule) + " * " + tiling.splits;
    PlanOp plan = appendPlan(entry, kind, guard, warning, kernel,
                             getBlockCount(schedule, items));
    if (reduce == Reduction::Cluster)
      cast<fa::LaunchOp>(plan.getBody()->front()).setCluster(tiling.splits);
    if (reduce == Reduction::Workspace) {
      plan.setWorkspace(getWorkspaceBytes(op, tiling.splits));
      auto [combine, blocks] =
          addCombineKernel(op, entry, target, symbols, tiling.splits);
      auto b = IRBuilder::atBlockEnd(plan.getLoc(), plan.getBody());
      fa::LaunchOp::create(b, combine, blocks);
    }
  }

  AttentionOp op;
  const Target &target;
  SymbolTable &symbols;
  MaskAnalysis mask;
  Problem problem;
  EntryOp entry;
  DenseMap<Attribute, StringRef> kernels;
};

} // namespace

static LogicalResult plan(AttentionOp op, const Target &target,
                          SymbolTable &symbols, ScheduleAttr forced) {
  if (failed(isolateMask(op)))
    return failure();
  return Planner(op, target, symbols).run(op.getSchedule().value_or(forced));
}

static LogicalResult plan(LseCombineOp op, const Target &target,
                          SymbolTable &symbols) {
  if (op.getInits().empty())
    return op.emitOpError("needs 'outs' outside a kernel");
  EntryOp entry = createEntry(op, target.getName(), symbols);
  auto [kernel, blocks] = addCombineKernel(op, entry, target, symbols, "1");
  appendPlan(entry, "naive", "1", "", kernel, blocks);
  replaceWithDispatch(op, entry);
  return success();
}

namespace {
struct BuildKernels : fa::impl::BuildKernelsPassBase<BuildKernels> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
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

    ScheduleAttr forced;
    if (!ops.empty() && !schedule.empty()) {
      forced = dyn_cast_if_present<ScheduleAttr>(
          parseAttribute(schedule, module.getContext()));
      if (!forced)
        return emitError(module.getLoc(), "expected the schedule option to be "
                                          "an #fa.schedule<...>, but it is '")
               << schedule << "'";
    }

    SymbolTable symbols(module);
    for (DescriptionOpInterface op : ops) {
      if (SymbolTable::getNearestSymbolTable(op) != module)
        return op.emitOpError("is in a nested module; compile that by itself");
      auto attention = dyn_cast<AttentionOp>(*op);
      if (failed(attention ? plan(attention, *gpu, symbols, forced)
                           : plan(cast<LseCombineOp>(*op), *gpu, symbols)))
        return failure();
    }
    if (!ops.empty())
      module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                      UnitAttr::get(module.getContext()));
    return success();
  }
};
} // namespace
