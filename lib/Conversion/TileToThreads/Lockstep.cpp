//===- Lockstep.cpp - Channels that all warps fill ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Without a copy engine a slot has no barriers of its own. All warps copy a
// share of each tile, and they meet before they read a slot and before they
// overwrite one. One meeting serves all the channels that need it at that
// point.
//
// With turns, the second of two groups comes to each meeting early, where the
// turn is passed, and so runs half a trip behind. The first group then makes
// all the copies, since only its own have a whole trip in which to land.

#include "Cursors.h"
#include "Rows.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

template <typename... Ops>
static bool contains(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return isa<Ops...>(inner) ? WalkResult::interrupt()
                                  : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Returns whether a `Meeting` surely comes before `op`, with none of `Ops`
/// between.
template <typename Meeting, typename... Ops>
static bool follows(Operation *op) {
  while (true) {
    if (Operation *previous = op->getPrevNode()) {
      if (isa<Meeting>(previous))
        return true;
      if (contains<Ops...>(previous))
        return false;
      op = previous;
    } else if (isa<scf::IfOp>(op->getParentOp())) {
      op = op->getParentOp();
    } else {
      return false;
    }
  }
}

/// Returns whether a turn is surely passed before `op`, as it is in all trips
/// of a key loop but the peeled first.
static bool followsTurn(Operation *op) {
  for (; !isa<gpu::GPUFuncOp>(op); op = op->getParentOp())
    for (Operation *previous = op; (previous = previous->getPrevNode());)
      if (auto turn = dyn_cast<TurnOp>(previous);
          turn && turn.getAction() == TurnAction::Pass)
        return true;
  return false;
}

/// Builds the address of the slot that a cursor is at, and advances that.
template <typename Op>
static Int takeSlot(IRBuilder &b, const Thread &thread, Op op,
                    Operands<Op> operands, Cursor::Kind kind) {
  ChannelType type = op.getChannel().getType();
  Cursor cursor(b, only(operands.getChannel()), kind);
  cursor.advance();
  return cursor.get() % type.getSlots() * type.getBuffer().getBytes() +
         thread.sharedBase +
         thread.bufferOffsets.at(op.getChannel().getDefiningOp());
}

static Value lowerChannel(IRBuilder &b, const Thread &, ChannelOp op,
                          Operands<ChannelOp>) {
  return Cursor::allocate(b, op);
}

static void lowerAcquire(IRBuilder &b, const Thread &thread, AcquireOp op,
                         Operands<AcquireOp>) {
  if (!follows<WaitOp, ReleaseOp>(op) && !follows<AcquireOp, ReleaseOp>(op))
    thread.copies->meet(b, /*afterCopies=*/false);
}

namespace {
/// A thread's share of a copy that passes through registers. A few threads
/// share each row.
class HeldCopy {
public:
  /// Builds the loads of the tile that starts at `firstRow`.
  HeldCopy(IRBuilder &b, const Thread &thread, CommitOp op, Int firstRow,
           int64_t warps)
      : b(b), thread(thread), type(op.getChannel().getType().getBuffer()) {
    constexpr int64_t kChunk = SwizzledLayout::kChunkBytes, kLineChunks = 8;
    GlobalRows rows(b, thread, op.getSequence(), firstRow, type.getRows());
    int64_t threads = warps * thread.lanes,
            rowBytes = type.getColumns() * type.getElementBytes(),
            sharers =
                std::gcd(std::gcd(rowBytes / kChunk, kLineChunks), threads);
    isEven = type.getRows() * sharers % threads == 0;
    Int id = Int(b, thread.warp) * thread.lanes + thread.lane;
    auto words = VectorType::get(kChunk / 4, b.getI32Type());
    for (int64_t first = 0; first < type.getRows();
         first += threads / sharers) {
      Int row = id / sharers + first, source = rows.getAddress(row);
      for (int64_t start = 0; start < rowBytes; start += sharers * kChunk) {
        Int byte = id % sharers * kChunk + start, from = byte;
        if (type.getColumns() > rows.getColumns())
          from = byte.min(rows.getColumns() * type.getElementBytes() - kChunk);
        chunks.push_back({row, byte,
                          thread.emitter.load(b, Space::Global,
                                              source + from.widen(), words)});
      }
    }
  }

  void store(Int buffer) const {
    for (const Chunk &chunk : chunks)
      buildIf(b, isEven ? Int::constant(b, 1, 1) : chunk.row < type.getRows(),
              [&] {
                thread.emitter.store(
                    b, Space::Shared,
                    buffer + type.getLayout().getOffset(chunk.row, chunk.byte),
                    chunk.words);
              });
  }

private:
  struct Chunk {
    Int row, byte;
    Value words;
  };

  IRBuilder &b;
  const Thread &thread;
  BufferType type;
  bool isEven;
  SmallVector<Chunk> chunks;
};
} // namespace

/// A copy for a later trip of the key loop is in a branch that asks whether
/// there is one. Its loads run either way, and have this trip in which to
/// arrive.
static void copyThroughRegisters(IRBuilder &b, const Thread &thread,
                                 CommitOp op, Operands<CommitOp> operands,
                                 int64_t warps) {
  auto branch = dyn_cast<scf::IfOp>(op->getParentOp());
  bool isAhead = branch && isa<scf::ForOp>(branch->getParentOp()) &&
                 op->getBlock() == branch.thenBlock() &&
                 !contains<WaitOp>(branch) &&
                 op.getChannel().getType().getSlots() > 1 &&
                 follows<WaitOp, ReleaseOp>(op) &&
                 llvm::none_of(op->getOperands(), [&](Value each) {
                   return each.getParentBlock() == op->getBlock();
                 });
  Int row(b, op.getRow());
  if (isAhead) {
    b.setInsertionPoint(branch);
    // Past the end of a list of tiles, the row could be any number.
    row = Int(b, branch.getCondition()).select(row, row.like(0));
  }
  HeldCopy copy(b, thread, op, row, warps);
  auto store = [&] {
    copy.store(takeSlot(b, thread, op, operands, Cursor::Sent));
  };
  if (!isAhead)
    return store();
  b.setInsertionPoint(branch->getBlock()->getTerminator());
  buildIf(b, branch.getCondition(), store);
}

/// A warp's lanes write consecutive bytes, so each reads the chunk that the
/// swizzle puts there.
static void copyDirectly(IRBuilder &b, const Thread &thread, CommitOp op,
                         Int buffer, int64_t warps) {
  BufferType type = op.getChannel().getType().getBuffer();
  int64_t laneBytes = thread.copies->getLaneBytes(), pitch = type.getSwizzle(),
          warpRows = thread.lanes * laneBytes / pitch,
          runs = type.getRows() / warpRows;
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(), type.getRows());
  // There are registers for only a few rows' offsets throughout the key loop.
  constexpr int64_t kHoistedRuns = 4;
  Int lane(b, thread.lane);
  if (runs > kHoistedRuns * warps)
    lane = Int(b, thread.emitter.pin(b, lane)) % thread.lanes;
  Int offset = lane * laneBytes;

  auto copyRun = [&](Int run, Int firstPanel, int64_t panelStep) {
    Int row = run * warpRows + offset / pitch, source = rows.getAddress(row);
    Int byte = type.getLayout().getOffset(row, offset % pitch) - row * pitch;
    for (int64_t first = 0; first < type.getPanels(); first += panelStep) {
      Int panel = firstPanel + first;
      Int column =
          (panel * pitch + byte)
              .min(rows.getColumns() * type.getElementBytes() - laneBytes);
      thread.copies->copy(b, source + column.widen(),
                          buffer + panel * type.getLayout().getPanelStride() +
                              run * (warpRows * pitch));
    }
  };
  // Warps share out the rows first, since a row's address is what costs.
  Int warp = Int(b, thread.warp) % warps;
  if (int64_t ways = warps / runs;
      warps % runs == 0 && type.getPanels() % ways == 0)
    return copyRun(warp % runs, warp / runs, ways);
  for (int64_t first = 0; first < runs; first += warps)
    buildIf(b, warp + first < runs,
            [&] { copyRun(warp + first, warp.like(0), 1); });
}

/// Starts this warp's share of a copy. Past the sequence's end it copies the
/// last row again, and past the depth the last bytes.
static void lowerCommit(IRBuilder &b, const Thread &thread, CommitOp op,
                        Operands<CommitOp> operands) {
  auto readers = static_cast<int64_t>(
      op.getChannel().getDefiningOp<ChannelOp>().getReaders());
  if (!thread.copies->getLaneBytes())
    return copyThroughRegisters(b, thread, op, operands, readers);
  Int buffer = takeSlot(b, thread, op, operands, Cursor::Sent);
  if (!contains<TurnOp>(op->getParentOfType<gpu::GPUFuncOp>()))
    return copyDirectly(b, thread, op, buffer, readers);
  buildIf(b, Int(b, thread.warp) < thread.groupWarps,
          [&] { copyDirectly(b, thread, op, buffer, thread.groupWarps); });
}

static Value lowerWait(IRBuilder &b, const Thread &thread, WaitOp op,
                       Operands<WaitOp> operands) {
  if (!follows<WaitOp, CommitOp, ReleaseOp>(op))
    buildIf(b,
            followsTurn(op) ? Int(b, thread.warp) < thread.groupWarps
                            : Int::constant(b, 1, 1),
            [&] { thread.copies->meet(b, /*afterCopies=*/true); });
  return takeSlot(b, thread, op, operands, Cursor::Received);
}

static void lowerTurn(IRBuilder &b, const Thread &thread, TurnOp op,
                      Operands<TurnOp>) {
  if (op.getAction() == TurnAction::Pass)
    buildIf(b, Int(b, thread.warp) >= thread.groupWarps,
            [&] { thread.copies->meet(b, /*afterCopies=*/false); });
}

/// The next meeting says it.
static void lowerRelease(IRBuilder &, const Thread &, ReleaseOp,
                         Operands<ReleaseOp>) {}

static void lowerSync(IRBuilder &b, const Thread &thread, SyncOp,
                      Operands<SyncOp>) {
  thread.copies->meet(b, /*afterCopies=*/false);
}

void fa::populateLockstepPatterns(RewritePatternSet &patterns,
                                  const Thread &thread) {
  addLowering(patterns, thread, lowerChannel);
  addLowering(patterns, thread, lowerAcquire);
  addLowering(patterns, thread, lowerCommit);
  addLowering(patterns, thread, lowerWait);
  addLowering(patterns, thread, lowerTurn);
  addLowering(patterns, thread, lowerRelease);
  addLowering(patterns, thread, lowerSync);
}
