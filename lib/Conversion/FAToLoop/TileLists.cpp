//===- TileLists.cpp - The lists of tiles in the workspace ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Storage.h"

using namespace mlir;
using namespace mlir::fa;

/// Returns a bound on the rows that stream past a tile of `side`.
static Formula getStreamedRows(AttentionOpInterface op, Side side) {
  if (auto forward = dyn_cast<AttentionOp>(*op))
    return getCallSizes(forward).mostKeys;
  NamedOperand tensor = op.getNamedOperands()[side == Side::Queries];
  return Formula::size(tensor.name, tensor.getDims().row);
}

/// Returns `count` where `varies` is 1, and else 1.
static Formula countIf(const Formula &varies, const Formula &count) {
  if (varies.isZero())
    return 1;
  return varies.str() == "1" ? count : max(varies * count, 1);
}

TileLists::TileLists(AttentionOpInterface op, ScheduleAttr schedule,
                     MaskVariety variety, bool marks, Formula offset, Side side)
    : schedule(schedule), side(side), variety(std::move(variety)), marks(marks),
      offset(std::move(offset)),
      tiles(ceilDiv(getStreamedRows(op, side), schedule.getKeys())) {
  NamedOperand tensor = op.getNamedOperands()[side == Side::Keys];
  Dims dims = tensor.getDims();
  count = dims.batch ? countIf(this->variety.bySequence,
                               Formula::size(tensor.name, kBatchDim)) *
                           getTileCount(schedule, side)
                     : getTileCount(schedule, side, /*isRagged=*/true);
  if (!this->variety.byHead.isZero())
    count = count * countIf(this->variety.byHead,
                            Formula::size(tensor.name, dims.head) /
                                schedule.getHeads());
}

int64_t TileLists::countMarkWords() const {
  return 1 + llvm::divideCeilSigned(schedule.getKeys(), 32);
}

/// Builds `ifSo` where `varies` is 1, and else `otherwise`.
static Int choose(IRBuilder &b, const Formula &varies, Int ifSo,
                  Int otherwise) {
  if (varies.isZero())
    return otherwise;
  return varies.str() == "1"
             ? ifSo
             : (buildFormula(b, varies) == 1).select(ifSo, otherwise);
}

Int TileLists::getHeads(IRBuilder &b, const Storage &storage) const {
  Int all = storage.getHeads(getTensor(side));
  return choose(b, variety.byHead, all, all.like(schedule.getHeads()));
}

Int TileLists::isMadeFor(IRBuilder &b, const WorkItem &item) const {
  return choose(b, variety.bySequence, Int::constant(b, 1, 1), item.batch == 0);
}

Int TileLists::find(IRBuilder &b, const Storage &storage,
                    const WorkItem &item) const {
  Int number = choose(b, variety.bySequence, item.number, item.tile);
  Int packs = storage.getHeads(getTensor(side)) / schedule.getHeads();
  return choose(b, variety.byHead,
                number * packs + item.head / schedule.getHeads(), number);
}

void TileLists::sortLastTiles(AttentionOpInterface op) {
  if (!hasCounter() || op.getQOffsets() || !variety.byHead.isZero())
    return;
  constexpr int64_t kMostTiles = 512, kMostPositions = 32768;
  mostSorted = std::min(kMostTiles, kMostPositions / schedule.getPositions());
  sorted = Formula(getWorkCount(op, schedule) > Formula::processors()) *
           min(getTileCount(schedule, side), mostSorted);
  sortedElements = min(Formula::size("q", kRowDim), kMostPositions) *
                   (op.getDepth() + op.getValueDepth());
}

Formula TileLists::countTogether() const {
  constexpr int64_t kFewRounds = 12, kCachedElements = 20 << 20;
  Formula packs =
      Formula::size(getTensor(side), kHeadDim) / schedule.getHeads();
  Guard isShort = getTileCount(schedule, side, /*isRagged=*/false) * packs <=
                      kFewRounds * Formula::processors() &&
                  variety.byHead == 0;
  if (!mostSorted)
    return max(Formula(isShort) * packs, 1);
  // Sorted tiles jump about, so the cache should hold the keys of them all.
  auto fits = [&](const Formula &count) {
    return count * sortedElements <= kCachedElements;
  };
  Formula most = Formula(isShort && fits(packs)) * packs;
  for (int64_t count : {2, 4, 8})
    most = max(most, count * Formula(packs % count == 0 && fits(count)));
  return max(most, 1);
}

Int TileLists::getTileAt(IRBuilder &b, const Storage &storage, Int batch,
                         Int place) const {
  if (!mostSorted)
    return place;
  Int first = choose(b, variety.bySequence,
                     batch * buildFormula(b, getTileCount(schedule, side)),
                     batch.like(0));
  Value tile = ReadOp::create(b, b.getI32Type(), storage["order"],
                              ValueRange{first + place, place.like(0)},
                              /*broadcast=*/false);
  return (place < buildFormula(b, sorted)).select(Int(b, tile), place);
}

Formula TileLists::getMarksOffset() const {
  return offset + count * (1 + tiles) * sizeof(int32_t);
}

Formula TileLists::getCounterOffset() const {
  if (!marks)
    return getMarksOffset();
  return getMarksOffset() +
         count * tiles * (countMarkWords() * sizeof(int32_t));
}

Formula TileLists::getOrderOffset() const {
  return hasCounter() ? getCounterOffset() + sizeof(int32_t)
                      : getCounterOffset();
}

Formula TileLists::getEnd() const {
  return mostSorted ? getOrderOffset() + count * sizeof(int32_t)
                    : getOrderOffset();
}
