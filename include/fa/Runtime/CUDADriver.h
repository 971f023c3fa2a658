//===- CUDADriver.h - An NVIDIA GPU ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_CUDADRIVER_H
#define FA_RUNTIME_CUDADRIVER_H

#include "fa/Runtime/Driver.h"

#include <functional>
#include <string_view>

namespace fa_mlir::runtime {

/// A GPU, reached through a `libcuda.so.1` that is opened at run time. It must
/// outlive its kernels and its memory.
class CUDADriver : public Driver {
public:
  /// Works in the calling thread's current context if that is on GPU `ordinal`,
  /// and otherwise in that GPU's primary context, which frameworks share.
  static Result<std::unique_ptr<CUDADriver>> open(int ordinal);

  /// The target that this GPU runs, such as `sm_90a`.
  virtual const std::string &getTarget() const = 0;

  /// Fails, naming the GPU, unless it runs code for `target`.
  virtual Status checkTarget(std::string_view target) const = 0;

  /// Waits for all work in the context.
  virtual Status synchronize() const = 0;

  // The rest is for tools, which have no framework to do it for them.

  /// Returns device memory that is freed with its last owner.
  virtual Result<std::shared_ptr<void>> allocate(size_t bytes) = 0;

  /// Copies in either direction, after all work on the default stream, and
  /// waits until that is done.
  virtual Status copy(void *to, const void *from, size_t bytes) = 0;

  /// Returns the seconds that the GPU spends on what `enqueue` puts on the
  /// default stream.
  virtual Result<double> time(const std::function<Status()> &enqueue) = 0;
};

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_CUDADRIVER_H
