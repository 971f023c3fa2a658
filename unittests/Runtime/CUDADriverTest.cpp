//===- CUDADriverTest.cpp - What libcuda is told --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/CUDADriver.h"

#include "FakeCUDA.h"
#include "Fixtures.h"

#include "fa-c/Runtime.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/ElementType.h"

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::test;
using testing::ElementsAre;
using enum Error::Kind;

namespace {
struct CUDADriverTest : testing::Test {
  CUDADriverTest() { fakeCUDA = {}; }

  static std::unique_ptr<CUDADriver> open() {
    return std::move(*CUDADriver::open(0));
  }

  Bundle bundle = makeBundle();
};
} // namespace

TEST_F(CUDADriverTest, LaunchesThroughTheCAPI) {
  // Another GPU's context is current, and must be so again afterwards.
  fakeCUDA.contexts = {1};
  std::string bytes = writeBundle(bundle);
  FaBundle *loaded = nullptr;
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;
  ASSERT_FALSE(faBundleCreate(bytes.data(), bytes.size(), &loaded) ||
               faDeviceCreateCUDA(0, &device) ||
               faExecutableCreate(loaded, nullptr, device, &executable))
      << faGetLastError();
  EXPECT_STREQ(faDeviceGetTarget(device), "sm_90a");
  faBundleDestroy(loaded);
  faDeviceDestroy(device);

  float alpha = 1;
  FaArgument arguments[] = {{at(0x1000), FaTypeF16, 2, {1000, 8}, {16, 1}},
                            {at(0x2000), FaTypeF16, 2, {1000, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  FaCall call = {arguments, 3, nullptr, 0, at(0x70)};
  ASSERT_FALSE(faExecutableLaunch(executable, &call, nullptr))
      << faGetLastError();
  faExecutableDestroy(executable);

  EXPECT_THAT(
      fakeCUDA.log,
      ElementsAre(
          "retain", "map f16 0x1000 sizes 8 1000 stride 32 box 8 4 swizzle 128",
          "load cu", "find fast", "allow shared 65536",
          "launch 132 of 128 cluster 2 shared 65536 stream 0x70 first 1000",
          "unload", "release"));
  EXPECT_THAT(fakeCUDA.contexts, ElementsAre(1));
}

TEST_F(CUDADriverTest, UsesTheCurrentContextOfItsGPU) {
  fakeCUDA.contexts = {0};
  EXPECT_EQ(open()->getProcessorCount(), 132U);
  EXPECT_THAT(fakeCUDA.log, ElementsAre());
}

TEST_F(CUDADriverTest, NamesAWrongOrMissingGPU) {
  EXPECT_THAT((*CUDADriver::open(1))->checkTarget("sm_90a"),
              FailsWith(Unsupported, "for sm_90a, but GPU 1 (A100) is sm_80"));
  EXPECT_THAT(
      CUDADriver::open(2),
      FailsWith(Device, "cannot open GPU 2: it failed (CUDA_ERROR_FAKE)"));
}

TEST_F(CUDADriverTest, TakesPTXWhenThereIsNoCubin) {
  std::unique_ptr<CUDADriver> gpu = open();
  const Launch &launch = bundle.entries[0].plans[2].launches[0];
  ASSERT_TRUE(gpu->load(bundle.modules[1], launch));
  EXPECT_EQ(fakeCUDA.log.at(1), "load only ptx");
  EXPECT_THAT(gpu->load({{{Code::Format::PTX, "bad"}}}, launch),
              FailsWith(Device, "line 1: syntax error"));
  EXPECT_THAT(gpu->load({{{Code::Format::HostObject, ""}}}, launch),
              FailsWith(Unsupported, "no cubin and no PTX"));
}

TEST_F(CUDADriverTest, EncodesEveryTypeAndSwizzle) {
  std::unique_ptr<CUDADriver> gpu = open();
  TensorMap map;
  TensorMapDescription description = {{}, 0x1000, 2, {8, 2}, {32}, {8, 1}};
  for (size_t type = 0; type < kElementTypeNames.size(); ++type) {
    description.type = static_cast<ElementType>(type);
    for (uint32_t swizzle : {0, 32, 64, 128}) {
      description.swizzleBytes = swizzle;
      ASSERT_TRUE(gpu->encode(description, map));
      EXPECT_EQ(fakeCUDA.log.back(),
                "map " + std::string(kElementTypeNames[type]) +
                    " 0x1000 sizes 8 2 stride 32 box 8 1 swizzle " +
                    std::to_string(swizzle));
    }
  }
  description.byteStrides[0] = 8;
  EXPECT_THAT(gpu->encode(description, map),
              FailsWith(Device, "sizes [8, 2], byte strides [8]"));
}

TEST_F(CUDADriverTest, ManagesMemoryAndTimers) {
  std::unique_ptr<CUDADriver> gpu = open();
  std::shared_ptr<void> memory = *gpu->allocate(4);
  ASSERT_TRUE(gpu->copy(memory.get(), "abc", 4));
  EXPECT_STREQ(static_cast<char *>(memory.get()), "abc");
  memory.reset();
  EXPECT_EQ(*gpu->time([] { return Status(); }), 0.25);
  EXPECT_THAT(fakeCUDA.log,
              ElementsAre("retain", "allocate 4", "copy 4", "synchronize",
                          "free", "record", "record", "wait", "destroy event",
                          "destroy event"));
}
