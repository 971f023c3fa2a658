//===- BackwardRows.cpp - What the gradients need first -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Backward.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;
using arith::CmpFPredicate;
using std::numbers::log2e;

constexpr double kInfinity = -kMinusInfinity;

//===----------------------------------------------------------------------===//
// Clearing
//===----------------------------------------------------------------------===//

/// Returns the bounds of a loop over the tiles of all heads of `result`.
static SmallVector<Formula> getClearBounds(const NamedOperand &result,
                                           ScheduleAttr schedule) {
  Dims dims = result.getDims();
  return {dims.batch ? Formula::size(result.name, kBatchDim) : 1,
          ceilDiv(Formula::size(result.name, dims.row), schedule.getQueries())};
}

Formula fa::getClearCount(AttentionBackwardOp op, ScheduleAttr schedule) {
  auto count = [&](const NamedOperand &result) {
    return llvm::product_of(getClearBounds(result, schedule), Formula(1));
  };
  return max(count({"q_grad", op.getQueryGrad()}),
             count({"k_grad", op.getKeyGrad()}));
}

static void clear(const BackwardBuilder &builder, const NamedOperand &result,
                  bool all) {
  IRBuilder &b = builder.b;
  const Storage &storage = builder.storage;
  Side side = result.name == "q_grad" ? Side::Queries : Side::Keys;
  int64_t rows = builder.schedule.getQueries();
  const TileDepths &depths = builder.tiling.depths;
  Type type = builder.tiling.getTileType(result.name == "v_grad" ? depths.values
                                                                 : depths.keys,
                                         builder.op.getGradType());
  SmallVector<Value> bounds;
  for (const Formula &bound : getClearBounds(result, builder.schedule))
    bounds.push_back(buildFormula(b, bound));

  buildWorkLoop(b, bounds, [&](ArrayRef<Int> at) {
    Int row = at[1] * rows, zero = row.like(0);
    Int heads = storage.getHeads(result.name);
    if (!all) {
      Span owned = storage.getOwnedRows(side, at[0]);
      Int first = owned.start ? row - owned.start : row, starts = first >= 0;
      heads = (starts & (first + rows <= owned.length)).select(zero, heads);
    }
    buildFor(b, zero, heads, {}, [&](Int head, ValueRange) {
      Value sequence = storage.getSequence(result.name, at[0], head,
                                           storage.getAllRows(result.name));
      StoreOp::create(b, buildFloat(b, type, 0), sequence, row);
      return SmallVector<Value>();
    });
  });
}

void fa::buildClear(const BackwardBuilder &builder, bool all) {
  AttentionBackwardOp op = builder.op;
  if (all || op.getQOffsets())
    clear(builder, {"q_grad", op.getQueryGrad()}, all);
  if (all || op.getKvOffsets() || op.getKvLengths()) {
    clear(builder, {"k_grad", op.getKeyGrad()}, all);
    clear(builder, {"v_grad", op.getValueGrad()}, all);
  }
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

/// The last step of a loop over queries reads past their end.
Formula fa::getColumnBytes(AttentionBackwardOp op) {
  return (getRowCount(op) + kLongestStep) *
         (std::size(kRowColumns) * sizeof(float));
}

Value fa::buildRowDots(IRBuilder &b, Value lhs, Value rhs, int64_t depth) {
  auto terms = ModifyOp::create(b, arith::MulFOp::create(b, lhs, rhs));
  buildElementwise(b, terms, b.getF32Type(), [&](Int, Int column) -> Value {
    Value term = terms.getRegion().getArgument(0);
    Int exists = column < depth;
    return exists.select(term, buildFloat(b, term.getType(), 0));
  });
  RankedTensorType type = terms.getType();
  return RowSumOp::create(b, type.clone(type.getShape().take_front()), terms);
}

namespace {
struct RowKernels : BackwardBuilder {
  void store(StringRef tensor, const QueryTile &tile, Value column) const {
    StoreOp::create(b, column, getRows(tensor, tile), tile.row);
  }

  /// A row with no keys has an origin above any score.
  Value getOrigins(Value lse) const {
    Int isEmpty(b, compare(b, CmpFPredicate::OEQ, lse, kMinusInfinity));
    return isEmpty.select(number(lse, kInfinity), lse);
  }

  Value getLogs(const QueryTile &tile, Value lse) const {
    Value lowered = number(lse, -getLift());
    if (!op.hasStats())
      return hasFactors() ? number(lse, 1) : lowered;
    Value logs = zeroWhere(b, lse, kMinusInfinity, loadColumn("lse_log", tile));
    if (hasFactors())
      return math::ExpOp::create(b, arith::NegFOp::create(b, logs));
    return math::FmaOp::create(b, logs, number(logs, log2e), lowered);
  }

  /// A row that sees no key may have NaN in its gradients.
  Value getMeans(const QueryTile &tile, Value lse) const {
    Type f32 = b.getF32Type();
    auto loadWide = [&](StringRef tensor) {
      return convertFloat(b,
                          load(getRows(tensor, tile), tile.row,
                               {schedule.getQueries(), tiling.depths.values}),
                          f32);
    };
    Value output = loadWide("out");
    Value gradient = zeroWhere(b, output, 0, loadWide("out_grad"));
    Value means = buildRowDots(b, output, gradient, op.getValueDepth());
    if (!op.getLseGrad())
      return means;
    return minus(
        means, zeroWhere(b, lse, kMinusInfinity, loadColumn("lse_grad", tile)));
  }

  /// Builds whether rounding may have cost `lse` more of its row's sum than
  /// rounding the weights costs them.
  Int isCoarse(Value lse) const {
    constexpr double kCoarseLse = 256;
    Value size = math::AbsFOp::create(b, lse);
    Int isLarge(b, compare(b, CmpFPredicate::OGE, size,
                           op.getInputType().isF32() ? 0 : kCoarseLse));
    return isLarge & Value(compare(b, CmpFPredicate::OLT, size, kInfinity));
  }

  Int hasFlaggedRow(const QueryTile &tile) const {
    auto at = [&](Int row) {
      return locate(tile.item.batch, tile.item.head, tile.queries, row);
    };
    SmallVector<Value> first = at(tile.row);
    Int count = tile.getRealRows();
    auto flags = ReadRangeOp::create(
        b, b.getI32Type(), b.getI32Type(), storage.getBits(kFlags), first,
        at(tile.row + count.max(1) - 1), /*broadcast=*/false);
    Int hasRows = count > 0;
    return hasRows & (Int(b, flags.getMost()) > 0);
  }

  Value getWeights(Value scores, Value max) const {
    return math::ExpOp::create(b, minus(scores, max));
  }

  /// Returns the rows' maxima and sums over the op's own keys and sinks.
  ValueRange sumAgain(const QueryTile &tile) const {
    RankedTensorType column = tiling.getColumnType();
    int64_t depth = tiling.depths.keys;
    Value queries =
        load(getRows("q", tile), tile.row, {schedule.getQueries(), depth});
    Value keys =
        storage.getSequence("k", tile.item.batch, tile.getKeyHead(), tile.keys);
    Route route = tile.getRoute();
    auto step = [&](Int index, ValueRange old) -> SmallVector<Value> {
      KeyTile at = tile.getKeyTile(route, index);
      Value scores = scale(multiplyRows(
          queries, load(keys, at.key, {schedule.getKeys(), depth})));
      if (!op.getScore().empty())
        scores = tile.map(scores, at.key, [&](Value x, const Place &place) {
          return Value(Intervals(b, op.getScore(), place, x).getResult().first);
        });
      scores = hideUnless(at.isFull, scores,
                          [&] { return tile.hide(scores, at.key); });
      Value max = arith::MaxNumFOp::create(b, old[0],
                                           RowMaxOp::create(b, column, scores));
      Value sum =
          RowSumOp::create(b, column, getWeights(scores, spread(max, scores)));
      Value factor = getWeights(old[0], max);
      if (!hasFactors())
        return {max, math::FmaOp::create(b, old[1], factor, sum)};
      // In f32 the next step makes up for what this addition loses.
      Value kept = times(old[1], factor),
            added = math::FmaOp::create(b, old[2], factor, sum);
      sum = arith::AddFOp::create(b, kept, added);
      return {max, sum, minus(added, minus(sum, kept))};
    };

    // A finite maximum keeps the weights of a row of -inf from being NaN.
    Value max = buildFloat(b, column, std::numeric_limits<float>::lowest());
    Value sum = number(max, 0);
    if (op.getSinks()) {
      Value sinks = tile.getSinks(column);
      max = arith::MaxNumFOp::create(b, max, sinks);
      sum = getWeights(sinks, max);
    }
    SmallVector<Value> state = {max, sum};
    if (hasFactors())
      state.push_back(number(max, 0));
    return buildFor(b, route.begin, route.end, state, step).getResults();
  }

  /// An LSE that is over more keys than the op has stays as it is.
  void mend(const QueryTile &tile) const {
    ValueRange own = sumAgain(tile);
    Value lse = loadColumn("lse", tile), log = math::Log2Op::create(b, own[1]);
    Value excess =
        minus(minus(lse, own[0]), times(log, number(log, 1 / log2e)));
    if (op.hasStats())
      excess = arith::AddFOp::create(b, excess, loadColumn("lse_log", tile));
    Value size = math::AbsFOp::create(b, lse);
    size = arith::MaxNumFOp::create(b, size, number(lse, 1));
    Int isOwn(b,
              arith::CmpFOp::create(b, CmpFPredicate::OLE, excess,
                                    times(size, number(lse, kOwnLseMargin))));
    isOwn = isOwn & isCoarse(lse);
    Value origins = isOwn.select(own[0], getOrigins(lse));
    Int isZero(b, compare(b, CmpFPredicate::OEQ, origins, 0));
    store(kOrigins, tile, isZero.select(number(lse, 0x1p-100), origins));
    log = hasFactors() ? arith::DivFOp::create(b, number(log, 1), own[1])
                       : minus(log, number(log, getLift()));
    store(kLogs, tile, isOwn.select(log, getLogs(tile, lse)));
  }
};
} // namespace

void fa::buildRows(const BackwardBuilder &builder) {
  RowKernels kernel = {builder};
  builder.forEachQueryTile(builder.schedule, [&](const QueryTile &tile) {
    Value lse = kernel.loadColumn("lse", tile);
    Value means = kernel.getMeans(tile, lse);
    Value one = kernel.number(lse, 1), zero = kernel.number(lse, 0);
    Value origins = kernel.getOrigins(lse), logs = kernel.getLogs(tile, lse);
    // An LSE that is not coarse loses little in the log.
    if (!kernel.op.hasStats() && !kernel.hasFactors()) {
      logs = math::FmaOp::create(kernel.b, origins, kernel.number(lse, log2e),
                                 logs);
      origins = zero;
    }
    kernel.store(kOrigins, tile, origins);
    kernel.store(kLogs, tile, logs);
    kernel.store(kMeans, tile, means);
    kernel.store(kFlags, tile, kernel.isCoarse(lse).select(one, zero));
  });
}

Int fa::hasFlaggedRow(const BackwardBuilder &builder, const QueryTile &tile) {
  return RowKernels{builder}.hasFlaggedRow(tile);
}

void fa::mendRows(const BackwardBuilder &builder, const QueryTile &tile) {
  buildIf(builder.b, hasFlaggedRow(builder, tile),
          [&] { RowKernels{builder}.mend(tile); });
}

ScheduleAttr fa::getStatsRuns(ScheduleAttr schedule) {
  constexpr int64_t kMostRows = 1024;
  if (schedule.getNaive())
    return schedule;
  ScheduleFields runs = ScheduleFields::of(schedule);
  runs.queries = kMostRows - kMostRows % runs.queries;
  return runs.get(schedule.getContext());
}

void fa::buildStats(const BackwardBuilder &builder) {
  builder.forEachQueryTile(
      getStatsRuns(builder.schedule), [&](const QueryTile &run) {
        buildIf(builder.b, hasFlaggedRow(builder, run), [&] {
          run.forEachPart(builder.schedule, [&](const QueryTile &tile) {
            mendRows(builder, tile);
          });
        });
      });
}
