//===- PhysicalDevice.h - What a Vulkan device can do ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_PHYSICALDEVICE_H
#define FA_RUNTIME_VULKAN_PHYSICALDEVICE_H

#include "Instance.h"
#include "Shader.h"

#include "fa/Runtime/Driver.h"

#include <map>

namespace fa_mlir::runtime::vulkan {

struct Features {
  /// Links the structures of the core and of `extensions`, and returns the
  /// first.
  VkPhysicalDeviceFeatures2 *link(std::span<const char *const> extensions);

  VkPhysicalDeviceFeatures2 v10;
  VkPhysicalDeviceVulkan11Features v11;
  VkPhysicalDeviceVulkan12Features v12;
  VkPhysicalDeviceVulkan13Features v13;
  MatrixFeatures matrix;
  BFloat16Features bfloat16;
};

class PhysicalDevice {
public:
  /// Finds a device as `VulkanDriver::open` says.
  static Result<PhysicalDevice> choose(const Instance &api, int ordinal);

  /// Fails, naming what is missing, unless the device can run `shader`.
  Status checkSupport(const Shader &shader, const std::string &kernel) const;

  VkPhysicalDevice handle = nullptr;
  std::string name;
  /// Those that it has and that a kernel may need.
  std::vector<const char *> extensions;
  Features features = {};

  DeviceTraits traits;
  unsigned processors = 0;
  /// Whether a pipeline may ask for a size of subgroup.
  bool setsSubgroupSize = false;
  /// Whether the user wants no kernel to count on the layout of matrices.
  bool sealsMatrices = false;
  bool isLavapipe = false;
  uint32_t queueFamily = 0, timestampBits = 0;
  uint64_t maxAllocationBytes = 0;
  VkPhysicalDeviceLimits limits = {};
  VkPhysicalDeviceMemoryProperties memory = {};

private:
  /// The feature or property, by Vulkan's name, that allows something.
  struct Support {
    std::string name;
    bool present;
  };

  Status query(const Instance &api, bool useMatrices);
  void queryFeatures(const Instance &api);
  void queryProperties(const Instance &api, const std::set<std::string> &all);
  Status queryMatrices(const Instance &api);
  Status queryQueues(const Instance &api);

  std::map<spv::Capability, Support> capabilities;
  std::map<FloatControl, Support> floatControls;
  std::set<Factor> factors;
  uint32_t maxSubgroups = 0;
  bool hasOneSubgroupSize = false;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_PHYSICALDEVICE_H
