//===- MatrixProbe.h - Tests the layout of matrices -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_MATRIXPROBE_H
#define FA_RUNTIME_VULKAN_MATRIXPROBE_H

#include "fa/Runtime/GPUDriver.h"

namespace fa_mlir::runtime::vulkan {

/// Returns whether the device's sums, and its left factors of each type, have
/// the layout of `OpenMatrix`. It runs a small kernel for each.
bool hasOpenMatrices(GPUDriver &driver);

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_MATRIXPROBE_H
