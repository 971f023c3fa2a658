//===- TensorCopy.h - Copies by the tensor memory accelerator -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_TENSORCOPY_H
#define FA_EMULATOR_NVIDIA_TENSORCOPY_H

#include "../Scheduler.h"
#include "CommitGroups.h"

#include <set>

namespace fa_mlir::emulator::nvidia {

/// One thread's copies from shared to global memory.
struct StoreQueue {
  /// Fails if the thread has not waited for all of them: its block might end,
  /// and lose its shared memory, while they read it.
  void checkDrained(const Thread &thread) const;

  Agent agent;
  uint32_t issued = 0;
  const Site *lastStore = nullptr;
  CommitGroups groups;
  /// The numbers of those that have not landed; they land in any order.
  std::set<uint32_t> inFlight;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_TENSORCOPY_H
