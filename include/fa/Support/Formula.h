//===- Formula.h - What the host works out for each call ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// These build the text that a bundle's runtime evaluates:
//
//   Formula tiles = ceilDiv(Formula::size("q", 1), 128);
//   Guard isSmall = 2 * (tiles + 1) <= Formula::processors();
//
// gives `2 * (ceildiv(q.size1, 128) + 1) <= device.processors`.

#ifndef FA_SUPPORT_FORMULA_H
#define FA_SUPPORT_FORMULA_H

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/Twine.h"

#include <concepts>
#include <string>

namespace mlir::fa {

/// The text of an expression, and how tightly its outermost operator binds.
class HostExpression {
public:
  const std::string &str() const { return text; }

protected:
  enum Precedence : uint8_t { Or, And, Comparison, Sum, Product, Atom };

  HostExpression(std::string text, Precedence precedence)
      : text(std::move(text)), precedence(precedence) {}
  HostExpression(const HostExpression &lhs, llvm::StringRef op,
                 const HostExpression &rhs, Precedence precedence);

  /// Returns the text, in parentheses if it binds less tightly than `least`.
  std::string asOperand(int least) const;

private:
  std::string text;
  Precedence precedence;
};

/// Whether a call is of some kind. By default every call is.
class Guard : public HostExpression {
public:
  Guard() : HostExpression("1", Atom) {}
  static Guard named(const llvm::Twine &name) { return {name.str(), Atom}; }

  /// Takes back the text of a guard that an attribute holds.
  static Guard stored(llvm::StringRef text) {
    return text == Guard().str() ? Guard() : named("(" + text + ")");
  }

  bool isAlways() const { return str() == "1"; }

  Guard operator&&(const Guard &rhs) const;
  Guard operator||(const Guard &rhs) const;
  Guard operator!() const { return {"!" + asOperand(Atom), Atom}; }
  Guard &operator&=(const Guard &rhs) { return *this = *this && rhs; }

private:
  friend class Formula;

  Guard(std::string text, Precedence precedence)
      : HostExpression(std::move(text), precedence) {}
  Guard(const HostExpression &lhs, llvm::StringRef op,
        const HostExpression &rhs, Precedence precedence)
      : HostExpression(lhs, op, rhs, precedence) {}
};

/// A 64-bit integer that follows from a call's sizes and from the device.
class Formula : public HostExpression {
public:
  Formula(std::integral auto number)
      : HostExpression(std::to_string(number), Atom) {}
  /// Counts 1 where `condition` holds, and else 0.
  explicit Formula(const Guard &condition) : HostExpression(condition) {}

  static Formula named(const llvm::Twine &name) { return {name.str(), Atom}; }
  /// Takes back the text of a formula that an attribute holds.
  static Formula stored(llvm::StringRef text) {
    return named("(" + text + ")");
  }

  static Formula address(llvm::StringRef tensor) {
    return named(tensor + ".address");
  }
  static Formula size(llvm::StringRef tensor, uint64_t dim) {
    return named(tensor + ".size" + llvm::Twine(dim));
  }
  static Formula stride(llvm::StringRef tensor, uint64_t dim) {
    return named(tensor + ".stride" + llvm::Twine(dim));
  }
  static Formula processors() { return named("device.processors"); }
  static Formula maxBlocks() { return named("device.max_blocks"); }
  static Formula clusterSize() { return named("device.cluster_size"); }

  /// Returns whether this is the literal 0.
  bool isZero() const { return str() == "0"; }
  /// Returns what stands for the value in the message of a requirement.
  std::string inMessage() const { return "{" + str() + "}"; }

  // clang-format off
  using Ref = const Formula &;
  friend Formula operator+(Ref a, Ref b) { return {a, "+", b, Sum}; }
  friend Formula operator-(Ref a, Ref b) { return {a, "-", b, Sum}; }
  friend Formula operator*(Ref a, Ref b) { return {a, "*", b, Product}; }
  friend Formula operator/(Ref a, Ref b) { return {a, "/", b, Product}; }
  friend Formula operator%(Ref a, Ref b) { return {a, "%", b, Product}; }
  friend Formula min(Ref a, Ref b) { return call("min", a, b); }
  friend Formula max(Ref a, Ref b) { return call("max", a, b); }
  friend Formula ceilDiv(Ref a, Ref b) { return call("ceildiv", a, b); }

  friend Guard operator==(Ref a, Ref b) { return compare(a, "==", b); }
  friend Guard operator<(Ref a, Ref b) { return compare(a, "<", b); }
  friend Guard operator<=(Ref a, Ref b) { return compare(a, "<=", b); }
  friend Guard operator>(Ref a, Ref b) { return compare(a, ">", b); }
  friend Guard operator>=(Ref a, Ref b) { return compare(a, ">=", b); }
  // clang-format on

private:
  Formula(std::string text, Precedence precedence)
      : HostExpression(std::move(text), precedence) {}
  Formula(Ref lhs, llvm::StringRef op, Ref rhs, Precedence precedence)
      : HostExpression(lhs, op, rhs, precedence) {}

  static Formula call(llvm::StringRef function, Ref lhs, Ref rhs);
  static Guard compare(Ref lhs, llvm::StringRef op, Ref rhs);
};

/// Returns the text of an expression, with `lookUp` of each name in its place
/// unless that is empty.
std::string
substituteNames(llvm::StringRef text,
                llvm::function_ref<llvm::StringRef(llvm::StringRef)> lookUp);

} // namespace mlir::fa

#endif // FA_SUPPORT_FORMULA_H
