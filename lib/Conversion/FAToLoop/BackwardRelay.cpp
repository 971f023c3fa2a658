//===- BackwardRelay.cpp - Summing dQ in the loop of dK and dV ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

using namespace mlir;
using namespace mlir::fa;

constexpr StringRef kCounters = "counters", kSums = "sums";

//===----------------------------------------------------------------------===//
// The workspace
//===----------------------------------------------------------------------===//

Relay::Relay(AttentionBackwardOp op, ScheduleAttr keys, ScheduleAttr queries,
             int64_t columns)
    : op(op), queries(queries), columns(columns),
      peers(getWorkCount(op, keys, Side::Keys)),
      sums(getWorkCount(op, queries)) {}

Formula Relay::getSumsOffset() const {
  constexpr int64_t kLine = 128;
  Formula counters = (getFirstVisits() + sums) * sizeof(int32_t);
  return ceilDiv(getColumnBytes(op) + counters, kLine) * kLine;
}

Formula Relay::getEnd() const {
  return getSumsOffset() +
         sums * (queries.getQueries() * columns * sizeof(float));
}

Guard Relay::isCompact() const {
  return sums * queries.getQueries() <= 2 * getRowCount(op);
}

void Relay::addTo(Storage &storage) const {
  Builder b(queries.getContext());
  storage.addToWorkspace(
      kCounters, RankedTensorType::get(ShapedType::kDynamic, b.getI32Type()),
      getColumnBytes(op), getFirstVisits() + sums);
  int64_t rows = queries.getQueries();
  storage.addToWorkspace(
      kSums,
      RankedTensorType::get({ShapedType::kDynamic, rows, columns},
                            b.getF32Type()),
      getSumsOffset(), {sums, rows, columns});
}

Int Relay::findSum(const Storage &storage, Int head, Int number) const {
  return head * storage.countTiles(queries) + number;
}

void Relay::buildReset(BackwardBuilder builder) const {
  constexpr StringRef kColumn = "lse_counters";
  IRBuilder &b = builder.b;
  Storage &storage = builder.storage;
  Formula count = getFirstVisits() + sums;
  storage.addSums(kColumn, getColumnBytes(op), 1, count);
  int64_t rows = builder.schedule.getQueries();
  Value tiles = buildFormula(b, ceilDiv(count, rows));
  buildWorkLoop(b, tiles, [&](ArrayRef<Int> at) {
    Int zero = at[0].like(0);
    Value all =
        storage.getSequence(kColumn, zero, zero, storage.getAllRows(kColumn));
    StoreOp::create(b, buildFloat(b, builder.tiling.getColumnType(), 0), all,
                    at[0] * rows);
  });
}

//===----------------------------------------------------------------------===//
// The kernels
//===----------------------------------------------------------------------===//

namespace {
/// Heads of all sequences, each with `tiles`, in the order of a queue.
struct Lines {
  /// Returns the line and the rank of item `number`. The lines go in bundles of
  /// about `together` items, and a bundle rank by rank.
  std::pair<Int, Int> find(Int number, Int together) const {
    Int bundles = (count * tiles / together).min(count).max(1);
    Int width = (count + bundles - 1) / bundles;
    Int first = number / (width * tiles) * width, rest = number - first * tiles;
    width = width.min(count - first);
    return {first + rest % width, rest / width};
  }

  Int count, tiles;
};

struct QueuedTile {
  WorkItem item;
  Int rises;
};
} // namespace

/// A peer should reach each sum a step or two after the one before it: sooner it
/// waits, and later the sum has left the cache. Bundles space the peers' starts.
/// Under a causal mask, peers that rise from the diagonal are spaced by that,
/// but their longest comes last. So the last lines fall, and even out the end.
static QueuedTile findDenseTile(IRBuilder &b, const Storage &storage,
                                ScheduleAttr schedule, const MaskAnalysis &mask, Region &region,
                                Int number) {
  auto knob = [](const char *name, int64_t usual) -> int64_t { return getenv(name) ? atoi(getenv(name)) : usual; };
  int64_t kRising = knob("FA_X_RISING", 64), kFalling = knob("FA_X_TOGETHER", 256), kGrouped = knob("FA_X_GROUPED", 384);
  Int heads = storage.getHeads("k"), batch = storage.getBatchSize();
  Int tiles = storage.countTiles(schedule, Side::Keys) / batch;
  Int lines = heads * batch, rising = lines.like(0);
  Int together = lines.like(kFalling);
  if (mask.isTriangular() && mask.isBanded() && !MaskAnalysis(region).isBanded()) {
    // With grouped heads, the diagonal would space the peers too far.
    Int isSingle = storage.getHeads("q") == heads;
    Int falling = (tiles + (kFalling - 1)) / tiles;
    if (kRising)
      rising = isSingle.select((lines - falling).max(0), rising);
    together = isSingle.select(together, lines.like(kGrouped));
  }
  Int rises = number < rising * tiles;
  Int skipped = rises.select(lines.like(0), rising);
  Lines own = {rises.select(rising, lines - rising), tiles};
  auto [line, rank] = own.find(number - skipped * tiles,
                               rises.select(lines.like(kRising ?: 1), together));
  line = line + skipped;
  Int tile = rises.select(tiles - 1 - rank, rank), sequence = line / heads;
  return {{sequence, line % heads, tile, tile.like(0), sequence * tiles + tile},
          rises};
}

void Relay::buildGrads(BackwardBuilder builder) const {
  auto &[b, op, tiling, schedule, storage] = builder;
  addTo(storage);
  MaskAnalysis mask(op.getMask(), MaskAnalysis::Queries);
  auto build = [&](const QueuedTile &found) {
    ResidentKeys::forItem(b, op, mask, storage, schedule, found.item,
                          [&](const ResidentKeys &tile) {
                            Peer peer(builder, *this, tile, found.rises);
                            sumKeyGrads(builder, BackwardLoop::Dkv, tile, &peer);
                          });
  };

  Int count = buildFormula(b, peers);
  auto queue = WorkQueueOp::create(b, count, storage[kCounters], count.like(0));
  OpBuilder::InsertionGuard guard(b);
  Int number(b,
             b.createBlock(&queue.getRegion(), {}, b.getI32Type(), b.getLoc())
                 ->getArgument(0));
  if (!op.getKvOffsets())
    return build(findDenseTile(b, storage, schedule, mask, op.getMask(), number));
  Int heads = storage.getHeads("k");
  FoundTile found = storage.findTile(schedule, number / heads, Side::Keys);
  buildIf(b, found.exists, [&] {
    build({{found.batch, number % heads, found.tile, number.like(0),
            found.number},
           Int::constant(b, 0, 1)});
  });
}

void Relay::buildRound(BackwardBuilder builder) const {
  auto &[b, op, tiling, schedule, storage] = builder;
  addTo(storage);
  auto round = [&](const WorkItem &item, const Span &rows) {
    Int index = findSum(storage, item.head, item.number);
    Value counter = buildFormula(b, getFirstVisits()) + index;
    Int visits(b,
               ReadOp::create(b, b.getI32Type(), storage[kCounters], counter));
    RankedTensorType type = tiling.getTileType(columns, b.getF32Type());
    Value sum = LoadSumOp::create(b, type, storage[kSums], index);
    sum = builder.scale(sum);
    sum = (visits > 0).select(sum, builder.number(sum, 0));
    StoreOp::create(b, convertFloat(b, sum, op.getGradType()),
                    storage.getSequence("q_grad", item.batch, item.head, rows),
                    item.tile * schedule.getQueries());
  };
  storage.forEachTile(schedule, storage.getHeads("q"), {}, round);
}

//===----------------------------------------------------------------------===//
// Peer
//===----------------------------------------------------------------------===//

Peer::Peer(const BackwardBuilder &builder, const Relay &relay,
           const ResidentKeys &tile, Int rises)
    : rises(rises), b(builder.b), storage(builder.storage), relay(relay),
      tile(tile), first(tile.item.head), index(first),
      firstSum(storage.findFirstTile(relay.queries, tile.item.batch).number),
      keys(builder.schedule.getQueries()) {
  const WorkItem &item = tile.item;
  first = item.head * storage.countTiles(builder.schedule, Side::Keys);
  first = first + item.number - item.tile + 1;
  Int last = (tile.sequence.keys.length - 1) / keys;
  index = first + rises.select(last - item.tile, item.tile);
}

/// The peers before this one visit only queries that the mask leaves to their
/// keys together. Up to the first of those, there is nothing to wait for.
SmallVector<Value> Peer::start(Int steps) const {
  Int zero = steps.like(0), isDone = steps == 0;
  buildIf(b, isDone, [&] {
    TellPeersOp::create(b, storage[kCounters], index, zero, isDone);
  });
  Int lastKey = tile.sequence.keys.length - 1;
  Int from = rises.select((tile.key + keys).min(lastKey), zero);
  Int to = rises.select(lastKey, (tile.key - 1).max(0));
  Interval rows = tile.getRows({from, to});
  Int row = rises.select(rows.first, rows.last);
  row = row.min(tile.sequence.length - 1).max(0);
  return {index - 1, tile.getPosition(tile.getFirstHead(), row, rises)};
}

SmallVector<Value> Peer::add(ValueRange state, const QueryStep &step,
                             Int isLast, Value slopes, Value values) const {
  Int number = step.row / relay.queries.getQueries() + firstSum;
  Int sum = relay.findSum(storage, step.head, number);
  Int position = tile.getPosition(step.head, step.row, rises) + 1;
  Int visits = buildFormula(b, relay.getFirstVisits()) + sum;
  auto turn = AwaitPeersOp::create(b, storage[kCounters], first, state[0],
                                   state[1], position, visits);
  AddProductOp::create(b, slopes, values, storage[kSums], sum, turn.getIsFirst());
  TellPeersOp::create(b, storage[kCounters], index, position, isLast);
  return {turn.getNextPeer(), turn.getNextKnown()};
}
