//===- Passes.h - The passes of fa-mlir -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_PASSES_H
#define FA_PASSES_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::fa {

#define GEN_PASS_DECL
#include "fa/Passes.h.inc"

#define GEN_PASS_REGISTRATION
#include "fa/Passes.h.inc"

} // namespace mlir::fa

#endif // FA_PASSES_H
