//===- VulkanDriver.cpp - A Vulkan device ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/VulkanDriver.h"

#include "../Errors.h"
#include "Batch.h"
#include "MatrixProbe.h"
#include "Pipeline.h"
#include "Staging.h"

#include <cstring>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

namespace {
class OpenDriver final : public VulkanDriver {
public:
  explicit OpenDriver(std::unique_ptr<Device> opened)
      : device(std::move(opened)) {
    name = device->physical.name;
    target = kTarget;
    device->physical.traits.openMatrices =
        !device->physical.sealsMatrices && hasOpenMatrices(*this);
  }

  unsigned getProcessorCount() const override {
    return device->physical.processors;
  }
  DeviceTraits getTraits() const override { return device->physical.traits; }
  Result<std::unique_ptr<Kernel>> load(const Module &module,
                                       const Launch &launch) override {
    return createPipeline(*device, module, launch);
  }
  Status encode(const TensorMapDescription &, TensorMap &) override {
    return unsupported(name, " has no tensor maps");
  }
  std::unique_ptr<Executable> stage(std::unique_ptr<Executable> executable,
                                    const Entry &entry) override {
    return createStagedExecutable(*device, std::move(executable), entry);
  }
  Status synchronize() const override { return {}; }
  Result<std::shared_ptr<void>> allocate(size_t bytes) override;
  Status copy(void *to, const void *from, size_t bytes,
              Direction direction) override;
  Result<double> time(const std::function<Status()> &enqueue) override;

private:
  const Buffer *findAllocation(VkDeviceAddress address, size_t bytes);

  std::unique_ptr<Device> device;
  std::mutex allocating;
  /// By falling address. Vulkan copies between buffers, not addresses.
  std::map<VkDeviceAddress, Buffer, std::greater<>> allocations;
};
} // namespace

Result<std::unique_ptr<VulkanDriver>> VulkanDriver::open(int ordinal) {
  Result<std::unique_ptr<Device>> device = Device::open(ordinal);
  if (!device)
    return device.error();
  return std::unique_ptr<VulkanDriver>(
      std::make_unique<OpenDriver>(std::move(*device)));
}

Result<std::shared_ptr<void>> OpenDriver::allocate(size_t bytes) {
  Result<Buffer> buffer = Buffer::createOnDevice(*device, bytes);
  if (!buffer)
    return buffer.error();
  VkDeviceAddress address = buffer->address;
  std::scoped_lock lock(allocating);
  allocations.emplace(address, std::move(*buffer));
  return std::shared_ptr<void>(reinterpret_cast<void *>(address),
                               [this, address](void *) {
                                 std::scoped_lock lock(allocating);
                                 allocations.erase(address);
                               });
}

const Buffer *OpenDriver::findAllocation(VkDeviceAddress address,
                                         size_t bytes) {
  std::scoped_lock lock(allocating);
  auto found = allocations.lower_bound(address);
  if (found == allocations.end())
    return nullptr;
  const Buffer &buffer = found->second;
  bool fits =
      bytes <= buffer.bytes && address - buffer.address <= buffer.bytes - bytes;
  return fits ? &buffer : nullptr;
}

Status OpenDriver::copy(void *to, const void *from, size_t bytes,
                        Direction direction) {
  if (bytes == 0)
    return {};
  bool toHost = direction == Direction::ToHost;
  auto address = reinterpret_cast<VkDeviceAddress>(toHost ? from : to);
  const Buffer *onDevice = findAllocation(address, bytes);
  if (!onDevice)
    return invalidArgument("cannot copy ", bytes,
                           " bytes that are not in one allocation of ", name);
  Result<Buffer> onHost = Buffer::createOnHost(*device, bytes);
  if (!onHost)
    return onHost.error();

  if (!toHost)
    std::memcpy(onHost->data, from, bytes);
  Status status = Batch::run(*device, [&](Batch &batch) {
    batch.copy(*onDevice, address - onDevice->address, *onHost, direction);
    return Status();
  });
  if (status && toHost)
    std::memcpy(to, onHost->data, bytes);
  return status;
}

Result<double> OpenDriver::time(const std::function<Status()> &enqueue) {
  const Instance &api = device->api;
  uint32_t bits = device->physical.timestampBits;
  if (bits == 0)
    return unsupported(name, " has no timestamps");
  std::array<uint64_t, 2> ticks = {};
  Owned<VkQueryPool> queries;
  Status status = device->create(
      queries, "create a timer", api.vkCreateQueryPool, api.vkDestroyQueryPool,
      {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
       .queryType = VK_QUERY_TYPE_TIMESTAMP,
       .queryCount = ticks.size()});

  auto record = [&](Batch &batch) {
    // At this stage, all earlier commands have ended.
    auto stamp = [&](uint32_t query) {
      api.vkCmdWriteTimestamp(batch.getCommands(),
                              VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                              queries.get(), query);
    };
    api.vkCmdResetQueryPool(batch.getCommands(), queries.get(), 0,
                            ticks.size());
    stamp(0);
    Status enqueued = enqueue();
    stamp(1);
    return enqueued;
  };
  if (status)
    status = Batch::run(*device, record);
  if (status)
    status = check(api.vkGetQueryPoolResults(
                       device->handle, queries.get(), 0, ticks.size(),
                       sizeof(ticks), ticks.data(), sizeof(ticks[0]),
                       VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                   "read a timer");
  if (!status)
    return status.error();
  uint64_t elapsed = (ticks[1] - ticks[0]) & (UINT64_MAX >> (64 - bits));
  return double(elapsed) * device->physical.limits.timestampPeriod / 1e9;
}
