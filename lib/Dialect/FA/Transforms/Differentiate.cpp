//===- Differentiate.cpp - The derivative of a score function -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Derivatives are carried forward, beside the values. Backwards, the branch
// that a select leaves out would get the adjoint 0, and make NaN of it wherever
// its own derivative is infinite.

#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Passes.h"
#include "fa/Support/Int.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

namespace mlir::fa {
#define GEN_PASS_DEF_DIFFERENTIATESCORESPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::arith;
using std::numbers::ln2;

namespace {
/// Builds the derivative of each value of a function by one of them.
/// A null value stands for a derivative of 0.
class Differentiator {
public:
  Differentiator(IRBuilder &b, Value variable) : b(b) {
    slopes[variable] = number(1);
  }

  Value getSlope(Value value) const { return orZero(of(value)); }

  LogicalResult visit(Operation *op) {
    if (llvm::none_of(op->getOperands(), [&](Value x) { return !!of(x); }))
      return success();
    if (failed(checkRegionOp(op, "score function")))
      return failure();
    if (isa<BitcastOp>(op))
      return op->emitOpError("takes the bits of a score, which have no "
                             "derivative; write the op's 'derivative' region");
    b.setLoc(op->getLoc());
    slopes[op->getResult(0)] = derive(op);
    return success();
  }

private:
  Value of(Value value) const { return slopes.lookup(value); }
  Value number(double value) const {
    return buildFloat(b, b.getF32Type(), value);
  }
  Value orZero(Value slope) const { return slope ? slope : number(0); }

  Value add(Value lhs, Value rhs) const {
    return lhs && rhs ? AddFOp::create(b, lhs, rhs) : lhs ? lhs : rhs;
  }
  Value negate(Value x) const { return x ? NegFOp::create(b, x) : Value(); }
  Value multiply(Value lhs, Value rhs) const {
    return lhs && rhs ? b.createOrFold<MulFOp>(lhs, rhs) : Value();
  }
  Value invert(Value x) const { return DivFOp::create(b, number(1), x); }
  Value choose(Value condition, Value ifTrue, Value ifFalse) const {
    Value first = orZero(ifTrue);
    return SelectOp::create(b, condition, first, orZero(ifFalse));
  }

  Value derive(Operation *op) const {
    Value x = op->getOperand(0), y = op->getOperands().back(),
          result = op->getResult(0);
    return TypeSwitch<Operation *, Value>(op)
        .Case([&](VariableOp) { return of(x); })
        .Case([&](AddFOp) { return add(of(x), of(y)); })
        .Case([&](SubFOp) { return add(of(x), negate(of(y))); })
        .Case([&](NegFOp) { return negate(of(x)); })
        .Case([&](MulFOp) { return deriveProduct(x, y); })
        .Case([&](math::FmaOp) {
          return add(deriveProduct(x, op->getOperand(1)), of(y));
        })
        .Case([&](DivFOp) -> Value {
          return DivFOp::create(b, add(of(x), negate(multiply(result, of(y)))),
                                y);
        })
        .Case([&](SelectOp select) {
          return choose(x, of(select.getTrueValue()), of(y));
        })
        .Case<MaximumFOp, MaxNumFOp, MinimumFOp, MinNumFOp>(
            [&](auto) { return deriveExtreme(x, y, result); })
        .Case<CmpFOp, FPToSIOp, FPToUIOp, math::FloorOp, math::CeilOp>(
            [](auto) { return Value(); })
        .Default([&](auto) { return deriveFunction(op, x, result); });
  }

  Value deriveProduct(Value x, Value y) const {
    Value first = multiply(of(x), y);
    return add(first, multiply(x, of(y)));
  }

  Value deriveExtreme(Value x, Value y, Value result) const {
    Value shared = multiply(add(of(x), of(y)), number(0.5));
    Value single =
        choose(CmpFOp::create(b, CmpFPredicate::OEQ, x, result), of(x), of(y));
    return choose(CmpFOp::create(b, CmpFPredicate::OEQ, x, y), shared, single);
  }

  /// Returns the derivative of a function `y` of one operand `x`.
  Value deriveFunction(Operation *op, Value x, Value y) const {
    Value slope =
        TypeSwitch<Operation *, Value>(op)
            .Case([&](math::AbsFOp) {
              Value isBelow = compare(b, CmpFPredicate::OLT, x, 0);
              Value rest = choose(isBelow, number(-1), {});
              Value isAbove = compare(b, CmpFPredicate::OGT, x, 0);
              return choose(isAbove, number(1), rest);
            })
            .Case([&](math::ExpOp) { return y; })
            .Case([&](math::Exp2Op) { return multiply(y, number(ln2)); })
            .Case([&](math::LogOp) { return invert(x); })
            .Case(
                [&](math::Log2Op) { return invert(multiply(x, number(ln2))); })
            .Case([&](math::SqrtOp) { return invert(add(y, y)); })
            .Case([&](math::RsqrtOp) {
              return multiply(multiply(multiply(y, number(-0.5)), y), y);
            })
            .Case([&](math::TanhOp) { return buildTanhSlope(b, x); })
            .Case(
                [&](math::SinOp) -> Value { return math::CosOp::create(b, x); })
            .Case(
                [&](math::CosOp) { return negate(math::SinOp::create(b, x)); })
            .Case([&](math::ErfOp) {
              Value bell = math::ExpOp::create(b, negate(multiply(x, x)));
              return multiply(bell, number(2 * std::numbers::inv_sqrtpi));
            })
            .DefaultUnreachable("a function that regions allow has no rule");
    Value chained = multiply(slope, of(x));
    if (!isa<math::LogOp, math::Log2Op, math::SqrtOp, math::RsqrtOp>(op))
      return chained;
    // Where a clamp holds `x` at a pole, the result does not move either.
    return zeroWhere(b, of(x), 0, chained);
  }

  IRBuilder &b;
  DenseMap<Value, Value> slopes;
};
} // namespace

LogicalResult fa::differentiate(Block &body, Value variable) {
  auto steps =
      llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  Operation *yield = body.getTerminator();
  IRBuilder b(yield->getLoc(), yield);
  Differentiator differentiator(b, variable);
  for (Operation *step : steps)
    if (failed(differentiator.visit(step)))
      return failure();
  yield->setOperand(0, differentiator.getSlope(yield->getOperand(0)));
  return success();
}

static LogicalResult addDerivative(AttentionBackwardOp op) {
  if (op.getScore().empty() || !op.getDerivative().empty())
    return success();
  IRMapping mapping;
  op.getScore().cloneInto(&op.getDerivative(), mapping);
  Block &body = op.getDerivative().front();
  if (failed(differentiate(body, body.getArgument(0))))
    return failure();
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(body)))
    if (!isa<fa::YieldOp>(step) && step.use_empty())
      step.erase();
  return success();
}

namespace {
struct DifferentiateScores
    : fa::impl::DifferentiateScoresPassBase<DifferentiateScores> {
  void runOnOperation() override {
    WalkResult result = getOperation()->walk(
        [](AttentionBackwardOp op) { return WalkResult(addDerivative(op)); });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
