//===- LinalgToFA.cpp - Raise attention from linalg -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Attention.h"
#include "Scalars.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Interfaces/CallInterfaces.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTLINALGTOFAPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa::raising;

static remark::RemarkOpts getRemarkOptions() {
  return remark::RemarkOpts::name("raise").category("fa");
}

namespace {
/// Goes through a block in order, so that each match knows only the assertions
/// that come before it.
class BlockRaiser {
public:
  void run(Block &block);

private:
  bool holdsResultOf(Operation *op, Operation *source);
  Operation *findLastCopy(Operation *source);
  void raise(Operation *last);
  void replaceDims();

  Sizes sizes;
  Tables tables;
  /// What each `tensor.dim` gives, in terms of values that precede it.
  SmallVector<std::pair<tensor::DimOp, Size>> dims;
  /// Each softmax, and why it stays. One that was raised has no reason.
  llvm::MapVector<Operation *, StringRef> reasons;
  bool hasRaised = false;
};
} // namespace

/// Says why a softmax stays that no product has claimed.
static StringRef explainUnclaimed(Operation *softmax) {
  SetVector<Operation *> after;
  after.insert(softmax);
  for (size_t next = 0; next < after.size(); ++next) {
    Operation *op = after[next];
    auto callee = dyn_cast<SymbolOpInterface>(op->getParentOp());
    if (isa<CallOpInterface>(op) ||
        (op->hasTrait<OpTrait::ReturnLike>() && callee && callee.isPrivate()))
      return "the softmax's weights leave its function; run --inline first";
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (op == softmax || !structured || structured.getNumReductionLoops() == 0)
      after.insert_range(op->getUsers());
  }
  return "the softmax does not go unchanged into a product";
}

/// Whether the result of `op` has each element that `source` computes, once.
bool BlockRaiser::holdsResultOf(Operation *op, Operation *source) {
  if (op->getNumResults() != 1 ||
      !isa<RankedTensorType>(op->getResultTypes()[0]))
    return false;
  Tracer tracer(sizes);
  Element result = tracer.start(op->getResult(0)),
          origin = tracer.resolve(result);
  Operation *computer = isInBody(origin.value)
                            ? origin.value.getParentBlock()->getParentOp()
                            : origin.getOp();
  Axes axes;
  for (const Axes &dim : origin.index)
    axes.append(tracer.flatten(dim));
  return computer == source &&
         std::ranges::is_permutation(axes, tracer.getRoots(result));
}

/// Follows a result through the transposes and casts that it goes into, so that
/// attention can write it in that order and type.
Operation *BlockRaiser::findLastCopy(Operation *source) {
  for (Operation *last = source;;) {
    SetVector<Operation *> users;
    for (Operation *user : last->getUsers())
      if (!isa<tensor::DimOp>(user))
        users.insert(source->getBlock()->findAncestorOpInBlock(*user));
    if (users.size() != 1 || !users[0] || !holdsResultOf(users[0], source) ||
        !isa<BFloat16Type, Float16Type, Float32Type>(
            getElementTypeOrSelf(users[0]->getResult(0))))
      return last;
    last = users[0];
  }
}

void BlockRaiser::raise(Operation *last) {
  Tracer tracer(sizes);
  Expressions all(tracer);
  NearMiss miss;
  std::optional<Attention> found = matchAttention(tracer, all, last, miss);
  if (!miss.softmax)
    return;
  StringRef &reason = reasons[miss.softmax] = miss.reason;
  ImplicitLocOpBuilder b(last->getLoc(), last);
  Value result =
      found ? buildAttention(b, tracer, all, tables, *found, reason) : nullptr;
  if (!result)
    return;
  remark::passed(last->getLoc(), getRemarkOptions())
      << "raised to fa.attention";
  last->getResult(0).replaceAllUsesWith(result);
  hasRaised = true;
}

/// A tensor is not to stay for the sake of its sizes.
void BlockRaiser::replaceDims() {
  for (auto &[dim, size] : llvm::reverse(dims)) {
    if (size == Size{1, {{dim.getSource(), *dim.getConstantIndex()}}})
      continue;
    ImplicitLocOpBuilder b(dim.getLoc(), dim);
    dim.replaceAllUsesWith(
        getValueOrCreateConstantIndexOp(b, dim.getLoc(), size.build(b)));
  }
}

void BlockRaiser::run(Block &block) {
  for (Operation &op : block) {
    sizes.learn(&op);
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      if (dim.getConstantIndex() && dim.getSource().getDefiningOp())
        if (Size size = sizes.get(dim.getResult()); !llvm::is_contained(
                size.unknowns, Size::Unknown(dim, Size::scalar)))
          dims.emplace_back(dim, size);
    } else if (Tracer tracer(sizes); isSoftmax(tracer, &op)) {
      reasons[&op] = explainUnclaimed(&op);
    } else if (isa<linalg::LinalgOp, arith::DivFOp, arith::MulFOp>(op) &&
               holdsResultOf(&op, &op)) {
      raise(findLastCopy(&op));
    }
  }
  for (auto [softmax, reason] : reasons)
    if (!reason.empty())
      remark::missed(softmax->getLoc(), getRemarkOptions())
          << ("not raised: " + reason).str();
  if (!hasRaised)
    return;
  // Ops are erased last, since `sizes` refers to their results.
  replaceDims();
  eraseUnused(block);
}

namespace {
struct ConvertLinalgToFAPass
    : fa::impl::ConvertLinalgToFAPassBase<ConvertLinalgToFAPass> {
  void runOnOperation() override {
    getOperation()->walk([](Block *block) {
      if (!isa<linalg::LinalgOp>(block->getParentOp()))
        BlockRaiser().run(*block);
    });
  }
};
} // namespace
