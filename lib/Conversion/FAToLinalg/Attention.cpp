//===- Attention.cpp - Attention as plain linalg --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sequence.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

/// The query rows whose scores exist at one time. They are the innermost loop
/// of both products, so that an element of K or V is widened once for them all,
/// and so that the products vectorize without reordering any sum.
constexpr int64_t kBlockRows = 32;

namespace {
/// Consecutive query rows of one head.
struct RowBlock {
  Slice slice(StringRef name, Value tensor) const {
    return sequence.sliceRows(name, tensor, head, first, count);
  }

  Sequence &sequence;
  Value head, first, count;
};

class AttentionLowering {
public:
  explicit AttentionLowering(AttentionOp op)
      : op(op), b(op), heads(countHeads(op.getQuery())),
        keyHeads(countHeads(op.getKey())),
        scale(op.getScale() ? b.widen(op.getScale())
                            : b.real(1 / std::sqrt(op.getDepth()))) {}

  /// Returns what replaces the results of the op.
  SmallVector<Value> build() {
    Int batches = op.getQOffsets() ? b.size(op.getQOffsets(), 0) - b.index(1)
                                   : b.size(op.getQuery(), kBatchDim);
    return b.loop(batches, 1, op.getDpsInits(), [&](Int batch, auto outputs) {
      Sequence sequence(b, op, batch);
      return b.loop(heads, 1, outputs, [&](Int head, ValueRange current) {
        return attend(sequence, head, current);
      });
    });
  }

private:
  /// Returns `outputs` with the results of one head of `sequence` in them.
  SmallVector<Value> attend(Sequence &sequence, Value head,
                            ValueRange outputs) {
    Int rows = sequence.getRowCount();
    return b.loop(rows, kBlockRows, outputs, [&](Int first, auto current) {
      Int count = (rows - first).min(b.index(kBlockRows));
      return attend({sequence, head, first, count}, current);
    });
  }

  SmallVector<Value> attend(const RowBlock &rows, ValueRange outputs) {
    Value scores = buildScores(rows);
    Value lowest = b.filled({rows.count}, kLowest);
    Value max = b.generic("jr", {{scores, "jr"}}, {lowest, "r"}, [&](auto x) {
      return arith::MaximumFOp::create(b, x[0], x[1]);
    });
    Value weights = b.generic("jr", {{max, "r"}}, {scores, "jr"}, [&](auto x) {
      return math::ExpOp::create(b, arith::SubFOp::create(b, x[1], x[0]));
    });
    Value sum =
        b.generic("jr", {{weights, "jr"}}, {b.filled({rows.count}, 0), "r"},
                  [&](auto x) { return arith::AddFOp::create(b, x[0], x[1]); });
    Value partial = product(
        {readKeyHead(op.getValue(), rows), "jd"}, {weights, "jr"},
        {b.filled({b.getIndexAttr(op.getValueDepth()), rows.count}, 0), "dr"});

    Slice out = rows.slice("out", outputs[0]);
    SmallVector<Value> results = {out.write(b.generic(
        "rd", {{partial, "dr"}, {sum, "r"}}, {out.read(), "rd"},
        [&](auto x) { return b.normalize(x[0], x[1], op.getOutputType()); }))};
    if (!op.getLse())
      return results;

    Slice lse = rows.slice("lse", outputs[1]);
    results.push_back(
        lse.write(b.generic("r", {{max, "r"}, {sum, "r"}}, {lse.read(), "r"},
                            [&](auto x) { return b.logSumExp(x[0], x[1]); })));
    return results;
  }

  /// Returns the scaled scores by key and row, with -inf for the hidden keys.
  Value buildScores(const RowBlock &rows) {
    Value query =
        b.generic("rd", {{rows.slice("q", op.getQuery()).read(), "rd"}},
                  {b.empty({b.getIndexAttr(op.getDepth()), rows.count}), "dr"},
                  [&](auto x) { return b.widen(x[0]); });
    OpFoldResult keys = getAsOpFoldResult(rows.sequence.getKeyCount());
    Value dots = product({readKeyHead(op.getKey(), rows), "jd"}, {query, "dr"},
                         {b.filled({keys, rows.count}, 0), "jr"});
    return b.generic("jr", {}, {dots, "jr"}, [&](auto x) {
      Value score = arith::MulFOp::create(b, x[0], scale);
      auto keepIf = [&](Int visible) {
        score = visible.select(score, b.real(-kInfinity));
      };
      Value key = linalg::IndexOp::create(b, 0);
      Int row = Int(b, linalg::IndexOp::create(b, 1)) + rows.first;
      if (op.getNamedMask() || !op.getMask().empty())
        keepIf({b, buildMask(rows, row, key)});
      if (op.getQLengths())
        keepIf(row < rows.sequence.getQueryCount());
      return score;
    });
  }

  /// Returns whether the row numbered `row` in its sequence sees `key`.
  Value buildMask(const RowBlock &rows, Int row, Value key) {
    const Sequence &sequence = rows.sequence;
    Int position =
        op.getAlignment() == Alignment::TopLeft
            ? row
            : row + (sequence.getKeyCount() - sequence.getQueryCount());
    SmallVector<Value> arguments = {sequence.getBatch(), rows.head, position,
                                    key};
    for (Value &argument : arguments)
      argument = arith::IndexCastOp::create(b, b.getI32Type(), argument);
    if (MaskAttrInterface mask = op.getNamedMaskAttr())
      return mask.buildCondition(b, arguments[2], arguments[3]);

    Block &mask = op.getMask().front();
    IRMapping mapping;
    mapping.map(mask.getArguments(), arguments);
    for (Operation &inner : mask.without_terminator())
      b.clone(inner, mapping);
    return mapping.lookupOrDefault(mask.getTerminator()->getOperand(0));
  }

  /// Returns the part of K or V that `rows` attend to.
  Value readKeyHead(Value tensor, const RowBlock &rows) {
    Value group = b.createOrFold<arith::DivUIOp>(heads, keyHeads);
    Value head = b.createOrFold<arith::DivUIOp>(rows.head, group);
    return rows.sequence.readKeys(tensor, head);
  }

  /// Adds the product of `input`, which is K or V, and `factor` to `output`.
  Value product(Indexed input, Indexed factor, Indexed output) {
    return b.generic("jdr", {input, factor}, output, [&](auto x) {
      Value term = arith::MulFOp::create(b, b.widen(x[0]), x[1]);
      return arith::AddFOp::create(b, x[2], term);
    });
  }

  Value countHeads(Value tensor) {
    return b.size(tensor, getDims("q", tensor).head);
  }

  AttentionOp op;
  LinalgBuilder b;
  Value heads, keyHeads, scale;
};
} // namespace

SmallVector<Value> to_linalg::lower(AttentionOp op) {
  return AttentionLowering(op).build();
}
