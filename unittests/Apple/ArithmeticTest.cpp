//===- ArithmeticTest.cpp - Rewritten arithmetic keeps its values ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each operation is written as AIR and run in the emulator on all pairs of
// awkward values. LLVM's constant folder gives the expected results.

#include "AirTest.h"

#include "llvm/Analysis/InstructionSimplify.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mlir::fa;

namespace {

/// Lines that compute `%r` from `%x`, `%y` and `%z`, all of the type `T`.
using Snippet = std::string;

Snippet callWith(const std::string &name, const std::string &arguments) {
  return "%r = call T @llvm." + name + "(" + arguments + ")";
}

std::string substitute(std::string text, StringRef from, StringRef to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos;
       at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

bool agree(const APInt &got, const Constant &expected, double tolerance) {
  const auto *real = dyn_cast<ConstantFP>(&expected);
  if (!real)
    return expected.getUniqueInteger() == got;
  const APFloat &wanted = real->getValueAPF();
  APFloat value(wanted.getSemantics(), got);
  if (tolerance && wanted.isFiniteNonZero())
    return std::abs(value.convertToDouble() / wanted.convertToDouble() - 1) <=
           tolerance;
  return wanted.isNaN() ? value.isNaN() : value.bitwiseIsEqual(wanted);
}

class ArithmeticTest : public AirTest {
protected:
  void check(const std::string &type, ArrayRef<uint64_t> inputs,
             ArrayRef<Snippet> snippets, double tolerance = 0);

private:
  Constant *fold(Function &function, ArrayRef<uint64_t> operands);
};

Constant *ArithmeticTest::fold(Function &function,
                               ArrayRef<uint64_t> operands) {
  DenseMap<Value *, Value *> known;
  for (auto [argument, bits] : zip(function.args(), operands)) {
    Type *type = argument.getType();
    APInt value = APInt(64, bits).trunc(type->getScalarSizeInBits());
    known[&argument] =
        ConstantExpr::getBitCast(ConstantInt::get(context, value), type);
  }
  for (Instruction &instruction : instructions(function)) {
    SmallVector<Value *> folded;
    for (Value *operand : instruction.operands())
      folded.push_back(known.lookup_or(operand, operand));
    if (instruction.isTerminator())
      return cast<Constant>(folded.front());
    Value *result = simplifyInstructionWithOperands(&instruction, folded,
                                                    function.getDataLayout());
    if (!isa_and_present<Constant>(result))
      break;
    known[&instruction] = result;
  }
  return nullptr;
}

void ArithmeticTest::check(const std::string &type, ArrayRef<uint64_t> inputs,
                           ArrayRef<Snippet> snippets, double tolerance) {
  SCOPED_TRACE(type);
  std::vector<uint64_t> in;
  for (auto [i, x] : enumerate(inputs))
    for (auto [j, y] : enumerate(inputs))
      append_values(in, x, y, inputs[(3 * i + j) % inputs.size()]);
  block[0] = in.size() / 3;
  std::vector<uint64_t> out(block[0] * snippets.size());

  std::string functions, kernel = formatv(R"(
    declare i32 @fa.thread_index_in_threadgroup()
    define void @test(i64 "fa.buffer" %in, i64 "fa.buffer" %out) {{
      %tid = call i32 @fa.thread_index_in_threadgroup()
      %from = inttoptr i64 %in to ptr addrspace(1)
      %to = inttoptr i64 %out to ptr addrspace(1)
      %mine = getelementptr [{0} x i64], ptr addrspace(1) %to, i32 %tid
  )",
                                          snippets.size());
  for (auto [index, name] : enumerate(StringRef("xyz")))
    kernel += formatv(R"(
      %{0}.at = getelementptr [3 x i64], ptr addrspace(1) %from, i32 %tid, i32 {1}
      %{0} = load T, ptr addrspace(1) %{0}.at
    )",
                      name, index);
  for (auto [index, snippet] : enumerate(snippets)) {
    functions +=
        formatv("define T @f{0}(T %x, T %y, T %z) {{\n{1}\nret T %r }\n", index,
                snippet);
    kernel += substitute(snippet, "%r", formatv("%s{0}.r", index).str());
    kernel += formatv(R"(
      %at{0} = getelementptr i64, ptr addrspace(1) %mine, i32 {0}
      store T %s{0}.r, ptr addrspace(1) %at{0}
    )",
                      index);
  }
  ASSERT_EQ(compile(substitute(kernel + "ret void }", "T", type)), "");
  EXPECT_THAT(readWithLLVM14(), testing::Not(testing::HasSubstr("@llvm.")));
  values.clear();
  pass(in);
  pass(out);
  ASSERT_EQ(run(), "");

  std::unique_ptr<Module> reference = parse(substitute(functions, "T", type));
  for (auto [index, snippet] : enumerate(snippets)) {
    Function &function = *reference->getFunction("f" + std::to_string(index));
    unsigned compared = 0;
    for (size_t thread = 0; thread < block[0]; ++thread) {
      ArrayRef operands = ArrayRef(in).slice(3 * thread, 3);
      Constant *expected = fold(function, operands);
      // The folder declines what overflows or leaves a function's domain.
      if (!expected || isa<UndefValue>(expected))
        continue;
      ++compared;
      APInt got = APInt(64, out[thread * snippets.size() + index])
                      .trunc(expected->getType()->getScalarSizeInBits());
      ASSERT_TRUE(agree(got, *expected, tolerance))
          << snippet << "\ngives " << got.getZExtValue() << " for "
          << testing::PrintToString(operands.vec());
    }
    EXPECT_GE(compared, block[0] / 4) << snippet;
  }
}

std::vector<uint64_t> getIntegers(unsigned bits) {
  uint64_t sign = uint64_t(1) << (bits - 1);
  std::vector<uint64_t> all = {0, 1, 2, 7, bits, sign - 2, sign - 1, sign};
  append_values(all, sign + 1, -5, -1, 0x123456789abcdef5);
  for (uint64_t &value : all)
    value &= maskTrailingOnes<uint64_t>(bits);
  return all;
}

std::vector<uint64_t> getFloats(const fltSemantics &format) {
  std::vector<uint64_t> all;
  for (const char *text : {"0", "-0", "1", "-1", "0.5", "2.5", "-3.5", "7",
                           "0.3", "100", "inf", "-inf", "nan"})
    all.push_back(APFloat(format, text).bitcastToAPInt().getZExtValue());
  return all;
}

const std::pair<std::string, const fltSemantics *> kFloatTypes[] = {
    {"float", &APFloat::IEEEsingle()},
    {"half", &APFloat::IEEEhalf()},
    {"bfloat", &APFloat::BFloat()}};

TEST_F(ArithmeticTest, Integers) {
  for (unsigned bits : {5, 16, 32, 64}) {
    std::vector<Snippet> snippets;
    for (const char *name :
         {"smin", "smax", "umin", "umax", "uadd.sat", "usub.sat", "sadd.sat",
          "ssub.sat", "scmp", "ucmp"})
      snippets.push_back(callWith(name, "T %x, T %y"));
    for (const char *name : {"abs", "ctlz", "cttz"})
      snippets.push_back(callWith(name, "T %x, i1 false"));
    for (const char *name : {"fshl", "fshr"})
      snippets.push_back(callWith(name, "T %x, T %y, T %z"));
    for (const char *name :
         {"ctpop", "bitreverse", bits % 16 ? "ctpop" : "bswap"})
      snippets.push_back(callWith(name, "T %x"));
    for (const char *name : {"uadd", "sadd", "usub", "ssub", "umul", "smul"})
      if (bits <= 32)
        snippets.push_back(formatv(R"(
          %r0 = call {{T, i1} @llvm.{0}.with.overflow(T %x, T %y)
          %r1 = extractvalue {{T, i1} %r0, 0
          %r2 = extractvalue {{T, i1} %r0, 1
          %r = select i1 %r2, T 11, T %r1)",
                                   name));
    for (auto [to, from] :
         {std::pair("sitofp", "fptosi"), {"uitofp", "fptoui"}})
      snippets.push_back(formatv(R"(
        %r0 = {0} T %x to float
        %r1 = fmul float %r0, 0.75
        %r = {1} float %r1 to T)",
                                 to, from));
    check("i" + std::to_string(bits), getIntegers(bits), snippets);
  }
}

TEST_F(ArithmeticTest, ExactFloats) {
  std::vector<Snippet> snippets = {
      "%r = fneg T %x", callWith("fma", "T %x, T %y, T %z"),
      callWith("ldexp", "T %x, i32 3"),
      "%r0 = fptosi T %x to i8\n%r = sitofp i8 %r0 to T",
      "%r0 = fcmp olt T %x, %y\n%r = sitofp i1 %r0 to T"};
  snippets.push_back(callWith("fabs", "T %x"));
  for (const char *name :
       {"maximum", "minimum", "maximumnum", "minimumnum", "copysign"})
    snippets.push_back(callWith(name, "T %x, T %y"));
  // Adding 0 hides which zero these return.
  for (const char *name : {"maxnum", "minnum"})
    snippets.push_back(formatv(
        "%r0 = call T @llvm.{0}(T %x, T %y)\n%r = fadd T %r0, 0.0", name));
  for (const auto &[type, format] : kFloatTypes)
    check(type, getFloats(*format), snippets);
}

TEST_F(ArithmeticTest, Rounding) {
  std::vector<Snippet> snippets;
  for (const char *name :
       {"floor", "ceil", "trunc", "round", "rint", "nearbyint", "roundeven"})
    snippets.push_back(callWith(name, "T %x"));
  // The folder does not round bfloat.
  for (const auto &[type, format] : ArrayRef(kFloatTypes).drop_back())
    check(type, getFloats(*format), snippets);
}

TEST_F(ArithmeticTest, FloatClasses) {
  std::vector<Snippet> snippets;
  for (unsigned classes : {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 3, 504, 612})
    snippets.push_back(formatv("%r0 = call i1 @llvm.is.fpclass(T %x, i32 {0})\n"
                               "%r = select i1 %r0, T 1.0, T 0.0",
                               classes));
  for (const auto &[type, format] : kFloatTypes) {
    std::vector<uint64_t> inputs;
    for (bool negative : {false, true})
      for (const APFloat &value :
           {APFloat::getZero(*format, negative),
            APFloat::getSmallest(*format, negative),
            APFloat::getSmallestNormalized(*format, negative),
            APFloat::getLargest(*format, negative),
            APFloat::getInf(*format, negative),
            APFloat::getSNaN(*format, negative),
            APFloat::getQNaN(*format, negative)})
        inputs.push_back(value.bitcastToAPInt().getZExtValue());
    check(type, inputs, snippets);
  }
}

TEST_F(ArithmeticTest, ApproximateFloats) {
  std::vector<Snippet> snippets = {callWith("pow", "T %x, T %y"),
                                   callWith("fmuladd", "T %x, T %y, T %z")};
  for (const char *name :
       {"sqrt", "exp", "exp2", "log", "log2", "sin", "cos"}) {
    snippets.push_back(callWith(name, "T %x"));
    snippets.push_back(substitute(snippets.back(), "call", "call afn"));
  }
  check("float", getFloats(APFloat::IEEEsingle()), snippets, 1e-6);
  EXPECT_THAT(prepared, testing::HasSubstr("afn float @air.fast_exp2.f32"));
  EXPECT_THAT(prepared, testing::HasSubstr("call float @air.exp2.f32"));
}

/// The folder does not know this one.
TEST_F(ArithmeticTest, Tanh) {
  block = {1, 1, 1};
  ASSERT_EQ(compile(R"(
    define void @test(i64 "fa.buffer" %out, float %x) {
      %to = inttoptr i64 %out to ptr addrspace(1)
      %y = call afn float @llvm.tanh(float %x)
      store float %y, ptr addrspace(1) %to
      ret void
    })"),
            "");
  std::vector<float> out(1);
  pass(out);
  pass(numbers::ln2f);
  ASSERT_EQ(run(), "");
  EXPECT_FLOAT_EQ(out[0], 0.6f);
}

TEST_F(ArithmeticTest, Vectors) {
  const Snippet split = "%r0 = bitcast T %x to <4 x i8>\n"
                        "%r1 = bitcast T %y to <4 x i8>\n";
  const Snippet join = "\n%r = bitcast <4 x i8> %r9 to T";
  check("i32", getIntegers(32),
        {split + "%r9 = call <4 x i8> @llvm.smax(<4 x i8> %r0, <4 x i8> %r1)" +
             join,
         split + R"(
           %r2 = sitofp <4 x i8> %r0 to <4 x half>
           %r3 = fpext <4 x half> %r2 to <4 x float>
           %r4 = fcmp ogt <4 x float> %r3, splat (float 1.0)
           %r9 = select <4 x i1> %r4, <4 x i8> %r0, <4 x i8> %r1)" +
             join,
         split + R"(
           %r2 = icmp ult <4 x i8> %r0, %r1
           %r3 = bitcast <4 x i1> %r2 to i4
           %r = zext i4 %r3 to T)"});
  EXPECT_THAT(prepared, testing::Not(testing::HasSubstr("x float>")));
}

} // namespace
