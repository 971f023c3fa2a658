//===- MaskAnalysis.cpp - Which tiles a mask leaves visible ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/MaskAnalysis.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa;

using Linear = MaskAnalysis::Linear;
using Condition = MaskAnalysis::Condition;
using Positions = MaskAnalysis::Positions;
using Axis = MaskAnalysis::Axis;

/// Returns `a * x + b * y + c`, unless that might overflow an `i32` for some
/// positions, where the region's arithmetic would wrap.
static std::optional<Linear> combine(int64_t a, const Linear &x, int64_t b = 0,
                                     const Linear &y = {}, int64_t c = 0) {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  Linear sum = {{a * x.factors[0] + b * y.factors[0],
                 a * x.factors[1] + b * y.factors[1]},
                a * x.constant + b * y.constant + c};
  int64_t slope = std::abs(sum.factors[0]) + std::abs(sum.factors[1]);
  // One length more leaves room for the padding of a tile.
  if (slope >= kLimit / kMaxLength ||
      (slope + 1) * kMaxLength + std::abs(sum.constant) > kLimit)
    return std::nullopt;
  return sum;
}

namespace {
/// Turns the ops of a mask region into a `Condition`.
class Reader {
public:
  explicit Reader(Region &mask) : mask(mask) {}

  Condition read(Value value, bool negated) {
    APInt constant;
    if (matchPattern(value, m_ConstantInt(&constant)))
      return {constant.isZero() == negated ? Condition::All : Condition::Any};
    Operation *op = getOp(value);
    if (isa_and_present<arith::AndIOp, arith::OrIOp>(op))
      return {
          isa<arith::AndIOp>(op) != negated ? Condition::All : Condition::Any,
          {},
          {read(op->getOperand(0), negated), read(op->getOperand(1), negated)}};
    if (isa_and_present<arith::XOrIOp>(op))
      for (unsigned side : {0, 1})
        if (matchPattern(op->getOperand(side), m_One()))
          return read(op->getOperand(1 - side), !negated);
    if (auto comparison = dyn_cast_if_present<arith::CmpIOp>(op))
      return readComparison(comparison, negated);
    return {Condition::Unknown};
  }

private:
  /// Shared operands are read once per use, so the work needs a bound.
  Operation *getOp(Value value) {
    return budget-- > 0 ? value.getDefiningOp() : nullptr;
  }

  Condition readComparison(arith::CmpIOp op, bool negated) {
    std::optional<Linear> lhs = readTerm(op.getLhs());
    std::optional<Linear> rhs = readTerm(op.getRhs());
    if (!lhs || !rhs)
      return {Condition::Unknown};
    // sign * (lhs - rhs) >= least
    auto atLeast = [&](int64_t sign, int64_t least) -> Condition {
      if (std::optional<Linear> term = combine(sign, *lhs, -sign, *rhs, -least))
        return {Condition::NotNegative, *term};
      return {Condition::Unknown};
    };
    using enum arith::CmpIPredicate;
    switch (negated ? arith::invertPredicate(op.getPredicate())
                    : op.getPredicate()) {
    case sge:
      return atLeast(1, 0);
    case sgt:
      return atLeast(1, 1);
    case sle:
      return atLeast(-1, 0);
    case slt:
      return atLeast(-1, 1);
    case eq:
      return {Condition::All, {}, {atLeast(1, 0), atLeast(-1, 0)}};
    case ne:
      return {Condition::Any, {}, {atLeast(1, 1), atLeast(-1, 1)}};
    default:
      return {Condition::Unknown};
    }
  }

  std::optional<Linear> readTerm(Value value) {
    if (!value.getType().isInteger(32))
      return std::nullopt;
    if (value == mask.getArgument(2))
      return Linear{{1, 0}};
    if (value == mask.getArgument(3))
      return Linear{{0, 1}};
    APInt constant;
    if (matchPattern(value, m_ConstantInt(&constant)))
      return Linear{{0, 0}, constant.getSExtValue()};
    Operation *op = getOp(value);
    if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
      return std::nullopt;
    std::optional<Linear> lhs = readTerm(op->getOperand(0));
    std::optional<Linear> rhs = readTerm(op->getOperand(1));
    if (!lhs || !rhs)
      return std::nullopt;
    if (!isa<arith::MulIOp>(op))
      return combine(1, *lhs, isa<arith::AddIOp>(op) ? 1 : -1, *rhs);
    if (lhs->factors == Linear().factors)
      return combine(lhs->constant, *rhs);
    if (rhs->factors == Linear().factors)
      return combine(rhs->constant, *lhs);
    return std::nullopt;
  }

  Region &mask;
  int budget = 1024;
};
} // namespace

MaskAnalysis::MaskAnalysis(Region &mask)
    : condition(mask.empty()
                    ? Condition{Condition::All}
                    : Reader(mask).read(mask.front().back().getOperand(0),
                                        /*negated=*/false)) {}

static Int getHighest(int64_t factor, Positions range) {
  return (factor > 0 ? range.last : range.first) * factor;
}

static Int getLowest(int64_t factor, Positions range) {
  return (factor > 0 ? range.first : range.last) * factor;
}

static Positions narrow(const Condition &condition, Axis axis, Positions range,
                        Positions other) {
  switch (condition.kind) {
  case Condition::NotNegative: {
    // factor * position + rest >= 0
    int64_t factor = condition.term.factors[axis];
    Int rest = getHighest(condition.term.factors[1 - axis], other) +
               condition.term.constant;
    if (factor > 0)
      return {range.first.max(rest.floorDiv(factor) * -1), range.last};
    if (factor < 0)
      return {range.first, range.last.min(rest.floorDiv(-factor))};
    return {range.first, (rest >= 0).select(range.last, range.first - 1)};
  }
  case Condition::All:
    for (const Condition &part : condition.parts)
      range = narrow(part, axis, range, other);
    return range;
  case Condition::Any: {
    Positions hull = {range.last + 1, range.first - 1};
    for (const Condition &part : condition.parts) {
      Positions visible = narrow(part, axis, range, other);
      hull = {hull.first.min(visible.first), hull.last.max(visible.last)};
    }
    return {range.first.max(hull.first), range.last.min(hull.last)};
  }
  case Condition::Unknown:
    return range;
  }
  llvm_unreachable("unknown kind of condition");
}

Positions MaskAnalysis::buildVisible(Axis axis, Positions range,
                                     Positions other) const {
  return narrow(condition, axis, range, other);
}

static Int holdsThroughout(IRBuilder &b, const Condition &condition,
                           Positions queries, Positions keys) {
  if (condition.kind == Condition::NotNegative)
    return getLowest(condition.term.factors[Axis::Queries], queries) +
               getLowest(condition.term.factors[Axis::Keys], keys) >=
           -condition.term.constant;
  bool all = condition.kind == Condition::All;
  Int result = Int::constant(b, all, 1);
  for (const Condition &part : condition.parts) {
    Int holds = holdsThroughout(b, part, queries, keys);
    result = all ? result & holds : result | holds;
  }
  return result;
}

Int MaskAnalysis::buildIsFull(IRBuilder &b, Positions queries,
                              Positions keys) const {
  return holdsThroughout(b, condition, queries, keys);
}

static bool hasDiagonal(const Condition &condition) {
  return (condition.term.factors[Axis::Queries] &&
          condition.term.factors[Axis::Keys]) ||
         llvm::any_of(condition.parts, hasDiagonal);
}

bool MaskAnalysis::isTriangular() const { return hasDiagonal(condition); }

static bool isConjunction(const Condition &condition) {
  return condition.kind == Condition::NotNegative ||
         (condition.kind == Condition::All &&
          llvm::all_of(condition.parts, isConjunction));
}

bool MaskAnalysis::isConvex() const { return isConjunction(condition); }
