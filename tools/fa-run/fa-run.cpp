//===- fa-run.cpp - Runs, checks and times a kernel -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Compiler.h"
#include "fa/Harness/Accuracy.h"
#include "fa/Harness/Append.h"
#include "fa/Harness/Gradients.h"
#include "fa/Harness/Inputs.h"
#include "fa/Harness/Npy.h"
#include "fa/Harness/Runner.h"
#include "fa/Harness/Trace.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Support/Files.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace fa_mlir::harness;
using namespace llvm;
using fa_mlir::emulator::BankConflicts;
using fa_mlir::runtime::Bundle;
using fa_mlir::runtime::Entry;
using fa_mlir::runtime::PlanCompiler;

namespace {
struct Flags {
  template <typename T>
  struct Flag : cl::opt<T> {
    Flag(StringRef name, StringRef help, cl::OptionCategory &category)
        : cl::opt<T>(name, cl::desc(help), cl::cat(category)) {}

    template <typename U = T>
    std::optional<U> getIfGiven() const {
      if (!this->getNumOccurrences())
        return std::nullopt;
      return this->getValue();
    }
  };

  cl::OptionCategory kernel{"Kernel"}, data{"Arguments"}, action{"Running"};

  cl::opt<std::string> path{cl::Positional, cl::init("-"), cl::cat(kernel),
                            cl::desc("<.mlir at any level, or .fab>")};
  Flag<std::string> target{"target", "The target to compile for", kernel};
  Flag<std::string> schedule{"schedule", "An #fa.schedule to follow", kernel};
  Flag<std::string> tuning{"tuning", "A file from fa-tune", kernel};
  Flag<std::string> entry{"entry", "The function, if there are many", kernel};

  Flag<unsigned> batch{"batch", "Sequences (2)", data};
  Flag<unsigned> queryLength{"q-len", "Queries (--kv-len, or 200)", data};
  Flag<unsigned> keyLength{"kv-len", "Keys (--q-len)", data};
  Flag<unsigned> heads{"heads", "Query heads, if dynamic (4)", data};
  Flag<unsigned> keyHeads{"kv-heads", "Key heads, if dynamic (2)", data};
  Flag<unsigned> pageSize{"page-size", "Keys in a page (16)", data};
  Flag<unsigned> pages{"pages", "Pages in the pool (one per entry)", data};
  Flag<double> scale{"scale", "The scale argument (1/sqrt(depth))", data};
  Flag<uint64_t> seed{"seed", "Seeds the inputs and the emulator (0)", data};
  cl::list<std::string> inputs{"input", cl::value_desc("name=file.npy"),
                               cl::desc("Read an input tensor"), cl::cat(data)};
  cl::list<std::string> scalars{"scalar", cl::value_desc("name=number"),
                                cl::desc("Set a scalar argument"),
                                cl::cat(data)};
  cl::list<std::string> outputs{"output", cl::value_desc("name=file.npy"),
                                cl::desc("Write an argument after the run"),
                                cl::cat(data)};

  Flag<bool> emulate{"emulate", "Run a GPU's kernel in the emulator", action};
  Flag<unsigned> processors{"processors", "The emulator's SMs (3)", action};
  Flag<bool> allowsGlobalRaces{
      "allow-global-races", "Emulate on after a race in global memory", action};
  Flag<bool> bankConflicts{"bank-conflicts",
                           "Count the emulator's LDS bank conflicts", action};
  Flag<unsigned> maxProcessors{"max-sms", "The most SMs to use", action};
  Flag<bool> check{"check", "Compare with a float64 reference", action};
  Flag<unsigned> checkRows{"check-rows", "Rows to check per head (all)",
                           action};
  Flag<std::string> reference{
      "reference", "The description for --check, if the input is past it",
      action};
  Flag<bool> bench{"bench", "Time the kernel on the GPU", action};
  Flag<std::string> timeline{
      "timeline", "Write when each role waits, as a trace for Perfetto",
      action};
};

/// Owns the IR, and the files that its diagnostics quote.
class Frontend {
public:
  Frontend() : handler(sources, &context) {
    mlir::DialectRegistry registry;
    mlir::fa::registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
  }

  /// Reads a bundle, or compiles one and leaves its kernels to `compiler`.
  Result<Bundle> load(const Flags &flags, PlanCompiler &compiler);

  /// Returns the module that describes what `load` has given.
  Result<mlir::ModuleOp> describe(const Flags &flags);

private:
  Status parse(std::unique_ptr<MemoryBuffer> file,
               mlir::OwningOpRef<mlir::ModuleOp> &parsed);
  Result<Bundle> compile(const Flags &flags, size_t plan);

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler;
  mlir::OwningOpRef<mlir::ModuleOp> module, reference;
};
} // namespace

/// For a failure that has been reported as a diagnostic.
static fa_mlir::runtime::Error diagnosed() { return invalid(""); }

static Result<std::unique_ptr<MemoryBuffer>> readFile(StringRef path) {
  // Above the largest bundle. A description has a lower limit of its own.
  constexpr uint64_t kMaxBytes = uint64_t{3} << 30;
  auto file = mlir::fa::readFile(path, kMaxBytes);
  if (!file)
    return invalid("cannot read " + path + ": " + toString(file.takeError()));
  return std::move(*file);
}

Status Frontend::parse(std::unique_ptr<MemoryBuffer> file,
                       mlir::OwningOpRef<mlir::ModuleOp> &parsed) {
  parsed = mlir::fa::parse(std::move(file), sources, &context);
  return parsed ? Status() : diagnosed();
}

Result<Bundle> Frontend::compile(const Flags &flags, size_t plan) {
  mlir::OwningOpRef<mlir::ModuleOp> consumed = module->clone();
  auto compiled =
      mlir::fa::compile(*consumed, {.target = flags.target,
                                    .schedule = flags.schedule,
                                    .tuning = flags.tuning,
                                    .timeline = !flags.timeline.empty(),
                                    .onlyPlan = plan});
  if (failed(compiled))
    return diagnosed();
  return std::move(compiled->bundle);
}

Result<Bundle> Frontend::load(const Flags &flags, PlanCompiler &compiler) {
  Result<std::unique_ptr<MemoryBuffer>> file = readFile(flags.path);
  if (!file)
    return file.error();
  StringRef bytes = (*file)->getBuffer();
  if (fa_mlir::runtime::hasBundleMagic(bytes) ||
      StringRef(flags.path).ends_with(".fab")) {
    for (const auto *flag : {&flags.schedule, &flags.tuning, &flags.timeline})
      if (!flag->empty())
        return invalid("--" + flag->ArgStr + " cannot change a bundle");
    return fa_mlir::runtime::readBundle(bytes);
  }

  if (flags.target.empty())
    return invalid("--target must be one of " +
                   join(mlir::fa::getTargetNames(), ", "));
  if (Status status = parse(std::move(*file), module); !status)
    return status.error();
  Result<Bundle> bundle = compile(flags, mlir::fa::CompileOptions::kNoPlan);
  // A target that ignores `onlyPlan` is done already.
  if (!bundle || !bundle->modules.empty())
    return bundle;
  compiler = [&](size_t plan) -> Result<std::shared_ptr<const Bundle>> {
    Result<Bundle> compiled = compile(flags, plan);
    if (!compiled)
      return compiled.error();
    return std::make_shared<const Bundle>(std::move(*compiled));
  };
  return bundle;
}

Result<mlir::ModuleOp> Frontend::describe(const Flags &flags) {
  if (!flags.reference.empty()) {
    Result<std::unique_ptr<MemoryBuffer>> file = readFile(flags.reference);
    if (Status status =
            file ? parse(std::move(*file), reference) : file.error();
        !status)
      return status.error();
  }
  if (!module && !reference)
    return invalid("--check on a bundle needs its description as --reference");
  return reference ? *reference : *module;
}

static Status verify(const Flags &flags) {
  for (const auto *count : {&flags.pageSize, &flags.processors,
                            &flags.maxProcessors, &flags.checkRows})
    if (count->getIfGiven() == 0U)
      return invalid("--" + count->ArgStr + " must be at least 1");
  for (auto [flag, needed] :
       {std::pair<const cl::Option *, const Flags::Flag<bool> *>(
            &flags.processors, &flags.emulate),
        {&flags.allowsGlobalRaces, &flags.emulate},
        {&flags.bankConflicts, &flags.emulate},
        {&flags.checkRows, &flags.check},
        {&flags.reference, &flags.check}})
    if (flag->getNumOccurrences() && !*needed)
      return invalid("--" + flag->ArgStr + " needs --" + needed->ArgStr);
  return {};
}

/// Returns what `flag` gives to each argument that it names.
static Result<StringMap<std::string>>
getAssignments(const cl::list<std::string> &flag, const Entry &entry) {
  StringMap<std::string> assignments;
  for (StringRef item : flag) {
    auto [name, text] = item.split('=');
    if (text.empty() || !findArgument(entry, name))
      return invalid("--" + flag.ArgStr + "=" + item + " is not " +
                     flag.ValueStr + " with the name of an argument of '" +
                     entry.name + "'");
    if (!assignments.try_emplace(name, text).second)
      return invalid("--" + flag.ArgStr + " names '" + name + "' twice");
  }
  return assignments;
}

static Status checkOutputs(const Flags &flags,
                           const StringMap<std::string> &assignments) {
  std::vector<std::string> paths;
  for (const auto &[name, path] : assignments)
    paths.push_back(path);
  if (!flags.timeline.empty())
    paths.push_back(flags.timeline);
  if (is_contained(paths, "-"))
    return invalid("an output cannot be '-', since the report goes there");
  if (Error error = mlir::fa::checkOutputs(
          paths, {flags.path, flags.reference, flags.tuning}))
    return invalid(toString(std::move(error)));
  return {};
}

static Result<Tensors> makeArguments(const Flags &flags, const Entry &entry) {
  Result<StringMap<std::string>> files = getAssignments(flags.inputs, entry);
  if (!files)
    return files.error();
  Result<StringMap<std::string>> scalars = getAssignments(flags.scalars, entry);
  if (!scalars)
    return scalars.error();
  return makeArguments(
      entry, {flags.batch.getIfGiven(), flags.queryLength.getIfGiven(),
              flags.keyLength.getIfGiven(), flags.heads.getIfGiven(),
              flags.keyHeads.getIfGiven(), flags.pageSize.getIfGiven(),
              flags.pages.getIfGiven(), flags.scale.getIfGiven(), flags.seed,
              std::move(*files), std::move(*scalars)});
}

static void print(ArrayRef<BankConflicts> conflicts) {
  constexpr const char *kRow = "  {0,-18} {1,10} {2,12}  {3}\n";
  uint64_t total = 0;
  StringRef kernel;
  for (const BankConflicts &entry : conflicts) {
    if (std::exchange(kernel, entry.kernel) != entry.kernel)
      outs() << "LDS accesses of '" << kernel << "':\n"
             << formatv(kRow, "instruction", "executions", "extra cycles",
                        "in the IR");
    outs() << formatv(kRow, entry.instruction, entry.executions,
                      entry.extraCycles, entry.site);
    total += entry.extraCycles;
  }
  outs() << "bank conflicts: " << total << " extra cycles\n";
}

static Status writeTimeline(StringRef path, const Tensor &workspace) {
  Result<Trace> trace = readTrace(workspace.getBytes());
  if (!trace)
    return trace.error();
  if (Error error = mlir::fa::writeFile(path, trace->json))
    return invalid(toString(std::move(error)));
  outs() << "each role's time:\n" << trace->summary;
  return {};
}

static Status runAndReport(const Flags &flags, const Bundle &bundle,
                           const PlanCompiler &compiler, const Entry &entry,
                           Tensors &tensors) {
  RunOptions options = {std::nullopt, flags.maxProcessors, flags.bench,
                        compiler, !flags.timeline.empty()};
  std::vector<BankConflicts> conflicts;
  if (flags.emulate) {
    fa_mlir::emulator::Options &emulator = options.emulator.emplace();
    emulator.seed = flags.seed;
    emulator.processors =
        flags.processors.getIfGiven().value_or(emulator.processors);
    // A timeline is recorded without branches, by lanes that store the same.
    emulator.allowsGlobalRaces =
        flags.allowsGlobalRaces || !flags.timeline.empty();
    if (flags.bankConflicts)
      emulator.bankConflicts = &conflicts;
  }
  Result<Outcome> outcome = runEntry(bundle, entry, tensors, options);
  if (!outcome)
    return outcome.error();

  if (!outcome->plan->warning.empty())
    WithColor::warning(errs(), "fa-run") << outcome->plan->warning << '\n';
  outs() << "ran '" << entry.name << "' for " << entry.target << " on "
         << outcome->device << ", plan '" << outcome->plan->name << "'\n";
  for (auto [argument, tensor] : zip_equal(entry.arguments, tensors))
    outs() << "  " << argument.name << ": "
           << printType(tensor.getShape(), tensor.getType()) << '\n';
  if (flags.bench)
    outs() << format("median time: %.1f us\n", outcome->seconds * 1e6);
  if (flags.bankConflicts)
    print(conflicts);
  if (flags.timeline.empty())
    return {};
  return writeTimeline(flags.timeline, outcome->workspace);
}

/// Leaves a bundle for several targets with the entries of one.
static Status keepTarget(Bundle &bundle, StringRef target) {
  SmallVector<StringRef> targets;
  for (const Entry &entry : bundle.entries)
    if (!is_contained(targets, entry.target))
      targets.push_back(entry.target);
  if (targets.size() < 2)
    return {};
  if (!is_contained(targets, target))
    return invalid("the bundle is for " + join(targets, ", ") +
                   "; choose with --target");
  erase_if(bundle.entries,
           [&](const Entry &entry) { return entry.target != target; });
  return {};
}

static Status check(const Flags &flags, Description &description,
                    const Entry &entry, const Tensors &tensors) {
  Result<Reference> reference = Reference::compute(
      description, entry, tensors,
      {.rows = flags.checkRows.getIfGiven<int64_t>().value_or(INT64_MAX)});
  if (!reference)
    return reference.error();
  if (reference->empty())
    return invalid("--check has nothing to compare, as the output has no rows");
  Accuracy accuracy = reference->measure(entry, tensors);
  outs() << "check " << (accuracy.holds() ? "passed" : "failed") << ": "
         << accuracy.describe() << '\n';
  if (!accuracy.holds())
    return invalid("the result is outside the accuracy rule");
  return {};
}

static Status check(const AppendReference &reference, const Entry &entry,
                    const Tensors &tensors) {
  if (reference.countWrites() == 0)
    return invalid("--check has nothing to compare, as no token is written");
  Status status = reference.check(entry, tensors);
  outs() << "check " << (status ? "passed" : "failed") << ": "
         << reference.countWrites() << " elements are to be written\n";
  return status;
}

static Status checkGradients(Description &description, const Entry &entry,
                             const Tensors &tensors) {
  auto reference = GradientReference::compute(description, entry, tensors);
  if (!reference)
    return reference.error();
  auto accuracies = reference->measure(entry, tensors);
  bool holds = all_of(make_second_range(accuracies),
                      [](const Accuracy &each) { return each.holds(); });
  outs() << "check " << (holds ? "passed" : "failed") << ":\n";
  for (const auto &[name, accuracy] : accuracies)
    outs() << "  " << name << ": " << accuracy.describeErrors() << '\n';
  return holds ? Status() : invalid("a gradient is outside the accuracy rule");
}

/// Gives a backward pass the right O and LSE.
static Status runForward(const Flags &flags, Description &description,
                         const Entry &entry, Tensors &tensors) {
  if (flags.checkRows.getIfGiven())
    return invalid("--check-rows does not apply to gradients, which need all");
  for (StringRef input : flags.inputs)
    if (input.starts_with("out=") || input.starts_with("lse="))
      return invalid("--check works out 'out' and 'lse' for a backward pass; "
                     "leave out --input=" +
                     input);
  auto reference = Reference::compute(description, entry, tensors, {});
  if (!reference)
    return reference.error();
  if (reference->empty())
    return invalid("--check has nothing to compare, as the output has no rows");
  reference->write(entry, tensors);
  return {};
}

/// Returns what checks `tensors` after the run.
static Result<std::function<Status()>> prepareCheck(const Flags &flags,
                                                    Frontend &frontend,
                                                    const Entry &entry,
                                                    Tensors &tensors) {
  using Check = std::function<Status()>;
  if (!flags.check)
    return Check([] { return Status(); });
  Result<mlir::ModuleOp> module = frontend.describe(flags);
  if (!module)
    return module.error();
  if (isAppend(entry)) {
    auto reference = AppendReference::compute(*module, entry, tensors);
    if (!reference)
      return reference.error();
    return Check([&, expected = std::move(*reference)] {
      return check(expected, entry, tensors);
    });
  }
  Result<Description> found = Description::find(*module, entry, tensors);
  if (!found)
    return found.error();
  auto description = std::make_shared<Description>(std::move(*found));
  if (isBackward(entry)) {
    if (Status done = runForward(flags, *description, entry, tensors); !done)
      return done.error();
    return Check([&, description] {
      return checkGradients(*description, entry, tensors);
    });
  }
  return Check(
      [&, description] { return check(flags, *description, entry, tensors); });
}

static Status run(const Flags &flags) {
  if (Status status = verify(flags); !status)
    return status;
  Frontend frontend;
  PlanCompiler compiler;
  Result<Bundle> bundle = frontend.load(flags, compiler);
  if (Status status = bundle ? keepTarget(*bundle, flags.target) : Status();
      !status)
    return status;
  Result<const Entry *> found =
      bundle ? findEntry(*bundle, flags.entry) : bundle.error();
  if (!found)
    return found.error();
  const Entry &entry = **found;
  if (!flags.target.empty() && flags.target != entry.target)
    return invalid("--target is " + flags.target + ", but '" + entry.name +
                   "' was compiled for " + entry.target);

  // Whatever can be refused is refused before the run, which may be long.
  Result<StringMap<std::string>> outputs = getAssignments(flags.outputs, entry);
  if (Status status = outputs ? checkOutputs(flags, *outputs) : outputs.error();
      !status)
    return status;
  Result<Tensors> tensors = makeArguments(flags, entry);
  if (!tensors)
    return tensors.error();
  auto checkResults = prepareCheck(flags, frontend, entry, *tensors);
  if (!checkResults)
    return checkResults.error();

  Status status = runAndReport(flags, *bundle, compiler, entry, *tensors);
  for (auto [argument, tensor] : zip_equal(entry.arguments, *tensors))
    if (status && outputs->contains(argument.name))
      status = writeNpy(outputs->at(argument.name), tensor);
  return status ? (*checkResults)() : status;
}

extern "C" int faInternalRunMain(int argc, char **argv) {
  InitLLVM init(argc, argv);
  mlir::fa::surviveFileSizeLimit();
  Flags flags;
  cl::HideUnrelatedOptions({&flags.kernel, &flags.data, &flags.action});
  cl::ParseCommandLineOptions(argc, argv, "Runs an attention kernel\n");

  Status status = run(flags);
  outs().flush();
  if (!status && !status.error().message.empty())
    WithColor::error(errs(), "fa-run") << status.error().message << '\n';
  return status ? 0 : 1;
}
