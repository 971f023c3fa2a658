//===- Intrinsics.h - From LLVM's calls and fences to operations ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_AMD_INTRINSICS_H
#define FA_EMULATOR_AMD_INTRINSICS_H

#include "../Target.h"
#include "Chip.h"

namespace fa_mlir::emulator::amd {

/// Decodes a call of an `llvm.amdgcn` intrinsic or of inline assembly.
llvm::Expected<std::unique_ptr<Operation>>
decodeCall(const llvm::CallInst &call, llvm::StringRef location, Chip chip);

/// Returns null unless the fence completes accesses of the thread.
std::unique_ptr<Operation> decodeFence(const llvm::FenceInst &fence);

} // namespace fa_mlir::emulator::amd

#endif // FA_EMULATOR_AMD_INTRINSICS_H
