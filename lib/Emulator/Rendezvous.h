//===- Rendezvous.h - Where threads meet to act as one --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_RENDEZVOUS_H
#define FA_EMULATOR_RENDEZVOUS_H

#include "Scheduler.h"

namespace fa_mlir::emulator {

/// The meeting point of a fixed set of threads that run collective
/// instructions. Meeting orders no memory accesses.
class Rendezvous {
public:
  explicit Rendezvous(unsigned members) : members(members) {}

  /// Waits for every member that has not exited. One of them runs `act` while
  /// the others are suspended, so it may use their operands. All must bring
  /// the same `purpose`.
  void meet(Thread &thread, const void *purpose,
            llvm::function_ref<void()> act);
  /// Stops waiting for a member that has exited.
  void leave(Scheduler &scheduler);

  /// Fails unless there are `size` members, as in a whole `group`.
  void checkWhole(const Thread &thread, unsigned size, const char *group) const;
  unsigned getMemberCount() const { return members; }

private:
  unsigned members;
  unsigned arrived = 0;
  uint64_t round = 0;
  const Thread *first = nullptr;
  const void *firstPurpose = nullptr;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_RENDEZVOUS_H
