//===- Expression.h - Elements as graphs of scalar ops --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_EXPRESSION_H
#define FA_CONVERSION_LINALGTOFA_EXPRESSION_H

#include "Tracer.h"

#include <deque>
#include <map>

namespace mlir::fa::raising {

/// An element, and the arithmetic that it comes from. The ops that only move
/// elements are gone, so fused and unfused `linalg` give the same graph.
struct Expression {
  enum Kind : uint8_t {
    Constant,
    /// A `linalg.index`.
    Index,
    /// An op on `operands`, which for a `tensor.extract` are its indices.
    Computed,
    /// A reduction, an argument, or a scalar from outside `linalg`.
    Opaque,
  };
  Kind kind;
  Element element;
  /// The smallest tensor from which it could be read, if any.
  std::optional<Element> holder = {};
  TypedAttr constant = {};
  SmallVector<const Expression *, 2> operands = {};

  Operation *getOp() const { return element.getOp(); }
  Type getType() const { return getElementTypeOrSelf(element.value); }
  const Axes &getIndexAxes() const;
};

/// Lists `root` and what it comes from, each once, operands first.
SetVector<const Expression *> getPostOrder(const Expression *root);

/// Makes and owns the expressions of one match.
class Expressions {
public:
  /// What lies deeper, or comes later, is opaque.
  static constexpr unsigned kMaxDepth = 64, kMaxCount = 1024;

  explicit Expressions(Tracer &tracer) : tracer(tracer) {}

  const Expression *get(const Element &element, unsigned depth = 0);
  /// Whether the two are equal but for rounding.
  bool isSame(const Element &lhs, const Element &rhs);
  /// The axes along which it may vary.
  Axes getRoots(const Expression *expression) const;
  bool varies(const Expression *expression, ArrayRef<unsigned> axes) const;

private:
  Expression build(Element element, unsigned depth);
  bool isSame(const Expression *lhs, const Expression *rhs);

  Tracer &tracer;
  std::deque<Expression> all;
  std::map<std::pair<const void *, SmallVector<Axes, 4>>, const Expression *>
      known;
  DenseSet<std::pair<const Expression *, const Expression *>> equal;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_EXPRESSION_H
