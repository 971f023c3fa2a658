//===- CapturedTensor.h - A tensor that a region reads --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_TILETOTHREADS_CAPTUREDTENSOR_H
#define FA_CONVERSION_TILETOTHREADS_CAPTUREDTENSOR_H

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

namespace mlir::fa {

/// Marks an `fa.read_range` that all lanes of a warp reach together, but each
/// with a box of its own.
constexpr StringLiteral kByLaneAttrName = "fa.by_lane";

/// Reads a tensor of any strides, and gives zeros outside it.
class CapturedTensor {
public:
  CapturedTensor(IRBuilder &b, const Thread &thread, Value tensor,
                 bool broadcast);

  Type getElementType() const { return element; }

  /// Builds whether `index` lies inside dimension `dim`.
  Int has(size_t dim, Value index) const;
  /// Builds the index of the element that is nearest to `index`.
  Int clamp(size_t dim, Value index) const;
  /// Builds whether each row is made of aligned runs of `width` elements.
  Int isMadeOfRuns(int64_t width) const;

  /// Builds the address of an element that is inside.
  Int locate(ValueRange indices) const;
  Value read(ValueRange indices) const;
  /// Reads with no check, at a distance from `origin`. The back ends find that
  /// distance to be a constant, so a fragment's elements share one address.
  Value readNear(ValueRange origin, ValueRange indices) const;
  /// Reads `offset` columns from `origin`, which are `step` bytes each.
  Value readAlong(ValueRange origin, int64_t offset, Int step) const;
  /// Builds that step, in a form that keeps its multiples out of registers.
  Int getColumnStep() const;
  /// Reads one of those runs of up to 8 bytes, `offset` columns from `origin`.
  SmallVector<Value> readRun(ValueRange origin, int64_t offset,
                             int64_t width) const;

private:
  Value fromBits(Int bits) const;
  Int loadAlong(ValueRange origin, int64_t offset, Int step,
                int64_t bytes) const;

  IRBuilder &b;
  const Emitter &emitter;
  HostTensor host;
  Type element;
  Int address;
  bool broadcast;
  SmallVector<Int> sizes, limits;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_TILETOTHREADS_CAPTUREDTENSOR_H
