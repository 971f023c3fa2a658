//===- NamedBarrier.cpp - The barriers of bar.sync and bar.arrive ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "NamedBarrier.h"

#include "CTA.h"
#include "Instructions.h"

#include <bit>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::Twine;

unsigned NamedBarrier::getExpectedWarps(const CTA &cta) const {
  return expectedThreads ? *expectedThreads / kWarpSize : cta.liveWarps;
}

void NamedBarrier::arrive(Thread &thread, std::optional<uint32_t> threads,
                          bool waits) {
  CTA &cta = CTA::of(thread);
  Warp &warp = cta.getWarp(thread);
  cta.getLanes(thread, ~0u).rendezvous.meet(thread, this, [&] {
    unsigned before = getExpectedWarps(cta);
    expectedThreads = threads;
    if (arrived && before != getExpectedWarps(cta))
      thread.fail("expects " + Twine(getExpectedWarps(cta) * kWarpSize) +
                  " threads, but an earlier arrival expected " +
                  Twine(before * kWarpSize));
    // PTX ISA 9.7.13.1: a warp that has arrived must leave the barrier alone
    // until it is reset.
    uint32_t bit = 1U << (&warp - cta.warps.data());
    if (arrived & bit)
      thread.fail("arrives a second time before the barrier has completed");
    arrived |= bit;
    for (Thread &lane : warp.lanes) {
      if (lane.exited)
        continue;
      lane.release(clock);
      if (waits)
        listeners.push_back(&lane);
    }
    warp.barrierRound = round;
    completeIfFull(cta);
  });

  while (waits && round == warp.barrierRound)
    cta.scheduler.sleep(thread, waiting, [&] {
      return ("barrier " + Twine(this - cta.namedBarriers.data()) + " has " +
              Twine(std::popcount(arrived) * kWarpSize) + " of " +
              Twine(getExpectedWarps(cta) * kWarpSize) + " threads")
          .str();
    });
}

void NamedBarrier::completeIfFull(CTA &cta) {
  if (!arrived || std::cmp_less(std::popcount(arrived), getExpectedWarps(cta)))
    return;
  for (Thread *listener : listeners)
    listener->clock.join(clock);
  listeners.clear();
  clock.clear();
  arrived = 0;
  ++round;
  cta.scheduler.wake(waiting);
}

Action nvidia::decodeBarrier(Statement &s) {
  if (s.opcode == "bar" && s.take("warp"))
    return decodeWarpBarrier(s);
  if (s.opcode == "barrier" && s.take("cluster"))
    return decodeClusterBarrier(s);
  s.take("cta");
  s.take("aligned");
  bool waits = s.take("sync");
  bool counted = s.hasOperands("vv");
  if (waits ? !counted && !s.hasOperands("v") : !counted || !s.take("arrive"))
    return nullptr;

  return [waits, counted, operands = s.operands](Thread &thread) {
    uint32_t id = read(thread, operands[0]);
    if (id >= NamedBarrier::kCount)
      thread.fail("there is no barrier " + Twine(id));
    std::optional<uint32_t> threads;
    if (counted)
      threads = read(thread, operands[1]);
    if (threads && (!*threads || *threads % kWarpSize))
      thread.fail("the count " + Twine(*threads) +
                  " is not a positive multiple of the warp size");
    CTA::of(thread).namedBarriers[id].arrive(thread, threads, waits);
  };
}
