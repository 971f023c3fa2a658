//===- Block.cpp - One emulated block of threads --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Block.h"

#include "Cluster.h"

using namespace fa_mlir::emulator;
using llvm::Twine;

void Thread::fail(const Twine &message) const {
  block->scheduler.fail("thread " + Twine(index) + describeRank(*this, rank) +
                        ", " + site->text + ": " + message);
}

unsigned Thread::getCoordinate(unsigned axis) const {
  const std::array<uint32_t, 3> &size = block->grid.blockSize;
  unsigned rest = index;
  for (unsigned inner = 0; inner < axis; ++inner)
    rest /= size[inner];
  return rest % size[axis];
}

std::string fa_mlir::emulator::describeRank(const Thread &thread,
                                            unsigned rank) {
  return thread.block->grid.getClusterBlocks() == 1
             ? ""
             : " of rank " + std::to_string(rank);
}

std::string Grid::describe(std::array<uint32_t, 3> cluster) const {
  return (Twine(getClusterBlocks() == 1 ? "block (" : "cluster (") +
          Twine(cluster[0]) + ", " + Twine(cluster[1]) + ", " +
          Twine(cluster[2]) + ")")
      .str();
}

Block::Block(Cluster &cluster, unsigned rank)
    : cluster(cluster), grid(cluster.grid), index(cluster.locate(rank)),
      serial(cluster.serial * grid.getClusterBlocks() + rank),
      scheduler(cluster.scheduler),
      shared(grid.sharedBegin, grid.sharedEnd, grid.waveSize),
      threads(grid.getBlockThreads()) {
  for (Thread &thread : threads) {
    thread.block = this;
    thread.index = &thread - threads.data();
    thread.rank = rank;
    thread.agent = createAgent();
    thread.tick();
  }
}

std::vector<std::span<Thread>> Block::divide(size_t size) {
  std::vector<std::span<Thread>> groups;
  for (size_t first = 0; first < threads.size(); first += size)
    groups.push_back(std::span(threads).subspan(
        first, std::min(size, threads.size() - first)));
  return groups;
}

Clock Block::release(Thread &thread) {
  Clock clock;
  thread.release(clock);
  return clock;
}

std::byte *Block::access(Thread &thread, Space space, uint64_t address,
                         uint64_t bytes, uint64_t alignment,
                         Access::Kind kind) {
  if (space == Space::Generic && address < kSharedWindow)
    space = address < grid.sharedBegin ? Space::Global : Space::Shared;
  checkAlignment(thread, address, alignment);
  if (space == Space::Shared) {
    if (grid.banks)
      countBanks(thread, address, bytes, std::min(alignment, kSharedWindow),
                 kind);
    return shared.access({&thread, 1}, uint32_t(address), bytes,
                         Access::by(thread, kind));
  }
  if (space == Space::Cluster)
    return cluster.access(thread, uint32_t(address), bytes, kind);

  runtime::MemoryRange stack = {uint64_t(thread.stack.data()),
                                thread.stack.size(), true};
  if (space == Space::Generic && contains(stack, address, bytes))
    return reinterpret_cast<std::byte *>(address);
  return grid.global.access(thread, address, bytes, kind);
}
