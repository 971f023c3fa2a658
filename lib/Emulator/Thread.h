//===- Thread.h - One emulated thread -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_THREAD_H
#define FA_EMULATOR_THREAD_H

#include "Clock.h"
#include "Fiber.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/Twine.h"

#include <string>

namespace fa_mlir::emulator {

class Block;

/// An instruction of the kernel, as messages name it.
struct Site {
  std::string text;
};

struct Thread {
  /// Ends the launch with an error that names this thread and its instruction.
  [[noreturn]] void fail(const llvm::Twine &message) const;

  /// The position in the block along `axis`.
  unsigned getCoordinate(unsigned axis) const;

  Stamp now() const { return {agent, time}; }
  bool follows(Stamp stamp) const {
    return (waveClock && (stamp.agent == agent || waveClock->follows(stamp))) ||
           clock.follows(stamp);
  }
  bool followsThroughFence(Stamp stamp) const {
    return waveClock ? follows(stamp) : clock.followsThroughFence(stamp);
  }
  /// Orders all that this thread has done or seen before whoever joins `into`.
  void release(Clock &into) {
    into.join(clock);
    tick();
  }
  /// Separates what this thread has done from what it does next.
  void tick() { clock.advance({agent, ++time}); }

  Block *block = nullptr;
  /// The linear index in the block.
  unsigned index = 0;
  /// The block's linear index in its cluster.
  uint8_t rank = 0;
  bool exited = false;
  /// The phase of the cluster's barrier that the thread has arrived in and has
  /// yet to wait for, or 0.
  uint32_t clusterPhase = 0;

  /// The instruction being run, and the values of its operands.
  const Site *site = nullptr;
  uint64_t *slots = nullptr;

  Agent agent = 0;
  uint32_t time = 0;
  Clock clock;
  /// What the last release fence saw, which a relaxed arrive then releases.
  Clock fenced;
  /// Replaces both where lanes run in lockstep, and so learn everything
  /// together. `clock` then has only what the lane has acquired since its wave
  /// last met. Such a GPU has no proxies to fence.
  const Clock *waveClock = nullptr;

  // The scheduler's own.
  Fiber fiber;
  std::span<std::byte> stack;
  unsigned wave = 0;
  unsigned lane = 0;
  unsigned iterations = 0;
  llvm::function_ref<std::string()> describeWait;
};

/// Says " of rank N" for a message, unless `thread`'s cluster has one block.
std::string describeRank(const Thread &thread, unsigned rank);

/// Formats an address for a message.
inline std::string hex(uint64_t address) {
  return ("0x" + llvm::Twine::utohexstr(address)).str();
}

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_THREAD_H
