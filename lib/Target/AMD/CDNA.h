//===- CDNA.h - AMD's CDNA GPUs -------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_AMD_CDNA_H
#define FA_TARGET_AMD_CDNA_H

#include "../Common/LLVMBackend.h"

namespace mlir::fa::amd {

/// A group has one wave on each SIMD of a compute unit.
constexpr int64_t kLanes = 64, kGroupWaves = 4;

struct CdnaChip : Chip {
  /// Whether it is CDNA 4, which has MFMAs of twice the depth, transposing
  /// reads, wide loads to LDS, and FP8 in the OCP encoding.
  bool isCdna4;
};

/// The two sizes of MFMA. The wide one leaves more time to the softmax.
constexpr int64_t kWide = 32, kNarrow = 16;

/// The MFMAs whose result has `size` rows and columns, and the layouts that go
/// with them.
struct MfmaShape {
  const CdnaChip &chip;
  int64_t size;

  /// Returns how many lanes share a query.
  int64_t getParts() const { return kLanes / size; }
  /// Returns the type in which `input` is multiplied.
  Type getOperandType(Type input) const;
  /// Returns how many terms one instruction adds to each sum.
  int64_t getDepth(Type operand) const;
  /// Returns what the depth of Q and K is a multiple of.
  int64_t getQueryStep(Type input) const;
  /// Returns how many results take turns at the `columns` of a product.
  int64_t getInterleave(int64_t columns) const;

  /// Returns the layout of a product, or of weights, whose `waves` each hold
  /// consecutive rows.
  Layout getProductLayout(Point shape, int64_t waves) const;
  /// Returns the layout of queries that `stack` shares of the waves each hold.
  Layout getQueryLayout(Point shape, Type input, int64_t waves,
                        int64_t stack) const;
};

std::unique_ptr<ScheduleRules> createRules(const CdnaChip &chip);
std::unique_ptr<MatrixUnit> createMatrixCores(const CdnaChip &chip,
                                              const Emitter &emitter);
std::unique_ptr<Emitter> createEmitter(const CdnaChip &chip);
std::unique_ptr<BlockCopies> createBlockCopies(const CdnaChip &chip);
const Signals &getGcnSignals();
std::unique_ptr<RegisterProducts> createMfma(const CdnaChip &chip,
                                             const Emitter &emitter);

/// Tells the back end how to interleave each block's MFMAs with its other work.
void addSchedulingHints(llvm::Module &module);

std::unique_ptr<Backend> createRocdlBackend(const CdnaChip &chip);

} // namespace mlir::fa::amd

#endif // FA_TARGET_AMD_CDNA_H
