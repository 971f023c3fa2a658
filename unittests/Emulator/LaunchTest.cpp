//===- LaunchTest.cpp - Loading, launching and ordinary memory ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <cmath>
#include <set>

using namespace fa_mlir::emulator;
using namespace fa_mlir::runtime;

namespace {

using LaunchTest = KernelTest;

TEST_F(LaunchTest, RunsEveryThreadOfEveryBlock) {
  grid = {3, 2, 1};
  block = {5, 8, 1};
  auto out = addBuffer<int32_t>("out", 240);
  int32_t bias = 7;
  addParameter("i32 %bias", &bias, sizeof(bias));
  expectSuccess(R"(
    %y = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
    %width = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
    %bx = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    %by = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
    %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
    %above = mul i32 %by, %blocks
    %block = add i32 %above, %bx
    %rowsBefore = mul i32 %block, 8
    %row = add i32 %rowsBefore, %y
    %start = mul i32 %row, %width
    %index = add i32 %start, %tid
    %value = add i32 %lane, %bias
    %to = getelementptr i32, ptr addrspace(1) %out, i32 %index
    store i32 %value, ptr addrspace(1) %to)",
                [&] {
                  for (int i = 0; i < 240; ++i)
                    ASSERT_EQ(out[i], i % 40 % 32 + 7);
                });
}

TEST_F(LaunchTest, SeedChoosesTheOrderOfThreads) {
  options.allowsGlobalRaces = true;
  block[0] = 128;
  auto out = addBuffer<int32_t>("out", 1);
  auto getLastWriter = [&](uint64_t seed) {
    EXPECT_EQ(run("store i32 %tid, ptr addrspace(1) %out", seed), "");
    return out[0];
  };
  std::set<int32_t> writers;
  for (uint64_t seed = 0; seed < 16; ++seed)
    writers.insert(getLastWriter(seed));
  EXPECT_GT(writers.size(), 8u);
  EXPECT_EQ(getLastWriter(3), getLastWriter(3));
}

TEST_F(LaunchTest, HasStacksConstantsAndCalls) {
  block[0] = 1;
  definitions = R"(
    @table = internal addrspace(4) constant [2 x i32] [i32 11, i32 22]
    define i32 @twice(i32 %x) {
      %y = add i32 %x, %x
      ret i32 %y
    })";
  auto out = addBuffer<int32_t>("out", 1);
  expectSuccess(R"(
    %local = alloca [2 x i32]
    call void @llvm.memcpy.p0.p4.i64(ptr %local, ptr addrspace(4) @table, i64 8, i1 0)
    %second = getelementptr i32, ptr %local, i32 1
    %value = load i32, ptr %second
    %result = call i32 @twice(i32 %value)
    store i32 %result, ptr addrspace(1) %out)",
                [&] { EXPECT_EQ(out[0], 44); });
}

TEST_F(LaunchTest, SharedAddressesAreSmallIntegersAndStartAsPoison) {
  definitions = "@fixed = internal addrspace(3) global i32 undef";
  block[0] = 1;
  auto out = addBuffer<float>("out", 2);
  expectSuccess(R"(
    %address = ptrtoint ptr addrspace(3) @shared to i32
    %back = inttoptr i32 %address to ptr addrspace(3)
    %asFloat = uitofp i32 %address to float
    store float %asFloat, ptr addrspace(3) %back
    %generic = load float, ptr addrspacecast (ptr addrspace(3) @shared to ptr)
    %fresh = load float, ptr addrspace(3) @fixed
    %to = ptrtoint ptr addrspace(1) %out to i64
    ptx st.global.v2.f32 [(i64 %to)], {(float %generic), (float %fresh)};)",
                [&] {
                  EXPECT_EQ(out[0], 2048);
                  EXPECT_TRUE(std::isnan(out[1]));
                });
}

TEST_F(LaunchTest, ChecksGlobalMemory) {
  addBuffer<int32_t>("out", 31);
  addBuffer<int32_t>("in", 1, /*writable=*/false);
  expectError(R"(
    %to = getelementptr i32, ptr addrspace(1) %out, i32 %tid
    store i32 0, ptr addrspace(1) %to)",
              "kernel 'test', seed ., block .0, 0, 0., thread 31, store .*: "
              "out-of-bounds .* offset 124 of a range of 124 bytes");
  expectError(R"(
    %to = getelementptr i32, ptr addrspace(1) %out, i32 1
    store <4 x i32> zeroinitializer, ptr addrspace(1) %to, align 16)",
              "misaligned");
  expectError("store i32 0, ptr addrspace(1) %in", "read-only");
  expectError("%x = load i32, ptr null", "out-of-bounds");
}

TEST_F(LaunchTest, ChecksSharedMemory) {
  expectError("%x = load i32, ptr addrspace(3) getelementptr "
              "(i8, ptr addrspace(3) @shared, i32 4096)",
              "out-of-bounds .* shared");
  expectError("ptx st.shared.b32 [1026], 0;", "misaligned");
  expectError("store i32 %tid, ptr addrspace(3) @shared", "race");
}

TEST_F(LaunchTest, SurvivesUndefinedBehaviour) {
  options.stepLimit = 100000;
  expectError("%x = udiv i32 1, %tid", "thread 0, udiv .*divides by zero");
  expectError("call void @llvm.trap()", "traps");
  expectError("br label %loop\n loop: br label %loop\n never:", "step limit");
  expectError("ptx { again: bra again; }", "step limit");
}

TEST_F(LaunchTest, RejectsWhatItDoesNotKnow) {
  expectError("ptx tcgen05.fence::before_thread_sync;",
              "tcgen05.fence.* needs sm_100a");
  expectError("ptx bar.sync.sideways 0;", "unknown instruction");
  expectError("ptx bar.sync 0, 32, 1;", "unknown instruction");
  expectError("ptx bar.sync [0;", "cannot parse PTX");
  expectError("ptx bar.sync [[0]];", "cannot parse PTX");
  expectError("ptx bar.sync {{0}};", "cannot parse PTX");
  expectError("ptx bar.sync !!0;", "cannot parse PTX");
  expectError("ptx bra nowhere;", "label 'nowhere'");
  expectError("call void @llvm.nvvm.membar.sys()",
              "membar.sys' is not emulated");
  expectError("nonsense", "not LLVM IR");
  definitions = "declare void @abort()";
  expectError("call void @abort()", "'abort' is not emulated");
  definitions = R"(
    define void @ping() { call void @pong() ret void }
    define void @pong() { call void @ping() ret void })";
  expectError("call void @ping()", "recursion");
}

TEST_F(LaunchTest, RejectsLaunchesBeyondTheDevice) {
  sharedBytes = 228 * 1024;
  expectError("", "233472 bytes of shared memory");
  block[0] = 1025;
  expectError("", "1025 threads");
  grid[1] = 0;
  expectError("", "grid dimension is 0");
}

TEST(DriverTest, RejectsOtherTargetsAndForms) {
  EXPECT_FALSE(createDriver("sm_20"));
  auto driver = createDriver("sm_90a", {.processors = 5});
  ASSERT_TRUE(driver);
  EXPECT_EQ((*driver)->getProcessorCount(), 5u);
  EXPECT_FALSE((*driver)->load({{{Code::Format::PTX, ""}}}, {.kernel = "k"}));

  Module module = {{{Code::Format::LLVMBitcode, R"(
    target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k(i64 %size) { ret void })"}}};
  auto load = [&](const char *kernel, unsigned bytes) {
    return (*driver)->load(
        module, {.kernel = kernel, .parameters = {IntegerParameter{bytes}}});
  };
  EXPECT_TRUE(load("k", 8));
  EXPECT_FALSE(load("k", 4));
  EXPECT_FALSE(load("other", 8));
}

} // namespace
