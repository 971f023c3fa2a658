//===- Cluster.h - Blocks that run together -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_CLUSTER_H
#define FA_EMULATOR_CLUSTER_H

#include "Block.h"
#include "Causality.h"

#include <memory>

namespace fa_mlir::emulator {

/// The blocks that are resident together and reach each other's shared memory,
/// and their barrier (PTX ISA 9.7.13.3). A lone block is a cluster too.
///
/// Clocks with an entry for every thread of a cluster would take hundreds of
/// megabytes. But only the barrier orders their shared memory, so a clock
/// covers just its own block, plus the last phase of the barrier that it has
/// seen. What other blocks had released by that phase is looked up here.
class Cluster {
public:
  Cluster(const Grid &grid, std::array<uint32_t, 3> index, uint32_t serial,
          Scheduler &scheduler);

  /// The position in the grid of the block with this rank.
  std::array<uint32_t, 3> locate(unsigned rank) const;

  /// The address in `Space::Cluster` of a shared address in the block `rank`.
  uint32_t map(const Thread &thread, uint32_t address, uint32_t rank) const;
  /// Checks an ordinary access to `Space::Cluster`; returns the host's pointer.
  std::byte *access(const Thread &thread, uint32_t address, uint64_t bytes,
                    Access::Kind kind);

  /// Whether `thread` is ordered after an access by another block.
  bool follows(const Thread &thread, const Access &access) const;
  bool followsThroughFence(const Thread &thread, const Access &access) const;

  /// Unless it `releases`, an arrival orders none of the thread's accesses.
  void arrive(Thread &thread, bool releases);
  void wait(Thread &thread);
  /// Called when `thread` has returned from the kernel.
  void onExit(const Thread &thread);

  const Grid &grid;
  /// The position among the grid's clusters.
  const std::array<uint32_t, 3> index;
  /// The place among them in the order of their start.
  const uint32_t serial;
  Scheduler &scheduler;
  /// By rank.
  std::vector<std::unique_ptr<Block>> blocks;

private:
  struct Member {
    unsigned liveThreads;
    /// The last phase that any of the threads that have exited had seen.
    uint32_t exitPhase = 0;
    /// The latest access of each thread of another block, by rank and index.
    std::map<std::pair<unsigned, unsigned>, Access> visits;
  };

  uint32_t getCompletedPhases() const { return released.size() - 2; }
  void countOff();

  std::vector<Member> members;
  /// What each block had released once `n` phases had completed. The last entry
  /// collects the arrivals of the current phase.
  std::vector<std::vector<Clock>> released;
  /// The last completed phase as a release by each block, if the grid has a
  /// `Causality`: what passes through the barrier may pass on to other
  /// clusters.
  std::vector<Causality::Release> lastPhase;
  unsigned liveThreads;
  /// The live threads that have yet to arrive in the current phase.
  unsigned pending;
  WaitQueue waiting;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_CLUSTER_H
