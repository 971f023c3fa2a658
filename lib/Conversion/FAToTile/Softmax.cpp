//===- Softmax.cpp - The softmax and the mask, on fragments ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "RowMath.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

static Replacement lowerEmptyStats(IRBuilder &b, const Placement &placement,
                                   EmptyStatsOp, Operands<EmptyStatsOp>) {
  return {{buildFloat(b, placement.getMaxType(), kMinusInfinity),
           buildFloat(b, placement.getSumType(), 0)}};
}

/// The maximum is kept scaled, exactly as it enters the exponent. However that
/// product rounds, weights and factors then agree with each other.
static Replacement lowerSoftmax(IRBuilder &b, const Placement &placement,
                                SoftmaxWarpGroupOp op,
                                Operands<SoftmaxWarpGroupOp> operands) {
  Value scores = only(operands.getScores()), scale = op.getLog2Scale();
  Value oldMax = operands.getStats()[0], oldSum = operands.getStats()[1];

  Value tileMax = arith::MulFOp::create(b, reduceRows(b, Combiner::Max, scores),
                                        splat(b, scale, oldMax));
  Value max;
  if (auto threshold = static_cast<double>(op.getRescaleThreshold())) {
    Value growth = arith::SubFOp::create(b, tileMax, oldMax);
    max = arith::SelectOp::create(
        b, compare(b, arith::CmpFPredicate::OGT, growth, threshold), tileMax,
        oldMax);
  } else {
    max = arith::MaxNumFOp::create(b, oldMax, tileMax);
  }

  // A row that has seen no key yet must not compute -inf - -inf.
  Value shift =
      arith::NegFOp::create(b, zeroWhere(b, max, kMinusInfinity, max));
  Value factor = math::Exp2Op::create(
      b, arith::AddFOp::create(b, oldMax, shift), kApproximate);
  Value exponent = math::FmaOp::create(b, scores, splat(b, scale, scores),
                                       spread(b, shift, scores));
  Value weights = math::Exp2Op::create(b, exponent, kApproximate);
  Value sum = math::FmaOp::create(
      b, oldSum, spread(b, factor, oldSum),
      reduceRows(b, Combiner::Sum, weights, /*inThread=*/true));

  Type narrow = placement.getFragmentType(op.getWeights().getType());
  if (narrow != weights.getType())
    weights = placement.place(Step::NarrowWeights,
                              arith::TruncFOp::create(b, narrow, weights));
  return {{weights}, {max, sum}, {factor}};
}

static Value lowerRescale(IRBuilder &b, const Placement &placement, RescaleOp,
                          Operands<RescaleOp> operands) {
  Value partial = only(operands.getPartial());
  Value factor = only(operands.getFactor());
  if (placement.schedule.getRescaleThreshold() == 0)
    return arith::MulFOp::create(
        b, partial, placement.place(Step::Rescale, spread(b, factor, partial)));

  // Under a threshold nearly all factors are 1.
  Value changed = tile::AnyOp::create(
      b, placement.place(Step::Rescale,
                         compare(b, arith::CmpFPredicate::UNE, factor, 1)));
  auto multiply = [&]() -> SmallVector<Value> {
    return {arith::MulFOp::create(b, partial, spread(b, factor, partial))};
  };
  return buildIf(b, changed, partial, multiply).getResult(0);
}

/// Evaluates the region for all elements at once: an op that depends on a
/// position works on fragments, and any other stays scalar.
static Value lowerMask(IRBuilder &b, const Placement &, MaskOp op,
                       Operands<MaskOp> operands) {
  Value scores = only(operands.getScores());
  auto type = cast<RankedTensorType>(scores.getType());
  auto isFragment = [](Value value) {
    return tile::isFragment(value.getType());
  };
  auto toFragment = [&](Value value) {
    return isFragment(value) ? value : splat(b, value, scores);
  };

  IRMapping map;
  for (unsigned axis : {kRowAxis, kColumnAxis})
    map.map(op.getRegion().getArgument(axis),
            tile::IotaOp::create(b, type.clone(b.getI32Type()), axis));
  Block &body = op.getRegion().front();
  for (Operation &inner : body.without_terminator()) {
    SmallVector<Value> inputs = llvm::map_to_vector(
        inner.getOperands(), [&](Value v) { return map.lookupOrDefault(v); });
    if (llvm::none_of(inputs, isFragment)) {
      b.clone(inner, map);
      continue;
    }
    SmallVector<Type> results = llvm::map_to_vector(
        inner.getResultTypes(), [&](Type t) -> Type { return type.clone(t); });
    map.map(inner.getResults(),
            cloneAs(b, &inner, llvm::map_to_vector(inputs, toFragment), results)
                ->getResults());
  }
  return arith::SelectOp::create(
      b, toFragment(map.lookupOrDefault(body.back().getOperand(0))), scores,
      buildFloat(b, type, kMinusInfinity));
}

void fa::populateSoftmaxPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerEmptyStats);
  addLowering(patterns, placement, lowerSoftmax);
  addLowering(patterns, placement, lowerRescale);
  addLowering(patterns, placement, lowerMask);
}
