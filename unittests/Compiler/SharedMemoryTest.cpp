//===- SharedMemoryTest.cpp - What the verifier expects of a kernel -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/SharedMemory.h"
#include "fa/Compiler/Pipelines.h"
#include "fa/Schedule/Problem.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include "gtest/gtest.h"

using namespace mlir;
using namespace mlir::fa;

/// The depths of K and V, the types of Q and the cache, and more operands.
static constexpr const char *kSource = R"mlir(
  !q = tensor<?x?x8x{0}x{2}>
  !k = tensor<?x?x1x{0}x{3}>
  !v = tensor<?x?x1x{1}x{3}>
  !o = tensor<?x?x8x{1}xbf16>
  func.func @f(%q: !q, %k: !k, %v: !v, %init: !o, %n: tensor<?xi32>) -> !o {{
    %o = fa.attention ins(%q, %k, %v : !q, !k, !v) outs(%init : !o) {4}
    return %o : !o
  })mlir";

/// The depths of K and V.
static constexpr const char *kBackward = R"mlir(
  !q = tensor<?x?x1x{0}xbf16>
  !o = tensor<?x?x1x{1}xbf16>
  !lse = tensor<?x1x?xf32>
  func.func @f(%q: !q, %o: !o, %lse: !lse, %dq: !q, %dk: !q, %dv: !o) -> !q {{
    %r:3 = fa.attention_backward ins(%q, %q, %o : !q, !q, !o)
        saved(%o, %lse : !o, !lse) grads(%o : !o) outs(%dq, %dk, %dv : !q, !q, !o)
    return %r#0 : !q
  })mlir";

static gpu::GPUModuleOp getModule(gpu::GPUFuncOp kernel) {
  return kernel->getParentOfType<gpu::GPUModuleOp>();
}

namespace {
struct SharedMemory : testing::TestWithParam<const char *> {
  SharedMemory() {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
  }

  void lower(ModuleOp module, Level last) {
    PassManager pm(&context);
    buildLowerToTargetPipeline(pm, {.target = GetParam()}, last);
    ASSERT_TRUE(succeeded(pm.run(module)));
  }

  /// Compares each tiled kernel's memory with what its schedule implies.
  void check(const std::string &source, int64_t scores = 1) {
    SCOPED_TRACE(source);
    auto module = parseSourceString<ModuleOp>(source, &context);
    ASSERT_TRUE(module);
    lower(*module, Level::Algorithm);
    llvm::StringMap<int64_t> expected;
    module->walk([&](gpu::GPUFuncOp kernel) {
      auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
      const Target &target = *lookupTarget(getModule(kernel));
      if (!schedule.getNaive())
        expected[getModule(kernel).getName()] =
            allocateShared(target, schedule, readProblem(target, kernel))
                .getBytes();
    });
    EXPECT_FALSE(expected.empty());

    lower(*module, Level::Threads);
    // Only the barriers of tensor memory are bounded and not counted.
    int64_t slack = GetParam() == StringRef("sm_100a") ? 256 * scores : 0;
    module->walk([&](gpu::GPUFuncOp kernel) {
      if (int64_t bytes = expected.lookup(getModule(kernel).getName())) {
        SCOPED_TRACE(kernel.getName().str());
        int64_t used =
            kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttrName).getInt();
        EXPECT_LE(used, bytes);
        EXPECT_GE(used, bytes - slack);
      }
    });
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
};
} // namespace

TEST_P(SharedMemory, KernelsTakeWhatTheirSchedulesImply) {
  const char *lengths = "kv_lengths(%n : tensor<?xi32>)", *fp8 = "f8E4M3FN";
  check(llvm::formatv(kSource, 64, 64, "bf16", "bf16", ""));
  check(llvm::formatv(kSource, 128, 128, "bf16", fp8, lengths));
  check(llvm::formatv(kSource, 64, 64, fp8, fp8, ""));
  if (StringRef(GetParam()).starts_with("sm_"))
    check(llvm::formatv(kSource, 576, 512, "bf16", "bf16", lengths));
}

TEST_P(SharedMemory, SoDoThoseOfTheBackwardPass) {
  check(llvm::formatv(kBackward, 64, 64), 2);
  check(llvm::formatv(kBackward, 80, 128), 2);
  if (GetParam() == StringRef("sm_90a"))
    check(llvm::formatv(kBackward, 256, 256), 2);
}

INSTANTIATE_TEST_SUITE_P(, SharedMemory,
                         testing::Values("sm_90a", "sm_100a", "gfx950",
                                         "vulkan", "apple-m5"));
