//===- fa-compile.cpp - Compiles attention to a bundle --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Header.h"

#include "fa/Compiler/Compiler.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Support/Files.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace mlir::fa;
namespace cl = llvm::cl;
namespace runtime = ::fa_mlir::runtime;

namespace {
enum class Product : uint8_t {
  Algorithm = static_cast<uint8_t>(Level::Algorithm),
  Tile = static_cast<uint8_t>(Level::Tile),
  Threads = static_cast<uint8_t>(Level::Threads),
  LLVM = static_cast<uint8_t>(Level::LLVM),
  Assembly = static_cast<uint8_t>(Level::Assembly),
  Binary,
  Bundle,
};

struct Flags {
  cl::OptionCategory category{"fa-compile options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<input file>"),
                             cl::Required, cl::cat(category)};
  cl::opt<std::string> output{"o", cl::desc("The output file"),
                              cl::value_desc("file"), cl::init("-"),
                              cl::cat(category)};
  cl::list<std::string> targets{
      "target", cl::desc("What to compile for; a bundle may have several"),
      cl::OneOrMore, cl::CommaSeparated, cl::cat(category)};
  cl::opt<std::string> header{"header",
                              cl::desc("Write the bundle as a C header too"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<std::string> schedule{
      "schedule", cl::desc("An #fa.schedule for the ops that have none"),
      cl::cat(category)};
  cl::opt<std::string> tuning{"tuning", cl::desc("A file from fa-tune"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<bool> report{
      "report",
      cl::desc("Print each kernel's schedule, resources and estimated speed"),
      cl::cat(category)};
  cl::opt<Product> product{
      "emit", cl::desc("What to write"), cl::init(Product::Bundle),
      cl::values(
          clEnumValN(Product::Bundle, "bundle", "A bundle (the default)"),
          clEnumValN(Product::Algorithm, "algorithm", "MLIR at level 2"),
          clEnumValN(Product::Tile, "tile", "MLIR at level 3"),
          clEnumValN(Product::Threads, "threads", "MLIR at level 4"),
          clEnumValN(Product::LLVM, "llvm", "Each kernel's LLVM IR"),
          clEnumValN(Product::Assembly, "asm", "Each kernel's assembly"),
          clEnumValN(Product::Binary, "binary",
                     "The first kernel's machine code")),
      cl::cat(category)};
};
} // namespace

static LogicalResult fail(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), "fa-compile") << message << "\n";
  return failure();
}

static LogicalResult write(StringRef path, StringRef bytes) {
  llvm::Error error = writeFile(path, bytes);
  return error ? fail(toString(std::move(error))) : success();
}

static void append(Compilation &all, Compilation more) {
  for (runtime::Entry &entry : more.bundle.entries) {
    for (runtime::Plan &plan : entry.plans)
      for (runtime::Launch &launch : plan.launches)
        launch.module += all.bundle.modules.size();
    all.bundle.entries.push_back(std::move(entry));
  }
  llvm::move(more.bundle.modules, std::back_inserter(all.bundle.modules));
  all.report += more.report;
}

/// The runtime would warn at the first call, but here the author can still act.
static void warnOfSlowEntries(const runtime::Bundle &bundle) {
  for (const runtime::Entry &entry : bundle.entries)
    if (const std::string &warning = entry.plans.back().warning;
        !warning.empty() &&
        llvm::all_of(entry.plans, [](const runtime::Plan &plan) {
          return llvm::is_contained({"empty", "zeros", "naive"}, plan.name);
        }))
      llvm::WithColor::warning(llvm::errs(), "fa-compile")
          << "in '" << entry.name << "', " << warning << "\n";
}

static FailureOr<Compilation> compileForEach(ModuleOp module,
                                             CompileOptions options,
                                             ArrayRef<std::string> targets) {
  Compilation all;
  for (const std::string &target : targets) {
    if (llvm::count(targets, target) > 1)
      return fail("--target names " + target + " twice");
    options.target = target;
    OwningOpRef<ModuleOp> copy = module.clone();
    FailureOr<Compilation> one = compile(*copy, options);
    if (failed(one))
      return failure();
    warnOfSlowEntries(one->bundle);
    append(all, std::move(*one));
  }
  return all;
}

static LogicalResult run(ModuleOp module, const Flags &flags) {
  std::vector<std::string> targets(flags.targets.begin(), flags.targets.end());
  CompileOptions options = {.target = targets.front(),
                            .schedule = flags.schedule,
                            .tuning = flags.tuning,
                            .estimate = flags.report};
  if (flags.product != Product::Bundle &&
      (targets.size() > 1 || !flags.header.empty()))
    return fail("several targets and --header need --emit bundle");
  std::vector<std::string> outputs;
  if (flags.output.getNumOccurrences())
    outputs.push_back(flags.output);
  if (!flags.header.empty())
    outputs.push_back(flags.header);
  if (llvm::Error error = checkOutputs(outputs, {flags.input, flags.tuning}))
    return fail(toString(std::move(error)));

  if (flags.product < Product::Binary) {
    if (flags.report)
      return fail("--report needs --emit bundle or --emit binary");
    FailureOr<std::string> text = compileTo(
        static_cast<Level>(flags.product.getValue()), module, options);
    return failed(text) ? failure() : write(flags.output, *text);
  }

  if (!flags.report && outputs.empty())
    return fail(
        "name the output with -o, or ask for text with --emit or --report");
  FailureOr<Compilation> compilation = compileForEach(module, options, targets);
  if (failed(compilation))
    return failure();
  if (flags.report)
    (llvm::is_contained(outputs, "-") ? llvm::errs() : llvm::outs())
        << compilation->report;
  if (!flags.header.empty() &&
      failed(write(flags.header,
                   writeHeader(compilation->bundle,
                               llvm::sys::path::stem(flags.header)))))
    return failure();
  if (flags.output.getNumOccurrences() == 0)
    return success();
  if (flags.product == Product::Bundle)
    return write(flags.output, runtime::writeBundle(compilation->bundle));

  for (const runtime::Module &kernel : compilation->bundle.modules)
    for (const runtime::Code &code : kernel.forms)
      if (code.format == runtime::Code::Format::Cubin ||
          code.format == runtime::Code::Format::CodeObject ||
          code.format == runtime::Code::Format::SPIRV ||
          code.format == runtime::Code::Format::Metallib ||
          code.format == runtime::Code::Format::HostObject)
        return write(flags.output, code.bytes);
  return fail("--emit binary needs ptxas; name it in FA_PTXAS");
}

extern "C" int faInternalCompileMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  mlir::fa::surviveFileSizeLimit();
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv, "fa-mlir compiler\n");

  auto file = readFile(flags.input, kMaxSourceBytes);
  if (!file)
    return failed(
        fail("cannot read " + flags.input + ": " + toString(file.takeError())));
  if (runtime::hasBundleMagic((*file)->getBuffer()))
    return failed(fail(flags.input + " is a bundle; compile the description "
                                     "that it came from"));

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler handler(sources, &context);
  OwningOpRef<ModuleOp> module = parse(std::move(*file), sources, &context);
  return !module || failed(run(*module, flags));
}
