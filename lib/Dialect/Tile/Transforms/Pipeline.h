//===- Pipeline.h - The phases of the pipelining pass ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_TILE_TRANSFORMS_PIPELINE_H
#define FA_DIALECT_TILE_TRANSFORMS_PIPELINE_H

#include "fa/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::fa::tile {

inline PlaceAttr getPlace(Operation *op) {
  return op->getAttrOfType<PlaceAttr>(kPlaceAttrName);
}

inline int64_t getRole(Operation *op) {
  PlaceAttr place = getPlace(op);
  return place ? place.getRole() : 0;
}

/// Turns each fetch, conversion and share into a channel: an acquire and a
/// write where it was, and a wait before its first use.
LogicalResult makeChannels(RolesOp roles);

/// Moves the products that one role starts for another into tensor memory, and
/// turns each fragment that then crosses roles into a handover.
LogicalResult makeHandovers(RolesOp roles);

/// Where a store or a write would have each thread read more columns of tensor
/// memory than its registers hold, does it a strip at a time.
void cutIntoStrips(RolesOp roles);

/// Replaces the region that the roles share with one for each, which has the
/// role's own steps and what they depend on.
FailureOr<RolesOp> splitRoles(RolesOp roles);

/// Releases each slot that steps of two stages use, after the later one.
LogicalResult releaseLate(scf::ForOp loop);

/// Staggers the steps of `loop` by stage, and sorts them by order.
LogicalResult staggerLoop(scf::ForOp loop);

/// Now that the order is final, tells each await how many products are younger
/// than its own, and releases each other slot after its last use.
LogicalResult finishWaits(RolesOp roles);

} // namespace mlir::fa::tile

#endif // FA_DIALECT_TILE_TRANSFORMS_PIPELINE_H
