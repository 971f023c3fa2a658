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
  if (life & Loop)
    loopEnd = offset + bytes;
  if (life & Merge)
    mergeEnd = offset + bytes;
  return offset;
}

int64_t Allocation::getBytes(Life life) const {
  return std::max(life & Loop ? loopEnd : 0, life & Merge ? mergeEnd : 0);
}
