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
#include <string>
#include <string_view>
#include <vector>

namespace fa_mlir::emulator {

/// What one access to shared memory in the IR has cost over one launch.
struct BankConflicts {
  std::string kernel;
  /// As errors name it, such as "load (instruction 12)".
  std::string site;
  /// The machine instruction whose rules were applied, such as "ds_read_b128".
  std::string instruction;
  /// How often a wave ran it.
  uint64_t executions = 0;
  /// The cycles that it took beyond those of an access with no conflict.
  uint64_t extraCycles = 0;
};

struct Options {
  /// Chooses the order of threads and the moments at which asynchronous work
  /// lands. A launch is repeatable under one seed.
  uint64_t seed = 0;
  /// What the driver gives as its number of processors. So many clusters are
  /// resident at once, if the kernel has strong accesses to global memory.
  unsigned processors = 3;
  /// A block is taken to be stuck once its threads have run this many loop
  /// iterations and emulated instructions between them.
  uint64_t stepLimit = uint64_t(1) << 30;
  /// The most blocks that a cluster may have, up to the target's own limit.
  /// A target without clusters ignores it.
  unsigned clusterSize = 16;
  /// If set, each launch that succeeds appends an entry for each access to
  /// shared memory that it ran, in the order of the IR. Only AMD targets count.
  std::vector<BankConflicts> *bankConflicts = nullptr;
  /// Lets a launch go on after a race in global memory, which a correct kernel
  /// has if its indices name one place twice.
  bool allowsGlobalRaces = false;
};

/// Creates a driver that emulates `target`, such as "sm_90a". It loads a
/// module's `LLVMBitcode` form, and its global memory is the host's. A launch
/// returns when the kernel has ended, or with the first rule that it broke.
runtime::Result<std::unique_ptr<runtime::Driver>>
createDriver(std::string_view target, const Options &options = {});

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_EMULATOR_H
