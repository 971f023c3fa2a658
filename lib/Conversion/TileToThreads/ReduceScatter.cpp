//===- ReduceScatter.cpp - Merging the parts of a cluster -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The depth is cut into pieces, the columns that a warp covers with one run of
// each lane, and a partition's band is `ceil(pieces / count)` of them. A thread
// exchanges registers only with the same thread of its peers. So a piece is
// staged thread by thread, which is free of bank conflicts, and the weights of
// a row are worked out by the threads that hold it, with no shuffle.

#include "Rows.h"

#include "../Common/Merge.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

constexpr int64_t kF32Bytes = 4;

namespace {
class ReduceScatter {
public:
  ReduceScatter(IRBuilder &b, const Thread &thread, ReduceScatterOp op,
                Operands<ReduceScatterOp> operands)
      : b(b), thread(thread), emitter(thread.emitter), op(op),
        strip(op, op.getPart().getType()), layout(strip.layout),
        rowLayout(layout.reduce(kColumnAxis)), ownMax(only(operands.getMax())),
        ownSum(only(operands.getSum())), partition(b, op.getPartition()),
        count(b, op.getCount()),
        firstRow(thread.getOrigin(b, layout)[kRowAxis]),
        rows(b, thread, op.getSequence(), op.getRow(),
             layout.getShape()[kRowAxis]) {
    cutIntoPieces(only(operands.getPart()));
  }

  void build() {
    Int band = (count + (std::ssize(pieces) - 1)) / count;
    Int begin = partition * band, end = (begin + band).min(std::ssize(pieces));
    Int hasRows = rows.has(firstRow);
    buildIf(b, hasRows, [&] { stage(begin, end); });
    thread.engine->syncCluster(b);
    buildIf(b, hasRows, [&] {
      buildFor(b, begin, end, {}, [&](Int piece, ValueRange) {
        mergePiece(piece);
        return SmallVector<Value>();
      });
    });
    // No block may leave while a peer can still read its memory.
    thread.engine->syncCluster(b);
  }

private:
  void cutIntoPieces(Value elements) {
    pieceLayout = {rowLayout.registers, layout.lanes, layout.warps};
    if (int64_t width = Runs(layout, b.getF32Type()).width; width > 1)
      pieceLayout.registers.insert(pieceLayout.registers.begin(),
                                   {width, {0, 1}});
    // Lanes whose columns lie between the registers' belong to the piece.
    pieceColumns = 1;
    while (pieceColumns < layout.getShape()[kColumnAxis] &&
           (pieceLayout.registers.find({0, pieceColumns}) ||
            !layout.registers.find({0, pieceColumns})))
      ++pieceColumns;
    for (int64_t column = 0; layout.registers.find({0, column});
         column += pieceColumns) {
      SmallVector<int64_t> registers;
      for (int64_t index : llvm::seq(pieceLayout.registers.getCount())) {
        Point point = pieceLayout.registers.locate(index);
        point[kColumnAxis] += column;
        registers.push_back(layout.registers.find(point).value_or(0));
      }
      pieces.push_back(
          vector::ShuffleOp::create(b, elements, elements, registers));
    }
  }

  Int getStaging() {
    return Int(b, thread.sharedBase) + thread.bufferOffsets.at(op);
  }

  Int getPieceAddress(Int piece) {
    Int index = (piece * layout.warps.getCount() + thread.warp) * thread.lanes +
                thread.lane;
    return index * (pieceLayout.registers.getCount() * kF32Bytes) +
           getStaging();
  }

  /// Each row's maximum and sum follow the pieces, as a pair.
  Int getStatsAddress(int64_t index) {
    Int row = firstRow + rowLayout.registers.locate(index)[kRowAxis];
    return (row * 2 + op.getPart().getType().getNumElements()) * kF32Bytes +
           getStaging();
  }

  void stage(Int begin, Int end) {
    for (auto [index, registers] : llvm::enumerate(pieces)) {
      Int piece = begin.like(static_cast<int64_t>(index));
      buildIf(b, (piece < begin) | (piece >= end), [&] {
        emitter.store(b, Space::Shared, getPieceAddress(piece), registers);
      });
    }
    buildIf(b, thread.isFirstHolder(b, rowLayout), [&] {
      int64_t held = rowLayout.registers.getCount();
      for (int64_t index : llvm::seq(held))
        emitter.store(b, Space::Shared, getStatsAddress(index),
                      vector::ShuffleOp::create(b, ownMax, ownSum,
                                                ArrayRef{index, held + index}));
    });
  }

  Merger getMerger() {
    return {b, [this](Value rows, Value) -> Value {
              return vector::ShuffleOp::create(
                  b, rows, rows, getLines(pieceLayout, rowLayout, kColumnAxis));
            }};
  }

  /// Returns the maxima and the sums that `peer` has of this thread's rows.
  std::pair<Value, Value> loadStats(Int peer) {
    SmallVector<Value> maxima, sums;
    for (int64_t index : llvm::seq(rowLayout.registers.getCount())) {
      Value pair = thread.engine->loadFromPeer(
          b, peer, getStatsAddress(index), VectorType::get(2, b.getF32Type()));
      maxima.push_back(vector::ExtractOp::create(b, pair, 0));
      sums.push_back(vector::ExtractOp::create(b, pair, 1));
    }
    return {buildVector(b, maxima), buildVector(b, sums)};
  }

  /// Adds a few peers to the merge so far. Their loads all wait together.
  Part addPeers(Int piece, Int trip, Part sofar) {
    SmallVector<Part> parts = {sofar};
    Value never = buildFloat(b, ownMax.getType(), kMinusInfinity);
    for (int64_t offset : llvm::seq(kPeersAtOnce)) {
      Int distance = trip * kPeersAtOnce + (offset + 1);
      Int peer = partition + distance.min(count - 1);
      peer = (peer < count).select(peer, peer - count);
      Value output = thread.engine->loadFromPeer(
          b, peer, getPieceAddress(piece), sofar.output.getType());
      auto [max, sum] = loadStats(peer);
      parts.push_back({output, (distance < count).select(max, never), sum});
    }
    return getMerger().merge(parts);
  }

  void mergePiece(Int piece) {
    Value own = pieces.front();
    for (int64_t index : llvm::seq<int64_t>(1, std::ssize(pieces)))
      own = (piece == index).select(pieces[index], own);
    Int trips = (count + (kPeersAtOnce - 2)) / kPeersAtOnce;
    auto add = [&](Int trip, ValueRange sofar) {
      return addPeers(piece, trip, Part::of(sofar)).flatten();
    };
    Part merged =
        Part::of(buildFor(b, piece.like(0), trips, {own, ownMax, ownSum}, add)
                     .getResults());
    Normalized result = getMerger().normalize(merged);
    Value output = convertFloat(
        b, result.output,
        op.getSequence().getDefiningOp<SequenceOp>().getElementType());
    storeFromRegisters(b, thread, rows, pieceLayout, output,
                       piece * pieceColumns + strip.firstColumn);

    if (op.getLse().empty() || op.getStrip() != 0)
      return;
    buildIf(b, piece == 0, [&] {
      SmallVector<Value> columns = {result.lse};
      if (op.getLse().size() == 2)
        columns = getMerger().getStats(merged);
      for (auto [sequence, column] : llvm::zip(op.getLse(), columns)) {
        GlobalRows lseRows(b, thread, sequence, op.getRow(),
                           layout.getShape()[kRowAxis]);
        storeFromRegisters(b, thread, lseRows, rowLayout, column,
                           piece.like(0));
      }
    });
  }

  static constexpr int64_t kPeersAtOnce = 4;

  IRBuilder &b;
  const Thread &thread;
  const Emitter &emitter;
  ReduceScatterOp op;
  Strip strip;
  Layout layout, rowLayout, pieceLayout;
  int64_t pieceColumns = 0;
  Value ownMax, ownSum;
  Int partition, count, firstRow;
  GlobalRows rows;
  SmallVector<Value> pieces;
};
} // namespace

static void lowerReduceScatter(IRBuilder &b, const Thread &thread,
                               ReduceScatterOp op,
                               Operands<ReduceScatterOp> operands) {
  ReduceScatter(b, thread, op, operands).build();
}

void fa::populateReduceScatterPatterns(RewritePatternSet &patterns,
                                       const Thread &thread) {
  addLowering(patterns, thread, lowerReduceScatter);
}
