//===- Tanh.cpp - A short way through a softcap ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "RowMath.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

/// Adds the ops that make `value` of `argument` and of constants, each after
/// its operands.
static void collect(Value value, Value argument, SetVector<Operation *> &ops) {
  Operation *op = value.getDefiningOp();
  if (value == argument || !op || ops.contains(op) ||
      !op->hasTrait<OpTrait::Elementwise>())
    return;
  for (Value operand : op->getOperands())
    collect(operand, argument, ops);
  ops.insert(op);
}

/// Both branches give a near element the same bits. Each starts from the
/// argument, so that no other tile is held across the test.
static void branch(arith::SelectOp op) {
  Value size = op.getCondition().getDefiningOp<arith::CmpFOp>().getLhs();
  Value argument = size.getDefiningOp<math::AbsFOp>().getOperand();
  SetVector<Operation *> near, all;
  collect(op.getTrueValue(), argument, near);
  collect(op.getFalseValue(), argument, all);
  collect(op, argument, all);

  IRBuilder b(op.getLoc(), op);
  Value peaks = reduceRows(b, Combiner::Max, math::AbsFOp::create(b, argument),
                           /*inThread=*/true);
  // A hidden key may give NaN, which the maximum has in place of a far element.
  Value isFar = tile::AnyOp::create(
      b, compare(b, arith::CmpFPredicate::UGE, peaks, kNearTanh));
  auto repeat = [&](ArrayRef<Operation *> ops) -> SmallVector<Value> {
    IRMapping copies;
    for (Operation *each : ops)
      b.clone(*each, copies);
    return {copies.lookup(ops.back()->getResult(0))};
  };
  op->replaceAllUsesWith(buildIf(
      b, isFar, [&] { return repeat(all.getArrayRef()); },
      [&] { return repeat(near.getArrayRef()); }));
  for (Operation *each : llvm::reverse(all))
    if (each->use_empty())
      each->erase();
}

void fa::branchOnTanh(gpu::GPUFuncOp kernel) {
  SmallVector<arith::SelectOp> selects;
  kernel.walk([&](arith::SelectOp op) {
    if (op->removeAttr(kQuickTanhAttrName) &&
        isa<scf::ForOp>(op->getParentOp()) && tile::isFragment(op.getType()) &&
        llvm::all_of(tile::getLayout(op.getType()).getShape(),
                     [](int64_t size) { return size > 1; }))
      selects.push_back(op);
  });
  llvm::for_each(selects, branch);
}
