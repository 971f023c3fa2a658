//===- FADialect.td - The fa dialect --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FADIALECT_TD
#define FA_DIALECT_FA_IR_FADIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def FA_Dialect : Dialect {
  let name = "fa";
  let cppNamespace = "::mlir::fa";
  let summary = "Attention: what to compute, and by which algorithm";
  let description = [{
    `fa.attention` says what to compute. The compiler turns it into kernels
    made of the algorithm's steps, and an entry that says which kernel serves
    which call. An `fa.kernel` is such a kernel, written by hand.

    Ops and attributes marked *internal* may change in any release.
  }];
  let dependentDialects = ["::mlir::gpu::GPUDialect"];
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class FA_Op<string mnemonic, list<Trait> traits = []>
    : Op<FA_Dialect, mnemonic, traits>;

class FA_IsElement<string name> : TypesMatchWith<name # " is an element",
    "tensor", name, "::mlir::fa::getSignlessElement($_self)">;

#endif // FA_DIALECT_FA_IR_FADIALECT_TD
