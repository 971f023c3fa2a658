//===- Attention.h - Attention, as found in linalg ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_ATTENTION_H
#define FA_CONVERSION_LINALGTOFA_ATTENTION_H

#include "Expression.h"
#include "Tables.h"

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa::raising {

/// One number that Q or K is multiplied or divided by.
struct Scale {
  const Expression *number;
  bool divides;
};

struct Attention {
  Element query, key, value, output;
  std::optional<Element> sinks;
  Axes keys, depth;
  SmallVector<Scale> scales;
  /// What the softmax takes, and the first product within that.
  const Expression *scores = nullptr, *product = nullptr;
  /// The axes of each dimension of the tensor of weights.
  SmallVector<Axes, 4> weights;
  /// The ops that go away with the first product.
  DenseSet<Operation *> doomed;
};

inline bool isValidDepth(const Size &depth) {
  return depth.isStatic() && depth.factor >= 1 && depth.factor <= kMaxDepth;
}

/// A product's weights come from `softmax`, but it is not attention.
struct NearMiss {
  Operation *softmax = nullptr;
  StringRef reason;
};

/// Matches attention whose result is that of `last`.
std::optional<Attention> matchAttention(Tracer &tracer, Expressions &all,
                                        Operation *last, NearMiss &miss);

/// Whether `op` is a softmax, or the sum of exponentials within one.
bool isSoftmax(Tracer &tracer, Operation *op);

/// Builds `fa.attention`, and returns a tensor like the last op's. If the op
/// cannot do that, it builds nothing, and gives the `reason` and null.
Value buildAttention(ImplicitLocOpBuilder &b, const Tracer &tracer,
                     const Expressions &all, Tables &tables,
                     const Attention &attention, StringRef &reason);

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_ATTENTION_H
