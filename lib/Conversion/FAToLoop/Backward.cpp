//===- Backward.cpp - The loops that sum the gradients --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backward.h"
#include "ResidentKeys.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// BackwardBuilder
//===----------------------------------------------------------------------===//

BackwardBuilder::BackwardBuilder(IRBuilder &b, AttentionBackwardOp op,
                                 const Tiling &tiling)
    : b(b), op(op), tiling(tiling), schedule(tiling.schedule), storage(b, op) {
  storage.addColumns(kRowColumns);
}

Value BackwardBuilder::load(Value sequence, Value row,
                            ArrayRef<int64_t> shape) const {
  Type element = sequence.getDefiningOp<SequenceOp>().getElementType();
  return LoadOp::create(b, RankedTensorType::get(shape, element), sequence,
                        row);
}

Value BackwardBuilder::loadColumn(StringRef tensor,
                                  const QueryTile &tile) const {
  return load(getRows(tensor, tile), tile.row, schedule.getQueries());
}

SmallVector<Value> BackwardBuilder::locate(Value batch, Value head,
                                           const Span &queries, Int row) const {
  if (op.getQOffsets())
    return {head, row + queries.start};
  return {batch, head, row};
}

Value BackwardBuilder::multiplyRows(Value resident, Value streamed) const {
  return ScoresOp::create(
      b, tiling.getTileType(schedule.getKeys(), b.getF32Type()), resident,
      streamed);
}

Value BackwardBuilder::scale(Value products) const {
  return times(products, tensor::SplatOp::create(b, buildScale(b, op, storage),
                                                 products.getType()));
}

Value BackwardBuilder::hideUnless(Int isFull, Value tile,
                                  function_ref<Value()> hide) const {
  return buildIf(b, ~isFull, tile, [&] { return SmallVector{hide()}; })
      .getResult(0);
}

//===----------------------------------------------------------------------===//
// The loops
//===----------------------------------------------------------------------===//

namespace {
/// The pairs of a query and a key in one step, along either axis.
struct Pairs {
  /// The products of Q and K, times the scale.
  Value scaled;
  Int isFull;
  /// Applies a region of the op to `scaled`.
  function_ref<Value(Region &)> evaluate;
  function_ref<Value(Value)> hide;
  /// Returns a tile with one of `kRowColumns` of each pair's query.
  function_ref<Value(StringRef)> ofQuery;
};

struct GradientKernels : BackwardBuilder {
  void sumQueryGrads(const QueryTile &tile) const {
    auto [depth, valueDepth] = tiling.depths;
    int64_t rows = schedule.getQueries(), count = schedule.getKeys();
    Value queries = load(getRows("q", tile), tile.row, {rows, depth});
    Value outputs =
        load(getRows("out_grad", tile), tile.row, {rows, valueDepth});
    llvm::StringMap<Value> columns;
    for (StringRef name : {kOrigins, kLogs, kMeans})
      columns[name] = loadColumn(name, tile);
    auto getKeys = [&](StringRef tensor) {
      return storage.getSequence(tensor, tile.item.batch, tile.getKeyHead(),
                                 tile.keys);
    };
    Value allKeys = getKeys("k"), allValues = getKeys("v");

    Route route = tile.getRoute();
    auto step = [&](Int index, ValueRange sum) {
      KeyTile at = tile.getKeyTile(route, index);
      Value keys = load(allKeys, at.key, {count, depth});
      Value values = load(allValues, at.key, {count, valueDepth});
      Value dots = multiplyRows(queries, keys);
      Value weightGrads = multiplyRows(outputs, values), scaled = scale(dots);
      auto evaluate = [&](Region &function) {
        return tile.evaluate(function, scaled, at.key);
      };
      auto hide = [&](Value x) { return tile.hide(x, at.key); };
      auto ofQuery = [&](StringRef name) {
        return spread(columns[name], dots);
      };
      Pairs pairs = {scaled, at.isFull, evaluate, hide, ofQuery};
      return addSlopes(sum, getSlopes(pairs, getWeights(pairs), weightGrads),
                       keys);
    };
    ValueRange sum =
        buildFor(b, route.begin, route.end, startSlopes(), step).getResults();
    store(finishSlopes(sum), getRows("q_grad", tile), tile.row);
  }

  void sumKeyGrads(BackwardLoop loop, const SequenceSpans &sequence,
                   Int keyHead, Int key) const {
    bool hasDk = loop != BackwardLoop::Dv, hasDv = loop != BackwardLoop::Dk;
    auto [depth, valueDepth] = tiling.depths;
    int64_t rows = schedule.getQueries(), count = schedule.getKeys();
    auto getKeys = [&](StringRef tensor) {
      return storage.getSequence(tensor, sequence.batch, keyHead,
                                 sequence.keys);
    };
    Value keys = load(getKeys("k"), key, {rows, depth});
    Value values =
        hasDk ? load(getKeys("v"), key, {rows, valueDepth}) : Value();
    // Padding may hold NaN, which a weight of 0 would not keep out of a sum.
    Span real = op.getQLengths() ? Span{key.like(0), sequence.length}
                                 : sequence.queries;

    MaskAnalysis mask(op.getMask(), MaskAnalysis::Queries);
    ResidentKeys tile(b, op, mask, storage, schedule, sequence, keyHead, key);
    auto step = [&](Int index, ValueRange sums) {
      QueryStep at = tile.getStep(index);
      auto stream = [&](StringRef tensor, int64_t columns) {
        return load(storage.getSequence(tensor, sequence.batch, at.head, real),
                    at.row, {count, columns});
      };
      Value queries = stream("q", depth),
            outputs = stream("out_grad", valueDepth);
      Value dots = multiplyRows(keys, queries);
      Value weightGrads = hasDk ? multiplyRows(values, outputs) : Value();
      Value scaled = scale(dots);
      auto evaluate = [&](Region &function) {
        return tile.evaluate(function, scaled, at);
      };
      auto hide = [&](Value x) { return tile.hide(x, at); };
      auto ofQuery = [&](StringRef name) {
        return buildElementwise(
            b, ModifyOp::create(b, number(dots, 0)), b.getF32Type(),
            [&](Int, Int column) -> Value {
              return ReadOp::create(
                  b, b.getF32Type(), storage[name],
                  locate(sequence.batch, at.head, real, at.row + column),
                  /*broadcast=*/false);
            });
      };
      Pairs pairs = {scaled, at.isFull, evaluate, hide, ofQuery};
      Value weights = getWeights(pairs);
      SmallVector<Value> next;
      if (hasDv)
        next.push_back(accumulate(sums.front(), weights, outputs));
      if (hasDk)
        next.append(addSlopes(sums.drop_front(hasDv),
                              getSlopes(pairs, weights, weightGrads), queries));
      return next;
    };
    SmallVector<Value> empty(hasDv, getZeros(valueDepth));
    if (hasDk)
      empty.append(startSlopes());
    ValueRange sums =
        buildFor(b, key.like(0), tile.countSteps(), empty, step).getResults();
    if (hasDv)
      store(sums.front(), getKeys("v_grad"), key);
    if (hasDk)
      store(finishSlopes(sums.drop_front(hasDv)), getKeys("k_grad"), key);
  }

  /// The mask comes last, since a query past the end has no origin.
  Value getWeights(const Pairs &pairs) const {
    Value scores =
        op.getScore().empty() ? pairs.scaled : pairs.evaluate(op.getScore());
    scores = minus(scores, pairs.ofQuery(kOrigins));
    Value logs = arith::NegFOp::create(b, pairs.ofQuery(kLogs));
    Value exponents = math::FmaOp::create(
        b, scores, number(scores, std::numbers::log2e), logs);
    exponents = hideUnless(pairs.isFull, exponents,
                           [&] { return pairs.hide(exponents); });
    return math::Exp2Op::create(b, exponents, arith::FastMathFlags::afn);
  }

  /// Returns the gradients of the scaled products.
  Value getSlopes(const Pairs &pairs, Value weights, Value weightGrads) const {
    Value slopes = times(weights, minus(weightGrads, pairs.ofQuery(kMeans)));
    if (!op.getDerivative().empty())
      slopes = times(slopes, pairs.evaluate(op.getDerivative()));
    return zeroWhere(b, weights, 0, slopes);
  }

  Value getZeros(int64_t depth) const {
    return buildFloat(b, tiling.getTileType(depth, b.getF32Type()), 0);
  }

  Value accumulate(Value sum, Value weights, Value values) const {
    return AccumulateOp::create(
        b, sum, convertFloat(b, weights, tiling.weights), values);
  }

  // Under loss scaling the slopes pass f16's range, and without it they fall
  // below. So in f16 each row of a sum of slopes has a unit: a power of 2 that
  // rises with the largest slope so far, as the softmax's maximum does.

  bool hasUnits() const { return tiling.weights.isF16(); }

  SmallVector<Value> startSlopes() const {
    SmallVector<Value> sum = {getZeros(tiling.depths.keys)};
    if (hasUnits())
      sum.push_back(buildFloat(b, tiling.getColumnType(), 0x1p-100));
    return sum;
  }

  /// Applies `function` to the bits of each element of `column`.
  Value mapBits(Value column, function_ref<Int(Int)> function) const {
    auto mapped = ModifyOp::create(b, column);
    return buildElementwise(b, mapped, b.getF32Type(), [&](Int, Int) -> Value {
      Int bits(b, arith::BitcastOp::create(b, b.getI32Type(),
                                           mapped.getRegion().getArgument(0)));
      return arith::BitcastOp::create(b, b.getF32Type(), function(bits));
    });
  }

  SmallVector<Value> addSlopes(ValueRange sum, Value slopes, Value rows) const {
    if (!hasUnits())
      return {accumulate(sum[0], slopes, rows)};
    constexpr int64_t kExponent = 1 << 23, kBias = 127, kTop = 14;
    Value peaks = RowMaxOp::create(b, tiling.getColumnType(),
                                   math::AbsFOp::create(b, slopes));
    Value units = arith::MaxNumFOp::create(
        b, sum[1], mapBits(peaks, [](Int bits) {
          return ((bits & 0xff * kExponent) - kTop * kExponent).max(0);
        }));
    Value inverses = mapBits(units, [](Int bits) {
      return bits.like(2 * kBias * kExponent) - bits;
    });
    Value rescaled = RescaleOp::create(b, sum[0], times(sum[1], inverses));
    return {accumulate(rescaled, times(slopes, spread(inverses, slopes)), rows),
            units};
  }

  Value finishSlopes(ValueRange sum) const {
    return scale(hasUnits() ? times(sum[0], spread(sum[1], sum[0])) : sum[0]);
  }

  void store(Value sum, Value sequence, Value row) const {
    if (int lift = getLift())
      sum = times(sum, number(sum, std::ldexp(1, -lift)));
    StoreOp::create(b, convertFloat(b, sum, op.getGradType()), sequence, row);
  }
};
} // namespace

void fa::buildQueryGrads(const BackwardBuilder &builder) {
  const auto &[b, op, tiling, schedule, storage] = builder;
  MaskAnalysis mask(builder.op.getMask());
  storage.forEachTile(schedule, storage.getHeads("q"), {},
                      [&](const WorkItem &item, const Span &queries) {
                        GradientKernels{builder}.sumQueryGrads(
                            {b, op, mask, storage, schedule, item, queries});
                      });
}

void fa::buildKeyGrads(const BackwardBuilder &builder, BackwardLoop loop) {
  const Storage &storage = builder.storage;
  auto body = [&](const WorkItem &item, const Span &) {
    Span queries = storage.getQueries(item.batch, item.batch.like(1));
    SequenceSpans sequence = {item.batch, queries, storage.getKeys(item.batch),
                              storage.getQueryLength(item.batch, queries)};
    Int key = item.tile * builder.schedule.getQueries();
    buildIf(builder.b, key < sequence.keys.length, [&] {
      GradientKernels{builder}.sumKeyGrads(loop, sequence, item.head, key);
    });
  };
  storage.forEachTile(builder.schedule, storage.getHeads("k"), {}, body,
                      Side::Keys);
}
