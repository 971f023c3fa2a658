//===- Forward.cpp - The forward pass of a backward op --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forward.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;

fa_mlir::tuner::Forward::Forward(AttentionBackwardOp op)
    : module(ModuleOp::create(op.getLoc())) {
  op.getContext()->loadDialect<func::FuncDialect>();
  auto b = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), module->getBody());
  auto function = func::FuncOp::create(b, "forward", b.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  b.setInsertionPointToEnd(body);

  SetVector<Value> used(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  IRMapping mapping;
  for (Value value : used) {
    if (isConstantScalar(value))
      b.clone(*value.getDefiningOp(), mapping);
    else
      mapping.map(value, body->addArgument(value.getType(), value.getLoc()));
  }
  auto own = [&](Value value) { return mapping.lookupOrNull(value); };
  auto forward = AttentionOp::create(
      b, own(op.getQuery()), own(op.getKey()), own(op.getValue()),
      own(op.getOutput()), own(op.getLse()), own(op.getScale()),
      own(op.getQOffsets()), own(op.getKvOffsets()), own(op.getQLengths()),
      own(op.getKvLengths()), own(op.getKvStarts()), own(op.getPageTable()),
      own(op.getSoftcap()), own(op.getBias()), own(op.getAlibiSlopes()),
      own(op.getSinks()), own(op.getQScale()), own(op.getKScale()),
      own(op.getVScale()), own(op.getDocuments()), own(op.getDenseMask()),
      own(op.getDropout()), own(op.getSeed()), /*splits=*/nullptr,
      /*batch_invariant=*/nullptr, op.getLengthsBeforeAppendAttr(),
      op.getNamedMaskAttr(), op.getAlignmentAttr(), /*schedule=*/nullptr,
      /*async_dependencies=*/{}, /*async=*/nullptr, /*status=*/nullptr);
  op.getMask().cloneInto(&forward.getMask(), mapping);
  op.getScore().cloneInto(&forward.getScore(), mapping);
  forward.walk([](VariableOp variable) {
    variable.replaceAllUsesWith(variable.getValue());
    variable.erase();
  });
  func::ReturnOp::create(b, forward->getResults());
  function.setType(
      b.getFunctionType(body->getArgumentTypes(), forward->getResultTypes()));

  // Captures are numbered by their first uses, which may have been marks.
  for (const NamedOperand &operand : forward.getNamedOperands())
    for (const NamedOperand &source : op.getNamedOperands())
      if (operand.name.starts_with("capture")
              ? operand.value == own(source.value)
              : operand.name == source.name)
        sources.try_emplace(operand.name, source.name);
}
