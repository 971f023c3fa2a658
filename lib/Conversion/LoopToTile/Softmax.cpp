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
                                   EmptyStatsOp op, Operands<EmptyStatsOp>) {
  SmallVector<Type> types = placement.getStatsTypes(op.getType());
  return {
      {buildFloat(b, types[0], kMinusInfinity), buildFloat(b, types[1], 0)}};
}

/// An exponent is one multiply-add, whose addend is the rounded product of the
/// maximum and log2(e). Up to this maximum, that is 1e-4 of a weight.
constexpr double kHugeScore = 2048;

/// FP8 weights reach up to 2^8, and those below 2^-10 round to nothing.
constexpr double kFp8Top = 8, kFp8Bottom = -10;
/// The share of a thread's FP8 weights that may be lost in that way.
constexpr double kFp8Loss = 1. / 64;
/// The weights of a bf16 query that are multiplied in f16 reach up to this
/// power of 2, so that faint ones are kept.
constexpr double kF16Top = 15;
/// The threshold leaves at least this much of FP8's range to a row's maximum.
constexpr double kFp8Room = 4;
/// A row's sum grows as its maximum falls, but only to this power of 2. Keys
/// that are still too faint then cannot change an f32.
constexpr double kMostSum = 40;

namespace {
/// One step of online softmax. Its results are the weights, the maxima, the
/// sums and the factors, in that order.
class Softmax {
public:
  Softmax(IRBuilder &b, const Placement &placement, SoftmaxWarpGroupOp op,
          Operands<SoftmaxWarpGroupOp> operands)
      : b(b), placement(placement), op(op),
        narrow(placement.getFragmentType(op.getWeights().getType())),
        inFp8(isFp8(narrow.getElementType())),
        threshold(op.getRescaleThreshold()) {
    Value max = operands.getStats()[0];
    old = {max, operands.getStats()[1], buildFloat(b, max.getType(), 1),
           only(operands.getScores()),
           op.getUnbounded() ? makeFinite(max) : max};
    // Only with a whole threshold is the weight of a new maximum exact in FP8.
    if (inFp8)
      threshold = std::min(std::floor(threshold), kFp8Top - kFp8Room);
  }

  SmallVector<Value> build() {
    if (threshold == 0)
      return finish(rebase(getOwnMax(), /*isFaint=*/{}));
    return op.getSpeculate() ? speculate() : finish(rebaseIfNeeded());
  }

private:
  /// The rows' maxima, and the old sums and rows of O relative to them. A
  /// weight is `exp(scale * scores - origin)`.
  struct Base {
    Value max, sum, factor, scores, origin;

    SmallVector<Value> flatten() const {
      return {max, sum, factor, scores, origin};
    }
  };

  Value choose(Value condition, Value ifTrue, Value ifFalse) {
    return arith::SelectOp::create(b, condition, ifTrue, ifFalse);
  }
  Value subtract(Value lhs, Value rhs) {
    return arith::SubFOp::create(b, lhs, rhs);
  }
  Value exceeds(Value value, double limit) {
    return compare(b, arith::CmpFPredicate::OGT, value, limit);
  }
  Value isBelow(Value value, double limit) {
    return compare(b, arith::CmpFPredicate::OLT, value, limit);
  }
  Int any(Value condition) { return {b, tile::AnyOp::create(b, condition)}; }

  /// Returns the maximum of the scores that each thread holds of a row.
  Value getOwnMax() {
    return reduceRows(b, Combiner::Max, old.scores, /*inThread=*/true);
  }

  /// Returns the least of what a row's threads each hold.
  Value getLeast(Value own) {
    return times(b, reduceRows(b, Combiner::Max, times(b, own, -1)), -1);
  }

  Value scale(Value scores) {
    if (matchPattern(op.getScale(), m_OneFloat()))
      return scores;
    return arith::MulFOp::create(b, scores, splat(b, op.getScale(), scores));
  }

  /// Returns how far below a step's peak the maximum is set.
  double getRoom() const {
    if (inFp8)
      return (kFp8Top - threshold) * ln2;
    bool isNarrower =
        narrow.getElementType().isF16() && placement.problem.input.isBF16();
    return isNarrower ? (kF16Top - threshold) * ln2 : 0;
  }

  /// Returns the running maximum that a maximum of the scores calls for.
  Value scaleMax(Value max, bool mayBeHuge) {
    max = scale(max);
    double room = getRoom();
    if (room <= 0)
      return max;
    Value lowered = subtract(max, buildFloat(b, max.getType(), room));
    if (!mayBeHuge)
      return lowered;
    // Rounding may lower a huge maximum by more than the weights have room for.
    return choose(exceeds(subtract(max, lowered), room + 0.5), max, lowered);
  }

  /// Returns the least that a thread's FP8 weights of a row must come to.
  double getLeastWeight() const {
    const Layout &layout = tile::getLayout(old.scores.getType());
    int64_t keys = layout.registers.getCount() /
                   layout.reduce(kColumnAxis).registers.getCount();
    return static_cast<double>(keys) * std::exp2(kFp8Bottom) / kFp8Loss;
  }

  /// A row that has seen no key yet must not compute -inf - -inf.
  Value makeFinite(Value max) { return zeroWhere(b, max, kMinusInfinity, max); }

  Value isEmpty() {
    return compare(b, arith::CmpFPredicate::OEQ, old.max, kMinusInfinity);
  }

  /// This holds of -inf too.
  Value isHuge(Value max) {
    return exceeds(math::AbsFOp::create(b, max), kHugeScore);
  }

  /// Returns the maxima of FP8 weights, which follow each step's own.
  Value followPeak(Value peak, Value grows, Value isFaint) {
    Value sum = reduceRows(b, Combiner::Sum, old.sum);
    Value room = subtract(buildFloat(b, sum.getType(), kMostSum),
                          math::Log2Op::create(b, sum, kApproximate));
    Value lowest = subtract(old.max, times(b, room, ln2));
    Value falls = compare(b, arith::CmpFPredicate::OGT, peak, kMinusInfinity);
    if (isFaint)
      falls = arith::AndIOp::create(b, falls, isFaint);
    return choose(arith::OrIOp::create(b, grows, falls),
                  arith::MaxNumFOp::create(b, peak, lowest), old.max);
  }

  /// Returns the scores with huge maxima taken out of their rows, which is
  /// exact where it matters. The other rows keep their bits.
  Value subtractHuge(Value max) {
    auto shift = [&]() -> SmallVector<Value> {
      Value inverse = arith::DivFOp::create(b, buildFloat(b, b.getF32Type(), 1),
                                            op.getScale(), kApproximate);
      Value below = subtract(scale(old.scores), spread(b, max, old.scores));
      return {choose(isHuge(spread(b, max, below)),
                     arith::MulFOp::create(b, below, splat(b, inverse, below)),
                     old.scores)};
    };
    return buildIf(b, any(isHuge(max)), old.scores, shift).getResult(0);
  }

  /// `isFaint` says of which rows a thread's FP8 weights would be too small.
  Base rebase(Value ownMax, Value isFaint) {
    Value max =
        scaleMax(reduceRows(b, Combiner::Max, ownMax), /*mayBeHuge=*/true);
    // A row's bits must not depend on whether another made the warp come here.
    Value grows = exceeds(subtract(max, old.max), threshold * ln2);
    max = inFp8 ? followPeak(max, grows, isFaint) : choose(grows, max, old.max);
    Value finite = makeFinite(max), scores = old.scores, origin = finite;
    if (!op.getUnbounded()) {
      scores = subtractHuge(finite);
      origin = choose(isHuge(max), buildFloat(b, max.getType(), 0), max);
    }
    Value factor = math::Exp2Op::create(
        b, times(b, subtract(old.max, max), log2e), kApproximate);
    // A row's first keys find nothing to rescale. In a peeled step that folds.
    factor = choose(isEmpty(), old.factor, factor);
    return {
        max,
        arith::MulFOp::create(b, old.sum, spread(b, factor, old.sum), kFuse),
        factor, scores, origin};
  }

  /// Most steps find in each thread that nothing changes, and spare the
  /// exchanges between lanes.
  Base rebaseIfNeeded() {
    auto getGrowth = [&](Value max) {
      return subtract(scaleMax(max, op.getUnbounded()),
                      spread(b, old.max, max));
    };
    auto isFaint = [&](Value max) {
      return isBelow(getGrowth(max), std::log(getLeastWeight()) - getRoom());
    };
    Value ownMax = getOwnMax();
    Int changes(b, exceeds(getGrowth(ownMax), threshold * ln2));
    if (inFp8)
      changes = changes | isFaint(ownMax);
    if (!op.getUnbounded())
      changes = changes | isHuge(spread(b, old.max, ownMax));
    auto change = [&] {
      return rebase(ownMax, inFp8 ? isFaint(getLeast(ownMax)) : Value())
          .flatten();
    };
    ValueRange next =
        buildIf(b, any(changes), old.flatten(), change).getResults();
    return {next[0], next[1], next[2], next[3], next[4]};
  }

  /// Returns log2 of the weights.
  Value getExponents(const Base &base) {
    auto toElements = [&](Value rows) -> Value {
      return placement.place(Step::Weigh, spread(b, rows, base.scores));
    };
    if (op.getUnbounded())
      return times(b, subtract(scale(base.scores), toElements(base.origin)),
                   log2e);
    Value factor = splat(b, times(b, op.getScale(), log2e), base.scores);
    return math::FmaOp::create(b, base.scores, factor,
                               toElements(times(b, base.origin, -log2e)));
  }

  /// A NaN among the weights is also in their sum, so it may get lost here.
  arith::TruncFOp narrowRoughly(Value weights) {
    auto result = arith::TruncFOp::create(b, narrow, weights);
    result.setFastmath(kApproximate);
    return result;
  }

  /// Returns the weights, and their sums in each thread.
  std::pair<Value, Value> weigh(const Base &base) {
    Value exponents = getExponents(base), weights;
    if (op.getPolynomial())
      weights = tile::Exp2Op::create(b, exponents, op.getPolynomial());
    else
      weights = math::Exp2Op::create(b, exponents, kApproximate);
    Value sum = reduceRows(b, Combiner::Sum, weights, /*inThread=*/true);
    if (placement.orders(Step::SumWeights))
      placement.place(Step::SumWeights, sum.getDefiningOp());
    if (inFp8)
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
  SmallVector<Value> finish(Base base) { return finish(base, weigh(base)); }

  /// Most steps need no maximum at all. No weight is larger than its sum; FP8
  /// has no room for that margin, and shows by itself when it has run out.
  SmallVector<Value> speculate() {
    auto [weights, sum] = weigh(old);
    Int fails = any(op.getUnbounded() ? isEmpty() : isHuge(old.max));
    if (inFp8) {
      fails = fails | any(isBelow(sum, getLeastWeight()));
      fails = fails | Value(tile::SaturatedOp::create(b, weights));
    } else {
      fails = fails | any(compare(b, arith::CmpFPredicate::UGT, sum,
                                  std::exp2(threshold)));
    }
    auto redo = [&] {
      Value isFaint =
          inFp8 ? isBelow(getLeast(sum), getLeastWeight()) : Value();
      return finish(rebase(getOwnMax(), isFaint));
    };
    return buildIf(b, fails, finish(old, {weights, sum}), redo).getResults();
  }

  IRBuilder &b;
  const Placement &placement;
  SoftmaxWarpGroupOp op;
  RankedTensorType narrow;
  bool inFp8;
  double threshold;
  Base old;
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

static Value lowerRowMax(IRBuilder &b, const Placement &, RowMaxOp,
                         Operands<RowMaxOp> operands) {
  return reduceRows(b, Combiner::Max, only(operands.getTile()));
}

static Value lowerRowSum(IRBuilder &b, const Placement &, RowSumOp,
                         Operands<RowSumOp> operands) {
  return reduceRows(b, Combiner::Sum, only(operands.getTile()));
}

static Value lowerSpread(IRBuilder &b, const Placement &placement, SpreadOp op,
                         Operands<SpreadOp> operands) {
  return tile::BroadcastOp::create(b, placement.getFragmentType(op.getType()),
                                   only(operands.getColumn()), kColumnAxis);
}

void fa::populateSoftmaxPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerEmptyStats);
  addLowering(patterns, placement, lowerSoftmax);
  addLowering(patterns, placement, lowerRescale);
  addLowering(patterns, placement, lowerRowMax);
  addLowering(patterns, placement, lowerRowSum);
  addLowering(patterns, placement, lowerSpread);
}
