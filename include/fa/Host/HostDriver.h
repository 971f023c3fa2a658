//===- HostDriver.h - Runs kernels for the target cpu ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HOST_HOSTDRIVER_H
#define FA_HOST_HOSTDRIVER_H

#include "fa/Runtime/Driver.h"

#include <string_view>

namespace fa_mlir::host {

inline constexpr std::string_view kTarget = "cpu";

/// Creates a driver that links a module's `HostObject` into this process. A
/// launch is one call of `void kernel(void **parameters)`, whatever the grid.
std::unique_ptr<runtime::Driver> createDriver();

} // namespace fa_mlir::host

#endif // FA_HOST_HOSTDRIVER_H
