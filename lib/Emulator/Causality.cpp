//===- Causality.cpp - The order between blocks ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Causality.h"

#include "Block.h"

using namespace fa_mlir::emulator;

Causality::Member &Causality::getMember(const Block &block) {
  if (members.size() <= block.serial)
    members.resize(block.serial + 1);
  return members[block.serial];
}

Causality::Release Causality::release(const Block &block, Agent agent,
                                      Clock clock) {
  auto [entry, isNew] =
      getMember(block).sources.try_emplace(agent, sources.size());
  if (isNew)
    sources.push_back({block.serial});
  std::vector<Clock> &clocks = sources[entry->second].clocks;
  clocks.push_back(std::move(clock));
  return {entry->second, uint32_t(clocks.size())};
}

bool Causality::learn(Thread &thread, Release release) {
  Block &block = *thread.block;
  auto [entry, isNew] = getMember(block).standIns.try_emplace(release.source);
  if (isNew)
    entry->second = block.createAgent();
  Stamp stamp = {entry->second, release.number};
  if (thread.follows(stamp))
    return false;
  thread.clock.advance(stamp);
  if (const Source &source = sources[release.source];
      source.block == block.serial)
    thread.clock.join(source.clocks[release.number - 1]);
  return true;
}

void Causality::acquire(Thread &thread, Release release) {
  const Source &source = sources[release.source];
  if (!learn(thread, release) || source.block == thread.block->serial)
    return;
  const Clock &clock = source.clocks[release.number - 1];
  for (auto [other, standIn] : members[source.block].standIns)
    if (uint32_t number = clock.getTime(standIn))
      learn(thread, {other, number});
}

bool Causality::follows(const Thread &thread, uint32_t block, Stamp stamp,
                        uint32_t (Clock::*getTime)(Agent) const,
                        bool (Clock::*covers)(Stamp) const) const {
  if (std::max(block, thread.block->serial) >= members.size())
    return false;
  const auto &standIns = members[thread.block->serial].standIns;
  return llvm::any_of(members[block].sources.values(), [&](uint32_t source) {
    const auto *standIn = standIns.find(source);
    if (standIn == standIns.end())
      return false;
    uint32_t number = (thread.clock.*getTime)(standIn->second);
    if (thread.waveClock)
      number = std::max(number, (thread.waveClock->*getTime)(standIn->second));
    return number && (sources[source].clocks[number - 1].*covers)(stamp);
  });
}
