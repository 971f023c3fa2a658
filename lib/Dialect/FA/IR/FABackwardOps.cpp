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

void AttentionBackwardOp::build(OpBuilder &b, OperationState &state,
                                AttentionOp forward, ValueRange grads,
                                ValueRange inits) {
  assert(forward->getNumResults() == 2 && "expected O and the LSE as tensors");
  assert(inits.size() == 3 && "expected inits for dQ, dK and dV");
  build(b, state, forward.getQuery(), forward.getKey(), forward.getValue(),
        forward->getResult(0), forward->getResult(1), grads.front(),
        grads.size() > 1 ? grads.back() : Value(), inits[0], inits[1], inits[2],
        forward.getScale(), forward.getQOffsets(), forward.getKvOffsets(),
        forward.getQLengths(), forward.getKvLengths(), forward.getKvStarts(),
        forward.getPageTable(), forward.getSoftcap(), forward.getBias(),
        forward.getAlibiSlopes(), forward.getSinks(), forward.getQScale(),
        forward.getKScale(), forward.getVScale(), forward.getDocuments(),
        forward.getDenseMask(), forward.getLengthsBeforeAppendAttr(),
        forward.getNamedMaskAttr(), forward.getAlignmentAttr());
  IRMapping mapping;
  for (auto [from, to] : llvm::zip(forward->getRegions(), state.regions))
    from.cloneInto(to.get(), mapping);
}

LogicalResult
AttentionBackwardOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  addResults(types, {adaptor.getQueryGrad(), adaptor.getKeyGrad(),
                     adaptor.getValueGrad()});
  return success();
}

/// Returns each gradient that `op` has, and what it is the gradient of.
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
  return nameOperands(*this, tensors);
}

SmallVector<SizeRule> AttentionBackwardOp::getSizeRules() {
  SmallVector<SizeRule> rules = getAttentionSizeRules(*this);
  for (const auto &[gradient, tensor] : getGradients(*this))
    addSameShape(rules, gradient, tensor);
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

LogicalResult AttentionBackwardOp::verify() {
  if (failed(verifyIsDifferentiable(*this)))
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
