//===- BackEnds.cpp - Registering LLVM's back ends ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/BackEnds.h"

#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

using namespace llvm;

const Target *mlir::fa::registerBackEnd(StringRef triple,
                                        function_ref<void()> initialize) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  initialize();
  std::string error;
  return TargetRegistry::lookupTarget(Triple(triple), error);
}

void mlir::fa::registerHostBackEnd() {
  [[maybe_unused]] static const Target *const target =
      registerBackEnd(sys::getProcessTriple(), [] {
        InitializeNativeTarget();
        InitializeNativeTargetAsmPrinter();
      });
}
