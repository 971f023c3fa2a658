//===- CapturedTensor.cpp - A tensor that a region reads ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CapturedTensor.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;

CapturedTensor::CapturedTensor(IRBuilder &b, const Thread &thread, Value tensor,
                               bool broadcast)
    : b(b), emitter(thread.emitter), host(tensor),
      element(getSignlessElement(tensor.getType())),
      address(buildFormula(b, host.getAddress(), 64)), broadcast(broadcast) {
  constexpr int64_t kEndless = std::numeric_limits<int32_t>::max();
  auto type = cast<RankedTensorType>(tensor.getType());
  for (auto [dim, known] : llvm::enumerate(type.getShape())) {
    Int size = ShapedType::isStatic(known)
                   ? Int::constant(b, std::min(known, kEndless))
                   : buildFormula(b, min(host.getSize(dim), kEndless));
    sizes.push_back(size);
    Int endless = size.like(kEndless);
    limits.push_back(broadcast ? (size == 1).select(endless, size) : size);
  }
}

Int CapturedTensor::has(size_t dim, Value index) const {
  return {b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index,
                                   limits[dim])};
}

Int CapturedTensor::clamp(size_t dim, Value index) const {
  return Int(b, index).min(sizes[dim] - 1).max(0);
}

Int CapturedTensor::isMadeOfRuns(int64_t width) const {
  int64_t bytes = getBytes(element), last = std::ssize(sizes) - 1;
  Guard guard = host.getByteStride(last) == bytes &&
                host.getSize(last) % width == 0 &&
                host.getAddress() % (width * bytes) == 0;
  for (int64_t dim : llvm::seq(last))
    guard &= host.getByteStride(dim) % (width * bytes) == 0;
  return buildGuard(b, guard);
}

Int CapturedTensor::locate(ValueRange indices) const {
  Int at = address;
  // A dimension of size 1 has the stride 0, unless it is taken as contiguous.
  for (auto [dim, index] : llvm::enumerate(indices))
    at = at + host.buildOffset(b, dim,
                               host.isContiguous(dim) && broadcast
                                   ? clamp(dim, index)
                                   : Int(b, index));
  return at;
}

Value CapturedTensor::fromBits(Int bits) const {
  if (element.isInteger(1))
    return ~(bits == 0);
  return b.createOrFold<arith::BitcastOp>(element, bits);
}

Value CapturedTensor::read(ValueRange indices) const {
  Int isInside = Int::constant(b, 1, 1);
  for (auto [dim, index] : llvm::enumerate(indices))
    isInside = isInside & has(dim, index);
  return fromBits(
      {b, emitter.loadIf(b, isInside, locate(indices), 8 * getBytes(element))});
}

Value CapturedTensor::readNear(ValueRange origin, ValueRange indices) const {
  Int at = address;
  for (auto [dim, first, index] : llvm::enumerate(origin, indices)) {
    Int steps = (Int(b, index) - first).resize(64);
    steps = steps + Int(b, first).widen();
    at = at + host.buildOffset(b, dim, Int::constant(b, 1)) * steps;
  }
  return emitter.load(b, Space::Global, at, element);
}

Int CapturedTensor::loadAlong(ValueRange origin, int64_t offset, Int step,
                              int64_t bytes) const {
  Int first(b, origin.back()), isInside = Int::constant(b, 1, 1);
  for (auto [dim, index] : llvm::enumerate(origin.drop_back()))
    isInside = isInside & has(dim, index);
  isInside = isInside & has(origin.size() - 1, first + offset);
  Int at = locate(origin.drop_back());
  at = at + first.resize(64) * step;
  return {b, emitter.loadIf(b, isInside, at + step * offset, 8 * bytes)};
}

Int CapturedTensor::getColumnStep() const {
  Int step = buildFormula(b, host.getByteStride(sizes.size() - 1), 64);
  return step + Int(b, emitter.pin(b, Int::constant(b, 0))).widen();
}

Value CapturedTensor::readAlong(ValueRange origin, int64_t offset,
                                Int step) const {
  return fromBits(loadAlong(origin, offset, step, getBytes(element)));
}

SmallVector<Value> CapturedTensor::readRun(ValueRange origin, int64_t offset,
                                           int64_t width) const {
  int64_t bytes = getBytes(element);
  Value run =
      loadAlong(origin, offset, Int::constant(b, bytes, 64), bytes * width);
  auto parts = vector::ToElementsOp::create(
      b, castVector(b, buildVector(b, run), b.getIntegerType(8 * bytes)));
  return llvm::map_to_vector(parts.getResults(),
                             [&](Value bits) { return fromBits({b, bits}); });
}
