//===- Softmax.cpp - The softmax and the mask, on fragments ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

using tile::Combiner;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
constexpr auto kApproximate = arith::FastMathFlags::afn;

/// Builds a fragment in the layout of `like` that is `scalar` throughout.
static Value splat(IRBuilder &b, Value scalar, Value like) {
  return tensor::SplatOp::create(
      b, scalar,
      cast<RankedTensorType>(like.getType()).clone(scalar.getType()));
}

static tile::BroadcastOp spread(IRBuilder &b, Value rows, Value like) {
  return tile::BroadcastOp::create(b, like.getType(), rows, kColumnAxis);
}

static Value reduceRows(IRBuilder &b, Combiner combiner, Value source,
                        bool inThread = false) {
  return tile::ReduceOp::create(b, combiner, source, kColumnAxis, inThread);
}

static arith::CmpFOp compare(IRBuilder &b, arith::CmpFPredicate predicate,
                             Value lhs, double rhs) {
  return arith::CmpFOp::create(b, predicate, lhs,
                               buildFloat(b, lhs.getType(), rhs));
}

/// Builds `test == special ? 0 : value`.
static Value zeroWhere(IRBuilder &b, Value test, double special, Value value) {
  return arith::SelectOp::create(
      b, compare(b, arith::CmpFPredicate::OEQ, test, special),
      buildFloat(b, value.getType(), 0), value);
}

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

/// Merges the sums of a row's lanes first.
static std::pair<Value, Value> normalize(IRBuilder &b, Value partial,
                                         ValueRange stats) {
  return normalize(b, partial, stats[0],
                   reduceRows(b, Combiner::Sum, stats[1]));
}

static Replacement lowerNormalize(IRBuilder &b, const Placement &, NormalizeOp,
                                  Operands<NormalizeOp> operands) {
  auto [output, lse] =
      normalize(b, only(operands.getPartial()), operands.getStats());
  return {{output}, {lse}};
}

static Replacement lowerCombine(IRBuilder &b, const Placement &, LseCombineOp,
                                Operands<LseCombineOp> operands) {
  SmallVector<Value> parts = llvm::map_to_vector(operands.getParts(), only);
  SmallVector<Value> lses = llvm::map_to_vector(operands.getPartLses(), only);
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
  addLowering(patterns, placement, lowerNormalize);
  addLowering(patterns, placement, lowerCombine);
  addLowering(patterns, placement, lowerReduceScatter);
  addLowering(patterns, placement, lowerMask);
}
