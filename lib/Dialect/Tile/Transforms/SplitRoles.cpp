//===- SplitRoles.cpp - A copy of the loops for each role -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipeline.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
/// The ops and values of a region that one role needs.
class Slice {
public:
  Slice(Region &region, int64_t role) : region(region), role(role) {
    region.walk([&](Operation *op) {
      if (isStep(op) && getRole(op) == role)
        need(op);
    });
  }

  /// Checks that the role needs nothing that only another role can make.
  LogicalResult verify() const {
    for (Operation *op : ops)
      if ((isStep(op) || getPlace(op)) && getRole(op) != role)
        return op->emitOpError("is placed in role ")
               << getRole(op) << ", but role " << role
               << " uses it; only buffers and what is in tensor memory can "
                  "cross roles";
    return success();
  }

  void clone(OpBuilder &b, Block &block, IRMapping &map) const {
    for (Operation &op : block) {
      if (!ops.contains(&op))
        continue;
      if (isa<scf::ForOp, scf::IfOp>(op))
        cloneControl(b, &op, map);
      else if (auto queue = dyn_cast<WorkQueueOp>(op))
        cloneQueue(b, queue, map);
      else
        b.clone(op, map);
    }
  }

private:
  static bool isStep(Operation *op) {
    return !isa<scf::ForOp, scf::IfOp, WorkQueueOp>(op) &&
           !isMemoryEffectFree(op);
  }

  void need(Operation *op) {
    if (!region.findAncestorOpInRegion(*op) || !ops.insert(op))
      return;
    need(op->getParentOp());
    auto loop = dyn_cast<scf::ForOp>(op);
    for (Value operand :
         op->getOperands().drop_back(loop ? loop.getNumResults() : 0))
      need(operand);
    if (auto function = dyn_cast<ModifyOp>(op))
      visitUsedValuesDefinedAbove(function->getRegions(),
                                  [&](OpOperand *use) { need(use->get()); });
  }

  void need(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
      if (loop && argument != loop.getInductionVar())
        need(loop.getTiedLoopResult(argument));
      return;
    }
    auto result = cast<OpResult>(value);
    Operation *op = result.getOwner();
    need(op);
    if (!isa<scf::ForOp, scf::IfOp>(op) || !results.insert(result).second)
      return;
    if (auto loop = dyn_cast<scf::ForOp>(op))
      need(loop.getInitArgs()[result.getResultNumber()]);
    for (Region &body : op->getRegions())
      need(body.front().getTerminator()->getOperand(result.getResultNumber()));
  }

  /// Returns those of `values` that stand for a needed result of `op`.
  SmallVector<Value> keep(Operation *op, ValueRange values,
                          const IRMapping &map = {}) const {
    SmallVector<Value> kept;
    for (auto [result, value] : llvm::zip(op->getResults(), values))
      if (results.contains(result))
        kept.push_back(map.lookupOrDefault(value));
    return kept;
  }

  void cloneQueue(OpBuilder b, WorkQueueOp op, IRMapping &map) const {
    Operation *copy = b.cloneWithoutRegions(*op, map);
    BlockArgument item = op.getBody()->getArgument(0);
    map.map(item,
            b.createBlock(&copy->getRegion(0), {}, item.getType(), op.getLoc())
                ->getArgument(0));
    clone(b, *op.getBody(), map);
  }

  void cloneControl(OpBuilder &b, Operation *op, IRMapping &map) const {
    SmallVector<Value> oldResults = keep(op, op->getResults());
    Operation *copy = nullptr;
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      auto newLoop = scf::ForOp::create(
          b, op->getLoc(), map.lookupOrDefault(loop.getLowerBound()),
          map.lookupOrDefault(loop.getUpperBound()),
          map.lookupOrDefault(loop.getStep()),
          keep(op, loop.getInitArgs(), map),
          [](OpBuilder &, Location, Value, ValueRange) {});
      map.map(loop.getInductionVar(), newLoop.getInductionVar());
      map.map(keep(op, loop.getRegionIterArgs()), newLoop.getRegionIterArgs());
      copy = newLoop;
    } else {
      auto branch = cast<scf::IfOp>(op);
      copy =
          scf::IfOp::create(b, op->getLoc(), ValueRange(oldResults).getTypes(),
                            map.lookupOrDefault(branch.getCondition()),
                            /*addThenBlock=*/true, branch.elseBlock());
    }
    copy->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    map.map(oldResults, copy->getResults());

    for (auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions())) {
      if (from.empty())
        continue;
      auto inner = OpBuilder::atBlockEnd(&to.front());
      clone(inner, from.front(), map);
      scf::YieldOp::create(inner, op->getLoc(),
                           keep(op, from.front().back().getOperands(), map));
    }
  }

  Region &region;
  int64_t role;
  SetVector<Operation *> ops;
  DenseSet<Value> results;
};
} // namespace

FailureOr<RolesOp> tile::splitRoles(RolesOp roles) {
  OpBuilder b(roles);
  auto split = RolesOp::create(b, roles.getLoc(), roles.getWarps(),
                               roles.getRegisters(), roles.getWarps().size());
  Region &shared = roles.getBodies().front();
  for (auto [role, body] : llvm::enumerate(split.getBodies())) {
    Slice slice(shared, static_cast<int64_t>(role));
    if (failed(slice.verify()))
      return failure();
    IRMapping map;
    b.createBlock(&body);
    slice.clone(b, shared.front(), map);
  }
  roles.erase();
  return split;
}
