//===- BarrierTest.cpp - Named barriers and mbarriers ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

using namespace fa_mlir::emulator;

namespace {

/// Warp 0 hands a value for each lane to warp 1.
class BarrierTest : public KernelTest {
protected:
  BarrierTest() { block[0] = 64; }

  static std::string handOver(const std::string &setUp,
                              const std::string &signal,
                              const std::string &wait) {
    return R"(
      %first = icmp eq i32 %tid, 0
      %slot = getelementptr i32, ptr addrspace(3) @shared, i32 %lane
      %mbarrier = inttoptr i32 2048 to ptr addrspace(3)
      )" + setUp +
           R"(
      %gives = icmp eq i32 %warp, 0
      br i1 %gives, label %give, label %take
    give:
      store i32 %tid, ptr addrspace(3) %slot
      )" + signal +
           R"(
      ret void
    take:
      )" + wait +
           R"(
      %value = load i32, ptr addrspace(3) %slot
      %to = getelementptr i32, ptr addrspace(1) %out, i32 %lane
      store i32 %value, ptr addrspace(1) %to)";
  }

  void expectHandOver(const std::string &body) {
    expectSuccess(body, [&] {
      for (int lane = 0; lane < 32; ++lane)
        ASSERT_EQ(out[lane], lane);
    });
  }

  std::span<int32_t> out = addBuffer<int32_t>("out", 32);
  const std::string init = R"(
    ptx @(i1 %first) mbarrier.init.shared.b64 [2048], 32;
    call void @llvm.nvvm.fence.mbarrier_init.release.cluster()
    call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0))";
  const std::string arrive = "%state = call i64 @llvm.nvvm.mbarrier.arrive."
                             "shared(ptr addrspace(3) %mbarrier)";
  const std::string wait =
      "ptx { .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, "
      "[2048], 0, 1000; @p bra.uni done; bra.uni again; done: }";
};

TEST_F(BarrierTest, NamedBarrierOrdersMemory) {
  expectHandOver(handOver(
      "", "ptx bar.arrive 3, 64;",
      "call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 3, i32 64)"));
  expectError(handOver("", "ptx bar.sync 3, 64;", "ptx bar.arrive 3, 64;"),
              "race");
}

TEST_F(BarrierTest, WholeBlockBarrierIgnoresExitedWarps) {
  EXPECT_EQ(run(handOver("", "", "ptx bar.sync 0;\nret void\nnever:")), "");
  expectError(handOver("", "", "ptx bar.sync 0, 64;"),
              "deadlock\n  threads 32-63, bar.sync .*has 32 of 64 threads");
}

TEST_F(BarrierTest, ChecksNamedBarrierOperands) {
  expectError(handOver("", "ptx bar.arrive 1, 96;", "ptx bar.sync 1, 64;"),
              "an earlier arrival expected");
  expectError("ptx bar.arrive 1, 1024;\nptx bar.arrive 1, 1024;",
              "arrives a second time");
  expectError("ptx bar.sync 16;", "no barrier 16");
  expectError("ptx bar.sync 1, 48;", "multiple of the warp size");
}

TEST_F(BarrierTest, MBarrierOrdersMemory) {
  expectHandOver(handOver(init, arrive, wait));
  expectError(handOver(init, arrive, ""), "race");
}

TEST_F(BarrierTest, MBarrierCanBePolled) {
  for (const char *kind : {"try", "test"})
    expectHandOver(handOver(init, arrive,
                            llvm::formatv(R"(
      br label %poll
    poll:
      %done = call i1 @llvm.nvvm.mbarrier.{0}.wait.parity.scope.cta.space.cta(ptr addrspace(3) %mbarrier, i32 0)
      br i1 %done, label %ready, label %poll
    ready:)",
                                          kind)));
}

TEST_F(BarrierTest, MissingArrivalOrBytesDeadlock) {
  expectError(handOver(replace(init, "32;", "33;"), arrive, wait),
              "deadlock.*lacks 1 of 33 arrivals and 0 bytes");
  expectError(handOver(init,
                       "ptx mbarrier.arrive.expect_tx.shared.b64 _, [2048], 2;",
                       wait),
              "deadlock.*lacks 0 of 32 arrivals and 64 bytes");
}

TEST_F(BarrierTest, MBarrierMustOutliveItsWaiters) {
  std::string invalidate = R"(
    ptx bar.warp.sync -1;
    ptx @(i1 %first) mbarrier.inval.shared.b64 [2048];)";
  expectError(handOver(init, invalidate, wait), "still wait|no mbarrier.init");
}

TEST_F(BarrierTest, MBarrierIsNotDataUntilInvalidated) {
  std::string overwrite = "\nptx @(i1 %first) st.shared.b32 [2052], 0;";
  std::string first = "%first = icmp eq i32 %tid, 0";
  expectError(first + init + overwrite, "live barrier");
  EXPECT_EQ(run(first + init +
                "\nptx @(i1 %first) mbarrier.inval.shared.b64 [2048];" +
                overwrite),
            "");
}

} // namespace
