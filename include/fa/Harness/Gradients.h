//===- Gradients.h - The float64 reference for gradients ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_GRADIENTS_H
#define FA_HARNESS_GRADIENTS_H

#include "fa/Harness/Accuracy.h"

namespace fa_mlir::harness {

/// Measures each output of a backward pass, whose `out` is right. They are held
/// to the rule of `Accuracy`, with a yardstick that rounds the weights and the
/// scores' gradients. docs/reference/training.md gives the least sizes that
/// they count as.
Result<std::vector<std::pair<std::string, Accuracy>>>
measureGradients(Description &description, const runtime::Entry &entry,
                 const Tensors &tensors);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_GRADIENTS_H
