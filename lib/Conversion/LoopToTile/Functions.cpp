//===- Functions.cpp - Masks and score functions on fragments -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "fa/Analysis/Intervals.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

/// Returns about how many instructions `op` takes, with integers counted twice.
static int64_t getCost(Operation *op) {
  if (isDivision(op))
    return 16;
  if (op->getNumResults() != 1 || !op->getResultTypes().front().isInteger())
    return 1;
  return op->getResultTypes().front().isInteger(64) ? 4 : 2;
}

namespace {
/// Evaluates a region for all elements of a tile at once. What depends only on
/// the row is computed once a row, and likewise for columns; what depends on
/// neither stays scalar.
class TileFunction {
public:
  TileFunction(IRBuilder &b, Value tile)
      : b(b), tile(tile), layout(tile::getLayout(tile.getType())) {}

  /// Returns what `region` yields, for each element.
  Value evaluate(Region &region) {
    ValueRange position = region.getArguments().take_back(2);
    if (region.getNumArguments() > position.size())
      set(region.getArgument(0), tile, kBoth);
    for (unsigned axis : {kRowAxis, kColumnAxis})
      set(position[axis],
          tile::IotaOp::create(b, getType(1U << axis, b.getI32Type()), axis),
          1U << axis);
    for (Operation &op : region.front().without_terminator())
      evaluate(&op);
    return get(region.front().back().getOperand(0), kBoth);
  }

  /// Returns whether `region` is too long to copy for each of a thread's
  /// elements: the back ends' time grows faster than their input, and fastest
  /// on chains of integer arithmetic.
  bool isLong(Region &region) {
    constexpr int64_t kMaxCost = 128;
    ValueRange position = region.getArguments().take_back(2);
    variation[region.getArgument(0)] = kBoth;
    for (unsigned axis : {kRowAxis, kColumnAxis})
      variation[position[axis]] = 1U << axis;
    int64_t elements = layout.registers.getCount(), total = 0,
            columns = layout.reduce(kRowAxis).registers.getCount();
    for (Operation &op : region.front().without_terminator()) {
      Axes axes = getAxes(&op);
      for (Value result : op.getResults())
        variation[result] = axes;
      if (axes & 1U << kColumnAxis)
        total += getCost(&op) * (axes == kBoth ? elements : columns);
    }
    return total > kMaxCost * elements;
  }

  /// Leaves a region that `isLong` to a loop over each thread's elements. Such
  /// a mask yields the scores that it leaves.
  Value keepWhole(Region &region) {
    auto modified = ModifyOp::create(b, tile);
    Block *body =
        b.createBlock(&modified.getRegion(), {},
                      {b.getF32Type(), b.getI32Type(), b.getI32Type()},
                      SmallVector<Location>(3, b.getLoc()));
    values.map(region.getArguments(),
               body->getArguments().take_back(region.getNumArguments()));
    for (Operation &op : region.front().without_terminator()) {
      if (getAxes(&op))
        b.setInsertionPointToEnd(body);
      else
        b.setInsertionPoint(modified);
      b.clone(op, values);
    }
    b.setInsertionPointToEnd(body);
    Value result = values.lookupOrDefault(region.front().back().getOperand(0));
    if (result.getType().isInteger(1))
      result = arith::SelectOp::create(
          b, result, body->getArgument(0),
          buildFloat(b, b.getF32Type(), kMinusInfinity));
    fa::YieldOp::create(b, result);
    b.setInsertionPointAfter(modified);
    return modified;
  }

private:
  /// A bit for each axis along which a value varies.
  using Axes = unsigned;
  static constexpr Axes kBoth = 1U << kRowAxis | 1U << kColumnAxis;

  static unsigned getLevelAxis(Axes axes) {
    return axes == 1U << kRowAxis ? kColumnAxis : kRowAxis;
  }

  RankedTensorType getType(Axes axes, Type element) const {
    return tile::getFragmentType(
        axes == kBoth ? layout : layout.reduce(getLevelAxis(axes)), element);
  }

  void set(Value original, Value value, Axes axes) {
    values.map(original, value);
    variation[original] = axes;
  }

  Value get(Value original, Axes axes) {
    Value value = values.lookupOrDefault(original);
    RankedTensorType type = getType(axes, original.getType());
    if (value.getType() == type)
      return value;
    if (!variation.lookup(original))
      return tensor::SplatOp::create(b, value, type);
    if (auto iota = value.getDefiningOp<tile::IotaOp>())
      return tile::IotaOp::create(b, type, iota.getAxis());
    return tile::BroadcastOp::create(b, type, value,
                                     getLevelAxis(variation.lookup(original)));
  }

  Axes getAxes(Operation *op) const {
    Axes axes = 0;
    for (Value operand : op->getOperands())
      axes |= variation.lookup(operand);
    return axes;
  }

  void evaluate(Operation *op) {
    Axes axes = getAxes(op);
    if (!axes) {
      b.clone(*op, values);
      return;
    }
    auto getAll = [&](ValueRange operands) {
      return llvm::map_to_vector(operands,
                                 [&](Value v) { return get(v, axes); });
    };
    auto types = llvm::map_to_vector(
        op->getResultTypes(), [&](Type t) -> Type { return getType(axes, t); });
    auto read = dyn_cast<ReadOp>(op);
    Operation *copy = read ? tile::GatherOp::create(
                                 b, types.front(), read.getTensor(),
                                 getAll(read.getIndices()), read.getBroadcast())
                           : cloneAs(b, op, getAll(op->getOperands()), types);
    for (auto [original, value] :
         llvm::zip(op->getResults(), copy->getResults()))
      set(original, value, axes);
  }

  IRBuilder &b;
  Value tile;
  Layout layout;
  IRMapping values;
  DenseMap<Value, Axes> variation;
};
} // namespace

static Value lowerMask(IRBuilder &b, const Placement &, MaskOp op,
                       Operands<MaskOp> operands) {
  Value scores = only(operands.getScores());
  TileFunction function(b, scores);
  if (function.isLong(op.getRegion()))
    return function.keepWhole(op.getRegion());
  Value visible = function.evaluate(op.getRegion());
  return arith::SelectOp::create(
      b, visible, scores, buildFloat(b, scores.getType(), kMinusInfinity));
}

static Value lowerModify(IRBuilder &b, const Placement &, ModifyOp op,
                         Operands<ModifyOp> operands) {
  TileFunction function(b, only(operands.getTile()));
  return function.isLong(op.getRegion()) ? function.keepWhole(op.getRegion())
                                         : function.evaluate(op.getRegion());
}

static void lowerScatterAdd(IRBuilder &b, const Placement &, ScatterAddOp op,
                            Operands<ScatterAddOp> operands) {
  Value columns =
      TileFunction(b, only(operands.getInputs())).evaluate(op.getRegion());
  tile::ScatterAddOp::create(b, only(operands.getTerms()), columns,
                             op.getSums(), op.getCopy(), op.getDistinct());
}

void fa::populateFunctionPatterns(RewritePatternSet &patterns,
                                  const Placement &placement) {
  addLowering(patterns, placement, lowerMask);
  addLowering(patterns, placement, lowerModify);
  addLowering(patterns, placement, lowerScatterAdd);
}
