//===- FAToLinalg.cpp - Descriptions as plain linalg ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "fa/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTFATOLINALGPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

static void replace(auto op) {
  op->replaceAllUsesWith(to_linalg::lower(op));
  op.erase();
}

namespace {
struct ConvertFAToLinalg
    : fa::impl::ConvertFAToLinalgPassBase<ConvertFAToLinalg> {
  void runOnOperation() override {
    getOperation()->walk([](AttentionOp op) { replace(op); });
    getOperation()->walk([](LseCombineOp op) {
      // Without `outs`, it merges the tiles of a kernel.
      if (!op.getInits().empty())
        replace(op);
    });
  }
};
} // namespace
