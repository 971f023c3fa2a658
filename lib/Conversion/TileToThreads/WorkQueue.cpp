//===- WorkQueue.cpp - Items that a block draws from a counter ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The warp that loads runs ahead of the others, so it draws each item, and
// passes it on through a word of shared memory with a full and an empty
// barrier. Warps that are in lockstep meet instead.

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static void drawInto(IRBuilder &b, const Thread &thread, WorkQueueOp op,
                     Int word) {
  Int counter = HostTensor(op.getCounters()).buildAddress(b, op.getIndex());
  thread.emitter.store(b, Space::Shared, word,
                       thread.signals->count(b, counter));
}

/// Builds the block's item number `round`. Only the role of `drawer` has one.
static Value getItem(IRBuilder &b, const Thread &thread, WorkQueueOp op,
                     int64_t offset, std::optional<int64_t> drawer, Int round) {
  const Emitter &emitter = thread.emitter;
  const CopyEngine &engine = *thread.engine;
  Int full = Int(b, thread.sharedBase) + offset;
  Int empty = full + CopyEngine::kBarrierBytes;
  Int word = empty + CopyEngine::kBarrierBytes, parity = round % 2;
  if (drawer)
    thread.buildForWarp(b, *drawer, [&] {
      engine.waitForPhase(b, empty, parity ^ 1);
      buildIf(b, emitter.electLane(b), [&] { drawInto(b, thread, op, word); });
      engine.arrive(b, full, 1);
    });
  engine.waitForPhase(b, full, parity);
  Value item = emitter.load(b, Space::Shared, word, b.getI32Type());
  emitter.syncWarp(b);
  engine.arrive(b, empty, 1);
  return emitter.uniform(b, item);
}

static Value getItemInLockstep(IRBuilder &b, const Thread &thread,
                               WorkQueueOp op, int64_t offset) {
  Int word = Int(b, thread.sharedBase) + offset;
  thread.copies->meet(b, /*inFlight=*/{});
  thread.buildForFirst(b, [&] { drawInto(b, thread, op, word); });
  thread.copies->meet(b, /*inFlight=*/{});
  return thread.emitter.uniform(
      b, thread.emitter.load(b, Space::Shared, word, b.getI32Type()));
}

static void buildLoop(const Thread &thread, WorkQueueOp op, int64_t offset,
                      std::optional<int64_t> drawer) {
  IRBuilder b(op.getLoc(), op);
  Type i32 = b.getI32Type();
  auto draw = [&](OpBuilder &, Location, ValueRange round) {
    Int item(b, thread.engine
                    ? getItem(b, thread, op, offset, drawer, {b, round.front()})
                    : getItemInLockstep(b, thread, op, offset));
    scf::ConditionOp::create(b, item < op.getCount(),
                             ValueRange{round.front(), item});
  };
  auto work = [&](OpBuilder &, Location, ValueRange state) {
    IRRewriter(b).mergeBlocks(op.getBody(), b.getInsertionBlock(), state[1]);
    scf::YieldOp::create(b, Value(Int(b, state[0]) + 1));
  };
  scf::WhileOp::create(b, TypeRange{i32, i32}, Value(Int::constant(b, 0)), draw,
                       work);
  op.erase();
}

static bool loads(WorkQueueOp op) {
  return op.walk([](CommitOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

LogicalResult fa::lowerWorkQueue(RolesOp roles, const Thread &thread) {
  SmallVector<WorkQueueOp> copies;
  roles.walk([&](WorkQueueOp op) { copies.push_back(op); });
  if (copies.empty())
    return success();
  auto barriers = roles->getParentRegion()->getOps<gpu::BarrierOp>();
  int64_t readers = 0;
  for (WorkQueueOp op : copies) {
    if (op->getParentOp() != roles || barriers.empty() ||
        !llvm::hasSingleElement(op->getBlock()->getOps<WorkQueueOp>()))
      return op.emitOpError("must be the only one of a kernel that has "
                            "channels, and stand at its top");
    readers += runsOnOneWarp(*op->getBlock())
                   ? 1
                   : roles.getWarps()[op->getParentRegion()->getRegionNumber()];
  }
  IRBuilder b(roles.getLoc(), *barriers.begin());
  if (thread.engine)
    thread.initBarriers(b, copies.front(), 0, {1, readers});
  int64_t offset = thread.barrierOffsets.at(copies.front());
  auto *loader = llvm::find_if(copies, loads);
  WorkQueueOp drawer = loader == copies.end() ? copies.front() : *loader;
  int64_t warp =
      roles.getFirstWarp(drawer->getParentRegion()->getRegionNumber());
  for (WorkQueueOp op : copies)
    buildLoop(thread, op, offset,
              op == drawer ? std::optional(warp) : std::nullopt);
  return success();
}
