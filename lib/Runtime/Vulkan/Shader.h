//===- Shader.h - What a SPIR-V kernel needs of a device ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_SHADER_H
#define FA_RUNTIME_VULKAN_SHADER_H

#include "Extensions.h"

#include "fa/Runtime/Bundle.h"
#include "fa/Runtime/Result.h"

#include <set>
#include <span>

namespace fa_mlir::runtime::vulkan {

/// An execution mode that governs the floats of one width, in bits.
using FloatControl = std::pair<spv::ExecutionMode, uint32_t>;

/// The type of a cooperative matrix that is a factor in a product.
struct Factor {
  Component type;
  uint32_t rows, columns;

  auto operator<=>(const Factor &) const = default;
};

/// Drivers assume that they can run what they are given, so this is read from a
/// module before one sees it.
struct Shader {
  /// Fails unless the module's entry point `launch.kernel` keeps to the ABI of
  /// README.md. It does not validate the rest.
  static Result<Shader> read(std::span<const uint32_t> words,
                             const Launch &launch);

  std::set<spv::Capability> capabilities;
  std::set<FloatControl> floatControls;
  std::set<Factor> factors;
  std::array<uint32_t, 3> workgroup = {};
  uint64_t sharedBytes = 0;
  /// From SPIR-V 1.6 on, a driver may pick any size that is not ruled out.
  bool letsSubgroupsVary = false;
  /// Whether it sets single elements of a matrix, and so counts on a layout.
  bool opensMatrices = false;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_SHADER_H
