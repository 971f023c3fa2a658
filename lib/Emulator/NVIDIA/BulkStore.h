//===- BulkStore.h - Bulk copies from shared to global memory -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_BULKSTORE_H
#define FA_EMULATOR_NVIDIA_BULKSTORE_H

#include "../Access.h"
#include "../Scheduler.h"
#include "CommitGroups.h"

#include <set>

namespace fa_mlir::emulator::nvidia {

/// One thread's copies from shared to global memory, and their bulk groups.
class StoreQueue {
public:
  /// The two sides of a copy, which end at different waits.
  struct Accesses {
    Access shared, global;
  };

  explicit StoreQueue(Thread &thread);
  static StoreQueue &of(Thread &thread);

  /// What to record for the next copy, which does `kind` to global memory.
  Accesses describeNext(Access::Kind kind) const;
  /// Starts that copy. `move` runs when it lands.
  void issue(std::function<void()> move);
  void commit();
  /// Waits for all but the latest `pending` groups.
  void wait(uint64_t pending, bool onlyReads);

  /// Fails if the thread has not waited for all of them: its block might end,
  /// and lose its shared memory, while they read it.
  void checkDrained() const;

private:
  Thread &thread;
  /// Their times count the copies that have read, and that have written.
  Agent reader, writer;
  uint32_t issued = 0;
  const Site *lastStore = nullptr;
  CommitGroups groups;
  /// The same groups, which only a wait for their writes retires.
  CommitGroups writtenGroups;
  /// The numbers of those that have not landed; they land in any order.
  std::set<uint32_t> inFlight;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_BULKSTORE_H
