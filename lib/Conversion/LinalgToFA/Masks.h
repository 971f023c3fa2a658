//===- Masks.h - Take the mask out of the scores --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_MASKS_H
#define FA_CONVERSION_LINALGTOFA_MASKS_H

#include "Scalars.h"

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa::raising {

/// The numbers of queries and keys, in the score region.
struct Lengths {
  Value queries, keys;
  /// Whether the keys are those of the queries and some more.
  bool keysIncludeQueries;
};

/// Gives `op` a mask for the keys that `score` hides, by name as far as it has
/// one, and an alignment. Returns the score of the other keys.
///
/// `score` is in the score region, where the query's position is its row.
Value recoverMask(ImplicitLocOpBuilder &b, Scalars &scalars, AttentionOp op,
                  Value score, const Lengths &lengths);

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_MASKS_H
