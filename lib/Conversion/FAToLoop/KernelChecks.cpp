//===- KernelChecks.cpp - What an fa.kernel may hold ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The lowerings would refuse most of this too, but in the terms of their own
// levels.

#include "Kernel.h"

#include "fa/Analysis/Loops.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Schedule/Problem.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;

static LogicalResult checkSequence(SequenceOp op) {
  StringRef name = getArgumentName(op.getTensor());
  if (op->getNumOperands() != 3 || op.getHeads() != 1 ||
      !Dims::get(name, op.getTensor().getType().getRank())->batch)
    return op.emitOpError("takes a dense tensor, a batch and a head in an "
                          "'fa.kernel'; its other forms are internal");
  if (!llvm::all_of(op->getUsers(),
                    llvm::IsaPred<LoadOp, StoreOp, SplitKReduceScatterOp>))
    return op.emitOpError("can only be loaded from and stored to");
  return success();
}

/// Checks that a tile has all the columns of its sequence.
static LogicalResult checkColumns(Operation *op, Value sequence, Value tile) {
  Value tensor = sequence.getDefiningOp<SequenceOp>().getTensor();
  auto whole = cast<ShapedType>(tensor.getType()),
       part = cast<ShapedType>(tile.getType());
  StringRef name = getArgumentName(tensor);
  bool hasDepth = Dims::get(name, whole.getRank())->depth.has_value();
  if (!hasDepth && part.getRank() != 1)
    return op->emitOpError("has a tile of ")
           << part << ", but " << name << " holds columns";
  if (hasDepth && (part.getRank() != 2 ||
                   part.getShape().back() != whole.getShape().back()))
    return op->emitOpError("has a tile of ")
           << part << ", but the rows of " << name << " have "
           << whole.getShape().back() << " columns";
  return success();
}

static LogicalResult checkIsInput(Operation *op, Value tensor) {
  if (!isStoredTo(tensor))
    return success();
  return op->emitOpError("reads ")
         << getArgumentName(tensor)
         << ", which the kernel also writes; give it another output";
}

/// Loads run ahead of the other steps, and in other warps.
static LogicalResult checkRunsAhead(LoadOp op) {
  auto loop = op->getParentOfType<scf::ForOp>();
  if (!loop || llvm::none_of(op->getUses(), isFactor))
    return success();
  if (isUsedAs(op, TileUse::Queries) &&
      llvm::is_contained(findStreamingLoops(loop), loop))
    return op.emitOpError(
        "gives the left factor of an 'fa.scores', which stays "
        "while others stream past it; load it before the loop");
  SetVector<Operation *> slice = {};
  BackwardSliceOptions options;
  options.omitBlockArguments = options.inclusive = true;
  options.omitUsesFromAbove = false;
  (void)getBackwardSlice(op.getOperation(), &slice, options);
  if (llvm::any_of(loop.getRegionIterArgs(), [&](Value carried) {
        return llvm::any_of(carried.getUsers(), [&](Operation *user) {
          return slice.contains(user);
        });
      }))
    return op.emitOpError("depends on a value that its loop carries; work out "
                          "its rows from the loop's index");
  return success();
}

static LogicalResult checkLoad(LoadOp op) {
  Value tensor = op.getSequence().getDefiningOp<SequenceOp>().getTensor();
  return success(succeeded(checkIsInput(op, tensor)) &&
                 succeeded(checkColumns(op, op.getSequence(), op)) &&
                 succeeded(checkRunsAhead(op)));
}

static LogicalResult checkLoop(scf::ForOp op) {
  std::optional<APInt> step = op.getConstantStep();
  if (op.getStep().getType().isInteger(32) && !op.getUnsignedCmp() && step &&
      step->isStrictlyPositive())
    return success();
  return op.emitOpError("must count in i32, signed, by a positive constant");
}

static LogicalResult checkFactors(Operation *op) {
  for (OpOperand &operand : op->getOpOperands())
    if (isFactor(operand) && !operand.get().getDefiningOp<LoadOp>())
      return op->emitOpError(
          "takes its factors straight from 'fa.load'; change "
          "the scores or the weights instead");
  return success();
}

static LogicalResult checkSum(AccumulateOp op) {
  RankedTensorType weights = op.getWeights().getType(),
                   values = op.getValues().getType();
  if (weights.getElementType() != values.getElementType())
    return op.emitOpError("has weights of ")
           << weights.getElementType() << " and values of "
           << values.getElementType()
           << "; narrow the weights with 'arith.truncf'";
  if (op.getBands() != 1 || weights.getDimSize(1) != values.getDimSize(0) ||
      op.getType().getDimSize(1) != values.getDimSize(1))
    return op.emitOpError(
        "needs a weight for each row of its values, and a sum "
        "for each of their columns");
  return checkFactors(op);
}

/// The merge takes over the memory of the loads, and a cluster meets only once.
static LogicalResult checkMerge(SplitKReduceScatterOp op, KernelOp kernel) {
  if (failed(checkColumns(op, op.getOutput(), op.getPartial())))
    return failure();
  for (Value lse : op.getLse())
    if (!getArgumentName(lse.getDefiningOp<SequenceOp>().getTensor())
             .starts_with("lse"))
      return op.emitOpError(
          "stores its LSE in a tensor whose name starts with 'lse'");
  if (op.getWorkspace())
    return success();
  if (op != &kernel.getBody()->back() || !kernel.getSplits() ||
      op.getPartition() != kernel.getPosition().back() ||
      getConstantIntValue(op.getCount()) !=
          static_cast<int64_t>(*kernel.getSplits()))
    return op.emitOpError(
        "without 'workspace' is the last op of a kernel with "
        "'splits', and takes that number and the kernel's partition");
  return success();
}

/// Checks an op of `arith` or `math`.
static LogicalResult checkArithmetic(Operation *op) {
  if (!isSupportedInRegion(op) || isa<IndexOp>(op))
    return op->emitOpError(
        "cannot be in an 'fa.kernel'; use the steps of the 'fa' dialect, "
        "'scf.for', 'scf.if', 'tensor.dim', 'tensor.splat', and the 'arith' "
        "and 'math' ops that a score function may have");
  if (SplatElementsAttr splat; isa<arith::ConstantOp>(op) &&
                               isa<ShapedType>(op->getResultTypes().front()) &&
                               !matchPattern(op, m_Constant(&splat)))
    return op->emitOpError("must have one value throughout; use 'fa.modify'");
  bool converts = isa<arith::ExtFOp, arith::TruncFOp, arith::ConstantOp>(op);
  auto check = [&](Type type) {
    Type element = getElementTypeOrSelf(type);
    if (element.isF32() || element.isInteger(1) ||
        (converts && isa<BFloat16Type, Float16Type>(element)))
      return !isa<VectorType>(type);
    if (type.isIndex())
      return isa<arith::ConstantOp, arith::IndexCastOp>(op);
    return llvm::any_of(std::array{8U, 16U, 32U, 64U},
                        [&](unsigned bits) { return type.isInteger(bits); });
  };
  if (!llvm::all_of(op->getOperandTypes(), check) ||
      !llvm::all_of(op->getResultTypes(), check))
    return op->emitOpError(
        "has a type that a kernel does not compute in; use "
        "f32 for tiles, and f32 or integers such as i32 for scalars");
  guardDivisor(op);
  return success();
}

static LogicalResult checkOp(Operation *op, KernelOp kernel) {
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()) &&
        !getArgumentName(operand).empty() &&
        !isa<SequenceOp, ReadOp, tensor::DimOp>(op))
      return op->emitOpError("takes all of ")
             << getArgumentName(operand)
             << "; load a tile of it, through 'fa.sequence'";
  if (auto read = dyn_cast<ReadOp>(op))
    return checkIsInput(op, read.getTensor());
  if (isa<MaskOp, ModifyOp>(op->getParentOp()))
    return success();
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case(checkSequence)
      .Case(checkLoad)
      .Case(checkLoop)
      .Case(checkSum)
      .Case<ScoresOp>(checkFactors)
      .Case([](StoreOp store) {
        return checkColumns(store, store.getSequence(), store.getTile());
      })
      .Case([&](SplitKReduceScatterOp merge) {
        return checkMerge(merge, kernel);
      })
      .Case<MaskOp, ModifyOp>([](auto function) {
        return checkRegion(function.getRegion(), "region");
      })
      .Case([](LseCombineOp merge) -> LogicalResult {
        if (merge.getInits().empty() && merge.getSlices() == 1)
          return success();
        return merge.emitOpError(
            "merges whole tiles in a kernel, with no 'outs' or slices");
      })
      .Case([](tensor::DimOp size) -> LogicalResult {
        std::optional<int64_t> dim = size.getConstantIndex();
        if (!getArgumentName(size.getSource()).empty() && dim && *dim >= 0 &&
            *dim < size.getSource().getType().getRank())
          return success();
        return size.emitOpError(
            "takes an argument of the kernel, and a constant below its rank");
      })
      .Case<EmptyStatsOp, MakeStatsOp, SoftmaxWarpGroupOp, RescaleOp,
            NormalizeOp, scf::IfOp, scf::YieldOp, tensor::SplatOp>(
          [](auto) { return success(); })
      .Default(checkArithmetic);
}

/// All tiles have the kernel's rows, but for the right factors of its products,
/// which have the `keys` of a step.
static LogicalResult checkRows(Value value, int64_t rows, int64_t &keys) {
  int64_t found = rows;
  if (auto stats = dyn_cast<RowStatsType>(value.getType()))
    found = stats.getRows();
  if (auto tile = dyn_cast<RankedTensorType>(value.getType())) {
    if (tile.getRank() < 1 || tile.getRank() > 2 || !tile.hasStaticShape() ||
        tile.getEncoding() || isFp8(tile.getElementType()))
      return value.getDefiningOp()->emitOpError("makes ")
             << tile
             << ", but a tile has one or two fixed sizes, and is not FP8";
    found = tile.getDimSize(0);
  }
  for (OpOperand &use : value.getUses()) {
    TileUse kind = classify(use);
    bool streams = kind == TileUse::Keys || kind == TileUse::Values;
    if (streams && keys == 0)
      keys = found;
    if (streams && found != keys)
      return use.getOwner()->emitOpError("has a right factor of ")
             << found << " rows, but the kernel's first has " << keys;
    if (!streams && found != rows)
      return value.getDefiningOp()->emitOpError("makes ")
             << found << " rows, but the kernel goes by " << rows;
  }
  return success();
}

static LogicalResult checkForced(KernelOp op, const Target &target,
                                 ScheduleAttr forced,
                                 const ScheduleFields &given) {
  if (forced.getQueries() != given.queries || forced.getKeys() != given.keys ||
      forced.getReduce() != given.reduce)
    return op.emitOpError("needs a schedule with queries = ")
           << given.queries << ", keys = " << given.keys
           << " and reduce = " << stringifyReduction(given.reduce);
  if (forced.getHeads() * forced.getStack() > 1 || forced.getAbreast() ||
      forced.getNaive() || forced.getSharedValues() || forced.getFlush() ||
      forced.getPrefetch())
    return op.emitOpError(
        "takes no schedule with heads, slices, bands, abreast, "
        "naive, shared_values, flush or prefetch; those are for "
        "'fa.attention'");
  if (forced.getTurns() && forced.getGroups() > 1 &&
      !target.pipeline.getCopyEngine())
    return op.emitOpError("needs turns = false on ") << target.chip.name;
  return success();
}

FailureOr<ScheduleFields> fa::checkKernel(KernelOp op, const Target &target,
                                          ScheduleAttr forced) {
  ScheduleFields given = {
      .queries = static_cast<int64_t>(op.getRows()), .keys = 0, .groups = 1};
  auto check = [&](Operation *step) {
    return WalkResult(success(
        succeeded(checkOp(step, op)) &&
        llvm::all_of(step->getResults(), [&](Value result) {
          return succeeded(checkRows(result, given.queries, given.keys));
        })));
  };
  if (op.getBody()->walk<WalkOrder::PreOrder>(check).wasInterrupted())
    return failure();
  if (llvm::none_of(op.getArguments(), isStoredTo))
    return op.emitOpError("stores nothing");
  constexpr int64_t kMaxKeys = 256, kUsualKeys = 64;
  if (given.keys > kMaxKeys)
    return op.emitOpError("has right factors of ")
           << given.keys << " rows, but the limit is " << kMaxKeys;
  if (given.keys == 0)
    given.keys = forced ? forced.getKeys() : kUsualKeys;

  // A tile that both kinds of product read would take a buffer more.
  given.overlap =
      !findObstacleToOverlap(op) &&
      !llvm::is_contained(readProblem(target, op).tiles->reused, true);
  op.walk([&](SoftmaxWarpGroupOp softmax) {
    given.overlap &= !softmax.getSpeculate();
    given.rescaleThreshold =
        std::clamp<double>(softmax.getRescaleThreshold(),
                           given.rescaleThreshold, kMaxF16Threshold);
  });
  if (!target.pipeline.getCopyEngine())
    given.staging = 0;
  if (auto merge = dyn_cast<SplitKReduceScatterOp>(op.getBody()->back());
      merge && !merge.getWorkspace()) {
    if (static_cast<int64_t>(*op.getSplits()) > target.chip.usualCluster ||
        target.chip.usualCluster == 1)
      return merge.emitOpError("needs clusters of ")
             << *op.getSplits() << " blocks, which " << target.chip.name
             << " does not have; store the parts with 'workspace', and merge "
                "them with 'fa.lse_combine'";
    given.reduce = Reduction::Cluster;
    given.staging = 0;
  }
  if (forced && forced.getOrder() == WorkOrder::Drawn)
    return op.emitOpError(
        "has no lists of tiles, so it takes no order = drawn");
  if (forced && failed(checkForced(op, target, forced, given)))
    return failure();
  return given;
}

LogicalResult fa::checkDepths(KernelOp op, const Target &target,
                              ScheduleAttr schedule, Problem problem) {
  WalkResult result = op.walk([&](LoadOp load) {
    if (load.getType().getRank() != 2)
      return WalkResult::advance();
    int64_t depth = problem.depth = problem.valueDepth =
        load.getType().getDimSize(1);
    TileDepths padded = target.unit.getTileDepths(schedule, problem);
    int64_t needed =
        isUsedAs(load, TileUse::Queries) || isUsedAs(load, TileUse::Keys)
            ? padded.keys
            : depth;
    if (isUsedAs(load, TileUse::Values) || isUsedAs(load, TileUse::Elements))
      needed = std::max(needed, padded.values);
    if (needed == depth)
      return WalkResult::advance();
    return WalkResult(load.emitOpError("has ")
                      << depth << " columns, which the matrix unit of "
                      << target.chip.name
                      << " does not take; pad the tensor to " << needed);
  });
  return failure(result.wasInterrupted());
}
