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
  Visit visit = {access, uint32_t(clusters.size() - 1)};
  forEachCell(address, bytes, [&](uint64_t cell, uint16_t mask) {
    visit.mask = mask;
    recordInCell(thread, cell, visit);
  });
}

void GlobalHistory::recordInCell(const Thread &thread, uint64_t cell,
                                 const Visit &visit) {
  llvm::SmallVectorImpl<Visit> &visits = cells[cell];
  for (const Visit &earlier : visits)
    if (earlier.mask & visit.mask &&
        (earlier.kind != visit.kind || visit.kind == Kind::Write))
      checkOrder(thread, cell, earlier, visit);

  if (visit.kind == Kind::Write)
    forget(visits, visit.mask);
  for (Visit &earlier : visits) {
    if (earlier.kind != visit.kind || earlier.mask != visit.mask)
      continue;
    // Whatever conflicts with this access also races with that of a cluster
    // that has ended. So what every block reads is recorded for the first.
    if (earlier.cluster != visit.cluster)
      return;
    // Whatever follows an agent's latest access follows its earlier ones.
    if (earlier.rank == visit.rank && earlier.end.agent == visit.end.agent) {
      earlier = visit;
      return;
    }
  }
  visits.push_back(visit);
}

void GlobalHistory::checkOrder(const Thread &thread, uint64_t cell,
                               const Visit &earlier, const Visit &visit) const {
  bool isNear = earlier.cluster == visit.cluster;
  if (isNear && (earlier.rank == visit.rank
                     ? thread.follows(earlier.end)
                     : thread.block->cluster.follows(thread, earlier)))
    return;

  uint64_t address =
      cell * kCellBytes + std::countr_zero<uint16_t>(earlier.mask & visit.mask);
  thread.fail(
      Twine(visit.kind == Kind::Read ? "reads" : "writes") +
      " global memory at " + hex(address) + ", which thread " +
      Twine(earlier.thread) + describeRank(thread, earlier.rank) +
      (isNear
           ? ""
           : " of " + thread.block->grid.describe(clusters[earlier.cluster])) +
      (earlier.kind == Kind::Read ? " read" : " wrote") + " in " +
      earlier.site->text + ": a race, since " +
      (!isNear                ? "both may run at once"
       : earlier.asynchronous ? "no wait shows that work to have ended"
                              : "no barrier orders the two") +
      "; if the call's indices name one place twice on purpose, allow global "
      "races in the emulator's options");
}
