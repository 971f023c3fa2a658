//===- GlobalHistory.cpp - Races in global memory -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GlobalHistory.h"

#include "Cluster.h"

#include <bit>

using namespace fa_mlir::emulator;
using llvm::Twine;
using Kind = Access::Kind;

void GlobalHistory::record(const Thread &thread, uint64_t address,
                           uint64_t bytes, const Access &access) {
  Visit visit = {access, thread.block->cluster.serial};
  forEachCell(address, bytes, [&](uint64_t cell, uint16_t mask) {
    visit.mask = mask;
    recordInCell(thread, cell, visit);
  });
}

static bool conflict(const Access &a, const Access &b, bool isNear) {
  if (!(a.mask & b.mask) || (a.isRead() && b.isRead()))
    return false;
  return !a.isAtomic() || !b.isAtomic() ||
         (!isNear &&
          (a.kind == Kind::BlockAtomic || b.kind == Kind::BlockAtomic));
}

void GlobalHistory::recordInCell(const Thread &thread, uint64_t cell,
                                 const Visit &visit) {
  llvm::SmallVectorImpl<Visit> &visits = cells[cell];
  for (const Visit &earlier : visits)
    if (conflict(earlier, visit, earlier.cluster == visit.cluster))
      checkOrder(thread, cell, earlier, visit);

  if (!visit.isRead() && !visit.isAtomic())
    forget(visits, visit.mask);
  bool ordersClusters = thread.block->grid.causality;
  for (Visit &earlier : visits) {
    if (earlier.kind != visit.kind || earlier.mask != visit.mask)
      continue;
    if (earlier.cluster != visit.cluster) {
      if (ordersClusters)
        continue;
      // Whatever conflicts with this access also races with that of a cluster
      // that has ended. So what every block reads is recorded for the first.
      return;
    }
    // Whatever follows an agent's latest access follows its earlier ones.
    if (earlier.rank == visit.rank && earlier.end.agent == visit.end.agent &&
        earlier.asynchronous == visit.asynchronous) {
      earlier = visit;
      return;
    }
  }
  visits.push_back(visit);
}

/// Says what is missing between two accesses.
static const char *explainRace(const Access &earlier, bool isNear,
                               bool ordersClusters) {
  bool needsWait = earlier.asynchronous && !earlier.isRead();
  if (isNear)
    return needsWait ? "no wait shows that work's writes to have ended"
                     : "no barrier orders the two";
  if (!ordersClusters)
    return "both may run at once";
  return needsWait ? "no wait for that work's writes, with a release and an "
                     "acquire after it, orders the two"
                   : "no release and acquire order the two";
}

static const char *adviseOnRace(const Access &earlier, const Access &later) {
  if (earlier.kind == Kind::Sum && later.kind == Kind::Sum)
    return "the bits of the sum depend on their order";
  if (earlier.isAtomic() && later.isAtomic())
    return "the scope of an atomic must cover both blocks";
  return "if the call's indices name one place twice on purpose, allow global "
         "races in the emulator's options";
}

void GlobalHistory::checkOrder(const Thread &thread, uint64_t cell,
                               const Visit &earlier, const Visit &visit) const {
  const Block &block = *thread.block;
  const Causality *causality = block.grid.causality;
  uint32_t other =
      earlier.cluster * block.grid.getClusterBlocks() + earlier.rank;
  bool isOwn = other == block.serial, isNear = earlier.cluster == visit.cluster;
  bool isOrdered = isOwn ? thread.follows(earlier.end)
                   : causality
                       ? causality->follows(thread, other, earlier.end)
                       : isNear && block.cluster.follows(thread, earlier);
  if (!isOrdered)
    failConflict(thread, cell, earlier, visit,
                 Twine("a race, since ") +
                     explainRace(earlier, isNear, causality) + "; " +
                     adviseOnRace(earlier, visit));

  // A release on AMD's GPUs waits only for the writes of its own wave.
  if (thread.waveClock && causality && !isOwn && !earlier.isRead() &&
      !causality->followsFenced(thread, other, earlier.end))
    failConflict(
        thread, cell, earlier, visit,
        "a race, since its wave has no s.waitcnt with vmcnt(0) or "
        "release fence between that write and the barrier before the release");

  // Two asynchronous accesses need no fence only within a block (PTX ISA
  // 8.9.5). The end of a copy brings its own for what is ordinary (9.7.9.25.2).
  if (!causality || !visit.asynchronous || (isOwn && earlier.asynchronous))
    return;
  if (isOwn ? thread.clock.getGloballyFencedTime(earlier.end.agent) <
                  earlier.end.time
            : !causality->followsThroughFence(thread, other, earlier.end))
    failConflict(thread, cell, earlier, visit,
                 "no proxy fence for global memory in this block keeps "
                 "asynchronous work behind that access");
}

void GlobalHistory::failConflict(const Thread &thread, uint64_t cell,
                                 const Visit &earlier, const Visit &visit,
                                 const Twine &problem) const {
  uint64_t address =
      cell * kCellBytes + std::countr_zero<uint16_t>(earlier.mask & visit.mask);
  thread.fail(
      Twine(visit.isRead() ? "reads" : "writes") + " global memory at " +
      hex(address) + ", which thread " + Twine(earlier.thread) +
      describeRank(thread, earlier.rank) +
      (earlier.cluster == visit.cluster
           ? ""
           : " of " + thread.block->grid.describe(clusters[earlier.cluster])) +
      (earlier.isRead() ? " read" : " wrote") + " in " + earlier.site->text +
      ": " + problem);
}
