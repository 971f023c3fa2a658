//===- Instrument.h - Puts hooks into a function --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_INSTRUMENT_H
#define FA_EMULATOR_INSTRUMENT_H

#include "Retarget.h"

namespace fa_mlir::emulator {

/// Replaces the target's instructions in `function` by hooks, and guards all
/// that could crash or hang the host.
llvm::Error instrument(llvm::Function &function, const Target &target,
                       KernelInfo &info);

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_INSTRUMENT_H
