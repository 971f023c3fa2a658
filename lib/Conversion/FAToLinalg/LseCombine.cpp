//===- LseCombine.cpp - A merge of parts as plain linalg ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowBlock.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

namespace {
/// The weights of the parts of a merge.
struct Merge {
  Merge(LinalgBuilder &b, Value part, ValueRange lses)
      : b(b), isRagged(cast<ShapedType>(part.getType()).getRank() == 3),
        rows(isRagged ? "hr" : "bhr"), elements(isRagged ? "rhd" : "brhd") {
    SmallVector<Value> maxima = llvm::map_to_vector(lses, [&](Value lse) {
      return holdsStats(lse, part) ? Slice(b, lse).pick(0).read() : lse;
    });
    sizes = tensor::getMixedSizes(b, b.getLoc(), maxima.front());
    max = b.filled(sizes, kLowest);
    sum = b.filled(sizes, 0);
    for (Value own : maxima)
      max = b.generic(rows, {{own, rows}}, {max, rows}, [&](auto x) {
        return arith::MaximumFOp::create(b, read(x[0]), x[1]);
      });
    for (auto [own, lse] : llvm::zip(maxima, lses)) {
      SmallVector<Indexed> inputs = {{max, rows}, {own, rows}};
      if (holdsStats(lse, part))
        inputs.push_back({Slice(b, lse).pick(1).read(), rows});
      weights.push_back(
          b.generic(rows, inputs, {b.empty(sizes), rows},
                    [&](ValueRange x) { return weigh(x.drop_back()); }));
      sum = b.generic(rows, {{weights.back(), rows}}, {sum, rows}, [&](auto x) {
        return arith::AddFOp::create(b, x[0], x[1]);
      });
    }
  }

  /// FlashAttention marks a row with no keys by +inf.
  Value read(Value lse) const {
    lse = b.widen(lse);
    return arith::SelectOp::create(b, b.isEqual(lse, kInfinity),
                                   b.real(-kInfinity), lse);
  }

  /// Takes the maximum of all parts, and one part's LSE or stats.
  Value weigh(ValueRange x) const {
    Value weight =
        math::ExpOp::create(b, arith::SubFOp::create(b, read(x[1]), x[0]));
    if (x.size() == 2)
      return weight;
    Value own = math::ExpOp::create(b, b.widen(x[2]));
    return zeroWhere(b, weight, 0, arith::MulFOp::create(b, weight, own));
  }

  LinalgBuilder &b;
  bool isRagged;
  /// The letters of a tensor like the LSE, and like O.
  StringRef rows, elements;
  SmallVector<OpFoldResult> sizes;
  Value max, sum;
  SmallVector<Value> weights;
};
} // namespace

SmallVector<Value> to_linalg::lower(LseCombineOp op) {
  LinalgBuilder b(op);
  Value out = op.getInits()[0], lse = op.getInits()[1];
  Merge merge(b, out, op.getPartLses());
  StringRef rows = merge.rows, elements = merge.elements;

  // One op for all the parts, so that no tensor of O's size is allocated.
  SmallVector<Indexed> inputs = {{merge.sum, rows}};
  for (auto [part, weight] : llvm::zip_equal(op.getParts(), merge.weights))
    inputs.append({{weight, rows}, {part, elements}});
  out = b.generic(elements, inputs, {out, elements}, [&](ValueRange x) {
    Value partial = b.real(0);
    for (size_t i = 1; i < inputs.size(); i += 2)
      partial = addWeighted(b, partial, x[i], x[i + 1]);
    return b.normalize(partial, x[0], x.back().getType());
  });
  auto fill = [&](Value init, std::optional<int64_t> component) {
    return b.generic(
        rows, {{merge.max, rows}, {merge.sum, rows}}, {init, rows},
        [&](auto x) { return b.logSumExp(x[0], x[1], component); });
  };
  if (!holdsStats(lse, out))
    return {out, fill(lse, std::nullopt)};
  for (int64_t component : {0, 1}) {
    Slice slice = Slice(b, lse).pick(component);
    lse = slice.write(fill(slice.read(), component));
  }
  return {out, lse};
}

SmallVector<Value> to_linalg::lower(LseCombineBackwardOp op) {
  LinalgBuilder b(op);
  Value gradient = op.getOutputGrad();
  Merge merge(b, gradient, op.getPartLses());
  StringRef rows = merge.rows, elements = merge.elements;
  SmallVector<Value> results(op.getInits()), shares, dots;
  Value mean = b.filled(merge.sizes, 0);
  for (auto [part, weight, result] :
       llvm::zip(op.getParts(), merge.weights, results)) {
    shares.push_back(
        b.generic(rows, {{merge.sum, rows}}, {weight, rows}, [&](auto x) {
          return zeroWhere(b, x[1], 0, arith::DivFOp::create(b, x[1], x[0]));
        }));
    dots.push_back(b.generic(elements, {{gradient, elements}, {part, elements}},
                             {b.filled(merge.sizes, 0), rows}, [&](auto x) {
                               return addWeighted(b, x[2], b.widen(x[0]), x[1]);
                             }));
    mean = b.generic(rows, {{shares.back(), rows}, {dots.back(), rows}},
                     {mean, rows},
                     [&](auto x) { return addWeighted(b, x[2], x[0], x[1]); });
    result = b.generic(elements, {{shares.back(), rows}, {gradient, elements}},
                       {result, elements}, [&](auto x) {
                         return b.narrow(addWeighted(b, b.real(0), x[0], x[1]),
                                         x[2].getType());
                       });
  }
  if (Value own = op.getLseGrad())
    mean = b.generic(rows, {{own, rows}}, {mean, rows}, [&](auto x) {
      return arith::SubFOp::create(b, x[1], b.widen(x[0]));
    });
  for (auto [share, dot, result] :
       llvm::zip(shares, dots, llvm::drop_begin(results, shares.size())))
    result =
        b.generic(rows, {{share, rows}, {dot, rows}, {mean, rows}},
                  {result, rows}, [&](auto x) {
                    Value excess = arith::SubFOp::create(b, x[1], x[2]);
                    return b.narrow(addWeighted(b, b.real(0), x[0], excess),
                                    b.getF32Type());
                  });
  return results;
}
