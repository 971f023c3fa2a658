//===- Flags.h - Words through which blocks synchronise -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_FLAGS_H
#define FA_EMULATOR_FLAGS_H

#include "Causality.h"
#include "Scheduler.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"

#include <map>

namespace fa_mlir::emulator {

/// The strong accesses of a launch to words of global memory, which do not race
/// with each other, and may release or acquire (PTX ISA 8.7 and 8.8; LangRef,
/// "Atomic Memory Ordering Constraints").
class Flags {
public:
  Flags(Causality &causality, bool repeatsReleases)
      : causality(causality), repeatsReleases(repeatsReleases) {}

  /// A thread that keeps reading one value sleeps until the word changes.
  uint32_t load(Thread &thread, uint64_t address, bool acquires);
  void store(Thread &thread, uint64_t address, uint32_t value, bool releases);
  /// Returns the value from before the addition.
  uint32_t add(Thread &thread, uint64_t address, uint32_t value, bool acquires,
               bool releases);

  /// Lets each thread that sleeps on a word read it again.
  void wakeAll();
  /// Whether, since the last call, a word has changed or a thread has read a
  /// value that was new to it.
  bool takeProgress() { return std::exchange(hasProgressed, false); }

private:
  /// The serial number of a thread's block, and its index.
  using ThreadKey = std::pair<uint32_t, unsigned>;

  struct Poll {
    uint32_t value;
    unsigned repeats = 0;
  };
  struct Flag {
    /// What a thread acquires by reading the present value.
    llvm::SmallVector<Causality::Release, 1> carried;
    /// The last release of each thread here, and its last load.
    llvm::DenseMap<ThreadKey, Causality::Release> latest;
    llvm::DenseMap<ThreadKey, Poll> polls;
    /// These may be of several clusters.
    WaitQueue waiting;
  };

  /// Counts a load, and tells whether the thread has repeated it often enough
  /// to sleep.
  bool isPolling(const Thread &thread, Flag &flag, uint32_t value);
  void write(uint32_t &word, Flag &flag, uint32_t value);
  void acquire(Thread &thread, const Flag &flag);
  void publish(Thread &thread, Flag &flag, bool releases);

  Causality &causality;
  const bool repeatsReleases;
  /// By address.
  std::map<uint64_t, Flag> flags;
  bool hasProgressed = false;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_FLAGS_H
