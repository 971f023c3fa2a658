//===- Sizes.cpp - Sizes of tensors, as products of unknowns --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sizes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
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
  return resolve(derived[key]);
}

Size Sizes::resolve(Size size) const {
  for (Size::Unknown &unknown : size.unknowns)
    while (aliases.contains(unknown))
      unknown = aliases.lookup(unknown);
  return size;
}

Size Sizes::get(OpFoldResult integer) {
  if (auto value = dyn_cast<Value>(integer))
    return get(value);
  return {*getConstantIntValue(integer)};
}

Size Sizes::getLoop(Operation *op, unsigned loop) {
  SmallVector<std::pair<Value, unsigned>> dims;
  cast<linalg::LinalgOp>(op).mapIterationSpaceDimToAllOperandDims(loop, dims);
  for (auto [tensor, dim] : dims)
    if (!cast<ShapedType>(tensor.getType()).isDynamicDim(dim))
      return get(tensor, dim);
  return get(dims.front().first, dims.front().second);
}

static bool isUnknown(const Size &size) {
  return size.factor == 1 && size.unknowns.size() == 1;
}

bool Sizes::isCount(const Size &size) const {
  return size.factor >= 0 &&
         llvm::all_of(size.unknowns, [&](Size::Unknown unknown) {
           return unknown.second != Size::scalar || counts.contains(unknown);
         });
}

bool Sizes::isOf(const Sum &sum, const Size &lhs, const Size &rhs) const {
  return std::ranges::is_permutation(
      std::array{resolve(sum.lhs), resolve(sum.rhs)}, std::array{lhs, rhs});
}

bool Sizes::isSum(const Size &total, const Size &lhs, const Size &rhs) const {
  return llvm::any_of(sums, [&](const Sum &sum) {
    return resolve({1, {sum.total}}) == total && isOf(sum, lhs, rhs);
  });
}

bool Sizes::includes(const Size &total, const Size &part) const {
  return llvm::any_of(sums, [&](const Sum &sum) {
    return llvm::any_of(std::array{sum.lhs, sum.rhs}, [&](const Size &rest) {
      return isCount(resolve(rest)) && resolve({1, {sum.total}}) == total &&
             isOf(sum, part, resolve(rest));
    });
  });
}

void Sizes::learn(Operation *op) {
  // Of two equal sums, the first then stands for both.
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    get(concat, static_cast<int64_t>(concat.getDim()));
  else if (isa<arith::AddIOp, affine::AffineApplyOp>(op))
    get(op->getResult(0));

  auto assertion = dyn_cast<cf::AssertOp>(op);
  auto test =
      assertion ? assertion.getArg().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (!test)
    return;
  Size lhs = get(test.getLhs()), rhs = get(test.getRhs());
  if (!isUnknown(lhs))
    return;
  if (test.getPredicate() == arith::CmpIPredicate::sge && isCount(rhs)) {
    counts.insert(lhs.unknowns[0]);
  } else if (test.getPredicate() == arith::CmpIPredicate::eq &&
             isUnknown(rhs) && lhs != rhs) {
    if (isCount(lhs))
      counts.insert(rhs.unknowns[0]);
    aliases[lhs.unknowns[0]] = rhs.unknowns[0];
  }
}

Sizes::Shifted Sizes::split(const Size &size) const {
  if (size.isStatic())
    return {{0}, size.factor};
  if (isUnknown(size))
    if (auto found = shifts.find(size.unknowns[0]); found != shifts.end())
      return {resolve(found->second.base), found->second.offset};
  return {size, 0};
}

/// Returns `lhs + rhs` if that is a size, and else notes that `key` is that.
std::optional<Size> Sizes::add(Size::Unknown key, const Size &lhs,
                               const Size &rhs) {
  if (lhs.isStatic() && !rhs.isStatic())
    return add(key, rhs, lhs);
  auto [base, offset] = split(lhs);
  if (rhs.isStatic() && llvm::isInt<32>(offset) &&
      llvm::isInt<32>(rhs.factor)) {
    offset += rhs.factor;
    if (base.isStatic())
      return Size{offset};
    if (offset == 0)
      return base;
    shifts[key] = {base, offset};
  }
  Operation *op = key.first.getDefiningOp();
  for (const Sum &sum : sums) {
    Operation *earlier = sum.total.first.getDefiningOp();
    if (isOf(sum, lhs, rhs) && earlier->getBlock() == op->getBlock() &&
        earlier->isBeforeInBlock(op))
      return Size{1, {sum.total}};
  }
  // Each is compared with all before it.
  constexpr size_t kMaxSums = 1024;
  if (sums.size() < kMaxSums)
    sums.push_back({key, lhs, rhs});
  if (isCount(lhs) && isCount(rhs))
    counts.insert(key);
  return std::nullopt;
}

bool Sizes::isAtMost(Value lhs, Value rhs) {
  Shifted low = split(get(lhs)), high = split(get(rhs));
  if (low.base.isStatic() && low.offset <= 0 && isCount(get(rhs)))
    return true;
  return low.offset <= high.offset && isCount(high.base) &&
         (low.base == high.base || low.base.isStatic());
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
  if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    Size first = get(op->getOperand(0), dim);
    if (static_cast<int64_t>(concat.getDim()) != dim)
      return first;
    if (op->getNumOperands() == 2)
      return add({tensor, dim}, first, get(op->getOperand(1), dim));
  }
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
  Size::Unknown key(integer, Size::scalar);
  if (isa<arith::AddIOp>(op))
    return add(key, get(op->getOperand(0)), get(op->getOperand(1)));
  if (isa<arith::SubIOp>(op))
    return add(key, get(op->getOperand(0)), Size{-1} * get(op->getOperand(1)));
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
    AffineMap map = apply.getAffineMap();
    auto getTerm = [&](AffineExpr term) -> std::optional<Size> {
      if (auto constant = dyn_cast<AffineConstantExpr>(term))
        return Size{constant.getValue()};
      if (auto symbol = dyn_cast<AffineSymbolExpr>(term))
        return get(apply.getSymbolOperands()[symbol.getPosition()]);
      return std::nullopt;
    };
    auto sum = dyn_cast<AffineBinaryOpExpr>(map.getResult(0));
    if (sum && sum.getKind() == AffineExprKind::Add)
      if (auto lhs = getTerm(sum.getLHS()), rhs = getTerm(sum.getRHS());
          lhs && rhs)
        return add(key, *lhs, *rhs);
  }
  // A front end clamps the ends of a slice, and asks of each size of a view
  // whether it is -1.
  if (isa<arith::MinSIOp, arith::MaxSIOp>(op))
    for (unsigned low : {0, 1})
      if (isAtMost(op->getOperand(low), op->getOperand(1 - low)))
        return get(op->getOperand(isa<arith::MinSIOp>(op) ? low : 1 - low));
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
    if (test && test.getPredicate() == arith::CmpIPredicate::slt &&
        isAtMost(test.getRhs(), test.getLhs()))
      return get(select.getFalseValue());
  }
  return std::nullopt;
}
