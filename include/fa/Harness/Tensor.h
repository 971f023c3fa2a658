//===- Tensor.h - An argument in the host's memory ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_TENSOR_H
#define FA_HARNESS_TENSOR_H

#include "fa/Runtime/Executable.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/MemoryBuffer.h"

#include <optional>

namespace fa_mlir::harness {

using runtime::ElementType;
using runtime::Result;
using runtime::Status;

inline runtime::Error invalid(const llvm::Twine &message) {
  return {runtime::Error::Kind::InvalidArgument, message.str()};
}

/// Returns `value` rounded to the nearest of a floating-point type.
double roundTo(ElementType type, double value);

/// Returns the distance from 1 to the next number of a floating-point type.
double getEpsilon(ElementType type);

/// Returns a shape and a type as in MLIR: `2x3xf32`.
std::string printType(llvm::ArrayRef<int64_t> shape, ElementType type);

/// Contiguous elements; with rank 0, a scalar.
class Tensor {
public:
  static constexpr int64_t kMaxBytes = int64_t(1) << 34;

  /// Returns a tensor of NaN or -1, in which whatever is never written stands
  /// out.
  static Result<Tensor> create(llvm::ArrayRef<int64_t> shape, ElementType type);

  ElementType getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  llvm::MutableArrayRef<char> getBytes() const { return storage->getBuffer(); }
  int64_t size() const;
  /// Returns the size of the row dimension of a Q, K, V or O in any form.
  int64_t getLength() const { return shape[shape.size() - 3]; }
  int64_t getHeads() const { return shape[shape.size() - 2]; }

  /// Returns the index of the element at `position`, unless that is outside.
  /// With `broadcasts`, a size of 1 stands for every coordinate.
  std::optional<int64_t> locate(llvm::ArrayRef<int64_t> position,
                                bool broadcasts) const;

  bool holdsFloats() const {
    return type <= ElementType::F32 || type == ElementType::F8E4M3;
  }
  double get(int64_t index) const;
  void set(int64_t index, double value);

  /// Returns an element's bits, with zeros above them.
  uint64_t getBits(int64_t index) const;
  /// An unsigned element past the range of the result saturates.
  int64_t getInteger(int64_t index) const;
  void setInteger(int64_t index, int64_t value);

  /// Describes it, or a copy of it at `address`, to the runtime.
  runtime::ArgumentValue describe(void *address) const;

private:
  ElementType type = ElementType::F32;
  std::vector<int64_t> shape;
  std::unique_ptr<llvm::WritableMemoryBuffer> storage;
};

/// An entry's arguments, in its order.
using Tensors = std::vector<Tensor>;

} // namespace fa_mlir::harness

#endif // FA_HARNESS_TENSOR_H
