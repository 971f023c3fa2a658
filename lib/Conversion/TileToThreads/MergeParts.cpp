//===- MergeParts.cpp - Several workers merge the parts of a row ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A row has a warp, or an equal share of its lanes. With `n` workers it has one
// `n`th of the columns, and its lanes form `n` teams that each take every `n`th
// part. So a lane has about two parts to load however many there are, and all
// loads are in flight together.

#include "Rows.h"

#include "../Common/Merge.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

/// Returns a power of two.
static int64_t countWarpRows(const Thread &thread, MergePartsOp op) {
  auto kernel = op->getParentOfType<gpu::GPUFuncOp>();
  uint64_t warps = kernel.getKnownBlockSize().value()[0] / thread.lanes;
  return static_cast<int64_t>(
      llvm::PowerOf2Ceil(llvm::divideCeil(op.getRows(), warps)));
}

namespace {
class PartMerger {
public:
  PartMerger(IRBuilder &b, const Thread &thread, MergePartsOp op)
      : b(b), thread(thread), op(op),
        merger(b,
               [&b](Value figure, Value like) -> Value {
                 return vector::BroadcastOp::create(b, like.getType(), figure);
               }),
        warpRows(countWarpRows(thread, op)), lanes(thread.lanes / warpRows),
        firstRow(Int(b, thread.warp) * warpRows),
        row(firstRow + Int(b, thread.lane) / lanes),
        lane(Int(b, thread.lane) % lanes), count(b, op.getCount()),
        teams(countWorkers()), teamLanes(lane.like(lanes) / teams) {}

  void build() {
    Int isWorker = (Int(b, op.getWorker()) < teams) & Value(count > 1);
    buildIf(b, isWorker & getRows(op.getOutput()).has(firstRow), [&] {
      Part merged = joinTeams(mergeOwnParts());
      buildIf(b, getRows(op.getOutput()).has(row), [&] { store(merged); });
    });
  }

private:
  /// Returns the largest power of two that is below `count`, and allowed.
  Int countWorkers() {
    Int most = (count - 1).max(1).min(
        std::min(lanes, static_cast<int64_t>(op.getWorkers())));
    return {b,
            arith::ShRUIOp::create(b, most.like(INT32_MIN),
                                   math::CountLeadingZerosOp::create(b, most))};
  }

  GlobalRows getRows(Value sequence) {
    return {b, thread, sequence, op.getRow(),
            static_cast<int64_t>(op.getRows())};
  }

  /// A lane has its columns in runs, between which lie those of its team.
  int64_t getDepth() { return getRows(op.getOutput()).getColumns(); }
  int64_t getRunLength() {
    return std::gcd(getDepth(), getDepth() > 2 * lanes ? 4 : 2);
  }
  int64_t countRuns() {
    return llvm::divideCeilSigned(getDepth(), getRunLength() * lanes);
  }
  Int getColumn(int64_t run) {
    Int first = Int(b, op.getWorker()) * countRuns() + run;
    return (first * teamLanes + (lane & (teamLanes - 1))) * getRunLength();
  }

  Int getAddress(Value sequence, Int part) {
    auto first = sequence.getDefiningOp<SequenceOp>();
    HostTensor tensor(first.getTensor());
    return getRows(sequence).getAddress(row) +
           tensor.buildOffset(b, tensor.getDims().row,
                              part * first.getLength());
  }

  /// Past the last part, that one is loaded again, with no weight.
  Part load(Int wanted) {
    Int part = wanted.min(count - 1),
        address = getAddress(op.getOutputs(), part);
    SmallVector<Value> words;
    for (int64_t run : llvm::seq(countRuns()))
      llvm::append_range(
          words, vector::ToElementsOp::create(
                     b, getRows(op.getOutputs())
                            .loadWords(address, getColumn(run), getRunLength()))
                     .getResults());
    auto loadFigure = [&](Value sequence) {
      return getRows(sequence).load(getAddress(sequence, part), part.like(0));
    };
    return {castVector(b, buildVector(b, words), b.getF32Type()),
            (wanted < count)
                .select(loadFigure(op.getMaxima()),
                        buildFloat(b, b.getF32Type(), kMinusInfinity)),
            loadFigure(op.getSums())};
  }

  Part mergeOwnParts() {
    Int team = lane / teamLanes;
    auto mergeFrom = [&](Int first, int64_t more, SmallVector<Part> parts) {
      for (int64_t offset : llvm::seq(more))
        parts.push_back(load(first + teams * offset + team));
      return merger.merge(parts).flatten();
    };
    // Only when the lanes limit the teams are there more than two.
    int64_t atOnce = std::max<int64_t>(1, 4 / countRuns());
    Int done = teams * 2, step = teams * atOnce;
    auto add = [&](Int trip, ValueRange sofar) {
      return mergeFrom(done + trip * step, atOnce, {Part::of(sofar)});
    };
    Int zero = count.like(0), trips = ((count - done).max(0) + step - 1) / step;
    return Part::of(
        buildFor(b, zero, trips, mergeFrom(zero, 2, {}), add).getResults());
  }

  Part joinTeams(const Part &own) {
    auto join = [&](Int round, ValueRange sofar) {
      Int distance(b, arith::ShLIOp::create(b, teamLanes, round));
      auto exchange = [&](Value value) -> Value {
        return readLane(b, thread, {b, value}, distance ^ thread.lane);
      };
      Part mine = Part::of(sofar);
      Part other = {mapElements(b, mine.output, exchange), exchange(mine.max),
                    exchange(mine.sum)};
      return merger.merge({mine, other}).flatten();
    };
    Int rounds =
        count.like(31) - Value(math::CountLeadingZerosOp::create(b, teams));
    return Part::of(
        buildFor(b, count.like(0), rounds, own.flatten(), join).getResults());
  }

  void store(const Part &part) {
    Normalized result = merger.normalize(part);
    Value output = convertFloat(
        b, result.output,
        op.getOutput().getDefiningOp<SequenceOp>().getElementType());
    buildIf(b, lane < teamLanes, [&] {
      GlobalRows rows = getRows(op.getOutput());
      int64_t length = getRunLength();
      for (int64_t run : llvm::seq(countRuns()))
        rows.store(
            rows.getAddress(row), getColumn(run),
            vector::ShuffleOp::create(
                b, output, output,
                llvm::to_vector(llvm::seq(run * length, (run + 1) * length))));
    });
    if (op.getLse().empty())
      return;
    buildIf(b, (lane | op.getWorker()) == 0, [&] {
      SmallVector<Value> figures = {result.lse};
      if (op.getLse().size() == 2)
        figures = merger.getStats(part);
      for (auto [sequence, figure] : llvm::zip(op.getLse(), figures)) {
        GlobalRows rows = getRows(sequence);
        rows.store(rows.getAddress(row), row.like(0), buildVector(b, figure));
      }
    });
  }

  IRBuilder &b;
  const Thread &thread;
  MergePartsOp op;
  Merger merger;
  /// The rows of a warp, and the lanes of a row.
  int64_t warpRows, lanes;
  Int firstRow, row, lane, count, teams, teamLanes;
};
} // namespace

static LogicalResult lowerMergeParts(IRBuilder &b, const Thread &thread,
                                     MergePartsOp op, Operands<MergePartsOp>) {
  if (countWarpRows(thread, op) > thread.lanes)
    return op.emitOpError("has more rows than the block has threads");
  PartMerger(b, thread, op).build();
  return success();
}

void fa::populateMergePartsPatterns(RewritePatternSet &patterns,
                                    const Thread &thread) {
  addLowering(patterns, thread, lowerMergeParts);
}
