//===- Forward.cpp - Attention as a loop over key tiles -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Algorithm.h"

#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Target/Chip.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
/// A tile of Q, the sequences of K and V, and the scale of their scores.
struct Factors {
  Value queries, keys, values, scale;
  std::optional<Dropout> dropout;
};

class Algorithm {
public:
  Algorithm(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
            const Tiling &tiling)
      : b(b), op(op), mask(mask), tiling(tiling), schedule(tiling.schedule),
        f32(b.getF32Type()), storage(b, op) {
    if (tiling.lists)
      storage.addLists(*tiling.lists);
  }

  void build() {
    if (tiling.balance)
      return WorkLine(b, op, mask, storage, *tiling.balance)
          .forEachPart([&](const QueryTile &tile, const TilePart &part) {
            Route route = tile.getRoute();
            route.end = route.begin + part.end;
            route.begin = route.begin + part.begin;
            write(tile, finish(tile, attend(tile, route)), part);
          });
    if (schedule.getReduce() != Reduction::None)
      partitions = buildFormula(b, tiling.splits);
    if (schedule.getReduce() == Reduction::Workspace)
      storage.addWorkspace(tiling.splits);
    storage.forEachTile(
        schedule, storage.getHeads("q"), partitions,
        [&](const WorkItem &item, const Span &queries) {
          QueryTile tile(b, op, mask, storage, schedule, item, queries);
          write(tile, finish(tile, attend(tile, getPartition(tile))));
        });
  }

private:
  Value getRows(StringRef tensor, const QueryTile &tile, Value head) {
    return storage.getSequence(tensor, tile.item.batch, head, tile.queries,
                               schedule.getHeads());
  }

  Value load(Value sequence, Value row, ArrayRef<int64_t> shape) {
    Type element = sequence.getDefiningOp<SequenceOp>().getElementType();
    return LoadOp::create(b, RankedTensorType::get(shape, element), sequence,
                          row);
  }

  Value multiply(Value tile, Value factor) {
    return arith::MulFOp::create(
        b, tile, tensor::SplatOp::create(b, factor, tile.getType()));
  }

  /// Returns this partition's share of the tile's route.
  Route getPartition(const QueryTile &tile) {
    Route route = tile.getRoute();
    if (!partitions)
      return route;
    auto getBorder = [&](Int partition) {
      return (route.end - route.begin) * partition / partitions + route.begin;
    };
    return {getBorder(tile.item.partition), getBorder(tile.item.partition + 1),
            route.list, route.plain};
  }

  /// The key loop.
  Partial attend(const QueryTile &tile, const Route &route) {
    Interval visible = tile.getVisibleKeys();
    Value queries = load(getRows("q", tile, tile.item.head), tile.row,
                         {schedule.getQueries(), tiling.depths.keys});
    // The score of a hidden key is replaced, but its value meets a weight of 0.
    // So V must not come from a page that has been given away.
    Value marks = tiling.lists && tiling.lists->marks
                      ? Value(tiling.lists->find(b, storage, tile.item))
                      : Value();
    auto getKeys = [&](StringRef tensor, bool holdsValues) {
      Span span = tile.keys;
      if (op.getPageTable())
        span = {visible.first,
                holdsValues ? tile.getSeenLength() : span.length};
      return storage.getKeySequence(tensor, tile.item.batch, tile.getKeyHead(),
                                    span, holdsValues ? marks : Value());
    };
    Factors factors = {queries, getKeys("k", schedule.getSharedValues()),
                       getKeys("v", true), tile.getScale(),
                       buildDropout(b, storage, tile.item.batch)};

    Value zeros = buildFloat(
        b, tiling.getTileType(tiling.depths.values / schedule.getBands(), f32),
        0);
    Value empty = EmptyStatsOp::create(
        b, RowStatsType::get(b.getContext(), schedule.getStackedRows()));
    // The softmax is slower while a row has seen no key. So under a mask such
    // as causal documents, the diagonal comes first.
    bool goesDown = route.list && !mask.getLabels().empty();
    scf::ForOp loop =
        buildFor(b, route.begin, route.end, {zeros, empty},
                 [&](Int index, ValueRange partial) {
                   if (goesDown)
                     index = route.begin + route.end - 1 - index;
                   Partial next = step({partial[0], partial[1]}, tile, factors,
                                       tile.getKeyTile(route, index));
                   return SmallVector{next.output, next.stats};
                 });
    return {loop.getResult(0), loop.getResult(1)};
  }

  /// One step of online softmax. Who runs each line, and when, is up to the
  /// schedule.
  Partial step(Partial partial, const QueryTile &tile, const Factors &factors,
               KeyTile keyTile) {
    int64_t count = schedule.getKeys(), slice = count / schedule.getSlices();
    Value keys = load(factors.keys, keyTile.key, {count, tiling.depths.keys});
    Value scores = ScoresOp::create(b, tiling.getTileType(slice, f32),
                                    factors.queries, keys);
    auto [adjusted, scale] = adjust(scores, factors.scale, tile, keyTile);
    // Stats have the true maximum, not one that is near enough. In f32, that
    // also keeps the exponents of the largest weights exact.
    bool isF32 = op.getInputType().isF32() && !schedule.getNaive();
    auto softmax = SoftmaxWarpGroupOp::create(
        b, tiling.getTileType(slice, factors.dropout ? f32 : tiling.weights),
        partial.stats.getType(), tiling.getColumnType(), adjusted,
        partial.stats, scale,
        /*unbounded=*/(!op.getScore().empty() && !isOnlyCapped(op)) ||
            schedule.getNaive() || isF32,
        schedule.getSpeculate(), schedule.getPolynomial(),
        op.hasStats() || isF32 ? Decimal(0) : schedule.getRescaleThreshold());
    Value weights = softmax.getWeights();
    if (factors.dropout)
      weights = dropOut(weights, *factors.dropout, tile, keyTile);
    Value output = RescaleOp::create(b, partial.output, softmax.getFactor());
    Value values =
        schedule.getSharedValues()
            ? keys
            : load(factors.values, keyTile.key, {count, tiling.depths.values});
    Value sum = AccumulateOp::create(
        b, schedule.getFlush() ? buildFloat(b, output.getType(), 0) : output,
        weights, values, schedule.getBands());
    if (schedule.getFlush())
      sum =
          arith::AddFOp::create(b, output, sum, arith::FastMathFlags::contract);
    return {sum, softmax.getNewStats()};
  }

  /// Returns the weights that are kept, in the type of the product.
  Value dropOut(Value weights, const Dropout &dropout, const QueryTile &tile,
                KeyTile keyTile) {
    weights = tile.map(weights, keyTile.key, [&](Value x, const Place &place) {
      return drop(dropout, x, place);
    });
    weights = convertFloat(b, weights, tiling.weights);
    if (auto narrow = weights.getDefiningOp<arith::TruncFOp>())
      narrow.setFastmath(arith::FastMathFlags::afn);
    return weights;
  }

  Int isUsual(Value scale) {
    Int isLarge(b, compare(b, arith::CmpFPredicate::OGE, scale, 0x1p-60));
    return isLarge &
           Value(compare(b, arith::CmpFPredicate::OLE, scale, 0x1p60));
  }

  /// Weights of f16 would show the error, and stats must fit the backward pass.
  bool mayCapCoarsely(const QueryTile &tile) {
    Type input = op.getInputType();
    return tiling.hasTanh && isOnlyCapped(op) && !tile.scalesRows() &&
           !op.hasStats() && (input.isBF16() || isFp8(input));
  }

  /// Returns the capped scores, and what is left to multiply them by. The
  /// chip's `tanh` serves the caps under which it moves a weight by far less
  /// than the rounding to bf16 does.
  std::pair<Value, Value> cap(Value scores, Value scale, const QueryTile &tile,
                              Int key) {
    constexpr double kMostError = 0x1p-10;
    Value limit = storage["softcap"];
    Value factor = arith::DivFOp::create(b, scale, limit);
    Int isCoarse = isUsual(factor);
    isCoarse = isCoarse & Value(compare(b, arith::CmpFPredicate::OLE, limit,
                                        kMostError / kCoarseTanhError));
    auto coarsely = [&]() -> SmallVector<Value> {
      auto tanh = math::TanhOp::create(b, multiply(scores, factor));
      tanh->setAttr(kCoarseAttrName, b.getUnitAttr());
      return {tanh};
    };
    auto finely = [&] { return SmallVector{tile.modify(scores, scale, key)}; };
    return {buildIf(b, isCoarse, coarsely, finely).getResult(0),
            isCoarse.select(limit, buildFloat(b, f32, 1))};
  }

  /// Returns the scores as the softmax takes them, and the scale that is left
  /// to it. It folds a positive one of a usual size into its exponent. Any
  /// other would reorder the scores, overflow or turn `-inf` into NaN, so it is
  /// applied up front. All that few tiles need is behind one branch.
  std::pair<Value, Value> adjust(Value scores, Value scale,
                                 const QueryTile &tile, KeyTile keyTile) {
    Value one = buildFloat(b, f32, 1);
    if (mayCapCoarsely(tile))
      std::tie(scores, scale) = cap(scores, scale, tile, keyTile.key);
    else if (tile.needsModifying())
      scores = tile.modify(scores, std::exchange(scale, one), keyTile.key);
    Int folds = isUsual(scale);
    auto applyScale = [&]() -> SmallVector<Value> {
      return {multiply(scores, scale)};
    };
    auto scaleAndHide = [&]() -> SmallVector<Value> {
      Value scaled = buildIf(b, ~folds, scores, applyScale).getResult(0);
      return {tile.hide(scaled, keyTile)};
    };
    return {buildIf(b, ~(keyTile.isFull & folds), scores, scaleAndHide)
                .getResult(0),
            folds.select(scale, one)};
  }

  /// Makes one partial result of all that this block holds of the tile.
  Partial finish(const QueryTile &tile, Partial partial) {
    // The slices of different groups meet first, then those within a group.
    int64_t amongGroups = std::min(schedule.getSlices(), schedule.getGroups());
    for (int64_t slices : {amongGroups, schedule.getSlices() / amongGroups})
      if (slices > 1)
        partial = buildMerge(b, partial.output, partial.stats, slices);
    if (Value scale = tile.getValueScale())
      partial.output = multiply(partial.output, scale);
    // A sink is a part with weight and no value.
    if (op.getSinks()) {
      auto type = cast<RankedTensorType>(partial.output.getType());
      partial =
          buildMerge(b, {partial.output, buildFloat(b, type, 0)},
                     {partial.stats,
                      tile.getSinks(type.clone(type.getShape().take_front()))});
    }
    if (schedule.getBands() == 1)
      return partial;
    int64_t rows = schedule.getQueries();
    auto joined = JoinBandsOp::create(
        b, RankedTensorType::get({rows, tiling.depths.values}, f32),
        RowStatsType::get(b.getContext(), rows), partial.output, partial.stats);
    return {joined.getOutput(), joined.getStats()};
  }

  void write(const QueryTile &tile, Partial partial) {
    bool throughWorkspace = schedule.getReduce() == Reduction::Workspace;
    Int head = throughWorkspace ? tile.item.partition * storage.getHeads("q") +
                                      tile.item.head
                                : tile.item.head;
    auto getSequence = [&](StringRef tensor) {
      return storage[tensor] ? getRows(tensor, tile, head) : Value();
    };
    if (partitions) {
      Value output = getSequence(throughWorkspace ? "o_parts" : "out");
      SmallVector<Value> lse;
      if (throughWorkspace)
        lse = {getSequence("lse_maxima"), getSequence("lse_sums")};
      else
        lse = llvm::map_to_vector(storage.getLseNames(), getSequence);
      SplitKReduceScatterOp::create(b, partial.output, partial.stats,
                                    tile.item.partition, partitions, output,
                                    tile.row, lse, throughWorkspace);
      return;
    }
    storeResult(b, storage, partial, getSequence, tile.row);
  }

  /// A part leaves its rows in the workspace, but for those that are padding.
  /// The first part stores them in O, and the merge overwrites the others.
  void write(const QueryTile &tile, Partial partial, const TilePart &part) {
    Int zero = tile.row.like(0);
    buildIf(b, ~part.isWhole, [&] {
      auto getSlot = [&](StringRef tensor) {
        return storage.getSequence(tensor, zero, zero, part.slot,
                                   schedule.getHeads());
      };
      Value output = getSlot("o_parts");
      SplitKReduceScatterOp::create(
          b, partial.output, partial.stats, zero, zero.like(1), output, zero,
          ValueRange{getSlot("lse_maxima"), getSlot("lse_sums")},
          /*workspace=*/true);
    });
    Int storesPadding =
        (tile.item.partition == 0) & Value(~tile.hasNoPadding());
    buildIf(b, part.isWhole | storesPadding, [&] {
      auto getSequence = [&](StringRef tensor) {
        return getRows(tensor, tile, tile.item.head);
      };
      storeResult(b, storage, partial, getSequence, tile.row);
    });
  }

  IRBuilder &b;
  AttentionOp op;
  const MaskAnalysis &mask;
  const Tiling &tiling;
  ScheduleAttr schedule;
  Type f32;
  Storage storage;
  Value partitions;
};
} // namespace

Partial fa::buildMerge(IRBuilder &b, ValueRange outputs, ValueRange stats,
                       int64_t slices) {
  auto merged = LseCombineOp::create(b, outputs, stats, ValueRange(), slices);
  merged.getLse().setType(RowStatsType::get(
      b.getContext(), merged.getOutput().getType().getDimSize(0)));
  return {merged.getOutput(), merged.getLse()};
}

static Partial normalize(IRBuilder &b, Partial partial) {
  Type column = RankedTensorType::get(
      cast<RowStatsType>(partial.stats.getType()).getRows(), b.getF32Type());
  // A merge does that as it weighs its parts.
  if (partial.output.getDefiningOp<LseCombineOp>() &&
      partial.stats.use_empty()) {
    partial.stats.setType(column);
    return partial;
  }
  auto result = NormalizeOp::create(b, partial.output.getType(), column,
                                    partial.output, partial.stats);
  return {result.getOutput(), result.getLse()};
}

void fa::storeResult(IRBuilder &b, const Storage &storage, Partial partial,
                     function_ref<Value(StringRef)> getSequence, Value row) {
  SmallVector<Value> columns;
  if (storage["lse_log"]) {
    auto column = RankedTensorType::get(
        cast<RowStatsType>(partial.stats.getType()).getRows(), b.getF32Type());
    columns =
        SplitStatsOp::create(b, column, column, partial.stats)->getResults();
  }
  auto [output, lse] = normalize(b, partial);
  if (columns.empty())
    columns = {lse};
  output = convertFloat(b, output, getElementTypeOrSelf(storage["out"]));
  StoreOp::create(b, output, getSequence("out"), row);
  for (auto [name, column] : llvm::zip(storage.getLseNames(), columns))
    StoreOp::create(b, column, getSequence(name), row);
}

void fa::buildAttention(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                        const Tiling &tiling) {
  Algorithm(b, op, mask, tiling).build();
}
