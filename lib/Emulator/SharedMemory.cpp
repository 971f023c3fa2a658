//===- SharedMemory.cpp - A block's shared memory and its races -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SharedMemory.h"

#include "Cluster.h"

#include <bit>
#include <cstring>

using namespace fa_mlir::emulator;
using llvm::Twine;
using Kind = Access::Kind;

[[noreturn]] static void failConflict(const Thread &thread, uint32_t cell,
                                      const Access &earlier,
                                      const Access &access,
                                      const Twine &problem) {
  uint32_t address = cell * kCellBytes +
                     std::countr_zero<uint16_t>(earlier.mask & access.mask);
  thread.fail(Twine(access.kind == Kind::Read ? "reads" : "writes") +
              " shared memory at " + hex(address) + ", which thread " +
              Twine(earlier.thread) + describeRank(thread, earlier.rank) +
              (earlier.kind == Kind::Read ? " read" : " wrote") + " in " +
              earlier.site->text + ": " + problem);
}

SharedMemory::SharedMemory(uint32_t begin, uint32_t end, unsigned waveSize)
    : begin(begin), end(end), waveSize(waveSize),
      storage(end / sizeof(Line) + 1), cells(end / kCellBytes + 1) {
  // All ones is a NaN in every floating-point type.
  std::memset(storage.data(), 0xff, storage.size() * sizeof(Line));
}

std::byte *SharedMemory::access(std::span<const Thread> issuers,
                                uint64_t address, uint64_t bytes,
                                const Access &access) {
  if (!contains({begin, end - begin, true}, address, bytes))
    issuers.front().fail("out-of-bounds access to " + Twine(bytes) +
                         " bytes of shared memory at " + hex(address) +
                         "; the block has " + hex(begin) + " to " + hex(end));
  Access part = access;
  forEachCell(address, bytes, [&](uint32_t cell, uint16_t mask) {
    part.mask = mask;
    visit(issuers, cell, part);
  });
  return getPointer(address);
}

void SharedMemory::visit(std::span<const Thread> issuers, uint32_t cell,
                         Access access) {
  auto &[writes, reads] = cells[cell];
  for (const Access &write : writes)
    if (write.mask & access.mask)
      checkOrder(issuers, cell, write, access);

  if (access.kind == Kind::Read) {
    // Whatever follows an agent's latest read follows its earlier ones.
    for (Access &read : reads) {
      if (read.end.agent == access.end.agent && read.mask == access.mask &&
          read.rank == access.rank) {
        read = access;
        return;
      }
    }
    reads.push_back(access);
    return;
  }

  for (const Access &read : reads)
    if (read.mask & access.mask)
      checkOrder(issuers, cell, read, access);
  forget(reads, access.mask);
  forget(writes, access.mask);
  writes.push_back(access);
}

void SharedMemory::checkOrder(std::span<const Thread> issuers, uint32_t cell,
                              const Access &earlier,
                              const Access &access) const {
  if (earlier.kind == Kind::Reserve)
    failConflict(issuers.front(), cell, earlier, access,
                 "the bytes hold a live barrier");
  if (earlier.kind == Kind::Atomic && access.kind == Kind::Atomic)
    return;

  bool remote = earlier.rank != access.rank;
  bool needsFence = access.asynchronous && !earlier.asynchronous;
  for (size_t first = 0; first < issuers.size(); first += waveSize) {
    auto wave = issuers.subspan(
        first, std::min<size_t>(waveSize, issuers.size() - first));
    if (llvm::none_of(wave, [&](const Thread &lane) {
          return remote ? lane.block->cluster.follows(lane, earlier)
                        : lane.follows(earlier.end);
        }))
      failConflict(wave.front(), cell, earlier, access,
                   earlier.asynchronous
                       ? "a race, since no wait shows that work to have ended"
                       : "a race, since no barrier orders the two");
    if (needsFence && llvm::none_of(wave, [&](const Thread &lane) {
          return remote ? lane.block->cluster.followsThroughFence(lane, earlier)
                        : lane.followsThroughFence(earlier.end);
        }))
      failConflict(
          wave.front(), cell, earlier, access,
          earlier.kind == Kind::Read
              ? "no proxy fence keeps asynchronous work behind that read"
              : "no proxy fence shows that write to asynchronous work");
  }

  // Data that is copied in unswizzled may have been swizzled beforehand.
  if (access.asynchronous && access.kind == Kind::Read &&
      earlier.swizzleBytes && earlier.swizzleBytes != access.swizzleBytes)
    failConflict(issuers.front(), cell, earlier, access,
                 "it was written with a swizzle of " +
                     Twine(unsigned(earlier.swizzleBytes)) +
                     " bytes, but is read with one of " +
                     Twine(unsigned(access.swizzleBytes)));
}

void SharedMemory::land(uint32_t address, uint32_t bytes, Stamp landed) {
  forEachCell(address, bytes, [&](uint32_t cell, uint16_t mask) {
    for (Access &write : cells[cell].writes)
      if (write.mask & mask)
        write.end = landed;
  });
}

void SharedMemory::unreserve(uint32_t address, uint32_t bytes) {
  forEachCell(address, bytes, [&](uint32_t cell, uint16_t mask) {
    forget(cells[cell].writes, mask);
  });
}
