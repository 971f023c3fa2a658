//===- AMDFlagTest.cpp - Blocks that wait for each other on AMD's GPUs ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FlagTest.h"

#include <bit>

using namespace fa_mlir::emulator;

namespace {

const std::string kAgent = "syncscope(\"agent\") ",
                  kWorkgroup = "syncscope(\"workgroup\") ";
const std::string kBarrier = "call void @llvm.amdgcn.s.barrier()\n",
                  kWaveBarrier = "call void @llvm.amdgcn.wave.barrier()\n";
const std::string kFence = "fence " + kWorkgroup + "release\n";
const std::string kWaitForAll = "call void @llvm.amdgcn.s.waitcnt(i32 0)\n",
                  kWaitForLDS = "call void @llvm.amdgcn.s.waitcnt(i32 49279)\n";

/// `%own` and `%next` are the flags of a ticket and of the one after it.
const std::string kStart = R"(
  %leads = icmp eq i32 %tid, 0
  %ends = icmp eq i32 %tid, 127
  %word = getelementptr i32, ptr addrspace(1) %out, i32 %tid
)" + when("%leads", "draw", R"(
  %drawn = atomicrmw add ptr addrspace(1) %words, i32 1 syncscope("agent") monotonic
  store i32 %drawn, ptr addrspace(3) @shared
)") + R"(
  fence syncscope("workgroup") acq_rel
  call void @llvm.amdgcn.s.barrier()
  %ticket = load i32, ptr addrspace(3) @shared
  %own = getelementptr [1 x i32], ptr addrspace(1) %words, i32 %ticket, i32 1
  %next = getelementptr i32, ptr addrspace(1) %own, i32 1
)";
const std::string kLoad =
    "load atomic i32, ptr addrspace(1) %own " + kAgent + "acquire, align 4";
const std::string kPoll = R"(
  br label %poll
poll:
  call void @llvm.amdgcn.s.sleep(i32 1)
  %seen = )" + kLoad + R"(
  %done = icmp ne i32 %seen, 0
  br i1 %done, label %poll.end, label %poll
poll.end:
)";
const std::string kRelease = "store atomic i32 1, ptr addrspace(1) %next " +
                             kAgent + "release, align 4\n";
const std::string kDigit = R"(
  %old = load i32, ptr addrspace(1) %word
  %shifted = mul i32 %old, 10
  %new = add i32 %shifted, %ticket
  store i32 %new, ptr addrspace(1) %word
)";
const std::string kSum = R"(
  %term = uitofp i32 %ticket to float
  atomicrmw fadd ptr addrspace(1) %word, float %term syncscope("agent") monotonic, !amdgpu.no.fine.grained.memory !0
)";
const std::string kRace =
    R"(of block \(., 0, 0\) .*no release and acquire order)";

/// Blocks of two waves, which do some work in the order of their tickets.
struct Chain {
  operator std::string() const {
    return kStart + when(polls, "wait", wait) + before + work + after +
           when("%ends", "signal", signal);
  }

  const char *polls = "%leads";
  std::string wait = kPoll;
  std::string before = kBarrier;
  std::string work = kDigit;
  std::string after = kWaitForAll + kBarrier;
  std::string signal = kRelease;
};

class AMDFlagTest : public FlagTest {
protected:
  AMDFlagTest() {
    target = "gfx950";
    block[0] = 128;
    definitions = R"(!0 = !{}
                     !1 = !{!"amdgpu-synchronize-as", !"local"})";
  }
};

TEST_F(AMDFlagTest, AReleaseAndAnAcquireOrderBlocks) {
  for (const char *name : {"gfx942", "gfx950"}) {
    target = name;
    expectDigits(Chain{});
  }
  expectDigits(replace(Chain{}, kAgent, ""));
  expectDigits(Chain{.wait = replace(kPoll, "acquire", "seq_cst"),
                     .signal = replace(kRelease, "release", "seq_cst")});
  expectError(Chain{.wait = replace(kPoll, "acquire", "monotonic")}, kRace);
  expectError(Chain{.signal = replace(kRelease, "release", "monotonic")},
              kRace);
  expectError(Chain{.wait = ""}, kRace);
  expectError(std::string(Chain{}) + "store i32 0, ptr addrspace(1) %word\n",
              kRace);
}

TEST_F(AMDFlagTest, ANarrowerScopeOrdersNothing) {
  expectError(Chain{.wait = replace(kPoll, kAgent, kWorkgroup)}, "a race");
  expectError(Chain{.signal = replace(kRelease, kAgent, kWorkgroup)},
              "scope of an atomic");
  expectError(replace(kStart, kAgent, kWorkgroup), "scope of an atomic");
  grid[0] = 1;
  expectDigits("atomicrmw add ptr addrspace(1) %words, i32 1 " + kWorkgroup +
                   "monotonic\n",
               0);
}

TEST_F(AMDFlagTest, AnAcquireReachesItsWaveWhereItMeets) {
  std::string first = "%first = icmp eq i32 %lane, 0\n";
  expectDigits(first +
               std::string(Chain{.polls = "%first", .before = kWaveBarrier}));
  expectDigits(Chain{.polls = "true", .before = ""});
  expectError(first + std::string(Chain{.polls = "%first", .before = ""}),
              kRace);
  expectError(Chain{.before = kWaveBarrier}, kRace);
}

TEST_F(AMDFlagTest, AReleaseCoversItsWaveWhereItHasMet) {
  block[0] = 64;
  expectDigits(replace(Chain{.after = kWaveBarrier}, "%tid, 127", "%tid, 63"));
  expectError(replace(Chain{.after = ""}, "%tid, 127", "%tid, 63"), kRace);
}

TEST_F(AMDFlagTest, OtherWavesMustCompleteTheirWrites) {
  expectDigits(Chain{.after = kFence + kBarrier});
  expectError(Chain{.after = kWaitForAll}, kRace);
  expectError(Chain{.after = kBarrier}, kRace);
  expectError(Chain{.after = kBarrier + kWaitForAll}, kRace);
  for (const std::string &after :
       {kWaitForLDS + kBarrier, kWaitForLDS + kBarrier + kWaitForAll,
        replace(kFence, "release", "release, !mmra !1") + kBarrier})
    expectError(Chain{.after = after}, R"(no s.waitcnt with vmcnt\(0\))");
}

TEST_F(AMDFlagTest, AWaveThatEndsHasCompletedThem) {
  expectDigits(Chain{.after = "%stays = trunc i32 %wave to i1\n" +
                              when("%stays", "stay", kBarrier)});
}

TEST_F(AMDFlagTest, AnAcquireCompletesNothing) {
  grid[0] = 1;
  std::string cell =
      "%cell = getelementptr i32, ptr addrspace(3) @shared, i32 1\n";
  Chain chain = {.wait = "store i32 0, ptr addrspace(3) %cell\n" + kPoll,
                 .work = "load volatile i32, ptr addrspace(3) %cell\n"};
  expectError(cell + std::string(chain), "shared memory .*a race");
  chain.before = kWaitForLDS + kBarrier;
  expectDigits(cell + std::string(chain), 0);
}

TEST_F(AMDFlagTest, OrderPassesThroughABlockThatTouchesNothing) {
  expectDigits(Chain{.work = "%odd = trunc i32 %ticket to i1\n" +
                             when("%odd", "append", kDigit)},
               13);
}

TEST_F(AMDFlagTest, AnAdditionMayReleaseAndAcquire) {
  std::string add =
      "atomicrmw add ptr addrspace(1) %next, i32 1 " + kAgent + "release\n";
  std::string read =
      "atomicrmw add ptr addrspace(1) %own, i32 0 " + kAgent + "acq_rel";
  expectDigits(Chain{.wait = replace(kPoll, kLoad, read), .signal = add});
  expectError(Chain{.signal = replace(add, "release", "acquire")}, kRace);
  expectError(
      Chain{.wait = replace(kPoll, kLoad, replace(read, "acq_rel", "release"))},
      kRace);
}

TEST_F(AMDFlagTest, AnAdditionPassesAReleaseOnButAStoreDoesNot) {
  words[1] = 2;
  std::string wait = replace(kPoll, "ne i32 %seen, 0", "eq i32 %seen, 2");
  // The monotonic loads keep the acquire from seeing the first value.
  wait = replace(wait, "acquire", "monotonic") + kLoad + "\n";
  expectDigits(Chain{
      .wait = wait,
      .signal = kRelease +
                "atomicrmw add ptr addrspace(1) %next, i32 1 monotonic\n"});
  expectError(Chain{.wait = wait,
                    .signal = kRelease + "store atomic i32 2, ptr addrspace(1) "
                                         "%next monotonic, align 4\n"},
              kRace);
}

TEST_F(AMDFlagTest, SumsOfFloatsMustBeOrdered) {
  const uint32_t total = std::bit_cast<uint32_t>(10.0F);
  expectDigits(Chain{.work = kSum}, total);
  std::string depend = "atomicrmw .*depend on their order";
  expectError(Chain{.wait = "", .work = kSum}, depend);
  expectError(Chain{.work = kSum, .after = kBarrier}, depend);
  expectError(Chain{.work = replace(kSum, "%word", "%out")}, depend);
  expectError(Chain{.work = kSum, .after = kWaitForLDS + kBarrier}, "vmcnt");

  std::ranges::fill(out, 0);
  options.allowsGlobalRaces = true;
  expectDigits(Chain{.wait = "", .work = kSum}, total);
}

TEST_F(AMDFlagTest, ReportsADeadlock) {
  expectError(
      Chain{.signal = ""},
      "deadlock\n  thread 0, load .*polls the word at 0x[0-9a-f]+, which "
      "stays 0\n  threads 1-63, s.barrier .*1 of 5 blocks cannot start");
}

TEST_F(AMDFlagTest, ChecksItsOperands) {
  expectError(replace(Chain{}, "%own, i32 1\n", "%own, i32 16\n"),
              "out-of-bounds");
  memory.front().writable = false;
  expectError(Chain{}, "read-only");
}

} // namespace
