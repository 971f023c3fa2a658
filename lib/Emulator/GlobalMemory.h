//===- GlobalMemory.h - The host memory that a launch may touch -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_GLOBALMEMORY_H
#define FA_EMULATOR_GLOBALMEMORY_H

#include "GlobalHistory.h"
#include "fa/Runtime/Driver.h"

namespace fa_mlir::emulator {

class GlobalMemory {
public:
  void allow(std::span<const runtime::MemoryRange> more);

  /// Returns the host's pointer, or fails unless one range allows the access.
  std::byte *find(const Thread &thread, uint64_t address, uint64_t bytes,
                  bool writes) const;
  /// Does the same, and fails on a race.
  std::byte *access(const Thread &thread, uint64_t address, uint64_t bytes,
                    const Access &access) const;
  std::byte *access(const Thread &thread, uint64_t address, uint64_t bytes,
                    Access::Kind kind) const {
    return access(thread, address, bytes, Access::by(thread, kind));
  }

  /// Null if races are allowed.
  GlobalHistory *history = nullptr;

private:
  std::vector<runtime::MemoryRange> readOnly, writable;
};

inline bool contains(const runtime::MemoryRange &range, uint64_t address,
                     uint64_t bytes) {
  return address >= range.address && bytes <= range.bytes &&
         address - range.address <= range.bytes - bytes;
}

/// Fails unless `address` is a multiple of `alignment`, a power of two.
inline void checkAlignment(const Thread &thread, uint64_t address,
                           uint64_t alignment) {
  if (address & (alignment - 1))
    thread.fail("misaligned address " + hex(address) +
                ", which must be a multiple of " + llvm::Twine(alignment));
}

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_GLOBALMEMORY_H
