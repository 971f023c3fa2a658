//===- TileTensorMemoryOps.cpp - Ops on tensor memory ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/Tile/IR/Tile.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

constexpr int64_t kCellBytes = 4;

static LogicalResult verifyCells(Operation *op, SlabType slab, int64_t end) {
  if (end <= slab.getColumns())
    return success();
  return op->emitOpError("needs ")
         << end << " columns of tensor memory, but its slab has "
         << slab.getColumns();
}

static LogicalResult verifyAccess(Operation *op, RankedTensorType fragment,
                                  SlabType slab, uint64_t cell) {
  const Layout &layout = getLayout(fragment);
  int64_t bytes = getBytes(fragment.getElementType());
  if (!holdsRuns(fragment) || !fragment.getElementType().isFloat() ||
      layout.registers.getCount() * bytes % kCellBytes != 0 ||
      llvm::any_of(layout.lanes, [](Digit d) { return d.step[kColumnAxis]; }))
    return op->emitOpError("expects each lane of a warp to hold the same "
                           "columns of floats, which fill whole cells");
  return verifyCells(op, slab,
                     static_cast<int64_t>(cell) +
                         fragment.getDimSize(kColumnAxis) * bytes / kCellBytes);
}

LogicalResult ReadSlabOp::verify() {
  return verifyAccess(*this, getType(), getSlab().getType(), getCell());
}

LogicalResult WriteSlabOp::verify() {
  return verifyAccess(*this, getFragment().getType(), getSlab().getType(),
                      getCell());
}

int64_t MultiplyOp::getDepth() {
  BufferType rhs = getRhs().getType();
  return getTransposed() ? rhs.getColumns()
                         : rhs.getRows() / static_cast<int64_t>(getSlices());
}

LogicalResult MultiplyOp::verify() {
  BufferType rhs = getRhs().getType();
  int64_t columns = getProduct().getDimSize(kColumnAxis);
  auto slices = static_cast<int64_t>(getSlices()),
       bands = static_cast<int64_t>(getBands());
  bool fits = getTransposed() ? slices * columns == rhs.getRows()
                              : bands * columns <= rhs.getColumns();
  int64_t rows = getProduct().getDimSize(kRowAxis) / (slices * bands);
  auto lhs = dyn_cast<BufferType>(getLhs().getType());
  if (getTransposedLhs())
    fits &=
        lhs && lhs.getWholeTile() == rhs.getTile().clone({getDepth(), rows});
  else if (lhs)
    fits &= lhs.getTile() == rhs.getTile().clone({rows, getDepth()});
  else
    fits &= getDepth() * rhs.getElementBytes() <=
            cast<SlabType>(getLhs().getType()).getColumns() * kCellBytes;
  if (!fits || !getProduct().getElementType().isF32())
    return emitOpError("has types that do not form a product");
  return verifyAccess(*this, getProduct(), getSlab().getType(), 0);
}

LogicalResult HandoverOp::verify() {
  return verifyCells(*this, getMemory().getType(),
                     static_cast<int64_t>(getCell()) + getType().getColumns());
}

static LogicalResult verifyHandover(Operation *op, Value handover) {
  if (handover.getDefiningOp<HandoverOp>())
    return success();
  return op->emitOpError(
      "expects its handover to come from 'fa_tile.handover'");
}

LogicalResult ClaimOp::verify() { return verifyHandover(*this, getHandover()); }
LogicalResult HandOp::verify() { return verifyHandover(*this, getHandover()); }
LogicalResult ReceiveOp::verify() {
  return verifyHandover(*this, getHandover());
}
