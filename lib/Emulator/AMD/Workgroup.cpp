//===- Workgroup.cpp - The waves of a block, and their barrier ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Workgroup.h"

#include "Instructions.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::amd;
using llvm::Twine;

Wave::Wave(std::span<Thread> lanes)
    : lanes(lanes), rendezvous(lanes.size()), loads(lanes) {
  for (Thread &lane : lanes) {
    lane.waveClock = &clock;
    lane.clock.clear();
  }
}

void Wave::meet(Thread &thread, llvm::function_ref<void()> act,
                const void *purpose) {
  rendezvous.meet(thread, purpose ? purpose : thread.site, [&] {
    order();
    act();
  });
}

void Wave::meetWhole(Thread &thread, llvm::function_ref<void()> act) {
  meet(thread, [&] {
    rendezvous.checkWhole(thread, kWaveSize, "wave");
    act();
  });
}

void Wave::order() {
  for (Thread &lane : lanes) {
    clock.advance({lane.agent, lane.time++});
    if (lane.clock.isEmpty())
      continue;
    // An acquire invalidates the cache that all waves of the block share.
    clock.join(lane.clock);
    completed.join(lane.clock);
    lane.clock.clear();
  }
  loads.gather();
  const Workgroup &group = Workgroup::of(lanes.front());
  if (group.grid.banks)
    banks.flush(group.chip, *group.grid.banks);
}

void Wave::complete(Thread &lane) {
  completed.advance({lane.agent, lane.time++});
}

void Wave::completeGlobally(Thread &lane) {
  completed.advanceFenced({lane.agent, lane.time++});
}

Workgroup::Workgroup(Cluster &cluster, unsigned rank, Chip chip)
    : Block(cluster, rank), chip(chip) {
  for (std::span<Thread> lanes : divide(kWaveSize))
    waves.emplace_back(lanes);
  liveWaves = waves.size();
}

void Workgroup::countBanks(const Thread &thread, uint32_t address,
                           uint32_t bytes, uint32_t alignment,
                           Access::Kind kind) {
  Wave::of(thread).banks.record(thread, address, {bytes, alignment, kind});
}

uint64_t Workgroup::getHandle(const BufferResource &resource) {
  auto [entry, isNew] = handles.try_emplace(resource, resources.size() + 1);
  if (isNew)
    resources.push_back(resource);
  return entry->second;
}

const BufferResource &Workgroup::getResource(const Thread &thread,
                                             uint64_t handle) const {
  if (handle - 1 >= resources.size())
    thread.fail("the buffer resource does not come from make.buffer.rsrc");
  return resources[handle - 1];
}

//===----------------------------------------------------------------------===//
// Synchronisation
//===----------------------------------------------------------------------===//

void Workgroup::completeBarrierIfFull() {
  if (arrivedWaves < liveWaves)
    return;
  for (Wave &wave : waves)
    wave.clock.join(released);
  arrivedWaves = 0;
  ++round;
  scheduler.wake(waiting);
}

void Workgroup::waitAtBarrier(Thread &thread) {
  Wave &wave = Wave::of(thread);
  wave.meet(thread, [&] {
    released.join(wave.completed);
    wave.barrierRound = round;
    ++arrivedWaves;
    completeBarrierIfFull();
  });
  while (round == wave.barrierRound)
    scheduler.sleep(thread, waiting, [&] {
      return ("the barrier has " + Twine(arrivedWaves) + " of " +
              Twine(liveWaves) + " waves")
          .str();
    });
}

/// The back end puts a wait before a release, and counters belong to a wave
/// (AMDGPUUsage, "Memory Model GFX942").
Clock Workgroup::release(Thread &thread) {
  Wave &wave = Wave::of(thread);
  Clock clock = wave.clock;
  clock.join(thread.clock);
  clock.advance({thread.agent, thread.time++});
  for (const Thread &lane : wave.lanes)
    clock.advanceFenced({lane.agent, clock.getTime(lane.agent)});
  return clock;
}

/// A wave's accesses complete before it ends, and the barrier then stops
/// counting it (4.3).
void Workgroup::onExit(Thread &thread) {
  Wave &wave = Wave::of(thread);
  wave.rendezvous.leave(scheduler);
  if (wave.rendezvous.getMemberCount())
    return;
  wave.order();
  wave.loads.checkDrained(thread);
  for (Thread &lane : wave.lanes)
    wave.completeGlobally(lane);
  released.join(wave.clock);
  released.join(wave.completed);
  --liveWaves;
  completeBarrierIfFull();
}

Action amd::decodeBarrier(Call &) {
  return [](Thread &thread) { Workgroup::of(thread).waitAtBarrier(thread); };
}

Action amd::decodeWaveBarrier(Call &) {
  return [](Thread &thread) { Wave::of(thread).meet(thread, [] {}); };
}

/// 12.5, `S_WAITCNT`
Action amd::decodeWait(Call &call) {
  // LLVM may copy a wait into both arms of a branch, so lanes can meet at
  // different ones.
  static const char kPurpose = 0;
  return [counts = call.operands[0]](Thread &thread) {
    Wave &wave = Wave::of(thread);
    auto wait = [&] {
      constexpr unsigned kNoMemoryWait = 63;
      unsigned vmcnt = 0, lgkmcnt = 0;
      for (const Thread &lane : wave.lanes) {
        if (lane.exited)
          continue;
        auto bits = read<uint32_t>(lane, counts);
        vmcnt = std::max(vmcnt, (bits & 15) | (bits >> 14 & 3) << 4);
        lgkmcnt = std::max(lgkmcnt, bits >> 8 & 15);
      }
      if (vmcnt != kNoMemoryWait) {
        wave.loads.retire(vmcnt, wave.completed);
        wave.clock.join(wave.completed);
      }
      // The back end merges and moves accesses, so no other count is sure.
      if (lgkmcnt == 0)
        for (Thread &lane : wave.lanes)
          wave.complete(lane);
      if (vmcnt == 0)
        for (Thread &lane : wave.lanes)
          wave.completeGlobally(lane);
    };
    wave.meet(thread, wait, &kPurpose);
  };
}

/// `S_SLEEP` orders nothing, and may be in a branch that few lanes take.
Action amd::decodeSleep(Call &) {
  return [](Thread &thread) { thread.block->scheduler.yield(thread); };
}
