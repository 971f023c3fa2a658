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

namespace {
struct Copies {
  explicit Copies(Block &body) {
    body.walk([&](Operation *op) {
      if (!isa<AcquireOp, CommitOp>(op))
        areAll &= !isa_and_present<TileDialect>(op->getDialect());
      else if (auto channel =
                   op->getOperands().back().getDefiningOp<ChannelOp>();
               channel.getGatherers())
        gathers = true;
      else if (!channel.getConverters())
        byEngine.push_back(op);
    });
  }

  SmallVector<Operation *> byEngine;
  bool areAll = true, gathers = false;
};
} // namespace

/// One warp drives the copy engine, and a role that does nothing else runs on
/// that warp alone. Its lanes stay together up to each copy, which lets the
/// back end keep their counters in registers that the warp shares. A gather
/// takes all the role's warps.
bool fa::runsOnOneWarp(Block &body) {
  Copies copies(body);
  return copies.areAll && !copies.gathers && !copies.byEngine.empty();
}

static void buildRole(IRBuilder &b, const Thread &thread, RolesOp op,
                      size_t role) {
  Block &body = op.getBodies()[role].front();
  if (!thread.engine)
    return moveOps(b, body);
  int64_t warp = op.getFirstWarp(role);
  if (runsOnOneWarp(body))
    return thread.buildForWarp(b, warp, [&] { moveOps(b, body); });

  Copies copies(body);
  moveOps(b, body);
  if (copies.gathers)
    thread.engine->awaitGathers(b);
  for (Operation *copy : copies.byEngine) {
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
