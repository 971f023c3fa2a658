//===- MatrixDescriptor.h - Operands of products in shared memory ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_MATRIXDESCRIPTOR_H
#define FA_EMULATOR_NVIDIA_MATRIXDESCRIPTOR_H

#include "../MatrixProduct.h"
#include "../Thread.h"

namespace fa_mlir::emulator::nvidia {

/// A matrix of 16-bit elements with 16 steps along K (PTX ISA 9.7.15.5.1.2).
/// One of 8-bit elements has 32, and lies as if each two were one element.
/// `row` counts along M for A, and along N for B.
struct MatrixDescriptor {
  static constexpr unsigned kDepth = 16;

  explicit MatrixDescriptor(uint64_t bits);

  /// Reads rows `first` to `last` on behalf of `readers`, as asynchronous work
  /// that ends at `end`. `matrix` holds `pitch` rows for each step along K.
  void read(std::span<const Thread> readers, Stamp end, InputType type,
            bool transposed, unsigned first, unsigned last, uint16_t *matrix,
            unsigned pitch) const;

  /// The address of the chunk that has steps `k` to `k + 7` of one row.
  uint32_t locateKMajor(unsigned row, unsigned k) const;
  /// The address of the chunk that has one step of rows `row` to `row + 7`.
  /// For 8-bit elements `row` counts pairs of rows, and `k` single steps.
  uint32_t locateMNMajor(unsigned row, unsigned k) const;

  uint32_t start;
  uint32_t leadingOffset;
  uint32_t strideOffset;
  unsigned baseOffset;
  unsigned swizzleBytes;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_MATRIXDESCRIPTOR_H
