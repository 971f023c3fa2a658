//===- Combine.cpp - Kernels that merge partial results -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Combine.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;

static Value load(const PartTiles &tiles, StringRef tensor, Value inHead,
                  RankedTensorType type) {
  Value tile = LoadOp::create(
      tiles.b, type.clone(getElementTypeOrSelf(tiles.storage[tensor])),
      tiles.getSequence(tensor, inHead), tiles.row);
  return convertFloat(tiles.b, tile, type.getElementType());
}

Value PartTiles::loadOutput(StringRef tensor, Value inHead) const {
  return load(*this, tensor, inHead,
              tiling.getTileType(tiling.depths.values, b.getF32Type()));
}

Value PartTiles::loadColumn(StringRef tensor, Value inHead) const {
  return load(*this, tensor, inHead, tiling.getColumnType());
}

Value PartTiles::loadMaxima(size_t number) const {
  Value lse = loadColumn("lse" + std::to_string(number));
  Value never = buildFloat(b, lse.getType(), kMinusInfinity);
  // FlashAttention marks a row with no keys by +inf.
  return arith::SelectOp::create(
      b, compare(b, arith::CmpFPredicate::OEQ, lse, -kMinusInfinity), never,
      lse);
}

Value PartTiles::loadSums(size_t number) const {
  std::string name = "lse" + std::to_string(number) + "_log";
  return storage[name] ? math::ExpOp::create(b, loadColumn(name)) : Value();
}

Value PartTiles::weigh(Value tile, Value factors) const {
  Value spread = SpreadOp::create(b, tile.getType(), factors);
  return zeroWhere(b, spread, 0, arith::MulFOp::create(b, tile, spread));
}

/// Returns the tensor whose rows are shared out.
static NamedOperand getDomain(DescriptionOpInterface op) {
  return {isa<LseCombineBackwardOp>(op) ? "out_grad" : "out",
          op.getNamedOperands().front().value};
}

static Formula getRowTiles(const NamedOperand &domain, ScheduleAttr schedule) {
  return ceilDiv(Formula::size(domain.name, domain.getDims().row),
                 schedule.getQueries());
}

Formula fa::getCombineCount(DescriptionOpInterface op, ScheduleAttr schedule) {
  NamedOperand domain = getDomain(op);
  Dims dims = domain.getDims();
  Formula count =
      Formula::size(domain.name, dims.head) * getRowTiles(domain, schedule);
  return dims.batch ? Formula::size(domain.name, kBatchDim) * count : count;
}

namespace {
struct Combiner : PartTiles {
  Partial mergeOperands(size_t count) const {
    SmallVector<Value> outputs, lses;
    for (size_t number : llvm::seq(count)) {
      outputs.push_back(loadOutput("o" + std::to_string(number)));
      lses.push_back(loadMaxima(number));
      if (Value sums = loadSums(number)) {
        sums = zeroWhere(b, lses.back(), kMinusInfinity, sums);
        outputs.back() = weigh(outputs.back(), sums);
        lses.back() = MakeStatsOp::create(b, lses.back(), sums);
      }
    }
    return buildMerge(b, outputs, lses);
  }

  /// Takes the slots several at a time, so that their loads wait together.
  Partial mergeWorkspace(Int count) const {
    constexpr int64_t kSlots = 8;
    RankedTensorType column = tiling.getColumnType();
    Value never = buildFloat(b, column, kMinusInfinity);
    auto step = [&](Int trip, ValueRange sofar) -> SmallVector<Value> {
      SmallVector<Value> outputs = {sofar[0]}, stats = {sofar[1]};
      for (int64_t offset : llvm::seq(kSlots)) {
        Int slot = trip * kSlots + offset;
        Int inHead = slot.min(count - 1) * storage.getHeads("out") + head;
        outputs.push_back(loadOutput("o_parts", inHead));
        Value max = loadColumn("lse_maxima", inHead);
        Value sum = loadColumn("lse_sums", inHead);
        stats.push_back(
            MakeStatsOp::create(b, (slot < count).select(max, never), sum));
      }
      Partial merged = buildMerge(b, outputs, stats);
      return {merged.output, merged.stats};
    };
    Value zeros = buildFloat(
        b, tiling.getTileType(tiling.depths.values, b.getF32Type()), 0);
    Value empty = EmptyStatsOp::create(
        b, RowStatsType::get(b.getContext(), column.getDimSize(0)));
    Int trips = (count + (kSlots - 1)) / kSlots;
    scf::ForOp loop = buildFor(b, count.like(0), trips, {zeros, empty}, step);
    return {loop.getResult(0), loop.getResult(1)};
  }
};
} // namespace

static void combine(DescriptionOpInterface op, const PartTiles &tiles) {
  if (auto backward = dyn_cast<LseCombineBackwardOp>(*op))
    return buildPartGradients(tiles, backward.getParts().size());
  auto operands = dyn_cast<LseCombineOp>(*op);
  Partial merged =
      operands ? Combiner{tiles}.mergeOperands(operands.getParts().size())
               : Combiner{tiles}.mergeWorkspace(
                     buildFormula(tiles.b, tiles.tiling.splits));
  auto getSequence = [&](StringRef name) { return tiles.getSequence(name); };
  storeResult(tiles.b, tiles.storage, merged, getSequence, tiles.row);
}

void fa::buildCombine(IRBuilder &b, DescriptionOpInterface op,
                      const Tiling &tiling) {
  Storage storage(b, op);
  bool isAttention = isa<AttentionOp>(op);
  if (isAttention)
    storage.addWorkspace(tiling.splits);

  // A ragged batch is merged as one long sequence.
  NamedOperand domain = getDomain(op);
  Int one = Int::constant(b, 1);
  Span rows = isAttention
                  ? storage.getQueries(one.like(0), storage.getBatchSize())
                  : storage.getAllRows(domain.name);
  SmallVector<Value> bounds = {
      domain.getDims().batch
          ? HostTensor(storage[domain.name]).buildSize(b, kBatchDim)
          : one,
      storage.getHeads(domain.name),
      buildFormula(b, getRowTiles(domain, tiling.schedule))};
  buildWorkLoop(b, bounds, [&](ArrayRef<Int> at) {
    Int row = at[2] * tiling.schedule.getQueries();
    buildIf(b, row < rows.length, [&] {
      combine(op, {b, storage, tiling, at[0], at[1], row, rows});
    });
  });
}
