//===- PipelineTest.cpp - A kernel shaped like FlashAttention-3 -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// One producer thread feeds two stages to two consumer warp groups that take
// turns. They compute the sum over tiles of (Q K^T) K, and each warp stores its
// rows by TMA. The kernel must pass as it is, and fail under every seed without
// any one of its waits and fences.

#include "KernelTest.h"

#include <random>

using namespace fa_mlir::emulator;
using llvm::formatv;

namespace {

// Shared memory has Q at 1024, two stages of K at 17408, a staging tile for
// each warp at 33792, and then the barriers: Q's at 40000, the full ones at
// 40008 and the empty ones at 40024.
const char *const kStart = R"(
  %first = icmp eq i32 %tid, 0
  ptx @(i1 %first) mbarrier.init.shared.b64 [40000], 1;
  ptx @(i1 %first) mbarrier.init.shared.b64 [40008], 1;
  ptx @(i1 %first) mbarrier.init.shared.b64 [40016], 1;
  ptx @(i1 %first) mbarrier.init.shared.b64 [40024], 2;
  ptx @(i1 %first) mbarrier.init.shared.b64 [40032], 2;
  ptx fence.mbarrier_init.release.cluster;
  ptx bar.sync 0;
  %election = call {i32, i1} @llvm.nvvm.elect.sync(i32 -1)
  %leads = extractvalue {i32, i1} %election, 1
  %produces = icmp uge i32 %tid, 256
  br i1 %produces, label %producer, label %consumer
)";

const char *const kProducer = R"(
producer:
  ptx setmaxnreg.dec.sync.aligned.u32 24;
  %loads = icmp eq i32 %warp, 8
  br i1 %loads, label %loadQ, label %exit
loadQ:
  ptx @(i1 %leads) mbarrier.arrive.expect_tx.shared.b64 _, [40000], 16384;
  ptx @(i1 %leads) LOAD [1024], [(ptr %q), {0, 0}], [40000];
  br label %loadK
loadK:
  %p = phi i32 [0, %loadQ], [%p.next, %loadK]
  %p.stage = and i32 %p, 1
  %p.lap = lshr i32 %p, 1
  %p.parity = and i32 %p.lap, 1
  %p.previous = xor i32 %p.parity, 1
  %p.barrier = mul i32 %p.stage, 8
  %p.buffer = mul i32 %p.stage, 8192
  %p.row = mul i32 %p, 64
  ptx WAIT [(i32 %p.barrier) + 40024], (i32 %p.previous);
  ptx @(i1 %leads) mbarrier.arrive.expect_tx.shared.b64 _, [(i32 %p.barrier) + 40008], 8192;
  ptx @(i1 %leads) LOAD [(i32 %p.buffer) + 17408], [(ptr %k), {0, (i32 %p.row)}], [(i32 %p.barrier) + 40008];
  %p.next = add i32 %p, 1
  %p.more = icmp ult i32 %p.next, 6
  br i1 %p.more, label %loadK, label %exit
)";

const char *const kLoopHead = R"(
consumer:
  ptx setmaxnreg.inc.sync.aligned.u32 240;
  %group = lshr i32 %tid, 7
  %inGroup = and i32 %tid, 127
  %releases = icmp eq i32 %inGroup, 0
  %myTurn = add i32 %group, 1
  %theirTurn = sub i32 2, %group
  %second = trunc i32 %group to i1
  %q.desc = select i1 %second, i64 u0x4000004000010240, i64 u0x4000004000010040
  ptx @(i1 %second) bar.arrive 1, 256;
  ptx WAIT [40000], 0;
  br label %loop
loop:
  %c = phi i32 [0, %consumer], [%c.next, %loop]
  %o = phi <32 x float> [zeroinitializer, %consumer], [%o.done, %loop]
  %c.stage = and i32 %c, 1
  %c.lap = lshr i32 %c, 1
  %c.parity = and i32 %c.lap, 1
  %c.barrier = mul i32 %c.stage, 8
  %odd = trunc i32 %c to i1
  %k.desc = select i1 %odd, i64 u0x4000004000010640, i64 u0x4000004000010440
  ptx WAIT [(i32 %c.barrier) + 40008], (i32 %c.parity);
  ptx bar.sync (i32 %myTurn), 256;
  ptx wgmma.fence.sync.aligned; // scores
)";

const char *const kLoopTail = R"(
  ptx @(i1 %releases) mbarrier.arrive.shared.b64 _, [(i32 %c.barrier) + 40024];
  %c.next = add i32 %c, 1
  %c.more = icmp ult i32 %c.next, 6
  br i1 %c.more, label %loop, label %epilogue
epilogue:
  %staging = mul i32 %warp, 512
  %row = and i32 %lane, 15
  %half = lshr i32 %lane, 4
  %rowOffset = mul i32 %row, 32
  %halfOffset = mul i32 %half, 16
  %offset = add i32 %rowOffset, %halfOffset
  %mine = add i32 %staging, %offset
  %firstRow = mul i32 %warp, 16
)";

/// Stores 16 columns through the warp's staging tile.
const char *const kStore = R"(
  ptx stmatrix.sync.aligned.m8n8.x4.shared.b16 [(i32 %mine) + 33792], {1};
  ptx fence.proxy.async.shared::cta;
  ptx bar.warp.sync -1; // staged
  ptx @(i1 %leads) STORE [(ptr %out), {{{0}, (i32 %firstRow)}], [(i32 %staging) + 33792];
  ptx cp.async.bulk.commit_group;
  ptx cp.async.bulk.wait_group.read 0;
  ptx bar.warp.sync -1; // drained
)";

/// Rounds an accumulator to pairs of bfloats.
std::string pack(const std::string &value) {
  std::string ir = formatv(R"(
    {0}.narrow = fptrunc <32 x float> {0} to <32 x bfloat>
    {0}.pairs = bitcast <32 x bfloat> {0}.narrow to <16 x i32>
  )",
                           value);
  for (unsigned i = 0; i < 16; ++i)
    ir += formatv("{0}.{1} = extractelement <16 x i32> {0}.pairs, i32 {1}\n",
                  value, i);
  return ir;
}

/// The four registers that hold 16 columns of a packed accumulator.
std::string getFragment(const std::string &value, unsigned step) {
  return formatv(
      "{{(i32 {0}.{1}), (i32 {0}.{2}), (i32 {0}.{3}), (i32 {0}.{4})}", value,
      4 * step, 4 * step + 1, 4 * step + 2, 4 * step + 3);
}

std::string buildKernel() {
  std::string ir = std::string(kStart) + kProducer + kLoopHead, last;
  for (unsigned step = 0; step < 4; ++step) {
    std::string next = formatv("%s{0}", step);
    ir += formatv("%q{0} = add i64 %q.desc, {1}\n"
                  "%k{0} = add i64 %k.desc, {1}\n"
                  "%v{0} = add i64 %k.desc, {2}\n",
                  step, 2 * step, 128 * step);
    ir += tie(next, 32, last,
              formatv("MMA {{D}, (i64 %q{0}), (i64 %k{0}), {1}, 1, 1, 0, 0;",
                      step, int(step > 0)));
    last = next;
  }
  ir += "ptx wgmma.commit_group.sync.aligned;\n"
        "ptx bar.arrive (i32 %theirTurn), 256;\n" +
        tie("%s", 32, last, "wgmma.wait_group.sync.aligned 0; // scores") +
        pack("%s") +
        tie(last = "%pinned", 32, "%o", "wgmma.fence.sync.aligned; // output");
  for (unsigned step = 0; step < 4; ++step) {
    std::string next = formatv("%o{0}", step);
    ir += tie(next, 32, last,
              formatv("MMA {{D}, {0}, (i64 %v{1}), 1, 1, 1, 1;",
                      getFragment("%s", step), step));
    last = next;
  }
  ir += "ptx wgmma.commit_group.sync.aligned;\n" +
        tie("%o.done", 32, last, "wgmma.wait_group.sync.aligned 0; // output") +
        kLoopTail + pack("%o.done");
  for (unsigned step = 0; step < 4; ++step)
    ir += formatv(kStore, 16 * step, getFragment("%o.done", step));
  return ir + "br label %exit\nexit:";
}

std::string expand(std::string ir) {
  ir = replace(ir, "WAIT", "mbarrier.try_wait.parity.shared.b64 _,");
  ir = replace(ir, "MMA",
               "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16");
  ir = replace(ir, "STORE",
               "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group");
  return replace(ir, "LOAD",
                 "cp.async.bulk.tensor.2d.shared::cluster.global."
                 "mbarrier::complete_tx::bytes");
}

class PipelineTest : public KernelTest {
protected:
  static constexpr unsigned kQueries = 120, kKeys = 350, kDepth = 64;

  PipelineTest() {
    block[0] = 384;
    sharedBytes = 40000;
  }

  std::span<uint16_t> q = addTensor("q", {kDepth, kQueries}, {64, 128}, 128);
  std::span<uint16_t> k = addTensor("k", {kDepth, kKeys}, {64, 64}, 128);
  std::span<uint16_t> out = addTensor("out", {kDepth, kQueries}, {16, 16}, 0);
};

TEST_F(PipelineTest, IsCorrectAsWritten) {
  std::minstd_rand random;
  auto fill = [&](std::span<uint16_t> tensor) {
    std::vector<int> values;
    for (uint16_t &element : tensor)
      element = encodeBF16(values.emplace_back(int(random() % 3) - 1));
    return values;
  };
  std::vector<int> queries = fill(q), keys = fill(k), expected(out.size());
  for (unsigned i = 0; i < kQueries; ++i) {
    for (unsigned j = 0; j < kKeys; ++j) {
      int score = 0;
      for (unsigned d = 0; d < kDepth; ++d)
        score += queries[i * kDepth + d] * keys[j * kDepth + d];
      for (unsigned d = 0; d < kDepth; ++d)
        expected[i * kDepth + d] += score * keys[j * kDepth + d];
    }
  }
  expectSuccess(expand(buildKernel()), [&] {
    for (unsigned i = 0; i < out.size(); ++i)
      ASSERT_EQ(out[i], encodeBF16(expected[i])) << "element " << i;
  });
}

struct Mutation {
  const char *name, *from, *to, *error;
};

// clang-format off
const Mutation kMutations[] = {
    {"InitBarrier", "bar.sync 0;", "//", "no mbarrier.init"},
    {"QueryWait", "WAIT [40000]", "//", "race"},
    {"FullWait", "WAIT [(i32 %c.barrier) + 40008]", "//", "race"},
    {"EmptyWait", "WAIT [(i32 %p.barrier) + 40024]", "//", "race|arrives with"},
    {"FullPhase", "and i32 %c.lap, 1", "xor i32 0, 1", "race|deadlock"},
    {"EmptyPhase", "(i32 %p.previous)", "(i32 %p.parity)", "deadlock"},
    {"EarlyRelease", "[40024], 2", "[40024], 1", "race|deadlock"},
    {"Turn", "@(i1 %second) bar.arrive", "//", "deadlock"},
    {"ScoreFence", "wgmma.fence.sync.aligned; // scores", "//", "no wgmma.fence"},
    {"OutputFence", "wgmma.fence.sync.aligned; // output", "", "no wgmma.fence"},
    {"ScoreWait", "wgmma.wait_group.sync.aligned 0; // scores", "", "before its wait"},
    {"OutputWait", "wgmma.wait_group.sync.aligned 0; // output", "", "race|overwritten|before its wait"},
    {"ProxyFence", "fence.proxy.async", "//", "no proxy fence"},
    {"StagedBarrier", "bar.warp.sync -1; // staged", "//", "race"},
    {"StoreWait", "cp.async.bulk.wait_group", "//", "race"},
    {"Swizzle", "u0x4000", "u0x8000", "swizzle of 128 bytes, but is read with one of 64"},
};
// clang-format on

class MutationTest : public PipelineTest,
                     public testing::WithParamInterface<Mutation> {};

TEST_P(MutationTest, IsCaught) {
  const Mutation &mutation = GetParam();
  expectError(expand(replace(buildKernel(), mutation.from, mutation.to)),
              mutation.error);
}

INSTANTIATE_TEST_SUITE_P(, MutationTest, testing::ValuesIn(kMutations),
                         [](const auto &info) { return info.param.name; });

} // namespace
