//===- Backward.cpp - Attention's gradients as plain linalg ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowBlock.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

namespace {
class BackwardLowering {
public:
  BackwardLowering(AttentionBackwardOp op, ArrayRef<Variable> variables)
      : op(op), variables(variables), b(op) {}

  /// Returns what replaces the results of the op.
  SmallVector<Value> build() {
    Value zero = buildFloat(b, op.getGradType(), 0);
    SmallVector<Value> results =
        llvm::map_to_vector(op.getDpsInits().take_front(3), [&](Value init) {
          return linalg::FillOp::create(b, zero, init).getResult(0);
        });
    for (const Variable &variable : variables)
      results.push_back(b.filled(
          tensor::getMixedSizes(b, b.getLoc(), variable.gradient.value), 0));
    // To upstream's verifier, even an empty slice of no sequences is out of
    // bounds.
    if (op.getKvOffsets() || op.getKey().getType().getDimSize(kBatchDim) != 0)
      results = addSequences(results);
    for (auto [variable, sum] :
         llvm::zip(variables, llvm::drop_begin(results, 3))) {
      RankedTensorType type = variable.gradient.getType();
      StringRef loops = StringRef("uvwxyz").take_front(type.getRank());
      sum = b.generic(
          loops, {{sum, loops}}, {variable.gradient.value, loops},
          [&](auto x) { return b.narrow(x[0], type.getElementType()); });
    }
    return results;
  }

private:
  ValueRange addSequences(ValueRange results) {
    Int keyHeads = countHeads(b, op.getKey());
    return b.loop(countSequences(b, op), 1, results, [&](Int batch, auto all) {
      Sequence sequence(b, op, batch);
      return b.loop(keyHeads, 1, all, [&](Int keyHead, ValueRange current) {
        return addKeyHead(sequence, keyHead, current);
      });
    });
  }

  /// Returns `results` with the gradients of one key head of `sequence` in
  /// them, and those of its query heads.
  SmallVector<Value> addKeyHead(Sequence &sequence, Int keyHead,
                                ValueRange results) {
    OpFoldResult keys = getAsOpFoldResult(sequence.getKeyCount());
    SmallVector<Value> sums = results;
    sums[1] = b.filled({keys, b.getIndexAttr(op.getDepth())}, 0);
    sums[2] = b.filled({keys, b.getIndexAttr(op.getValueDepth())}, 0);
    Int heads = countHeads(b, op.getQuery());
    Int group = heads / countHeads(b, op.getKey());
    sums = b.loop(group, 1, sums, [&](Int member, ValueRange sofar) {
      return forEachRowBlock(b, op, sequence, keyHead * group + member, sofar,
                             [&](const RowBlock &rows, ValueRange current) {
                               return addRows(rows, current);
                             });
    });
    bool hasKeys = !llvm::is_contained(op.getKey().getType().getShape(), 0);
    for (size_t index : {1, 2})
      sums[index] = hasKeys ? write(sequence.sliceKeys(results[index], keyHead),
                                    sums[index], "rd")
                            : results[index];
    return sums;
  }

  /// What one block of rows has worked out, by key and row.
  struct Pairs {
    Value dots, weights, scoreGrads;
  };

  /// `sums` are dQ, dK and dV of one head so far, and the further gradients.
  SmallVector<Value> addRows(const RowBlock &rows, ValueRange sums) {
    Value dots = rows.multiply(op.getQuery(), op.getKey());
    Weights own = rows.getWeights(dots);
    Value factors = getFactors(rows, own), means = getMeans(rows);
    Value weights =
        b.generic("jr", {{factors, "r"}}, {own.weights, "jr"}, [&](auto x) {
          return zeroWhere(b, x[1], 0, times(x[0], x[1]));
        });
    Value weightGrads =
        rows.dropOut(rows.multiply(op.getOutputGrad(), op.getValue()));
    Value scoreGrads =
        b.generic("jr", {{weights, "jr"}, {means, "r"}}, {weightGrads, "jr"},
                  [&](auto x) {
                    return times(arith::SubFOp::create(b, x[2], x[1]), x[0]);
                  });

    SmallVector<Value> next = sums;
    for (auto [variable, sum] :
         llvm::zip(variables, llvm::drop_begin(next, 3))) {
      if (variable.isSinks())
        sum = addSinks(rows, own.max, factors, means, sum);
      for (const VariableUse &use : variable.uses)
        sum = addUse(rows, {dots, weights, scoreGrads}, use, sum);
    }

    Value scale = rows.getScale();
    Value slopes = b.generic(
        "jr", {{weights, "jr"}, {dots, "jr"}}, {scoreGrads, "jr"}, [&](auto x) {
          Value slope = times(x[2], scale);
          if (Region &derivative = op.getDerivative(); !derivative.empty()) {
            Value score = times(x[1], scale);
            slope =
                times(slope,
                      b.widen(evaluate(b, derivative, rows.getPlace(), score)));
          }
          return zeroWhere(b, x[0], 0, slope);
        });
    auto addTo = [&](Value sum, Value pairs, Value tensor) {
      return b.generic(
          "jrd", {{pairs, "jr"}, {rows.slice("q", tensor).read(), "rd"}},
          {sum, "jd"},
          [&](auto x) { return addWeighted(b, x[2], x[0], x[1]); });
    };
    next[0] =
        write(rows.slice("q", sums[0]), rows.weigh(slopes, op.getKey()), "dr");
    next[1] = addTo(sums[1], slopes, op.getQuery());
    next[2] = addTo(sums[2], rows.dropOut(weights), op.getOutputGrad());
    return next;
  }

  Value addAt(Value sum, ValueRange position, Value term) {
    Value total = arith::AddFOp::create(b, b.extract(sum, position), term);
    return tensor::InsertOp::create(b, total, sum, position);
  }

  Value addUse(const RowBlock &rows, const Pairs &pairs, const VariableUse &use,
               Value sum) {
    Value scale = rows.getScale();
    auto add = [&](Int key, Int row, Value sofar) {
      SmallVector<Value> pair = {key, row}, indices = use.indices;
      Place place = {rows.sequence, {b, rows.head}, row + rows.first, key};
      Value score = times(b.extract(pairs.dots, pair), scale);
      Value term = b.widen(evaluate(b, *use.partial, place, score, indices));
      term = times(term, b.extract(pairs.scoreGrads, pair));
      term = zeroWhere(b, b.extract(pairs.weights, pair), 0, term);
      return buildIfInside(
          b, sofar, indices, use.broadcast, sofar,
          [&](ValueRange position) { return addAt(sofar, position, term); });
    };
    auto addKey = [&](Int key, ValueRange outer) -> SmallVector<Value> {
      return b.loop(rows.count, 1, outer, [&](Int row, ValueRange inner) {
        return SmallVector{add(key, row, inner.front())};
      });
    };
    return b.loop(rows.sequence.getKeyCount(), 1, sum, addKey).front();
  }

  /// A sink's weight has a value of 0.
  Value addSinks(const RowBlock &rows, Value max, Value factors, Value means,
                 Value sum) {
    Value sink = getOfHead(b, op.getSinks(), rows.head, -kInfinity);
    Value total = b.generic(
        "r", {{max, "r"}, {factors, "r"}, {means, "r"}}, {b.filled({}, 0), ""},
        [&](auto x) {
          Value weight =
              math::ExpOp::create(b, arith::SubFOp::create(b, sink, x[0]));
          Value term =
              zeroWhere(b, weight, 0, times(times(weight, x[1]), x[2]));
          return arith::SubFOp::create(b, x[3], term);
        });
    return addAt(sum, rows.head, b.extract(total, {}));
  }

  /// Returns what each row's weights are multiplied by. That is 1 over their
  /// own sum, unless the LSE is over more keys.
  Value getFactors(const RowBlock &rows, const Weights &own) {
    auto read = [&](std::optional<int64_t> component) {
      return rows.slice("lse", op.getLse()).pick(component).read();
    };
    if (op.hasStats())
      return b.generic("r", {{own.max, "r"}, {read(0), "r"}, {read(1), "r"}},
                       {b.empty({rows.count}), "r"}, [&](auto x) {
                         // The maximum of the stats has been rounded in the
                         // same way.
                         Value below = b.widen(b.narrow(x[0], b.getF32Type()));
                         below = arith::SubFOp::create(b, below, b.widen(x[1]));
                         below = arith::MinimumFOp::create(b, below, b.real(0));
                         return math::ExpOp::create(
                             b, arith::SubFOp::create(b, below, b.widen(x[2])));
                       });
    return b.generic(
        "r", {{read(std::nullopt), "r"}, {own.max, "r"}, {own.sum, "r"}},
        {b.empty({rows.count}), "r"}, [&](auto x) {
          Value lse = b.widen(x[0]), log = math::LogOp::create(b, x[2]);
          Value below = arith::SubFOp::create(b, x[1], lse);
          Value size = math::AbsFOp::create(b, lse);
          size = arith::MaximumFOp::create(b, size, b.real(1));
          Value margin = times(size, b.real(-kOwnLseMargin));
          Int isOwn(b, arith::CmpFOp::create(
                           b, arith::CmpFPredicate::OGE,
                           arith::AddFOp::create(b, below, log), margin));
          return math::ExpOp::create(
              b, isOwn.select(arith::NegFOp::create(b, log), below));
        });
  }

  /// Returns `dot(dO, O) - dLSE` of each row.
  Value getMeans(const RowBlock &rows) {
    Value means = b.filled({rows.count}, 0);
    if (Value gradient = op.getLseGrad())
      means = b.generic(
          "r", {{rows.slice("lse", gradient).read(), "r"}}, {means, "r"},
          [&](auto x) { return arith::NegFOp::create(b, b.widen(x[0])); });
    return b.generic("rd",
                     {{rows.slice("out", op.getOutput()).read(), "rd"},
                      {rows.slice("out", op.getOutputGrad()).read(), "rd"}},
                     {means, "r"}, [&](auto x) {
                       // In padding, O is 0 and dO may be NaN.
                       Value output = b.widen(x[0]);
                       return addWeighted(b, x[2], output, x[1]);
                     });
  }

  /// Rounds `sum`, whose dimensions are `letters`, into the rows of `slice`.
  Value write(const Slice &slice, Value sum, StringRef letters) {
    return slice.write(
        b.generic("rd", {{sum, letters}}, {slice.read(), "rd"},
                  [&](auto x) { return b.narrow(x[0], op.getGradType()); }));
  }

  Value times(Value lhs, Value rhs) {
    return arith::MulFOp::create(b, lhs, rhs);
  }

  AttentionBackwardOp op;
  ArrayRef<Variable> variables;
  LinalgBuilder b;
};
} // namespace

SmallVector<Value> to_linalg::lower(AttentionBackwardOp op,
                                    ArrayRef<Variable> variables) {
  return BackwardLowering(op, variables).build();
}
