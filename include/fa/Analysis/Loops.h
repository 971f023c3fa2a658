//===- Loops.h - How the steps of a kernel depend on each other -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ANALYSIS_LOOPS_H
#define FA_ANALYSIS_LOOPS_H

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fa {

/// On an `fa.scores` that should start where it is written, and not with the
/// first of its trip.
constexpr StringLiteral kAsWrittenAttrName = "fa.as_written";

/// What a tile is to the op that uses it: a factor of a product, numbers for
/// the columns of its result, or neither.
enum class TileUse : uint8_t { Queries, Keys, Values, Numbers, Elements };

TileUse classify(OpOperand &use);
bool isUsedAs(Value tile, TileUse kind);
/// Returns whether `use` is read from memory, as a product's factors are.
inline bool isFactor(OpOperand &use) {
  return classify(use) != TileUse::Elements;
}

/// Returns the innermost loops, which are those that tiles stream through.
SmallVector<scf::ForOp> findStreamingLoops(Operation *kernel);

/// Returns the values that depend on the results of `op`. Within `trip`, a loop
/// around it, those of later trips are left out.
SetVector<Value> findDependents(Operation *op, scf::ForOp trip = {});

/// A step that cannot run a trip apart from its neighbours, and why not.
struct Obstacle {
  Operation *step;
  StringRef reason;
};

/// With `overlap`, each `fa.accumulate` runs beside the next trip's scores and
/// softmax. Returns what keeps a kernel from that, or nothing.
std::optional<Obstacle> findObstacleToOverlap(Operation *kernel);

} // namespace mlir::fa

#endif // FA_ANALYSIS_LOOPS_H
