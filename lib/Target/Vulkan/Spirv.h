//===- Spirv.h - What the builders of SPIR-V share ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_VULKAN_SPIRV_H
#define FA_TARGET_VULKAN_SPIRV_H

#include "Vulkan.h"

#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::fa::vulkan {

/// Loads a scalar, or a vector of up to four, from an aligned address.
Value buildLoad(IRBuilder &b, Space space, Value address, Type type);

/// Waits for all invocations in `scope`, and orders their uses of workgroup
/// memory, and with `global` those of all memory.
void buildBarrier(IRBuilder &b, spirv::Scope scope, bool global);

Value buildVariable(IRBuilder &b, Type type);

/// Leaves only scalar ops and types that every device has, and gets right.
void expandArithmetic(spirv::FuncOp function);

/// Unrolls the loops over open matrices as far as pays, and marks them so that
/// a driver leaves them be.
void unrollOpenLoops(gpu::GPUFuncOp kernel, int64_t lanes);
constexpr StringLiteral kUnrolledAttrName = "fa.unrolled";

/// Adds a conversion of `scf.for` that goes before upstream's.
void populateLoopPattern(const TypeConverter &converter,
                         RewritePatternSet &patterns);

/// Adds what a module says about its one function: the entry point, its modes,
/// and the capabilities that it needs.
void declareKernel(spirv::ModuleOp module, spirv::FuncOp kernel,
                   int64_t threads);

} // namespace mlir::fa::vulkan

#endif // FA_TARGET_VULKAN_SPIRV_H
