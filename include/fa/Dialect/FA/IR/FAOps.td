//===- FAOps.td - All ops of the fa dialect -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAOPS_TD
#define FA_DIALECT_FA_IR_FAOPS_TD

include "fa/Dialect/FA/IR/FADescriptionOps.td"
include "fa/Dialect/FA/IR/FABackwardOps.td"
include "fa/Dialect/FA/IR/FAAppendOps.td"
include "fa/Dialect/FA/IR/FAAlgorithmOps.td"
include "fa/Dialect/FA/IR/FARelayOps.td"
include "fa/Dialect/FA/IR/FAHostOps.td"

#endif // FA_DIALECT_FA_IR_FAOPS_TD
