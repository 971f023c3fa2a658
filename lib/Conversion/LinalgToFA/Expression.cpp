//===- Expression.cpp - Elements as graphs of scalar ops ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Expression.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

const Axes &Expression::getIndexAxes() const {
  return element.index[cast<linalg::IndexOp>(getOp()).getDim()];
}

static void addInPostOrder(const Expression *expression,
                           SetVector<const Expression *> &order) {
  if (order.contains(expression))
    return;
  for (const Expression *operand : expression->operands)
    addInPostOrder(operand, order);
  order.insert(expression);
}

SetVector<const Expression *>
fa::raising::getPostOrder(const Expression *root) {
  SetVector<const Expression *> order;
  addInPostOrder(root, order);
  return order;
}

static TypedAttr getUniformConstant(Value value) {
  TypedAttr constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return {};
  if (auto splat = dyn_cast<SplatElementsAttr>(constant))
    constant = dyn_cast<TypedAttr>(splat.getSplatValue<Attribute>());
  return isa_and_present<IntegerAttr, FloatAttr>(constant) ? constant : nullptr;
}

static bool isComputed(const Element &element) {
  Operation *op = element.getOp();
  if (!op || op->getNumResults() != 1)
    return false;
  if (!isInBody(element.value))
    return isa<TensorType>(element.value.getType()) &&
           op->hasTrait<OpTrait::Elementwise>();
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return !isInBody(extract.getTensor());
  return op->hasTrait<OpTrait::Elementwise>() || isa<affine::AffineApplyOp>(op);
}

Expression Expressions::build(Element element, unsigned depth) {
  Expression made{Expression::Opaque, element};
  if (std::optional<APFloat> number = tracer.getConstant(element)) {
    made.constant = FloatAttr::get(made.getType(), *number);
  } else {
    made.constant = getUniformConstant(element.value);
  }
  if (made.constant) {
    made.kind = Expression::Constant;
  } else if (isa_and_nonnull<linalg::IndexOp>(made.getOp())) {
    made.kind = Expression::Index;
  } else if (isComputed(element) && depth < kMaxDepth &&
             all.size() < kMaxCount) {
    made.kind = Expression::Computed;
    unsigned first = isa<tensor::ExtractOp>(made.getOp());
    for (unsigned number : llvm::seq(first, made.getOp()->getNumOperands()))
      made.operands.push_back(get(element.getOperand(number), depth + 1));
  }
  return made;
}

const Expression *Expressions::get(const Element &start, unsigned depth) {
  // A slice is read in place, unless it is cut from a broadcast.
  std::optional<Element> holder;
  bool isSliced = false;
  Element element = start;
  while (true) {
    if (isa<RankedTensorType>(element.value.getType()) &&
        !isInBody(element.value) &&
        (!isSliced ||
         tracer.getRoots(element).size() < tracer.getRoots(*holder).size()))
      holder = element;
    std::optional<Element> source = tracer.step(element);
    if (!source)
      break;
    isSliced |=
        holder && isa_and_nonnull<tensor::ExtractSliceOp>(element.getOp());
    element = *source;
  }
  const Expression *&slot =
      known[{element.value.getAsOpaquePointer(), element.index}];
  if (!slot) {
    Expression made = build(element, depth);
    made.holder = holder;
    slot = &all.emplace_back(made);
  }
  return slot;
}

bool Expressions::isSame(const Element &lhs, const Element &rhs) {
  return isSame(get(lhs), get(rhs));
}

static const Expression *skipRounding(const Expression *expression) {
  while (!expression->operands.empty() && isRounding(expression->getOp()))
    expression = expression->operands[0];
  return expression;
}

bool Expressions::isSame(const Expression *lhs, const Expression *rhs) {
  lhs = skipRounding(lhs);
  rhs = skipRounding(rhs);
  if (equal.contains({lhs, rhs}) || tracer.isSame(lhs->element, rhs->element))
    return true;
  if (lhs->kind != rhs->kind || lhs->kind == Expression::Opaque)
    return false;
  if (lhs->kind == Expression::Constant)
    return lhs->constant == rhs->constant;
  if (lhs->kind == Expression::Index)
    return tracer.flatten(lhs->getIndexAxes()) ==
           tracer.flatten(rhs->getIndexAxes());

  // Fusion computes an element again wherever it is used.
  Operation *left = lhs->getOp(), *right = rhs->getOp();
  if (left->getName() != right->getName() || lhs->getType() != rhs->getType() ||
      left->getAttrDictionary() != right->getAttrDictionary() ||
      (isa<tensor::ExtractOp>(left) &&
       left->getOperand(0) != right->getOperand(0)) ||
      !llvm::equal(
          lhs->operands, rhs->operands,
          [&](auto *first, auto *second) { return isSame(first, second); }))
    return false;
  equal.insert({lhs, rhs});
  return true;
}

Axes Expressions::getRoots(const Expression *expression) const {
  SetVector<unsigned, Axes> roots;
  for (const Expression *part : getPostOrder(expression)) {
    if (part->kind == Expression::Index)
      roots.insert_range(tracer.getRoots(part->getIndexAxes()));
    else if (part->kind == Expression::Opaque &&
             !isa_and_nonnull<tensor::DimOp>(part->getOp()))
      roots.insert_range(tracer.getRoots(part->element));
  }
  return roots.takeVector();
}

bool Expressions::varies(const Expression *expression,
                         ArrayRef<unsigned> axes) const {
  Axes roots = getRoots(expression);
  return llvm::any_of(tracer.getRoots(axes), [&](unsigned axis) {
    return llvm::is_contained(roots, axis);
  });
}
