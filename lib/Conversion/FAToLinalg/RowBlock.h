//===- RowBlock.h - Some query rows, and their weights --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLINALG_ROWBLOCK_H
#define FA_CONVERSION_FATOLINALG_ROWBLOCK_H

#include "Region.h"

namespace mlir::fa::to_linalg {

/// `exp(score - max)` by key and row, and each row's maximum and sum. Those two
/// include the sink.
struct Weights {
  Value weights, max, sum;
};

/// Consecutive query rows of one head.
struct RowBlock {
  Slice slice(StringRef name, Value tensor) const {
    return sequence.sliceRows(name, tensor, head, first, count);
  }
  /// Returns the part of K or V that they attend to.
  Value readKeys(Value tensor) const {
    return sequence.readKeys(tensor, keyHead);
  }

  /// Returns by key and row the dot products of its rows of `rows` with `keys`.
  Value multiply(Value rows, Value keys) const;
  /// Returns by column and row the sum of `keys`, each times its weight.
  Value weigh(Value weights, Value keys) const;
  /// Returns what the products of Q and K are multiplied by.
  Value getScale() const;
  /// Returns the place of an element, in a `linalg.generic` by key and row.
  Place getPlace() const;
  /// Returns the softmax of the scores that come of those products.
  Weights getWeights(Value dots) const;
  /// Applies any dropout to a tensor by key and row.
  Value dropOut(Value pairs) const;

  LinalgBuilder &b;
  mutable AttentionOpInterface op;
  Sequence &sequence;
  Value head, keyHead, first, count;
};

Int countSequences(LinalgBuilder &b, AttentionOpInterface op);
Int countHeads(LinalgBuilder &b, Value tensor);

/// Builds a loop over the rows of one head of `sequence`, whose body updates
/// `state`.
ValueRange forEachRowBlock(
    LinalgBuilder &b, AttentionOpInterface op, Sequence &sequence, Value head,
    ValueRange state,
    function_ref<SmallVector<Value>(const RowBlock &, ValueRange)> buildBody);

/// Returns the entry of `head` in `operand`, which may have one number for all
/// heads or be absent.
Value getOfHead(LinalgBuilder &b, Value operand, Value head, double otherwise);

/// Builds `sum + weight * element`, to which a weight of 0 adds nothing: what
/// the mask hides may hold NaN.
Value addWeighted(LinalgBuilder &b, Value sum, Value weight, Value element);

} // namespace mlir::fa::to_linalg

#endif // FA_CONVERSION_FATOLINALG_ROWBLOCK_H
