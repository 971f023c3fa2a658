//===- QueryTile.h - A tile of queries, and the keys that it sees ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_QUERYTILE_H
#define FA_CONVERSION_FATOLOOP_QUERYTILE_H

#include "Storage.h"

#include "fa/Analysis/MaskAnalysis.h"
#include "fa/Dialect/FA/Transforms/Dropout.h"

namespace mlir::fa {

struct KeyTile {
  Int key;
  /// Whether it needs no mask code.
  Int isFull;
  /// Whether the mask's bounds leave all of it, and whether the conditions that
  /// are unsolved do. These are null if there are none of those.
  Value isInBounds = {}, meetsRest = {};
  /// Whether all its keys have the same labels. It is null if no list says so.
  Value isLevel = {};
};

/// What the lists say of a tile.
struct TileClass {
  /// Whether it is full, as the lists mean that, and whether any of it may be
  /// seen.
  Interval visible;
  Value isLevel = {};
};

/// The bit of a list's entry that says `isLevel`.
constexpr int64_t kLevelBit = 1 << 30;

/// The tiles that a block visits: number `begin` up to `end` of a list, or
/// with no list, of the sequence.
struct Route {
  Int begin, end;
  Value list = {};
  /// The positions that the mask's bounds leave to all rows, unless the list
  /// says so.
  std::optional<Interval> plain = {};
};

/// Returns the route of `item` through the lists that `storage` has.
Route getListedRoute(IRBuilder &b, const Storage &storage,
                     const WorkItem &item);
/// Returns the first row of tile number `index` of such a route, whose tiles
/// have `rows` each, and whether it is full.
std::pair<Int, Int> getListedTile(IRBuilder &b, const Storage &storage,
                                  const Route &route, Int index, int64_t rows);

/// The queries and the keys of one sequence.
struct SequenceSpans {
  /// Returns the position that masks see for its first row.
  Int getShift(AttentionOpInterface op) const;
  Place getPlace(AttentionOpInterface op, const Storage &storage,
                 Interval heads, Interval rows, Interval range) const;

  Int batch;
  Span queries, keys;
  /// The queries that are not padding.
  Int length;
};

/// Gives `op` a region that takes `leading`, a row and a column, and yields
/// what `body` makes of them.
Value buildElementwise(IRBuilder &b, Operation *op, TypeRange leading,
                       function_ref<Value(Int, Int)> body);

/// A function of an element of a tile of scores, and of its query and key.
using PairFunction = function_ref<Value(Value, const Place &)>;

/// Gives `op`, whose region takes an element, one that yields `function` of it.
void buildPairwise(IRBuilder &b, Operation *op, PairFunction function,
                   function_ref<Place(Int, Int)> getPlace);

/// Returns the generator for that sequence, if there is dropout.
std::optional<Dropout> buildDropout(IRBuilder &b, const Storage &storage,
                                    Value batch);
inline Value drop(const Dropout &dropout, Value element, const Place &place) {
  return dropout.apply(element, place.head.first, place.row.first,
                       place.key.first);
}

Value buildDefaultScale(IRBuilder &b, AttentionOpInterface op);
/// Returns the `scale` of `op`, or its default.
Value buildScale(IRBuilder &b, AttentionOpInterface op, const Storage &storage);

/// The rows that a block works on, and the keys of their sequence. Everything
/// that depends on positions is here: masks, score functions, scales and sinks.
class QueryTile {
public:
  QueryTile(IRBuilder &b, AttentionOpInterface op, const MaskAnalysis &mask,
            const Storage &storage, ScheduleAttr schedule, const WorkItem &item,
            const Span &queries);

  const WorkItem item;
  const Span queries, keys;
  /// The first row among `queries`.
  const Int row;

  /// Builds `body` for each of the smaller tiles of `parts` that this one has.
  void forEachPart(ScheduleAttr parts,
                   function_ref<void(const QueryTile &)> body) const;

  /// Return the positions that are not padding, of the sequence and the tile.
  Int getLength() const { return length; }
  Int getRealRows() const { return (lastRow + 1 - row).max(0); }
  /// Builds whether no row that is stored is padding.
  Int hasNoPadding() const;

  Int getKeyHead() const;
  /// Returns the key tiles that the mask does not rule out.
  Route getRoute() const;
  KeyTile getKeyTile(const Route &route, Int index) const;
  /// Returns the keys that a row may see.
  Interval getVisibleKeys() const;
  /// Returns how many keys there are up to the last that a row of the sequence
  /// may see.
  Int getSeenLength() const;
  /// Builds whether a row sees `key`.
  Int sees(Int key) const;
  /// Returns the range of the tiles that hold `visible`.
  std::pair<Int, Int> getKeyTiles(Interval visible) const;
  /// Returns keys that the mask's bounds leave to all rows.
  Interval getPlainKeys() const;
  /// Classifies the key tile from `key`.
  TileClass classify(Int key) const;

  /// Returns whether `modify` must come before the softmax. If so it applies
  /// the scale, else that is left to the softmax.
  bool needsModifying() const;
  bool scalesRows() const;
  /// Returns the scale of the scores, less what differs between rows.
  Value getScale() const;
  /// Returns what the scale of V and dropout multiply O by, or null.
  Value getValueScale() const;

  /// Applies the scales and the score function to the scores from `key` on.
  Value modify(Value scores, Value scale, Int key) const;
  /// Applies `function` to each element of such a tile.
  Value map(Value tile, Int key, PairFunction function) const;
  /// Returns the place of one of those elements.
  Place getElementPlace(Int tileRow, Int column, Int key) const;
  /// Hides the keys that the mask rules out, and those past the end.
  Value hide(Value scores, Int key) const { return hide(scores, key, All); }
  /// Does the same, but skips the kind of condition that `tile` meets.
  Value hide(Value scores, const KeyTile &tile) const;
  /// Returns a column with each row's sink.
  Value getSinks(RankedTensorType type) const;

private:
  /// `LevelRest` is `Rest` for a tile whose first key stands for all.
  enum Conditions : uint8_t { Bounds, Rest, LevelRest, All };
  Value hide(Value scores, Int key, Conditions conditions) const;
  /// Builds the interval of the conditions that are unsolved.
  Interval meetsRest(const Intervals &values) const;
  /// Returns whether the lists say which tiles are level.
  bool listsLevelTiles() const;

  Interval getAllKeys() const { return {row.like(0), keys.length - 1}; }
  Value readScale(StringRef name, Value head) const;

  Place getPlace(Interval heads, Interval rows, Interval keys) const;
  Place getTilePlace(Interval keys) const;
  Int getFirstKey(Int tileRow, Int key) const;

  IRBuilder &b;
  mutable AttentionOpInterface op;
  const MaskAnalysis &mask;
  const Storage &storage;
  ScheduleAttr schedule;
  /// The queries that are not padding, and the last of them in this tile.
  const Int length, lastRow;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_QUERYTILE_H
