//===- Masks.cpp - Take the mask out of the scores ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"

#include "fa/Dialect/FA/Transforms/Regions.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/DynamicAPInt.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::raising;
using llvm::DynamicAPInt;

/// The ops of its block that `value` comes from, in order.
static SetVector<Operation *> getSources(Value value, Block *block) {
  BackwardSliceOptions options(
      [&](Operation *op) { return op->getBlock() == block; });
  options.inclusive = options.omitBlockArguments = true;
  SetVector<Operation *> sources;
  if (Operation *op = value.getDefiningOp())
    (void)getBackwardSlice(op, &sources, options);
  return sources;
}

static bool dependsOn(Value value, BlockArgument argument) {
  return value == argument ||
         llvm::any_of(getSources(value, argument.getOwner()), [&](auto *op) {
           return llvm::is_contained(op->getOperands(), argument);
         });
}

static std::optional<double> getNumber(Value value) {
  APFloat number(0.0);
  if (matchPattern(value, m_ConstantFloat(&number)))
    return number.convertToDouble();
  return std::nullopt;
}

namespace {
/// A sum of integers that are each multiplied by a constant. The null value
/// stands for 1.
struct Linear {
  llvm::SmallMapVector<Value, DynamicAPInt, 4> terms;

  Linear() = default;
  Linear(Value value, int64_t factor) { terms[value] = DynamicAPInt(factor); }

  Linear plus(const Linear &other, const DynamicAPInt &times) const {
    Linear sum = *this;
    for (auto &[value, factor] : other.terms)
      sum.terms[value] += factor * times;
    sum.terms.remove_if([](auto &term) { return term.second == 0; });
    return sum;
  }
  Linear operator+(const Linear &rhs) const {
    return plus(rhs, DynamicAPInt(1));
  }
  Linear operator-(const Linear &rhs) const {
    return plus(rhs, DynamicAPInt(-1));
  }
  std::optional<DynamicAPInt> getConstant() const {
    if (terms.size() != terms.count(nullptr))
      return std::nullopt;
    return terms.lookup(nullptr);
  }
};

/// A condition, or its opposite.
struct Term {
  Value condition;
  bool holds = true;
};

/// `visible ? score : low`. A score that is always low is null.
struct Split {
  Value visible, score;
};

/// `j - i <= reach` if it `isRight`, and else `i - j <= reach`.
struct Edge {
  Term term;
  bool isRight;
  Linear reach;
};

class MaskRecovery {
public:
  MaskRecovery(ImplicitLocOpBuilder &b, Scalars &scalars, AttentionOp op,
               const Lengths &lengths)
      : b(b), scalars(scalars), op(op), block(&op.getScore().front()),
        query(block->getArgument(1 + kQueryArgument)),
        key(block->getArgument(1 + kKeyArgument)),
        keys(getLinear(lengths.keys)),
        surplus(keys - getLinear(lengths.queries)),
        hasSurplus(lengths.keysIncludeQueries || isNeverNegative(surplus)) {}

  Value run(Value score);

private:
  Split split(Value score, double low, DenseMap<Value, Split> &known);
  bool dwarfs(double low, Value score);

  Linear getLinear(Value integer);
  std::optional<Linear> getMargin(Term term);
  bool isNeverNegative(const Linear &sum);
  bool holdsAt(Term term, const Linear &witness);
  bool eachRowSeesKey(Value visible);

  void collect(Term term, SmallVector<Term> &terms);
  std::optional<Edge> getEdge(Term term);
  std::optional<int32_t> getReach(const Edge &edge, Alignment alignment);
  void buildMask(Value visible, Value score);
  void buildRegion(ArrayRef<Term> terms);

  ImplicitLocOpBuilder &b;
  Scalars &scalars;
  AttentionOp op;
  Block *block;
  BlockArgument query, key;
  DenseMap<Value, Linear> sums;
  /// The number of keys, and that less the number of queries.
  Linear keys, surplus;
  bool hasSurplus;
  /// Bounds the searches through conditions, which may share their parts.
  int64_t steps = kMaxRegionOps;
};
} // namespace

//===----------------------------------------------------------------------===//
// Which keys are hidden
//===----------------------------------------------------------------------===//

/// Finds where `score` is a constant of at most `low`, or a sum with one.
Split MaskRecovery::split(Value score, double low,
                          DenseMap<Value, Split> &known) {
  if (auto found = known.find(score); found != known.end())
    return found->second;
  Split result{scalars.getInteger(1, 1), score};
  Operation *op = score.getDefiningOp();
  auto splitOperand = [&](unsigned number) {
    return split(op->getOperand(number), low, known);
  };
  if (std::optional<double> number = getNumber(score)) {
    if (*number <= low)
      result = {scalars.getInteger(0, 1), nullptr};
  } else if (!op || op->getBlock() != block) {
    return result;
  } else if (auto select = dyn_cast<arith::SelectOp>(op)) {
    Value condition = select.getCondition();
    if (dependsOn(condition, block->getArgument(0)))
      return result;
    Split yes = splitOperand(1), no = splitOperand(2);
    result = {scalars.make<arith::SelectOp>(condition, yes.visible, no.visible),
              yes.score && no.score ? scalars.make<arith::SelectOp>(
                                          condition, yes.score, no.score)
              : yes.score           ? yes.score
                                    : no.score};
  } else if (isa<arith::AddFOp, arith::SubFOp>(op)) {
    Value addend = op->getOperand(1);
    bool subtracts = isa<arith::SubFOp>(op);
    Split lhs = splitOperand(0),
          rhs = split(subtracts ? scalars.make<arith::NegFOp>(addend) : addend,
                      low, known);
    result = {scalars.make<arith::AndIOp>(lhs.visible, rhs.visible), nullptr};
    if (lhs.score && rhs.score)
      result.score = scalars.make<arith::AddFOp>(lhs.score, rhs.score);
  } else if (isa<arith::MulFOp, arith::DivFOp>(op) && std::isinf(low) &&
             getNumber(op->getOperand(1)) > 0) {
    result = splitOperand(0);
    if (result.score)
      result.score = scalars.makeLike(op, {result.score, op->getOperand(1)},
                                      score.getType());
  }
  if (matchPattern(result.visible, m_One()))
    result.score = score;
  return known[score] = result;
}

/// Whether nothing in `score` can bring a key down to `low` as well. A tensor
/// with a number for each key may be a second such mask.
bool MaskRecovery::dwarfs(double low, Value score) {
  return llvm::none_of(getSources(score, block), [&](Operation *op) {
    Value value = op->getResult(0);
    if (isa<ReadOp>(op))
      return isa<FloatType>(value.getType()) &&
             (dependsOn(value, key) || dependsOn(value, query) ||
              llvm::any_of(op->getOperands(), [](Value index) {
                return index.getDefiningOp<IndexOp>();
              }));
    return std::abs(getNumber(value).value_or(0)) >= -low / 4;
  });
}

//===----------------------------------------------------------------------===//
// What is known of positions
//===----------------------------------------------------------------------===//

Linear MaskRecovery::getLinear(Value integer) {
  if (APInt number; matchPattern(integer, m_ConstantInt(&number)))
    return Linear() + Linear(nullptr, number.getSExtValue());
  if (auto found = sums.find(integer); found != sums.end())
    return found->second;
  Linear sum(integer, 1);
  Operation *op = integer.getDefiningOp();
  if (integer.getParentBlock() != block)
    return sum;
  if (isa_and_nonnull<arith::ExtSIOp>(op)) {
    sum = getLinear(op->getOperand(0));
  } else if (isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) {
    Linear lhs = getLinear(op->getOperand(0)),
           rhs = getLinear(op->getOperand(1));
    if (!isa<arith::MulIOp>(op))
      sum = isa<arith::AddIOp>(op) ? lhs + rhs : lhs - rhs;
    else if (std::optional<DynamicAPInt> factor = rhs.getConstant())
      sum = Linear().plus(lhs, *factor);
  }
  unsigned bits = integer.getType().getIntOrFloatBitWidth();
  bool mayWrap = !isNeverNegative(sum - Linear(nullptr, llvm::minIntN(bits))) ||
                 !isNeverNegative(Linear(nullptr, llvm::maxIntN(bits)) - sum);
  return sums[integer] = mayWrap ? Linear(integer, 1) : sum;
}

/// Returns what is at least 0 just where `term` holds.
std::optional<Linear> MaskRecovery::getMargin(Term term) {
  auto compare = term.condition.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return std::nullopt;
  Linear excess = getLinear(compare.getLhs()) - getLinear(compare.getRhs()),
         one(nullptr, 1);
  using enum arith::CmpIPredicate;
  switch (term.holds ? compare.getPredicate()
                     : arith::invertPredicate(compare.getPredicate())) {
  case sge:
    return excess;
  case sgt:
    return excess - one;
  case sle:
    return Linear() - excess;
  case slt:
    return Linear() - excess - one;
  default:
    return std::nullopt;
  }
}

bool MaskRecovery::isNeverNegative(const Linear &sum) {
  DynamicAPInt least;
  for (auto &[value, factor] : sum.terms) {
    if (!value) {
      least += factor;
      continue;
    }
    ConstantIntRanges range = scalars.getRange(value);
    least += factor * (factor > 0 ? range.smin() : range.smax()).getSExtValue();
  }
  return least >= 0;
}

static Term skipNegations(Term term) {
  while (auto flip = term.condition.getDefiningOp<arith::XOrIOp>()) {
    if (!matchPattern(flip.getRhs(), m_One()))
      break;
    term = {flip.getLhs(), !term.holds};
  }
  return term;
}

/// Whether `term` holds for the key `witness`, whatever the query.
bool MaskRecovery::holdsAt(Term term, const Linear &witness) {
  term = skipNegations(term);
  Operation *op = term.condition.getDefiningOp();
  if (isa_and_nonnull<arith::AndIOp, arith::OrIOp>(op) && --steps > 0) {
    auto holds = [&](Value part) {
      return holdsAt({part, term.holds}, witness);
    };
    return isa<arith::AndIOp>(op) == term.holds
               ? llvm::all_of(op->getOperands(), holds)
               : llvm::any_of(op->getOperands(), holds);
  }
  std::optional<Linear> margin = getMargin(term);
  return margin && isNeverNegative(margin->plus(witness - Linear(key, 1),
                                                margin->terms.lookup(key)));
}

/// Tries the first key, and the two diagonals.
bool MaskRecovery::eachRowSeesKey(Value visible) {
  Linear row(query, 1);
  return holdsAt({visible}, {}) ||
         (hasSurplus &&
          (holdsAt({visible}, row) || holdsAt({visible}, row + surplus)));
}

//===----------------------------------------------------------------------===//
// The mask's name
//===----------------------------------------------------------------------===//

/// Lists terms that all hold just where `term` does.
void MaskRecovery::collect(Term term, SmallVector<Term> &terms) {
  term = skipNegations(term);
  Operation *op = term.condition.getDefiningOp();
  if (op && op->getBlock() == block && --steps > 0 &&
      (term.holds ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))) {
    for (Value part : op->getOperands())
      collect({part, term.holds}, terms);
    return;
  }
  bool isTrue = term.holds && matchPattern(term.condition, m_One());
  if (std::optional<Linear> margin = getMargin(term)) {
    Linear hardest =
        margin->terms.lookup(key) < 0 ? keys - Linear(nullptr, 1) : Linear();
    isTrue = holdsAt(term, hardest);
  }
  if (!isTrue)
    terms.push_back(term);
}

std::optional<Edge> MaskRecovery::getEdge(Term term) {
  std::optional<Linear> margin = getMargin(term);
  if (!margin)
    return std::nullopt;
  DynamicAPInt ofKey = margin->terms.lookup(key);
  if (abs(ofKey) != 1 || margin->terms.lookup(query) != -ofKey)
    return std::nullopt;
  return Edge{term, ofKey < 0,
              margin->plus(Linear(query, 1) - Linear(key, 1), ofKey)};
}

/// Returns the side of `#fa.window` that `edge` is, if it is one.
std::optional<int32_t> MaskRecovery::getReach(const Edge &edge,
                                              Alignment alignment) {
  Linear reach = edge.reach;
  if (alignment == Alignment::BottomRight)
    reach = edge.isRight ? reach - surplus : reach + surplus;
  std::optional<DynamicAPInt> number = reach.getConstant();
  if (!number || *number < 0 || *number > kMaxLength)
    return std::nullopt;
  return static_cast<int64_t>(*number);
}

void MaskRecovery::buildRegion(ArrayRef<Term> terms) {
  Value visible = scalars.getInteger(1, 1);
  for (auto [condition, holds] : terms)
    visible = scalars.make<arith::AndIOp>(
        visible, holds ? condition : scalars.invert(condition));
  OpBuilder::InsertionGuard guard(b);
  IRMapping mapping;
  mapping.map(block->getArguments().drop_front(),
              addBlock(b, op.getMask(), {})->getArguments());
  for (Operation *source : getSources(visible, block))
    b.clone(*source, mapping);
  YieldOp::create(b, mapping.lookupOrDefault(visible));
}

void MaskRecovery::buildMask(Value visible, Value score) {
  SmallVector<Term> terms, unnamed;
  SmallVector<Edge, 2> edges;
  SmallVector<MaskAttrInterface> names;
  MLIRContext *context = b.getContext();
  collect({visible}, terms);
  for (Term term : terms) {
    auto read = term.condition.getDefiningOp<ReadOp>();
    if (std::optional<Edge> edge = getEdge(term)) {
      edges.push_back(*edge);
    } else if (read && read.getBroadcast() && !op.getDenseMask()) {
      op.getDenseMaskMutable().assign(read.getTensor());
      MaskAttrInterface dense = fa::DenseAttr::get(context);
      names.push_back(term.holds ? dense : NotAttr::get(context, dense));
    } else {
      unnamed.push_back(term);
    }
  }

  // The default alignment is kept wherever it can say the same.
  bool keepsRows =
      dependsOn(score, query) ||
      llvm::any_of(
          unnamed,
          [&](Term term) { return dependsOn(term.condition, query); }) ||
      llvm::any_of(edges, [&](const Edge &edge) {
        return !getReach(edge, Alignment::BottomRight) ||
               (edge.isRight && getReach(edge, Alignment::TopLeft) == 0);
      });
  Alignment alignment = Alignment::BottomRight;
  if (keepsRows && surplus.getConstant() != DynamicAPInt(0))
    op.setAlignment(alignment = Alignment::TopLeft);

  std::optional<int32_t> left, right;
  for (const Edge &edge : edges) {
    std::optional<int32_t> &side = edge.isRight ? right : left;
    if (std::optional<int32_t> reach = getReach(edge, alignment))
      side = std::min(*reach, side.value_or(*reach));
    else
      unnamed.push_back(edge.term);
  }
  if (right == 0 && !left)
    names.insert(names.begin(), CausalAttr::get(context));
  else if (left || right)
    names.insert(names.begin(), WindowAttr::get(context, left, right));
  if (!names.empty())
    op.setNamedMaskAttr(names.size() == 1 ? names[0]
                                          : AndAttr::get(context, names));
  if (!unnamed.empty())
    buildRegion(unnamed);
}

Value MaskRecovery::run(Value score) {
  auto splitAt = [&](Value whole, double low) {
    DenseMap<Value, Split> known;
    Split parts = split(whole, low, known);
    return parts.score ? parts : Split{scalars.getInteger(1, 1), whole};
  };
  Split hard = splitAt(score, -INFINITY);

  // A row that holds only the lowest float has even weights, so that number
  // hides a key only beside one that has a score. JAX takes 0.7 of it.
  bool isHalf = getElementTypeOrSelf(op.getQuery()).isF16();
  double low = isHalf ? -65504 : 0.69 * std::numeric_limits<float>::lowest();
  Split soft = splitAt(hard.score, low);
  soft.visible = scalars.make<arith::AndIOp>(hard.visible, soft.visible);
  Split taken =
      dwarfs(low, soft.score) && eachRowSeesKey(soft.visible) ? soft : hard;
  steps = kMaxRegionOps;
  buildMask(taken.visible, taken.score);
  return taken.score;
}

Value fa::raising::recoverMask(ImplicitLocOpBuilder &b, Scalars &scalars,
                               AttentionOp op, Value score,
                               const Lengths &lengths) {
  return MaskRecovery(b, scalars, op, lengths).run(score);
}
