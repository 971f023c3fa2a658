//===- Algorithm.cpp - Attention as steps on tiles ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Algorithm.h"

#include "fa/Dialect/FA/IR/Parameters.h"
#include "fa/Dialect/FA/Transforms/Entry.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringMap.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

namespace {
using Positions = MaskAnalysis::Positions;

/// The rows of one head that a block works on.
struct QueryTile {
  Int batch, head, row;
  Positions positions;
  Int keyHead;
};

/// An unnormalised O, and the maxima and sums of its rows.
struct Partial {
  Value output, stats;
};

class Algorithm {
public:
  Algorithm(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
            ScheduleAttr schedule, int64_t lanes)
      : b(b), op(op), mask(mask), schedule(schedule), lanes(lanes),
        f32(b.getF32Type()) {
    for (const NamedOperand &operand : getEntryArguments(op))
      arguments[operand.name] =
          ArgumentOp::create(b, operand.value.getType(), operand.name);
    if (std::optional<double> scale = getStaticScale(op))
      arguments["scale"] = buildFloat(b, f32, *scale);
  }

  void build() {
    auto loop = WorkLoopOp::create(b, size("q", kBatchDim), size("q", kHeadDim),
                                   buildFormula(b, getTileCount(schedule)));
    Block *body = b.createBlock(&loop.getRegion(), {}, loop.getOperandTypes(),
                                SmallVector<Location>(3, b.getLoc()));
    QueryTile tile =
        locate({b, body->getArgument(0)}, {b, body->getArgument(1)},
               {b, body->getArgument(2)});
    write(tile, attend(tile));
  }

private:
  Int size(StringRef tensor, unsigned dim) {
    return buildSize(b, arguments[tensor], dim);
  }

  Positions getKeys() { return {Int::constant(b, 0), size("k", kRowDim) - 1}; }

  RankedTensorType getTileType(int64_t columns, Type element) {
    return RankedTensorType::get({schedule.getQueries(), columns}, element);
  }
  RankedTensorType getColumnType() {
    return RankedTensorType::get({schedule.getQueries()}, f32);
  }

  /// The naive schedule spreads the columns of O over the lanes.
  int64_t getOutputColumns() {
    return llvm::alignTo(op.getValueDepth(), schedule.getNaive() ? lanes : 1);
  }

  QueryTile locate(Int batch, Int head, Int index) {
    Int rows = size("q", kRowDim);
    Int row = index * schedule.getQueries();
    Int lastRow = (row + schedule.getQueries()).min(rows) - 1;
    Int shift = op.getAlignment() == Alignment::TopLeft
                    ? Int::constant(b, 0)
                    : size("k", kRowDim) - rows;
    Int keyHead = head / (size("q", kHeadDim) / size("k", kHeadDim));
    return {batch, head, row, {row + shift, lastRow + shift}, keyHead};
  }

  Value load(StringRef tensor, Value batch, Value row, Value head,
             ArrayRef<int64_t> shape) {
    return LoadOp::create(b, RankedTensorType::get(shape, op.getInputType()),
                          arguments[tensor], batch, row, head);
  }

  /// The key loop, over the key tiles that the mask does not rule out.
  Partial attend(const QueryTile &tile) {
    Value queries = load("q", tile.batch, tile.row, tile.head,
                         {schedule.getQueries(), op.getDepth()});
    Positions keys =
        mask.buildVisible(MaskAnalysis::Keys, getKeys(), tile.positions);
    Int begin = keys.first / schedule.getKeys();
    Int end = (keys.first <= keys.last)
                  .select(keys.last / schedule.getKeys() + 1, begin);
    Value zeros = buildFloat(b, getTileType(getOutputColumns(), f32), 0);
    Value empty = EmptyStatsOp::create(
        b, RowStatsType::get(b.getContext(), schedule.getQueries()));
    scf::ForOp loop = buildFor(
        b, begin, end, {zeros, empty}, [&](Int index, ValueRange partial) {
          Partial next = step({partial[0], partial[1]}, tile, queries,
                              index * schedule.getKeys());
          return SmallVector<Value>{next.output, next.stats};
        });
    return {loop.getResult(0), loop.getResult(1)};
  }

  /// One step of online softmax. Who runs each line, and when, is up to the
  /// schedule.
  Partial step(Partial partial, const QueryTile &tile, Value queries, Int key) {
    int64_t count = schedule.getKeys();
    Value keys =
        load("k", tile.batch, key, tile.keyHead, {count, op.getDepth()});
    Value scores = ScoresOp::create(b, getTileType(count, f32), queries, keys);
    auto softmax = SoftmaxWarpGroupOp::create(
        b, getTileType(count, schedule.getNaive() ? f32 : op.getInputType()),
        partial.stats.getType(), getColumnType(), adjust(scores, tile, key),
        partial.stats, getLog2Scale(), schedule.getRescaleThreshold());
    Value output = RescaleOp::create(b, partial.output, softmax.getFactor());
    Value values =
        load("v", tile.batch, key, tile.keyHead, {count, getOutputColumns()});
    return {AccumulateOp::create(b, output, softmax.getWeights(), values),
            softmax.getNewStats()};
  }

  /// The softmax folds a positive scale into its exponent. Any other would
  /// reorder the scores or turn `-inf` into NaN, so it is applied up front.
  Int isScalePositive() {
    return {b,
            arith::CmpFOp::create(b, arith::CmpFPredicate::OGT,
                                  arguments["scale"], buildFloat(b, f32, 0))};
  }

  Value getLog2Scale() {
    return arith::MulFOp::create(
        b, isScalePositive().select(arguments["scale"], buildFloat(b, f32, 1)),
        buildFloat(b, f32, std::numbers::log2e));
  }

  /// Does what few tiles need, behind one branch.
  Value adjust(Value scores, const QueryTile &tile, Int key) {
    Positions keys = {key, key + (schedule.getKeys() - 1)};
    Int plain = mask.buildIsFull(b, tile.positions, keys) &
                (keys.last < size("k", kRowDim)) & isScalePositive();
    auto scale = [&]() -> SmallVector<Value> {
      Value factor =
          tensor::SplatOp::create(b, arguments["scale"], scores.getType());
      return {arith::MulFOp::create(b, scores, factor)};
    };
    auto scaleAndHide = [&]() -> SmallVector<Value> {
      Value scaled = buildIf(b, ~isScalePositive(), scores, scale).getResult(0);
      return {hide(scaled, tile, key)};
    };
    return buildIf(b, ~plain, scores, scaleAndHide).getResult(0);
  }

  /// Hides the keys that the mask rules out, and those past the end.
  Value hide(Value scores, const QueryTile &tile, Int firstKey) {
    Positions keys = getKeys();
    auto hidden = MaskOp::create(b, scores);
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(&hidden.getRegion(), {},
                                SmallVector<Type>(2, b.getI32Type()),
                                SmallVector<Location>(2, b.getLoc()));
    Int query = tile.positions.first + body->getArgument(0);
    Int column(b, body->getArgument(1));

    // Bounds cost one comparison an element, however many conditions they
    // stand for.
    Positions bounds = mask.isConvex() ? mask.buildVisible(MaskAnalysis::Keys,
                                                           keys, {query, query})
                                       : keys;
    Int visible = column <= bounds.last - firstKey;
    if (Value(bounds.first) != Value(keys.first))
      visible = visible & (column >= bounds.first - firstKey);
    if (!mask.isConvex())
      visible = visible &
                evaluateMask({tile.batch, tile.head, query, firstKey + column});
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
    auto result =
        NormalizeOp::create(b, partial.output.getType(), getColumnType(),
                            partial.output, partial.stats);
    Value output = result.getOutput();
    if (op.getOutputType() != f32)
      output = arith::TruncFOp::create(
          b, getTileType(getOutputColumns(), op.getOutputType()), output);
    StoreOp::create(b, output, arguments["out"], tile.batch, tile.row,
                    tile.head);
    if (op.getLse())
      StoreOp::create(b, result.getLse(), arguments["lse"], tile.batch,
                      tile.row, tile.head);
  }

  IRBuilder &b;
  AttentionOp op;
  const MaskAnalysis &mask;
  ScheduleAttr schedule;
  int64_t lanes;
  Type f32;
  llvm::StringMap<Value> arguments;
};
} // namespace

std::string fa::getTileCount(ScheduleAttr schedule) {
  return ("ceildiv(q.size1, " + Twine(schedule.getQueries()) + ")").str();
}

void fa::buildAlgorithm(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                        ScheduleAttr schedule, int64_t lanes) {
  OpBuilder::InsertionGuard guard(b);
  Algorithm(b, op, mask, schedule, lanes).build();
}
