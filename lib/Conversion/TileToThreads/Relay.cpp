//===- Relay.cpp - Sums that blocks add to in order -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A peer's counter is twice the last position at which it has added, and 1 more
// once it is done. It waited for that position itself, so all peers before it
// are past there too. One that is done short of a position says nothing of it,
// and the next before it is asked.
//
// One lane of the role does all this, and only its results mean anything.

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static Int getAddress(IRBuilder &b, Value tensor, Value index) {
  HostTensor host(tensor);
  Int start = buildFormula(b, host.getAddress(), 64);
  return start + host.buildOffset(b, 0, {b, index});
}

//===----------------------------------------------------------------------===//
// Counters
//===----------------------------------------------------------------------===//

/// Returns the peer that is past the position, and how far.
static ValueRange pollPeers(IRBuilder &b, const Signals &signals,
                            AwaitPeersOp op, ValueRange start) {
  auto mustWait = [&](OpBuilder &, Location, ValueRange state) {
    Int exists = Int(b, state[0]) >= op.getFirst();
    scf::ConditionOp::create(b, exists & (Int(b, state[1]) < op.getPosition()),
                             state);
  };
  auto ask = [&](OpBuilder &, Location, ValueRange state) {
    Int peer(b, state[0]);
    Int word(b, signals.acquire(b, getAddress(b, op.getCounters(), peer)));
    Int reached = word / 2, isShort = reached < op.getPosition();
    scf::YieldOp::create(
        b, ValueRange{isShort.select(peer - word % 2, peer), reached});
  };
  return scf::WhileOp::create(b, start.getTypes(), start, mustWait, ask)
      .getResults();
}

static Replacement lowerAwaitPeers(IRBuilder &b, const Thread &thread,
                                   AwaitPeersOp op,
                                   Operands<AwaitPeersOp> operands) {
  const Signals &signals = thread.engine->getSignals();
  SmallVector<Value> start = {only(operands.getPeer()),
                              only(operands.getKnown()), Int::constant(b, 0)};
  auto await = [&]() -> SmallVector<Value> {
    // Most sums have had a visit long ago, which this learns beside the wait.
    Int address = getAddress(b, op.getCounters(), op.getVisits());
    Int visits(b, signals.glance(b, address));
    ValueRange found = pollPeers(b, signals, op, ValueRange(start).drop_back());
    scf::IfOp counted = buildIf(b, visits == 0, Value(visits), [&] {
      return SmallVector{signals.count(b, address)};
    });
    return {found[0], found[1], counted.getResult(0)};
  };
  ValueRange results =
      buildIf(b, thread.emitter.electLane(b), start, await).getResults();
  return {{results[0]}, {results[1]}, {Int(b, results[2]) == 0}};
}

static void lowerTellPeers(IRBuilder &b, const Thread &thread, TellPeersOp op,
                           Operands<TellPeersOp>) {
  buildIf(b, thread.emitter.electLane(b), [&] {
    Int word = Int(b, op.getPosition()) * 2;
    thread.engine->getSignals().release(
        b, getAddress(b, op.getCounters(), op.getIndex()),
        Int(b, op.getIsDone()).select(word + 1, word));
  });
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

constexpr int64_t kRun = SwizzledLayout::kChunkBytes / sizeof(float);

/// Calls `fn` with the first register of each of a thread's runs, and the two
/// terms of its offset in a sum: the thread's and the run's.
static void forEachRun(IRBuilder &b, const Thread &thread, Type fragment,
                       function_ref<void(int64_t, Int, int64_t)> fn) {
  const Layout &layout = getLayout(fragment);
  auto [rows, columns] = *getSumBlock(fragment);
  int64_t across = layout.getShape()[kColumnAxis] / columns;
  auto getOffset = [&](auto row, auto column) {
    auto first = row / rows * across;
    return (first + column / columns) *
           (thread.lanes * SwizzledLayout::kChunkBytes);
  };
  Int warp(b, thread.warp), row = locate(layout.warps, warp, kRowAxis);
  Int own = getOffset(row, locate(layout.warps, warp, kColumnAxis));
  own = own + Int(b, thread.emitter.pin(b, thread.lane)) *
                  SwizzledLayout::kChunkBytes;
  for (int64_t first = 0; first < layout.registers.getCount(); first += kRun) {
    Point point = layout.registers.locate(first);
    fn(first, own, getOffset(point[kRowAxis], point[kColumnAxis]));
  }
}

void fa::writeSum(IRBuilder &b, const Thread &thread, Value elements,
                  Type fragment, Int buffer) {
  forEachRun(b, thread, fragment, [&](int64_t first, Int own, int64_t offset) {
    Value run = vector::ShuffleOp::create(
        b, elements, elements, llvm::to_vector(llvm::seq(first, first + kRun)));
    thread.emitter.store(b, Space::Shared, buffer + own + offset, run);
  });
}

Value fa::readSum(IRBuilder &b, const Thread &thread, Type fragment,
                  Space space, Int address) {
  SmallVector<Value> elements;
  forEachRun(b, thread, fragment, [&](int64_t, Int own, int64_t offset) {
    Int at = address + (space == Space::Global ? own.widen() : own);
    Value run = thread.emitter.load(b, space, at + offset,
                                    VectorType::get(kRun, b.getF32Type()));
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, run).getResults());
  });
  return buildVector(b, elements);
}

static Value lowerLoadSum(IRBuilder &b, const Thread &thread, LoadSumOp op,
                          Operands<LoadSumOp>) {
  if (!isFragment(op.getType()) || !getSumBlock(op.getType()))
    return {};
  return readSum(b, thread, op.getType(), Space::Global,
                 getAddress(b, op.getSums(), op.getIndex()));
}

static void lowerSend(IRBuilder &b, const Thread &thread, tile::SendOp op,
                      Operands<tile::SendOp> operands) {
  buildIf(b, thread.emitter.electLane(b), [&] {
    Int target = getAddress(b, op.getSums(), op.getIndex());
    thread.engine->getSignals().send(b, only(operands.getBuffer()), target,
                                     op.getBuffer().getType().getBytes(),
                                     ~Int(b, only(operands.getIsFirst())));
  });
}

void fa::populateRelayPatterns(RewritePatternSet &patterns,
                               const Thread &thread) {
  addLowering(patterns, thread, lowerAwaitPeers);
  addLowering(patterns, thread, lowerTellPeers);
  addLowering(patterns, thread, lowerLoadSum);
  addLowering(patterns, thread, lowerSend);
}
