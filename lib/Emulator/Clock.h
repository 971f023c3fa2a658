//===- Clock.h - What a thread knows to have happened ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_CLOCK_H
#define FA_EMULATOR_CLOCK_H

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fa_mlir::emulator {

/// Something whose actions are in order: a thread, or a queue of asynchronous
/// work, such as the matrix products of one warp group. Each block numbers its
/// own.
using Agent = uint32_t;

/// A moment of an agent. Times start at 1.
struct Stamp {
  /// The time of work that nobody can have seen the end of yet.
  static constexpr uint32_t kInFlight = INT32_MAX;

  Agent agent;
  uint32_t time;
};

/// A vector clock: for each agent, the last moment that is ordered before now.
/// Synchronising joins clocks, so a missing wait shows as two accesses that no
/// clock orders, whichever of them happened to run first.
///
/// A second time for each agent tells what is also ordered through a fence
/// between ordinary and asynchronous accesses to shared memory, and a third
/// does so for global memory. AMD's GPUs have no such fences. There the second
/// time tells which accesses to global memory have left their compute unit.
class Clock {
public:
  bool follows(Stamp stamp) const {
    return stamp.agent < entries.size() &&
           entries[stamp.agent].seen >= int32_t(stamp.time);
  }

  bool followsThroughFence(Stamp stamp) const {
    return stamp.agent < entries.size() &&
           entries[stamp.agent].fenced >= int32_t(stamp.time);
  }

  uint32_t getTime(Agent agent) const {
    return agent < entries.size() ? entries[agent].seen : 0;
  }

  uint32_t getFencedTime(Agent agent) const {
    return agent < entries.size() ? entries[agent].fenced : 0;
  }

  uint32_t getGloballyFencedTime(Agent agent) const {
    return agent < globallyFenced.size() ? globallyFenced[agent] : 0;
  }

  void advance(Stamp stamp) {
    grow(stamp.agent + 1);
    int32_t &seen = entries[stamp.agent].seen;
    seen = std::max(seen, int32_t(stamp.time));
  }

  void advanceFenced(Stamp stamp) {
    grow(stamp.agent + 1);
    int32_t &fenced = entries[stamp.agent].fenced;
    fenced = std::max(fenced, int32_t(stamp.time));
  }

  void join(const Clock &other) {
    grow(other.entries.size());
    for (size_t agent = 0, end = other.entries.size(); agent < end; ++agent) {
      Entry ours = entries[agent], theirs = other.entries[agent];
      entries[agent] = {std::max(ours.seen, theirs.seen),
                        std::max(ours.fenced, theirs.fenced)};
    }
    size_t count = other.globallyFenced.size();
    if (globallyFenced.size() < count)
      globallyFenced.resize(count);
    for (size_t agent = 0; agent < count; ++agent)
      globallyFenced[agent] =
          std::max(globallyFenced[agent], other.globallyFenced[agent]);
  }

  void fence() {
    for (Entry &entry : entries)
      entry.fenced = entry.seen;
  }

  void fenceGlobally() {
    globallyFenced.resize(entries.size());
    std::ranges::transform(entries, globallyFenced.begin(), &Entry::seen);
  }

  bool isEmpty() const { return entries.empty(); }

  void clear() {
    entries.clear();
    globallyFenced.clear();
  }

private:
  /// Signed, since baseline x86-64 compares only signed vectors.
  struct Entry {
    int32_t seen = 0;
    int32_t fenced = 0;
  };

  void grow(size_t size) {
    if (entries.size() < size)
      entries.resize(size);
  }

  std::vector<Entry> entries;
  /// Apart from the entries, since most kernels leave it empty.
  std::vector<int32_t> globallyFenced;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_CLOCK_H
