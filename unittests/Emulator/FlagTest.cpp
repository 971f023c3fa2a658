//===- FlagTest.cpp - Blocks that wait for each other ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FlagTest.h"

using namespace fa_mlir::emulator;
using llvm::formatv;

namespace {

TEST_F(FlagTest, EachTicketIsDrawnOnce) {
  std::string body = kAddresses + kDraw + R"(
    %word = getelementptr i32, ptr addrspace(1) %out, i32 %drawn
    store i32 %drawn, ptr addrspace(1) %word)";
  expectSuccess(body, [&] {
    EXPECT_EQ(words[0], out.size());
    for (uint32_t ticket = 0; ticket < out.size(); ++ticket)
      ASSERT_EQ(out[ticket], ticket);
  });
}

TEST_F(FlagTest, StrongAccessesRaceOnlyWithOrdinaryOnes) {
  std::string body =
      kAddresses + "ptx st.relaxed.gpu.global.b32 [(i64 %counter)], 7;\n" +
      fetch("%seen", "ld.relaxed.gpu.global.b32 $0, [$1];", "%counter") +
      "%word = getelementptr i32, ptr addrspace(1) %out, i32 %tid\n"
      "atomicrmw add ptr addrspace(1) %word, i32 %seen monotonic\n";
  expectDigits(body, 7 * grid[0]);
  expectError(replace(body, "ld.relaxed.gpu", "ld"), "a race");
  expectError(replace(body, "st.relaxed.gpu", "st"), "a race");
}

TEST_F(FlagTest, ChecksItsOperands) {
  expectError(replace(kChain, "%own, 4", "%own, 2"), "misaligned");
  expectError(replace(kChain, "%own, 4", "%own, 64"), "out-of-bounds");
  for (const char *form : {"st.acquire.gpu", "st.release.cta", "st.gpu"})
    expectError(replace(kChain, "st.release.gpu", form), "unknown instruction");
  expectError(replace(kChain, "add.u32", "min.u32"), "unknown instruction");
  expectError(replace(kChain, "nanosleep.u32", "nanosleep"), "unknown");
  memory.front().writable = false;
  expectError(kChain, "read-only");
}

TEST_F(FlagTest, AReleaseAndAnAcquireOrderBlocks) {
  for (const char *name : {"sm_90a", "sm_100a"}) {
    target = name;
    expectDigits(kChain);
  }
  // Every thread may wait for itself.
  expectDigits(replace(replace(kChain, kBefore, ""), "%leads, label %wait",
                       "true, label %wait"));
  std::string race = R"(of block \(., 0, 0\) .*no release and acquire order)";
  expectError(replace(kChain, "ld.acquire", "ld.relaxed"), race);
  expectError(replace(kChain, "st.release", "st.relaxed"), race);
  expectError(replace(kChain, kWait, ""), race);
  expectError(replace(kChain, kBefore, ""), race);
  expectError(replace(kChain, kAfter, ""), race);
  expectError(kChain + "store i32 0, ptr addrspace(1) %word\n", race);
}

TEST_F(FlagTest, OrderPassesThroughABlockThatTouchesNothing) {
  expectDigits(replace(kChain, kAppend,
                       "%odd = trunc i32 %ticket to i1\n" +
                           when("%odd", "append", kAppend)),
               13);
}

TEST_F(FlagTest, OrderPassesThroughEveryKindOfBarrier) {
  std::string body = replace(kChain, kTicket, R"(
    %inits = icmp eq i32 %tid, 1
    ptx @(i1 %inits) mbarrier.init.shared.b64 [2048], 64;
  )" + kTicket);
  expectDigits(replace(body, kAfter, R"(
    ptx mbarrier.arrive.shared.b64 _, [2048];
    ptx mbarrier.try_wait.parity.shared.b64 _, [2048], 0;
  )"));
  block[0] = 32;
  body = replace(kChain, "%tid, 63", "%tid, 31");
  expectDigits(replace(replace(body, kBefore, "ptx bar.warp.sync -1;\n"),
                       kAfter, "ptx bar.warp.sync -1;\n"));
}

TEST_F(FlagTest, OrderPassesThroughTheClusterBarrier) {
  // Rank 0 waits and signals, and rank 1 works.
  grid[0] = 10;
  cluster[0] = 2;
  std::string barrier = "ptx barrier.cluster.arrive; barrier.cluster.wait;\n";
  std::string body =
      kAddresses + "%works = icmp eq i32 %rank, 1\n" +
      "%id = or i32 %rank, %tid\n%first = icmp eq i32 %id, 0\n" +
      when("%first", "draw",
           kDraw + "store i32 %drawn, ptr addrspace(3) @shared\n") +
      barrier + R"(
    %ticket = call i32 asm sideeffect "mapa.shared::cluster.u32 $0, 1024, 0; ld.shared::cluster.u32 $0, [$0];", "=r"()
  )" + kTicket.substr(kTicket.find("%own.at")) +
      when("%first", "wait", kWait) + barrier +
      when("%works", "append", kAppend) + barrier +
      when("%first", "signal", kSignal);
  expectDigits(body);
  expectError(replace(body, "append.end:\n" + barrier, "append.end:\n"),
              "no release and acquire order");
}

TEST_F(FlagTest, OrdersTheThreadsOfOneBlock) {
  grid[0] = 1;
  std::string body = kAddresses + "%next = add i64 %counter, 0\n" +
                     when("%ends", "send",
                          "store i32 7, ptr addrspace(3) @shared\n"
                          "store i32 5, ptr addrspace(1) %out\n" +
                              kSignal) +
                     when("%leads", "receive", await("%counter", "1") + R"(
    %sent = load i32, ptr addrspace(3) @shared
    atomicrmw add ptr addrspace(1) %out, i32 %sent monotonic
  )");
  expectSuccess(body, [&] { EXPECT_EQ(out[0], 12U); });
  expectError(replace(body, "ld.acquire", "ld.relaxed"), "shared .*a race");
}

TEST_F(FlagTest, AnAtomicPassesAReleaseOnButAStoreDoesNot) {
  std::string body = replace(kChain, kWait, await("%own", "2"));
  words[1] = 2;
  auto then = [&](const char *ptx) {
    return body + "ptx bar.sync 4;\n" +
           when("%leads", "again", formatv("ptx {0}\n", ptx));
  };
  std::string store = then("st.relaxed.gpu.global.u32 [(i64 %next)], 2;");
  expectDigits(then("atom.global.add.u32 _, [(i64 %next)], 1;"));
  expectError(store, "no release and acquire order");
  // Unless it is the releasing thread's own.
  expectDigits(replace(store, "%leads, label %again", "%ends, label %again"));
}

TEST_F(FlagTest, AnAtomicMayReleaseAndAcquire) {
  // The last block to finish reads what all have written.
  block[0] = 1;
  std::string body = kAddresses + R"(
    %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    %word = getelementptr i32, ptr addrspace(1) %out, i32 %block
    store i32 %block, ptr addrspace(1) %word
  )" + replace(kDraw, "relaxed", "acq_rel") +
                     "%last = icmp eq i32 %drawn, 4\n" +
                     when("%last", "sum", R"(
    %all = load <5 x i32>, ptr addrspace(1) %out
    %total = call i32 @llvm.vector.reduce.add(<5 x i32> %all)
    store i32 %total, ptr addrspace(1) %out
  )");
  expectDigits(body, 10);
  expectError(replace(body, "acq_rel", "acquire"), "a race");
  expectError(replace(body, "acq_rel", "release"), "a race");
}

TEST_F(FlagTest, AWriteMustFollowTheReadsOfEveryBlock) {
  // All blocks read a word, and the last then overwrites it.
  std::string body =
      kAddresses + kTicket + "load volatile i32, ptr addrspace(1) %out\n" +
      "%last = icmp eq i32 %ticket, 4\n" + kAfter +
      when("%leads", "signal",
           kWait + kSignal +
               when("%last", "write", "store i32 1, ptr addrspace(1) %out\n"));
  expectSuccess(body, [&] { EXPECT_EQ(out[0], 1U); });
  // The reads of the third block alone come too late for its release.
  expectError(
      body + "%third = icmp eq i32 %ticket, 2\n" +
          when("%third", "read", "load volatile i32, ptr addrspace(1) %out\n"),
      "no release and acquire order");
}

const std::string kFence = "ptx fence.proxy.async.global;\n";
const std::string kAdd = R"(
  ptx cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [(i64 %to)], [2048], 256;
  ptx cp.async.bulk.commit_group;
  ptx cp.async.bulk.wait_group 0;
)";
/// Each block adds the term of its ticket to 64 sums, in the tickets' order.
const std::string kSums = kAddresses + kTicket + R"(
  %to = ptrtoint ptr addrspace(1) %sums to i64
  %from = getelementptr float, ptr addrspace(1) %terms, i32 %ticket
  %term = load float, ptr addrspace(1) %from
  %slot = getelementptr [256 x float], ptr addrspace(3) @shared, i32 1, i32 %tid
  store float %term, ptr addrspace(3) %slot
  ptx fence.proxy.async.shared::cta;
)" + kBefore + when("%leads", "add", kWait + kFence + kAdd + kSignal);

class OrderedSumTest : public FlagTest {
protected:
  OrderedSumTest() {
    // A 1 that comes before the large terms have cancelled is lost.
    std::ranges::copy(std::array<float, 5>{1, 1e9, 1, -1e9, 3}, terms.begin());
  }
  void expectSums(const std::string &body) {
    expectSuccess(body, [&] { EXPECT_THAT(sums, testing::Each(3)); });
  }

  std::span<float> terms = addBuffer<float>("terms", 5, /*writable=*/false);
  std::span<float> sums = addBuffer<float>("sums", 64);
};

TEST_F(OrderedSumTest, NeedsAWaitForTheWritesAReleaseAndAnAcquire) {
  expectSums(kSums);
  std::string race = "no wait for that work's writes.*depend on their order";
  expectError(replace(kSums, "wait_group", "wait_group.read"), race);
  expectError(replace(kSums, kAdd + kSignal, kSignal + kAdd), race);
  expectError(replace(kSums, "st.release", "st.relaxed"), race);
  expectError(replace(kSums, "ld.acquire", "ld.relaxed"), race);
}

TEST_F(OrderedSumTest, ALoadFromAnotherBlockNeedsAProxyFence) {
  addTensor("map", {16, 4}, {16, 4}, 0);
  grid[0] = 2;
  std::string body = kAddresses + kTicket +
                     "%loads = trunc i32 %ticket to i1\n" +
                     when("%leads", "copy", kWait + kFence + R"(
    ptx mbarrier.init.shared.b64 [4096], 1;
    ptx @(i1 %loads) mbarrier.arrive.expect_tx.shared.b64 _, [4096], 128;
    ptx @(i1 %loads) cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [2048], [(ptr %map), {0, 0}], [4096];
    ptx @(i1 %loads) mbarrier.try_wait.parity.shared.b64 _, [4096], 0;
    ptx @!(i1 %loads) cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [(ptr %map), {0, 0}], [2048];
    ptx cp.async.bulk.commit_group;
    ptx cp.async.bulk.wait_group 0;
  )" + kSignal);
  expectSuccess(body, [] {});
  expectError(replace(body, kFence, ""), "reads global .*no proxy fence");
}

TEST_F(OrderedSumTest, NeedsAProxyFenceAfterTheAcquire) {
  std::string missing = "no proxy fence for global memory";
  expectSums(replace(kSums, "async.global", "async"));
  expectError(replace(kSums, "async.global", "async.shared::cta"), missing);
  expectError(replace(kSums, kWait + kFence, kFence + kWait), missing);
  expectError(replace(kSums, kFence + kAdd, kAdd + kFence), missing);
  // Another thread may wait and fence.
  expectSums(replace(replace(kSums, kWait + kFence, ""), kBefore,
                     when("%ends", "wait", kWait + kFence) + kBefore));
}

TEST_F(OrderedSumTest, OnlyOrdinaryAccessesOfItsOwnBlockNeedAFence) {
  std::string look = "load volatile float, ptr addrspace(1) %sums\n";
  grid[0] = 1;
  terms[0] = 1.5;
  expectSums(replace(kSums, kFence + kAdd, kAdd + kAdd + look));
  expectSums(replace(kSums, kAdd, kAdd + look + kFence + kAdd));
  expectError(replace(kSums, kAdd, kAdd + look + kAdd), "no proxy fence for");
}

} // namespace
