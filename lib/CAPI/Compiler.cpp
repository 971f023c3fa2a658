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
#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/SourceMgr.h"

#include <map>
#include <mutex>
#include <thread>

using namespace mlir;
using namespace ::fa_mlir::capi;
using namespace ::fa_mlir::runtime;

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

using Action = function_ref<LogicalResult(ModuleOp)>;

/// Runs `action` on what `getModule` gives, and returns the diagnostics of both
/// steps: as the error if either fails.
static Result<std::string>
diagnose(MLIRContext *context, llvm::SourceMgr &sources,
         function_ref<OwningOpRef<ModuleOp>()> getModule, Action action) {
  std::string diagnostics;
  llvm::raw_string_ostream stream(diagnostics);
  SourceMgrDiagnosticHandler handler(sources, context, stream);
  OwningOpRef<ModuleOp> module = getModule();
  if (!module || failed(action(*module)))
    return Error{Error::Kind::Compile, StringRef(diagnostics).rtrim().str()};
  return diagnostics;
}

static Result<std::string> diagnose(StringRef source, Action action) {
  DialectRegistry registry;
  mlir::fa::registerDialects(registry);
  // One description has nothing to share out, and callers may compile several
  // on threads of their own.
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  auto parse = [&] {
    return mlir::fa::parse(llvm::MemoryBuffer::getMemBuffer(source, "<source>"),
                           sources, &context);
  };
  return diagnose(&context, sources, parse, action);
}

static mlir::fa::CompileOptions translate(const FaCompileOptions &options) {
  return {.target = options.target,
          .schedule = options.schedule ? options.schedule : "",
          .ptxas = options.ptxas ? options.ptxas : "",
          .tuning = options.tuning ? options.tuning : ""};
}

static LogicalResult emit(ModuleOp module, const FaCompileOptions &options,
                          FaCompilation &result) {
  if (options.emit == FaEmitBundle) {
    FailureOr<mlir::fa::Compilation> compiled =
        mlir::fa::compile(module, translate(options));
    if (failed(compiled))
      return failure();
    result.output = writeBundle(compiled->bundle);
    result.report = std::move(compiled->report);
    return success();
  }

  using enum mlir::fa::Level;
  constexpr mlir::fa::Level kLevels[] = {Algorithm, Tile, Threads, LLVM,
                                         Assembly};
  FailureOr<std::string> text = mlir::fa::compileTo(
      kLevels[options.emit - FaEmitAlgorithm], module, translate(options));
  if (failed(text))
    return failure();
  result.output = std::move(*text);
  return success();
}

/// Compiles the module that `run` passes to its action.
static FaStatus compile(function_ref<Result<std::string>(Action)> run,
                        const FaCompileOptions &options,
                        FaCompilation **compilation) {
  if (options.emit > FaEmitAssembly)
    return fail(FaStatusInvalidArgument, "'emit' is not an FaEmit");
  auto result = std::make_unique<FaCompilation>();
  Result<std::string> diagnostics =
      run([&](ModuleOp module) { return emit(module, options, *result); });
  if (!diagnostics)
    return fail(diagnostics.error());
  result->diagnostics = std::move(*diagnostics);
  *compilation = result.release();
  return FaStatusSuccess;
}

FaStatus faCompile(const char *source, const FaCompileOptions *options,
                   FaCompilation **compilation) {
  if (!clearResult(compilation) || !source || !options || !options->target)
    return failOnNull(__func__);
  return compile([&](Action action) { return diagnose(source, action); },
                 *options, compilation);
}

void faRegisterDialects(MlirDialectRegistry registry) {
  mlir::fa::registerDialects(*unwrap(registry));
}

FaStatus faCompileModule(MlirModule module, const FaCompileOptions *options,
                         FaCompilation **compilation) {
  if (!clearResult(compilation) || !module.ptr || !options || !options->target)
    return failOnNull(__func__);
  ModuleOp original = unwrap(module);
  llvm::SourceMgr sources;
  return compile(
      [&](Action action) {
        return diagnose(
            original.getContext(), sources, [&] { return original.clone(); },
            action);
      },
      *options, compilation);
}

void faCompilationDestroy(FaCompilation *compilation) { delete compilation; }

const char *faCompilationGetOutput(const FaCompilation *compilation,
                                   size_t *size) {
  if (size)
    *size = compilation ? compilation->output.size() : 0;
  return compilation ? compilation->output.c_str() : "";
}

const char *faCompilationGetReport(const FaCompilation *compilation) {
  return compilation ? compilation->report.c_str() : "";
}

const char *faCompilationGetDiagnostics(const FaCompilation *compilation) {
  return compilation ? compilation->diagnostics.c_str() : "";
}

//===----------------------------------------------------------------------===//
// Lazy bundles
//===----------------------------------------------------------------------===//

/// Compiles one plan, whose warning then has the compiler's too.
static Result<Bundle>
compilePlan(StringRef source, mlir::fa::CompileOptions options, size_t index) {
  options.onlyPlan = index;
  FailureOr<mlir::fa::Compilation> compiled;
  Result<std::string> diagnostics = diagnose(source, [&](ModuleOp module) {
    compiled = mlir::fa::compile(module, options);
    return LogicalResult(compiled);
  });
  if (!diagnostics)
    return diagnostics.error();
  for (Entry &entry : compiled->bundle.entries) {
    if (index >= entry.plans.size())
      continue;
    std::string &warning = entry.plans[index].warning;
    warning = StringRef(*diagnostics + warning).rtrim().str();
  }
  return std::move(compiled->bundle);
}

/// The Python package keeps compiled plans on disk through two callbacks, which
/// may both be null. They must last as long as the bundle's executables.
struct FaLazyOptions {
  using Receiver = void (*)(void *receiver, const char *bytes, size_t size);

  FaCompileOptions compile;
  /// Passes to `receive` what `store` was once given for the plan, if anything.
  void (*load)(size_t plan, Receiver receive, void *receiver);
  void (*store)(size_t plan, const char *bytes, size_t size);
};

namespace {
/// The source is parsed again for each plan, since a context takes megabytes
/// and a process may have thousands of descriptions.
class LazyPlans {
public:
  LazyPlans(const char *source, const FaLazyOptions &options)
      : source(source), options(translate(options.compile)), load(options.load),
        store(options.store) {}

  Result<Bundle> loadOrCompile(size_t index) const;
  /// Executables share what this returns.
  Result<std::shared_ptr<const Bundle>> get(size_t index);

private:
  std::string source;
  mlir::fa::CompileOptions options;
  decltype(FaLazyOptions::load) load;
  decltype(FaLazyOptions::store) store;
  std::mutex mutex;
  std::map<size_t, std::shared_ptr<const Bundle>> plans;
};
} // namespace

/// The callbacks get threads of their own. On its main thread Python would run
/// pending signal handlers in them, and drop what those raise, such as Ctrl-C.
Result<Bundle> LazyPlans::loadOrCompile(size_t index) const {
  std::string bytes;
  auto receive = [](void *receiver, const char *data, size_t size) {
    static_cast<std::string *>(receiver)->assign(data, size);
  };
  if (load)
    std::thread(load, index, receive, &bytes).join();
  if (Result<Bundle> stored = readBundle(bytes))
    return stored;

  Result<Bundle> compiled = compilePlan(source, options, index);
  if (compiled && store) {
    bytes = writeBundle(*compiled);
    std::thread(store, index, bytes.data(), bytes.size()).join();
  }
  return compiled;
}

Result<std::shared_ptr<const Bundle>> LazyPlans::get(size_t index) {
  std::scoped_lock lock(mutex);
  std::shared_ptr<const Bundle> &plan = plans[index];
  if (!plan) {
    Result<Bundle> compiled = loadOrCompile(index);
    if (!compiled)
      return compiled.error();
    plan = std::make_shared<Bundle>(std::move(*compiled));
  }
  return plan;
}

/// Like `faCompile` and then `faBundleCreate`, but each plan is compiled when
/// it is first launched, which can therefore give `FaStatusCompileError`. This
/// is for the Python package alone, and so is in no header.
extern "C" FaStatus faInternalBundleCreateLazy(const char *source,
                                               const FaLazyOptions *options,
                                               FaBundle **bundle) {
  if (!clearResult(bundle) || !source || !options || !options->compile.target)
    return failOnNull(__func__);
  auto plans = std::make_shared<LazyPlans>(source, *options);
  Result<Bundle> guards =
      plans->loadOrCompile(mlir::fa::CompileOptions::kNoPlan);
  if (!guards)
    return fail(guards.error());
  *bundle = createBundle(std::move(*guards),
                         [plans](size_t index) { return plans->get(index); });
  return FaStatusSuccess;
}
