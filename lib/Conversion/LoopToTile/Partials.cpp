//===- Partials.cpp - Normalising and merging partial results -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "RowMath.h"

#include "../Common/Merge.h"

#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;

/// Without a `sum`, O is normalised and `max` is its LSE.
static Part getPart(Value output, ValueRange stats) {
  return {output, stats.front(), stats.size() > 1 ? stats.back() : Value()};
}

static Merger getMerger(IRBuilder &b) {
  return {b, [&b](Value rows, Value like) -> Value {
            return spread(b, rows, like);
          }};
}

/// Returns `sum` as a fragment of `type`. A column has each row's whole sum,
/// and a wider fragment a part of it in each of the row's lanes.
static Value shareOut(IRBuilder &b, Value sum, Type type) {
  if (sum.getType() == type)
    return sum;
  int64_t lanes = cast<ShapedType>(type).getDimSize(kColumnAxis);
  if (lanes == 1)
    return reduceRows(b, Combiner::Sum, sum);
  return tile::BroadcastOp::create(
      b, type, times(b, sum, 1 / static_cast<double>(lanes)), kColumnAxis);
}

/// Returns the whole sum of each row.
static Value getSum(IRBuilder &b, const Part &part) {
  Type column = part.max.getType();
  return part.sum ? shareOut(b, part.sum, column) : buildFloat(b, column, 1);
}

static Normalized normalize(IRBuilder &b, const Part &part) {
  if (!part.sum)
    return {part.output, part.max};
  return getMerger(b).normalize({part.output, part.max, getSum(b, part)});
}

static SmallVector<Value> getStats(IRBuilder &b, const Part &part) {
  return getMerger(b).getStats({{}, part.max, getSum(b, part)});
}

static Replacement lowerSplitStats(IRBuilder &b, const Placement &,
                                   SplitStatsOp,
                                   Operands<SplitStatsOp> operands) {
  SmallVector<Value> stats = getStats(b, getPart({}, operands.getStats()));
  return {{stats[0]}, {stats[1]}};
}

static Replacement lowerNormalize(IRBuilder &b, const Placement &, NormalizeOp,
                                  Operands<NormalizeOp> operands) {
  auto [output, lse] =
      normalize(b, getPart(only(operands.getPartial()), operands.getStats()));
  return {{output}, {lse}};
}

static Replacement lowerMakeStats(IRBuilder &b, const Placement &placement,
                                  MakeStatsOp op,
                                  Operands<MakeStatsOp> operands) {
  return {{only(operands.getMax()),
           shareOut(b, only(operands.getSum()),
                    placement.getStatsTypes(op.getType()).back())}};
}

static Value allocate(IRBuilder &b, const Placement &placement, LseCombineOp op,
                      int64_t rows, int64_t columns) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(op->getParentOfType<tile::RolesOp>());
  return tile::AllocOp::create(
      b, getMergeBuffer(placement.target, b.getContext(), rows, columns),
      overlaysMerges(placement.target, placement.schedule));
}

/// Hands each warp its columns of every slice of a part, with their rows'
/// maxima and sums. Groups read each other's O where it is if that is tensor
/// memory. Otherwise it goes through shared memory too.
static void unstack(IRBuilder &b, const Placement &placement, LseCombineOp op,
                    const Part &own, SmallVectorImpl<Part> &parts) {
  constexpr int64_t kMaxColumn = 0, kSumColumn = 1;
  auto count = static_cast<int64_t>(op.getSlices());
  bool staysInPlace = placement.usesTensorMemory() &&
                      count == placement.schedule.getGroups() &&
                      own.output.getDefiningOp<scf::ForOp>();
  auto [rows, columns] = tile::getLayout(own.output.getType()).getShape();
  Value outputs =
      staysInPlace ? Value() : allocate(b, placement, op, rows, columns);
  Value stats = allocate(b, placement, op, rows, 2);
  Value sum = own.sum ? getSum(b, own) : Value();

  // The first barrier waits for those who used the memory before.
  tile::SyncOp::create(b, placement.getSoftmaxWarps());
  tile::WriteOp::create(b, own.max, stats, kMaxColumn);
  if (sum)
    tile::WriteOp::create(b, sum, stats, kSumColumn);
  if (!staysInPlace)
    tile::WriteOp::create(b, own.output, outputs);
  tile::SyncOp::create(b, placement.getSoftmaxWarps());

  RankedTensorType merged = op.getOutput().getType();
  Type output = placement.getFragmentType(merged),
       column = placement.getFragmentType(
           merged.clone(merged.getShape().take_front()));
  for (int64_t slice : llvm::seq(count)) {
    int64_t row = slice * rows / count;
    Part part = {{}, tile::ReadOp::create(b, column, stats, row, kMaxColumn)};
    if (sum)
      part.sum = tile::ReadOp::create(b, column, stats, row, kSumColumn);
    if (staysInPlace)
      part.output = tile::UnstackOp::create(b, output, own.output, slice);
    else
      part.output = tile::ReadOp::create(b, output, outputs, row);
    parts.push_back(part);
  }
}

static Replacement lowerCombine(IRBuilder &b, const Placement &placement,
                                LseCombineOp op,
                                Operands<LseCombineOp> operands) {
  SmallVector<Part> parts;
  for (auto [partial, stats] :
       llvm::zip(operands.getParts(), operands.getPartLses())) {
    Part part = getPart(only(partial), stats);
    if (op.getSlices() > 1)
      unstack(b, placement, op, part, parts);
    else
      parts.push_back(part);
  }
  auto stats = dyn_cast<RowStatsType>(op.getLse().getType());
  Type sumType = stats ? placement.getStatsTypes(stats).back()
                       : parts.front().max.getType();
  for (Part &part : parts) {
    // A normalised row with no keys may hold anything.
    if (!part.sum && !matchPattern(part.output, m_AnyZeroFloat()))
      part.output = zeroWhere(b, spread(b, part.max, part.output),
                              kMinusInfinity, part.output);
    part.sum = shareOut(b, part.sum ? part.sum : getSum(b, part), sumType);
  }
  if (stats) {
    auto [output, max, sum] = getMerger(b).merge(parts);
    return {{output}, {max, sum}};
  }
  auto [output, lse] = getMerger(b).mergeAndNormalize(parts);
  return {{output}, {lse}};
}

/// Each band stays in the registers of its threads.
static Replacement lowerJoinBands(IRBuilder &b, const Placement &placement,
                                  JoinBandsOp op,
                                  Operands<JoinBandsOp> operands) {
  Part bands = getPart(only(operands.getBands()), operands.getBandStats());
  SmallVector<Type> types = placement.getStatsTypes(op.getStats().getType());
  Value sum = tile::CastOp::create(b, types.front(), getSum(b, bands));
  return {{tile::CastOp::create(
              b, placement.getFragmentType(op.getOutput().getType()),
              bands.output)},
          {tile::CastOp::create(b, types.front(), bands.max),
           shareOut(b, sum, types.back())}};
}

static void lowerReduceScatter(IRBuilder &b, const Placement &placement,
                               SplitKReduceScatterOp op,
                               Operands<SplitKReduceScatterOp> operands) {
  Part part = getPart(only(operands.getPartial()), operands.getStats());
  OperandRange slots = op.getLse();
  auto store = [&](Value output, ValueRange columns) {
    output = convertFloat(
        b, output, op.getOutput().getDefiningOp<SequenceOp>().getElementType());
    tile::StoreOp::create(b, output, op.getOutput(), op.getRow(), Value());
    for (auto [slot, column] : llvm::zip(slots, columns))
      tile::StoreOp::create(b, column, slot, op.getRow(), Value());
  };
  auto storeNormalized = [&] {
    auto [output, lse] = normalize(b, part);
    store(output, slots.size() == 2 ? getStats(b, part) : SmallVector{lse});
  };
  if (op.getWorkspace())
    return slots.size() == 2 ? store(part.output, {part.max, getSum(b, part)})
                             : storeNormalized();
  // With the branches the other way round, ptxas 13.0 spills a deep O.
  auto branch =
      scf::IfOp::create(b, Int(b, op.getCount()) > 1, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.elseYield());
  storeNormalized();
  b.setInsertionPoint(branch.thenYield());
  Value sum = getSum(b, part);
  // Other warps' products may still be reading the memory that it stages in.
  tile::SyncOp::create(b, placement.getSoftmaxWarps());
  tile::ReduceScatterOp::create(b, part.output, part.max, sum,
                                op.getPartition(), op.getCount(),
                                op.getOutput(), op.getRow(), slots);
}

void fa::populatePartialPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerNormalize);
  addLowering(patterns, placement, lowerMakeStats);
  addLowering(patterns, placement, lowerSplitStats);
  addLowering(patterns, placement, lowerCombine);
  addLowering(patterns, placement, lowerJoinBands);
  addLowering(patterns, placement, lowerReduceScatter);
}
