//===- Region.h - A mask or a score function at one place -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLINALG_REGION_H
#define FA_CONVERSION_FATOLINALG_REGION_H

#include "Sequence.h"

namespace mlir::fa::to_linalg {

/// One query row and one key, as values of type `index`.
struct Place {
  const Sequence &sequence;
  Int head, row, key;
};

Value toI32(IRBuilder &b, Value index);

/// Builds `body` of the position that `indices` stand for in `tensor`, or else
/// `otherwise` if they lie outside it. `broadcast` is as for `fa.read`.
Value buildIfInside(LinalgBuilder &b, Value tensor, ValueRange indices,
                    bool broadcast, Value otherwise,
                    function_ref<Value(ValueRange)> body);

/// Copies `region` of an `fa.attention` to the builder's position, as upstream
/// ops, and returns what it yields. A score region takes `score`, which is f64,
/// and what is computed from that is f64 too. `others` are values of the region
/// to replace with their copies.
Value evaluate(LinalgBuilder &b, Region &region, const Place &place,
               Value score = nullptr, MutableArrayRef<Value> others = {});

} // namespace mlir::fa::to_linalg

#endif // FA_CONVERSION_FATOLINALG_REGION_H
