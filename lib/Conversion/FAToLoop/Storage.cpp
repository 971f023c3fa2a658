//===- Storage.cpp - Where a kernel finds each sequence -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Storage.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;

StringRef fa::getTensor(Side side) { return side == Side::Queries ? "q" : "k"; }

static StringRef getOffsets(Side side) {
  return side == Side::Queries ? "q_offsets" : "kv_offsets";
}

Formula fa::getTileCount(ScheduleAttr schedule, Side side) {
  return ceilDiv(Formula::size(getTensor(side), kRowDim),
                 schedule.getPositions());
}

/// In a ragged batch, the tiles of sequence `b` are numbered from `offsets[b] /
/// positions + b`. That needs no prefix sum, and leaves at most one number a
/// sequence unused.
Formula fa::getTileCount(ScheduleAttr schedule, Side side, bool isRagged) {
  Formula outermost = Formula::size(getTensor(side), 0);
  if (!isRagged)
    return outermost * getTileCount(schedule, side);
  return outermost / schedule.getPositions() +
         Formula::size(getOffsets(side), 0) - 1;
}

Formula fa::getWorkCount(AttentionOpInterface op, ScheduleAttr schedule,
                         Side side) {
  NamedOperand tensor = op.getNamedOperands()[side == Side::Keys];
  Dims dims = tensor.getDims();
  return Formula::size(tensor.name, dims.head) / schedule.getHeads() *
         getTileCount(schedule, side, !dims.batch);
}

Formula fa::getWorkspaceBytes(AttentionOp op, const Formula &splits) {
  return getRowCount(op) * splits * (sizeof(float) * (op.getValueDepth() + 2));
}

void fa::buildWorkLoop(IRBuilder &b, ValueRange bounds,
                       function_ref<void(ArrayRef<Int>)> body) {
  auto loop = WorkLoopOp::create(b, bounds);
  OpBuilder::InsertionGuard guard(b);
  Block *block =
      b.createBlock(&loop.getRegion(), {}, bounds.getTypes(),
                    SmallVector<Location>(bounds.size(), b.getLoc()));
  body(llvm::map_to_vector(block->getArguments(),
                           [&](Value index) { return Int(b, index); }));
}

Storage::Storage(IRBuilder &b, DescriptionOpInterface op) : b(b) {
  if (auto attention = dyn_cast<AttentionOpInterface>(*op)) {
    isBeforeAppend = attention.getLengthsBeforeAppend();
    sharesPairs = getSharesPairs(attention);
  }
  for (const NamedOperand &operand : op.getNamedOperands()) {
    if (operand.isStats) {
      RankedTensorType stats = operand.getType();
      auto addComponent = [&](StringRef suffix) {
        auto argument =
            ArgumentOp::create(b, stats.clone(stats.getShape().drop_back()),
                               operand.name, ArrayAttr(), /*strided=*/true);
        arguments[(operand.name + suffix).str()] = argument;
        return argument;
      };
      addComponent("");
      addComponent("_log")->setAttr(kComponentAttrName, b.getI32IntegerAttr(1));
      continue;
    }
    Type type = operand.value.getType();
    Value argument =
        isConstantScalar(operand.value)
            ? Value(b.clone(*operand.value.getDefiningOp())->getResult(0))
            : ArgumentOp::create(b, type, operand.name, ArrayAttr(),
                                 operand.isStrided);
    arguments[operand.name] = argument;
    captures.map(operand.value, argument);
  }
}

Formula Storage::addToWorkspace(StringRef name, RankedTensorType type,
                                const Formula &offset,
                                ArrayRef<Formula> sizes) {
  SmallVector<StringRef> formulas = {offset.str()};
  Formula bytes = getBytes(type.getElementType());
  for (const Formula &size : sizes) {
    formulas.push_back(size.str());
    bytes = bytes * size;
  }
  arguments[name] =
      ArgumentOp::create(b, type, name, b.getStrArrayAttr(formulas));
  return offset + bytes;
}

static RankedTensorType getDynamicType(size_t rank, Type element,
                                       int64_t last = ShapedType::kDynamic) {
  SmallVector<int64_t> shape(rank, ShapedType::kDynamic);
  shape.back() = last;
  return RankedTensorType::get(shape, element);
}

void Storage::addTable(StringRef name, const Formula &offset,
                       const Formula &rows, int64_t columns) {
  addToWorkspace(name, getDynamicType(2, b.getI32Type(), columns), offset,
                 {rows, columns});
}

void Storage::addSums(StringRef name, const Formula &offset,
                      const Formula &rows, const Formula &columns) {
  addToWorkspace(name, getDynamicType(2, b.getF32Type()), offset,
                 {rows, columns});
}

SmallVector<StringRef> Storage::getLseNames() const {
  return llvm::filter_to_vector(
      SmallVector<StringRef>{"lse", "lse_log"},
      [&](StringRef name) { return arguments.contains(name); });
}

void Storage::addLists(const TileLists &added) {
  lists = added;
  addToWorkspace("lists", getDynamicType(2, b.getI32Type()), added.offset,
                 {added.count, 1 + added.tiles});
  if (added.marks)
    addToWorkspace("marks", getDynamicType(3, b.getI32Type()),
                   added.getMarksOffset(),
                   {added.count, added.tiles, added.countMarkWords()});
  if (added.hasCounter())
    addToWorkspace("counter", getDynamicType(1, b.getI32Type()),
                   added.getCounterOffset(), {1});
  if (added.mostSorted)
    addTable("order", added.getOrderOffset(), added.count, 1);
}

void Storage::addWorkspace(const Formula &splits) {
  HostTensor out(arguments["out"]);
  Dims dims = out.getDims();
  addParts(dims.batch ? std::optional(out.getSize(kBatchDim)) : std::nullopt,
           out.getSize(dims.row), out.getSize(dims.head) * splits);
}

void Storage::addParts(const std::optional<Formula> &batch, const Formula &rows,
                       const Formula &heads) {
  int64_t depth =
      cast<ShapedType>(arguments["out"].getType()).getShape().back();
  Formula end = 0;
  auto add = [&](StringRef name, SmallVector<Formula> sizes, int64_t last) {
    if (batch)
      sizes.insert(sizes.begin(), *batch);
    end = addToWorkspace(
        name, getDynamicType(sizes.size(), b.getF32Type(), last), end, sizes);
  };
  add("o_parts", {rows, heads, depth}, depth);
  add("lse_maxima", {heads, rows}, ShapedType::kDynamic);
  add("lse_sums", {heads, rows}, ShapedType::kDynamic);
}

void Storage::addColumns(ArrayRef<StringRef> names) {
  size_t rank = cast<ShapedType>(arguments["lse"].getType()).getRank();
  SmallVector<Formula> sizes;
  for (size_t dim : llvm::seq(rank))
    sizes.push_back(Formula::size("lse", dim));
  sizes.push_back(names.size());
  addToWorkspace(kNumbersName,
                 getDynamicType(rank + 1, b.getF32Type(), std::ssize(names)), 0,
                 sizes);
  for (auto [index, name] : llvm::enumerate(names)) {
    addToWorkspace(name, getDynamicType(rank, b.getF32Type()), 0, sizes);
    auto component = arguments[name].getDefiningOp<ArgumentOp>();
    component.setStrided(true);
    component->setAttr(kComponentAttrName,
                       b.getI32IntegerAttr(static_cast<int32_t>(index)));
  }
}

Value Storage::getBits(StringRef tensor) const {
  Value bits = b.clone(*(*this)[tensor].getDefiningOp())->getResult(0);
  auto type = cast<ShapedType>(bits.getType());
  bits.setType(type.clone(b.getIntegerType(type.getElementTypeBitWidth())));
  return bits;
}

Int Storage::getHeads(StringRef tensor) const {
  HostTensor host((*this)[tensor]);
  return host.buildSize(b, host.getDims().head);
}

Span Storage::getAllRows(StringRef tensor) const {
  HostTensor host((*this)[tensor]);
  // A static length is asked of the host too, or a key loop of one trip would
  // fold away, and with it the order of its steps.
  return {{}, buildFormula(b, host.getSize(host.getDims().row))};
}

Int Storage::getBatchSize() const {
  if (Value offsets = (*this)["q_offsets"])
    return HostTensor(offsets).buildSize(b, 0) - 1;
  HostTensor out((*this)["out"]);
  return out.getDims().batch ? out.buildSize(b, kBatchDim)
                             : Int::constant(b, 1);
}

Int Storage::lookUp(StringRef tensor, Value index, Value limit) const {
  return {b, LookupOp::create(b, (*this)[tensor], index, limit)};
}

Span Storage::getSpan(StringRef offsets, StringRef tensor, Int first,
                      Int count) const {
  Span all = getAllRows(tensor);
  if (!(*this)[offsets])
    return all;
  Int start = lookUp(offsets, first, all.length);
  Int end = lookUp(offsets, first + count, all.length);
  return {start, (end - start).max(0)};
}

Span Storage::getQueries(Int batch, Int count) const {
  return getSpan("q_offsets", (*this)["q"] ? "q" : "out", batch, count);
}

Int Storage::getQueryLength(Int batch, const Span &queries) const {
  return (*this)["q_lengths"] ? lookUp("q_lengths", batch, queries.length)
                              : queries.length;
}

Span Storage::getKeys(Int batch) const {
  if (!(*this)["kv_lengths"])
    return getSpan("kv_offsets", "k", batch, batch.like(1));
  Int slots = (*this)["page_table"] ? buildFormula(b, getPagedCapacity())
                                    : getAllRows("k").length;
  Int start =
      (*this)["kv_starts"] ? lookUp("kv_starts", batch, slots) : slots.like(0);
  Int room = slots - start;
  if (!isBeforeAppend)
    return {start, lookUp("kv_lengths", batch, room)};
  Int length = lookUp("kv_lengths", batch, room + 1);
  length = length + getQueryLength(batch, getQueries(batch, batch.like(1)));
  Int fits = length <= room;
  return {start, fits.select(length, length.like(0))};
}

Span Storage::getOwnedRows(Side side, Int batch) const {
  if (side == Side::Keys && !(*this)["kv_offsets"])
    return getKeys(batch);
  Int first = batch.like(0);
  return getSpan(getOffsets(side), getTensor(side), first, getBatchSize());
}

Value Storage::getSequence(StringRef tensor, Value batch, Value head,
                           const Span &span, int64_t heads) const {
  return SequenceOp::create(b, (*this)[tensor], batch, head, span.start,
                            span.start ? Value(span.length) : Value(), Value(),
                            Value(), Value(), heads);
}

Value Storage::getKeySequence(StringRef tensor, Value batch, Value head,
                              const Span &span, Value list) const {
  Value table = (*this)["page_table"];
  if (!table)
    return getSequence(tensor, batch, head, span);
  return SequenceOp::create(b, (*this)[tensor], batch, head, span.start,
                            span.length, table,
                            list ? (*this)["marks"] : Value(), list, 1);
}

Int Storage::countTiles(ScheduleAttr schedule, Side side) const {
  return buildFormula(
      b, getTileCount(schedule, side, !!(*this)[getOffsets(side)]));
}

Int Storage::getFirstTile(ScheduleAttr schedule, Int batch, Side side) const {
  if (!(*this)[getOffsets(side)])
    return batch * buildFormula(b, getTileCount(schedule, side));
  Int start =
      lookUp(getOffsets(side), batch, getAllRows(getTensor(side)).length);
  return start / schedule.getPositions() + batch;
}

FoundTile Storage::findFirstTile(ScheduleAttr schedule, Int batch) const {
  Span queries = getQueries(batch, batch.like(1));
  return {batch, batch.like(0), getFirstTile(schedule, batch, Side::Queries),
          queries.length > 0, queries};
}

FoundTile Storage::findTile(ScheduleAttr schedule, Int number,
                            Side side) const {
  if (!(*this)[getOffsets(side)]) {
    Int tiles = buildFormula(b, getTileCount(schedule, side));
    return {number / tiles, number % tiles, number, Int::constant(b, 1, 1),
            getAllRows(getTensor(side))};
  }
  // A binary search for the last sequence that starts at or before this tile.
  Int zero = number.like(0), one = zero.like(1), batchSize = getBatchSize();
  Int bits = zero.like(32) -
             Value(math::CountLeadingZerosOp::create(b, batchSize - 1));
  auto tryBit = [&](Int step, ValueRange found) -> SmallVector<Value> {
    Int bit(b, arith::ShLIOp::create(b, one, bits - 1 - step));
    Int probe = (bit + found.front()).min(batchSize - 1);
    return {(getFirstTile(schedule, probe, side) <= number)
                .select(probe, found.front())};
  };
  Int batch(b, buildFor(b, zero, bits, Value(zero), tryBit).getResult(0));
  Int tile = number - getFirstTile(schedule, batch, side);
  Span rows = getSpan(getOffsets(side), getTensor(side), batch, one);
  Int tiles =
      (rows.length + (schedule.getPositions() - 1)) / schedule.getPositions();
  Int hasStarted = tile >= 0;
  return {batch, tile, number, hasStarted & (tile < tiles), rows};
}

/// Under most masks the last tiles have the most keys, so they come first.
void Storage::buildQueue(ValueRange bounds, size_t tileBound,
                         function_ref<void(ArrayRef<Int>)> body) const {
  Int count = Int::constant(b, 1);
  for (Value bound : bounds)
    count = count * bound;
  auto queue = WorkQueueOp::create(b, count, (*this)["counter"], count.like(0));
  OpBuilder::InsertionGuard guard(b);
  Int item(b, b.createBlock(&queue.getRegion(), {}, b.getI32Type(), b.getLoc())
                  ->getArgument(0));
  SmallVector<Int> position;
  for (Value bound : llvm::reverse(bounds)) {
    position.insert(position.begin(), item % bound);
    item = item / bound;
  }
  position[tileBound] = Int(b, bounds[tileBound]) - 1 - position[tileBound];
  body(position);
}

void Storage::forEachTile(
    ScheduleAttr schedule, Int heads, Value partitions,
    function_ref<void(const WorkItem &, const Span &)> body, Side side) const {
  Int zero = Int::constant(b, 0), batchSize = getBatchSize();
  Int packs = heads / schedule.getHeads();
  auto build = [&](SmallVector<Value> bounds,
                   function_ref<void(ArrayRef<Int>, Int)> inner) {
    if (partitions)
      bounds.push_back(partitions);
    auto each = [&](ArrayRef<Int> at) {
      inner(at, partitions ? at.back() : zero);
    };
    if (schedule.getOrder() == WorkOrder::Drawn)
      buildQueue(bounds, (*this)[getOffsets(side)] ? 0 : 2, each);
    else
      buildWorkLoop(b, bounds, each);
  };

  // The tiles of a head are neighbours, so its K and V are read from memory
  // once and then found in the cache. The same goes for a shared bias, if the
  // sequences of a head are neighbours.
  if (!(*this)[getOffsets(side)]) {
    Int tiles = buildFormula(b, getTileCount(schedule, side));
    // But then the last head's long tiles are drawn late, so a few heads may go
    // together.
    if (schedule.getOrder() == WorkOrder::Drawn && !sharesPairs) {
      Int together = buildFormula(b, lists->countTogether());
      return build({batchSize, packs / together, tiles, together},
                   [&](ArrayRef<Int> at, Int partition) {
                     Int tile = lists->getTileAt(b, *this, at[0], at[2]);
                     body({at[0],
                           (at[1] * together + at[3]) * schedule.getHeads(),
                           tile, partition, at[0] * tiles + tile},
                          getAllRows(getTensor(side)));
                   });
    }
    auto inOrder = [&](Int outer, Int inner) -> std::pair<Int, Int> {
      if (!sharesPairs)
        return {outer, inner};
      Int swaps = buildGuard(b, *sharesPairs);
      return {swaps.select(inner, outer), swaps.select(outer, inner)};
    };
    auto [outer, inner] = inOrder(batchSize, packs);
    return build({outer, inner, tiles}, [&](ArrayRef<Int> at, Int partition) {
      auto [batch, pack] = inOrder(at[0], at[1]);
      // Folding takes the last tiles for the longest, but of keys the first
      // are.
      bool flips =
          side == Side::Keys && schedule.getOrder() == WorkOrder::Folded;
      Int tile = flips ? tiles - 1 - at[2] : at[2];
      if (schedule.getOrder() == WorkOrder::Drawn)
        tile = lists->getTileAt(b, *this, batch, tile);
      body({batch, pack * schedule.getHeads(), tile, partition,
            batch * tiles + tile},
           getAllRows(getTensor(side)));
    });
  }

  // Ragged tiles differ in work, but the heads of one do not. With those as
  // neighbours, every block gets a fair sample of the batch.
  build({countTiles(schedule, side), packs},
        [&](ArrayRef<Int> at, Int partition) {
          FoundTile found = findTile(schedule, at[0], side);
          buildIf(b, found.exists, [&] {
            body({found.batch, at[1] * schedule.getHeads(), found.tile,
                  partition, at[0]},
                 found.rows);
          });
        });
}
