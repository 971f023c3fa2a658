//===- FAHostOps.td - Which kernel serves which call ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAHOSTOPS_TD
#define FA_DIALECT_FA_IR_FAHOSTOPS_TD

include "fa/Dialect/FA/IR/FACalls.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FA_EntryOp : FA_Op<"entry", [IsolatedFromAbove, NoTerminator, SingleBlock,
    Symbol]> {
  let summary = "(internal) One entry of a bundle's manifest";
  let description = [{
    Holds the arguments, the requirements and the plans of one compiled
    `fa.attention`. Callers find it under `label`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$label,
    StrAttr:$target, OptionalAttr<StrAttr>:$note);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name $label `for` $target $region attr-dict";
}

def FA_DeclareOp : FA_Op<"declare", [HasParent<"EntryOp">]> {
  let summary = "(internal) The entry's next argument";
  let arguments = (ins StrAttr:$name, TypeAttr:$type, UnitAttr:$output,
    UnitAttr:$strided);
  let assemblyFormat = [{
    (`output` $output^)? (`strided` $strided^)? $name `as` $type attr-dict
  }];
}

def FA_RequireOp : FA_Op<"require", [HasParent<"EntryOp">]> {
  let summary = "(internal) A condition that every call must meet";
  let arguments = (ins StrAttr:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `or` $message attr-dict";
}

def FA_PlanOp : FA_Op<"plan", [HasParent<"EntryOp">, NoTerminator,
    SingleBlock]> {
  let summary = "(internal) Launches that serve the calls that meet a guard";
  let arguments = (ins StrAttr:$name, StrAttr:$guard,
    DefaultValuedOptionalStrAttr<StrAttr, "">:$warning,
    DefaultValuedOptionalStrAttr<StrAttr, "0">:$workspace);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `if` $guard (`warn` $warning^)? $region attr-dict
  }];
}

def FA_LaunchOp : FA_Op<"launch", [HasParent<"PlanOp">,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "(internal) Launches the kernel of a module or a binary";
  let arguments = (ins FlatSymbolRefAttr:$kernel, StrAttr:$blocks,
    DefaultValuedOptionalStrAttr<StrAttr, "1">:$cluster);
  let assemblyFormat = "$kernel `blocks` $blocks attr-dict";
}

def FA_DispatchOp : FA_Op<"dispatch", [
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "(internal) A call of an entry, in place of `fa.attention`";
  let description = [{
    Its operands are the entry's arguments, and then any tokens to wait for.
  }];
  let arguments = (ins FlatSymbolRefAttr:$entry, Variadic<AnyType>:$inputs);
  let results = (outs Variadic<FA_CallResult>:$results);
  let assemblyFormat = [{
    $entry `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)
  }];
  let extraClassDeclaration = [{
    ::mlir::OperandRange getTokens() {
      return getInputs().take_back(::llvm::count_if(
          getOperandTypes(), ::llvm::IsaPred<::mlir::gpu::AsyncTokenType>));
    }
    ::mlir::OperandRange getArguments() {
      return getInputs().drop_back(getTokens().size());
    }
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FAHOSTOPS_TD
