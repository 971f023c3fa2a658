//===- LoopToTile.cpp - From a kernel's steps to tiles --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "fa/Passes.h"
#include "fa/Schedule/Problem.h"
#include "fa/Schedule/Verifier.h"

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
/// Gives each tile its layout.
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
      parts.append(placement.getStatsTypes(type));
      return success(!parts.empty());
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

/// A tile may be a left factor, a right one, and be computed with. Each of
/// those is held in its own way, and so gets a load of its own.
static void separateUses(LoadOp op) {
  for (TileUse kind : {TileUse::Queries, TileUse::Elements}) {
    auto isOfKind = [&](OpOperand &use) { return classify(use) == kind; };
    if (isUsedAs(op, kind) && !llvm::all_of(op->getUses(), isOfKind))
      op.getTile().replaceUsesWithIf(OpBuilder(op).clone(*op)->getResult(0),
                                     isOfKind);
  }
}

/// A group has its turn for all the first products of a trip.
static void addTurns(scf::ForOp loop, const Placement &placement) {
  auto products = llvm::to_vector(loop.getOps<ScoresOp>());
  if (products.empty())
    return;
  IRBuilder b(products.front().getLoc(), products.front());
  placement.buildTurn(b, tile::TurnAction::Take);
  b.setInsertionPointAfter(products.back());
  placement.buildTurn(b, tile::TurnAction::Pass);
}

/// Weights that come from no softmax overlap the products as a softmax's do.
static void placeWeights(scf::ForOp loop, const Placement &placement) {
  for (math::Exp2Op op : loop.getOps<math::Exp2Op>())
    if (placement.schedule.getOverlap() &&
        op.getFastmath() == arith::FastMathFlags::afn &&
        isa<RankedTensorType>(op.getType()))
      placement.place(Step::Weigh, op);
}

/// A read for each pair, such as that of a bias, starts before the products,
/// which hide its delay. There are registers for only one.
static void placeReads(scf::ForOp loop, const Placement &placement) {
  if (!placement.orders(Step::ReadNumbers) || placement.schedule.getNaive() ||
      placement.problem.tiles->scores > 1)
    return;
  Point pairs = {placement.schedule.getStackedRows(),
                 placement.schedule.getKeys() / placement.schedule.getSlices()};
  for (auto read : loop.getOps<tile::GatherOp>()) {
    if (tile::getLayout(read.getType()).getShape() == pairs) {
      placement.place(Step::ReadNumbers, read);
      for (Operation *user : read->getUsers())
        placement.place(Step::AwaitScores, user);
      return;
    }
  }
}

/// Only the loops that tiles stream through are reordered. Elsewhere each role
/// runs its steps as they are written.
static void settlePlaces(tile::RolesOp roles, ArrayRef<scf::ForOp> workLoops,
                         const Placement &placement) {
  SmallVector<scf::ForOp> loops = findStreamingLoops(roles);
  llvm::erase_if(loops, [&](scf::ForOp loop) {
    return llvm::is_contained(workLoops, loop);
  });
  for (scf::ForOp loop : loops) {
    placeReads(loop, placement);
    placement.followDependences(loop);
  }
  roles.walk([&](Operation *op) {
    if (!llvm::is_contained(loops, op->getParentOp()))
      tile::runAsWritten(op);
  });
}

/// Checks that the factors of products come straight from loads, and that the
/// schedule's threads can share all other tiles.
static LogicalResult verifyTiles(Operation *op,
                                 const TypeConverter &converter) {
  for (OpOperand &operand : op->getOpOperands())
    if (isFactor(operand) && !operand.get().getDefiningOp<LoadOp>())
      return op->emitOpError(
          "is not supported: Q, K and V go straight from 'fa.load' into the "
          "products, so change the scores or the weights instead");
  SmallVector<Type> converted;
  if (!isa<ArgumentOp>(op) && llvm::none_of(op->getUses(), isFactor) &&
      failed(converter.convertTypes(op->getResultTypes(), converted)))
    return op->emitOpError("makes a tile that does not fit the schedule");
  return success();
}

/// Moves the kernel's body into the region that all roles share. What the whole
/// block does together stays before it.
static tile::RolesOp wrapInRoles(gpu::GPUFuncOp kernel,
                                 const Placement &placement) {
  SmallVector<int64_t> warps, registers;
  for (const Role &role : placement.roles) {
    warps.push_back(role.warps);
    registers.push_back(role.registers);
  }
  Block &entry = kernel.front();
  auto b = IRBuilder::atBlockTerminator(kernel.getLoc(), &entry);
  auto roles = tile::RolesOp::create(b, warps, registers, 1);
  Block *body = b.createBlock(&roles.getBodies().front());
  placement.buildTurn(b, tile::TurnAction::Open);
  Block::iterator begin = entry.begin();
  for (CutWorkOp cut : entry.getOps<CutWorkOp>())
    begin = std::next(cut->getIterator());
  body->getOperations().splice(body->end(), entry.getOperations(), begin,
                               roles->getIterator());
  placement.buildTurn(b, tile::TurnAction::Close);
  return roles;
}

static LogicalResult convertKernel(gpu::GPUFuncOp kernel,
                                   const Target &target) {
  SmallVector<WorkLoopOp> loops;
  kernel.walk([&](WorkLoopOp op) { loops.push_back(op); });
  bool hasWork = !kernel.getOps<CutWorkOp>().empty() ||
                 !kernel.getOps<WorkQueueOp>().empty();
  if (loops.empty() && (!hasWork || !kernel.getOps<tile::RolesOp>().empty()))
    return success();
  auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
  if (!schedule)
    return kernel.emitOpError("needs an ") << kScheduleAttrName;
  kernel.walk(separateUses);
  Problem problem = readProblem(target, kernel);
  if (failed(verifySchedule(target, schedule, problem,
                            [&] { return kernel.emitError(); })))
    return failure();
  if (std::optional<Obstacle> obstacle = findObstacleToOverlap(kernel);
      obstacle && schedule.getOverlap() && !schedule.getNaive())
    return obstacle->step->emitOpError("cannot run beside another trip, since ")
           << obstacle->reason << "; use a schedule with overlap = false";

  Placement placement(target, schedule, problem);
  LayoutConverter converter(placement);
  if (kernel
          .walk<WalkOrder::PreOrder>([&](Operation *op) {
            return WalkResult(verifyTiles(op, converter));
          })
          .wasInterrupted())
    return failure();

  expandMath(kernel, placement);
  tile::RolesOp roles = wrapInRoles(kernel, placement);
  placeRelay(roles, placement);
  for (scf::ForOp loop : findStreamingLoops(roles)) {
    addTurns(loop, placement);
    placeWeights(loop, placement);
  }
  SmallVector<scf::ForOp> workLoops;
  for (WorkLoopOp loop : loops)
    workLoops.push_back(lowerWorkLoop(loop, schedule));

  MLIRContext *context = kernel.getContext();
  ConversionTarget legal(*context);
  legal.markUnknownOpDynamicallyLegal(
      [&](Operation *op) { return converter.isLegal(op); });
  legal.addLegalDialect<tile::TileDialect>();
  legal.addLegalOp<ArgumentOp, ListTilesOp, LoadRunOp, LookupOp, MergePartsOp,
                   RankListOp, ReadOp, ReadRangeOp, RecordOp, SequenceOp,
                   StoreRunOp, AwaitPeersOp, TellPeersOp, WorkQueueOp>();
  legal.addDynamicallyLegalOp<LoadSumOp>(
      [](LoadSumOp op) { return tile::isFragment(op.getType()); });
  RewritePatternSet patterns(context);
  patterns.add<RetypeElementwise>(converter, context);
  populateFunctionPatterns(patterns, placement);
  populateSoftmaxPatterns(patterns, placement);
  populatePartialPatterns(patterns, placement);
  populateProductPatterns(patterns, placement);
  populateRelayPatterns(patterns, placement);
  populateDelegatePatterns(patterns, placement);
  scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                       legal);
  if (failed(applyPartialConversion(kernel, legal, std::move(patterns))))
    return failure();
  branchOnTanh(kernel);
  if (schedule.getAbreast())
    exchangeAbreast(roles, placement);
  settlePlaces(roles, workLoops, placement);
  if (problem.delegates())
    placeDelegated(roles, placement);
  if (placement.sealing)
    sealProducts(kernel, placement.sealing, schedule.getMmaRows());
  return success();
}

namespace {
struct ConvertFAToTile : fa::impl::ConvertFAToTilePassBase<ConvertFAToTile> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), convertKernel)))
      signalPassFailure();
  }
};
} // namespace
