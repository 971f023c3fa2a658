//===- ClusterInstructions.cpp - Beyond one block -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Cluster.h"
#include "CTA.h"
#include "Instructions.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;

/// PTX ISA 9.7.13.3
Action nvidia::decodeClusterBarrier(Statement &s) {
  bool aligned = s.take("aligned");
  bool waits = s.take("wait");
  if (!s.hasOperands("") || (!waits && !s.take("arrive")))
    return nullptr;
  bool releases = !waits && s.takeOneOf({"release", "relaxed"}) != "relaxed";
  if (waits)
    s.take("acquire");

  return [=](Thread &thread) {
    CTA &cta = CTA::of(thread);
    // A warp meets in any case, and with `.aligned` at one instruction.
    const void *purpose = &cta.cluster;
    cta.getLanes(thread, ~0u)
        .rendezvous.meet(thread, aligned ? thread.site : purpose, [] {});
    if (waits)
      cta.cluster.wait(thread);
    else
      cta.cluster.arrive(thread, releases);
  };
}

/// PTX ISA 9.7.9.23
Action nvidia::decodeMapAddress(Statement &s) {
  if (!s.take("shared::cluster") || s.takeOneOf({"u32", "u64"}).empty() ||
      !s.hasOperands("dvv"))
    return nullptr;
  return [operands = s.operands](Thread &thread) {
    write(thread, operands[0],
          thread.block->cluster.map(thread, read(thread, operands[1]),
                                    read(thread, operands[2])));
  };
}

/// PTX ISA 9.7.13.13. Here a launch ends before the next one starts.
Action nvidia::decodeGridDependency(Statement &s) {
  if (s.takeOneOf({"wait", "launch_dependents"}).empty() || !s.hasOperands(""))
    return nullptr;
  return [](Thread &) {};
}
