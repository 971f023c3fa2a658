//===- PrepareTest.cpp - Kernels from the optimiser's IR to results -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AirTest.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir::fa;
using llvm::formatv;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

namespace {

class PrepareTest : public AirTest {
protected:
  /// The kernel has `%p`, a pointer to device memory.
  void expectRefusal(const std::string &body, const std::string &message,
                     const std::string &definitions = "") {
    EXPECT_THAT(compile(formatv(R"({0}
      define void @test(i64 "fa.buffer" %address, i32 %n) {{
        %p = inttoptr i64 %address to ptr addrspace(1)
        {1}
        ret void
      })",
                                definitions, body)),
                HasSubstr(message));
  }

  std::string compileWithParameters(unsigned buffers, unsigned scalars) {
    std::string list;
    for (unsigned index = 0; index < buffers + scalars; ++index)
      list += std::string(index ? ", i64" : "i64") +
              (index < buffers ? " \"fa.buffer\"" : "");
    return compile("define void @test(" + list + ") { ret void }");
  }
};

TEST_F(PrepareTest, KeepsTheOrderOfParameters) {
  block = {1, 1, 1};
  ASSERT_EQ(compile(R"(
    define void @test(i32 %a, i64 "fa.buffer" %in, i64 %b, i32 %unused, float %c,
                      i64 "fa.buffer" %out) {
      %from = inttoptr i64 %in to ptr addrspace(1)
      %to = inttoptr i64 %out to ptr addrspace(1)
      %loaded = load i64, ptr addrspace(1) %from
      %a64 = sext i32 %a to i64
      %c64 = fptosi float %c to i64
      %v0 = insertelement <2 x i64> poison, i64 %loaded, i32 0
      %v1 = insertelement <2 x i64> %v0, i64 %a64, i32 1
      store <2 x i64> %v1, ptr addrspace(1) %to, align 8
      %at2 = getelementptr i64, ptr addrspace(1) %to, i32 2
      store i64 %b, ptr addrspace(1) %at2
      %at3 = getelementptr i8, ptr addrspace(1) %at2, i32 8
      store i64 %c64, ptr addrspace(1) %at3
      ret void
    })"),
            "");
  readWithLLVM14();
  std::vector<int64_t> in = {11}, out(4);
  pass(-2);
  pass(in);
  pass(int64_t(3) << 40);
  pass(99);
  pass(-4.5f);
  pass(out);
  ASSERT_EQ(run(), "");
  EXPECT_THAT(out, ElementsAre(11, -2, int64_t(3) << 40, -4));
}

TEST_F(PrepareTest, ReadsPositions) {
  grid = {2, 3, 4};
  block = {5, 6, 7};
  // The last thread of the grid is at these, and it alone writes them.
  const std::pair<std::string, int> last[] = {
      {"threadgroup_position_in_grid.x", 1},
      {"threadgroup_position_in_grid.y", 2},
      {"threadgroup_position_in_grid.z", 3},
      {"thread_index_in_threadgroup", 209},
      {"threadgroups_per_grid.y", 3},
      {"thread_position_in_threadgroup.y", 5},
      {"threads_per_threadgroup.z", 7},
      {"thread_index_in_simdgroup", 209 % 32},
      {"simdgroup_index_in_threadgroup", 209 / 32}};
  std::string declarations, reads, writes;
  for (auto [index, position] : llvm::enumerate(last)) {
    declarations += "declare i32 @fa." + position.first + "()\n";
    reads += formatv("%own{0} = call i32 @fa.{1}()\n", index, position.first);
    writes += formatv(R"(
      %at{0} = getelementptr i32, ptr addrspace(1) %to, i32 {0}
      store i32 %own{0}, ptr addrspace(1) %at{0})",
                      index);
  }
  const char *kernel = R"({0}
    define void @test(i64 "fa.buffer" %out) {{
      %to = inttoptr i64 %out to ptr addrspace(1)
      {1}
      %xy = add i32 %own0, %own1
      %xyz = add i32 %xy, %own2
      %sum = add i32 %xyz, %own3
      %last = icmp eq i32 %sum, 215
      br i1 %last, label %write, label %end
    write:
      {2}
      br label %end
    end:
      ret void
    })";
  ASSERT_EQ(compile(formatv(kernel, declarations, reads, writes)), "");
  readWithLLVM14();
  std::vector<int> out(std::size(last));
  pass(out);
  ASSERT_EQ(run(), "");
  for (auto [value, position] : llvm::zip(out, last))
    EXPECT_EQ(value, position.second) << position.first;
}

/// Sums 3 products of 8x8 floats. Each step stages A in one of two buffers of
/// threadgroup memory, and reads it back transposed.
constexpr const char *kProduct = R"(
  @shared = {0}, align 1024
  declare i32 @fa.thread_index_in_simdgroup() memory(none)
  declare void @air.wg.barrier(i32, i32) convergent
  declare <64 x float> @air.simdgroup_matrix_8x8_multiply_accumulate.v64f32.v64f32.v64f32.v64f32(<64 x float>, <64 x float>, <64 x float>) convergent

  define internal <64 x float> @widen(<2 x float> %pair) {{
    %x = extractelement <2 x float> %pair, i32 0
    %y = extractelement <2 x float> %pair, i32 1
    %one = insertelement <64 x float> poison, float %x, i32 0
    %two = insertelement <64 x float> %one, float %y, i32 1
    ret <64 x float> %two
  }
  define internal ptr addrspace(3) @stage(i32 %step, i32 %row, i32 %column) {{
    %buffer = and i32 %step, 1
    %tile = mul i32 %buffer, 256
    %line = mul i32 %row, 32
    %word = mul i32 %column, 4
    %a = add i32 ptrtoint (ptr addrspace(3) @shared to i32), %tile
    %b = add i32 %a, %line
    %c = add i32 %b, %word
    %pointer = inttoptr i32 %c to ptr addrspace(3)
    ret ptr addrspace(3) %pointer
  }
  define internal ptr addrspace(1) @place(i64 %base, i32 %step, i32 %index) {{
    %tile = mul nsw i32 %step, 64
    %element = add nsw i32 %tile, %index
    %wide = sext i32 %element to i64
    %bytes = mul i64 %wide, 4
    %address = add i64 %base, %bytes
    %pointer = inttoptr i64 %address to ptr addrspace(1)
    ret ptr addrspace(1) %pointer
  }

  define void @test(i64 "fa.buffer" %a, i64 "fa.buffer" %b, i32 %steps,
                    i64 "fa.buffer" %d) {{
  entry:
    %lane = call i32 @fa.thread_index_in_simdgroup()
    %half = lshr i32 %lane, 1
    %quarter = lshr i32 %lane, 2
    %twice = shl i32 %lane, 1
    %row.low = and i32 %half, 3
    %row.high = and i32 %quarter, 4
    %row = or i32 %row.low, %row.high
    %column.low = and i32 %twice, 2
    %column.high = and i32 %half, 4
    %column = or i32 %column.low, %column.high
    %column.next = add i32 %column, 1
    %line = mul i32 %row, 8
    %index = add i32 %line, %column
    br label %loop
  loop:
    %step = phi i32 [0, %entry], [%next, %loop]
    %sums = phi <2 x float> [zeroinitializer, %entry], [%pair, %loop]
    %a.at = call ptr addrspace(1) @place(i64 %a, i32 %step, i32 %index)
    %b.at = call ptr addrspace(1) @place(i64 %b, i32 %step, i32 %index)
    %a.pair = load <2 x float>, ptr addrspace(1) %a.at
    %b.pair = load <2 x float>, ptr addrspace(1) %b.at
    %to = call ptr addrspace(3) @stage(i32 %step, i32 %row, i32 %column)
    store <2 x float> %a.pair, ptr addrspace(3) %to
    call void @air.wg.barrier(i32 2, i32 1)
    %x.at = call ptr addrspace(3) @stage(i32 %step, i32 %column, i32 %row)
    %y.at = call ptr addrspace(3) @stage(i32 %step, i32 %column.next, i32 %row)
    %x = load float, ptr addrspace(3) %x.at
    %y = load float, ptr addrspace(3) %y.at
    %t0 = insertelement <2 x float> poison, float %x, i32 0
    %t1 = insertelement <2 x float> %t0, float %y, i32 1
    %A = call <64 x float> @widen(<2 x float> %t1)
    %B = call <64 x float> @widen(<2 x float> %b.pair)
    %C = call <64 x float> @widen(<2 x float> %sums)
    %D = call <64 x float> @air.simdgroup_matrix_8x8_multiply_accumulate.v64f32.v64f32.v64f32.v64f32(<64 x float> %A, <64 x float> %B, <64 x float> %C)
    %pair = shufflevector <64 x float> %D, <64 x float> poison, <2 x i32> <i32 0, i32 1>
    %next = add i32 %step, 1
    %more = icmp slt i32 %next, %steps
    br i1 %more, label %loop, label %end
  end:
    %d.at = call ptr addrspace(1) @place(i64 %d, i32 0, i32 %index)
    store <2 x float> %pair, ptr addrspace(1) %d.at
    ret void
  }
)";

TEST_F(PrepareTest, RunsAnOptimisedProduct) {
  constexpr int kSteps = 3;
  std::vector<float> a(size_t(kSteps) * 64), b(a.size()), d(64), expected(64);
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = float(i * 7 % 11) - 5;
    b[i] = float(i * 5 % 13) - 6;
  }
  for (size_t i = 0; i < 64; ++i)
    for (size_t k = 0; k < a.size() / 8; ++k)
      expected[i] += a[k * 8 + i / 8] * b[k * 8 + i % 8];
  pass(a);
  pass(b);
  pass(kSteps);
  pass(d);

  optimizes = true;
  for (bool dynamic : {false, true}) {
    SCOPED_TRACE(dynamic ? "dynamic" : "static");
    version = dynamic ? kAir28 : kAir26;
    ASSERT_EQ(compile(formatv(
                  kProduct,
                  dynamic ? "external addrspace(3) global [0 x i8]"
                          : "internal addrspace(3) global [512 x i8] undef")),
              "");
    std::string text = readWithLLVM14();
    EXPECT_THAT(text, HasSubstr(dynamic ? "<4 x i32> addrspace(3)* %4"
                                        : "global [512 x i8] undef, align 16"));
    EXPECT_THAT(text, Not(testing::ContainsRegex("inttoptr[^\n]*addrspace.3")));
    sharedBytes = dynamic ? 512 : 0;
    std::ranges::fill(d, 0);
    ASSERT_EQ(run(), "");
    EXPECT_EQ(d, expected);
  }
  sharedBytes = 256;
  EXPECT_THAT(run(), HasSubstr("out-of-bounds"));
}

TEST_F(PrepareTest, LeavesNoChainsOrPhisOfPointers) {
  ASSERT_EQ(compile(R"(
    @shared = internal addrspace(3) global [64 x i8] undef, align 1024
    define void @test(i64 "fa.buffer" %out, i32 %n) {
    entry:
      store i32 5, ptr addrspace(3) @shared, align 1024
      store i32 6, ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @shared, i64 4)
      store i32 7, ptr addrspace(3) inttoptr (i32 add (i32 ptrtoint (ptr addrspace(3) @shared to i32), i32 8) to ptr addrspace(3))
      %first = inttoptr i64 %out to ptr addrspace(1)
      %last = getelementptr i32, ptr addrspace(1) %first, i32 %n
      br label %loop
    loop:
      %to = phi ptr addrspace(1) [%first, %entry], [%to.next, %loop]
      %from = phi ptr addrspace(3) [@shared, %entry], [%from.wrapped, %loop]
      %value = load i32, ptr addrspace(3) %from
      store i32 %value, ptr addrspace(1) %to
      %from.next = getelementptr i8, ptr addrspace(3) %from, i32 4
      %wraps = icmp eq i32 %value, 7
      %from.wrapped = select i1 %wraps, ptr addrspace(3) @shared, ptr addrspace(3) %from.next
      %to.next = getelementptr i8, ptr addrspace(1) %to, i32 4
      %more = icmp ne ptr addrspace(1) %to.next, %last
      br i1 %more, label %loop, label %end
    end:
      ret void
    })"),
            "");
  std::string text = readWithLLVM14();
  EXPECT_THAT(text, Not(testing::ContainsRegex("(phi|select)[^\n]*addrspace")));
  EXPECT_THAT(text,
              Not(testing::ContainsRegex("getelementptr (inbounds )?i8")));
  EXPECT_THAT(text, Not(HasSubstr("align 1024")));
  std::vector<int> out(5);
  block[0] = 1;
  pass(out);
  pass(5);
  ASSERT_EQ(run(), "");
  EXPECT_THAT(out, ElementsAre(5, 6, 7, 5, 6));
}

TEST_F(PrepareTest, DropsHintsAndDeadEnds) {
  ASSERT_EQ(compile(R"(
    define void @test(i32 %n) {
      %positive = icmp sgt i32 %n, 0
      call void @llvm.assume(i1 %positive)
      br i1 %positive, label %end, label %never
    never:
      unreachable
    end:
      ret void
    })"),
            "");
  EXPECT_THAT(readWithLLVM14(),
              Not(testing::ContainsRegex("assume|unreachable")));
}

TEST_F(PrepareTest, LargeProductNeedsItsVersion) {
  const std::string ir = R"(
    declare i32 @fa.thread_index_in_simdgroup()
    declare <8 x float> @air.simdgroup_matrix_16x16x16_multiply_accumulate.f.f.v8f32.v8bf16.v8bf16.v8f32(<8 x bfloat>, i1, <8 x bfloat>, i1, <8 x float>)
    define void @test(i64 "fa.buffer" %out) {
      %d = call <8 x float> @air.simdgroup_matrix_16x16x16_multiply_accumulate.f.f.v8f32.v8bf16.v8bf16.v8f32(<8 x bfloat> splat (bfloat 2.0), i1 false, <8 x bfloat> splat (bfloat 3.0), i1 true, <8 x float> splat (float 1.0))
      %first = extractelement <8 x float> %d, i32 0
      %to = inttoptr i64 %out to ptr addrspace(1)
      %lane = call i32 @fa.thread_index_in_simdgroup()
      %at = getelementptr float, ptr addrspace(1) %to, i32 %lane
      store float %first, ptr addrspace(1) %at
      ret void
    })";
  std::vector<float> out(32);
  pass(out);
  target = "apple-m5";
  ASSERT_EQ(compile(ir), "");
  EXPECT_THAT(run(), HasSubstr("AIR 2.8"));
  version = kAir28;
  ASSERT_EQ(compile(ir), "");
  EXPECT_THAT(readWithLLVM14(),
              HasSubstr("{ convergent mustprogress nounwind willreturn }"));
  ASSERT_EQ(run(), "");
  EXPECT_THAT(out, testing::Each(16 * 2 * 3 + 1));
}

TEST_F(PrepareTest, BindsAtMost31Buffers) {
  EXPECT_EQ(compileWithParameters(31, 0), "");
  EXPECT_EQ(compileWithParameters(30, 512), "");
  EXPECT_THAT(compileWithParameters(31, 1),
              HasSubstr("needs 32 buffers, 31 of them for tensors"));
  EXPECT_THAT(compileWithParameters(32, 0), HasSubstr("Metal binds 31"));
  EXPECT_THAT(compileWithParameters(0, 513), HasSubstr("take 4104 bytes"));
}

TEST_F(PrepareTest, RefusesOtherSignatures) {
  EXPECT_THAT(compile("define void @test(i32, half) { ret void }"),
              HasSubstr("parameter 1 has type 'half'"));
  EXPECT_THAT(compile("define void @test(i32 \"fa.buffer\") { ret void }"),
              HasSubstr("must be an i64 address"));
  EXPECT_THAT(compile("define i32 @test() { ret i32 0 }"),
              HasSubstr("must return nothing"));
  EXPECT_THAT(compile(""), HasSubstr("defines 0"));
  expectRefusal("", "defines 2", "define void @other() { ret void }");
}

TEST_F(PrepareTest, RefusesOtherMemory) {
  const std::string store = "store i8 0, ptr addrspace(3) @v";
  expectRefusal(store, "needs 32769 bytes",
                "@v = addrspace(3) global [32769 x i8] undef");
  expectRefusal(store, "'v' is not supported",
                "@v = addrspace(3) global [4 x i8] zeroinitializer");
  expectRefusal("store i8 0, ptr @v", "'v' is not supported",
                "@v = global [4 x i8] undef");
  expectRefusal("%local = alloca i32\nstore i32 %n, ptr %local",
                "keep local values in registers");
  expectRefusal("%q = inttoptr i32 %n to ptr addrspace(3)\n"
                "store i32 %n, ptr addrspace(3) %q",
                "nor the threadgroup variable");
  expectRefusal("%q = load ptr addrspace(1), ptr addrspace(1) %p\n"
                "store i32 %n, ptr addrspace(1) %q",
                "comes from neither an integer");
}

TEST_F(PrepareTest, RefusesOtherCalls) {
  expectRefusal("call void @llvm.trap()", "'llvm.trap' has no form in AIR");
  expectRefusal("call void @other()", "calls 'other'", "declare void @other()");
  expectRefusal("call i64 @fa.threadgroups_per_grid.x()", "as 'i32 ()'",
                "declare i64 @fa.threadgroups_per_grid.x()");
  expectRefusal("call void asm sideeffect \"\", \"\"()", "cannot be written");
}

TEST_F(PrepareTest, RefusesOtherInstructionsAndTypes) {
  auto copy = [](const std::string &type) {
    return formatv("%v = load {0}, ptr addrspace(1) %p\n"
                   "store {0} %v, ptr addrspace(1) %p",
                   type)
        .str();
  };
  expectRefusal(copy("double"), "the type 'double' cannot be written as AIR");
  expectRefusal(copy("i128"), "the type 'i128'");
  expectRefusal(copy("<8 x i1>"), "the type '<8 x i1>'");
  expectRefusal(copy("{i32, i32}"), "the instruction '%v = load { i32, i32 }");
  expectRefusal("%v = atomicrmw add ptr addrspace(1) %p, i32 1 monotonic",
                "the instruction '%v = atomicrmw");
  expectRefusal("store atomic i32 0, ptr addrspace(1) %p monotonic, align 4",
                "the instruction 'store atomic");
  expectRefusal("store ptr addrspace(1) %p, ptr addrspace(1) %p",
                "'ptr addrspace(1)'");
  expectRefusal("fence seq_cst", "the instruction 'fence");
}

} // namespace
