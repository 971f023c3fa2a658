//===- TensorMap.h - The emulator's encoding of tensor maps ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_TENSORMAP_H
#define FA_EMULATOR_NVIDIA_TENSORMAP_H

#include "../Thread.h"
#include "fa/Runtime/Driver.h"

namespace fa_mlir::emulator::nvidia {

/// Rejects what `cuTensorMapEncodeTiled` rejects.
runtime::Status encodeTensorMap(const runtime::TensorMapDescription &tensor,
                                runtime::TensorMap &map);

/// Fails unless there is a tensor map at `address`.
runtime::TensorMapDescription readTensorMap(const Thread &thread,
                                            uint64_t address);

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_TENSORMAP_H
