//===- Region.cpp - A mask or a score function at one place ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Region.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

Value to_linalg::toI32(IRBuilder &b, Value index) {
  return arith::IndexCastOp::create(b, b.getI32Type(), index);
}

static Value getIndex(IndexKind kind, const Place &place) {
  switch (kind) {
  case IndexKind::Row:
    return place.row;
  case IndexKind::QLength:
    return place.sequence.getQueryCount();
  case IndexKind::KvLength:
    return place.sequence.getKeyCount();
  case IndexKind::QOffset:
    return place.sequence.getQueryOffset();
  case IndexKind::KvOffset:
    return place.sequence.getKeyOffset();
  }
  llvm_unreachable("every kind is listed");
}

Value to_linalg::buildIfInside(LinalgBuilder &b, Value tensor,
                               ValueRange indices, bool broadcast,
                               Value otherwise,
                               function_ref<Value(ValueRange)> body) {
  SmallVector<Value> position;
  Int isInside = Int::constant(b, 1, 1);
  for (auto [dim, given] : llvm::enumerate(indices)) {
    Int size = b.size(tensor, dim), zero = b.index(0);
    Int index(b, arith::IndexCastOp::create(b, b.getIndexType(), given));
    if (broadcast)
      index = (size == b.index(1)).select(zero, index);
    isInside = isInside & (index >= zero);
    isInside = isInside & (index < size);
    position.push_back(index);
  }
  return buildIf(b, isInside, otherwise,
                 [&] { return SmallVector{body(position)}; })
      .getResult(0);
}

static Value buildRead(LinalgBuilder &b, ReadOp op) {
  return buildIfInside(
      b, op.getTensor(), op.getIndices(), op.getBroadcast(),
      arith::ConstantOp::create(b, b.getZeroAttr(op.getType())),
      [&](ValueRange position) { return b.extract(op.getTensor(), position); });
}

/// `copy` has f64 operands where `op` has those f32 ones that depend on the
/// score. Makes it compute in f64 if it can, and else rounds them.
static void settlePrecision(LinalgBuilder &b, Operation &op, Operation &copy) {
  if (llvm::equal(op.getOperandTypes(), copy.getOperandTypes()))
    return;
  bool widens = !isa<arith::BitcastOp>(op);
  for (auto [type, operand] :
       llvm::zip_equal(op.getOperandTypes(), copy.getOpOperands()))
    if (type.isF32())
      operand.set(widens ? b.widen(operand.get())
                         : b.narrow(operand.get(), type));
  for (Value result : copy.getResults())
    if (widens && result.getType().isF32())
      result.setType(b.getF64Type());
}

Value to_linalg::evaluate(LinalgBuilder &b, Region &region, const Place &place,
                          Value score, MutableArrayRef<Value> others) {
  IRMapping mapping;
  if (score)
    mapping.map(region.getArgument(0), score);
  Value position[] = {place.sequence.getBatch(), place.head,
                      place.sequence.getPosition(place.row), place.key};
  for (auto [argument, index] : llvm::zip_equal(
           region.getArguments().take_back(std::size(position)), position))
    mapping.map(argument, toI32(b, index));

  for (Operation &op : region.front().without_terminator()) {
    if (auto index = dyn_cast<IndexOp>(op)) {
      mapping.map(index.getResult(),
                  toI32(b, getIndex(index.getKind(), place)));
    } else if (auto mark = dyn_cast<VariableOp>(op)) {
      mapping.map(mark.getResult(), mapping.lookupOrDefault(mark.getValue()));
    } else if (auto read = dyn_cast<ReadOp>(op)) {
      auto copy = cast<ReadOp>(b.clone(op, mapping));
      mapping.map(read.getResult(), buildRead(b, copy));
      copy.erase();
    } else {
      Operation *copy = b.clone(op, mapping);
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(copy);
      settlePrecision(b, op, *copy);
    }
  }
  for (Value &other : others)
    other = mapping.lookupOrDefault(other);
  return mapping.lookupOrDefault(region.front().getTerminator()->getOperand(0));
}
