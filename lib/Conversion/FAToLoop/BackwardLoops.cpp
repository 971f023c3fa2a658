//===- BackwardLoops.cpp - The loops that sum the gradients ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"

#include "fa/Analysis/Loops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
struct Sums : BackwardBuilder {
  Sums(const BackwardBuilder &builder, Side side)
      : BackwardBuilder(builder), parts(countParts(op, schedule, side)) {}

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
    auto addEarlier = [&]() -> SmallVector<Value> {
      ArrayRef<int64_t> shape = cast<ShapedType>(sum.getType()).getShape();
      return {arith::AddFOp::create(b, sum, load(sequence, row, shape))};
    };
    if (parts)
      sum = buildIf(b, getPart() > 0, sum, addEarlier).getResult(0);
    StoreOp::create(b, convertFloat(b, sum, op.getGradType()), sequence, row);
  }

  std::optional<Formula> parts;
};

/// The loop over the queries that see one tile of keys. Its state is dV, dK and
/// that of its peer, each if it has one.
class KeyLoop : Sums {
public:
  KeyLoop(const BackwardBuilder &builder, BackwardLoop loop,
          const ResidentKeys &tile, const Peer *peer)
      : Sums(builder, Side::Keys), loop(loop), tile(tile), peer(peer),
        hasDk(loop != BackwardLoop::Dv), hasDv(loop != BackwardLoop::Dk),
        queries(op.getQLengths() ? Span{tile.key.like(0), tile.sequence.length}
                                 : tile.sequence.queries),
        keys(loadResident("k", tiling.depths.keys)),
        values(hasDk ? loadResident("v", tiling.depths.values) : Value()),
        dropout(buildDropout(b, storage, tile.item.batch)) {}

  void build() const {
    Route route = tile.getRoute();
    SmallVector<Value> state(hasDv, getZeros(tiling.depths.values));
    if (hasDk)
      state.append(startSlopes());
    size_t count = state.size();
    if (peer)
      state.append(peer->start(route));
    auto step = [&](Int index, ValueRange sofar) {
      return buildStep(tile.getStep(route, index, peer ? peer->walk : Walk()),
                       sofar.take_front(count), sofar.drop_front(count));
    };
    Int steps = tile.countSteps(route);
    auto [begin, end] = getSteps(steps.like(0), steps, parts);
    ValueRange sums =
        buildFor(b, begin, end, state, step).getResults().take_front(count);
    if (hasDv)
      store(dropout ? times(sums[0], splatGain(sums[0])) : sums[0],
            getKeys("v_grad"), tile.key);
    if (hasDk)
      store(finishSlopes(sums.drop_front(hasDv)), getKeys("k_grad"), tile.key);
  }

private:
  Value getKeys(StringRef tensor) const {
    return storage.getSequence(tensor, tile.item.batch, tile.item.head,
                               tile.sequence.keys);
  }

  Value loadResident(StringRef tensor, int64_t depth) const {
    return load(getKeys(tensor), tile.key, {schedule.getQueries(), depth});
  }

  Value stream(StringRef tensor, const QueryStep &at, int64_t columns) const {
    return load(storage.getSequence(tensor, tile.item.batch, at.head, queries),
                at.row, {schedule.getKeys(), columns});
  }

  /// Reads one of `kRowColumns` for each pair: from `numbers` if those stream,
  /// and else from the workspace.
  Value readColumn(StringRef name, Value numbers, const QueryStep &at) const {
    Value like = getZeros(schedule.getKeys());
    if (numbers)
      return SpreadDownOp::create(b, like.getType(), numbers,
                                  llvm::find(kRowColumns, name) - kRowColumns);
    auto read = [&](Int, Int column) -> Value {
      return ReadOp::create(
          b, b.getF32Type(), storage[name],
          locate(tile.item.batch, at.head, queries, at.row + column),
          /*broadcast=*/false);
    };
    return buildElementwise(b, ModifyOp::create(b, like), b.getF32Type(), read);
  }

  SmallVector<Value> buildStep(const QueryStep &at, ValueRange sums,
                               ValueRange relayed) const {
    Value rows = stream("q", at, tiling.depths.keys);
    Value outputs = stream("out_grad", at, tiling.depths.values), numbers;
    if (tiling.streamsNumbers)
      numbers = stream(kNumbersName, at, std::size(kRowColumns));
    llvm::StringMap<Value> columns;
    auto ofQuery = [&](StringRef name) {
      Value &column = columns[name];
      return column = column ? column : readColumn(name, numbers, at);
    };
    // These come before the products, which hide their delay.
    Value hasOrigins = tiling.peeks ? PeekOp::create(b, numbers, 0) : Value();
    if (tiling.runsAhead)
      ofQuery(kLogs);
    Value dots = multiplyRows(keys, rows);
    auto weightGrads = [&] {
      Value product = multiplyRows(values, outputs);
      if (!tiling.runsAhead)
        product.getDefiningOp()->setAttr(kAsWrittenAttrName, b.getUnitAttr());
      return product;
    };
    auto map = [&](Value x, PairFunction function) {
      return tile.map(x, at, function);
    };
    // Only dQ has a sum over the keys.
    Int isFull = peer ? at.isFull & tile.isWhole() : at.isFull;
    auto hide = [&](Value x) { return tile.hide(x, at, peer); };
    return addPairs(
        {dots, weightGrads, isFull, dropout, map, hide, ofQuery, hasOrigins},
        at, {rows, outputs}, sums, relayed);
  }

  struct Streams {
    Value queries, outputs;
  };

  SmallVector<Value> addPairs(const Pairs &pairs, const QueryStep &at,
                              Streams streams, ValueRange sums,
                              ValueRange relayed) const {
    Region none;
    auto [weights, factors] =
        getWeights(pairs, hasDk ? op.getDerivative() : none);
    if (loop == BackwardLoop::Apart)
      factors = DelegateOp::create(b, factors);
    auto narrow = [&] {
      return convertFloat(b, dropOut(pairs, weights), getFactorType());
    };
    // While the slopes need the weights, narrowed ones would be a tile more.
    Value kept = hasDv && factors != weights ? narrow() : Value(), slopes;
    if (peer || (hasDk && tiling.streamsNumbers))
      slopes = getSlopes(pairs, factors);
    // The part of dQ comes first, so that it is sent beside the other products.
    SmallVector<Value> next, passed;
    if (peer) {
      slopes = convertFloat(b, slopes, getFactorType());
      passed = peer->add(relayed, at, slopes, keys);
    }
    if (hasDv)
      next = {accumulate(sums[0], kept ? kept : narrow(), streams.outputs)};
    if (hasDk)
      next.append(addSlopes(sums.drop_front(hasDv),
                            slopes ? slopes : getSlopes(pairs, factors),
                            streams.queries));
    next.append(passed);
    return next;
  }

  BackwardLoop loop;
  const ResidentKeys &tile;
  const Peer *peer;
  bool hasDk, hasDv;
  /// Without padding, whose NaN a weight of 0 would not keep out of a sum.
  Span queries;
  Value keys, values;
  std::optional<Dropout> dropout;
};
} // namespace

void fa::sumQueryGrads(const BackwardBuilder &builder, const QueryTile &tile) {
  Sums sums(builder, Side::Queries);
  auto step = [&](const Pairs &pairs, Int, Value keys, ValueRange sum) {
    Value factors = sums.getWeights(pairs, sums.op.getDerivative()).second;
    return sums.addSlopes(sum, sums.getSlopes(pairs, factors), keys);
  };
  ValueRange sum =
      sums.forEachKeyTile(tile, sums.startSlopes(), step, sums.parts);
  sums.store(sums.finishSlopes(sum), sums.getRows("q_grad", tile), tile.row);
}

void fa::sumKeyGrads(const BackwardBuilder &builder, BackwardLoop loop,
                     const ResidentKeys &tile, const Peer *peer) {
  KeyLoop(builder, loop, tile, peer).build();
}

void fa::buildQueryGrads(const BackwardBuilder &builder) {
  builder.forEachQueryTile(builder.schedule, [&](const QueryTile &tile) {
    sumQueryGrads(builder, tile);
  });
}

void fa::buildKeyGrads(const BackwardBuilder &builder, BackwardLoop loop) {
  const auto &[b, op, tiling, schedule, storage] = builder;
  MaskAnalysis mask(builder.op.getMask(), MaskAnalysis::Queries);
  ResidentKeys::forEach(
      b, op, mask, storage, schedule, storage.getHeads("k"),
      [&](const ResidentKeys &tile) { sumKeyGrads(builder, loop, tile); });
}
