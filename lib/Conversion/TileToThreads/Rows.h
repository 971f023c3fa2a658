//===- Rows.h - A tile's rows in global memory ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_TILETOTHREADS_ROWS_H
#define FA_CONVERSION_TILETOTHREADS_ROWS_H

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

namespace mlir::fa {

/// Builds the entry of an index tensor at `indices`, as an `i32` up to `limit`.
Int buildLookup(IRBuilder &b, const Emitter &emitter, Value tensor,
                ArrayRef<Int> indices, Int limit);

/// The record that `fa.list_tiles` keeps of the keys that are seen in a tile.
class TileMarks {
public:
  static constexpr int64_t kWordBits = 32, kWhole = -1;

  TileMarks(IRBuilder &b, const Emitter &emitter, Value marks, Int list,
            Int tile);

  /// Load and store the first key that is seen, or `kWhole`.
  Int loadFirst() const { return load(Int::constant(b, 0)); }
  void storeFirst(Int key) const { store(key.like(0), key); }
  /// Stores the word that has the bit of `key`.
  void storeWord(Int key, Int word) const { store(key / kWordBits + 1, word); }
  /// Builds `key` if it is seen, and else one that is.
  Int redirect(Int key) const;

private:
  Int load(Int index) const;
  void store(Int index, Int word) const;

  IRBuilder &b;
  const Emitter &emitter;
  Int address;
};

/// Finds each row of a tile that starts at position `first` of a sequence.
class GlobalRows {
public:
  GlobalRows(IRBuilder &b, const Thread &thread, Value sequence, Value first,
             int64_t tileRows);

  /// Builds whether the sequence has the tile's row `row`.
  Int has(Int row) const;
  /// Builds the address of that row, or else of the nearest that there is.
  Int getAddress(Int row) const;
  /// Builds how many positions the sequence has from the tile's first on.
  Int getRemaining() const { return length - first; }

  /// Loads an element, or else the nearest that there is.
  Value load(Int rowAddress, Int column) const;
  /// Loads the same as an `f32`.
  Value loadWide(Int rowAddress, Int column) const;
  /// Loads `count` aligned `i32`s from an element on, or zeros past the depth.
  Value loadWords(Int rowAddress, Int column, int64_t count) const;
  /// Does the same, but touches no memory unless the row `exists` and has them.
  Value loadWordsIf(Int exists, Int rowAddress, Int column,
                    int64_t count) const;
  /// Stores a vector of consecutive elements, if the tensor is that deep.
  void store(Int rowAddress, Int column, Value run) const;

  int64_t getColumns() const { return columns; }

private:
  IRBuilder &b;
  const Emitter &emitter;
  mutable SequenceOp sequence;
  HostTensor tensor;
  Int first, length;
  int64_t heads, tileRows, columns;
};

/// The runs of consecutive columns in which a thread moves a fragment.
class Runs {
public:
  Runs(const Layout &layout, Type element);

  /// Calls `fn` with the index and the coordinates of each one's first
  /// register.
  void forEach(function_ref<void(int64_t, Point)> fn) const;
  Value get(IRBuilder &b, Value elements, int64_t index) const;

  const Digits registers;
  const int64_t width;
};

/// Where the fragment of an op that may be for a strip lies in the whole tile.
struct Strip {
  template <typename Op>
  Strip(Op op, RankedTensorType fragment)
      : Strip(tile::getLayout(fragment), static_cast<int64_t>(op.getStrip()),
              static_cast<int64_t>(op.getStrips())) {}
  Strip(const Layout &fragment, int64_t index, int64_t count);

  /// It has gaps, for the other strips.
  Layout layout;
  int64_t firstColumn;
};

/// Does the share of one of `warps` in `op`, whose tensor is a stand-in that
/// has no copy.
void fillInPlace(IRBuilder &b, const Thread &thread, tile::CommitOp op,
                 Int buffer, Int warp, int64_t warps);

/// Stores a thread's `elements` of a fragment, as far as `rows` reach.
void storeFromRegisters(IRBuilder &b, const Thread &thread,
                        const GlobalRows &rows, const Layout &layout,
                        Value elements, Int firstColumn);

} // namespace mlir::fa

#endif // FA_CONVERSION_TILETOTHREADS_ROWS_H
