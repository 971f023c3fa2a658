//===- Contents.h - Seeded values for an argument -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_CONTENTS_H
#define FA_HARNESS_CONTENTS_H

#include "fa/Harness/Tensor.h"

namespace fa_mlir::harness {

/// Fills `tensor` with values that are likely for `argument`, and large enough
/// to change the result. Integers go up to `length`.
void drawContents(const runtime::Argument &argument, int64_t length,
                  uint64_t seed, Tensor &tensor);

/// Sets a scalar to the number that `text` spells, if its type holds that.
Status parseScalar(llvm::StringRef text, Tensor &scalar);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_CONTENTS_H
