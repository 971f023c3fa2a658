//===- Arithmetic.cpp - Arithmetic that SPIR-V lacks ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Spirv.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::fa;

/// Returns whether `op` takes or makes an `i1` as a number, which a boolean of
/// SPIR-V is not.
static bool countsInBooleans(Operation *op) {
  auto isBoolean = [](Type type) { return type.isInteger(1); };
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return isBoolean(comparison.getLhs().getType()) &&
           comparison.getPredicate() > arith::CmpIPredicate::ne;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         !isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp,
              arith::CmpFOp, arith::ConstantOp, arith::ExtSIOp, arith::ExtUIOp,
              arith::TruncIOp, arith::UIToFPOp>(op) &&
         (llvm::any_of(op->getOperandTypes(), isBoolean) ||
          llvm::any_of(op->getResultTypes(), isBoolean));
}

/// Extending the sign keeps the unsigned order too.
static void widenBooleans(Operation *op) {
  if (!countsInBooleans(op))
    return;
  IRBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getType().isInteger(1))
      operand.set(Int(b, operand.get()).resize(32));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    if (isa<arith::CmpIOp>(op) || !result.getType().isInteger(1))
      continue;
    result.setType(b.getI32Type());
    Value bit = Int(b, result).resize(1);
    result.replaceAllUsesExcept(bit, bit.getDefiningOp());
  }
}

/// Upstream's conversion takes the least integer for a positive one.
static void expandRemainder(arith::RemSIOp op) {
  IRBuilder b(op.getLoc(), op);
  Int quotient(b, arith::DivSIOp::create(b, op.getLhs(), op.getRhs()));
  Value rest = Int(b, op.getLhs()) - quotient * op.getRhs();
  op.replaceAllUsesWith(rest);
  op.erase();
}

/// NVIDIA's driver makes a negation of any of these that it can, and then
/// leaves that of the least `i8` or `i16` positive. It does wrap a sum, so each
/// gets a zero added that the driver cannot know: no grid has a third axis.
static void wrapNarrowNegation(Operation *op) {
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivSIOp,
           math::AbsIOp>(op))
    return;
  Value result = op->getResult(0);
  if (!result.getType().isInteger(8) && !result.getType().isInteger(16))
    return;
  IRBuilder b(op->getLoc(), op);
  Value block = spirv::getBuiltinVariableValue(op, spirv::BuiltIn::WorkgroupId,
                                               b.getI32Type(), b);
  Int zero = Int(b, spirv::CompositeExtractOp::create(b, block, 2))
                 .resize(result.getType().getIntOrFloatBitWidth());
  Value sum = Int(b, b.clone(*op)->getResult(0)) + zero;
  result.replaceAllUsesWith(sum);
  op->erase();
}

/// Returns whether `value` is an `i32` with its sign extended, or comes from
/// one through minima and maxima.
static bool mayBeExtended(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isa_and_present<arith::MinSIOp, arith::MaxSIOp>(op))
      sources.insert_range(op->getOperands());
    else if (isa_and_present<arith::ExtSIOp>(op) &&
             op->getOperand(0).getType().isInteger(32))
      return true;
  }
  return false;
}

/// lavapipe 22.3 gets the order of such an `i64` and a constant wrong. With
/// their sign bits flipped, they have that order as unsigned numbers.
static void compareAsUnsigned(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  constexpr std::pair<arith::CmpIPredicate, arith::CmpIPredicate> kUnsigned[] =
      {{slt, ult}, {sle, ule}, {sgt, ugt}, {sge, uge}};
  if (!op.getLhs().getType().isInteger(64) || !mayBeExtended(op.getLhs()) ||
      !matchPattern(op.getRhs(), m_Constant()))
    return;
  IRBuilder b(op.getLoc(), op);
  for (auto [from, to] : kUnsigned) {
    if (op.getPredicate() != from)
      continue;
    op.setPredicate(to);
    for (OpOperand &operand : op->getOpOperands())
      operand.set(Int(b, operand.get()) ^ llvm::minIntN(64));
  }
}

/// Once their conversions are shifts, values of bf16 and FP8 are only moved,
/// which integers can be too.
static void makeIntegers(spirv::FuncOp function) {
  Builder b(function);
  auto retype = [&](Value value) {
    if (Type type = value.getType(); type.isBF16() || isFp8(type))
      value.setType(b.getIntegerType(type.getIntOrFloatBitWidth()));
  };
  function.walk(
      [&](Block *block) { llvm::for_each(block->getArguments(), retype); });
  function.walk([&](Operation *op) {
    if (!isa<spirv::CompositeExtractOp>(op))
      llvm::for_each(op->getResults(), retype);
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (auto number =
            constant ? dyn_cast<FloatAttr>(constant.getValue()) : nullptr;
        number && number.getType() != constant.getType())
      constant.setValueAttr(b.getIntegerAttr(
          constant.getType(), number.getValue().bitcastToAPInt()));
  });
}

void vulkan::expandArithmetic(spirv::FuncOp function) {
  function.walk(widenBooleans);
  function.walk(expandRemainder);
  RewritePatternSet patterns(function.getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateExpandBFloat16Patterns(patterns);
  walkAndApplyPatterns(function, std::move(patterns));
  function.walk(wrapNarrowNegation);
  function.walk(compareAsUnsigned);
  makeIntegers(function);
}
