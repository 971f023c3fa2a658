//===- fa-opt.cpp - Runs passes on attention IR ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

/// Does what upstream's main does, but takes files as the other tools do. It
/// has no limit on their size, since a model may hold its weights.
static LogicalResult run(StringRef input, StringRef output,
                         DialectRegistry &registry,
                         const MlirOptMainConfig &config) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(input, &problem);
  std::unique_ptr<llvm::ToolOutputFile> result =
      file ? openOutputFile(output, &problem) : nullptr;
  if (!result) {
    llvm::errs() << problem << "\n";
    return failure();
  }

  MLIRContext context(MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler handler(sources, &context);
  const llvm::MemoryBuffer *source =
      fa::addSource(std::move(file), sources, &context);
  if (!source || failed(MlirOptMain(result->os(),
                                    llvm::MemoryBuffer::getMemBuffer(*source),
                                    registry, config)))
    return failure();
  result->keep();
  return success();
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  fa::registerDialects(registry);
  registerAllPasses();
  fa::registerPassesAndPipelines();

  auto [input, output] =
      registerAndParseCLIOptions(argc, argv, "fa-mlir optimizer\n", registry);
  auto config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
  llvm::InitLLVM init(argc, argv);
  return asMainReturnCode(run(input, output, registry, config));
}
