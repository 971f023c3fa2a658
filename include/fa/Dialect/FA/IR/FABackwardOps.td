//===- FABackwardOps.td - The gradients of attention ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FABACKWARDOPS_TD
#define FA_DIALECT_FA_IR_FABACKWARDOPS_TD

include "fa/Dialect/FA/IR/FADescriptionOps.td"

def FA_Gradient : FA_Array<[BF16, F16, F32]>;

def FA_AttentionBackwardOp : FA_AttentionPassOp<"attention_backward"> {
  let summary = "The gradients of attention";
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
    Stats are taken as they are. `dLSE` has the shape of an LSE even then.

    With the `dropout` and the `seed` of the forward op, `dO` counts for each
    pair as that pair's weight did.

    Q, K, V and the gradient of O hold one of bf16, f16 and f32. The three
    results share one of those types too. Pages, FP8 and the scales of Q, K and
    V are refused.

    The `derivative` region takes what the `score` region does, and yields that
    function's derivative by the score. `-fa-differentiate-scores` writes it
    where it is left out.

    Each of `bias_grad`, `alibi_slopes_grad` and `sinks_grad` asks for one more
    result, of its operand's shape. So does each of at most 16 `capture_grads`,
    for the numbers that the `score` region marks with `fa.variable`. The results
    are in this order, and each has at most 2,000,000,000 elements.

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
    FA_AnyArray:$query_grad, FA_AnyArray:$key_grad, FA_AnyArray:$value_grad,
    Optional<FA_Gradient>:$bias_grad, Optional<FA_Gradient>:$alibi_slopes_grad,
    Optional<FA_Gradient>:$sinks_grad, Variadic<FA_Gradient>:$capture_grads),
    FA_AttentionOperands, (ins
    UnitAttr:$lengths_before_append,
    OptionalAttr<FA_MaskAttrInterface>:$named_mask,
    OptionalAttr<FA_AlignmentAttr>:$alignment), FA_CallArguments);
  let regions = (region MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$score,
    MaxSizedRegion<1>:$derivative);
  let assemblyFormat = !strconcat(FA_CallClauses, [{
    `ins` `(` $query `,` $key `,` $value `:` type($query) `,` type($key) `,`
        type($value) `)`
    `saved` `(` $output `,` $lse `:` type($output) `,` type($lse) `)`
    `grads` `(` $output_grad (`,` $lse_grad^)? `:` type($output_grad)
        (`,` type($lse_grad)^)? `)`
    `outs` `(` $query_grad `,` $key_grad `,` $value_grad `:` type($query_grad)
        `,` type($key_grad) `,` type($value_grad) `)`
    oilist(}], FA_AttentionClauses, [{
      | `bias_grad` `(` $bias_grad `:` type($bias_grad) `)`
      | `alibi_slopes_grad` `(` $alibi_slopes_grad `:`
            type($alibi_slopes_grad) `)`
      | `sinks_grad` `(` $sinks_grad `:` type($sinks_grad) `)`
      | `capture_grads` `(` $capture_grads `:` type($capture_grads) `)`)
    (`where` $mask^)? (`score` $score^)? (`derivative` $derivative^)? attr-dict
  }]);
  let builders = [
    // `forward` is on tensors, and has an LSE. `grads` are those of its O and
    // optionally of its LSE, and `inits` are for those of Q, K and V.
    OpBuilder<(ins "AttentionOp":$forward, "::mlir::ValueRange":$grads,
      "::mlir::ValueRange":$inits,
      CArg<"const FurtherGradients &", "{}">:$further)>
  ];
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    MutableOperandRange getDpsInitsMutable() {
      return MutableOperandRange(*this,
                                 getQueryGradMutable().getOperandNumber(),
                                 3 + getFurtherGradients().size());
    }
    Type getGradType() { return getQueryGrad().getType().getElementType(); }
    /// Returns the outputs that follow those for Q, K and V.
    SmallVector<NamedOperand> getFurtherGradients();
  }];
}

def FA_VariableOp : FA_Op<"variable", [Pure,
    HasParent<"AttentionBackwardOp">]> {
  let summary = "Marks a number of a score function whose gradient is wanted";
  let description = [{
    The result is `value`. Its gradient is added to the element at `indices` of
    one of the op's `capture_grads`, unless that lies outside. `broadcast` is as
    for `fa.read`.

    ```mlir
    %read = fa.read %table[%h, %distance] : tensor<32x?xf32>
    %bias = fa.variable 0[%h, %distance] = %read
    ```
  }];
  let arguments = (ins F32:$value, ConfinedAttr<I64Attr, [IntNonNegative]>:$number,
    Variadic<I32>:$indices, UnitAttr:$broadcast);
  let results = (outs F32:$result);
  let assemblyFormat = [{
    (`broadcast` $broadcast^)? $number `` `[` $indices `]` `=` $value attr-dict
  }];
  let hasVerifier = 1;
}

def FA_LseCombineBackwardOp : FA_StoredOp<"lse_combine_backward",
    FA_PureOnTensors # [DestinationStyleOpInterface, InferTypeOpAdaptor]> {
  let summary = "The gradients of the parts of an `fa.lse_combine`";
  let description = [{
    Takes those parts, and the gradients of the merged O and optionally of its
    LSE. With each part's share `w_p = exp(LSE_p - LSE)`:

        dO_p = w_p * dO      dLSE_p = w_p * (dot(dO, O_p - O) + dLSE)

    A part that counts for nothing gets 0. The results are each `dO_p`, and then
    each `dLSE_p`. The gradient of stats has the shape of an LSE.

    ```mlir
    %do0, %do1, %dl0, %dl1 = fa.lse_combine_backward ins(%o0, %o1 : !o, !o)
        lses(%l0, %l1 : !l, !l) grads(%do : !o)
        outs(%a, %b, %c, %d : !o, !o, !l, !l)
    ```
  }];
  let arguments = !con((ins Variadic<FA_Array<[BF16, F16, F32]>>:$parts,
    Variadic<FA_Array<[F32]>>:$part_lses, FA_Gradient:$output_grad,
    Optional<FA_Array<[F32]>>:$lse_grad, Variadic<FA_Gradient>:$inits),
    FA_CallArguments);
  let assemblyFormat = FA_CallClauses # [{
    `ins` `(` $parts `:` type($parts) `)`
    `lses` `(` $part_lses `:` type($part_lses) `)`
    `grads` `(` $output_grad (`,` $lse_grad^)? `:` type($output_grad)
        (`,` type($lse_grad)^)? `)`
    `outs` `(` $inits `:` type($inits) `)` attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    MutableOperandRange getDpsInitsMutable() { return getInitsMutable(); }
  }];
}

#endif // FA_DIALECT_FA_IR_FABACKWARDOPS_TD
