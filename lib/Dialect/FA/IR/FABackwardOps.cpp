//===- FABackwardOps.cpp - The gradients of attention ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Descriptions.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// AttentionBackwardOp
//===----------------------------------------------------------------------===//

/// Puts an `fa.variable` between `captured` and each use of it in `score`.
static void markVariable(OpBuilder &b, Region &score, Value captured,
                         uint64_t number) {
  OpBuilder::InsertionGuard guard(b);
  auto mark = [&](Value value, ValueRange indices, bool broadcast) {
    auto variable = VariableOp::create(b, value.getLoc(), value, number,
                                       indices, broadcast);
    value.replaceUsesWithIf(variable, [&](OpOperand &use) {
      return use.getOwner() != variable &&
             use.getOwner()->getBlock() == &score.front();
    });
  };
  if (captured.getType().isF32()) {
    b.setInsertionPointToStart(&score.front());
    return mark(captured, {}, /*broadcast=*/false);
  }
  for (ReadOp read : score.getOps<ReadOp>()) {
    if (read.getTensor() != captured)
      continue;
    // A narrow float can only be widened.
    SmallVector<Operation *> sources = {read};
    if (!read.getType().isF32())
      sources.assign(read->user_begin(), read->user_end());
    for (Operation *source : sources) {
      b.setInsertionPointAfter(source);
      mark(source->getResult(0), read.getIndices(), read.getBroadcast());
    }
  }
}

void AttentionBackwardOp::build(OpBuilder &b, OperationState &state,
                                AttentionOp forward, ValueRange grads,
                                ValueRange inits,
                                const FurtherGradients &further) {
  assert(forward->getNumResults() == 2 && "expected O and the LSE as tensors");
  assert(inits.size() == 3 && "expected inits for dQ, dK and dV");
  build(b, state, forward.getQuery(), forward.getKey(), forward.getValue(),
        forward->getResult(0), forward->getResult(1), grads.front(),
        grads.size() > 1 ? grads.back() : Value(), inits[0], inits[1], inits[2],
        further.bias, further.alibiSlopes, further.sinks,
        llvm::to_vector(llvm::make_second_range(further.captures)),
        forward.getScale(), forward.getQOffsets(), forward.getKvOffsets(),
        forward.getQLengths(), forward.getKvLengths(), forward.getKvStarts(),
        forward.getPageTable(), forward.getSoftcap(), forward.getBias(),
        forward.getAlibiSlopes(), forward.getSinks(), forward.getQScale(),
        forward.getKScale(), forward.getVScale(), forward.getDocuments(),
        forward.getDenseMask(), forward.getDropout(), forward.getSeed(),
        forward.getLengthsBeforeAppendAttr(), forward.getNamedMaskAttr(),
        forward.getAlignmentAttr(), /*async_dependencies=*/{},
        /*async=*/nullptr, /*status=*/nullptr);
  IRMapping mapping;
  for (auto [from, to] : llvm::zip(forward->getRegions(), state.regions))
    from.cloneInto(to.get(), mapping);
  if (Region &score = *state.regions[1]; !score.empty())
    for (auto [number, capture] : llvm::enumerate(further.captures))
      markVariable(b, score, capture.first, number);
}

LogicalResult
AttentionBackwardOp::inferReturnTypes(MLIRContext *context,
                                      std::optional<Location>, Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  addResults(types, {adaptor.getQueryGrad(), adaptor.getKeyGrad(),
                     adaptor.getValueGrad(), adaptor.getBiasGrad(),
                     adaptor.getAlibiSlopesGrad(), adaptor.getSinksGrad()});
  addResults(types, adaptor.getCaptureGrads());
  addCallResults(context, adaptor.getAsync(), adaptor.getStatus(), types);
  return success();
}

SmallVector<NamedOperand> AttentionBackwardOp::getFurtherGradients() {
  SmallVector<NamedOperand> gradients;
  auto add = [&](const Twine &name, Value gradient) {
    if (gradient)
      gradients.push_back(
          {name.str(), gradient, /*isOutput=*/true, /*isStrided=*/true});
  };
  add("bias_grad", getBiasGrad());
  add("alibi_slopes_grad", getAlibiSlopesGrad());
  add("sinks_grad", getSinksGrad());
  for (auto [number, gradient] : llvm::enumerate(getCaptureGrads()))
    add("capture_grad" + Twine(number), gradient);
  return gradients;
}

/// Returns the further gradients that are of operands, each with its operand.
/// That is null if the op lacks it.
static SmallVector<std::pair<NamedOperand, NamedOperand>>
getOperandGradients(AttentionBackwardOp op) {
  SmallVector<std::pair<NamedOperand, NamedOperand>> pairs;
  for (const NamedOperand &gradient : op.getFurtherGradients())
    for (const NamedOperand &operand :
         {NamedOperand{"bias", op.getBias()},
          NamedOperand{"alibi_slopes", op.getAlibiSlopes()},
          NamedOperand{"sinks", op.getSinks()}})
      if (gradient.name == operand.name + "_grad")
        pairs.push_back({gradient, operand});
  return pairs;
}

/// Returns each gradient that has rows, and what it is the gradient of.
static SmallVector<std::pair<NamedOperand, NamedOperand>>
getGradients(AttentionBackwardOp op) {
  SmallVector<std::pair<NamedOperand, NamedOperand>> pairs;
  auto add = [&](const std::string &name, Value tensor, Value gradient,
                 bool isOutput) {
    if (gradient)
      pairs.push_back({{name + "_grad", gradient, isOutput}, {name, tensor}});
  };
  add("out", op.getOutput(), op.getOutputGrad(), /*isOutput=*/false);
  add("lse", op.getLse(), op.getLseGrad(), /*isOutput=*/false);
  pairs.back().second.isStats = op.getLseGrad() && op.hasStats();
  add("q", op.getQuery(), op.getQueryGrad(), /*isOutput=*/true);
  add("k", op.getKey(), op.getKeyGrad(), /*isOutput=*/true);
  add("v", op.getValue(), op.getValueGrad(), /*isOutput=*/true);
  return pairs;
}

SmallVector<NamedOperand> AttentionBackwardOp::getNamedOperands() {
  SmallVector<NamedOperand> tensors = {{"q", getQuery()},
                                       {"k", getKey()},
                                       {"v", getValue()},
                                       {"out", getOutput()},
                                       {"lse", getLse()}};
  llvm::append_range(tensors, llvm::make_first_range(getGradients(*this)));
  tensors.append(getFurtherGradients());
  return nameOperands(*this, tensors);
}

SmallVector<SizeRule> AttentionBackwardOp::getSizeRules() {
  SmallVector<SizeRule> rules = getAttentionSizeRules(*this);
  for (const auto &[gradient, tensor] : getGradients(*this))
    addSameShape(rules, gradient, tensor);
  for (const auto &[gradient, tensor] : getOperandGradients(*this))
    for (unsigned dim : llvm::seq<unsigned>(tensor.getType().getRank()))
      rules.push_back({"size", {gradient, dim}, {tensor, dim}});
  return rules;
}

static LogicalResult verifyIsDifferentiable(AttentionBackwardOp op) {
  if (op.getPageTable())
    return op.emitOpError("has no gradients of pages; gather the keys and "
                          "values into dense or ragged tensors");
  for (const NamedOperand &operand : op.getNamedOperands()) {
    if (isFp8(getElementTypeOrSelf(operand.value)))
      return op.emitOpError("has no gradients in FP8; widen ")
             << operand.name << " to bf16 or f16";
    if (StringRef tensor = operand.name; tensor.consume_back("_scale"))
      return op.emitOpError("takes no ")
             << operand.name << "; multiply " << tensor << " by it first";
  }
  return success();
}

static LogicalResult verifyFurtherGradients(AttentionBackwardOp op) {
  constexpr size_t kMaxCaptureGrads = 16;
  if (size_t count = op.getCaptureGrads().size(); count > kMaxCaptureGrads)
    return op.emitOpError("has ")
           << count << " capture_grads, but the limit is " << kMaxCaptureGrads;
  for (const auto &[gradient, tensor] : getOperandGradients(op))
    if (!tensor.value ||
        tensor.getType().getRank() != gradient.getType().getRank())
      return op.emitOpError("has ")
             << gradient.name << ", so it needs " << tensor.name << " of rank "
             << gradient.getType().getRank();
  return success();
}

LogicalResult AttentionBackwardOp::verify() {
  if (failed(verifyIsDifferentiable(*this)) ||
      failed(verifyFurtherGradients(*this)))
    return failure();
  for (const auto &[gradient, tensor] : getGradients(*this)) {
    bool isKey = tensor.name == "k" || tensor.name == "v";
    if (failed(verifyTensor(*this, gradient,
                            isKey ? !!getKvOffsets() : !!getQOffsets())))
      return failure();
    Type type = gradient.getType().getElementType();
    if (isKey && type != getGradType())
      return emitOpError() << gradient.name << " holds " << type
                           << ", but q_grad holds " << getGradType();
    if (tensor.name == "out" && type != getInputType())
      return emitOpError("out_grad holds ")
             << type << ", but q holds " << getInputType();
  }
  if (getScore().empty() && !getDerivative().empty())
    return emitOpError("has a derivative, but no score function");
  return verifyAttention(*this);
}

void AttentionBackwardOp::getCanonicalizationPatterns(
    RewritePatternSet &patterns, MLIRContext *) {
  patterns.add(
      +[](AttentionBackwardOp op, PatternRewriter &rewriter) {
        return foldCasts(op, rewriter);
      },
      /*benefit=*/2);
}

LogicalResult VariableOp::verify() {
  auto op = cast<AttentionBackwardOp>((*this)->getParentOp());
  if ((*this)->getParentRegion() == &op.getMask())
    return emitOpError("cannot be in a mask, which has no gradient");
  if (getNumber() >= op.getCaptureGrads().size())
    return emitOpError("has the number ")
           << getNumber() << ", but there are " << op.getCaptureGrads().size()
           << " capture_grads";
  auto type = cast<ShapedType>(op.getCaptureGrads()[getNumber()].getType());
  if (type.getRank() != std::ssize(getIndices()))
    return emitOpError("expects ")
           << type.getRank() << " indices, but has " << getIndices().size();
  return success();
}

//===----------------------------------------------------------------------===//
// LseCombineBackwardOp
//===----------------------------------------------------------------------===//

LogicalResult
LseCombineBackwardOp::inferReturnTypes(MLIRContext *context,
                                       std::optional<Location>, Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  addResults(types, adaptor.getInits());
  addCallResults(context, adaptor.getAsync(), adaptor.getStatus(), types);
  return success();
}

SmallVector<NamedOperand> LseCombineBackwardOp::getNamedOperands() {
  SmallVector<NamedOperand> operands = nameParts(getParts(), getPartLses());
  operands.push_back({"out_grad", getOutputGrad()});
  if (getLseGrad())
    operands.push_back({"lse_grad", getLseGrad()});
  size_t count = getParts().size();
  for (const NamedOperand &gradient : nameParts(
           getInits().take_front(count), getInits().drop_front(count), "_grad"))
    operands.push_back({gradient.name, gradient.value, /*isOutput=*/true});
  return operands;
}

SmallVector<SizeRule> LseCombineBackwardOp::getSizeRules() {
  return getPartSizeRules(*this);
}

LogicalResult LseCombineBackwardOp::verify() {
  size_t count = getParts().size();
  if (count == 0 || count > kMaxParts || getPartLses().size() != count ||
      getInits().size() != 2 * count)
    return emitOpError("expects from 1 to ")
           << kMaxParts << " parts, each with an LSE and two outs";
  return success(succeeded(verifyOneForm(*this)) &&
                 succeeded(verifyParts(*this)));
}
