//===- HIPDriverTest.cpp - What HIP is told -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FakeHIP.h"
#include "Fixtures.h"

#include "fa-c/Runtime.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/GPUDriver.h"

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::test;
using testing::Contains;
using testing::ElementsAre;
using testing::StartsWith;
using enum Error::Kind;

namespace {
struct HIPDriverTest : testing::Test {
  HIPDriverTest() {
    fakeHIP = {};
    bundle.entries[0].target = "gfx950";
    for (Module &module : bundle.modules)
      module.forms = {{Code::Format::AMDGCN, "text"},
                      {Code::Format::CodeObject, "\177ELF"}};
    fast.sharedBytes = 160 << 10;
    fast.parameters = {IntegerParameter{4, "x.size0"},
                       IntegerParameter{8, "x.address"},
                       ScalarParameter{"alpha"}};
  }

  static std::unique_ptr<GPUDriver> open(int ordinal) {
    return std::move(*GPUDriver::openHIP(ordinal));
  }

  Bundle bundle = makeBundle();
  Launch &fast = bundle.entries[0].plans[1].launches[0];
};
} // namespace

TEST_F(HIPDriverTest, LaunchesThroughTheCAPI) {
  // Another GPU is current, and must be so again afterwards.
  fakeHIP.current = 2;
  std::string bytes = writeBundle(bundle);
  FaBundle *loaded = nullptr;
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;
  ASSERT_FALSE(faBundleCreate(bytes.data(), bytes.size(), &loaded) ||
               faDeviceCreateHIP(1, &device) ||
               faExecutableCreate(loaded, nullptr, device, &executable))
      << faGetLastError();
  EXPECT_STREQ(faDeviceGetTarget(device), "gfx950");
  faBundleDestroy(loaded);
  faDeviceDestroy(device);

  float alpha = 1;
  FaArgument arguments[] = {{at(0x1000), FaTypeF16, 2, {0x1234, 8}, {16, 1}},
                            {at(0x90000), FaTypeF16, 2, {0x1234, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  FaCall call = {arguments, 3, nullptr, 0, at(0x70)};
  ASSERT_FALSE(faExecutableLaunch(executable, &call, nullptr))
      << faGetLastError();
  faExecutableDestroy(executable);

  EXPECT_THAT(fakeHIP.log,
              ElementsAre("1: load",
                          StartsWith("1: launch fast blocks 256 threads 128 "
                                     "shared 163840 stream 0x70 arguments "
                                     "34120000"
                                     "00000000"
                                     "0010000000000000"
                                     "0000803f image"),
                          "1: unload"));
  EXPECT_EQ(fakeHIP.current, 2);
}

TEST_F(HIPDriverTest, AllocatesAnEmbeddedCallsWorkspace) {
  std::string bytes = writeBundle(bundle);
  float alpha = 1;
  FaArgument arguments[] = {{at(0x1002), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {at(0x2000), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  static FaEmbedded *state = nullptr;
  faRunEmbedded(
      &state, bytes.data(), bytes.size(), "scale",
      [](FaDevice **device) { return faDeviceCreateHIP(1, device); }, arguments,
      3);
  EXPECT_THAT(fakeHIP.log, Contains("1: allocate 160"));
  EXPECT_THAT(
      std::vector(fakeHIP.log.end() - 3, fakeHIP.log.end()),
      ElementsAre(StartsWith("1: launch"), "1: synchronize", "1: free"));
}

TEST_F(HIPDriverTest, NamesAWrongOrMissingGPU) {
  EXPECT_TRUE(open(0)->checkTarget("gfx942"));
  EXPECT_THAT(
      open(0)->checkTarget("gfx950"),
      failsWith(Unsupported, "for gfx950, but GPU 0 (MI300X) is gfx942"));
  EXPECT_EQ(open(2)->getTarget(), "gfx90a");
  EXPECT_THAT(GPUDriver::openHIP(3),
              failsWith(Device, "cannot open GPU 3: it failed (hipErrorFake)"));
  EXPECT_EQ(fakeHIP.lastError, 0);
}

TEST_F(HIPDriverTest, RefusesAKernelThatItCannotRun) {
  auto load = [&](const Module &module) {
    Result<std::unique_ptr<Kernel>> kernel = open(1)->load(module, fast);
    return kernel ? Status() : kernel.error();
  };
  EXPECT_THAT(load({{{Code::Format::Cubin, ""}}}),
              failsWith(Unsupported, "has no code object"));
  EXPECT_THAT(load({{{Code::Format::CodeObject, "bad"}}}),
              failsWith(Device, "cannot load kernel 'fast'"));
  fakeHIP.maxThreads = 128;
  EXPECT_TRUE(load(bundle.modules[0]));
  fakeHIP.staticSharedBytes = 4;
  EXPECT_THAT(
      load(bundle.modules[0]),
      failsWith(Unsupported, "163844 bytes of LDS, but HIP allows 163840"));
  fakeHIP.maxThreads = 64;
  EXPECT_THAT(load(bundle.modules[0]),
              failsWith(BadBundle, "128x1x1 threads, but was compiled for at "
                                   "most 64"));
  fast.parameters.emplace_back(TensorMapParameter());
  EXPECT_THAT(load(bundle.modules[0]),
              failsWith(Unsupported, "takes a tensor map"));
}

TEST_F(HIPDriverTest, LaunchesFewerThan2To32Threads) {
  std::unique_ptr<GPUDriver> gpu = open(1);
  fast.parameters = {};
  auto kernel = gpu->load(bundle.modules[0], fast);
  auto launch = [&](uint32_t blocks) {
    return (*kernel)->launch({{blocks, 1, 1}, {128, 1, 1}, {1, 1, 1}});
  };
  EXPECT_TRUE(launch((1 << 25) - 1));
  EXPECT_THAT(launch(1 << 25),
              failsWith(Unsupported, "33554432 blocks of 128 threads"));
}

TEST_F(HIPDriverTest, ManagesMemoryAndTimers) {
  std::unique_ptr<GPUDriver> gpu = open(1);
  std::shared_ptr<void> memory = *gpu->allocate(4);
  ASSERT_TRUE(
      gpu->copy(memory.get(), "abc", 4, GPUDriver::Direction::ToDevice));
  EXPECT_STREQ(static_cast<char *>(memory.get()), "abc");
  memory.reset();
  EXPECT_EQ(*gpu->time([] { return Status(); }), 0.25);
  EXPECT_THAT(fakeHIP.log,
              ElementsAre("1: allocate 4", "1: copy 4", "1: synchronize",
                          "1: free", "1: record", "1: record", "1: wait",
                          "1: destroy event", "1: destroy event"));
}
