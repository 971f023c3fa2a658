//===- TensorCopy.cpp - Copies by the tensor memory accelerator -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CTA.h"
#include "Instructions.h"
#include "Swizzle.h"
#include "TensorMap.h"

#include "fa/Runtime/ElementType.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using fa_mlir::runtime::TensorMapDescription;
using llvm::Twine;

namespace {

/// A box of a tensor and its place in shared memory (PTX ISA 5.5.3).
struct Box {
  struct Chunk {
    uint32_t shared;
    /// The bytes inside the tensor, which are the chunk's first.
    uint32_t inside;
    std::byte *global;
  };

  /// Checks the box that `tile`, an address with coordinates, names.
  Box(Thread &thread, const Operand &tile, uint32_t shared, bool stores);
  /// Records what a copy does to each of the two memories.
  void claim(Thread &thread, Access shared, const Access &global) const;

  std::vector<Chunk> chunks;
  unsigned swizzleBytes;
};

} // namespace

/// The address of a row of a box, unless the row is outside the tensor.
static std::optional<uint64_t> locateRow(const TensorMapDescription &tensor,
                                         std::span<const int64_t> corner,
                                         uint64_t row) {
  uint64_t address = tensor.address;
  for (unsigned axis = 1; axis < tensor.rank; ++axis) {
    uint64_t coordinate = corner[axis] + row % tensor.box[axis];
    if (coordinate >= tensor.sizes[axis])
      return std::nullopt;
    address += coordinate * tensor.byteStrides[axis - 1];
    row /= tensor.box[axis];
  }
  return address;
}

Box::Box(Thread &thread, const Operand &tile, uint32_t shared, bool stores) {
  TensorMapDescription tensor =
      readTensorMap(thread, readAddress(thread, tile));
  const std::vector<Operand> &coordinates = tile.elements[1].elements;
  if (coordinates.size() != tensor.rank)
    thread.fail("has " + Twine(coordinates.size()) +
                " coordinates, but the tensor map has rank " +
                Twine(tensor.rank));
  std::array<int64_t, TensorMapDescription::kMaxRank> corner;
  uint64_t rows = 1;
  for (unsigned axis = 0; axis < tensor.rank; ++axis) {
    corner[axis] = int32_t(read(thread, coordinates[axis]));
    if (stores && corner[axis] < 0)
      thread.fail("a store starts at the negative coordinate " +
                  Twine(corner[axis]));
    rows *= axis ? tensor.box[axis] : 1;
  }

  int64_t elementBytes = getTypeBytes(tensor.type);
  int64_t rowBytes = tensor.box[0] * elementBytes;
  int64_t start = corner[0] * elementBytes;
  int64_t limit = tensor.sizes[0] * elementBytes;
  swizzleBytes = tensor.swizzleBytes;
  checkAlignment(thread, shared, 128);
  if (start % kChunkBytes)
    thread.fail("misaligned box, which starts " + Twine(start) +
                " bytes into a row instead of a multiple of 16");
  if (swizzleBytes && rowBytes != swizzleBytes)
    thread.fail("a box that is narrower than its swizzle is not emulated");
  if (rows * rowBytes > Block::kSharedWindow)
    thread.fail("out-of-bounds box of " + Twine(rows * rowBytes) + " bytes");

  const GlobalMemory &global = thread.block->grid.global;
  chunks.reserve(rows * rowBytes / kChunkBytes);
  for (uint64_t row = 0; row < rows; ++row) {
    std::optional<uint64_t> address = locateRow(tensor, corner, row);
    for (int64_t at = start; at < start + rowBytes; at += kChunkBytes) {
      Chunk &chunk = chunks.emplace_back(swizzle(shared, swizzleBytes));
      shared += kChunkBytes;
      if (!address || at < 0 || at >= limit) {
        // Seen on an H100: filling an element touches the start of the map.
        if (!stores)
          global.find(thread, tensor.address, 1, /*writes=*/false);
        continue;
      }
      chunk.inside = std::min<int64_t>(kChunkBytes, limit - at);
      chunk.global = global.find(thread, *address + at, chunk.inside, stores);
    }
  }
}

void Box::claim(Thread &thread, Access shared, const Access &global) const {
  shared.swizzleBytes = swizzleBytes;
  Block &block = *thread.block;
  for (const Chunk &chunk : chunks) {
    block.shared.access({&thread, 1}, chunk.shared, kChunkBytes, shared);
    if (chunk.inside)
      block.grid.global.access(thread, uint64_t(chunk.global), chunk.inside,
                               global);
  }
}

static void load(Thread &thread, Box box, MBarrier &barrier) {
  Access shared = Access::by(thread, Access::Kind::Write);
  shared.end = {barrier.getAgent(), Stamp::kInFlight};
  // Where a load ends is not known yet, so it counts as reading at once.
  Access global = Access::by(thread, Access::Kind::Read);
  shared.asynchronous = global.asynchronous = true;
  box.claim(thread, shared, global);
  barrier.beginCopy(thread);
  Block &block = *thread.block;
  block.scheduler.defer([&block, &barrier, box = std::move(box)] {
    // The bytes outside the tensor count too.
    Stamp end =
        barrier.completeCopy(block.scheduler, box.chunks.size() * kChunkBytes);
    for (const Box::Chunk &chunk : box.chunks) {
      std::byte *to = block.shared.getPointer(chunk.shared);
      std::memset(to, 0, kChunkBytes);
      std::copy_n(chunk.global, chunk.inside, to);
      block.shared.land(chunk.shared, kChunkBytes, end);
    }
  });
}

static void store(Thread &thread, Box box) {
  StoreQueue &queue = StoreQueue::of(thread);
  auto [shared, global] = queue.describeNext(Access::Kind::Write);
  box.claim(thread, shared, global);
  queue.issue([&block = *thread.block, box = std::move(box)] {
    for (const Box::Chunk &chunk : box.chunks)
      std::copy_n(block.shared.getPointer(chunk.shared), chunk.inside,
                  chunk.global);
  });
}

/// PTX ISA 9.7.9.27.1.2
static Action decodeTensorCopy(Statement &s) {
  s.take("tile");
  if (s.take("L2::cache_hint")) {
    if (s.operands.empty() || !s.operands.back().isValue())
      return nullptr;
    s.operands.pop_back();
  }
  bool loads = s.hasOperands("ata");
  if (!loads && !s.hasOperands("ta"))
    return nullptr;
  size_t rank = s.operands[loads].elements[1].elements.size();
  if (!s.take(std::to_string(rank) + "d") || !s.take("global"))
    return nullptr;

  if (loads && !s.takeOneOf({"shared::cta", "shared::cluster"}).empty() &&
      s.take("mbarrier::complete_tx::bytes"))
    return [operands = s.operands](Thread &thread) {
      MBarrier &barrier =
          MBarrier::find(thread, readAddress(thread, operands[2]));
      load(thread,
           Box(thread, operands[1], readAddress(thread, operands[0]),
               /*stores=*/false),
           barrier);
    };
  if (!loads && s.take("shared::cta") && s.take("bulk_group"))
    return [operands = s.operands](Thread &thread) {
      store(thread, Box(thread, operands[0], readAddress(thread, operands[1]),
                        /*stores=*/true));
    };
  return nullptr;
}

/// There is no cache to fill, but the box must be one that a load could name.
static Action decodeTensorPrefetch(Statement &s) {
  s.take("tile");
  if (!s.hasOperands("t") || !s.take("tensor") || !s.take("L2") ||
      !s.take("global") ||
      !s.take(std::to_string(s.operands[0].elements[1].elements.size()) + "d"))
    return nullptr;
  return [tile = s.operands[0]](Thread &thread) {
    [[maybe_unused]] Box box(thread, tile, /*shared=*/0, /*stores=*/false);
  };
}

Action nvidia::decodeCopy(Statement &s) {
  if (!s.take("async"))
    return nullptr;
  if (!s.take("bulk"))
    return decodeAsyncCopy(s);
  if (s.take("prefetch"))
    return decodeTensorPrefetch(s);
  if (s.take("tensor"))
    return decodeTensorCopy(s);
  return s.operands.size() > 1 ? decodeBulkStore(s) : decodeBulkGroup(s);
}

Action nvidia::decodePrefetch(Statement &s) {
  s.takeOneOf({"param", "const"});
  if (!s.take("tensormap") || !s.hasOperands("a"))
    return nullptr;
  return [address = s.operands[0]](Thread &thread) {
    readTensorMap(thread, readAddress(thread, address));
  };
}
