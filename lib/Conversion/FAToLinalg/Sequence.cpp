//===- Sequence.cpp - One sequence in any storage form --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sequence.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::to_linalg;

Sequence::Sequence(LinalgBuilder &b, AttentionOpInterface op, Int batch)
    : b(b), op(op), isRagged(op.getKvOffsets()),
      isTopLeft(op.getAlignment() == Alignment::TopLeft), batch(batch),
      rows(findRows(op.getQuery(), op.getQOffsets())),
      queries(op.getQLengths()
                  ? lookUp(op.getQLengths(), Value(batch), rows.count)
                  : rows.count),
      keys(findKeys()) {}

Int Sequence::lookUp(Value indices, ValueRange position, Value limit) const {
  Value entry = b.extract(indices, position);
  Type index = b.getIndexType();
  if (cast<ShapedType>(indices.getType()).getElementType().isUnsignedInteger())
    entry = arith::IndexCastUIOp::create(b, index, entry);
  else
    entry = Int(b, arith::IndexCastOp::create(b, index, entry)).max(b.index(0));
  return {b, arith::MinUIOp::create(b, entry, limit)};
}

Sequence::Range Sequence::findRows(Value tensor, Value offsets) const {
  Int all = b.size(tensor, getDims("q", tensor).row);
  if (!offsets)
    return {b.index(0), all};
  Int first = lookUp(offsets, Value(batch), all);
  Int end = lookUp(offsets, Value(batch + b.index(1)), all);
  return {first, end.max(first) - first};
}

Sequence::Range Sequence::findKeys() {
  auto [first, slots] = findRows(op.getKey(), op.getKvOffsets());
  if (Value table = op.getPageTable()) {
    Int hasPages = b.size(op.getKey(), kBatchDim).min(b.index(1));
    slots = slots * b.size(table, 1) * hasPages;
  }
  if (Value starts = op.getKvStarts()) {
    first = lookUp(starts, Value(batch), slots);
    slots = slots - first;
  }
  Value lengths = op.getKvLengths();
  if (op.getLengthsBeforeAppend()) {
    // As unsigned, a negative entry does not fit.
    Value entry = arith::IndexCastUIOp::create(
        b, b.getIndexType(), b.extract(lengths, Value(batch)));
    Int all =
        queries + Value(arith::MinUIOp::create(b, entry, slots + b.index(1)));
    Int fits = all <= slots;
    return {first, fits.select(all, b.index(0))};
  }
  return {first, lengths ? lookUp(lengths, Value(batch), slots) : slots};
}

Slice Sequence::sliceRows(StringRef name, Value tensor, Value head, Value first,
                          Value count) const {
  Dims dims = NamedOperand{.name = name.str(),
                           .value = tensor,
                           .isStats = name == "lse" &&
                                      holdsStats(tensor, op.getQuery())}
                  .getDims();
  Value start = b.createOrFold<arith::AddIOp>(first, rows.first);
  return Slice(b, tensor)
      .fix(dims.batch, batch)
      .fix(dims.head, head)
      .narrow(dims.row, start, count);
}

Slice Sequence::sliceKeys(Value tensor, Value head) const {
  Dims dims = getDims("k", tensor);
  return Slice(b, tensor)
      .fix(dims.batch, batch)
      .fix(dims.head, head)
      .narrow(dims.row, keys.first, getAsOpFoldResult(keys.count));
}

Value Sequence::readKeys(Value tensor, Value head) {
  // To upstream's verifier, even an empty slice of no keys is out of bounds.
  auto type = cast<RankedTensorType>(tensor.getType());
  Dims dims = getDims("k", tensor);
  if (type.getDimSize(dims.row) == 0)
    return tensor::EmptyOp::create(
        b, ArrayRef<int64_t>{0, type.getShape().back()}, type.getElementType());
  if (op.getPageTable())
    return gatherPages(tensor, head);
  return sliceKeys(tensor, head).read();
}

Value Sequence::gatherPages(Value pool, Value head) {
  auto type = cast<RankedTensorType>(pool.getType());
  Int lastPage = b.size(pool, kBatchDim) - b.index(1);
  Int pageSize = b.size(pool, kRowDim);
  SmallVector<OpFoldResult> sizes = {Value(keys.count),
                                     b.getIndexAttr(type.getShape().back())};
  Value gathered = tensor::EmptyOp::create(b, sizes, type.getElementType());
  return b.generic("jd", {}, {gathered, "jd"}, [&](ValueRange) -> Value {
    Int key(b, linalg::IndexOp::create(b, 0));
    Value column = linalg::IndexOp::create(b, 1);
    SmallVector<Value> entry = {batch, key / pageSize};
    SmallVector<Value> position = {lookUp(op.getPageTable(), entry, lastPage),
                                   key % pageSize, head, column};
    return tensor::ExtractOp::create(b, pool, position);
  });
}
