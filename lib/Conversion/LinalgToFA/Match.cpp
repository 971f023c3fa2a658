//===- Match.cpp - Recognize the formula of attention ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Attention.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

static constexpr StringLiteral kWrongAxis =
    "the softmax is not over the axis that the second product sums";

template <typename... Ops>
static bool is(const Element &element) {
  return isa_and_nonnull<Ops...>(element.getOp());
}

static std::optional<Reduction> getSum(Tracer &tracer, const Element &element,
                                       const Axes *over = nullptr) {
  std::optional<Reduction> sum = tracer.getReduction(element, over);
  return sum && isa<arith::AddFOp>(sum->combiner) ? sum : std::nullopt;
}

static std::optional<Reduction> getSumOfPowers(Tracer &tracer,
                                               const Element &element) {
  std::optional<Reduction> sum = getSum(tracer, element);
  return sum && is<math::ExpOp>(tracer.resolve(sum->input)) ? sum
                                                            : std::nullopt;
}

namespace {
struct Quotient {
  Element dividend, divisor;
};

/// `exp(exponent - sum(shifts))`, where the shifts keep it in range.
struct Power {
  Element exponent;
  SmallVector<Element, 2> shifts = {};
};

class Matcher {
public:
  Matcher(Tracer &tracer, Expressions &all, NearMiss &miss)
      : tracer(tracer), all(all), miss(miss) {}

  std::optional<Attention> match(Operation *last);

private:
  bool matchWeights(const Element &element);
  bool matchSoftmax(const Quotient &weights, Element &scores);
  bool matchAddedSink(const Element &element, const Power &power);
  bool matchJoinedSink(Element &scores, const Axes &columns);
  bool matchSink(const Element &element);
  bool matchScores(const Element &scores);
  bool matchProduct(const Reduction &sum);
  bool matchInput(Element element, Element &source, bool mayScale);
  bool matchUses(Operation *last);
  bool isEmptyRowTest(const Element &condition, const Element &scores);
  std::optional<Quotient> getQuotient(const Element &element);
  Power getPower(const Element &exp);
  Axes getColumns(const Element &weights);

  bool isExactly(const Element &element, double number) {
    std::optional<APFloat> constant = tracer.getConstant(element);
    return constant && constant->convertToDouble() == number;
  }
  bool variesByKey(const Element &element) {
    return all.varies(all.get(element), found.keys);
  }
  bool isByKey(const Element &element) {
    return tracer.has(element, tracer.flatten(found.keys));
  }
  bool fail(StringRef reason) {
    if (miss.reason.empty())
      miss.reason = reason;
    return false;
  }

  Tracer &tracer;
  Expressions &all;
  NearMiss &miss;
  Attention found;
};
} // namespace

//===----------------------------------------------------------------------===//
// The first product
//===----------------------------------------------------------------------===//

bool Matcher::matchInput(Element element, Element &source, bool mayScale) {
  std::optional<Element> tensor = tracer.findSource(element);
  // What was rounded to 16 bits stays so, as kernels for f32 are slower.
  bool isNarrow = tensor && !getElementTypeOrSelf(tensor->value).isF32();
  element = tracer.resolve(element);
  if (mayScale && !(isNarrow && getElementTypeOrSelf(element.value).isF32()) &&
      !(tensor && is<tensor::ExtractSliceOp>(*tensor))) {
    for (unsigned side : {0, 1}) {
      bool divides = is<arith::DivFOp>(element) && side == 0;
      if (!divides && !is<arith::MulFOp>(element))
        continue;
      const Expression *number = all.get(element.getOperand(1 - side));
      if (all.getRoots(number).empty() &&
          matchInput(element.getOperand(side), source, mayScale)) {
        found.scales.push_back({number, divides});
        return true;
      }
    }
  }
  if (!tensor)
    return false;
  source = *tensor;
  return true;
}

bool Matcher::matchProduct(const Reduction &sum) {
  Element term = tracer.resolve(sum.input);
  if (!isExactly(sum.init, 0))
    return fail("the first product does not start from zero");
  if (!isValidDepth(tracer.getSize(sum.axes)))
    return fail("the depth of Q and K is dynamic, 0 or too large");
  if (!matchInput(term.getOperand(0), found.query, /*mayScale=*/true) ||
      !matchInput(term.getOperand(1), found.key, /*mayScale=*/true))
    return fail("Q and K are not tensors of bf16, f16 or f32");
  if (isByKey(found.query))
    std::swap(found.query, found.key);
  if (isByKey(found.query) || !isByKey(found.key))
    return fail("the softmax does not run along the rows of one operand of "
                "the first product");
  found.depth = sum.axes;
  return true;
}

/// A bias may be a product too, so this takes the one with the most axes.
bool Matcher::matchScores(const Element &scores) {
  found.scores = all.get(scores);
  std::optional<Reduction> best;
  for (const Expression *part : getPostOrder(found.scores)) {
    if (part->kind != Expression::Opaque)
      continue;
    std::optional<Reduction> sum = getSum(tracer, part->element);
    if (sum && is<arith::MulFOp>(tracer.resolve(sum->input)) &&
        (!best ||
         all.getRoots(part).size() > all.getRoots(found.product).size())) {
      best = sum;
      found.product = part;
    }
  }
  if (!best)
    return fail("the scores do not come from a product through a chain of at "
                "most 64 elementwise ops");
  return matchProduct(*best);
}

//===----------------------------------------------------------------------===//
// The softmax
//===----------------------------------------------------------------------===//

/// Matches `a / b` and `a * (1 / b)`.
std::optional<Quotient> Matcher::getQuotient(const Element &element) {
  if (is<arith::DivFOp>(element))
    return Quotient{element.getOperand(0), element.getOperand(1)};
  if (!is<arith::MulFOp>(element))
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    Element factor = tracer.resolve(element.getOperand(side));
    if (is<arith::DivFOp>(factor) && isExactly(factor.getOperand(0), 1))
      return Quotient{element.getOperand(1 - side), factor.getOperand(1)};
  }
  return std::nullopt;
}

/// A shift that all keys share cancels, whatever it is the maximum of.
Power Matcher::getPower(const Element &exp) {
  auto isMaximum = [&](const Expression *part) {
    std::optional<Reduction> max = part->kind == Expression::Opaque
                                       ? tracer.getReduction(part->element)
                                       : std::nullopt;
    return max && isa<arith::MaximumFOp, arith::MaxNumFOp>(max->combiner);
  };
  Power power{exp.getOperand(0)};
  while (true) {
    Element difference = tracer.resolve(power.exponent);
    if (!is<arith::SubFOp>(difference))
      return power;
    Element shift = difference.getOperand(1);
    if (variesByKey(shift) ||
        llvm::none_of(getPostOrder(all.get(shift)), isMaximum))
      return power;
    power.exponent = difference.getOperand(0);
    power.shifts.push_back(shift);
  }
}

/// Returns the keys, or the view of them if the weights are a slice.
Axes Matcher::getColumns(const Element &weights) {
  for (const Axes &axes : weights.index)
    if (axes.size() == 1)
      if (const std::optional<View> &view = tracer.getAxis(axes[0]).view)
        if (tracer.flatten(view->over) == tracer.flatten(found.keys))
          return axes;
  return found.keys;
}

bool Matcher::matchSink(const Element &element) {
  found.sinks = tracer.findSource(element);
  return (found.sinks && !isByKey(*found.sinks)) ||
         fail("the sinks are not a tensor of bf16, f16 or f32");
}

/// Returns the two tensors that make up `whole`, if the second is its last
/// column along `dim`, after `count` others. TOSA inserts each as a slice.
static SmallVector<Value, 2> splitLastColumn(Sizes &sizes, Value whole,
                                             int64_t dim, const Size &count) {
  SmallVector<Value, 2> parts;
  auto isInsertedAt = [&](tensor::InsertSliceOp slice, const Size &offset) {
    return slice && slice.hasUnitStride() && slice.getDroppedDims().none() &&
           llvm::all_of(llvm::seq(slice.getType().getRank()), [&](int64_t d) {
             Size start = sizes.get(slice.getMixedOffsets()[d]);
             return d == dim ? start == offset
                             : sizes.get(slice.getSource(), d) ==
                                   sizes.get(whole, d);
           });
  };
  if (auto concat = whole.getDefiningOp<tensor::ConcatOp>();
      concat && std::cmp_equal(concat.getDim(), dim)) {
    parts = concat.getInputs();
  } else if (auto last = whole.getDefiningOp<tensor::InsertSliceOp>();
             isInsertedAt(last, count)) {
    auto first = last.getDest().getDefiningOp<tensor::InsertSliceOp>();
    if (isInsertedAt(first, {0}) &&
        sizes.get(whole, dim) == Size{count.factor + 1} && count.isStatic())
      parts = {first.getSource(), last.getSource()};
  }
  if (parts.size() != 2 || sizes.get(parts[0], dim) != count ||
      !sizes.get(parts[1], dim).isOne())
    return {};
  return parts;
}

/// Matches a last column that joins the scores, and leaves after the softmax.
bool Matcher::matchJoinedSink(Element &scores, const Axes &columns) {
  if (columns == found.keys)
    return true;
  Element joined = tracer.resolve(scores);
  const View &view = *tracer.getAxis(columns[0]).view;
  int64_t dim = llvm::find(joined.index, columns) - joined.index.begin();
  SmallVector<Value, 2> parts;
  if (dim < std::ssize(joined.index) && !found.sinks && !view.stretches &&
      view.offset.factor == 0 && view.stride == 1)
    parts = splitLastColumn(tracer.getSizes(), joined.value, dim, view.extent);
  if (parts.empty())
    return fail("the second product takes only some of the weights");
  Element sink{parts[1], joined.index};
  scores = {parts[0], joined.index};
  sink.index[dim].clear();
  scores.index[dim] = found.keys;
  return matchSink(sink);
}

/// Matches what the sum of `power` is increased by.
bool Matcher::matchAddedSink(const Element &element, const Power &power) {
  Element exp = tracer.resolve(element);
  if (is<math::ExpOp>(exp)) {
    Power sink = getPower(exp);
    if (llvm::equal(sink.shifts, power.shifts,
                    [&](auto &lhs, auto &rhs) { return all.isSame(lhs, rhs); }))
      return matchSink(sink.exponent);
  }
  return fail("what is added to the softmax's sum is not the weight of a sink");
}

bool Matcher::matchSoftmax(const Quotient &weights, Element &scores) {
  Element exp = tracer.resolve(weights.dividend),
          total = tracer.resolve(weights.divisor);
  std::optional<Element> added;
  if (is<arith::AddFOp>(total)) {
    unsigned side = !getSumOfPowers(tracer, total.getOperand(0));
    added = total.getOperand(1 - side);
    total = total.getOperand(side);
  }
  std::optional<Reduction> sum = getSumOfPowers(tracer, total);
  if (!sum || !is<math::ExpOp>(exp))
    return false;
  miss.softmax = sum->op;
  if (found.keys.empty())
    return fail("there is only one key");
  Axes columns = getColumns(exp);
  sum = getSum(tracer, total, &columns);
  if (!sum || variesByKey(total) || !all.isSame(sum->input, exp))
    return fail(kWrongAxis);
  if (!isExactly(sum->init, 0))
    return fail("the softmax's sum does not start from zero");
  Power power = getPower(exp);
  scores = power.exponent;
  found.weights = exp.index;
  return (!added || matchAddedSink(*added, power)) &&
         matchJoinedSink(scores, columns);
}

/// Matches `all(scores == -inf)`, which may be written `!any(!...)`.
bool Matcher::isEmptyRowTest(const Element &condition, const Element &scores) {
  auto skipNegations = [&](Element element, bool &isNegated) {
    element = tracer.resolve(element);
    for (; is<arith::XOrIOp>(element) &&
           matchPattern(tracer.resolve(element.getOperand(1)).value, m_One());
         isNegated = !isNegated)
      element = tracer.resolve(element.getOperand(0));
    return element;
  };
  bool isNegated = false;
  Element row = skipNegations(condition, isNegated);
  std::optional<Reduction> each = tracer.getReduction(row, &found.keys);
  if (!each || variesByKey(row))
    return false;
  Value start = tracer.resolve(each->init).value;
  if (isNegated
          ? !isa<arith::OrIOp>(each->combiner) || !matchPattern(start, m_Zero())
          : !isa<arith::AndIOp>(each->combiner) ||
                !matchPattern(start, m_One()))
    return false;
  Element test = skipNegations(each->input, isNegated);
  auto compare = dyn_cast_or_null<arith::CmpFOp>(test.getOp());
  return compare && !isNegated &&
         compare.getPredicate() == arith::CmpFPredicate::OEQ &&
         isExactly(test.getOperand(1), -INFINITY) &&
         all.isSame(test.getOperand(0), scores);
}

bool Matcher::matchWeights(const Element &element) {
  Element outer = tracer.resolve(element), weights = outer, scores;
  bool isSafe = is<arith::SelectOp>(outer) && isExactly(outer.getOperand(1), 0);
  if (isSafe)
    weights = tracer.resolve(outer.getOperand(2));
  if (auto softmax = dyn_cast_or_null<linalg::SoftmaxOp>(weights.getOp())) {
    miss.softmax = softmax;
    if (found.keys.empty())
      return fail("there is only one key");
    Axes columns = getColumns(weights);
    if (tracer.flatten(weights.index[softmax.getDimension()]) !=
        tracer.flatten(columns))
      return fail(kWrongAxis);
    scores = weights.getOperand(0);
    found.weights = weights.index;
    if (!matchJoinedSink(scores, columns))
      return false;
  } else if (std::optional<Quotient> quotient = getQuotient(weights);
             !quotient || !matchSoftmax(*quotient, scores)) {
    return false;
  }
  if (isSafe && !isEmptyRowTest(outer.getOperand(0), scores))
    return fail("weights are set to zero after the softmax");
  return matchScores(scores);
}

//===----------------------------------------------------------------------===//
// The second product
//===----------------------------------------------------------------------===//

/// Whether all that is computed from the first product, apart from its sizes,
/// is unused once `last` is.
bool Matcher::matchUses(Operation *last) {
  SmallVector<Operation *> next = {found.product->getOp()};
  while (!next.empty()) {
    Operation *op = next.pop_back_val();
    if (op == last || isa<tensor::DimOp>(op))
      continue;
    if (isa<linalg::LinalgOp>(op->getParentOp()))
      next.push_back(op->getParentOp());
    else if (!wouldOpBeTriviallyDead(op))
      return false;
    else if (found.doomed.insert(op).second)
      llvm::append_range(next, op->getUsers());
  }
  return !found.doomed.contains(found.value.getOp()) &&
         !(found.sinks && found.doomed.contains(found.sinks->getOp()));
}

std::optional<Attention> Matcher::match(Operation *last) {
  found.output = tracer.start(last->getResult(0));
  Element result = tracer.resolve(found.output);
  std::optional<Quotient> late = getQuotient(result);
  std::optional<Reduction> sum = getSum(tracer, late ? late->dividend : result);
  if (!sum)
    return std::nullopt;
  found.keys = sum->axes;
  Element term = tracer.resolve(sum->input);
  if (!is<arith::MulFOp>(term))
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    Element weights = term.getOperand(side), scores;
    if (late ? !matchSoftmax({weights, late->divisor}, scores) ||
                   !matchScores(scores)
             : !matchWeights(weights)) {
      if (miss.softmax)
        break;
      continue;
    }
    Type type = getElementTypeOrSelf(found.output.value);
    if (!isExactly(sum->init, 0))
      fail("the second product does not start from zero");
    else if (!(type.isF32() || type.isF16() || type.isBF16()) ||
             !matchInput(term.getOperand(1 - side), found.value,
                         /*mayScale=*/false))
      fail("V and the result are not tensors of bf16, f16 or f32");
    else if (!matchUses(last))
      fail("the scores or the weights have another use");
    else
      return found;
    break;
  }
  return std::nullopt;
}

std::optional<Attention> fa::raising::matchAttention(Tracer &tracer,
                                                     Expressions &all,
                                                     Operation *last,
                                                     NearMiss &miss) {
  return Matcher(tracer, all, miss).match(last);
}

bool fa::raising::isSoftmax(Tracer &tracer, Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured || structured.getNumReductionLoops() == 0)
    return isa<linalg::SoftmaxOp>(op);
  return llvm::any_of(op->getResults(), [&](Value result) {
    return getSumOfPowers(tracer, tracer.start(result)).has_value();
  });
}
