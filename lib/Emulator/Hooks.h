//===- Hooks.h - What retargeted code calls -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_HOOKS_H
#define FA_EMULATOR_HOOKS_H

#include "Target.h"

namespace fa_mlir::emulator {

/// A load, a store or an atomic of the kernel.
struct MemorySite : Site {
  Space space;
  Access::Kind kind;
  uint64_t alignment;
};

/// Each of these acts for the running thread, and does not return on an error.
namespace hooks {

void execute(const Operation *operation, uint64_t *slots);
/// Returns the host's pointer for an address of the kernel.
void *access(const MemorySite *site, uint64_t address, uint64_t bytes);
/// Fails if `bits` still stands for a result that is not ready.
void checkReady(const Site *site, const Target *target, uint32_t bits);
void checkDivision(const Site *site, uint32_t undefined);
void iterate(const Site *site);
void trap(const Site *site);

} // namespace hooks
} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_HOOKS_H
