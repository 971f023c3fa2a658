//===- FAMasks.cpp - What the named masks stand for -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Support/Int.h"

using namespace mlir;
using namespace mlir::fa;

static Int getQuery(IRBuilder &b, Block &mask) {
  return {b, mask.getArgument(kQueryArgument)};
}

static Int getKey(IRBuilder &b, Block &mask) {
  return {b, mask.getArgument(kKeyArgument)};
}

SmallVector<Value> fa::buildBroadcastIndices(IRBuilder &b, Value tensor,
                                             ValueRange position) {
  Value all[] = {position[kBatchArgument], position[kHeadArgument],
                 IndexOp::create(b, IndexKind::Row), position[kKeyArgument]};
  ArrayRef<int64_t> shape = cast<ShapedType>(tensor.getType()).getShape();
  SmallVector<Value> indices;
  for (auto [size, index] :
       llvm::zip(shape, ArrayRef(all).take_back(shape.size())))
    indices.push_back(size == 1 ? Int::constant(b, 0) : index);
  return indices;
}

Value fa::buildBroadcastRead(IRBuilder &b, Value tensor, ValueRange position) {
  return ReadOp::create(b, getSignlessElement(tensor.getType()), tensor,
                        buildBroadcastIndices(b, tensor, position),
                        /*broadcast=*/true);
}

Value CausalAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return getKey(b, mask) <= getQuery(b, mask);
}

Value WindowAttr::buildCondition(IRBuilder &b, Block &mask) const {
  Int visible = Int::constant(b, 1, 1);
  if (std::optional<int32_t> left = getLeft())
    visible = getQuery(b, mask) - getKey(b, mask) <= *left;
  if (std::optional<int32_t> right = getRight())
    visible = visible & (getKey(b, mask) - getQuery(b, mask) <= *right);
  return visible;
}

LogicalResult ChunkedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int32_t size) {
  if (size > 0)
    return success();
  return emitError() << "expected a positive size of chunk, but it is " << size;
}

Value ChunkedAttr::buildCondition(IRBuilder &b, Block &mask) const {
  Int chunk = getQuery(b, mask).floorDiv(getSize());
  return getKey(b, mask).floorDiv(getSize()) == chunk;
}

Value PrefixAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return getKey(b, mask) < getSize();
}

Value DocumentsAttr::buildCondition(IRBuilder &b, Block &mask) const {
  auto op = cast<AttentionOpInterface>(mask.getParentOp());
  Value ids = op.getDocuments();
  auto read = [&](Value position) -> Int {
    SmallVector<Value> indices = {position};
    if (op.getDocuments().getType().getRank() == 2)
      indices.insert(indices.begin(), mask.getArgument(kBatchArgument));
    return {b,
            ReadOp::create(b, getSignlessElement(ids.getType()), ids, indices,
                           /*broadcast=*/false)};
  };
  Int query = getQuery(b, mask), key = getKey(b, mask);
  if (op.getKvOffsets()) {
    // A query may lie outside its keys, but must not read a neighbour's id.
    Int offset(b, IndexOp::create(b, IndexKind::KvOffset));
    Int isInside = query < Value(IndexOp::create(b, IndexKind::KvLength));
    isInside = isInside & (query >= 0);
    Int shifted = offset + query;
    query = isInside.select(shifted, query.like(-1));
    key = offset + key;
  }
  Int own = read(query);
  return own == read(key);
}

Value DenseAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return buildBroadcastRead(
      b, cast<AttentionOpInterface>(mask.getParentOp()).getDenseMask(),
      mask.getArguments());
}

/// Counts `parts` and theirs against `budget`, and stops when that is spent.
/// Through aliases, a few lines can spell a mask of any size.
static bool fit(ArrayRef<MaskAttrInterface> parts, int64_t &budget) {
  return llvm::all_of(parts, [&](MaskAttrInterface part) {
    if (--budget < 0)
      return false;
    if (auto opposite = dyn_cast<NotAttr>(part))
      return fit(opposite.getPart(), budget);
    if (auto all = dyn_cast<AndAttr>(part))
      return fit(all.getParts(), budget);
    auto any = dyn_cast<OrAttr>(part);
    return !any || fit(any.getParts(), budget);
  });
}

static LogicalResult verifyParts(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<MaskAttrInterface> parts) {
  constexpr int64_t kMaxParts = 512;
  if (int64_t budget = kMaxParts; !parts.empty() && fit(parts, budget))
    return success();
  return emitError() << "expected a mask of 1 to " << kMaxParts
                     << " parts, at all levels together";
}

LogicalResult AndAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              ArrayRef<MaskAttrInterface> parts) {
  return verifyParts(emitError, parts);
}

LogicalResult OrAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                             ArrayRef<MaskAttrInterface> parts) {
  return verifyParts(emitError, parts);
}

LogicalResult NotAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                              MaskAttrInterface part) {
  return verifyParts(emitError, part);
}

template <typename Op>
static Value join(IRBuilder &b, Block &mask,
                  ArrayRef<MaskAttrInterface> parts) {
  Value result = parts.front().buildCondition(b, mask);
  for (MaskAttrInterface part : parts.drop_front())
    result = Op::create(b, result, part.buildCondition(b, mask));
  return result;
}

Value AndAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return join<arith::AndIOp>(b, mask, getParts());
}

Value OrAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return join<arith::OrIOp>(b, mask, getParts());
}

Value NotAttr::buildCondition(IRBuilder &b, Block &mask) const {
  return ~Int(b, getPart().buildCondition(b, mask));
}
