//===- Lockstep.cpp - Channels that all warps fill ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Without a copy engine a slot has no barriers of its own. All warps copy a
// share of each tile, and they meet before they read a slot and before they
// overwrite one, where `Hazards` says so.
//
// With turns, the second of two groups comes to each meeting early, where the
// turn is passed, and so runs half a trip behind. The first group then makes
// all the copies, since only its own have a whole trip in which to land.

#include "../Common/StandIns.h"
#include "Cursors.h"
#include "Rows.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

template <typename Op>
static bool contains(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return isa<Op>(inner) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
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

static Value lowerChannel(IRBuilder &, const Thread &thread, ChannelOp op,
                          Operands<ChannelOp>) {
  return thread.cursors.lookup(op);
}

static void lowerAcquire(IRBuilder &b, const Thread &thread, AcquireOp op,
                         Operands<AcquireOp>) {
  if (thread.hazards.needsMeeting(op))
    thread.copies->meet(b, /*inFlight=*/{});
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
  bool isAhead =
      branch && isa<scf::ForOp>(branch->getParentOp()) &&
      op->getBlock() == branch.thenBlock() &&
      op.getChannel().getType().getSlots() > 1 &&
      std::none_of(branch->getIterator(), branch->getBlock()->end(),
                   [](Operation &later) { return contains<WaitOp>(&later); }) &&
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

/// Returns how many warps fill `channel`.
static int64_t countCopiers(const Thread &thread, ChannelOp channel) {
  return contains<TurnOp>(channel->getParentOfType<gpu::GPUFuncOp>())
             ? thread.groupWarps
             : static_cast<int64_t>(channel.getReaders());
}

namespace {
/// How the warps share a copy that needs no registers. One instruction copies a
/// run of rows of one panel.
struct Shares {
  Shares(const Thread &thread, ChannelOp channel)
      : type(channel.getType().getBuffer()),
        warps(countCopiers(thread, channel)),
        warpRows(thread.lanes * thread.copies->getLaneBytes() /
                 type.getSwizzle()),
        runs(type.getRows() / warpRows) {}

  /// Returns how many warps share the panels of a run, or 0 if each has whole
  /// runs. They share out the rows first, since a row's address is what costs.
  int64_t getWays() const {
    return warps % runs == 0 && type.getPanels() % (warps / runs) == 0
               ? warps / runs
               : 0;
  }
  /// Returns the instructions that each warp issues at least.
  int64_t countCopies() const {
    return getWays() ? type.getPanels() / getWays()
                     : runs / warps * type.getPanels();
  }

  BufferType type;
  int64_t warps, warpRows, runs;
};
} // namespace

/// A warp's lanes write consecutive bytes, so each reads the chunk that the
/// swizzle puts there.
static void copyDirectly(IRBuilder &b, const Thread &thread, CommitOp op,
                         Int buffer, const Shares &shares) {
  auto [type, warps, warpRows, runs] = shares;
  int64_t laneBytes = thread.copies->getLaneBytes(), pitch = type.getSwizzle();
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
  Int warp = Int(b, thread.warp) % warps;
  if (int64_t ways = shares.getWays())
    return copyRun(warp % runs, warp / runs, ways);
  for (int64_t first = 0; first < runs; first += warps)
    buildIf(b, warp + first < runs,
            [&] { copyRun(warp + first, warp.like(0), 1); });
}

/// Starts this warp's share of a copy. Past the sequence's end it copies the
/// last row again, and past the depth the last bytes.
static void lowerCommit(IRBuilder &b, const Thread &thread, CommitOp op,
                        Operands<CommitOp> operands) {
  auto channel = op.getChannel().getDefiningOp<ChannelOp>();
  auto readers = static_cast<int64_t>(channel.getReaders());
  bool isInPlace = !!getGivenType(op.getSequence().getDefiningOp<SequenceOp>());
  if (!isInPlace && !thread.copies->getLaneBytes())
    return copyThroughRegisters(b, thread, op, operands, readers);
  Int buffer = takeSlot(b, thread, op, operands, Cursor::Sent),
      warp(b, thread.warp);
  int64_t warps = countCopiers(thread, channel);
  buildIf(b, warps < readers ? warp < warps : Int::constant(b, 1, 1), [&] {
    if (isInPlace)
      fillInPlace(b, thread, op, buffer, warp, warps);
    else
      copyDirectly(b, thread, op, buffer, {thread, channel});
  });
}

static void lowerPut(IRBuilder &b, const Thread &thread, PutOp op,
                     Operands<PutOp> operands) {
  writeSlot(b, thread, op, only(operands.getSource()),
            takeSlot(b, thread, op, operands, Cursor::Sent));
}

/// Meets when the next slot of each channel has landed. With more than two
/// slots, the copies behind those stay in flight, until the loop's end leaves
/// too few of them to count on.
static void meetAfterCopies(IRBuilder &b, const Thread &thread) {
  int64_t behind = INT32_MAX, copies = INT32_MAX;
  for (ChannelOp channel : thread.cursors.keys())
    behind = std::min(behind, channel.getType().getSlots() - 2);
  if (behind <= 0 || !thread.copies->getLaneBytes())
    return thread.copies->meet(b, /*inFlight=*/0);
  Int areFull = Int::constant(b, 1, 1);
  for (auto [channel, cursors] : thread.cursors) {
    Int sent = Cursor(b, cursors, Cursor::Sent).get();
    areFull =
        areFull & (sent - Cursor(b, cursors, Cursor::Received).get() > behind);
    copies = std::min(copies, Shares(thread, channel).countCopies());
  }
  buildIf(b, ~areFull, [&] { thread.copies->meet(b, /*inFlight=*/0); });
  thread.copies->meet(b, behind * copies);
}

static Value lowerWait(IRBuilder &b, const Thread &thread, WaitOp op,
                       Operands<WaitOp> operands) {
  if (thread.hazards.needsMeeting(op))
    buildIf(b,
            followsTurn(op) ? Int(b, thread.warp) < thread.groupWarps
                            : Int::constant(b, 1, 1),
            [&] { meetAfterCopies(b, thread); });
  return takeSlot(b, thread, op, operands, Cursor::Received);
}

static void lowerTurn(IRBuilder &b, const Thread &thread, TurnOp op,
                      Operands<TurnOp>) {
  if (op.getAction() == TurnAction::Pass)
    buildIf(b, Int(b, thread.warp) >= thread.groupWarps,
            [&] { thread.copies->meet(b, /*inFlight=*/{}); });
}

/// The next meeting says it.
static void lowerRelease(IRBuilder &, const Thread &, ReleaseOp,
                         Operands<ReleaseOp>) {}

static void lowerSync(IRBuilder &b, const Thread &thread, SyncOp,
                      Operands<SyncOp>) {
  thread.copies->meet(b, /*inFlight=*/{});
}

void fa::populateLockstepPatterns(RewritePatternSet &patterns,
                                  const Thread &thread) {
  addLowering(patterns, thread, lowerChannel);
  addLowering(patterns, thread, lowerAcquire);
  addLowering(patterns, thread, lowerCommit);
  addLowering(patterns, thread, lowerPut);
  addLowering(patterns, thread, lowerWait);
  addLowering(patterns, thread, lowerTurn);
  addLowering(patterns, thread, lowerRelease);
  addLowering(patterns, thread, lowerSync);
}
