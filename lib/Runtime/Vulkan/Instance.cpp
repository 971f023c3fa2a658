//===- Instance.cpp - Vulkan's loader and its functions -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instance.h"

#include "../Errors.h"

#include <algorithm>
#include <dlfcn.h>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

#ifdef __APPLE__
constexpr const char *kLoaderName = "libvulkan.1.dylib";
#else
constexpr const char *kLoaderName = "libvulkan.so.1";
#endif

static std::string describe(VkResult result) {
  switch (result) {
#define FA_CASE(name, meaning)                                                 \
  case name:                                                                   \
    return meaning " (" #name ")"
    FA_CASE(VK_ERROR_OUT_OF_HOST_MEMORY, "the host is out of memory");
    FA_CASE(VK_ERROR_OUT_OF_DEVICE_MEMORY, "the device is out of memory");
    FA_CASE(VK_ERROR_DEVICE_LOST,
            "the device was lost, and must be opened again");
    FA_CASE(VK_ERROR_INCOMPATIBLE_DRIVER, "no Vulkan driver is installed");
    FA_CASE(VK_ERROR_INITIALIZATION_FAILED, "the driver failed to start");
    FA_CASE(VK_ERROR_LAYER_NOT_PRESENT, "a requested layer is missing");
    FA_CASE(VK_ERROR_MEMORY_MAP_FAILED, "the memory cannot be mapped");
    FA_CASE(VK_ERROR_UNKNOWN, "the driver gives no reason");
#undef FA_CASE
  default:
    return concat("VkResult ", static_cast<int>(result));
  }
}

Status vulkan::check(VkResult result, std::string_view action) {
  // The positive codes are kinds of success.
  if (result >= VK_SUCCESS)
    return {};
  return deviceError("cannot ", action, ": ", describe(result));
}

Result<std::unique_ptr<Instance>> Instance::create() {
  // It is never closed, as drivers leave threads and exit handlers behind.
  void *loader = dlopen(kLoaderName, RTLD_NOW | RTLD_LOCAL);
  void *symbol = loader ? dlsym(loader, "vkGetInstanceProcAddr") : nullptr;
  if (!symbol)
    return deviceError("cannot load Vulkan: ", dlerror(),
                       "; on Debian, install libvulkan1 and a driver");
  auto lookUp = reinterpret_cast<PFN_vkGetInstanceProcAddr>(symbol);

  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .pEngineName = "fa-mlir",
                                   .apiVersion = kVersion};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pApplicationInfo = &application};
  // The loader hides drivers that lack parts of Vulkan, such as MoltenVK, from
  // a program that does not ask for them.
  const char *portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  auto extensions = enumerate<VkExtensionProperties>(
      "list Vulkan's extensions",
      reinterpret_cast<PFN_vkEnumerateInstanceExtensionProperties>(
          lookUp(nullptr, "vkEnumerateInstanceExtensionProperties")),
      nullptr);
  if (!extensions)
    return extensions.error();
  if (std::ranges::count(*extensions, std::string_view(portability),
                         &VkExtensionProperties::extensionName)) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  auto createInstance = reinterpret_cast<PFN_vkCreateInstance>(
      lookUp(nullptr, "vkCreateInstance"));
  VkInstance handle = nullptr;
  if (Status status =
          check(createInstance(&info, nullptr, &handle), "start Vulkan");
      !status)
    return status.error();

  auto instance = std::make_unique<Instance>();
  instance->handle = handle;
  auto resolve = [&]<typename Pointer>(Pointer &function, const char *name) {
    function = reinterpret_cast<Pointer>(lookUp(handle, name));
    return function != nullptr;
  };
#define FA_RESOLVE(name)                                                       \
  if (!resolve(instance->name, #name))                                         \
    return deviceError("Vulkan's loader is too old: it lacks " #name);
  FA_VULKAN_FUNCTIONS(FA_RESOLVE)
#undef FA_RESOLVE
  resolve(instance->getMatrixProperties,
          "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  return instance;
}

Instance::~Instance() {
  if (vkDestroyInstance)
    vkDestroyInstance(handle, nullptr);
}
