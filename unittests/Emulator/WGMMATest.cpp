//===- WGMMATest.cpp - Matrix products of a warp group --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <gmock/gmock.h>
#include <random>

using namespace fa_mlir::emulator;
using llvm::formatv;

namespace {

/// A canonical layout, as the manual writes it: in elements, with the leftmost
/// digit of each coordinate the fastest (PTX ISA 9.7.15.5.1.2.1.3).
struct Layout {
  using Digits = std::vector<std::pair<unsigned, unsigned>>;

  unsigned locate(unsigned row, unsigned k) const {
    unsigned offset = 0;
    for (auto [size, stride] : rows)
      offset += std::exchange(row, row / size) % size * stride;
    for (auto [size, stride] : steps)
      offset += std::exchange(k, k / size) % size * stride;
    return offset ^ (offset >> 6 & ((1 << swizzleBits) - 1)) << 3;
  }
  uint64_t describe(unsigned address) const {
    uint64_t mode = (4 - swizzleBits) % 4;
    return address >> 4 | uint64_t(lbo / 8) << 16 | uint64_t(sbo / 8) << 32 |
           mode << 62;
  }

  bool transposed;
  unsigned swizzleBits, lbo, sbo;
  Digits rows, steps;
};

// clang-format off
const Layout kLayouts[] = {
    {false, 0, 64, 128,   {{8, 8}, {32, 128}},          {{8, 1}, {2, 64}}},
    {false, 1, 8, 256,    {{8, 16}, {32, 256}},         {{8, 1}, {2, 8}}},
    {false, 2, 8, 256,    {{8, 32}, {32, 256}},         {{8, 1}, {2, 8}}},
    {false, 3, 8, 512,    {{8, 64}, {32, 512}},         {{8, 1}, {2, 8}}},
    {true, 0, 2048, 64,   {{8, 1}, {32, 64}},           {{8, 8}, {2, 2048}}},
    {true, 1, 128, 2048,  {{8, 1}, {2, 8}, {16, 128}},  {{8, 16}, {2, 2048}}},
    {true, 2, 512, 256,   {{8, 1}, {4, 8}, {8, 512}},   {{8, 32}, {2, 256}}},
    {true, 3, 1024, 512,  {{8, 1}, {8, 8}, {4, 1024}},  {{8, 64}, {2, 512}}},
};
// clang-format on

class WGMMATest : public KernelTest {
protected:
  static constexpr unsigned kImageElements = 16384;
  static constexpr unsigned kA = 1024, kB = kA + 2 * kImageElements;

  WGMMATest() {
    block[0] = 128;
    sharedBytes = 4 * kImageElements;
  }

  /// Lays out random matrices, and returns IR that puts them in shared memory
  /// and A's fragment in `%a0` to `%a3`.
  std::string prepare(const Layout &layout, uint16_t (*encode)(int)) {
    std::minstd_rand random;
    for (unsigned k = 0; k < 16; ++k) {
      for (unsigned m = 0; m < 64; ++m) {
        uint16_t bits = encode(a[m][k] = int(random() % 15) - 7);
        image[layout.locate(m, k)] = bits;
        unsigned tid = m / 16 * 32 + m % 8 * 4 + k % 8 / 2;
        fragments[tid * 8 + k / 8 * 4 + m / 8 % 2 * 2 + k % 2] = bits;
      }
      for (unsigned n = 0; n < 256; ++n)
        image[kImageElements + layout.locate(n, k)] =
            encode(b[n][k] = int(random() % 15) - 7);
    }
    return kLoad;
  }

  /// Sets step `k` of a row of an FP8 A, in both of its places, or B.
  void setA(const Layout &layout, unsigned m, unsigned k, float value) {
    setByte(image, layout.locate(m, k / 2) * 2 + k % 2, value);
    unsigned tid = m / 16 * 32 + m % 8 * 4 + k % 16 / 4;
    setByte(fragments, tid * 16 + k / 16 * 8 + m / 8 % 2 * 4 + k % 4, value);
  }
  void setB(const Layout &layout, unsigned n, unsigned k, float value) {
    setByte(image, (kImageElements + layout.locate(n, k / 2)) * 2 + k % 2,
            value);
  }
  static void setByte(std::span<uint16_t> words, unsigned index, float value) {
    reinterpret_cast<uint8_t *>(words.data())[index] = encodeE4M3(value);
  }

  static constexpr char kLoad[] = R"(
      %from = getelementptr [512 x i8], ptr addrspace(1) %image, i32 %tid
      %to = getelementptr [512 x i8], ptr addrspace(3) @shared, i32 %tid
      call void @llvm.memcpy.p3.p1.i32(ptr addrspace(3) %to, ptr addrspace(1) %from, i32 512, i1 0)
      %mine = getelementptr <4 x i32>, ptr addrspace(1) %fragments, i32 %tid
      %a = load <4 x i32>, ptr addrspace(1) %mine
      %a0 = extractelement <4 x i32> %a, i32 0
      %a1 = extractelement <4 x i32> %a, i32 1
      %a2 = extractelement <4 x i32> %a, i32 2
      %a3 = extractelement <4 x i32> %a, i32 3
      ptx fence.proxy.async;
      ptx bar.sync 0;
      ptx wgmma.fence.sync.aligned;
    )";

  /// IR for a product of width 8 in the first layout.
  static std::string multiply(const std::string &result,
                              const std::string &input) {
    return tie(result, 4, input,
               formatv("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "
                       "{{D}, {0}, {1}, {2}, 1, 1, 0, 0;",
                       kLayouts[0].describe(kA), kLayouts[0].describe(kB),
                       int(!input.empty()))) +
           "ptx wgmma.commit_group.sync.aligned;\n";
  }
  static std::string wait(const std::string &result, const std::string &input,
                          unsigned pending, unsigned columns = 8) {
    return tie(result, columns / 2, input,
               formatv("wgmma.wait_group.sync.aligned {0};", pending));
  }
  static std::string save(const std::string &value, unsigned columns = 8) {
    return formatv(R"(
      %slot = getelementptr [{1} x float], ptr addrspace(1) %out, i32 %tid
      store <{1} x float> {0}, ptr addrspace(1) %slot, align 4
    )",
                   value, columns / 2);
  }

  /// IR that issues `ptx` with the accumulator `input`, and saves its result.
  static std::string finish(unsigned columns, const std::string &input,
                            const std::string &ptx) {
    return tie("%pending", columns / 2, input, ptx) +
           "ptx wgmma.commit_group.sync.aligned;\n" +
           wait("%d", "%pending", 0, columns) + save("%d", columns);
  }

  float getResult(unsigned m, unsigned n, unsigned columns) const {
    unsigned tid = m / 16 * 32 + m % 8 * 4 + n % 8 / 2;
    return out[tid * columns / 2 + n / 8 * 4 + m / 8 % 2 * 2 + n % 2];
  }

  void expectProduct(const std::string &body, unsigned columns, int factor,
                     int bias = 0) {
    expectSuccess(body, [&] {
      for (unsigned m = 0; m < 64; ++m) {
        for (unsigned n = 0; n < columns; ++n) {
          int sum = 0;
          for (unsigned k = 0; k < 32; ++k)
            sum += a[m][k] * b[n][k];
          ASSERT_EQ(getResult(m, n, columns), factor * sum + bias)
              << "row " << m << ", column " << n;
        }
      }
    });
  }

  int a[64][32] = {}, b[256][32] = {};
  std::span<uint16_t> image = addBuffer<uint16_t>("image", 2 * kImageElements);
  std::span<uint16_t> fragments = addBuffer<uint16_t>("fragments", 64 * 16);
  std::span<float> out = addBuffer<float>("out", 64 * 256);
};

class LayoutTest : public WGMMATest,
                   public testing::WithParamInterface<unsigned> {};

TEST_P(LayoutTest, BothFromSharedMemory) {
  const Layout &layout = kLayouts[GetParam()];
  expectProduct(
      prepare(layout, encodeBF16) +
          tie("%pending", 88, "",
              formatv("wgmma.mma_async.sync.aligned.m64n176k16.f32.bf16.bf16 "
                      "{{D}, {0}, {1}, 0, 1, 1, {2}, {2};",
                      layout.describe(kA), layout.describe(kB),
                      int(layout.transposed))) +
          "ptx wgmma.commit_group.sync.aligned;\n" +
          wait("%d", "%pending", 0, 176) + save("%d", 176),
      176, 1);
}

TEST_P(LayoutTest, AFromRegisters) {
  const Layout &layout = kLayouts[GetParam()];
  expectProduct(
      prepare(layout, encodeF16) +
          tie("%pending", 128, "splat (float 3.0)",
              formatv("{{ .reg .pred p; setp.ne.b32 p, (i32 1), 0; "
                      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
                      "{{D}, {{(i32 %a0), (i32 %a1), (i32 %a2), (i32 %a3)}, "
                      "{0}, p, -1, 1, {1}; }",
                      layout.describe(kB), int(layout.transposed))) +
          "ptx wgmma.commit_group.sync.aligned;\n" +
          wait("%d", "%pending", 0, 256) + save("%d", 256),
      256, -1, 3);
}

TEST_P(LayoutTest, ColumnsEndInsideAPanel) {
  const Layout &layout = kLayouts[GetParam()];
  for (unsigned columns : {8, 24, 80})
    expectProduct(
        prepare(layout, encodeBF16) +
            finish(
                columns, "",
                formatv("wgmma.mma_async.sync.aligned.m64n{3}k16.f32.bf16.bf16 "
                        "{{D}, {0}, {1}, 0, 1, 1, {2}, {2};",
                        layout.describe(kA), layout.describe(kB),
                        int(layout.transposed), columns)),
        columns, 1);
}

INSTANTIATE_TEST_SUITE_P(, LayoutTest, testing::Range(0u, 8u));

class Float8LayoutTest : public LayoutTest {};

TEST_P(Float8LayoutTest, AFromEitherPlace) {
  const Layout &layout = kLayouts[GetParam()];
  std::minstd_rand random;
  for (unsigned k = 0; k < 32; ++k) {
    for (unsigned m = 0; m < 64; ++m)
      setA(layout, m, k, a[m][k] = int(random() % 15) - 7);
    for (unsigned n = 0; n < 72; ++n)
      setB(layout, n, k, b[n][k] = int(random() % 15) - 7);
  }
  for (const std::string &left :
       {std::to_string(layout.describe(kA)),
        std::string("{(i32 %a0), (i32 %a1), (i32 %a2), (i32 %a3)}")}) {
    std::string body =
        kLoad +
        finish(72, "splat (float 3.0)",
               formatv("wgmma.mma_async.sync.aligned.m64n72k32.f32.e4m3.e4m3 "
                       "{{D}, {0}, {1}, 1, 1, -1;",
                       left, layout.describe(kB)));
    expectProduct(body, 72, -1, 3);
    expectError(replace(body, "1, -1;", "1, -1, 1;"), "unknown instruction");
    expectError(replace(body, "k32", "k16"), "unknown instruction");
  }
}

INSTANTIATE_TEST_SUITE_P(, Float8LayoutTest, testing::Range(0u, 4u));

TEST_F(WGMMATest, Float8SumsKeepThirteenBits) {
  struct Case {
    float accumulator;
    std::vector<std::pair<float, float>> factors;
    float sum;
  };
  const Case cases[] = {
      {8192, {{1, 1}}, 8193},
      // Each term is cut on its own, toward zero.
      {16384, {{1, 1}, {1, 1}}, 16384},
      {16384, {{-1, 3}}, 16382},
      {1.5, {{128, 64}}, 8193},
      // 1.5 * 1.5 is not normalised, so this term has a bit more than the sum.
      {0, {{96, 96}, {0.5, 1}, {0.5, 1}}, 9217},
      {8191.5, {{1, 1}}, 8192},
      // A zero has no exponent, and a subnormal has that of 2^-6.
      {0x1p-20f, {{0, 448}}, 0x1p-20f},
      {0x1p-14f, {{0x1p-9f, 64}}, 0.125},
      {-INFINITY, {{1, 1}}, -INFINITY},
      {1, {{0, NAN}}, NAN},
  };
  const Layout &layout = kLayouts[0];
  for (const auto &[accumulator, factors, sum] : cases) {
    std::ranges::fill(image, 0);
    for (unsigned k = 0; k < factors.size(); ++k) {
      setA(layout, 9, 31 - k, factors[k].first);
      setB(layout, 5, 31 - k, factors[k].second);
    }
    ASSERT_EQ(
        run(kLoad +
            finish(
                8,
                formatv("splat (float {0:x16})",
                        std::bit_cast<uint64_t>(double(accumulator))),
                formatv("wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 "
                        "{{D}, {0}, {1}, 1, 1, 1;",
                        layout.describe(kA), layout.describe(kB)))),
        "");
    EXPECT_THAT(getResult(9, 5, 8), testing::NanSensitiveFloatNear(sum, 0));
    EXPECT_EQ(getResult(9, 4, 8), accumulator);
  }
}

TEST_F(WGMMATest, ATransposedBMayStartInsideARowOfItsSwizzle) {
  const Layout &layout = kLayouts[7];
  std::string body =
      prepare(layout, encodeBF16) +
      finish(32, "",
             formatv("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 "
                     "{{D}, {0}, {1}, 0, 1, 1, 1, 1;",
                     layout.describe(kA), layout.describe(kB + 64)));
  std::memcpy(b[0], b[32], 32 * sizeof(b[0]));
  expectProduct(body, 32, 1);
}

TEST_F(WGMMATest, GroupsRetireInOrder) {
  std::string issue = prepare(kLayouts[0], encodeBF16) + multiply("%x", "") +
                      multiply("%y0", "") + multiply("%y", "%y0");
  std::string rest = "%early = fadd <4 x float> %x1, %x1\n" +
                     wait("%y1", "%y", 1) + wait("%y2", "%y1", 0) +
                     "%sum = fadd <4 x float> %early, %y2" + save("%sum");
  expectProduct(issue + wait("%x1", "%x", 2) + rest, 8, 4);
  expectError(issue + wait("%x1", "%x", 3) + rest, "fadd .*before its wait");
}

TEST_F(WGMMATest, UseIsCaughtEvenIfItDropsNaNs) {
  expectError(prepare(kLayouts[0], encodeBF16) + multiply("%x", "") +
                  "%max = call <4 x float> @llvm.maxnum.v4f32(<4 x float> %x, "
                  "<4 x float> zeroinitializer)\n" +
                  wait("%x1", "%x", 0),
              "before its wait");
}

TEST_F(WGMMATest, ChecksWaitsAndFences) {
  std::string first = prepare(kLayouts[0], encodeBF16) + multiply("%x", "");
  std::string done = wait("%x1", "%x", 0);
  expectError(first, "at exit: wgmma.mma_async.* still outstanding");
  expectError(replace(first, "ptx wgmma.commit_group.sync.aligned;", "") +
                  done + save("%x1"),
              "before its wait");
  expectError(first + multiply("%y", "%x") + done, "has overwritten");
  expectError(first + "store i32 0, ptr addrspace(3) %to\n" + done, "race");
  expectError(replace(first, "ptx fence.proxy.async;", ""), "no proxy fence");
  expectError(first + done + multiply("%y", "%x1"), "no wgmma.fence has come");
  expectError(first + done + "ptx wgmma.fence.sync.aligned;\n" +
                  "%scaled = fmul <4 x float> %x1, %x1\n" +
                  multiply("%y", "%scaled"),
              "no wgmma.fence comes after the fmul");
  block[0] = 96;
  expectError(first, "needs a whole warp group");
}

} // namespace
