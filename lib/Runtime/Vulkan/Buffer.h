//===- Buffer.h - Memory of a Vulkan device -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_BUFFER_H
#define FA_RUNTIME_VULKAN_BUFFER_H

#include "Device.h"

namespace fa_mlir::runtime::vulkan {

/// A buffer with an allocation of its own.
class Buffer {
public:
  /// The alignment of CUDA's and HIP's allocations, and more than a guard asks.
  static constexpr uint64_t kAlignment = 256;

  /// Returns memory for kernels, whose address equals `like` modulo
  /// `kAlignment`.
  static Result<Buffer> createOnDevice(const Device &device, uint64_t bytes,
                                       uint64_t like = 0);

  /// Returns memory through which the host copies to and from the device.
  static Result<Buffer> createOnHost(const Device &device, uint64_t bytes);

  /// Sets `data`. The host must be able to see the memory.
  Status map(const Device &device);

  VkBuffer getHandle() const { return buffer.get(); }

  /// The bytes that were asked for start at `offset` in the handle's buffer.
  uint64_t offset = 0, bytes = 0;
  /// Where kernels find them, if they are on the device.
  VkDeviceAddress address = 0;
  /// Where the host finds them, if they are on the host.
  std::byte *data = nullptr;

private:
  Status allocate(const Device &device, bool onDevice);

  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_BUFFER_H
