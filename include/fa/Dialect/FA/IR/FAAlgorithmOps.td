//===- FAAlgorithmOps.td - Level 2: the internal steps --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAALGORITHMOPS_TD
#define FA_DIALECT_FA_IR_FAALGORITHMOPS_TD

include "fa/Dialect/FA/IR/FAKernelOps.td"

def FA_ArgumentOp : FA_Op<"argument", [Pure]> {
  let summary = "(internal) A tensor or a scalar that the caller passed";
  let description = [{
    With `workspace`, a contiguous tensor in the workspace instead: the formulas
    are its offset in bytes, and then its sizes.

    The result may lack the tensor's last dimension, which is contiguous. It is
    then the elements there at the index in the attribute `fa.component`, which
    is discardable because stored bytecode fixes this op's properties. In the
    workspace, that dimension's formula is a number.
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<StrArrayAttr>:$workspace,
    UnitAttr:$strided);
  let results = (outs AnyTypeOf<[AnyRankedTensor, F32, I32]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def FA_LookupOp : FA_Op<"lookup", [NoMemoryEffect]> {
  let summary = "(internal) Reads an offset or a length, at most `limit`";
  let description = "The entry is taken as unsigned.";
  let arguments = (ins TensorRankOf<[I32, I64, UI32, UI64], [1]>:$tensor,
    I32:$index, I32:$limit);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $tensor `[` $index `]` `limit` $limit attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def FA_ReadRangeOp : FA_Op<"read_range", [NoMemoryEffect,
    SameVariadicOperandSize, FA_IsElement<"least">, FA_IsElement<"most">]> {
  let summary = "(internal) Bounds what `fa.read` gives in a box of indices";
  let description = [{
    The box includes `first` and `last`, which are the same throughout a warp,
    unless each lane reads `alone`. The bounds are signed, but `false` is below
    `true`. They are the type's own for a box of more than 65,536 elements. With
    `magnitudes` each element's top bit is cleared, which orders the bits of
    floats by size, with NaN last.
  }];
  let arguments = (ins RankedTensorOf<[AnyInteger]>:$tensor,
    Variadic<I32>:$first, Variadic<I32>:$last, UnitAttr:$broadcast,
    UnitAttr:$magnitudes, UnitAttr:$alone);
  let results = (outs AnySignlessInteger:$least, AnySignlessInteger:$most);
  let assemblyFormat = [{
    (`broadcast` $broadcast^)? (`magnitudes` $magnitudes^)? (`alone` $alone^)?
    $tensor `[` $first `]` `to` `[` $last `]` attr-dict `:` type($tensor)
  }];
  let hasVerifier = 1;
}

def FA_ListTilesOp : FA_Op<"list_tiles", [MemoryEffects<[MemWrite]>]> {
  let summary = "(internal) Writes down which key tiles to visit";
  let description = [{
    The region takes each tile from `begin` up to `end`, and yields 0 if it is
    empty, 1 if partial and 2 if full. Row `list` of `lists` gets the number of
    the others, then in order `2 * tile + full`, plus any bit 30 of the yield.

    With `marks`, the second region takes each of the `keys` keys of a partial
    tile, and yields whether a query sees it. A tile with no such key is empty.
    `marks[list, tile]` gets -1 for a full tile. For a partial one it gets the
    place in the tile of the first key that is seen, and then a bit for each key.
  }];
  let arguments = (ins I32:$begin, I32:$end, 2DTensorOf<[I32]>:$lists,
    I32:$list, Optional<3DTensorOf<[I32]>>:$marks,
    DefaultValuedOptionalAttr<
        ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<65536>]>, "1">:$keys);
  let regions = (region SizedRegion<1>:$region, MaxSizedRegion<1>:$seen);
  let assemblyFormat = [{
    $begin `to` $end `into` $lists `[` $list `]` $region
    (`marks` `(` $marks^ `:` type($marks) `)` $seen)? attr-dict `:` type($lists)
  }];
  let hasRegionVerifier = 1;
}

def FA_RankListOp : FA_Op<"rank_list", [NoMemoryEffect]> {
  let summary = "(internal) Finds the place of a list among others, by length";
  let description = [{
    Of the `count` rows of `lists` from `first` on, counts those that are shorter
    than number `own`, or as long and before it. `count` is from 1 to `most`.
    All lanes of a warp run the op together, with the same operands.
  }];
  let arguments = (ins 2DTensorOf<[I32]>:$lists, I32:$first, I32:$own,
    I32:$count, ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1024>]>:$most);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $own `of` $count `most` $most `in` $lists `[` $first `]` attr-dict `:`
    type($lists)
  }];
  let hasVerifier = 1;
}

def FA_ParameterOp : FA_Op<"parameter", [Pure]> {
  let summary = "(internal) A value that the host works out for each launch";
  let description = [{
    `source` is a formula over the call's sizes, or a tensor map.

    ```mlir
    %tiles = fa.parameter "ceildiv(q.size1, 128)" -> i32
    ```
  }];
  let arguments = (ins AnyAttrOf<[StrAttr, FA_TensorMapAttr]>:$source);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source attr-dict `->` type($result)";
  let hasVerifier = 1;
}

def FA_WorkLoopOp : FA_Op<"work_loop", [NoTerminator, SingleBlock,
    RecursiveMemoryEffects]> {
  let summary = "(internal) Shares the query tiles out among the blocks";
  let description = [{
    Runs its body once, in some block, for each combination of indices below
    the bounds. Neighbours in the last index go to neighbouring blocks.
  }];
  let arguments = (ins Variadic<I32>:$bounds);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$bounds $region attr-dict";
  let hasVerifier = 1;
}

def FA_CutWorkOp : FA_Op<"cut_work", [MemoryEffects<[MemRead]>]> {
  let summary = "(internal) Finds one of equal runs of a line of work";
  let description = [{
    The region takes each of `count` entries, and yields its length. The entries
    are laid end to end, and that line is cut into at most `runs` runs of one
    `length`, which is at least `least`.

    Run number `run` starts `skip` into the entry `first`, and ends `stop` into
    the entry `last`. If the line ends before it, `last` is below `first`. A
    `length` above 2^30 is given as that.

    All threads of a block work this out together, so it stands at the top of a
    kernel, before any step.
  }];
  let arguments = (ins I32:$count, I32:$run, I32:$runs,
    ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<65536>]>:$least);
  let results = (outs I32:$first, I32:$skip, I32:$last, I32:$stop, I32:$length);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $count `run` $run `of` $runs `least` $least $region attr-dict
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    /// The shared memory that it takes: a sum for each warp, and both ends.
    static constexpr int64_t kMaxWarps = 32, kSharedBytes = 8 * kMaxWarps + 16;
  }];
}

def FA_RecordOp : FA_Op<"record", [MemoryEffects<[MemWrite]>]> {
  let summary = "(internal) Has one thread of the block write a row of a table";
  let arguments = (ins Variadic<I32>:$values, 2DTensorOf<[I32]>:$table,
    I32:$row);
  let assemblyFormat = [{
    `(` $values `)` `into` $table `[` $row `]` attr-dict `:` type($table)
  }];
  let hasVerifier = 1;
}

def FA_MergePartsOp : FA_Op<"merge_parts",
    [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "(internal) Merges a share of the parts of some rows";
  let description = [{
    `outputs`, `maxima` and `sums` are the first of `count` partial results,
    each of which follows the one before in its tensor. The op merges `rows`
    rows of them from position `row` on, which the warps share, and stores them in
    `output` and `lse`, which is two sequences for stats. With fewer than two
    parts it does nothing.

    The columns are shared out among a power of two of workers, fewer than
    `count` and at most `workers`. The op does the share of number `worker`.
  }];
  let arguments = (ins FA_SequenceType:$outputs, FA_SequenceType:$maxima,
    FA_SequenceType:$sums, I32:$count, I32:$worker, FA_SequenceType:$output,
    I32:$row, Variadic<FA_SequenceType>:$lse,
    ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<256>]>:$rows,
    ConfinedAttr<I64Attr, [IntPositive]>:$workers);
  let assemblyFormat = [{
    $count `of` `(` $outputs `,` $maxima `,` $sums `)` `as` $worker `of` $workers
    `into` $output `[` $row `]` `rows` $rows (`lse` $lse^)? attr-dict
  }];
  let hasVerifier = 1;
}

class FA_HasColumn<string tile, string column> : TypesMatchWith<
    "a column has an element for each row", tile, column,
    "::llvm::cast<::mlir::ShapedType>($_self).clone("
    "::llvm::cast<::mlir::ShapedType>($_self).getShape().take_front())">;

class FA_RowReductionOp<string name>
    : FA_Op<"row_" # name, [Pure, FA_HasColumn<"tile", "column">]> {
  let summary = "(internal) The " # name # " of each row of a tile";
  let arguments = (ins FA_F32Tile:$tile);
  let results = (outs FA_F32Column:$column);
  let assemblyFormat = "$tile attr-dict `:` type($tile)";
}

def FA_RowMaxOp : FA_RowReductionOp<"max">;
def FA_RowSumOp : FA_RowReductionOp<"sum">;

def FA_SpreadOp : FA_Op<"spread", [Pure, FA_HasColumn<"tile", "column">]> {
  let summary = "(internal) Repeats a column all across a tile";
  let arguments = (ins FA_F32Column:$column);
  let results = (outs FA_F32Tile:$tile);
  let assemblyFormat = "$column attr-dict `:` type($tile)";
}

def FA_SpreadDownOp : FA_Op<"spread_down", [Pure]> {
  let summary = "(internal) Repeats a column as each row of a tile";
  let description = "The `numbers` come straight from `fa.load`, and stream.";
  let arguments = (ins FA_F32Tile:$numbers,
    ConfinedAttr<I64Attr, [IntNonNegative]>:$column);
  let results = (outs FA_F32Tile:$tile);
  let assemblyFormat = [{
    $numbers `[` $column `]` attr-dict `:` type($numbers) `->` type($tile)
  }];
  let hasVerifier = 1;
}

def FA_PeekOp : FA_Op<"peek", [Pure]> {
  let summary = "(internal) Whether a column starts with anything but 0";
  let description = "The `numbers` are as for `fa.spread_down`.";
  let arguments = (ins FA_F32Tile:$numbers,
    ConfinedAttr<I64Attr, [IntNonNegative]>:$column);
  let results = (outs I1:$result);
  let assemblyFormat = "$numbers `[` $column `]` attr-dict `:` type($numbers)";
  let hasVerifier = 1;
}

def FA_DelegateOp : FA_Op<"delegate", [Pure,
    AllTypesMatch<["tile", "result"]>]> {
  let summary = "(internal) Leaves what follows from a tile to other warps";
  let description = [{
    The result is the tile. A second set of groups gets it, with registers of
    their own, and runs all steps that depend on it and all that those need.
  }];
  let arguments = (ins FA_F32Tile:$tile);
  let results = (outs FA_F32Tile:$result);
  let assemblyFormat = "$tile attr-dict `:` type($tile)";
}

def FA_SplitStatsOp : FA_Op<"split_stats", [Pure,
    AllTypesMatch<["max", "log"]>,
    TypesMatchWith<"a maximum and a log for each row", "max", "stats",
        "RowStatsType::get($_ctxt, "
        "::llvm::cast<::mlir::ShapedType>($_self).getDimSize(0))">]> {
  let summary = "(internal) The rows' maxima, and the logs of their sums";
  let arguments = (ins FA_RowStatsType:$stats);
  let results = (outs FA_F32Column:$max, FA_F32Column:$log);
  let assemblyFormat = "$stats attr-dict `:` type($max)";
}

def FA_ScatterAddOp : FA_Op<"scatter_add", [MemoryEffects<[MemRead, MemWrite]>,
    AllTypesMatch<["terms", "inputs"]>]> {
  let summary = "(internal) Adds each element of a tile to a sum of its choice";
  let description = [{
    The region takes an element of `inputs`, its row and its column, and yields
    the column of `sums` to which that one of `terms` is added, or -1 for none.

    Each warp adds to a row of `sums` of its own, from row `copy` on, in an
    order that is fixed. `distinct` promises that a column always comes from the
    same place of a tile, and then all warps use row `copy`. No other block may
    touch the same elements.
  }];
  let arguments = (ins FA_TileOf<[F32], [1, 2]>:$terms,
    FA_TileOf<[F32], [1, 2]>:$inputs, 2DTensorOf<[F32]>:$sums, I32:$copy,
    I1:$distinct);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $terms `into` $sums `[` $copy `]` `distinct` $distinct `by` $inputs $region
    attr-dict `:` type($terms) `,` type($sums)
  }];
  let hasRegionVerifier = 1;
}

def FA_JoinBandsOp : FA_Op<"join_bands", [Pure]> {
  let summary = "(internal) Puts bands side by side that lie on top of each other";
  let arguments = (ins FA_F32Tile:$bands, FA_RowStatsType:$band_stats);
  let results = (outs FA_F32Tile:$output, FA_RowStatsType:$stats);
  let assemblyFormat = [{
    operands attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FAALGORITHMOPS_TD
