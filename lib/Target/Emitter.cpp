//===- Emitter.cpp - What all targets build alike -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Target/Emitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;

Value fa::buildVector(IRBuilder &b, ArrayRef<Value> elements) {
  return vector::FromElementsOp::create(
      b, VectorType::get(std::ssize(elements), elements.front().getType()),
      elements);
}

Value fa::castVector(IRBuilder &b, Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  int64_t count = type.getNumElements() * type.getElementTypeBitWidth() /
                  element.getIntOrFloatBitWidth();
  return b.createOrFold<vector::BitCastOp>(VectorType::get(count, element),
                                           vector);
}

Value Emitter::loadIf(IRBuilder &b, Value condition, Value address,
                      unsigned bits) const {
  auto read = [&]() -> SmallVector<Value> {
    return {load(b, Space::Global, address, b.getIntegerType(bits))};
  };
  return buildIf(b, condition, Value(Int::constant(b, 0, bits)), read)
      .getResult(0);
}

Value Emitter::widenRun(IRBuilder &b, Value run, Type element) const {
  SmallVector<Value> words;
  for (Value pair :
       vector::ToElementsOp::create(b, castVector(b, run, b.getI16Type()))
           .getResults()) {
    Value wide = widenFp8(b, pair);
    if (!element.isF16())
      wide = narrowRoughly(b, convertFloat(b, wide, b.getF32Type()), element);
    words.push_back(
        vector::ExtractOp::create(b, castVector(b, wide, b.getI32Type()), 0));
  }
  return buildVector(b, words);
}

SmallVector<Value> OpaqueProducts::multiplyAll(IRBuilder &b, int64_t size,
                                               ValueRange lefts, Value buffer,
                                               tile::BufferType type,
                                               Point count, bool transposed,
                                               SmallVector<Value> sums) const {
  auto [rows, columns] = count;
  int64_t steps = std::ssize(lefts) / rows;
  if (sums.empty())
    sums.assign(rows * columns,
                getZeros(b, getMatrixType(size, b.getF32Type(), Use::Sum)));

  Type right = getMatrixType(size, type.getTile().getElementType(), Use::Right);
  for (int64_t step : llvm::seq(steps)) {
    for (int64_t column : llvm::seq(columns)) {
      auto [down, across] =
          transposed ? Point{column, step} : Point{step, column};
      Int address = Int(b, buffer) +
                    type.getLayout().getOffset(
                        down * size, across * size * type.getElementBytes());
      Value factor =
          load(b, right, address, type.getLayout().getPitch(), transposed);
      for (int64_t row : llvm::seq(rows)) {
        Value &sum = sums[row * columns + column];
        sum = multiply(b, lefts[row * steps + step], factor, sum);
      }
    }
  }
  return sums;
}
