//===- Scheduler.cpp - Runs threads and asynchronous work -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scheduler.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/MathExtras.h"

using namespace fa_mlir::emulator;
using llvm::Twine;

static thread_local Scheduler *active = nullptr;

Thread &Scheduler::getRunningThread() { return *active->running; }

void Scheduler::addWave(std::span<Thread> lanes) {
  for (Thread &thread : lanes) {
    thread.wave = waves.size();
    thread.lane = &thread - lanes.data();
    thread.fiber.start(thread.stack, enterThread);
  }
  liveThreads += lanes.size();
  // Very unequal weights let one wave run far ahead of another.
  waves.push_back({lanes, llvm::maskTrailingOnes<uint64_t>(lanes.size()),
                   1u << 3 * (random() % 3)});
}

std::optional<std::string> Scheduler::run(uint64_t turns,
                                          llvm::function_ref<void()> lastWork) {
  static thread_local StackPool loopStack;
  if (!loopStack.reserve(1, 256 * 1024))
    return "the host has no memory for the scheduler's stack";
  turnsLeft = turns;
  epilogue = lastWork;
  active = this;
  loopFiber.start(loopStack[0], enterLoop);
  hostFiber.switchTo(loopFiber);
  active = nullptr;
  return std::move(error);
}

bool Scheduler::canRun() const {
  return !deferred.empty() || std::ranges::any_of(waves, &Wave::ready);
}

void Scheduler::fail(const Twine &message) {
  error = message.str();
  Fiber().switchTo(hostFiber);
  llvm_unreachable("a failed launch was resumed");
}

void Scheduler::enterThread() {
  Scheduler &self = *active;
  Thread &thread = *self.running;
  self.body(thread);
  --self.liveThreads;
  thread.fiber.switchTo(self.loopFiber);
}

void Scheduler::enterLoop() {
  Scheduler &self = *active;
  self.loop();
  if (self.hasEnded())
    self.epilogue();
  self.loopFiber.switchTo(self.hostFiber);
}

void Scheduler::loop() {
  for (; turnsLeft; --turnsLeft, ++turn) {
    while (!deferred.empty() && deferred.begin()->first <= turn)
      landNext();
    if (Wave *wave = pickWave())
      runTurn(*wave);
    else if (!deferred.empty())
      landNext();
    else
      return;
  }
}

Scheduler::Wave *Scheduler::pickWave() {
  unsigned total = 0;
  for (const Wave &wave : waves)
    total += wave.ready ? wave.weight : 0;
  if (!total)
    return nullptr;
  unsigned ticket = random() % total;
  for (Wave &wave : waves) {
    if (!wave.ready)
      continue;
    if (ticket < wave.weight)
      return &wave;
    ticket -= wave.weight;
  }
  llvm_unreachable("the ticket is below the total");
}

void Scheduler::runTurn(Wave &wave) {
  uint64_t ready = std::exchange(wave.ready, 0);
  unsigned width = llvm::PowerOf2Ceil(wave.lanes.size());
  unsigned flip = random() % width;
  for (unsigned position = 0; position < width; ++position) {
    unsigned lane = position ^ flip;
    if (!(ready >> lane & 1))
      continue;
    running = &wave.lanes[lane];
    loopFiber.switchTo(running->fiber);
  }
}

void Scheduler::sleep(Thread &thread, WaitQueue &queue,
                      llvm::function_ref<std::string()> describe) {
  thread.describeWait = describe;
  queue.push_back(&thread);
  thread.fiber.switchTo(loopFiber);
}

void Scheduler::wake(WaitQueue &queue) {
  for (Thread *thread : queue)
    wake(*thread);
  queue.clear();
}

void Scheduler::wake(const Thread &thread) {
  waves[thread.wave].ready |= uint64_t(1) << thread.lane;
}

void Scheduler::yield(Thread &thread) {
  wake(thread);
  thread.fiber.switchTo(loopFiber);
}

void Scheduler::defer(std::function<void()> work) {
  // Even the longest delay ends, for the sake of threads that poll.
  static constexpr uint64_t kDelays[] = {1, 64, 8192};
  uint64_t longest = kDelays[random() % std::size(kDelays)];
  deferred.emplace(turn + random() % longest, std::move(work));
}

void Scheduler::landNext() { deferred.extract(deferred.begin()).mapped()(); }

std::string Scheduler::describeWaits() const {
  struct Run {
    unsigned first, last;
    std::string wait;
  };
  std::vector<Run> runs;
  for (const Wave &wave : waves) {
    for (const Thread &thread : wave.lanes) {
      if (thread.exited)
        continue;
      std::string wait = describeRank(thread, thread.rank) + ", " +
                         thread.site->text + ": " + thread.describeWait();
      if (!runs.empty() && runs.back().last + 1 == thread.index &&
          runs.back().wait == wait)
        ++runs.back().last;
      else
        runs.push_back({thread.index, thread.index, std::move(wait)});
    }
  }

  std::string message;
  for (const auto &[first, last, wait] : runs) {
    message += first == last
                   ? ("\n  thread " + Twine(first)).str()
                   : ("\n  threads " + Twine(first) + "-" + Twine(last)).str();
    message += wait;
  }
  return message;
}
