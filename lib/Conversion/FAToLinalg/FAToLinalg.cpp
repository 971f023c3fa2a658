//===- FAToLinalg.cpp - Descriptions as plain linalg ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "fa/Dialect/FA/Transforms/Buffers.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTFATOLINALGPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

static void replace(auto op, const auto &...more) {
  op->replaceAllUsesWith(to_linalg::lower(op, more...));
  op.erase();
}

static LogicalResult convert(AttentionOpInterface op) {
  auto backward = dyn_cast<AttentionBackwardOp>(*op);
  SmallVector<Variable, 0> variables;
  if (failed(checkRegions(op)) ||
      (backward && failed(findVariables(backward, variables))))
    return failure();
  expandScores(op);
  if (backward)
    replace(backward, variables);
  else
    replace(cast<AttentionOp>(*op));
  return success();
}

namespace {
struct ConvertFAToLinalg
    : fa::impl::ConvertFAToLinalgPassBase<ConvertFAToLinalg> {
  void runOnOperation() override {
    OpPassManager expansion;
    expansion.addPass(createExpandMasksPass());
    expansion.addPass(createDifferentiateScoresPass());
    if (failed(runPipeline(expansion, getOperation())))
      return signalPassFailure();
    getOperation()->walk([](DescriptionOpInterface op) {
      DescriptionOpInterface plain = separateFromCall(op);
      if (plain != op)
        replaceWithBlockingOps(op, plain);
      if (auto writer = dyn_cast<DestinationStyleOpInterface>(*plain)) {
        OpBuilder b(plain);
        copyInputs(b, writer.getDpsInputOperands(), writer.getDpsInits());
      }
      viewAsTensors(plain);
    });
    WalkResult result = getOperation()->walk(
        [](AttentionOpInterface op) { return WalkResult(convert(op)); });
    if (result.wasInterrupted())
      return signalPassFailure();
    getOperation()->walk([](AppendOp op) { replace(op); });
    getOperation()->walk([](LseCombineBackwardOp op) { replace(op); });
    getOperation()->walk([](LseCombineOp op) {
      // Without `outs`, it merges the tiles of a kernel.
      if (!op.getInits().empty())
        replace(op);
    });
  }
};
} // namespace
