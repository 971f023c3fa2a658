//===- Hazards.h - Where channels need a barrier or a fence ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ANALYSIS_HAZARDS_H
#define FA_ANALYSIS_HAZARDS_H

#include "fa/Dialect/Tile/IR/Tile.h"

namespace mlir::fa {

/// Follows the reads and writes of a kernel's channels along every path, and
/// finds the ops at which one could overtake another. A barrier or a fence
/// serves all channels, so of several neighbours only the first needs it.
class Hazards {
public:
  Hazards() = default;
  /// The matrix unit reads the operands of a product that `isAsynchronous`, and
  /// the threads those of any other.
  Hazards(Operation *kernel, function_ref<bool(tile::MmaOp)> isAsynchronous);

  /// Where all warps fill the slots together: returns whether they must meet
  /// before they read the slot, or before they overwrite it.
  bool needsMeeting(tile::WaitOp op) const { return guarded.contains(op); }
  bool needsMeeting(tile::AcquireOp op) const { return guarded.contains(op); }

  /// A copy engine and a matrix unit do not see the threads' accesses in order.
  /// Returns whether the threads' writes to the slot need a fence before a
  /// product reads it, or their reads before the engine overwrites it.
  bool needsFence(tile::WaitOp op) const { return fenced.contains(op); }
  bool needsFence(tile::ReleaseOp op) const { return fenced.contains(op); }

private:
  class Walk;

  DenseSet<Operation *> guarded, fenced;
};

} // namespace mlir::fa

#endif // FA_ANALYSIS_HAZARDS_H
