//===- Allocation.cpp - Places in shared memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/Allocation.h"

using namespace mlir;
using namespace mlir::fa;

int64_t Allocation::add(tile::BufferType type, int64_t count, Life life) {
  // The swizzle repeats after 8 rows, and works on absolute addresses.
  return addBytes(count * type.getBytes(), life,
                  std::max<int64_t>(1, 8 * type.getSwizzle()));
}

int64_t Allocation::addBytes(int64_t bytes, Life life, int64_t alignment) {
  int64_t offset =
      llvm::divideCeilSigned(getBytes(life), alignment) * alignment;
  for (auto [phase, end] : llvm::enumerate(ends))
    if (life >> phase & 1)
      end = offset + bytes;
  return offset;
}

int64_t Allocation::getBytes(Life life) const {
  int64_t bytes = 0;
  for (auto [phase, end] : llvm::enumerate(ends))
    if (life >> phase & 1)
      bytes = std::max(bytes, end);
  return bytes;
}
