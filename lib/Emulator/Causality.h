//===- Causality.h - The order between blocks -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_CAUSALITY_H
#define FA_EMULATOR_CAUSALITY_H

#include "Thread.h"

#include "llvm/ADT/MapVector.h"

#include <deque>

namespace fa_mlir::emulator {

/// What releases and acquires have ordered between the blocks of a launch (PTX
/// ISA 8.9.5).
///
/// A clock covers only its own block. So each agent that releases is a source,
/// whose clock at each release is kept here, and a block that hears of a source
/// creates an agent to stand in for it. The stand-in's time counts the releases
/// that a clock has seen, and passes through barriers as any other time does.
class Causality {
public:
  struct Release {
    uint32_t source;
    /// Counts from 1 for each source.
    uint32_t number;
  };

  /// Keeps `clock`, which must follow that of the agent's previous release.
  Release release(const Block &block, Agent agent, Clock clock);
  /// Orders `thread` after all that a release follows, in any block.
  void acquire(Thread &thread, Release release);

  /// Whether `thread` is ordered after a moment of another block, which is
  /// given by its serial number.
  bool follows(const Thread &thread, uint32_t block, Stamp stamp) const {
    return follows(thread, block, stamp, &Clock::getTime, &Clock::follows);
  }
  /// The same, with a proxy fence in the thread's own block on the way.
  bool followsThroughFence(const Thread &thread, uint32_t block,
                           Stamp stamp) const {
    return follows(thread, block, stamp, &Clock::getGloballyFencedTime,
                   &Clock::follows);
  }
  /// The same, with a fence in the other block, before its release.
  bool followsFenced(const Thread &thread, uint32_t block, Stamp stamp) const {
    return follows(thread, block, stamp, &Clock::getTime,
                   &Clock::followsThroughFence);
  }

private:
  struct Source {
    uint32_t block;
    std::vector<Clock> clocks;
  };
  struct Member {
    /// The block's own sources, by agent.
    llvm::MapVector<Agent, uint32_t> sources;
    /// By source.
    llvm::MapVector<uint32_t, Agent> standIns;
  };

  Member &getMember(const Block &block);
  /// Adds one release to the thread's clock; returns whether it was news.
  bool learn(Thread &thread, Release release);
  /// `getTime` reads the thread's clock, and `covers` that of a release.
  bool follows(const Thread &thread, uint32_t block, Stamp stamp,
               uint32_t (Clock::*getTime)(Agent) const,
               bool (Clock::*covers)(Stamp) const) const;

  std::vector<Source> sources;
  /// By the serial number of the block.
  std::deque<Member> members;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_CAUSALITY_H
