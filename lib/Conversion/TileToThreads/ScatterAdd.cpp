//===- ScatterAdd.cpp - Sums at computed addresses ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each sum in memory belongs to one thread, which alone reads and writes it. So
// there are no atomics and no fences, and the order of the additions is fixed.

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
/// One row of sums. A negative column stands for no term.
class Sums {
public:
  Sums(IRBuilder &b, const Thread &thread, Value tensor, Int row)
      : b(b), thread(thread),
        address(buildFormula(b, HostTensor(tensor).getAddress(), 64)) {
    address = address + HostTensor(tensor).buildOffset(b, 0, row);
  }

  /// For columns that no other register of the block has. Several loads wait
  /// together.
  void addOwn(ValueRange terms, ValueRange columns) const {
    constexpr size_t kAtOnce = 16;
    SmallVector<Value> olds;
    for (Value column : columns.take_front(kAtOnce))
      olds.push_back(load({b, column}));
    for (auto [old, term, column] : llvm::zip(olds, terms, columns))
      store({b, column}, arith::AddFOp::create(b, old, term));
    if (terms.size() > kAtOnce)
      addOwn(terms.drop_front(kAtOnce), columns.drop_front(kAtOnce));
  }

  /// For any columns. Registers cannot be indexed, so each trip takes the first
  /// and moves the others up.
  void addAny(ValueRange terms, ValueRange columns) const {
    SmallVector<Value> pairs;
    for (auto [term, column] : llvm::zip(terms, columns))
      pairs.append({term, column});
    Int count = Int::constant(b, std::ssize(terms));
    buildFor(b, count.like(0), count, pairs, [&](Int, ValueRange rest) {
      addAcrossLanes(rest[0], {b, rest[1]});
      SmallVector<Value> next(rest.drop_front(2));
      next.append({rest[0], rest[1]});
      return next;
    });
  }

private:
  Int getAddress(Int column) const {
    return address + column.widen() * sizeof(float);
  }

  Value load(Int column) const {
    auto read = [&]() -> SmallVector<Value> {
      return {thread.emitter.load(b, Space::Global, getAddress(column),
                                  b.getF32Type())};
    };
    return buildIf(b, column >= 0, buildFloat(b, b.getF32Type(), 0), read)
        .getResult(0);
  }

  void store(Int column, Value sum) const {
    buildIf(b, column >= 0, [&] {
      thread.emitter.store(b, Space::Global, getAddress(column), sum);
    });
  }

  /// A column belongs to the lane of its low bits. Each lane takes the first of
  /// its own that any lane has, with all the terms for it. Returns `column` if
  /// it has yet to be taken.
  Value serve(Value term, Int column) const {
    Int none = column.like(-1), taken = none;
    Value sum = buildFloat(b, b.getF32Type(), 0);
    // This keeps the sign, so that no lane has a negative column.
    int64_t ownerBits = INT32_MIN | (thread.lanes - 1);
    for (int64_t lane : llvm::seq(thread.lanes)) {
      Int other = readLane(b, thread, column, column.like(lane));
      Int isOwn = (other & ownerBits) == thread.lane;
      taken = (isOwn & (taken < 0)).select(other, taken);
      Value more = arith::AddFOp::create(
          b, sum, readLane(b, thread, {b, term}, column.like(lane)));
      sum = (isOwn & (taken == other)).select(more, sum);
    }
    store(taken, arith::AddFOp::create(b, load(taken), sum));
    Int served = readLane(b, thread, taken, column & (thread.lanes - 1));
    return (served == column).select(none, column);
  }

  /// One round nearly always does.
  void addAcrossLanes(Value term, Int column) const {
    auto isAnyLeft = [&](Value left) {
      return thread.emitter.any(b, Int(b, left) >= 0);
    };
    auto round = [&](Value left) -> SmallVector<Value> {
      auto take = [&] { return SmallVector{serve(term, {b, left})}; };
      return buildIf(b, isAnyLeft(left), left, take).getResults();
    };
    Value left = round(column).front();
    buildIf(b, isAnyLeft(left), [&] {
      buildFor(b, column.like(1), column.like(thread.lanes), left,
               [&](Int, ValueRange sofar) { return round(sofar.front()); });
    });
  }

  IRBuilder &b;
  const Thread &thread;
  Int address;
};
} // namespace

static void lowerScatterAdd(IRBuilder &b, const Thread &thread,
                            tile::ScatterAddOp op,
                            Operands<tile::ScatterAddOp> operands) {
  ValueRange terms =
      vector::ToElementsOp::create(b, only(operands.getTerms())).getResults();
  SmallVector<Value> columns =
      vector::ToElementsOp::create(b, only(operands.getColumns())).getResults();
  Int isHolder =
      thread.isFirstHolder(b, tile::getLayout(op.getTerms().getType()));
  for (auto [term, column] : llvm::zip(terms, columns)) {
    Int counts =
        isHolder & Value(compare(b, arith::CmpFPredicate::UNE, term, 0));
    column = counts.select(column, Int::constant(b, -1));
  }

  Int copy(b, only(operands.getCopy()));
  auto branch = scf::IfOp::create(b, only(operands.getDistinct()),
                                  /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  Sums(b, thread, op.getSums(), copy).addOwn(terms, columns);
  b.setInsertionPoint(branch.elseYield());
  Sums(b, thread, op.getSums(), copy + thread.warp).addAny(terms, columns);
}

void fa::populateScatterAddPatterns(RewritePatternSet &patterns,
                                    const Thread &thread) {
  addLowering(patterns, thread, lowerScatterAdd);
}
