//===- PassOrderTest.cpp - Passes at levels that they are not for ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"

#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/FormatVariadic.h"

#include "gtest/gtest.h"

using namespace mlir;

static constexpr const char *kSource = R"mlir(
  !t = tensor<?x?x1x32xf16>
  func.func @f(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {
    %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t)
        mask(#fa.causal)
    return %o : !t
  })mlir";

/// `{0}` is the target, and `{1}` a schedule.
static const std::vector<const char *> kGPUPasses = {
    "fa-expand-masks",
    "fa-build-kernels{{target={0} schedule={1}}",
    "gpu.module(convert-fa-to-tile)",
    "gpu.module(fa-tile-pipeline)",
    "gpu.module(convert-tile-to-threads,canonicalize)",
    "gpu.module(fa-bind-parameters)",
    "gpu.module(fa-lower-threads)",
    "fa-serialize",
    "fa-embed-bundle"};
static const std::vector<const char *> kHostPasses = {
    "fa-expand-masks",       "fa-build-host-kernels",
    "convert-fa-to-linalg",  "fa-bufferize-host-kernels",
    "fa-lower-host-kernels", "fa-serialize-host-kernels",
    "fa-embed-bundle"};

namespace {
struct PassOrder : testing::TestWithParam<const char *> {
  static void SetUpTestSuite() {
    fa::registerPassesAndPipelines();
    registerPass([] { return createCanonicalizerPass(); });
  }

  PassOrder() {
    DialectRegistry registry;
    fa::registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
  }

  /// Returns whether the pass succeeds. If not, it must have said why.
  bool run(const char *pass, ModuleOp module) {
    StringRef target = GetParam();
    std::string pipeline = llvm::formatv(
        false, pass, target == "cpu" ? "sm_90a" : target, getSchedule(target));
    SCOPED_TRACE(pipeline);
    PassManager pm(&context);
    EXPECT_TRUE(succeeded(parsePassPipeline(pipeline, pm)));
    errors.clear();
    bool succeeds = succeeded(pm.run(module));
    EXPECT_EQ(succeeds, errors.empty()) << errors;
    return succeeds;
  }

  /// A schedule leaves few kernels to compile.
  static StringRef getSchedule(StringRef target) {
    if (target.starts_with("sm_") || target == "cpu")
      return "#fa.schedule<queries=128,keys=32,groups=1>";
    if (target == "vulkan")
      return "#fa.schedule<queries=8,keys=4,groups=8,naive=true>";
    return "#fa.schedule<queries=128,keys=32,groups=1,producer=false,staging="
           "0>";
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string errors;
  ScopedDiagnosticHandler handler{&context, [&](Diagnostic &diagnostic) {
                                    if (diagnostic.getSeverity() ==
                                        DiagnosticSeverity::Error)
                                      errors += diagnostic.str();
                                  }};
};
} // namespace

TEST_P(PassOrder, AnyPassAtAnyLevelWorksOrSaysWhy) {
  const std::vector<const char *> &order =
      GetParam() == StringRef("cpu") ? kHostPasses : kGPUPasses;
  auto module = parseSourceString<ModuleOp>(kSource, &context);
  for (const char *next : order) {
    SCOPED_TRACE(std::string("instead of ") + next);
    for (const char *wrong :
         llvm::concat<const char *const>(kGPUPasses, kHostPasses)) {
      OwningOpRef<ModuleOp> copy = module->clone();
      if (wrong != StringRef(next) && run(wrong, *copy))
        EXPECT_TRUE(succeeded(verify(*copy))) << wrong;
    }
    // A program has to bring its own device for Apple's GPUs.
    bool lacksDevice =
        next == order.back() && StringRef(GetParam()).starts_with("apple");
    ASSERT_NE(run(next, *module), lacksDevice) << errors;
  }
}

/// An MLIR with assertions aborts on an interface that a dialect has promised
/// and nobody has registered. Bufferization asks each op for its own.
TEST(Dialects, FunctionsHaveTheInterfaceThatTheyPromise) {
  DialectRegistry registry;
  fa::registerDialects(registry);
  MLIRContext context(registry);
  auto module = parseSourceString<ModuleOp>(kSource, &context);
  EXPECT_TRUE(
      isa<bufferization::BufferizableOpInterface>(module->getBody()->front()));
}

INSTANTIATE_TEST_SUITE_P(, PassOrder,
                         testing::Values("cpu", "sm_90a", "sm_100a", "gfx950",
                                         "vulkan", "apple-m1"));
