//===- FABackwardOps.td - The gradients of attention ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FABACKWARDOPS_TD
#define FA_DIALECT_FA_IR_FABACKWARDOPS_TD

include "fa/Dialect/FA/IR/FADescriptionOps.td"

def FA_AttentionBackwardOp : FA_AttentionPassOp<"attention_backward"> {
  let summary = "The gradients of attention's Q, K and V";
  let description = [{
    Takes the inputs, the clauses and the regions of an `fa.attention`, the O
    and LSE that it gave, and the gradients of O and optionally of the LSE. With
    `x = scale * dot(q, k)`, and `s(x)` the score of a visible pair:

        P  = exp(s - LSE)
        dX = P * (dot(dO, v) - dot(dO, O) + dLSE) * s'(x)

        dQ = scale * sum(dX * k)    dK = scale * sum(dX * q)    dV = sum(P * dO)

    A hidden pair adds nothing, even where its score or `s'` is NaN. Every row
    of the three results is written, with 0 where no sequence owns it.

    O and the LSE may be those over more keys than the op has, as
    `fa.lse_combine` gives them. Beside a huge maximum an LSE has no bits left
    for its row's sum, which the op then works out again from its own keys.

    Q, K, V and the gradient of O hold one of bf16, f16 and f32. The three
    results share one of those types too. Pages, FP8 and the scales of Q, K and
    V are refused.

    The `derivative` region takes what the `score` region does, and yields that
    function's derivative by the score. `-fa-differentiate-scores` writes it
    where it is left out.

    ```mlir
    %dq, %dk, %dv = fa.attention_backward ins(%q, %k, %v : !q, !kv, !kv)
        saved(%o, %lse : !q, !lse) grads(%do : !q)
        outs(%dq_init, %dk_init, %dv_init : !q, !kv, !kv) mask(#fa.causal)
    ```
  }];
  let arguments = !con((ins
    FA_AnyArray:$query, FA_AnyArray:$key, FA_AnyArray:$value,
    FA_AnyArray:$output, FA_AnyArray:$lse,
    FA_AnyArray:$output_grad, Optional<FA_AnyArray>:$lse_grad,
    FA_AnyArray:$query_grad, FA_AnyArray:$key_grad, FA_AnyArray:$value_grad),
    FA_AttentionOperands, (ins
    UnitAttr:$lengths_before_append,
    OptionalAttr<FA_MaskAttrInterface>:$named_mask,
    OptionalAttr<FA_AlignmentAttr>:$alignment));
  let regions = (region MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$score,
    MaxSizedRegion<1>:$derivative);
  let assemblyFormat = !strconcat([{
    `ins` `(` $query `,` $key `,` $value `:` type($query) `,` type($key) `,`
        type($value) `)`
    `saved` `(` $output `,` $lse `:` type($output) `,` type($lse) `)`
    `grads` `(` $output_grad (`,` $lse_grad^)? `:` type($output_grad)
        (`,` type($lse_grad)^)? `)`
    `outs` `(` $query_grad `,` $key_grad `,` $value_grad `:` type($query_grad)
        `,` type($key_grad) `,` type($value_grad) `)`
    oilist(}], FA_AttentionClauses, [{)
    (`where` $mask^)? (`score` $score^)? (`derivative` $derivative^)? attr-dict
  }]);
  let builders = [
    // `forward` is on tensors, and has an LSE. `grads` are those of its O and
    // optionally of its LSE, and `inits` are for those of Q, K and V.
    OpBuilder<(ins "AttentionOp":$forward, "::mlir::ValueRange":$grads,
      "::mlir::ValueRange":$inits)>
  ];
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    MutableOperandRange getDpsInitsMutable() {
      return MutableOperandRange(*this,
                                 getQueryGradMutable().getOperandNumber(), 3);
    }
    Type getGradType() { return getQueryGrad().getType().getElementType(); }
  }];
}

#endif // FA_DIALECT_FA_IR_FABACKWARDOPS_TD
