//===- Flags.cpp - Words through which blocks synchronise -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Flags.h"

#include "Block.h"

using namespace fa_mlir::emulator;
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
  std::pair writer(thread.block->serial, thread.index);
  if (releases) {
    flag.latest[writer] =
        causality.release(*thread.block, thread.agent, thread.clock);
    thread.tick();
  }
  // A relaxed write repeats its thread's last release here (PTX ISA 8.8).
  auto found = flag.latest.find(writer);
  if (found == flag.latest.end())
    return;
  llvm::erase_if(flag.carried, [&](Causality::Release release) {
    return release.source == found->second.source;
  });
  flag.carried.push_back(found->second);
}

uint32_t Flags::load(Thread &thread, uint64_t address, bool acquires) {
  uint32_t value = access(thread, address, Kind::AtomicRead);
  if (acquires)
    acquire(thread, flags[address]);
  return value;
}

void Flags::store(Thread &thread, uint64_t address, uint32_t value,
                  bool releases) {
  access(thread, address, Kind::Atomic) = value;
  Flag &flag = flags[address];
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
  return std::exchange(word, word + value);
}
