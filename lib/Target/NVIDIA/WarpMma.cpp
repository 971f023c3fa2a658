//===- WarpMma.cpp - Products by single warps -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// With a few queries, most of a wgmma's 64 rows are padding. Here each warp
// multiplies the same 16 rows by its own slice of the keys instead, with
// mma.m16n8k16 (PTX ISA 9.7.14.5.8), whose fragments are those of a wgmma.

#include "Hopper.h"
#include "Ptx.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

bool nvidia::isWarpMma(tile::MmaOp op) {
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

/// Returns whether TMA may overwrite an operand of `op` once it is released. A
/// converter's stores need no fence, and a block with one tile loads Q once.
static bool isRefilledByEngine(tile::MmaOp op) {
  auto isCopied = [](Value operand) {
    auto wait = operand.getDefiningOp<tile::WaitOp>();
    return !tile::isFragment(operand.getType()) &&
           !(wait && wait.getChannel()
                         .getDefiningOp<tile::ChannelOp>()
                         .getConverters());
  };
  auto schedule =
      op->getParentOfType<gpu::GPUFuncOp>()->getAttrOfType<ScheduleAttr>(
          kScheduleAttrName);
  return isCopied(op.getRhs()) ||
         (isCopied(op.getLhs()) && !(schedule && schedule.hasBlockPerTile()));
}

Value nvidia::buildWarpMma(IRBuilder &b, tile::MmaOp op,
                           tile::MmaOp::Adaptor operands, Value warp) {
  RankedTensorType lhs = tile::getTileType(op.getLhs().getType());
  tile::BufferType rhs = op.getRhs().getType();
  int64_t columns = op.getType().getFragment().getDimSize(kColumnAxis);
  StringRef type = lhs.getElementType().isBF16() ? "bf16" : "f16";

  Int lane = getLane(b);
  Int slice = Int(b, warp) * (rhs.getRows() / op.getSlices());
  // Within a 16 x 16 block, the matrices go down first, or across first.
  Int downRow = lane % 16, downColumn = lane / 16 * 8;
  Int acrossRow = downColumn + lane % 8, acrossColumn = lane / 8 % 2 * 8;

  SmallVector<Value> leftRegisters = getRegisters(b, operands.getLhs());
  SmallVector<Value> sums = getRegisters(b, operands.getAddend());
  sums.resize(columns / 2, buildFloat(b, b.getF32Type(), 0));
  for (int64_t k = 0; k < lhs.getDimSize(kColumnAxis); k += kMmaDepth) {
    auto buffer = dyn_cast<tile::BufferType>(op.getLhs().getType());
    SmallVector<Value> left =
        buffer ? loadMatrices(b, operands.getLhs(), buffer, downRow,
                              downColumn + k, false)
               : SmallVector<Value>(ArrayRef(leftRegisters).slice(k / 4, 4));
    for (int64_t n = 0; n < columns; n += 2 * kMmaColumnStep) {
      SmallVector<Value> right =
          op.getTransposed()
              ? loadMatrices(b, operands.getRhs(), rhs, slice + acrossRow + n,
                             acrossColumn + k, false)
              : loadMatrices(b, operands.getRhs(), rhs, slice + downRow + k,
                             downColumn + n, true);
      for (size_t half : {0, 1}) {
        MutableArrayRef<Value> sum =
            MutableArrayRef(sums).slice(n / 2 + 4 * half, 4);
        InlinePtx ptx(b);
        std::string d = ptx.updates(sum), a = ptx.reads(left);
        llvm::copy(
            ptx.build(llvm::formatv(
                "mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32 "
                "{{{1}}, {{{2}}, {{{3}}, {{{1}};",
                type, d, a, ptx.reads(ArrayRef(right).slice(2 * half, 2)))),
            sum.begin());
      }
    }
  }
  // One lane will release the buffers for all. ptxas moves the last products
  // behind that release, so nothing else would keep TMA behind their loads.
  if (isRefilledByEngine(op))
    getHopper().getCopyEngine()->publishStores(b);
  getPtxEmitter().syncWarp(b);
  return vector::FromElementsOp::create(
      b, VectorType::get(std::ssize(sums), b.getF32Type()), sums);
}
