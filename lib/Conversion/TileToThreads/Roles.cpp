//===- Roles.cpp - Each role, as a branch on the warp ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static void moveOps(IRBuilder &b, Block &from) {
  b.getInsertionBlock()->getOperations().splice(b.getInsertionPoint(),
                                                from.getOperations());
}

/// One warp drives the copy engine, and a role that does nothing else runs on
/// that warp alone. Its lanes stay together up to each copy, which lets the
/// back end keep their counters in registers that the warp shares. A gather
/// takes all the role's warps.
static void buildRole(IRBuilder &b, const Thread &thread, RolesOp op,
                      size_t role) {
  Block &body = op.getBodies()[role].front();
  if (!thread.engine)
    return moveOps(b, body);
  SmallVector<Operation *> copies;
  bool onlyCopies = true, gathers = false;
  body.walk([&](Operation *inner) {
    if (!isa<AcquireOp, CommitOp>(inner))
      onlyCopies &= !isa_and_present<TileDialect>(inner->getDialect());
    else if (auto channel =
                 inner->getOperands().back().getDefiningOp<ChannelOp>();
             channel.getGatherers())
      gathers = true;
    else if (!channel.getConverters())
      copies.push_back(inner);
  });
  int64_t warp = op.getFirstWarp(role);
  if (onlyCopies && !gathers && !copies.empty())
    return thread.buildForWarp(b, warp, [&] { moveOps(b, body); });

  moveOps(b, body);
  if (gathers)
    thread.engine->awaitGathers(b);
  for (Operation *copy : copies) {
    b.setInsertionPoint(copy);
    thread.buildForWarp(b, warp, [&] {
      copy->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
    });
  }
}

void fa::lowerRoles(RolesOp op, const Thread &thread) {
  IRBuilder b(op.getLoc(), op);
  size_t last = op.getBodies().size() - 1;
  auto setRegisters = [&](size_t role) {
    int64_t registers = op.getRegisters()[role];
    if (registers && op.getFirstWarp(role) % thread.groupWarps == 0)
      thread.engine->setRegisters(
          b, registers, registers == *llvm::max_element(op.getRegisters()));
  };
  for (size_t role : llvm::seq(last)) {
    // Roles that share a warp group set its registers together.
    bool shares = op.getWarps()[role] < thread.groupWarps;
    if (shares)
      setRegisters(role);
    auto branch =
        scf::IfOp::create(b, Int(b, thread.warp) < op.getFirstWarp(role + 1),
                          /*withElseRegion=*/true);
    b.setInsertionPoint(branch.thenYield());
    if (!shares)
      setRegisters(role);
    buildRole(b, thread, op, role);
    b.setInsertionPoint(branch.elseYield());
  }
  setRegisters(last);
  buildRole(b, thread, op, last);
  op.erase();
}
