//===- Device.h - An open Vulkan device -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_DEVICE_H
#define FA_RUNTIME_VULKAN_DEVICE_H

#include "PhysicalDevice.h"

#include <mutex>

namespace fa_mlir::runtime::vulkan {

template <typename Handle>
struct Destroyer {
  using Function = void (*)(VkDevice, Handle, const VkAllocationCallbacks *);
  void operator()(Handle handle) const { function(device, handle, nullptr); }

  Function function;
  VkDevice device;
};

/// An object of a device, which must outlive it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle>>;

class LoopWatch;

/// A device with one queue. Any number of threads may use it at once.
class Device {
  std::unique_ptr<Instance> instance;

public:
  static Result<std::unique_ptr<Device>> open(int ordinal);
  ~Device();

  /// Makes `object` with one of Vulkan's functions that create from an `Info`.
  template <typename Handle, typename Info>
  Status create(Owned<Handle> &object, std::string_view action,
                VkResult (*function)(VkDevice, const Info *,
                                     const VkAllocationCallbacks *, Handle *),
                Destroyer<Handle>::Function destroy,
                const std::type_identity_t<Info> &info) const {
    Handle created = nullptr;
    Status status = check(function(handle, &info, nullptr, &created), action);
    if (status)
      object = {created, {destroy, handle}};
    return status;
  }

  /// Runs `commands` in order, and waits until they are no longer in use.
  Status execute(std::span<const VkCommandBuffer> commands);

  const Instance &api;
  PhysicalDevice physical;
  VkDevice handle = nullptr;
  /// Null, except on lavapipe.
  std::unique_ptr<LoopWatch> loopWatch;

private:
  Device(std::unique_ptr<Instance> opened, PhysicalDevice physical);

  std::mutex queueMutex;
  VkQueue queue = nullptr;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_DEVICE_H
