//===- ExpressionTest.cpp - The language of formulas ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/Expression.h"

#include "Fixtures.h"

using namespace fa_mlir::runtime;
using test::failsWith;
using enum Error::Kind;

static Result<int64_t> evaluate(std::string_view formula) {
  Result<Expression> expression =
      Expression::parse(formula, {{"q.size1", 0}, {"zero", 1}});
  if (!expression)
    return expression.error();
  return expression->evaluate(std::array<int64_t, 2>{300, 0});
}

static void expectValues(
    std::initializer_list<std::pair<std::string_view, int64_t>> cases) {
  for (auto [formula, expected] : cases) {
    Result<int64_t> value = evaluate(formula);
    ASSERT_TRUE(value) << value.error().message;
    EXPECT_EQ(*value, expected) << formula;
  }
}

TEST(Expression, HasThePrecedenceOfC) {
  expectValues({{"1 + 2 * 3", 7},
                {"(1 + 2) * 3", 9},
                {"10 - 3 - 2", 5},
                {"100 / 10 / 5", 2},
                {"2 * 7 % 4", 2},
                {"1 + 1 < 3", 1},
                {"2 < 1 == 0", 1},
                {"1 || 0 && 0", 1},
                {"!0 + 1", 2},
                {"- -3 * -2", -6},
                {"5 && 7", 1},
                {"1!=2", 1},
                {"(2 <= 2) + (2 >= 3) + (3 > 2)", 2}});
}

TEST(Expression, HasNamesAndFunctions) {
  expectValues({{"min(q.size1, 7) + max(zero, -1)", 7},
                {"ceildiv(q.size1, 128)", 3},
                {"ceildiv(256, 128)", 2},
                {"ceildiv(0, 128)", 0},
                {"ceildiv(-7, 2)", -3},
                {"ceildiv(-7, -2)", 4},
                {"ceildiv(9223372036854775807, 2)", int64_t(1) << 62},
                {"-7 / 2", -3},
                {"-7 % 2", -1},
                {"q.size1 % 8", 4}});
}

TEST(Expression, ShortCircuits) {
  expectValues({{"zero != 0 && 1 / zero", 0}, {"zero == 0 || 1 / zero", 1}});
}

TEST(Expression, RejectsUndefinedArithmetic) {
  for (const char *formula : {"1 / zero", "1 % zero", "ceildiv(1, zero)"})
    EXPECT_THAT(evaluate(formula), failsWith(InvalidArgument, "by zero"));
  for (const char *formula :
       {"9223372036854775807 + 1", "-9223372036854775807 - 2",
        "4294967296 * 4294967296", "(-9223372036854775807 - 1) / -1"})
    EXPECT_THAT(evaluate(formula), failsWith(InvalidArgument, "overflows"));
}

TEST(Expression, RejectsBadSyntax) {
  for (auto [formula, message] :
       {std::pair("", "expected an operand at the end"),
        {"1 2", "expected an operator at '2'"},
        {"1 & 2", "expected an operator at '& 2'"},
        {"(1", "expected ')'"},
        {"min(1)", "expected ','"},
        {"q.size9", "'q.size9' is unknown"},
        {"1.5", "not a 64-bit integer"},
        {"9223372036854775808", "not a 64-bit integer"}})
    EXPECT_THAT(evaluate(formula), failsWith(BadBundle, message));
}

TEST(Expression, LimitsLengthAndNesting) {
  EXPECT_THAT(evaluate(std::string(100, '(')), failsWith(BadBundle, "nested"));
  std::string sum = "1";
  while (sum.size() + 2 <= Expression::kMaxLength)
    sum += "+1";
  expectValues({{sum, Expression::kMaxLength / 2}});
  EXPECT_THAT(evaluate(sum + "+1"), failsWith(BadBundle, "limit is 4096"));
}

TEST(ExpressionList, GivesWhatEachFormulaDoes) {
  const Scope scope = {{"x", 0}, {"y", 1}};
  std::vector<std::string> formulas = {"x",
                                       "7",
                                       "x % 8 + y % 8",
                                       "x && y",
                                       "x || y",
                                       "x * y > 7 && x % 8",
                                       "y != 0 && x / y",
                                       "y == 0 || x / y",
                                       "x / y",
                                       "ceildiv(x * y, 7)"};
  auto print = [](Result<int64_t> value) {
    return value ? std::to_string(*value) : value.error().message;
  };
  // The second list has too many steps to hold.
  for (int extra : {0, 3000}) {
    for (int i = 0; i < extra; ++i)
      formulas.push_back("x - " + std::to_string(i));
    ExpressionList list;
    for (const std::string &formula : formulas)
      ASSERT_TRUE(list.append(formula, scope));
    for (std::array<int64_t, 2> variables :
         {std::array<int64_t, 2>{21, 2}, {-21, 0}, {0, 3}, {INT64_MAX, 2}}) {
      ExpressionList::Values values(list, variables);
      for (size_t i = 0; i < formulas.size(); ++i)
        EXPECT_EQ(
            print(values[i]),
            print(Expression::parse(formulas[i], scope)->evaluate(variables)))
            << formulas[i];
    }
  }
}

TEST(Expression, IsRuledOutByTheValuesThatAreKnown) {
  auto mayHold = [](std::string_view formula) {
    return Expression::parse(formula, {{"eight", 0}, {"unknown", 1}})
        ->mayHold(std::array<int64_t, 1>{8});
  };
  for (const char *formula :
       {"eight == 4", "unknown > 1 && eight / 2 == 8", "!(unknown || eight)",
        "(eight < 8 && unknown) || eight > 8"})
    EXPECT_FALSE(mayHold(formula)) << formula;
  for (const char *formula :
       {"eight == 8", "unknown", "!unknown", "eight == 4 || unknown",
        "eight == 8 && unknown", "unknown >= eight", "1 / (eight - 8)"})
    EXPECT_TRUE(mayHold(formula)) << formula;
}
