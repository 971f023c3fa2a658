//===- Device.cpp - An open Vulkan device ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Device.h"

#include "../Errors.h"
#include "LoopWatch.h"

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

Device::Device(std::unique_ptr<Instance> opened, PhysicalDevice physical)
    : instance(std::move(opened)), api(*instance),
      physical(std::move(physical)) {}

Result<std::unique_ptr<Device>> Device::open(int ordinal) {
  Result<std::unique_ptr<Instance>> instance = Instance::create();
  if (!instance)
    return instance.error();
  Result<PhysicalDevice> physical = PhysicalDevice::choose(**instance, ordinal);
  if (!physical)
    return physical.error();
  std::unique_ptr<Device> device(new Device(std::move(*instance), *physical));

  float priority = 1;
  VkDeviceQueueCreateInfo queue = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
      .queueFamilyIndex = physical->queueFamily,
      .queueCount = 1,
      .pQueuePriorities = &priority};
  VkDeviceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = physical->features.link(physical->extensions),
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = uint32_t(physical->extensions.size()),
      .ppEnabledExtensionNames = physical->extensions.data()};
  VkDevice handle = nullptr;
  if (Status status = check(
          device->api.vkCreateDevice(physical->handle, &info, nullptr, &handle),
          "open " + physical->name);
      !status)
    return status.error();
  device->handle = handle;
  device->api.vkGetDeviceQueue(handle, physical->queueFamily, 0,
                               &device->queue);
  if (physical->isLavapipe) {
    Result<std::unique_ptr<LoopWatch>> watch = LoopWatch::create(*device);
    if (!watch)
      return watch.error();
    device->loopWatch = std::move(*watch);
  }
  return device;
}

Device::~Device() {
  loopWatch.reset();
  if (handle)
    api.vkDestroyDevice(handle, nullptr);
}

Status Device::execute(std::span<const VkCommandBuffer> commands) {
  Owned<VkFence> fence;
  Status status =
      create(fence, "create a fence", api.vkCreateFence, api.vkDestroyFence,
             {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO});
  if (!status)
    return status;

  VkFence done = fence.get();
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .commandBufferCount = uint32_t(commands.size()),
                       .pCommandBuffers = commands.data()};
  std::unique_lock lock(queueMutex);
  VkResult result = api.vkQueueSubmit(queue, 1, &info, done);
  // All threads share the watch's flag.
  if (!loopWatch)
    lock.unlock();
  if (result == VK_SUCCESS)
    result = api.vkWaitForFences(handle, 1, &done, VK_TRUE, UINT64_MAX);
  if (result != VK_SUCCESS) {
    // The caller is about to free what the commands use.
    if (!lock)
      lock.lock();
    api.vkQueueWaitIdle(queue);
  }
  if (loopWatch && loopWatch->takeFlag() && result == VK_SUCCESS)
    return unsupported(physical.name,
                       " ends a kernel's loops after 65,535 trips, and this "
                       "call needs more; give it more splits, or use a newer "
                       "lavapipe, such as that of Mesa 26.2");
  return check(result, "run commands on " + physical.name);
}
