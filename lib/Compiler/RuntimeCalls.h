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
  /// An entry of that bundle, and the globals that are its own.
  struct Entry {
    const ::fa_mlir::runtime::Entry &packed;
    LLVM::GlobalOp name, state;
  };

  /// Adds `bundle` to the module of `symbols`, and declares what it takes to
  /// run it.
  static FailureOr<RuntimeCalls>
  create(SymbolTable &symbols, const ::fa_mlir::runtime::Bundle &bundle);

  /// The globals are named after `stem`.
  Entry add(StringRef stem, const ::fa_mlir::runtime::Entry &packed);

  // These take the entry's arguments as memrefs and scalars. A failure aborts
  // the program, unless the call `hasStatus`: then that is returned.

  Value buildRun(ImplicitLocOpBuilder &b, const Entry &entry, ValueRange values,
                 bool hasStatus);
  Value buildEnqueue(ImplicitLocOpBuilder &b, const Entry &entry,
                     ValueRange values, Value workspace, Value stream,
                     bool hasStatus);
  Value buildWorkspaceSize(ImplicitLocOpBuilder &b, const Entry &entry,
                           ValueRange values);

  /// Whether the module has given the name of a function to something else.
  bool hasFailed() const { return clashes; }

private:
  explicit RuntimeCalls(SymbolTable &symbols) : symbols(&symbols) {}

  SmallVector<Value> buildArguments(ImplicitLocOpBuilder &b, const Entry &entry,
                                    ValueRange values);
  Value buildCall(ImplicitLocOpBuilder &b, StringRef name, ValueRange arguments,
                  Type result = nullptr);

  SymbolTable *symbols;
  LLVM::GlobalOp bundle;
  LLVM::LLVMFuncOp createDevice;
  bool clashes = false;
};

} // namespace mlir::fa

#endif // FA_COMPILER_RUNTIMECALLS_H
