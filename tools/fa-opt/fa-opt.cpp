//===- fa-opt.cpp - Runs passes on attention IR ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"
#include "fa/Support/Files.h"

#include "mlir/IR/Diagnostics.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;

static LogicalResult report(llvm::Error error) {
  if (!error)
    return success();
  llvm::errs() << "cannot write " << toString(std::move(error)) << "\n";
  return failure();
}

/// Does what upstream's main does, but takes files as the other tools do. It
/// has no limit on their size, since a model may hold its weights.
static LogicalResult run(StringRef input, StringRef output,
                         DialectRegistry &registry,
                         const MlirOptMainConfig &config) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(input, &problem);
  if (!file) {
    llvm::errs() << problem << "\n";
    return failure();
  }

  MLIRContext context(MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler handler(sources, &context);
  const llvm::MemoryBuffer *source =
      fa::addSource(std::move(file), sources, &context);
  // The output may be the input, so it is left alone until all has gone well.
  std::string bytes;
  llvm::raw_string_ostream held(bytes);
  raw_ostream &os =
      output == "-" ? llvm::outs() : static_cast<raw_ostream &>(held);
  if (!source || failed(report(fa::checkOutputs(output.str(), {}))) ||
      failed(MlirOptMain(os, llvm::MemoryBuffer::getMemBuffer(*source),
                         registry, config)))
    return failure();
  return report(fa::writeFile(output, bytes));
}

extern "C" int faInternalOptMain(int argc, char **argv) {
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
  fa::surviveFileSizeLimit();
  return asMainReturnCode(run(input, output, registry, config));
}
