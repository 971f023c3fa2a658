//===- Relay.cpp - Products that blocks add up in order -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;

void fa::placeRelay(tile::RolesOp roles, const Placement &placement) {
  roles.walk([&](AwaitPeersOp op) { placement.place(Step::Send, op); });
  roles.walk([&](TellPeersOp op) {
    // The warp that has sent a part meets the one that tells of it.
    IRBuilder b(op.getLoc(), op);
    for (Step step : {Step::Send, Step::Tell})
      placement.place(step, tile::SyncOp::create(b, 2));
    placement.place(Step::Tell, op);
  });
}

/// The product sums over the rows of all groups, so the weights reach it
/// through a buffer. It is a trip late, so that no group waits for another's.
static LogicalResult lowerAddProduct(IRBuilder &b, const Placement &placement,
                                     AddProductOp op,
                                     Operands<AddProductOp> operands) {
  ArrayRef<int64_t> sums = op.getSums().getType().getShape();
  RankedTensorType part = placement.getPartType({sums[1], sums[2]});
  if (!part || placement.schedule.getNaive())
    return failure();
  auto share = [&](Value fragment, int64_t slots) {
    auto type = cast<RankedTensorType>(fragment.getType());
    return tile::ShareOp::create(
        b, placement.target.unit.getBufferType(type.dropEncoding()), fragment,
        slots);
  };
  auto placeLate = [&](Step step, auto late) {
    return placement.place(step, late, /*isLate=*/true);
  };
  Value weights =
      placement.place(Step::NarrowWeights,
                      share(only(operands.getWeights()), kSharedWeightSlots));
  auto product = placeLate(
      Step::StartOutput,
      tile::MmaOp::create(b, tile::PendingType::get(b.getContext(), part),
                          weights, only(operands.getValues()), Value()));
  product.setTransposedLhs(true);
  Value result =
      placeLate(Step::AwaitOutput, tile::AwaitOp::create(b, product));
  Value buffer = placeLate(Step::AwaitOutput, share(result, 1));
  placement.place(Step::Send,
                  tile::SendOp::create(b, buffer, op.getSums(), op.getIndex(),
                                       op.getIsFirst()));
  return success();
}

static Value lowerLoadSum(IRBuilder &b, const Placement &placement,
                          LoadSumOp op, Operands<LoadSumOp>) {
  return LoadSumOp::create(b, placement.getFragmentType(op.getType()),
                           op.getSums(), op.getIndex());
}

void fa::populateRelayPatterns(RewritePatternSet &patterns,
                               const Placement &placement) {
  addLowering(patterns, placement, lowerAddProduct);
  addLowering(patterns, placement, lowerLoadSum);
}
