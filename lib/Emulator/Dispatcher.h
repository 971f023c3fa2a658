//===- Dispatcher.h - Gives the clusters of a launch their turns ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_DISPATCHER_H
#define FA_EMULATOR_DISPATCHER_H

#include "Cluster.h"
#include "Target.h"

namespace fa_mlir::emulator {

/// Starts the clusters of a launch in seeded order, each when a place is free,
/// and lets those that are resident run in turns.
class Dispatcher {
public:
  /// `kernel` is what each thread runs.
  Dispatcher(const Target &target, const Grid &grid, const Options &options,
             llvm::function_ref<void()> kernel);

  /// The number of stacks that `run` needs.
  size_t getResidentThreads() const {
    return residents.size() * getClusterThreads();
  }
  /// Returns the error if any.
  std::optional<std::string> run(const StackPool &stacks);

private:
  struct Resident {
    Resident(const Dispatcher &dispatcher, std::array<uint32_t, 3> index,
             uint64_t seed);

    Scheduler scheduler;
    Cluster cluster;
    /// The relative chance of running next.
    unsigned weight = 1;
  };

  size_t getClusterThreads() const {
    return size_t(grid.getClusterBlocks()) * grid.getBlockThreads();
  }
  void startNext(size_t place, const StackPool &stacks);
  /// The place of a cluster that can run.
  std::optional<size_t> pickPlace();
  std::string describeDeadlock() const;

  const Target &target;
  const Grid &grid;
  const uint64_t stepLimit;
  const std::function<void(Thread &)> body;
  std::mt19937_64 random;

  /// In clusters.
  std::array<uint32_t, 3> size;
  uint64_t clusters = 1;
  uint64_t started = 0;
  /// The linear index of the cluster to start next, and the way to the one
  /// after it.
  uint64_t next, stride;
  /// By place. Null once no cluster is left for it.
  std::vector<std::unique_ptr<Resident>> residents;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_DISPATCHER_H
