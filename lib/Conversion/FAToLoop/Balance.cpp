//===- Balance.cpp - Equal runs of work, from the real lengths ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Balance.h"

using namespace mlir;
using namespace mlir::fa;

/// Starting and ending a tile take about as long as this many steps.
constexpr int64_t kOverhead = 1;
/// A shorter run would not repay the merge of its part.
constexpr int64_t kLeastRun = 2;
/// More steps than any tile has.
constexpr int64_t kEndless = 2 * kMaxLength;

/// Under `batch_invariant`, a part has this many keys, or more if the parts
/// would not fit into the rows and the bytes that a sequence may have.
constexpr int64_t kFixedKeys = 512, kFixedRows = 64, kFixedBytes = 2 << 20;
/// Such a tile is merged by this many workers at most. Any other has one for
/// each run that ends in it.
constexpr int64_t kFixedWorkers = 4;

/// The words of the record of the tile that a run ends in.
enum Word : uint8_t { kBatch, kHead, kStart, kRows, kParts, kPart, kWords };

static Int ceilDiv(Int number, Int divisor) {
  return (number + divisor - 1) / divisor;
}

static int64_t getFixedSteps(ScheduleAttr schedule) {
  return llvm::divideCeilSigned(kFixedKeys, schedule.getKeys());
}

static int64_t getFixedPositions(ScheduleAttr schedule) {
  return std::min(kMaxInvariantCutQueries, schedule.getPositions());
}

Balance::Balance(AttentionOp op, ScheduleAttr schedule,
                 const MaskAnalysis &mask)
    : schedule(schedule), isFixed(op.getBatchInvariant()),
      valueDepth(op.getValueDepth()),
      blocks(min(schedule.getResidents() * Formula::processors(),
                 Formula::maxBlocks())) {
  CallSizes sizes = getCallSizes(op);
  Formula packs = sizes.heads / schedule.getHeads();
  // Blocks that walk the same keys of neighbouring heads read whole lines of
  // memory together. They need equal steps, and a width that divides both.
  if (!mask.dependsOnHead())
    for (int64_t half : {1, 2, 4})
      width =
          width + half * Formula(packs % (2 * half) + blocks % (2 * half) == 0);

  positions =
      min(isFixed ? getFixedPositions(schedule) : schedule.getPositions(),
          Formula::size("q", op.getQOffsets() ? 0 : kRowDim));
  size_t rowBytes = sizeof(float) * (op.getValueDepth() + 2);
  if (!isFixed) {
    // A run starts at most one cut tile, and has parts of at most two.
    cuts = blocks;
    stride = room = 2 * positions;
  } else {
    cuts = sizes.batch * packs;
    room = max(kMaxInvariantCutQueries,
               min(kFixedRows, kFixedBytes / rowBytes / sizes.heads));
    stride = op.getKvOffsets()
                 ? 2 * positions * (sizes.mostKeys / kFixedKeys)
                 : min(room, positions * ceilDiv(sizes.mostKeys, kFixedKeys));
  }
  slots = (isFixed && op.getKvOffsets() ? packs : cuts) * stride;
  records = slots * (rowBytes * schedule.getHeads());
  end = isFixed ? records : records + cuts * (sizeof(int32_t) * kWords);
}

/// A tall tile has so many rows that finding them would take longer than
/// merging them, so a warp takes several at once.
int64_t Balance::getMergePositions(ScheduleAttr merge) const {
  constexpr int64_t kRowsForEach = 32, kMostColumns = 512;
  int64_t warpRows = 1;
  while (!isFixed && 2 * warpRows * kRowsForEach <= schedule.getQueries() &&
         2 * warpRows * valueDepth <= kMostColumns && warpRows < 4)
    warpRows *= 2;
  return warpRows * merge.getPositions();
}

/// The first rows, which all cut tiles have, come first.
SmallVector<Formula> Balance::getMergeBounds(ScheduleAttr merge) const {
  return {ceilDiv(positions, getMergePositions(merge)),
          isFixed ? kFixedWorkers : 1, cuts,
          schedule.getHeads() / merge.getHeads()};
}

WorkLine::WorkLine(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                   Storage &storage, const Balance &balance)
    : b(b), op(op), mask(mask), storage(storage), balance(balance),
      schedule(balance.schedule) {
  storage.addParts(/*batch=*/{}, balance.slots, schedule.getHeads());
  if (!balance.isFixed)
    storage.addTable("cuts", balance.records, balance.cuts, kWords);
}

QueryTile WorkLine::getTile(const FoundTile &found, Int head, Int part) {
  WorkItem item = {found.batch, head, found.tile, part, found.number};
  return {b, op, mask, storage, schedule, item, found.rows};
}

static Int countSteps(const QueryTile &tile) {
  Route route = tile.getRoute();
  return route.end - route.begin;
}

Int WorkLine::getFixedLength(const QueryTile &tile, Int steps) {
  Int rows = tile.getLength().max(1);
  Int most = (rows <= getFixedPositions(schedule))
                 .select(buildFormula(b, balance.room) / rows, rows.like(1));
  return ceilDiv(steps, most).max(getFixedSteps(schedule));
}

Int WorkLine::getFixedSlot(const QueryTile &tile) {
  Int pack = tile.item.head / schedule.getHeads();
  Int stride = buildFormula(b, balance.stride);
  if (!op.getKvOffsets())
    return (tile.item.batch * getPacks() + pack) * stride;
  // A sequence that is cut has at most two parts for each multiple of
  // `kFixedKeys` that its keys pass, so many short ones need no room.
  return pack * stride + Int(b, tile.keys.start) / kFixedKeys * 2 *
                             buildFormula(b, balance.positions);
}

/// A run takes the parts that start in it.
void WorkLine::cutAtFixedSteps(const QueryTile &tile, Window window,
                               PartBuilder build) {
  Int steps = countSteps(tile), length = getFixedLength(tile, steps);
  Int parts = ceilDiv(steps, length).max(1), rows = tile.getRealRows();
  Int firstSlot = getFixedSlot(tile);
  auto buildPart = [&](Int number, ValueRange) {
    build(number, {number * length,
                   ((number + 1) * length).min(steps),
                   parts == 1,
                   {firstSlot + number * rows, rows}});
    return SmallVector<Value>();
  };
  buildFor(b, ceilDiv(window.begin.max(0), length),
           ceilDiv(window.end, length).min(parts), {}, buildPart);
}

/// A run that ends inside a tile records that, as number `cut`.
void WorkLine::cutAtRuns(const QueryTile &tile, Window window, Int cut,
                         Int runLength, PartBuilder build) {
  Int steps = countSteps(tile), rows = tile.getRealRows();
  Int begin = window.begin.max(0), end = window.end.min(steps);
  Int before = ceilDiv(begin, runLength),
      after = ceilDiv(steps - end, runLength);
  buildIf(b, after > 0, [&] {
    Value words[kWords];
    words[kBatch] = tile.item.batch;
    words[kHead] = tile.item.head;
    words[kStart] =
        tile.queries.start ? tile.row + tile.queries.start : tile.row;
    words[kRows] = rows;
    words[kParts] = before + after + 1;
    words[kPart] = before;
    RecordOp::create(b, words, storage["cuts"], cut);
  });
  Int firstSlot = (cut - before) * buildFormula(b, balance.stride);
  build(before,
        {begin, end, before + after == 0, {firstSlot + before * rows, rows}});
}

void WorkLine::forEachPart(
    function_ref<void(const QueryTile &, const TilePart &)> body) {
  Int block(
      b, arith::IndexCastUIOp::create(
             b, b.getI32Type(), gpu::BlockIdOp::create(b, gpu::Dimension::x)));
  Int zero = block.like(0), width = buildFormula(b, balance.width);
  Int runs = buildFormula(b, balance.blocks / balance.width);
  Int run = block / width, member = block % width;
  Int tiles = storage.countTiles(schedule);
  auto find = [&](Int entry) {
    Int head = (entry / tiles * width + member) * schedule.getHeads();
    return std::pair(storage.findTile(schedule, entry % tiles), head);
  };

  auto line =
      CutWorkOp::create(b, tiles * (getPacks() / width), run, runs, kLeastRun);
  {
    OpBuilder::InsertionGuard guard(b);
    Block *region =
        b.createBlock(&line.getRegion(), {}, b.getI32Type(), b.getLoc());
    auto [found, head] = find({b, region->getArgument(0)});
    // A tile with no keys still has its zeros to store.
    Int steps = countSteps(getTile(found, head, zero)).max(1);
    fa::YieldOp::create(b, found.exists.select(steps + kOverhead, zero));
  }
  // Each lane weighs a tile of its own.
  line.walk([](ReadRangeOp range) { range.setAlone(true); });

  Int cut = member * runs + run;
  if (!balance.isFixed)
    RecordOp::create(b, SmallVector<Value>(kWords, zero), storage["cuts"], cut);
  Int first(b, line.getFirst()), last(b, line.getLast());
  auto visit = [&](Int index, ValueRange) {
    // The tile that the run enters in its middle comes last. Blocks then tend
    // to be at the same keys of a sequence's tiles, and share them in the
    // cache.
    Int entry = (index < last).select(index + 1, first);
    Int skip = (entry == first).select(line.getSkip(), zero);
    Int stop = (entry == last).select(line.getStop(), zero.like(kEndless));
    Window window = {skip - kOverhead, stop - kOverhead};
    auto [found, head] = find(entry);
    auto build = [&](Int number, const TilePart &part) {
      body(getTile(found, head, number), part);
    };
    buildIf(b, found.exists & Value(window.end > 0), [&] {
      QueryTile tile = getTile(found, head, zero);
      if (balance.isFixed)
        cutAtFixedSteps(tile, window, build);
      else
        cutAtRuns(tile, window, cut, {b, line.getLength()}, build);
    });
    return SmallVector<Value>();
  };
  buildFor(b, first, last + 1, {}, visit);
}

WorkLine::CutTile WorkLine::readCutTile(Int cut) {
  auto read = [&](Word word) -> Int {
    return {b, ReadOp::create(b, b.getI32Type(), storage["cuts"],
                              ValueRange{cut, cut.like(word)},
                              /*broadcast=*/false)};
  };
  Int part = read(kPart);
  return {read(kBatch),
          read(kHead),
          {read(kStart), read(kRows)},
          (cut - part) * buildFormula(b, balance.stride),
          read(kParts),
          part};
}

WorkLine::CutTile WorkLine::findFixedCutTile(Int cut, Int worker) {
  Int zero = cut.like(0), batch = cut / getPacks();
  Int head = cut % getPacks() * schedule.getHeads();
  FoundTile found = storage.findFirstTile(schedule, batch);
  QueryTile tile = getTile(found, head, zero);
  // Offsets that are out of order may leave a tile without its list.
  Int steps = countSteps(tile).max(0).min(
      ceilDiv(tile.keys.length, zero.like(schedule.getKeys())));
  Int parts = ceilDiv(steps, getFixedLength(tile, steps));
  Value start = found.rows.start ? found.rows.start : zero;
  return {batch,
          head,
          {start, tile.getRealRows()},
          getFixedSlot(tile),
          found.exists.select(parts, zero),
          worker};
}

void WorkLine::mergeParts(ScheduleAttr merge) {
  SmallVector<Value> bounds;
  for (const Formula &formula : balance.getMergeBounds(merge))
    bounds.push_back(buildFormula(b, formula));
  buildWorkLoop(b, bounds, [&](ArrayRef<Int> at) {
    CutTile tile =
        balance.isFixed ? findFixedCutTile(at[2], at[1]) : readCutTile(at[2]);
    Int head = at[3] * merge.getHeads();
    auto getFirstPart = [&](StringRef tensor) {
      return storage.getSequence(tensor, head.like(0), head,
                                 {tile.firstSlot, tile.rows.length},
                                 merge.getHeads());
    };
    auto getResult = [&](StringRef tensor) {
      return storage.getSequence(tensor, tile.batch, tile.head + head,
                                 tile.rows, merge.getHeads());
    };
    Value outputs = getFirstPart("o_parts"),
          maxima = getFirstPart("lse_maxima"), sums = getFirstPart("lse_sums"),
          output = getResult("out");
    SmallVector<Value> lse =
        llvm::map_to_vector(storage.getLseNames(), getResult);
    int64_t positions = balance.getMergePositions(merge);
    MergePartsOp::create(b, outputs, maxima, sums, tile.parts, tile.worker,
                         output, at[0] * positions, lse,
                         positions * merge.getHeads(),
                         balance.isFixed ? kFixedWorkers : kEndless);
  });
}
