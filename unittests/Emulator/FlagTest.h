//===- FlagTest.h - A kernel whose blocks take turns ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef UNITTESTS_EMULATOR_FLAGTEST_H
#define UNITTESTS_EMULATOR_FLAGTEST_H

#include "KernelTest.h"

#include <gmock/gmock.h>

namespace fa_mlir::emulator {

/// IR for an instruction with one result, `$0`, and the address `$1`.
inline std::string fetch(const char *result, const char *ptx,
                         const char *address) {
  return llvm::formatv(
      "{0} = call i32 asm sideeffect \"{1}\", \"=r,l\"(i64 {2})\n", result, ptx,
      address);
}

/// A loop that ends once the word at `address` has `value`.
inline std::string await(const char *address, const char *value,
                         const char *name = "poll") {
  return llvm::formatv(R"(
    br label %{2}
  {2}:
    ptx nanosleep.u32 20;
    %{2}.seen = call i32 asm sideeffect "ld.acquire.gpu.global.u32 $0, [$1];", "=r,l"(i64 {0})
    %{2}.done = icmp eq i32 %{2}.seen, {1}
    br i1 %{2}.done, label %{2}.end, label %{2}
  {2}.end:
  )",
                       address, value, name);
}

/// Runs `body` where `condition` holds.
inline std::string when(const char *condition, const char *name,
                        const std::string &body) {
  return llvm::formatv("br i1 {0}, label %{1}, label %{1}.end\n{1}:\n{2}"
                       "br label %{1}.end\n{1}.end:\n",
                       condition, name, body);
}

/// `%own` and `%next` are the flags of a ticket and of the one after it.
inline const std::string kAddresses = R"(
  %counter = ptrtoint ptr addrspace(1) %words to i64
  %leads = icmp eq i32 %tid, 0
  %ends = icmp eq i32 %tid, 63
  %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
)";
inline const std::string kDraw =
    fetch("%drawn", "atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", "%counter");
inline const std::string kTicket = when("%leads", "draw", kDraw + R"(
  store i32 %drawn, ptr addrspace(3) @shared
)") + R"(
  ptx barrier.sync 1;
  %ticket = load i32, ptr addrspace(3) @shared
  %own.at = getelementptr [1 x i32], ptr addrspace(1) %words, i32 %ticket, i32 1
  %own = ptrtoint ptr addrspace(1) %own.at to i64
  %next = add i64 %own, 4
)";
inline const std::string kWait = await("%own", "1");
inline const std::string kSignal =
    "ptx st.release.gpu.global.u32 [(i64 %next)], 1;\n";
/// Appends the ticket as a digit to the thread's word of `%out`.
inline const std::string kAppend = R"(
  %word = getelementptr i32, ptr addrspace(1) %out, i32 %tid
  %old = load i32, ptr addrspace(1) %word
  %shifted = mul i32 %old, 10
  %new = add i32 %shifted, %ticket
  store i32 %new, ptr addrspace(1) %word
)";
inline const std::string kBefore = "ptx bar.sync 2;\n",
                         kAfter = "ptx bar.sync 3;\n";
/// The blocks take turns in the order of their tickets.
inline const std::string kChain =
    kAddresses + kTicket + when("%leads", "wait", kWait) + kBefore + kAppend +
    kAfter + when("%ends", "signal", kSignal);

class FlagTest : public KernelTest {
protected:
  FlagTest() {
    grid[0] = 5;
    block[0] = 64;
    words[1] = 1;
  }

  void expectDigits(const std::string &body, uint32_t digits = 1234) {
    expectSuccess(body, [&] {
      for (uint32_t tid = 0; tid < block[0]; ++tid)
        ASSERT_EQ(out[tid], digits);
    });
  }
  /// A launch that fails leaves its counter and flags set.
  void expectError(const std::string &body, const std::string &pattern) {
    for (uint64_t seed = 0; seed < 8; ++seed) {
      std::vector before(words.begin(), words.end());
      ASSERT_THAT(run(body, seed), testing::ContainsRegex(pattern));
      std::ranges::copy(before, words.begin());
    }
  }

  /// The counter of tickets, and then a flag for each.
  std::span<uint32_t> words = addBuffer<uint32_t>("words", 16);
  std::span<uint32_t> out = addBuffer<uint32_t>("out", 320);
};

} // namespace fa_mlir::emulator

#endif // UNITTESTS_EMULATOR_FLAGTEST_H
