//===- Emulator.h - Runs GPU kernels on the host --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_EMULATOR_H
#define FA_EMULATOR_EMULATOR_H

#include "fa/Runtime/Driver.h"

#include <cstdint>
#include <memory>
#include <string_view>

namespace fa_mlir::emulator {

struct Options {
  /// Chooses the order of threads and the moments at which asynchronous work
  /// lands. A launch is repeatable under one seed.
  uint64_t seed = 0;
  /// What the driver gives as its number of processors.
  unsigned processors = 3;
  /// A block is taken to be stuck once its threads have run this many loop
  /// iterations and emulated instructions between them.
  uint64_t stepLimit = uint64_t(1) << 30;
  /// The most blocks that a cluster may have, up to the target's own limit.
  unsigned clusterSize = 16;
};

/// Creates a driver that emulates `target`, such as "sm_90a". It loads a
/// module's `LLVMBitcode` form, and its global memory is the host's. A launch
/// returns when the kernel has ended, or with the first rule that it broke.
runtime::Result<std::unique_ptr<runtime::Driver>>
createDriver(std::string_view target, const Options &options = {});

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_EMULATOR_H
