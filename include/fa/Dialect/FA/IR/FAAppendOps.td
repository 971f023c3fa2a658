//===- FAAppendOps.td - Writing to a cache --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAAPPENDOPS_TD
#define FA_DIALECT_FA_IR_FAAPPENDOPS_TD

include "fa/Dialect/FA/IR/FADescriptionOps.td"

defvar FA_Stored = [BF16, F16, F32, F8E4M3FN];
def FA_Tokens : FA_Array<FA_Stored, [3, 4]>;
def FA_Cache : FA_Array<FA_Stored, [4]>;
def FA_TokenIndices : FA_Array<[I32, I64, UI32, UI64], [1, 2]>;
def FA_RotaryTable : FA_Array<[BF16, F16, F32], [2]>;

def FA_AppendOp : FA_StoredOp<"append", FA_PureOnTensors # [
    DestinationStyleOpInterface, InferTypeOpAdaptor]> {
  let summary = "Rotates, quantises and writes new keys and values to a cache";
  let description = [{
    Writes each new token's K and V to its slot, and leaves the other slots as
    they are. Q goes to a tensor of its own shape, and K and Q are rotated on
    the way:

        stored = round(rotate(x) / scale)

    The arithmetic has at least the precision of f32, and rounds to nearest.
    FP8 saturates at 448, and keeps a NaN. What is neither rotated, scaled nor
    converted keeps its bits.

    | Clause | From | Into |
    |---|---|---|
    | `keys` | `[batch, new_len, kv_heads, depth]` | `[sequences, capacity, kv_heads, depth]` |
    | `values` | The same, with a depth of its own | Likewise. A latent cache has none |
    | `queries` | `[batch, q_len, heads, depth]` | The same shape |

    Ragged tokens are `[total, heads, depth]`. Each tensor holds bf16, f16, f32
    or f8E4M3FN, and has a static depth. `q_len` is `new_len`, unless the tokens
    are dense and placed by `kv_lengths` with no `q_lengths` or `positions`.
    The scales are those that `fa.attention` takes to read what is stored.

    Tokens are placed in one of two ways. `slots` has an entry for each token,
    which counts through the first two dimensions of the cache. Or else token
    `t` of a sequence follows its `kv_lengths` keys, and these have the meaning
    that they have for `fa.attention`:

    | Operand | Shape | Meaning |
    |---|---|---|
    | `q_offsets` | `[batch + 1]` | Where each sequence's ragged tokens start |
    | `q_lengths` | `[batch]` | Dense tokens past the length are not appended |
    | `kv_lengths` | `[batch]`, or an `i32` for all | The keys before the append |
    | `kv_starts` | `[batch]` | The slot of the first key. With `lengths_count_padding`, `kv_lengths` counts the slots before it too |
    | `page_table` | `[batch, max_pages]` | The caches are `[pages, page_size, kv_heads, depth]` |
    | `cache_batch_idx` | `[batch]` | Which sequence of a dense cache each one is |
    | `kv_lengths_out` | `[batch]`, i32 | Gets the keys after the append |

    Nothing is written through a slot or a page that is negative or outside the
    cache. A whole sequence is left out, and gets the length 0, if its length or
    start is negative, its first page or `cache_batch_idx` is not in the cache,
    or its new tokens pass the capacity. A slot that two tokens name gets parts
    of either.

    `rotary` has cosines and sines as `[positions, pairs]`, with static `pairs`.
    It turns the `2 * pairs` columns from `rotary_start`:

        (x, y) -> (x * cos - y * sin, x * sin + y * cos)

    `x` and `y` lie `pairs` apart, or with `interleaved` side by side. A token's
    position is its entry of `positions`, or else `kv_lengths + t`. With
    `same_q_position`, all queries of a sequence have that of `t = 0`. A position
    outside the tables stands for their last. Ragged queries that no sequence
    owns are not written.

    The operands are all tensors or all memrefs. On tensors, the results are the
    two caches, the queries and the lengths, as far as the op has them.

    ```mlir
    %k1, %v1, %q1 = fa.append
        keys(%k into %k0 : tensor<?x8x128xbf16>, tensor<?x16x8x128xf8E4M3FN>)
        values(%v into %v0 : tensor<?x8x128xbf16>, tensor<?x16x8x128xf8E4M3FN>)
        queries(%q into %q0 : tensor<?x32x128xbf16>, tensor<?x32x128xbf16>)
        slots(%slots : tensor<?xi64>) positions(%positions : tensor<?xi64>)
        rotary(%cos, %sin : tensor<?x64xf32>, tensor<?x64xf32>)
        k_scale(%k_scale : f32) v_scale(%v_scale : f32)
    ```
  }];
  let arguments = !con((ins
    FA_Tokens:$key, Optional<FA_Tokens>:$value, Optional<FA_Tokens>:$query,
    FA_Cache:$key_cache, Optional<FA_Cache>:$value_cache,
    Optional<FA_Tokens>:$query_out,
    Optional<FA_Array<[I32], [1]>>:$kv_lengths_out,
    Optional<FA_Indices<1>>:$q_offsets, Optional<FA_Indices<1>>:$q_lengths,
    Optional<AnyTypeOf<[I32, FA_Indices<1>]>>:$kv_lengths,
    Optional<FA_Indices<1>>:$kv_starts, Optional<FA_Indices<2>>:$page_table,
    Optional<FA_Indices<1>>:$cache_batch_idx,
    Optional<FA_TokenIndices>:$slots, Optional<FA_TokenIndices>:$positions,
    Optional<FA_RotaryTable>:$rotary_cos, Optional<FA_RotaryTable>:$rotary_sin,
    Optional<FA_Scale>:$q_scale, Optional<FA_Scale>:$k_scale,
    Optional<FA_Scale>:$v_scale,
    UnitAttr:$interleaved,
    OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<2048>]>>
        :$rotary_start,
    UnitAttr:$same_q_position, UnitAttr:$lengths_count_padding),
    FA_CallArguments);
  let assemblyFormat = FA_CallClauses # [{
    `keys` `(` $key `into` $key_cache `:` type($key) `,` type($key_cache) `)`
    oilist(`values` `(` $value `into` $value_cache `:` type($value) `,`
               type($value_cache) `)`
         | `queries` `(` $query `into` $query_out `:` type($query) `,`
               type($query_out) `)`
         | `kv_lengths_out` `(` $kv_lengths_out `:` type($kv_lengths_out) `)`
         | `q_offsets` `(` $q_offsets `:` type($q_offsets) `)`
         | `q_lengths` `(` $q_lengths `:` type($q_lengths) `)`
         | `kv_lengths` `(` $kv_lengths `:` type($kv_lengths) `)`
         | `kv_starts` `(` $kv_starts `:` type($kv_starts) `)`
         | `lengths_count_padding` $lengths_count_padding
         | `page_table` `(` $page_table `:` type($page_table) `)`
         | `cache_batch_idx` `(` $cache_batch_idx `:` type($cache_batch_idx) `)`
         | `slots` `(` $slots `:` type($slots) `)`
         | `positions` `(` $positions `:` type($positions) `)`
         | `rotary` `(` $rotary_cos `,` $rotary_sin `:` type($rotary_cos) `,`
               type($rotary_sin) `)`
         | `interleaved` $interleaved | `rotary_start` `(` $rotary_start `)`
         | `same_q_position` $same_q_position
         | `q_scale` `(` $q_scale `:` type($q_scale) `)`
         | `k_scale` `(` $k_scale `:` type($k_scale) `)`
         | `v_scale` `(` $v_scale `:` type($v_scale) `)`)
    attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = FA_OperandNames<arguments>.declaration # [{
    MutableOperandRange getDpsInitsMutable();
    /// Returns whether the new tokens have no batch dimension.
    bool isRagged() { return getKey().getType().getRank() == 3; }
    /// Returns the first column that is rotated, and how many pairs are.
    int64_t getFirstRotated() { return getRotaryStart().value_or(0); }
    int64_t getPairs() {
      return getRotaryCos() ? getRotaryCos().getType().getDimSize(1) : 0;
    }
  }];
}

// A run is consecutive elements of a row that one thread moves.
def FA_Run : FixedVectorOfRankAndType<[1], [F32, I8, I16, I32]>;

def FA_LoadRunOp : FA_Op<"load_run", [NoMemoryEffect]> {
  let summary = "(internal) One thread's load of consecutive elements";
  let description = [{
    Gives them as `f32`s, or their bits as integers. They are a power of two
    in number and lie inside the tensor, aligned to their bytes or else to 16.
  }];
  let arguments = (ins RankedTensorOf<FA_Stored>:$tensor,
    Variadic<I32>:$indices);
  let results = (outs FA_Run:$run);
  let assemblyFormat = [{
    $tensor `[` $indices `]` attr-dict `:` type($tensor) `,` type($run)
  }];
  let hasVerifier = 1;
}

def FA_StoreRunOp : FA_Op<"store_run", [MemoryEffects<[MemWrite]>]> {
  let summary = "(internal) One thread's store of consecutive elements";
  let description = [{
    The reverse of `fa.load_run`. An `f32` is rounded to nearest, and saturates
    in FP8.
  }];
  let arguments = (ins FA_Run:$run,
    RankedTensorOf<!listconcat(FA_Stored, [I32])>:$tensor,
    Variadic<I32>:$indices);
  let assemblyFormat = [{
    $run `,` $tensor `[` $indices `]` attr-dict `:` type($tensor) `,` type($run)
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FAAPPENDOPS_TD
