//===- Intrinsics.h - NVVM intrinsics as PTX ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_INTRINSICS_H
#define FA_EMULATOR_NVIDIA_INTRINSICS_H

#include <optional>
#include <string>

namespace llvm {
class CallInst;
} // namespace llvm

namespace fa_mlir::emulator::nvidia {

/// The PTX that a call of an intrinsic stands for, if it is known. As in inline
/// assembly, `$i` counts the results first and then the arguments.
std::optional<std::string> spellIntrinsic(const llvm::CallInst &call);

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_INTRINSICS_H
