//===- Tcgen05MemoryTest.cpp - Allocation, loads and stores ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelTest.h"

#include <cmath>
#include <set>

using namespace fa_mlir::emulator;
using llvm::formatv;

static std::string alloc(unsigned columns, unsigned where = 1024) {
  return formatv("ptx tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 "
                 "[{0}], {1};\n",
                 where, columns);
}

static std::string dealloc(unsigned columns) {
  return formatv("ptx tcgen05.dealloc.cta_group::1.sync.aligned.b32 "
                 "(i32 %base), {0};\n",
                 columns);
}

static const std::string kGetBase =
    "%base = load i32, ptr addrspace(3) @shared\n";
static const std::string kWaitForLoads = "tcgen05.wait::ld.sync.aligned;";

/// One warp runs `body` with `columns` columns at `%base`.
static std::string withColumns(unsigned columns, const std::string &body) {
  return alloc(columns) + kGetBase + body + "\n" + dealloc(columns);
}

/// Loads `count` registers as `%loaded`.
static std::string load(const std::string &shape, unsigned count,
                        const std::string &address = "[(i32 %base)]") {
  return tie("%loaded", count, "",
             "tcgen05.ld.sync.aligned." + shape + ".b32 {D}, " + address + ";");
}

static std::string output(const std::string &value, unsigned count) {
  return formatv("%to = getelementptr <{0} x float>, ptr addrspace(1) %out, "
                 "i32 %tid\nstore <{0} x float> {1}, ptr addrspace(1) %to, "
                 "align 4\n",
                 count, value);
}

namespace {

class Tcgen05MemoryTest : public KernelTest {
protected:
  Tcgen05MemoryTest() { target = "sm_100a"; }

  /// Gives each cell of the first `count` columns the value 1000 lane + column.
  std::string fill(unsigned count) {
    for (unsigned index = 0; index < 32 * count; ++index) {
      unsigned value = index / count * 1000 + index % count;
      in[index] = value;
    }
    return formatv("%from = getelementptr <{0} x float>, ptr addrspace(1) %in, "
                   "i32 %tid\n%row = load <{0} x float>, ptr addrspace(1) "
                   "%from, align 4\n",
                   count)
               .str() +
           tie("%stored", count, "%row",
               "tcgen05.st.sync.aligned.32x32b.x" + std::to_string(count) +
                   ".b32 [(i32 %base)], {D};") +
           "call void @llvm.nvvm.tcgen05.wait.st()\n";
  }

  std::span<float> in = addBuffer<float>("in", 32ul * 128);
  std::span<float> out = addBuffer<float>("out", 32ul * 128);
};

TEST_F(Tcgen05MemoryTest, TheTargetsDiffer) {
  expectError("ptx wgmma.fence.sync.aligned;", "wgmma.fence.* needs sm_90a");
  expectError("ptx tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;",
              "unknown instruction");
  expectError("ptx tcgen05.wait::st;", "unknown instruction");
}

TEST_F(Tcgen05MemoryTest, TheFirstColumnIsSeeded) {
  options.allowsGlobalRaces = true;
  std::set<float> bases;
  expectSuccess(withColumns(128, R"(
    %column = uitofp i32 %base to float
    store float %column, ptr addrspace(1) %out)"),
                [&] {
                  EXPECT_TRUE(out[0] < 512 && std::fmod(out[0], 128) == 0);
                  bases.insert(out[0]);
                });
  EXPECT_GT(bases.size(), 1u);
}

TEST_F(Tcgen05MemoryTest, ColumnsAreNaNsAtEachAllocation) {
  expectSuccess(
      withColumns(512, fill(2)) + alloc(512) + load("32x32b.x2", 2) +
          tie("%ready", 2, "%loaded", kWaitForLoads) + output("%ready", 2) +
          dealloc(512),
      [&] { EXPECT_TRUE(std::isnan(out[0]) && std::isnan(out[63])); });
}

TEST_F(Tcgen05MemoryTest, AllocationHasRules) {
  for (unsigned columns : {0, 16, 96, 1024})
    expectError(alloc(columns), "a power of two from 32 to 512");
  expectError(alloc(32) + alloc(64, 1028), "more than the 32 of");
  expectError(alloc(512) + alloc(32, 1028), "deadlock.*lacks 32 free columns");
  expectError(
      "ptx tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;\n" +
          alloc(32),
      "has relinquished its permit");
  expectError(alloc(32, 1026), "misaligned");
  expectError(alloc(64), "its 64 columns are still allocated");
  expectError(alloc(64) + kGetBase + dealloc(32),
              "no allocation has 32 columns");
  block[0] = 16;
  expectError(alloc(32), "needs a whole warp");
}

TEST_F(Tcgen05MemoryTest, OtherWarpsNeedABarrierAfterTheAllocation) {
  block[0] = 64;
  std::string start = "%leads = icmp eq i32 %warp, 0\n" +
                      replace(alloc(512), "ptx", "ptx @(i1 %leads)");
  expectError(start + kGetBase, "shared memory at 0x400.*a race");
  expectError(start + R"(
    %home = shl i32 %warp, 21
    ptx tcgen05.st.sync.aligned.32x32b.x1.b32 [(i32 %home)], {0};)",
              "no barrier orders this after tcgen05.alloc|no allocation holds");
}

TEST_F(Tcgen05MemoryTest, AWarpKeepsToItsLanesAndToAllocatedColumns) {
  auto at = [](const std::string &shape, const std::string &address) {
    return withColumns(32, load(shape, 2, address));
  };
  expectError(at("32x32b.x2", "[(i32 %base) + 31]"), "no allocation holds");
  expectError(at("16x32bx2.x2", "[(i32 %base)], 31"), "no allocation holds");
  expectError(at("32x32b.x2", "[(i32 %base) + 0x200000]"),
              "from lane 32.*this warp's lanes, 0 to 31");
  expectError(at("32x32b.x2", "[(i32 %base) + 0x100000]"), "from lane 16");
  expectError(at("16x64b.x2", "[(i32 %base) + 0x80000]"), "from lane 8");
  expectError(at("32x32b.x2", "[(i32 %lane)]"), "first thread of the warp has");
  expectError(at("32x32b.x4", "[(i32 %base)]"), "unknown instruction");
  expectError(withColumns(32, "") + load("32x32b.x2", 2),
              "no allocation holds");
}

TEST_F(Tcgen05MemoryTest, MovesUpTo128Registers) {
  expectSuccess(
      withColumns(128, fill(128) + load("32x32b.x128", 128) +
                           tie("%ready", 128, "%loaded", kWaitForLoads) +
                           output("%ready", 128)),
      [&] { EXPECT_TRUE(std::ranges::equal(in, out)); });
}

TEST_F(Tcgen05MemoryTest, EachShapeHasItsFragment) {
  struct Case {
    std::string shape, suffix;
    std::vector<float> thread5, thread30;
  };
  for (const Case &each : std::vector<Case>{
           {"16x64b.x4", "", {25000, 25002, 25004, 25006}, {23001, 23003}},
           {"16x128b.x2", "", {17001, 25001, 17005, 25005}, {23002, 31002}},
           {"16x256b.x1", "", {17002, 17003, 25002, 25003}, {23004, 23005}},
           {"16x32bx2.x4", ", 8", {21000, 21001, 21002}, {30008, 30009}}}) {
    SCOPED_TRACE(each.shape);
    expectSuccess(
        withColumns(32, fill(16) +
                            load(each.shape, 4,
                                 "[(i32 %base) + 0x100000]" + each.suffix) +
                            tie("%ready", 4, "%loaded", kWaitForLoads) +
                            output("%ready", 4)),
        [&] {
          EXPECT_EQ(std::vector(&out[20], &out[20 + each.thread5.size()]),
                    each.thread5);
          EXPECT_EQ(std::vector(&out[120], &out[122]), each.thread30);
        });
  }
}

TEST_F(Tcgen05MemoryTest, LoadedRegistersAreTokensUntilATiedWait) {
  std::string start = fill(2) + load("32x32b.x2", 2);
  std::string wait = tie("%ready", 2, "%loaded", kWaitForLoads);
  expectError(withColumns(32, start + output("%loaded", 2)), "before its wait");
  expectError(withColumns(32, start + wait + output("%loaded", 2)),
              "before its wait");

  // A later wait may take them, and a kernel may do without tied waits.
  auto check = [&] { EXPECT_EQ(out[7], 3001); };
  expectSuccess(withColumns(32, start +
                                    tie("%other", 2, "%row", kWaitForLoads) +
                                    wait + output("%ready", 2)),
                check);
  expectSuccess(withColumns(32, start +
                                    "call void @llvm.nvvm.tcgen05.wait.ld()\n" +
                                    output("%loaded", 2)),
                check);
}

TEST_F(Tcgen05MemoryTest, AWarpWaitsBetweenItsOwnAccesses) {
  auto move = [](bool stores, unsigned column) {
    return formatv(stores ? "ptx tcgen05.st.sync.aligned.32x32b.x2.b32 "
                            "[(i32 %base) + {0}], {{0, 0};\n"
                          : "ptx tcgen05.ld.sync.aligned.32x32b.x2.b32 "
                            "{{_, _}, [(i32 %base) + {0}];\n",
                   column)
        .str();
  };
  std::string waits =
      "ptx tcgen05.wait::st.sync.aligned; " + kWaitForLoads + "\n";
  for (auto [first, second] :
       {std::pair{true, true}, {true, false}, {false, true}}) {
    std::string pattern = first ? "no tcgen05.wait::st" : "no tcgen05.wait::ld";
    std::string start = move(first, 0);
    EXPECT_EQ(run(withColumns(32, start + waits + move(second, 1) + waits)),
              "");
    EXPECT_EQ(run(withColumns(32, start + move(second, 2) + waits)), "");
    expectError(withColumns(32, start + move(second, 1) + waits), pattern);
    expectError(withColumns(32, start), "frees tensor memory.*" + pattern);
  }
}

} // namespace
