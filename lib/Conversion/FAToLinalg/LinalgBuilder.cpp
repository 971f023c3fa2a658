//===- LinalgBuilder.cpp - A vocabulary for plain linalg ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

Value LinalgBuilder::generic(StringRef loops, ArrayRef<Indexed> inputs,
                             Indexed output,
                             function_ref<Value(ValueRange)> buildBody) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  auto addMap = [&](StringRef letters) {
    SmallVector<unsigned> dims;
    for (char letter : letters)
      dims.push_back(loops.find(letter));
    maps.push_back(
        AffineMap::getMultiDimMapWithTargets(loops.size(), dims, getContext()));
  };
  for (const Indexed &input : inputs) {
    tensors.push_back(input.tensor);
    addMap(input.letters);
  }
  addMap(output.letters);

  SmallVector<utils::IteratorType> iterators;
  for (char letter : loops)
    iterators.push_back(output.letters.contains(letter)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  auto result = linalg::GenericOp::create(
      *this, output.tensor.getType(), tensors, output.tensor, maps, iterators,
      [&](OpBuilder &body, Location, ValueRange elements) {
        InsertionGuard guard(*this);
        setInsertionPointToEnd(body.getInsertionBlock());
        linalg::YieldOp::create(*this, buildBody(elements));
      });
  return result.getResult(0);
}

ValueRange LinalgBuilder::loop(
    Value end, int64_t step, ValueRange state,
    function_ref<SmallVector<Value>(Int, ValueRange)> buildBody) {
  Value begin = index(0), stride = index(step);
  auto result = scf::ForOp::create(
      *this, begin, end, stride, state,
      [&](OpBuilder &body, Location, Value at, ValueRange current) {
        InsertionGuard guard(*this);
        setInsertionPointToEnd(body.getInsertionBlock());
        scf::YieldOp::create(*this, buildBody({*this, at}, current));
      });
  return result.getResults();
}

Value LinalgBuilder::empty(ArrayRef<OpFoldResult> sizes) {
  return tensor::EmptyOp::create(*this, sizes, getF64Type());
}

Value LinalgBuilder::filled(ArrayRef<OpFoldResult> sizes, Value value) {
  return linalg::FillOp::create(*this, value, empty(sizes)).getResult(0);
}

Value LinalgBuilder::extract(Value tensor, ValueRange position) {
  Value element = tensor::ExtractOp::create(*this, tensor, position);
  if (!element.getType().isUnsignedInteger())
    return element;
  // `arith` takes only signless types. In LLVM the two are one, and the cast
  // folds away.
  return UnrealizedConversionCastOp::create(
             *this, getSignlessElement(tensor.getType()), element)
      .getResult(0);
}

/// LLVM has no FP8. In the low bits of an f32's exponent and the high bits of
/// its fraction, the same bits are a number 2^120 times smaller.
static Value widenFp8(LinalgBuilder &b, Value value) {
  constexpr int32_t kSign = INT32_MIN, kMagnitude = 0x7f << 20;
  Int byte(b, arith::BitcastOp::create(b, b.getI8Type(), value));
  Int bits = byte.resize(32) * (1 << 20) & (kSign | kMagnitude);
  Value small = b.widen(arith::BitcastOp::create(b, b.getF32Type(), bits));
  Value number = arith::MulFOp::create(b, small, b.real(0x1p120));
  Int isNaN = (bits & kMagnitude) == kMagnitude;
  return isNaN.select(b.real(std::numeric_limits<double>::quiet_NaN()), number);
}

Value LinalgBuilder::widen(Value value) {
  if (value.getType().isF64())
    return value;
  if (isFp8(value.getType()))
    return widenFp8(*this, value);
  return arith::ExtFOp::create(*this, getF64Type(), value);
}

// Goes through f32, since few machines or libraries round f64 to 16 bits.
Value LinalgBuilder::narrow(Value value, Type type) {
  if (value.getType().isF64())
    value = arith::TruncFOp::create(*this, getF32Type(), value);
  return type.isF32() ? value : arith::TruncFOp::create(*this, type, value);
}

Value LinalgBuilder::isEqual(Value value, double number) {
  return arith::CmpFOp::create(*this, arith::CmpFPredicate::OEQ, value,
                               real(number));
}

Value LinalgBuilder::normalize(Value partial, Value sum, Type type) {
  Value mean = arith::DivFOp::create(*this, partial, sum);
  Value isEmpty = isEqual(sum, 0);
  return narrow(arith::SelectOp::create(*this, isEmpty, real(0), mean), type);
}

Value LinalgBuilder::logSumExp(Value max, Value sum,
                               std::optional<int64_t> component) {
  Value log = math::LogOp::create(*this, sum);
  return narrow(!component ? Value(arith::AddFOp::create(*this, max, log))
                : *component == 0 ? max
                                  : log,
                getF32Type());
}

Int LinalgBuilder::index(int64_t number) {
  return {*this, arith::ConstantIndexOp::create(*this, number)};
}

Int LinalgBuilder::size(Value tensor, unsigned dim) {
  return {*this, createOrFold<tensor::DimOp>(tensor, dim)};
}

Slice::Slice(IRBuilder &b, Value tensor)
    : b(b), tensor(tensor), sizes(tensor::getMixedSizes(b, b.getLoc(), tensor)),
      offsets(sizes.size(), b.getIndexAttr(0)),
      strides(sizes.size(), b.getIndexAttr(1)), fixed(sizes.size()) {}

Slice &Slice::narrow(unsigned dim, Value first, OpFoldResult count) {
  offsets[dim] = first;
  sizes[dim] = count;
  return *this;
}

Slice &Slice::fix(std::optional<unsigned> dim, Value index) {
  if (!dim)
    return *this;
  fixed.set(*dim);
  return narrow(*dim, index, b.getIndexAttr(1));
}

Slice &Slice::pick(std::optional<int64_t> component) {
  if (!component)
    return *this;
  return fix(sizes.size() - 1, arith::ConstantIndexOp::create(b, *component));
}

Value Slice::read() const {
  SmallVector<int64_t> shape;
  for (auto [dim, size] : llvm::enumerate(decomposeMixedValues(sizes).first))
    if (!fixed[dim])
      shape.push_back(size);
  return tensor::ExtractSliceOp::create(
      b, cast<RankedTensorType>(tensor.getType()).clone(shape), tensor, offsets,
      sizes, strides);
}

Value Slice::write(Value part) const {
  return tensor::InsertSliceOp::create(b, part, tensor, offsets, sizes,
                                       strides);
}
