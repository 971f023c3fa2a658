//===- Buffer.cpp - Memory of a Vulkan device -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffer.h"

#include "../Errors.h"

#include <optional>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

/// Vulkan lists the faster of two types first. Every buffer may be in a
/// device-local type and in a coherent one that the host sees.
static uint32_t findMemoryType(const VkPhysicalDeviceMemoryProperties &memory,
                               uint32_t allowed, bool onDevice) {
  auto find = [&](VkMemoryPropertyFlags flags) -> std::optional<uint32_t> {
    for (uint32_t i = 0; i < memory.memoryTypeCount; ++i)
      if (allowed >> i & 1 &&
          (memory.memoryTypes[i].propertyFlags & flags) == flags)
        return i;
    return std::nullopt;
  };
  if (onDevice)
    return *find(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  constexpr VkMemoryPropertyFlags kCoherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  return find(kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)
      .value_or(*find(kCoherent));
}

Status Buffer::allocate(const Device &device, bool onDevice) {
  const Instance &api = device.api;
  std::string action =
      concat("allocate ", bytes, " bytes for ", device.physical.name);
  // The spare bytes make room for any offset, and keep a buffer from being
  // empty, which Vulkan forbids.
  if (uint64_t limit = device.physical.maxAllocationBytes - kAlignment;
      bytes > limit)
    return deviceError("cannot ", action, ": the most in one piece is ", limit,
                       " (maxMemoryAllocationSize, maxBufferSize)");

  VkBufferUsageFlags usage =
      VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (onDevice)
    usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
             VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  Status status =
      device.create(buffer, action, api.vkCreateBuffer, api.vkDestroyBuffer,
                    {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                     .size = bytes + kAlignment,
                     .usage = usage});
  if (!status)
    return status;

  VkMemoryRequirements needs;
  api.vkGetBufferMemoryRequirements(device.handle, buffer.get(), &needs);
  VkMemoryAllocateFlagsInfo addressable = {
      .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
      .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  status = device.create(
      memory, action, api.vkAllocateMemory, api.vkFreeMemory,
      {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
       .pNext = onDevice ? &addressable : nullptr,
       .allocationSize = needs.size,
       .memoryTypeIndex = findMemoryType(device.physical.memory,
                                         needs.memoryTypeBits, onDevice)});
  if (!status)
    return status;
  return check(
      api.vkBindBufferMemory(device.handle, buffer.get(), memory.get(), 0),
      action);
}

Result<Buffer> Buffer::createOnDevice(const Device &device, uint64_t bytes,
                                      uint64_t like) {
  Buffer result;
  result.bytes = bytes;
  if (Status status = result.allocate(device, /*onDevice=*/true); !status)
    return status.error();
  VkBufferDeviceAddressInfo info = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
      .buffer = result.getHandle()};
  uint64_t start = device.api.vkGetBufferDeviceAddress(device.handle, &info);
  result.offset = (like - start) % kAlignment;
  result.address = start + result.offset;
  return result;
}

Result<Buffer> Buffer::createOnHost(const Device &device, uint64_t bytes) {
  Buffer result;
  result.bytes = bytes;
  Status status = result.allocate(device, /*onDevice=*/false);
  if (status)
    status = result.map(device);
  if (!status)
    return status.error();
  return result;
}

Status Buffer::map(const Device &device) {
  void *start = nullptr;
  Status status = check(device.api.vkMapMemory(device.handle, memory.get(), 0,
                                               VK_WHOLE_SIZE, 0, &start),
                        concat("map ", bytes, " bytes"));
  if (status)
    data = static_cast<std::byte *>(start) + offset;
  return status;
}
