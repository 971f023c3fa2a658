//===- NamedBarrier.h - The barriers of bar.sync and bar.arrive -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_NAMEDBARRIER_H
#define FA_EMULATOR_NVIDIA_NAMEDBARRIER_H

#include "../Scheduler.h"

namespace fa_mlir::emulator::nvidia {

class CTA;

/// One of a block's numbered barriers (PTX ISA 9.7.13.1). It counts warps.
class NamedBarrier {
public:
  static constexpr unsigned kCount = 16;

  /// Arrives with the thread's warp, and then waits if `waits`. Without
  /// `threads`, the barrier expects every warp that has not exited.
  void arrive(Thread &thread, std::optional<uint32_t> threads, bool waits);
  void completeIfFull(CTA &cta);

private:
  unsigned getExpectedWarps(const CTA &cta) const;

  std::optional<uint32_t> expectedThreads;
  /// A bit for each warp that has arrived in this round.
  uint32_t arrived = 0;
  uint64_t round = 0;
  Clock clock;
  /// The threads that will learn `clock` when this round completes.
  std::vector<Thread *> listeners;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_NAMEDBARRIER_H
