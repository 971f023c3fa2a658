//===- Dispatcher.cpp - Gives the clusters of a launch their turns --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Dispatcher.h"

#include "Flags.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace fa_mlir::emulator;
using llvm::Twine;

/// Each stack takes two of the 65,530 mappings that Linux allows a process.
static constexpr uint64_t kMaxResidentThreads = 16 * 1024;
/// The most turns that a cluster runs before another may.
static constexpr uint64_t kLongestSlice = 64;

// A thread that seems to poll may be in a loop that ends by itself, or wait for
// a write that wakes nobody. So it is woken now and then.

/// The slices between two such wakings while other threads run.
static constexpr uint64_t kSlicesPerWaking = 4096;
/// With no thread awake, the wakings that must change nothing for a deadlock.
static constexpr unsigned kMaxIdleWakings = 512;

static void finish(Thread &thread) {
  static const Site kExit = {"at exit"};
  thread.site = &kExit;
  thread.exited = true;
  thread.block->onExit(thread);
  thread.block->cluster.onExit(thread);
}

Dispatcher::Resident::Resident(const Dispatcher &dispatcher,
                               std::array<uint32_t, 3> index, uint64_t seed)
    : scheduler(seed, dispatcher.stepLimit, dispatcher.body),
      cluster(dispatcher.grid, index, dispatcher.started, scheduler) {}

Dispatcher::Dispatcher(const Target &target, const Grid &grid,
                       const Options &options,
                       llvm::function_ref<void()> kernel)
    : target(target), grid(grid),
      stepLimit(llvm::SaturatingMultiply<uint64_t>(options.stepLimit,
                                                   grid.getClusterBlocks())),
      body([kernel](Thread &thread) {
        kernel();
        finish(thread);
      }),
      random(options.seed), size(grid.size) {
  for (auto [count, members] : llvm::zip_equal(size, grid.clusterSize)) {
    count /= members;
    clusters *= count;
  }
  // A stride that is coprime to the number of clusters visits each once.
  next = random() % clusters;
  stride = random() % clusters;
  while (std::gcd(stride, clusters) != 1)
    ++stride;

  // Without flags no cluster can wait for another, so one place is enough.
  uint64_t places = std::min({clusters, uint64_t(options.processors),
                              kMaxResidentThreads / getClusterThreads()});
  residents.resize(grid.flags && places ? places : 1);
}

void Dispatcher::startNext(size_t place, const StackPool &stacks) {
  std::unique_ptr<Resident> &resident = residents[place];
  resident.reset();
  if (started == clusters)
    return;
  auto [width, height, depth] = size;
  std::array index = {uint32_t(next % width), uint32_t(next / width % height),
                      uint32_t(next / width / height)};
  if (grid.global.history)
    grid.global.history->enter(index);
  resident = std::make_unique<Resident>(*this, index, random());
  ++started;
  next = (next + stride) % clusters;
  if (grid.flags)
    resident->weight = 1U << 2 * (random() % 3);

  Cluster &cluster = resident->cluster;
  size_t stack = place * getClusterThreads();
  for (unsigned rank = 0; rank < grid.getClusterBlocks(); ++rank) {
    Block &block =
        *cluster.blocks.emplace_back(target.createBlock(cluster, rank));
    for (Thread &thread : block.threads)
      thread.stack = stacks[stack++];
    for (std::span<Thread> lanes : block.divide(grid.waveSize))
      resident->scheduler.addWave(lanes);
  }
}

std::optional<size_t> Dispatcher::pickPlace() {
  std::optional<size_t> picked;
  unsigned total = 0;
  for (auto [place, resident] : llvm::enumerate(residents)) {
    if (!resident || !resident->scheduler.canRun())
      continue;
    total += resident->weight;
    if (!picked || random() % total < resident->weight)
      picked = place;
  }
  return picked;
}

std::optional<std::string> Dispatcher::run(const StackPool &stacks) {
  for (size_t place = 0; place < residents.size(); ++place)
    startNext(place, stacks);

  unsigned idleWakings = 0;
  for (uint64_t ended = 0, slice = 1; ended < clusters; ++slice) {
    std::optional<size_t> place = pickPlace();
    if (!place) {
      if (grid.flags && grid.flags->takeProgress())
        idleWakings = 0;
      if (!grid.flags || idleWakings++ == kMaxIdleWakings)
        return describeDeadlock();
      grid.flags->wakeAll();
      continue;
    }

    auto &[scheduler, cluster, weight] = *residents[*place];
    uint64_t turns = grid.flags ? 1 + random() % kLongestSlice : UINT64_MAX;
    if (std::optional<std::string> error = scheduler.run(turns, [&] {
          for (const std::unique_ptr<Block> &block : cluster.blocks)
            block->onEnd();
        }))
      return grid.describe(cluster.index) + ", " + *error;
    if (scheduler.hasEnded()) {
      ++ended;
      idleWakings = 0;
      startNext(*place, stacks);
    }
    if (grid.flags && slice % kSlicesPerWaking == 0)
      grid.flags->wakeAll();
  }
  return std::nullopt;
}

std::string Dispatcher::describeDeadlock() const {
  std::string message;
  for (const std::unique_ptr<Resident> &resident : residents)
    if (resident)
      message += (message.empty() ? "" : "\n") +
                 grid.describe(resident->cluster.index) + ", deadlock" +
                 resident->scheduler.describeWaits();
  if (grid.flags && started < clusters)
    message += ("\n" + Twine(clusters - started) + " of " + Twine(clusters) +
                (grid.getClusterBlocks() == 1 ? " blocks" : " clusters") +
                " cannot start before one of these has ended")
                   .str();
  return message;
}
