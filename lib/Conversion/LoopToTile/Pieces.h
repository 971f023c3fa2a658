//===- Pieces.h - Factors of f32 as sums of bf16s -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// With `x = x0 + x1 + x2`, each piece about 2^-8 of the one before, a product
// has nine terms. The three least are below what f32 resolves, which leaves six
// for the matrix unit.

#ifndef FA_CONVERSION_LOOPTOTILE_PIECES_H
#define FA_CONVERSION_LOOPTOTILE_PIECES_H

#include "fa/Support/Int.h"
#include "fa/Target/Problem.h"

namespace mlir::fa {

/// The numbers of a piece of each factor.
struct Term {
  size_t lhs, rhs;
};

/// Returns the terms of a product of factors that have `pieces` each. The least
/// come first, since each addition may lose a bit of the sum so far.
ArrayRef<Term> getTerms(size_t pieces);

/// Builds the sequence that has one piece of each element of `whole`.
SequenceOp buildPiece(IRBuilder &b, SequenceOp whole, int64_t piece);

/// Builds the pieces of a fragment.
SmallVector<Value> splitIntoPieces(IRBuilder &b, Value whole);

} // namespace mlir::fa

#endif // FA_CONVERSION_LOOPTOTILE_PIECES_H
