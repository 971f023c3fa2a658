//===- Dot.cpp - Products with no matrix unit -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rows.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

/// All else about a view is found at its definition.
static Value lowerView(IRBuilder &, const Thread &, ViewOp op,
                       Operands<ViewOp>) {
  return op.getRow();
}

static GlobalRows getRows(IRBuilder &b, const Thread &thread, ViewOp view) {
  return {b, thread, view.getSequence(), view.getRow(),
          view.getType().getTile().getDimSize(kRowAxis)};
}

/// Builds the sum of `count` products of two vectors. Summing in short runs
/// keeps the rounding error low, and what adding those up loses is kept apart.
static Value
buildSum(IRBuilder &b, VectorType type, Int count,
         function_ref<std::pair<SmallVector<Value>, SmallVector<Value>>(Int)>
             getFactors) {
  constexpr int64_t kRun = 8;
  Value zeros = buildFloat(b, type, 0);
  auto addTerm = [&](Int k, ValueRange sum) -> SmallVector<Value> {
    auto [left, right] = getFactors(k);
    Value lhs = vector::FromElementsOp::create(b, type, left);
    Value rhs = vector::FromElementsOp::create(b, type, right);
    return {vector::FMAOp::create(b, lhs, rhs, sum.front())};
  };
  auto add = [&](Value lhs, Value rhs) -> Value {
    return arith::AddFOp::create(b, lhs, rhs);
  };
  auto subtract = [&](Value lhs, Value rhs) -> Value {
    return arith::SubFOp::create(b, lhs, rhs);
  };
  auto addRun = [&](Int run, ValueRange old) -> SmallVector<Value> {
    Int first = run * kRun;
    Value part = buildFor(b, first, count.min(first + kRun), zeros, addTerm)
                     .getResult(0);
    Value sum = add(old[0], part), added = subtract(sum, old[0]);
    Value lost =
        add(subtract(old[0], subtract(sum, added)), subtract(part, added));
    return {sum, add(old[1], lost)};
  };
  Int runs = (count + (kRun - 1)) / kRun;
  ValueRange sums =
      buildFor(b, count.like(0), runs, {zeros, zeros}, addRun).getResults();
  // Beside an infinity, what was lost is NaN.
  Value isFinite = compare(b, arith::CmpFPredicate::OLT,
                           math::AbsFOp::create(b, sums[1]), -kMinusInfinity);
  return arith::SelectOp::create(b, isFinite, add(sums[0], sums[1]), sums[0]);
}

/// Each register is the dot product of a row of each view.
static Value multiplyRows(IRBuilder &b, const Thread &thread, DotOp op) {
  const Layout &layout = getLayout(op.getType());
  GlobalRows lhs = getRows(b, thread, op.getLhs().getDefiningOp<ViewOp>());
  GlobalRows rhs = getRows(b, thread, op.getRhs().getDefiningOp<ViewOp>());
  auto [row, column] = thread.getOrigin(b, layout);
  SmallVector<std::pair<Int, Int>> addresses;
  for (int64_t index : llvm::seq(layout.registers.getCount())) {
    Point point = layout.registers.locate(index);
    addresses.push_back({lhs.getAddress(row + point[kRowAxis]),
                         rhs.getAddress(column + point[kColumnAxis])});
  }
  return buildSum(b, getElementsType(op.getType()), row.like(rhs.getColumns()),
                  [&](Int k) {
                    SmallVector<Value> left, right;
                    for (auto [first, second] : addresses) {
                      left.push_back(lhs.loadWide(first, k));
                      right.push_back(rhs.loadWide(second, k));
                    }
                    return std::pair(left, right);
                  });
}

/// The warp adds up the view's rows, each times a weight that one lane holds.
static Value weighRows(IRBuilder &b, const Thread &thread, DotOp op,
                       Value weights) {
  const Layout &layout = getLayout(op.getType());
  GlobalRows rhs = getRows(b, thread, op.getRhs().getDefiningOp<ViewOp>());
  Int column = thread.getOrigin(b, layout)[kColumnAxis];
  ValueRange held = vector::ToElementsOp::create(b, weights).getResults();
  Int count = rhs.getRemaining().min(std::ssize(held) * thread.lanes);
  return buildSum(b, getElementsType(op.getType()), count, [&](Int k) {
    Value own = held.front();
    for (int64_t index : llvm::seq<int64_t>(1, std::ssize(held)))
      own = (k / thread.lanes == index).select(held[index], own);
    Int lane = k % thread.lanes;
    Value weight = gpu::ShuffleOp::create(b, own, lane, k.like(thread.lanes),
                                          gpu::ShuffleMode::IDX)
                       .getShuffleResult();
    Int address = rhs.getAddress(k);
    SmallVector<Value> right;
    // A page that the mask hides may have been given away, and hold NaN.
    for (int64_t index : llvm::seq(layout.registers.getCount()))
      right.push_back(zeroWhere(
          b, weight, 0,
          rhs.loadWide(address,
                       column + layout.registers.locate(index)[kColumnAxis])));
    return std::pair(SmallVector<Value>(right.size(), weight), right);
  });
}

static Value lowerDot(IRBuilder &b, const Thread &thread, DotOp op,
                      Operands<DotOp> operands) {
  Value sum = op.getTransposed()
                  ? multiplyRows(b, thread, op)
                  : weighRows(b, thread, op, only(operands.getLhs()));
  if (!op.getAddend())
    return sum;
  return arith::AddFOp::create(b, only(operands.getAddend()), sum);
}

void fa::populateDotPatterns(RewritePatternSet &patterns,
                             const Thread &thread) {
  addLowering(patterns, thread, lowerView);
  addLowering(patterns, thread, lowerDot);
}
