//===- Dropout.h - Which weights are left out -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_DROPOUT_H
#define FA_DIALECT_FA_TRANSFORMS_DROPOUT_H

#include "fa/Support/Int.h"

namespace mlir::fa {

/// The generator of one sequence. A weight's number is the product of a hash of
/// its row and one of its key. So it takes one multiplication, however a tile
/// is laid out. docs/reference/training.md defines it, and users rely on that.
class Dropout {
public:
  /// `chance` is an `f32`, `seed` an `i64`, and all other numbers are `i32`s.
  Dropout(IRBuilder &b, Value chance, Value seed, Value sequence);

  /// Builds `value`, or 0 if that weight is left out.
  Value apply(Value value, Value head, Value row, Value key) const;

  /// Builds what the weights that are kept are multiplied by.
  static Value buildGain(IRBuilder &b, Value chance);

private:
  IRBuilder &b;
  Value first, second, threshold;
};

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_DROPOUT_H
