//===- FAAlgorithmOps.td - Level 2: partial results and steps -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAALGORITHMOPS_TD
#define FA_DIALECT_FA_IR_FAALGORITHMOPS_TD

include "fa/Dialect/FA/IR/FAAttrs.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class FA_TileOf<list<Type> types, list<int> ranks = [2]>
    : RankedTensorOf<types, [HasStaticShapePred, HasAnyRankOfPred<ranks>],
                     !interleave(ranks, "D or ") # "D static tensor">;
def FA_Tile : FA_TileOf<[BF16, F16, F32]>;
def FA_F32Tile : FA_TileOf<[F32]>;
def FA_F32Column : FA_TileOf<[F32], [1]>;

def FA_SoftmaxWarpGroupOp : FA_Op<"softmax_warp_group", [Pure,
    AllTypesMatch<["stats", "new_stats"]>,
    AllShapesMatch<["scores", "weights"]>]> {
  let summary = "One step of online softmax, by the threads that own the rows";
  let description = [{
    With `t = log2_scale * scores`, for each row:

        max' = max(max, max(t))       weights = exp2(t - max')
        factor = exp2(max - max')     sum' = factor * sum + sum(weights)

    `factor` is what the row of O so far must be multiplied by. `log2_scale`
    is positive, and a hidden key has the score `-inf`.

    With a `rescale_threshold`, `max` stays as it is, and `factor` is 1, unless
    it would grow by more than the threshold. Weights then reach
    `exp2(rescale_threshold)`.

    ```mlir
    %p, %stats1, %factor = fa.softmax_warp_group %s, %stats scale %c
        : tensor<128x64xf32>, !fa.row_stats<128>
        -> tensor<128x64xbf16>, tensor<128xf32>
    ```
  }];
  let arguments = (ins FA_F32Tile:$scores, FA_RowStatsType:$stats,
    F32:$log2_scale,
    DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>, "0">
        :$rescale_threshold);
  let results = (outs FA_Tile:$weights, FA_RowStatsType:$new_stats,
    FA_F32Column:$factor);
  let assemblyFormat = [{
    $scores `,` $stats `scale` $log2_scale attr-dict `:` type($scores) `,`
    qualified(type($stats)) `->` type($weights) `,` type($factor)
  }];
  let hasVerifier = 1;
}

def FA_ArgumentOp : FA_Op<"argument", [Pure]> {
  let summary = "(internal) A tensor or a scalar that the caller passed";
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyTypeOf<[AnyRankedTensor, F32]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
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
    Runs its body once, in some block, for each batch index, head and tile.
  }];
  let arguments = (ins I32:$batch, I32:$heads, I32:$tiles);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$batch `,` $heads `,` $tiles $region attr-dict";
  let hasVerifier = 1;
}

def FA_LoadOp : FA_Op<"load", [Pure, AllElementTypesMatch<["tensor", "tile"]>]> {
  let summary = "(internal) Reads consecutive rows of one head";
  let description = "What lies past the tensor's end is finite.";
  let arguments = (ins 4DTensorOf<[AnyType]>:$tensor, I32:$batch, I32:$row,
    I32:$head);
  let results = (outs FA_Tile:$tile);
  let assemblyFormat = [{
    $tensor `[` $batch `,` $row `,` $head `]` attr-dict `:` type($tensor) `->`
    type($tile)
  }];
  let hasVerifier = 1;
}

def FA_StoreOp : FA_Op<"store", [MemoryEffects<[MemWrite]>,
    AllElementTypesMatch<["tensor", "tile"]>]> {
  let summary = "(internal) Writes consecutive rows of one head of O or LSE";
  let description = "What lies past the tensor's end is dropped.";
  let arguments = (ins FA_TileOf<[BF16, F16, F32], [1, 2]>:$tile,
    AnyRankedTensor:$tensor, I32:$batch, I32:$row, I32:$head);
  let assemblyFormat = [{
    $tile `,` $tensor `[` $batch `,` $row `,` $head `]` attr-dict `:`
    type($tile) `,` type($tensor)
  }];
  let hasVerifier = 1;
}

def FA_ScoresOp : FA_Op<"scores", [Pure,
    AllElementTypesMatch<["queries", "keys"]>]> {
  let summary = "(internal) The first product, `queries * transpose(keys)`";
  let arguments = (ins FA_Tile:$queries, FA_Tile:$keys);
  let results = (outs FA_F32Tile:$scores);
  let assemblyFormat = [{
    $queries `,` $keys attr-dict `:` type($queries) `,` type($keys) `->`
    type($scores)
  }];
  let hasVerifier = 1;
}

def FA_MaskOp : FA_Op<"mask", [Pure, AllTypesMatch<["scores", "result"]>]> {
  let summary = "(internal) Sets the scores of hidden keys to `-inf`";
  let description = [{
    The region takes a row and a column of `scores`, and yields whether that
    element is visible.
  }];
  let arguments = (ins FA_F32Tile:$scores);
  let results = (outs FA_F32Tile:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$scores $region attr-dict `:` type($scores)";
  let hasRegionVerifier = 1;
}

def FA_EmptyStatsOp : FA_Op<"empty_stats", [Pure]> {
  let summary = "(internal) The maximum `-inf` and the sum 0";
  let results = (outs FA_RowStatsType:$stats);
  let assemblyFormat = "attr-dict `:` qualified(type($stats))";
}

def FA_RescaleOp : FA_Op<"rescale", [Pure,
    AllTypesMatch<["partial", "result"]>]> {
  let summary = "(internal) Multiplies each row of O by its factor";
  let arguments = (ins FA_F32Tile:$partial, FA_F32Column:$factor);
  let results = (outs FA_F32Tile:$result);
  let assemblyFormat = [{
    $partial `,` $factor attr-dict `:` type($partial) `,` type($factor)
  }];
  let hasVerifier = 1;
}

def FA_AccumulateOp : FA_Op<"accumulate", [Pure,
    AllTypesMatch<["partial", "result"]>]> {
  let summary = "(internal) The second product, `partial + weights * values`";
  let arguments = (ins FA_F32Tile:$partial, FA_Tile:$weights, FA_Tile:$values);
  let results = (outs FA_F32Tile:$result);
  let assemblyFormat = [{
    $partial `,` $weights `,` $values attr-dict `:` type($partial) `,`
    type($weights) `,` type($values)
  }];
  let hasVerifier = 1;
}

def FA_NormalizeOp : FA_Op<"normalize", [Pure,
    AllTypesMatch<["partial", "output"]>]> {
  let summary = "(internal) Turns a partial result into O and LSE";
  let arguments = (ins FA_F32Tile:$partial, FA_RowStatsType:$stats);
  let results = (outs FA_F32Tile:$output, FA_F32Column:$lse);
  let assemblyFormat = [{
    $partial `,` $stats attr-dict `:` type($partial) `,`
    qualified(type($stats)) `->` type($lse)
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FAALGORITHMOPS_TD
