//===- Atomics.h - LLVM's atomics on global memory ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_AMD_ATOMICS_H
#define FA_EMULATOR_AMD_ATOMICS_H

#include "../Target.h"

namespace fa_mlir::emulator::amd {

/// Returns null unless `atomic` loads, stores or adds to a flag: an `i32`, with
/// a scope that covers all blocks.
std::unique_ptr<Operation> decodeAtomic(const llvm::Instruction &atomic,
                                        llvm::StringRef location);

/// How any other atomic writes.
Access::Kind getAtomicKind(const llvm::Instruction &atomic);

} // namespace fa_mlir::emulator::amd

#endif // FA_EMULATOR_AMD_ATOMICS_H
