//===- AsyncCopy.cpp - cp.async -------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AsyncCopy.h"

#include "CTA.h"
#include "Instructions.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::StringRef;
using llvm::Twine;

CopyQueue::CopyQueue(Thread &thread)
    : thread(thread), agent(thread.block->createAgent()) {}

/// All that is in flight lands together, which saves an event for every 16
/// bytes. Clocks report any access that could tell.
void CopyQueue::scheduleLanding() {
  if (copies.empty() && arrivals.empty())
    thread.block->scheduler.defer([this] { land(); });
}

void CopyQueue::land() {
  Scheduler &scheduler = thread.block->scheduler;
  for (auto [to, from, bytes, sourceBytes] : copies)
    std::fill(std::copy_n(from, sourceBytes, to), to + bytes, std::byte(0));
  for (const Arrival &arrival : arrivals)
    arrival.barrier->arriveAfterCopies(scheduler, arrival.copies);
  copies.clear();
  arrivals.clear();
  landed = issued;
  scheduler.wake(waiting);
}

void CopyQueue::copy(uint32_t to, uint64_t from, uint32_t bytes,
                     uint32_t sourceBytes) {
  if (sourceBytes > bytes)
    thread.fail("the source size is " + Twine(sourceBytes) +
                ", but must be at most " + Twine(bytes));
  Block &block = *thread.block;
  const std::byte *source = nullptr;
  if (sourceBytes) {
    checkAlignment(thread, from, bytes);
    source =
        block.grid.global.access(thread, from, sourceBytes, Access::Kind::Read);
  }
  checkAlignment(thread, to, bytes);
  Access access = Access::by(thread, Access::Kind::Write);
  access.end = {agent, ++issued};
  std::byte *destination = block.shared.access({&thread, 1}, to, bytes, access);
  lastCopy = thread.site;
  scheduleLanding();
  copies.push_back({destination, source, bytes, sourceBytes});
}

void CopyQueue::arriveWhenDone(MBarrier &barrier) {
  barrier.beginCopy(thread);
  tracked = issued;
  scheduleLanding();
  arrivals.push_back({&barrier, {agent, issued}});
}

void CopyQueue::wait(uint64_t pending) {
  groups.retire(pending);
  while (landed < groups.getRetired())
    thread.block->scheduler.sleep(thread, waiting,
                                  [] { return std::string("a copy"); });
  thread.clock.advance({agent, groups.getRetired()});
}

void CopyQueue::checkDrained() const {
  if (std::max(tracked, groups.getRetired()) != issued)
    thread.fail(lastCopy->text + " is still outstanding, since no wait and no "
                                 "mbarrier has covered it");
}

static CopyQueue &getQueue(Thread &thread) {
  return CTA::of(thread).copies.try_emplace(thread.index, thread).first->second;
}

/// PTX ISA 9.7.9.25.3.1
static Action decodeTransfer(Statement &s, StringRef cache) {
  s.takeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  if (s.takeOneOf({"shared", "shared::cta"}).empty() || !s.take("global"))
    return nullptr;
  if (s.hasOperands("aav"))
    s.operands.push_back(Operand(s.operands[2]));
  if (!s.hasOperands("aavv") || s.operands[2].kind != Operand::Kind::Immediate)
    return nullptr;
  uint64_t bytes = s.operands[2].value;
  if (bytes != 16 && (cache != "ca" || (bytes != 4 && bytes != 8)))
    return nullptr;
  // A predicate here would be `ignore-src`, which is not emulated.
  if (s.operands[3].kind == Operand::Kind::Register && s.operands[3].value == 1)
    return nullptr;
  return [bytes, operands = s.operands](Thread &thread) {
    getQueue(thread).copy(readAddress(thread, operands[0]),
                          readAddress(thread, operands[1]), bytes,
                          read(thread, operands[3]));
  };
}

/// PTX ISA 9.7.13.15, `cp.async.mbarrier.arrive`
static Action decodeArrive(Statement &s) {
  bool increments = !s.take("noinc");
  s.takeOneOf({"shared", "shared::cta"});
  if (!s.take("arrive") || !s.take("b64") || !s.hasOperands("a"))
    return nullptr;
  return [increments, address = s.operands[0]](Thread &thread) {
    MBarrier &barrier = MBarrier::find(thread, readAddress(thread, address));
    if (increments)
      barrier.expectArrival();
    getQueue(thread).arriveWhenDone(barrier);
  };
}

Action nvidia::decodeAsyncCopy(Statement &s) {
  if (StringRef cache = s.takeOneOf({"ca", "cg"}); !cache.empty())
    return decodeTransfer(s, cache);
  if (s.take("mbarrier"))
    return decodeArrive(s);
  if (s.hasOperands("") && s.take("commit_group"))
    return [](Thread &thread) { getQueue(thread).commit(); };
  if (s.hasOperands("v") && s.take("wait_group"))
    return [pending = s.operands[0]](Thread &thread) {
      getQueue(thread).wait(read(thread, pending));
    };
  if (s.hasOperands("") && s.take("wait_all"))
    return [](Thread &thread) {
      CopyQueue &queue = getQueue(thread);
      queue.commit();
      queue.wait(0);
    };
  return nullptr;
}
