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
    if (!llvm::is_contained(names, name))
      return emitError(module.getLoc(), "unknown target '")
             << name << "'; the targets are " << llvm::join(names, ", ");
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
