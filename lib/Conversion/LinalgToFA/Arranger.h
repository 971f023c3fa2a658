//===- Arranger.h - Give tensors the dimensions of fa.attention -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_ARRANGER_H
#define FA_CONVERSION_LINALGTOFA_ARRANGER_H

#include "Attention.h"
#include "Scalars.h"

namespace mlir::fa::raising {

/// The axes of each dimension of a tensor.
using Shape = SmallVector<Axes, 4>;

/// Builds the `i64` index that some axes stand for, where `getRoot` gives that
/// of an axis which is neither split nor a view.
struct Indexer {
  Scalars &scalars;
  const Tracer &tracer;
  std::function<Value(unsigned)> getRoot;
  std::function<Value(const Size &)> getSize;

  Value build(ArrayRef<unsigned> axes);
  /// Takes the index of `axis` out of `index`, which is that of `axes`.
  Value pick(Value index, ArrayRef<unsigned> axes, unsigned axis);
};

/// Shares the axes of a match out among the dimensions of `fa.attention`, and
/// builds the reshapes and copies that put a tensor in that order.
class Arranger {
public:
  Arranger(ImplicitLocOpBuilder &b, const Tracer &tracer,
           const Expressions &all, const Attention &found);

  Value arrange(const Element &element, const Shape &to, Type type);
  /// Gives a tensor that broadcasts to `[batch, heads, rows, keys]`.
  Value arrangeLikeScores(const Element &element);
  SmallVector<OpFoldResult> buildSizes(const Shape &dims);

  Axes batch, heads, keyHeads, rows, keys, valueDepth;

private:
  Value copy(Value tensor, const Shape &from, const Shape &to, Type type);
  Value gather(const Element &element, const Shape &to, Type type);
  Value expand(Value tensor, const Shape &to,
               ArrayRef<ReassociationIndices> groups);
  RankedTensorType getType(const Shape &dims, Type element) const;

  ImplicitLocOpBuilder &b;
  const Tracer &tracer;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_ARRANGER_H
