//===- Loops.cpp - How the steps of a kernel depend on each other ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/Loops.h"

using namespace mlir;
using namespace mlir::fa;

TileUse fa::classify(OpOperand &use) {
  if (auto scores = dyn_cast<ScoresOp>(use.getOwner()))
    return &use == &scores.getKeysMutable() ? TileUse::Keys : TileUse::Queries;
  if (auto part = dyn_cast<AddProductOp>(use.getOwner());
      part && &use == &part.getValuesMutable())
    return TileUse::Queries;
  if (isa<SpreadDownOp, PeekOp>(use.getOwner()))
    return TileUse::Numbers;
  auto sum = dyn_cast<AccumulateOp>(use.getOwner());
  return sum && &use == &sum.getValuesMutable() ? TileUse::Values
                                                : TileUse::Elements;
}

bool fa::isUsedAs(Value tile, TileUse kind) {
  return llvm::any_of(tile.getUses(),
                      [&](OpOperand &use) { return classify(use) == kind; });
}

SmallVector<scf::ForOp> fa::findStreamingLoops(Operation *kernel) {
  SmallVector<scf::ForOp> loops;
  kernel->walk([&](scf::ForOp loop) {
    if (loops.empty() || !loop->isAncestor(loops.back()))
      loops.push_back(loop);
  });
  return loops;
}

SetVector<Value> fa::findDependents(Operation *op, scf::ForOp trip) {
  SetVector<Value> found(llvm::from_range, op->getResults());
  for (size_t next = 0; next < found.size(); ++next) {
    for (OpOperand &use : found[next].getUses()) {
      Operation *user = use.getOwner(), *parent = user->getParentOp();
      if (!isa<scf::YieldOp>(user))
        found.insert_range(user->getResults());
      else if (parent != trip)
        found.insert(parent->getResult(use.getOperandNumber()));
      if (auto loop = dyn_cast<scf::ForOp>(parent);
          loop && loop != trip && isa<scf::YieldOp>(user))
        found.insert(loop.getRegionIterArg(use.getOperandNumber()));
    }
  }
  return found;
}

/// Returns whether one of `Ops` uses any of `values`.
template <typename... Ops>
static bool feed(const SetVector<Value> &values) {
  return llvm::any_of(values, [](Value value) {
    return llvm::any_of(value.getUsers(), llvm::IsaPred<Ops...>);
  });
}

static StringRef whyNoOverlap(scf::ForOp loop, Operation *op) {
  auto load = dyn_cast<LoadOp>(op);
  if (load ? llvm::none_of(op->getUses(), isFactor)
           : !isa<ScoresOp, SoftmaxWarpGroupOp, RescaleOp, AccumulateOp,
                  AddProductOp, DelegateOp>(op))
    return {};
  if (op->getParentOp() != loop)
    return "it is in a branch";
  if (load && isFp8(load.getType().getElementType()) &&
      isUsedAs(load, TileUse::Keys) && isUsedAs(load, TileUse::Values))
    return "both kinds of product read its tile of FP8";
  if (isa<SoftmaxWarpGroupOp>(op) &&
      feed<SoftmaxWarpGroupOp>(findDependents(op, loop)))
    return "another softmax of its trip depends on it";
  if (!isa<AccumulateOp>(op))
    return {};
  if (feed<AccumulateOp, RescaleOp>(findDependents(op, loop)))
    return "another product or rescale of its trip depends on it";
  SetVector<Value> all = findDependents(op);
  all.remove_if([&](Value value) {
    return !loop.getRegion().isAncestor(value.getParentRegion());
  });
  if (feed<SoftmaxWarpGroupOp>(all) ||
      llvm::any_of(loop.getOps<AccumulateOp>(), [&](AccumulateOp other) {
        return all.contains(other.getWeights());
      }))
    return "the next weights depend on it";
  return {};
}

std::optional<Obstacle> fa::findObstacleToOverlap(Operation *kernel) {
  std::optional<Obstacle> first;
  for (scf::ForOp loop : findStreamingLoops(kernel))
    loop.walk([&](Operation *op) {
      if (StringRef reason = first ? "" : whyNoOverlap(loop, op);
          !reason.empty())
        first = {op, reason};
    });
  return first;
}
