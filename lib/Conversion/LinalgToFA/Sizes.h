//===- Sizes.h - Sizes of tensors, as products of unknowns ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_SIZES_H
#define FA_CONVERSION_LINALGTOFA_SIZES_H

#include "mlir/IR/Builders.h"

namespace mlir::fa::raising {

/// A constant times some unknowns, such as `12 * batch`.
struct Size {
  /// A dimension of a tensor, or with `scalar` an integer's value.
  using Unknown = std::pair<Value, int64_t>;
  static constexpr int64_t scalar = -1;

  int64_t factor = 1;
  SmallVector<Unknown, 2> unknowns = {};

  bool isStatic() const { return unknowns.empty(); }
  bool isOne() const { return isStatic() && factor == 1; }
  int64_t getExtent() const {
    return isStatic() ? factor : ShapedType::kDynamic;
  }
  Size operator*(const Size &other) const;
  /// The quotient, if it is whole whatever the unknowns are.
  std::optional<Size> operator/(const Size &other) const;
  bool operator==(const Size &other) const;
  OpFoldResult build(ImplicitLocOpBuilder &b) const;
};

/// Works out sizes within one block. Upstream's value bounds are affine, and
/// so cannot tell what a reshape of two dynamic dimensions keeps together.
class Sizes {
public:
  Size get(Value tensor, int64_t dim);
  Size get(Value integer) { return get(integer, Size::scalar); }
  Size get(OpFoldResult integer);
  /// The trip count of a loop of a `linalg` op.
  Size getLoop(Operation *op, unsigned loop);
  /// Whether `size` is known not to be negative.
  bool isCount(const Size &size) const;
  /// Whether `total` is known to be `lhs + rhs`.
  bool isSum(const Size &total, const Size &lhs, const Size &rhs) const;
  /// Whether `total` is known to be `part` plus a count.
  bool includes(const Size &total, const Size &part) const;
  /// Takes in what an op asserts or adds up. Call it on each op, in order.
  void learn(Operation *op);

private:
  /// `base + offset`. A constant has a base of 0.
  struct Shifted {
    Size base;
    int64_t offset;
  };

  struct Sum {
    Size::Unknown total;
    Size lhs, rhs;
  };

  Size resolve(Size size) const;
  bool isOf(const Sum &sum, const Size &lhs, const Size &rhs) const;
  Shifted split(const Size &size) const;
  std::optional<Size> add(Size::Unknown key, const Size &lhs, const Size &rhs);
  bool isAtMost(Value lhs, Value rhs);
  std::optional<Size> deriveDim(Value tensor, int64_t dim);
  std::optional<Size> deriveInteger(Value integer);

  DenseMap<Size::Unknown, Size> derived;
  DenseMap<Size::Unknown, Size::Unknown> aliases;
  /// The unknowns that differ from a size by a constant.
  DenseMap<Size::Unknown, Shifted> shifts;
  SmallVector<Sum, 0> sums;
  /// The integers that are not negative.
  DenseSet<Size::Unknown> counts;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_SIZES_H
