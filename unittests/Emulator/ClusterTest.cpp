//===- ClusterTest.cpp - Blocks that share memory -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <set>

using namespace fa_mlir::emulator;

namespace {

/// Each thread publishes four words, and reads those of the next block's
/// thread.
const char *const kExchange = R"(
  %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
  %ranks = call i32 @llvm.nvvm.read.ptx.sreg.cluster.nctarank()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %width = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %width
  %id = add i32 %first, %tid
  %after = add i32 %rank, 1
  %next = urem i32 %after, %ranks
  %mine = getelementptr <4 x i32>, ptr addrspace(3) @shared, i32 %tid
  %words = insertelement <4 x i32> zeroinitializer, i32 %id, i32 3
  store <4 x i32> %words, ptr addrspace(3) %mine
  ; publish
  call void @llvm.nvvm.barrier.cluster.arrive.aligned()
  call void @llvm.nvvm.barrier.cluster.wait.aligned()
  %theirs = call ptr addrspace(7) @llvm.nvvm.mapa.shared.cluster(ptr addrspace(3) %mine, i32 %next)
  %got = load <4 x i32>, ptr addrspace(7) %theirs
  %value = extractelement <4 x i32> %got, i32 3
  %to = getelementptr i32, ptr addrspace(1) %out, i32 %id
  store i32 %value, ptr addrspace(1) %to
  ptx barrier.cluster.arrive.release; barrier.cluster.wait.acquire;
)";
const char *const kArrive =
    "call void @llvm.nvvm.barrier.cluster.arrive.aligned()";
const char *const kWait = "call void @llvm.nvvm.barrier.cluster.wait.aligned()";
const char *const kLeave =
    "ptx barrier.cluster.arrive.release; barrier.cluster.wait.acquire;";

class ClusterTest : public KernelTest {
protected:
  ClusterTest() {
    grid[0] = 6;
    cluster[0] = 3;
    block[0] = 64;
    sharedBytes = 8192;
  }

  void checkExchange() {
    unsigned threads = cluster[0] * block[0];
    for (unsigned id = 0; id < grid[0] * block[0]; ++id)
      ASSERT_EQ(out[id], id / threads * threads + (id + block[0]) % threads);
  }

  std::span<uint32_t> out = addBuffer<uint32_t>("out", 6144);
};

TEST_F(ClusterTest, ExchangesAtEverySize) {
  for (unsigned size : {1, 2, 3, 16}) {
    grid[0] = 2 * (cluster[0] = size);
    expectSuccess(kExchange, [&] { checkExchange(); });
  }
  grid[0] = 16;
  block[0] = 384;
  ASSERT_EQ(run(kExchange), "");
  checkExchange();
}

TEST_F(ClusterTest, NeedsEachBarrier) {
  std::string body = kExchange;
  expectError(replace(replace(body, kArrive, ""), kWait, ""),
              "to have started");
  expectError(replace(body, kWait, ""), "to have started");
  expectError(replace(body, kArrive, ""), "waits without having arrived");
  expectError(replace(body, "arrive.aligned", "arrive.relaxed.aligned"),
              "cluster .*thread [0-9]+ of rank .*wrote .*a race");
  EXPECT_EQ(run(replace(body, kArrive,
                        "ptx fence.release.sync_restrict::shared::cta.cluster; "
                        "barrier.cluster.arrive.relaxed.aligned;")),
            "");
  expectError(replace(body, kLeave, ""), "from exiting");
  expectError(replace(body, "arrive.release", "arrive.relaxed"),
              "from exiting");
  expectError(replace(body, " barrier.cluster.wait.acquire;", ""),
              "from exiting");
  expectError(replace(body, kWait, kArrive), "arrives a second time");
}

TEST_F(ClusterTest, FindsAnOverwriteOfWhatAPeerReads) {
  std::string store = "store i32 0, ptr addrspace(3) %mine\n";
  expectSuccess(kExchange + store, [&] { checkExchange(); });
  expectError(replace(kExchange, kLeave, store + kLeave), "a race");
}

TEST_F(ClusterTest, StoresToAPeerAndReadsPoison) {
  std::string body = R"(
    %rank = call i32 asm "mov.u32 $0, %cluster_ctarank;", "=r"()
    %leads = icmp eq i32 %rank, 0
    %base = call i32 asm "mapa.shared::cluster.u32 $0, $1, 0;", "=r,r"(i32 1024)
    %offset = shl i32 %rank, 3
    %slot = add i32 %base, %offset
    ptx barrier.cluster.arrive.relaxed; barrier.cluster.wait;
    ptx st.shared::cluster.v2.b32 [(i32 %slot)], {(i32 %rank), 7};
    ptx barrier.cluster.arrive; barrier.cluster.wait;
    br i1 %leads, label %read, label %done
  read:
    call void @llvm.memcpy.p1.p3.i32(ptr addrspace(1) %out, ptr addrspace(3) @shared, i32 28, i1 0)
    br label %done
  done:)";
  grid[0] = cluster[0];
  block[0] = 1;
  expectSuccess(body, [&] {
    EXPECT_EQ(std::vector(out.begin(), out.begin() + 7),
              (std::vector<uint32_t>{0, 7, 1, 7, 2, 7, ~0u}));
  });
  expectError(replace(body, "%rank, 3", "0, 3"), "a race");
  expectError(replace(body, "$1, 0;", "$1, 3;"), "no rank 3");
  expectError(replace(body, "st.shared::cluster", "st.shared"),
              "out-of-bounds");
}

TEST_F(ClusterTest, DoesNotWaitForExitedThreads) {
  // Warp 1 hands its words on through the block's barrier, and leaves.
  std::string body = replace(kExchange, "; publish", R"(
    ptx bar.sync 0;
    %leaves = icmp eq i32 %warp, 1
    br i1 %leaves, label %leave, label %stay
  leave:
    ret void
  stay:
    %other = getelementptr <4 x i32>, ptr addrspace(3) %mine, i32 32)");
  body = replace(body, "%mine, i32 %next", "%other, i32 %next");
  expectSuccess(body, [&] { EXPECT_EQ(out[5], 64u + 32 + 5); });
  expectError(replace(body, "ptx bar.sync 0;", ""), "a race");
  expectError(replace(body, "ret void", "ptx bar.sync 1, 64;\nret void"),
              "deadlock.*threads 0-31 of rank 0, .*cluster barrier lacks");
}

TEST_F(ClusterTest, SeedInterleavesBlocks) {
  options.allowsGlobalRaces = true;
  std::set<uint32_t> lastWriters;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    ASSERT_EQ(run(R"(
      %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
      store i32 %rank, ptr addrspace(1) %out)",
                  seed),
              "");
    lastWriters.insert(out[0]);
  }
  EXPECT_EQ(lastWriters.size(), 3u);
}

TEST_F(ClusterTest, HasSpecialRegisters) {
  grid = {4, 6, 1};
  cluster = {2, 3, 1};
  block[0] = 1;
  auto expect = [&](const std::string &name, unsigned expected) {
    expectSuccess("%value = call i32 @llvm.nvvm.read.ptx.sreg." + name + R"(()
      %x = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
      %y = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
      %to = getelementptr [4 x i32], ptr addrspace(1) %out, i32 %y, i32 %x
      call void @llvm.nvvm.griddepcontrol.wait()
      store i32 %value, ptr addrspace(1) %to
      call void @llvm.nvvm.griddepcontrol.launch.dependents())",
                  [&] { EXPECT_EQ(out[5 * 4 + 1], expected) << name; });
  };
  expect("cluster.ctarank", 5);
  expect("cluster.nctarank", 6);
  expect("cluster.ctaid.y", 2);
  expect("cluster.nctaid.y", 3);
  expect("clusterid.y", 1);
  expect("nclusterid.x", 2);
}

TEST_F(ClusterTest, RejectsClustersBeyondTheDevice) {
  EXPECT_EQ((*createDriver("sm_90a"))->getMaxClusterSize(), 16u);
  EXPECT_FALSE(createDriver("sm_90a", {.clusterSize = 17}));
  grid[0] = 4;
  expectError("", "multiple of the cluster's 3");
  options.clusterSize = 2;
  expectError("", "a cluster has 3 blocks, but must have from 1 to 2");
}

} // namespace
