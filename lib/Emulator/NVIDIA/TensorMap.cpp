//===- TensorMap.cpp - The emulator's encoding of tensor maps -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TensorMap.h"

#include "../Block.h"
#include "fa/Runtime/ElementType.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::runtime;
using llvm::Twine;

namespace {
struct Encoding {
  static constexpr uint64_t kMagic = 0x70616d726f736e74;

  uint64_t magic;
  TensorMapDescription tensor;
};
static_assert(sizeof(Encoding) <= sizeof(TensorMap));
} // namespace

static Status validate(const TensorMapDescription &tensor) {
  auto reject = [](const Twine &what, uint64_t value, const Twine &rule) {
    return Error{Error::Kind::InvalidArgument,
                 ("a tensor map's " + what + " is " + Twine(value) +
                  ", but must be " + rule)
                     .str()};
  };
  if (size_t(tensor.type) >= kElementTypeNames.size())
    return reject("type", size_t(tensor.type), "a known one");
  if (tensor.rank < 1 || tensor.rank > TensorMapDescription::kMaxRank)
    return reject("rank", tensor.rank, "from 1 to 5");
  if (tensor.address % 16)
    return reject("address", tensor.address, "a multiple of 16");
  for (unsigned axis = 0; axis < tensor.rank; ++axis) {
    if (uint64_t size = tensor.sizes[axis]; !size || size > uint64_t(1) << 32)
      return reject("size " + Twine(axis), size, "from 1 to 2^32");
    if (uint32_t size = tensor.box[axis]; !size || size > 256)
      return reject("box size " + Twine(axis), size, "from 1 to 256");
    if (uint64_t stride = axis ? tensor.byteStrides[axis - 1] : 0;
        stride % 16 || stride >> 40)
      return reject("stride " + Twine(axis), stride,
                    "a multiple of 16 below 2^40");
  }
  if (!llvm::is_contained({0u, 32u, 64u, 128u}, tensor.swizzleBytes))
    return reject("swizzle", tensor.swizzleBytes, "0, 32, 64 or 128");
  unsigned rowBytes = tensor.box[0] * getTypeBytes(tensor.type);
  if (rowBytes % 16)
    return reject("box row in bytes", rowBytes, "a multiple of 16");
  if (tensor.swizzleBytes && rowBytes > tensor.swizzleBytes)
    return reject("box row in bytes", rowBytes,
                  "within the swizzle's " + Twine(tensor.swizzleBytes));
  return {};
}

Status nvidia::encodeTensorMap(const TensorMapDescription &tensor,
                               TensorMap &map) {
  if (Status status = validate(tensor); !status)
    return status;
  Encoding encoding = {Encoding::kMagic, tensor};
  map = {};
  std::memcpy(&map, &encoding, sizeof(encoding));
  return {};
}

TensorMapDescription nvidia::readTensorMap(const Thread &thread,
                                           uint64_t address) {
  checkAlignment(thread, address, alignof(TensorMap));
  Encoding encoding;
  std::memcpy(&encoding,
              thread.block->grid.global.find(thread, address, sizeof(TensorMap),
                                             /*writes=*/false),
              sizeof(encoding));
  if (encoding.magic != Encoding::kMagic || !validate(encoding.tensor))
    thread.fail("there is no tensor map at " + hex(address));
  return encoding.tensor;
}
