//===- TileOps.td - Ops of the fa_tile dialect ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_TILE_IR_TILEOPS_TD
#define FA_DIALECT_TILE_IR_TILEOPS_TD

include "fa/Dialect/Tile/IR/TileDialect.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

def Tile_Axis : ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<1>]>;
def Tile_Count : ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<65536>]>;

def Tile_Positive : ConfinedAttr<Tile_Count, [IntPositive]>;

// With `strips` above 1, an op's fragment is number `strip` of as many that
// each hold a part of every thread's run of columns.
defvar Tile_Strip = (ins DefaultValuedOptionalAttr<Tile_Count, "0">:$strip,
  DefaultValuedOptionalAttr<Tile_Positive, "1">:$strips);

// Consecutive rows of a sequence.
def Tile_Sequence
    : Type<CPred<"::llvm::isa<::mlir::fa::SequenceType>($_self)">, "sequence">,
      BuildableType<"$_builder.getType<::mlir::fa::SequenceType>()">;
defvar Tile_Rows = (ins Tile_Sequence:$sequence, I32:$row);
defvar Tile_RowsFormat = " $sequence `[` $row `]` ";

class Tile_RowsOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits> {
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Fragments
//===----------------------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Each element's coordinate along an axis";
  let arguments = (ins Tile_Axis:$axis);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_ReduceOp : Tile_Op<"reduce", [Pure, InferTypeOpAdaptor]> {
  let summary = "Reduces a fragment along an axis";
  let description = [{
    With `in_thread`, each thread reduces only its own registers, and the axis
    keeps an element for each lane that it is spread over.
  }];
  let arguments = (ins Tile_CombinerAttr:$combiner, Tile_Fragment:$source,
    Tile_Axis:$axis, UnitAttr:$in_thread);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $combiner $source `along` $axis (`in_thread` $in_thread^)? attr-dict `:`
    type($source)
  }];
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure,
    AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Repeats a reduced fragment along an axis, moving no data";
  let arguments = (ins Tile_Fragment:$source, Tile_Axis:$axis);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $source `along` $axis attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_Exp2Op : Tile_Op<"exp2", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "`exp2`, by a cubic in `polynomial` percent of the registers";
  let arguments = (ins Tile_Fragment:$source, Tile_Count:$polynomial);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $source `polynomial` $polynomial attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

def Tile_NarrowOp : Tile_Op<"narrow", [Pure]> {
  let summary = "Rounds to FP8, and reorders each thread's registers";
  let arguments = (ins Tile_Fragment:$source);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_SaturatedOp : Tile_Op<"saturated", [NoMemoryEffect]> {
  let summary = "Whether this warp holds the largest FP8, or NaN";
  let description = "No element is negative.";
  let arguments = (ins Tile_Fragment:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_CastOp : Tile_Op<"cast", [Pure,
    AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Gives the threads' registers other places in another tile";
  let arguments = (ins Tile_Fragment:$source);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_AnyOp : Tile_Op<"any", [NoMemoryEffect]> {
  let hasCanonicalizeMethod = 1;
  let summary = "Whether any element that this warp holds is true";
  let arguments = (ins Tile_Fragment:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

class Tile_ProductOp<string mnemonic, Type operand, Type result,
                     list<Trait> traits = [], dag attributes = (ins)>
    : Tile_Op<mnemonic, traits> {
  let arguments = !con((ins AnyTypeOf<[Tile_Fragment, operand]>:$lhs,
    operand:$rhs, Optional<Tile_Fragment>:$addend, UnitAttr:$transposed),
    attributes);
  let results = (outs result:$result);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs (`plus` $addend^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_ProductOp<"mma", Tile_BufferType, Tile_PendingType, [],
    (ins DefaultValuedOptionalAttr<Tile_Positive, "1">:$bands,
         DefaultValuedOptionalAttr<Tile_Positive, "1">:$slots,
         UnitAttr:$transposed_lhs)> {
  let summary = "Starts `lhs * rhs + addend` on the matrix unit";
  let description = [{
    An FP8 `rhs` is widened to the type of `lhs`, on targets that can.
    The operands are in use until the result is awaited. If `rhs` has `n` times
    the rows that the product needs, slice `i` of them goes with the result's
    `i`-th `n`-th of the rows, all of which share a `lhs` that is in a buffer.
    With `bands` the result's rows are shared out likewise, and if `lhs` is a
    fragment, each share takes the next band of the product's columns. With
    `transposed_lhs`, the product may take whole panels of both operands.

    If its place is in another role than the first, the pipelining pass makes it
    an `fa_tile.multiply`, with `slots` slabs for each group's result.
  }];
  let extraClassDeclaration = "int64_t getSlices();";
}

def Tile_AwaitOp : Tile_Op<"await", [TypesMatchWith<"the pending fragment",
    "pending", "result", "::llvm::cast<PendingType>($_self).getFragment()">]> {
  let summary = "Waits for a product";
  let description = [{
    Products finish in order. `younger` of them were started after this one,
    and need not have finished.
  }];
  let arguments = (ins Tile_PendingType:$pending,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$younger);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = "$pending attr-dict `:` qualified(type($pending))";
}

def Tile_RescaleOp : Tile_Op<"rescale", [Pure,
    AllTypesMatch<["partial", "result"]>]> {
  let summary = "Multiplies each row of an addend in tensor memory by a factor";
  let description = "Exists until the pipelining pass, which does it in place.";
  let arguments = (ins Tile_Fragment:$partial, Tile_Fragment:$factor);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $partial `,` $factor attr-dict `:` type($partial) `,` type($factor)
  }];
  let hasVerifier = 1;
}

def Tile_UnstackOp : Tile_Op<"unstack", [Pure]> {
  let summary = "Shares the columns of one group's rows out among all groups";
  let description = [{
    `source` is a sum in tensor memory. Exists until the pipelining pass, which
    reads the group's slab.
  }];
  let arguments = (ins Tile_Fragment:$source, Tile_Count:$group);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $source `group` $group attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_ViewOp : Tile_RowsOp<"view", [Pure]> {
  let summary = "Names rows of a tensor, for `fa_tile.dot`";
  let arguments = Tile_Rows;
  let results = (outs Tile_ViewType:$view);
  let assemblyFormat = Tile_RowsFormat # "attr-dict `:` qualified(type($view))";
}

def Tile_DotOp : Tile_ProductOp<"dot", Tile_ViewType, Tile_Fragment,
    [NoMemoryEffect]> {
  let summary = "Computes `lhs * rhs + addend` in f32, with no matrix unit";
  let description = [{
    Either `lhs` is a view and `rhs` is transposed, or `lhs` is a fragment with
    a row in each warp and a column in each lane.
  }];
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

def Tile_FetchOp : Tile_RowsOp<"fetch"> {
  let summary = "Brings rows of a tensor into a buffer";
  let description = [{
    Exists until the pipelining pass, which makes it a channel of `slots`.
  }];
  let arguments = !con(Tile_Rows,
    (ins Tile_Positive:$slots));
  let results = (outs Tile_BufferType:$buffer);
  let assemblyFormat = Tile_RowsFormat # [{
    `slots` $slots attr-dict `:` qualified(type($buffer))
  }];
}

def Tile_ConvertOp : Tile_Op<"convert"> {
  let summary = "Widens or transposes a buffer of FP8 into another";
  let description = [{
    A result of FP8 is transposed, and its columns are in the order in which the
    matrix unit reads a fragment's. Exists until the pipelining pass, which
    makes it a channel of `slots`.
  }];
  let arguments = (ins Tile_BufferType:$source,
    Tile_Positive:$slots);
  let results = (outs Tile_BufferType:$buffer);
  let assemblyFormat = [{
    $source `slots` $slots attr-dict `:` qualified(type($source)) `->`
    qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_ShareOp : Tile_Op<"share"> {
  let summary = "Passes a fragment to other warps, in a buffer";
  let description = [{
    A buffer of `f32` has the order of a relay's sums, whatever its swizzle.
    Exists until the pipelining pass, which makes it a channel of `slots`.
  }];
  let arguments = (ins Tile_Fragment:$source, Tile_Positive:$slots);
  let results = (outs Tile_BufferType:$buffer);
  let assemblyFormat = [{
    $source `slots` $slots attr-dict `:` type($source) `->`
    qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_SendOp : Tile_Op<"send"> {
  let summary = "The addition of `fa.add_product`";
  let description = [{
    The copy engine adds a buffer, and the op returns once that is done. The
    threads add a fragment, which is done by their next `fa.tell_peers`.
  }];
  let arguments = (ins AnyTypeOf<[Tile_BufferType, Tile_Fragment]>:$part,
    3DTensorOf<[F32]>:$sums, I32:$index, I1:$is_first);
  let assemblyFormat = [{
    $part `to` $sums `[` $index `]` `first` $is_first attr-dict `:`
    type($part) `,` type($sums)
  }];
  let hasVerifier = 1;
}

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "A buffer that lasts as long as the block";
  let description = [{
    An `overlay` takes the memory of the channels, and is for use while all warps
    are done with them and no copy is in flight.
  }];
  let arguments = (ins UnitAttr:$overlay);
  let results = (outs Tile_BufferType:$buffer);
  let assemblyFormat = [{
    (`overlay` $overlay^)? attr-dict `:` qualified(type($buffer))
  }];
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "Reads a buffer into registers, from `row` and `column` on";
  let description = "If `transposed`, the fragment's rows are its columns.";
  let arguments = (ins Tile_BufferType:$buffer,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$row,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$column, UnitAttr:$transposed);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $buffer attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WriteOp : Tile_Op<"write"> {
  let summary = "Writes a fragment to a buffer, from its column `column` on";
  let arguments = !con((ins Tile_Fragment:$fragment, Tile_BufferType:$buffer,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$column), Tile_Strip);
  let assemblyFormat = [{
    $fragment `,` $buffer attr-dict `:` type($fragment) `,`
    qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

def Tile_SyncOp : Tile_Op<"sync"> {
  let summary = "A barrier among `warps` warps";
  let description = [{
    They are the same ones throughout a kernel, but for one more set that is
    smaller than a group.
  }];
  let arguments = (ins Tile_Positive:$warps);
  let assemblyFormat = "`warps` $warps attr-dict";
}

def Tile_LoadOp : Tile_RowsOp<"load", [NoMemoryEffect]> {
  let summary = "Reads rows of a sequence straight into registers";
  let arguments = Tile_Rows;
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = Tile_RowsFormat # "attr-dict `:` type($result)";
}

def Tile_GatherOp : Tile_Op<"gather", [Pure]> {
  let summary = "`fa.read` for each element of a fragment";
  let arguments = (ins AnyRankedTensor:$tensor,
    Variadic<Tile_Fragment>:$indices, UnitAttr:$broadcast);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    (`broadcast` $broadcast^)? $tensor `[` $indices `]` attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_ScatterAddOp : Tile_Op<"scatter_add"> {
  let summary = "`fa.scatter_add`, with the column of each of a fragment's terms";
  let arguments = (ins Tile_Fragment:$terms, Tile_Fragment:$columns,
    2DTensorOf<[F32]>:$sums, I32:$copy, I1:$distinct);
  let assemblyFormat = [{
    $terms `into` $sums `[` $copy `,` $columns `]` `distinct` $distinct
    attr-dict `:` type($terms) `,` type($sums) `,` type($columns)
  }];
  let hasVerifier = 1;
}

def Tile_ReduceScatterOp : Tile_RowsOp<"reduce_scatter",
    [AllTypesMatch<["max", "sum"]>]> {
  let summary = "Merges a cluster's partial results, and stores a band";
  let description = [{
    The cluster has `count` blocks, at least 2, and this is number `partition`.
    Every warp of the cluster must run this op, or exit. It stages the part in
    the memory of the channels, which the block must be done with for good.
  }];
  let arguments = !con((ins Tile_Fragment:$part, Tile_Fragment:$max,
    Tile_Fragment:$sum, I32:$partition, I32:$count), Tile_Rows,
    (ins Variadic<Tile_Sequence>:$lse), Tile_Strip);
  let assemblyFormat = [{
    $part `,` $max `,` $sum `partition` $partition `of` $count `into`
    $sequence `[` $row `]` (`lse` $lse^)? attr-dict `:` type($part) `,`
    type($max)
  }];
  let extraClassDeclaration = [{
    /// Returns the shared memory that the part, its maxima and its sums take.
    int64_t getStagingBytes() {
      return 4 * (getPart().getType().getNumElements() +
                  2 * getMax().getType().getNumElements());
    }
  }];
}

def Tile_StoreOp : Tile_RowsOp<"store"> {
  let summary = "Stores a fragment in a tensor, as far as the tensor reaches";
  let description = [{
    With a `staging` buffer, each warp passes its own rows through that, as many
    columns at a time as it has, and the copy engine stores them. The copies
    may still be running afterwards.
  }];
  let arguments = !con((ins Tile_Fragment:$fragment), Tile_Rows,
    (ins Optional<Tile_BufferType>:$staging), Tile_Strip);
  let assemblyFormat = !strconcat("$fragment `,`", Tile_RowsFormat, [{
    (`through` $staging^ `:` qualified(type($staging)))? attr-dict `from`
    type($fragment)
  }]);
}

def Tile_AwaitStoresOp : Tile_Op<"await_stores"> {
  let summary = "Waits until this warp's staged stores have left their buffer";
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// Roles and channels
//===----------------------------------------------------------------------===//

def Tile_RolesOp : Tile_Op<"roles", [NoTerminator, NoRegionArguments]> {
  let summary = "Gives consecutive warps of the block their own code";
  let description = [{
    Role `i` has `warps[i]` warps, with `registers[i]` registers a thread (0
    leaves the number as it is). The last roles may share a warp group, and then
    have the same number. Until the pipelining pass, all roles share one region.
  }];
  let arguments = (ins DenseI64ArrayAttr:$warps, DenseI64ArrayAttr:$registers);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    `warps` $warps `registers` $registers attr-dict-with-keyword $bodies
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getFirstWarp(size_t role) {
      return llvm::sum_of(getWarps().take_front(role));
    }
  }];
}

def Tile_ChannelOp : Tile_Op<"channel"> {
  let summary = "Makes a channel";
  let description = [{
    It is filled by the role that starts at warp `writer`, and read by `readers`
    warps. The copy engine fills it, unless `gatherers` warps copy row by row or
    `converters` warps write it. Slots are acquired, waited for and released in
    ring order. A block barrier must come before the first use.
  }];
  let arguments = (ins Tile_Count:$writer, Tile_Count:$readers,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$gatherers,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$converters);
  let results = (outs Tile_ChannelType:$channel);
  let assemblyFormat = [{
    `writer` $writer `readers` $readers attr-dict `:` qualified(type($channel))
  }];
}

class Tile_ChannelUserOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits> {
  let arguments = (ins Tile_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict `:` qualified(type($channel))";
  let hasVerifier = 1;
}

def Tile_AcquireOp : Tile_ChannelUserOp<"acquire"> {
  let summary = "Waits until the writer's next slot is empty";
}

def Tile_CommitOp : Tile_RowsOp<"commit"> {
  let summary = "Starts a copy into the acquired slot, which is then full";
  let arguments = !con(Tile_Rows, (ins Tile_ChannelType:$channel));
  let assemblyFormat = Tile_RowsFormat # [{
    `to` $channel attr-dict `:` qualified(type($channel))
  }];
}

def Tile_FillOp : Tile_Op<"fill"> {
  let summary = "Converts a buffer into the acquired slot, which is then full";
  let arguments = (ins Tile_BufferType:$source, Tile_ChannelType:$channel);
  let assemblyFormat = [{
    $source `to` $channel attr-dict `:` qualified(type($source)) `,`
    qualified(type($channel))
  }];
  let hasVerifier = 1;
}

def Tile_PutOp : Tile_Op<"put"> {
  let summary = "Writes a fragment to the acquired slot, which is then full";
  let arguments = (ins Tile_Fragment:$source, Tile_ChannelType:$channel);
  let assemblyFormat = [{
    $source `to` $channel attr-dict `:` type($source) `,`
    qualified(type($channel))
  }];
  let hasVerifier = 1;
}

def Tile_WaitOp : Tile_ChannelUserOp<"wait", [TypesMatchWith<"the slot",
    "channel", "buffer", "::llvm::cast<ChannelType>($_self).getBuffer()">]> {
  let summary = "Waits until the readers' next slot is full, and returns it";
  let results = (outs Tile_BufferType:$buffer);
}

def Tile_ReleaseOp : Tile_ChannelUserOp<"release"> {
  let summary = "Says that this warp is done with its oldest slot";
  let description = [{
    With `after_products`, that is said once its products so far are done.
  }];
  let arguments = (ins Tile_ChannelType:$channel, UnitAttr:$after_products);
  let assemblyFormat = [{
    $channel (`after_products` $after_products^)? attr-dict `:`
    qualified(type($channel))
  }];
}

def Tile_TurnOp : Tile_Op<"turn"> {
  let summary = "Lets groups of warps use the matrix unit in turn";
  let description = [{
    The role's `groups` groups of `warps` warps form a ring. `open` gives the
    turn to the first, `take` waits for it, `pass` hands it on, and `close` ends
    the ring.
  }];
  let arguments = (ins Tile_TurnActionAttr:$action,
    ConfinedAttr<Tile_Count, [IntMinValue<2>]>:$groups,
    Tile_Positive:$warps);
  let assemblyFormat = "$action `groups` $groups `warps` $warps attr-dict";
}

include "fa/Dialect/Tile/IR/TileOpaqueOps.td"
include "fa/Dialect/Tile/IR/TileTensorMemoryOps.td"

#endif // FA_DIALECT_TILE_IR_TILEOPS_TD
