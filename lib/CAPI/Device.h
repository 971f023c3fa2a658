//===- Device.h - What both halves of the C API share ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CAPI_DEVICE_H
#define FA_CAPI_DEVICE_H

#include "fa-c/Runtime.h"
#include "fa/Runtime/Executable.h"
#include "fa/Runtime/VulkanDriver.h"

struct FaDevice {
  std::shared_ptr<fa_mlir::runtime::Driver> driver;
  std::string target;
  /// The same driver, if calls take a GPU's memory.
  fa_mlir::runtime::GPUDriver *gpu = nullptr;
  /// The same driver, if calls take the host's memory and it copies that.
  fa_mlir::runtime::VulkanDriver *vulkan = nullptr;
};

namespace fa_mlir::capi {

FaBundle *createBundle(runtime::Bundle contents,
                       runtime::PlanCompiler compiler = nullptr);

/// Sets what `faGetLastError` returns, and gives the status to return.
FaStatus fail(FaStatus status, std::string message);
FaStatus fail(const runtime::Error &error);

/// Reports that `function` got a null pointer that it cannot do without.
FaStatus failOnNull(const char *function);

/// Makes a call's result null until it succeeds. Returns false if there is no
/// place for it.
template <typename Object>
bool clearResult(Object **result) {
  if (result)
    *result = nullptr;
  return result;
}

} // namespace fa_mlir::capi

#endif // FA_CAPI_DEVICE_H
