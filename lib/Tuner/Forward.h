//===- Forward.h - The forward pass of a backward op ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TUNER_FORWARD_H
#define FA_TUNER_FORWARD_H

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

namespace fa_mlir::tuner {

/// The `fa.attention` whose gradients an op gives.
struct Forward {
  explicit Forward(mlir::fa::AttentionBackwardOp op);

  mlir::OwningOpRef<mlir::ModuleOp> module;
  /// What the backward op calls each of its operands.
  llvm::StringMap<std::string> sources;
};

} // namespace fa_mlir::tuner

#endif // FA_TUNER_FORWARD_H
