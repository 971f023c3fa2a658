//===- CopyKernel.cpp - To and from the copies of tensors -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A thread moves a run of columns in a few consecutive positions. Its
// neighbours have the next runs and heads, which is the order of the copy.

#include "Copies.h"

#include "../Common/StandIns.h"
#include "Storage.h"

#include "fa/Schedule/Proposals.h"
#include "fa/Target/Emitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

/// The positions whose loads a thread has in flight together.
constexpr int64_t kPositions = 4;

namespace {
/// How the threads share out one tensor.
struct Shares {
  Shares(const Copy &copy, int64_t threads)
      : depth(copy.tensor.getType().getShape().back()),
        bytes(getBytes(copy.tensor.getType().getElementType())),
        width(std::gcd(
            depth, SwizzledLayout::kChunkBytes /
                       std::min(bytes, getBytes(copy.type.getElementType())))),
        runs((copy.tensor.isOutput ? depth : copy.type.getShape().back()) /
             width),
        lineThreads(std::min(runs, threads)), blockLines(threads / lineThreads),
        groups(
            ceilDiv(Formula::size(copy.tensor.name, copy.tensor.getDims().row),
                    kPositions)),
        lines(groups *
              Formula::size(copy.tensor.name, copy.tensor.getDims().head)) {
    if (copy.tensor.getDims().batch)
      lines = lines * Formula::size(copy.tensor.name, kBatchDim);
  }

  Formula getBlockCount() const { return ceilDiv(lines, blockLines); }

  /// Of the caller's tensor: its columns, and the bytes of each.
  int64_t depth, bytes;
  /// The columns of a run, and the runs of a row.
  int64_t width, runs;
  /// A line is one head of a group of positions.
  int64_t lineThreads, blockLines;
  Formula groups, lines;
};

class Mover {
public:
  Mover(IRBuilder &b, AttentionOpInterface op, Storage &storage,
        const Copy &copy, int64_t threads)
      : b(b), op(op), storage(storage), copy(copy), name(copy.tensor.name),
        shares(copy, threads), sources{storage[name]} {
    for (auto [index, offset] : llvm::enumerate(copy.offsets)) {
      std::string own = copy.getName(static_cast<int64_t>(index)) + "_copy";
      storage.addToWorkspace(own, copy.type, offset, copy.getSizes());
      targets.push_back(storage[own]);
    }
    if (copy.tensor.isOutput)
      std::swap(sources, targets);
  }

  void build(Int block, Int thread) {
    Int inBlock = thread / shares.lineThreads,
        line = block * shares.blockLines + inBlock;
    Int exists = block < buildFormula(b, shares.getBlockCount());
    exists = exists & (line < buildFormula(b, shares.lines));
    buildIf(b, exists & (inBlock < shares.blockLines),
            [&] { moveLine(line, thread % shares.lineThreads); });
  }

private:
  /// The rest of a cache is never read, and the rest of an output is not ours.
  /// Gradients have zeros there, and a pool's pages may be anyone's.
  Span getRows(Int batch) {
    bool isCache = name == "k" || name == "v";
    bool isGradient = copy.tensor.isOutput && isa<AttentionBackwardOp>(op);
    if (isGradient || (isCache && op.getPageTable()))
      return storage.getAllRows(name);
    return storage.getOwnedRows(isCache ? Side::Keys : Side::Queries, batch);
  }

  Int isAligned() const {
    int64_t step =
        std::min(shares.width, SwizzledLayout::kChunkBytes / shares.bytes);
    Guard guard = Formula::address(name) % (step * shares.bytes) == 0;
    for (int64_t dim : llvm::seq(copy.type.getRank() - 1))
      guard &= Formula::stride(name, dim) % step == 0;
    return buildGuard(b, guard);
  }

  void moveLine(Int line, Int firstRun) {
    Int heads = storage.getHeads(name).max(1),
        groups = buildFormula(b, max(shares.groups, 1));
    Int batch = line / heads / groups, row = line / heads % groups * kPositions;
    Span span = getRows(batch);
    Int start = span.start ? Int(b, span.start) : row.like(0);
    Int first = row.max(start),
        last = (row + kPositions).min(start + span.length) - 1;
    for (int64_t index : llvm::seq(kPositions)) {
      rows.push_back({(first + index).min(last), line % heads});
      if (copy.tensor.getDims().batch)
        rows.back().insert(rows.back().begin(), batch);
    }
    Int zero = row.like(0);
    Int trips = (zero.like(shares.runs + shares.lineThreads - 1) - firstRun) /
                shares.lineThreads;
    buildFor(b, zero, (first <= last).select(trips, zero), {},
             [&](Int trip, ValueRange) {
               moveRun((trip * shares.lineThreads + firstRun) * shares.width);
               return SmallVector<Value>();
             });
  }

  void moveRun(Int column) {
    if (shares.width == 1)
      return move(column, 1);
    Int aligned = isAligned();
    buildIf(b, aligned, [&] { move(column, shares.width); });
    // ptxas 13.0 runs past the end of such a loop if it counts from `column`.
    Int zero = column.like(0);
    buildFor(b, zero, aligned.select(zero, zero.like(shares.width)), {},
             [&](Int index, ValueRange) {
               move(column + index, 1);
               return SmallVector<Value>();
             });
  }

  void move(Int column, int64_t width) {
    bool converts =
        copy.type.getElementType() != copy.tensor.getType().getElementType();
    auto type =
        VectorType::get(width, converts ? Type(b.getF32Type())
                                        : b.getIntegerType(8 * shares.bytes));
    auto at = [](SmallVector<Value> row, Value index) {
      row.push_back(index);
      return row;
    };
    SmallVector<Value> runs;
    for (const SmallVector<Value> &row : rows)
      runs.push_back(LoadRunOp::create(
          b, type, sources.front(), at(row, column.min(shares.depth - width))));
    for (auto [row, run] : llvm::zip_equal(rows, runs))
      for (auto [target, elements] :
           llvm::zip_equal(targets, convert(run, column)))
        StoreRunOp::create(b, buildVector(b, elements), target,
                           at(row, column));
  }

  /// Returns the elements that each target gets. Past the depth they are zeros.
  SmallVector<SmallVector<Value>> convert(Value run, Int column) {
    SmallVector<SmallVector<Value>> all(targets.size());
    for (Value element : vector::ToElementsOp::create(b, run).getResults()) {
      if (shares.runs * shares.width > shares.depth)
        element =
            (column < shares.depth)
                .select(element, arith::ConstantOp::create(
                                     b, b.getZeroAttr(element.getType())));
      if (!copy.isInPieces()) {
        all.front().push_back(element);
        continue;
      }
      for (auto [own, piece] : llvm::zip_equal(all, splitElement(b, element)))
        own.push_back(piece);
    }
    return all;
  }

  IRBuilder &b;
  AttentionOpInterface op;
  const Storage &storage;
  const Copy &copy;
  StringRef name;
  Shares shares;
  /// Only the pieces of an input are several.
  SmallVector<Value> sources, targets;
  /// The indices of the thread's rows, up to the head.
  SmallVector<SmallVector<Value>> rows;
};
} // namespace

KernelLaunch fa::addCopyKernel(const PlanSite &site, AttentionOpInterface op,
                               ArrayRef<Copy> copies) {
  ScheduleAttr schedule = getNaiveSchedule(site.target, op.getContext());
  int64_t threads = schedule.getGroups() * site.target.chip.lanes;
  Formula blocks = Shares(copies.front(), threads).getBlockCount();
  for (const Copy &copy : copies.drop_front())
    blocks = max(blocks, Shares(copy, threads).getBlockCount());

  auto build = [&](IRBuilder &b) {
    Storage storage(b, cast<DescriptionOpInterface>(*op));
    Int thread(b, arith::IndexCastUIOp::create(
                      b, b.getI32Type(),
                      gpu::ThreadIdOp::create(b, gpu::Dimension::x)));
    SmallVector<Mover, 0> movers;
    for (const Copy &copy : copies)
      movers.emplace_back(b, op, storage, copy, threads);
    buildWorkLoop(b, Value(buildFormula(b, blocks)), [&](ArrayRef<Int> at) {
      for (Mover &mover : movers)
        mover.build(at[0], thread);
    });
  };
  StringRef kind = copies.front().tensor.isOutput ? "copy_out" : "copy_in";
  return {addKernel(site, kind, schedule, build),
          getBlockCount(site.target, schedule, blocks)};
}
