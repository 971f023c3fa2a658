//===- Scalars.h - Build scalar ops in their simplest form ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_SCALARS_H
#define FA_CONVERSION_LINALGTOFA_SCALARS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace mlir::fa::raising {

/// Builds `arith` and `math` ops, and simplifies each as it is made. It knows
/// the ranges of positions, which canonicalization does not. So it drops the
/// tests that cannot fail, and does in 32 bits what front ends do in 64.
///
/// The ops that it finds it can do without stay behind, unused.
class Scalars {
public:
  explicit Scalars(ImplicitLocOpBuilder &b) : b(b) {}

  template <typename Op, typename... Args>
  Value make(Args... args) {
    return simplify(Op::create(b, args...));
  }
  /// Makes an op like `model`, but without its promises, on other operands.
  Value makeLike(Operation *model, ValueRange operands, Type type);
  Value getInteger(int64_t number, unsigned bits = 64) {
    return arith::ConstantIntOp::create(b, b.getIntegerType(bits),
                                        APInt(bits, number, true, true));
  }
  Value resize(Value integer, unsigned bits, bool isSigned = true);
  Value invert(Value condition) {
    return make<arith::XOrIOp>(condition, getInteger(1, 1));
  }

  /// Notes that `integer` is from 0 to `most`, and returns it.
  Value bound(Value integer, int64_t most);
  ConstantIntRanges getRange(Value integer) const;

private:
  Value simplify(Operation *op);
  Value simplifySelect(arith::SelectOp op);
  Value distribute(Operation *op);
  Value narrow(Operation *op);
  Value getNarrow(Value wide);

  ImplicitLocOpBuilder &b;
  DenseMap<Value, ConstantIntRanges> ranges;
};

/// Erases the ops of `block` that nothing needs.
void eraseUnused(Block &block);

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_SCALARS_H
