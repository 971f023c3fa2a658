//===- Extensions.h - What Debian's headers predate -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_EXTENSIONS_H
#define FA_RUNTIME_VULKAN_EXTENSIONS_H

#include <spirv/unified1/spirv.hpp11>
#include <vulkan/vulkan_core.h>

/// The parts of VK_KHR_cooperative_matrix and VK_KHR_shader_bfloat16 that we
/// use. Where the headers have them, the assertions below compare the two.
namespace fa_mlir::runtime::vulkan {

inline constexpr const char *kMatrixExtension = "VK_KHR_cooperative_matrix";
inline constexpr const char *kBFloat16Extension = "VK_KHR_shader_bfloat16";

struct MatrixFeatures {
  uint32_t sType = 1000506000;
  void *pNext;
  VkBool32 cooperativeMatrix;
  VkBool32 cooperativeMatrixRobustBufferAccess;
};

struct BFloat16Features {
  uint32_t sType = 1000141000;
  void *pNext;
  VkBool32 shaderBFloat16Type;
  VkBool32 shaderBFloat16DotProduct;
  VkBool32 shaderBFloat16CooperativeMatrix;
};

enum class Component : uint32_t { F16 = 0, F32 = 1, BF16 = 1000141000 };

/// A product that a device can compute: `result = a * b + c`.
struct MatrixProperties {
  uint32_t sType = 1000506001;
  void *pNext;
  uint32_t m, n, k;
  Component a, b, c, result;
  VkBool32 saturates;
  spv::Scope scope;
};

using GetMatrixProperties = VkResult (*)(VkPhysicalDevice, uint32_t *,
                                         MatrixProperties *);

// From SPV_KHR_cooperative_matrix and SPV_KHR_bfloat16.
inline constexpr spv::Capability kMatrixCapability{6022};
inline constexpr spv::Capability kBFloat16Capability{5116};
inline constexpr spv::Capability kBFloat16MatrixCapability{5118};
inline constexpr spv::Op kOpTypeMatrix{4456}, kOpLoadMatrix{4457},
    kOpMatrixLength{4460};
inline constexpr uint32_t kUsedAsLeft = 0, kUsedAsSum = 2,
                          kBFloat16Encoding = 0;

#ifdef VK_KHR_shader_bfloat16
#define FA_SAME_STRUCTURE(Ours, ourLast, Theirs, theirLast, type)              \
  static_assert(Ours().sType == VK_STRUCTURE_TYPE_##type &&                    \
                sizeof(Ours) == sizeof(Theirs) &&                              \
                __builtin_offsetof(Ours, ourLast) ==                           \
                    __builtin_offsetof(Theirs, theirLast))
FA_SAME_STRUCTURE(MatrixFeatures, cooperativeMatrix,
                  VkPhysicalDeviceCooperativeMatrixFeaturesKHR,
                  cooperativeMatrix,
                  PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
FA_SAME_STRUCTURE(BFloat16Features, shaderBFloat16CooperativeMatrix,
                  VkPhysicalDeviceShaderBfloat16FeaturesKHR,
                  shaderBFloat16CooperativeMatrix,
                  PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR);
FA_SAME_STRUCTURE(MatrixProperties, scope, VkCooperativeMatrixPropertiesKHR,
                  scope, COOPERATIVE_MATRIX_PROPERTIES_KHR);
#undef FA_SAME_STRUCTURE
static_assert(Component::F16 == Component(VK_COMPONENT_TYPE_FLOAT16_KHR) &&
              Component::F32 == Component(VK_COMPONENT_TYPE_FLOAT32_KHR) &&
              Component::BF16 == Component(VK_COMPONENT_TYPE_BFLOAT16_KHR) &&
              spv::Scope::Subgroup == spv::Scope(VK_SCOPE_SUBGROUP_KHR));
#endif

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_EXTENSIONS_H
