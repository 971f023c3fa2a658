//===- CutWork.cpp - A block finds its run of a line of work --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each thread adds up the lengths of some consecutive entries, and a scan over
// the block says where those lie in the line. The threads that hold the ends of
// the run then tell the others. Places in the line have 64 bits.

#include "Rows.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
class Cutter {
public:
  Cutter(IRBuilder &b, const Thread &thread, CutWorkOp op, int64_t warps)
      : b(b), thread(thread), op(op), warps(warps),
        shared(Int(b, thread.sharedBase) + thread.bufferOffsets.at(op)),
        zero(Int::constant(b, 0, 64)) {}

  /// Leaves the ends of the run in shared memory, and returns its length.
  Value cut() {
    int64_t threads = warps * thread.lanes;
    Int count(b, op.getCount()), each = (count + (threads - 1)) / threads;
    Int id = Int(b, thread.warp) * thread.lanes + thread.lane;
    Int begin = (id * each).min(count), end = (begin + each).min(count);
    auto add = [&](Int entry, ValueRange sum) -> SmallVector<Value> {
      return {getLength(entry) + sum.front()};
    };
    Int own(b, buildFor(b, begin, end, Value(zero), add).getResult(0));
    // A run past the end of the line is empty.
    buildIf(b, id < kSumsWord, [&] { store(id, id / 2 * -1); });
    auto [start, total] = scan(own);

    Int runs = Int(b, op.getRuns()).widen();
    Int length = ((total + runs - 1) / runs).max(op.getLeast());
    Int low = length * Int(b, op.getRun()).widen();
    Int high = (low + length).min(total) - 1;
    Int exists = low < total;
    for (auto [index, place] : llvm::enumerate(std::array{low, high}))
      buildIf(b, exists & (start <= place) & (place < start + own), [&] {
        auto [entry, offset] = locate(place - start, begin, end);
        store(2 * index, entry);
        store(2 * index + 1, offset);
      });
    gpu::BarrierOp::create(b);
    return thread.emitter.uniform(b, length.min(1 << 30).resize(32));
  }

  SmallVector<Value> readEnds() {
    SmallVector<Value> ends = {load(0), load(1), load(2), load(3) + 1};
    for (Value &end : ends)
      end = thread.emitter.uniform(b, end);
    return ends;
  }

private:
  /// The words of shared memory are the ends of the run, and then two for the
  /// sum of each warp.
  static constexpr int64_t kSumsWord = 4, kHalf = int64_t{1} << 32;

  Int load(int64_t word) {
    return {b, thread.emitter.load(b, Space::Shared,
                                   shared + word * sizeof(int32_t),
                                   b.getI32Type())};
  }
  void store(auto word, Int value) {
    thread.emitter.store(b, Space::Shared, shared + word * sizeof(int32_t),
                         value.resize(32));
  }

  Int getLength(Int entry) {
    Block &body = op.getRegion().front();
    IRMapping map;
    map.map(body.getArgument(0), Value(entry));
    for (Operation &inner : body.without_terminator())
      b.clone(inner, map);
    return Int(b, map.lookupOrDefault(body.getTerminator()->getOperand(0)))
        .widen();
  }

  /// Returns the sum of `own` over the threads before this one, and over all.
  std::pair<Int, Int> scan(Int own) {
    Int inWarp = sumUpToLane(b, thread, own), warp(b, thread.warp);
    buildIf(b, Int(b, thread.lane) == thread.lanes - 1, [&] {
      store(warp * 2 + kSumsWord, inWarp);
      store(warp * 2 + (kSumsWord + 1), inWarp / kHalf);
    });
    gpu::BarrierOp::create(b);
    Int before = zero, total = zero;
    for (int64_t other : llvm::seq(warps)) {
      before = (warp == other).select(total, before);
      Int low = load(kSumsWord + 2 * other).widen();
      total = total + (load(kSumsWord + 2 * other + 1).widen() * kHalf + low);
    }
    return {before + inWarp - own, total};
  }

  /// Returns which entry from `begin` up to `end` has the `place` among them,
  /// and how far into it that is. The last one's length is not needed.
  std::pair<Int, Int> locate(Int place, Int begin, Int end) {
    auto pass = [&](Int entry, ValueRange state) -> SmallVector<Value> {
      Int rest = Int(b, state[1]) - getLength(entry);
      Int passes = (entry == state[0]) & Value(rest >= 0);
      return {passes.select(entry + 1, state[0]),
              passes.select(rest, state[1])};
    };
    scf::ForOp loop = buildFor(b, begin, end - 1, {begin, place}, pass);
    return {{b, loop.getResult(0)}, {b, loop.getResult(1)}};
  }

  IRBuilder &b;
  const Thread &thread;
  CutWorkOp op;
  int64_t warps;
  Int shared, zero;
};
} // namespace

void fa::lowerCutWork(CutWorkOp op, tile::RolesOp roles, const Thread &thread,
                      int64_t warps) {
  IRBuilder b(op.getLoc(), op);
  Cutter cutter(b, thread, op, warps);
  op.getLength().replaceAllUsesWith(cutter.cut());
  // Each role reads for itself. What is held while the roles trade registers
  // may be spilled.
  for (Region &role : roles.getBodies()) {
    b.setInsertionPointToStart(&role.front());
    for (auto [result, end] : llvm::zip(op.getResults(), cutter.readEnds()))
      replaceAllUsesInRegionWith(result, end, role);
    // In lockstep the first copies will overwrite those words.
    if (!thread.engine)
      gpu::BarrierOp::create(b);
  }
  op.erase();
}
