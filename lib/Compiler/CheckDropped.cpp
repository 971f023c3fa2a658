//===- CheckDropped.cpp - Refuse what a bundle would leave out ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::fa;

/// A module that is compiled from a lower level has the second of these.
static bool isAttention(Operation *op) {
  return isa<AttentionOp, DispatchOp>(op);
}

static LogicalResult suggestPipeline(InFlightDiagnostic error) {
  error.attachNote() << "to compile attention inside a larger program, run "
                        "'fa-opt --fa-lower-to-target' and lower its result "
                        "with upstream passes";
  return error;
}

/// The caller of a bundle passes every operand, so it would stand in for
/// whatever defines one. Only the contents of an output do not matter.
static LogicalResult checkOperands(Operation *op) {
  constexpr StringLiteral kInputs[] = {"q", "k", "v"};
  for (auto [name, input] : llvm::zip(kInputs, op->getOperands()))
    if (!isa<BlockArgument>(input))
      return suggestPipeline(op->emitError()
                             << name << " is the result of '"
                             << input.getDefiningOp()->getName()
                             << "', but a bundle takes it from its caller; "
                                "make it an argument of the function");
  return success();
}

static LogicalResult checkFunction(FunctionOpInterface function) {
  for (Operation &op : function.getFunctionBody().getOps())
    if (!isAttention(&op) && !isa<tensor::EmptyOp, tensor::DimOp>(op) &&
        !op.hasTrait<OpTrait::ConstantLike>() &&
        !op.hasTrait<OpTrait::ReturnLike>())
      return suggestPipeline(
          op.emitOpError("would be dropped: a bundle holds only the attention "
                         "ops of @")
          << function.getName());
  return success();
}

LogicalResult fa::checkNothingIsDropped(ModuleOp module) {
  Operation *checked = nullptr;
  WalkResult result = module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    // Those modules hold kernels, which are part of the bundle.
    if (op->hasAttr(kTargetAttrName))
      return WalkResult::skip();
    if (!isAttention(op))
      return WalkResult::advance();
    auto function = op->getParentOfType<FunctionOpInterface>();
    if (function && std::exchange(checked, function) != function &&
        failed(checkFunction(function)))
      return WalkResult::interrupt();
    return WalkResult(checkOperands(op));
  });
  return failure(result.wasInterrupted());
}
