//===- Int.h - Integer arithmetic that builds IR --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SUPPORT_INT_H
#define FA_SUPPORT_INT_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"

namespace mlir::fa {

using IRBuilder = ImplicitLocOpBuilder;

/// An integer or boolean SSA value whose operators insert `arith` ops at the
/// builder's current position. Comparisons are signed. `/` and `%` are for
/// numbers that are not negative.
class Int {
public:
  Int(IRBuilder &b, Value value) : b(&b), value(value) {}

  static Int constant(IRBuilder &b, int64_t number, unsigned bits = 32) {
    return {b, arith::ConstantIntOp::create(b, number, bits)};
  }

  operator Value() const { return value; }

  /// Returns a constant of this value's type.
  Int like(int64_t number) const {
    return {*b, arith::ConstantIntOp::create(*b, value.getType(), number)};
  }
  Int like(Value other) const { return {*b, other}; }

  /// Returns this value, which is not negative, as an `i64`.
  Int widen() const {
    return {*b, arith::ExtUIOp::create(*b, b->getI64Type(), value)};
  }

  /// Returns this signed value with more bits, or fewer.
  Int resize(unsigned bits) const {
    Type type = b->getIntegerType(bits);
    if (bits == getBits())
      return *this;
    if (bits < getBits())
      return {*b, arith::TruncIOp::create(*b, type, value)};
    return {*b, arith::ExtSIOp::create(*b, type, value)};
  }
  unsigned getBits() const { return value.getType().getIntOrFloatBitWidth(); }

  /// Returns `ifTrue` where this condition holds, else `ifFalse`.
  Int select(Value ifTrue, Value ifFalse) const {
    return {*b, arith::SelectOp::create(*b, value, ifTrue, ifFalse)};
  }

  // clang-format off
  Int operator+(auto rhs) const { return apply<arith::AddIOp>(rhs); }
  Int operator-(auto rhs) const { return apply<arith::SubIOp>(rhs); }
  Int operator*(auto rhs) const { return apply<arith::MulIOp>(rhs); }
  Int operator/(auto rhs) const { return apply<arith::DivUIOp>(rhs); }
  Int operator%(auto rhs) const { return apply<arith::RemUIOp>(rhs); }
  Int operator&(auto rhs) const { return apply<arith::AndIOp>(rhs); }
  Int operator|(auto rhs) const { return apply<arith::OrIOp>(rhs); }
  Int operator^(auto rhs) const { return apply<arith::XOrIOp>(rhs); }
  Int operator~() const { return *this ^ -1; }
  Int min(auto rhs) const { return apply<arith::MinSIOp>(rhs); }
  Int max(auto rhs) const { return apply<arith::MaxSIOp>(rhs); }
  Int floorDiv(auto rhs) const { return apply<arith::FloorDivSIOp>(rhs); }

  using Predicate = arith::CmpIPredicate;
  Int operator==(auto rhs) const { return compare(Predicate::eq, rhs); }
  Int operator<(auto rhs) const { return compare(Predicate::slt, rhs); }
  Int operator<=(auto rhs) const { return compare(Predicate::sle, rhs); }
  Int operator>(auto rhs) const { return compare(Predicate::sgt, rhs); }
  Int operator>=(auto rhs) const { return compare(Predicate::sge, rhs); }
  // clang-format on

private:
  template <typename Op>
  Int apply(auto rhs) const {
    return {*b, Op::create(*b, value, Value(like(rhs)))};
  }
  Int compare(Predicate predicate, auto rhs) const {
    return {*b, arith::CmpIOp::create(*b, predicate, value, like(rhs))};
  }

  IRBuilder *b;
  Value value;
};

/// Builds `if (condition) body()`.
inline void buildIf(IRBuilder &b, Value condition, function_ref<void()> body) {
  auto op = scf::IfOp::create(b, condition);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(op.thenYield());
  body();
}

/// Builds `condition ? body() : otherwise`.
inline scf::IfOp buildIf(IRBuilder &b, Value condition, ValueRange otherwise,
                         function_ref<SmallVector<Value>()> body) {
  auto op = scf::IfOp::create(b, otherwise.getTypes(), condition,
                              /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(op.thenBlock());
  scf::YieldOp::create(b, body());
  b.setInsertionPointToEnd(op.elseBlock());
  scf::YieldOp::create(b, otherwise);
  return op;
}

/// Builds `condition ? ifTrue() : ifFalse()`.
inline scf::IfOp buildIf(IRBuilder &b, Value condition,
                         function_ref<SmallVector<Value>()> ifTrue,
                         function_ref<SmallVector<Value>()> ifFalse) {
  auto yield = [&](function_ref<SmallVector<Value>()> body) {
    return [&b, body](OpBuilder &inner, Location) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointToEnd(inner.getInsertionBlock());
      scf::YieldOp::create(b, body());
    };
  };
  return scf::IfOp::create(b, condition, yield(ifTrue), yield(ifFalse));
}

/// Builds a loop over [`begin`, `end`) whose body updates `state`.
inline scf::ForOp
buildFor(IRBuilder &b, Int begin, Value end, ValueRange state,
         function_ref<SmallVector<Value>(Int, ValueRange)> body) {
  return scf::ForOp::create(
      b, begin, end, begin.like(1), state,
      [&](OpBuilder &inner, Location, Value index, ValueRange current) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToEnd(inner.getInsertionBlock());
        scf::YieldOp::create(b, body({b, index}, current));
      });
}

/// Builds a constant of a float type, or of a tensor or vector of floats.
inline Value buildFloat(IRBuilder &b, Type type, double number) {
  auto shaped = dyn_cast<ShapedType>(type);
  TypedAttr attr =
      b.getFloatAttr(shaped ? shaped.getElementType() : type, number);
  return arith::ConstantOp::create(
      b, shaped ? TypedAttr(DenseElementsAttr::get(shaped, attr)) : attr);
}

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

inline arith::CmpFOp compare(IRBuilder &b, arith::CmpFPredicate predicate,
                             Value lhs, double rhs) {
  return arith::CmpFOp::create(b, predicate, lhs,
                               buildFloat(b, lhs.getType(), rhs));
}

/// Builds `test == special ? 0 : value`.
inline Value zeroWhere(IRBuilder &b, Value test, double special, Value value) {
  return arith::SelectOp::create(
      b, compare(b, arith::CmpFPredicate::OEQ, test, special),
      buildFloat(b, value.getType(), 0), value);
}

/// Converts a float, or a tensor or vector of floats, to or from `f32`.
inline Value convertFloat(IRBuilder &b, Value value, Type element) {
  auto shaped = dyn_cast<ShapedType>(value.getType());
  Type type = shaped ? Type(shaped.clone(element)) : element;
  if (type == value.getType())
    return value;
  if (element.isF32())
    return arith::ExtFOp::create(b, type, value);
  return arith::TruncFOp::create(b, type, value);
}

} // namespace mlir::fa

#endif // FA_SUPPORT_INT_H
