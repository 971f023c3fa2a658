//===- Tensor.cpp - An argument in the host's memory ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Tensor.h"

#include "fa/Runtime/ElementType.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>
#include <cstring>

using namespace fa_mlir::harness;
using fa_mlir::runtime::getTypeBytes;
using llvm::APFloat;

static const llvm::fltSemantics &getSemantics(ElementType type) {
  return type == ElementType::BF16     ? APFloat::BFloat()
         : type == ElementType::F8E4M3 ? APFloat::Float8E4M3FN()
         : type == ElementType::F16    ? APFloat::IEEEhalf()
                                       : APFloat::IEEEsingle();
}

static APFloat convert(ElementType type, double value) {
  APFloat result(value);
  bool inexact = false;
  result.convert(getSemantics(type), APFloat::rmNearestTiesToEven, &inexact);
  return result;
}

double fa_mlir::harness::roundTo(ElementType type, double value) {
  return convert(type, value).convertToDouble();
}

double fa_mlir::harness::getEpsilon(ElementType type) {
  return std::ldexp(2, -int(APFloat::semanticsPrecision(getSemantics(type))));
}

std::string fa_mlir::harness::printType(llvm::ArrayRef<int64_t> shape,
                                        ElementType type) {
  std::string text;
  for (int64_t size : shape)
    text += std::to_string(size) + 'x';
  return text.append(runtime::getTypeName(type));
}

Result<Tensor> Tensor::create(llvm::ArrayRef<int64_t> shape, ElementType type) {
  // Zeros are passed over, so that the strides cannot overflow either.
  auto bytes = static_cast<uint64_t>(getTypeBytes(type));
  for (int64_t size : shape)
    bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size ? size : 1);
  if (bytes > kMaxBytes)
    return invalid(printType(shape, type) + " is over the limit of " +
                   llvm::Twine(kMaxBytes >> 30) + " GiB");

  Tensor tensor;
  tensor.type = type;
  tensor.shape = shape.vec();
  tensor.storage = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      llvm::is_contained(shape, 0) ? 0 : bytes, "", llvm::Align(256));
  if (!tensor.storage)
    return invalid("there is no memory for " + printType(shape, type));
  llvm::fill(tensor.getBytes(), '\xff');
  return tensor;
}

int64_t Tensor::size() const {
  return std::ssize(getBytes()) / getTypeBytes(type);
}

std::optional<int64_t> Tensor::locate(llvm::ArrayRef<int64_t> position,
                                      bool broadcasts) const {
  int64_t index = 0;
  for (auto [size, coordinate] : llvm::zip_equal(shape, position)) {
    if (broadcasts && size == 1)
      continue;
    if (coordinate < 0 || coordinate >= size)
      return std::nullopt;
    index = index * size + coordinate;
  }
  return index;
}

uint64_t Tensor::getBits(int64_t index) const {
  uint64_t bits = 0;
  int64_t bytes = getTypeBytes(type);
  std::memcpy(&bits, getBytes().data() + index * bytes, bytes);
  return bits;
}

double Tensor::get(int64_t index) const {
  if (type == ElementType::BF16)
    return std::bit_cast<float>(static_cast<uint32_t>(getBits(index) << 16));
  llvm::APInt bits(8 * getTypeBytes(type), getBits(index));
  return APFloat(getSemantics(type), bits).convertToDouble();
}

void Tensor::set(int64_t index, double value) {
  uint64_t bits = convert(type, value).bitcastToAPInt().getZExtValue();
  int64_t bytes = getTypeBytes(type);
  std::memcpy(getBytes().data() + index * bytes, &bits, bytes);
}

int64_t Tensor::getInteger(int64_t index) const {
  using enum ElementType;
  uint64_t bits = getBits(index);
  if (llvm::is_contained({I8, I16, I32, I64}, type))
    return llvm::SignExtend64(bits, 8 * getTypeBytes(type));
  return static_cast<int64_t>(std::min<uint64_t>(bits, INT64_MAX));
}

void Tensor::setInteger(int64_t index, int64_t value) {
  int64_t bytes = getTypeBytes(type);
  std::memcpy(getBytes().data() + index * bytes, &value, bytes);
}

fa_mlir::runtime::ArgumentValue Tensor::describe(void *address) const {
  runtime::ArgumentValue value = {address, type,
                                  static_cast<unsigned>(shape.size())};
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
    value.sizes[dim] = shape[dim];
    value.strides[dim] = stride;
  }
  return value;
}
