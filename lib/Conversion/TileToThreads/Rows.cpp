//===- Rows.cpp - A tile's rows in global memory --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rows.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

Int fa::buildLookup(IRBuilder &b, const Emitter &emitter, Value tensor,
                    ArrayRef<Int> indices, Int limit) {
  HostTensor host(tensor);
  Int address = buildFormula(b, host.getAddress(), 64);
  for (auto [dim, index] : llvm::enumerate(indices))
    address = address + host.buildOffset(b, dim, index);
  bool isWide = host.getElementBytes() == 8;
  Value entry = emitter.load(b, Space::Global, address,
                             b.getIntegerType(isWide ? 64 : 32));
  entry = arith::MinUIOp::create(b, entry, isWide ? limit.widen() : limit);
  return {b,
          isWide ? arith::TruncIOp::create(b, b.getI32Type(), entry) : entry};
}

TileMarks::TileMarks(IRBuilder &b, const Emitter &emitter, Value marks,
                     Int list, Int tile)
    : b(b), emitter(emitter),
      address(buildFormula(b, HostTensor(marks).getAddress(), 64)) {
  address = address + HostTensor(marks).buildOffset(b, 0, list);
  address = address + HostTensor(marks).buildOffset(b, 1, tile);
}

Int TileMarks::load(Int index) const {
  return {b, emitter.load(b, Space::Global,
                          address + (index * sizeof(int32_t)).widen(),
                          b.getI32Type())};
}

void TileMarks::store(Int index, Int word) const {
  emitter.store(b, Space::Global, address + (index * sizeof(int32_t)).widen(),
                word);
}

Int TileMarks::redirect(Int key) const {
  Int first = loadFirst(), word = load(key / kWordBits + 1);
  Int bit(b, arith::ShRUIOp::create(b, word, key % kWordBits));
  Int isWhole = first < 0;
  return (isWhole | ((bit & 1) == 1)).select(key, first);
}

GlobalRows::GlobalRows(IRBuilder &b, const Thread &thread, Value sequence,
                       Value first, int64_t tileRows)
    : b(b), emitter(thread.emitter),
      sequence(sequence.getDefiningOp<SequenceOp>()),
      tensor(this->sequence.getTensor()), first(b, first),
      length(this->sequence.getLength()
                 ? Int(b, this->sequence.getLength())
                 : tensor.buildSize(b, tensor.getDims().row)),
      heads(this->sequence.getHeads()), tileRows(tileRows),
      columns(tensor.getDims().depth
                  ? this->sequence.getTensor().getType().getShape().back()
                  : 1) {}

Int GlobalRows::has(Int row) const {
  return row / heads < getRemaining().min(tileRows / heads);
}

Int GlobalRows::getAddress(Int row) const {
  Dims dims = tensor.getDims();
  if (sequence.getMarks())
    row = TileMarks(b, emitter, sequence.getMarks(), {b, sequence.getList()},
                    first / tileRows)
              .redirect(row.min(tileRows - 1));
  Int position = (row / heads + first).min(length - 1);
  Int batch(b, sequence.getBatch());
  if (Value table = sequence.getPageTable()) {
    position = position.max(sequence.getStart());
    Int pageSize = tensor.buildSize(b, kRowDim);
    Int lastPage = tensor.buildSize(b, kBatchDim) - 1;
    batch =
        buildLookup(b, emitter, table, {batch, position / pageSize}, lastPage);
    position = position % pageSize;
  } else if (sequence.getStart()) {
    position = position + sequence.getStart();
  }
  Int address = buildFormula(b, tensor.getAddress(), 64);
  if (dims.batch)
    address = address + tensor.buildOffset(b, *dims.batch, batch);
  address = address +
            tensor.buildOffset(b, dims.head, row % heads + sequence.getHead());
  return address + tensor.buildOffset(b, dims.row, position);
}

Value GlobalRows::load(Int rowAddress, Int column) const {
  Type element = sequence.getElementType();
  return emitter.load(b, Space::Global,
                      rowAddress + column.min(columns - 1).widen() *
                                       tensor.getElementBytes(),
                      isFp8(element) ? b.getI8Type() : element);
}

Value GlobalRows::loadWide(Int rowAddress, Int column) const {
  Value element = load(rowAddress, column);
  return isFp8(sequence.getElementType())
             ? widenFp8(b, emitter, element)
             : convertFloat(b, element, b.getF32Type());
}

Value GlobalRows::loadWords(Int rowAddress, Int column, int64_t count) const {
  auto type = VectorType::get(count, b.getI32Type());
  Int exists = column < columns;
  Int offset = exists.select(column, column.like(0)) * tensor.getElementBytes();
  Value words =
      emitter.load(b, Space::Global, rowAddress + offset.widen(), type);
  return exists.select(words,
                       arith::ConstantOp::create(b, b.getZeroAttr(type)));
}

Value GlobalRows::loadWordsIf(Int exists, Int rowAddress, Int column,
                              int64_t count) const {
  Value zeros = arith::ConstantOp::create(
      b, b.getZeroAttr(VectorType::get(count, b.getI32Type())));
  auto load = [&] { return SmallVector{loadWords(rowAddress, column, count)}; };
  return buildIf(b, exists & (column < columns), zeros, load).getResult(0);
}

void GlobalRows::store(Int rowAddress, Int column, Value run) const {
  // Where the depth is the tile's, LLVM knows that the condition holds.
  buildIf(b, column < columns, [&] {
    emitter.store(b, Space::Global,
                  rowAddress + column.widen() * tensor.getElementBytes(), run);
  });
}

Runs::Runs(const Layout &layout, Type element)
    : registers(layout.registers),
      width(std::gcd(layout.getVectorWidth(),
                     SwizzledLayout::kChunkBytes / getBytes(element))) {}

void Runs::forEach(function_ref<void(int64_t, Point)> fn) const {
  for (int64_t index = 0; index < registers.getCount(); index += width)
    fn(index, registers.locate(index));
}

Value Runs::get(IRBuilder &b, Value elements, int64_t index) const {
  return vector::ShuffleOp::create(
      b, elements, elements, llvm::to_vector(llvm::seq(index, index + width)));
}

Strip::Strip(const Layout &fragment, int64_t index, int64_t count)
    : layout(fragment), firstColumn(index * fragment.registers.getCount()) {
  if (count == 1)
    return;
  layout = fragment.resizeRuns(count * fragment.registers.getCount());
  layout.registers = fragment.registers;
}

void fa::storeFromRegisters(IRBuilder &b, const Thread &thread,
                            const GlobalRows &rows, const Layout &layout,
                            Value elements, Int firstColumn) {
  llvm::MapVector<int64_t, SmallVector<int64_t>> runsByRow;
  Runs runs(layout, getElementTypeOrSelf(elements));
  runs.forEach([&](int64_t index, Point point) {
    runsByRow[point[kRowAxis]].push_back(index);
  });
  auto [row, column] = thread.getOrigin(b, layout);
  Int isHolder = thread.isFirstHolder(b, layout);
  for (auto &[offset, indices] : runsByRow) {
    buildIf(b, isHolder & rows.has(row + offset), [&] {
      Int address = rows.getAddress(row + offset);
      for (int64_t index : indices)
        rows.store(address,
                   firstColumn + column +
                       layout.registers.locate(index)[kColumnAxis],
                   runs.get(b, elements, index));
    });
  }
}
