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

/// Whether both are views of one tensor that a loop carries. An output may not
/// overlap an input, but a loop needs its result in the buffer that it gave.
bool sharesCarriedTensor(Value input, Value output);
/// Replaces each of `inputs` that does so with one of `outputs` with a copy.
void copyInputs(OpBuilder &b, ArrayRef<OpOperand *> inputs, ValueRange outputs);

/// Moves all of `op` but its tokens and its status to a new op just before it,
/// and returns that. The caller is to replace what is left. If `op` has none of
/// those, it is returned itself.
DescriptionOpInterface separateFromCall(DescriptionOpInterface op);

/// Replaces `call` with what the ops from `first` on have done at once. They
/// wait for its tokens, and without a `status` cannot fail.
void replaceWithBlockingOps(Operation *call, Operation *first,
                            Value status = nullptr);

/// The lowerings know only tensors. Returns `op` with each memref that it uses
/// viewed as a tensor, and each result then written to its buffer.
DescriptionOpInterface viewAsTensors(DescriptionOpInterface op);

/// Returns whether `op` is what that makes of an op on nothing but memrefs.
bool isViewOfBuffers(DescriptionOpInterface op);

/// Replaces the dispatch of such an op with one on the memrefs.
DispatchOp removeTensorViews(DispatchOp op);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_BUFFERS_H
