//===- RegisterFence.h - Finds writes that wgmma.fence misses -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_REGISTERFENCE_H
#define FA_EMULATOR_NVIDIA_REGISTERFENCE_H

#include "llvm/ADT/ArrayRef.h"

namespace llvm {
class Instruction;
class Value;
} // namespace llvm

namespace fa_mlir::emulator::nvidia {

/// Finds an ordinary instruction that computes one of the `registers` of `mma`
/// in the same basic block, with no `wgmma.fence` between the two. That is
/// undefined (PTX ISA 9.7.15.7.1), but leaves no trace at run time.
const llvm::Instruction *
findUnfencedWrite(const llvm::Instruction &mma,
                  llvm::ArrayRef<const llvm::Value *> registers);

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_REGISTERFENCE_H
