//===- FAToTile.cpp - From the algorithm to tiles -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "fa/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTFATOTILEPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

namespace {
/// Gives each tile its layout. An argument's tensor has a higher rank.
struct LayoutConverter : TypeConverter {
  explicit LayoutConverter(const Placement &placement) {
    addConversion([](Type type) { return type; });
    addConversion([&](RankedTensorType type) -> Type {
      if (type.getRank() > 2 || tile::isFragment(type))
        return type;
      if (type.getRank() == 0 || !type.hasStaticShape())
        return {};
      return placement.getFragmentType(type);
    });
    addConversion([&](RowStatsType type, SmallVectorImpl<Type> &parts) {
      parts.append({placement.getMaxType(), placement.getSumType()});
      return success(type.getRows() == placement.schedule.getQueries());
    });
  }
};

/// Keeps an elementwise op or a splat as it is, but for the layouts.
struct RetypeElementwise : ConversionPattern {
  RetypeElementwise(const TypeConverter &converter, MLIRContext *context)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Type> types;
    if (failed(getTypeConverter()->convertTypes(op->getResultTypes(), types)))
      return failure();
    if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat))) {
      rewriter.replaceOpWithNewOp<arith::ConstantOp>(
          op, splat.resizeSplat(cast<ShapedType>(types.front())));
      return success();
    }
    if (!op->hasTrait<OpTrait::Elementwise>() && !isa<tensor::SplatOp>(op))
      return failure();
    rewriter.replaceOp(op, cloneAs(rewriter, op, operands, types));
    return success();
  }
};
} // namespace

/// Checks the schedule again, since level 2 may have been edited.
static LogicalResult verifyKernelSchedule(gpu::GPUFuncOp kernel,
                                          const Target &target,
                                          ScheduleAttr schedule) {
  llvm::StringMap<RankedTensorType> tensors;
  kernel.walk([&](ArgumentOp op) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (type && type.getRank() == 4 && !type.isDynamicDim(kDepthDim) &&
        type.getElementType().isFloat())
      tensors[op.getName()] = type;
  });
  RankedTensorType q = tensors["q"], out = tensors["out"];
  if (!schedule || !q || !out)
    return kernel.emitOpError("needs an ")
           << kScheduleAttrName << ", and the arguments q and out";
  Problem problem = {q.getDimSize(kDepthDim), out.getDimSize(kDepthDim),
                     q.getElementType(), out.getElementType(), false};
  return verifySchedule(target, schedule, problem,
                        [&] { return kernel.emitError(); });
}

/// Checks that loaded tiles go straight into products, and that the schedule's
/// threads can share all others.
static LogicalResult verifyTiles(Operation *op,
                                 const TypeConverter &converter) {
  for (OpOperand &operand : op->getOpOperands()) {
    bool isFactor = isa<ScoresOp>(op) ||
                    (isa<AccumulateOp>(op) && operand.getOperandNumber() == 2);
    if (isFactor != isa_and_present<LoadOp>(operand.get().getDefiningOp()))
      return op->emitOpError(
          "is not supported: Q, K and V go straight from 'fa.load' into the "
          "products, so change the scores or the weights instead");
  }
  SmallVector<Type> converted;
  if (!isa<LoadOp>(op) &&
      failed(converter.convertTypes(op->getResultTypes(), converted)))
    return op->emitOpError("makes a tile that does not fit the schedule");
  return success();
}

/// Moves the kernel's body into the region that all roles share.
static void wrapInRoles(gpu::GPUFuncOp kernel, const Placement &placement) {
  ScheduleAttr schedule = placement.schedule;
  int64_t groupWarps =
      schedule.getNaive() ? 1 : placement.target.getResources().groupWarps;
  SmallVector<int64_t> warps = {schedule.getGroups() * groupWarps};
  SmallVector<int64_t> registers = {0};
  if (placement.hasProducer()) {
    RegisterBudget budget = placement.target.getRegisterBudget(schedule);
    warps.push_back(groupWarps);
    registers = {budget.softmax, budget.producer};
  }

  Block &entry = kernel.front();
  auto b = IRBuilder::atBlockTerminator(kernel.getLoc(), &entry);
  auto roles = tile::RolesOp::create(b, warps, registers, 1);
  Block *body = b.createBlock(&roles.getBodies().front());
  auto turn = [&](tile::TurnAction action) {
    if (placement.takesTurns())
      tile::TurnOp::create(b, action, schedule.getGroups(), groupWarps);
  };
  turn(tile::TurnAction::Open);
  body->getOperations().splice(body->end(), entry.getOperations(),
                               entry.begin(), roles->getIterator());
  turn(tile::TurnAction::Close);
}

static LogicalResult convertKernel(gpu::GPUFuncOp kernel,
                                   const Target &target) {
  SmallVector<WorkLoopOp> loops;
  kernel.walk([&](WorkLoopOp op) { loops.push_back(op); });
  if (loops.empty())
    return success();
  auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
  if (failed(verifyKernelSchedule(kernel, target, schedule)))
    return failure();

  Placement placement(target, schedule);
  LayoutConverter converter(placement);
  if (kernel
          .walk<WalkOrder::PreOrder>([&](Operation *op) {
            return WalkResult(verifyTiles(op, converter));
          })
          .wasInterrupted())
    return failure();

  wrapInRoles(kernel, placement);
  for (WorkLoopOp loop : loops)
    lowerWorkLoop(loop, schedule.getOrder());

  MLIRContext *context = kernel.getContext();
  ConversionTarget legal(*context);
  legal.markUnknownOpDynamicallyLegal(
      [&](Operation *op) { return converter.isLegal(op); });
  legal.addLegalDialect<tile::TileDialect>();
  RewritePatternSet patterns(context);
  patterns.add<RetypeElementwise>(converter, context);
  populateSoftmaxPatterns(patterns, placement);
  populateProductPatterns(patterns, placement);
  scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                       legal);
  return applyPartialConversion(kernel, legal, std::move(patterns));
}

namespace {
struct ConvertFAToTile : fa::impl::ConvertFAToTilePassBase<ConvertFAToTile> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), convertKernel)))
      signalPassFailure();
  }
};
} // namespace
