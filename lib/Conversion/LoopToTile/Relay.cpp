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
  if (!placement.roles.has(Role::Sends)) {
    // The warps that make a part send it too, and so a trip late.
    roles.walk([&](AwaitPeersOp op) {
      placement.place(Step::Send, op, /*isLate=*/true);
      for (TellPeersOp tell : op->getBlock()->getOps<TellPeersOp>())
        placement.place(Step::Tell, tell, /*isLate=*/true);
    });
    return;
  }
  roles.walk([&](AwaitPeersOp op) { placement.place(Step::Send, op); });
  roles.walk([&](TellPeersOp op) {
    // The warp that has sent a part meets the one that tells of it.
    IRBuilder b(op.getLoc(), op);
    for (Step step : {Step::Send, Step::Tell})
      placement.place(step, tile::SyncOp::create(b, 2));
    placement.place(Step::Tell, op);
  });
}

static Value transpose(IRBuilder &b, Value fragment) {
  return tile::CastOp::create(
      b,
      tile::getFragmentType(tile::getLayout(fragment.getType()).transpose(),
                            getElementTypeOrSelf(fragment)),
      fragment);
}

namespace {
/// The product of an `fa.add_product` sums over the rows of all warps, so the
/// weights reach it through a buffer. It is a trip late, so that no warp waits
/// for another's.
struct PartBuilder {
  /// `type` is that of the part, and the values are in a buffer.
  void buildAsWritten(RankedTensorType type) const {
    Value buffer = shareWeights(Step::NarrowWeights, weights);
    tile::MmaOp product = start(Step::StartOutput, type, buffer, values);
    product.setTransposedLhs(true);
    sendByEngine(Step::AwaitOutput, await(Step::AwaitOutput, product));
  }

  /// These make the part's transpose, which is of that `type`.
  void buildFromBuffer(RankedTensorType type) const {
    Value buffer = shareWeights(Step::NarrowWeights, weights);
    tile::MmaOp product = start(Step::StartOutput, type, values, buffer);
    product.setTransposedLhs(true);
    sendByEngine(Step::ReadPart, transpose(b, await(Step::ReadPart, product)));
  }

  void buildFromRegisters(RankedTensorType type, const Layout &layout) const {
    Value buffer = shareWeights(Step::Weigh, transpose(b, weights));
    tile::MmaOp product = start(Step::Send, type, loadValues(layout), buffer);
    product.setTransposed(true);
    placeLate(Step::Send, send(transpose(b, await(Step::Send, product))));
  }

  /// Loads the values again, as their transpose.
  Value loadValues(const Layout &layout) const {
    auto load = op.getValues().getDefiningOp<LoadOp>();
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(load);
    Type type = tile::getFragmentType(layout.transpose(),
                                      load.getType().getElementType());
    return transpose(
        b, tile::LoadOp::create(b, type, load.getSequence(), load.getRow()));
  }

  template <typename Op>
  Op placeLate(Step step, Op late) const {
    return placement.place(step, late, /*isLate=*/true);
  }

  tile::ShareOp share(Value fragment, int64_t slots) const {
    auto type = cast<RankedTensorType>(fragment.getType());
    return tile::ShareOp::create(
        b, placement.target.unit.getBufferType(type.dropEncoding()), fragment,
        slots);
  }

  Value shareWeights(Step step, Value fragment) const {
    return placement.place(
        step, share(fragment, getSharedWeightSlots(placement.target)));
  }

  tile::MmaOp start(Step step, RankedTensorType type, Value lhs,
                    Value rhs) const {
    return placeLate(step, tile::MmaOp::create(
                               b, tile::PendingType::get(b.getContext(), type),
                               lhs, rhs, Value()));
  }

  Value await(Step step, Value product) const {
    return placeLate(step, tile::AwaitOp::create(b, product));
  }

  tile::SendOp send(Value part) const {
    return tile::SendOp::create(b, part, op.getSums(), op.getIndex(),
                                op.getIsFirst());
  }

  void sendByEngine(Step step, Value part) const {
    placement.place(Step::Send, send(placeLate(step, share(part, 1))));
  }

  IRBuilder &b;
  const Placement &placement;
  mutable AddProductOp op;
  Value weights, values;
};
} // namespace

static LogicalResult lowerAddProduct(IRBuilder &b, const Placement &placement,
                                     AddProductOp op,
                                     Operands<AddProductOp> operands) {
  if (placement.schedule.getNaive())
    return failure();
  ArrayRef<int64_t> sums = op.getSums().getType().getShape();
  PartBuilder part = {b, placement, op, only(operands.getWeights()),
                      only(operands.getValues())};
  if (std::optional<PartLayouts> layouts = placement.target.unit.getPartLayouts(
          placement.schedule, sums[2], placement.problem.input)) {
    RankedTensorType type =
        tile::getFragmentType(layouts->product, b.getF32Type());
    if (layouts->values)
      part.buildFromRegisters(type, *layouts->values);
    else
      part.buildFromBuffer(type);
    return success();
  }
  RankedTensorType type = placement.getPartType({sums[1], sums[2]});
  if (type)
    part.buildAsWritten(type);
  return success(type != nullptr);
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
