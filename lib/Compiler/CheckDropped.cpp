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
  return isa<DescriptionOpInterface, DispatchOp>(op);
}

static LogicalResult suggestPipeline(InFlightDiagnostic error) {
  error.attachNote() << "to compile attention inside a larger program, run "
                        "'fa-opt --fa-lower-to-target' and lower its result "
                        "with upstream passes";
  return error;
}

static SmallVector<NamedOperand> getNamedOperands(Operation *op) {
  auto dispatch = dyn_cast<DispatchOp>(op);
  if (!dispatch)
    return cast<DescriptionOpInterface>(op).getNamedOperands();
  auto entry = SymbolTable::lookupNearestSymbolFrom<EntryOp>(
      op, dispatch.getEntryAttr());
  SmallVector<NamedOperand> operands;
  for (auto [declared, value] :
       llvm::zip(entry.getOps<DeclareOp>(), dispatch.getArguments()))
    operands.push_back({declared.getName().str(), value, declared.getOutput()});
  return operands;
}

/// The caller of a bundle passes every tensor, so it would stand in for
/// whatever defines one. Only the contents of an output do not matter, unless
/// it is a cache.
static LogicalResult checkOperands(Operation *op) {
  for (const auto &[name, value, isOutput, isStrided, isStats] :
       getNamedOperands(op))
    if ((!isOutput || StringRef(name).ends_with("_cache")) &&
        isa<ShapedType>(value.getType()) && !isa<BlockArgument>(value))
      return suggestPipeline(op->emitError()
                             << name << " is the result of '"
                             << value.getDefiningOp()->getName()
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
    // These are kernels, or hold them, and so are part of the bundle.
    if (op->hasAttr(kTargetAttrName) || isa<KernelOp>(op))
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
