//===- FACalls.td - Ops that become calls of the runtime ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FACALLS_TD
#define FA_DIALECT_FA_IR_FACALLS_TD

include "fa/Dialect/FA/IR/FAAttrs.td"

// Including GPUBase.td for these two would generate its enums a second time.
def FA_AsyncToken
    : Type<CPred<"::llvm::isa<::mlir::gpu::AsyncTokenType>($_self)">,
           "async token type", "::mlir::gpu::AsyncTokenType">,
      BuildableType<"$_builder.getType<::mlir::gpu::AsyncTokenType>()">;
def FA_AsyncOpInterface : NativeOpTrait<"AsyncOpInterface::Trait"> {
  let cppNamespace = "::mlir::gpu";
}

// On memrefs, such an op may wait for tokens, and give a status and a token.
defvar FA_CallArguments = (ins Variadic<FA_AsyncToken>:$async_dependencies,
    UnitAttr:$async, UnitAttr:$status);
defvar FA_CallClauses =
    "`` custom<Call>($async, $async_dependencies, $status)";
def FA_CallResult : AnyTypeOf<[AnyRankedTensor, I32, FA_AsyncToken]>;

def FA_Call : NativeOpTrait<"CallTrait", [], [{
    ::mlir::Value getAsyncToken() {
      return findResult<::mlir::gpu::AsyncTokenType>(*this);
    }
    // Whoever gives a dependency to an op that has no token, as
    // `gpu-async-region` does, goes on to add one to its results.
    void addAsyncDependency(::mlir::Value token) {
      if (!::llvm::is_contained(getAsyncDependencies(), token))
        getAsyncDependenciesMutable().append(token);
      setAsync(true);
    }
  }]> {
  let cppNamespace = "::mlir::fa";
}

#endif // FA_DIALECT_FA_IR_FACALLS_TD
