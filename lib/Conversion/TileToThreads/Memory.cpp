//===- Memory.cpp - One thread's loads and stores -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static int64_t getElementBytes(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth() / 8;
}

namespace {
/// Consecutive rows of one head of a tensor in global memory.
struct GlobalRows {
  /// The first row's address, and the bytes from one row to the next.
  Int address, stride;
  /// How many rows and columns the tensor has from there on.
  Int rows, columns;

  template <typename Op>
  static GlobalRows get(IRBuilder &b, Op op) {
    Value tensor = op.getTensor();
    StringRef name = getArgumentName(tensor);
    bool isLse = cast<ShapedType>(tensor.getType()).getRank() == 3;
    unsigned rowDim = isLse ? kLseRowDim : kRowDim;
    auto getStride = [&](unsigned dim) {
      return buildFormula(b,
                          name + ".stride" + Twine(dim) + " * " +
                              Twine(getElementBytes(tensor.getType())),
                          64);
    };
    Int address = buildFormula(b, name + ".address", 64);
    for (auto [dim, index] :
         {std::pair(kBatchDim, op.getBatch()), std::pair(rowDim, op.getRow()),
          std::pair(isLse ? kLseHeadDim : kHeadDim, op.getHead())})
      address = address + getStride(dim) * Int(b, index).widen();
    return {address, getStride(rowDim),
            buildSize(b, tensor, rowDim) - op.getRow(),
            isLse ? Int::constant(b, 1) : buildSize(b, tensor, kDepthDim)};
  }

  static GlobalRows get(IRBuilder &b, ValueRange view) {
    return {{b, view[0]}, {b, view[1]}, {b, view[2]}, {b, view[3]}};
  }

  Int getAddress(Int row, Int column, Type element) const {
    Int start = address + stride * row.widen();
    return start + column.widen() * getElementBytes(element);
  }
};
} // namespace

/// Calls `fn` with the index and the coordinates of the first register of each
/// run of consecutive columns.
static void forEachRun(const Layout &layout,
                       function_ref<void(int64_t, Point)> fn) {
  for (int64_t index = 0; index < layout.registers.getCount();
       index += layout.getVectorWidth())
    fn(index, layout.registers.locate(index));
}

static Value getRun(IRBuilder &b, Value elements, const Layout &layout,
                    int64_t index) {
  return vector::ShuffleOp::create(
      b, elements, elements,
      llvm::to_vector(llvm::seq(index, index + layout.getVectorWidth())));
}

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
        emitter.copyOut(b, buffer + start * type.getSwizzle(), type, runRows,
                        {op.getTensor(), op.getBatch(), start + op.getRow(),
                         op.getHead(), first});
      }
    });
  }
}

static void lowerAwaitStores(IRBuilder &b, const Thread &thread, AwaitStoresOp,
                             Operands<AwaitStoresOp>) {
  thread.emitter.awaitCopiesOut(b);
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

static void storeFromRegisters(IRBuilder &b, const Thread &thread,
                               tile::StoreOp op, Value elements) {
  RankedTensorType type = op.getFragment().getType();
  const Layout &layout = getLayout(type);
  auto target = GlobalRows::get(b, op);
  auto [row, column] = thread.getOrigin(b, layout);
  int64_t laneColumns =
      layout.lanes.locate(layout.lanes.getCount() - 1)[kColumnAxis];

  llvm::MapVector<int64_t, SmallVector<int64_t>> runsByRow;
  forEachRun(layout, [&](int64_t index, Point point) {
    runsByRow[point[kRowAxis]].push_back(index);
  });
  Int isHolder = thread.isFirstHolder(b, layout);
  for (auto &[offset, runs] : runsByRow) {
    buildIf(b, isHolder & (row + offset < target.rows), [&] {
      Int start = target.getAddress(row + offset, column, type);
      for (int64_t index : runs) {
        int64_t shift = layout.registers.locate(index)[kColumnAxis];
        // The first condition folds, and spares most runs the second.
        Int inside = target.columns > shift + laneColumns;
        buildIf(b, inside | (column + shift < target.columns), [&] {
          thread.emitter.store(b, Space::Global,
                               start + shift * getElementBytes(type),
                               getRun(b, elements, layout, index));
        });
      }
    });
  }
}

static void lowerStore(IRBuilder &b, const Thread &thread, tile::StoreOp op,
                       Operands<tile::StoreOp> operands) {
  Value elements =
      unpack(b, only(operands.getFragment()), op.getFragment().getType());
  if (op.getStaging())
    storeThroughBuffer(b, thread, op, elements,
                       {b, only(operands.getStaging())});
  else
    storeFromRegisters(b, thread, op, elements);
}

static Replacement lowerView(IRBuilder &b, const Thread &, ViewOp op,
                             Operands<ViewOp>) {
  auto view = GlobalRows::get(b, op);
  return {{view.address, view.stride, view.rows, view.columns}};
}

/// Loads an element as an `f32`. Past the view's end it takes the nearest one
/// inside, which is masked or never stored.
static Value loadClamped(IRBuilder &b, const Thread &thread,
                         const GlobalRows &view, Type element, Int row,
                         Int column) {
  Int nearestRow = row.min(view.rows - 1);
  Value value = thread.emitter.load(
      b, Space::Global,
      view.getAddress(nearestRow, column.min(view.columns - 1), element),
      element);
  return element.isF32() ? value
                         : arith::ExtFOp::create(b, b.getF32Type(), value);
}

static Value lowerDot(IRBuilder &b, const Thread &thread, DotOp op,
                      Operands<DotOp> operands) {
  const Layout &layout = getLayout(op.getType());
  VectorType type = getElementsType(op.getType());
  auto [row, column] = thread.getOrigin(b, layout);
  auto rhs = GlobalRows::get(b, operands.getRhs());
  Type element = getTileType(op.getRhs().getType()).getElementType();

  auto getLeft = [&](Point point, Int k) -> Value {
    if (op.getTransposed())
      return loadClamped(b, thread, GlobalRows::get(b, operands.getLhs()),
                         getTileType(op.getLhs().getType()).getElementType(),
                         row + point[kRowAxis], k);
    ValueRange held =
        vector::ToElementsOp::create(b, only(operands.getLhs())).getResults();
    Value own = held.front();
    for (int64_t index : llvm::seq<int64_t>(1, std::ssize(held)))
      own = (k / thread.lanes == index).select(held[index], own);
    return gpu::ShuffleOp::create(b, own, k % thread.lanes,
                                  k.like(thread.lanes), gpu::ShuffleMode::IDX)
        .getShuffleResult();
  };
  auto getRight = [&](Point point, Int k) {
    Int n = column + point[kColumnAxis];
    return op.getTransposed() ? loadClamped(b, thread, rhs, element, n, k)
                              : loadClamped(b, thread, rhs, element, k, n);
  };
  auto gather = [&](auto get, Int k) -> Value {
    return vector::FromElementsOp::create(
        b, type,
        llvm::map_to_vector(llvm::seq(type.getNumElements()),
                            [&](int64_t index) {
                              return get(layout.registers.locate(index), k);
                            }));
  };

  // Summing in short runs keeps the rounding error of a long sum low.
  constexpr int64_t kRun = 8;
  Int terms =
      (op.getTransposed() ? rhs.columns : rhs.rows)
          .min(getTileType(op.getLhs().getType()).getDimSize(kColumnAxis));
  Value zeros = buildFloat(b, type, 0);
  auto addTerm = [&](Int k, ValueRange sum) -> SmallVector<Value> {
    Value left = gather(getLeft, k);
    return {vector::FMAOp::create(b, left, gather(getRight, k), sum.front())};
  };
  auto addRun = [&](Int run, ValueRange sum) -> SmallVector<Value> {
    Int first = run * kRun;
    Value part = buildFor(b, first, terms.min(first + kRun), zeros, addTerm)
                     .getResult(0);
    return {arith::AddFOp::create(b, sum.front(), part)};
  };
  Int runs = (terms + (kRun - 1)) / kRun;
  Value sum = buildFor(b, terms.like(0), runs, zeros, addRun).getResult(0);
  if (!op.getAddend())
    return sum;
  return arith::AddFOp::create(b, only(operands.getAddend()), sum);
}

void fa::populateMemoryPatterns(RewritePatternSet &patterns,
                                const Thread &thread) {
  addLowering(patterns, thread, lowerAlloc);
  addLowering(patterns, thread, lowerRead);
  addLowering(patterns, thread, lowerStore);
  addLowering(patterns, thread, lowerAwaitStores);
  addLowering(patterns, thread, lowerView);
  addLowering(patterns, thread, lowerDot);
}
