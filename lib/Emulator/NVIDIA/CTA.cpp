//===- CTA.cpp - The state of a block on NVIDIA's GPUs --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CTA.h"

#include "llvm/Support/MathExtras.h"

#include <bit>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;

CTA::CTA(Cluster &cluster, unsigned rank) : Block(cluster, rank) {
  for (std::span<Thread> lanes : divide(kWarpSize))
    warps.push_back({lanes, llvm::maskTrailingOnes<uint32_t>(lanes.size())});
  liveWarps = warps.size();

  // Assume the most that ptxas could give: an even share of the register file.
  static constexpr unsigned kRegisterFile = 64 * 1024;
  unsigned share = llvm::alignDown(kRegisterFile / (liveWarps * kWarpSize), 8);
  for (std::span<Thread> members : divide(kWarpGroupSize)) {
    WarpGroup &group = warpGroups.emplace_back(members);
    group.registers = std::min(share, 256u);
    group.products.agent = createAgent();
  }
}

LaneSet &CTA::getLanes(const Thread &thread, uint32_t mask) {
  if (!(mask >> thread.lane & 1))
    thread.fail("the member mask " + hex(mask) + " leaves out this lane");
  Warp &warp = getWarp(thread);
  return warp.sets.try_emplace(mask, std::popcount(mask & warp.live))
      .first->second;
}

void CTA::convergeWarp(Thread &thread, llvm::function_ref<void()> act) {
  Rendezvous &rendezvous = getLanes(thread, ~0u).rendezvous;
  rendezvous.meet(thread, thread.site, [&] {
    rendezvous.checkWhole(thread, kWarpSize, "warp");
    act();
  });
}

void CTA::convergeWarpGroup(Thread &thread, llvm::function_ref<void()> act) {
  Rendezvous &rendezvous = getWarpGroup(thread).rendezvous;
  rendezvous.meet(thread, thread.site, [&] {
    rendezvous.checkWhole(thread, kWarpGroupSize, "warp group");
    act();
  });
}

void CTA::onExit(Thread &thread) {
  WarpGroup &group = getWarpGroup(thread);
  group.products.checkDrained(thread);
  if (auto queue = stores.find(thread.index); queue != stores.end())
    queue->second.checkDrained();
  if (auto queue = copies.find(thread.index); queue != copies.end())
    queue->second.checkDrained();

  group.rendezvous.leave(scheduler);
  Warp &warp = getWarp(thread);
  uint32_t bit = 1u << thread.lane;
  for (auto &[mask, set] : warp.sets)
    if (mask & bit)
      set.rendezvous.leave(scheduler);
  warp.live &= ~bit;
  if (warp.live)
    return;
  --liveWarps;
  for (NamedBarrier &barrier : namedBarriers)
    barrier.completeIfFull(*this);
}

void CTA::onEnd() {
  for (const auto &[address, barrier] : mbarriers)
    barrier.checkDrained(scheduler);
  if (tensorCore)
    tensorCore->memory.checkNoLeak(scheduler);
}
