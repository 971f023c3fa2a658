//===- AsyncCopyTest.cpp - cp.async ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <cmath>
#include <numeric>

using namespace fa_mlir::emulator;
using llvm::formatv;

namespace {

/// Each thread copies 16 bytes. Those from 100 on have none to read, and their
/// addresses are outside `in`.
const std::string kCopy = R"(
  %from = getelementptr <4 x i32>, ptr addrspace(1) %in, i32 %tid
  %mine = getelementptr <4 x i32>, ptr addrspace(3) @shared, i32 %tid
  %inside = icmp ult i32 %tid, 100
  %size = select i1 %inside, i32 16, i32 0
  call void @llvm.nvvm.cp.async.cg.shared.global.16.s(ptr addrspace(3) %mine, ptr addrspace(1) %from, i32 %size)
)";
const std::string kSave = R"(
  %words = load <4 x i32>, ptr addrspace(3) %mine
  %to = getelementptr <4 x i32>, ptr addrspace(1) %out, i32 %tid
  store <4 x i32> %words, ptr addrspace(1) %to
)";
const std::string kInit = R"(
  %barrier = inttoptr i32 4096 to ptr addrspace(3)
  %first = icmp eq i32 %tid, 0
  ptx @(i1 %first) mbarrier.init.shared.b64 [4096], 128;
  ptx bar.sync 0;
)";
const std::string kArrive =
    "call void @llvm.nvvm.cp.async.mbarrier.arrive.noinc.shared(ptr "
    "addrspace(3) %barrier)\n";
const std::string kWait =
    "ptx mbarrier.try_wait.parity.shared.b64 _, [4096], 0;\n";

class AsyncCopyTest : public KernelTest {
protected:
  AsyncCopyTest() {
    block[0] = 128;
    std::iota(in.begin(), in.end(), 1);
  }

  void expectCopy(const std::string &body) {
    expectSuccess(body, [&] {
      for (unsigned i = 0; i < out.size(); ++i)
        ASSERT_EQ(out[i], i < in.size() ? i + 1 : 0) << i;
    });
  }

  /// Multiplies the first 64 rows of `@shared` by its first 8, and saves that.
  static std::string multiply() {
    uint64_t descriptor = 1024 >> 4 | 8 << 16 | uint64_t(16) << 32;
    return "ptx wgmma.fence.sync.aligned;\n" +
           tie("%d", 4, "",
               formatv("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "
                       "{{D}, {0}, {0}, 0, 1, 1, 0, 0;",
                       descriptor)) +
           "ptx wgmma.commit_group.sync.aligned;\n" +
           tie("%product", 4, "%d", "wgmma.wait_group.sync.aligned 0;") + R"(
      %to = getelementptr <4 x float>, ptr addrspace(1) %out, i32 %tid
      store <4 x float> %product, ptr addrspace(1) %to)";
  }
  float getProduct(unsigned thread, unsigned element) const {
    return std::bit_cast<float>(out[thread * 4 + element]);
  }

  std::span<uint32_t> in = addBuffer<uint32_t>("in", 400, /*writable=*/false);
  std::span<uint32_t> out = addBuffer<uint32_t>("out", 512);
};

TEST_F(AsyncCopyTest, WaitsByGroup) {
  std::string commit = "call void @llvm.nvvm.cp.async.commit.group()\n";
  std::string wait = "call void @llvm.nvvm.cp.async.wait.group(i32 1)\n";
  expectCopy(kCopy + commit + commit + wait + kSave);
  expectCopy(kCopy + "call void @llvm.nvvm.cp.async.wait.all()" + kSave);
  expectError(kCopy + commit + wait + kSave, "a race");
  expectError(kCopy + "ptx cp.async.wait_group 0;" + kSave, "a race");
  expectError(kCopy + "ptx bar.sync 0;" + kSave, "a race");
  expectError(kCopy, "at exit: cp.async.* still outstanding");
}

TEST_F(AsyncCopyTest, ArrivesOnABarrier) {
  std::string increment = replace(kArrive, ".noinc", "");
  expectCopy(kInit + kCopy + kArrive + kWait + kSave);
  std::string arrive = "ptx mbarrier.arrive.shared.b64 _, [4096];\n";
  expectCopy(kInit + kCopy + increment + arrive + kWait + kSave);
  expectError(kInit + kCopy + arrive + kWait + kSave, "a race");
  expectError(kInit + kArrive + kCopy + kWait + kSave, "a race");
  expectError(kInit + kCopy + kArrive + kSave, "a race");
  expectError(kInit + kCopy + increment + kWait, "deadlock");
  expectError(kInit + kCopy + kArrive, "no thread has waited");
}

TEST_F(AsyncCopyTest, ChecksOperands) {
  std::string body = kCopy + "ptx cp.async.wait_all;";
  expectError(replace(body, "%tid, 100", "%tid, 101"), "out-of-bounds");
  expectError(replace(body, "i32 16,", "i32 32,"), "source size is 32");
  expectError("ptx cp.async.cg.shared.global [1032], [0], 16, 0;",
              "misaligned");
  expectError("ptx cp.async.cg.shared.global [1024], [0], 8;",
              "unknown instruction");
}

TEST_F(AsyncCopyTest, ProductsNeedAProxyFenceAfterTheWait) {
  std::ranges::fill(in, encodeBF16(1) * 0x10001u);
  std::string fence = "ptx fence.proxy.async.shared::cta;\n";
  std::string start = kInit + kCopy;
  expectSuccess(start + kArrive + kWait + fence + multiply(), [&] {
    EXPECT_EQ(getProduct(0, 0), 16);
    EXPECT_EQ(getProduct(127, 3), 0);
  });
  expectError(start + kArrive + kWait + multiply(), "no proxy fence");
  expectError(start + fence + kArrive + kWait + multiply(), "no proxy fence");
}

TEST_F(AsyncCopyTest, RowsThatABoxLeavesOutArePoisonAlone) {
  // Two heads of 8 rows, each as two halves of the depth, fill 16 of 64 rows.
  std::ranges::fill(addTensor("map", {8, 8, 2, 2}, {8, 8, 2, 2}, 0),
                    encodeBF16(1));
  expectSuccess(replace(kInit, "128", "1") + R"(
    ptx @(i1 %first) mbarrier.arrive.expect_tx.shared.b64 _, [4096], 512;
    ptx @(i1 %first) cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes [1024], [(ptr %map), {0, 0, 0, 0}], [4096];
    )" + kWait + multiply(),
                [&] {
                  for (unsigned i = 0; i < 512; ++i) {
                    float value = getProduct(i / 4, i % 4);
                    ASSERT_TRUE(i / 4 < 32 ? value == 16 : std::isnan(value))
                        << i;
                  }
                });
}

} // namespace
