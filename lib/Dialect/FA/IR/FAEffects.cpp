//===- FAEffects.cpp - What the ops do to memrefs -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"

using namespace mlir;
using namespace mlir::fa;

void fa::addCallResults(MLIRContext *context, bool isAsync, bool hasStatus,
                        SmallVectorImpl<Type> &types) {
  if (hasStatus)
    types.push_back(IntegerType::get(context, 32));
  if (isAsync)
    types.push_back(gpu::AsyncTokenType::get(context));
}

LogicalResult fa::verifyCall(Operation *op, bool isAsync, bool hasStatus,
                             ValueRange dependencies) {
  SmallVector<Type> expected;
  addCallResults(op->getContext(), isAsync, hasStatus, expected);
  if (expected.empty() && dependencies.empty())
    return success();
  WalkResult result = op->walk([](Operation *user) {
    return llvm::any_of(user->getOperandTypes(), llvm::IsaPred<TensorType>)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (result.wasInterrupted())
    return op->emitOpError("uses tensors, and so can have neither tokens nor a "
                           "status; bufferize it first");
  if (!llvm::equal(expected, op->getResultTypes()))
    return op->emitOpError("expected the results (") << expected << ")";
  return success();
}

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

/// Each memref of `op` is read, and those in `outputs` are written too.
static void addEffects(Effects &effects, Operation *op,
                       MutableArrayRef<OpOperand> outputs) {
  auto add = [&](MutableArrayRef<OpOperand> operands,
                 MemoryEffects::Effect *effect) {
    for (OpOperand &operand : operands)
      if (isa<MemRefType>(operand.get().getType()))
        effects.emplace_back(effect, &operand);
  };
  add(op->getOpOperands(), MemoryEffects::Read::get());
  add(outputs, MemoryEffects::Write::get());
}

static Speculation::Speculatability getSpeculatability(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>)
             ? Speculation::NotSpeculatable
             : Speculation::Speculatable;
}

void AttentionOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getDpsInitsMutable());
}

void AttentionBackwardOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getDpsInitsMutable());
}

void AppendOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getDpsInitsMutable());
}

Speculation::Speculatability AppendOp::getSpeculatability() {
  return ::getSpeculatability(*this);
}

void LseCombineOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getInitsMutable());
}

Speculation::Speculatability LseCombineOp::getSpeculatability() {
  return ::getSpeculatability(*this);
}

void LseCombineBackwardOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getInitsMutable());
}

Speculation::Speculatability LseCombineBackwardOp::getSpeculatability() {
  return ::getSpeculatability(*this);
}

void ReadOp::getEffects(Effects &effects) { addEffects(effects, *this, {}); }

Speculation::Speculatability ReadOp::getSpeculatability() {
  return ::getSpeculatability(*this);
}

/// Only the entry knows which arguments are outputs.
void DispatchOp::getEffects(Effects &effects) {
  addEffects(effects, *this, getOperation()->getOpOperands());
}
