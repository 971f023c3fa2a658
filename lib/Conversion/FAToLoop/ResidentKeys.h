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
  /// Whether it starts a pass over the tiles, and whether it ends one.
  Int isFirst, isLast;
};

/// The order of the steps. By default they are one pass from the last tile to
/// the first, which takes each in all heads of the group.
struct Walk {
  /// Whether it starts from the first tile instead, if it may.
  Value rises = {};
  /// Whether each head has a pass of its own.
  bool byHead = false;
};

/// The keys that a block works on, while the queries of their group of heads
/// stream past. It is `QueryTile` along the other axis: a tile of scores has a
/// row for each key, and a column for each query.
class ResidentKeys {
public:
  ResidentKeys(IRBuilder &b, AttentionOpInterface op, const MaskAnalysis &mask,
               const Storage &storage, ScheduleAttr schedule,
               const WorkItem &item, const SequenceSpans &sequence);

  /// Builds the work loop, and `body` for each tile of the first `heads` that
  /// has keys. `mask` is solved for the queries.
  static void forEach(IRBuilder &b, AttentionOpInterface op,
                      const MaskAnalysis &mask, const Storage &storage,
                      ScheduleAttr schedule, Int heads,
                      function_ref<void(const ResidentKeys &)> body);

  /// Builds `body` if `item` has keys.
  static void forItem(IRBuilder &b, AttentionOpInterface op,
                      const MaskAnalysis &mask, const Storage &storage,
                      ScheduleAttr schedule, const WorkItem &item,
                      function_ref<void(const ResidentKeys &)> body);

  const WorkItem item;
  const SequenceSpans sequence;
  /// The first key.
  const Int key;

  /// Returns the range of the query tiles that may see a key.
  std::pair<Int, Int> getQueryTiles() const;
  /// Builds whether the query tile from `row` needs no mask code in any head,
  /// and whether it may see a key.
  Interval classify(Int row) const;
  /// Builds whether those queries surely see all the keys, and whether they may
  /// see one.
  Interval areSeenBy(Interval heads, Interval rows) const;

  /// Returns the query tiles that the mask leaves.
  Route getRoute() const;
  Int countSteps(const Route &route) const;
  QueryStep getStep(const Route &route, Int index, Walk walk = {}) const;
  /// Returns the index that a step would have in its pass, with no mask.
  Int getPosition(Int head, Int row, Walk walk) const;
  /// Returns the rows that may see any of `keys`, in the tile's heads.
  Interval getRows(Interval keys) const {
    return getRows(ownHeads, keys, MaskAnalysis::Possibly);
  }
  Interval getHeads() const { return ownHeads; }
  /// Builds whether the sequence has all the tile's keys.
  Int isWhole() const;

  /// Applies `function` to each element of a tile like the scores of `step`.
  Value map(Value tile, const QueryStep &step, PairFunction function) const;
  /// Hides the queries that the mask rules out, and those past the end. With
  /// `spareKeys` it hides the keys past the end too.
  Value hide(Value scores, const QueryStep &step, bool spareKeys) const;

private:
  /// Returns the rows of `heads` that see `keys`.
  Interval getRows(Interval heads, Interval keys,
                   MaskAnalysis::Certainty certainty) const;
  Place getElementPlace(Int tileRow, Int column, const QueryStep &step) const;

  IRBuilder &b;
  mutable AttentionOpInterface op;
  const MaskAnalysis &mask;
  const Storage &storage;
  ScheduleAttr schedule;
  const Int group;
  /// The query heads and the keys of the tile. A tile of one key is a point, on
  /// which the mask is evaluated and not merely bounded.
  const Interval ownHeads, ownKeys;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_RESIDENTKEYS_H
