//===- Softmax.cpp - Online softmax on fragments --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "RowMath.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;
using std::numbers::ln2;
using std::numbers::log2e;

static Replacement lowerEmptyStats(IRBuilder &b, const Placement &placement,
                                   EmptyStatsOp, Operands<EmptyStatsOp>) {
  return {{buildFloat(b, placement.getMaxType(), kMinusInfinity),
           buildFloat(b, placement.getSumType(), 0)}};
}

namespace {
/// One step of online softmax. Its results are the weights, the maxima, the
/// sums and the factors, in that order.
class Softmax {
public:
  Softmax(IRBuilder &b, const Placement &placement, SoftmaxWarpGroupOp op,
          Operands<SoftmaxWarpGroupOp> operands)
      : b(b), placement(placement), op(op), scores(only(operands.getScores())),
        old{operands.getStats()[0], operands.getStats()[1],
            buildFloat(b, placement.getMaxType(), 1)},
        narrow(placement.getFragmentType(op.getWeights().getType())),
        threshold(static_cast<double>(op.getRescaleThreshold())) {}

  SmallVector<Value> build() {
    if (threshold == 0)
      return finish(rebase(getOwnMax()));
    return op.getSpeculate() ? speculate() : finish(rebaseIfNeeded());
  }

private:
  /// The rows' maxima, and the old sums and rows of O relative to them.
  struct Base {
    Value max, sum, factor;
  };

  /// Returns the maximum of the scores that each thread holds of a row.
  Value getOwnMax() {
    return reduceRows(b, Combiner::Max, scores, /*inThread=*/true);
  }

  /// Returns the running maximum that a maximum of the scores calls for.
  Value scaleMax(Value max) {
    max = arith::MulFOp::create(b, max, splat(b, op.getScale(), max));
    if (!isFp8(narrow.getElementType()))
      return max;
    // FP8 has few steps below 1, so its weights reach up to 256.
    constexpr double kFp8Exponent = 8;
    double room = (kFp8Exponent - threshold) * ln2;
    Value lowered =
        arith::SubFOp::create(b, max, buildFloat(b, max.getType(), room));
    if (!op.getUnbounded())
      return lowered;
    // Rounding may lower a huge maximum by more than FP8 has room for.
    Value isTooLow =
        compare(b, arith::CmpFPredicate::OGT,
                arith::SubFOp::create(b, max, lowered), room + 0.5);
    return arith::SelectOp::create(b, isTooLow, max, lowered);
  }

  Value passesThreshold(Value max, Value oldMax) {
    return compare(b, arith::CmpFPredicate::OGT,
                   arith::SubFOp::create(b, max, oldMax), threshold * ln2);
  }

  /// A row that has seen no key yet must not compute -inf - -inf.
  Value makeFinite(Value max) { return zeroWhere(b, max, kMinusInfinity, max); }

  Base rebase(Value ownMax) {
    Value max = scaleMax(reduceRows(b, Combiner::Max, ownMax));
    // A row's bits must not depend on whether another made the warp come here.
    if (threshold == 0)
      max = arith::MaxNumFOp::create(b, old.max, max);
    else
      max = arith::SelectOp::create(b, passesThreshold(max, old.max), max,
                                    old.max);
    // The maxima are rounded as in the weights, so that the two agree.
    Value finite = makeFinite(max), fall;
    if (op.getUnbounded()) {
      fall = times(b, arith::SubFOp::create(b, old.max, finite), log2e);
    } else {
      Value shift = times(b, finite, -log2e);
      fall = arith::AddFOp::create(b, times(b, old.max, log2e), shift);
    }
    Value factor = math::Exp2Op::create(b, fall, kApproximate);
    return {
        max,
        arith::MulFOp::create(b, old.sum, spread(b, factor, old.sum), kFuse),
        factor};
  }

  /// Most steps find in each thread that nothing changes, and spare the
  /// exchanges between lanes.
  Base rebaseIfNeeded() {
    Value ownMax = getOwnMax(), candidate = scaleMax(ownMax);
    Value grows = tile::AnyOp::create(
        b, passesThreshold(candidate, spread(b, old.max, ownMax)));
    auto branch = buildIf(b, grows, {old.max, old.sum, old.factor}, [&] {
      Base base = rebase(ownMax);
      return SmallVector{base.max, base.sum, base.factor};
    });
    return {branch.getResult(0), branch.getResult(1), branch.getResult(2)};
  }

  /// Returns log2 of the weights.
  Value getExponents(Value max) {
    auto toElements = [&](Value rows) -> Value {
      return placement.place(Step::Weigh, spread(b, rows, scores));
    };
    if (!op.getUnbounded()) {
      Value scale = splat(b, times(b, op.getScale(), log2e), scores);
      return math::FmaOp::create(b, scores, scale,
                                 toElements(times(b, makeFinite(max), -log2e)));
    }
    Value scaled = scores;
    if (!matchPattern(op.getScale(), m_OneFloat()))
      scaled =
          arith::MulFOp::create(b, scores, splat(b, op.getScale(), scores));
    return times(b,
                 arith::SubFOp::create(b, scaled, toElements(makeFinite(max))),
                 log2e);
  }

  /// A NaN among the weights is also in their sum, so it may get lost here.
  arith::TruncFOp narrowRoughly(Value weights) {
    auto result = arith::TruncFOp::create(b, narrow, weights);
    result.setFastmath(kApproximate);
    return result;
  }

  /// Returns the weights, and their sums in each thread.
  std::pair<Value, Value> weigh(Value max) {
    Value exponents = getExponents(max), weights;
    if (op.getPolynomial())
      weights = tile::Exp2Op::create(b, exponents, op.getPolynomial());
    else
      weights = math::Exp2Op::create(b, exponents, kApproximate);
    Value sum = reduceRows(b, Combiner::Sum, weights, /*inThread=*/true);
    if (placement.orders(Step::SumWeights))
      placement.place(Step::SumWeights, sum.getDefiningOp());
    if (isFp8(narrow.getElementType()))
      weights = placement.place(Step::NarrowWeights,
                                tile::NarrowOp::create(b, narrow, weights));
    else if (narrow != weights.getType())
      weights = placement.place(Step::NarrowWeights, narrowRoughly(weights));
    return {weights, sum};
  }

  SmallVector<Value> finish(Base base, std::pair<Value, Value> weighed) {
    return {weighed.first, base.max,
            arith::AddFOp::create(b, base.sum, weighed.second, kFuse),
            base.factor};
  }
  SmallVector<Value> finish(Base base) { return finish(base, weigh(base.max)); }

  /// Most steps need no maximum at all. No weight is larger than its sum; FP8
  /// has no room for that margin, and shows by itself when it has run out.
  SmallVector<Value> speculate() {
    auto [weights, sum] = weigh(old.max);
    Value isNew =
        compare(b, arith::CmpFPredicate::OEQ, old.max, kMinusInfinity);
    Int fails(b, tile::AnyOp::create(b, isNew));
    if (isFp8(narrow.getElementType()))
      fails = fails | Value(tile::SaturatedOp::create(b, weights));
    else
      fails = fails |
              Value(tile::AnyOp::create(b, compare(b, arith::CmpFPredicate::UGT,
                                                   sum, std::exp2(threshold))));
    return buildIf(b, fails, finish(old, {weights, sum}),
                   [&] { return finish(rebase(getOwnMax())); })
        .getResults();
  }

  IRBuilder &b;
  const Placement &placement;
  SoftmaxWarpGroupOp op;
  Value scores;
  Base old;
  RankedTensorType narrow;
  double threshold;
};
} // namespace

static Replacement lowerSoftmax(IRBuilder &b, const Placement &placement,
                                SoftmaxWarpGroupOp op,
                                Operands<SoftmaxWarpGroupOp> operands) {
  SmallVector<Value> results = Softmax(b, placement, op, operands).build();
  return {{results[0]}, {results[1], results[2]}, {results[3]}};
}

static Value lowerRescale(IRBuilder &b, const Placement &placement, RescaleOp,
                          Operands<RescaleOp> operands) {
  Value partial = only(operands.getPartial());
  Value factor = only(operands.getFactor());
  if (placement.usesTensorMemory())
    return placement.place(Step::Rescale,
                           tile::RescaleOp::create(b, partial, factor));
  // A sealed O costs too much to open for nothing.
  if ((placement.schedule.getRescaleThreshold() == 0 && !placement.sealing) ||
      placement.schedule.getFlush())
    return arith::MulFOp::create(
        b, partial, placement.place(Step::Rescale, spread(b, factor, partial)),
        kFuse);

  // Under a threshold nearly all factors are 1.
  Value changed = tile::AnyOp::create(
      b, placement.place(Step::Rescale,
                         compare(b, arith::CmpFPredicate::UNE, factor, 1)));
  auto multiply = [&]() -> SmallVector<Value> {
    return {arith::MulFOp::create(b, partial, spread(b, factor, partial))};
  };
  return buildIf(b, changed, partial, multiply).getResult(0);
}

void fa::populateSoftmaxPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerEmptyStats);
  addLowering(patterns, placement, lowerSoftmax);
  addLowering(patterns, placement, lowerRescale);
}
