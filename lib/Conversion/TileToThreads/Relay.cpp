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
// One lane of each warp does all this, and only its results mean anything.

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

//===----------------------------------------------------------------------===//
// Counters
//===----------------------------------------------------------------------===//

/// Returns the peer that is past the position, and how far.
static ValueRange pollPeers(IRBuilder &b, const Thread &thread, AwaitPeersOp op,
                            ValueRange start) {
  const Signals &signals = *thread.signals;
  auto mustWait = [&](OpBuilder &, Location, ValueRange state) {
    Int exists = Int(b, state[0]) >= op.getFirst();
    scf::ConditionOp::create(b, exists & (Int(b, state[1]) < op.getPosition()),
                             state);
  };
  auto ask = [&](OpBuilder &, Location, ValueRange state) {
    Int peer(b, state[0]);
    Int counter = HostTensor(op.getCounters()).buildAddress(b, peer);
    // On the targets in lockstep, an acquire empties a whole cache.
    Int word(b, thread.engine ? signals.acquire(b, counter)
                              : signals.glance(b, counter));
    Int reached = word / 2, isShort = reached < op.getPosition();
    if (!thread.engine)
      buildIf(b, ~isShort, [&] { signals.acquire(b, counter); });
    scf::YieldOp::create(
        b, ValueRange{isShort.select(peer - word % 2, peer), reached});
  };
  return scf::WhileOp::create(b, start.getTypes(), start, mustWait, ask)
      .getResults();
}

static Replacement lowerAwaitPeers(IRBuilder &b, const Thread &thread,
                                   AwaitPeersOp op,
                                   Operands<AwaitPeersOp> operands) {
  const Signals &signals = *thread.signals;
  SmallVector<Value> start = {only(operands.getPeer()),
                              only(operands.getKnown()), Int::constant(b, 0)};
  auto await = [&]() -> SmallVector<Value> {
    ValueRange state = ValueRange(start).drop_back();
    if (!op.getVisits()) {
      ValueRange found = pollPeers(b, thread, op, state);
      return {found[0], found[1], Int::constant(b, 1)};
    }
    // Most sums have had a visit long ago, which this learns beside the wait.
    Int address = HostTensor(op.getCounters()).buildAddress(b, op.getVisits());
    Int visits(b, signals.glance(b, address));
    ValueRange found = pollPeers(b, thread, op, state);
    scf::IfOp counted = buildIf(b, visits == 0, Value(visits), [&] {
      return SmallVector{signals.count(b, address)};
    });
    return {found[0], found[1], counted.getResult(0)};
  };
  ValueRange results =
      buildIf(b, thread.emitter.electLane(b), start, await).getResults();
  // Without a copy engine, the other lanes add too.
  if (!thread.engine)
    thread.emitter.syncWarp(b);
  Int isFirst =
      op.getVisits() ? Int(b, results[2]) == 0 : Int::constant(b, 0, 1);
  return {{results[0]}, {results[1]}, {isFirst}};
}

static void lowerTellPeers(IRBuilder &b, const Thread &thread, TellPeersOp op,
                           Operands<TellPeersOp>) {
  Int position(b, op.getPosition()), isDone(b, op.getIsDone());
  auto tell = [&] {
    Int word = position * 2;
    Int counter = HostTensor(op.getCounters()).buildAddress(b, op.getIndex());
    thread.signals->release(b, counter, isDone.select(word + 1, word));
  };
  if (thread.engine)
    return buildIf(b, thread.emitter.electLane(b), tell);
  // In lockstep a release holds up the products, and so does the acquire that
  // it leads to.
  constexpr int64_t kPeriod = 4;
  buildIf(b, isDone | (position % kPeriod == 0), [&] {
    thread.copies->meet(b, /*inFlight=*/0);
    thread.buildForFirst(b, tell);
  });
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

/// Returns the registers of a run.
static int64_t getRun(Type fragment) {
  return getSumBlock(fragment) == Point{1, 1}
             ? 1
             : SwizzledLayout::kChunkBytes / sizeof(float);
}

/// Calls `fn` with the first register of each of a thread's runs, and the two
/// terms of its offset in a sum: the thread's and the run's.
static void forEachRun(IRBuilder &b, const Thread &thread, Type fragment,
                       function_ref<void(int64_t, Int, int64_t)> fn) {
  const Layout &layout = getLayout(fragment);
  auto [rows, columns] = *getSumBlock(fragment);
  int64_t run = getRun(fragment),
          across = layout.getShape()[kColumnAxis] / columns;
  auto getOffset = [&](auto row, auto column) {
    auto first = row / rows * across;
    return (first + column / columns) *
           (rows * columns * getBytes(b.getF32Type()));
  };
  auto getOwn = [&] {
    if (run == 1) {
      auto [row, column] = thread.getOrigin(b, layout);
      return getOffset(row, column);
    }
    Int warp(b, thread.warp), row = locate(layout.warps, warp, kRowAxis);
    Int block = getOffset(row, locate(layout.warps, warp, kColumnAxis));
    return block + Int(b, thread.emitter.pin(b, thread.lane)) *
                       SwizzledLayout::kChunkBytes;
  };
  Int own = getOwn();
  for (int64_t first = 0; first < layout.registers.getCount(); first += run) {
    Point point = layout.registers.locate(first);
    fn(first, own, getOffset(point[kRowAxis], point[kColumnAxis]));
  }
}

void fa::writeSum(IRBuilder &b, const Thread &thread, Value elements,
                  Type fragment, Int buffer) {
  auto write = [&](int64_t first, Int own, int64_t offset) {
    Value run = vector::ShuffleOp::create(
        b, elements, elements,
        llvm::to_vector(llvm::seq(first, first + getRun(fragment))));
    thread.emitter.store(b, Space::Shared, buffer + own + offset, run);
  };
  buildIf(b, thread.isFirstHolder(b, getLayout(fragment)),
          [&] { forEachRun(b, thread, fragment, write); });
}

Value fa::readSum(IRBuilder &b, const Thread &thread, Type fragment,
                  Space space, Int address) {
  SmallVector<Value> elements;
  forEachRun(b, thread, fragment, [&](int64_t, Int own, int64_t offset) {
    Int at = address + (space == Space::Global ? own.widen() : own);
    Value run =
        thread.emitter.load(b, space, at + offset,
                            VectorType::get(getRun(fragment), b.getF32Type()));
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
                 HostTensor(op.getSums()).buildAddress(b, op.getIndex()));
}

static LogicalResult lowerSend(IRBuilder &b, const Thread &thread,
                               tile::SendOp op,
                               Operands<tile::SendOp> operands) {
  Value part = only(operands.getPart()), isFirst = only(operands.getIsFirst());
  auto getSum = [&] {
    return HostTensor(op.getSums()).buildAddress(b, op.getIndex());
  };
  if (auto buffer = dyn_cast<BufferType>(op.getPart().getType())) {
    buildIf(b, thread.emitter.electLane(b), [&] {
      Int sum = getSum();
      thread.engine->send(b, part, sum, buffer.getBytes(), ~Int(b, isFirst));
    });
    return success();
  }
  if (thread.engine || !matchPattern(isFirst, m_Zero()))
    return op.emitOpError("adds a fragment only on a target with no copy "
                          "engine, and to a sum that was cleared");
  Int sum = getSum();
  forEachRun(b, thread, op.getPart().getType(),
             [&](int64_t index, Int own, int64_t offset) {
               thread.signals->add(b, sum + own.widen() + offset,
                                   vector::ExtractOp::create(b, part, index));
             });
  return success();
}

void fa::populateRelayPatterns(RewritePatternSet &patterns,
                               const Thread &thread) {
  addLowering(patterns, thread, lowerAwaitPeers);
  addLowering(patterns, thread, lowerTellPeers);
  addLowering(patterns, thread, lowerLoadSum);
  addLowering(patterns, thread, lowerSend);
}
