//===- Blackwell.h - Blackwell's tensor cores -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_NVIDIA_BLACKWELL_H
#define FA_TARGET_NVIDIA_BLACKWELL_H

#include "Nvidia.h"

namespace mlir::fa::nvidia {

/// Tensor memory has a row for each thread of a warp group (PTX ISA 9.7.16.1).
constexpr int64_t kTensorRows = kGroupWarps * kLanes;
/// The fewest columns of a `tcgen05.mma.ws`. It has a power of two.
constexpr int64_t kMinStackedColumns = 64;

std::unique_ptr<MatrixUnit> createBlackwellUnit(const Chip &chip);
const ScheduleRules &getBlackwellRules();

/// Returns the layout of the products of `groups`, and of their left operands
/// in tensor memory. A thread holds a row.
Layout getTensorLayout(int64_t columns, int64_t groups, int64_t bands);
/// That of one group's product of 128 or 64 `rows`. With 64, half the lanes
/// hold nothing, and pass for second holders (PTX ISA 9.7.16.10.5, layout F).
Layout getPartLayout(int64_t rows, int64_t columns);
const TensorMemory &getTcgen05();

} // namespace mlir::fa::nvidia

#endif // FA_TARGET_NVIDIA_BLACKWELL_H
