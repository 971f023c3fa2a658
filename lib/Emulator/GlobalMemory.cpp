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

static bool isInside(std::span<const MemoryRange> ranges, uint64_t address,
                     uint64_t bytes) {
  return llvm::any_of(ranges, [&](const MemoryRange &range) {
    return contains(range, address, bytes);
  });
}

void GlobalMemory::allow(std::span<const MemoryRange> more) {
  for (const MemoryRange &range : more)
    (range.writable ? writable : readOnly).push_back(range);
}

std::byte *GlobalMemory::find(const Thread &thread, uint64_t address,
                              uint64_t bytes, bool writes) const {
  if ((!writes && isInside(readOnly, address, bytes)) ||
      isInside(writable, address, bytes))
    return reinterpret_cast<std::byte *>(address);
  if (isInside(readOnly, address, bytes))
    thread.fail("writes read-only memory at " + hex(address));
  std::vector<MemoryRange> all = readOnly;
  llvm::append_range(all, writable);
  thread.fail("out-of-bounds access to " + Twine(bytes) +
              " bytes of global memory at " + hex(address) +
              describeNearest(all, address));
}

std::byte *GlobalMemory::access(const Thread &thread, uint64_t address,
                                uint64_t bytes, const Access &access) const {
  if (history && isInside(writable, address, bytes))
    history->record(thread, address, bytes, access);
  return find(thread, address, bytes, !access.isRead());
}
