//===- Subject.cpp - The description that is tuned ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Subject.h"

#include "Forward.h"

#include "fa/Compiler/Compiler.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Harness/Runner.h"
#include "fa/Passes.h"
#include "fa/Runtime/Expression.h"
#include "fa/Schedule/Backward.h"
#include "fa/Schedule/Problem.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace ::fa_mlir;
using harness::invalid;
using tuner::Result;
using tuner::Status;
using tuner::Subject;

Subject::Subject(const Options &options) : options(options) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  // Schedules are checked against the buffers that they would have.
  context.loadDialect<tile::TileDialect>();
  context.printOpOnDiagnostic(false);
}

runtime::Error Subject::takeDiagnostics() {
  return {runtime::Error::Kind::Compile,
          StringRef(std::exchange(diagnostics, {})).rtrim().str()};
}

Status Subject::parse() {
  module = fa::parse(
      llvm::MemoryBuffer::getMemBuffer(options.source, options.sourceName),
      sources, &context);
  return module ? Status() : takeDiagnostics();
}

Result<runtime::Bundle> Subject::compile(const std::string &tuning,
                                         size_t plan) {
  return compile(*module, tuning, plan);
}

Result<runtime::Bundle>
Subject::compile(ModuleOp source, const std::string &tuning, size_t plan) {
  OwningOpRef<ModuleOp> consumed = source.clone();
  FailureOr<Compilation> compiled =
      fa::compile(*consumed, {.target = options.target,
                              .ptxas = options.ptxas,
                              .tuning = tuning,
                              .onlyPlan = plan});
  if (failed(compiled))
    return takeDiagnostics();
  return std::move(compiled->bundle);
}

/// Returns the op, if `module` has no other description and it is on tensors.
static AttentionOpInterface findOp(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](DescriptionOpInterface op) { ops.push_back(op); });
  if (ops.size() != 1 || !findResult<TensorType>(ops.front()))
    return {};
  return dyn_cast<AttentionOpInterface>(ops.front());
}

Status Subject::analyze() {
  expanded = module->clone();
  AttentionOpInterface op = findOp(*expanded);
  if (!op)
    return invalid("expected a module with one 'fa.attention' or "
                   "'fa.attention_backward', on tensors");
  auto forward = dyn_cast<AttentionOp>(*op);
  backward = dyn_cast<AttentionBackwardOp>(*op);
  if (forward && (forward.getSchedule() || forward.getBatchInvariant()))
    return invalid("the op has a schedule or is batch_invariant, so tuning "
                   "files do not apply to it");
  const Target *target = lookupTarget(options.target, op.getLoc());
  PassManager pm(&context);
  pm.addPass(createExpandMasksPass());
  pm.addPass(createDifferentiateScoresPass());
  if (!target || failed(pm.run(*expanded)) || failed(checkRegions(op)) ||
      (backward && failed(findVariables(backward, variables))))
    return takeDiagnostics();
  expandScores(op);

  std::optional<std::string> why;
  if (forward) {
    problem = fa::getProblem(*target, forward, MaskAnalysis(op.getMask()));
    why = target->unit.whyNotTiled(problem);
  } else {
    BackwardScheduler scheduler(*target, backward, variables);
    problem = scheduler.getProblem();
    why = scheduler.whyNotTiled();
  }
  if (why)
    return runtime::Error{runtime::Error::Kind::Unsupported,
                          *why + ", so there is nothing to tune"};
  return {};
}

Tuning::Pass Subject::getPass() const {
  return backward ? Tuning::Pass::Backward : Tuning::Pass::Forward;
}

std::unique_ptr<tuner::Space> Subject::getSpace(const Target &target,
                                                Tuning::Sizes sizes) const {
  return backward ? createSpace(target, backward, variables)
                  : createSpace(target, problem, sizes);
}

Status Subject::runForward(const runtime::Entry &entry,
                           harness::Tensors &tensors) {
  Forward source(cast<AttentionBackwardOp>(*findOp(*module)));
  Result<runtime::Bundle> bundle =
      compile(*source.module, "", CompileOptions::kNoPlan);
  if (!bundle)
    return bundle.error();
  auto compiler =
      [&](size_t plan) -> Result<std::shared_ptr<const runtime::Bundle>> {
    Result<runtime::Bundle> compiled = compile(*source.module, "", plan);
    if (!compiled)
      return compiled.error();
    return std::make_shared<const runtime::Bundle>(std::move(*compiled));
  };

  const runtime::Entry &forward = bundle->entries[0];
  harness::Tensors lent(forward.arguments.size());
  auto exchange = [&] {
    for (auto [argument, tensor] : llvm::zip_equal(forward.arguments, lent))
      if (std::optional<size_t> own =
              harness::findArgument(entry, source.sources.at(argument.name)))
        std::swap(tensor, tensors[*own]);
  };
  exchange();
  auto outcome =
      harness::runEntry(*bundle, forward, lent, {.compiler = compiler});
  exchange();
  return outcome ? Status() : outcome.error();
}

Result<harness::InputOptions> tuner::parseShape(StringRef text,
                                                const runtime::Entry &entry) {
  harness::InputOptions shape;
  for (StringRef item : llvm::split(text, ',')) {
    auto [left, right] = item.split('=');
    StringRef name = left.trim(), value = right.trim();
    auto *size = llvm::StringSwitch<std::optional<int64_t> *>(name)
                     .Case("batch", &shape.batch)
                     .Case("q-len", &shape.queryLength)
                     .Case("kv-len", &shape.keyLength)
                     .Case("heads", &shape.heads)
                     .Case("kv-heads", &shape.keyHeads)
                     .Case("page-size", &shape.pageSize)
                     .Default(nullptr);
    int32_t number = 0;
    if (value.empty() ||
        (size && (value.getAsInteger(10, number) || number < 1)))
      return invalid("the shape '" + text + "' has '" + item +
                     "', but sizes are positive and written like "
                     "batch=8,q-len=1,kv-len=4096");
    std::optional<size_t> scalar = harness::findArgument(entry, name);
    if (!size && (!scalar || entry.arguments[*scalar].kind !=
                                 runtime::Argument::Kind::Scalar))
      return invalid("the shape '" + text + "' has '" + name +
                     "', which is not batch, q-len, kv-len, heads, kv-heads, "
                     "page-size or a scalar of '" +
                     entry.name + "'");
    if (size ? size->has_value() : shape.scalars.contains(name))
      return invalid("the shape '" + text + "' has '" + name + "' twice");
    if (size)
      *size = number;
    else
      shape.scalars[name] = value.str();
  }
  return shape;
}

Result<Tuning::Sizes> tuner::evaluate(const CallSizes &call,
                                      const runtime::Entry &entry,
                                      const harness::Tensors &tensors) {
  runtime::Scope scope;
  std::vector<int64_t> values;
  for (auto [argument, tensor] : llvm::zip_equal(entry.arguments, tensors)) {
    for (auto [dim, size] : llvm::enumerate(tensor.getShape())) {
      scope.emplace(argument.name + ".size" + std::to_string(dim),
                    values.size());
      values.push_back(size);
    }
  }
  SmallVector<int64_t> sizes;
  for (const Formula &formula :
       {call.batch, call.heads, call.queries, call.keys}) {
    auto parsed = runtime::Expression::parse(formula.str(), scope);
    Result<int64_t> size = parsed ? parsed->evaluate(values) : parsed.error();
    if (!size || *size < 1)
      return size ? invalid("the shape is empty") : size.error();
    sizes.push_back(*size);
  }
  return Tuning::Sizes{sizes[0], sizes[1], sizes[2], sizes[3]};
}
