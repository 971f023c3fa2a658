//===- Sequence.h - One sequence in any storage form ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLINALG_SEQUENCE_H
#define FA_CONVERSION_FATOLINALG_SEQUENCE_H

#include "LinalgBuilder.h"

namespace mlir::fa::to_linalg {

/// Returns the dimensions of `tensor`, which is called `name`.
inline Dims getDims(StringRef name, Value tensor) {
  return NamedOperand{name.str(), tensor}.getDims();
}

/// Where one sequence of an `fa.attention` lies. Every offset, length and page
/// number is clamped, so that no access leaves a tensor whatever they hold.
class Sequence {
public:
  /// Reads the index tensors at the builder's position.
  Sequence(LinalgBuilder &b, AttentionOpInterface op, Int batch);

  Int getBatch() const { return batch; }
  /// Returns how many rows of Q and O it has, with any padding.
  Int getRowCount() const { return rows.count; }
  Int getQueryCount() const { return queries; }
  Int getKeyCount() const { return keys.count; }
  /// Return where it starts in a ragged batch, and 0 in any other.
  Int getQueryOffset() const { return rows.first; }
  Int getKeyOffset() const { return isRagged ? keys.first : b.index(0); }
  /// Returns the position that masks see for one of its rows.
  Int getPosition(Int row) const {
    return isTopLeft ? row : row + (keys.count - queries);
  }

  /// Returns `count` of its rows in one head of Q, O or LSE.
  Slice sliceRows(StringRef name, Value tensor, Value head, Value first,
                  Value count) const;

  /// Returns its keys in one head of a tensor like K, which is not paged.
  Slice sliceKeys(Value tensor, Value head) const;
  /// Returns one head of K or V as `[keys, depth]`.
  Value readKeys(Value tensor, Value head);

private:
  struct Range {
    Int first, count;
  };

  /// Returns an element of `indices`, clamped from 0 to `limit`.
  Int lookUp(Value indices, ValueRange position, Value limit) const;
  /// Returns its part of the rows of `tensor`, which without `offsets` is all.
  Range findRows(Value tensor, Value offsets) const;
  Range findKeys();
  Value gatherPages(Value pool, Value head);

  LinalgBuilder &b;
  mutable AttentionOpInterface op;
  bool isRagged, isTopLeft;
  Int batch;
  Range rows;
  Int queries;
  Range keys;
};

} // namespace mlir::fa::to_linalg

#endif // FA_CONVERSION_FATOLINALG_SEQUENCE_H
