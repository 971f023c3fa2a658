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

static Value lowerRead(IRBuilder &b, const Thread &thread, tile::ReadOp op,
                       Operands<tile::ReadOp> operands) {
  if (auto wait = op.getBuffer().getDefiningOp<WaitOp>();
      wait &&
      llvm::any_of(wait.getChannel().getUsers(), llvm::IsaPred<PutOp>) &&
      op.getType().getElementType().isF32()) {
    if (!getSumBlock(op.getType()) || op.getTransposed() ||
        op.getType().dropEncoding() != wait.getType().getTile())
      return {};
    Value elements = readSum(b, thread, op.getType(), Space::Shared,
                             {b, only(operands.getBuffer())});
    thread.emitter.syncWarp(b);
    return elements;
  }
  Layout layout = getLayout(op.getType());
  if (op.getTransposed())
    layout = layout.transpose();
  VectorType type = getElementsType(op.getType());
  auto [row, column] = thread.getOrigin(b, layout);
  row = row + op.getRow();
  column = column + op.getColumn();
  SmallVector<Value> elements;
  Runs runs(layout, type.getElementType());
  runs.forEach([&](int64_t, Point point) {
    Int address =
        getAddress({b, only(operands.getBuffer())}, op.getBuffer().getType(),
                   row + point[kRowAxis], column + point[kColumnAxis]);
    Value run =
        thread.emitter.load(b, Space::Shared, address,
                            VectorType::get(runs.width, type.getElementType()));
    llvm::append_range(elements,
                       vector::ToElementsOp::create(b, run).getResults());
  });
  // One lane will release a channel's buffer for all.
  if (!op.getBuffer().getDefiningOp<AllocOp>())
    thread.emitter.syncWarp(b);
  return pack(b, vector::FromElementsOp::create(b, type, elements),
              op.getType());
}

void fa::writeElements(IRBuilder &b, const Thread &thread, Value elements,
                       const Layout &layout, Int buffer, BufferType type,
                       int64_t firstColumn) {
  auto [row, column] = thread.getOrigin(b, layout);
  column = column + firstColumn;
  Runs runs(layout, type.getTile().getElementType());
  buildIf(b, thread.isFirstHolder(b, layout), [&] {
    runs.forEach([&](int64_t index, Point point) {
      Int address = getAddress(buffer, type, row + point[kRowAxis],
                               column + point[kColumnAxis]);
      thread.emitter.store(b, Space::Shared, address,
                           runs.get(b, elements, index));
    });
  });
}

void fa::writeSlot(IRBuilder &b, const Thread &thread, PutOp op,
                   Value registers, Int address) {
  RankedTensorType type = op.getSource().getType();
  const Layout &layout = getLayout(type);
  BufferType buffer = op.getChannel().getType().getBuffer();
  Int warp(b, thread.warp);
  if (type.getElementType().isF32())
    writeSum(b, thread, registers, type, address);
  else if (!thread.products ||
           !thread.products->write(b, registers, layout, address, buffer,
                                   {locate(layout.warps, warp, kRowAxis),
                                    locate(layout.warps, warp, kColumnAxis)}))
    writeElements(b, thread, unpack(b, registers, type), layout, address,
                  buffer, 0);
}

static void lowerWrite(IRBuilder &b, const Thread &thread, WriteOp op,
                       Operands<WriteOp> operands) {
  RankedTensorType type = op.getFragment().getType();
  auto [layout, firstColumn] = Strip(op, type);
  writeElements(b, thread, unpack(b, only(operands.getFragment()), type),
                layout, {b, only(operands.getBuffer())},
                op.getBuffer().getType(),
                firstColumn + static_cast<int64_t>(op.getColumn()));
  if (llvm::any_of(op.getBuffer().getUsers(), [&](Operation *user) {
        auto product = dyn_cast<MmaOp>(user);
        return product && thread.engine &&
               thread.products->isAsynchronous(product);
      }))
    thread.engine->publishStores(b);
}

/// Each warp stages and copies its own rows, so warps never wait for each
/// other.
static void storeThroughBuffer(IRBuilder &b, const Thread &thread,
                               tile::StoreOp op, Value elements, Int buffer) {
  const Emitter &emitter = thread.emitter;
  auto [layout, firstColumn] = Strip(op, op.getFragment().getType());
  BufferType type = op.getStaging().getType();
  auto [row, column] = thread.getOrigin(b, layout);
  Int warpRow = locate(layout.warps, {b, thread.warp}, kRowAxis);
  auto sequence = op.getSequence().getDefiningOp<SequenceOp>();
  int64_t boxRows = layout.getWarpRows();
  Runs runs(layout, type.getTile().getElementType());

  for (int64_t first = 0; first < layout.getShape()[kColumnAxis];
       first += type.getColumns()) {
    thread.engine->awaitCopiesOut(b);
    emitter.syncWarp(b);
    SetVector<int64_t> boxes;
    runs.forEach([&](int64_t index, Point point) {
      int64_t offset = point[kColumnAxis] - first;
      if (offset < 0 || offset >= type.getColumns())
        return;
      boxes.insert(point[kRowAxis] / boxRows * boxRows);
      Int address =
          getAddress(buffer, type, row + point[kRowAxis], column + offset);
      emitter.store(b, Space::Shared, address, runs.get(b, elements, index));
    });
    thread.engine->publishStores(b);
    emitter.syncWarp(b);
    buildIf(b, emitter.electLane(b), [&] {
      for (int64_t box : boxes) {
        Int start = warpRow + box;
        thread.engine->copyOut(
            b, buffer + start * type.getSwizzle(), type, boxRows,
            {sequence, start / sequence.getHeads() + op.getRow(),
             firstColumn + first});
      }
    });
  }
}

static void lowerAwaitStores(IRBuilder &b, const Thread &thread, AwaitStoresOp,
                             Operands<AwaitStoresOp>) {
  thread.engine->awaitCopiesOut(b);
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

static Value lowerLookup(IRBuilder &b, const Thread &thread, LookupOp op,
                         Operands<LookupOp>) {
  return buildLookup(b, thread.emitter, op.getTensor(), Int(b, op.getIndex()),
                     {b, op.getLimit()});
}

static void lowerRecord(IRBuilder &b, const Thread &thread, RecordOp op,
                        Operands<RecordOp>) {
  Int isFirst = (Int(b, thread.warp) | thread.lane) == 0;
  buildIf(b, isFirst, [&] {
    Int address = HostTensor(op.getTable()).buildAddress(b, op.getRow());
    for (auto [index, value] : llvm::enumerate(op.getValues()))
      thread.emitter.store(b, Space::Global, address + index * sizeof(int32_t),
                           value);
  });
}

static Value lowerLoad(IRBuilder &b, const Thread &thread, tile::LoadOp op,
                       Operands<tile::LoadOp>) {
  const Layout &layout = getLayout(op.getType());
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(),
                  layout.getShape()[kRowAxis]);
  auto [row, column] = thread.getOrigin(b, layout);
  SmallVector<Value> elements;
  Runs runs(layout, op.getType().getElementType());
  // The nearest element that there is will not do if another thread stores it.
  bool isStored =
      llvm::any_of(op.getSequence().getUsers(), llvm::IsaPred<tile::StoreOp>);
  if (int64_t words = runs.width * getBytes(op.getType().getElementType()) / 4;
      words && (runs.width > 1 || isStored)) {
    runs.forEach([&](int64_t, Point point) {
      Int own = row + point[kRowAxis], address = rows.getAddress(own);
      Int first = column + point[kColumnAxis];
      Value run = isStored
                      ? rows.loadWordsIf(rows.has(own), address, first, words)
                      : rows.loadWords(address, first, words);
      llvm::append_range(elements,
                         vector::ToElementsOp::create(b, run).getResults());
    });
    return b.createOrFold<vector::BitCastOp>(getRegistersType(op.getType()),
                                             buildVector(b, elements));
  }
  // Only loads of words give zeros past the depth.
  if (runs.width > 1 && layout.getShape()[kColumnAxis] > rows.getColumns())
    return {};
  for (int64_t index : llvm::seq(layout.registers.getCount())) {
    Point point = layout.registers.locate(index);
    Int address = rows.getAddress(row + point[kRowAxis]);
    elements.push_back(rows.load(address, column + point[kColumnAxis]));
  }
  return pack(b, buildVector(b, elements), op.getType());
}

static void lowerStore(IRBuilder &b, const Thread &thread, tile::StoreOp op,
                       Operands<tile::StoreOp> operands) {
  RankedTensorType type = op.getFragment().getType();
  Value elements = unpack(b, only(operands.getFragment()), type);
  auto [layout, firstColumn] = Strip(op, type);
  GlobalRows rows(b, thread, op.getSequence(), op.getRow(),
                  type.getDimSize(kRowAxis));
  auto direct = [&] {
    storeFromRegisters(b, thread, rows, layout, elements,
                       Int::constant(b, firstColumn));
  };
  auto staged = [&] {
    storeThroughBuffer(b, thread, op, elements,
                       {b, only(operands.getStaging())});
  };
  if (!op.getStaging())
    return direct();
  if (!op.getSequence().getDefiningOp<SequenceOp>().getLength())
    return staged();

  // The copy engine stops only at the tensor's end, so a warp that holds the
  // end of a sequence stores its rows by itself.
  int64_t lastRow =
      Layout{layout.registers, layout.lanes, {}}.getShape()[kRowAxis] - 1;
  auto branch = scf::IfOp::create(
      b, rows.has(locate(layout.warps, {b, thread.warp}, kRowAxis) + lastRow),
      /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  staged();
  b.setInsertionPoint(branch.elseYield());
  direct();
}

void fa::populateMemoryPatterns(RewritePatternSet &patterns,
                                const Thread &thread) {
  addLowering(patterns, thread, lowerAlloc);
  addLowering(patterns, thread, lowerRead);
  addLowering(patterns, thread, lowerWrite);
  addLowering(patterns, thread, lowerStore);
  addLowering(patterns, thread, lowerAwaitStores);
  addLowering(patterns, thread, lowerLookup);
  addLowering(patterns, thread, lowerRecord);
  addLowering(patterns, thread, lowerLoad);
}
