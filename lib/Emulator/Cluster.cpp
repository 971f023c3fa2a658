//===- Cluster.cpp - Blocks that run together -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cluster.h"

using namespace fa_mlir::emulator;
using llvm::Twine;

/// Window 0 of `Space::Cluster` is the thread's own block, as in
/// `Space::Shared`. Window `n + 1` is the block of rank `n`.
static constexpr uint32_t kWindowBytes = 1 << 24;

Cluster::Cluster(const Grid &grid, std::array<uint32_t, 3> index,
                 uint32_t serial, Scheduler &scheduler)
    : grid(grid), index(index), serial(serial), scheduler(scheduler),
      members(grid.getClusterBlocks(), {grid.getBlockThreads()}),
      released(2, std::vector<Clock>(members.size())),
      liveThreads(members.size() * grid.getBlockThreads()),
      pending(liveThreads) {}

std::array<uint32_t, 3> Cluster::locate(unsigned rank) const {
  std::array<uint32_t, 3> position;
  for (unsigned axis = 0; axis < position.size(); ++axis) {
    uint32_t size = grid.clusterSize[axis];
    position[axis] = index[axis] * size + rank % size;
    rank /= size;
  }
  return position;
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

uint32_t Cluster::map(const Thread &thread, uint32_t address,
                      uint32_t rank) const {
  if (rank >= blocks.size())
    thread.fail("there is no rank " + Twine(rank) + " in a cluster of " +
                Twine(blocks.size()) + " blocks");
  return (rank + 1) * kWindowBytes + address % kWindowBytes;
}

std::byte *Cluster::access(const Thread &thread, uint32_t address,
                           uint64_t bytes, Access::Kind kind) {
  Access access = Access::by(thread, kind);
  unsigned window = address / kWindowBytes;
  if (window > blocks.size())
    thread.fail("out-of-bounds access to the cluster's shared memory at " +
                hex(address));
  unsigned rank = window ? window - 1 : thread.rank;
  if (rank != thread.rank) {
    if (!thread.clock.getTime(Block::kClusterAgent))
      thread.fail("accesses the shared memory of rank " + Twine(rank) +
                  ", but no cluster barrier shows that block to have started");
    if (!members[rank].liveThreads)
      thread.fail("accesses the shared memory of rank " + Twine(rank) +
                  ", but no cluster barrier has kept that block from exiting");
    members[rank].visits[{thread.rank, thread.index}] = access;
  }
  return blocks[rank]->shared.access({&thread, 1}, address % kWindowBytes,
                                     bytes, access);
}

bool Cluster::follows(const Thread &thread, const Access &access) const {
  uint32_t seen = thread.clock.getTime(Block::kClusterAgent);
  return released[seen][access.rank].follows(access.end);
}

bool Cluster::followsThroughFence(const Thread &thread,
                                  const Access &access) const {
  // The fence may be on either side of the barrier.
  uint32_t seen = thread.clock.getTime(Block::kClusterAgent);
  uint32_t fenced = thread.clock.getFencedTime(Block::kClusterAgent);
  return released[seen][access.rank].followsThroughFence(access.end) ||
         released[fenced][access.rank].follows(access.end);
}

//===----------------------------------------------------------------------===//
// The barrier
//===----------------------------------------------------------------------===//

void Cluster::countOff() {
  if (--pending || !liveThreads)
    return;
  pending = liveThreads;
  lastPhase.clear();
  if (grid.causality)
    for (auto [block, clock] : llvm::zip_equal(blocks, released.back()))
      lastPhase.push_back(
          grid.causality->release(*block, Block::kClusterAgent, clock));
  released.push_back(released.back());
  scheduler.wake(waiting);
}

void Cluster::arrive(Thread &thread, bool releases) {
  if (thread.clusterPhase)
    thread.fail("arrives a second time without a wait in between");
  thread.clusterPhase = getCompletedPhases() + 1;
  if (releases)
    thread.release(released.back()[thread.rank]);
  else
    released.back()[thread.rank].join(thread.fenced);
  countOff();
}

void Cluster::wait(Thread &thread) {
  uint32_t phase = thread.clusterPhase;
  if (!phase)
    thread.fail("waits without having arrived");
  while (getCompletedPhases() < phase)
    scheduler.sleep(thread, waiting, [&] {
      return ("the cluster barrier lacks " + Twine(pending) + " of " +
              Twine(liveThreads) + " threads")
          .str();
    });
  thread.clusterPhase = 0;
  thread.clock.join(released[phase][thread.rank]);
  thread.clock.advance({Block::kClusterAgent, phase});
  for (Causality::Release release : lastPhase)
    grid.causality->acquire(thread, release);
}

void Cluster::onExit(const Thread &thread) {
  --liveThreads;
  if (thread.clusterPhase <= getCompletedPhases())
    countOff();

  // A block keeps its memory until its last thread has exited.
  Member &member = members[thread.rank];
  member.exitPhase =
      std::max(member.exitPhase, thread.clock.getTime(Block::kClusterAgent));
  if (--member.liveThreads)
    return;
  for (const auto &[visitor, visit] : member.visits)
    if (!released[member.exitPhase][visit.rank].follows(visit.end))
      thread.fail(
          "thread " + Twine(visit.thread) + describeRank(thread, visit.rank) +
          " accessed this block's shared memory in " + visit.site->text +
          ", but no cluster barrier has kept the block from exiting "
          "before that");
}
