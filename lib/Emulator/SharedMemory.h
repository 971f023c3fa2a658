//===- SharedMemory.h - A block's shared memory and its races -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_SHAREDMEMORY_H
#define FA_EMULATOR_SHAREDMEMORY_H

#include "Access.h"

#include "llvm/ADT/SmallVector.h"

namespace fa_mlir::emulator {

/// Remembers the last write to each byte and the reads since, and fails on an
/// access that is not ordered after those that it conflicts with.
class SharedMemory {
public:
  /// The memory has the addresses from `begin` to `end`, and starts as NaNs.
  SharedMemory(uint32_t begin, uint32_t end, unsigned waveSize);

  /// Checks and records an access, and returns the host's pointer. An access
  /// that whole waves issue together needs to be ordered for one lane of each.
  std::byte *access(std::span<const Thread> issuers, uint64_t address,
                    uint64_t bytes, const Access &access);
  /// Sets the end of an asynchronous write that was recorded as in flight.
  void land(uint32_t address, uint32_t bytes, Stamp end);
  /// Returns reserved bytes to use as data.
  void unreserve(uint32_t address, uint32_t bytes);

  std::byte *getPointer(uint32_t address) {
    return storage.front().bytes + address;
  }

private:
  struct History {
    llvm::SmallVector<Access, 1> writes;
    llvm::SmallVector<Access, 2> reads;
  };
  struct alignas(256) Line {
    std::byte bytes[256];
  };

  void visit(std::span<const Thread> issuers, uint32_t cell, Access access);
  void checkOrder(std::span<const Thread> issuers, uint32_t cell,
                  const Access &earlier, const Access &access) const;

  uint32_t begin;
  uint32_t end;
  unsigned waveSize;
  /// Starts at address 0, so that host pointers are aligned as addresses are.
  std::vector<Line> storage;
  std::vector<History> cells;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_SHAREDMEMORY_H
