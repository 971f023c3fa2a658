//===- BulkStoreTest.cpp - Bulk copies and sums into global memory --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <cmath>
#include <numeric>

using namespace fa_mlir::emulator;

namespace {

const std::string kStart = R"(
  call void @llvm.memcpy.p3.p1.i32(ptr addrspace(3) @shared, ptr addrspace(1) %in, i32 64, i1 0)
  ptx fence.proxy.async.shared::cta;
)";
const std::string kCopy = R"(
  ptx cp.async.bulk.global.shared::cta.bulk_group [(i64 %to) + 16], [1024], 32;
  ptx cp.async.bulk.commit_group;
)";
const std::string kAdd = R"(
  ptx cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [(i64 %to) + 16], [1024], (i32 32);
  ptx cp.async.bulk.commit_group;
)";
const std::string kWait = "ptx cp.async.bulk.wait_group 0;\n";
const std::string kWaitForReads = "ptx cp.async.bulk.wait_group.read 0;\n";

class BulkStoreTest : public KernelTest {
protected:
  BulkStoreTest() {
    block[0] = 1;
    std::iota(in.begin(), in.end(), 1);
    std::ranges::fill(out, 100);
  }

  /// The 8 floats that the copies name are `base + factor * in`.
  void expectSums(const std::string &body, float base, float factor) {
    expectSuccess(kStart + addressed(body), [&] {
      for (unsigned i = 0; i < out.size(); ++i)
        ASSERT_EQ(out[i], i >= 4 && i < 12 ? base + factor * in[i - 4] : 100);
    });
  }
  void expectError(const std::string &body, const std::string &pattern) {
    KernelTest::expectError(kStart + addressed(body), pattern);
  }
  static std::string addressed(const std::string &body) {
    return "%to = ptrtoint ptr addrspace(1) %out to i64\n" + body;
  }

  std::span<float> in = addBuffer<float>("in", 16);
  std::span<float> out = addBuffer<float>("out", 16);
};

TEST_F(BulkStoreTest, CopiesAndAdds) {
  for (const char *name : {"sm_90a", "sm_100a"}) {
    target = name;
    expectSums(kCopy + kWaitForReads, 0, 1);
    expectSums(kAdd + kWaitForReads, 100, 1);
    expectSums(kCopy + kWait + kAdd + kWait + kAdd + kWait, 0, 3);
  }
}

TEST_F(BulkStoreTest, ASumFlushesSubnormals) {
  std::ranges::copy(std::array{0x1p-127f, 0x1p-126f, -0x1.8p-126f}, in.begin());
  std::ranges::copy(std::array{0x1p-126f, 0x1p-127f, 0x1p-126f}, &out[4]);
  ASSERT_EQ(run(kStart + addressed(kAdd + kWait)), "");
  EXPECT_EQ(out[4], 0x1p-126f);
  EXPECT_EQ(out[5], 0x1p-126f);
  EXPECT_TRUE(out[6] == 0 && std::signbit(out[6]));
}

TEST_F(BulkStoreTest, TwoSumsMustBeOrdered) {
  expectError(kAdd + kAdd + kWait, "a race.*depend on their order");
  grid[0] = 2;
  expectError(kAdd + kWait, "may run at once.*depend on their order");
}

TEST_F(BulkStoreTest, AWaitForReadsFreesOnlySharedMemory) {
  std::string reuse = "store float 0.0, ptr addrspace(3) @shared\n",
              look = "load volatile <8 x float>, ptr addrspace(1) %out\n";
  expectSums(kCopy + kWaitForReads + reuse, 0, 1);
  expectError(kCopy + reuse + kWait, "shared memory .*no wait shows");
  expectSums(kCopy + kWaitForReads + kWait + look, 0, 1);
  expectError(kCopy + kWaitForReads + look, "global memory .*no wait shows");
  expectError(kCopy + kWaitForReads + kAdd + kWait, "no wait shows");
  expectError(kCopy + kWaitForReads + replace(kWait, "0", "1") + look,
              "no wait shows");
}

TEST_F(BulkStoreTest, ChecksItsOperands) {
  std::string body = kCopy + kWait;
  expectError(kAdd, "at exit: cp.reduce.* still outstanding");
  expectError(replace(body, "32;", "24;"), "size is 24 .* multiple of 16");
  expectError(replace(body, "+ 16", "+ 8"), "misaligned");
  expectError(replace(body, "1024", "1032"), "misaligned");
  expectError(replace(body, "32;", "64;"), "out-of-bounds .* global");
  expectError(replace(body, "1024", "5104"), "out-of-bounds .* shared");
  expectError("store i8 0, ptr addrspace(3) @shared\n" + body,
              "no proxy fence");
  expectError(replace(kAdd, "f32", "u32"), "unknown instruction");
  expectError(replace(body, "global.shared::cta", "shared::cta.global"),
              "unknown instruction");
  memory.back().writable = false;
  expectError(kAdd + kWait, "read-only");
}

} // namespace
