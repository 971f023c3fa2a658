//===- Merge.h - The one merge of partial results -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_COMMON_MERGE_H
#define FA_CONVERSION_COMMON_MERGE_H

#include "fa/Support/Int.h"

namespace mlir::fa {

/// Rows of O that are not normalised, with their maxima and sums. Those stay
/// apart, since beside a huge maximum an f32 has no bits for the sum.
struct Part {
  static Part of(ValueRange values) {
    return {values[0], values[1], values[2]};
  }
  SmallVector<Value> flatten() const { return {output, max, sum}; }

  Value output, max, sum;
};

struct Normalized {
  Value output, lse;
};

/// The arithmetic of a merge, wherever its parts meet: in a block's fragments,
/// in a cluster, or in the lanes that read them from the workspace.
class Merger {
public:
  /// Builds a value of the type of `like` that repeats each row's figure.
  using Spread = std::function<Value(Value rows, Value like)>;

  Merger(IRBuilder &b, Spread spread) : b(b), spreadRows(std::move(spread)) {}

  Part merge(ArrayRef<Part> parts) const;
  /// These take whole sums, of the type of the maxima. A row with no weight
  /// gives zeros.
  Normalized normalize(const Part &part) const;
  Normalized mergeAndNormalize(ArrayRef<Part> parts) const;
  /// Returns what users get as stats: the maxima, and the logs of whole sums.
  SmallVector<Value> getStats(const Part &part) const;

private:
  /// The merged maxima and sums, and each part's weight relative to those.
  struct Weights {
    Value max, sum;
    SmallVector<Value> ofParts;
  };

  Weights weigh(ArrayRef<Part> parts) const;
  /// Builds the sum of that `member` of each part, times its weight.
  Value add(ArrayRef<Part> parts, Value Part::*member,
            ArrayRef<Value> weights) const;
  Value invert(Value sum) const;
  Value getLse(Value max, Value sum) const;
  Value spread(Value rows, Value like) const;

  IRBuilder &b;
  Spread spreadRows;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_COMMON_MERGE_H
