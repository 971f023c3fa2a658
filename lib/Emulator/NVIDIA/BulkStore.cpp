//===- BulkStore.cpp - Bulk copies from shared to global memory -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BulkStore.h"

#include "CTA.h"
#include "Instructions.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::Twine;

StoreQueue::StoreQueue(Thread &thread)
    : thread(thread), reader(thread.block->createAgent()),
      writer(thread.block->createAgent()) {}

StoreQueue &StoreQueue::of(Thread &thread) {
  return CTA::of(thread).stores.try_emplace(thread.index, thread).first->second;
}

StoreQueue::Accesses StoreQueue::describeNext(Access::Kind kind) const {
  Accesses next = {Access::by(thread, Access::Kind::Read),
                   Access::by(thread, kind)};
  next.shared.end = {reader, issued + 1};
  next.global.end = {writer, issued + 1};
  next.shared.asynchronous = next.global.asynchronous = true;
  return next;
}

/// A copy reads and writes in one step here. Clocks report any access that
/// could tell.
void StoreQueue::issue(std::function<void()> move) {
  inFlight.insert(++issued);
  lastStore = thread.site;
  thread.block->scheduler.defer(
      [this, number = issued, move = std::move(move)] {
        move();
        inFlight.erase(number);
        thread.block->scheduler.wake(waiting);
      });
}

void StoreQueue::commit() {
  groups.commit(issued);
  writtenGroups.commit(issued);
}

void StoreQueue::wait(uint64_t pending, bool onlyReads) {
  groups.retire(pending);
  if (!onlyReads)
    writtenGroups.retire(pending);
  while (!inFlight.empty() && *inFlight.begin() <= groups.getRetired())
    thread.block->scheduler.sleep(thread, waiting,
                                  [] { return std::string("a store"); });
  thread.clock.advance({reader, groups.getRetired()});
  thread.clock.advance({writer, writtenGroups.getRetired()});
}

void StoreQueue::checkDrained() const {
  if (groups.getRetired() != issued)
    thread.fail(lastStore->text + " is still outstanding, since no "
                                  "cp.async.bulk.wait_group has covered it");
}

/// Subnormal inputs and results become zeros (PTX ISA 9.7.9.25.4.2).
static void addFloats(std::byte *to, const std::byte *from, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += sizeof(float)) {
    float sum, term;
    std::memcpy(&sum, to + at, sizeof(float));
    std::memcpy(&term, from + at, sizeof(float));
    sum = flush(flush(sum) + flush(term));
    std::memcpy(to + at, &sum, sizeof(float));
  }
}

static void store(Thread &thread, uint64_t global, uint32_t shared,
                  uint32_t bytes, bool adds) {
  static constexpr unsigned kUnitBytes = 16;
  if (bytes % kUnitBytes)
    thread.fail("the size is " + Twine(bytes) +
                " bytes, but must be a multiple of " + Twine(kUnitBytes));
  checkAlignment(thread, global, kUnitBytes);
  checkAlignment(thread, shared, kUnitBytes);

  Block &block = *thread.block;
  StoreQueue &queue = StoreQueue::of(thread);
  StoreQueue::Accesses next =
      queue.describeNext(adds ? Access::Kind::Sum : Access::Kind::Write);
  const std::byte *from =
      block.shared.access({&thread, 1}, shared, bytes, next.shared);
  std::byte *to = block.grid.global.access(thread, global, bytes, next.global);
  queue.issue([=] {
    if (adds)
      addFloats(to, from, bytes);
    else
      std::copy_n(from, bytes, to);
  });
}

/// PTX ISA 9.7.9.25.4.1 and 9.7.9.25.4.2
Action nvidia::decodeBulkStore(Statement &s) {
  bool adds = s.take("reduce");
  if (adds && !(s.take("add") && s.take("f32")))
    return nullptr;
  // The order of the spaces is the direction of the copy.
  if (!llvm::StringRef(s.spelling).contains(".global.shared::cta") ||
      !s.take("global") || !s.take("shared::cta") || !s.take("bulk_group") ||
      !s.hasOperands(s.take("L2::cache_hint") ? "aavv" : "aav"))
    return nullptr;
  return [adds, operands = s.operands](Thread &thread) {
    store(thread, readAddress(thread, operands[0]),
          readAddress(thread, operands[1]), read(thread, operands[2]), adds);
  };
}

/// PTX ISA 9.7.9.27.2.1 and 9.7.9.27.2.2
Action nvidia::decodeBulkGroup(Statement &s) {
  if (s.hasOperands("") && s.take("commit_group"))
    return [](Thread &thread) { StoreQueue::of(thread).commit(); };
  if (!s.hasOperands("v") || !s.take("wait_group"))
    return nullptr;
  return [onlyReads = s.take("read"), pending = s.operands[0]](Thread &thread) {
    StoreQueue::of(thread).wait(read(thread, pending), onlyReads);
  };
}
