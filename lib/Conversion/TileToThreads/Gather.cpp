//===- Gather.cpp - Filling a buffer with exact rows ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The copy engine knows neither pages nor where a sequence ends within its
// tensor. So it moves whole boxes where it can, and other tiles are gathered.
// (A tensor map can be made to clip at any row by overlapping two dimensions,
// but it must then start outside the tensor, and an H100 faults on that when it
// fills a box.)
//
// All warps of the writing role fill the buffer, each its share of the rows,
// and each of their threads counts as one arrival. A warp looks up its pages
// first and waits for the slot after, so that the two delays overlap.

#include "../Common/StandIns.h"
#include "Rows.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
struct RowCopy {
  /// The copy engine takes pages whose size is a multiple of this.
  static constexpr int64_t kPageRows = 16;

  IRBuilder &b;
  const Thread &thread;
  CommitOp op;
  const SlotToFill &slot;

  ChannelOp channel = op.getChannel().getDefiningOp<ChannelOp>();
  SequenceOp sequence = op.getSequence().getDefiningOp<SequenceOp>();
  BufferType type = channel.getType().getBuffer();
  int64_t share = type.getRows() / static_cast<int64_t>(channel.getGatherers());
  Int firstRow = (Int(b, thread.warp) - channel.getWriter()) %
                 channel.getGatherers() * share;
  int64_t boxRows = sequence.getPageTable() ? kPageRows : share;

  Int getPageSize() {
    return HostTensor(sequence.getTensor()).buildSize(b, kRowDim);
  }

  /// Returns where `row` of the tile is, in a sequence that needs no table.
  TensorPosition locate(int64_t row) {
    Int position = firstRow + op.getRow() + row;
    if (!sequence.getPageTable())
      return {sequence, position, 0};
    Int pageSize = getPageSize();
    Int page = buildLookup(
        b, thread.emitter, sequence.getPageTable(),
        {Int(b, sequence.getBatch()), position / pageSize},
        HostTensor(sequence.getTensor()).buildSize(b, kBatchDim) - 1);
    return {
        SequenceOp::create(b, sequence.getTensor(), page, sequence.getHead()),
        position % pageSize, 0};
  }

  void copyBoxes() {
    SmallVector<TensorPosition> boxes;
    for (int64_t row = 0; row < share; row += boxRows)
      boxes.push_back(locate(row));
    slot.acquire();
    buildIf(b, thread.emitter.electLane(b), [&] {
      for (auto [index, box] : llvm::enumerate(boxes)) {
        Int row = firstRow + static_cast<int64_t>(index) * boxRows;
        thread.engine->copyIn(b, box, slot.buffer + row * type.getSwizzle(),
                              type, boxRows, slot.barrier);
      }
    });
    thread.engine->arrive(b, slot.barrier, thread.lanes - std::ssize(boxes));
  }

  /// A lane finds the address of one row, and then the lanes copy whole panel
  /// rows together. Past the end they copy the last row again. Past the depth a
  /// tile has zeros, as from the copy engine, since products sum over those.
  void gatherRows() {
    constexpr int64_t kChunk = SwizzledLayout::kChunkBytes;
    GlobalRows rows(b, thread, sequence, op.getRow(), type.getRows());
    Int lane = Int(b, thread.emitter.pin(b, thread.lane)) % thread.lanes;
    SmallVector<Int> found;
    for (int64_t row = 0; row < share; row += thread.lanes)
      found.push_back(rows.getAddress(firstRow + (lane + row).min(share - 1)));
    slot.acquire();

    int64_t lanesPerRow = type.getSwizzle() / kChunk,
            passRows = thread.lanes / lanesPerRow;
    Int byte = lane % lanesPerRow * kChunk;
    int64_t rowBytes = rows.getColumns() * type.getElementBytes();
    bool isPadded = rows.getColumns() < type.getTile().getDimSize(kColumnAxis);
    auto copyRow = [&](Int source, Int row) {
      Int target = slot.buffer + type.getLayout().getOffset(row, byte);
      for (int64_t panel : llvm::seq(type.getPanels())) {
        Int offset = byte + panel * type.getSwizzle();
        Int from = source + offset.min(rowBytes - kChunk).widen();
        Value bytes;
        if (isPadded && (panel + 1) * type.getSwizzle() > rowBytes)
          bytes = (offset < rowBytes).select(byte.like(kChunk), byte.like(0));
        thread.engine->gather(
            b, from, target + panel * type.getLayout().getPanelStride(), bytes);
      }
    };
    auto copyFound = [&](Value addresses, Int begin, int64_t count) {
      for (int64_t first = 0; first < count; first += passRows) {
        Int finder = lane / lanesPerRow + first;
        Int source(b, gpu::ShuffleOp::create(b, addresses, finder,
                                             finder.like(thread.lanes),
                                             gpu::ShuffleMode::IDX)
                          .getShuffleResult());
        auto copy = [&] { copyRow(source, begin + finder); };
        if (first + passRows <= count)
          copy();
        else
          buildIf(b, finder < count, copy);
      }
    };
    // Unrolled, all rows' offsets would be kept in registers from tile to tile.
    int64_t whole = share / thread.lanes;
    buildFor(b, lane.like(0), lane.like(whole), {}, [&](Int index, ValueRange) {
      Value addresses = found.front();
      for (int64_t other = 1; other < whole; ++other)
        addresses = (index == other).select(found[other], addresses);
      copyFound(addresses, firstRow + index * thread.lanes, thread.lanes);
      return SmallVector<Value>();
    });
    copyFound(found.back(), firstRow + whole * thread.lanes,
              share % thread.lanes);
    thread.engine->arriveAfterGathers(b, slot.barrier);
  }

  void convertRows() {
    slot.acquire();
    fillInPlace(b, thread, op, slot.buffer, firstRow / share,
                static_cast<int64_t>(channel.getGatherers()));
    thread.engine->publishStores(b);
    thread.emitter.syncWarp(b);
    thread.engine->arrive(b, slot.barrier, thread.lanes);
  }

  void build() {
    if (getGivenType(sequence))
      return convertRows();
    if (share % kPageRows != 0)
      return gatherRows();
    Int row(b, op.getRow());
    Int isWhole = row + type.getRows() <= sequence.getLength();
    if (sequence.getPageTable())
      isWhole = isWhole & (row >= sequence.getStart()) &
                (getPageSize() % kPageRows == 0) & (row % kPageRows == 0);
    if (sequence.getMarks()) {
      TileMarks marks(b, thread.emitter, sequence.getMarks(),
                      {b, sequence.getList()}, row / type.getRows());
      isWhole = isWhole & (marks.loadFirst() == TileMarks::kWhole);
    }
    auto branch = scf::IfOp::create(b, isWhole, /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(branch.thenYield());
    copyBoxes();
    b.setInsertionPoint(branch.elseYield());
    gatherRows();
  }
};
} // namespace

void fa::copyRows(IRBuilder &b, const Thread &thread, CommitOp op,
                  const SlotToFill &slot) {
  RowCopy{b, thread, op, slot}.build();
}
