//===- Partials.cpp - Normalising and merging partial results -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "RowMath.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

/// Returns O and LSE. `max` is in units of log2.
static std::pair<Value, Value> normalize(IRBuilder &b, Value partial, Value max,
                                         Value sum) {
  Value inverse =
      zeroWhere(b, sum, 0,
                arith::DivFOp::create(b, buildFloat(b, sum.getType(), 1), sum,
                                      kApproximate));
  Value output = arith::MulFOp::create(b, partial, spread(b, inverse, partial));
  Value log2Lse =
      arith::AddFOp::create(b, max, math::Log2Op::create(b, sum, kApproximate));
  Value lse = arith::MulFOp::create(
      b, log2Lse, buildFloat(b, sum.getType(), std::numbers::ln2));
  return {output, lse};
}

/// Merges the sums of a row's lanes first. `stats` may be an LSE already.
static std::pair<Value, Value> normalize(IRBuilder &b, Value partial,
                                         ValueRange stats) {
  if (stats.size() == 1)
    return {partial, stats.front()};
  return normalize(b, partial, stats[0],
                   reduceRows(b, Combiner::Sum, stats[1]));
}

static Replacement lowerNormalize(IRBuilder &b, const Placement &, NormalizeOp,
                                  Operands<NormalizeOp> operands) {
  auto [output, lse] =
      normalize(b, only(operands.getPartial()), operands.getStats());
  return {{output}, {lse}};
}

/// Hands each warp its columns of every slice of `part`, through shared memory.
static void unstack(IRBuilder &b, const Placement &placement, LseCombineOp op,
                    std::pair<Value, Value> part,
                    SmallVectorImpl<Value> &outputs,
                    SmallVectorImpl<Value> &lses) {
  auto allocate = [&](Value fragment) -> Value {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op->getParentOfType<tile::RolesOp>());
    auto type = cast<RankedTensorType>(fragment.getType());
    // A buffer's rows are at least 32 bytes long.
    int64_t columns = std::max<int64_t>(type.getDimSize(kColumnAxis), 8);
    return tile::AllocOp::create(
        b, placement.target.getBufferType(RankedTensorType::get(
               {type.getDimSize(kRowAxis), columns}, b.getF32Type())));
  };
  Value output = allocate(part.first), lse = allocate(part.second);
  // The first barrier waits for the readers of the previous tile.
  tile::SyncOp::create(b, placement.getSoftmaxWarps());
  tile::WriteOp::create(b, part.first, output);
  tile::WriteOp::create(b, part.second, lse);
  tile::SyncOp::create(b, placement.getSoftmaxWarps());
  RankedTensorType outputType =
      placement.getFragmentType(op.getOutput().getType());
  RankedTensorType lseType = placement.getFragmentType(op.getLse().getType());
  for (uint64_t slice : llvm::seq(op.getSlices())) {
    uint64_t row = slice * outputType.getDimSize(kRowAxis);
    outputs.push_back(tile::ReadOp::create(b, outputType, output, row));
    lses.push_back(tile::ReadOp::create(b, lseType, lse, row));
  }
}

static Replacement lowerCombine(IRBuilder &b, const Placement &placement,
                                LseCombineOp op,
                                Operands<LseCombineOp> operands) {
  SmallVector<Value> parts, lses;
  for (auto [partial, stats] :
       llvm::zip(operands.getParts(), operands.getPartLses())) {
    std::pair<Value, Value> part = normalize(b, only(partial), stats);
    if (op.getSlices() > 1) {
      unstack(b, placement, op, part, parts, lses);
      continue;
    }
    parts.push_back(part.first);
    lses.push_back(part.second);
  }
  Value max = lses.front();
  for (Value lse : llvm::drop_begin(lses))
    max = arith::MaxNumFOp::create(b, max, lse);
  Value shift = zeroWhere(b, max, kMinusInfinity, max);
  Value log2e = buildFloat(b, max.getType(), std::numbers::log2e);

  Value output = buildFloat(b, parts.front().getType(), 0),
        sum = buildFloat(b, max.getType(), 0);
  for (auto [part, lse] : llvm::zip(parts, lses)) {
    Value weight = math::Exp2Op::create(
        b,
        arith::MulFOp::create(b, arith::SubFOp::create(b, lse, shift), log2e),
        kApproximate);
    Value counted = zeroWhere(b, spread(b, lse, part), kMinusInfinity, part);
    output = math::FmaOp::create(b, counted, spread(b, weight, part), output);
    sum = arith::AddFOp::create(b, sum, weight);
  }
  auto [merged, lse] =
      normalize(b, output, buildFloat(b, max.getType(), 0), sum);
  return {{merged}, {arith::AddFOp::create(b, lse, max)}};
}

static void lowerReduceScatter(IRBuilder &b, const Placement &,
                               SplitKReduceScatterOp op,
                               Operands<SplitKReduceScatterOp> operands) {
  auto [part, lse] =
      normalize(b, only(operands.getPartial()), operands.getStats());
  auto store = [&] {
    Value output = part;
    if (Type element =
            op.getOutput().getDefiningOp<SequenceOp>().getElementType();
        !element.isF32())
      output = arith::TruncFOp::create(
          b, cast<ShapedType>(part.getType()).clone(element), part);
    tile::StoreOp::create(b, output, op.getOutput(), op.getRow(), Value());
    if (op.getLse())
      tile::StoreOp::create(b, lse, op.getLse(), op.getRow(), Value());
  };
  if (op.getWorkspace())
    return store();
  auto branch =
      scf::IfOp::create(b, Int(b, op.getCount()) == 1, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  store();
  b.setInsertionPoint(branch.elseYield());
  tile::ReduceScatterOp::create(b, part, lse, op.getPartition(), op.getCount(),
                                op.getOutput(), op.getRow(), op.getLse());
}

void fa::populatePartialPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerNormalize);
  addLowering(patterns, placement, lowerCombine);
  addLowering(patterns, placement, lowerReduceScatter);
}
