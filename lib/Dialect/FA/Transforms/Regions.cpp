//===- Regions.cpp - Masks and score functions ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Regions.h"

#include "fa/Analysis/Intervals.h"
#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fa {
#define GEN_PASS_DEF_EXPANDMASKSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// Checking
//===----------------------------------------------------------------------===//

bool fa::isSupportedInRegion(Operation *op) {
  if (isa_and_present<arith::ArithDialect>(op->getDialect()))
    return !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
               op) &&
           op->getNumResults() == 1;
  return isa<ReadOp, IndexOp, VariableOp, fa::YieldOp, math::AbsFOp,
             math::AbsIOp, math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op,
             math::TanhOp, math::SqrtOp, math::RsqrtOp, math::FloorOp,
             math::CeilOp, math::SinOp, math::CosOp, math::ErfOp, math::FmaOp>(
      op);
}

static bool isSupported(Type type) {
  return type.isF32() || (type.isSignlessInteger() &&
                          llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                                             type.getIntOrFloatBitWidth()));
}

LogicalResult fa::checkRegionOp(Operation *op, StringRef role) {
  if (!isSupportedInRegion(op))
    return op->emitOpError("cannot be in a ")
           << role
           << "; use 'fa.read', 'fa.index', 'arith' ops other than remf, and "
              "from 'math' abs, exp, exp2, log, log2, tanh, erf, sin, cos, "
              "sqrt, rsqrt, floor, ceil and fma";
  for (Type type : op->getResultTypes())
    if (!isSupported(type) && !isa<ReadOp>(op))
      return op->emitOpError("makes ")
             << type << ", but a " << role
             << " computes in f32, i1, i8, i16, i32 and i64";
  for (Type type : op->getOperandTypes())
    if (!isSupported(type) && !isa<ReadOp>(op) &&
        !(isa<arith::ExtFOp>(op) && isa<BFloat16Type, Float16Type>(type)))
      return op->emitOpError("takes ")
             << type << ", but a " << role
             << " computes in f32, i1, i8, i16, i32 and i64";
  return success();
}

static LogicalResult checkCapture(OpOperand &use, AttentionOpInterface op) {
  Operation *user = use.getOwner();
  Type type = use.get().getType();
  if (isConstantScalar(use.get())) {
    use.set(OpBuilder(user).clone(*use.get().getDefiningOp())->getResult(0));
    return success();
  }
  if (llvm::is_contained(cast<DestinationStyleOpInterface>(*op).getDpsInits(),
                         use.get()))
    return user->emitOpError("reads an output of its '")
           << op->getName() << "'";
  if (type.isF32() || type.isInteger(32) || isa<TensorType>(type))
    return success();
  return user->emitOpError("uses a value of type ")
         << type << " from outside; pass a tensor, an i32 or an f32";
}

void fa::guardDivisor(Operation *op) {
  if (!isDivision(op) || isPositive(op->getOperand(1)))
    return;
  IRBuilder b(op->getLoc(), op);
  Int dividend(b, op->getOperand(0)), divisor(b, op->getOperand(1));
  Int one = divisor.like(1), guarded = (divisor == 0).select(one, divisor);
  if (!isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op)) {
    Int negates = divisor == -1;
    guarded = (negates & (dividend == llvm::minIntN(dividend.getBits())))
                  .select(one, guarded);
  }
  op->setOperand(1, guarded);
}

/// Kernels evaluate a region at positions that do not exist too, where no
/// promise about its integers can be kept.
static void dropPromises(Operation *op) {
  if (auto wraps = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(wraps.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    op->getContext(), arith::IntegerOverflowFlags::none));
  TypeSwitch<Operation *>(op)
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [](auto inexact) { inexact.setIsExact(false); });
}

LogicalResult fa::checkRegion(Region &region, StringRef role) {
  Operation *op = region.getParentOp();
  auto attention = dyn_cast<AttentionOpInterface>(op);
  if (int64_t count = std::distance(region.op_begin(), region.op_end());
      count > kMaxRegionOps)
    return op->emitOpError("has a ")
           << role << " of " << count << " ops, but the limit is "
           << kMaxRegionOps;
  for (Operation &inner : region.getOps()) {
    if (failed(checkRegionOp(&inner, role)))
      return failure();
    for (OpOperand &use : inner.getOpOperands())
      if (attention && use.get().getParentRegion() != &region &&
          failed(checkCapture(use, attention)))
        return failure();
    guardDivisor(&inner);
    dropPromises(&inner);
  }
  return success();
}

LogicalResult fa::checkRegions(AttentionOpInterface op) {
  if (op.getNamedMaskAttr())
    return op.emitOpError("has a named mask; run -fa-expand-masks first");
  if (failed(checkRegion(op.getMask(), "mask")) ||
      failed(checkRegion(op.getScore(), "score function")))
    return failure();
  auto backward = dyn_cast<AttentionBackwardOp>(*op);
  if (!backward || op.getScore().empty())
    return success();
  if (backward.getDerivative().empty())
    return op.emitOpError("has a score function without its derivative; run "
                          "-fa-differentiate-scores first");
  return checkRegion(backward.getDerivative(), "derivative");
}

//===----------------------------------------------------------------------===//
// Expanding
//===----------------------------------------------------------------------===//

Block *fa::addBlock(IRBuilder &b, Region &region, TypeRange leading) {
  SmallVector<Type> types(leading);
  types.append(kKeyArgument + 1, b.getI32Type());
  return b.createBlock(&region, {}, types,
                       SmallVector<Location>(types.size(), b.getLoc()));
}

/// Returns the score, and what its softcap takes the `tanh` of, or null.
static std::pair<Value, Value> buildStandardScore(IRBuilder &b,
                                                  AttentionOpInterface op,
                                                  Value score,
                                                  ValueRange position) {
  constexpr auto kFuse = arith::FastMathFlags::contract;
  Type f32 = b.getF32Type();
  Value ratio;
  if (Value cap = op.getSoftcap()) {
    // A score divided by a larger cap could be subnormal, and so flushed.
    cap = arith::MinimumFOp::create(b, cap, buildFloat(b, f32, 0x1p100));
    Value inverse = arith::DivFOp::create(b, buildFloat(b, f32, 1), cap);
    ratio = arith::MulFOp::create(b, score, inverse);
    score = arith::MulFOp::create(b, math::TanhOp::create(b, ratio), cap);
  }
  if (op.getBias()) {
    Value bias = buildBroadcastRead(b, op.getBias(), position);
    score = arith::AddFOp::create(b, score, convertFloat(b, bias, f32), kFuse);
  }
  if (auto slopes = op.getAlibiSlopes()) {
    Value slope = ReadOp::create(b, f32, slopes,
                                 position.take_front(kHeadArgument + 1)
                                     .take_back(slopes.getType().getRank()),
                                 /*broadcast=*/false);
    Value distance = arith::SIToFPOp::create(
        b, f32, Int(b, position[kKeyArgument]) - position[kQueryArgument]);
    score = math::FmaOp::create(b, arith::NegFOp::create(b, slope),
                                math::AbsFOp::create(b, distance), score);
  }
  return {score, ratio};
}

Value fa::prependStandardScore(IRBuilder &b, AttentionOpInterface op,
                               Block &body) {
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : body.getArgument(0).getUses())
    uses.push_back(&use);
  b.setInsertionPointToStart(&body);
  auto [score, ratio] = buildStandardScore(b, op, body.getArgument(0),
                                           body.getArguments().drop_front());
  for (OpOperand *use : uses)
    use->set(score);
  return ratio;
}

Value fa::buildTanhSlope(IRBuilder &b, Value x) {
  auto number = [&](double value) { return buildFloat(b, x.getType(), value); };
  Value size = math::AbsFOp::create(b, x);
  Value decay =
      math::ExpOp::create(b, arith::MulFOp::create(b, size, number(-2)));
  Value share = arith::DivFOp::create(
      b, number(1), arith::AddFOp::create(b, decay, number(1)));
  return arith::MulFOp::create(b, arith::MulFOp::create(b, decay, number(4)),
                               arith::MulFOp::create(b, share, share));
}

/// By the chain rule. Of the standard score, only the softcap has a slope other
/// than 1.
static void expandDerivative(IRBuilder &b, AttentionBackwardOp op) {
  Region &region = op.getDerivative();
  if (region.empty()) {
    if (!op.getSoftcap())
      return;
    addBlock(b, region, b.getF32Type());
    fa::YieldOp::create(b, buildFloat(b, b.getF32Type(), 1));
  }
  Value ratio = prependStandardScore(b, op, region.front());
  if (!ratio)
    return;
  Operation *yield = region.front().getTerminator();
  b.setInsertionPoint(yield);
  Value slope = buildTanhSlope(b, ratio);
  yield->setOperand(0, arith::MulFOp::create(b, yield->getOperand(0), slope));
}

void fa::expandScores(AttentionOpInterface op) {
  if (!op.getSoftcap() && !op.getBias() && !op.getAlibiSlopes())
    return;
  IRBuilder b(op.getLoc(), op);
  if (op.getScore().empty()) {
    Block *identity = addBlock(b, op.getScore(), b.getF32Type());
    fa::YieldOp::create(b, identity->getArgument(0));
  }
  prependStandardScore(b, op, op.getScore().front());
  if (auto backward = dyn_cast<AttentionBackwardOp>(*op))
    expandDerivative(b, backward);
}

bool fa::isOnlyCapped(AttentionOpInterface op) {
  if (!op.getSoftcap())
    return false;
  // Whatever else there is comes after the cap, and takes its result.
  Block &body = op.getScore().front();
  return matchPattern(
      body.back().getOperand(0),
      m_Op<arith::MulFOp>(
          m_Op<math::TanhOp>(m_Op<arith::MulFOp>(
              matchers::m_Val(body.getArgument(0)), matchers::m_Any())),
          matchers::m_Any()));
}

void fa::expandMask(AttentionOpInterface op) {
  MaskAttrInterface mask = op.getNamedMaskAttr();
  if (!mask)
    return;
  op.removeNamedMaskAttr();
  IRBuilder b(op.getLoc(), op);
  if (op.getMask().empty()) {
    Block *body = addBlock(b, op.getMask(), {});
    fa::YieldOp::create(b, mask.buildCondition(b, *body));
    return;
  }
  Block &body = op.getMask().front();
  Operation *yield = body.getTerminator();
  b.setInsertionPoint(yield);
  yield->setOperand(0, Int(b, mask.buildCondition(b, body)) &
                           yield->getOperand(0));
}

namespace {
struct ExpandMasks : fa::impl::ExpandMasksPassBase<ExpandMasks> {
  void runOnOperation() override { getOperation()->walk(expandMask); }
};
} // namespace
