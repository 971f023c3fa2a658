//===- Scalars.cpp - Build scalar ops in their simplest form --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scalars.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

static bool isConstant(Value value) {
  return matchPattern(value, m_Constant());
}

Value Scalars::makeLike(Operation *model, ValueRange operands, Type type) {
  OperationState state(b.getLoc(), model->getName(), operands, type);
  if (Attribute predicate = model->getAttr("predicate"))
    state.addAttribute("predicate", predicate);
  return simplify(b.create(state));
}

Value Scalars::resize(Value integer, unsigned bits, bool isSigned) {
  Type type = b.getIntegerType(bits);
  if (integer.getType() == type)
    return integer;
  if (bits < integer.getType().getIntOrFloatBitWidth())
    return make<arith::TruncIOp>(type, integer);
  return isSigned ? make<arith::ExtSIOp>(type, integer)
                  : make<arith::ExtUIOp>(type, integer);
}

Value Scalars::bound(Value integer, int64_t most) {
  unsigned bits = integer.getType().getIntOrFloatBitWidth();
  ranges.insert_or_assign(integer, ConstantIntRanges::fromSigned(
                                       APInt(bits, 0), APInt(bits, most)));
  return integer;
}

ConstantIntRanges Scalars::getRange(Value integer) const {
  if (APInt number; matchPattern(integer, m_ConstantInt(&number)))
    return ConstantIntRanges::constant(number);
  auto found = ranges.find(integer);
  return found != ranges.end() ? found->second
                               : ConstantIntRanges::maxRange(
                                     integer.getType().getIntOrFloatBitWidth());
}

/// Writes a choice of conditions as logic, which a mask can be split along.
Value Scalars::simplifySelect(arith::SelectOp op) {
  if (!op.getType().isInteger(1))
    return nullptr;
  for (bool side : {true, false}) {
    APInt known;
    if (!matchPattern(op->getOperand(side ? 1 : 2), m_ConstantInt(&known)))
      continue;
    Value condition = op.getCondition(), other = op->getOperand(side ? 2 : 1);
    if (known.isOne() != side)
      condition = invert(condition);
    return known.isOne() ? make<arith::OrIOp>(condition, other)
                         : make<arith::AndIOp>(condition, other);
  }
  return nullptr;
}

/// Turns `f(select(c, 1, 0))` into `select(c, f(1), f(0))`, so that a condition
/// which went through numbers, as in `(1 - c) * -inf`, comes out again.
Value Scalars::distribute(Operation *op) {
  auto varying =
      llvm::filter_to_vector(op->getOperands(), std::not_fn(isConstant));
  if (varying.size() != 1 || isa<arith::SelectOp>(op))
    return nullptr;
  Value condition = varying[0];
  SmallVector<Value, 2> cases;
  if (auto select = condition.getDefiningOp<arith::SelectOp>()) {
    condition = select.getCondition();
    cases = {select.getTrueValue(), select.getFalseValue()};
  } else if (condition.getType().isInteger(1) && isa<CastOpInterface>(op)) {
    cases = {getInteger(1, 1), getInteger(0, 1)};
  }
  if (cases.empty() || !llvm::all_of(cases, isConstant))
    return nullptr;
  for (Value &value : cases) {
    SmallVector<Value> operands(op->getOperands());
    llvm::replace(operands, varying[0], value);
    value = makeLike(op, operands, op->getResult(0).getType());
  }
  return make<arith::SelectOp>(condition, cases[0], cases[1]);
}

/// Returns the `i32` that `wide` was made from, or null.
Value Scalars::getNarrow(Value wide) {
  APInt number;
  if (matchPattern(wide, m_ConstantInt(&number)) && number.isSignedIntN(32))
    return getInteger(number.getSExtValue(), 32);
  auto extension = wide.getDefiningOp<arith::ExtSIOp>();
  if (!extension || wide.getParentBlock() != b.getBlock())
    return nullptr;
  return resize(extension.getIn(), 32);
}

Value Scalars::narrow(Operation *op) {
  using namespace arith;
  if (!isa<AddIOp, SubIOp, MulIOp, DivSIOp, RemSIOp, FloorDivSIOp, CeilDivSIOp,
           MinSIOp, MaxSIOp, AndIOp, OrIOp, XOrIOp, SelectOp, CmpIOp, SIToFPOp,
           math::AbsIOp>(op))
    return nullptr;
  Value result = op->getResult(0);
  bool isWide = result.getType().isInteger(64);
  if (!op->getOperands().back().getType().isInteger(64) ||
      (isWide && !(getRange(result).smin().isSignedIntN(32) &&
                   getRange(result).smax().isSignedIntN(32))))
    return nullptr;
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : operands)
    if (operand.getType().isInteger(64) && !(operand = getNarrow(operand)))
      return nullptr;
  if (!isWide)
    return makeLike(op, operands, result.getType());
  return resize(makeLike(op, operands, b.getI32Type()), 64);
}

Value Scalars::simplify(Operation *op) {
  // A fold could reach past a capture, to a type that a region cannot take.
  SmallVector<Value> folded;
  if (llvm::all_of(op->getOperands(),
                   [&](Value operand) {
                     return operand.getParentBlock() == op->getBlock();
                   }) &&
      succeeded(b.tryFold(op, folded)) && !folded.empty())
    return folded[0];

  Value result = op->getResult(0);
  auto infers = dyn_cast<InferIntRangeInterface>(op);
  if (infers && result.getType().isInteger() &&
      llvm::all_of(op->getOperandTypes(), llvm::IsaPred<IntegerType>)) {
    auto known = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return IntegerValueRange(getRange(operand));
    });
    infers.inferResultRangesFromOptional(
        known, [&](Value, const IntegerValueRange &range) {
          ranges.insert_or_assign(result, range.getValue());
        });
    if (std::optional<APInt> number = getRange(result).getConstantValue())
      return arith::ConstantIntOp::create(b, result.getType(), *number);
  }
  // The sign of a score's zero changes nothing.
  if (isa<arith::AddFOp, arith::SubFOp>(op) &&
      matchPattern(op->getOperand(1), m_AnyZeroFloat()))
    return op->getOperand(0);
  if (auto select = dyn_cast<arith::SelectOp>(op))
    if (Value logic = simplifySelect(select))
      return logic;
  if (Value choice = distribute(op))
    return choice;
  Value narrowed = narrow(op);
  return narrowed ? narrowed : result;
}

void fa::raising::eraseUnused(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}
