//===- StandIns.h - Tensors as tiled kernels take them --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The `fa.argument` of a tiled kernel may stand for a tensor that is padded,
// widened or split. Mostly a copy in the workspace has that form. If not, the
// kernel gives each tile that form as it loads it.

#ifndef FA_CONVERSION_COMMON_STANDINS_H
#define FA_CONVERSION_COMMON_STANDINS_H

#include "fa/Support/Int.h"
#include "fa/Target/Problem.h"

namespace mlir::fa {

/// On an argument that has no copy: the type of the caller's tensor, and which
/// piece of its elements is meant, if any.
constexpr StringRef kGivenAttrName = "fa.given", kPieceAttrName = "fa.piece";

/// Returns the former for the tensor of `sequence`, or null.
RankedTensorType getGivenType(SequenceOp sequence);

/// Returns the pieces of an f32. The last has an infinity or a NaN to itself:
/// it meets only the other factor's first piece, which has that factor's sign.
std::array<Value, kF32Pieces> splitElement(IRBuilder &b, Value x);

} // namespace mlir::fa

#endif // FA_CONVERSION_COMMON_STANDINS_H
