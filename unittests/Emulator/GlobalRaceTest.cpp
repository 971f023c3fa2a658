//===- GlobalRaceTest.cpp - Races in global memory ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

using namespace fa_mlir::emulator;
using llvm::formatv;

namespace {

/// `%own` is a word for each thread of the grid, and `%twin` one that it shares
/// with a thread of every block. `%far` is the `%own` of another wave's thread.
const std::string kWords = R"(
  %first = mul i32 %block, 128
  %id = add i32 %first, %tid
  %own = getelementptr i32, ptr addrspace(1) %out, i32 %id
  %twin = getelementptr i32, ptr addrspace(1) %out, i32 %tid
  %far.id = xor i32 %id, 64
  %far = getelementptr i32, ptr addrspace(1) %out, i32 %far.id
  %leads = icmp eq i32 %block, 0
)";

std::string write(const char *word) {
  return formatv("store volatile i32 %id, ptr addrspace(1) {0}\n", word);
}

std::string read(const char *word) {
  return formatv("load volatile i32, ptr addrspace(1) {0}\n", word);
}

std::string add(const char *word) {
  return formatv("atomicrmw add ptr addrspace(1) {0}, i32 1 monotonic\n", word);
}

/// Block 0 runs `first`, and the others run `rest`.
std::string branch(const std::string &first, const std::string &rest) {
  return "br i1 %leads, label %lead, label %follow\nlead:\n" + first +
         "ret void\nfollow:\n" + rest;
}

struct Vendor {
  const char *target, *block, *barrier;
};

constexpr Vendor kNVIDIA = {"sm_90a", "nvvm.read.ptx.sreg.ctaid.x",
                            "ptx bar.sync 0;\n"};
constexpr Vendor kAMD = {"gfx950", "amdgcn.workgroup.id.x", R"(
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
)"};

class GlobalRaceTest : public KernelTest {
protected:
  explicit GlobalRaceTest(Vendor vendor = kNVIDIA)
      : start(formatv("%block = call i32 @llvm.{0}()", vendor.block).str() +
              kWords) {
    target = vendor.target;
    grid[0] = 4;
    block[0] = 128;
  }

  void expectOwnWords(const std::string &body) {
    expectSuccess(start + body, [&] {
      for (uint32_t id = 0; id < out.size(); ++id)
        ASSERT_EQ(out[id], id);
      std::ranges::fill(out, 0);
    });
  }

  const std::string start;
  std::span<uint32_t> out = addBuffer<uint32_t>("out", 512);
};

class EachVendorTest : public GlobalRaceTest,
                       public testing::WithParamInterface<Vendor> {
protected:
  EachVendorTest() : GlobalRaceTest(GetParam()) {}
};

INSTANTIATE_TEST_SUITE_P(GlobalRaces, EachVendorTest,
                         testing::Values(kNVIDIA, kAMD),
                         [](const auto &info) { return info.param.target; });

TEST_P(EachVendorTest, TwoBlocksMayNotWriteOneWord) {
  expectOwnWords(read("%own") + write("%own") + write("%own"));
  expectError(
      start + write("%twin"),
      R"(block \([0-3], 0, 0\), thread [0-9]+, store .*: writes global )"
      R"(memory at 0x[0-9a-f]+, which thread [0-9]+ of block )"
      R"(\([0-3], 0, 0\) wrote in store .*: a race)");
}

TEST_P(EachVendorTest, ABlockMayNotWriteWhatAnotherReads) {
  EXPECT_EQ(run(start + read("%twin")), "");
  // The seeds put the writer before the readers, among them and after them.
  expectError(start + branch(write("%twin"), read("%twin")), "a race");
  expectError(start + branch(read("%twin") + write("%twin"), read("%twin")),
              "a race");
}

TEST_P(EachVendorTest, ABarrierOrdersOnlyItsBlock) {
  std::string barrier = GetParam().barrier;
  expectOwnWords(write("%far") + barrier + read("%own") + write("%own"));
  expectError(start + write("%own") + read("%far"), "no barrier orders");
  expectError(start + write("%own") + write("%far"), "no barrier orders");
  expectError(start + barrier + write("%twin") + barrier, "may run at once");
}

TEST_P(EachVendorTest, AtomicsRaceOnlyWithOtherAccesses) {
  expectSuccess(start + add("%twin"), [&] {
    EXPECT_EQ(std::ranges::count(out, grid[0]), block[0]);
    std::ranges::fill(out, 0);
  });
  expectError(start + add("%twin") + branch(read("%twin"), ""), "a race");
  expectError(start + branch(write("%twin"), add("%twin")), "a race");
}

TEST_F(GlobalRaceTest, TellsBytesApart) {
  std::string body = start + R"(
    %byte = getelementptr i8, ptr addrspace(1) %twin, i32 %block
    store i8 1, ptr addrspace(1) %byte, align 1)";
  expectSuccess(body, [&] { EXPECT_EQ(out[0], 0x01010101U); });
  expectError(replace(body, "i8 1", "i16 1"), "a race");
}

TEST_F(GlobalRaceTest, WatchesAnOutputThatLiesWithinAnInput) {
  memory.insert(memory.begin(), memory.back())->writable = false;
  expectError(start + branch(write("%twin"), read("%twin")), "a race");
}

TEST_F(GlobalRaceTest, TheClusterBarrierOrdersOnlyItsCluster) {
  std::string barrier = "ptx barrier.cluster.arrive; barrier.cluster.wait;\n",
              body = R"(
    %peer.id = xor i32 %id, 128
    %peer = getelementptr i32, ptr addrspace(1) %out, i32 %peer.id
  )" + write("%peer") +
                     barrier + write("%own");
  cluster[0] = 2;
  expectOwnWords(body);
  expectError(start + replace(body, barrier, ""), "of rank . wrote .*a race");
  expectError(start + replace(body, "%id, 128", "%id, 256"),
              R"(of rank . of cluster \(., 0, 0\) wrote .*a race)");
}

TEST_F(GlobalRaceTest, WatchesAsynchronousCopies) {
  expectError(start + branch(write("%twin"), R"(
    %offset = shl i32 %tid, 2
    %to = add i32 %offset, 1024
    %from = ptrtoint ptr addrspace(1) %twin to i64
    ptx cp.async.ca.shared.global [(i32 %to)], [(i64 %from)], 4;
    ptx cp.async.wait_all;)"),
              "a race");
}

TEST_F(GlobalRaceTest, WatchesTensorCopies) {
  auto tensor = addTensor("map", {16, 16}, {16, 4}, 0);
  block[0] = 1;
  std::string store = R"(
    ptx cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [(ptr %map), {0, (i32 %row)}], [1024];
    ptx cp.async.bulk.commit_group;
  )",
              wait = "ptx cp.async.bulk.wait_group 0;\n";
  std::string apart = start + "%row = mul i32 %block, 4\n";
  expectSuccess(apart + store + wait + store + wait, [&] {
    EXPECT_EQ(std::ranges::count(tensor, 0xffff), std::ssize(tensor));
  });
  expectError(apart + store + store + wait, "no wait shows");
  expectError(start + "%row = mul i32 %block, 3\n" + store + wait,
              "may run at once");

  std::string load = R"(
    ptx mbarrier.init.shared.b64 [2048], 1;
    ptx mbarrier.arrive.expect_tx.shared.b64 _, [2048], 128;
    ptx cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [1024], [(ptr %map), {0, 14}], [2048];
    ptx mbarrier.try_wait.parity.shared.b64 _, [2048], 0;)";
  // Filling the rows past the end touches the first byte, but does not use it.
  EXPECT_EQ(run(apart + branch(store + wait, load)), "");
  expectError(apart + branch(store + wait, replace(load, "14", "3")), "a race");
}

TEST_F(GlobalRaceTest, MayBeAllowed) {
  options.allowsGlobalRaces = true;
  expectSuccess(start + write("%twin"), [&] {
    for (uint32_t tid = 0; tid < block[0]; ++tid)
      ASSERT_EQ(out[tid] % block[0], tid);
  });
  memory.back().bytes = 4;
  expectError(start + write("%twin"), "out-of-bounds");
}

} // namespace
