//===- FAKernelOps.td - Level 2: kernels and their steps ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAKERNELOPS_TD
#define FA_DIALECT_FA_IR_FAKERNELOPS_TD

include "fa/Dialect/FA/IR/FAAttrs.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def FA_HasTileSizesPred : CPred<[{
  ::llvm::all_of(::llvm::cast<::mlir::ShapedType>($_self).getShape(),
                 [](int64_t size) { return size >= 1 && size <= 65536; })
}]>;
class FA_TileOf<list<Type> types, list<int> ranks = [2]>
    : RankedTensorOf<types, [FA_HasTileSizesPred, HasAnyRankOfPred<ranks>],
                     !interleave(ranks, "D or ") #
                     "D static tensor (sizes 1 to 65536)">;
defvar FA_Floats = [F8E4M3FN, BF16, F16, F32];
def FA_Tile : FA_TileOf<FA_Floats>;
def FA_F32Tile : FA_TileOf<[F32]>;
def FA_F32Column : FA_TileOf<[F32], [1]>;

def FA_KernelOp : FA_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock,
    Symbol, HasParent<"::mlir::ModuleOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "A kernel that is written as steps on tiles";
  let description = [{
    The body runs once for each sequence, head and tile of `rows` rows of the
    argument that is named after `in`, in any order. It gets those as `i32`s, the
    last as the tile's first row. With `splits` it runs that many times for each,
    and also gets the number of its partition.

    The op compiles to an entry of its own name, whose arguments are called as
    they are here. Those that the body stores to are the outputs. Without a
    `schedule`, the target finds one for the body's tiles.

    ```mlir
    fa.kernel @copy(%x: tensor<?x?x?x64xf16>, %out: tensor<?x?x?x64xf16>)
        for (%batch, %head, %row) in %out by 128 {
      %from = fa.sequence %x[%batch, %head] : tensor<?x?x?x64xf16>
      %to = fa.sequence %out[%batch, %head] : tensor<?x?x?x64xf16>
      %tile = fa.load %from[%row] : tensor<128x64xf16>
      fa.store %tile, %to[%row] : tensor<128x64xf16>
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrArrayAttr:$names,
    StrAttr:$over,
    ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$rows,
    OptionalAttr<ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<128>]>>:$splits,
    OptionalAttr<FA_ScheduleAttr>:$schedule);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns what the caller passes.
    Block::BlockArgListType getArguments() {
      return getBody()->getArguments().take_front(getNames().size());
    }
    /// Returns the batch, the head, the first row, and perhaps the partition.
    Block::BlockArgListType getPosition() {
      return getBody()->getArguments().drop_front(getNames().size());
    }
    /// Returns the argument that `over` names, or null.
    BlockArgument getDomain();
  }];
}

def FA_SequenceOp : FA_Op<"sequence", [Pure, AttrSizedOperandSegments]> {
  let summary = "The rows of one sequence in a tensor";
  let description = [{
    The tensor is `[batch, length, heads, depth]`. One whose name starts with
    `lse` is `[batch, heads, length]`, and its tiles are columns.

    ```mlir
    %keys = fa.sequence %k[%batch, %head] : tensor<?x?x?x64xbf16>
    ```

    The other operands are internal. The sequence may be the `length` rows from
    `start`. With a `page_table` it is `length` rows in pages, and the pages
    before `start` are not read. With the `marks` of an `fa.list_tiles`, a row
    that is not marked is not read either: one that is takes its place. With
    `heads` above 1, row `r` of a tile is position `r / heads` of head
    `head + r % heads`.
  }];
  let arguments = (ins RankedTensorOf<FA_Floats>:$tensor, I32:$batch,
    I32:$head, Optional<I32>:$start, Optional<I32>:$length,
    Optional<TensorRankOf<[I32, I64, UI32, UI64], [2]>>:$page_table,
    Optional<3DTensorOf<[I32]>>:$marks, Optional<I32>:$list,
    DefaultValuedOptionalAttr<
        ConfinedAttr<I32Attr, [IntMinValue<1>, IntMaxValue<1024>]>, "1">:$heads);
  let results = (outs FA_SequenceType:$sequence);
  let assemblyFormat = [{
    $tensor `[` $batch `,` $head `]` (`start` $start^)? (`length` $length^)?
    (`pages` `(` $page_table^ `:` type($page_table) `)`)?
    (`marks` `(` $marks^ `[` $list `]` `:` type($marks) `)`)? attr-dict `:`
    type($tensor)
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Value":$tensor, "::mlir::Value":$batch,
      "::mlir::Value":$head), [{
      build($_builder, $_state, tensor, batch, head, {}, {}, {}, {}, {}, 1);
    }]>
  ];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Type getElementType() { return getTensor().getType().getElementType(); }
  }];
}

def FA_LoadOp : FA_Op<"load", [NoMemoryEffect]> {
  let summary = "Reads consecutive rows of a sequence";
  let description = [{
    Past the sequence's end, the values of `fa.accumulate` are zeros or its own
    rows again. Other tiles may hold anything there. Past the tensor's depth,
    queries are zeros, and other tiles are zeros or its own columns again.

    ```mlir
    %k = fa.load %keys[%first] : tensor<64x128xbf16>
    ```
  }];
  let arguments = (ins FA_SequenceType:$sequence, I32:$row);
  let results = (outs FA_TileOf<FA_Floats, [1, 2]>:$tile);
  let assemblyFormat = "$sequence `[` $row `]` attr-dict `:` type($tile)";
  let hasVerifier = 1;
}

def FA_StoreOp : FA_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes consecutive rows of a sequence";
  let description = [{
    What lies past the sequence's end is dropped.

    ```mlir
    fa.store %o, %outputs[%row] : tensor<128x64xbf16>
    ```
  }];
  let arguments = (ins FA_TileOf<[BF16, F16, F32], [1, 2]>:$tile,
    FA_SequenceType:$sequence, I32:$row);
  let assemblyFormat = [{
    $tile `,` $sequence `[` $row `]` attr-dict `:` type($tile)
  }];
  let hasVerifier = 1;
}

def FA_ScoresOp : FA_Op<"scores", [Pure]> {
  let summary = "The first product, `queries * transpose(keys)`";
  let description = [{
    Both factors come straight from `fa.load`.

    ```mlir
    %s = fa.scores %q, %k
        : tensor<128x64xbf16>, tensor<32x64xbf16> -> tensor<128x32xf32>
    ```

    Internally the result may have `n` times the rows of `queries`. The scores of
    `n` slices of the keys then lie on top of each other, or `n` times those of
    all keys.
  }];
  let arguments = (ins FA_Tile:$queries, FA_Tile:$keys);
  let results = (outs FA_F32Tile:$scores);
  let assemblyFormat = [{
    $queries `,` $keys attr-dict `:` type($queries) `,` type($keys) `->`
    type($scores)
  }];
  let hasVerifier = 1;
}

def FA_MaskOp : FA_Op<"mask", [Pure, AllTypesMatch<["scores", "result"]>]> {
  let summary = "Sets the scores of hidden keys to `-inf`";
  let description = [{
    The region takes a row and a column of `scores`, and yields whether that
    element is visible.

    ```mlir
    %masked = fa.mask %s {
    ^bb0(%row: i32, %column: i32):
      %exists = arith.cmpi slt, %column, %remaining : i32
      fa.yield %exists : i1
    } : tensor<128x32xf32>
    ```
  }];
  let arguments = (ins FA_F32Tile:$scores);
  let results = (outs FA_F32Tile:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$scores $region attr-dict `:` type($scores)";
  let hasRegionVerifier = 1;
}

def FA_ModifyOp : FA_Op<"modify", [Pure, AllTypesMatch<["tile", "result"]>]> {
  let summary = "Applies a function to each element of a tile";
  let description = [{
    The region takes an element, its row and its column.

    ```mlir
    %shifted = fa.modify %s {
    ^bb0(%score: f32, %row: i32, %column: i32):
      %offset = fa.read %offsets[%column] : tensor<?xf32>
      %sum = arith.addf %score, %offset : f32
      fa.yield %sum : f32
    } : tensor<128x32xf32>
    ```
  }];
  let arguments = (ins FA_TileOf<[F32], [1, 2]>:$tile);
  let results = (outs FA_TileOf<[F32], [1, 2]>:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$tile $region attr-dict `:` type($tile)";
  let hasRegionVerifier = 1;
}

def FA_EmptyStatsOp : FA_Op<"empty_stats", [Pure]> {
  let summary = "The maximum `-inf` and the sum 0";
  let results = (outs FA_RowStatsType:$stats);
  let assemblyFormat = "attr-dict `:` qualified(type($stats))";
}

def FA_MakeStatsOp : FA_Op<"make_stats", [Pure, AllTypesMatch<["max", "sum"]>,
    TypesMatchWith<"a maximum and a sum for each row", "max", "stats",
        "RowStatsType::get($_ctxt, "
        "::llvm::cast<::mlir::ShapedType>($_self).getDimSize(0))">]> {
  let summary = "Pairs the rows' maxima with their sums";
  let arguments = (ins FA_F32Column:$max, FA_F32Column:$sum);
  let results = (outs FA_RowStatsType:$stats);
  let assemblyFormat = "$max `,` $sum attr-dict `:` type($max)";
}

def FA_SoftmaxWarpGroupOp : FA_Op<"softmax_warp_group", [Pure,
    AllTypesMatch<["stats", "new_stats"]>,
    AllShapesMatch<["scores", "weights"]>]> {
  let summary = "One step of online softmax, by the threads that own the rows";
  let description = [{
    With `t = scale * scores`, for each row:

        max' = max(max, max(t))      weights = exp(t - max')
        factor = exp(max - max')     sum' = factor * sum + sum(weights)

    `factor` is what the row of O so far must be multiplied by, and is 1 for a
    row's first keys. `scale` is from 2^-60 to 2^60, and a hidden key has the
    score `-inf`. `t` may be any other float. Rows whose maxima are in the
    thousands take a slower branch; with `unbounded` all rows pay an addition
    for each score instead.

    With a `rescale_threshold`, `max` stays as it is, and `factor` is 1, unless
    the weights would pass `2^rescale_threshold`. That is a number up to 64, or
    15 for f16 weights, and may have a fraction. With `speculate`, the weights
    are computed from the old `max` first, and again from the new one if some
    may have left their range. `polynomial` is the percent of the weights that a
    cubic computes, with a relative error of 1e-4.

    For FP8 weights, `max` follows the scores of the step, down as well as up,
    so that the largest weights are near the top of the type's range. `factor`
    may then be above 1.

    ```mlir
    %p, %stats1, %factor = fa.softmax_warp_group %s, %stats scale %c
        : tensor<128x64xf32>, !fa.row_stats<128>
        -> tensor<128x64xbf16>, tensor<128xf32>
    ```
  }];
  let arguments = (ins FA_F32Tile:$scores, FA_RowStatsType:$stats,
    F32:$scale, UnitAttr:$unbounded, UnitAttr:$speculate,
    DefaultValuedOptionalAttr<
        ConfinedAttr<I64Attr, [IntNonNegative, IntMaxValue<100>]>, "0">
        :$polynomial,
    DefaultValuedOptionalAttr<FA_DecimalAttr, "0">:$rescale_threshold);
  let results = (outs FA_Tile:$weights, FA_RowStatsType:$new_stats,
    FA_F32Column:$factor);
  let assemblyFormat = [{
    $scores `,` $stats `scale` $scale attr-dict `:` type($scores) `,`
    qualified(type($stats)) `->` type($weights) `,` type($factor)
  }];
  let hasVerifier = 1;
}

def FA_RescaleOp : FA_Op<"rescale", [Pure,
    AllTypesMatch<["partial", "result"]>]> {
  let summary = "Multiplies each row of O by its factor";
  let arguments = (ins FA_F32Tile:$partial, FA_F32Column:$factor);
  let results = (outs FA_F32Tile:$result);
  let assemblyFormat = [{
    $partial `,` $factor attr-dict `:` type($partial) `,` type($factor)
  }];
  let hasVerifier = 1;
}

def FA_AccumulateOp : FA_Op<"accumulate", [Pure,
    AllTypesMatch<["partial", "result"]>]> {
  let summary = "The second product, `partial + weights * values`";
  let description = [{
    The values come straight from `fa.load`.

    ```mlir
    %sum = fa.accumulate %o, %p, %v
        : tensor<128x64xf32>, tensor<128x32xbf16>, tensor<32x64xbf16>
    ```

    Internally each slice of the weights may take its slice of the values, or
    each of the `bands` its band of their columns. Columns beyond those are not
    used.
  }];
  let arguments = (ins FA_F32Tile:$partial, FA_Tile:$weights, FA_Tile:$values,
    DefaultValuedOptionalAttr<
        ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<16>]>, "1">:$bands);
  let results = (outs FA_F32Tile:$result);
  let assemblyFormat = [{
    $partial `,` $weights `,` $values attr-dict `:` type($partial) `,`
    type($weights) `,` type($values)
  }];
  let hasVerifier = 1;
}

def FA_NormalizeOp : FA_Op<"normalize", [Pure,
    AllTypesMatch<["partial", "output"]>]> {
  let summary = "Turns a partial result into O and LSE";
  let description = [{
    With each row's `max` and `sum`, `output = partial / sum` and
    `lse = max + log(sum)`. A row with no keys gives 0 and `-inf`.

    ```mlir
    %out, %lse = fa.normalize %o, %stats
        : tensor<128x64xf32>, !fa.row_stats<128> -> tensor<128xf32>
    ```
  }];
  let arguments = (ins FA_F32Tile:$partial, FA_RowStatsType:$stats);
  let results = (outs FA_F32Tile:$output, FA_F32Column:$lse);
  let assemblyFormat = [{
    $partial `,` $stats attr-dict `:` type($partial) `,`
    qualified(type($stats)) `->` type($lse)
  }];
  let hasVerifier = 1;
}

def FA_SplitKReduceScatterOp : FA_Op<"splitk_reduce_scatter",
    [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Merges the partitions of the keys, each writing a band of O";
  let description = [{
    `count` blocks each hold a partial result for the same rows; this one is
    number `partition`. Each ends up merging and writing one band of the depth.
    With an LSE in place of `!fa.row_stats`, it is normalised already.
    A partition may have seen no keys, and `count` need not divide the depth.

    The blocks form a cluster. Each stages the bands of the others in shared
    memory and keeps its own in registers. Given two sequences for the LSE, they
    write the rows' maxima in the first and the logs of their sums in the second.

    With `workspace` the blocks may be anywhere. `output` and `lse` are then
    this partition's slots in the workspace, and the plan's next launch merges
    the slots with `fa.lse_combine`. Given two slots for the LSE, it leaves the
    rows' maxima in the first and their sums in the second, and does not
    normalise O.

    ```mlir
    fa.splitk_reduce_scatter %o, %stats partition %p of %count
        into %out[%row] lse %lse : tensor<64x128xf32>, !fa.row_stats<64>
    ```
  }];
  let arguments = (ins FA_F32Tile:$partial,
    AnyTypeOf<[FA_RowStatsType, FA_F32Column]>:$stats, I32:$partition,
    I32:$count, FA_SequenceType:$output, I32:$row,
    Variadic<FA_SequenceType>:$lse, UnitAttr:$workspace);
  let assemblyFormat = [{
    $partial `,` $stats `partition` $partition `of` $count `into`
    (`workspace` $workspace^)? $output `[` $row `]` (`lse` $lse^)? attr-dict `:`
    type($partial) `,` qualified(type($stats))
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FAKERNELOPS_TD
