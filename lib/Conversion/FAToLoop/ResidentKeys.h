//===- ResidentKeys.h - A tile of keys, and the queries that see it -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_RESIDENTKEYS_H
#define FA_CONVERSION_FATOLOOP_RESIDENTKEYS_H

#include "QueryTile.h"

namespace mlir::fa {

/// The head and the first row of a tile of queries, and whether the tile needs
/// no mask code.
struct QueryStep {
  Int head, row, isFull;
};

/// The keys that a block works on, while the queries of their group of heads
/// stream past. It is `QueryTile` along the other axis: a tile of scores has a
/// row for each key, and a column for each query.
class ResidentKeys {
public:
  /// `mask` is solved for the queries, and `key` is below the sequence's end.
  ResidentKeys(IRBuilder &b, AttentionOpInterface op, const MaskAnalysis &mask,
               const Storage &storage, ScheduleAttr schedule,
               const SequenceSpans &sequence, Int keyHead, Int key);

  /// Returns how many query tiles the mask leaves, over all heads.
  Int countSteps() const { return tiles * group; }
  QueryStep getStep(Int index) const;

  /// Applies `function` to each element of a tile like the scores of `step`.
  Value map(Value tile, const QueryStep &step, PairFunction function) const;
  /// Hides the queries that the mask rules out, and those past the end.
  Value hide(Value scores, const QueryStep &step) const;

private:
  /// Returns the rows of `heads` that see `keys`.
  Interval getRows(Interval heads, Interval keys,
                   MaskAnalysis::Certainty certainty) const;
  Interval getTileRows(MaskAnalysis::Certainty certainty) const;
  Place getElementPlace(Int tileRow, Int column, const QueryStep &step) const;

  IRBuilder &b;
  mutable AttentionOpInterface op;
  const MaskAnalysis &mask;
  const Storage &storage;
  ScheduleAttr schedule;
  const SequenceSpans sequence;
  const Int key, group, firstHead;
  /// The rows that may see a key, and those that surely see all.
  const Interval visible, plain;
  /// The query tiles of each head that hold the former.
  const Int firstTile, tiles;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_RESIDENTKEYS_H
