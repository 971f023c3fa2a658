//===- GPUDriver.h - A real GPU -------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_GPUDRIVER_H
#define FA_RUNTIME_GPUDRIVER_H

#include "fa/Runtime/Driver.h"

#include <functional>
#include <string_view>

namespace fa_mlir::runtime {

/// A GPU, reached through a library of its vendor's that is opened at run time.
/// It must outlive its kernels and its memory.
class GPUDriver : public Driver {
public:
  /// Each call works in its thread's current context if that is on GPU
  /// `ordinal`, and otherwise in the one that `faDeviceCreateCUDA` names.
  static Result<std::unique_ptr<GPUDriver>> openCUDA(int ordinal);

  /// Works through the process's own copy of HIP, if it has one.
  static Result<std::unique_ptr<GPUDriver>> openHIP(int ordinal);

  /// Returns whether code for `target` runs through HIP.
  static bool needsHIP(std::string_view target) {
    return target.starts_with("gfx");
  }

  /// The target that this GPU runs, such as `sm_90a` or `gfx942`.
  const std::string &getTarget() const { return target; }

  /// Says which GPU this is, for people.
  const std::string &getName() const { return name; }

  /// Fails, naming the GPU, unless it runs code for `wanted`.
  Status checkTarget(std::string_view wanted) const;

  /// Waits for all of the GPU's work.
  virtual Status synchronize() const = 0;

  // The rest is for tools, which have no framework to do it for them.

  /// Returns device memory that is freed with its last owner.
  virtual Result<std::shared_ptr<void>> allocate(size_t bytes) = 0;

  enum class Direction : uint8_t { ToDevice, ToHost };

  /// Copies after all work on the default stream, and waits until that is done.
  virtual Status copy(void *to, const void *from, size_t bytes,
                      Direction direction) = 0;

  /// Returns the seconds that the GPU spends on the kernels that `enqueue`
  /// launches on the default stream. It may not copy or wait.
  virtual Result<double> time(const std::function<Status()> &enqueue) = 0;

protected:
  std::string name, target;
};

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_GPUDRIVER_H
