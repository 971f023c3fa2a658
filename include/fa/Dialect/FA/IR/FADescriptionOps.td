//===- FADescriptionOps.td - Level 1: what to compute ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD
#define FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD

include "fa/Dialect/FA/IR/FACalls.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FA_AnyArray : AnyTypeOf<[AnyRankedTensor, AnyStridedMemRef],
    "ranked tensor or strided memref", "::mlir::ShapedType">;
class FA_Array<list<Type> elements, list<int> ranks = !range(7)>
    : Type<And<[FA_AnyArray.predicate, HasAnyRankOfPred<ranks>,
                SubstLeaves<"$_self", "::mlir::getElementTypeOrSelf($_self)",
                            AnyTypeOf<elements>.predicate>]>,
           TensorRankOf<elements, ranks>.summary # ", or such a memref",
           "::mlir::ShapedType">;

class FA_Indices<int rank> : FA_Array<[I32, I64, UI32, UI64], [rank]>;

def FA_Scale : AnyTypeOf<[F32, FA_Array<[F32], [0, 1]>]>;
defvar FA_Integers = [I1, I8, UI8, I16, I32, UI32, I64, UI64];
def FA_Captured : FA_Array<!listconcat(FA_Integers, [BF16, F16, F32])>;

// Pure on tensors. On memrefs, an op reads and writes them.
defvar FA_PureOnTensors = [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<ConditionallySpeculatable>];

// A description that users store. Its bytecode names its operands and
// attributes, so that later releases can add optional ones; see FABytecode.cpp.
// Its generic text does not, so a new operand goes last.
class FA_StoredOp<string mnemonic, list<Trait> traits>
    : FA_Op<mnemonic, [AttrSizedOperandSegments, FA_Call, FA_AsyncOpInterface,
        DeclareOpInterfaceMethods<FA_DescriptionOpInterface>] # traits> {
  let results = (outs Variadic<FA_CallResult>:$results);
  let useCustomPropertiesEncoding = 1;
}

// Declares the names of the operands among `arguments`, for such an op.
class FA_OperandNames<dag arguments> {
  defvar operands = !filter(i, !range(!size(arguments)),
      !initialized(!getdagarg<TypeConstraint>(arguments, i)));
  code declaration = "static constexpr StringLiteral kOperandNames[] = {\"" #
      !interleave(!foreach(i, operands, !getdagname(arguments, i)), "\", \"") #
      "\"};\n";
}

// The optional operands of `FA_AttentionOpInterface`, and their syntax.
defvar FA_AttentionOperands = (ins
  Optional<F32>:$scale,
  Optional<FA_Indices<1>>:$q_offsets, Optional<FA_Indices<1>>:$kv_offsets,
  Optional<FA_Indices<1>>:$q_lengths, Optional<FA_Indices<1>>:$kv_lengths,
  Optional<FA_Indices<1>>:$kv_starts, Optional<FA_Indices<2>>:$page_table,
  Optional<F32>:$softcap,
  Optional<FA_Array<[BF16, F16, F32], !range(5)>>:$bias,
  Optional<FA_Array<[F32], [1, 2]>>:$alibi_slopes,
  Optional<FA_Array<[BF16, F16, F32], [1]>>:$sinks,
  Optional<FA_Scale>:$q_scale, Optional<FA_Scale>:$k_scale,
  Optional<FA_Scale>:$v_scale,
  Optional<FA_Array<FA_Integers, [1, 2]>>:$documents,
  Optional<FA_Array<[I1], !range(5)>>:$dense_mask,
  Optional<F32>:$dropout, Optional<FA_Array<[I64, UI64], [0]>>:$seed);
defvar FA_AttentionClauses = [{
    `scale` `(` $scale `)` | `mask` `(` $named_mask `)`
  | `align` `(` $alignment `)`
  | `q_offsets` `(` $q_offsets `:` type($q_offsets) `)`
  | `kv_offsets` `(` $kv_offsets `:` type($kv_offsets) `)`
  | `q_lengths` `(` $q_lengths `:` type($q_lengths) `)`
  | `kv_lengths` `(` $kv_lengths `:` type($kv_lengths) `)`
  | `lengths_before_append` $lengths_before_append
  | `kv_starts` `(` $kv_starts `:` type($kv_starts) `)`
  | `page_table` `(` $page_table `:` type($page_table) `)`
  | `softcap` `(` $softcap `)`
  | `bias` `(` $bias `:` type($bias) `)`
  | `alibi_slopes` `(` $alibi_slopes `:` type($alibi_slopes) `)`
  | `sinks` `(` $sinks `:` type($sinks) `)`
  | `q_scale` `(` $q_scale `:` type($q_scale) `)`
  | `k_scale` `(` $k_scale `:` type($k_scale) `)`
  | `v_scale` `(` $v_scale `:` type($v_scale) `)`
  | `documents` `(` $documents `:` type($documents) `)`
  | `dense_mask` `(` $dense_mask `:` type($dense_mask) `)`
  | `dropout` `(` $dropout `)` | `seed` `(` $seed `:` type($seed) `)`
}];

class FA_AttentionPassOp<string mnemonic> : FA_StoredOp<mnemonic, [
    FA_AttentionOpInterface,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DestinationStyleOpInterface, InferTypeOpAdaptor, RecursiveMemoryEffects]> {
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let hasCanonicalizer = 1;
}

def FA_AttentionOp : FA_AttentionPassOp<"attention"> {
  let summary = "Scaled dot-product attention";
  let description = [{
    For each query row, over the keys that the mask leaves visible:

        Z = sum(exp(s)) + exp(sink)     O = sum(exp(s) * v) / Z     LSE = ln Z

    A row that sees no key gives `O = 0`, and `LSE = -inf` or its sink. The
    score `s` is `scale * dot(q, k)`, changed by each of these that is given:

    | Clause | Shape | New score |
    |---|---|---|
    | `softcap` | | `softcap * tanh(s / softcap)` |
    | `bias` | broadcasts to `[batch, heads, q_len, kv_len]` | `s + bias` |
    | `alibi_slopes` | `[heads]` or `[batch, heads]` | `s - slope * abs(i - j)` |
    | `score` | | What the region yields |

    | Operand | Shape |
    |---|---|
    | `query` | `[batch, q_len, heads, depth]` |
    | `key` | `[batch, kv_len, kv_heads, depth]` |
    | `value` | `[batch, kv_len, kv_heads, value_depth]` |
    | `output` | `[batch, q_len, heads, value_depth]` |
    | `lse` | `[batch, heads, q_len]`, f32 |

    The depths are static; any other size may be dynamic. Query head `h` reads
    key head `h / (heads / kv_heads)`. The default scale is `1 / sqrt(depth)`.
    `sinks` is `[heads]`.

    An `lse` with a last size of 2 added holds *stats*: each row's maximum,
    which its sink may be, and `ln Z` less that. Beside a huge maximum, one f32
    has no bits for the latter.

    `dropout` is the chance, from 0 to 1, that a weight is left out of O. The
    others are divided by 1 less that chance, and `Z` stays as it is. Which
    they are depends on the `seed`, the sequence, the head, the row and the key
    alone. Neither dropout nor stats go with FP8.

    Q, K and V hold one of bf16, f16, f32 and f8E4M3FN, or only K and V hold
    f8E4M3FN. They stand for their values times `q_scale`, `k_scale` and
    `v_scale`, each a number, a tensor of rank 0, or one with an entry a head.

    Optional tensors of 32- or 64-bit integers say where the sequences are. Any
    form of queries goes with any form of keys.

    | Operand | Shape | Meaning |
    |---|---|---|
    | `q_offsets` | `[batch + 1]` | Q and O are `[total_q, heads, depth]`, and LSE is `[heads, total_q]` |
    | `kv_offsets` | `[batch + 1]` | K and V are `[total_kv, kv_heads, depth]` |
    | `q_lengths` | `[batch]` | Rows past the length are padding, and see no key |
    | `kv_lengths` | `[batch]` | The number of keys |
    | `kv_starts` | `[batch]` | The slot of the first key; needs `kv_lengths` |
    | `page_table` | `[batch, max_pages]` | K and V are `[pages, page_size, kv_heads, depth]`; needs `kv_lengths` |

    A kernel clamps these to its tensors, whatever they hold.

    With `lengths_before_append`, `kv_lengths` is what an `fa.append` of one key
    for each query took: a sequence has that many keys and one more for each of
    its queries. It has none if its entry is negative, or if they do not fit.

    `splits` forces the number of partitions of the keys in tiled kernels. With
    `batch_invariant`, a sequence's bits depend neither on the rest of the batch
    nor on the page size.

    Query row `r` has the position `r + kv_len - q_len`, or with
    `align(top_left)` the position `r`.

    A key is visible if the named `mask` and the `where` region both say so.
    The region takes the batch index, the head, and the positions `i` of the
    query and `j` of the key as `i32`. The `score` region takes the score first.
    Both may hold `arith` and `math` ops on scalars, `fa.read` and `fa.index`,
    and use tensors, `i32`s and `f32`s from outside. Integers wrap, and a divisor
    of 0 acts as 1.

    The operands are all tensors or all memrefs. On memrefs the op has no
    tensors to give, and its outputs must not overlap anything else that it
    uses. There it may start with `async`, with tokens to wait for in brackets,
    and with `status`, as may the other ops that compile to an entry. It then
    gives an `FaStatus` as an `i32`, and last a `!gpu.async.token`.

    ```mlir
    %o = fa.attention
        ins(%q, %k, %v : tensor<?x?x32x128xbf16>, tensor<?x?x8x128xbf16>,
                         tensor<?x?x8x128xbf16>)
        outs(%init : tensor<?x?x32x128xbf16>) mask(#fa.causal)
        score {
    ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
      %distance = arith.subi %i, %j : i32
      %bias = fa.read %table[%h, %distance] : tensor<32x?xf32>
      %biased = arith.addf %s, %bias : f32
      fa.yield %biased : f32
    }
    ```
  }];
  let arguments = !con((ins
    FA_AnyArray:$query, FA_AnyArray:$key, FA_AnyArray:$value,
    FA_AnyArray:$output, Optional<FA_AnyArray>:$lse), FA_AttentionOperands, (ins
    OptionalAttr<ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<128>]>>
        :$splits,
    UnitAttr:$batch_invariant, UnitAttr:$lengths_before_append,
    OptionalAttr<FA_MaskAttrInterface>:$named_mask,
    OptionalAttr<FA_AlignmentAttr>:$alignment,
    OptionalAttr<FA_ScheduleAttr>:$schedule), FA_CallArguments);
  let regions = (region MaxSizedRegion<1>:$mask, MaxSizedRegion<1>:$score);
  let assemblyFormat = !strconcat(FA_CallClauses, [{
    `ins` `(` $query `,` $key `,` $value `:` type($query) `,` type($key) `,`
        type($value) `)`
    `outs` `(` $output (`,` $lse^)? `:` type($output) (`,` type($lse)^)? `)`
    oilist(}], FA_AttentionClauses, [{
         | `splits` `(` $splits `)` | `batch_invariant` $batch_invariant
         | `schedule` `(` qualified($schedule) `)`)
    (`where` $mask^)? (`score` $score^)? attr-dict
  }]);
  let builders = [
    // Add any other operand through its `get...Mutable().assign`.
    OpBuilder<(ins "::mlir::Value":$query, "::mlir::Value":$key,
      "::mlir::Value":$value, "::mlir::Value":$output,
      CArg<"MaskAttrInterface", "{}">:$mask, CArg<"::mlir::Value", "{}">:$lse)>
  ];
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    MutableOperandRange getDpsInitsMutable() {
      return MutableOperandRange(*this, getOutputMutable().getOperandNumber(),
                                 getLse() ? 2 : 1);
    }
  }];
}

def FA_LseCombineOp : FA_StoredOp<"lse_combine", FA_PureOnTensors # [
    InferTypeOpAdaptorWithIsCompatible]> {
  let summary = "Merges partial results over disjoint sets of keys";
  let description = [{
    For each row, from normalised parts:

        LSE = ln(sum(exp(LSE_p)))      O = sum(exp(LSE_p - LSE) * O_p)

    A part whose LSE is `-inf` counts for nothing, whatever its O holds. There
    are from 1 to 32 parts.

    With `outs`, the parts are outputs of `fa.attention`, dense or ragged, and
    may likewise be memrefs. Each LSE may be stats instead, the result too. An
    LSE of `+inf`, which is FlashAttention's for a row with no keys, counts for
    nothing too.

    ```mlir
    %o, %lse = fa.lse_combine ins(%o0, %o1 : !o, !o) lses(%l0, %l1 : !l, !l)
        outs(%o_init, %lse_init : !o, !l)
    ```

    Without `outs`, the parts are tiles of a kernel. With `slices`, each tile is
    that many parts on top of each other, held by different warps or warp
    groups. A tile that comes with `!fa.row_stats` in place of an LSE is not
    normalised yet, and the result may be such a tile too. That is the form for
    a further merge: beside a huge maximum, an LSE has no bits left for the sum.

    ```mlir
    %o, %stats = fa.lse_combine ins(%slices : tensor<64x128xf32>)
        lses(%each : !fa.row_stats<64>) {slices = 4} -> !fa.row_stats<16>
    ```
  }];
  let arguments = !con((ins Variadic<FA_Array<[BF16, F16, F32]>>:$parts,
    Variadic<AnyTypeOf<[FA_Array<[F32]>, FA_RowStatsType]>>:$part_lses,
    Variadic<FA_Array<[BF16, F16, F32]>>:$inits,
    DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">
        :$slices), FA_CallArguments);
  let results = (outs
    Variadic<AnyTypeOf<[FA_CallResult, FA_RowStatsType]>>:$results);
  let assemblyFormat = FA_CallClauses # [{
    `ins` `(` $parts `:` type($parts) `)`
    `lses` `(` $part_lses `:` type($part_lses) `)`
    (`outs` `(` $inits^ `:` type($inits) `)`)? attr-dict ``
    custom<Merged>(type($results), ref(type($parts)), ref(type($inits)),
                   ref($async), ref($status), ref(attr-dict))
  }];
  let builders = [
    OpBuilder<(ins "::mlir::ValueRange":$parts, "::mlir::ValueRange":$lses,
      "::mlir::ValueRange":$inits, CArg<"uint64_t", "1">:$slices), [{
      build($_builder, $_state, parts, lses, inits, slices,
            /*async_dependencies=*/{});
    }]>
  ];
  let hasVerifier = 1;
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    /// Only an op on tensors has these.
    TypedValue<RankedTensorType> getOutput() {
      return cast<TypedValue<RankedTensorType>>(Value(getResult(0)));
    }
    Value getLse() { return getResult(1); }

    /// Appends the types of the results, of which the second is an LSE.
    static LogicalResult inferTypes(std::optional<Location> loc,
                                        TypeRange parts, TypeRange inits,
                                        int64_t slices,
                                        SmallVectorImpl<Type> &types);
  }];
}

def FA_ReadOp : FA_Op<"read", FA_PureOnTensors # [FA_IsElement<"result">]> {
  let summary = "Reads an element for a mask or a score function";
  let description = [{
    Outside the tensor the result is zero. With `broadcast`, a dimension of size
    1 stands for every index. An unsigned element comes out signless.

    ```mlir
    %id = fa.read %documents[%b, %j] : tensor<?x?xi64>
    ```
  }];
  let arguments = (ins FA_Captured:$tensor, Variadic<I32>:$indices,
    UnitAttr:$broadcast);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    (`broadcast` $broadcast^)? $tensor `[` $indices `]` attr-dict `:`
    type($tensor)
  }];
  let hasVerifier = 1;
}

def FA_IndexOp : FA_Op<"index", [Pure,
    ParentOneOf<["AttentionOp", "AttentionBackwardOp"]>]> {
  let summary = "Says where a mask or a score function is evaluated";
  let description = [{
    `row` is the query's row in its sequence, and `q_length` and `kv_length` are
    that sequence's. `q_offset` and `kv_offset` are where it starts in a ragged
    batch, and 0 in any other.

    ```mlir
    %row = fa.index row
    ```
  }];
  let arguments = (ins FA_IndexKindAttr:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

def FA_YieldOp : FA_Op<"yield", [Pure, Terminator,
    ParentOneOf<["AttentionOp", "AttentionBackwardOp", "MaskOp", "ModifyOp",
                 "ListTilesOp", "CutWorkOp", "ScatterAddOp"]>]> {
  let summary = "Says whether a key is visible, or gives its score";
  let arguments = (ins AnyTypeOf<[I1, I32, F32]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // FA_DIALECT_FA_IR_FADESCRIPTIONOPS_TD
