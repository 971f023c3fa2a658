//===- LoopWatch.h - Finds loops that lavapipe cut short ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_LOOPWATCH_H
#define FA_RUNTIME_VULKAN_LOOPWATCH_H

#include "Buffer.h"

namespace fa_mlir::runtime::vulkan {

/// Older lavapipes give all of an invocation's loops 65,535 trips together
/// (Mesa's LP_MAX_TGSI_LOOP_ITERATIONS). From then on each loop ends after one
/// trip, and nothing is reported. So kernels get a last loop of four trips, and
/// raise a flag if it makes fewer.
class LoopWatch {
public:
  /// All of `device`'s memory must be the host's.
  static Result<std::unique_ptr<LoopWatch>> create(const Device &device);

  /// Returns `module`, which `Shader::read` has accepted, with that loop before
  /// each return.
  std::vector<uint32_t> instrument(std::span<const uint32_t> module) const;

  /// Returns whether the flag was up, and lowers it. No kernel may be running.
  bool takeFlag();

private:
  Buffer buffer;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_LOOPWATCH_H
