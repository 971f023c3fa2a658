//===- BackEnds.h - Registering LLVM's back ends --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SUPPORT_BACKENDS_H
#define FA_SUPPORT_BACKENDS_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

namespace llvm {
class Target;
} // namespace llvm

namespace mlir::fa {

/// Calls `initialize`, and returns the back end for `triple`. LLVM's registry
/// has no lock, so all back ends are to be registered through this.
const llvm::Target *registerBackEnd(llvm::StringRef triple,
                                    llvm::function_ref<void()> initialize);

/// Registers the back end of this process, once.
void registerHostBackEnd();

} // namespace mlir::fa

#endif // FA_SUPPORT_BACKENDS_H
