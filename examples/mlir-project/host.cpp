//===- host.cpp - Build attention in C++, and lower it --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"
#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

int main(int argc, char **argv) {
  DialectRegistry registry;
  fa::registerDialects(registry);
  MLIRContext context(registry);
  context.loadDialect<fa::FADialect, func::FuncDialect>();

  ImplicitLocOpBuilder b(UnknownLoc::get(&context), &context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b);
  b.setInsertionPointToEnd(module->getBody());
  constexpr int64_t kAny = ShapedType::kDynamic;
  Type type = RankedTensorType::get({kAny, kAny, 4, 64}, b.getBF16Type());
  auto function = func::FuncOp::create(
      b, "causal", b.getFunctionType({type, type, type, type}, type));
  b.setInsertionPointToEnd(function.addEntryBlock());

  ValueRange tensors = function.getArguments();
  auto attention = fa::AttentionOp::create(
      b, tensors[0], tensors[1], tensors[2],
      /*output=*/tensors[3], fa::CausalAttr::get(&context));
  func::ReturnOp::create(b, attention.getResults());

  PassManager pm(&context);
  fa::buildLowerToTargetPipeline(pm, {.target = argc > 1 ? argv[1] : "sm_90a"});
  if (failed(pm.run(*module)))
    return 1;
  module->print(llvm::outs());
}
