//===- CheckTarget.cpp - Check the options of the pipeline ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Host.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CHECKTARGETPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

/// Returns the target that `name` stands for in another case or in a vendor's
/// spelling, or nothing.
static StringRef guessTarget(StringRef name) {
  static constexpr std::pair<StringLiteral, StringLiteral> kAliases[] = {
      {"sm_90", "sm_90a"},  {"sm90", "sm_90a"},   {"h100", "sm_90a"},
      {"h200", "sm_90a"},   {"hopper", "sm_90a"}, {"sm_100", "sm_100a"},
      {"sm100", "sm_100a"}, {"b200", "sm_100a"},  {"blackwell", "sm_100a"},
      {"mi300", "gfx942"},  {"mi325", "gfx942"},  {"mi35", "gfx950"},
      {"spirv", "vulkan"},  {"spir-v", "vulkan"}, {"metal", "apple-m1"}};
  for (StringRef target : getTargetNames())
    if (name.split(':').first.equals_insensitive(target))
      return target;
  for (auto [alias, target] : kAliases)
    if (name.contains_insensitive(alias))
      return target;
  return {};
}

namespace {
struct CheckTarget : fa::impl::CheckTargetPassBase<CheckTarget> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(check(getOperation(), target)))
      return signalPassFailure();
    markAllAnalysesPreserved();
  }

  LogicalResult check(ModuleOp module, StringRef name) const {
    SmallVector<StringRef> names = getTargetNames();
    if (!llvm::is_contained(names, name)) {
      InFlightDiagnostic error = emitError(module.getLoc(), "unknown target '");
      if (StringRef guess = guessTarget(name); !guess.empty())
        return error << name << "'; use " << guess;
      return error << name << "'; the targets are " << llvm::join(names, ", ");
    }
    if (name == kHostTarget && !schedule.empty())
      return emitError(module.getLoc(), "the target ")
             << name << " has no schedules; leave out the schedule option";
    for (auto entry : module.getOps<EntryOp>())
      if (entry.getTarget() != name)
        return entry.emitOpError("was lowered for ")
               << entry.getTarget() << ", not for " << name;
    return success();
  }
};
} // namespace
