//===- Atomics.cpp - LLVM's atomics on global memory ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Atomics.h"

#include "../Flags.h"

#include "llvm/IR/Instructions.h"

using namespace fa_mlir::emulator;
using namespace llvm;

namespace {

/// The address is in slot 0, and so is the result. The value is in slot 1.
class FlagAccess final : public Operation {
public:
  FlagAccess(const Instruction &atomic, AtomicOrdering ordering,
             StringRef location)
      : site{(Twine(atomic.getOpcodeName()) + " (" + location + ")").str()},
        opcode(atomic.getOpcode()), acquires(isAcquireOrStronger(ordering)),
        releases(isReleaseOrStronger(ordering)) {
    argumentSlots = {0, 1};
    if (opcode == Instruction::Store)
      argumentSlots = {1, 0};
    slotCount = 2;
    usesFlags = true;
  }

  void execute(Thread &thread) const override {
    thread.site = &site;
    thread.block->scheduler.step(thread);
    Flags &flags = *thread.block->grid.flags;
    uint64_t *slots = thread.slots;
    if (opcode == Instruction::Load)
      slots[0] = flags.load(thread, slots[0], acquires);
    else if (opcode == Instruction::Store)
      flags.store(thread, slots[0], slots[1], releases);
    else
      slots[0] = flags.add(thread, slots[0], slots[1], acquires, releases);
  }

private:
  Site site;
  unsigned opcode;
  bool acquires, releases;
};

} // namespace

/// AMDGPUUsage, "Memory Scopes". The system's scope has no name.
static bool coversAllBlocks(const Instruction &atomic) {
  std::optional<StringRef> scope =
      atomic.getContext().getSyncScopeName(*getAtomicSyncScopeID(&atomic));
  return scope == "agent" || scope == "" || scope == "agent-one-as" ||
         scope == "one-as";
}

std::unique_ptr<Operation> amd::decodeAtomic(const Instruction &atomic,
                                             StringRef location) {
  AtomicOrdering ordering = AtomicOrdering::NotAtomic;
  if (const auto *load = dyn_cast<LoadInst>(&atomic))
    ordering = load->getOrdering();
  else if (const auto *store = dyn_cast<StoreInst>(&atomic))
    ordering = store->getOrdering();
  else if (const auto *update = dyn_cast<AtomicRMWInst>(&atomic);
           update && update->getOperation() == AtomicRMWInst::Add)
    ordering = update->getOrdering();
  if (!isStrongerThanUnordered(ordering) ||
      !atomic.getAccessType()->isIntegerTy(32) || !coversAllBlocks(atomic))
    return nullptr;
  return std::make_unique<FlagAccess>(atomic, ordering, location);
}

Access::Kind amd::getAtomicKind(const Instruction &atomic) {
  const auto *update = dyn_cast<AtomicRMWInst>(&atomic);
  if (update && update->getOperation() == AtomicRMWInst::FAdd)
    return Access::Kind::Sum;
  return coversAllBlocks(atomic) ? Access::Kind::Atomic
                                 : Access::Kind::BlockAtomic;
}
