//===- NvidiaTarget.h - What NVIDIA's GPUs have in common -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_NVIDIA_NVIDIATARGET_H
#define FA_TARGET_NVIDIA_NVIDIATARGET_H

#include "Ptx.h"

#include "fa/Target/Emitter.h"

namespace mlir::fa::nvidia {

constexpr int64_t kLanes = 32, kGroupWarps = 4;

/// One instruction of the tensor cores sums 16 products of 16-bit elements, or
/// twice as many of FP8, for at most 256 columns.
constexpr int64_t kMmaDepth = 16, kMaxMmaColumns = 256;

inline int64_t getMmaDepth(Type element) {
  return kMmaDepth * 2 / getBytes(element);
}

/// The limits of a tensor map's box.
constexpr int64_t kMaxBoxRows = 256, kSwizzleBytes = 128;
/// The fewest that `setmaxnreg` leaves a thread.
constexpr int64_t kMinRegisters = 24;

/// Returns the registers that a thread starts with, if a processor has
/// `threads`.
int64_t getLaunchRegisters(int64_t threads);
/// Returns the registers that a thread needs for the loads.
int64_t getLoadRegisters(const Problem &problem);
/// Given what the other roles need, gives the softmax all the registers that it
/// can use, and the role of the kind `heir` those that are left.
void shareRegisters(Roles &roles, Role::Kind heir, ScheduleAttr schedule);
int64_t getSoftmaxRegisters(const Roles &roles, ScheduleAttr schedule);

const Emitter &getPtxEmitter();
const CopyEngine &getPtxEngine();

class NvidiaTarget : public Target {
public:
  explicit NvidiaTarget(const Chip &chip);

  StringRef getName() const override { return chip.name; }
  const Resources &getResources() const override { return resources; }

  std::optional<std::string> whyNotTiled(const Problem &problem) const override;
  std::string getCopyGuard(StringRef tensor,
                           RankedTensorType type) const override;
  tile::BufferType getBufferType(RankedTensorType tile) const override;

  const Emitter &getEmitter() const override { return getPtxEmitter(); }
  const CopyEngine *getCopyEngine() const override { return &getPtxEngine(); }
  void getDependentDialects(DialectRegistry &registry) const override {
    getNvvmDialects(registry);
  }
  void buildBackend(OpPassManager &pm) const override { buildNvvmPipeline(pm); }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return getNvvmTarget(context, chip);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &options) const override {
    return serializeNvvm(module, chip, options);
  }
  StringRef getDeviceFactory() const override { return "faDeviceCreateCUDA"; }

protected:
  /// Checks that the copy engine can store O for warps of `warpRows` rows.
  LogicalResult verifyStaging(ScheduleAttr schedule, const Problem &problem,
                              int64_t warpRows, EmitError emitError) const;

  Resources resources;

private:
  Chip chip;
};

} // namespace mlir::fa::nvidia

#endif // FA_TARGET_NVIDIA_NVIDIATARGET_H
