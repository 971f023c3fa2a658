//===- RegisterFence.cpp - Finds writes that wgmma.fence misses -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RegisterFence.h"

#include "../DataFlow.h"

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/IR/InlineAsm.h"

using namespace llvm;

/// The assembly, or the name of the function, that an instruction calls.
static std::optional<StringRef> getCallText(const Instruction &instruction) {
  auto *call = dyn_cast<CallInst>(&instruction);
  if (!call)
    return std::nullopt;
  if (auto *assembly = dyn_cast<InlineAsm>(call->getCalledOperand()))
    return assembly->getAsmString();
  return call->getCalledOperand()->getName();
}

const Instruction *fa_mlir::emulator::nvidia::findUnfencedWrite(
    const Instruction &mma, ArrayRef<const Value *> registers) {
  const Instruction *fence = &mma;
  while (fence && !getCallText(*fence).value_or("").contains("wgmma.fence"))
    fence = fence->getPrevNode();

  SmallVector<const Value *> worklist(registers);
  SmallPtrSet<const Value *, 32> visited;
  while (!worklist.empty()) {
    auto *writer = dyn_cast<Instruction>(worklist.pop_back_val());
    if (!writer || writer->getParent() != mma.getParent() ||
        isa<PHINode>(writer) || (fence && !fence->comesBefore(writer)) ||
        writer->getType()->isIntOrIntVectorTy(1) ||
        !visited.insert(writer).second)
      continue;
    std::optional<StringRef> text = getCallText(*writer);
    if (text && text->contains("wgmma."))
      continue;
    if (!isMove(*writer) && !(text && text->trim().empty()))
      return writer;
    append_range(worklist, writer->operand_values());
  }
  return nullptr;
}
