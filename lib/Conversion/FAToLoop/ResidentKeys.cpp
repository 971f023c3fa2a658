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

static Int countTiles(Interval rows, Int firstTile, int64_t step) {
  Int any = rows.first <= rows.last, count = rows.last / step + 1 - firstTile;
  return any.select(count, count.like(0));
}

ResidentKeys::ResidentKeys(IRBuilder &b, AttentionOpInterface op,
                           const MaskAnalysis &mask, const Storage &storage,
                           ScheduleAttr schedule, const SequenceSpans &sequence,
                           Int keyHead, Int key)
    : b(b), op(op), mask(mask), storage(storage), schedule(schedule),
      sequence(sequence), key(key), group(countGroup(storage)),
      firstHead(keyHead * group), visible(getTileRows(MaskAnalysis::Possibly)),
      plain(getTileRows(MaskAnalysis::Surely)),
      firstTile(visible.first / schedule.getKeys()),
      tiles(countTiles(visible, firstTile, schedule.getKeys())) {}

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

Interval ResidentKeys::getTileRows(MaskAnalysis::Certainty certainty) const {
  Int lastKey = (key + schedule.getQueries()).min(sequence.keys.length) - 1;
  return getRows({firstHead, firstHead + group - 1}, {key, lastKey}, certainty);
}

QueryStep ResidentKeys::getStep(Int index) const {
  Int count = tiles.max(1), head = index / count + firstHead;
  Int row = (index % count + firstTile) * schedule.getKeys();
  Int starts = row >= plain.first;
  return {head, row, starts & (row + (schedule.getKeys() - 1) <= plain.last)};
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
