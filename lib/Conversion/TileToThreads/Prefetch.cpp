//===- Prefetch.cpp - Rehearse a block's first loads ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A kernel that starts early may not read its tensors yet, but it may have them
// brought into the cache. That keeps memory busy between two kernels.

#include "Thread.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static bool isKeyLoop(scf::ForOp loop) {
  auto stop = [](scf::ForOp) { return WalkResult::interrupt(); };
  return !loop.getBody()->walk(stop).wasInterrupted();
}

/// Returns whether `op` does no more than find tiles by the sizes of the call,
/// and start their copies.
static bool isRehearsable(Operation *op) {
  if (auto commit = dyn_cast<CommitOp>(op))
    return !commit.getChannel().getDefiningOp<ChannelOp>().getGatherers();
  if (isa_and_present<TileDialect>(op->getDialect()))
    return isa<AcquireOp>(op);
  return !isa<LookupOp, fa::ReadOp, ReadRangeOp>(op);
}

/// Leaves the key loops their first `steps`, and the work loops one item.
static void shorten(scf::ForOp loop, int64_t steps) {
  IRBuilder b(loop.getLoc(), loop);
  int64_t trips = isKeyLoop(loop) ? steps : 1;
  Int end = Int(b, loop.getStep()) * trips + loop.getLowerBound();
  loop.setUpperBound(end.min(loop.getUpperBound()));
}

static void replaceWithPrefetch(CommitOp op, const Thread &thread) {
  IRBuilder b(op.getLoc(), op);
  buildIf(b, thread.emitter.electLane(b), [&] {
    thread.engine->prefetch(
        b, {op.getSequence().getDefiningOp<SequenceOp>(), op.getRow(), 0},
        op.getChannel().getType().getBuffer());
  });
  op.erase();
}

/// A next kernel that prefetched sooner would compete with this one for memory,
/// and find its lines evicted again.
static void admitNextKernelLate(Region &loads, const Thread &thread) {
  constexpr int64_t kStepsLeft = 2;
  auto b = IRBuilder::atBlockEnd(loads.getLoc(), &loads.front());
  auto admit = [&] { thread.emitter.admitNextKernel(b); };
  admit();
  auto hasLeft = [&](scf::ForOp loop, int64_t trips) {
    Int end = Int(b, loop.getStep()) * trips + loop.getInductionVar();
    return end >= loop.getUpperBound();
  };
  loads.walk([&](scf::ForOp loop) {
    if (!isKeyLoop(loop))
      return;
    b.setInsertionPointToStart(loop.getBody());
    Int isLate = hasLeft(loop, kStepsLeft);
    while ((loop = loop->getParentOfType<scf::ForOp>()))
      isLate = isLate & hasLeft(loop, 1);
    buildIf(b, isLate, admit);
  });
}

LogicalResult fa::buildPrefetches(IRBuilder &b, RolesOp op,
                                  const Thread &thread, int64_t steps) {
  Region *loads = nullptr;
  op.walk([&](CommitOp commit) {
    for (Region &body : op.getBodies())
      if (body.isAncestor(commit->getParentRegion()))
        loads = &body;
  });
  auto check = [](Operation *inner) {
    return WalkResult(success(isRehearsable(inner)));
  };
  if (!thread.engine || !loads || loads->walk(check).wasInterrupted())
    return op.emitOpError("has no role that only copies tiles which the call's "
                          "sizes determine; use prefetch = 0");

  Block *rehearsal = nullptr;
  thread.buildForWarp(b, op.getFirstWarp(loads->getRegionNumber()), [&] {
    rehearsal = b.getInsertionBlock();
    IRMapping mapping;
    for (Operation &inner : loads->getOps())
      b.clone(inner, mapping);
  });
  rehearsal->walk([](AcquireOp acquire) { acquire.erase(); });
  rehearsal->walk(
      [&](CommitOp commit) { replaceWithPrefetch(commit, thread); });
  rehearsal->walk([&](scf::ForOp loop) { shorten(loop, steps); });
  admitNextKernelLate(*loads, thread);
  return success();
}
