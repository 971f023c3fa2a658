//===- Backward.cpp - Attention's gradients as plain linalg ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowBlock.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

namespace {
class BackwardLowering {
public:
  explicit BackwardLowering(AttentionBackwardOp op) : op(op), b(op) {}

  /// Returns what replaces the results of the op.
  SmallVector<Value> build() {
    Value zero = buildFloat(b, op.getGradType(), 0);
    SmallVector<Value> zeros =
        llvm::map_to_vector(op.getDpsInits(), [&](Value init) {
          return linalg::FillOp::create(b, zero, init).getResult(0);
        });
    if (llvm::is_contained(op.getKey().getType().getShape(), 0))
      return zeros;
    Int keyHeads = countHeads(b, op.getKey());
    return b.loop(countSequences(b, op), 1, zeros, [&](Int batch, auto all) {
      Sequence sequence(b, op, batch);
      return b.loop(keyHeads, 1, all, [&](Int keyHead, ValueRange current) {
        return addKeyHead(sequence, keyHead, current);
      });
    });
  }

private:
  /// Returns `results` with the gradients of one key head of `sequence` in
  /// them, and those of its query heads.
  SmallVector<Value> addKeyHead(Sequence &sequence, Int keyHead,
                                ValueRange results) {
    OpFoldResult keys = getAsOpFoldResult(sequence.getKeyCount());
    SmallVector<Value> sums = {results[0]};
    for (int64_t depth : {op.getDepth(), op.getValueDepth()})
      sums.push_back(b.filled({keys, b.getIndexAttr(depth)}, 0));
    Int heads = countHeads(b, op.getQuery());
    Int group = heads / countHeads(b, op.getKey());
    sums = b.loop(group, 1, sums, [&](Int member, ValueRange sofar) {
      return forEachRowBlock(b, op, sequence, keyHead * group + member, sofar,
                             [&](const RowBlock &rows, ValueRange current) {
                               return addRows(rows, current);
                             });
    });
    for (size_t index : {1, 2})
      sums[index] =
          write(sequence.sliceKeys(results[index], keyHead), sums[index], "rd");
    return sums;
  }

  /// `sums` are dQ, and dK and dV of one head so far.
  SmallVector<Value> addRows(const RowBlock &rows, ValueRange sums) {
    Value dots = rows.multiply(op.getQuery(), op.getKey());
    Value weights = normalize(rows, rows.getWeights(dots));
    Value scale = rows.getScale();
    Value slopes = rows.multiply(op.getOutputGrad(), op.getValue());
    slopes = b.generic(
        "jr", {{weights, "jr"}, {dots, "jr"}, {getMeans(rows), "r"}},
        {slopes, "jr"}, [&](auto x) {
          Value slope =
              times(times(arith::SubFOp::create(b, x[3], x[2]), x[0]), scale);
          if (Region &derivative = op.getDerivative(); !derivative.empty()) {
            Value score = times(x[1], scale);
            slope =
                times(slope,
                      b.widen(evaluate(b, derivative, rows.getPlace(), score)));
          }
          return zeroWhere(b, x[0], 0, slope);
        });

    auto addTo = [&](Value sum, Value factors, Value tensor) {
      return b.generic(
          "jrd", {{factors, "jr"}, {rows.slice("q", tensor).read(), "rd"}},
          {sum, "jd"},
          [&](auto x) { return addWeighted(b, x[2], x[0], x[1]); });
    };
    return {
        write(rows.slice("q", sums[0]), rows.weigh(slopes, op.getKey()), "dr"),
        addTo(sums[1], slopes, op.getQuery()),
        addTo(sums[2], weights, op.getOutputGrad())};
  }

  /// Divides the weights by their own sum, unless the LSE is over more keys.
  Value normalize(const RowBlock &rows, const Weights &own) {
    Value factors = b.generic(
        "r",
        {{rows.slice("lse", op.getLse()).read(), "r"},
         {own.max, "r"},
         {own.sum, "r"}},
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
    return b.generic("jr", {{factors, "r"}}, {own.weights, "jr"}, [&](auto x) {
      return zeroWhere(b, x[1], 0, times(x[0], x[1]));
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
                       Value output = b.widen(x[0]);
                       return arith::AddFOp::create(
                           b, x[2], times(output, b.widen(x[1])));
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
  LinalgBuilder b;
};
} // namespace

SmallVector<Value> to_linalg::lower(AttentionBackwardOp op) {
  return BackwardLowering(op).build();
}
