//===- Handovers.cpp - Products in tensor memory --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Handovers.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

Ring HandoverBuilder::addRing(int64_t columns, int64_t slots) {
  Ring ring = {HandoverType::get(b.getContext(), groups, slots,
                                 SlabType::get(b.getContext(), columns)),
               cells};
  cells += ring.type.getColumns();
  return ring;
}

void HandoverBuilder::reserve() {
  b.setInsertionPoint(roles);
  memory = ReserveOp::create(b, SlabType::get(b.getContext(), cells));
  b.setInsertionPointToEnd(&roles.getBodies().front().front());
  SyncOp::create(b, roles.getWarps().front());
  FreeOp::create(b, memory);
}

Value HandoverBuilder::connect(Ring ring, int64_t sender, int64_t receiver) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(roles);
  return HandoverOp::create(b, ring.type, memory, ring.cell,
                            sender == issuer ? 1 : groupWarps,
                            receiver == issuer ? 1 : groupWarps);
}

void HandoverBuilder::buildAt(PlaceAttr place, function_ref<void()> build) {
  Block *block = b.getInsertionBlock();
  Block::iterator end = b.getInsertionPoint();
  Operation *before = end == block->begin() ? nullptr : &*std::prev(end);
  build();
  for (Operation &op : llvm::make_range(
           before ? std::next(before->getIterator()) : block->begin(), end))
    op.walk([&](Operation *inner) {
      if (place && !inner->hasTrait<OpTrait::IsTerminator>())
        inner->setAttr(kPlaceAttrName, place);
    });
}

void HandoverBuilder::multiply(MmaOp product, Value lhs, Value slab) {
  MultiplyOp::create(b, product.getLoc(), lhs, product.getRhs(), slab,
                     product.getType().getFragment(), product.getTransposed(),
                     /*adds=*/!!product.getAddend(), product.getSlices(),
                     product.getBands(), product.getTransposedLhs());
}

void HandoverBuilder::handAfterProducts(Value handover) {
  HandOp::create(b, handover, /*in_turn=*/false, /*after_products=*/true);
}

static LogicalResult verifyRoles(RolesOp roles, ArrayRef<MmaOp> products) {
  int64_t issuer = getRole(products.front()), groups = roles.getWarps()[issuer],
          warps = roles.getWarps().front();
  auto isOneGroup = [&](Operation *op) {
    return roles.getWarps()[getRole(op)] * groups == warps;
  };
  WalkResult rescales = roles.walk([&](tile::RescaleOp op) {
    return WalkResult(success(getRole(op) == 0 || isOneGroup(op)));
  });
  // Any group may read a part.
  auto isAwaited = [&](MmaOp product) {
    AwaitOp await = getAwait(product);
    return await && (product.getTransposedLhs() ? isOneGroup(await)
                                                : getRole(await) == 0);
  };
  if (warps % groups != 0 || roles.getFirstWarp(issuer) % groups != 0 ||
      rescales.wasInterrupted())
    return roles.emitOpError(
        "expects the products' role to have a warp for each group of the "
        "first, and a role that only rescales to be one such group");
  for (MmaOp product : products)
    if (!isAwaited(product) || getRole(product) != issuer)
      return product.emitOpError(
          "is not supported in tensor memory: one role "
          "starts all products, and the first awaits each once");
  return success();
}

/// Rescales a sum that is in registers after all.
static void rescaleInRegisters(tile::RescaleOp op) {
  IRBuilder b(op.getLoc(), op);
  Value factors =
      BroadcastOp::create(b, op.getType(), op.getFactor(), kColumnAxis);
  op.replaceAllUsesWith(
      arith::MulFOp::create(b, op.getPartial(), factors).getResult());
  op.erase();
}

LogicalResult tile::makeHandovers(RolesOp roles) {
  SmallVector<MmaOp> products;
  roles.walk([&](MmaOp op) {
    AwaitOp await = getAwait(op);
    if (getRole(op) != 0 && (!await || getRole(await) != getRole(op)))
      products.push_back(op);
  });
  if (!products.empty()) {
    if (failed(verifyRoles(roles, products)))
      return failure();
    // Only products of pieces add to scores, and their sums are in registers.
    if (llvm::any_of(products, [](MmaOp op) {
          return op.getAddend() && !isFragment(op.getLhs().getType());
        })) {
      makeRoundTrips(roles, products);
    } else if (auto [product, why] = keepSumsInPlace(roles, products);
               product) {
      if (roles.walk([](UnstackOp) { return WalkResult::interrupt(); })
              .wasInterrupted())
        return product->emitError("a schedule with slices keeps each sum in "
                                  "tensor memory, but this product cannot: ")
               << why;
      // The outermost loop is over the block's tiles.
      if (auto loop = product->getParentOfType<scf::ForOp>();
          loop && loop->getParentOfType<scf::ForOp>())
        emitWarning(product.getLoc(),
                    "the products of this kernel run one at a time, and "
                    "through registers, because of this one: ")
            << why;
      makeRoundTrips(roles, products);
    }
  }
  roles.walk(rescaleInRegisters);
  return failure(roles
                     .walk([](UnstackOp op) -> WalkResult {
                       return op.emitOpError("expects a sum in tensor memory");
                     })
                     .wasInterrupted());
}
