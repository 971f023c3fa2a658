//===- MaskAnalysis.cpp - Which tiles a mask leaves -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/MaskAnalysis.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::arith;

using Condition = MaskAnalysis::Condition;

constexpr int64_t kWraps = int64_t{1} << 31;

static std::optional<int64_t> getConstant(Value value) {
  APInt constant;
  if (!matchPattern(value, m_ConstantInt(&constant)))
    return std::nullopt;
  return constant.getSExtValue();
}

namespace mlir::fa {
/// Turns the ops of a mask region into a `Condition`.
class MaskReader {
public:
  explicit MaskReader(const MaskAnalysis &analysis) : analysis(analysis) {}

  Condition read(Value value, bool negated) {
    if (!moves(value))
      return {.kind = Condition::Level, .term = value, .negated = negated};
    // Shared operands are read once per use, so the work needs a bound.
    Operation *op = budget-- > 0 ? value.getDefiningOp() : nullptr;
    if (isa_and_present<AndIOp, OrIOp>(op))
      return join(
          isa<AndIOp>(op) != negated,
          {read(op->getOperand(0), negated), read(op->getOperand(1), negated)});
    if (isa_and_present<XOrIOp>(op))
      for (unsigned side : {0, 1})
        if (matchPattern(op->getOperand(side), m_One()))
          return read(op->getOperand(1 - side), !negated);
    if (auto comparison = dyn_cast_if_present<CmpIOp>(op))
      return readComparison(comparison, negated);
    return getUnknown();
  }

private:
  bool moves(Value value) const {
    return analysis.dependsOn(value, analysis.axis);
  }

  static Condition getUnknown() {
    return {.kind = Condition::Unknown, .isClosedForm = false};
  }

  /// Runs of positions intersect in a run, but unite in one only if they share
  /// an end.
  static Condition join(bool all, std::vector<Condition> parts) {
    Condition joined = {all ? Condition::All : Condition::Any};
    for (const Condition &part : parts) {
      joined.hidesFirst |= part.hidesFirst;
      joined.hidesLast |= part.hidesLast;
      joined.isClosedForm &= part.isClosedForm;
    }
    joined.isClosedForm &= all || !joined.hidesFirst || !joined.hidesLast;
    joined.parts = std::move(parts);
    return joined;
  }

  Condition readComparison(CmpIOp op, bool negated) {
    Value term = op.getLhs(), limit = op.getRhs();
    bool swapped = moves(limit);
    if (swapped)
      std::swap(term, limit);
    if (moves(limit))
      return getUnknown();
    auto bound = [&](bool atMost, int64_t margin) {
      Condition result = {Condition::Bound, term, limit, atMost != swapped,
                          margin};
      return findEnds(term, result.negated, result) ? result : getUnknown();
    };
    using enum CmpIPredicate;
    CmpIPredicate predicate = op.getPredicate();
    switch (negated ? invertPredicate(predicate) : predicate) {
    case sge:
      return bound(false, 0);
    case sgt:
      return bound(false, 1);
    case sle:
      return bound(true, 0);
    case slt:
      return bound(true, 1);
    case eq:
      return join(true, {bound(false, 0), bound(true, 0)});
    case ne:
      return join(false, {bound(false, 1), bound(true, 1)});
    default:
      return getUnknown();
    }
  }

  /// Notes which ends of the axis a bound on `term` hides, or returns false if
  /// `MaskSolver` cannot undo the ops of `term`.
  bool findEnds(Value term, bool atMost, Condition &bound) {
    if (isa<BlockArgument>(term)) {
      (atMost ? bound.hidesLast : bound.hidesFirst) = true;
      return true;
    }
    Operation *op = term.getDefiningOp();
    if (budget-- <= 0 || op->getNumOperands() == 0)
      return false;
    if (isa<ExtSIOp>(op))
      return findEnds(op->getOperand(0), atMost, bound);
    if (analysis.facts.lookup(term).magnitude >= kWraps)
      return false;
    if (isa<math::AbsIOp>(op))
      return atMost && findEnds(op->getOperand(0), true, bound) &&
             findEnds(op->getOperand(0), false, bound);

    bool isRight = !moves(op->getOperand(0));
    Value inner = op->getOperand(isRight), level = op->getOperand(!isRight);
    if (moves(level))
      return false;
    if (isa<AddIOp, SubIOp>(op))
      return findEnds(inner, atMost != (isa<SubIOp>(op) && isRight), bound);
    if (int64_t factor = getConstant(level).value_or(0); isa<MulIOp>(op))
      return factor != 0 && findEnds(inner, atMost != (factor < 0), bound);
    return isa<FloorDivSIOp>(op) && !isRight && isPositive(level) &&
           analysis.facts.lookup(level).arguments >> kHeadArgument == 0 &&
           findEnds(inner, atMost, bound);
  }

  const MaskAnalysis &analysis;
  int budget = 1024;
};

/// Builds the positions that meet a `Condition`. They are `i64`s here, since a
/// bound may lie far outside the axis.
class MaskSolver {
public:
  MaskSolver(IRBuilder &b, const MaskAnalysis &analysis, const Place &place,
             MaskAnalysis::Certainty certainty)
      : analysis(analysis), intervals(b, analysis.mask, place),
        possibly(certainty == MaskAnalysis::Possibly) {}

  Interval narrow(const Condition &condition, Interval range) const {
    switch (condition.kind) {
    case Condition::Level: {
      Int holds = pick(condition.term, possibly != condition.negated);
      if (condition.negated)
        holds = ~holds;
      return {range.first, holds.select(range.last, range.first - 1)};
    }
    case Condition::Bound: {
      bool atMost = condition.negated;
      Int limit = clamp(pick(condition.limit, atMost == possibly).resize(64));
      return solve(condition.term, atMost,
                   limit + (atMost ? -1 : 1) * condition.margin, range);
    }
    case Condition::All:
      for (const Condition &part : condition.parts)
        range = narrow(part, range);
      return range;
    case Condition::Any:
      if (possibly || condition.isClosedForm)
        return unite(condition, range);
      [[fallthrough]];
    case Condition::Unknown:
      return {range.first, possibly ? range.last : range.first - 1};
    }
    llvm_unreachable("unknown kind of condition");
  }

private:
  Int pick(Value value, bool highest) const {
    return highest ? intervals[value].last : intervals[value].first;
  }

  /// No term passes these limits, so a bound beyond them says no more.
  static Int clamp(Int limit) { return limit.max(-kWraps).min(kWraps); }

  Interval unite(const Condition &condition, Interval range) const {
    Interval hull = {range.first.max(range.last + 1), range.first - 1};
    for (const Condition &part : condition.parts) {
      Interval run = narrow(part, range);
      Int exists = run.first <= run.last;
      hull = {exists.select(hull.first.min(run.first), hull.first),
              exists.select(hull.last.max(run.last), hull.last)};
    }
    return {condition.hidesFirst ? hull.first : range.first, hull.last};
  }

  /// Narrows `range` to where `term >= limit`, or if `atMost`, `term <= limit`.
  Interval solve(Value term, bool atMost, Int limit, Interval range) const {
    Operation *op = term.getDefiningOp();
    if (!op)
      return atMost ? Interval{range.first, range.last.min(limit)}
                    : Interval{range.first.max(limit), range.last};
    if (isa<ExtSIOp>(op))
      return solve(op->getOperand(0), atMost, limit, range);
    if (isa<math::AbsIOp>(op)) {
      range = solve(op->getOperand(0), true, limit, range);
      return solve(op->getOperand(0), false, limit * -1, range);
    }

    bool isRight = !analysis.dependsOn(op->getOperand(0), analysis.axis);
    Value inner = op->getOperand(isRight), level = op->getOperand(!isRight);
    auto getLevel = [&](bool isAdded) {
      return pick(level, isAdded == (atMost != possibly)).resize(64);
    };
    if (isa<AddIOp>(op))
      return solve(inner, atMost, limit - getLevel(true), range);
    if (isa<SubIOp>(op))
      return isRight ? solve(inner, !atMost, getLevel(true) - limit, range)
                     : solve(inner, atMost, limit + getLevel(false), range);
    if (isa<FloorDivSIOp>(op)) {
      Int size = getLevel(true), start = clamp(limit) * size;
      return solve(inner, atMost, atMost ? start + (size - 1) : start, range);
    }
    int64_t factor = getConstant(level).value_or(1);
    if (factor < 0) {
      atMost = !atMost;
      limit = limit * -1;
    }
    int64_t size = std::abs(factor);
    return solve(inner, atMost,
                 (limit + (atMost ? 0 : size - 1)).floorDiv(size), range);
  }

  const MaskAnalysis &analysis;
  Intervals intervals;
  bool possibly;
};
} // namespace mlir::fa

MaskAnalysis::MaskAnalysis(Region &mask, Axis axis) : mask(mask), axis(axis) {
  if (mask.empty())
    return;
  for (BlockArgument argument : mask.getArguments()) {
    unsigned number = argument.getArgNumber();
    facts[argument] = {1U << number,
                       number >= kQueryArgument ? kMaxLength : kWraps / 2};
  }
  for (Operation &op : mask.front().without_terminator()) {
    Facts found = findFacts(&op);
    facts[op.getResult(0)] = found;
  }
  condition = MaskReader(*this).read(mask.front().back().getOperand(0),
                                     /*negated=*/false);
  if (condition.isClosedForm) {
    solved = condition;
    return;
  }
  // The reader has joined the operands of each `andi` in their order.
  SmallVector<std::pair<Value, const Condition *>> left = {
      {mask.front().back().getOperand(0), &condition}};
  while (!left.empty()) {
    auto [value, part] = left.pop_back_val();
    auto both = value.getDefiningOp<AndIOp>();
    if (part->isClosedForm)
      solved.parts.push_back(*part);
    else if (both && part->kind == Condition::All)
      left.append(
          {{both.getRhs(), &part->parts[1]}, {both.getLhs(), &part->parts[0]}});
    else
      unsolved.push_back(value);
  }
}

MaskAnalysis::Facts MaskAnalysis::findFacts(Operation *op) const {
  Facts found;
  SmallVector<int64_t> sizes;
  for (Value operand : op->getOperands()) {
    found.arguments |= facts.lookup(operand).arguments;
    sizes.push_back(facts.lookup(operand).magnitude);
  }
  if (auto index = dyn_cast<IndexOp>(op))
    return {1U << (index.getKind() == IndexKind::Row ? kQueryArgument
                                                     : kBatchArgument),
            kMaxLength};
  if (!op->getResultTypes().front().isInteger(32))
    return found;
  int64_t size = kWraps;
  if (std::optional<int64_t> constant = getConstant(op->getResult(0)))
    size = std::abs(*constant);
  else if (isa<AddIOp, SubIOp>(op))
    size = sizes[0] + sizes[1];
  else if (isa<MulIOp>(op))
    size = sizes[0] * sizes[1];
  else if (isa<FloorDivSIOp, DivSIOp, RemSIOp, math::AbsIOp>(op))
    size = sizes[0];
  else if (isa<MinSIOp, MaxSIOp>(op))
    size = std::max(sizes[0], sizes[1]);
  found.magnitude = std::min(size, kWraps);
  return found;
}

bool MaskAnalysis::dependsOn(Value value, unsigned argument) const {
  return facts.lookup(value).arguments >> argument & 1;
}

Interval MaskAnalysis::buildVisible(IRBuilder &b, const Place &place,
                                    Certainty certainty) const {
  Interval range = axis == Keys ? place.key : place.query;
  if (mask.empty())
    return range;
  Interval wide = {range.first.resize(64), range.last.resize(64)};
  Interval found = MaskSolver(b, *this, place, certainty)
                       .narrow(certainty == Surely ? solved : condition, wide);
  if (Value(found.first) != Value(wide.first))
    range.first = found.first.min(wide.last + 1).resize(32);
  range.last = found.last.min(wide.last).max(wide.first - 1).resize(32);
  return range;
}

bool MaskAnalysis::isClosedForm() const { return condition.isClosedForm; }

SmallVector<const Condition *> MaskAnalysis::getMoving() const {
  auto moves = [&](auto &self, const Condition &each) -> bool {
    return dependsOn(each.term, getOther()) ||
           dependsOn(each.limit, getOther()) ||
           llvm::any_of(each.parts, [&](const Condition &part) {
             return self(self, part);
           });
  };
  SmallVector<const Condition *> moving, left = {&condition};
  while (!left.empty()) {
    const Condition *next = left.pop_back_val();
    if (next->kind == Condition::All)
      llvm::append_range(left, llvm::make_pointer_range(next->parts));
    else if (moves(moves, *next))
      moving.push_back(next);
  }
  return moving;
}

std::optional<int> MaskAnalysis::getSlope(Value value,
                                          unsigned argument) const {
  if (!dependsOn(value, argument))
    return 0;
  int slope = 1;
  while (!isa<BlockArgument>(value) && !value.getDefiningOp<IndexOp>()) {
    Operation *op = value.getDefiningOp();
    bool isRight = !dependsOn(op->getOperand(0), argument);
    if (!isa<ExtSIOp>(op) && (!isa<AddIOp, SubIOp>(op) ||
                              dependsOn(op->getOperand(!isRight), argument)))
      return std::nullopt;
    slope = isa<SubIOp>(op) && isRight ? -slope : slope;
    value = op->getOperand(isRight);
  }
  return slope;
}

/// Returns whether `bound` is on the difference of the two positions.
bool MaskAnalysis::isDiagonal(const Condition &bound) const {
  if (bound.kind != Condition::Bound)
    return false;
  Value term = bound.term;
  auto distance = term.getDefiningOp<math::AbsIOp>();
  if (distance)
    term = distance.getOperand();
  std::optional<int> own = getSlope(term, axis),
                     inTerm = getSlope(term, getOther()),
                     inLimit = getSlope(bound.limit, getOther());
  return own && inTerm && inLimit && *own + *inTerm == *inLimit &&
         (!distance || *inLimit == 0);
}

/// Returns whether `bound` compares the two positions as they are, or the
/// chunks that they are in, and so holds where they are equal.
static bool holdsOnDiagonal(const Condition &bound) {
  if (bound.kind != Condition::Bound || bound.margin != 0)
    return false;
  Value term = bound.term, limit = bound.limit;
  auto own = term.getDefiningOp<FloorDivSIOp>(),
       other = limit.getDefiningOp<FloorDivSIOp>();
  if (own && other &&
      (own.getRhs() == other.getRhs() ||
       (getConstant(own.getRhs()) &&
        getConstant(own.getRhs()) == getConstant(other.getRhs())))) {
    term = own.getLhs();
    limit = other.getLhs();
  }
  return isa<BlockArgument>(term) && isa<BlockArgument>(limit);
}

/// A band moves by one position at a time, and runs that each hold their own
/// position touch. Bounds that do not move cut one run out of either.
bool MaskAnalysis::showsOneRun() const {
  auto moving = getMoving();
  return isClosedForm() && !dependsOnHead() &&
         (llvm::all_of(
              moving,
              [&](const Condition *each) { return isDiagonal(*each); }) ||
          llvm::all_of(llvm::make_pointee_range(moving), holdsOnDiagonal));
}

Int MaskAnalysis::buildHasWidth(IRBuilder &b, const Place &place) const {
  Interval range = {Int::constant(b, -kWraps, 64),
                    Int::constant(b, kWraps, 64)};
  MaskSolver solver(b, *this, place, Possibly);
  for (const Condition *bound : getMoving())
    range = solver.narrow(*bound, range);
  return range.first <= range.last;
}

bool MaskAnalysis::movesWithOther(const Condition &condition,
                                  bool onlyFirst) const {
  if (condition.kind != Condition::Bound)
    return llvm::any_of(condition.parts, [&](const Condition &part) {
      return movesWithOther(part, onlyFirst);
    });
  return (condition.hidesFirst || !onlyFirst) &&
         (dependsOn(condition.term, getOther()) ||
          dependsOn(condition.limit, getOther()));
}

bool MaskAnalysis::isTriangular() const {
  return movesWithOther(condition, /*onlyFirst=*/false);
}

bool MaskAnalysis::isBanded() const {
  return movesWithOther(condition, /*onlyFirst=*/true);
}

bool MaskAnalysis::dependsOnHead() const {
  return !mask.empty() &&
         dependsOn(mask.front().back().getOperand(0), kHeadArgument);
}

bool MaskAnalysis::readsData() const {
  return llvm::any_of(mask.getOps<ReadOp>(), [&](ReadOp op) {
    return dependsOn(op, Queries) || dependsOn(op, Keys);
  });
}

SmallVector<Value> MaskAnalysis::getLabels() const {
  if (llvm::none_of(unsolved,
                    [&](Value value) { return dependsOn(value, getOther()); }))
    return {};
  SmallVector<Value> labels;
  SetVector<Value> slice(llvm::from_range, unsolved);
  for (size_t next = 0; next < slice.size(); ++next) {
    Value value = slice[next];
    if (!dependsOn(value, axis))
      continue;
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumOperands() == 0)
      return {};
    if (isa<ReadOp>(op) && value.getType().isSignlessInteger() &&
        !dependsOn(value, getOther()))
      labels.push_back(value);
    else
      slice.insert_range(op->getOperands());
  }
  return labels;
}

std::string MaskAnalysis::describe() const {
  if (mask.empty())
    return "no mask";
  std::string text =
      isClosedForm()
          ? "each query sees one run of keys, whose ends have a closed form"
      : readsData() ? "a launch ahead lists the key tiles, by interval "
                      "arithmetic on the ranges of what the mask reads"
                    : "a launch ahead lists the key tiles, by interval "
                      "arithmetic";
  text += "; empty tiles are skipped, and full ones run no mask code";
  for (Operation &op : mask.front().without_terminator()) {
    Value value = op.getResult(0);
    if ((dependsOn(value, Queries) || dependsOn(value, Keys)) &&
        !isa<IndexOp>(op) && !Intervals::hasRule(&op))
      return (text + "; but nothing is proved of '" +
              op.getName().getStringRef() + "' on " +
              (value.getType().isInteger() ? "integers" : "floats") +
              ", so tiles that it decides count as partial")
          .str();
  }
  return text;
}
