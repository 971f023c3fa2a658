//===- Npy.h - Tensors as NumPy files -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_NPY_H
#define FA_HARNESS_NPY_H

#include "fa/Harness/Tensor.h"

/// NumPy has no bf16, so ml_dtypes saves it as opaque pairs of bytes (`<V2`).
/// These functions do the same.
namespace fa_mlir::harness {

Result<Tensor> parseNpy(llvm::StringRef bytes);
Result<Tensor> readNpy(llvm::StringRef path);

/// The file appears whole or not at all.
Status writeNpy(llvm::StringRef path, const Tensor &tensor);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_NPY_H
