//===- Buffers.h - The ops on memrefs -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_BUFFERS_H
#define FA_DIALECT_FA_TRANSFORMS_BUFFERS_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// Lets `-one-shot-bufferize` take the public ops from tensors to memrefs.
void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry);

/// The lowerings know only tensors. Returns `op` with each memref that it uses
/// viewed as a tensor, and each result then written to its buffer.
DescriptionOpInterface viewAsTensors(DescriptionOpInterface op);

/// Returns whether `op` is what that makes of an op on nothing but memrefs.
bool isViewOfBuffers(DescriptionOpInterface op);

/// Replaces the dispatch of such an op with one on the memrefs.
void removeTensorViews(DispatchOp op);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_BUFFERS_H
