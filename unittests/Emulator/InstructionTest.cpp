//===- InstructionTest.cpp - Scalar and warp instructions -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <bit>
#include <cmath>

using namespace fa_mlir::emulator;

namespace {

class InstructionTest : public KernelTest {
protected:
  /// The i32 `%result` of each thread is `expected(tid)`.
  void expectResults(const std::string &body,
                     const std::function<uint32_t(uint32_t)> &expected) {
    SCOPED_TRACE(body);
    expectSuccess(body + R"(
      %to = getelementptr i32, ptr addrspace(1) %out, i32 %tid
      store i32 %result, ptr addrspace(1) %to)",
                  [&] {
                    for (uint32_t tid = 0; tid < block[0]; ++tid)
                      ASSERT_EQ(out[tid], expected(tid)) << "thread " << tid;
                  });
  }
  void expectFloat(const std::string &expression, float expected) {
    expectResults("%x = " + expression + "\n%result = bitcast float %x to i32",
                  [&](uint32_t) { return std::bit_cast<uint32_t>(expected); });
  }

  std::span<uint32_t> out = addBuffer<uint32_t>("out", 384);
};

TEST_F(InstructionTest, AssemblyHasScopesLoopsAndTiedOperands) {
  expectResults(R"(
    %result = call i32 asm "{ .reg .pred p; .reg .b32 r<2>; mov.b32 r1, $2;
      loop${:uid}: setp.le.s32 p, r1, 0; @p bra.uni done; // sums 1 to tid
      add.s32 $0, $1, r1; { .reg .b32 r1; mov.b32 r1, 0x7; }
      add.s32 r1, r1, -1; @!p bra loop${:uid}; done: }", "=r,0,r"(i32 100, i32 %tid))",
                [](uint32_t tid) { return 100 + tid * (tid + 1) / 2; });
}

TEST_F(InstructionTest, IntegersRespectTheirTypes) {
  expectResults(R"(
    %result = call i32 asm "{ .reg .pred p, q; .reg .b32 a, b;
      sub.s32 a, $1, 16; setp.lt.u32 p|q, a, 8; shr.s32 b, a, 1; not.b32 a, a;
      shl.b32 a, a, 4; selp.b32 $0, b, a, q; }", "=r,r"(i32 %tid))",
                [](uint32_t tid) -> uint32_t {
                  return tid - 16 < 8 ? ~(tid - 16) << 4 : int(tid - 16) >> 1;
                });
}

TEST_F(InstructionTest, Approximations) {
  expectFloat("call float @llvm.nvvm.ex2.approx.f32(float -130.0)", 0x1p-130f);
  expectFloat("call float @llvm.nvvm.ex2.approx.ftz.f32(float -130.0)", 0);
  expectFloat("call float @llvm.nvvm.lg2.approx.ftz.f(float 8.0)", 3);
  expectFloat("call float @llvm.nvvm.rcp.approx.ftz.f(float 4.0)", 0.25);
  expectFloat("call float @llvm.nvvm.div.full(float 3.0, float 4.0)", 0.75);
  expectFloat(R"(call float asm "tanh.approx.f32 $0, 0f3F800000;", "=f"())",
              std::tanh(1.0f));
}

TEST_F(InstructionTest, ConversionsRoundToEven) {
  // Above 2048, halves are 2 apart; above 256, bfloats are.
  for (auto [type, ptx, base, bits] :
       {std::tuple("half", "f16x2", 2048, 0x6800u),
        std::tuple("bfloat", "bf16x2", 256, 0x4380u)}) {
    std::string input = llvm::formatv(R"(
      %integer = add i32 %tid, {0}
      %x = uitofp i32 %integer to float
    )",
                                      base);
    auto expected = [bits = bits](uint32_t tid) {
      return bits + tid / 2 + (tid % 4 == 3);
    };
    expectResults(input + llvm::formatv(R"(
      %pair = insertelement <2 x float> zeroinitializer, float %x, i32 0
      %narrow = fptrunc <2 x float> %pair to <2 x {0}>
      %result = bitcast <2 x {0}> %narrow to i32)",
                                        type)
                              .str(),
                  expected);
    expectResults(input + llvm::formatv(R"(
      %result = call i32 asm "cvt.rn.{0}.f32 $0, 0f00000000, $1;", "=r,f"(float %x))",
                                        ptx)
                              .str(),
                  expected);
  }
}

TEST_F(InstructionTest, Shuffles) {
  block[0] = 64;
  auto shuffle = [](const char *mode, int operand, int control) {
    return llvm::formatv("%result = call i32 @llvm.nvvm.shfl.sync.{0}.i32("
                         "i32 -1, i32 %tid, i32 {1}, i32 {2})",
                         mode, operand, control)
        .str();
  };
  expectResults(shuffle("bfly", 2, 31), [](uint32_t t) { return t ^ 2; });
  expectResults(shuffle("idx", 3, 31),
                [](uint32_t t) { return t / 32 * 32 + 3; });
  expectResults(shuffle("idx", 1, 0x1c1f),
                [](uint32_t t) { return t / 4 * 4 + 1; });
  expectResults(shuffle("up", 1, 0),
                [](uint32_t t) { return t - (t % 32 > 0); });
  expectResults(shuffle("down", 1, 31),
                [](uint32_t t) { return t + (t % 32 < 31); });
}

TEST_F(InstructionTest, VotesAndElections) {
  block[0] = 64;
  auto vote = [](const char *mode) {
    return llvm::formatv(R"(
      %early = icmp ult i32 %tid, 36
      %vote = call i1 @llvm.nvvm.vote.{0}.sync(i32 -1, i1 %early)
      %result = zext i1 %vote to i32)",
                         mode)
        .str();
  };
  expectResults(vote("all"), [](uint32_t tid) { return tid < 32; });
  expectResults(vote("any"), [](uint32_t) { return true; });
  expectResults(R"(
    %early = icmp ult i32 %tid, 36
    %result = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %early))",
                [](uint32_t tid) { return tid < 32 ? ~0u : 15u; });
  expectResults(R"(
    %pair = call {i32, i1} @llvm.nvvm.elect.sync(i32 -1)
    %leads = extractvalue {i32, i1} %pair, 1
    %result = zext i1 %leads to i32)",
                [](uint32_t tid) { return tid % 32 == 0; });
}

TEST_F(InstructionTest, DivergenceIsAnError) {
  expectError(R"(
    %odd = trunc i32 %tid to i1
    ptx @(i1 %odd) bar.warp.sync -1;
    ptx elect.sync _|_, -1;)",
              "diverges from thread");
  expectError("ptx bar.warp.sync 1;", "leaves out this lane");
}

TEST_F(InstructionTest, LoadsMatrices) {
  // Element `i` of shared memory is `i`, and lane `l` points to row `31 - l`.
  std::string body = R"(
    %first = mul i32 %tid, 8
    %short = trunc i32 %first to i16
    %one = insertelement <8 x i16> poison, i16 %short, i32 0
    %splat = shufflevector <8 x i16> %one, <8 x i16> poison, <8 x i32> zeroinitializer
    %row = add <8 x i16> %splat, <i16 0, i16 1, i16 2, i16 3, i16 4, i16 5, i16 6, i16 7>
    %mine = getelementptr <8 x i16>, ptr addrspace(3) @shared, i32 %tid
    store <8 x i16> %row, ptr addrspace(3) %mine
    call void @llvm.nvvm.bar.warp.sync(i32 -1)
    %other = sub i32 31, %tid
    %from = getelementptr <8 x i16>, ptr addrspace(3) @shared, i32 %other
    %all = call {i32, i32, i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16.p3(ptr addrspace(3) %from)
    %result = extractvalue {i32, i32, i32, i32} %all, 2)";
  auto at = [](uint32_t row, uint32_t column) {
    return (15 - row) * 8 + column;
  };
  expectResults(body, [&](uint32_t l) {
    return at(l / 4, l % 4 * 2) | at(l / 4, l % 4 * 2 + 1) << 16;
  });
  expectResults(replace(body, "x4", "x4.trans"), [&](uint32_t l) {
    return at(l % 4 * 2, l / 4) | at(l % 4 * 2 + 1, l / 4) << 16;
  });
}

TEST_F(InstructionTest, StoresMatrices) {
  std::string body = R"(
    %row = getelementptr <8 x i16>, ptr addrspace(3) @shared, i32 %tid
    call void @llvm.nvvm.stmatrix.sync.aligned.m8n8.x2.b16.p3(ptr addrspace(3) %row, i32 0, i32 %tid)
    ptx bar.warp.sync -1;
    %index = add i32 %tid, 32
    %from = getelementptr i32, ptr addrspace(3) @shared, i32 %index
    %result = load i32, ptr addrspace(3) %from)";
  expectResults(body, [](uint32_t l) { return l; });
  expectResults(replace(body, "x2", "x2.trans"), [](uint32_t l) {
    uint32_t row = l / 4, source = l % 4 * 8 + row / 2;
    return row % 2 ? 0 : source | (source + 4) << 16;
  });
  expectError(replace(body, "ptx bar.warp.sync -1;", ""), "race");
}

TEST_F(InstructionTest, RegistersComeFromOtherWarpGroups) {
  block[0] = 384;
  std::string body = R"(
    %producer = icmp ult i32 %tid, 128
    ptx @(i1 %producer) setmaxnreg.dec.sync.aligned.u32 24;
    ptx @!(i1 %producer) setmaxnreg.inc.sync.aligned.u32 240;)";
  EXPECT_EQ(run(body), "");
  expectError(replace(body, "24;", "32;"), "deadlock.*72 more registers");
}

} // namespace
