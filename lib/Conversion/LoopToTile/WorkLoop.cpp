//===- WorkLoop.cpp - Each block's share of the query tiles ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "fa/Dialect/FA/IR/Parameters.h"

using namespace mlir;
using namespace mlir::fa;

template <typename Op>
static Int query(IRBuilder &b) {
  return {b, arith::IndexCastUIOp::create(b, b.getI32Type(),
                                          Op::create(b, gpu::Dimension::x))};
}

namespace {
/// Deals lines of tiles out among the blocks, on the assumption that a tile's
/// work grows evenly with its place in the line.
///
/// A hand is two tiles from opposite ends of a line, so all hands are about as
/// long. A last round of hands may leave many blocks idle for all that time.
/// Then the last two to four tiles of each block, the *tail*, are dealt singly:
/// the longest first, and to and fro across the blocks.
class Folder {
public:
  Folder(IRBuilder &b, Int total, Int tiles, Int block, Int blocks,
         bool mayHaveTail)
      : b(b), total(total), tiles(tiles), block(block), blocks(blocks),
        mayHaveTail(mayHaveTail), hasTail(total), paired(total) {
    // A tail has many heads at once, and so finds less of them in the cache.
    constexpr int64_t kItemsForEachIdle = 25;
    Int round = blocks * 2, rounds = (total + round - 1) / round;
    hasTail = mayHaveTail ? rounds * round - total > total / kItemsForEachIdle
                          : Int::constant(b, 0, 1);
    paired = hasTail.select((rounds - 2).max(0), rounds) * 2;
  }

  /// Returns how many items this block gets.
  Int getCount() const {
    Int rounds = total / blocks;
    Int hasMore = getSeat(rounds) < total - rounds * blocks;
    Int lacking =
        (paired * blocks - total - (blocks - 1 - block) * 2).max(0).min(2);
    return hasTail.select(hasMore.select(rounds + 1, rounds), paired - lacking);
  }

  /// Returns the line and the tile of the block's item number `index`.
  SmallVector<Value> getItem(Int index) const {
    if (!mayHaveTail)
      return getFromHand(index);
    return buildIf(b, index >= paired, getFromHand(index),
                   [&] {
                     return getFromTail((index - paired) * blocks +
                                        getSeat(index));
                   })
        .getResults();
  }

private:
  /// Returns when this block's turn comes in a round of the tail.
  Int getSeat(Int round) const {
    // A select would hold `blocks - 1 - block` in a register throughout.
    Int odd = round % 2;
    return odd * blocks + (block ^ (round.like(0) - odd));
  }

  /// A line goes last, first, last but one, second. Where that leaves a middle
  /// tile over, every other line goes backwards, so that two such tiles meet.
  Int goesBackwards(Int line) const { return (line & tiles & 1) == 1; }

  SmallVector<Value> getFromHand(Int index) const {
    Int item = (index / 2 * blocks + block) * 2 + index % 2;
    Int line = item / tiles, place = item - line * tiles;
    place = goesBackwards(line).select(tiles - 1 - place, place);
    return {line, (place % 2 == 0).select(tiles - 1 - place / 2, place / 2)};
  }

  /// The tail has whole lines, and before them one of which the hands left the
  /// middle or both ends. So from the last tile to the first there are three
  /// stretches, in which that line takes part or does not.
  SmallVector<Value> getFromTail(Int rank) const {
    Int dealt = paired * blocks, cut = dealt / tiles;
    Int taken = dealt - cut * tiles, left = tiles - taken;
    Int whole = total / tiles - cut - 1, hasEnds = goesBackwards(cut);
    Int outer = hasEnds.select(left, taken) / 2, inner = tiles - outer * 2;
    Int outerLines = hasEnds.select(whole + 1, whole);
    Int innerLines = hasEnds.select(whole, whole + 1);

    Int second = outer * outerLines, third = second + inner * innerLines;
    auto pick = [&](Int inFirst, Int inSecond, Int inThird) {
      return (rank < second)
          .select(inFirst, (rank < third).select(inSecond, inThird));
    };
    Int zero = rank.like(0), lines = pick(outerLines, innerLines, outerLines);
    Int place = rank - pick(zero, second, third);
    Int fromEnd = pick(zero, outer, outer + inner) + place / lines;
    return {cut + whole - place % lines, tiles - 1 - fromEnd};
  }

  IRBuilder &b;
  Int total, tiles, block, blocks;
  bool mayHaveTail;
  Int hasTail;
  /// The most items that a block gets in hands.
  Int paired;
};
} // namespace

/// Returns whether a group holds a resident tile beside the deepest sums, and
/// so has no registers for a tail's bookkeeping.
static bool isCramped(WorkLoopOp op, ScheduleAttr schedule) {
  return schedule.getQueryInRegisters() && op->walk([](DelegateOp) {
                                               return WalkResult::interrupt();
                                             }).wasInterrupted();
}

scf::ForOp fa::lowerWorkLoop(WorkLoopOp op, ScheduleAttr schedule) {
  IRBuilder b(op.getLoc(), op);
  Int total = Int::constant(b, 1);
  for (Value bound : op.getBounds())
    total = total * bound;
  Int block = query<gpu::BlockIdOp>(b), blocks = total;
  // Fewer blocks than items would not do, so such a grid may come in parts.
  if (schedule.takesOneItem())
    block = block + buildFormula(b, Formula::named("first_block"));
  else
    blocks = query<gpu::GridDimOp>(b);
  std::optional<Folder> folder;
  if (schedule.getOrder() == WorkOrder::Folded && op.getBounds().size() > 1)
    folder.emplace(b, total, Int(b, op.getBounds().back()), block, blocks,
                   !isCramped(op, schedule));

  Int count =
      folder ? folder->getCount() : (total - block + blocks - 1) / blocks;
  scf::ForOp loop =
      buildFor(b, total.like(0), count, {}, [&](Int index, ValueRange) {
        Int item = index * blocks + block;
        ValueRange bounds = op.getBounds();
        SmallVector<Value> position;
        if (folder) {
          SmallVector<Value> folded = folder->getItem(index);
          item = Int(b, folded.front());
          position.push_back(folded.back());
          bounds = bounds.drop_back();
        }
        for (Value bound : llvm::reverse(bounds.drop_front())) {
          position.insert(position.begin(), item % bound);
          item = item / bound;
        }
        position.insert(position.begin(), item);
        IRRewriter(b).mergeBlocks(op.getBody(), b.getInsertionBlock(),
                                  position);
        return SmallVector<Value>();
      });
  op.erase();
  return loop;
}
