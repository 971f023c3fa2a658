//===- HostFunction.h - A function that calls the runtime -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_COMPILER_HOSTFUNCTION_H
#define FA_COMPILER_HOSTFUNCTION_H

#include "fa/Runtime/Bundle.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::fa {

/// Builds the functions through which a module launches the entries of a bundle
/// that it carries.
class HostFunctionBuilder {
public:
  /// Adds `bundle` to the module of `symbols`, and declares what it takes to
  /// launch it.
  static FailureOr<HostFunctionBuilder>
  create(SymbolTable &symbols, const ::fa::runtime::Bundle &bundle);

  /// Fills in `function`, which takes the arguments of `entry` with memrefs for
  /// its tensors.
  void buildBody(func::FuncOp function, const ::fa::runtime::Entry &entry);

private:
  explicit HostFunctionBuilder(SymbolTable &symbols) : symbols(&symbols) {}

  SymbolTable *symbols;
  LLVM::GlobalOp bundle;
  LLVM::LLVMFuncOp launch, createDevice;
};

} // namespace mlir::fa

#endif // FA_COMPILER_HOSTFUNCTION_H
