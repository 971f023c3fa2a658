//===- RuntimeCalls.h - IR that calls the C API ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_COMPILER_RUNTIMECALLS_H
#define FA_COMPILER_RUNTIMECALLS_H

#include "fa/Runtime/Bundle.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::fa {

/// Builds the calls through which a module runs a bundle that it carries.
class RuntimeCalls {
public:
  /// Adds `bundle` to the module of `symbols`, and declares what it takes to
  /// run it.
  static FailureOr<RuntimeCalls>
  create(SymbolTable &symbols, const ::fa_mlir::runtime::Bundle &bundle);

  /// Builds a call of `entry` on `values`, which are memrefs and scalars. The
  /// globals that it adds are named after `stem`.
  void build(ImplicitLocOpBuilder &b, StringRef stem,
             const ::fa_mlir::runtime::Entry &entry, ValueRange values);

private:
  explicit RuntimeCalls(SymbolTable &symbols) : symbols(&symbols) {}

  SymbolTable *symbols;
  LLVM::GlobalOp bundle;
  LLVM::LLVMFuncOp launch, createDevice;
};

} // namespace mlir::fa

#endif // FA_COMPILER_RUNTIMECALLS_H
