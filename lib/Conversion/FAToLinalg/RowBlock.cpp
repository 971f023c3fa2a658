//===- RowBlock.cpp - Some query rows, and their weights ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowBlock.h"

#include "fa/Dialect/FA/Transforms/Dropout.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

/// The query rows whose scores exist at one time. They are the innermost loop
/// of the products, so that an element of K or V is widened once for them all,
/// and so that the products vectorize without reordering any sum.
constexpr int64_t kBlockRows = 32;

Int to_linalg::countSequences(LinalgBuilder &b, AttentionOpInterface op) {
  return op.getQOffsets() ? b.size(op.getQOffsets(), 0) - b.index(1)
                          : b.size(op.getQuery(), kBatchDim);
}

Int to_linalg::countHeads(LinalgBuilder &b, Value tensor) {
  return b.size(tensor, getDims("q", tensor).head);
}

ValueRange to_linalg::forEachRowBlock(
    LinalgBuilder &b, AttentionOpInterface op, Sequence &sequence, Value head,
    ValueRange state,
    function_ref<SmallVector<Value>(const RowBlock &, ValueRange)> buildBody) {
  Value heads = countHeads(b, op.getQuery());
  Value group =
      b.createOrFold<arith::DivUIOp>(heads, countHeads(b, op.getKey()));
  Value keyHead = b.createOrFold<arith::DivUIOp>(head, group);
  Int rows = sequence.getRowCount();
  return b.loop(rows, kBlockRows, state, [&](Int first, ValueRange current) {
    Int count = (rows - first).min(b.index(kBlockRows));
    return buildBody({b, op, sequence, head, keyHead, first, count}, current);
  });
}

Value to_linalg::getOfHead(LinalgBuilder &b, Value operand, Value head,
                           double otherwise) {
  if (!operand)
    return b.real(otherwise);
  if (auto type = dyn_cast<RankedTensorType>(operand.getType()))
    operand = b.extract(operand, ValueRange(head).take_front(type.getRank()));
  return b.widen(operand);
}

static Value multiplyAdd(IRBuilder &b, Value lhs, Value rhs, Value sum) {
  return arith::AddFOp::create(b, sum, arith::MulFOp::create(b, lhs, rhs));
}

Value to_linalg::addWeighted(LinalgBuilder &b, Value sum, Value weight,
                             Value element) {
  return multiplyAdd(b, zeroWhere(b, weight, 0, b.widen(element)), weight, sum);
}

static OpFoldResult getDepth(Builder &b, Value tensor) {
  return b.getIndexAttr(cast<ShapedType>(tensor.getType()).getShape().back());
}

Value RowBlock::multiply(Value rows, Value keys) const {
  Value wide = b.generic("rd", {{slice("q", rows).read(), "rd"}},
                         {b.empty({getDepth(b, rows), count}), "dr"},
                         [&](auto x) { return b.widen(x[0]); });
  OpFoldResult length = getAsOpFoldResult(sequence.getKeyCount());
  return b.generic("jdr", {{readKeys(keys), "jd"}, {wide, "dr"}},
                   {b.filled({length, count}, 0), "jr"}, [&](auto x) {
                     return multiplyAdd(b, b.widen(x[0]), x[1], x[2]);
                   });
}

Value RowBlock::weigh(Value weights, Value keys) const {
  Value zeros = b.filled({getDepth(b, keys), count}, 0);
  return b.generic("jdr", {{readKeys(keys), "jd"}, {weights, "jr"}},
                   {zeros, "dr"},
                   [&](auto x) { return addWeighted(b, x[2], x[1], x[0]); });
}

Value RowBlock::getScale() const {
  Value scale = getOfHead(b, op.getScale(), head, 1 / std::sqrt(op.getDepth()));
  scale = b.createOrFold<arith::MulFOp>(scale,
                                        getOfHead(b, op.getQScale(), head, 1));
  return b.createOrFold<arith::MulFOp>(
      scale, getOfHead(b, op.getKScale(), keyHead, 1));
}

Place RowBlock::getPlace() const {
  Int key(b, linalg::IndexOp::create(b, 0));
  Int row = Int(b, linalg::IndexOp::create(b, 1)) + first;
  return {sequence, {b, head}, row, key};
}

Weights RowBlock::getWeights(Value dots) const {
  Value scale = getScale();
  Value scores = b.generic("jr", {}, {dots, "jr"}, [&](auto x) {
    Place place = getPlace();
    Value score = arith::MulFOp::create(b, x[0], scale);
    if (!op.getScore().empty())
      score = b.widen(evaluate(b, op.getScore(), place, score));
    auto keepIf = [&](Int visible) {
      score = visible.select(score, b.real(-kInfinity));
    };
    if (!op.getMask().empty())
      keepIf({b, evaluate(b, op.getMask(), place)});
    if (op.getQLengths())
      keepIf(place.row < sequence.getQueryCount());
    return score;
  });

  Value sink = getOfHead(b, op.getSinks(), head, -kInfinity);
  Value least = b.createOrFold<arith::MaximumFOp>(sink, b.real(kLowest));
  Value max = b.generic(
      "jr", {{scores, "jr"}}, {b.filled({count}, least), "r"},
      [&](auto x) { return arith::MaximumFOp::create(b, x[0], x[1]); });
  Value weights = b.generic("jr", {{max, "r"}}, {scores, "jr"}, [&](auto x) {
    return math::ExpOp::create(b, arith::SubFOp::create(b, x[1], x[0]));
  });
  Value sum =
      b.generic("r", {{max, "r"}}, {b.empty({count}), "r"}, [&](auto x) {
        return math::ExpOp::create(b, arith::SubFOp::create(b, sink, x[0]));
      });
  sum = b.generic("jr", {{weights, "jr"}}, {sum, "r"},
                  [&](auto x) { return arith::AddFOp::create(b, x[0], x[1]); });
  return {weights, max, sum};
}

Value RowBlock::dropOut(Value pairs) const {
  if (!op.getDropout())
    return pairs;
  Dropout dropout(b, op.getDropout(), b.extract(op.getSeed(), {}),
                  toI32(b, sequence.getBatch()));
  Value gain = Dropout::buildGain(b, b.widen(op.getDropout()));
  Value result = b.empty({getAsOpFoldResult(sequence.getKeyCount()), count});
  return b.generic("jr", {{pairs, "jr"}}, {result, "jr"}, [&](auto x) {
    Place place = getPlace();
    Value inHead = toI32(b, head), row = toI32(b, place.row);
    Value key = toI32(b, place.key);
    return dropout.apply(arith::MulFOp::create(b, x[0], gain), inHead, row,
                         key);
  });
}
