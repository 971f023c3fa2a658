//===- Functions.cpp - Masks and score functions on fragments -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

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

  void evaluate(Operation *op) {
    Axes axes = 0;
    for (Value operand : op->getOperands())
      axes |= variation.lookup(operand);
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
  Value visible = TileFunction(b, scores).evaluate(op.getRegion());
  return arith::SelectOp::create(
      b, visible, scores, buildFloat(b, scores.getType(), kMinusInfinity));
}

static Value lowerModify(IRBuilder &b, const Placement &, ModifyOp op,
                         Operands<ModifyOp> operands) {
  return TileFunction(b, only(operands.getTile())).evaluate(op.getRegion());
}

void fa::populateFunctionPatterns(RewritePatternSet &patterns,
                                  const Placement &placement) {
  addLowering(patterns, placement, lowerMask);
  addLowering(patterns, placement, lowerModify);
}
