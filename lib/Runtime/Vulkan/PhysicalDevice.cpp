//===- PhysicalDevice.cpp - What a Vulkan device can do -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PhysicalDevice.h"

#include "../Errors.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <thread>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;
using spv::Capability;

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

namespace {
struct Candidate {
  /// The better device has the lower rank.
  auto getRank() const {
    constexpr std::array kOrder = {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
                                   VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
                                   VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU};
    return std::pair(properties.apiVersion < kVersion,
                     std::ranges::find(kOrder, properties.deviceType) -
                         kOrder.begin());
  }

  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
};
} // namespace

static std::string_view getVariable(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

static Result<Candidate> findDevice(const Instance &api, int ordinal) {
  auto handles = enumerate<VkPhysicalDevice>(
      "list Vulkan's devices", api.vkEnumeratePhysicalDevices, api.handle);
  if (!handles)
    return handles.error();
  std::vector<Candidate> all;
  for (VkPhysicalDevice handle : *handles)
    api.vkGetPhysicalDeviceProperties(
        handle, &all.emplace_back(Candidate{handle}).properties);
  std::ranges::stable_sort(all, {}, &Candidate::getRank);

  std::string_view wanted = getVariable("FA_VULKAN_DEVICE");
  bool isNumber = wanted.size() == 1 && std::isdigit(uint8_t(wanted[0]));
  std::string list;
  int matches = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    std::string_view name = all[i].properties.deviceName;
    if (isNumber ? wanted == concat(i) : name.find(wanted) != name.npos)
      if (matches++ == ordinal)
        return all[i];
    list += concat("\n  ", i, ": ", name);
  }
  return deviceError("there is no Vulkan device ", ordinal,
                     wanted.empty() ? ""
                                    : concat(" with FA_VULKAN_DEVICE=", wanted),
                     list.empty() ? "" : "; the devices are:", list);
}

Result<PhysicalDevice> PhysicalDevice::choose(const Instance &api,
                                              int ordinal) {
  std::string_view matrices = getVariable("FA_VULKAN_MATRICES");
  if (!matrices.empty() && matrices != "0" && matrices != "1" &&
      matrices != "sealed")
    return invalidArgument("FA_VULKAN_MATRICES is '", matrices,
                           "', but must be 0, 1 or sealed");
  std::string_view count = getVariable("FA_VULKAN_PROCESSORS");
  uint16_t processors = 0;
  if (const char *end = count.data() + count.size();
      !count.empty() &&
      (std::from_chars(count.data(), end, processors).ptr != end ||
       !processors))
    return invalidArgument("FA_VULKAN_PROCESSORS is '", count,
                           "', but must be a number from 1 to 65535");
  Result<Candidate> found = findDevice(api, ordinal);
  if (!found)
    return found.error();

  PhysicalDevice device;
  device.handle = found->handle;
  device.name = found->properties.deviceName;
  if (uint32_t version = found->properties.apiVersion; version < kVersion)
    return unsupported(device.name, " has Vulkan ",
                       VK_API_VERSION_MAJOR(version), '.',
                       VK_API_VERSION_MINOR(version), ", but 1.3 is needed");
  if (Status status = device.query(api, matrices != "0"); !status)
    return status.error();
  device.sealsMatrices = matrices == "sealed";
  if (processors)
    device.processors = processors;
  return device;
}

//===----------------------------------------------------------------------===//
// Querying
//===----------------------------------------------------------------------===//

static void append(void *&chain, auto &structure) {
  structure.pNext = std::exchange(chain, &structure);
}

VkPhysicalDeviceFeatures2 *
Features::link(std::span<const char *const> extensions) {
  v10.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  v11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES;
  v12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES;
  v13.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES;
  v10.pNext = nullptr;
  append(v10.pNext, v11);
  append(v10.pNext, v12);
  append(v10.pNext, v13);
  for (std::string_view extension : extensions) {
    if (extension == kMatrixExtension)
      append(v10.pNext, matrix);
    if (extension == kBFloat16Extension)
      append(v10.pNext, bfloat16);
  }
  return &v10;
}

/// What allows each capability is in Vulkan's appendix "Vulkan Environment for
/// SPIR-V".
void PhysicalDevice::queryFeatures(const Instance &api) {
  using enum Capability;
  Features has = {};
  api.vkGetPhysicalDeviceFeatures2(handle, has.link(extensions));
  has.bfloat16.shaderBFloat16CooperativeMatrix &= has.matrix.cooperativeMatrix;

  capabilities[Capability::Shader] = capabilities[Matrix] = {"", true};
#define FA_ENABLE(group, name) (features.group.name = has.group.name)
#define FA_ALLOW(capability, group, name)                                      \
  capabilities[capability] = {#name, FA_ENABLE(group, name) != VK_FALSE}
  FA_ALLOW(Int8, v12, shaderInt8);
  FA_ALLOW(Int16, v10.features, shaderInt16);
  FA_ALLOW(Int64, v10.features, shaderInt64);
  FA_ALLOW(Float16, v12, shaderFloat16);
  FA_ALLOW(Float64, v10.features, shaderFloat64);
  FA_ALLOW(StorageBuffer8BitAccess, v12, storageBuffer8BitAccess);
  FA_ALLOW(StorageBuffer16BitAccess, v11, storageBuffer16BitAccess);
  FA_ALLOW(PhysicalStorageBufferAddresses, v12, bufferDeviceAddress);
  FA_ALLOW(VariablePointers, v11, variablePointers);
  FA_ALLOW(VariablePointersStorageBuffer, v11, variablePointersStorageBuffer);
  FA_ALLOW(VulkanMemoryModel, v12, vulkanMemoryModel);
  FA_ALLOW(VulkanMemoryModelDeviceScope, v12, vulkanMemoryModelDeviceScope);
  FA_ALLOW(kMatrixCapability, matrix, cooperativeMatrix);
  FA_ALLOW(kBFloat16Capability, bfloat16, shaderBFloat16Type);
  FA_ALLOW(kBFloat16MatrixCapability, bfloat16,
           shaderBFloat16CooperativeMatrix);
  // No capability stands for these.
  FA_ENABLE(v12, scalarBlockLayout);
  FA_ENABLE(v12, shaderSubgroupExtendedTypes);
  FA_ENABLE(v12, subgroupBroadcastDynamicId);
  FA_ENABLE(v13, computeFullSubgroups);
  FA_ENABLE(v13, maintenance4);
  FA_ENABLE(v13, subgroupSizeControl);
#undef FA_ALLOW
#undef FA_ENABLE
}

void PhysicalDevice::queryProperties(const Instance &api,
                                     const std::set<std::string> &all) {
#define FA_TYPE(name) {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name}
  VkPhysicalDeviceProperties2 v10 = FA_TYPE(PROPERTIES_2);
  VkPhysicalDeviceVulkan11Properties v11 = FA_TYPE(VULKAN_1_1_PROPERTIES);
  VkPhysicalDeviceVulkan12Properties v12 = FA_TYPE(VULKAN_1_2_PROPERTIES);
  VkPhysicalDeviceVulkan13Properties v13 = FA_TYPE(VULKAN_1_3_PROPERTIES);
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia =
      FA_TYPE(SHADER_SM_BUILTINS_PROPERTIES_NV);
  VkPhysicalDeviceShaderCoreProperties2AMD amd =
      FA_TYPE(SHADER_CORE_PROPERTIES_2_AMD);
  VkPhysicalDeviceShaderCoreBuiltinsPropertiesARM arm =
      FA_TYPE(SHADER_CORE_BUILTINS_PROPERTIES_ARM);
#undef FA_TYPE
  append(v10.pNext, v11);
  append(v10.pNext, v12);
  append(v10.pNext, v13);
  if (all.contains(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
    append(v10.pNext, nvidia);
  if (all.contains(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
    append(v10.pNext, amd);
  if (all.contains(VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME))
    append(v10.pNext, arm);
  api.vkGetPhysicalDeviceProperties2(handle, &v10);
  api.vkGetPhysicalDeviceMemoryProperties(handle, &memory);

  isLavapipe = v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  limits = v10.properties.limits;
  maxAllocationBytes = std::min(v11.maxMemoryAllocationSize, v13.maxBufferSize);
  traits.sharedBytes = limits.maxComputeSharedMemorySize;

  constexpr uint32_t kPreferredSubgroupSize = 32;
  setsSubgroupSize =
      v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT;
  traits.subgroupSize =
      setsSubgroupSize ? std::clamp(kPreferredSubgroupSize, v13.minSubgroupSize,
                                    v13.maxSubgroupSize)
                       : v11.subgroupSize;
  hasOneSubgroupSize = v13.minSubgroupSize == v13.maxSubgroupSize;
  maxSubgroups =
      setsSubgroupSize ? v13.maxComputeWorkgroupSubgroups : UINT32_MAX;

  // The core API has no such count. A wrong one costs only speed.
  constexpr unsigned kGuessedProcessors = 16;
  processors = v10.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU
                   ? std::thread::hardware_concurrency()
                   : std::max({nvidia.shaderSMCount, amd.activeComputeUnitCount,
                               arm.shaderCoreCount});
  if (processors == 0)
    processors = kGuessedProcessors;

#define FA_ALLOW(suffix, name)                                                 \
  capabilities[Capability::GroupNonUniform##suffix] = {                        \
      "VK_SUBGROUP_FEATURE_" #name "_BIT",                                     \
      (v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_##name##_BIT) !=  \
          0}
  FA_ALLOW(, BASIC);
  FA_ALLOW(Vote, VOTE);
  FA_ALLOW(Arithmetic, ARITHMETIC);
  FA_ALLOW(Ballot, BALLOT);
  FA_ALLOW(Shuffle, SHUFFLE);
  FA_ALLOW(ShuffleRelative, SHUFFLE_RELATIVE);
  FA_ALLOW(Clustered, CLUSTERED);
  FA_ALLOW(Quad, QUAD);
#undef FA_ALLOW

  // Whether these are allowed depends on the width, which the mode gives.
#define FA_ALLOW(mode, bits)                                                   \
  capabilities[Capability::mode] = {"", true};                                 \
  floatControls[{spv::ExecutionMode::mode, bits}] = {                          \
      "shader" #mode "Float" #bits, v12.shader##mode##Float##bits != VK_FALSE}
  FA_ALLOW(DenormPreserve, 16);
  FA_ALLOW(DenormPreserve, 32);
  FA_ALLOW(RoundingModeRTE, 16);
  FA_ALLOW(RoundingModeRTE, 32);
  FA_ALLOW(SignedZeroInfNanPreserve, 16);
  FA_ALLOW(SignedZeroInfNanPreserve, 32);
#undef FA_ALLOW
}

Status PhysicalDevice::queryMatrices(const Instance &api) {
  if (!features.matrix.cooperativeMatrix || !api.getMatrixProperties)
    return {};
  auto products = enumerate<MatrixProperties>("list the cooperative matrices",
                                              api.getMatrixProperties, handle);
  if (!products)
    return products.error();
  for (const auto &[sType, pNext, m, n, k, a, b, c, result, saturates, scope] :
       *products) {
    if (m != n || k != n || (n != 8 && n != 16) || a != b ||
        c != Component::F32 || result != c || scope != spv::Scope::Subgroup)
      continue;
    if (a == Component::F16)
      traits.matrixF16 = std::max(traits.matrixF16, n);
    else if (a == Component::BF16 &&
             features.bfloat16.shaderBFloat16CooperativeMatrix)
      traits.matrixBF16 = std::max(traits.matrixBF16, n);
    factors.insert({a, n, n});
  }
  return {};
}

Status PhysicalDevice::queryQueues(const Instance &api) {
  uint32_t count = 0;
  api.vkGetPhysicalDeviceQueueFamilyProperties(handle, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  api.vkGetPhysicalDeviceQueueFamilyProperties(handle, &count, families.data());
  for (queueFamily = 0; queueFamily < count; ++queueFamily) {
    timestampBits = families[queueFamily].timestampValidBits;
    if (families[queueFamily].queueFlags & VK_QUEUE_COMPUTE_BIT)
      return {};
  }
  return unsupported(name, " has no queue for compute");
}

Status PhysicalDevice::query(const Instance &api, bool useMatrices) {
  auto listed = enumerate<VkExtensionProperties>(
      "list the device's extensions", api.vkEnumerateDeviceExtensionProperties,
      handle, nullptr);
  if (!listed)
    return listed.error();
  std::set<std::string> all;
  for (const VkExtensionProperties &extension : *listed)
    all.insert(extension.extensionName);
  queryProperties(api, all);

  // lavapipe 26.2 offers its matrices to subgroups of 16 too, and then crashes.
  // Kernels for subgroups of 8 order their matrices as only lavapipe allows.
  bool matricesWork = isLavapipe == (traits.subgroupSize == 8);
  if (all.contains(kMatrixExtension) && useMatrices && matricesWork)
    extensions.push_back(kMatrixExtension);
  // A device that has the portability subset must have it enabled. What that
  // leaves out is for graphics.
  for (const char *extension :
       {kBFloat16Extension, "VK_KHR_portability_subset"})
    if (all.contains(extension))
      extensions.push_back(extension);

  queryFeatures(api);
  if (!useMatrices)
    for (Capability hidden : {kMatrixCapability, kBFloat16MatrixCapability})
      capabilities[hidden].name += " (hidden by FA_VULKAN_MATRICES=0)";
  Status status = queryMatrices(api);
  return status ? queryQueues(api) : status;
}

//===----------------------------------------------------------------------===//
// Checking
//===----------------------------------------------------------------------===//

Status PhysicalDevice::checkSupport(const Shader &shader,
                                    const std::string &kernel) const {
  auto needs = [&](const auto &...pieces) {
    return unsupported("kernel '", kernel, "' needs ", pieces...);
  };
  auto require = [&](const auto &table, auto key,
                     const std::string &what) -> Status {
    auto found = table.find(key);
    if (found == table.end())
      return needs(what, ", which the runtime does not enable");
    if (!found->second.present)
      return needs(found->second.name, ", which ", name, " lacks");
    return {};
  };

  for (Capability capability : shader.capabilities)
    if (Status status =
            require(capabilities, capability,
                    concat("SPIR-V's capability ", uint32_t(capability)));
        !status)
      return status;
  for (FloatControl control : shader.floatControls)
    if (Status status =
            require(floatControls, control,
                    concat("SPIR-V's execution mode ", uint32_t(control.first),
                           " for ", control.second, " bits"));
        !status)
      return status;
  for (const Factor &factor : shader.factors)
    if (!factors.contains(factor))
      return needs("cooperative matrices of ", factor.rows, 'x', factor.columns,
                   factor.type == Component::F16 ? " f16" : " bf16",
                   " in square products with f32 sums, which ", name, " lacks");
  if (shader.opensMatrices && !traits.openMatrices)
    return needs("cooperative matrices of a known layout, which ", name,
                 " lacks; use a schedule without open_matrices");

  if (shader.letsSubgroupsVary && !setsSubgroupSize && !hasOneSubgroupSize)
    return needs("a fixed size of subgroup, which ", name,
                 " keeps only for SPIR-V 1.5 (requiredSubgroupSizeStages)");
  if (shader.sharedBytes > traits.sharedBytes)
    return needs(shader.sharedBytes, " bytes of shared memory, but ", name,
                 " has ", traits.sharedBytes, " (maxComputeSharedMemorySize)");

  auto [x, y, z] = shader.workgroup;
  std::string workgroups =
      concat("workgroups of ", x, 'x', y, 'x', z, ", but ");
  const uint32_t *sizes = limits.maxComputeWorkGroupSize;
  if (x > sizes[0] || y > sizes[1] || z > sizes[2])
    return needs(workgroups, name, " allows ", sizes[0], 'x', sizes[1], 'x',
                 sizes[2], " (maxComputeWorkGroupSize)");
  uint64_t invocations = uint64_t(x) * y * z;
  if (invocations > limits.maxComputeWorkGroupInvocations)
    return needs(workgroups, name, " allows ",
                 limits.maxComputeWorkGroupInvocations,
                 " invocations (maxComputeWorkGroupInvocations)");
  if (invocations == 0 || x % traits.subgroupSize != 0)
    return needs(workgroups, "those do not fill the subgroups of ",
                 traits.subgroupSize, " that ", name, " runs");
  if (invocations / traits.subgroupSize > maxSubgroups)
    return needs(workgroups, name, " allows ", maxSubgroups, " subgroups of ",
                 traits.subgroupSize, " (maxComputeWorkgroupSubgroups)");
  return {};
}
