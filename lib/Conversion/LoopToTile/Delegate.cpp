//===- Delegate.cpp - Steps that a second set of groups runs --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;

static Value lowerDelegate(IRBuilder &b, const Placement &placement,
                           DelegateOp op, Operands<DelegateOp> operands) {
  Value fragment = only(operands.getTile());
  Value buffer = placement.place(
      Step::NarrowWeights,
      tile::ShareOp::create(
          b, placement.target.unit.getBufferType(op.getType()), fragment, 1));
  return placement.place(Step::Weigh,
                         tile::ReadOp::create(b, fragment.getType(), buffer));
}

void fa::populateDelegatePatterns(RewritePatternSet &patterns,
                                  const Placement &placement) {
  addLowering(patterns, placement, lowerDelegate);
}

/// Returns the ops that use what follows from `read`, and those that they need.
/// A buffer needs nothing, and a loop or a branch only what it yields.
static SetVector<Operation *> findDelegated(tile::ReadOp read) {
  SetVector<Operation *> ops;
  SetVector<Value> dependents = findDependents(read), values = dependents;
  auto add = [&](Operation *op) {
    if (!isa<scf::YieldOp>(op) && ops.insert(op)) {
      values.insert_range(op->getOperands());
      getUsedValuesDefinedAbove(op->getRegions(), values);
    }
  };
  for (Value value : dependents)
    llvm::for_each(value.getUsers(), add);
  for (size_t next = 0; next < values.size(); ++next) {
    auto result = dyn_cast<OpResult>(values[next]);
    if (!result || isa<tile::BufferType>(result.getType()))
      continue;
    if (!isa<scf::ForOp, scf::IfOp>(result.getOwner())) {
      add(result.getOwner());
      continue;
    }
    for (Region &region : result.getOwner()->getRegions())
      values.insert(region.front().back().getOperand(result.getResultNumber()));
  }
  return ops;
}

void fa::placeDelegated(tile::RolesOp roles, const Placement &placement) {
  int64_t role = placement.roles.find(Role::Delegate);
  auto move = [&](Operation *op) {
    auto old = op->getAttrOfType<tile::PlaceAttr>(tile::kPlaceAttrName);
    if (old || !isMemoryEffectFree(op))
      op->setAttr(tile::kPlaceAttrName,
                  tile::PlaceAttr::get(op->getContext(), role,
                                       old ? old.getStage() : 0,
                                       old ? old.getOrder() : 0));
  };
  SetVector<Operation *> ops;
  roles.walk([&](tile::ReadOp read) {
    if (read.getBuffer().getDefiningOp<tile::ShareOp>())
      ops.set_union(findDelegated(read));
  });
  llvm::for_each(ops, move);

  // A warp's rows of a staging buffer are its own.
  for (Operation *op : ops) {
    auto store = dyn_cast<tile::StoreOp>(op);
    if (!store || !store.getStaging())
      continue;
    IRBuilder b(op->getLoc(), roles);
    store.getStagingMutable().assign(
        tile::AllocOp::create(b, store.getStaging().getType()));
    b.setInsertionPointToEnd(&roles.getBodies().front().front());
    move(tile::AwaitStoresOp::create(b));
  }
}
