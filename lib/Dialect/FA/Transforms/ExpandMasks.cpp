//===- ExpandMasks.cpp - Named masks to regions ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::fa {
#define GEN_PASS_DEF_EXPANDMASKSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

static void expandMask(AttentionOp op) {
  MaskAttrInterface mask = op.getNamedMaskAttr();
  if (!mask)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Block *body =
      b.createBlock(&op.getMask(), {}, SmallVector<Type>(4, b.getI32Type()),
                    SmallVector<Location>(4, op.getLoc()));
  fa::YieldOp::create(
      b, mask.buildCondition(b, body->getArgument(2), body->getArgument(3)));
  op.removeNamedMaskAttr();
}

namespace {
struct ExpandMasks : fa::impl::ExpandMasksPassBase<ExpandMasks> {
  void runOnOperation() override { getOperation()->walk(expandMask); }
};
} // namespace
