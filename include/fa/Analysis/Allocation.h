//===- Allocation.h - Places in shared memory -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ANALYSIS_ALLOCATION_H
#define FA_ANALYSIS_ALLOCATION_H

#include "fa/Dialect/Tile/IR/Tile.h"

namespace mlir::fa {

/// Places each buffer behind those that are live at the same time. The lowering
/// gives it a kernel's buffers, and the verifier those that a schedule implies.
class Allocation {
public:
  /// A block that takes one tile needs its channels no more when it merges.
  enum Life : uint8_t { Loop = 1, Merge = 2, Always = Loop | Merge };

  /// These return the offset.
  int64_t add(tile::BufferType type, int64_t count = 1, Life life = Always);
  int64_t addBytes(int64_t bytes, Life life = Always, int64_t alignment = 1);

  /// Returns the bytes that are in use at any time of `life`.
  int64_t getBytes(Life life = Always) const;

private:
  int64_t loopEnd = 0, mergeEnd = 0;
};

} // namespace mlir::fa

#endif // FA_ANALYSIS_ALLOCATION_H
