//===- Syntax.cpp - Fuzzes our dialects' parsers and verifiers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Dialect/Tile/IR/Tile.h"
#include "fa/Support/Text.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;

void fuzz(std::string_view input) {
  if (fa::findHazard(input))
    return;
  DialectRegistry registry;
  registry.insert<fa::FADialect, fa::tile::TileDialect, arith::ArithDialect,
                  func::FuncDialect, gpu::GPUDialect, math::MathDialect,
                  scf::SCFDialect, tensor::TensorDialect>();
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
  // The space keeps the input from being taken for bytecode.
  auto module = parseSourceString<ModuleOp>(" " + std::string(input), &context);
  if (!module)
    return;

  std::string text;
  llvm::raw_string_ostream stream(text);
  AsmState state(*module);
  module->print(stream, state);
  require(!!parseSourceString<ModuleOp>(text, &context),
          "what was printed can be parsed");
}
