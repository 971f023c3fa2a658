//===- Scheduler.h - Runs threads and asynchronous work in seeded order ---===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_SCHEDULER_H
#define FA_EMULATOR_SCHEDULER_H

#include "Thread.h"

#include <functional>
#include <map>
#include <optional>
#include <random>

namespace fa_mlir::emulator {

/// Threads that sleep until the same thing changes.
using WaitQueue = std::vector<Thread *>;

/// Runs the threads of one cluster.
///
/// Time passes in turns. In a turn, each ready lane of one wave runs until it
/// sleeps or yields. So waves drift apart freely, while lanes that follow one
/// path stay together, as on hardware.
class Scheduler {
public:
  /// Every thread runs `body`.
  Scheduler(uint64_t seed, uint64_t stepLimit,
            llvm::function_ref<void(Thread &)> body)
      : random(seed), stepsLeft(stepLimit), body(body) {}

  /// The thread whose code is running on this host thread.
  static Thread &getRunningThread();

  /// Adds a wave whose threads have their stacks.
  void addWave(std::span<Thread> lanes);

  /// Runs for at most `turns`, and then runs `epilogue` if all has ended.
  /// Returns the error if any.
  std::optional<std::string> run(uint64_t turns,
                                 llvm::function_ref<void()> epilogue);
  /// Whether a thread is awake, or asynchronous work has yet to land.
  bool canRun() const;
  bool hasEnded() const { return !liveThreads && deferred.empty(); }
  /// Says what the threads wait for, each run of them on a new line. All that
  /// are left must be asleep.
  std::string describeWaits() const;
  /// Abandons every thread and makes `run` return `message`.
  [[noreturn]] void fail(const llvm::Twine &message);

  /// Suspends `thread` until `queue` is woken. `describe` says what it waits
  /// for, should that never come.
  void sleep(Thread &thread, WaitQueue &queue,
             llvm::function_ref<std::string()> describe);
  void wake(WaitQueue &queue);
  /// For a thread that the caller takes out of its queue.
  void wake(const Thread &thread);
  void yield(Thread &thread);

  /// Runs `work` between turns: at once, soon, or when all threads are stuck.
  void defer(std::function<void()> work);

  /// Returns a seeded number below `count`.
  size_t choose(size_t count) { return random() % count; }

  uint64_t getTurn() const { return turn; }

  /// Counts a step towards the limit that stops endless loops.
  void step(Thread &thread) {
    if (stepsLeft-- == 0)
      thread.fail("the block has reached its step limit; is a loop endless?");
  }

private:
  struct Wave {
    std::span<Thread> lanes;
    uint64_t ready;
    /// The relative chance of getting a turn.
    unsigned weight;
  };

  static void enterThread();
  static void enterLoop();
  void loop();
  Wave *pickWave();
  void runTurn(Wave &wave);
  void landNext();

  std::mt19937_64 random;
  uint64_t stepsLeft;
  uint64_t turn = 0;
  uint64_t turnsLeft = 0;
  unsigned liveThreads = 0;
  std::vector<Wave> waves;
  /// Asynchronous work by the turn at which it lands.
  std::multimap<uint64_t, std::function<void()>> deferred;

  llvm::function_ref<void(Thread &)> body;
  llvm::function_ref<void()> epilogue;
  Thread *running = nullptr;
  /// The loop has its own fiber so that `fail` can leave it too.
  Fiber loopFiber;
  Fiber hostFiber;
  std::optional<std::string> error;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_SCHEDULER_H
