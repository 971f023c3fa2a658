//===- InstructionTest.cpp - Scalar and warp instructions -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cmath>
#include <numeric>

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
              0x1.85ef8p-1f); // The 17 bits of 0x1.85efacp-1.
  expectFloat("call float @llvm.nvvm.sin.approx.ftz.f(float 1.0)",
              std::sin(1.0f));
  expectFloat("call float @llvm.nvvm.cos.approx.f(float 1.0)", std::cos(1.0f));
  expectFloat("call float @llvm.nvvm.rsqrt.approx.ftz.f(float 16.0)", 0.25);
  expectFloat("call float @llvm.nvvm.sqrt.rn.f(float 16.0)", 4);
  expectFloat("call float @llvm.nvvm.div.approx.ftz.f(float 3.0, float 4.0)",
              0.75);
}

TEST_F(InstructionTest, PortableMathRunsOnTheHost) {
  expectFloat("call float @llvm.floor.f32(float -1.5)", -2);
  expectFloat("call float @llvm.ceil.f32(float -1.5)", -1);
  expectFloat("call float @llvm.fabs.f32(float -1.5)", 1.5);
  expectFloat("call float @llvm.sqrt.f32(float 2.25)", 1.5);
  expectFloat("call float @llvm.maximum.f32(float -0.0, float 0.0)", 0);
  expectFloat("call float @llvm.fma.f32(float 2.0, float 3.0, float 1.0)", 7);
  expectResults("%x = sub i32 9, %tid\n"
                "%result = call i32 @llvm.abs.i32(i32 %x, i1 0)",
                [](uint32_t tid) { return std::abs(9 - int(tid)); });
}

TEST_F(InstructionTest, PermutesBytes) {
  expectResults(
      R"(
    %selector = or i32 %tid, u0x7400
    %result = call i32 @llvm.nvvm.prmt(i32 u0x83020180, i32 u0x87060504, i32 %selector))",
      [](uint32_t tid) -> uint32_t {
        constexpr uint8_t kPicked[] = {0x80, 1, 2, 0x83, 4, 5, 6, 0x87,
                                       0xff, 0, 0, 0xff, 0, 0, 0, 0xff};
        return 0x87040000 | kPicked[tid / 16] << 8 | kPicked[tid % 16];
      });
}

TEST_F(InstructionTest, WidensEveryFloat8) {
  block[0] = 256;
  expectResults(
      R"(
    %both = or i32 %tid, u0x3800
    %pair = trunc i32 %both to i16
    %wide = call <2 x half> @llvm.nvvm.e4m3x2.to.f16x2.rn(i16 %pair)
    %result = bitcast <2 x half> %wide to i32)",
      [](uint32_t tid) -> uint32_t {
        llvm::APFloat x(llvm::APFloat::Float8E4M3FN(), llvm::APInt(8, tid));
        bool inexact = false;
        x.convert(llvm::APFloat::IEEEhalf(), llvm::APFloat::rmTowardZero,
                  &inexact);
        return encodeF16(1) << 16 |
               (x.isNaN() ? 0x7fff : x.bitcastToAPInt().getZExtValue());
      });
}

TEST_F(InstructionTest, NarrowsToFloat8AndSaturates) {
  block[0] = 384;
  auto in = addBuffer<float>("in", 384);
  // Every tie from 2^-11 to 2^11 is among these, with its neighbours.
  for (unsigned tid = 0; tid < 384; ++tid)
    in[tid] = std::ldexp(float(16 + tid % 16), int(tid / 16) - 15);
  in[382] = INFINITY;
  in[383] = NAN;
  expectResults(R"(
    %from = getelementptr float, ptr addrspace(1) %in, i32 %tid
    %x = load float, ptr addrspace(1) %from
    %y = fmul float %x, 0xBFF0000020000000
    %pair = call i16 @llvm.nvvm.ff.to.e4m3x2.rn(float %x, float %y)
    %result = zext i16 %pair to i32)",
                [&](uint32_t tid) {
                  if (std::isnan(in[tid]))
                    return 0x7f7f;
                  return encodeE4M3(std::min(in[tid], 448.0f)) << 8 |
                         encodeE4M3(
                             std::max(in[tid] * -0x1.000002p0f, -448.0f));
                });
}

TEST_F(InstructionTest, LoadsBytesAndHalfWords) {
  auto in = addBuffer<uint8_t>("in", 64, /*writable=*/false);
  std::iota(in.begin(), in.end(), 100);
  std::string body = R"(
    %from = getelementptr i8, ptr addrspace(1) %in, i32 %tid
    %byte = load i8, ptr addrspace(1) %from
    %result = sext i8 %byte to i32)";
  expectResults(body, [](uint32_t tid) { return int8_t(100 + tid); });
  body = replace(body, "i8", "i16");
  expectResults(body, [](uint32_t tid) {
    return int16_t((101 + 2 * tid) << 8 | (100 + 2 * tid));
  });
  expectError(replace(body, "getelementptr i16", "getelementptr i8"),
              "misaligned");
  --memory.back().bytes;
  expectError(body, "out-of-bounds");
}

TEST_F(InstructionTest, ABarrierOrdersGlobalMemory) {
  block[0] = 128;
  addBuffer<uint32_t>("list", 128);
  expectResults(R"(
    %mine = getelementptr i32, ptr addrspace(1) %list, i32 %tid
    store i32 %tid, ptr addrspace(1) %mine
    ptx bar.sync 0;
    %other = sub i32 127, %tid
    %from = getelementptr i32, ptr addrspace(1) %list, i32 %other
    %result = load i32, ptr addrspace(1) %from)",
                [](uint32_t tid) { return 127 - tid; });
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

TEST_F(InstructionTest, StoresFourMatricesFromAssembly) {
  for (uint32_t matrix : {0, 1, 2, 3})
    expectResults(llvm::formatv(R"(
      %offset = mul i32 %tid, 16
      %row = add i32 %offset, 1024
      %b = add i32 %tid, 32
      %c = add i32 %tid, 64
      %d = add i32 %tid, 96
      ptx stmatrix.sync.aligned.m8n8.x4.shared.b16 [(i32 %row)], {{(i32 %tid), (i32 %b), (i32 %c), (i32 %d)};
      ptx bar.warp.sync -1;
      %from = getelementptr [32 x i32], ptr addrspace(3) @shared, i32 {0}, i32 %tid
      %result = load i32, ptr addrspace(3) %from)",
                                matrix),
                  [&](uint32_t lane) { return 32 * matrix + lane; });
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
