//===- Copies.h - Plans that work on copies of the tensors ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Tiled kernels take rows that are whole, aligned chunks, of a type that the
// matrix unit has. For all other tensors a plan first makes such copies in the
// workspace, and in the end copies its results back. The kernels between do not
// know: their launches bind the tensors' names to the copies. Only a pool of
// pages that is large or misaligned is read in place.

#ifndef FA_CONVERSION_FATOLOOP_COPIES_H
#define FA_CONVERSION_FATOLOOP_COPIES_H

#include "Planner.h"

namespace mlir::fa {

/// A contiguous copy of a tensor in the workspace, or one for each piece.
struct Copy {
  /// The tensor as the caller gives it.
  NamedOperand tensor;
  /// That of each copy, which may be deeper.
  RankedTensorType type;
  SmallVector<Formula, 0> offsets;

  bool isInPieces() const { return offsets.size() > 1; }
  /// Returns the name under which kernels find copy number `index`.
  std::string getName(int64_t index) const {
    return isInPieces() ? getPieceName(tensor.name, index) : tensor.name;
  }
  SmallVector<Formula, 0> getSizes() const;
};

/// Adds the kernel that fills `copies`, or those of outputs back.
KernelLaunch addCopyKernel(const PlanSite &site, AttentionOpInterface op,
                           ArrayRef<Copy> copies);

/// Calls `addPlans` while `op` has tensors as `problem` describes them, and
/// makes the plans that it appends serve the real ones, wherever those lie.
/// Returns why a call may be left over.
std::string addTiledPlans(const PlanSite &site, AttentionOpInterface op,
                          const Problem &problem,
                          function_ref<void()> addPlans);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_COPIES_H
