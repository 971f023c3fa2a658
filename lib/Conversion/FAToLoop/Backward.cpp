//===- Backward.cpp - The loops that sum the gradients --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"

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
  if (tiling.lists)
    storage.addLists(*tiling.lists);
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

Value BackwardBuilder::evaluate(const Pairs &pairs, Region &function) const {
  return pairs.map(scale(pairs.dots), [&](Value score, const Place &place) -> Value {
    return Intervals(b, function, place, score).getResult().first;
  });
}

/// The mask comes last, since a query past the end has no origin.
Value BackwardBuilder::getWeights(const Pairs &pairs) const {
  bool isScored = !op.getScore().empty();
  Value scores = isScored ? evaluate(pairs, op.getScore()) : pairs.dots;
  auto shift = [&] {
    Value scaled = isScored ? scores : scale(scores);
    return SmallVector{minus(scaled, pairs.ofQuery(kOrigins))};
  };
  // With no origins, the scale joins the change of base.
  Value factor = buildFloat(b, b.getF32Type(), std::numbers::log2e);
  if (pairs.hasOrigins && !isScored)
    factor = Int(b, pairs.hasOrigins)
                 .select(factor, times(factor, buildScale(b, op, storage)));
  scores = pairs.hasOrigins
               ? buildIf(b, pairs.hasOrigins, scores, shift).getResult(0)
               : shift().front();
  // Another matrix unit may have found the maximum a little lower.
  if (op.hasStats())
    scores = arith::SelectOp::create(
        b, compare(b, arith::CmpFPredicate::OGT, scores, 0), number(scores, 0),
        scores);
  Value logs = arith::NegFOp::create(b, pairs.ofQuery(kLogs));
  Value exponents = math::FmaOp::create(
      b, scores, tensor::SplatOp::create(b, factor, scores.getType()), logs);
  exponents = hideUnless(pairs.isFull, exponents,
                         [&] { return pairs.hide(exponents); });
  // Asked for here, the means arrive beside the exponentials.
  pairs.ofQuery(kMeans);
  return math::Exp2Op::create(b, exponents, arith::FastMathFlags::afn);
}

/// Returns `tile` with zeros for the pairs that dropout leaves out.
static Value dropOut(const Pairs &pairs, Value tile) {
  const std::optional<Dropout> &dropout = pairs.dropout;
  if (!dropout)
    return tile;
  return pairs.map(tile, [&](Value element, const Place &place) {
    return drop(*dropout, element, place);
  });
}

static Value splatGain(const BackwardBuilder &builder, Value like) {
  Value gain = Dropout::buildGain(builder.b, builder.storage["dropout"]);
  return tensor::SplatOp::create(builder.b, gain, like.getType());
}

Value BackwardBuilder::getSlopes(const Pairs &pairs, Value weights,
                                 Region &partial) const {
  Value weightGrads = pairs.getWeightGrads();
  Value means = pairs.ofQuery(kMeans), excess;
  if (pairs.dropout) {
    Value kept = dropOut(pairs, weightGrads);
    Value gain = splatGain(*this, kept);
    excess =
        math::FmaOp::create(b, kept, gain, arith::NegFOp::create(b, means));
  } else {
    excess = minus(weightGrads, means);
  }
  Value slopes = times(weights, excess);
  if (!partial.empty())
    slopes = times(slopes, evaluate(pairs, partial));
  // A pair that counts for nothing may have NaN there. A full tile has none,
  // unless a function hides it, or its query is padding.
  auto hide = [&] { return zeroWhere(b, weights, 0, slopes); };
  if (!op.getScore().empty() || op.getQLengths())
    return hide();
  return hideUnless(pairs.isFull, slopes, hide);
}

ValueRange BackwardBuilder::forEachKeyTile(
    const QueryTile &tile, ValueRange state,
    function_ref<SmallVector<Value>(const Pairs &, Int, Value, ValueRange)>
        step) const {
  auto [depth, valueDepth] = tiling.depths;
  int64_t rows = schedule.getQueries(), count = schedule.getKeys();
  Value queries = load(getRows("q", tile), tile.row, {rows, depth});
  Value outputs = load(getRows("out_grad", tile), tile.row, {rows, valueDepth});
  llvm::StringMap<Value> columns;
  for (StringRef name : {kOrigins, kLogs, kMeans})
    columns[name] = loadColumn(name, tile);
  auto getKeys = [&](StringRef tensor) {
    return storage.getSequence(tensor, tile.item.batch, tile.getKeyHead(),
                               tile.keys);
  };
  Value allKeys = getKeys("k"), allValues = getKeys("v");
  std::optional<Dropout> dropout = buildDropout(b, storage, tile.item.batch);

  Route route = tile.getRoute();
  auto trip = [&](Int index, ValueRange sofar) {
    KeyTile at = tile.getKeyTile(route, index);
    Value keys = load(allKeys, at.key, {count, depth});
    Value values = load(allValues, at.key, {count, valueDepth});
    Value dots = multiplyRows(queries, keys);
    auto weightGrads = [&] { return multiplyRows(outputs, values); };
    auto map = [&](Value x, PairFunction function) {
      return tile.map(x, at.key, function);
    };
    auto hide = [&](Value x) { return tile.hide(x, at.key); };
    auto ofQuery = [&](StringRef name) { return spread(columns[name], dots); };
    return step(
        {dots, weightGrads, at.isFull, dropout, map, hide, ofQuery},
        at.key, keys, sofar);
  };
  return buildFor(b, route.begin, route.end, state, trip).getResults();
}

//===----------------------------------------------------------------------===//
// The loops
//===----------------------------------------------------------------------===//

namespace {
struct GradientKernels : BackwardBuilder {
  void sumQueryGrads(const QueryTile &tile) const {
    auto step = [&](const Pairs &pairs, Int, Value keys, ValueRange sum) {
      return addSlopes(
          sum, getSlopes(pairs, getWeights(pairs), op.getDerivative()), keys);
    };
    ValueRange sum = forEachKeyTile(tile, startSlopes(), step);
    store(finishSlopes(sum), getRows("q_grad", tile), tile.row);
  }

  /// Reads one of `kRowColumns` for each pair: from `numbers` if those stream,
  /// and else from the workspace.
  Value readColumn(StringRef name, Value numbers, const ResidentKeys &tile,
                   const QueryStep &step, const Span &queries) const {
    Value like = getZeros(schedule.getKeys());
    if (numbers)
      return SpreadDownOp::create(b, like.getType(), numbers,
                                  llvm::find(kRowColumns, name) - kRowColumns);
    auto read = [&](Int, Int column) -> Value {
      return ReadOp::create(
          b, b.getF32Type(), storage[name],
          locate(tile.item.batch, step.head, queries, step.row + column),
          /*broadcast=*/false);
    };
    return buildElementwise(b, ModifyOp::create(b, like), b.getF32Type(), read);
  }

  /// The warps that get the weights never see the scores.
  Value delegateSlopes(const Pairs &pairs, Value weights) const {
    Region none, &partial = op.getDerivative();
    if (!partial.empty())
      weights =
          zeroWhere(b, weights, 0, times(weights, evaluate(pairs, partial)));
    return getSlopes(pairs, DelegateOp::create(b, weights), none);
  }

  void sumKeyGrads(BackwardLoop loop, const ResidentKeys &tile,
                   const Peer *peer) const {
    const SequenceSpans &sequence = tile.sequence;
    Int key = tile.key;
    bool hasDk = loop != BackwardLoop::Dv, hasDv = loop != BackwardLoop::Dk;
    auto [depth, valueDepth] = tiling.depths;
    int64_t rows = schedule.getQueries(), count = schedule.getKeys();
    auto getKeys = [&](StringRef tensor) {
      return storage.getSequence(tensor, sequence.batch, tile.item.head,
                                 sequence.keys);
    };
    Value keys = load(getKeys("k"), key, {rows, depth});
    Value values =
        hasDk ? load(getKeys("v"), key, {rows, valueDepth}) : Value();
    // Padding may hold NaN, which a weight of 0 would not keep out of a sum.
    Span real = op.getQLengths() ? Span{key.like(0), sequence.length}
                                 : sequence.queries;

    Route route = tile.getRoute();
    std::optional<Dropout> dropout = buildDropout(b, storage, sequence.batch);
    Int steps = tile.countSteps(route);
    SmallVector<Value> state(hasDv, getZeros(valueDepth));
    if (hasDk)
      state.append(startSlopes());
    size_t sumCount = state.size();
    if (peer)
      state.append(peer->start(steps));

    auto step = [&](Int index, ValueRange sofar) {
      ValueRange sums = sofar.take_front(sumCount);
      QueryStep at = tile.getStep(route, index, peer ? peer->rises : Value());
      auto stream = [&](StringRef tensor, int64_t columns) {
        return load(storage.getSequence(tensor, sequence.batch, at.head, real),
                    at.row, {count, columns});
      };
      Value queries = stream("q", depth);
      Value outputs = stream("out_grad", valueDepth);
      Value numbers =
          tiling.numbers ? stream(kNumbersName, tiling.numbers) : Value();
      llvm::StringMap<Value> columns;
      auto ofQuery = [&](StringRef name) {
        Value &column = columns[name];
        if (!column)
          column = readColumn(name, numbers, tile, at, real);
        return column;
      };
      // These come before the products, which hide their delay.
      Value hasOrigins = tiling.peeks ? PeekOp::create(b, numbers, 0) : Value();
      ofQuery(kLogs);
      auto weightGrads = [&] { return multiplyRows(values, outputs); };
      auto map = [&](Value x, PairFunction function) {
        return tile.map(x, at, function);
      };
      // Only dQ has a sum over the keys.
      Int isFull = peer ? at.isFull & tile.isWhole() : at.isFull;
      auto hide = [&](Value x) { return tile.hide(x, at, peer); };
      Pairs pairs = {multiplyRows(keys, queries), weightGrads, isFull, dropout, map, hide, ofQuery, hasOrigins};
      Value weights = getWeights(pairs), slopes;
      // Until then, the narrowed weights would be one tile more in registers.
      if (loop == BackwardLoop::Apart)
        slopes = delegateSlopes(pairs, weights);
      else if (hasDk && numbers)
        slopes = getSlopes(pairs, weights, op.getDerivative());
      // The part of dQ comes first, so that it is sent beside the other two.
      SmallVector<Value> next, passed;
      if (peer) {
        slopes = convertFloat(b, slopes, getFactorType());
        passed = peer->add(sofar.drop_front(sumCount), at, index == steps - 1,
                           slopes, keys);
      }
      if (hasDv)
        next.push_back(
            accumulate(sums.front(), dropOut(pairs, weights), outputs));
      if (hasDk && !slopes)
        slopes = getSlopes(pairs, weights, op.getDerivative());
      if (hasDk)
        next.append(addSlopes(sums.drop_front(hasDv), slopes, queries));
      next.append(passed);
      return next;
    };
    ValueRange sums = buildFor(b, key.like(0), steps, state, step)
                          .getResults()
                          .take_front(sumCount);
    if (hasDv)
      store(dropout ? times(sums[0], splatGain(*this, sums[0])) : sums[0],
            getKeys("v_grad"), key);
    if (hasDk)
      store(finishSlopes(sums.drop_front(hasDv)), getKeys("k_grad"), key);
  }

  Value getZeros(int64_t depth) const {
    return buildFloat(b, tiling.getTileType(depth, b.getF32Type()), 0);
  }

  Type getFactorType() const {
    return schedule.getNaive() ? b.getF32Type() : tiling.weights;
  }

  Value accumulate(Value sum, Value weights, Value values) const {
    return AccumulateOp::create(
        b, sum, convertFloat(b, weights, getFactorType()), values);
  }

  // Under loss scaling the slopes pass f16's range, and without it they fall
  // below. So in f16 each row of a sum of slopes has a unit: a power of 2 that
  // rises with the largest slope so far, as the softmax's maximum does.

  bool hasUnits() const { return getFactorType().isF16(); }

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

void fa::sumQueryGrads(const BackwardBuilder &builder, const QueryTile &tile) {
  GradientKernels{builder}.sumQueryGrads(tile);
}

void fa::sumKeyGrads(const BackwardBuilder &builder, BackwardLoop loop,
                     const ResidentKeys &tile, const Peer *peer) {
  GradientKernels{builder}.sumKeyGrads(loop, tile, peer);
}

void fa::buildQueryGrads(const BackwardBuilder &builder) {
  const auto &[b, op, tiling, schedule, storage] = builder;
  MaskAnalysis mask(builder.op.getMask());
  storage.forEachTile(
      schedule, storage.getHeads("q"), {},
      [&](const WorkItem &item, const Span &queries) {
        sumQueryGrads(builder, {b, op, mask, storage, schedule, item, queries});
      });
}

void fa::buildKeyGrads(const BackwardBuilder &builder, BackwardLoop loop) {
  const auto &[b, op, tiling, schedule, storage] = builder;
  MaskAnalysis mask(builder.op.getMask(), MaskAnalysis::Queries);
  ResidentKeys::forEach(
      b, op, mask, storage, schedule, storage.getHeads("k"),
      [&](const ResidentKeys &tile) { sumKeyGrads(builder, loop, tile); });
}
