//===- Compile.cpp - Fuzzes the compiler with what verifies ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "fa/Compiler/Compiler.h"
#include "fa/Dialect/FA/IR/FA.h"

#include "llvm/Support/xxhash.h"

using namespace mlir;

void fuzz(std::string_view input) {
  DialectRegistry registry;
  fa::registerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  std::string errors;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += diagnostic.str();
  });
  llvm::SourceMgr sources;
  OwningOpRef<ModuleOp> module =
      fa::parse(llvm::MemoryBuffer::getMemBufferCopy(" " + std::string(input)),
                sources, &context);
  if (!module)
    return;

  // The input picks a target and a plan, unless it is already lowered for one.
  uint64_t hash = llvm::xxh3_64bits(StringRef(input));
  SmallVector<StringRef> targets = fa::getTargetNames();
  fa::CompileOptions options = {.target = targets[hash % targets.size()].str(),
                                .onlyPlan = 1 + (hash >> 8) % 6};
  for (auto entry : module->getOps<fa::EntryOp>()) {
    options.target = entry.getTarget();
    options.onlyPlan.reset();
  }
  // The back ends are slow, so most inputs stop short of them.
  bool compiles =
      (hash >> 16) % 8 == 0
          ? succeeded(fa::compile(*module, options))
          : succeeded(compileTo(fa::Level::Threads, *module, options));
  require(compiles == errors.empty(), "only a failure comes with an error");
}
