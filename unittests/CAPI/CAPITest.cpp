//===- CAPITest.cpp - What only C callers can reach -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Compiler.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Parser/Parser.h"

#include "gmock/gmock.h"

using testing::ElementsAre;
using testing::HasSubstr;

static const char *const kSource = R"mlir(
  !t = tensor<?x?x2x8xf16>
  func.func @small(%q: !t, %k: !t, %v: !t, %init: !t, %scale: f32) -> !t {
    %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t)
        scale(%scale)
    return %o : !t
  })mlir";
static const FaCompileOptions kForHost = {.target = "cpu"};

namespace {
struct CAPI : testing::Test {
  ~CAPI() override {
    faExecutableDestroy(executable);
    faDeviceDestroy(device);
    faBundleDestroy(bundle);
    faCompilationDestroy(compilation);
  }

  FaStatus loadBundle() {
    size_t size = 0;
    const char *bytes = faCompilationGetOutput(compilation, &size);
    return faBundleCreate(bytes, size, &bundle);
  }

  FaCompilation *compilation = nullptr;
  FaBundle *bundle = nullptr;
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;
};
} // namespace

TEST_F(CAPI, TakesAByteOrderMark) {
  std::string source = std::string("\xEF\xBB\xBF") + kSource;
  EXPECT_EQ(faCompile(source.c_str(), &kForHost, &compilation), FaStatusSuccess)
      << faGetLastError();
}

TEST_F(CAPI, CompilesAModuleAndDescribesItsEntry) {
  mlir::DialectRegistry registry;
  faRegisterDialects(wrap(&registry));
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(kSource, &context);
  ASSERT_FALSE(faCompileModule(wrap(*module), &kForHost, &compilation) ||
               loadBundle())
      << faGetLastError();
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  EXPECT_THAT(text, HasSubstr("fa.attention"));

  EXPECT_EQ(faBundleGetEntry(bundle, 1), nullptr);
  const FaEntryInfo *entry = faBundleGetEntry(bundle, 0);
  EXPECT_STREQ(entry->name, "small");
  EXPECT_STREQ(entry->target, "cpu");
  ASSERT_EQ(entry->numArguments, 5U);
  const FaArgumentInfo &out = entry->arguments[3];
  EXPECT_STREQ(out.name, "out");
  EXPECT_EQ(out.kind, FaArgumentOutput);
  EXPECT_EQ(out.type, FaTypeF16);
  EXPECT_THAT(std::vector(out.shape, out.shape + out.rank),
              ElementsAre(FA_DYNAMIC, FA_DYNAMIC, 2, 8));
  EXPECT_EQ(entry->arguments[4].kind, FaArgumentScalar);
}

TEST_F(CAPI, DescribesCapturedArguments) {
  constexpr char kVariant[] = R"(
    !t = tensor<1x1x1x8xf8E4M3FN>
    !o = tensor<1x1x1x8xf16>
    func.func @f(%x: !t, %o: !o, %flags: tensor<?xi1>, %n: i32) -> !o {
      %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !o) where {
      ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
        %visible = fa.read %flags[%n] : tensor<?xi1>
        fa.yield %visible : i1
      }
      return %r : !o
    })";
  ASSERT_FALSE(faCompile(kVariant, &kForHost, &compilation) || loadBundle())
      << faGetLastError();
  const FaEntryInfo *entry = faBundleGetEntry(bundle, 0);
  ASSERT_EQ(entry->numArguments, 6U);
  auto describe = [&](size_t index) {
    const FaArgumentInfo &info = entry->arguments[index];
    return std::tuple(info.kind, info.type, info.strided);
  };
  EXPECT_EQ(describe(0), std::tuple(FaArgumentInput, FaTypeF8E4M3, 0));
  EXPECT_EQ(describe(4), std::tuple(FaArgumentInput, FaTypeBool, 1));
  EXPECT_EQ(describe(5), std::tuple(FaArgumentScalar, FaTypeI32, 0));
}

TEST_F(CAPI, ReturnsLocatedDiagnostics) {
  EXPECT_EQ(faCompile("\n  nonsense", &kForHost, &compilation),
            FaStatusCompileError);
  EXPECT_THAT(faGetLastError(), HasSubstr("<source>:2:3: error:"));
  EXPECT_EQ(compilation, nullptr);
}

TEST_F(CAPI, RefusesTheWrongDevice) {
  ASSERT_FALSE(faCompile(kSource, &kForHost, &compilation) || loadBundle() ||
               faDeviceCreateEmulator("sm_90a", 0, 0, &device));
  EXPECT_EQ(faExecutableCreate(bundle, nullptr, device, &executable),
            FaStatusUnsupported);
  EXPECT_THAT(faGetLastError(), HasSubstr("for cpu, but the device is sm_90a"));
}

TEST_F(CAPI, RefusesMalformedCalls) {
  FaCompileOptions options = {.target = "cpu", .emit = 99};
  EXPECT_EQ(faCompile(kSource, &options, &compilation),
            FaStatusInvalidArgument);
  EXPECT_EQ(faCompile(kSource, nullptr, &compilation), FaStatusInvalidArgument);
  EXPECT_EQ(faBundleCreate("text", 4, &bundle), FaStatusBadBundle);

  ASSERT_FALSE(faCompile(kSource, &kForHost, &compilation) || loadBundle() ||
               faDeviceCreateHost(&device) ||
               faExecutableCreate(bundle, "small", device, &executable));
  FaArgument arguments[90] = {{.type = 77}};
  for (auto [count, message] : {std::pair(size_t(5), "unknown type 77"),
                                {90, "no entry takes 90 arguments"}}) {
    FaCall call = {arguments, count};
    EXPECT_EQ(faExecutableLaunch(executable, &call, nullptr),
              FaStatusInvalidArgument);
    EXPECT_THAT(faGetLastError(), HasSubstr(message));
  }
}

TEST_F(CAPI, AFailureGivesNullAndNullIsHarmless) {
  char junk = 0;
  compilation = reinterpret_cast<FaCompilation *>(&junk);
  bundle = reinterpret_cast<FaBundle *>(&junk);
  device = reinterpret_cast<FaDevice *>(&junk);
  executable = reinterpret_cast<FaExecutable *>(&junk);
  EXPECT_EQ(faCompile("nonsense", &kForHost, &compilation),
            FaStatusCompileError);
  EXPECT_STREQ(faCompilationGetReport(compilation), "");
  EXPECT_STREQ(faCompilationGetDiagnostics(compilation), "");
  EXPECT_EQ(loadBundle(), FaStatusBadBundle);
  EXPECT_EQ(faDeviceCreateEmulator("none", 0, 0, &device), FaStatusUnsupported);
  EXPECT_STREQ(faDeviceGetTarget(device), "");
  EXPECT_EQ(faExecutableCreate(bundle, nullptr, device, &executable),
            FaStatusInvalidArgument);
  EXPECT_FALSE(compilation || bundle || device || executable);
}
