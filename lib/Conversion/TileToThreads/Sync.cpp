//===- Sync.cpp - Channels and turns, for one thread ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cursors.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

//===----------------------------------------------------------------------===//
// Channels
//===----------------------------------------------------------------------===//

static ChannelOp getChannel(Value channel) {
  return channel.getDefiningOp<ChannelOp>();
}

namespace {
/// The slot of a channel that one of the thread's cursors is at.
class Slot {
public:
  template <typename Op>
  Slot(IRBuilder &b, const Thread &thread, Op op, Operands<Op> operands,
       Cursor::Kind kind)
      : b(b), thread(thread), channel(getChannel(op.getChannel())),
        cursor(b, only(operands.getChannel()), kind), count(cursor.get()),
        slots(channel.getType().getSlots()) {}

  void advance() { cursor.advance(); }

  /// Says that this warp has written its share.
  void finishWrite() {
    thread.engine->publishStores(b);
    // One lane arrives for all, and will release any source.
    thread.emitter.syncWarp(b);
    thread.engine->arrive(b, getFullBarrier(), 1);
    advance();
  }

  void acquire() const {
    Int barrier = getEmptyBarrier();
    thread.engine->waitForPhase(b, barrier, getParity() ^ 1);
  }

  /// The parity of the number of times that the ring has gone round.
  Int getParity() const { return count / slots % 2; }

  Int getBuffer() {
    return getAddress(thread.bufferOffsets.at(channel),
                      channel.getType().getBuffer().getBytes());
  }
  Int getFullBarrier() const {
    return getAddress(thread.barrierOffsets.at(channel),
                      CopyEngine::kBarrierBytes);
  }
  Int getEmptyBarrier() const {
    return getFullBarrier() + slots * CopyEngine::kBarrierBytes;
  }

private:
  Int getAddress(int64_t offset, int64_t stride) const {
    return count % slots * stride + thread.sharedBase + offset;
  }

  IRBuilder &b;
  const Thread &thread;
  ChannelOp channel;
  Cursor cursor;
  Int count;
  int64_t slots;
};
} // namespace

static Value lowerChannel(IRBuilder &b, const Thread &thread, ChannelOp op,
                          Operands<ChannelOp>) {
  int64_t slots = op.getType().getSlots();
  int64_t writers = std::max<int64_t>(
      1, thread.lanes * static_cast<int64_t>(op.getGatherers()) +
             static_cast<int64_t>(op.getConverters()));
  SmallVector<int64_t> arrivals(slots, writers);
  arrivals.append(slots, static_cast<int64_t>(op.getReaders()));
  thread.initBarriers(b, op, static_cast<int64_t>(op.getWriter()), arrivals);
  return thread.cursors.lookup(op);
}

/// Returns whether the commit after `op` waits for it, once it has found its
/// pages.
static bool isLeftToCommit(AcquireOp op) {
  auto commit = dyn_cast_if_present<CommitOp>(op ? op->getNextNode() : nullptr);
  return commit && commit.getChannel() == op.getChannel() &&
         getChannel(op.getChannel()).getGatherers();
}

static void lowerAcquire(IRBuilder &b, const Thread &thread, AcquireOp op,
                         Operands<AcquireOp> operands) {
  if (!isLeftToCommit(op))
    Slot(b, thread, op, operands, Cursor::Sent).acquire();
}

static void lowerCommit(IRBuilder &b, const Thread &thread, CommitOp op,
                        Operands<CommitOp> operands) {
  bool acquires =
      isLeftToCommit(dyn_cast_if_present<AcquireOp>(op->getPrevNode()));
  Slot slot(b, thread, op, operands, Cursor::Sent);
  Int buffer = slot.getBuffer(), barrier = slot.getFullBarrier();
  BufferType type = op.getChannel().getType().getBuffer();
  if (getChannel(op.getChannel()).getGatherers()) {
    auto acquire = [&] {
      if (acquires)
        slot.acquire();
    };
    copyRows(b, thread, op, {buffer, barrier, acquire});
  } else {
    buildIf(b, thread.emitter.electLane(b), [&] {
      thread.engine->copyIn(
          b, {op.getSequence().getDefiningOp<SequenceOp>(), op.getRow(), 0},
          buffer, type, type.getRows(), barrier);
    });
  }
  slot.advance();
}

static void lowerFill(IRBuilder &b, const Thread &thread, FillOp op,
                      Operands<FillOp> operands) {
  Slot slot(b, thread, op, operands, Cursor::Sent);
  convertBuffer(b, thread, op, {b, only(operands.getSource())},
                slot.getBuffer());
  slot.finishWrite();
}

static void lowerPut(IRBuilder &b, const Thread &thread, PutOp op,
                     Operands<PutOp> operands) {
  Slot slot(b, thread, op, operands, Cursor::Sent);
  writeSlot(b, thread, op, only(operands.getSource()), slot.getBuffer());
  slot.finishWrite();
}

static Value lowerWait(IRBuilder &b, const Thread &thread, WaitOp op,
                       Operands<WaitOp> operands) {
  Slot slot(b, thread, op, operands, Cursor::Received);
  Int barrier = slot.getFullBarrier();
  thread.engine->waitForPhase(b, barrier, slot.getParity());
  if (thread.hazards.needsFence(op))
    thread.engine->publishStores(b);
  slot.advance();
  return slot.getBuffer();
}

static void lowerRelease(IRBuilder &b, const Thread &thread, ReleaseOp op,
                         Operands<ReleaseOp> operands) {
  // One lane releases the slot for all, and that alone does not keep the engine
  // behind loads that are still in flight.
  if (thread.hazards.needsFence(op)) {
    thread.engine->publishStores(b);
    thread.emitter.syncWarp(b);
  }
  Slot slot(b, thread, op, operands, Cursor::Released);
  if (op.getAfterProducts())
    thread.tensorMemory->arriveAfterProducts(b, slot.getEmptyBarrier());
  else
    thread.engine->arrive(b, slot.getEmptyBarrier(), 1);
  slot.advance();
}

//===----------------------------------------------------------------------===//
// Turns
//===----------------------------------------------------------------------===//

/// Takes the last named barriers, since turns count up from the first.
static void lowerSync(IRBuilder &b, const Thread &thread, SyncOp op,
                      Operands<SyncOp>) {
  auto warps = static_cast<int64_t>(op.getWarps());
  int64_t barrier = warps < thread.groupWarps ? 14 : 15;
  if (thread.tensorMemory)
    thread.tensorMemory->beforeBarrier(b);
  thread.engine->arriveAtNamedBarrier(b, Int::constant(b, barrier),
                                      warps * thread.lanes, /*wait=*/true);
  if (thread.tensorMemory)
    thread.tensorMemory->afterBarrier(b);
}

/// Each group has a named barrier, at which it meets the group before it.
static void lowerTurn(IRBuilder &b, const Thread &thread, TurnOp op,
                      Operands<TurnOp>) {
  auto groups = static_cast<int64_t>(op.getGroups());
  auto warps = static_cast<int64_t>(op.getWarps());
  Int group = Int(b, thread.warp) / warps % groups;
  auto meet = [&](Int owner, bool wait) {
    thread.engine->arriveAtNamedBarrier(b, owner + 1, 2 * warps * thread.lanes,
                                        wait);
  };
  auto take = [&] { meet(group, /*wait=*/true); };
  auto pass = [&] { meet((group + 1) % groups, /*wait=*/false); };
  switch (op.getAction()) {
  case TurnAction::Open:
    return buildIf(b, group == groups - 1, pass);
  case TurnAction::Take:
    return take();
  case TurnAction::Pass:
    return pass();
  case TurnAction::Close:
    return buildIf(b, group == 0, take);
  }
}

void fa::populateSyncPatterns(RewritePatternSet &patterns,
                              const Thread &thread) {
  addLowering(patterns, thread, lowerChannel);
  addLowering(patterns, thread, lowerAcquire);
  addLowering(patterns, thread, lowerCommit);
  addLowering(patterns, thread, lowerFill);
  addLowering(patterns, thread, lowerPut);
  addLowering(patterns, thread, lowerWait);
  addLowering(patterns, thread, lowerRelease);
  addLowering(patterns, thread, lowerSync);
  addLowering(patterns, thread, lowerTurn);
}
