//===- Merge.cpp - The one merge of partial results -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Merge.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

constexpr auto kApproximate = arith::FastMathFlags::afn;

Value Merger::spread(Value rows, Value like) const {
  return rows.getType() == like.getType() ? rows : spreadRows(rows, like);
}

Value Merger::invert(Value sum) const {
  Value one = buildFloat(b, sum.getType(), 1);
  return zeroWhere(b, sum, 0, arith::DivFOp::create(b, one, sum, kApproximate));
}

Value Merger::getLse(Value max, Value sum) const {
  Value log2Sum = math::Log2Op::create(b, sum, kApproximate);
  return math::FmaOp::create(
      b, log2Sum, buildFloat(b, sum.getType(), std::numbers::ln2), max);
}

Value Merger::add(ArrayRef<Part> parts, Value Part::*member,
                  ArrayRef<Value> weights) const {
  Value total;
  for (auto [part, weight] : llvm::zip_equal(parts, weights)) {
    Value term = part.*member;
    // A sink has weight and no value.
    if (total && matchPattern(term, m_AnyZeroFloat()))
      continue;
    Value factor = spread(weight, term);
    total = total ? Value(math::FmaOp::create(b, term, factor, total))
                  : Value(arith::MulFOp::create(b, term, factor));
  }
  return total;
}

Merger::Weights Merger::weigh(ArrayRef<Part> parts) const {
  Weights weights = {parts.front().max};
  for (const Part &part : parts.drop_front())
    weights.max = arith::MaxNumFOp::create(b, weights.max, part.max);
  Value shift = zeroWhere(b, weights.max, kMinusInfinity, weights.max);
  Value log2e = buildFloat(b, shift.getType(), std::numbers::log2e);
  for (const Part &part : parts) {
    Value below = arith::SubFOp::create(b, part.max, shift);
    weights.ofParts.push_back(math::Exp2Op::create(
        b, arith::MulFOp::create(b, below, log2e), kApproximate));
  }
  weights.sum = add(parts, &Part::sum, weights.ofParts);
  return weights;
}

Part Merger::merge(ArrayRef<Part> parts) const {
  auto [max, sum, weights] = weigh(parts);
  return {add(parts, &Part::output, weights), max, sum};
}

Normalized Merger::normalize(const Part &part) const {
  Value lse = getLse(part.max, part.sum);
  return {add(part, &Part::output, invert(part.sum)), lse};
}

SmallVector<Value> Merger::getStats(const Part &part) const {
  return {part.max, getLse(buildFloat(b, part.max.getType(), 0), part.sum)};
}

/// Dividing the weights spares a pass over O.
Normalized Merger::mergeAndNormalize(ArrayRef<Part> parts) const {
  auto [max, sum, weights] = weigh(parts);
  Value inverse = invert(sum);
  for (Value &weight : weights)
    weight = arith::MulFOp::create(b, weight, inverse);
  return {add(parts, &Part::output, weights), getLse(max, sum)};
}
