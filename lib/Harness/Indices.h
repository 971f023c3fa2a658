//===- Indices.h - Seeded offsets, lengths and pages ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_INDICES_H
#define FA_HARNESS_INDICES_H

#include "fa/Harness/Inputs.h"

namespace fa_mlir::harness {

/// Fills the index tensors that have no file with entries that are valid, and
/// the same on every platform.
void drawIndices(const runtime::Entry &entry, const InputOptions &options,
                 Tensors &tensors);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_INDICES_H
