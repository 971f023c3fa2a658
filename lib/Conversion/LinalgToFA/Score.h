//===- Score.h - Write the scores as a score region -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_SCORE_H
#define FA_CONVERSION_LINALGTOFA_SCORE_H

#include "Arranger.h"

namespace mlir::fa::raising {

/// Turns what lies between the first product and the softmax into the body of
/// a score region. Each other operand of that chain is either read from a
/// tensor or computed in the region, whichever reads less: so an L x L tensor
/// that follows from indices and small tensors is no longer needed.
class ScoreBuilder {
public:
  ScoreBuilder(ImplicitLocOpBuilder &b, const Tracer &tracer,
               const Expressions &all, Tables &tables, Arranger &arranger,
               const Attention &found);

  /// Whether a region can compute the scores.
  bool isPossible();
  /// Adds the region to `op`, and returns the score that it has yet to yield.
  Value build(AttentionOp op);
  /// Builds an `i64` in that region.
  Value buildSize(const Size &size);
  Scalars &getScalars() { return scalars; }

private:
  /// An expression, and whether a decision hangs on its last bit.
  using Use = llvm::PointerIntPair<const Expression *, 1, bool>;
  struct Choice {
    double cost;
    bool reads;
  };

  Use getOperand(Use use, const Expression *operand) const;
  Choice choose(Use use);
  double getCostToRead(const Expression *expression) const;
  double getCostToCompute(Use use);

  Value build(Use use);
  Value buildComputed(Use use);
  Value buildAffine(AffineExpr formula, ValueRange dims, ValueRange symbols);
  Value buildTable(const Table &table, const Expression *expression);
  Value buildConstant(TypedAttr constant);
  Value buildRead(const Element &element);
  Value buildIndex(const Axes &axes);
  Value capture(Value scalar);
  Value widen(Value read);

  ImplicitLocOpBuilder &b;
  const Tracer &tracer;
  const Expressions &all;
  Tables &tables;
  Arranger &arranger;
  const Attention &found;
  Scalars scalars;
  AttentionOp op;
  /// What depends on the first product.
  DenseSet<const Expression *> chain;
  DenseMap<Use, Choice> choices;
  DenseMap<Use, Value> built;
  SmallVector<std::pair<Size, Value>> builtSizes;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_SCORE_H
