//===- Rendezvous.cpp - Where threads meet to act as one ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rendezvous.h"

#include "Block.h"

using namespace fa_mlir::emulator;
using llvm::Twine;

void Rendezvous::meet(Thread &thread, const void *purpose,
                      llvm::function_ref<void()> act) {
  if (arrived++ == 0) {
    first = &thread;
    firstPurpose = purpose;
  } else if (purpose != firstPurpose) {
    thread.fail("diverges from thread " + Twine(first->index) +
                ", which is at " + first->site->text);
  }

  Scheduler &scheduler = thread.block->scheduler;
  for (uint64_t joined = round; arrived < members;) {
    scheduler.sleep(thread, waiting, [&] {
      return (Twine(arrived) + " of " + Twine(members) + " threads have come")
          .str();
    });
    if (round != joined)
      return;
  }
  act();
  arrived = 0;
  ++round;
  scheduler.wake(waiting);
  // The last to come goes on in the same turn as the rest of its wave.
  scheduler.yield(thread);
}

void Rendezvous::leave(Scheduler &scheduler) {
  --members;
  scheduler.wake(waiting);
}

void Rendezvous::checkWhole(const Thread &thread, unsigned size,
                            const char *group) const {
  if (members != size)
    thread.fail("needs a whole " + Twine(group) + ", but has " +
                Twine(members) + " threads");
}
