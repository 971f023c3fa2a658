//===- Algorithm.h - Kernels as steps on tiles ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_ALGORITHM_H
#define FA_CONVERSION_FATOLOOP_ALGORITHM_H

#include "Balance.h"

namespace mlir::fa {

/// What a kernel is built for.
struct Tiling {
  ScheduleAttr schedule;
  TileDepths depths;
  /// The number of partitions of the keys.
  Formula splits = 1;
  /// Where the key tiles to visit are listed, if they are.
  std::optional<TileLists> lists = {};
  /// How the work is shared out, with `order = balanced`.
  std::optional<Balance> balance = {};
  /// The elements of the weights.
  Type weights = {};
  /// Whether a softcap may use the chip's instruction for `tanh`.
  bool hasTanh = false;
  /// In a loop of the backward pass: whether it streams its queries' numbers,
  /// whether the first query of a step then has an origin if any does, and
  /// `ScheduleRules::runsAhead`.
  bool streamsNumbers = false, peeks = false, runsAhead = true;

  RankedTensorType getTileType(int64_t columns, Type element) const {
    return RankedTensorType::get({schedule.getStackedRows(), columns}, element);
  }
  RankedTensorType getColumnType() const {
    return RankedTensorType::get({schedule.getStackedRows()},
                                 Float32Type::get(schedule.getContext()));
  }
};

/// Builds the body of a kernel that computes `op`.
void buildAttention(IRBuilder &b, AttentionOp op, const MaskAnalysis &mask,
                    const Tiling &tiling);

/// Builds the body of a kernel that merges the parts of an `fa.lse_combine`,
/// or those that an `fa.attention` left in the workspace, or gives the
/// gradients of the former.
void buildCombine(IRBuilder &b, DescriptionOpInterface op,
                  const Tiling &tiling);
/// Returns the trips of that kernel's work loop.
Formula getCombineCount(DescriptionOpInterface op, ScheduleAttr schedule);

/// Returns the dot product of the first `depth` columns of each row of two
/// tiles.
Value buildRowDots(IRBuilder &b, Value lhs, Value rhs, int64_t depth);

/// A tile of O that is not normalised, and the maxima and sums of its rows.
struct Partial {
  Value output, stats;
};

/// Merges tiles, each of which is `slices` parts on top of each other.
Partial buildMerge(IRBuilder &b, ValueRange outputs, ValueRange stats,
                   int64_t slices = 1);

/// Normalises `partial`, and stores O in the type of `out`, and its LSE if that
/// is wanted.
void storeResult(IRBuilder &b, const Storage &storage, Partial partial,
                 function_ref<Value(StringRef)> getSequence, Value row);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_ALGORITHM_H
