//===- Vulkan.h - The target vulkan ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_VULKAN_VULKAN_H
#define FA_TARGET_VULKAN_VULKAN_H

#include "../Common/Portable.h"

namespace mlir::fa::vulkan {

/// Their addresses are `spirv.ConvertUToPtr`s, even in workgroup memory, which
/// has no such thing until the back end makes them indices.
const Emitter &getEmitter();
const BlockCopies &getBlockCopies();
const OpaqueProducts &getCooperativeMatrices(int64_t lanes);

/// Products by plain arithmetic, and the layout of their fragments.
Value buildPlainProduct(IRBuilder &b, tile::MmaOp op,
                        tile::MmaOp::Adaptor operands);
constexpr int64_t kRowLanes = 4, kLeastColumns = 16;
Layout getPlainLayout(Point shape, int64_t lanes, int64_t subgroups);

/// The same for cooperative matrices whose layout is an `OpenMatrix`.
Value buildOpenProduct(IRBuilder &b, tile::MmaOp op,
                       tile::MmaOp::Adaptor operands);
Layout getOpenLayout(Point shape, int64_t lanes, int64_t subgroups);

void getSpirvDialects(DialectRegistry &registry);
void buildSpirvPipeline(OpPassManager &pm, int64_t lanes);
FailureOr<Binary> serializeSpirv(gpu::GPUModuleOp module);

} // namespace mlir::fa::vulkan

#endif // FA_TARGET_VULKAN_VULKAN_H
