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
  /// The phases in which a buffer is live. A block finds its work, and then for
  /// each tile runs the key loop and merges what that gives.
  enum Life : uint8_t { Start = 1, Loop = 2, Merge = 4, Always = 7 };

  /// Returns the life of the words through which warps share an `fa.cut_work`.
  /// With a copy engine, no barrier keeps the first copies behind their reads.
  static Life getLifeOfCut(bool hasEngine) {
    return hasEngine ? Always : Start;
  }

  /// These return the offset.
  int64_t add(tile::BufferType type, int64_t count = 1, Life life = Always);
  int64_t addBytes(int64_t bytes, Life life = Always, int64_t alignment = 1);

  /// Returns the bytes that are in use at any time of `life`.
  int64_t getBytes(Life life = Always) const;

private:
  /// Where the buffers of each phase end.
  std::array<int64_t, 3> ends = {};
};

} // namespace mlir::fa

#endif // FA_ANALYSIS_ALLOCATION_H
