//===- Variables.cpp - What the scores depend on --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Variables.h"

#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Support/Int.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

/// Returns a use of the bias or of the slopes. Both are added to what the score
/// region takes, so the op's own derivative applies to them.
static VariableUse useOperand(IRBuilder &b, AttentionBackwardOp op,
                              bool isBias) {
  VariableUse use = {std::make_unique<Region>(op), {}, /*broadcast=*/isBias};
  IRMapping mapping;
  op.getDerivative().cloneInto(use.partial.get(), mapping);
  if (use.partial->empty()) {
    addBlock(b, *use.partial, b.getF32Type());
    fa::YieldOp::create(b, buildFloat(b, b.getF32Type(), 1));
  }
  Operation *yield = use.partial->front().getTerminator();
  ValueRange position = use.partial->getArguments().drop_front();
  b.setInsertionPoint(yield);
  if (isBias) {
    use.indices = buildBroadcastIndices(b, op.getBias(), position);
    return use;
  }
  use.indices = position.take_front(kHeadArgument + 1)
                    .take_back(op.getAlibiSlopes().getType().getRank());
  Value distance = arith::SIToFPOp::create(b, b.getF32Type(),
                                           Int(b, position[kKeyArgument]) -
                                               position[kQueryArgument]);
  Value slope = arith::NegFOp::create(b, math::AbsFOp::create(b, distance));
  yield->setOperand(0, arith::MulFOp::create(b, yield->getOperand(0), slope));
  return use;
}

static FailureOr<VariableUse> useCapture(AttentionBackwardOp op,
                                         VariableOp mark) {
  VariableUse use = {std::make_unique<Region>(op), {}, mark.getBroadcast()};
  IRMapping mapping;
  op.getScore().cloneInto(use.partial.get(), mapping);
  for (Value index : mark.getIndices())
    use.indices.push_back(mapping.lookupOrDefault(index));
  if (failed(differentiate(use.partial->front(),
                           mapping.lookup(mark.getResult()))))
    return failure();
  return use;
}

LogicalResult fa::findVariables(AttentionBackwardOp op,
                                SmallVectorImpl<Variable> &variables) {
  IRBuilder b(op.getLoc(), op);
  for (const NamedOperand &gradient : op.getFurtherGradients()) {
    Variable &variable = variables.emplace_back(Variable{gradient});
    if (bool isBias = gradient.name == "bias_grad";
        isBias || gradient.name == "alibi_slopes_grad")
      variable.uses.push_back(useOperand(b, op, isBias));
  }
  auto captures =
      MutableArrayRef(variables).take_back(op.getCaptureGrads().size());
  for (VariableOp mark : op.getScore().getOps<VariableOp>()) {
    FailureOr<VariableUse> use = useCapture(op, mark);
    if (failed(use))
      return failure();
    captures[mark.getNumber()].uses.push_back(std::move(*use));
  }

  for (Variable &variable : variables)
    for (VariableUse &use : variable.uses)
      prependStandardScore(b, op, use.partial->front());
  return success();
}
