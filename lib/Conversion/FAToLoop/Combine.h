//===- Combine.h - Tiles of the parts of a merge --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_COMBINE_H
#define FA_CONVERSION_FATOLOOP_COMBINE_H

#include "Algorithm.h"

namespace mlir::fa {

/// One tile of rows, in every part.
struct PartTiles {
  Value getSequence(StringRef tensor, Value inHead = {}) const {
    return storage.getSequence(tensor, batch, inHead ? inHead : head, rows);
  }
  /// These give `f32`s.
  Value loadOutput(StringRef tensor, Value inHead = {}) const;
  Value loadColumn(StringRef tensor, Value inHead = {}) const;
  /// Returns the LSE of part `number`, or of stats the maxima. A row with no
  /// keys has `-inf`.
  Value loadMaxima(size_t number) const;
  /// Returns the sums that go with those maxima, or null for an LSE.
  Value loadSums(size_t number) const;
  /// Returns `tile` with each row times its factor. A factor of 0 gives zeros,
  /// even of NaN.
  Value weigh(Value tile, Value factors) const;

  IRBuilder &b;
  const Storage &storage;
  const Tiling &tiling;
  Int batch, head, row;
  Span rows;
};

/// Stores the gradients of an `fa.lse_combine_backward` of `count` parts.
void buildPartGradients(const PartTiles &tiles, size_t count);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_COMBINE_H
