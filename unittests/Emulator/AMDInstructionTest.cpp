//===- AMDInstructionTest.cpp - AMD's launches, lanes and arithmetic ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include "llvm/ADT/APFloat.h"

#include <bit>
#include <cmath>

using namespace fa_mlir::emulator;
using llvm::APFloat;
using llvm::formatv;

namespace {

class AMDInstructionTest : public AMDKernelTest {
protected:
  /// `body` defines the i32 `%r`.
  static std::string save(const std::string &body) {
    return body + R"(
      %to = getelementptr i32, ptr addrspace(1) %out, i32 %tid
      store i32 %r, ptr addrspace(1) %to)";
  }
  void expectLanes(const std::string &body,
                   const std::function<uint32_t(unsigned)> &expected) {
    SCOPED_TRACE(body);
    expectSuccess(save(body), [&] {
      for (unsigned tid = 0; tid < block[0]; ++tid)
        ASSERT_EQ(out[tid], expected(tid)) << "thread " << tid;
    });
  }
  /// The bits of an intrinsic's result of 32 bits.
  uint32_t evaluate(const std::string &type, const std::string &call) {
    EXPECT_EQ(run(save(formatv("%v = call {0} @llvm.amdgcn.{1}\n"
                               "%r = bitcast {0} %v to i32",
                               type, call))),
              "");
    return out[0];
  }
  float evaluate(const std::string &call) {
    return std::bit_cast<float>(evaluate("float", call));
  }

  std::span<uint32_t> out = addBuffer<uint32_t>("out", 256);
};

TEST_F(AMDInstructionTest, Indices) {
  block[0] = 128;
  expectLanes(R"(
    %low = call i32 @llvm.amdgcn.mbcnt.lo(i32 -1, i32 0)
    %r = call i32 @llvm.amdgcn.mbcnt.hi(i32 -1, i32 %low))",
              [](unsigned tid) { return tid % 64; });
  grid = {2, 3, 4};
  block[0] = 1;
  expectSuccess(R"(
    %x = call i32 @llvm.amdgcn.workgroup.id.x()
    %y = call i32 @llvm.amdgcn.workgroup.id.y()
    %z = call i32 @llvm.amdgcn.workgroup.id.z()
    %to = getelementptr [3 x [2 x i32]], ptr addrspace(1) %out, i32 %z, i32 %y, i32 %x
    store i32 1, ptr addrspace(1) %to)",
                [&] {
                  for (unsigned i = 0; i < out.size(); ++i)
                    ASSERT_EQ(out[i], i < 24u);
                });
}

TEST_F(AMDInstructionTest, Limits) {
  for (auto [chip, limit] : {std::pair("gfx950", 160), {"gfx942", 64}}) {
    target = chip;
    sharedBytes = limit * 1024;
    EXPECT_EQ(run(""), "");
    ++sharedBytes;
    expectError("", "bytes of shared memory, but " + target + " has");
  }
  grid[0] = cluster[0] = 2;
  expectError("", "in clusters, but gfx942 has none");

  auto driver = createDriver(target);
  EXPECT_EQ((*driver)->getMaxClusterSize(), 1u);
  fa_mlir::runtime::TensorMap map;
  EXPECT_EQ((*driver)->encode({}, map).error().message,
            "gfx942 has no tensor maps");
}

TEST_F(AMDInstructionTest, AddressSpaces) {
  definitions = R"(
    @table = addrspace(4) constant [2 x i32] [i32 5, i32 7]
    @fixed = addrspace(3) global [64 x i32] poison)";
  expectLanes(R"(
    %local = alloca i32, addrspace(5)
    %odd = and i32 %tid, 1
    %entry.at = getelementptr i32, ptr addrspace(4) @table, i32 %odd
    %a = load i32, ptr addrspace(4) %entry.at
    store i32 %a, ptr addrspace(5) %local
    %b = load i32, ptr addrspace(5) %local
    %mine = getelementptr i32, ptr addrspace(3) @fixed, i32 %tid
    store i32 %b, ptr addrspace(3) %mine
    %c = load i32, ptr addrspace(3) %mine
    %dynamic = ptrtoint ptr addrspace(3) @shared to i32
    %r = add i32 %c, %dynamic)",
              [](unsigned tid) { return 256 + (tid % 2 ? 7 : 5); });
}

TEST_F(AMDInstructionTest, RefusesWhatItDoesNotKnow) {
  expectError("call void @llvm.amdgcn.s.sethalt(i32 1)",
              "s.sethalt' is not emulated");
  expectError(R"(call void asm sideeffect "s_nop 0", ""())",
              "'s_nop 0' is not emulated");
  expectError(R"(%r = call i32 asm "", "=v"())", "must be tied");
  expectError("%r = call i32 @llvm.amdgcn.ballot.i32(i1 true)", "64 lanes");
  expectError("%r = call half @llvm.amdgcn.rcp.f16(half 1.0)", "only on f32");
  expectError("%r = call i32 @llvm.amdgcn.ds.swizzle(i32 0, i32 49152)",
              "rotate and FFT");
  target = "gfx942";
  for (std::string call :
       {"{i32, i32} @llvm.amdgcn.permlane32.swap(i32 0, i32 0, i1 0, i1 0)",
        "<4 x i16> @llvm.amdgcn.ds.read.tr16.b64(ptr addrspace(3) @shared)",
        "<2 x half> @llvm.amdgcn.cvt.scalef32.pk.f16.fp8(i32 0, float 1.0, i1 "
        "0)"})
    expectError("%r = call " + call, "needs gfx950");
}

TEST_F(AMDInstructionTest, HintsAndEmptyAssemblyChangeNothing) {
  expectLanes(R"(
    call void @llvm.amdgcn.sched.barrier(i32 0)
    call void @llvm.amdgcn.sched.group.barrier(i32 8, i32 1, i32 0)
    call void @llvm.amdgcn.iglp.opt(i32 0)
    call void @llvm.amdgcn.s.setprio(i16 1)
    call void @llvm.amdgcn.s.nop(i16 0)
    call void asm sideeffect "; a comment", "v,~{memory}"(i32 %tid)
    %wide = insertelement <16 x i32> zeroinitializer, i32 %tid, i32 15
    %both = call {<16 x i32>, i32} asm "", "=v,=s,1,0"(i32 100, <16 x i32> %wide)
    %first = extractvalue {<16 x i32>, i32} %both, 0
    %second = extractvalue {<16 x i32>, i32} %both, 1
    %last = extractelement <16 x i32> %first, i32 15
    %sum = add i32 %last, %second
    %r = call i32 asm "", "=v,0"(i32 %sum))",
              [](unsigned tid) { return tid + 100; });
}

TEST_F(AMDInstructionTest, CrossLane) {
  block[0] = 128;
  auto expectCall = [&](const std::string &call, auto expected) {
    expectLanes("%next = add i32 %tid, 1\n%address = shl i32 %next, 2\n"
                "%r = call i32 @llvm.amdgcn." +
                    call,
                expected);
  };
  expectCall("readfirstlane(i32 %tid)", [](unsigned t) { return t & 64; });
  expectCall("readlane(i32 %tid, i32 37)",
             [](unsigned t) { return (t & 64) + 37; });
  expectCall("ds.bpermute(i32 %address, i32 %tid)",
             [](unsigned t) { return (t & 64) + (t + 1) % 64; });
  // 0x401f swaps rows, 0x0078 broadcasts lane 3 of 8, 0x801b reverses quads.
  expectCall("ds.swizzle(i32 %tid, i32 u0x401f)",
             [](unsigned t) { return t ^ 16; });
  expectCall("ds.swizzle(i32 %tid, i32 u0x0078)",
             [](unsigned t) { return t / 8 * 8 + 3; });
  expectCall("ds.swizzle(i32 %tid, i32 u0x801b)",
             [](unsigned t) { return t ^ 3; });
  expectCall("update.dpp(i32 999, i32 %tid, i32 u0x112, i32 15, i32 15, i1 0)",
             [](unsigned t) { return t % 16 < 2 ? 999 : t - 2; });
  expectCall("update.dpp(i32 999, i32 %tid, i32 u0x101, i32 15, i32 15, i1 1)",
             [](unsigned t) { return t % 16 == 15 ? 0 : t + 1; });
  expectCall("update.dpp(i32 999, i32 %tid, i32 u0x140, i32 1, i32 2, i1 1)",
             [](unsigned t) { return t % 64 / 4 == 1 ? t ^ 15 : 999; });
  expectLanes(R"(
    %vote = icmp ugt i32 %tid, 59
    %all = call i64 @llvm.amdgcn.ballot.i64(i1 %vote)
    %high = lshr i64 %all, 32
    %r = trunc i64 %high to i32)",
              [](unsigned t) { return t < 64 ? 0xf0000000 : ~0u; });
}

TEST_F(AMDInstructionTest, Swaps) {
  for (unsigned distance : {16, 32}) {
    std::string swap = formatv(R"(
      %other = add i32 %tid, 100
      %both = call {{i32, i32} @llvm.amdgcn.permlane{0}.swap(i32 %tid, i32 %other, i1 0, i1 0)
      %r = extractvalue {{i32, i32} %both, )",
                               distance);
    expectLanes(swap + "0", [&](unsigned t) {
      return t & distance ? t - distance + 100 : t;
    });
    expectLanes(swap + "1", [&](unsigned t) {
      return t & distance ? t + 100 : t + distance;
    });
  }
}

TEST_F(AMDInstructionTest, LanesMustAgree) {
  expectError("%r = call i32 @llvm.amdgcn.readlane(i32 0, i32 %tid)",
              "must be the same in the whole wave");
  expectError(R"(
      %low = icmp ult i32 %tid, 32
      br i1 %low, label %then, label %join
    then:
      %a = call i32 @llvm.amdgcn.readfirstlane(i32 %tid)
      br label %join
    join:
      call void @llvm.amdgcn.s.barrier())",
              "diverges");
  block[0] = 48;
  expectError("%r = call i32 @llvm.amdgcn.readlane(i32 0, i32 50)",
              "not running");
  expectError("%r = call {i32, i32} @llvm.amdgcn.permlane32.swap(i32 0, i32 0, "
              "i1 0, i1 0)",
              "needs a whole wave, but has 48");
}

TEST_F(AMDInstructionTest, Arithmetic) {
  EXPECT_EQ(evaluate("exp2(float -126.0)"), 0x1p-126f);
  EXPECT_EQ(evaluate("exp2(float -127.0)"), 0);
  EXPECT_EQ(evaluate("log(float 8.0)"), 3);
  EXPECT_EQ(evaluate("log(float 0x3800000000000000)"), -INFINITY); // 2^-127
  EXPECT_EQ(evaluate("rcp(float 4.0)"), 0.25);
  EXPECT_EQ(evaluate("rsq(float 4.0)"), 0.5);
  EXPECT_EQ(evaluate("sqrt(float 4.0)"), 2);
  EXPECT_EQ(evaluate("fmed3(float 9.0, float -2.0, float 2.0)"), 2);
  EXPECT_EQ(evaluate("fmed3(float 0x7ff8000000000000, float -2.0, float 2.0)"),
            -2);
  std::string perm = "perm(i32 u0x87665544, i32 u0x33221100, i32 ";
  EXPECT_EQ(evaluate("i32", perm + "u0x07040301)"), 0x87443311);
  EXPECT_EQ(evaluate("i32", perm + "u0x0d0c0b08)"), 0xff00ff00);
  std::string scaled = ".fp8(i32 u0xc0380000, float 6.0, i1 1)"; // 1, -2
  EXPECT_EQ(evaluate("<2 x half>", "cvt.scalef32.pk.f16" + scaled),
            uint32_t(encodeF16(-8)) << 16 | encodeF16(4));
  EXPECT_EQ(evaluate("<2 x bfloat>", "cvt.scalef32.pk.bf16" + scaled),
            uint32_t(encodeBF16(-8)) << 16 | encodeBF16(4));
}

/// LLVM's own formats are the judge, at and next to every number and tie.
TEST_F(AMDInstructionTest, Float8) {
  block[0] = 256;
  std::span<float> in = addBuffer<float>("in", 256);
  for (const auto *type :
       {&APFloat::Float8E4M3FN(), &APFloat::Float8E4M3FNUZ()}) {
    target = type == &APFloat::Float8E4M3FN() ? "gfx950" : "gfx942";
    auto decode = [&](unsigned bits) {
      return APFloat(*type, llvm::APInt(8, bits & 0xff)).convertToFloat();
    };
    auto expectSame = [](float value, float expected) {
      if (std::isnan(expected))
        EXPECT_TRUE(std::isnan(value));
      else
        EXPECT_EQ(std::bit_cast<uint32_t>(value),
                  std::bit_cast<uint32_t>(expected));
    };
    for (std::string convert :
         {"%v = call float @llvm.amdgcn.cvt.f32.fp8(i32 %word, i32 3)",
          "%pair = call <2 x float> @llvm.amdgcn.cvt.pk.f32.fp8(i32 %word, i1 "
          "1)\n"
          "%v = extractelement <2 x float> %pair, i32 1"}) {
      ASSERT_EQ(run(save("%word = shl i32 %tid, 24\n" + convert +
                         "\n%r = bitcast float %v to i32")),
                "");
      for (unsigned bits = 0; bits < 256; ++bits)
        expectSame(std::bit_cast<float>(out[bits]), decode(bits));
    }

    float largest = APFloat::getLargest(*type).convertToFloat();
    for (float factor :
         {1.0f, 1.01f, 17 / 16.0f, 31 / 30.0f, 0.5f, 0.97f, INFINITY}) {
      for (unsigned bits = 0; bits < 256; ++bits)
        in[bits] = decode(bits) * factor;
      ASSERT_EQ(run(save(R"(
        %from = getelementptr float, ptr addrspace(1) %in, i32 %tid
        %x = load float, ptr addrspace(1) %from
        %r = call i32 @llvm.amdgcn.cvt.pk.fp8.f32(float 0.0, float %x, i32 u0xffff1234, i1 1))")),
                "");
      for (unsigned i = 0; i < 256; ++i) {
        SCOPED_TRACE(in[i]);
        APFloat rounded(in[i]);
        bool inexact = false;
        rounded.convert(*type, APFloat::rmNearestTiesToEven, &inexact);
        EXPECT_EQ(out[i] & 0xffffff, 0x1234u);
        expectSame(decode(out[i] >> 24),
                   std::abs(in[i]) > largest ? NAN : rounded.convertToFloat());
      }
    }
  }
}

} // namespace
