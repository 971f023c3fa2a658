//===- PlainProducts.cpp - Products with no matrix unit -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Four lanes share a row of each fragment, and every such quad reads the same
// row of the buffer at a time. Both products are loops over those rows, which
// keeps a kernel small enough for a driver to compile at its first launch.

#include "Vulkan.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

static int64_t getRun(int64_t columns) {
  return columns % (2 * kLeastColumns) == 0 ? 8 : 4;
}

Layout vulkan::getPlainLayout(Point shape, int64_t lanes, int64_t subgroups) {
  auto [rows, columns] = shape;
  int64_t run = getRun(columns), quads = lanes / kRowLanes;
  return {{{run, {0, 1}},
           {columns / (run * kRowLanes), {0, run * kRowLanes}},
           {rows / subgroups / quads, {quads, 0}}},
          {{kRowLanes, {0, run}}, {quads, {1, 0}}},
          {{subgroups, {rows / subgroups, 0}}}};
}

namespace {
/// A lane's columns of a fragment.
struct Columns {
  explicit Columns(Type fragment)
      : all(tile::getTileType(fragment).getDimSize(kColumnAxis)),
        run(getRun(all)), held(all / kRowLanes) {}

  /// Return which lane of a quad holds a column, and as which of its own.
  Int getHolder(Int column) const { return column / run % kRowLanes; }
  Int getIndex(Int column) const {
    return column / (run * kRowLanes) * run + column % run;
  }

  int64_t all, run, held;
};

class Product {
public:
  Product(IRBuilder &b, tile::MmaOp op, tile::MmaOp::Adaptor operands)
      : b(b), op(op), rhs(op.getRhs().getType()), f32(b.getF32Type()),
        inner(op.getLhs().getType()), outer(op.getType()),
        buffer(b, operands.getRhs()), lane(buildLaneId(b)),
        left(getElementsAs(b, operands.getLhs(),
                           getElementTypeOrSelf(op.getLhs()), f32)),
        rows(std::ssize(left) / inner.held) {}

  Value build(Value addend) {
    SmallVector<Value> sums = getRegisters(b, addend);
    sums.resize(rows * outer.held, buildFloat(b, f32, 0));
    Int count = lane.like(op.getTransposed() ? outer.all : inner.all);
    scf::ForOp loop =
        buildFor(b, lane.like(0), count, sums, [&](Int row, ValueRange old) {
          return op.getTransposed() ? addColumn(row, old) : addTerm(row, old);
        });
    return buildVector(b, SmallVector<Value>(loop.getResults()));
  }

private:
  SmallVector<Value> read(Int row, const Columns &columns) {
    int64_t bytes = columns.run * rhs.getElementBytes();
    Int start =
        buffer + rhs.getLayout().getOffset(row, lane % kRowLanes * bytes);
    SmallVector<Value> elements;
    for (int64_t index : llvm::seq(columns.held / columns.run)) {
      Value words =
          getEmitter().load(b, Space::Shared, start + index * kRowLanes * bytes,
                            VectorType::get(bytes / 4, b.getI32Type()));
      elements.append(
          getElementsAs(b, words, rhs.getTile().getElementType(), f32));
    }
    return elements;
  }

  Value shuffle(Value value, Int offset, gpu::ShuffleMode mode) {
    int64_t lanes = tile::getLayout(op.getLhs().getType()).lanes.getCount();
    return gpu::ShuffleOp::create(b, value, offset, offset.like(lanes), mode)
        .getShuffleResult();
  }

  /// Each lane sums a part of the depth, and one keeps the quad's total.
  SmallVector<Value> addColumn(Int column, SmallVector<Value> sums) {
    SmallVector<Value> right = read(column, inner);
    Int place = (outer.getHolder(column) == lane % kRowLanes)
                    .select(outer.getIndex(column), column.like(-1));
    for (int64_t row : llvm::seq(rows)) {
      Value total = buildFloat(b, f32, 0);
      for (auto [index, factor] : llvm::enumerate(right))
        total = math::FmaOp::create(b, left[row * inner.held + index], factor,
                                    total);
      for (int64_t mask = 1; mask < kRowLanes; mask *= 2)
        total = arith::AddFOp::create(
            b, total, shuffle(total, lane.like(mask), gpu::ShuffleMode::XOR));
      for (int64_t index : llvm::seq(outer.held)) {
        Value &sum = sums[row * outer.held + index];
        sum = (place == index)
                  .select(op.getAddend() ? arith::AddFOp::create(b, sum, total)
                                         : total,
                          sum);
      }
    }
    return sums;
  }

  /// The quad adds a row of the buffer, times a weight that one lane holds.
  SmallVector<Value> addTerm(Int term, SmallVector<Value> sums) {
    SmallVector<Value> right = read(term, outer);
    Int place = inner.getIndex(term),
        holder = (lane & -kRowLanes) + inner.getHolder(term);
    for (int64_t row : llvm::seq(rows)) {
      Value weight = left[row * inner.held];
      for (int64_t index : llvm::seq<int64_t>(1, inner.held))
        weight =
            (place == index).select(left[row * inner.held + index], weight);
      weight = shuffle(weight, holder, gpu::ShuffleMode::IDX);
      for (auto [index, factor] : llvm::enumerate(right)) {
        Value &sum = sums[row * outer.held + index];
        sum = math::FmaOp::create(b, weight, factor, sum);
      }
    }
    return sums;
  }

  IRBuilder &b;
  tile::MmaOp op;
  tile::BufferType rhs;
  Type f32;
  Columns inner, outer;
  Int buffer, lane;
  SmallVector<Value> left;
  int64_t rows;
};
} // namespace

Value vulkan::buildPlainProduct(IRBuilder &b, tile::MmaOp op,
                                tile::MmaOp::Adaptor operands) {
  return Product(b, op, operands).build(operands.getAddend());
}
