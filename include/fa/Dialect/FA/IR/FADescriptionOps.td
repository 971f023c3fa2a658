//===- FADescriptionOps.td - Level 1: what to compute ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD
#define FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD

include "fa/Dialect/FA/IR/FAAttrs.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FA_AttentionOp : FA_Op<"attention", [AttrSizedOperandSegments,
    DestinationStyleOpInterface, InferTypeOpAdaptor, RecursiveMemoryEffects]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    For each query row, with `s = scale * dot(q, k)` over the keys that the
    mask leaves visible:

        Z = sum(exp(s))      O = sum(exp(s) * v) / Z      LSE = ln Z

    A row that sees no key gives `O = 0` and `LSE = -inf`.

    | Operand | Shape |
    |---|---|
    | `query` | `[batch, q_len, heads, depth]` |
    | `key` | `[batch, kv_len, kv_heads, depth]` |
    | `value` | `[batch, kv_len, kv_heads, value_depth]` |
    | `output` | `[batch, q_len, heads, value_depth]` |
    | `lse` | `[batch, heads, q_len]`, f32 |

    The depths are static; any other size may be dynamic. Query head `h` reads
    key head `h / (heads / kv_heads)`. The default scale is `1 / sqrt(depth)`.

    Query row `r` has the position `r + kv_len - q_len`, or with
    `align(top_left)` the position `r`.

    The mask is named, or is a region of `arith` ops that takes the batch
    index, the head, the query's position and the key's position as `i32`, and
    yields whether the key is visible.

    ```mlir
    %o = fa.attention
        ins(%q, %k, %v : tensor<?x?x32x128xbf16>, tensor<?x?x8x128xbf16>,
                         tensor<?x?x8x128xbf16>)
        outs(%init : tensor<?x?x32x128xbf16>) mask(#fa.causal)
    ```
  }];
  let arguments = (ins
    AnyRankedTensor:$query, AnyRankedTensor:$key, AnyRankedTensor:$value,
    AnyRankedTensor:$output, Optional<AnyRankedTensor>:$lse,
    Optional<F32>:$scale,
    OptionalAttr<FA_MaskAttrInterface>:$named_mask,
    OptionalAttr<FA_AlignmentAttr>:$alignment,
    OptionalAttr<FA_ScheduleAttr>:$schedule);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region MaxSizedRegion<1>:$mask);
  let assemblyFormat = [{
    `ins` `(` $query `,` $key `,` $value `:` type($query) `,` type($key) `,`
        type($value) `)`
    `outs` `(` $output (`,` $lse^)? `:` type($output) (`,` type($lse)^)? `)`
    oilist(`scale` `(` $scale `)` | `mask` `(` $named_mask `)`
         | `align` `(` $alignment `)` | `schedule` `(` qualified($schedule) `)`)
    (`where` $mask^)? attr-dict
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    MutableOperandRange getDpsInitsMutable() {
      return MutableOperandRange(*this, getOutputMutable().getOperandNumber(),
                                 getLse() ? 2 : 1);
    }
    int64_t getDepth() { return getQuery().getType().getDimSize(kDepthDim); }
    int64_t getValueDepth() {
      return getValue().getType().getDimSize(kDepthDim);
    }
    Type getInputType() { return getQuery().getType().getElementType(); }
    Type getOutputType() { return getOutput().getType().getElementType(); }

    /// Returns the operands, in order, under the names that bundles use.
    SmallVector<NamedOperand> getNamedOperands();
    /// Returns the pairs of sizes that must be equal.
    SmallVector<SizeRule> getSizeRules();
  }];
}

def FA_YieldOp : FA_Op<"yield", [Pure, Terminator,
    ParentOneOf<["AttentionOp", "MaskOp"]>]> {
  let summary = "Says whether a key is visible";
  let arguments = (ins I1:$visible);
  let assemblyFormat = "$visible attr-dict";
}

#endif // FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD
