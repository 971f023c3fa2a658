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
    Span queries = storage.getQueries(item.batch, item.batch.like(1));
    SequenceSpans sequence = {item.batch, queries, storage.getKeys(item.batch),
                              storage.getQueryLength(item.batch, queries)};
    buildIf(b, item.tile * schedule.getQueries() < sequence.keys.length,
            [&] { body({b, op, mask, storage, schedule, item, sequence}); });
  };
  storage.forEachTile(schedule, heads, {}, build, Side::Keys);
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
  Interval rows = getRows(ownHeads, ownKeys, MaskAnalysis::Possibly);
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
  return {begin, end, {}, getRows(ownHeads, ownKeys, MaskAnalysis::Surely)};
}

Int ResidentKeys::countSteps(const Route &route) const {
  return (route.end - route.begin) * group;
}

QueryStep ResidentKeys::getStep(const Route &route, Int index) const {
  int64_t rows = schedule.getKeys();
  Int count = (route.end - route.begin).max(1);
  Int head = index / count + ownHeads.first, tile = index % count + route.begin;
  if (!route.plain) {
    auto [row, isFull] = getListedTile(b, storage, route, tile, rows);
    return {head, row, isFull};
  }
  Int row = tile * rows, starts = row >= route.plain->first;
  return {head, row, starts & (row + (rows - 1) <= route.plain->last)};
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

Value ResidentKeys::hide(Value scores, const QueryStep &step) const {
  auto isVisible = [&](Int tileRow, Int column) -> Value {
    Place element = getElementPlace(tileRow, column, step);
    if (!mask.isClosedForm()) {
      Int exists = column < sequence.length - step.row;
      return exists & Intervals(b, op.getMask(), element).getResult().first;
    }
    Interval rows = getRows(element.head, element.key, MaskAnalysis::Possibly);
    Int starts = column >= rows.first - step.row;
    return starts & (column <= rows.last - step.row);
  };
  return buildElementwise(b, MaskOp::create(b, scores), {}, isVisible);
}
