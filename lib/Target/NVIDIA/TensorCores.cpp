//===- TensorCores.cpp - What NVIDIA's matrix units have in common --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Nvidia.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// The narrowest that a tensor map has.
constexpr int64_t kMinSwizzleBytes = 32;

std::optional<std::string>
TensorCores::whyNotTiled(const Problem &problem) const {
  // A converter has no room for deep tiles. Warps that are abreast need none.
  bool widensInRegisters =
      chip.goesAbreast && !isFp8(problem.input) && !problem.widensQueries;
  return whyNotInChunks(chip, problem,
                        isFp8(problem.cache) && !widensInRegisters
                            ? TileDepths{kMaxMmaColumns, kMaxMmaColumns}
                            : kLatentDepths);
}

tile::BufferType TensorCores::getBufferType(RankedTensorType tile) const {
  auto row = static_cast<int64_t>(llvm::PowerOf2Ceil(
      tile.getDimSize(kColumnAxis) * getBytes(tile.getElementType())));
  // No product reads f32, so that may have rows of one chunk, and no swizzle.
  int64_t least = tile.getElementType().isF32() ? SwizzledLayout::kChunkBytes
                                                : kMinSwizzleBytes;
  return tile::BufferType::get(tile.getContext(), tile,
                               std::clamp(row, least, kSwizzleBytes),
                               /*banks=*/kSwizzleBytes);
}
