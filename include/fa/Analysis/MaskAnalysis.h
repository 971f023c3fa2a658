//===- MaskAnalysis.h - Which tiles a mask leaves visible -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ANALYSIS_MASKANALYSIS_H
#define FA_ANALYSIS_MASKANALYSIS_H

#include "fa/Support/Int.h"

#include <array>
#include <vector>

namespace mlir::fa {

/// Reads a mask region as linear inequalities in the query's and the key's
/// position, joined by and, or and not, and builds the integer code that
/// classifies tiles. It errs on the safe side: a condition that it cannot read
/// may hold anywhere, and is sure to hold nowhere.
class MaskAnalysis {
public:
  enum Axis : uint8_t { Queries, Keys };

  /// The positions from `first` to `last`, both included.
  struct Positions {
    Int first, last;
  };

  /// `mask` is the region of an `fa.attention`; an empty one hides nothing.
  explicit MaskAnalysis(Region &mask);

  /// Narrows `range`, on `axis`, to the part that may meet a position in
  /// `other`. If there is none, the result has `first > last`.
  Positions buildVisible(Axis axis, Positions range, Positions other) const;

  /// Builds a condition under which all `queries` see all `keys`.
  Int buildIsFull(IRBuilder &b, Positions queries, Positions keys) const;

  /// Returns whether the mask is a conjunction of inequalities. For a single
  /// position in `other`, `buildVisible` is then exact.
  bool isConvex() const;

  /// Returns whether late queries may see more keys than early ones, or fewer.
  bool isTriangular() const;

  /// `factors[Queries] * i + factors[Keys] * j + constant`.
  struct Linear {
    std::array<int64_t, 2> factors = {0, 0};
    int64_t constant = 0;
  };

  struct Condition {
    enum Kind : uint8_t { NotNegative, All, Any, Unknown };

    Kind kind;
    Linear term = {};
    std::vector<Condition> parts = {};
  };

private:
  Condition condition;
};

} // namespace mlir::fa

#endif // FA_ANALYSIS_MASKANALYSIS_H
