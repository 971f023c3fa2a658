//===- Instructions.h - The meanings of PTX instructions ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_INSTRUCTIONS_H
#define FA_EMULATOR_NVIDIA_INSTRUCTIONS_H

#include "../Thread.h"
#include "PTX.h"

#include <bit>
#include <cmath>
#include <functional>

namespace fa_mlir::emulator::nvidia {

/// What a thread does for one statement.
using Action = std::function<void(Thread &)>;

/// A decoder takes from a statement the modifiers that it implements. It
/// returns nothing for operands that it does not, and a modifier that is left
/// over makes the instruction unknown too.
using Decoder = Action(Statement &);

// Arithmetic.cpp
Decoder decodeMove, decodeInteger, decodeCompare, decodeSelect, decodePermute,
    decodeApproximation, decodeDivide, decodeConvert;
// FloatArithmetic.cpp
Decoder decodeFloatArithmetic, decodeExtremum;
// Memory.cpp
Decoder decodeLoadStore, decodeMatrixLoadStore, decodeFence;
// StrongAccess.cpp
Decoder decodeStrongLoadStore, decodeAtomic, decodeSleep;
// Warp.cpp
Decoder decodeShuffle, decodeVote, decodeElect, decodeWarpBarrier,
    decodeRegisterLimit;
// NamedBarrier.cpp, MBarrier.cpp
Decoder decodeBarrier, decodeMBarrier;
// ClusterInstructions.cpp
Decoder decodeClusterBarrier, decodeMapAddress, decodeGridDependency;
// AsyncCopy.cpp
Decoder decodeAsyncCopy;
// BulkStore.cpp
Decoder decodeBulkStore, decodeBulkGroup;
// TensorCopy.cpp
Decoder decodeCopy, decodePrefetch;
// WarpProduct.cpp
Decoder decodeWarpProduct;
// WGMMA.cpp
Decoder decodeWGMMA;
// Tcgen05/Core.cpp
Decoder decodeTcgen05;

inline uint64_t read(const Thread &thread, const Operand &operand) {
  uint64_t value = operand.kind == Operand::Kind::Register
                       ? thread.slots[operand.slot] & operand.value
                       : operand.value;
  return operand.negated ? !value : value;
}

inline float readFloat(const Thread &thread, const Operand &operand) {
  return std::bit_cast<float>(uint32_t(read(thread, operand)));
}

/// What `.ftz` does to an input or a result.
inline float flush(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0f, value)
                                                : value;
}

inline uint64_t readAddress(const Thread &thread, const Operand &address) {
  return read(thread, address.elements.front()) + address.value;
}

inline void write(const Thread &thread, const Operand &operand,
                  uint64_t value) {
  if (operand.kind == Operand::Kind::Register)
    thread.slots[operand.slot] = value & operand.value;
}

/// Writes `d` or `d|p`.
inline void write(const Thread &thread, const Operand &operand, uint64_t value,
                  bool predicate) {
  if (operand.kind != Operand::Kind::Pair)
    return write(thread, operand, value);
  write(thread, operand.elements[0], value);
  write(thread, operand.elements[1], predicate);
}

/// The elements of a vector, or else the operand itself.
inline std::vector<Operand> flatten(const Operand &operand) {
  return operand.kind == Operand::Kind::Vector ? operand.elements
                                               : std::vector{operand};
}

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_INSTRUCTIONS_H
