//===- Attention.cpp - Attention as plain linalg --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowBlock.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

/// Returns `outputs` with the results of `rows` in them.
static SmallVector<Value> attend(const RowBlock &rows, ValueRange outputs) {
  LinalgBuilder &b = rows.b;
  AttentionOpInterface op = rows.op;
  auto [weights, max, sum] =
      rows.getWeights(rows.multiply(op.getQuery(), op.getKey()));
  Value partial = rows.weigh(rows.dropOut(weights), op.getValue());

  Value valueScale = getOfHead(b, op.getVScale(), rows.keyHead, 1);
  Slice out = rows.slice("out", outputs[0]);
  SmallVector<Value> results = {out.write(b.generic(
      "rd", {{partial, "dr"}, {sum, "r"}}, {out.read(), "rd"}, [&](auto x) {
        Value scaled = b.createOrFold<arith::MulFOp>(x[0], valueScale);
        return b.normalize(scaled, x[1], op.getOutputType());
      }))};
  if (!op.getLse())
    return results;

  results.push_back(outputs[1]);
  for (int64_t index : llvm::seq(1 + op.hasStats())) {
    auto component = op.hasStats() ? std::optional(index) : std::nullopt;
    Slice lse = rows.slice("lse", results.back()).pick(component);
    results.back() = lse.write(
        b.generic("r", {{max, "r"}, {sum, "r"}}, {lse.read(), "r"},
                  [&](auto x) { return b.logSumExp(x[0], x[1], component); }));
  }
  return results;
}

SmallVector<Value> to_linalg::lower(AttentionOp op) {
  LinalgBuilder b(op);
  Int heads = countHeads(b, op.getQuery());
  return b.loop(
      countSequences(b, op), 1, op.getDpsInits(), [&](Int batch, auto outputs) {
        Sequence sequence(b, op, batch);
        return b.loop(heads, 1, outputs, [&](Int head, ValueRange current) {
          return forEachRowBlock(b, op, sequence, head, current, attend);
        });
      });
}
