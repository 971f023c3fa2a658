//===- WarpProductTest.cpp - Matrix products of a warp --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <cmath>
#include <random>

using namespace fa_mlir::emulator;

namespace {

/// Multiplies 16 x 16 blocks of two tiles that TMA has swizzled. The first half
/// of the product is accumulated in place, and the second in other registers.
constexpr char kKernel[] = R"(
  %first = icmp eq i32 %tid, 0
  ptx @(i1 %first) mbarrier.init.shared.b64 [5120], 1;
  ptx bar.sync 0;
  ptx @(i1 %first) mbarrier.arrive.expect_tx.shared.b64 _, [5120], BYTES;
  ptx @(i1 %first) cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [1024], [(ptr %mapA), {0, 0}], [5120];
  ptx @(i1 %first) cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [3072], [(ptr %mapB), {0, 0}], [5120];
  ptx mbarrier.try_wait.parity.shared.b64 _, [5120], 0;
  %row = and i32 %lane, 15
  %half = lshr i32 %lane, 4
  %chunk = add i32 %half, 2
  %phase = and i32 %row, 7
  %swizzled = xor i32 %chunk, %phase
  %line = shl i32 %row, 7
  %within = shl i32 %swizzled, 4
  %offset = add i32 %line, %within
  %a = call {i32, i32, i32, i32} asm sideeffect "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0, $1, $2, $3}, [$4+1024];", "=r,=r,=r,=r,r"(i32 %offset)
  %b = call {i32, i32, i32, i32} asm sideeffect "ldmatrix.sync.aligned.m8n8.x4TRANS.shared.b16 {$0, $1, $2, $3}, [$4+3072];", "=r,=r,=r,=r,r"(i32 %offset)
  %a0 = extractvalue {i32, i32, i32, i32} %a, 0
  %a1 = extractvalue {i32, i32, i32, i32} %a, 1
  %a2 = extractvalue {i32, i32, i32, i32} %a, 2
  %a3 = extractvalue {i32, i32, i32, i32} %a, 3
  %b0 = extractvalue {i32, i32, i32, i32} %b, 0
  %b1 = extractvalue {i32, i32, i32, i32} %b, SECOND
  %b2 = extractvalue {i32, i32, i32, i32} %b, THIRD
  %b3 = extractvalue {i32, i32, i32, i32} %b, 3
  %left = call {float, float, float, float} asm "MMA {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, $2, $3};", "=f,=f,=f,=f,0,1,2,3,r,r,r,r,r,r"(float 0.0, float 1.0, float 2.0, float 3.0, i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b0, i32 %b1)
  %right = call {float, float, float, float} asm "MMA {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$4, $5, $6, $7};", "=f,=f,=f,=f,f,f,f,f,r,r,r,r,r,r"(float 0.0, float 1.0, float 2.0, float 3.0, i32 %a0, i32 %a1, i32 %a2, i32 %a3, i32 %b2, i32 %b3)
  %toLeft = getelementptr [8 x float], ptr addrspace(1) %out, i32 %lane
  %toRight = getelementptr float, ptr addrspace(1) %toLeft, i32 4
  store {float, float, float, float} %left, ptr addrspace(1) %toLeft
  store {float, float, float, float} %right, ptr addrspace(1) %toRight
)";

/// The parameters say whether the type is f16, and whether B's rows run along
/// N, as V's do, rather than along K, as K's do.
class WarpProductTest
    : public KernelTest,
      public testing::WithParamInterface<std::tuple<bool, bool>> {};

TEST_P(WarpProductTest, MatchesAPlainProduct) {
  auto [isHalf, transposed] = GetParam();
  sharedBytes = 8192;
  std::minstd_rand random;
  // Rows that TMA does not write stay NaN.
  auto addTile = [&](const std::string &name, unsigned rows) {
    std::vector<float> tile(16 * 64, NAN);
    auto tensor = addTensor(name, {64, rows}, {64, rows}, 128);
    for (unsigned i = 0; i < tensor.size(); ++i) {
      int value = int(random() % 15) - 7;
      tile[i] = value;
      tensor[i] = isHalf ? encodeF16(value) : encodeBF16(value);
    }
    return tile;
  };
  unsigned rowsA = 11, rowsB = transposed ? 16 : 13;
  std::vector<float> a = addTile("mapA", rowsA), b = addTile("mapB", rowsB);
  auto out = addBuffer<float>("out", 256);

  std::string body =
      replace(kKernel, "BYTES", std::to_string((rowsA + rowsB) * 128));
  body = replace(body, "TRANS", transposed ? ".trans" : "");
  body = replace(body, "SECOND", transposed ? "1" : "2");
  body = replace(body, "THIRD", transposed ? "2" : "1");
  body = replace(body, "MMA",
                 std::string("mma.sync.aligned.m16n8k16.row.col.f32.") +
                     (isHalf ? "f16.f16" : "bf16.bf16") + ".f32");
  expectSuccess(body, [&] {
    for (unsigned m = 0; m < 16; ++m) {
      for (unsigned n = 0; n < 16; ++n) {
        unsigned lane = m % 8 * 4 + n % 8 / 2, element = m / 8 * 2 + n % 2;
        float sum = element, result = out[lane * 8 + n / 8 * 4 + element];
        for (unsigned k = 0; k < 16; ++k)
          sum += a[m * 64 + 16 + k] *
                 b[transposed ? k * 64 + 16 + n : n * 64 + 16 + k];
        ASSERT_TRUE(std::isnan(sum) ? std::isnan(result) : result == sum)
            << result << " is not " << sum << " at " << m << ", " << n;
      }
    }
  });
  expectError(replace(body, "row.col", "col.row"), "unknown instruction");
  expectError(replace(body, "{$12, $13}", "{$12}"), "unknown instruction");
}

INSTANTIATE_TEST_SUITE_P(, WarpProductTest,
                         testing::Combine(testing::Bool(), testing::Bool()));

} // namespace
