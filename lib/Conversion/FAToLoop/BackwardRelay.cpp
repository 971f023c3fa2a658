//===- BackwardRelay.cpp - Summing dQ in the loop of dK and dV ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

using namespace mlir;
using namespace mlir::fa;

constexpr StringRef kCounters = "counters", kSums = "sums",
                    kPlainSums = "sum_rows";

//===----------------------------------------------------------------------===//
// The workspace
//===----------------------------------------------------------------------===//

/// In a window, the heads of a group would space neighbours too far apart to
/// meet in the cache.
Relay::Relay(AttentionBackwardOp op, ScheduleAttr keys, ScheduleAttr queries,
             int64_t columns)
    : op(op), queries(queries), columns(columns),
      byHead(MaskAnalysis(op.getMask()).isBanded()),
      items(getWorkCount(op, keys, Side::Keys)), peers(items),
      sums(getWorkCount(op, queries)) {
  unsigned head = op.getQOffsets() ? 1 : kHeadDim,
           keyHead = op.getKvOffsets() ? 1 : kHeadDim;
  if (byHead)
    peers = items * (Formula::size("q", head) / Formula::size("k", keyHead));
}

Formula Relay::getSumsOffset() const {
  constexpr int64_t kLine = 128;
  Formula counters = countCounters() * sizeof(int32_t);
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
      getColumnBytes(op), countCounters());
  int64_t rows = queries.getQueries();
  storage.addToWorkspace(
      kSums,
      RankedTensorType::get({ShapedType::kDynamic, rows, columns},
                            b.getF32Type()),
      getSumsOffset(), {sums, rows, columns});
  if (isPlain())
    storage.addToWorkspace(
        kPlainSums,
        RankedTensorType::get({ShapedType::kDynamic, rows, 1, columns},
                              b.getF32Type()),
        getSumsOffset(), {sums, rows, 1, columns});
}

Value Relay::getRows(const Storage &storage, Int index) const {
  return storage.getSequence(kPlainSums, index, index.like(0),
                             storage.getAllRows(kPlainSums));
}

Int Relay::findSum(const Storage &storage, Int head, Int number) const {
  return head * storage.countTiles(queries) + number;
}

void Relay::buildReset(BackwardBuilder builder) const {
  constexpr StringRef kColumn = "lse_counters";
  IRBuilder &b = builder.b;
  Storage &storage = builder.storage;
  Formula count = countCounters();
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
  if (!isPlain())
    return;
  addTo(storage);
  Type tile = builder.tiling.getTileType(columns, b.getF32Type());
  buildWorkLoop(b, Value(buildFormula(b, sums)), [&](ArrayRef<Int> at) {
    for (int64_t row = 0; row < queries.getQueries(); row += rows)
      StoreOp::create(b, buildFloat(b, tile, 0), getRows(storage, at[0]),
                      at[0].like(row));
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
  Value rises = {};
};
} // namespace

/// A peer should reach each sum a step or two after the one before it: sooner
/// it waits, and later the sum has left the cache. Bundles space the peers'
/// starts. Under a causal mask, peers that rise from the diagonal are spaced by
/// that, but their longest comes last. So the last lines fall, and even out the
/// end.
static QueuedTile findDenseTile(const BackwardBuilder &builder, Int number,
                                bool isCausal) {
  constexpr int64_t kRising = 64, kFalling = 256;
  // Listed peers are less alike, so fewer of them should be in step.
  int64_t grouped = builder.tiling.lists ? 1024 : 384;
  const Storage &storage = builder.storage;
  Int heads = storage.getHeads("k"), batch = storage.getBatchSize();
  Int tiles = storage.countTiles(builder.schedule, Side::Keys) / batch;
  Int lines = heads * batch, zero = lines.like(0);
  auto getItem = [&](Int line, Int tile) -> WorkItem {
    Int sequence = line / heads;
    return {sequence, line % heads, tile, zero, sequence * tiles + tile};
  };
  if (!isCausal) {
    auto [line, rank] = Lines{lines, tiles}.find(number, zero.like(kFalling));
    return {getItem(line, rank)};
  }
  // With grouped heads, the diagonal would space the peers too far.
  Int isSingle = storage.getHeads("q") == heads;
  Int falling = (tiles + (kFalling - 1)) / tiles;
  Int rising = isSingle.select((lines - falling).max(0), zero);
  Int rises = number < rising * tiles, skipped = rises.select(zero, rising);
  Int together = isSingle.select(zero.like(kFalling), zero.like(grouped));
  together = rises.select(zero.like(kRising), together);
  Lines own = {rises.select(rising, lines - rising), tiles};
  auto [line, rank] = own.find(number - skipped * tiles, together);
  return {getItem(line + skipped, rises.select(tiles - 1 - rank, rank)), rises};
}

void Relay::buildGrads(BackwardBuilder builder) const {
  auto &[b, op, tiling, schedule, storage] = builder;
  addTo(storage);
  MaskAnalysis mask(op.getMask(), MaskAnalysis::Queries);
  auto build = [&](const QueuedTile &found) {
    ResidentKeys::forItem(b, op, mask, storage, schedule, found.item,
                          [&](const ResidentKeys &tile) {
                            Peer peer(builder, *this, tile, found.rises);
                            sumKeyGrads(builder, BackwardLoop::Dkv, tile,
                                        &peer);
                          });
  };

  Int count = buildFormula(b, items);
  auto queue = WorkQueueOp::create(b, count, storage[kCounters], count.like(0));
  OpBuilder::InsertionGuard guard(b);
  Int number(b,
             b.createBlock(&queue.getRegion(), {}, b.getI32Type(), b.getLoc())
                 ->getArgument(0));
  if (!op.getKvOffsets())
    return build(findDenseTile(builder, number, mask.isBanded() && !byHead));
  Int heads = storage.getHeads("k");
  FoundTile found = storage.findTile(schedule, number / heads, Side::Keys);
  buildIf(b, found.exists, [&] {
    build({{found.batch, number % heads, found.tile, number.like(0),
            found.number}});
  });
}

Value Relay::loadScaled(const BackwardBuilder &builder, Int index) const {
  const auto &[b, op, tiling, schedule, storage] = builder;
  RankedTensorType type = tiling.getTileType(columns, b.getF32Type());
  if (isPlain())
    return builder.scale(
        LoadOp::create(b, type, getRows(storage, index), index.like(0)));
  Value counter = buildFormula(b, getFirstVisits()) + index;
  Int visits(b, ReadOp::create(b, b.getI32Type(), storage[kCounters], counter));
  Value sum = builder.scale(LoadSumOp::create(b, type, storage[kSums], index));
  return (visits > 0).select(sum, builder.number(sum, 0));
}

void Relay::buildRound(BackwardBuilder builder) const {
  auto &[b, op, tiling, schedule, storage] = builder;
  addTo(storage);
  auto round = [&](const WorkItem &item, const Span &rows) {
    Value sum = loadScaled(builder, findSum(storage, item.head, item.number));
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
           const ResidentKeys &tile, Value rises)
    : walk{rises, relay.byHead}, builder(builder), relay(relay), tile(tile),
      rank(tile.item.tile), clear(getClear()),
      firstSum(builder.storage.findFirstTile(relay.queries, tile.item.batch)
                   .number) {
  if (!rises)
    return;
  Int last = (tile.sequence.keys.length - 1) / builder.schedule.getQueries();
  rank = Int(builder.b, rises).select(last - rank, rank);
}

/// The peers before this one visit only queries that the mask leaves to their
/// keys together. Up to the first of those, there is nothing to wait for.
Int Peer::getClear() const {
  Int zero = tile.key.like(0), lastKey = tile.sequence.keys.length - 1;
  Int rises =
      walk.rises ? zero.like(walk.rises) : Int::constant(builder.b, 0, 1);
  Int next = (tile.key + builder.schedule.getQueries()).min(lastKey);
  Int from = rises.select(next, zero);
  Interval rows =
      tile.getRows({from, rises.select(lastKey, (tile.key - 1).max(0))});
  Int row = rises.select(rows.first, rows.last);
  row = row.min(tile.sequence.length - 1).max(0);
  return tile.getPosition(tile.getHeads().first, row, walk);
}

Int Peer::getFirst(Int head) const {
  Int first = walk.byHead ? head : tile.item.head;
  first = first * builder.storage.countTiles(builder.schedule, Side::Keys);
  return first + tile.item.number - tile.item.tile + 1;
}

SmallVector<Value> Peer::start(const Route &route) const {
  IRBuilder &b = builder.b;
  Interval heads = tile.getHeads();
  Int isDone = route.end == route.begin, zero = rank.like(0);
  Int end = (walk.byHead ? heads.last : heads.first) + 1;
  buildFor(b, heads.first, isDone.select(end, heads.first), {},
           [&](Int head, ValueRange) {
             TellPeersOp::create(b, builder.storage[kCounters],
                                 getFirst(head) + rank, zero, isDone);
             return SmallVector<Value>();
           });
  return {getFirst(heads.first) + rank - 1, clear};
}

SmallVector<Value> Peer::add(ValueRange state, const QueryStep &step,
                             Value slopes, Value keys) const {
  IRBuilder &b = builder.b;
  const Storage &storage = builder.storage;
  Int number = step.row / relay.queries.getQueries() + firstSum;
  Int sum = relay.findSum(storage, step.head, number);
  Int position = tile.getPosition(step.head, step.row, walk) + 1;
  Int first = getFirst(step.head), own = first + rank;
  Int peer(b, state[0]), known(b, state[1]);
  if (walk.byHead) {
    peer = step.isFirst.select(own - 1, peer);
    known = step.isFirst.select(clear, known);
  }
  Value visits;
  if (!relay.isPlain())
    visits = buildFormula(b, relay.getFirstVisits()) + sum;
  auto turn = AwaitPeersOp::create(b, storage[kCounters], first, peer, known,
                                   position, visits);
  AddProductOp::create(b, slopes, keys, storage[kSums], sum, turn.getIsFirst());
  TellPeersOp::create(b, storage[kCounters], own, position, step.isLast);
  return {turn.getNextPeer(), turn.getNextKnown()};
}
