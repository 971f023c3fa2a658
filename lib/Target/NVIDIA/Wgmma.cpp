//===- Wgmma.cpp - Products on Hopper's tensor cores ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// NVVM's wgmma op cannot take its left operand from registers, and its fence
// and its wait do not name the registers that they order, so that LLVM would
// move arithmetic across them. Hence inline PTX.

#include "Descriptors.h"
#include "Hopper.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// PTX ISA 9.7.15.5.1.1. An FP8 operand has four consecutive columns in a
/// register. Ours has two pairs of the accumulator's there instead, which needs
/// no shuffle, and `buildTranspose` orders the other operand to match.
Layout nvidia::getMmaLayout(Point shape, Type element, int64_t warps) {
  int64_t blocks = shape[kRowAxis] / warps / kWarpRows;
  int64_t pairs = isFp8(element) ? 2 : 1, step = pairs * kMmaColumnStep;
  return {
      {{2, {0, 1}},
       {pairs, {0, kMmaColumnStep}},
       {2, {8, 0}},
       {shape[kColumnAxis] / step, {0, step}},
       {blocks, {kMmaRows, 0}}},
      {{4, {0, 2}}, {8, {1, 0}}},
      {{std::min(warps, kGroupWarps), {kWarpRows, 0}},
       {std::max<int64_t>(1, warps / kGroupWarps), {blocks * kMmaRows, 0}}}};
}

bool nvidia::isAbreast(const Layout &layout) {
  return !layout.warps.empty() && layout.warps.back().step[kColumnAxis] != 0;
}

/// Returns the layout of the result, or of one group's share if they are
/// abreast.
static Layout getOwnLayout(tile::MmaOp op) {
  Layout layout = tile::getLayout(op.getType().getFragment());
  if (isAbreast(layout))
    layout.warps.pop_back();
  return layout;
}

/// Returns the length of the sums.
static int64_t getDepth(tile::MmaOp op) {
  return tile::getTileType(op.getLhs().getType())
      .getDimSize(op.getTransposedLhs() ? kRowAxis : kColumnAxis);
}

bool nvidia::fitsTensorCores(tile::MmaOp op) {
  Layout layout = getOwnLayout(op);
  RankedTensorType lhs = tile::getTileType(op.getLhs().getType());
  int64_t warps = layout.warps.getCount();
  Type element = lhs.getElementType();
  return layout == getMmaLayout(layout.getShape(),
                                Float32Type::get(op.getContext()), warps) &&
         element == op.getRhs().getType().getTile().getElementType() &&
         (getBytes(element) == 2 || (isFp8(element) && op.getTransposed())) &&
         getDepth(op) % getMmaDepth(element) == 0 &&
         (!tile::isFragment(lhs) ||
          tile::getLayout(lhs) ==
              getMmaLayout(tile::getLayout(lhs).getShape(), element, warps));
}

/// Returns how far apart the right operands of the slices, the bands or the
/// groups that are abreast start.
static int64_t getShareBytes(tile::MmaOp op) {
  tile::BufferType rhs = op.getRhs().getType();
  if (op.getSlices() > 1)
    return rhs.getRows() / op.getSlices() * rhs.getSwizzle();
  if (!isAbreast(tile::getLayout(op.getType().getFragment())) &&
      (op.getBands() == 1 || !tile::isFragment(op.getLhs().getType())))
    return 0;
  int64_t columns = getOwnLayout(op).getShape()[kColumnAxis];
  return op.getTransposed() ? columns * rhs.getSwizzle()
                            : rhs.getLayout().getOffset(
                                  int64_t{0}, columns * rhs.getElementBytes());
}

/// ptxas wants each instruction to fit into the registers that a thread starts
/// with, whatever `setmaxnreg` gives it later.
static int64_t getMostColumns(tile::MmaOp op) {
  constexpr int64_t kOtherRegisters = 32, kStep = 64;
  auto kernel = op->getParentOfType<gpu::GPUFuncOp>();
  auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
  int64_t registers = getLaunchRegisters(
      kernel->getAttrOfType<IntegerAttr>(kThreadsAttrName).getInt() *
      (schedule ? schedule.getResidents() : 1));
  return std::max(kStep, 2 * (registers - kOtherRegisters) / kStep * kStep);
}

/// Starts the terms of the sums from `first` to before `end`.
static Value buildWgmma(IRBuilder &b, tile::MmaOp op,
                        tile::MmaOp::Adaptor operands, Value warp,
                        int64_t first, int64_t end) {
  const Layout &whole = tile::getLayout(op.getType().getFragment());
  Layout layout = getOwnLayout(op);
  int64_t groups = whole.warps.getCount() / kGroupWarps,
          abreast = whole.warps.getCount() / layout.warps.getCount(),
          shares =
              op.getSlices() * static_cast<int64_t>(op.getBands()) * abreast;
  if (!fitsTensorCores(op) || layout.warps.getCount() < kGroupWarps ||
      groups % shares != 0 || layout.getShape()[kColumnAxis] > kMaxMmaColumns) {
    op.emitOpError("has types or layouts that no wgmma has");
    return {};
  }
  auto [rows, columns] = layout.getShape();
  RankedTensorType lhs = tile::getTileType(op.getLhs().getType());
  int64_t depth = getDepth(op), groupRows = rows * abreast / groups;
  Type element = lhs.getElementType();
  int64_t step = getMmaDepth(element);
  StringRef type = isFp8(element) ? "e4m3" : element.isBF16() ? "bf16" : "f16";
  // Whether A (from memory) and B are MN-major, which FP8 never is.
  bool turnsLeft = op.getTransposedLhs();
  std::string majors;
  if (!isFp8(element) && !tile::isFragment(lhs))
    majors = turnsLeft ? ", 1" : ", 0";
  if (!isFp8(element))
    majors += op.getTransposed() ? ", 0" : ", 1";

  // A lone group need not be the block's first.
  Int group = groups > 1 ? Int(b, warp) / kGroupWarps : Int::constant(b, 0);
  Descriptors right(
      b, group / (groups / shares) * getShareBytes(op) + operands.getRhs(),
      op.getRhs().getType(),
      op.getTransposed() ? 0
                         : op.getRhs().getType().getLayout().getPanelStride());
  std::optional<Descriptors> left;
  if (auto buffer = dyn_cast<tile::BufferType>(op.getLhs().getType())) {
    Int inShare = shares > 1 ? group % (groups / shares) : group;
    int64_t panelStride = turnsLeft ? buffer.getLayout().getPanelStride() : 0;
    int64_t groupBytes =
        turnsLeft ? groupRows / buffer.getPanelColumns() * panelStride
                  : groupRows * buffer.getSwizzle();
    left.emplace(b, inShare * groupBytes + operands.getLhs(), buffer,
                 panelStride);
  }
  SmallVector<Value> leftRegisters = getRegisters(b, operands.getLhs());
  SmallVector<Value> addend =
      getRegisters(b, first ? Value() : operands.getAddend());

  InlinePtx fence(b);
  fence.reads(addend);
  fence.reads(leftRegisters);
  fence.build("wgmma.fence.sync.aligned;");

  SmallVector<Value> results;
  auto multiplyBlock = [&](int64_t row, int64_t column, int64_t width) {
    SmallVector<Value> sum;
    if (!addend.empty())
      llvm::append_range(sum,
                         ArrayRef(addend).slice(results.size(), width / 2));
    for (int64_t k = first; k < end; k += step) {
      InlinePtx ptx(b);
      bool adds = !sum.empty();
      std::string d =
          adds ? ptx.updates(sum)
               : ptx.writes(SmallVector<Type>(width / 2, b.getF32Type()));
      int64_t block = (row / kMmaRows * depth + k) / step;
      std::string a =
          left ? ptx.reads(turnsLeft ? left->at(k, row) : left->at(row, k))
               : "{" + ptx.reads(ArrayRef(leftRegisters).slice(4 * block, 4)) +
                     "}";
      std::string rhs = ptx.reads(op.getTransposed() ? right.at(column, k)
                                                     : right.at(k, column));
      // The flags scale D, A and B.
      sum = ptx.build(
          llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.f32.{2}.{2} "
                        "{{{3}}, {4}, {5}, {6}, 1, 1{7};",
                        width, step, type, d, a, rhs, adds ? 1 : 0, majors));
    }
    llvm::append_range(results, sum);
  };
  int64_t width = getMostColumns(op);
  for (int64_t row = 0; row < groupRows; row += kMmaRows)
    for (int64_t column = 0; column < columns; column += width)
      multiplyBlock(row, column, std::min(width, columns - column));
  InlinePtx(b).build("wgmma.commit_group.sync.aligned;");
  return vector::FromElementsOp::create(
      b, VectorType::get(std::ssize(results), b.getF32Type()), results);
}

namespace {
struct Wgmma final : RegisterProducts {
  void transpose(IRBuilder &b, Value source, tile::BufferType from,
                 Value target, tile::BufferType to, Value warp,
                 int64_t warps) const override {
    buildTranspose(b, source, from, target, to, warp, warps);
  }

  /// Each `stmatrix` takes what would be one instruction's left operand.
  bool write(IRBuilder &b, Value registers, const Layout &layout, Value buffer,
             tile::BufferType type, std::array<Int, 2> origin) const override {
    if (type.getElementBytes() != 2 || type.getColumns() % kMmaDepth != 0 ||
        layout != getMmaLayout(layout.getShape(),
                               type.getTile().getElementType(),
                               layout.warps.getCount()))
      return false;
    SmallVector<Value> words = getRegisters(b, registers);
    Int lane = Int(b, getPtxEmitter().pin(b, getLane(b))) % kLanes;
    Int row = origin[kRowAxis] + lane % kWarpRows;
    Int column = lane / kWarpRows * kMmaColumnStep;
    for (int64_t first = 0; first < std::ssize(words); first += 4) {
      Point point = layout.registers.locate(2 * first);
      Int address = type.getLayout().getOffset(
          row + point[kRowAxis], (column + point[kColumnAxis]) * 2);
      InlinePtx ptx(b);
      ptx.reads(Value(address + buffer));
      ptx.build("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {" +
                ptx.reads(ArrayRef(words).slice(first, 4)) + "};");
    }
    return true;
  }

  bool isAsynchronous(tile::MmaOp op) const override { return !isWarpMma(op); }

  Value mma(IRBuilder &b, tile::MmaOp op, tile::MmaOp::Adaptor operands,
            Value warp) const override {
    if (isWarpMma(op))
      return buildWarpMma(b, op, operands, warp);
    // Each instruction rounds its sum towards zero. Two in a row do less harm
    // than the roundings of a dot product.
    int64_t depth = getDepth(op),
            run = op->hasAttr(tile::kShortSumsAttrName) ? 2 * kMmaDepth : depth;
    Value sum = buildWgmma(b, op, operands, warp, 0, std::min(run, depth));
    for (int64_t first = run; sum && first < depth; first += run) {
      Value next = buildWgmma(b, op, operands, warp, first,
                              std::min(first + run, depth));
      if (first == run)
        sum = await(b, sum, /*younger=*/1);
      sum = arith::AddFOp::create(b, sum, await(b, next, /*younger=*/0));
    }
    return sum;
  }

  Value await(IRBuilder &b, Value pending, int64_t younger) const override {
    InlinePtx ptx(b);
    ptx.updates(getRegisters(b, pending));
    return vector::FromElementsOp::create(
        b, pending.getType(),
        ptx.build("wgmma.wait_group.sync.aligned " + Twine(younger) + ";"));
  }
};
} // namespace

const RegisterProducts &nvidia::getWgmma() {
  static const Wgmma wgmma;
  return wgmma;
}
