//===- Workgroup.h - The waves of a block, and their barrier --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_AMD_WORKGROUP_H
#define FA_EMULATOR_AMD_WORKGROUP_H

#include "../Block.h"
#include "../Rendezvous.h"
#include "Banks.h"
#include "LoadQueue.h"

#include <compare>
#include <deque>

namespace fa_mlir::emulator::amd {

/// Lanes run in lockstep on the GPU, but apart here. They meet at each
/// instruction that involves the whole wave, which orders their accesses to LDS
/// for each other. Other waves learn only of accesses that have completed.
class Wave {
public:
  explicit Wave(std::span<Thread> lanes);

  static Wave &of(const Thread &thread);

  /// Runs `act` once, when every lane that has not exited has come with the
  /// same `purpose`: by default, to this very instruction.
  void meet(Thread &thread, llvm::function_ref<void()> act,
            const void *purpose = nullptr);
  /// The same, but fails unless there are 64 lanes.
  void meetWhole(Thread &thread, llvm::function_ref<void()> act);
  /// Orders what any lane has done before what any lane does next.
  void order();
  /// Lets a barrier show the lane's ordinary accesses so far to other waves.
  void complete(Thread &lane);
  /// Lets a release by one of those waves show the lane's writes to global
  /// memory so far to other blocks.
  void completeGlobally(Thread &lane);

  std::span<Thread> lanes;
  Rendezvous rendezvous;
  /// What is ordered before the wave's next access.
  Clock clock;
  /// What a barrier releases: the wave's completed work, and what it has
  /// acquired.
  Clock completed;
  LoadQueue loads;
  BankCounter banks;
  /// The round of the barrier in which the wave last arrived.
  uint64_t barrierRound = 0;
};

/// The operands of `make.buffer.rsrc`.
struct BufferResource {
  auto operator<=>(const BufferResource &) const = default;

  uint64_t base;
  uint64_t records;
  uint32_t flags;
  uint16_t stride;
};

class Workgroup final : public Block {
public:
  Workgroup(Cluster &cluster, unsigned rank, Chip chip);

  static Workgroup &of(const Thread &thread) {
    return static_cast<Workgroup &>(*thread.block);
  }

  void waitAtBarrier(Thread &thread);

  /// A resource has 128 bits, but the host's pointers have 64. So the kernel
  /// holds a handle, which is the same for equal resources.
  uint64_t getHandle(const BufferResource &resource);
  const BufferResource &getResource(const Thread &thread,
                                    uint64_t handle) const;

  Clock release(Thread &thread) override;
  void onExit(Thread &thread) override;
  void countBanks(const Thread &thread, uint32_t address, uint32_t bytes,
                  uint32_t alignment, Access::Kind kind) override;

  const Chip chip;
  std::deque<Wave> waves;

private:
  void completeBarrierIfFull();

  unsigned liveWaves;
  unsigned arrivedWaves = 0;
  uint64_t round = 0;
  /// What waves have brought to the barrier so far.
  Clock released;
  WaitQueue waiting;

  std::vector<BufferResource> resources;
  std::map<BufferResource, uint64_t> handles;
};

inline Wave &Wave::of(const Thread &thread) {
  return Workgroup::of(thread).waves[thread.index / kWaveSize];
}

} // namespace fa_mlir::emulator::amd

#endif // FA_EMULATOR_AMD_WORKGROUP_H
