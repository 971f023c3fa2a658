//===- BackwardRedo.cpp - Keeping hidden NaN out of the gradients ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// To a matrix unit, zero times NaN or infinity is NaN. So one such number in a
// streamed tile spoils every row of the resident one, hidden from it or not.
// The first row tells, and the naive loops, which leave out a weight of zero,
// work the rows out again.

#include "Backward.h"

#include "fa/Dialect/FA/Transforms/Entry.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
/// One head of a sequence.
struct Head {
  Int batch, index;
  Span rows;
};

struct Redo : BackwardBuilder {
  /// Builds a number that is negative if those `rows` of `tensor` are finite,
  /// positive if they hold NaN, and otherwise 0.
  Int probe(StringRef tensor, const Head &head, Interval rows) const {
    auto type = cast<ShapedType>(storage[tensor].getType());
    Dims dims = HostTensor(storage[tensor]).getDims();
    auto locate = [&](Int row, int64_t column) {
      SmallVector<Value> at(type.getRank(), row.like(column));
      if (dims.batch)
        at[kBatchDim] = head.batch;
      at[dims.head] = head.index;
      at[dims.row] = head.rows.start ? row + head.rows.start : row;
      return at;
    };
    SmallVector<Value> first = locate(rows.first, 0);
    Value bits = storage.getBits(tensor);
    Type element = getElementTypeOrSelf(bits);
    auto range = ReadRangeOp::create(
        b, element, element, bits, first,
        locate(rows.last, std::max<int64_t>(type.getShape().back() - 1, 0)),
        /*broadcast=*/false, /*magnitudes=*/true);
    APFloat infinity = APFloat::getInf(
        cast<FloatType>(type.getElementType()).getFloatSemantics());
    return Int(b, range.getMost()).resize(32) -
           infinity.bitcastToAPInt().getSExtValue();
  }

  Int probeQuery(StringRef tensor, const QueryTile &tile) const {
    return probe(tensor, {tile.item.batch, tile.item.head, tile.queries},
                 Interval::of(tile.row));
  }

  Int probeKey(const Head &head, Int key) const {
    Int own = probe("k_grad", head, Interval::of(key));
    return own.max(probe("v_grad", head, Interval::of(key)));
  }

  /// Builds whether `holds` for any index below `count`.
  Int anyOf(Int count, function_ref<Int(Int)> holds) const {
    auto ask = [&](Int index, ValueRange found) -> SmallVector<Value> {
      return buildIf(b, ~Int(b, found.front()), found,
                     [&] { return SmallVector<Value>{holds(index)}; })
          .getResults();
    };
    Value no = Int::constant(b, 0, 1);
    return {b, buildFor(b, count.like(0), count, no, ask).getResult(0)};
  }

  /// Builds `body` for each query of the tiles for which `outer` runs it.
  void forEachQuery(
      function_ref<void(const QueryTile &, function_ref<void()>)> outer,
      function_ref<void(const QueryTile &)> body) const {
    forEachQueryTile(tiled.queries, [&](const QueryTile &tile) {
      outer(tile, [&] { tile.forEachPart(schedule, body); });
    });
  }

  Int isSpoilt(const QueryTile &tile) const {
    return probeQuery("q_grad", tile) >= 0;
  }

  Int hasSpoiltKeys(const QueryTile &tile) const {
    Head head = {tile.item.batch, tile.getKeyHead(), tile.keys};
    int64_t size = tiled.keys.getQueries();
    return anyOf((tile.keys.length + (size - 1)) / size,
                 [&](Int index) { return probeKey(head, index * size) >= 0; });
  }

  /// Builds whether a query that sees the key of `tile` is not finite.
  Int isSeenByNan(const ResidentKeys &tile) const {
    Route route = tile.getRoute();
    return anyOf(tile.countSteps(route), [&](Int index) {
      QueryStep at = tile.getStep(route, index);
      Head head = {tile.item.batch, at.head, tile.sequence.queries};
      auto isSuspect = [&](Interval rows) {
        Int maySee = tile.areSeenBy(Interval::of(at.head), rows).last;
        return maySee & (probe(kMeans, head, rows) >= 0);
      };
      Int count = (tile.sequence.length - at.row).min(schedule.getKeys());
      Int any = isSuspect({at.row, at.row + count - 1});
      return anyOf(any.select(count, count.like(0)), [&](Int offset) {
        return isSuspect(Interval::of(at.row + offset));
      });
    });
  }

  // A NaN that calculus gives too is left alone, so that a step which overflows
  // under loss scaling does not run at the naive loops' speed. The barriers
  // keep a row's stores behind its probes.

  void redoQuery(const QueryTile &tile) const {
    Int isSound = probeQuery(kMeans, tile) < 0;
    isSound = isSound | (tile.getRealRows() == 0);
    buildIf(b, isSound & (probeQuery("q_grad", tile) > 0), [&] {
      gpu::BarrierOp::create(b);
      sumQueryGrads(*this, tile);
    });
  }

  void redoKey(const Head &head, const ResidentKeys &tile) const {
    buildIf(b, probeKey(head, tile.key) > 0, [&] {
      buildIf(b, ~isSeenByNan(tile), [&] {
        gpu::BarrierOp::create(b);
        sumKeyGrads(*this, BackwardLoop::Dkv, tile);
      });
    });
  }

  void redoKeys() const {
    MaskAnalysis mask(op.getMask(), MaskAnalysis::Queries);
    auto build = [&](const ResidentKeys &tile) {
      const SequenceSpans &sequence = tile.sequence;
      Head head = {sequence.batch, tile.item.head, sequence.keys};
      buildIf(b, probeKey(head, tile.key) >= 0, [&] {
        Int end =
            (tile.key + tiled.keys.getQueries()).min(sequence.keys.length);
        buildFor(b, tile.key, end, {}, [&](Int key, ValueRange) {
          WorkItem row = tile.item;
          row.tile = key;
          redoKey(head, {b, op, mask, storage, schedule, row, sequence});
          return SmallVector<Value>();
        });
      });
    };
    ResidentKeys::forEach(b, op, mask, storage, tiled.keys,
                          storage.getHeads("k"), build);
  }

  ResidentTiles tiled;
};
} // namespace

void fa::buildRestats(const BackwardBuilder &builder, ResidentTiles tiled) {
  Redo kernel = {builder, tiled};
  IRBuilder &b = builder.b;
  auto ifNeeded = [&](const QueryTile &tile, function_ref<void()> rows) {
    buildIf(b, hasFlaggedRow(builder, tile), [&] {
      Int isSpoilt = kernel.isSpoilt(tile);
      buildIf(b, isSpoilt | kernel.hasSpoiltKeys(tile), rows);
    });
  };
  kernel.forEachQuery(ifNeeded,
                      [&](const QueryTile &row) { mendRows(builder, row); });
}

void fa::buildRedo(const BackwardBuilder &builder, ResidentTiles tiled) {
  Redo kernel = {builder, tiled};
  auto ifSpoilt = [&](const QueryTile &tile, function_ref<void()> rows) {
    buildIf(builder.b, kernel.isSpoilt(tile), rows);
  };
  kernel.forEachQuery(ifSpoilt,
                      [&](const QueryTile &row) { kernel.redoQuery(row); });
  kernel.redoKeys();
}
