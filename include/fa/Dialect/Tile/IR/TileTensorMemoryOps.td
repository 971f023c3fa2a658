//===- TileTensorMemoryOps.td - Tensor memory -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_TILE_IR_TILETENSORMEMORYOPS_TD
#define FA_DIALECT_TILE_IR_TILETENSORMEMORYOPS_TD

// Part of TileOps.td.

def Tile_ReserveOp : Tile_Op<"reserve"> {
  let summary = "Takes tensor memory for the block";
  let description = "All warps run it, and meet in it.";
  let results = (outs Tile_SlabType:$slab);
  let assemblyFormat = "attr-dict `:` qualified(type($slab))";
}

def Tile_FreeOp : Tile_Op<"free"> {
  let summary = "Gives the block's tensor memory back";
  let description = "The first role runs it, once nobody uses the memory.";
  let arguments = (ins Tile_SlabType:$slab);
  let assemblyFormat = "$slab attr-dict `:` qualified(type($slab))";
}

def Tile_ReadSlabOp : Tile_Op<"read_slab"> {
  let summary = "Reads each thread's run of columns from its row of a slab";
  let description = "Column 0 of the fragment is in the slab's cell `cell`.";
  let arguments = (ins Arg<Tile_SlabType, "", [MemRead]>:$slab,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$cell);
  let results = (outs Tile_Fragment:$result);
  let assemblyFormat = [{
    $slab attr-dict `:` qualified(type($slab)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WriteSlabOp : Tile_Op<"write_slab"> {
  let summary = "Writes each thread's run of columns to its row of a slab";
  let description = [{
    Narrow floats are packed. The write is done by the next `fa_tile.hand` or
    `fa_tile.sync`.
  }];
  let arguments = (ins Tile_Fragment:$fragment, Tile_SlabType:$slab,
    DefaultValuedOptionalAttr<Tile_Count, "0">:$cell);
  let assemblyFormat = [{
    $fragment `,` $slab attr-dict `:` type($fragment) `,` qualified(type($slab))
  }];
  let hasVerifier = 1;
}

def Tile_MultiplyOp : Tile_Op<"multiply"> {
  let summary = "Starts one group's share of a product into tensor memory";
  let description = [{
    The role has a warp for each group, which starts the rows of that group in
    an `fa_tile.mma` whose result is `product`. With `adds`, what the slab holds
    is the addend. A warp's products run in the order in which it starts them.
  }];
  let arguments = (ins AnyTypeOf<[Tile_BufferType, Tile_SlabType]>:$lhs,
    Tile_BufferType:$rhs, Tile_SlabType:$slab,
    TypeAttrOf<Tile_Fragment>:$product, UnitAttr:$transposed, UnitAttr:$adds,
    DefaultValuedOptionalAttr<Tile_Positive, "1">:$slices,
    DefaultValuedOptionalAttr<Tile_Positive, "1">:$bands,
    UnitAttr:$transposed_lhs);
  let assemblyFormat = [{
    $lhs `,` (`transposed` $transposed^)? $rhs (`adds` $adds^)? `into` $slab
    `as` $product attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Returns the number of terms of each of its sums.
    int64_t getDepth();
  }];
}

def Tile_HandoverOp : Tile_Op<"handover"> {
  let summary = "Makes a way for one role to pass slabs to another";
  let description = [{
    The slabs lie in `memory` from its cell `cell`, group after group. Several
    handovers may pass the same slabs, which so go round among the roles. That
    round must keep a slab from being handed over again before it is received.

    A group has `senders` consecutive warps of one role, and `receivers` of the
    other. A block barrier must come before the first use.
  }];
  let arguments = (ins Tile_SlabType:$memory, Tile_Count:$cell,
    Tile_Positive:$senders, Tile_Positive:$receivers);
  let results = (outs Tile_HandoverType:$handover);
  let assemblyFormat = [{
    $memory `[` $cell `]` `senders` $senders `receivers` $receivers attr-dict `:`
    qualified(type($memory)) `->` qualified(type($handover))
  }];
  let hasVerifier = 1;
}

// Slabs are handed over and received in ring order. With `in_turn`, the role's
// warps belong to no group, and each use of the op is for the next group.
class Tile_HandoverUserOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits> {
  let arguments = (ins Tile_HandoverType:$handover, UnitAttr:$in_turn);
  let assemblyFormat = [{
    $handover (`in_turn` $in_turn^)? attr-dict `:` qualified(type($handover))
  }];
  let hasVerifier = 1;
}

class Tile_HandoverSlabOp<string mnemonic>
    : Tile_HandoverUserOp<mnemonic, [TypesMatchWith<"the slab", "handover",
          "slab", "::llvm::cast<HandoverType>($_self).getSlab()">]> {
  let results = (outs Tile_SlabType:$slab);
}

def Tile_ClaimOp : Tile_HandoverSlabOp<"claim"> {
  let summary = "Returns the slab that the sender hands over next";
}

def Tile_HandOp : Tile_HandoverUserOp<"hand"> {
  let summary = "Says that this warp is done with the slab";
  let description = [{
    With `after_products`, that is said once its products so far are done.
  }];
  let arguments = (ins Tile_HandoverType:$handover, UnitAttr:$in_turn,
    UnitAttr:$after_products);
  let assemblyFormat = [{
    $handover (`in_turn` $in_turn^)? (`after_products` $after_products^)?
    attr-dict `:` qualified(type($handover))
  }];
}

def Tile_ReceiveOp : Tile_HandoverSlabOp<"receive"> {
  let summary = "Waits until all senders have handed the next slab over";
}

#endif // FA_DIALECT_TILE_IR_TILETENSORMEMORYOPS_TD
