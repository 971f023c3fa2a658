//===- OpenMatrices.cpp - Cooperative matrices of a known layout ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An invocation may read and write its own elements of a cooperative matrix,
// but Vulkan does not say which those are. Where the runtime has found out,
// fragments are ordinary registers, and matrices only for the time of a
// product.

#include "Spirv.h"

#include "fa/Runtime/OpenMatrix.h"

#include "mlir/Dialect/SCF/Utils/Utils.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

using ::fa_mlir::runtime::OpenMatrix;
using Use = OpaqueProducts::Use;

Layout vulkan::getOpenLayout(Point shape, int64_t lanes, int64_t subgroups) {
  const OpenMatrix &matrix = *OpenMatrix::find(lanes);
  auto [rows, columns] = shape;
  int64_t size = matrix.size, own = rows / subgroups;
  Layout layout = {{}, {}, {{subgroups, {own, 0}}}};
  for (Point step : matrix.elements)
    layout.registers.push_back({2, step});
  layout.registers.append(
      Digits{{columns / size, {0, size}}, {own / size, {size, 0}}});
  for (Point step : matrix.lanes)
    if (step != Point{})
      layout.lanes.push_back({2, step});
  return layout;
}

/// Returns the matrices that `elements` make up.
static SmallVector<Value> close(IRBuilder &b, Type type,
                                ArrayRef<Value> elements) {
  SmallVector<Value> matrices;
  for (; !elements.empty();
       elements = elements.drop_front(OpenMatrix::kLength)) {
    Value matrix = spirv::CompositeConstructOp::create(b, type, elements[0]);
    for (int32_t index : llvm::seq(1, OpenMatrix::kLength))
      matrix =
          spirv::CompositeInsertOp::create(b, elements[index], matrix, index);
    matrices.push_back(matrix);
  }
  return matrices;
}

/// Returns the matrices of a left factor. One that `isResident` is made before
/// its loop, and waited for there: NVIDIA's driver would otherwise wait in each
/// trip, and so for the loads of the next tile too.
static SmallVector<Value> closeLeft(IRBuilder b, Type type, Value vector,
                                    bool isResident) {
  Int zero = Int::constant(b, 0);
  if (isResident) {
    b.setInsertionPointAfterValue(vector);
    // No grid has a third axis, which a driver cannot know.
    zero = {b, arith::IndexCastUIOp::create(
                   b, b.getI32Type(),
                   gpu::BlockIdOp::create(b, gpu::Dimension::z))};
  }
  auto pairType = VectorType::get(
      2, cast<spirv::CooperativeMatrixType>(type).getElementType());
  SmallVector<Value> halves;
  for (Value word : getRegisters(b, castVector(b, vector, b.getI32Type()))) {
    Value pair = spirv::BitcastOp::create(b, pairType, Int(b, word) ^ zero);
    for (int32_t half : {0, 1})
      halves.push_back(spirv::CompositeExtractOp::create(b, pair, half));
  }
  return close(b, type, halves);
}

Value vulkan::buildOpenProduct(IRBuilder &b, tile::MmaOp op,
                               tile::MmaOp::Adaptor operands) {
  int64_t lanes = tile::getLayout(op.getLhs().getType()).lanes.getCount(),
          size = OpenMatrix::find(lanes)->size;
  const OpaqueProducts &unit = getCooperativeMatrices(lanes);
  Type element = getElementTypeOrSelf(op.getLhs()), f32 = b.getF32Type();

  SmallVector<Value> lefts = closeLeft(
      b, unit.getMatrixType(size, element, Use::Left), operands.getLhs(),
      /*isResident=*/op.getLhs().getParentRegion() != op->getParentRegion());
  SmallVector<Value> sums = close(b, unit.getMatrixType(size, f32, Use::Sum),
                                  getRegisters(b, operands.getAddend()));
  int64_t steps =
      tile::getTileType(op.getLhs().getType()).getDimSize(kColumnAxis) / size;
  int64_t columns =
      tile::getTileType(op.getType()).getDimSize(kColumnAxis) / size;
  SmallVector<Value> elements;
  for (Value sum : unit.multiplyAll(
           b, size, lefts, operands.getRhs(), op.getRhs().getType(),
           {std::ssize(lefts) / steps, columns}, op.getTransposed(), sums))
    for (int32_t index : llvm::seq(OpenMatrix::kLength))
      elements.push_back(spirv::CompositeExtractOp::create(b, sum, index));
  return buildVector(b, elements);
}

/// NVIDIA's driver moves Q and O between registers once a trip, and left to
/// itself it makes eight copies of a loop, which spill more. lavapipe would
/// only take longer to compile.
void vulkan::unrollOpenLoops(gpu::GPUFuncOp kernel, int64_t lanes) {
  constexpr int64_t kCopies = 4;
  if (lanes != 32)
    return;
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) {
    if (loop.getConstantStep() == 1 &&
        !loop.getOps<spirv::CompositeInsertOp>().empty() &&
        !loop.getOps<spirv::KHRCooperativeMatrixMulAddOp>().empty())
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    loop->setAttr(kUnrolledAttrName, UnitAttr::get(loop.getContext()));
    (void)loopUnrollByFactor(loop, kCopies);
  }
}
