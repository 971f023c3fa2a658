//===- Threadgroup.h - The simdgroups of a block --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_APPLE_THREADGROUP_H
#define FA_EMULATOR_APPLE_THREADGROUP_H

#include "../Rendezvous.h"
#include "Air.h"

#include <deque>

namespace fa_mlir::emulator::apple {

/// Threads that run an instruction together: a simdgroup, or the threadgroup.
struct Group {
  explicit Group(std::span<Thread> threads)
      : threads(threads), rendezvous(threads.size()) {}

  /// Runs `act` once all that have not exited have come to this instruction.
  void meet(Thread &thread, llvm::function_ref<void()> act) {
    rendezvous.meet(thread, thread.site, act);
  }

  std::span<Thread> threads;
  Rendezvous rendezvous;
};

class Threadgroup final : public Block {
public:
  Threadgroup(Cluster &cluster, unsigned rank)
      : Block(cluster, rank), all(threads) {
    for (std::span<Thread> lanes : divide(kSimdSize))
      simdgroups.emplace_back(lanes);
  }

  static Group &getAll(const Thread &thread) {
    return static_cast<Threadgroup *>(thread.block)->all;
  }
  static Group &getSimdgroup(const Thread &thread) {
    return static_cast<Threadgroup *>(thread.block)
        ->simdgroups[thread.index / kSimdSize];
  }

  /// On Apple's own GPUs, no barrier waits for a thread that has ended (Metal
  /// Shading Language 4.1, 6.10.1).
  void onExit(Thread &thread) override {
    getSimdgroup(thread).rendezvous.leave(scheduler);
    all.rendezvous.leave(scheduler);
  }

private:
  Group all;
  std::deque<Group> simdgroups;
};

} // namespace fa_mlir::emulator::apple

#endif // FA_EMULATOR_APPLE_THREADGROUP_H
