//===- QueryTile.cpp - A tile of queries, and the keys that it sees -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "QueryTile.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fa;

QueryTile::QueryTile(IRBuilder &b, AttentionOpInterface op,
                     const MaskAnalysis &mask, const Storage &storage,
                     ScheduleAttr schedule, const WorkItem &item,
                     const Span &queries)
    : item(item), queries(queries), keys(storage.getKeys(item.batch)),
      row(item.tile * schedule.getPositions()), b(b), op(op), mask(mask),
      storage(storage), schedule(schedule),
      length(storage.getQueryLength(item.batch, queries)),
      lastRow((row + schedule.getPositions()).min(length) - 1) {}

void QueryTile::forEachPart(ScheduleAttr parts,
                            function_ref<void(const QueryTile &)> body) const {
  int64_t rows = parts.getPositions();
  Int end = (row + schedule.getPositions()).min(queries.length);
  Int first = row / rows;
  buildFor(b, first, (end + (rows - 1)) / rows, {}, [&](Int tile, ValueRange) {
    WorkItem part = {item.batch, item.head, tile, item.partition, item.number};
    body({b, op, mask, storage, parts, part, queries});
    return SmallVector<Value>();
  });
}

Int QueryTile::getKeyHead() const {
  Int heads = storage.getHeads("q");
  return item.head / (heads / storage.getHeads("k"));
}

//===----------------------------------------------------------------------===//
// Places
//===----------------------------------------------------------------------===//

Int SequenceSpans::getShift(AttentionOpInterface op) const {
  return op.getAlignment() == Alignment::TopLeft ? length.like(0)
                                                 : keys.length - length;
}

Place SequenceSpans::getPlace(AttentionOpInterface op, const Storage &storage,
                              Interval heads, Interval rows,
                              Interval range) const {
  Int zero = length.like(0), shift = getShift(op);
  Int first = rows.first + shift;
  return {.batch = Interval::of(batch),
          .head = heads,
          .query = {first, rows.isPoint() ? first : rows.last + shift},
          .key = range,
          .row = rows,
          .qLength = length,
          .kvLength = keys.length,
          .qOffset = op.getQOffsets() ? zero.like(queries.start) : zero,
          .kvOffset = op.getKvOffsets() ? zero.like(keys.start) : zero,
          .captures = &storage.getCaptures()};
}

Place QueryTile::getPlace(Interval heads, Interval rows, Interval range) const {
  return SequenceSpans{item.batch, queries, keys, length}.getPlace(
      op, storage, heads, rows, range);
}

Place QueryTile::getTilePlace(Interval range) const {
  int64_t heads = schedule.getHeads();
  return getPlace({item.head, heads > 1 ? item.head + (heads - 1) : item.head},
                  {row, lastRow}, range);
}

Int QueryTile::getFirstKey(Int tileRow, Int key) const {
  if (schedule.getSlices() == 1)
    return key;
  return tileRow / schedule.getQueries() *
             (schedule.getKeys() / schedule.getSlices()) +
         key;
}

Place QueryTile::getElementPlace(Int tileRow, Int column, Int key) const {
  Int own = schedule.getStack() > 1 ? tileRow % schedule.getQueries() : tileRow;
  Int head = item.head + own % schedule.getHeads();
  Int query = row + own / schedule.getHeads();
  return getPlace(Interval::of(head), Interval::of(query),
                  Interval::of(getFirstKey(tileRow, key) + column));
}

Value fa::buildElementwise(IRBuilder &b, Operation *op, TypeRange leading,
                           function_ref<Value(Int, Int)> body) {
  SmallVector<Type> types(leading);
  types.append(2, b.getI32Type());
  OpBuilder::InsertionGuard guard(b);
  Block *block = b.createBlock(&op->getRegion(0), {}, types,
                               SmallVector<Location>(types.size(), b.getLoc()));
  ValueRange position = block->getArguments().take_back(2);
  fa::YieldOp::create(b, body({b, position[0]}, {b, position[1]}));
  return op->getNumResults() ? op->getResult(0) : Value();
}

void fa::buildPairwise(IRBuilder &b, Operation *op, PairFunction function,
                       function_ref<Place(Int, Int)> getPlace) {
  buildElementwise(b, op, b.getF32Type(), [&](Int row, Int column) {
    return function(op->getRegion(0).getArgument(0), getPlace(row, column));
  });
}

Value QueryTile::map(Value tile, Int key, PairFunction function) const {
  auto mapped = ModifyOp::create(b, tile);
  buildPairwise(b, mapped, function, [&](Int tileRow, Int column) {
    return getElementPlace(tileRow, column, key);
  });
  return mapped;
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

Interval QueryTile::getVisibleKeys() const {
  return mask.buildVisible(b, getTilePlace(getAllKeys()),
                           MaskAnalysis::Possibly);
}

Int QueryTile::getSeenLength() const {
  if (op.getMask().empty() || !mask.showsOneRun())
    return keys.length;
  Place place = getPlace(Interval::of(item.head), {row.like(0), length - 1},
                         getAllKeys());
  return mask.buildVisible(b, place, MaskAnalysis::Possibly).last + 1;
}

Int QueryTile::sees(Int key) const {
  int64_t heads = mask.dependsOnHead() ? schedule.getHeads() : 1;
  // The last rows come first, since they see the most under most masks.
  auto ask = [&](Int index, ValueRange seen) -> SmallVector<Value> {
    auto evaluate = [&]() -> SmallVector<Value> {
      Place element =
          getPlace(Interval::of(item.head + index % heads),
                   Interval::of(lastRow - index / heads), Interval::of(key));
      return {Intervals(b, op.getMask(), element).getResult().first};
    };
    return buildIf(b, ~Int(b, seen.front()), seen, evaluate).getResults();
  };
  Int rows = (key < keys.length).select(lastRow + 1 - row, row.like(0));
  Value no = Int::constant(b, 0, 1);
  return {b, buildFor(b, row.like(0), rows * heads, no, ask).getResult(0)};
}

std::pair<Int, Int> QueryTile::getKeyTiles(Interval visible) const {
  Int any = visible.first <= visible.last;
  if (op.getQLengths())
    any = any & (row <= lastRow);
  if (op.getPageTable() && mask.showsOneRun() && mask.isBanded())
    any =
        any & mask.buildHasWidth(b, getPlace(Interval::of(item.head),
                                             Interval::of(row), getAllKeys()));
  Int begin = visible.first / schedule.getKeys();
  return {begin, any.select(visible.last / schedule.getKeys() + 1, begin)};
}

static Int readList(IRBuilder &b, const Storage &storage, Value list,
                    Int index) {
  return {b, ReadOp::create(b, b.getI32Type(), storage["lists"],
                            ValueRange{list, index}, /*broadcast=*/false)};
}

Route fa::getListedRoute(IRBuilder &b, const Storage &storage,
                         const WorkItem &item) {
  Int list = storage.getLists()->find(b, storage, item);
  return {list.like(0), readList(b, storage, list, list.like(0)), list};
}

static std::pair<Int, Int> decode(Int entry, int64_t rows) {
  return {entry / 2 * rows, entry % 2 == 1};
}

std::pair<Int, Int> fa::getListedTile(IRBuilder &b, const Storage &storage,
                                      const Route &route, Int index,
                                      int64_t rows) {
  return decode(readList(b, storage, route.list, index + 1), rows);
}

bool QueryTile::listsLevelTiles() const {
  return isa<AttentionOp>(*op) && !storage.getLists()->isExact &&
         !mask.getLabels().empty();
}

Route QueryTile::getRoute() const {
  if (storage.getLists() && !storage.getLists()->isOnlyCounter()) {
    Route route = getListedRoute(b, storage, item);
    route.plain = getPlainKeys();
    return route;
  }
  auto [begin, end] = getKeyTiles(getVisibleKeys());
  return {begin, end, {}, getPlainKeys()};
}

KeyTile QueryTile::getKeyTile(const Route &route, Int index) const {
  auto isInBounds = [&](Int key) {
    Int ends = key + (schedule.getKeys() - 1) <= route.plain->last;
    if (matchPattern(Value(route.plain->first), m_Zero()))
      return ends;
    return ends & (key >= route.plain->first);
  };
  if (!route.list) {
    Int key = index * schedule.getKeys();
    if (mask.isClosedForm())
      return {key, isInBounds(key)};
    Int never = Int::constant(b, 0, 1);
    return {key, never, isInBounds(key), never};
  }
  Int entry = readList(b, storage, route.list, index + 1);
  Value isLevel;
  if (listsLevelTiles()) {
    isLevel = entry >= kLevelBit;
    entry = entry % kLevelBit;
  }
  auto [key, meets] = decode(entry, schedule.getKeys());
  Int isInside = isInBounds(key);
  if (mask.isClosedForm())
    return {key, isInside};
  return {key, isInside & meets, isInside, meets, isLevel};
}

/// Padding rows are stored, so they must be hidden.
Int QueryTile::hasNoPadding() const {
  if (!op.getQLengths())
    return Int::constant(b, 1, 1);
  return length >= (row + schedule.getPositions()).min(queries.length);
}

Interval QueryTile::getPlainKeys() const {
  Interval plain =
      mask.buildVisible(b, getTilePlace(getAllKeys()), MaskAnalysis::Surely);
  Int none = row.like(-1);
  return {plain.first, hasNoPadding().select(plain.last, none)};
}

TileClass QueryTile::classify(Int key) const {
  Int last = key + (schedule.getKeys() - 1);
  if (mask.isClosedForm()) {
    Interval plain = getPlainKeys();
    Int starts = key >= plain.first;
    return {{starts & (last <= plain.last), starts.like(1)}};
  }
  Place place = getTilePlace({key, last.min(keys.length - 1)});
  Intervals values(b, op.getMask(), place);
  Interval visible = values.getResult();
  if (storage.getLists()->isExact) {
    Int isWhole = last < keys.length;
    return {{visible.first & isWhole & hasNoPadding(), visible.last}};
  }
  visible.first = meetsRest(values).first;
  if (!listsLevelTiles())
    return {visible};
  Int isLevel = visible.last;
  for (Value label : mask.getLabels())
    isLevel = isLevel & (values[label].first == values[label].last);
  return {visible, isLevel};
}

Interval QueryTile::meetsRest(const Intervals &values) const {
  Interval all = values[mask.getUnsolved().front()];
  for (Value condition : mask.getUnsolved().drop_front())
    all = {all.first & values[condition].first,
           all.last & values[condition].last};
  return all;
}

Value QueryTile::hide(Value scores, Int key, Conditions conditions) const {
  auto isVisible = [&](Int tileRow, Int column) -> Value {
    Place element = getElementPlace(tileRow, column, key), line = element;
    auto getRest = [&] {
      return meetsRest(Intervals(b, op.getMask(), element)).first;
    };
    if (conditions == LevelRest)
      element.key = Interval::of(key);
    if (conditions == Rest || conditions == LevelRest)
      return getRest();
    line.key = getAllKeys();
    // Bounds cost one comparison an element, however many conditions they
    // stand for.
    Interval bounds = mask.buildVisible(
        b, line,
        mask.isClosedForm() ? MaskAnalysis::Possibly : MaskAnalysis::Surely);
    if (op.getQLengths()) {
      Int none = row.like(-1);
      bounds.last = (line.row.first <= lastRow).select(bounds.last, none);
    }
    Int first = getFirstKey(tileRow, key);
    Int visible = column <= bounds.last - first;
    if (Value(bounds.first) != Value(line.key.first))
      visible = visible & (column >= bounds.first - first);
    if (conditions == All && !mask.isClosedForm())
      visible = visible & getRest();
    return visible;
  };
  return buildElementwise(b, MaskOp::create(b, scores), {}, isVisible);
}

Value QueryTile::hide(Value scores, const KeyTile &tile) const {
  if (!tile.meetsRest)
    return hide(scores, tile.key);
  auto hiding = [&](Conditions conditions) {
    return [&, conditions] {
      return SmallVector{hide(scores, tile.key, conditions)};
    };
  };
  auto hideRest = [&]() -> SmallVector<Value> {
    if (!tile.isLevel)
      return hiding(Rest)();
    return buildIf(b, tile.isLevel, hiding(LevelRest), hiding(Rest))
        .getResults();
  };
  scores =
      buildIf(b, ~Int(b, tile.isInBounds), scores, hiding(Bounds)).getResult(0);
  return buildIf(b, ~Int(b, tile.meetsRest), scores, hideRest).getResult(0);
}

//===----------------------------------------------------------------------===//
// Scores
//===----------------------------------------------------------------------===//

Value QueryTile::readScale(StringRef name, Value head) const {
  Value scale = storage[name];
  auto type =
      dyn_cast_if_present<RankedTensorType>(scale ? scale.getType() : nullptr);
  if (!type)
    return scale;
  return ReadOp::create(b, b.getF32Type(), scale,
                        SmallVector<Value>(type.getRank(), head),
                        /*broadcast=*/false);
}

bool QueryTile::scalesRows() const {
  auto type = dyn_cast_if_present<RankedTensorType>(
      op.getQScale() ? op.getQScale().getType() : nullptr);
  return type && type.getRank() == 1 && schedule.getHeads() > 1;
}

bool QueryTile::needsModifying() const {
  return !op.getScore().empty() || scalesRows();
}

Value fa::buildDefaultScale(IRBuilder &b, AttentionOpInterface op) {
  return buildFloat(b, b.getF32Type(),
                    1 / std::sqrt(static_cast<double>(op.getDepth())));
}

Value fa::buildScale(IRBuilder &b, AttentionOpInterface op,
                     const Storage &storage) {
  Value scale = storage["scale"];
  return scale ? scale : buildDefaultScale(b, op);
}

Value QueryTile::getScale() const {
  Value scale = buildScale(b, op, storage);
  for (Value factor : {scalesRows() ? Value() : readScale("q_scale", item.head),
                       readScale("k_scale", getKeyHead())})
    if (factor)
      scale = arith::MulFOp::create(b, scale, factor);
  return scale;
}

std::optional<Dropout> fa::buildDropout(IRBuilder &b, const Storage &storage,
                                        Value batch) {
  if (!storage["dropout"])
    return std::nullopt;
  Value seed = ReadOp::create(b, b.getI64Type(), storage["seed"], ValueRange());
  return Dropout(b, storage["dropout"], seed, batch);
}

Value QueryTile::getValueScale() const {
  Value scale = readScale("v_scale", getKeyHead());
  if (!op.getDropout())
    return scale;
  Value gain = Dropout::buildGain(b, storage["dropout"]);
  return scale ? arith::MulFOp::create(b, scale, gain) : gain;
}

Value QueryTile::modify(Value scores, Value scale, Int key) const {
  // Stats must fit the scores of the backward pass to the last bit.
  auto flags = op.hasStats() ? arith::FastMathFlags::none
                             : arith::FastMathFlags::contract;
  return map(scores, key, [&](Value dot, const Place &element) -> Value {
    if (scalesRows())
      scale = arith::MulFOp::create(b, scale,
                                    readScale("q_scale", element.head.first));
    Value score = arith::MulFOp::create(b, dot, scale, flags);
    if (op.getScore().empty())
      return score;
    return Intervals(b, op.getScore(), element, score).getResult().first;
  });
}

Value QueryTile::getSinks(RankedTensorType type) const {
  Type f32 = b.getF32Type();
  auto getSink = [&](Int tileRow, Int column) -> Value {
    Value sinks = storage["sinks"];
    Value head = getElementPlace(tileRow, column, row.like(0)).head.first;
    Value sink = convertFloat(
        b, ReadOp::create(b, getElementTypeOrSelf(sinks), sinks, head, false),
        f32);
    // It counts once, however the keys are split.
    Value none = buildFloat(b, f32, kMinusInfinity);
    return (item.partition == 0).select(sink, none);
  };
  return buildElementwise(b, ModifyOp::create(b, buildFloat(b, type, 0)), f32,
                          getSink);
}
