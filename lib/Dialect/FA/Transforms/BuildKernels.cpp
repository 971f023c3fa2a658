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

namespace {
/// Decides which kernels one op gets, and which calls each of them serves.
class Planner {
public:
  Planner(AttentionOp op, const Target &target, SymbolTable &symbols)
      : op(op), target(target), symbols(symbols), mask(op.getMask()),
        problem{op.getDepth(), op.getValueDepth(), op.getInputType(),
                op.getOutputType(), mask.isTriangular()} {}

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
      addPlan(addKernel(forced), "1");
    else if (problem.input.isF32())
      addPlan(addKernel(naive), "1");
    else if (whyNotTiled)
      addPlan(addKernel(naive), "1",
              *whyNotTiled + ", so the slow naive kernel runs");
    else
      addTiledPlans(proposals, naive);
    replaceWithDispatch(op, entry);
    return success();
  }

private:
  struct Kernel {
    gpu::GPUModuleOp module;
    ScheduleAttr schedule;
  };

  void addTiledPlans(ArrayRef<Proposal> proposals, ScheduleAttr naive) {
    std::string copyable = "k.size1 > 0";
    for (const NamedOperand &operand : op.getNamedOperands())
      if (auto type = dyn_cast<ShapedType>(operand.value.getType());
          type && type.getRank() == 4)
        copyable +=
            " && " + target.getCopyGuard(operand.name, type.getElementType());
    for (const Proposal &proposal : proposals)
      addPlan(addKernel(proposal.schedule),
              proposal.guard.empty()
                  ? copyable
                  : "(" + proposal.guard + ") && " + copyable);
    Kernel fallback = addKernel(naive);
    addPlan(fallback, "k.size1 == 0");
    addPlan(fallback, "1",
            "the slow naive kernel runs, because q, k, v or out has an address "
            "or a stride that is negative or not a multiple of 16 bytes; "
            "pass a contiguous copy");
  }

  Kernel addKernel(ScheduleAttr schedule) {
    IRBuilder b(op.getLoc(), op.getContext());
    auto module = gpu::GPUModuleOp::create(
        b, (entry.getSymName() + "_" + getKind(schedule)).str());
    module->setAttr(kTargetAttrName, b.getStringAttr(target.getName()));
    symbols.insert(module);

    b.setInsertionPointToEnd(module.getBody());
    auto kernel =
        gpu::GPUFuncOp::create(b, module.getName(), b.getFunctionType({}, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    kernel->setAttr(kScheduleAttrName, schedule);
    b.setInsertionPointToEnd(&kernel.front());
    buildAlgorithm(b, op, mask, schedule, target.getResources().lanes);
    gpu::ReturnOp::create(b);
    return {module, schedule};
  }

  void addPlan(Kernel kernel, StringRef guard, StringRef warning = {}) {
    // A tiled block fills a processor and stays. Naive blocks are small, and
    // hide latency by their number.
    constexpr int64_t kNaiveBlocksPerProcessor = 64;
    std::string blocks =
        formatv("min(q.size0 * q.size2 * {0}, {1} * device.processors)",
                getTileCount(kernel.schedule),
                kernel.schedule.getNaive() ? kNaiveBlocksPerProcessor : 1);
    appendPlan(entry, getKind(kernel.schedule), guard, warning,
               kernel.module.getName(), blocks);
  }

  static StringRef getKind(ScheduleAttr schedule) {
    return schedule.getNaive() ? "naive" : "tiled";
  }

  AttentionOp op;
  const Target &target;
  SymbolTable &symbols;
  MaskAnalysis mask;
  Problem problem;
  EntryOp entry;
};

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
    SmallVector<AttentionOp> ops;
    module.walk([&](AttentionOp op) { ops.push_back(op); });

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
    for (AttentionOp op : ops) {
      if (SymbolTable::getNearestSymbolTable(op) != module)
        return op.emitOpError("is in a nested module; compile that by itself");
      if (failed(isolateMask(op)) ||
          failed(Planner(op, *gpu, symbols)
                     .run(op.getSchedule().value_or(forced))))
        return failure();
    }
    if (!ops.empty())
      module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                      UnitAttr::get(module.getContext()));
    return success();
  }
};
} // namespace
