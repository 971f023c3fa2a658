//===- TileLists.cpp - Listing the key tiles to visit ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The block first writes each tile's visibility into the list. Its first warp
// then closes the gaps, in place.

#include "CapturedTensor.h"
#include "Rows.h"

using namespace mlir;
using namespace mlir::fa;

/// Moves `region` to the builder's place, and returns what it yields.
static Int evaluate(IRBuilder &b, Region &region, Value argument) {
  Operation *yield = region.front().getTerminator();
  IRRewriter(b).mergeBlocks(&region.front(), b.getInsertionBlock(), argument);
  Int result(b, yield->getOperand(0));
  yield->erase();
  return result;
}

/// Has a warp write the bits of a partial tile. Returns the first key that is
/// seen, or else the number of keys.
static Int markKeys(IRBuilder &b, const Thread &thread, ListTilesOp op,
                    Int tile) {
  auto keys = static_cast<int64_t>(op.getKeys());
  int64_t span = std::min(thread.lanes, TileMarks::kWordBits);
  TileMarks marks(b, thread.emitter, op.getMarks(), {b, op.getList()}, tile);
  Int lane(b, thread.lane), zero = lane.like(0), none = lane.like(keys);
  auto reduce = [&](Int value, auto combine) {
    for (int64_t distance = 1; distance < span; distance *= 2)
      value = combine(value, readLane(b, thread, value, lane ^ distance));
    return value;
  };
  // The state is a word in the making, and the first key that this lane found.
  auto markSpan = [&](Int trip, ValueRange state) -> SmallVector<Value> {
    Int start = trip * span, key = start + lane % span;
    Int isSeen = evaluate(b, op.getSeen(), tile * keys + key) & (key < keys);
    Value bit =
        arith::ShLIOp::create(b, key.like(1), key % TileMarks::kWordBits);
    Int word = (start % TileMarks::kWordBits == 0).select(zero, state[0]);
    word = word | reduce(isSeen.select(bit, zero), std::bit_or());
    buildIf(b, lane == 0, [&] { marks.storeWord(start, word); });
    return {word, isSeen.select(key, none).min(state[1])};
  };

  Int trips = lane.like(llvm::divideCeilSigned(keys, span));
  Int own(b, buildFor(b, zero, trips, {zero, none}, markSpan).getResult(1));
  return reduce(own, [](Int lhs, Int rhs) { return lhs.min(rhs); });
}

/// Writes the marks of the tiles that a warp's lanes have classified, and
/// returns what is then known of their `visibility`.
static Int markTiles(IRBuilder &b, const Thread &thread, ListTilesOp op,
                     Int tile, Int visibility) {
  constexpr auto kEmpty = static_cast<int64_t>(Visibility::Empty),
                 kPartial = static_cast<int64_t>(Visibility::Partial);
  Int lane(b, thread.lane), whole = lane.like(TileMarks::kWhole);
  auto serve = [&](Int holder, ValueRange first) -> SmallVector<Value> {
    auto mark = [&]() -> SmallVector<Value> {
      Int found = markKeys(b, thread, op, readLane(b, thread, tile, holder));
      return {(lane == holder).select(found, first.front())};
    };
    Int isPartial = readLane(b, thread, visibility, holder) == kPartial;
    return buildIf(b, isPartial, first, mark).getResults();
  };
  Int needsMarks(b, thread.emitter.any(b, visibility == kPartial));
  Int trips = needsMarks.select(lane.like(thread.lanes), lane.like(0));
  Int first(b,
            buildFor(b, lane.like(0), trips, Value(whole), serve).getResult(0));
  buildIf(b, visibility > kEmpty, [&] {
    TileMarks(b, thread.emitter, op.getMarks(), {b, op.getList()}, tile)
        .storeFirst(first);
  });
  return (first == op.getKeys()).select(lane.like(kEmpty), visibility);
}

/// Each lane has a tile of its own, but the lanes share the scans that do not
/// depend on it.
static void markScansByLane(Block &classify) {
  DenseSet<Value> ofTile = {classify.getArgument(0)};
  auto findUse = [&](Operation *user) {
    return llvm::any_of(user->getOperands(),
                        [&](Value value) { return ofTile.contains(value); })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  for (Operation &op : classify) {
    if (!op.walk(findUse).wasInterrupted())
      continue;
    ofTile.insert_range(op.getResults());
    if (isa<ReadRangeOp>(op))
      op.setAttr(kByLaneAttrName, UnitAttr::get(op.getContext()));
  }
}

void fa::lowerListTiles(ListTilesOp op, const Thread &thread, int64_t warps) {
  IRBuilder b(op.getLoc(), op);
  const Emitter &emitter = thread.emitter;
  HostTensor lists(op.getLists());
  Int list = buildFormula(b, lists.getAddress(), 64);
  list = list + lists.buildOffset(b, 0, {b, op.getList()});
  auto getEntry = [&](Int index) {
    return list + lists.buildOffset(b, 1, index + 1);
  };
  Int begin(b, op.getBegin()), lane(b, thread.lane), warp(b, thread.warp);
  Int count = Int(b, op.getEnd()) - begin, zero = count.like(0);

  markScansByLane(op.getRegion().front());
  // Neighbouring tiles go to different warps, since a warp marks or scans one
  // tile at a time.
  int64_t workers = warps * thread.lanes;
  Int worker = lane * warps + warp;
  auto classify = [&](Int trip, ValueRange) {
    Int index = trip * workers + worker, exists = index < count;
    // A lane with none repeats the warp's last, which costs no second scan.
    Int tile = begin + index.min((count - 1 - warp) / warps * warps + warp);
    Int visibility = evaluate(b, op.getRegion(), tile);
    if (op.getMarks())
      visibility =
          markTiles(b, thread, op, tile, exists.select(visibility, zero));
    buildIf(b, exists, [&] {
      emitter.store(b, Space::Global, getEntry(index), visibility);
    });
    return SmallVector<Value>();
  };
  buildFor(b, zero, (count - warp + (workers - 1)) / workers, {}, classify);
  gpu::BarrierOp::create(b);

  auto closeGaps = [&](Int trip, ValueRange listed) -> SmallVector<Value> {
    Int index = trip * thread.lanes + lane;
    Int visibility(b, emitter.load(b, Space::Global,
                                   getEntry(index.min(count - 1)),
                                   b.getI32Type()));
    emitter.syncWarp(b);
    Int keeps = (index < count).select(visibility.min(1), zero);
    Int kept = sumUpToLane(b, thread, keeps) + listed.front();
    buildIf(b, keeps == 1, [&] {
      Int entry = (begin + index) * 2 + visibility - 1;
      emitter.store(b, Space::Global, getEntry(kept - 1), entry);
    });
    return {readLane(b, thread, kept, lane.like(thread.lanes - 1))};
  };
  buildIf(b, warp == 0, [&] {
    Int trips = (count + (thread.lanes - 1)) / thread.lanes;
    Value listed =
        buildFor(b, zero, trips, Value(zero), closeGaps).getResult(0);
    buildIf(b, lane == 0,
            [&] { emitter.store(b, Space::Global, list, listed); });
  });
  op.erase();
}

void fa::lowerRankList(RankListOp op, const Thread &thread) {
  IRBuilder b(op.getLoc(), op);
  HostTensor lists(op.getLists());
  auto getLength = [&](Int index) {
    return Int(b,
               thread.emitter.load(b, Space::Global,
                                   lists.buildAddress(b, index + op.getFirst()),
                                   b.getI32Type()));
  };
  Int own(b, op.getOwn()), count(b, op.getCount()), lane(b, thread.lane);
  Int length = getLength(own), zero = own.like(0), before = zero;
  // With no loop, all the loads are in flight together.
  for (int64_t start = 0; std::cmp_less(start, op.getMost());
       start += thread.lanes) {
    Int index = lane + start, other = getLength(index.min(count - 1));
    Int precedes = (index < own).select(other <= length, other < length);
    before = before + (precedes & (index < count)).select(own.like(1), zero);
  }
  IRRewriter(b).replaceOp(
      op, Value(readLane(b, thread, sumUpToLane(b, thread, before),
                         lane.like(thread.lanes - 1))));
}
