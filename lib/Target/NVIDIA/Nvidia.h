//===- Nvidia.h - What NVIDIA's GPUs have in common -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_NVIDIA_NVIDIA_H
#define FA_TARGET_NVIDIA_NVIDIA_H

#include "Ptx.h"

#include "fa/Target/Emitter.h"

namespace mlir::fa::nvidia {

constexpr int64_t kLanes = 32, kGroupWarps = 4;
/// A warp's share of a product in registers has a multiple of these rows.
constexpr int64_t kWarpRows = 16;

/// One instruction of the tensor cores sums 16 products of 16-bit elements, or
/// twice as many of FP8, for at most 256 columns.
constexpr int64_t kMmaDepth = 16, kMaxMmaColumns = 256;

inline int64_t getMmaDepth(Type element) {
  return kMmaDepth * 2 / getBytes(element);
}

/// The limits of a tensor map's box.
constexpr int64_t kMaxBoxRows = 256, kSwizzleBytes = 128;

/// Returns the registers that a thread starts with, if a processor has
/// `threads`.
int64_t getLaunchRegisters(int64_t threads);
int64_t getSoftmaxRegisters(const Roles &roles, ScheduleAttr schedule);

const Emitter &getPtxEmitter();
const CopyEngine &getPtxEngine();
const Signals &getPtxSignals();

/// A role of its own drives the copy engine, and the softmax groups start their
/// own products.
const LoopPipeline &getProducerPipeline();
/// Another role starts the products, which are in tensor memory.
const LoopPipeline &getIssuerPipeline();
/// Its warp group also has the warps that load.
constexpr int64_t kIssuerLoadWarps = 2,
                  kMaxIssuerGroups = kGroupWarps - kIssuerLoadWarps;

/// A matrix unit that reads swizzled buffers, as the copy engine writes them.
class TensorCores : public MatrixUnit {
public:
  explicit TensorCores(const Chip &chip) : chip(chip) {}

  std::optional<std::string> whyNotTiled(const Problem &problem) const override;
  tile::BufferType getBufferType(RankedTensorType tile) const override;

protected:
  const Chip &chip;
};

} // namespace mlir::fa::nvidia

#endif // FA_TARGET_NVIDIA_NVIDIA_H
