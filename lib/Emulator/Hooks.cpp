//===- Hooks.cpp - What retargeted code calls -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Hooks.h"

using namespace fa_mlir::emulator;

static Thread &enter(const Site *site) {
  Thread &thread = Scheduler::getRunningThread();
  thread.site = site;
  return thread;
}

void hooks::execute(const Operation *operation, uint64_t *slots) {
  Thread &thread = Scheduler::getRunningThread();
  thread.slots = slots;
  operation->execute(thread);
}

void *hooks::access(const MemorySite *site, uint64_t address, uint64_t bytes) {
  if (!bytes)
    return nullptr;
  Thread &thread = enter(site);
  return thread.block->access(thread, site->space, address, bytes,
                              site->alignment, site->kind);
}

void hooks::checkReady(const Site *site, const Target *target, uint32_t bits) {
  if (target->isToken(bits))
    enter(site).fail("uses an asynchronous result before its wait; a wait "
                     "must cover the work, and take and return its registers");
}

void hooks::checkDivision(const Site *site, uint32_t undefined) {
  if (undefined)
    enter(site).fail("divides by zero, or overflows");
}

void hooks::iterate(const Site *site) {
  // A thread that spins must let the one that it waits for run.
  static constexpr unsigned kIterationsPerTurn = 4096;
  Thread &thread = enter(site);
  Scheduler &scheduler = thread.block->scheduler;
  scheduler.step(thread);
  if (++thread.iterations % kIterationsPerTurn == 0)
    scheduler.yield(thread);
}

void hooks::trap(const Site *site) { enter(site).fail("the kernel traps"); }
