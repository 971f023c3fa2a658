//===- FARelayOps.td - Level 2: sums that blocks add to in order ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The items of a relay, its peers, add to the same sums, each after those
// before it. All pass the sums in one order, and may leave any out. The ops
// keep their state in a tensor of counters, which start at 0.

#ifndef FA_DIALECT_FA_IR_FARELAYOPS_TD
#define FA_DIALECT_FA_IR_FARELAYOPS_TD

include "fa/Dialect/FA/IR/FAKernelOps.td"

def FA_Counters : 1DTensorOf<[I32]>,
    BuildableType<"::mlir::RankedTensorType::get("
                  "{::mlir::ShapedType::kDynamic}, $_builder.getI32Type())">;
// Tiles, row by row where the matrix unit transposes parts, and else in an order
// that only these ops know.
def FA_Sums : 3DTensorOf<[F32]>;

def FA_WorkQueueOp : FA_Op<"work_queue", [NoTerminator, SingleBlock]> {
  let summary = "(internal) Gives each item to the first block that is free";
  let description = [{
    Runs its body once, in some block, for each number below `count`. They are
    drawn in order from the counter at `index`. So an item may wait for any
    before it, however few blocks run at once.
  }];
  let arguments = (ins I32:$count, FA_Counters:$counters, I32:$index);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count `from` $counters `[` $index `]` $region attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The shared memory that it takes: two barriers, and an item.
    static constexpr int64_t kSharedBytes = 24;
  }];
}

def FA_AwaitPeersOp : FA_Op<"await_peers",
    [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "(internal) Waits until the peers before are past a sum";
  let description = [{
    The peers have the counters from `first` up to `peer`, and the sum is at
    `position`, which is positive and rises along the way. If the sum has a
    counter of its own, `visits`, the op then counts a visit there, and tells
    whether that `is_first`. Without one, none is.

    An item's first wait has a `known` of 0. Each later one takes the `next_peer`
    and the `next_known` of the one before. No result is for any other use than
    that, and `fa.add_product`.
  }];
  let arguments = (ins FA_Counters:$counters, I32:$first, I32:$peer, I32:$known,
    I32:$position, Optional<I32>:$visits);
  let results = (outs I32:$next_peer, I32:$next_known, I1:$is_first);
  let assemblyFormat = [{
    $counters `[` $first `to` $peer `]` `known` $known `until` $position
    (`visits` $visits^)? attr-dict
  }];
  let hasVerifier = 1;
}

def FA_AddProductOp : FA_Op<"add_product",
    [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "(internal) Adds `transpose(weights) * values` to a sum";
  let description = [{
    The values are a resident tile. If the product `is_first`, it takes the place
    of what the sum held. Columns past those of the values get anything.
  }];
  let arguments = (ins FA_Tile:$weights, FA_Tile:$values, FA_Sums:$sums,
    I32:$index, I1:$is_first);
  let assemblyFormat = [{
    $weights `,` $values `to` $sums `[` $index `]` `first` $is_first attr-dict
    `:` type($weights) `,` type($values) `,` type($sums)
  }];
  let hasVerifier = 1;
}

def FA_TellPeersOp : FA_Op<"tell_peers", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "(internal) Lets the peers behind come up to a position";
  let description = [{
    The item's own counter is at `index`. It must have waited for `position`,
    unless that is 0, and at last say that it `is_done`.
  }];
  let arguments = (ins FA_Counters:$counters, I32:$index, I32:$position,
    I1:$is_done);
  let assemblyFormat = [{
    $counters `[` $index `]` `at` $position `done` $is_done attr-dict
  }];
  let hasVerifier = 1;
}

def FA_LoadSumOp : FA_Op<"load_sum", [NoMemoryEffect]> {
  let summary = "(internal) Reads a sum that an earlier kernel's relay made";
  let arguments = (ins FA_Sums:$sums, I32:$index);
  let results = (outs FA_F32Tile:$tile);
  let assemblyFormat = [{
    $sums `[` $index `]` attr-dict `:` type($sums) `->` type($tile)
  }];
  let hasVerifier = 1;
}

#endif // FA_DIALECT_FA_IR_FARELAYOPS_TD
