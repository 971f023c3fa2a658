//===- ResidentKeys.cpp - A tile of keys, and the queries that see it -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ResidentKeys.h"

using namespace mlir;
using namespace mlir::fa;

static Int countGroup(const Storage &storage) {
  Int heads = storage.getHeads("q");
  return heads / storage.getHeads("k");
}

ResidentKeys::ResidentKeys(IRBuilder &b, AttentionOpInterface op,
                           const MaskAnalysis &mask, const Storage &storage,
                           ScheduleAttr schedule, const WorkItem &item,
                           const SequenceSpans &sequence)
    : item(item), sequence(sequence), key(item.tile * schedule.getQueries()),
      b(b), op(op), mask(mask), storage(storage), schedule(schedule),
      group(countGroup(storage)),
      ownHeads{item.head * group, (item.head + 1) * group - 1},
      ownKeys{key,
              schedule.getQueries() == 1
                  ? key
                  : (key + schedule.getQueries()).min(sequence.keys.length) -
                        1} {}

void ResidentKeys::forEach(IRBuilder &b, AttentionOpInterface op,
                           const MaskAnalysis &mask, const Storage &storage,
                           ScheduleAttr schedule, Int heads,
                           function_ref<void(const ResidentKeys &)> body) {
  auto build = [&](const WorkItem &item, const Span &) {
    forItem(b, op, mask, storage, schedule, item, body);
  };
  storage.forEachTile(schedule, heads, {}, build, Side::Keys);
}

void ResidentKeys::forItem(IRBuilder &b, AttentionOpInterface op,
                           const MaskAnalysis &mask, const Storage &storage,
                           ScheduleAttr schedule, const WorkItem &item,
                           function_ref<void(const ResidentKeys &)> body) {
  Span queries = storage.getQueries(item.batch, item.batch.like(1));
  SequenceSpans sequence = {item.batch, queries, storage.getKeys(item.batch),
                            storage.getQueryLength(item.batch, queries)};
  buildIf(b, item.tile * schedule.getQueries() < sequence.keys.length,
          [&] { body({b, op, mask, storage, schedule, item, sequence}); });
}

Interval ResidentKeys::getRows(Interval heads, Interval keys,
                               MaskAnalysis::Certainty certainty) const {
  Interval all = {key.like(0), sequence.length - 1};
  if (op.getMask().empty())
    return all;
  Place place = sequence.getPlace(op, storage, heads, all, keys);
  Interval found = mask.buildVisible(b, place, certainty);
  Int shift = sequence.getShift(op);
  return {found.first - shift, found.last - shift};
}

std::pair<Int, Int> ResidentKeys::getQueryTiles() const {
  Interval rows = getRows(ownKeys);
  Int any = rows.first <= rows.last, begin = rows.first / schedule.getKeys();
  return {begin, any.select(rows.last / schedule.getKeys() + 1, begin)};
}

Interval ResidentKeys::areSeenBy(Interval heads, Interval rows) const {
  if (op.getMask().empty())
    return Interval::of(Int::constant(b, 1, 1));
  Place place = sequence.getPlace(op, storage, heads, rows, ownKeys);
  return Intervals(b, op.getMask(), place).getResult();
}

Interval ResidentKeys::classify(Int row) const {
  Int last = row + (schedule.getKeys() - 1);
  Interval visible = areSeenBy(ownHeads, {row, last.min(sequence.length - 1)});
  return {visible.first & (last < sequence.length), visible.last};
}

Route ResidentKeys::getRoute() const {
  if (storage.getLists())
    return getListedRoute(b, storage, item);
  auto [begin, end] = getQueryTiles();
  if (!mask.isClosedForm())
    return {begin, end, {}, Interval{key.like(0), key.like(-1)}};
  return {begin, end, {}, getRows(ownHeads, ownKeys, MaskAnalysis::Surely)};
}

Int ResidentKeys::countSteps(const Route &route) const {
  return (route.end - route.begin) * group;
}

QueryStep ResidentKeys::getStep(const Route &route, Int index,
                                Walk walk) const {
  int64_t rows = schedule.getKeys();
  Int tiles = route.end - route.begin;
  Int length = walk.byHead ? tiles.max(1) : tiles * group;
  Int inPass = walk.byHead ? index % length : index;
  Int passed = walk.byHead ? inPass : index / group;
  Int head = (walk.byHead ? index / length : index % group) + ownHeads.first;
  Int tile = route.end - 1 - passed;
  if (walk.rises)
    tile = Int(b, walk.rises).select(route.begin + passed, tile);
  Int isFirst = inPass == 0, isLast = inPass == length - 1;
  if (!route.plain) {
    auto [row, isFull] = getListedTile(b, storage, route, tile, rows);
    return {head, row, isFull, isFirst, isLast};
  }
  Int row = tile * rows, starts = row >= route.plain->first;
  return {head, row, starts & (row + (rows - 1) <= route.plain->last), isFirst,
          isLast};
}

Int ResidentKeys::getPosition(Int head, Int row, Walk walk) const {
  Int tile = row / schedule.getKeys();
  Int passed = (sequence.length - 1) / schedule.getKeys() - tile;
  if (walk.rises)
    passed = Int(b, walk.rises).select(tile, passed);
  return walk.byHead ? passed : passed * group + head - ownHeads.first;
}

Int ResidentKeys::isWhole() const {
  return key + schedule.getQueries() <= sequence.keys.length;
}

Place ResidentKeys::getElementPlace(Int tileRow, Int column,
                                    const QueryStep &step) const {
  Interval row = Interval::of(step.row + column);
  return sequence.getPlace(op, storage, Interval::of(step.head), row,
                           Interval::of(key + tileRow));
}

Value ResidentKeys::map(Value tile, const QueryStep &step,
                        PairFunction function) const {
  auto mapped = ModifyOp::create(b, tile);
  buildPairwise(b, mapped, function, [&](Int tileRow, Int column) {
    return getElementPlace(tileRow, column, step);
  });
  return mapped;
}

Value ResidentKeys::hide(Value scores, const QueryStep &step,
                         bool spareKeys) const {
  auto isVisible = [&](Int tileRow, Int column) -> Value {
    Place element = getElementPlace(tileRow, column, step);
    auto unlessSpare = [&](Int last) {
      if (!spareKeys)
        return last - step.row;
      Int none = last.like(-1),
          exists = element.key.first < sequence.keys.length;
      return exists.select(last - step.row, none);
    };
    if (!mask.isClosedForm()) {
      Int exists = column <= unlessSpare(sequence.length - 1);
      return exists & Intervals(b, op.getMask(), element).getResult().first;
    }
    Interval rows = getRows(element.head, element.key, MaskAnalysis::Possibly);
    Int starts = column >= rows.first - step.row;
    return starts & (column <= unlessSpare(rows.last));
  };
  return buildElementwise(b, MaskOp::create(b, scores), {}, isVisible);
}
