//===- DataFlow.h - Instructions that only move bits ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_DATAFLOW_H
#define FA_EMULATOR_DATAFLOW_H

#include "llvm/IR/Instructions.h"

namespace fa_mlir::emulator {

/// Whether `instruction` only names or regroups registers, and so need not be
/// an instruction on the GPU at all.
inline bool isMove(const llvm::Instruction &instruction) {
  using namespace llvm;
  return isa<PHINode, SelectInst, BitCastInst, FreezeInst, ExtractValueInst,
             InsertValueInst, ExtractElementInst, InsertElementInst,
             ShuffleVectorInst>(instruction);
}

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_DATAFLOW_H
