//===- Access.h - What a thread has done to some bytes --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_ACCESS_H
#define FA_EMULATOR_ACCESS_H

#include "Thread.h"

#include "llvm/ADT/STLExtras.h"

namespace fa_mlir::emulator {

struct Access {
  enum class Kind : uint8_t {
    Read,
    Write,
    /// A write that does not race with others of its kind.
    Atomic,
    /// The same, but only within its block, since its scope is no wider.
    BlockAtomic,
    /// A read of global memory that does not race with those writes.
    AtomicRead,
    /// Adds floats to global memory. Two must be ordered, as writes must, or
    /// the rounding of the sum would differ from run to run.
    Sum,
    /// Gives the bytes to an object, such as a barrier, that is not data.
    Reserve
  };

  /// An ordinary access by `thread`, now.
  static Access by(const Thread &thread, Kind kind) {
    return {thread.site, thread.now(), uint16_t(thread.index), thread.rank,
            kind};
  }

  bool isRead() const { return kind == Kind::Read || kind == Kind::AtomicRead; }
  bool isAtomic() const {
    return kind == Kind::Atomic || kind == Kind::BlockAtomic ||
           kind == Kind::AtomicRead;
  }

  const Site *site;
  /// A clock that follows this stamp follows the end of the access.
  Stamp end;
  uint16_t thread;
  /// The block of that thread, and of the agent in `end`.
  uint8_t rank;
  Kind kind;
  /// Made by a copy engine or a tensor core rather than by the thread.
  bool asynchronous = false;
  /// The span of the swizzle that an asynchronous access applies, or 0.
  uint8_t swizzleBytes = 0;
  /// Which bytes of its cell a recorded access covers.
  uint16_t mask = 0;
};

/// Accesses are recorded for each cell of this size.
constexpr unsigned kCellBytes = 16;

/// Calls `visit` with each cell of a range and the mask of its bytes there.
void forEachCell(uint64_t address, uint64_t bytes, auto visit) {
  while (bytes) {
    uint64_t offset = address % kCellBytes;
    uint64_t count = std::min(bytes, kCellBytes - offset);
    visit(address / kCellBytes, uint16_t(((1u << count) - 1) << offset));
    address += count;
    bytes -= count;
  }
}

/// Takes the bytes of `mask` out of the recorded accesses of a cell.
void forget(auto &accesses, uint16_t mask) {
  for (Access &access : accesses)
    access.mask &= ~mask;
  llvm::erase_if(accesses, [](const Access &access) { return !access.mask; });
}

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_ACCESS_H
