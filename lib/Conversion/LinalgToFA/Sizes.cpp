//===- Sizes.cpp - Sizes of tensors, as products of unknowns --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sizes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

Size Size::operator*(const Size &other) const {
  Size product = *this;
  llvm::MulOverflow(factor, other.factor, product.factor);
  llvm::append_range(product.unknowns, other.unknowns);
  return product;
}

std::optional<Size> Size::operator/(const Size &other) const {
  if (other.factor <= 0 || factor % other.factor != 0)
    return std::nullopt;
  Size quotient{factor / other.factor, unknowns};
  for (Unknown unknown : other.unknowns) {
    auto *found = llvm::find(quotient.unknowns, unknown);
    if (found == quotient.unknowns.end())
      return std::nullopt;
    quotient.unknowns.erase(found);
  }
  return quotient;
}

bool Size::operator==(const Size &other) const {
  return factor == other.factor &&
         std::is_permutation(unknowns.begin(), unknowns.end(),
                             other.unknowns.begin(), other.unknowns.end());
}

OpFoldResult Size::build(ImplicitLocOpBuilder &b) const {
  if (isStatic())
    return b.getIndexAttr(factor);
  Value product = arith::ConstantIndexOp::create(b, factor);
  for (auto [value, dim] : unknowns) {
    Value size = dim == scalar ? getValueOrCreateCastToIndexLike(
                                     b, b.getLoc(), b.getIndexType(), value)
                               : tensor::DimOp::create(b, value, dim);
    product = b.createOrFold<arith::MulIOp>(size, product);
  }
  return product;
}

Size Sizes::get(Value tensor, int64_t dim) {
  Size::Unknown key(tensor, dim);
  if (!derived.contains(key)) {
    std::optional<Size> size =
        dim == Size::scalar ? deriveInteger(tensor) : deriveDim(tensor, dim);
    // Each squaring would double them.
    constexpr size_t kMaxUnknowns = 16;
    if (size && size->unknowns.size() > kMaxUnknowns)
      size.reset();
    derived[key] = size.value_or(Size{1, {key}});
  }
  Size size = derived[key];
  for (Size::Unknown &unknown : size.unknowns)
    while (aliases.contains(unknown))
      unknown = aliases[unknown];
  return size;
}

Size Sizes::getLoop(Operation *op, unsigned loop) {
  SmallVector<std::pair<Value, unsigned>> dims;
  cast<linalg::LinalgOp>(op).mapIterationSpaceDimToAllOperandDims(loop, dims);
  for (auto [tensor, dim] : dims)
    if (!cast<ShapedType>(tensor.getType()).isDynamicDim(dim))
      return get(tensor, dim);
  return get(dims.front().first, dims.front().second);
}

void Sizes::assumeEqual(Value lhs, Value rhs) {
  Size from = get(lhs), to = get(rhs);
  if (from.factor == 1 && to.factor == 1 && from.unknowns.size() == 1 &&
      to.unknowns.size() == 1 && from.unknowns != to.unknowns)
    aliases[from.unknowns[0]] = to.unknowns[0];
}

std::optional<Size> Sizes::deriveDim(Value tensor, int64_t dim) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (type && !type.isDynamicDim(dim))
    return Size{type.getDimSize(dim)};
  Operation *op = tensor.getDefiningOp();
  if (!type || !op)
    return std::nullopt;
  unsigned dynamic = type.getDynamicDimIndex(dim);
  if (auto empty = dyn_cast<tensor::EmptyOp>(op))
    return get(empty.getDynamicSizes()[dynamic]);
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return get(slice.getSizes()[dynamic]);
  if (isa<tensor::CastOp, linalg::SoftmaxOp>(op))
    return get(op->getOperand(0), dim);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    if (static_cast<int64_t>(concat.getDim()) != dim)
      return get(op->getOperand(0), dim);
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    int64_t source = expand.getCorrespondingSourceDim(dim);
    ReassociationIndices group = expand.getReassociationIndices()[source];
    std::optional<Size> rest = get(expand.getSrc(), source);
    for (int64_t other : group)
      if (other != dim && rest)
        rest = *rest / Size{type.getDimSize(other)};
    if (auto size = dyn_cast<Value>(expand.getMixedOutputShape()[dim]))
      return rest ? rest : get(size);
  }
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    ReassociationIndices group = collapse.getReassociationIndices()[dim];
    Size product;
    for (int64_t source : group)
      product = product * get(collapse.getSrc(), source);
    return product;
  }
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
    if (auto shape = reshape.getShape().getDefiningOp<tensor::FromElementsOp>())
      return get(shape.getElements()[dim]);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    AffineMap map =
        structured.getIndexingMapMatchingResult(cast<OpResult>(tensor));
    if (map.isProjectedPermutation())
      return getLoop(op, map.getDimPosition(dim));
  }
  return std::nullopt;
}

std::optional<Size> Sizes::deriveInteger(Value integer) {
  if (std::optional<int64_t> constant = getConstantIntValue(integer))
    return Size{*constant};
  Operation *op = integer.getDefiningOp();
  // Narrower integers may wrap.
  if (!op || !(integer.getType().isIndex() || integer.getType().isInteger(64)))
    return std::nullopt;
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    // The verifier lets pass a dimension that the tensor lacks.
    int64_t index = dim.getConstantIndex().value_or(-1);
    auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
    if (index >= 0 && (!type || index < type.getRank()))
      return get(dim.getSource(), index);
  }
  if (isa<arith::IndexCastOp>(op))
    return get(op->getOperand(0));
  if (isa<arith::MulIOp>(op))
    return get(op->getOperand(0)) * get(op->getOperand(1));
  if (isa<arith::DivSIOp>(op))
    return get(op->getOperand(0)) / get(op->getOperand(1));
  // A front end asks of each size of a view whether it is -1.
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
    if (!test || test.getPredicate() != arith::CmpIPredicate::slt ||
        !matchPattern(test.getRhs(), m_Zero()))
      return std::nullopt;
    Size tested = get(test.getLhs());
    if (tested.factor >= 0 &&
        !llvm::is_contained(llvm::make_second_range(tested.unknowns),
                            Size::scalar))
      return get(select.getFalseValue());
  }
  return std::nullopt;
}
