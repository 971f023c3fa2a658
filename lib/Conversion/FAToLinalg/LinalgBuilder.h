//===- LinalgBuilder.h - A vocabulary for plain linalg --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLINALG_LINALGBUILDER_H
#define FA_CONVERSION_FATOLINALG_LINALGBUILDER_H

#include "fa/Dialect/FA/Transforms/Variables.h"
#include "fa/Support/Int.h"

#include "llvm/ADT/SmallBitVector.h"

namespace mlir::fa::to_linalg {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A finite start for a maximum keeps `exp(x - max)` from being NaN in a row of
/// -inf. It is below anything that f32 operands can give.
constexpr double kLowest = std::numeric_limits<double>::lowest();

/// An operand in Einstein's notation. The letters are `b` for the batch, `h`
/// for a head, `r` for a query row, `j` for a key and `d` for a column.
struct Indexed {
  Value tensor;
  StringRef letters;
};

/// Computes in f64: a running f32 sum over a long row would not meet the
/// accuracy rule for f32 inputs.
class LinalgBuilder : public IRBuilder {
public:
  /// Inserts before `op`.
  explicit LinalgBuilder(Operation *op) : IRBuilder(op->getLoc(), op) {}

  /// Builds a `linalg.generic` with the loops `loops`, outermost first. Those
  /// that `output` lacks are reductions.
  Value generic(StringRef loops, ArrayRef<Indexed> inputs, Indexed output,
                function_ref<Value(ValueRange)> buildBody);

  /// Builds a loop from 0 to `end` whose body updates `state`.
  ValueRange loop(Value end, int64_t step, ValueRange state,
                  function_ref<SmallVector<Value>(Int, ValueRange)> buildBody);

  Value empty(ArrayRef<OpFoldResult> sizes);
  Value filled(ArrayRef<OpFoldResult> sizes, double number) {
    return filled(sizes, real(number));
  }
  Value filled(ArrayRef<OpFoldResult> sizes, Value value);

  /// Returns an element of `tensor`, which is signless if it is an integer.
  Value extract(Value tensor, ValueRange position);

  Value widen(Value value);
  Value narrow(Value value, Type type);
  Value isEqual(Value value, double number);

  /// Returns an element of O from its weighted sum and the sum of the weights.
  Value normalize(Value partial, Value sum, Type type);
  /// Returns a row's LSE from its maximum and the sum of its weights, or that
  /// `component` of its stats.
  Value logSumExp(Value max, Value sum, std::optional<int64_t> component);

  Value real(double number) { return buildFloat(*this, getF64Type(), number); }
  Int index(int64_t number);
  Int size(Value tensor, unsigned dim);
};

/// A slice of a tensor, without the dimensions that it holds fixed.
class Slice {
public:
  Slice(IRBuilder &b, Value tensor);

  Slice &narrow(unsigned dim, Value first, OpFoldResult count);
  /// Does nothing if the tensor's form lacks the dimension.
  Slice &fix(std::optional<unsigned> dim, Value index);
  /// Takes one of the two components of stats, or with none all of an LSE.
  Slice &pick(std::optional<int64_t> component);

  Value read() const;
  /// Returns the whole tensor, with `part` in place of the slice.
  Value write(Value part) const;

private:
  IRBuilder &b;
  Value tensor;
  SmallVector<OpFoldResult> sizes, offsets, strides;
  llvm::SmallBitVector fixed;
};

/// These build what replaces the results of `op` before it.
SmallVector<Value> lower(AppendOp op);
SmallVector<Value> lower(AttentionBackwardOp op, ArrayRef<Variable> variables);
SmallVector<Value> lower(AttentionOp op);
SmallVector<Value> lower(LseCombineBackwardOp op);
SmallVector<Value> lower(LseCombineOp op);

} // namespace mlir::fa::to_linalg

#endif // FA_CONVERSION_FATOLINALG_LINALGBUILDER_H
