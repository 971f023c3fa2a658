//===- Backward.cpp - The weights and the slopes of a step ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "fa/Schedule/Proposals.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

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
  return pairs.map(
      scale(pairs.dots), [&](Value score, const Place &place) -> Value {
        return Intervals(b, function, place, score).getResult().first;
      });
}

/// The mask comes last, since a query past the end has no origin.
std::pair<Value, Value> BackwardBuilder::getWeights(const Pairs &pairs,
                                                    Region &partial) const {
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
  auto exp2 = [&](Value exponents) -> Value {
    return math::Exp2Op::create(b, exponents, arith::FastMathFlags::afn);
  };
  Value logs = pairs.ofQuery(kLogs);
  if (!hasFactors())
    logs = arith::NegFOp::create(b, logs);
  factor = tensor::SplatOp::create(b, factor, scores.getType());
  // The weights, or their exponents.
  Value unmasked = hasFactors() ? times(exp2(times(scores, factor)), logs)
                                : math::FmaOp::create(b, scores, factor, logs);

  // The derivative passes through the branch, or LLVM would sink it below, and
  // keep all that it shares with the score in registers.
  SmallVector<Value> tiles = {unmasked};
  if (!partial.empty())
    tiles.push_back(evaluate(pairs, partial));
  auto hide = [&] {
    SmallVector<Value> hidden = {pairs.hide(unmasked)};
    if (!partial.empty())
      hidden.push_back(zeroWhere(b, hidden[0], kMinusInfinity, tiles[1]));
    if (hasFactors())
      hidden[0] = zeroWhere(b, hidden[0], kMinusInfinity, hidden[0]);
    return hidden;
  };
  ValueRange seen = buildIf(b, ~pairs.isFull, tiles, hide).getResults();
  // Asked for here, the means arrive beside the exponentials.
  if (tiling.runsAhead)
    pairs.ofQuery(kMeans);
  Value weights = hasFactors() ? seen[0] : exp2(seen[0]);
  if (partial.empty())
    return {weights, weights};
  return {weights, zeroWhere(b, weights, 0, times(weights, seen[1]))};
}

Value BackwardBuilder::dropOut(const Pairs &pairs, Value tile) {
  const std::optional<Dropout> &dropout = pairs.dropout;
  if (!dropout)
    return tile;
  return pairs.map(tile, [&](Value element, const Place &place) {
    return drop(*dropout, element, place);
  });
}

Value BackwardBuilder::splatGain(Value like) const {
  Value gain = Dropout::buildGain(b, storage["dropout"]);
  return tensor::SplatOp::create(b, gain, like.getType());
}

Value BackwardBuilder::getSlopes(const Pairs &pairs, Value weights) const {
  Value weightGrads = pairs.getWeightGrads();
  Value means = pairs.ofQuery(kMeans), excess;
  if (pairs.dropout) {
    Value kept = dropOut(pairs, weightGrads);
    Value gain = splatGain(kept);
    excess =
        math::FmaOp::create(b, kept, gain, arith::NegFOp::create(b, means));
  } else {
    excess = minus(weightGrads, means);
  }
  Value slopes = times(weights, excess);
  // A pair that counts for nothing may have NaN there. A full tile has none,
  // unless a function hides it, or its query is padding.
  auto hide = [&] { return zeroWhere(b, weights, 0, slopes); };
  if (!op.getScore().empty() || op.getQLengths())
    return hide();
  return hideUnless(pairs.isFull, slopes, hide);
}

void BackwardBuilder::forEachQueryTile(
    ScheduleAttr tiles, function_ref<void(const QueryTile &)> body) const {
  MaskAnalysis mask(op.getMask());
  storage.forEachTile(tiles, storage.getHeads("q"), {},
                      [&](const WorkItem &item, const Span &queries) {
                        body({b, op, mask, storage, tiles, item, queries});
                      });
}

ValueRange BackwardBuilder::forEachKeyTile(
    const QueryTile &tile, ValueRange state,
    function_ref<SmallVector<Value>(const Pairs &, Int, Value, ValueRange)>
        step,
    const std::optional<Formula> &parts) const {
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
    return step({dots, weightGrads, at.isFull, dropout, map, hide, ofQuery},
                at.key, keys, sofar);
  };
  auto [begin, end] = getSteps(route.begin, route.end, parts);
  return buildFor(b, begin, end, state, trip).getResults();
}

std::optional<Formula> fa::countParts(AttentionBackwardOp op,
                                      ScheduleAttr schedule, Side side) {
  if (schedule.getNaive() || !op.getInputType().isF32() ||
      !op.getGradType().isF32())
    return std::nullopt;
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  auto countRows = [](const NamedOperand &tensor) {
    return Formula::size(tensor.name, tensor.getDims().row);
  };
  auto countHeads = [](const NamedOperand &tensor) {
    return Formula::size(tensor.name, tensor.getDims().head);
  };
  const NamedOperand &q = operands[0], &k = operands[1];
  Formula rows = side == Side::Queries
                     ? countRows(k)
                     : countRows(q) * (countHeads(q) / countHeads(k));
  return min(ceilDiv(rows, kMostPreciseSteps * schedule.getKeys()), kMostParts);
}

std::pair<Int, Int>
BackwardBuilder::getSteps(Int begin, Int end,
                          const std::optional<Formula> &parts) const {
  if (!parts)
    return {begin, end};
  Int count = buildFormula(b, *parts), each = (end - begin + count - 1) / count;
  Int first = (getPart() * each + begin).min(end);
  return {first, (first + each).min(end)};
}
