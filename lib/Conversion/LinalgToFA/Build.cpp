//===- Build.cpp - Build fa.attention from a match ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"
#include "Score.h"

#include "fa/Support/Int.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::raising;

namespace {
/// Moves the first steps of a score region to the clauses that say the same,
/// for which targets have faster code.
class ClauseFinder {
public:
  explicit ClauseFinder(AttentionOp op)
      : op(op), b(op.getLoc(), op), block(op.getScore().front()),
        score(block.getArgument(0)) {}

  void run();

private:
  void takeScales();
  void takeSoftcap();
  void takeBias();

  /// Returns the other operand if `value` goes only into an `Op`.
  template <typename Op>
  static Value getPartner(Value value) {
    auto user = dyn_cast_or_null<Op>(getOnlyUser(value));
    if (!user || (user.getLhs() != value &&
                  !Op::template hasTrait<OpTrait::IsCommutative>()))
      return nullptr;
    return user.getLhs() == value ? user.getRhs() : user.getLhs();
  }
  static Operation *getOnlyUser(Value value) {
    return value.hasOneUse() ? *value.user_begin() : nullptr;
  }
  /// Makes the result of the step that takes the score the region's argument.
  void dropStep() {
    Operation *step = getOnlyUser(score);
    step->getResult(0).replaceAllUsesWith(score);
    step->erase();
  }
  Value buildNumber(double number) {
    return buildFloat(b, b.getF32Type(), number);
  }

  AttentionOp op;
  ImplicitLocOpBuilder b;
  Block &block;
  Value score;
  /// The scale is their product.
  double constant = 1;
  Value variable;
};
} // namespace

static bool isNormal(double number) {
  return std::isnormal(static_cast<float>(number));
}

void ClauseFinder::takeScales() {
  while (true) {
    Value divisor = getPartner<arith::DivFOp>(score),
          factor = divisor ? divisor : getPartner<arith::MulFOp>(score);
    if (APFloat number(0.0);
        factor && matchPattern(factor, m_ConstantFloat(&number))) {
      double by = number.convertToDouble(),
             product = divisor ? constant / by : constant * by;
      if (!isNormal(product))
        return;
      constant = product;
    } else if (factor && factor.getParentBlock() != &block) {
      variable = divisor ? b.createOrFold<arith::DivFOp>(variable, factor)
                         : b.createOrFold<arith::MulFOp>(factor, variable);
    } else {
      return;
    }
    dropStep();
  }
}

/// `cap * tanh(s)` is the softcap of `cap * s`.
void ClauseFinder::takeSoftcap() {
  auto tanh = dyn_cast_or_null<math::TanhOp>(getOnlyUser(score));
  Value factor = tanh ? getPartner<arith::MulFOp>(tanh) : nullptr;
  APFloat number(0.0);
  if (!factor || !matchPattern(factor, m_ConstantFloat(&number)))
    return;
  double cap = number.convertToDouble();
  if (cap < 0 || !isNormal(cap) || !isNormal(constant * cap))
    return;
  constant *= cap;
  op.getSoftcapMutable().assign(buildNumber(cap));
  dropStep();
  dropStep();
}

void ClauseFinder::takeBias() {
  Value addend = getPartner<arith::AddFOp>(score);
  if (!addend)
    return;
  if (auto extension = addend.getDefiningOp<arith::ExtFOp>())
    addend = extension.getIn();
  auto read = addend.getDefiningOp<ReadOp>();
  if (!read || !read.getBroadcast())
    return;
  op.getBiasMutable().assign(read.getTensor());
  dropStep();
}

void ClauseFinder::run() {
  eraseUnused(block);
  variable = buildNumber(1);
  takeScales();
  takeSoftcap();
  takeBias();
  op.getScaleMutable().assign(
      b.createOrFold<arith::MulFOp>(variable, buildNumber(constant)));
  eraseUnused(block);
  if (block.getTerminator()->getOperand(0) == score)
    block.erase();
}

Value fa::raising::buildAttention(ImplicitLocOpBuilder &b, const Tracer &tracer,
                                  const Expressions &all, Tables &tables,
                                  const Attention &found, StringRef &reason) {
  Arranger arranger(b, tracer, all, found);
  ScoreBuilder scores(b, tracer, all, tables, arranger, found);
  const Axes &batch = arranger.batch, &rows = arranger.rows,
             &keys = arranger.keys, &heads = arranger.heads;
  if (!isValidDepth(tracer.getSize(arranger.valueDepth)) ||
      tracer.getSize(tracer.getRoots(found.output)).factor == 0) {
    reason = "the depth of V is dynamic or too large, or the result is empty";
    return nullptr;
  }
  if (!scores.isPossible()) {
    reason =
        "the scores go through an op or a type that a score region cannot have";
    return nullptr;
  }

  Type input = getElementTypeOrSelf(found.query.value);
  if (input != getElementTypeOrSelf(found.key.value) ||
      input != getElementTypeOrSelf(found.value.value))
    input = b.getF32Type();
  Type output = getElementTypeOrSelf(found.output.value);
  Axes depth = tracer.flatten(found.depth);
  Shape dims = {batch, rows, heads, arranger.valueDepth};
  SmallVector<Value> operands = {
      arranger.arrange(found.query, {batch, rows, heads, depth}, input),
      arranger.arrange(found.key, {batch, keys, arranger.keyHeads, depth},
                       input),
      arranger.arrange(found.value,
                       {batch, keys, arranger.keyHeads, arranger.valueDepth},
                       input),
      tensor::EmptyOp::create(b, arranger.buildSizes(dims), output)};
  Value sinks = found.sinks
                    ? arranger.arrange(*found.sinks, {heads},
                                       getElementTypeOrSelf(found.sinks->value))
                    : nullptr;
  auto op = AttentionOp::create(b, operands[0], operands[1], operands[2],
                                operands[3]);
  if (sinks)
    op.getSinksMutable().assign(sinks);
  {
    OpBuilder::InsertionGuard guard(b);
    Value score = scores.build(op);
    Size rowCount = tracer.getSize(rows), keyCount = tracer.getSize(keys);
    Lengths lengths{scores.buildSize(rowCount), scores.buildSize(keyCount),
                    tracer.getSizes().includes(keyCount, rowCount)};
    YieldOp::create(b, recoverMask(b, scores.getScalars(), op, score, lengths));
  }
  ClauseFinder(op).run();

  Shape original = llvm::map_to_vector<4>(
      found.output.index, [&](const Axes &a) { return tracer.flatten(a); });
  return b.createOrFold<tensor::CastOp>(
      found.output.value.getType(),
      arranger.arrange({op.getResult(0), dims}, original, output));
}
