//===- Opaque.cpp - A warp's opaque matrices ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An opaque fragment becomes the warp's matrices, row by row.

#include "Rows.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

using Use = OpaqueProducts::Use;

static Type getMatrixType(const Thread &thread, SealedType type) {
  Type element = type.getFragment().getElementType();
  return thread.opaqueProducts->getMatrixType(
      type.getSize(), element, element.isF32() ? Use::Sum : Use::Left);
}

static int64_t countMatrices(SealedType type) {
  return type.getMatrices()[kRowAxis] * type.getMatrices()[kColumnAxis];
}

namespace {
/// Passes a fragment through the warp's rows of a buffer, in pieces that fill
/// them.
class Passage {
public:
  /// Moves the matrix, or the run of registers, with that index.
  using Move = function_ref<void(int64_t index, Value address)>;

  Passage(IRBuilder &b, const Thread &thread, SealedType type,
          BufferType scratch, Value buffer)
      : layout(getLayout(type.getFragment())),
        runs(layout, type.getFragment().getElementType()),
        pitch(scratch.getLayout().getPitch()), b(b), thread(thread), type(type),
        bytes(getBytes(type.getFragment().getElementType())),
        width(scratch.getPanelBytes() / bytes),
        start(Int(b, thread.warp) * (type.getSize() * pitch) + buffer) {}

  void run(Move moveMatrix, Move moveRun, bool seals) const {
    for (int64_t down : llvm::seq(type.getMatrices()[kRowAxis])) {
      for (int64_t first = 0; first < layout.getShape()[kColumnAxis];
           first += width) {
        for (bool isMatrices : {!seals, seals}) {
          thread.opaqueProducts->sync(b);
          if (isMatrices)
            moveMatrices(down, first, moveMatrix);
          else
            moveRuns(down, first, moveRun);
        }
      }
    }
  }

  const Layout &layout;
  const Runs runs;
  const int64_t pitch;

private:
  void moveMatrices(int64_t down, int64_t first, Move move) const {
    int64_t size = type.getSize(), across = type.getMatrices()[kColumnAxis];
    for (int64_t index :
         llvm::seq(first / size, std::min((first + width) / size, across)))
      move(down * across + index, start + (index * size - first) * bytes);
  }

  void moveRuns(int64_t down, int64_t first, Move move) const {
    Int lane(b, thread.lane);
    Int own = start + locate(layout.lanes, lane, kRowAxis) * pitch;
    own = own + locate(layout.lanes, lane, kColumnAxis) * bytes;
    runs.forEach([&](int64_t index, Point point) {
      int64_t column = point[kColumnAxis] - first;
      if (point[kRowAxis] == down * type.getSize() && column >= 0 &&
          column < width)
        move(index, own + column * bytes);
    });
  }

  IRBuilder &b;
  const Thread &thread;
  SealedType type;
  int64_t bytes, width;
  Int start;
};
} // namespace

static Replacement lowerSeal(IRBuilder &b, const Thread &thread, SealOp op,
                             Operands<SealOp> operands) {
  const OpaqueProducts &unit = *thread.opaqueProducts;
  Type matrix = getMatrixType(thread, op.getType());
  SmallVector<Value> matrices(countMatrices(op.getType()));
  if (getElementTypeOrSelf(op.getFragment()).isF32() &&
      matchPattern(op.getFragment(), m_PosZeroFloat())) {
    llvm::fill(matrices, unit.getZeros(b, matrix));
    return {matrices};
  }
  Value elements =
      unpack(b, only(operands.getFragment()), op.getFragment().getType());
  Passage passage(b, thread, op.getType(), op.getScratch().getType(),
                  only(operands.getScratch()));
  passage.run(
      [&](int64_t index, Value address) {
        matrices[index] =
            unit.load(b, matrix, address, passage.pitch, /*transposed=*/false);
      },
      [&](int64_t index, Value address) {
        thread.emitter.store(b, Space::Shared, address,
                             passage.runs.get(b, elements, index));
      },
      /*seals=*/true);
  return {matrices};
}

static Value lowerUnseal(IRBuilder &b, const Thread &thread, UnsealOp op,
                         Operands<UnsealOp> operands) {
  Passage passage(b, thread, op.getOpaque().getType(),
                  op.getScratch().getType(), only(operands.getScratch()));
  auto runType =
      VectorType::get(passage.runs.width, op.getType().getElementType());
  SmallVector<Value> elements(passage.layout.registers.getCount());
  passage.run(
      [&](int64_t index, Value address) {
        thread.opaqueProducts->store(b, operands.getOpaque()[index], address,
                                     passage.pitch);
      },
      [&](int64_t index, Value address) {
        Value run = thread.emitter.load(b, Space::Shared, address, runType);
        llvm::copy(vector::ToElementsOp::create(b, run).getResults(),
                   &elements[index]);
      },
      /*seals=*/false);
  return pack(b, buildVector(b, elements), op.getType());
}

static Replacement lowerMma(IRBuilder &b, const Thread &thread, OpaqueMmaOp op,
                            Operands<OpaqueMmaOp> operands) {
  return {thread.opaqueProducts->multiplyAll(
      b, op.getType().getSize(), operands.getLhs(), only(operands.getRhs()),
      op.getRhs().getType(), op.getType().getMatrices(), op.getTransposed(),
      operands.getAddend())};
}

void fa::populateOpaquePatterns(RewritePatternSet &patterns,
                                TypeConverter &converter,
                                const Thread &thread) {
  converter.addConversion([&](SealedType type, SmallVectorImpl<Type> &parts) {
    parts.append(countMatrices(type), getMatrixType(thread, type));
    return success();
  });
  addLowering(patterns, thread, lowerSeal);
  addLowering(patterns, thread, lowerUnseal);
  addLowering(patterns, thread, lowerMma);
}
