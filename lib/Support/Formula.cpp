//===- Formula.cpp - What the host works out for each call ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/Formula.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace mlir::fa;

/// Operators group to the left. Only a comparison does not chain, and only `&&`
/// and `||` may be regrouped.
HostExpression::HostExpression(const HostExpression &lhs, StringRef op,
                               const HostExpression &rhs, Precedence precedence)
    : text(lhs.asOperand(precedence + (precedence == Comparison)) + " " +
           op.str() + " " + rhs.asOperand(precedence + (precedence > And))),
      precedence(precedence) {}

std::string HostExpression::asOperand(int least) const {
  return precedence < least ? "(" + text + ")" : text;
}

Guard Guard::operator&&(const Guard &rhs) const {
  if (isAlways() || rhs.isAlways())
    return isAlways() ? rhs : *this;
  return {*this, "&&", rhs, And};
}

Guard Guard::operator||(const Guard &rhs) const {
  if (isAlways() || rhs.isAlways())
    return {};
  return {*this, "||", rhs, Or};
}

Formula Formula::call(StringRef function, Ref lhs, Ref rhs) {
  return named(function + "(" + lhs.str() + ", " + rhs.str() + ")");
}

Guard Formula::compare(Ref lhs, StringRef op, Ref rhs) {
  return {lhs, op, rhs, Comparison};
}

std::string
mlir::fa::substituteNames(StringRef text,
                          function_ref<StringRef(StringRef)> lookUp) {
  auto isInName = [](char c) { return isAlnum(c) || c == '_' || c == '.'; };
  std::string result;
  while (!text.empty()) {
    StringRef between = text.take_until(isInName),
              name = text.drop_front(between.size()).take_while(isInName),
              bound = lookUp(name);
    result += between;
    result += bound.empty() ? name.str() : Formula::stored(bound).str();
    text = text.drop_front(between.size() + name.size());
  }
  return result;
}
