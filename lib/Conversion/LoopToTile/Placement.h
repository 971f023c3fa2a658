//===- Placement.h - Where a schedule puts tiles and steps ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LOOPTOTILE_PLACEMENT_H
#define FA_CONVERSION_LOOPTOTILE_PLACEMENT_H

#include "fa/Support/Int.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

/// A schedule, spelled out as a layout for each tile and a place for each step.
class Placement {
public:
  Placement(const Target &target, ScheduleAttr schedule,
            const Problem &problem);

  const Target &target;
  const ScheduleAttr schedule;
  const Problem problem;
  const Roles roles;
  /// The buffer through which fragments are sealed, if the products are opaque.
  const tile::BufferType sealing;

  /// Returns the fragment that holds a tile or a column, or null if the
  /// schedule's threads cannot share it.
  RankedTensorType getFragmentType(RankedTensorType tile) const;
  /// Returns the same for the product of an `fa.add_product`. If that has fewer
  /// rows than the resident tiles, the groups share out its columns.
  RankedTensorType getPartType(Point shape) const;
  /// Returns the fragments that hold the rows' maxima and their sums, or none.
  /// Until slices are merged, each thread has its own part of a row's sum.
  SmallVector<Type> getStatsTypes(RowStatsType stats) const;

  int64_t getSoftmaxWarps() const { return roles.front().warps; }
  /// Returns whether the scores and O are in tensor memory.
  bool usesTensorMemory() const { return roles.has(Role::Products); }

  /// Builds that part of the groups' turns, if they take any.
  void buildTurn(IRBuilder &b, tile::TurnAction action) const;

  /// Returns whether `step` has a place in the order of a trip.
  bool orders(Step step) const { return llvm::is_contained(order.steps, step); }
  tile::PlaceAttr getPlace(Step step, bool isLate = false) const;
  /// Marks `op` as part of `step`, which if it `isLate` is in the next trip.
  template <typename Op>
  Op place(Step step, Op op, bool isLate = false) const {
    op->setAttr(tile::kPlaceAttrName, getPlace(step, isLate));
    return op;
  }
  /// Puts off each step of `loop` that is placed before a value that it uses,
  /// to its place in a further round of the order.
  void followDependences(scf::ForOp loop) const;

private:
  Layout getLayout(Point shape, Type element) const;

  LoopOrder order;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_LOOPTOTILE_PLACEMENT_H
