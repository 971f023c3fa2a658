//===- Tile.h - The fa_tile dialect ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_TILE_IR_TILE_H
#define FA_DIALECT_TILE_IR_TILE_H

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Layout/Layout.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::fa::tile {

/// On a step, its `PlaceAttr`.
constexpr StringLiteral kPlaceAttrName = "fa_tile.place";
/// On a fetch, the place of the wait for it, if that is not its first use's.
constexpr StringLiteral kWaitPlaceAttrName = "fa_tile.wait_place";
/// On an `fa_tile.await` whose result is only the addend of the next product.
/// The matrix unit keeps those in order, so the last await stands for all.
constexpr StringLiteral kChainedAttrName = "fa_tile.chained";
/// On an `fa_tile.mma` that needs all of f32's bits. A unit that rounds towards
/// zero may then make short sums, and add those up by itself.
constexpr StringLiteral kShortSumsAttrName = "fa_tile.short_sums";

/// Leaves `op` its role, but gives it the same stage and order as all others
/// that are so treated.
void runAsWritten(Operation *op);

/// A thread that would hold a longer run of columns takes it in strips.
constexpr int64_t kLongestRun = 128, kStripColumns = 64;

bool isFragment(Type type);
RankedTensorType getFragmentType(const Layout &layout, Type element);
const Layout &getLayout(Type fragment);
/// Returns whether each thread holds one run of consecutive columns of a row.
bool holdsRuns(Type fragment);

/// A relay's sums are in blocks, row by row. A block has a run of 16 bytes from
/// each lane of a warp, or is one element where the lanes lie along a row.
/// Returns the shape of the blocks of a fragment, unless it has none.
std::optional<Point> getSumBlock(Type fragment);

/// Returns the shape and element type of a fragment, opaque or not, a buffer, a
/// view or a pending product.
RankedTensorType getTileType(Type type);

} // namespace mlir::fa::tile

#include "fa/Dialect/Tile/IR/TileDialect.h.inc"
#include "fa/Dialect/Tile/IR/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fa/Dialect/Tile/IR/TileAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "fa/Dialect/Tile/IR/TileTypes.h.inc"
#define GET_OP_CLASSES
#include "fa/Dialect/Tile/IR/TileOps.h.inc"

namespace mlir::fa::tile {
/// Returns the product that `op` is chained to, or null.
inline MmaOp getNextProduct(AwaitOp op) {
  if (!op->hasAttr(kChainedAttrName) || !op->hasOneUse())
    return {};
  auto next = dyn_cast<MmaOp>(*op->user_begin());
  return next && next.getAddend() == op.getResult() ? next : nullptr;
}
} // namespace mlir::fa::tile

#endif // FA_DIALECT_TILE_IR_TILE_H
