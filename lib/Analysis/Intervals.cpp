//===- Intervals.cpp - Interval arithmetic on a region --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/Intervals.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::arith;

bool fa::isDivision(Operation *op) {
  return isa<DivSIOp, DivUIOp, FloorDivSIOp, CeilDivSIOp, CeilDivUIOp, RemSIOp,
             RemUIOp>(op);
}

bool fa::isPositive(Value value) {
  auto isConstant = [](Value operand) {
    APInt constant;
    return matchPattern(operand, m_ConstantInt(&constant)) &&
           constant.isStrictlyPositive();
  };
  auto max = value.getDefiningOp<MaxSIOp>();
  return isConstant(value) ||
         (max && llvm::any_of(max->getOperands(), isConstant));
}

//===----------------------------------------------------------------------===//
// Rules that need only the operands' intervals
//===----------------------------------------------------------------------===//

Interval fa::getEverything(IRBuilder &b, Type type) {
  unsigned bits = type.getIntOrFloatBitWidth();
  Int first = Int::constant(b, bits == 1 ? 0 : llvm::minIntN(bits), bits);
  return {first, first.like(bits == 1 ? 1 : llvm::maxIntN(bits))};
}

static Interval choose(Int condition, Interval ifTrue, Interval ifFalse) {
  return {condition.select(ifTrue.first, ifFalse.first),
          condition.select(ifTrue.last, ifFalse.last)};
}

Interval fa::getHull(Interval lhs, Interval rhs) {
  if (lhs.first.getBits() == 1)
    return {lhs.first & rhs.first, lhs.last | rhs.last};
  return {lhs.first.min(rhs.first), lhs.last.max(rhs.last)};
}

static Interval resize(Interval interval, unsigned bits) {
  return {interval.first.resize(bits), interval.last.resize(bits)};
}

static Int fits(Interval interval, unsigned bits) {
  Int low = interval.first >= llvm::minIntN(bits);
  return low & (interval.last <= llvm::maxIntN(bits));
}

static Interval negate(Interval condition) {
  return {~condition.last, ~condition.first};
}

static Interval both(Interval lhs, Interval rhs) {
  return {lhs.first & rhs.first, lhs.last & rhs.last};
}

static Interval either(Interval lhs, Interval rhs) {
  return {lhs.first | rhs.first, lhs.last | rhs.last};
}

static Interval atMost(Interval lhs, Interval rhs) {
  return {lhs.last <= rhs.first, lhs.first <= rhs.last};
}

static Interval compare(CmpIPredicate predicate, Interval lhs, Interval rhs) {
  using enum CmpIPredicate;
  if (llvm::is_contained({ne, sgt, slt, ugt, ult}, predicate))
    return negate(compare(invertPredicate(predicate), lhs, rhs));
  if (predicate == sge || predicate == uge)
    std::swap(lhs, rhs);
  Interval ordered = atMost(lhs, rhs);
  if (predicate == eq)
    return both(ordered, atMost(rhs, lhs));
  if (predicate == sle || predicate == sge)
    return ordered;
  Int asSigned = lhs.first.min(rhs.first) >= 0;
  return {ordered.first & asSigned, ordered.last | ~asSigned};
}

static Interval boundLogic(Operation *op, Interval lhs, Interval rhs) {
  if (isa<AndIOp>(op))
    return both(lhs, rhs);
  Interval any = either(lhs, rhs);
  return isa<OrIOp>(op) ? any : both(any, negate(both(lhs, rhs)));
}

static Interval multiply(Interval lhs, Interval rhs) {
  auto scale = [&](Int factor) {
    Int first = lhs.first * factor, last = lhs.last * factor;
    return Interval{first.min(last), first.max(last)};
  };
  Interval low = scale(rhs.first);
  return getHull(low, scale(rhs.last));
}

//===----------------------------------------------------------------------===//
// Intervals
//===----------------------------------------------------------------------===//

Intervals::Intervals(IRBuilder &b, Region &region, const Place &place,
                     Value score)
    : b(b), firsts(*place.captures), lasts(*place.captures),
      result(region.front().back().getOperand(0)) {
  ValueRange position = region.getArguments().take_back(kKeyArgument + 1);
  for (auto [argument, interval] :
       llvm::zip(position,
                 std::array{place.batch, place.head, place.query, place.key}))
    set(argument, interval);
  if (score)
    set(region.getArgument(0), Interval::of({b, score}));

  // A rule for arithmetic is dozens of ops, and a long chain of them bounds
  // little.
  constexpr int64_t kMaxChain = 32;
  DenseMap<Value, int64_t> chains;
  for (Operation &op : region.front().without_terminator()) {
    Value value = op.getResult(0);
    if (auto index = dyn_cast<IndexOp>(op)) {
      set(value, getPosition(index.getKind(), place));
    } else if (auto mark = dyn_cast<VariableOp>(op)) {
      set(value, (*this)[mark.getValue()]);
    } else if (llvm::all_of(op.getOperands(),
                            [&](Value v) { return isPoint(v); })) {
      lasts.map(value, b.clone(op, firsts)->getResult(0));
    } else if (value.getType().isInteger()) {
      int64_t chain = 0;
      if (!value.getType().isInteger(1))
        for (Value operand : op.getOperands())
          chain = std::max(chain, chains.lookup(operand) + 1);
      chains[value] = chain;
      set(value, hasRule(&op) && chain <= kMaxChain
                     ? bound(&op)
                     : getEverything(b, value.getType()));
    }
  }
}

Interval Intervals::operator[](Value value) const {
  return {{b, firsts.lookup(value)}, {b, lasts.lookup(value)}};
}

void Intervals::set(Value value, Interval interval) {
  firsts.map(value, Value(interval.first));
  lasts.map(value, Value(interval.last));
}

bool Intervals::isPoint(Value value) const {
  return firsts.contains(value) && (*this)[value].isPoint();
}

Interval Intervals::getPosition(IndexKind kind, const Place &place) const {
  switch (kind) {
  case IndexKind::Row:
    return place.row;
  case IndexKind::QLength:
    return Interval::of(place.qLength);
  case IndexKind::KvLength:
    return Interval::of(place.kvLength);
  case IndexKind::QOffset:
    return Interval::of(place.qOffset);
  case IndexKind::KvOffset:
    return Interval::of(place.kvOffset);
  }
  llvm_unreachable("unknown kind of index");
}

bool Intervals::hasRule(Operation *op) {
  if (!op->getResultTypes().front().isInteger())
    return false;
  if (isa<ReadOp, SelectOp, AndIOp>(op))
    return true;
  if (op->getNumOperands() == 0 || op->getOperand(0).getType().isInteger(1))
    return isa<OrIOp, XOrIOp, ExtUIOp>(op);
  if (isa<TruncIOp>(op))
    return !op->getResultTypes().front().isInteger(1);
  return isDivision(op) ||
         isa<AddIOp, SubIOp, MulIOp, MinSIOp, MaxSIOp, ShRSIOp, CmpIOp, ExtSIOp,
             ExtUIOp, math::AbsIOp>(op);
}

/// Applies `op` to both ends, which bounds it where `isValid`.
Interval Intervals::boundMonotone(Operation *op, Int isValid) const {
  auto apply = [&](const IRMapping &ends) -> Int {
    IRMapping map;
    for (Value operand : op->getOperands())
      map.map(operand, ends.lookup(operand));
    Operation *copy = b.clone(*op, map);
    if (isDivision(op)) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(copy);
      copy->setOperand(1, Int(b, copy->getOperand(1)).max(1));
    }
    return {b, copy->getResult(0)};
  };
  Interval ends = {apply(firsts), apply(lasts)};
  return choose(isValid, ends, getEverything(b, op->getResultTypes().front()));
}

/// Bounds `dividend - floor(dividend / divisor) * divisor`.
Interval Intervals::boundRemainder(Value dividend, Value divisor) const {
  Interval x = (*this)[dividend], n = (*this)[divisor];
  Int size = n.first.max(1), quotient = x.first.floorDiv(size);
  Int start = quotient * size, isOnePeriod = quotient == x.last.floorDiv(size);
  isOnePeriod = isOnePeriod & (n.first == n.last);
  Interval rest = choose(isOnePeriod, {x.first - start, x.last - start},
                         {size.like(0), n.last - 1});
  return choose(n.first > 0, rest, getEverything(b, dividend.getType()));
}

/// Returns whether `divisor` equals `n` wherever that is positive: it may be a
/// copy of a constant, or be guarded against 0 and -1.
static bool standsFor(Value divisor, Value n) {
  APInt lhs, rhs;
  auto select = divisor.getDefiningOp<SelectOp>();
  if (divisor == n || !select)
    return divisor == n ||
           (matchPattern(n, m_ConstantInt(&lhs)) &&
            matchPattern(divisor, m_ConstantInt(&rhs)) && lhs == rhs);
  Value condition = select.getCondition();
  if (auto conjunction = condition.getDefiningOp<AndIOp>())
    condition = conjunction.getLhs();
  auto test = condition.getDefiningOp<CmpIOp>();
  return test && test.getPredicate() == CmpIPredicate::eq &&
         test.getLhs() == n &&
         matchPattern(test.getRhs(), m_ConstantInt(&rhs)) &&
         rhs.isNonPositive() && standsFor(select.getFalseValue(), n);
}

/// Returns `n` if `op` is `x - floordivsi(x, n) * n`.
static Value matchRemainder(Operation *op) {
  auto product = op->getOperand(1).getDefiningOp<MulIOp>();
  if (!isa<SubIOp>(op) || !product)
    return {};
  for (unsigned side : {0, 1}) {
    auto quotient = product->getOperand(side).getDefiningOp<FloorDivSIOp>();
    Value n = product->getOperand(1 - side);
    if (quotient && quotient.getLhs() == op->getOperand(0) &&
        standsFor(quotient.getRhs(), n))
      return n;
  }
  return {};
}

/// Computes in 64 bits, and gives up where the region's op might wrap.
Interval Intervals::boundArithmetic(Operation *op) const {
  Type type = op->getResultTypes().front();
  unsigned bits = type.getIntOrFloatBitWidth();
  Interval x = resize((*this)[op->getOperand(0)], 64),
           y = resize((*this)[op->getOperand(1)], 64);
  Interval exact =
      isa<AddIOp>(op)   ? Interval{x.first + y.first, x.last + y.last}
      : isa<SubIOp>(op) ? Interval{x.first - y.last, x.last - y.first}
                        : multiply(x, y);
  Int isValid = bits < 64 ? fits(exact, bits) : fits(getHull(x, y), 32);
  Interval narrow = resize(exact, bits);
  return choose(isValid, narrow, getEverything(b, type));
}

Interval Intervals::boundRead(ReadOp op) const {
  SmallVector<Value> first, last;
  for (Value index : op.getIndices()) {
    first.push_back(firsts.lookup(index));
    last.push_back(lasts.lookup(index));
  }
  auto range = ReadRangeOp::create(b, op.getType(), op.getType(),
                                   firsts.lookup(op.getTensor()), first, last,
                                   op.getBroadcast());
  return {{b, range.getLeast()}, {b, range.getMost()}};
}

Interval Intervals::bound(Operation *op) const {
  if (auto read = dyn_cast<ReadOp>(op))
    return boundRead(read);
  Type type = op->getResultTypes().front();
  Interval x = (*this)[op->getOperand(0)],
           y = (*this)[op->getOperands().back()];
  Interval everything = getEverything(b, type);
  Int always = Int::constant(b, 1, 1);
  auto isFixed = [&](int64_t least) {
    Int isPoint = y.first == y.last;
    return isPoint & (y.first >= least);
  };
  return TypeSwitch<Operation *, Interval>(op)
      .Case([&](CmpIOp comparison) {
        return ::compare(comparison.getPredicate(), x, y);
      })
      .Case([&](SelectOp select) {
        Interval ifTrue = (*this)[select.getTrueValue()];
        return choose(x.first, ifTrue, choose(x.last, getHull(ifTrue, y), y));
      })
      .Case<AndIOp, OrIOp, XOrIOp>([&](auto) {
        if (type.isInteger(1))
          return boundLogic(op, x, y);
        Int zero = x.first.like(0);
        Interval other = choose(x.first >= 0, {zero, x.last}, everything);
        return choose(y.first >= 0, {zero, y.last}, other);
      })
      .Case<AddIOp, SubIOp, MulIOp>([&](auto) {
        Value divisor = matchRemainder(op);
        return divisor ? boundRemainder(op->getOperand(0), divisor)
                       : boundArithmetic(op);
      })
      .Case<RemSIOp, RemUIOp>([&](auto) {
        Interval rest = boundRemainder(op->getOperand(0), op->getOperand(1));
        return choose(x.first >= 0, rest, everything);
      })
      .Case<DivSIOp, FloorDivSIOp, CeilDivSIOp, DivUIOp, CeilDivUIOp>(
          [&](auto) {
            Int isValid = isFixed(1);
            if (isa<DivUIOp, CeilDivUIOp>(op))
              isValid = isValid & (x.first >= 0);
            return boundMonotone(op, isValid);
          })
      .Case([&](ShRSIOp) { return boundMonotone(op, isFixed(0)); })
      .Case([&](ExtUIOp) {
        return boundMonotone(
            op, x.first.getBits() == 1 ? always : (x.first ^ x.last) >= 0);
      })
      .Case([&](TruncIOp) {
        return boundMonotone(op, fits(x, type.getIntOrFloatBitWidth()));
      })
      .Case([&](math::AbsIOp) {
        Interval opposite = {x.last * -1, x.first * -1};
        Interval size = {x.first.max(opposite.first).max(0),
                         x.last.max(opposite.last)};
        return choose(x.first > everything.first, size, everything);
      })
      .Default([&](Operation *) { return boundMonotone(op, always); });
}
