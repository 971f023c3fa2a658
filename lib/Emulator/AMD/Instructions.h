//===- Instructions.h - Decoders of AMD's intrinsics ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_AMD_INSTRUCTIONS_H
#define FA_EMULATOR_AMD_INSTRUCTIONS_H

#include "../Thread.h"
#include "Chip.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstring>
#include <functional>
#include <optional>

namespace fa_mlir::emulator::amd {

/// An argument or a result of a call. No two of one call share a slot.
struct Operand {
  unsigned slot;
  unsigned bytes;
};

inline std::byte *locate(const Thread &thread, Operand operand) {
  return reinterpret_cast<std::byte *>(thread.slots + operand.slot);
}

template <typename T>
T read(const Thread &thread, Operand operand) {
  T value;
  std::memcpy(&value, locate(thread, operand), sizeof(T));
  return value;
}

template <typename T>
void write(const Thread &thread, Operand operand, T value) {
  std::memcpy(locate(thread, operand), &value, sizeof(T));
}

using Action = std::function<void(Thread &)>;

/// A call that LLVM's verifier has accepted, so its operands have the types of
/// the intrinsic, and its immediates are constants.
struct Call {
  /// What a decoder returns for a form that it does not emulate.
  Action refuse(const llvm::Twine &reason) {
    refusal = reason.str();
    return nullptr;
  }
  uint64_t getImmediate(unsigned index) const { return *constants[index]; }

  /// Without "llvm.amdgcn." and the suffixes of overloaded types.
  llvm::StringRef name;
  Chip chip;
  llvm::SmallVector<Operand> operands, results;
  /// The value of each operand that is a constant integer.
  llvm::SmallVector<std::optional<uint64_t>> constants;
  std::string refusal;
};

// Arithmetic.cpp
Action decodeIndex(Call &call);
Action decodeLaneCount(Call &call);
Action decodeFunction(Call &call);
Action decodeMedian(Call &call);
Action decodeBytePermute(Call &call);
Action decodeToFloat8(Call &call);
Action decodeFromFloat8(Call &call);
Action decodeScaledFromFloat8(Call &call);

// CrossLane.cpp
Action decodeReadLane(Call &call);
Action decodeBallot(Call &call);
Action decodePermute(Call &call);
Action decodeSwizzle(Call &call);
Action decodeDPP(Call &call);
Action decodeSwap(Call &call);
Action decodeTransposingRead(Call &call);

// MFMA.cpp
Action decodeMFMA(Call &call);
Action decodeScaledMFMA(Call &call);

// Memory.cpp
Action decodeMakeResource(Call &call);
Action decodeBufferAccess(Call &call);
Action decodeBufferLoadToLDS(Call &call);
Action decodeGlobalLoadToLDS(Call &call);

// Workgroup.cpp
Action decodeBarrier(Call &call);
Action decodeWaveBarrier(Call &call);
Action decodeWait(Call &call);
Action decodeSleep(Call &call);

} // namespace fa_mlir::emulator::amd

#endif // FA_EMULATOR_AMD_INSTRUCTIONS_H
