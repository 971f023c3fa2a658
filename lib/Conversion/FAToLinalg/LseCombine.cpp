//===- LseCombine.cpp - A merge of parts as plain linalg ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;

SmallVector<Value> to_linalg::lower(LseCombineOp op) {
  LinalgBuilder b(op);
  Value out = op.getInits()[0], lse = op.getInits()[1];
  bool isRagged = cast<RankedTensorType>(out.getType()).getRank() == 3;
  StringRef rows = isRagged ? "hr" : "bhr",
            elements = isRagged ? "rhd" : "brhd";
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), lse);
  // FlashAttention marks a row with no keys by +inf.
  auto read = [&](Value partLse) -> Value {
    partLse = b.widen(partLse);
    return arith::SelectOp::create(b, b.isEqual(partLse, kInfinity),
                                   b.real(-kInfinity), partLse);
  };
  auto weigh = [&](Value partLse, Value max) -> Value {
    return math::ExpOp::create(b, arith::SubFOp::create(b, partLse, max));
  };

  Value max = b.filled(sizes, kLowest), sum = b.filled(sizes, 0);
  for (Value part : op.getPartLses())
    max = b.generic(rows, {{part, rows}}, {max, rows}, [&](auto x) {
      return arith::MaximumFOp::create(b, read(x[0]), x[1]);
    });
  for (Value part : op.getPartLses())
    sum =
        b.generic(rows, {{part, rows}, {max, rows}}, {sum, rows}, [&](auto x) {
          return arith::AddFOp::create(b, weigh(read(x[0]), x[1]), x[2]);
        });

  // One op for all the parts, so that no tensor of O's size is allocated.
  SmallVector<Indexed> inputs = {{max, rows}, {sum, rows}};
  for (auto [part, partLse] : llvm::zip_equal(op.getParts(), op.getPartLses()))
    inputs.append({{part, elements}, {partLse, rows}});
  out = b.generic(elements, inputs, {out, elements}, [&](ValueRange x) {
    Value partial = b.real(0);
    for (size_t i = 2; i < inputs.size(); i += 2) {
      Value element = b.widen(x[i]), partLse = read(x[i + 1]);
      Value term = arith::MulFOp::create(b, element, weigh(partLse, x[0]));
      Value added = arith::AddFOp::create(b, partial, term);
      partial = arith::SelectOp::create(b, b.isEqual(partLse, -kInfinity),
                                        partial, added);
    }
    return b.normalize(partial, x[1], x.back().getType());
  });
  lse = b.generic(rows, {{max, rows}, {sum, rows}}, {lse, rows},
                  [&](auto x) { return b.logSumExp(x[0], x[1]); });
  return {out, lse};
}
