//===- Compiler.cpp - Compile descriptions from C -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Compiler.h"

#include "Device.h"

#include "fa/Compiler/Compiler.h"
#include "fa/Runtime/BundleFile.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using ::fa_mlir::capi::fail;
using ::fa_mlir::capi::failOnNull;

struct FaCompilation {
  std::string output, report, diagnostics;
};

const char *faGetTargetName(size_t index) {
  static const std::vector<std::string> names = [] {
    SmallVector<StringRef> targets = mlir::fa::getTargetNames();
    return std::vector<std::string>(targets.begin(), targets.end());
  }();
  return index < names.size() ? names[index].c_str() : nullptr;
}

static LogicalResult emit(ModuleOp module, const FaCompileOptions &from,
                          FaCompilation &result) {
  mlir::fa::CompileOptions options;
  options.target = from.target;
  options.schedule = from.schedule ? from.schedule : "";
  options.ptxas = from.ptxas ? from.ptxas : "";

  if (from.emit == FaEmitBundle) {
    FailureOr<mlir::fa::Compilation> compiled =
        mlir::fa::compile(module, options);
    if (failed(compiled))
      return failure();
    result.output = ::fa_mlir::runtime::writeBundle(compiled->bundle);
    result.report = std::move(compiled->report);
    return success();
  }

  using enum mlir::fa::Level;
  constexpr mlir::fa::Level kLevels[] = {Algorithm, Tile, Threads, LLVM,
                                         Assembly};
  FailureOr<std::string> text = mlir::fa::compileTo(
      kLevels[from.emit - FaEmitAlgorithm], module, options);
  if (failed(text))
    return failure();
  result.output = std::move(*text);
  return success();
}

/// Compiles what `getModule` gives, collecting the diagnostics of both steps.
static FaStatus compile(MLIRContext *context, llvm::SourceMgr &sources,
                        function_ref<OwningOpRef<ModuleOp>()> getModule,
                        const FaCompileOptions &options,
                        FaCompilation **compilation) {
  if (options.emit > FaEmitAssembly)
    return fail(FaStatusInvalidArgument, "'emit' is not an FaEmit");
  auto result = std::make_unique<FaCompilation>();
  {
    llvm::raw_string_ostream stream(result->diagnostics);
    SourceMgrDiagnosticHandler handler(sources, context, stream);
    OwningOpRef<ModuleOp> module = getModule();
    if (!module || failed(emit(*module, options, *result)))
      return fail(FaStatusCompileError,
                  StringRef(result->diagnostics).rtrim().str());
  }
  *compilation = result.release();
  return FaStatusSuccess;
}

FaStatus faCompile(const char *source, const FaCompileOptions *options,
                   FaCompilation **compilation) {
  if (!source || !options || !options->target || !compilation)
    return failOnNull(__func__);
  DialectRegistry registry;
  mlir::fa::registerDialects(registry);
  // One description has nothing to share out, and callers may compile several
  // on threads of their own.
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBuffer(source, "<source>"), SMLoc());
  return compile(
      &context, sources,
      [&] { return parseSourceFile<ModuleOp>(sources, &context); }, *options,
      compilation);
}

void faRegisterDialects(MlirDialectRegistry registry) {
  mlir::fa::registerDialects(*unwrap(registry));
}

FaStatus faCompileModule(MlirModule module, const FaCompileOptions *options,
                         FaCompilation **compilation) {
  if (!module.ptr || !options || !options->target || !compilation)
    return failOnNull(__func__);
  ModuleOp original = unwrap(module);
  llvm::SourceMgr sources;
  return compile(
      original.getContext(), sources, [&] { return original.clone(); },
      *options, compilation);
}

void faCompilationDestroy(FaCompilation *compilation) { delete compilation; }

const char *faCompilationGetOutput(const FaCompilation *compilation,
                                   size_t *size) {
  if (size)
    *size = compilation->output.size();
  return compilation->output.c_str();
}

const char *faCompilationGetReport(const FaCompilation *compilation) {
  return compilation->report.c_str();
}

const char *faCompilationGetDiagnostics(const FaCompilation *compilation) {
  return compilation->diagnostics.c_str();
}
