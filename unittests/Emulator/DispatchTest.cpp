//===- DispatchTest.cpp - Resident blocks, polls and deadlocks ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FlagTest.h"

using namespace fa_mlir::emulator;

namespace {

class DispatchTest : public FlagTest {};

TEST_F(DispatchTest, ABlockMayWaitForAnyThatIsResident) {
  options.processors = 5;
  expectDigits(replace(kChain, "load i32, ptr addrspace(3) @shared",
                       "call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()"));
  options.processors = 1;
  expectDigits(kChain);
}

TEST_F(DispatchTest, ABlockMayNotWaitForOneThatCannotStart) {
  // No order of starts lets four blocks wait for all five.
  std::string body =
      kAddresses + kTicket + when("%leads", "wait", await("%counter", "5"));
  options.processors = 5;
  expectSuccess(body, [] {});
  options.processors = 4;
  expectError(body, "which stays 4\n1 of 5 blocks cannot start");
}

TEST_F(DispatchTest, ADeadlockNamesEachBlockAndWait) {
  grid[0] = 3;
  std::string waits =
      R"(block \([0-2], 0, 0\), deadlock)"
      "\n"
      R"(  thread 0, ld.acquire.gpu.global.u32 \(instruction [0-9]+\): )"
      "polls the word at 0x[0-9a-f]+, which stays 0\n"
      R"(  threads 1-31, bar.sync [^:]*: 31 of 32 threads have come)"
      "\n"
      R"(  threads 32-63, bar.sync [^:]*: barrier 2 has 32 of 64 threads)";
  expectError(replace(kChain, kSignal, ""), waits + "\n" + waits + "$");
}

TEST_F(DispatchTest, APollingThreadTakesNoSteps) {
  // One block works for most of the limit, while a warp of the other waits.
  grid[0] = 2;
  options.stepLimit = 50'000;
  expectDigits(
      replace(replace(kChain, "%leads, label %wait", "true, label %wait"),
              kSignal,
              R"(
    br label %work
  work:
    %step = phi i32 [0, %signal], [%steps, %work]
    ptx nanosleep.u32 20;
    %steps = add i32 %step, 1
    %more = icmp ult i32 %steps, 20000
    br i1 %more, label %work, label %rest
  rest:
  )" + kSignal),
      1);
}

/// A loop that reads a word 1,000 times, whatever it holds.
const std::string kGiveUp = R"(
  br label %try
try:
  %count = phi i32 [0, %tries], [%tried, %try]
)" + fetch("%seen", "ld.relaxed.gpu.global.u32 $0, [$1];", "%counter") +
                            R"(
  %tried = add i32 %count, 1
  %more = icmp ult i32 %tried, 1000
  br i1 %more, label %try, label %tired
tired:
)";

TEST_F(DispatchTest, APollThatGivesUpIsNoDeadlock) {
  expectSuccess(kAddresses + when("%leads", "tries", kGiveUp), [] {});
  // Nor does it starve beside a thread that spins without sleeping.
  grid[0] = 1;
  options.stepLimit = 100'000'000;
  ASSERT_EQ(
      run(kAddresses + R"(
    ptx @(i1 %leads) mbarrier.init.shared.b64 [2048], 1;
    ptx bar.sync 0;
  )" +
          when("%leads", "tries",
               replace(kGiveUp, "1000", "20") +
                   "ptx mbarrier.arrive.shared.b64 _, [2048];\n") +
          "ptx { .reg .pred p; spin: mbarrier.test_wait.parity.shared.b64 "
          "p, [2048], 0; @!p bra spin; }"),
      "");
}

TEST_F(DispatchTest, APollSeesAnAtomicOfLLVM) {
  grid[0] = 3;
  expectSuccess(kAddresses +
                    "atomicrmw add ptr addrspace(1) %words, i32 1 monotonic\n" +
                    await("%counter", "192"),
                [] {});
}

TEST_F(DispatchTest, ResidentBlocksRunAtUnequalSpeeds) {
  // Persistent blocks count the tickets that each has drawn.
  grid[0] = 3;
  block[0] = 1;
  std::string body = kAddresses + R"(
    %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    %word = getelementptr i32, ptr addrspace(1) %out, i32 %block
    br label %loop
  loop:
  )" + kDraw + R"(
    atomicrmw add ptr addrspace(1) %word, i32 1 monotonic
    %more = icmp ult i32 %drawn, 20000
    br i1 %more, label %loop, label %done
  done:)";
  std::vector<std::vector<uint32_t>> shares;
  for (int round = 0; round < 2; ++round)
    expectSuccess(body, [&] { shares.emplace_back(&out[0], &out[3]); });
  EXPECT_THAT(shares, testing::Each(testing::Each(testing::Gt(1U))));
  EXPECT_TRUE(std::ranges::any_of(shares, [](const auto &share) {
    return std::ranges::max(share) > 3 * std::ranges::min(share);
  }));
  EXPECT_TRUE(std::equal(&shares[0], &shares[8], &shares[8]));
}

} // namespace
