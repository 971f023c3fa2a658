//===- Warp.cpp - Instructions that a warp runs together ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CTA.h"
#include "Instructions.h"

#include <bit>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::StringRef;
using llvm::Twine;

/// Lanes may meet at different statements of the same kind. These stand for
/// the kinds.
static const struct {
  char shuffle, vote, elect, barrier;
} kPurposes = {};

/// Shows `value` to the other lanes of `mask`, and theirs to this one.
static const LaneSet &exchange(Thread &thread, uint32_t mask,
                               const char &purpose, uint32_t value) {
  CTA &cta = CTA::of(thread);
  LaneSet &set = cta.getLanes(thread, mask);
  set.offered[thread.lane] = value;
  set.rendezvous.meet(thread, &purpose, [&] {
    set.exchanged = set.offered;
    set.present = mask & cta.getWarp(thread).live;
  });
  return set;
}

/// PTX ISA 9.7.9.6
Action nvidia::decodeShuffle(Statement &s) {
  StringRef name = s.takeOneOf({"up", "down", "bfly", "idx"});
  if (name.empty() || !s.take("sync") || !s.take("b32") ||
      !s.hasOperands("pvvvv"))
    return nullptr;
  return [mode = name.front(), operands = s.operands](Thread &thread) {
    const LaneSet &set = exchange(thread, read(thread, operands[4]),
                                  kPurposes.shuffle, read(thread, operands[1]));
    int lane = thread.lane;
    int operand = read(thread, operands[2]) & 31;
    uint32_t control = read(thread, operands[3]);
    int segmentMask = control >> 8 & 31;
    int segment = lane & segmentMask;
    int bound = segment | (control & 31 & ~segmentMask);

    int source = mode == 'u'   ? lane - operand
                 : mode == 'd' ? lane + operand
                 : mode == 'b' ? lane ^ operand
                               : segment | (operand & ~segmentMask);
    bool inRange = mode == 'u' ? source >= bound : source <= bound;
    if (!inRange)
      source = lane;
    // An absent lane gives an unpredictable value.
    write(thread, operands[0],
          set.present >> source & 1 ? set.exchanged[source] : ~0u, inRange);
  };
}

/// PTX ISA 9.7.13.9
Action nvidia::decodeVote(Statement &s) {
  StringRef mode = s.takeOneOf({"all", "any", "uni", "ballot"});
  if (mode.empty() || !s.take("sync") ||
      !s.take(mode == "ballot" ? "b32" : "pred") || !s.hasOperands("dvv"))
    return nullptr;
  return [mode, operands = s.operands](Thread &thread) {
    const LaneSet &set = exchange(thread, read(thread, operands[2]),
                                  kPurposes.vote, read(thread, operands[1]));
    uint32_t ballot = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      ballot |= uint32_t(set.exchanged[lane] != 0) << lane;
    ballot &= set.present;
    bool all = ballot == set.present, any = ballot != 0;
    write(thread, operands[0],
          mode == "all"   ? all
          : mode == "any" ? any
          : mode == "uni" ? all || !any
                          : ballot);
  };
}

/// PTX ISA 9.7.13.14
Action nvidia::decodeElect(Statement &s) {
  if (!s.take("sync") || !s.hasOperands("pv") ||
      s.operands[0].kind != Operand::Kind::Pair)
    return nullptr;
  return [operands = s.operands](Thread &thread) {
    const LaneSet &set =
        exchange(thread, read(thread, operands[1]), kPurposes.elect, 0);
    unsigned leader = std::countr_zero(set.present);
    write(thread, operands[0], leader, leader == thread.lane);
  };
}

/// PTX ISA 9.7.13.2. Of the instructions here, only this one orders memory.
Action nvidia::decodeWarpBarrier(Statement &s) {
  if (!s.take("sync") || !s.hasOperands("v"))
    return nullptr;
  return [members = s.operands[0]](Thread &thread) {
    CTA &cta = CTA::of(thread);
    uint32_t mask = read(thread, members);
    cta.getLanes(thread, mask).rendezvous.meet(thread, &kPurposes.barrier, [&] {
      Warp &warp = cta.getWarp(thread);
      Clock all;
      for (Thread &lane : warp.lanes)
        if ((mask & warp.live) >> lane.lane & 1)
          lane.release(all);
      for (Thread &lane : warp.lanes)
        if ((mask & warp.live) >> lane.lane & 1)
          lane.clock.join(all);
    });
  };
}

/// PTX ISA 9.7.19.5. Asking for more than other warp groups give up blocks.
Action nvidia::decodeRegisterLimit(Statement &s) {
  if (s.takeOneOf({"inc", "dec"}).empty() || !s.take("sync") ||
      !s.take("aligned") || !s.take("u32") || !s.hasOperands("v"))
    return nullptr;
  return [operand = s.operands[0]](Thread &thread) {
    uint32_t count = read(thread, operand);
    if (count < 24 || count > 256 || count % 8)
      thread.fail("the count is " + Twine(count) +
                  ", but must be a multiple of 8 from 24 to 256");
    CTA &cta = CTA::of(thread);
    WarpGroup &group = cta.getWarpGroup(thread);
    cta.convergeWarpGroup(thread, [&] {
      int more = int(count) - int(group.registers);
      while (more > cta.spareRegisters)
        cta.scheduler.sleep(thread, cta.waitingForRegisters, [&] {
          return ("needs " + Twine(more) + " more registers a thread, but " +
                  Twine(cta.spareRegisters) + " are spare")
              .str();
        });
      group.registers = count;
      cta.spareRegisters -= more;
      cta.scheduler.wake(cta.waitingForRegisters);
    });
  };
}
