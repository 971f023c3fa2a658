//===- Pipeline.cpp - The pipelining pass ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipeline.h"

#include "fa/Analysis/Loops.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::fa {
#define GEN_PASS_DEF_PIPELINEPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static bool hasPlaces(RolesOp roles) {
  return roles
      .walk([](Operation *op) {
        return getPlace(op) || isa<FetchOp, ConvertOp, ShareOp>(op)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

static LogicalResult verifyStep(Operation *op, RolesOp roles) {
  if (op == roles)
    return success();
  if (op->getNumRegions() != 0 &&
      !isa<scf::ForOp, scf::IfOp, WorkQueueOp, ModifyOp>(op))
    return op->emitOpError("cannot be pipelined; use 'scf.for' and 'scf.if'");
  if (PlaceAttr place = getPlace(op);
      place && place.getRole() >= std::ssize(roles.getWarps()))
    return op->emitOpError("is placed in role ")
           << place.getRole() << ", but there are " << roles.getWarps().size();
  return success();
}

static LogicalResult pipeline(RolesOp roles) {
  if (roles.getBodies().size() != 1 ||
      (roles.getWarps().size() == 1 && !hasPlaces(roles)))
    return success();
  if (roles
          .walk(
              [&](Operation *op) { return WalkResult(verifyStep(op, roles)); })
          .wasInterrupted() ||
      failed(makeChannels(roles)) || failed(makeHandovers(roles)))
    return failure();
  if (isa_and_present<ChannelOp, HandoverOp>(roles->getPrevNode())) {
    OpBuilder b(roles);
    gpu::BarrierOp::create(b, roles.getLoc());
  }
  cutIntoStrips(roles);
  FailureOr<RolesOp> split = splitRoles(roles);
  if (failed(split))
    return failure();

  // Only innermost loops are staggered. The others run as they are written.
  for (scf::ForOp loop : findStreamingLoops(*split))
    if (failed(releaseLate(loop)) || failed(staggerLoop(loop)))
      return failure();
  split->walk([](Operation *op) { op->removeAttr(kPlaceAttrName); });
  return finishWaits(*split);
}

namespace {
struct Pipeline : fa::impl::PipelinePassBase<Pipeline> {
  void runOnOperation() override {
    if (getOperation()
            .walk([](RolesOp roles) { return WalkResult(pipeline(roles)); })
            .wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
