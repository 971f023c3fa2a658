//===- CTA.h - The state of a block on NVIDIA's GPUs ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_CTA_H
#define FA_EMULATOR_NVIDIA_CTA_H

#include "../Block.h"
#include "../Rendezvous.h"
#include "AsyncCopy.h"
#include "BulkStore.h"
#include "MBarrier.h"
#include "NamedBarrier.h"
#include "Tcgen05/Core.h"
#include "WGMMA.h"

#include <deque>
#include <map>

namespace fa_mlir::emulator::nvidia {

constexpr unsigned kWarpSize = 32;
constexpr unsigned kWarpGroupSize = 128;

/// The lanes of a warp that one member mask names.
struct LaneSet {
  explicit LaneSet(unsigned members) : rendezvous(members) {}

  Rendezvous rendezvous;
  /// What each lane brings to the next exchange, and brought to the last.
  std::array<uint32_t, kWarpSize> offered = {}, exchanged = {};
  /// The lanes that took part in the last exchange.
  uint32_t present = 0;
};

struct Warp {
  std::span<Thread> lanes;
  /// The lanes that exist and have not exited.
  uint32_t live;
  std::map<uint32_t, LaneSet> sets;
  /// The round of a named barrier in which the warp last arrived.
  uint64_t barrierRound = 0;
};

struct WarpGroup {
  explicit WarpGroup(std::span<Thread> threads)
      : threads(threads), rendezvous(threads.size()) {}

  std::span<Thread> threads;
  Rendezvous rendezvous;
  MMAQueue products;
  /// The registers that each thread may use.
  unsigned registers = 0;
};

class CTA final : public Block {
public:
  CTA(Cluster &cluster, unsigned rank);

  static CTA &of(const Thread &thread) {
    return static_cast<CTA &>(*thread.block);
  }
  Warp &getWarp(const Thread &thread) {
    return warps[thread.index / kWarpSize];
  }
  WarpGroup &getWarpGroup(const Thread &thread) {
    return warpGroups[thread.index / kWarpGroupSize];
  }
  /// Fails unless `mask` names the thread.
  LaneSet &getLanes(const Thread &thread, uint32_t mask);

  /// Runs `act` once all threads of the warp, or of the warp group, are at
  /// this very instruction, as `.sync.aligned` demands.
  void convergeWarp(Thread &thread, llvm::function_ref<void()> act);
  void convergeWarpGroup(Thread &thread, llvm::function_ref<void()> act);

  void onExit(Thread &thread) override;
  void onEnd() override;

  std::vector<Warp> warps;
  std::vector<WarpGroup> warpGroups;
  unsigned liveWarps;

  std::array<NamedBarrier, NamedBarrier::kCount> namedBarriers;
  /// By shared address.
  std::map<uint32_t, MBarrier> mbarriers;
  /// By thread, for those that have used bulk groups.
  std::map<unsigned, StoreQueue> stores;
  /// By thread, for those that have used `cp.async`.
  std::map<unsigned, CopyQueue> copies;
  /// Null until the block runs a `tcgen05` instruction.
  std::unique_ptr<tcgen05::Core> tensorCore;

  /// The registers that `setmaxnreg` has freed, in units of one per thread of
  /// a warp group.
  int spareRegisters = 0;
  WaitQueue waitingForRegisters;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_CTA_H
