//===- AsyncCopy.h - cp.async ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_ASYNCCOPY_H
#define FA_EMULATOR_NVIDIA_ASYNCCOPY_H

#include "../Scheduler.h"
#include "CommitGroups.h"

namespace fa_mlir::emulator::nvidia {

class MBarrier;

/// One thread's non-bulk copies from global to shared memory (PTX ISA
/// 9.7.9.25.3). They are asynchronous, but write through the generic proxy, so
/// TMA and WGMMA see them only after a fence that follows their completion.
class CopyQueue {
public:
  explicit CopyQueue(Thread &thread);

  /// Copies `sourceBytes`, and fills the rest of `bytes` with zeros.
  void copy(uint32_t to, uint64_t from, uint32_t bytes, uint32_t sourceBytes);
  /// Arrives on `barrier` once the copies so far have landed.
  void arriveWhenDone(MBarrier &barrier);
  void commit() { groups.commit(issued); }
  /// Waits for all but the latest `pending` groups.
  void wait(uint64_t pending);
  /// Fails if a copy has neither a wait nor a barrier to show its end.
  void checkDrained() const;

private:
  struct Copy {
    std::byte *to;
    const std::byte *from;
    uint32_t bytes, sourceBytes;
  };
  struct Arrival {
    MBarrier *barrier;
    Stamp copies;
  };

  void scheduleLanding();
  void land();

  Thread &thread;
  Agent agent;
  /// Copies are numbered from 1. These are the last that has been issued, that
  /// has landed, and that a barrier tracks.
  uint32_t issued = 0, landed = 0, tracked = 0;
  const Site *lastCopy = nullptr;
  CommitGroups groups;
  /// What the next landing does.
  std::vector<Copy> copies;
  std::vector<Arrival> arrivals;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_ASYNCCOPY_H
