//===- GlobalMemory.cpp - The host memory that a launch may touch ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GlobalMemory.h"

using namespace fa_mlir::emulator;
using fa_mlir::runtime::MemoryRange;
using llvm::Twine;

/// Places a stray address relative to the range that was most likely meant.
static std::string describeNearest(std::span<const MemoryRange> ranges,
                                   uint64_t address) {
  if (ranges.empty())
    return "";
  const MemoryRange &nearest =
      *std::ranges::min_element(ranges, {}, [&](const MemoryRange &range) {
        uint64_t end = range.address + range.bytes;
        return address < range.address ? range.address - address
                                       : std::max(address, end) - end;
      });
  return (", at offset " + Twine(int64_t(address - nearest.address)) +
          " of a range of " + Twine(nearest.bytes) + " bytes")
      .str();
}

std::byte *GlobalMemory::access(const Thread &thread, uint64_t address,
                                uint64_t bytes, bool writes) const {
  bool readOnly = false;
  for (const MemoryRange &range : ranges) {
    if (!contains(range, address, bytes))
      continue;
    if (range.writable || !writes)
      return reinterpret_cast<std::byte *>(address);
    readOnly = true;
  }
  if (readOnly)
    thread.fail("writes read-only memory at " + hex(address));
  thread.fail("out-of-bounds access to " + Twine(bytes) +
              " bytes of global memory at " + hex(address) +
              describeNearest(ranges, address));
}
