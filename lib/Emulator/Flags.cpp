//===- Flags.cpp - Words through which blocks synchronise -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Flags.h"

#include "Block.h"

using namespace fa_mlir::emulator;
using llvm::Twine;
using Kind = Access::Kind;

/// Lets other threads come first, and then checks the access.
static uint32_t &access(Thread &thread, uint64_t address, Kind kind) {
  Block &block = *thread.block;
  block.scheduler.yield(thread);
  return *reinterpret_cast<uint32_t *>(block.access(thread, Space::Global,
                                                    address, sizeof(uint32_t),
                                                    sizeof(uint32_t), kind));
}

void Flags::acquire(Thread &thread, const Flag &flag) {
  for (Causality::Release release : flag.carried)
    causality.acquire(thread, release);
}

void Flags::publish(Thread &thread, Flag &flag, bool releases) {
  ThreadKey writer(thread.block->serial, thread.index);
  if (releases)
    flag.latest[writer] = causality.release(*thread.block, thread.agent,
                                            thread.block->release(thread));
  else if (!repeatsReleases)
    return;
  auto found = flag.latest.find(writer);
  if (found == flag.latest.end())
    return;
  llvm::erase_if(flag.carried, [&](Causality::Release release) {
    return release.source == found->second.source;
  });
  flag.carried.push_back(found->second);
}

static void wake(WaitQueue &queue) {
  for (const Thread *thread : queue)
    thread->block->scheduler.wake(*thread);
  queue.clear();
}

void Flags::wakeAll() {
  for (auto &[address, flag] : flags)
    wake(flag.waiting);
}

void Flags::write(uint32_t &word, Flag &flag, uint32_t value) {
  if (std::exchange(word, value) == value)
    return;
  hasProgressed = true;
  wake(flag.waiting);
}

bool Flags::isPolling(const Thread &thread, Flag &flag, uint32_t value) {
  static constexpr unsigned kRepeatsPerSleep = 8;
  auto [entry, isNew] = flag.polls.try_emplace(
      ThreadKey(thread.block->serial, thread.index), Poll{value});
  Poll &poll = entry->second;
  if (!isNew && poll.value == value)
    return ++poll.repeats % kRepeatsPerSleep == 0;
  poll = {value};
  hasProgressed = true;
  return false;
}

uint32_t Flags::load(Thread &thread, uint64_t address, bool acquires) {
  const uint32_t &word = access(thread, address, Kind::AtomicRead);
  Flag &flag = flags[address];
  if (isPolling(thread, flag, word))
    thread.block->scheduler.sleep(thread, flag.waiting, [&] {
      return ("polls the word at " + hex(address) + ", which stays " +
              Twine(word))
          .str();
    });
  if (acquires)
    acquire(thread, flag);
  return word;
}

void Flags::store(Thread &thread, uint64_t address, uint32_t value,
                  bool releases) {
  uint32_t &word = access(thread, address, Kind::Atomic);
  Flag &flag = flags[address];
  write(word, flag, value);
  flag.carried.clear();
  publish(thread, flag, releases);
}

uint32_t Flags::add(Thread &thread, uint64_t address, uint32_t value,
                    bool acquires, bool releases) {
  uint32_t &word = access(thread, address, Kind::Atomic);
  // Unlike a store, it passes on the releases before it (PTX ISA 8.9.2).
  Flag &flag = flags[address];
  if (acquires)
    acquire(thread, flag);
  publish(thread, flag, releases);
  uint32_t old = word;
  write(word, flag, old + value);
  return old;
}
