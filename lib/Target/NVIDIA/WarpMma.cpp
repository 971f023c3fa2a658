//===- WarpMma.cpp - Products by single warps -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// With a few queries, most of a wgmma's 64 rows are padding. Here each warp
// multiplies the same few rows by its own share of the right operand instead,
// with mma.m16n8k16 (PTX ISA 9.7.14.5.8), whose fragments are those of a wgmma.
// That operand passes through registers, where FP8 can be widened.

#include "Hopper.h"
#include "Ptx.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

Layout nvidia::getWarpsAbreastLayout(Point shape, Type cache, int64_t warps) {
  int64_t share = shape[kColumnAxis] / warps, run = isFp8(cache) ? 4 : 2;
  return {{{run, {0, 1}},
           {2, {8, 0}},
           {share / (4 * run), {0, 4 * run}},
           {shape[kRowAxis] / kWarpRows, {kWarpRows, 0}}},
          {{4, {0, run}}, {8, {1, 0}}},
          {{warps, {0, share}}}};
}

static bool hasWarpsAbreast(tile::MmaOp op) {
  const Layout &layout = tile::getLayout(op.getType().getFragment());
  auto lhs = dyn_cast<tile::BufferType>(op.getLhs().getType());
  Type right = op.getRhs().getType().getTile().getElementType();
  int64_t warps = layout.warps.getCount();
  return lhs && lhs.getElementBytes() == 2 && op.getSlices() == 1 &&
         op.getBands() == 1 &&
         lhs.getColumns() % (isFp8(right) ? kWidenedDepth : kMmaDepth) == 0 &&
         layout.getShape()[kColumnAxis] % (warps * 2 * kMmaColumnStep) == 0 &&
         layout == getWarpsAbreastLayout(layout.getShape(), right, warps);
}

bool nvidia::isWarpMma(tile::MmaOp op) {
  if (hasWarpsAbreast(op))
    return true;
  const Layout &layout = tile::getLayout(op.getType().getFragment());
  auto [rows, columns] = layout.getShape();
  return op.getSlices() == layout.warps.getCount() &&
         rows == op.getSlices() * kWarpRows &&
         columns % (2 * kMmaColumnStep) == 0 &&
         op.getRhs().getType().getElementBytes() == 2 && fitsTensorCores(op);
}

Int nvidia::getLane(IRBuilder &b) {
  Value thread = gpu::ThreadIdOp::create(b, gpu::Dimension::x);
  return Int(b, arith::IndexCastUIOp::create(b, b.getI32Type(), thread)) %
         kLanes;
}

SmallVector<Value> nvidia::loadMatrices(IRBuilder &b, Value buffer,
                                        tile::BufferType type, Int row,
                                        Int column, bool transposed) {
  Int address =
      type.getLayout().getOffset(row, column * type.getElementBytes()) + buffer;
  InlinePtx ptx(b);
  std::string results = ptx.writes(SmallVector<Type>(4, b.getI32Type()));
  return ptx.build(llvm::formatv(
      "ldmatrix.sync.aligned.m8n8.x4{0}.shared.b16 {{{1}}, [{2}];",
      transposed ? ".trans" : "", results, ptx.reads(Value(address))));
}

namespace {
/// One warp's share of a product, in blocks of 16 rows by 16 columns. A block
/// is two instructions wide, and one deep, or with FP8 two.
class WarpProduct {
public:
  WarpProduct(IRBuilder &b, tile::MmaOp op, tile::MmaOp::Adaptor operands,
              Int warp)
      : b(b), op(op), left(operands.getLhs()), right(b, operands.getRhs()),
        rhs(op.getRhs().getType()), lane(getLane(b)), firstRow(warp.like(0)),
        firstColumn(firstRow),
        layout(tile::getLayout(op.getType().getFragment())),
        lhs(tile::getTileType(op.getLhs().getType())),
        widens(rhs.getElementBytes() == 1),
        sums(getRegisters(b, operands.getAddend())) {
    sums.resize(layout.registers.getCount(), buildFloat(b, b.getF32Type(), 0));
    // Kept from step to step, the many addresses would be spilled.
    if (widens)
      lane = Int(b, getPtxEmitter().pin(b, lane)) % kLanes;
    // Knowing Q's alignment, LLVM would add offsets with an `or`, which is not
    // part of a load.
    if (widens && op.getTransposed())
      left = getPtxEmitter().pin(b, left);
    int64_t share = layout.warps.back().step[kColumnAxis];
    if (!isAbreast(layout))
      firstRow = warp * (rhs.getRows() / op.getSlices());
    else if (op.getTransposed())
      firstRow = warp * share;
    else if (share % rhs.getPanelColumns() != 0)
      firstColumn = warp * share;
    else
      right = right + warp * (share / rhs.getPanelColumns() *
                              rhs.getLayout().getPanelStride());
  }

  SmallVector<Value> build() {
    auto [rows, columns] =
        Layout{layout.registers, layout.lanes, {}}.getShape();
    if (widens && op.getTransposed()) {
      for (int64_t n = 0; n < columns; n += kBlock)
        multiplyFp8Keys(rows, n);
      return sums;
    }
    for (int64_t k = 0; k < lhs.getDimSize(kColumnAxis); k += getDepth()) {
      SmallVector<Words> lefts;
      for (int64_t row = 0; row < rows; row += kBlock)
        lefts.push_back(loadLeft(row, k));
      for (int64_t n = 0; n < columns; n += kBlock) {
        Words rights = widens ? widenValues(k, n) : loadRight(k, n);
        for (size_t word = 0; word < rights.size(); word += 2)
          for (auto [block, words] : llvm::enumerate(lefts))
            accumulate(ArrayRef(words).slice(word / 4 * 4, 4),
                       ArrayRef(rights).slice(word, 2),
                       {static_cast<int64_t>(block) * kBlock, n},
                       /*isSecond=*/word % 4 != 0);
      }
    }
    return sums;
  }

private:
  /// Four for each instruction's depth: A, or the B of both instructions.
  using Words = SmallVector<Value>;

  static constexpr int64_t kBlock = 16;

  int64_t getDepth() const { return widens ? 2 * kMmaDepth : kMmaDepth; }

  Value &getSum(int64_t row, int64_t column) {
    return sums[layout.registers.find({row, column}).value_or(0)];
  }

  /// Moves the buffer by the rows of `offset`, a multiple of 8, and by its
  /// whole panels. The swizzle is the same there, so many loads share an
  /// address and differ in a constant. Returns that buffer, and the rest of the
  /// columns.
  std::pair<Int, int64_t> shift(Value buffer, tile::BufferType type,
                                Point offset) {
    auto [row, column] = offset;
    int64_t panel = type.getPanelColumns();
    return {Int(b, buffer) +
                (column / panel * type.getLayout().getPanelStride() +
                 row * type.getSwizzle()),
            column % panel};
  }

  Words loadBlock(Value buffer, tile::BufferType type, Int row, Int column,
                  Point offset, bool transposed) {
    auto [start, rest] = shift(buffer, type, offset);
    return loadMatrices(b, start, type, row, column + rest, transposed);
  }

  Words loadChunk(Value buffer, tile::BufferType type, Int row, Int column,
                  Point offset) {
    auto [start, rest] = shift(buffer, type, offset);
    Int address = type.getLayout().getOffset(row, (column + rest) *
                                                      type.getElementBytes());
    return getRegisters(
        b, getPtxEmitter().load(b, Space::Shared, address + start,
                                VectorType::get(4, b.getI32Type())));
  }

  Value permute(Value low, Value high, int64_t selector) {
    return callIntrinsic(b, "llvm.nvvm.prmt", b.getI32Type(),
                         {low, high, Int::constant(b, selector)});
  }

  /// Widens the FP8s of a word into two. An FP8 value has so few bits that the
  /// upper half of its f32 is exact, which spares the converting unit.
  Words widen(Value word) {
    Words words;
    for (Value pair :
         vector::ToElementsOp::create(
             b, castVector(b, buildVector(b, word), b.getI16Type()))
             .getResults()) {
      Value wide = getPtxEmitter().widenFp8(b, pair);
      if (lhs.getElementType().isBF16())
        wide = convertFloat(b, wide, b.getF32Type());
      Words bits = getRegisters(b, castVector(b, wide, b.getI32Type()));
      words.push_back(bits.size() == 1 ? bits[0]
                                       : permute(bits[0], bits[1], 0x7632));
    }
    return words;
  }

  Words loadLeft(int64_t row, int64_t k) {
    auto buffer = dyn_cast<tile::BufferType>(op.getLhs().getType());
    if (!buffer)
      return Words(ArrayRef(getRegisters(b, left)).slice(k / 4, 4));
    Words words;
    for (int64_t first = k; first < k + getDepth(); first += kMmaDepth)
      words.append(loadBlock(left, buffer, lane % 16, lane / 16 * 8,
                             {row, first}, false));
    return words;
  }

  /// Within a 16 x 16 block, the matrices go across first, or down first.
  Words loadRight(int64_t k, int64_t n) {
    if (op.getTransposed())
      return loadBlock(right, rhs, firstRow + lane / 16 * 8 + lane % 8,
                       lane / 8 % 2 * 8, {n, k}, false);
    return loadBlock(right, rhs, firstRow + lane % 16,
                     firstColumn + lane / 16 * 8, {k, n}, true);
  }

  /// A transposed word has two neighbouring columns of two neighbouring keys.
  /// The first instruction takes the even columns, and the second the odd ones.
  Words widenValues(int64_t k, int64_t n) {
    Words matrices = loadBlock(right, rhs, lane, firstColumn, {k, n},
                               /*transposed=*/true),
          words;
    for (size_t pair : {0, 2}) {
      Words first = widen(permute(matrices[pair], matrices[pair], 0x3120)),
            second =
                widen(permute(matrices[pair + 1], matrices[pair + 1], 0x3120));
      words.append({first[0], second[0], first[1], second[1]});
    }
    return words;
  }

  /// A sum may take the depth in any order, so a lane takes 16 consecutive
  /// elements of both operands. The registers of one load can only be a B, so
  /// the keys are A, and the scores come out transposed.
  void multiplyFp8Keys(int64_t rows, int64_t n) {
    auto queries = cast<tile::BufferType>(op.getLhs().getType());
    // Neighbours load keys that are four apart, and so in different banks.
    auto swapLowBits = [](Int g) { return (g & 4) + g % 2 * 2 + g / 2 % 2; };
    Int key = firstRow + swapLowBits(lane / 4) * 2, column = lane % 4 * 16;
    SmallVector<Words> scores(rows / 8,
                              Words(4, buildFloat(b, b.getF32Type(), 0)));
    for (int64_t k = 0; k < queries.getColumns(); k += kWidenedDepth) {
      Words first = loadChunk(right, rhs, key, column, {n, k}),
            second = loadChunk(right, rhs, key + 1, column, {n, k});
      for (int64_t word = 0; word < std::ssize(first); word += 2) {
        SmallVector<Words> chunks;
        for (int64_t row = 0; row < rows; row += 8)
          chunks.push_back(
              loadChunk(left, queries, lane / 4, column, {row, k + 4 * word}));
        for (int64_t half : {0, 1}) {
          Words upper = widen(first[word + half]),
                lower = widen(second[word + half]);
          for (auto [sum, chunk] : llvm::zip(scores, chunks))
            sum = multiply({upper[0], lower[0], upper[1], lower[1]},
                           ArrayRef(chunk).slice(2 * half, 2), sum);
        }
      }
    }

    // Lane `4 * g + c` has rows `2c` and `2c + 1` of its two keys. It needs row
    // `g` of keys `4c` to `4c + 3`.
    Int isOddRow = lane / 4 % 2 == 1;
    for (auto [index, held] : llvm::enumerate(scores)) {
      for (int64_t offset : llvm::seq<int64_t>(4)) {
        Int holder = swapLowBits(lane % 4 * 2 + offset / 2) * 4 + lane / 8;
        auto fetch = [&](int64_t row) {
          return gpu::ShuffleOp::create(b, held[offset % 2 * 2 + row], holder,
                                        lane.like(kLanes),
                                        gpu::ShuffleMode::IDX)
              .getShuffleResult();
        };
        Value evenRow = fetch(0), score = isOddRow.select(fetch(1), evenRow);
        Value &sum = getSum(8 * static_cast<int64_t>(index), n + offset);
        sum = op.getAddend() ? arith::AddFOp::create(b, sum, score) : score;
      }
    }
  }

  Words multiply(ArrayRef<Value> first, ArrayRef<Value> second,
                 ArrayRef<Value> addend) {
    InlinePtx ptx(b);
    std::string d = ptx.updates(addend), a = ptx.reads(first);
    return ptx.build(
        llvm::formatv("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 "
                      "{{{1}}, {{{2}}, {{{3}}, {{{1}};",
                      lhs.getElementType().isBF16() ? "bf16" : "f16", d, a,
                      ptx.reads(second)));
  }

  void accumulate(ArrayRef<Value> first, ArrayRef<Value> second, Point block,
                  bool isSecond) {
    int64_t column = block[kColumnAxis] + (isSecond ? (widens ? 1 : 8) : 0);
    SmallVector<Value *> places;
    for (int64_t down : {0, 8})
      for (int64_t across : {0, widens ? 2 : 1})
        places.push_back(&getSum(block[kRowAxis] + down, column + across));
    Words results = multiply(first, second,
                             llvm::to_vector(llvm::make_pointee_range(places)));
    for (auto [place, result] : llvm::zip(places, results))
      *place = result;
  }

  IRBuilder &b;
  tile::MmaOp op;
  Value left;
  Int right;
  tile::BufferType rhs;
  /// The lane, and where the warp's share of the right operand starts.
  Int lane, firstRow, firstColumn;
  Layout layout;
  RankedTensorType lhs;
  bool widens;
  SmallVector<Value> sums;
};
} // namespace

Value nvidia::buildWarpMma(IRBuilder &b, tile::MmaOp op,
                           tile::MmaOp::Adaptor operands, Value warp) {
  SmallVector<Value> sums = WarpProduct(b, op, operands, {b, warp}).build();
  // One lane will release the buffers for all.
  getPtxEmitter().syncWarp(b);
  return vector::FromElementsOp::create(
      b, VectorType::get(std::ssize(sums), b.getF32Type()), sums);
}
