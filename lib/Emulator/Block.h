//===- Block.h - One emulated block of threads ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_BLOCK_H
#define FA_EMULATOR_BLOCK_H

#include "GlobalMemory.h"
#include "Scheduler.h"
#include "SharedMemory.h"
#include "fa/Emulator/Emulator.h"

#include <array>

namespace fa_mlir::emulator {

class Causality;
class Cluster;
class Flags;

/// `Cluster` is the shared memory of all the blocks of a cluster.
enum class Space : uint8_t { Generic, Global, Shared, Cluster };

using BankTally = std::map<const Site *, BankConflicts>;

/// What the blocks of one launch have in common.
struct Grid {
  std::array<uint32_t, 3> size;
  std::array<uint32_t, 3> blockSize;
  std::array<uint32_t, 3> clusterSize;
  unsigned waveSize;
  uint32_t sharedBegin;
  uint32_t sharedEnd;
  GlobalMemory global;
  /// Null unless bank conflicts are counted.
  BankTally *banks = nullptr;
  /// Null unless the kernel has strong accesses to global memory.
  Causality *causality = nullptr;
  Flags *flags = nullptr;

  unsigned getBlockThreads() const {
    return blockSize[0] * blockSize[1] * blockSize[2];
  }
  unsigned getClusterBlocks() const {
    return clusterSize[0] * clusterSize[1] * clusterSize[2];
  }
  /// Names a cluster for a message, or a block if it has only one.
  std::string describe(std::array<uint32_t, 3> cluster) const;
};

/// A target derives from this class to add its barriers and queues.
class Block {
public:
  /// A shared address is a small integer and is also its own generic address:
  /// the host maps nothing this low.
  static constexpr uint64_t kSharedWindow = 256 * 1024;
  /// The agent whose time counts the phases of the cluster's barrier.
  static constexpr Agent kClusterAgent = 0;

  Block(Cluster &cluster, unsigned rank);
  virtual ~Block() = default;

  Agent createAgent() { return agents++; }
  /// Divides the threads into groups of `size`. The last may be smaller.
  std::vector<std::span<Thread>> divide(size_t size);

  /// Returns what a release by `thread` to a flag orders.
  virtual Clock release(Thread &thread);
  /// Called when `thread` has returned from the kernel.
  virtual void onExit(Thread &thread) = 0;
  /// Called when all threads have exited and all asynchronous work has landed.
  virtual void onEnd() {}
  /// Called for each ordinary access to shared memory, if `grid.banks` is set.
  virtual void countBanks(const Thread &thread, uint32_t address,
                          uint32_t bytes, uint32_t alignment,
                          Access::Kind kind) {}

  /// Checks an ordinary access and returns the host's pointer.
  std::byte *access(Thread &thread, Space space, uint64_t address,
                    uint64_t bytes, uint64_t alignment, Access::Kind kind);

  Cluster &cluster;
  const Grid &grid;
  const std::array<uint32_t, 3> index;
  /// The place among the launch's blocks, in the order of their start.
  const uint32_t serial;
  Scheduler &scheduler;
  SharedMemory shared;
  std::vector<Thread> threads;

private:
  Agent agents = kClusterAgent + 1;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_BLOCK_H
