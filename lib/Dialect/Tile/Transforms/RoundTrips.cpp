//===- RoundTrips.cpp - One product at a time in tensor memory ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This serves products of any shape of kernel. The first role writes what it
// holds of the operands, hands them over, and waits for the result, so all
// products can share two slabs.

#include "Handovers.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
class RoundTrips : HandoverBuilder {
public:
  RoundTrips(RolesOp roles, int64_t issuer) : HandoverBuilder(roles, issuer) {}

  void run(ArrayRef<MmaOp> products) {
    int64_t resultCells = 1, leftCells = 1;
    for (MmaOp product : products) {
      resultCells = std::max(resultCells, getColumns(product));
      if (auto lhs = dyn_cast<RankedTensorType>(product.getLhs().getType()))
        leftCells =
            std::max(leftCells,
                     llvm::divideCeilSigned(lhs.getDimSize(kColumnAxis) *
                                                getBytes(lhs.getElementType()),
                                            4));
    }
    Ring results = addRing(resultCells), lefts = addRing(leftCells);
    reserve();
    left = connect(lefts, 0, issuer);
    there = connect(results, 0, issuer);
    back = connect(results, issuer, 0);
    roles.walk(runAsWritten);
    for (MmaOp product : products)
      move(product);
  }

private:
  /// Writes `fragment`, if there is one, into the next slab of `handover`.
  void send(Value fragment, Value handover) {
    if (fragment)
      WriteSlabOp::create(b, fragment, ClaimOp::create(b, handover));
    HandOp::create(b, handover);
  }

  void move(MmaOp product) {
    Value lhs = product.getLhs();
    bool isInRegisters = isFragment(lhs.getType());
    // What only passes from one product to the next stays where it is.
    Value addend = product.getAddend();
    bool isThere = addend && addend == latest && addend.hasOneUse() &&
                   addend.getParentBlock() == product->getBlock();
    b.setInsertionPoint(product);
    buildAt(asWritten(0), [&] {
      if (isInRegisters)
        send(lhs, left);
      send(isThere ? Value() : addend, there);
    });
    buildAt(asWritten(issuer), [&] {
      if (isInRegisters)
        lhs = ReceiveOp::create(b, left);
      multiply(product, lhs, ReceiveOp::create(b, there));
      handAfterProducts(back);
    });
    AwaitOp await = getAwait(product);
    buildAt(asWritten(0), [&] {
      latest =
          ReadSlabOp::create(b, await.getType(), ReceiveOp::create(b, back));
    });
    await.replaceAllUsesWith(latest);
    await.erase();
    product.erase();
    if (isThere)
      addend.getDefiningOp()->erase();
  }

  Value left, there, back;
  /// The result of the last product that was moved.
  Value latest;
};
} // namespace

void tile::makeRoundTrips(RolesOp roles, ArrayRef<MmaOp> products) {
  RoundTrips(roles, getRole(products.front())).run(products);
}
