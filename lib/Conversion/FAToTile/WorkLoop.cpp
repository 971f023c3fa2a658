//===- WorkLoop.cpp - Each block's share of the query tiles ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
/// Deals `total` items out among the blocks, in hands of one item or of two.
class Dealer {
public:
  Dealer(IRBuilder &b, Int total, WorkOrder order)
      : total(total), block(query<gpu::BlockIdOp>(b)),
        blocks(query<gpu::GridDimOp>(b)), order(order) {}

  /// Returns how many items this block gets.
  Int getCount() const {
    if (order == WorkOrder::Linear)
      return (total - block + blocks - 1) / blocks;
    Int last = isRestPaired().select((getRest() - block * 2).max(0).min(2),
                                     (getRest() - block).max(0).min(1));
    return getFullRounds() * 2 + last;
  }

  /// Returns this block's item number `index`.
  Int getItem(Int index) const {
    if (order == WorkOrder::Linear)
      return index * blocks + block;
    Int paired = (index < getFullRounds() * 2) | isRestPaired();
    return index / 2 * 2 * blocks + paired.select(block * 2 + index % 2, block);
  }

private:
  template <typename Op>
  static Int query(IRBuilder &b) {
    return {b, arith::IndexCastUIOp::create(b, b.getI32Type(),
                                            Op::create(b, gpu::Dimension::x))};
  }

  Int getFullRounds() const { return total / (blocks * 2); }
  Int getRest() const { return total % (blocks * 2); }
  /// What is left for the last round goes singly if there are blocks enough.
  Int isRestPaired() const { return getRest() > blocks; }

  Int total, block, blocks;
  WorkOrder order;
};
} // namespace

void fa::lowerWorkLoop(WorkLoopOp op, WorkOrder order) {
  IRBuilder b(op.getLoc(), op);
  Int heads(b, op.getHeads()), tiles(b, op.getTiles());
  Dealer dealer(b, heads * tiles * op.getBatch(), order);
  buildFor(b, Int::constant(b, 0), dealer.getCount(), {},
           [&](Int index, ValueRange) {
             // The tiles of a head are neighbours, so its K and V are read from
             // memory once and then found in the cache.
             Int item = dealer.getItem(index);
             Int head = item / tiles, tile = item % tiles;
             // Last, first, last but one, second: under a triangular mask, any
             // two neighbours add up to about the same work.
             if (order == WorkOrder::Folded)
               tile = (tile % 2 == 0).select(tiles - 1 - tile / 2, tile / 2);
             SmallVector<Value> position = {head / heads, head % heads, tile};
             IRRewriter(b).mergeBlocks(op.getBody(), b.getInsertionBlock(),
                                       position);
             return SmallVector<Value>();
           });
  op.erase();
}
