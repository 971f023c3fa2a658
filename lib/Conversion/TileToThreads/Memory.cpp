//===- Memory.cpp - One thread's loads and stores -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rows.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

static Int getAddress(Int buffer, BufferType type, Int row, Int column) {
  return buffer +
         type.getLayout().getOffset(row, column * type.getElementBytes());
}

static Value lowerAlloc(IRBuilder &b, const Thread &thread, AllocOp op,
                        Operands<AllocOp>) {
  return Int(b, thread.sharedBase) + thread.bufferOffsets.at(op);
}

static Value lowerRead(IRBuilder &b, const Thread &thread, ReadOp op,
                       Operands<ReadOp> operands) {
  const Layout &layout = getLayout(op.getType());
  VectorType type = getElementsType(op.getType());
  auto [row, column] = thread.getOrigin(b, layout);
  SmallVector<Value> elements;
  forEachRun(layout, [&](int64_t, Point point) {
    Int address =
        getAddress({b, only(operands.getBuffer())}, op.getBuffer().getType(),
                   row + point[kRowAxis], column + point[kColumnAxis]);
    Value run = thread.emitter.load(
        b, Space::Shared, address,
        VectorType::get(layout.getVectorWidth(), type.getElementType()));
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, run).getResults());
  });
  // One lane will release the buffer for all.
  thread.emitter.syncWarp(b);
  return pack(b, vector::FromElementsOp::create(b, type, elements),
              op.getType());
}

/// Each warp stages and copies its own rows, so warps never wait for each
/// other.
static void storeThroughBuffer(IRBuilder &b, const Thread &thread,
                               tile::StoreOp op, Value elements, Int buffer) {
  const Emitter &emitter = thread.emitter;
  const Layout &layout = getLayout(op.getFragment().getType());
  BufferType type = op.getStaging().getType();
  auto [row, column] = thread.getOrigin(b, layout);
  Int warpRow = locate(layout.warps, {b, thread.warp}, kRowAxis);
  auto sequence = op.getSequence().getDefiningOp<SequenceOp>();
  int64_t runRows = layout.getWarpRows();

  for (int64_t first = 0; first < layout.getShape()[kColumnAxis];
       first += type.getColumns()) {
    emitter.awaitCopiesOut(b);
    emitter.syncWarp(b);
    SetVector<int64_t> runs;
    forEachRun(layout, [&](int64_t index, Point point) {
      int64_t offset = point[kColumnAxis] - first;
      if (offset < 0 || offset >= type.getColumns())
        return;
      runs.insert(point[kRowAxis] / runRows * runRows);
      Int address =
          getAddress(buffer, type, row + point[kRowAxis], column + offset);
      emitter.store(b, Space::Shared, address,
                    getRun(b, elements, layout, index));
    });
    emitter.publishStores(b);
    emitter.syncWarp(b);
    buildIf(b, emitter.electLane(b), [&] {
      for (int64_t run : runs) {
        Int start = warpRow + run;
        emitter.copyOut(
            b, buffer + start * type.getSwizzle(), type, runRows,
            {sequence, start / sequence.getHeads() + op.getRow(), first});
      }
    });
  }
}

/// Each warp copies its share of the rows. A lane finds the address of one row,
/// and then the lanes copy whole panel rows together.
void fa::gatherRows(IRBuilder &b, const Thread &thread, CommitOp op,
                    Int buffer) {
  constexpr int64_t kChunk = SwizzledLayout::kChunkBytes;
  auto channel = op.getChannel().getDefiningOp<ChannelOp>();
  BufferType type = channel.getType().getBuffer();
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(), type.getRows());
  int64_t share = type.getRows() / static_cast<int64_t>(channel.getGatherers());
  int64_t lanesPerRow = type.getSwizzle() / kChunk;
  Int lane = Int(b, thread.emitter.pin(b, thread.lane)) % thread.lanes;
  Int firstRow = (Int(b, thread.warp) - channel.getWriter()) %
                 channel.getGatherers() * share;
  Int byte = lane % lanesPerRow * kChunk;

  for (int64_t round = 0; round < share; round += thread.lanes) {
    int64_t count = std::min(thread.lanes, share - round);
    Int found = rows.getAddress(firstRow + lane.min(count - 1) + round);
    for (int64_t pass = 0; pass < count; pass += thread.lanes / lanesPerRow) {
      Int finder = lane / lanesPerRow + pass;
      Int source(b, gpu::ShuffleOp::create(b, found, finder,
                                           finder.like(thread.lanes),
                                           gpu::ShuffleMode::IDX)
                        .getShuffleResult());
      Int target =
          buffer + type.getLayout().getOffset(firstRow + finder + round, byte);
      for (int64_t panel :
           llvm::seq(type.getColumns() / type.getPanelColumns())) {
        Int from = source + byte.widen() + panel * type.getSwizzle();
        thread.emitter.gather(
            b, from, target + panel * type.getLayout().getPanelStride());
      }
    }
  }
}

static void lowerAwaitStores(IRBuilder &b, const Thread &thread, AwaitStoresOp,
                             Operands<AwaitStoresOp>) {
  thread.emitter.awaitCopiesOut(b);
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

static Value lowerLookup(IRBuilder &b, const Thread &thread, LookupOp op,
                         Operands<LookupOp>) {
  return buildLookup(b, thread.emitter, op.getTensor(), Int(b, op.getIndex()),
                     {b, op.getLimit()});
}

static Value lowerLoad(IRBuilder &b, const Thread &thread, tile::LoadOp op,
                       Operands<tile::LoadOp>) {
  const Layout &layout = getLayout(op.getType());
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(),
                  layout.getShape()[kRowAxis]);
  auto [row, column] = thread.getOrigin(b, layout);
  SmallVector<Value> elements;
  for (int64_t index : llvm::seq(layout.registers.getCount())) {
    Point point = layout.registers.locate(index);
    Int address = rows.getAddress(row + point[kRowAxis]);
    elements.push_back(rows.load(address, column + point[kColumnAxis]));
  }
  return pack(b,
              vector::FromElementsOp::create(b, getElementsType(op.getType()),
                                             elements),
              op.getType());
}

static void lowerStore(IRBuilder &b, const Thread &thread, tile::StoreOp op,
                       Operands<tile::StoreOp> operands) {
  RankedTensorType type = op.getFragment().getType();
  Value elements = unpack(b, only(operands.getFragment()), type);
  if (op.getStaging())
    return storeThroughBuffer(b, thread, op, elements,
                              {b, only(operands.getStaging())});
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(),
                  type.getDimSize(kRowAxis));
  storeFromRegisters(b, thread, rows, getLayout(type), elements,
                     Int::constant(b, 0));
}

void fa::populateMemoryPatterns(RewritePatternSet &patterns,
                                const Thread &thread) {
  addLowering(patterns, thread, lowerAlloc);
  addLowering(patterns, thread, lowerRead);
  addLowering(patterns, thread, lowerStore);
  addLowering(patterns, thread, lowerAwaitStores);
  addLowering(patterns, thread, lowerLookup);
  addLowering(patterns, thread, lowerLoad);
}
