//===- Pipelines.h - The pipeline, and its registration -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_COMPILER_PIPELINES_H
#define FA_COMPILER_PIPELINES_H

#include "fa/Compiler/Compiler.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::fa {

/// Adds the passes that lower a module from any level down to `last`. The last
/// level has binaries and `fa.entry` ops, which `-fa-embed-bundle` or `compile`
/// packs.
void buildLowerToTargetPipeline(OpPassManager &pm,
                                const CompileOptions &options,
                                Level last = Level::Assembly);

/// Registers the passes and `-fa-lower-to-target`.
void registerPassesAndPipelines();

} // namespace mlir::fa

#endif // FA_COMPILER_PIPELINES_H
