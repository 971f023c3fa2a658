//===- Algorithm.cpp - Attention as steps on tiles ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Algorithm.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

namespace {
using Positions = MaskAnalysis::Positions;

/// The rows that a block works on, and the keys of their sequence.
struct QueryTile {
  WorkItem item;
  Span queries, keys;
  /// The first row among `queries`.
  Int row;
  /// The positions of the rows that are not padding.
  Positions positions;

  Positions getAllKeys() const { return {row.like(0), keys.length - 1}; }
};

/// An unnormalised O and the maxima and sums of its rows, or else O and LSE.
struct Partial {
  Value output, stats;
};

/// A tile of Q, and the sequences of K and V.
struct Factors {
  Value queries, keys, values;
};

class Algorithm {
public:
  Algorithm(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
            const Tiling &tiling)
      : b(b), op(op), mask(mask), tiling(tiling), schedule(tiling.schedule),
        f32(b.getF32Type()), storage(b, op), scale(storage["scale"]) {
    if (std::optional<double> known = getStaticScale(op))
      scale = buildFloat(b, f32, *known);
    if (schedule.getReduce() != Reduction::None)
      partitions = buildFormula(b, tiling.splits);
    if (schedule.getReduce() == Reduction::Workspace)
      storage.addWorkspace(tiling.splits);
  }

  void build() {
    storage.forEachTile(schedule, partitions,
                        [&](const WorkItem &item, const Span &queries) {
                          QueryTile tile = locate(item, queries);
                          write(tile, attend(tile));
                        });
  }

private:
  QueryTile locate(const WorkItem &item, const Span &queries) {
    Span keys = storage.getKeys(item.batch);
    Int length = storage.getQueryLength(item.batch, queries);
    Int row = item.tile * schedule.getPositions();
    Int lastRow = (row + schedule.getPositions()).min(length) - 1;
    Int shift = op.getAlignment() == Alignment::TopLeft ? row.like(0)
                                                        : keys.length - length;
    return {item, queries, keys, row, {row + shift, lastRow + shift}};
  }

  Value getRows(StringRef tensor, const QueryTile &tile, Value head) {
    return storage.getSequence(tensor, tile.item.batch, head, tile.queries,
                               schedule.getHeads());
  }

  Value load(Value sequence, Value row, ArrayRef<int64_t> shape) {
    return LoadOp::create(b, RankedTensorType::get(shape, op.getInputType()),
                          sequence, row);
  }

  /// Returns this partition's share of the key tiles that hold `keys`.
  std::pair<Int, Int> getKeyTiles(const QueryTile &tile, Positions keys) {
    Int any = keys.first <= keys.last;
    if (op.getQLengths())
      any = any & (tile.positions.first <= tile.positions.last);
    Int begin = keys.first / schedule.getKeys();
    Int end = any.select(keys.last / schedule.getKeys() + 1, begin);
    if (!partitions)
      return {begin, end};
    auto getBorder = [&](Int partition) {
      return (end - begin) * partition / partitions + begin;
    };
    return {getBorder(tile.item.partition), getBorder(tile.item.partition + 1)};
  }

  /// The key loop, over the key tiles that the mask does not rule out.
  Partial attend(const QueryTile &tile) {
    Positions keys = mask.buildVisible(MaskAnalysis::Keys, tile.getAllKeys(),
                                       tile.positions);
    Int heads = storage.getHeads("q");
    Int keyHead = tile.item.head / (heads / storage.getHeads("k"));
    auto getKeys = [&](StringRef tensor) {
      return storage.getKeySequence(tensor, tile.item.batch, keyHead, tile.keys,
                                    keys.first);
    };
    Factors factors = {load(getRows("q", tile, tile.item.head), tile.row,
                            {schedule.getQueries(), op.getDepth()}),
                       getKeys("k"), getKeys("v")};

    Value zeros = buildFloat(
        b, tiling.getTileType(tiling.padColumns(op.getValueDepth()), f32), 0);
    Value empty = EmptyStatsOp::create(
        b, RowStatsType::get(b.getContext(), schedule.getStackedRows()));
    auto [begin, end] = getKeyTiles(tile, keys);
    scf::ForOp loop = buildFor(
        b, begin, end, {zeros, empty}, [&](Int index, ValueRange partial) {
          Partial next = step({partial[0], partial[1]}, tile, factors,
                              index * schedule.getKeys());
          return SmallVector<Value>{next.output, next.stats};
        });
    return {loop.getResult(0), loop.getResult(1)};
  }

  /// One step of online softmax. Who runs each line, and when, is up to the
  /// schedule.
  Partial step(Partial partial, const QueryTile &tile, const Factors &factors,
               Int key) {
    int64_t count = schedule.getKeys(), slice = count / schedule.getSlices();
    Value keys = load(factors.keys, key, {count, op.getDepth()});
    Value scores = ScoresOp::create(b, tiling.getTileType(slice, f32),
                                    factors.queries, keys);
    scores = adjust(scores, tile, key);
    auto softmax = SoftmaxWarpGroupOp::create(
        b,
        tiling.getTileType(slice,
                           schedule.getNaive() ? f32 : op.getInputType()),
        partial.stats.getType(), tiling.getColumnType(), scores, partial.stats,
        getLog2Scale(), schedule.getRescaleThreshold());
    Value output = RescaleOp::create(b, partial.output, softmax.getFactor());
    Value values = load(factors.values, key,
                        {count, tiling.padColumns(op.getValueDepth())});
    return {AccumulateOp::create(b, output, softmax.getWeights(), values),
            softmax.getNewStats()};
  }

  /// The softmax folds a positive scale into its exponent. Any other would
  /// reorder the scores or turn `-inf` into NaN, so it is applied up front.
  Int isScalePositive() {
    return {b, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, scale,
                                     buildFloat(b, f32, 0))};
  }

  Value getLog2Scale() {
    Value folded = isScalePositive().select(scale, buildFloat(b, f32, 1));
    return arith::MulFOp::create(b, folded,
                                 buildFloat(b, f32, std::numbers::log2e));
  }

  /// Does what few tiles need, behind one branch.
  Value adjust(Value scores, const QueryTile &tile, Int key) {
    Positions keys = {key, key + (schedule.getKeys() - 1)};
    Int plain = mask.buildIsFull(b, tile.positions, keys) &
                (keys.last < tile.keys.length) & isScalePositive();
    // Padding rows are stored, so they must be hidden.
    if (op.getQLengths())
      plain = plain &
              (tile.positions.last - tile.positions.first + 1 >=
               (tile.queries.length - tile.row).min(schedule.getPositions()));
    auto applyScale = [&]() -> SmallVector<Value> {
      return {arith::MulFOp::create(
          b, scores, tensor::SplatOp::create(b, scale, scores.getType()))};
    };
    auto scaleAndHide = [&]() -> SmallVector<Value> {
      Value scaled =
          buildIf(b, ~isScalePositive(), scores, applyScale).getResult(0);
      return {hide(scaled, tile, key)};
    };
    return buildIf(b, ~plain, scores, scaleAndHide).getResult(0);
  }

  /// Hides the keys that the mask rules out, and those past the end.
  Value hide(Value scores, const QueryTile &tile, Int firstKey) {
    Positions keys = tile.getAllKeys();
    auto hidden = MaskOp::create(b, scores);
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(&hidden.getRegion(), {},
                                SmallVector<Type>(2, b.getI32Type()),
                                SmallVector<Location>(2, b.getLoc()));
    Int row(b, body->getArgument(0)), column(b, body->getArgument(1));
    if (schedule.getSlices() > 1) {
      firstKey = row / schedule.getQueries() *
                     (schedule.getKeys() / schedule.getSlices()) +
                 firstKey;
      row = row % schedule.getQueries();
    }
    Int query = tile.positions.first + row / schedule.getHeads();

    // Bounds cost one comparison an element, however many conditions they
    // stand for.
    Positions bounds = mask.isConvex() ? mask.buildVisible(MaskAnalysis::Keys,
                                                           keys, {query, query})
                                       : keys;
    if (op.getQLengths())
      bounds.last =
          (query <= tile.positions.last).select(bounds.last, query.like(-1));
    Int visible = column <= bounds.last - firstKey;
    if (Value(bounds.first) != Value(keys.first))
      visible = visible & (column >= bounds.first - firstKey);
    if (!mask.isConvex())
      visible =
          visible & evaluateMask({tile.item.batch,
                                  tile.item.head + row % schedule.getHeads(),
                                  query, firstKey + column});
    fa::YieldOp::create(b, visible);
    return hidden;
  }

  Value evaluateMask(ArrayRef<Value> position) {
    Block &condition = op.getMask().front();
    IRMapping map;
    map.map(condition.getArguments(), position);
    for (Operation &inner : condition.without_terminator())
      b.clone(inner, map);
    return map.lookup(condition.back().getOperand(0));
  }

  void write(const QueryTile &tile, Partial partial) {
    bool throughWorkspace = schedule.getReduce() == Reduction::Workspace;
    Int head = throughWorkspace ? tile.item.partition * storage.getHeads("q") +
                                      tile.item.head
                                : tile.item.head;
    auto getSequence = [&](StringRef tensor) {
      return storage[tensor] ? getRows(tensor, tile, head) : Value();
    };
    if (schedule.getSlices() > 1) {
      auto merged = LseCombineOp::create(b, partial.output, partial.stats,
                                         ValueRange(), schedule.getSlices());
      partial = {merged.getOutput(), merged.getLse()};
    }
    if (partitions) {
      Value output = getSequence(throughWorkspace ? "o_parts" : "out");
      SplitKReduceScatterOp::create(
          b, partial.output, partial.stats, tile.item.partition, partitions,
          output, tile.row, getSequence(throughWorkspace ? "lse_parts" : "lse"),
          throughWorkspace);
      return;
    }
    if (isa<RowStatsType>(partial.stats.getType())) {
      auto result = NormalizeOp::create(b, partial.output.getType(),
                                        tiling.getColumnType(), partial.output,
                                        partial.stats);
      partial = {result.getOutput(), result.getLse()};
    }
    storeResult(b, storage, partial.output, partial.stats, getSequence,
                tile.row);
  }

  IRBuilder &b;
  AttentionOp op;
  const MaskAnalysis &mask;
  const Tiling &tiling;
  ScheduleAttr schedule;
  Type f32;
  Storage storage;
  Value scale, partitions;
};
} // namespace

void fa::storeResult(IRBuilder &b, const Storage &storage, Value output,
                     Value lse, function_ref<Value(StringRef)> getSequence,
                     Value row) {
  if (Type element = getElementTypeOrSelf(storage["out"]); !element.isF32())
    output = arith::TruncFOp::create(
        b, cast<ShapedType>(output.getType()).clone(element), output);
  StoreOp::create(b, output, getSequence("out"), row);
  if (storage["lse"])
    StoreOp::create(b, lse, getSequence("lse"), row);
}

void fa::buildAttention(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                        const Tiling &tiling) {
  Algorithm(b, op, mask, tiling).build();
}
