//===- Tracer.cpp - Follow an element back through linalg -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tracer.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

static linalg::LinalgOp getOwner(Value scalar) {
  return dyn_cast<linalg::LinalgOp>(scalar.getParentBlock()->getParentOp());
}

bool fa::raising::isInBody(Value value) { return getOwner(value); }

/// StableHLO's reductions put each scalar into a tensor and take it out again.
static Value unbox(Value value) {
  while (auto extract = value.getDefiningOp<tensor::ExtractOp>()) {
    auto box = extract.getTensor().getDefiningOp<tensor::FromElementsOp>();
    if (!box || box->getNumOperands() != 1)
      break;
    value = box->getOperand(0);
  }
  return value;
}

static Element at(Value value, ArrayRef<Axes> index) {
  value = unbox(value);
  if (isa<TensorType>(value.getType()) || getOwner(value))
    return {value, SmallVector<Axes, 4>(index)};
  return {value, {}};
}

Element Element::getOperand(unsigned number) const {
  return at(getOp()->getOperand(number), index);
}

/// Whether each index is a loop's, or 0 in a dimension of size 1.
static bool hasPlainMaps(linalg::LinalgOp op) {
  return op.hasPureTensorSemantics() &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           AffineMap map = op.getMatchingIndexingMap(&operand);
           for (auto [index, size] :
                llvm::zip(map.getResults(), op.getShape(&operand)))
             if (!isa<AffineDimExpr>(index) && !(index == 0 && size == 1))
               return false;
           return true;
         });
}

/// The scalar that a `linalg` op yields for an element of its result. The
/// loops of a reduction are left without axes.
static std::optional<Element> enter(const Element &element) {
  auto op = dyn_cast_or_null<linalg::LinalgOp>(element.getOp());
  if (!op || !hasPlainMaps(op))
    return std::nullopt;
  auto result = cast<OpResult>(element.value);
  AffineMap map = op.getIndexingMapMatchingResult(result);
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray()))
    if (map.isFunctionOfDim(loop) != (kind == utils::IteratorType::parallel))
      return std::nullopt;
  SmallVector<Axes> loops(op.getNumLoops());
  for (auto [index, axes] : llvm::zip(map.getResults(), element.index))
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      loops[loop.getPosition()] = axes;
  Operation *yield = op.getBlock()->getTerminator();
  return at(yield->getOperand(result.getResultNumber()), loops);
}

bool fa::raising::isRounding(Operation *op) {
  return isa_and_nonnull<arith::ExtFOp>(op) ||
         (isa_and_nonnull<arith::TruncFOp>(op) &&
          getElementTypeOrSelf(op->getResult(0)).getIntOrFloatBitWidth() >= 16);
}

Axes Tracer::addAxis(const Size &size, std::optional<unsigned> viewed) {
  if (size.isOne())
    return {};
  table.push_back({.size = size, .viewed = viewed});
  return {static_cast<unsigned>(table.size() - 1)};
}

/// Returns the index into a dimension of `size`. Equal views share an axis.
Axes Tracer::getView(const Size &size, const View &view) {
  if (size == view.extent && view.offset.factor == 0 && view.stride == 1)
    return view.over;
  for (auto [number, axis] : llvm::enumerate(table))
    if (axis.size == size && axis.view == view)
      return {static_cast<unsigned>(number)};
  Axes added = addAxis(size, table.size());
  if (!added.empty())
    table.back().view = view;
  return added;
}

Axes Tracer::flatten(ArrayRef<unsigned> axes) const {
  Axes flat;
  for (unsigned axis : axes)
    flat.append(table[axis].parts.empty() ? Axes{axis}
                                          : flatten(table[axis].parts));
  return flat;
}

Axes Tracer::getRoots(ArrayRef<unsigned> axes) const {
  SetVector<unsigned, Axes> roots;
  for (unsigned axis : flatten(axes)) {
    std::optional<unsigned> viewed = table[axis].viewed;
    roots.insert_range(viewed ? getRoots(table[*viewed].view->over)
                              : Axes{axis});
  }
  return roots.takeVector();
}

static Axes join(ArrayRef<Axes> index) {
  Axes all;
  for (const Axes &axes : index)
    all.append(axes);
  return all;
}

Axes Tracer::getRoots(const Element &element) const {
  return getRoots(join(element.index));
}

bool Tracer::has(const Element &element, ArrayRef<unsigned> axes) const {
  return llvm::any_of(getRoots(element), [&](unsigned axis) {
    return llvm::is_contained(axes, axis);
  });
}

bool Tracer::isSame(const Element &lhs, const Element &rhs) const {
  return lhs.value == rhs.value &&
         llvm::equal(lhs.index, rhs.index,
                     [&](const Axes &first, const Axes &second) {
                       return flatten(first) == flatten(second);
                     });
}

Size Tracer::getSize(ArrayRef<unsigned> axes) const {
  Size size;
  for (unsigned axis : axes)
    size = size * table[axis].size;
  return size;
}

Element Tracer::start(Value tensor) {
  Element element{tensor, {}};
  for (int64_t dim : llvm::seq(cast<ShapedType>(tensor.getType()).getRank()))
    element.index.push_back(addAxis(sizes.get(tensor, dim)));
  return element;
}

/// Shares `group` out among `dims` of `source`, splitting axes where needed.
bool Tracer::regroup(const Axes &group, ArrayRef<int64_t> dims,
                     Element &source) {
  SmallVector<Size> wanted = llvm::map_to_vector(
      dims, [&](int64_t dim) { return sizes.get(source.value, dim); });
  // The totals are equal, which gives a lone dynamic size in our own terms.
  auto isDynamic = [](const Size &size) { return !size.isStatic(); };
  if (llvm::count_if(wanted, isDynamic) == 1) {
    std::optional<Size> rest = getSize(group);
    for (const Size &size : wanted)
      if (rest && size.isStatic())
        rest = *rest / size;
    if (!rest)
      return false;
    *llvm::find_if(wanted, isDynamic) = *rest;
  }
  Axes left = flatten(group);
  for (auto [dim, size] : llvm::zip(dims, wanted)) {
    while (!size.isOne()) {
      if (left.empty())
        return false;
      unsigned axis = left.front();
      left.erase(left.begin());
      if (std::optional<Size> rest = size / table[axis].size) {
        source.index[dim].push_back(axis);
        size = *rest;
        continue;
      }
      std::optional<Size> inner = table[axis].size / size;
      if (!inner)
        return false;
      Axes parts = addAxis(size, table[axis].viewed);
      parts.append(addAxis(*inner, table[axis].viewed));
      table[axis].parts = parts;
      left.insert(left.begin(), parts.begin(), parts.end());
    }
  }
  return left.empty();
}

std::optional<Element> Tracer::stepThroughReshape(const Element &element) {
  Operation *op = element.getOp();
  auto type = dyn_cast<RankedTensorType>(op->getOperand(0).getType());
  if (!type)
    return std::nullopt;
  Element source{op->getOperand(0), SmallVector<Axes, 4>(type.getRank())};
  if (isa<tensor::CastOp>(op)) {
    source.index = element.index;
  } else if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    for (auto [dim, group] : llvm::enumerate(expand.getReassociationIndices()))
      for (int64_t part : group)
        source.index[dim].append(element.index[part]);
  } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    for (auto [dim, dims] : llvm::enumerate(collapse.getReassociationIndices()))
      if (!regroup(element.index[dim], dims, source))
        return std::nullopt;
  } else if (!regroup(join(element.index),
                      llvm::to_vector(llvm::seq(type.getRank())), source)) {
    return std::nullopt;
  }
  return source;
}

std::optional<Element> Tracer::stepThroughSlice(const Element &element) {
  auto slice = cast<tensor::ExtractSliceOp>(element.getOp());
  Element source{slice.getSource(), {}};
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  ArrayRef<Axes> left = element.index;
  for (auto [dim, stride] : llvm::enumerate(slice.getStaticStrides())) {
    if (ShapedType::isDynamic(stride))
      return std::nullopt;
    View view{dropped[dim] ? Axes() : left.consume_front(),
              sizes.get(slice.getMixedSizes()[dim]),
              sizes.get(slice.getMixedOffsets()[dim]), stride};
    source.index.push_back(getView(sizes.get(source.value, dim), view));
  }
  return source;
}

/// torch-mlir broadcasts dynamic sizes by reading at `size == 1 ? 0 : index`.
std::optional<Element> Tracer::stepThroughExtract(const Element &element) {
  auto extract = cast<tensor::ExtractOp>(element.getOp());
  Element source{extract.getTensor(), {}};
  if (getOwner(source.value))
    return std::nullopt;
  for (auto [dim, operand] : llvm::enumerate(extract.getIndices())) {
    Size size = sizes.get(source.value, static_cast<int64_t>(dim));
    Value index = operand;
    if (size.isOne()) {
      source.index.emplace_back();
      continue;
    }
    if (auto select = index.getDefiningOp<arith::SelectOp>()) {
      auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
      if (test && test.getPredicate() == arith::CmpIPredicate::eq &&
          matchPattern(test.getRhs(), m_One()) &&
          matchPattern(select.getTrueValue(), m_Zero()) &&
          sizes.get(test.getLhs()) == size)
        index = select.getFalseValue();
    }
    auto loop = index.getDefiningOp<linalg::IndexOp>();
    if (!loop)
      return std::nullopt;
    const Axes &over = element.index[loop.getDim()];
    Size extent = sizes.getLoop(loop->getParentOp(), loop.getDim());
    source.index.push_back(
        getSize(over) == size
            ? over
            : getView(size, {over, extent, /*offset=*/{0}, /*stride=*/1,
                             /*stretches=*/index != operand}));
  }
  return source;
}

std::optional<Element> Tracer::step(const Element &element) {
  if (auto argument = dyn_cast<BlockArgument>(element.value)) {
    linalg::LinalgOp op = getOwner(argument);
    if (!op || argument.getArgNumber() >= op.getNumDpsInputs())
      return std::nullopt;
    OpOperand *operand = op.getDpsInputOperand(argument.getArgNumber());
    Element source{operand->get(), {}};
    for (AffineExpr index : op.getMatchingIndexingMap(operand).getResults()) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      source.index.push_back(loop ? element.index[loop.getPosition()] : Axes());
    }
    return source;
  }
  Operation *op = element.getOp();
  if (isa<tensor::SplatOp>(op) ||
      (isa<tensor::FromElementsOp>(op) && op->getNumOperands() == 1))
    return element.getOperand(0);
  if (isa<tensor::ExtractSliceOp>(op))
    return stepThroughSlice(element);
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
          tensor::ReshapeOp>(op))
    return stepThroughReshape(element);
  if (isa<tensor::ExtractOp>(op) && getOwner(element.value))
    return stepThroughExtract(element);
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (structured && structured.getNumReductionLoops() == 0)
    return enter(element);
  return std::nullopt;
}

Element Tracer::resolve(Element element) {
  while (true) {
    if (std::optional<Element> source = step(element))
      element = *source;
    else if (isRounding(element.getOp()))
      element = element.getOperand(0);
    else
      return element;
  }
}

std::optional<Element> Tracer::findSource(Element element) {
  std::optional<Element> found;
  while (true) {
    Type type = getElementTypeOrSelf(element.value);
    if (!getOwner(element.value) &&
        isa<RankedTensorType>(element.value.getType()) &&
        (type.isF32() || type.isF16() || type.isBF16()))
      found = element;
    if (isa_and_nonnull<tensor::ExtractSliceOp>(element.getOp()))
      return found;
    if (std::optional<Element> source = step(element))
      element = *source;
    else if (isa_and_nonnull<arith::ExtFOp>(element.getOp()))
      element = element.getOperand(0);
    else
      return found;
  }
}

std::optional<APFloat> Tracer::getConstant(Element element) {
  while (std::optional<Element> source = step(element))
    element = *source;
  APFloat constant(0.0);
  if (matchPattern(element.value, m_ConstantFloat(&constant)))
    return constant;
  if (!isRounding(element.getOp()))
    return std::nullopt;
  std::optional<APFloat> source = getConstant(element.getOperand(0));
  auto type = cast<FloatType>(getElementTypeOrSelf(element.value));
  bool isInexact = false;
  if (source)
    source->convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                    &isInexact);
  return source;
}

std::optional<Reduction> Tracer::getReduction(Element element,
                                              const Axes *over) {
  element = resolve(element);
  std::optional<Element> body = enter(element);
  Operation *combiner = body ? body->getOp() : nullptr;
  if (!body || !combiner || combiner->getNumOperands() != 2)
    return std::nullopt;
  auto op = cast<linalg::LinalgOp>(element.getOp());
  OpOperand *init =
      op.getDpsInitOperand(cast<OpResult>(element.value).getResultNumber());
  Value accumulator = op.getMatchingBlockArgument(init);
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  bool leads = unbox(combiner->getOperand(0)) == accumulator;
  if ((!leads && unbox(combiner->getOperand(1)) != accumulator) ||
      (over && loops.size() != 1))
    return std::nullopt;
  Axes axes;
  for (unsigned loop : loops) {
    Size size = sizes.getLoop(op, loop);
    if (over && size.factor != getSize(*over).factor)
      return std::nullopt;
    body->index[loop] = over ? *over : addAxis(size);
    axes.append(body->index[loop]);
  }
  Element input = body->getOperand(leads);
  return Reduction{op, combiner, input, {init->get(), element.index}, axes};
}
