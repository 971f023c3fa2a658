//===- CUDADriverTest.cpp - What libcuda is told --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FakeCUDA.h"
#include "Fixtures.h"

#include "fa-c/Runtime.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/ElementType.h"
#include "fa/Runtime/GPUDriver.h"

#include <bit>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::test;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;
using enum Error::Kind;

namespace {
struct CUDADriverTest : testing::Test {
  CUDADriverTest() { fakeCUDA = {}; }

  static std::unique_ptr<GPUDriver> open() {
    std::unique_ptr<GPUDriver> gpu = std::move(*GPUDriver::openCUDA(0));
    fakeCUDA.log.clear();
    return gpu;
  }

  std::unique_ptr<Kernel> load(GPUDriver &gpu) const {
    return std::move(
        *gpu.load(bundle.modules[0], bundle.entries[0].plans[1].launches[0]));
  }

  static Status launchOnce(Kernel &kernel) {
    int value = 0;
    void *parameters[] = {&value};
    return kernel.launch({{1, 1, 1}, {128, 1, 1}, {1, 1, 1}, 64, parameters});
  }

  Bundle bundle = makeBundle();
};
} // namespace

TEST_F(CUDADriverTest, LaunchesThroughTheCAPI) {
  // Another GPU's context is current, and must be so again afterwards.
  fakeCUDA.contexts = {1};
  bundle.entries[0].plans[1].launches[0].cluster[0] = "2";
  std::string bytes = writeBundle(bundle);
  FaBundle *loaded = nullptr;
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;
  ASSERT_FALSE(faBundleCreate(bytes.data(), bytes.size(), &loaded) ||
               faDeviceCreateCUDA(0, &device) ||
               faExecutableCreate(loaded, nullptr, device, &executable))
      << faGetLastError();
  EXPECT_STREQ(faDeviceGetTarget(device), "sm_90a");
  EXPECT_EQ(fakeCUDA.log.at(0), "retain");
  fakeCUDA.log.clear();
  faBundleDestroy(loaded);
  faDeviceDestroy(device);

  float alpha = 1;
  FaArgument arguments[] = {{at(0x1000), FaTypeF16, 2, {1000, 8}, {16, 1}},
                            {at(0x90000), FaTypeF16, 2, {1000, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  FaCall call = {arguments, 3, nullptr, 0, at(0x70)};
  ASSERT_FALSE(faExecutableLaunch(executable, &call, nullptr))
      << faGetLastError();
  faExecutableDestroy(executable);

  EXPECT_THAT(
      fakeCUDA.log,
      ElementsAre(
          "map f16 0x1000 sizes 8 1000 stride 32 box 8 4 swizzle 128",
          "load cu", "find fast", "allow shared 65536", "carve out 100",
          "fit 2",
          "launch 132 of 128 cluster 2 shared 65536 stream 0x70 first 1000",
          "unload", "unload", "release"));
  EXPECT_THAT(fakeCUDA.contexts, ElementsAre(1));
}

TEST_F(CUDADriverTest, RetainsAPrimaryContextThatIsCurrent) {
  fakeCUDA.contexts = {0};
  auto gpu = GPUDriver::openCUDA(0);
  EXPECT_THAT(fakeCUDA.log, Contains("retain").Times(1));
  EXPECT_THAT(fakeCUDA.log, Not(Contains("release")));
  gpu->reset();
  EXPECT_EQ(fakeCUDA.log.back(), "release");
}

TEST_F(CUDADriverTest, LeavesAnIdlePrimaryContextAlone) {
  fakeCUDA.contexts = {3};
  fakeCUDA.isPrimaryActive = false;
  EXPECT_EQ((*GPUDriver::openCUDA(0))->getProcessorCount(), 132U);
  EXPECT_THAT(fakeCUDA.log, Not(Contains("retain")));
}

TEST_F(CUDADriverTest, LoadsAKernelIntoEachContextThatLaunchesIt) {
  fakeCUDA.contexts = {3};
  std::unique_ptr<GPUDriver> gpu = open();
  std::unique_ptr<Kernel> kernel = load(*gpu);
  // A thread on another GPU gets the context in which the device was opened.
  for (int context : {3, 1, 0, 6, 0, 3}) {
    fakeCUDA.contexts = {context};
    EXPECT_TRUE(launchOnce(*kernel));
  }
  EXPECT_THAT(fakeCUDA.log, Contains("load cu").Times(3));
  ++fakeCUDA.generation;
  EXPECT_TRUE(launchOnce(*kernel));
  EXPECT_THAT(fakeCUDA.log, Contains("load cu").Times(4));
  kernel.reset();
  EXPECT_THAT(fakeCUDA.log, Contains("unload").Times(1));
  EXPECT_THAT(fakeCUDA.log, Not(Contains("unload a stranger")));
}

TEST_F(CUDADriverTest, OutlivesTheContextInWhichItWasOpened) {
  fakeCUDA.contexts = {3};
  std::unique_ptr<GPUDriver> gpu = open();
  std::unique_ptr<Kernel> kernel = load(*gpu);
  fakeCUDA.destroyedContexts = std::exchange(fakeCUDA.contexts, {});
  EXPECT_THAT(launchOnce(*kernel), failsWith(Device, "has been destroyed"));
  EXPECT_THAT(gpu->synchronize(), failsWith(Device, "has been destroyed"));
  fakeCUDA.contexts = {0};
  EXPECT_TRUE(launchOnce(*kernel));
}

TEST_F(CUDADriverTest, OpensWithoutAContextAndWithoutAFailingCall) {
  ASSERT_TRUE(GPUDriver::openCUDA(0));
  EXPECT_THAT(fakeCUDA.log, Contains("retain"));
  EXPECT_EQ(fakeCUDA.callsWithoutContext, 0);
}

TEST_F(CUDADriverTest, FindsTheLargestCluster) {
  EXPECT_EQ(open()->getMaxClusterSize(), 16U);
  EXPECT_EQ((*GPUDriver::openCUDA(1))->getMaxClusterSize(), 1U);
  fakeCUDA.clusterSize = 4;
  EXPECT_EQ(open()->getMaxClusterSize(), 4U);
  fakeCUDA.compilesPTX = false;
  EXPECT_EQ(open()->getMaxClusterSize(), 8U);
}

TEST_F(CUDADriverTest, AsksOnceWhetherAClusterFits) {
  std::unique_ptr<GPUDriver> gpu = open();
  auto kernel =
      gpu->load(bundle.modules[0], bundle.entries[0].plans[1].launches[0]);
  int value = 0;
  void *parameters[] = {&value};
  auto launch = [&](uint32_t size) {
    return (*kernel)->launch(
        {{48, 1, 1}, {128, 1, 1}, {size, 1, 1}, 64, parameters});
  };
  ASSERT_TRUE(launch(16) && launch(16));
  EXPECT_THAT(fakeCUDA.log, Contains("fit 16").Times(1));
  fakeCUDA.clusterSize = 8;
  EXPECT_THAT(launch(12),
              failsWith(Unsupported,
                        "cannot schedule kernel 'fast' in clusters of 12"));
}

TEST_F(CUDADriverTest, AllocatesAnEmbeddedCallsWorkspace) {
  std::string bytes = writeBundle(bundle);
  float alpha = 1;
  FaArgument arguments[] = {{at(0x1002), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {at(0x2000), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  static FaEmbedded *state = nullptr;
  faRunEmbedded(
      &state, bytes.data(), bytes.size(), "scale",
      [](FaDevice **device) { return faDeviceCreateCUDA(0, device); },
      arguments, 3);
  EXPECT_THAT(fakeCUDA.log, Contains("allocate 160"));
  EXPECT_THAT(
      std::vector(fakeCUDA.log.end() - 3, fakeCUDA.log.end()),
      ElementsAre(testing::StartsWith("launch"), "synchronize", "free"));
}

TEST_F(CUDADriverTest, EnqueuesAnEmbeddedCallOnItsStream) {
  std::string bytes = writeBundle(bundle);
  float alpha = 1;
  FaArgument arguments[] = {{at(0x1002), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {at(0x2000), FaTypeF16, 2, {10, 8}, {8, 1}},
                            {&alpha, FaTypeF32}};
  static FaEmbedded *state = nullptr;
  static int ordinal = 3;
  auto open = [](FaDevice **device) {
    return faDeviceCreateCUDA(ordinal, device);
  };
  auto enqueue = [&](uint64_t workspaceBytes) {
    return faEnqueueEmbedded(&state, bytes.data(), bytes.size(), "scale", open,
                             arguments, 3, at(0x4000), workspaceBytes,
                             at(0x70));
  };
  EXPECT_EQ(enqueue(160), FaStatusDeviceError);
  ordinal = 0;
  EXPECT_EQ(faGetEmbeddedWorkspace(&state, bytes.data(), bytes.size(), "scale",
                                   open, arguments, 3),
            160U);
  EXPECT_EQ(enqueue(159), FaStatusInvalidArgument);
  EXPECT_EQ(enqueue(160), FaStatusSuccess);
  EXPECT_THAT(fakeCUDA.log.back(), testing::HasSubstr("stream 0x70"));
  EXPECT_THAT(fakeCUDA.log,
              testing::Not(Contains(testing::AnyOf(
                  "synchronize", testing::StartsWith("allocate")))));
}

TEST_F(CUDADriverTest, NamesAWrongOrMissingGPU) {
  EXPECT_THAT((*GPUDriver::openCUDA(1))->checkTarget("sm_90a"),
              failsWith(Unsupported, "for sm_90a, but GPU 1 (A100) is sm_80"));
  EXPECT_THAT(
      GPUDriver::openCUDA(3),
      failsWith(Device, "cannot open GPU 3: it failed (CUDA_ERROR_FAKE)"));
}

TEST_F(CUDADriverTest, RunsOnlyItsOwnTargetOnAB200) {
  std::unique_ptr<GPUDriver> gpu = std::move(*GPUDriver::openCUDA(2));
  EXPECT_TRUE(gpu->checkTarget("sm_100a"));
  EXPECT_THAT(gpu->checkTarget("sm_90a"),
              failsWith(Unsupported, "but GPU 2 (B200) is sm_100a"));
  EXPECT_EQ(gpu->getMaxClusterSize(), 16U);
}

TEST_F(CUDADriverTest, ClearsBit85OfSmallMapsOnAB200) {
  auto encode = [](int ordinal, uint64_t rows, uint64_t stride) {
    TensorMap map;
    EXPECT_TRUE(
        (*GPUDriver::openCUDA(ordinal))
            ->encode({ElementType::F16, 0x1000, 2, {8, rows}, {stride}, {8, 1}},
                     map));
    return std::bit_cast<std::array<uint64_t, 16>>(map);
  };
  std::array<uint64_t, 16> untouched, mended;
  untouched.fill(UINT64_MAX);
  mended = untouched;
  mended[1] ^= uint64_t{1} << 21;

  // What counts is the distance from the first byte to the last.
  EXPECT_EQ(encode(2, 8191, 16), mended);
  EXPECT_EQ(encode(2, 8192, 16), untouched);
  EXPECT_EQ(encode(2, 1 << 20, 0), mended);
  EXPECT_EQ(encode(2, 2, 128 << 10), untouched);
  EXPECT_EQ(encode(0, 8191, 16), untouched);
}

TEST_F(CUDADriverTest, TakesPTXWhenThereIsNoCubin) {
  std::unique_ptr<GPUDriver> gpu = open();
  const Launch &launch = bundle.entries[0].plans[2].launches[0];
  ASSERT_TRUE(gpu->load(bundle.modules[1], launch));
  EXPECT_EQ(fakeCUDA.log.at(0), "load only ptx");
  EXPECT_THAT(gpu->load({{{Code::Format::PTX, "bad"}}}, launch),
              failsWith(Device, "line 1: syntax error"));
  EXPECT_THAT(gpu->load({{{Code::Format::HostObject, ""}}}, launch),
              failsWith(Unsupported, "no cubin and no PTX"));
}

TEST_F(CUDADriverTest, TakesPTXWhenTheDriverRefusesTheCubin) {
  std::unique_ptr<GPUDriver> gpu = open();
  const Launch &launch = bundle.entries[0].plans[2].launches[0];
  Code cubin = {Code::Format::Cubin, "too new"};
  ASSERT_TRUE(gpu->load({{cubin, {Code::Format::PTX, "good"}}}, launch));
  EXPECT_EQ(fakeCUDA.log.at(0), "load good");
  auto neither = gpu->load({{cubin, {Code::Format::PTX, "bad"}}}, launch);
  EXPECT_THAT(neither, failsWith(Device, "from its cubin: it failed"));
  EXPECT_THAT(neither, failsWith(Device, "line 1: syntax error"));
}

TEST_F(CUDADriverTest, EncodesEveryTypeAndSwizzle) {
  std::unique_ptr<GPUDriver> gpu = open();
  TensorMap map;
  TensorMapDescription description = {{}, 0x1000, 2, {8, 2}, {32}, {8, 1}};
  constexpr std::array<const char *, kElementTypeNames.size()> kMapTypes = {
      "bf16", "f16", "f32", "i32", "i64", "ui32",
      "ui64", "ui8", "ui8", "ui8", "ui8", "ui16"};
  for (size_t type = 0; type < kMapTypes.size(); ++type) {
    description.type = static_cast<ElementType>(type);
    for (uint32_t swizzle : {0, 32, 64, 128}) {
      description.swizzleBytes = swizzle;
      ASSERT_TRUE(gpu->encode(description, map));
      EXPECT_EQ(fakeCUDA.log.back(),
                "map " + std::string(kMapTypes[type]) +
                    " 0x1000 sizes 8 2 stride 32 box 8 1 swizzle " +
                    std::to_string(swizzle));
    }
  }
  description.byteStrides[0] = 8;
  EXPECT_THAT(gpu->encode(description, map),
              failsWith(Device, "sizes [8, 2], byte strides [8]"));
}

TEST_F(CUDADriverTest, ManagesMemoryAndTimers) {
  std::unique_ptr<GPUDriver> gpu = open();
  std::shared_ptr<void> memory = *gpu->allocate(4);
  ASSERT_TRUE(
      gpu->copy(memory.get(), "abc", 4, GPUDriver::Direction::ToDevice));
  EXPECT_STREQ(static_cast<char *>(memory.get()), "abc");
  memory.reset();
  EXPECT_EQ(*gpu->time([] { return Status(); }), 0.25);
  EXPECT_THAT(fakeCUDA.log, ElementsAre("allocate 4", "copy 4", "synchronize",
                                        "free", "record", "record", "wait",
                                        "destroy event", "destroy event"));
}
