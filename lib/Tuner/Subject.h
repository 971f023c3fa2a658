//===- Subject.h - The description that is tuned --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TUNER_SUBJECT_H
#define FA_TUNER_SUBJECT_H

#include "Choices.h"

#include "fa/Harness/Inputs.h"
#include "fa/Tuner/Tuner.h"

#include "llvm/Support/SourceMgr.h"

namespace fa_mlir::tuner {

using runtime::Result;
using runtime::Status;

/// The source, parsed in a context of its own, so that each thread can have
/// one.
class Subject {
public:
  explicit Subject(const Options &options);

  /// Must come first.
  Status parse();

  /// Compiles the plan with that index, under the text of a tuning file.
  Result<runtime::Bundle> compile(const std::string &tuning, size_t plan);

  /// Fails unless the module has one op, which has schedules to choose from.
  /// The next three need it.
  Status analyze();
  const mlir::fa::Problem &getProblem() const { return problem; }
  Tuning::Pass getPass() const;
  std::unique_ptr<Space> getSpace(const mlir::fa::Target &target,
                                  Tuning::Sizes sizes) const;

  /// Fills `out` and `lse` among the `tensors` of a backward pass, on the GPU.
  Status runForward(const runtime::Entry &entry, harness::Tensors &tensors);

  mlir::ModuleOp getModule() const { return *module; }

private:
  runtime::Error takeDiagnostics();
  Result<runtime::Bundle> compile(mlir::ModuleOp source,
                                  const std::string &tuning, size_t plan);

  const Options &options;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources;
  std::string diagnostics;
  llvm::raw_string_ostream stream{diagnostics};
  mlir::SourceMgrDiagnosticHandler handler{sources, &context, stream};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// A copy whose mask and scores are expanded, and what that says.
  mlir::OwningOpRef<mlir::ModuleOp> expanded;
  mlir::fa::AttentionBackwardOp backward;
  llvm::SmallVector<mlir::fa::Variable, 0> variables;
  mlir::fa::Problem problem = {};
};

/// Parses the like of `batch=8,q-len=1,kv-len=4096`.
Result<harness::InputOptions> parseShape(llvm::StringRef text,
                                         const runtime::Entry &entry);

/// Returns what the formulas of `call` come to for `tensors`.
Result<mlir::fa::Tuning::Sizes> evaluate(const mlir::fa::CallSizes &call,
                                         const runtime::Entry &entry,
                                         const harness::Tensors &tensors);

} // namespace fa_mlir::tuner

#endif // FA_TUNER_SUBJECT_H
