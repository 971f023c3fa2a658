//===- TensorMemory.cpp - Slabs and handovers -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cursors.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

//===----------------------------------------------------------------------===//
// Slabs
//===----------------------------------------------------------------------===//

static Value lowerReserve(IRBuilder &b, const Thread &thread, ReserveOp op,
                          Operands<ReserveOp>) {
  const TensorMemory &memory = *thread.tensorMemory;
  Int address = Int(b, thread.sharedBase) + thread.bufferOffsets.at(op);
  thread.buildForWarp(
      b, 0, [&] { memory.reserve(b, address, op.getType().getColumns()); });
  memory.beforeBarrier(b);
  gpu::BarrierOp::create(b);
  memory.afterBarrier(b);
  return thread.emitter.uniform(
      b, thread.emitter.load(b, Space::Shared, address, b.getI32Type()));
}

static void lowerFree(IRBuilder &b, const Thread &thread, FreeOp op,
                      Operands<FreeOp> operands) {
  thread.buildForWarp(b, 0, [&] {
    thread.tensorMemory->free(b, only(operands.getSlab()),
                              op.getSlab().getType().getColumns());
  });
}

/// Builds the slab that starts with this warp's columns of `fragment`.
template <typename Op>
static Value getColumns(IRBuilder &b, const Thread &thread, Op op,
                        Operands<Op> operands, RankedTensorType fragment) {
  Int column = locate(getLayout(fragment).warps, {b, thread.warp}, kColumnAxis);
  return column / (4 / getBytes(fragment.getElementType())) + op.getCell() +
         only(operands.getSlab());
}

static Value lowerReadSlab(IRBuilder &b, const Thread &thread, ReadSlabOp op,
                           Operands<ReadSlabOp> operands) {
  return thread.tensorMemory->load(
      b, getColumns(b, thread, op, operands, op.getType()), thread.warp,
      getRegistersType(op.getType()));
}

static void lowerWriteSlab(IRBuilder &b, const Thread &thread, WriteSlabOp op,
                           Operands<WriteSlabOp> operands) {
  thread.tensorMemory->store(
      b, getColumns(b, thread, op, operands, op.getFragment().getType()),
      thread.warp, only(operands.getFragment()));
}

static LogicalResult lowerMultiply(IRBuilder &b, const Thread &thread,
                                   MultiplyOp op,
                                   Operands<MultiplyOp> operands) {
  SmallVector<Value> values = llvm::map_to_vector(operands.getOperands(), only);
  int64_t groups = llvm::divideCeilSigned(
      getLayout(op.getProduct()).warps.getCount(), thread.groupWarps);
  return thread.tensorMemory->multiply(b, op, MultiplyOp::Adaptor(values, op),
                                       Int(b, thread.warp) % groups);
}

//===----------------------------------------------------------------------===//
// Handovers
//===----------------------------------------------------------------------===//

/// A handover is the thread's cursors, and the slab that all its slabs make up.
static Replacement lowerHandover(IRBuilder &b, const Thread &thread,
                                 HandoverOp op, Operands<HandoverOp> operands) {
  SmallVector<int64_t> arrivals(op.getType().getSlabs(),
                                static_cast<int64_t>(op.getSenders()));
  thread.initBarriers(b, op, /*warpNumber=*/0, arrivals);
  return {{Cursor::allocate(b, op),
           Int(b, only(operands.getMemory())) + op.getCell()}};
}

namespace {
/// The slab of a handover that one of the thread's cursors is at.
class Slot {
public:
  template <typename Op>
  Slot(IRBuilder &b, const Thread &thread, Op op, Operands<Op> operands,
       Cursor::Kind kind)
      : cursor(b, operands.getHandover().front(), kind), thread(thread),
        handover(op.getHandover().template getDefiningOp<HandoverOp>()),
        type(handover.getType()), memory(operands.getHandover().back()),
        count(cursor.get()), index(count) {
    Int group =
        Int(b, thread.warp) / (kind == Cursor::Sent ? handover.getSenders()
                                                    : handover.getReceivers());
    if (op.getInTurn())
      group = std::exchange(count, count / type.getGroups());
    index =
        group % type.getGroups() * type.getSlots() + count % type.getSlots();
  }

  Int getSlab() const { return index * type.getSlab().getColumns() + memory; }
  Int getBarrier() const {
    return index * CopyEngine::kBarrierBytes + thread.sharedBase +
           thread.barrierOffsets.at(handover);
  }
  /// The parity of the number of times that the group's ring has gone round.
  Int getParity() const { return count / type.getSlots() % 2; }

  const Cursor cursor;

private:
  const Thread &thread;
  HandoverOp handover;
  HandoverType type;
  Value memory;
  Int count, index;
};
} // namespace

static Value lowerClaim(IRBuilder &b, const Thread &thread, ClaimOp op,
                        Operands<ClaimOp> operands) {
  return Slot(b, thread, op, operands, Cursor::Sent).getSlab();
}

static void lowerHand(IRBuilder &b, const Thread &thread, HandOp op,
                      Operands<HandOp> operands) {
  Slot slot(b, thread, op, operands, Cursor::Sent);
  if (op.getAfterProducts()) {
    thread.tensorMemory->arriveAfterProducts(b, slot.getBarrier());
  } else {
    thread.tensorMemory->beforeBarrier(b);
    // One lane arrives for all.
    thread.emitter.syncWarp(b);
    thread.engine->arrive(b, slot.getBarrier(), 1);
  }
  slot.cursor.advance();
}

static Value lowerReceive(IRBuilder &b, const Thread &thread, ReceiveOp op,
                          Operands<ReceiveOp> operands) {
  Slot slot(b, thread, op, operands, Cursor::Received);
  Int barrier = slot.getBarrier();
  thread.engine->waitForPhase(b, barrier, slot.getParity());
  thread.tensorMemory->afterBarrier(b);
  slot.cursor.advance();
  return slot.getSlab();
}

void fa::populateTensorMemoryPatterns(RewritePatternSet &patterns,
                                      const Thread &thread) {
  addLowering(patterns, thread, lowerReserve);
  addLowering(patterns, thread, lowerFree);
  addLowering(patterns, thread, lowerReadSlab);
  addLowering(patterns, thread, lowerWriteSlab);
  addLowering(patterns, thread, lowerMultiply);
  addLowering(patterns, thread, lowerHandover);
  addLowering(patterns, thread, lowerClaim);
  addLowering(patterns, thread, lowerHand);
  addLowering(patterns, thread, lowerReceive);
}
