//===- Indices.h - Seeded offsets, lengths and pages ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TOOLS_FA_RUN_INDICES_H
#define TOOLS_FA_RUN_INDICES_H

#include "Inputs.h"

namespace fa_mlir::run {

/// Fills the index tensors that have no file with entries that are valid, and
/// the same on every platform.
void drawIndices(const runtime::Entry &entry, const InputOptions &options,
                 Tensors &tensors);

} // namespace fa_mlir::run

#endif // TOOLS_FA_RUN_INDICES_H
