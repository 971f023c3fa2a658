//===- Build.cpp - Build fa.attention from a match ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Attention.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::raising;

/// The axes of each dimension of a tensor.
using Shape = SmallVector<Axes, 4>;

/// Gives each axis a dimension of its own.
static Shape separate(const Shape &dims,
                      SmallVector<ReassociationIndices> &groups) {
  Shape separated;
  for (const Axes &axes : dims) {
    groups.emplace_back();
    for (size_t part : llvm::seq(std::max<size_t>(axes.size(), 1))) {
      groups.back().push_back(static_cast<int64_t>(separated.size()));
      separated.push_back(axes.empty() ? Axes() : Axes{axes[part]});
    }
  }
  return separated;
}

/// Whether bufferization may give the last dimension a stride other than 1.
static bool mayBeStrided(Value tensor) {
  auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>();
  return slice && (!slice.hasUnitStride() || slice.getDroppedDims().any() ||
                   mayBeStrided(slice.getSource()));
}

namespace {
class AttentionBuilder {
public:
  AttentionBuilder(ImplicitLocOpBuilder &b, const Tracer &tracer,
                   const Attention &found)
      : b(b), tracer(tracer), found(found) {}

  Value build();

private:
  void assignAxes();
  Value arrange(const Element &element, const Shape &to, Type type);
  Value copy(Value tensor, const Shape &from, const Shape &to, Type type);
  Value expand(Value tensor, const Shape &to,
               ArrayRef<ReassociationIndices> groups);
  Value arrangeLikeScores(const Element &element);
  Value buildNumber(const Term &term);
  void buildScoreRegion(AttentionOp op, ArrayRef<Step> steps);

  bool has(const Element &element, unsigned axis) const {
    return llvm::is_contained(tracer.getAxes(element), axis);
  }
  SmallVector<OpFoldResult> buildSizes(const Shape &dims) {
    return llvm::map_to_vector(
        dims, [&](const Axes &axes) { return tracer.getSize(axes).build(b); });
  }
  RankedTensorType getType(const Shape &dims, Type element) const {
    auto extent = [&](const Axes &a) { return tracer.getSize(a).getExtent(); };
    return RankedTensorType::get(llvm::map_to_vector(dims, extent), element);
  }

  ImplicitLocOpBuilder &b;
  const Tracer &tracer;
  const Attention &found;
  Axes batch, heads, keyHeads, rows, keys, valueDepth;
};
} // namespace

/// Shares the result's axes out by which operands vary along them. Where that
/// leaves a choice, each gives the same result.
void AttentionBuilder::assignAxes() {
  auto isOfScores = [&](unsigned axis) {
    return has(found.query, axis) || has(found.key, axis) ||
           llvm::any_of(found.steps, [&](const Step &step) {
             return has(step.term.source, axis) || has(step.condition, axis);
           });
  };
  auto isOfQueries = [&](unsigned axis) {
    return !has(found.key, axis) && !has(found.value, axis);
  };
  for (const Axes &dim : found.output.index)
    if (llvm::all_of(tracer.flatten(dim), isOfQueries))
      rows = tracer.flatten(dim);
  Axes group;
  for (unsigned axis : tracer.getAxes(found.output)) {
    if (!isOfQueries(axis))
      (isOfScores(axis) ? keyHeads : valueDepth).push_back(axis);
    else if (!llvm::is_contained(rows, axis))
      group.push_back(axis);
  }
  bool leadsQuery = found.query.index.size() == 4 &&
                    tracer.flatten(found.query.index[0]) == keyHeads;
  if (!keyHeads.empty() && (keyHeads.size() > 1 || leadsQuery ||
                            !tracer.getSize(keyHeads).isStatic())) {
    batch = {keyHeads.front()};
    keyHeads.erase(keyHeads.begin());
  }
  heads = keyHeads;
  heads.append(group);
  keys = tracer.flatten(found.keys);
}

/// Transposes, broadcasts and converts.
Value AttentionBuilder::copy(Value tensor, const Shape &from, const Shape &to,
                             Type type) {
  if (from == to && getElementTypeOrSelf(tensor) == type &&
      !mayBeStrided(tensor))
    return tensor;
  auto indices = llvm::map_to_vector(from, [&](const Axes &axes) {
    return axes.empty() ? b.getAffineConstantExpr(0)
                        : b.getAffineDimExpr(llvm::find(to, axes) - to.begin());
  });
  Value init = tensor::EmptyOp::create(b, buildSizes(to), type);
  SmallVector<AffineMap> maps = {
      AffineMap::get(to.size(), 0, indices, b.getContext()),
      b.getMultiDimIdentityMap(to.size())};
  SmallVector<utils::IteratorType> loops(to.size(),
                                         utils::IteratorType::parallel);
  auto body = [&](OpBuilder &nested, Location loc, ValueRange arguments) {
    linalg::YieldOp::create(
        nested, loc,
        convertScalarToDtype(nested, loc, arguments[0], type, false));
  };
  return linalg::GenericOp::create(b, init.getType(), tensor, init, maps, loops,
                                   body)
      .getResult(0);
}

Value AttentionBuilder::expand(Value tensor, const Shape &to,
                               ArrayRef<ReassociationIndices> groups) {
  RankedTensorType type = getType(to, getElementTypeOrSelf(tensor));
  SmallVector<OpFoldResult> sizes = buildSizes(to);
  auto isDynamic = [&](int64_t dim) { return type.isDynamicDim(dim); };
  if (llvm::all_of(groups, [&](const ReassociationIndices &group) {
        return llvm::count_if(group, isDynamic) <= 1;
      }))
    return tensor::ExpandShapeOp::create(b, type, tensor, groups, sizes);
  // Upstream crashes on lowering an expansion into two dynamic sizes, and
  // does not lower a reshape whose shape holds `index`.
  auto extents = llvm::map_to_vector(sizes, [&](OpFoldResult size) {
    return b.createOrFold<arith::IndexCastOp>(
        b.getI64Type(), getValueOrCreateConstantIndexOp(b, b.getLoc(), size));
  });
  Value shape = tensor::FromElementsOp::create(b, extents);
  return tensor::ReshapeOp::create(b, type, tensor, shape);
}

Value AttentionBuilder::arrange(const Element &element, const Shape &to,
                                Type type) {
  Shape from = llvm::map_to_vector<4>(
      element.index, [&](const Axes &axes) { return tracer.flatten(axes); });
  Type held = getElementTypeOrSelf(element.value);
  Value tensor =
      b.createOrFold<tensor::CastOp>(getType(from, held), element.value);
  if (llvm::all_of(from, [&](const Axes &axes) {
        return axes.empty() || llvm::is_contained(to, axes);
      }))
    return copy(tensor, from, to, type);

  SmallVector<ReassociationIndices> fromGroups, toGroups;
  Shape fromAxes = separate(from, fromGroups), toAxes = separate(to, toGroups);
  if (fromAxes != from)
    tensor = expand(tensor, fromAxes, fromGroups);
  // A reshape of a slice is no more contiguous than the slice.
  if (fromAxes == toAxes && mayBeStrided(element.value) && fromAxes != from)
    return arrange({copy(element.value, from, from, held), from}, to, type);
  tensor = copy(tensor, fromAxes, toAxes, type);
  if (toAxes != to)
    tensor = tensor::CollapseShapeOp::create(b, tensor, toGroups);
  return tensor;
}

Value AttentionBuilder::arrangeLikeScores(const Element &element) {
  Shape dims = {batch, heads, rows, keys};
  for (Axes &axes : dims)
    if (llvm::none_of(axes, [&](unsigned axis) { return has(element, axis); }))
      axes.clear();
  return arrange(element, dims, getElementTypeOrSelf(element.value));
}

Value AttentionBuilder::buildNumber(const Term &term) {
  if (term.constant)
    return arith::ConstantOp::create(
        b, b.getFloatAttr(b.getF32Type(), term.constant->convertToDouble()));
  Value number = term.source.value;
  if (auto type = dyn_cast<RankedTensorType>(number.getType())) {
    Value zero = arith::ConstantIndexOp::create(b, 0);
    number = tensor::ExtractOp::create(
        b, number, SmallVector<Value>(type.getRank(), zero));
  }
  return convertScalarToDtype(b, b.getLoc(), number, b.getF32Type(), false);
}

void AttentionBuilder::buildScoreRegion(AttentionOp op, ArrayRef<Step> steps) {
  OpBuilder::InsertionGuard guard(b);
  Type f32 = b.getF32Type(), i32 = b.getI32Type();
  Block *block = b.createBlock(&op.getScore(), {}, {f32, i32, i32, i32, i32},
                               SmallVector<Location>(5, b.getLoc()));
  auto outside = [&](auto build) {
    OpBuilder::InsertionGuard inside(b);
    b.setInsertionPoint(op);
    return build();
  };
  // With `top_left`, a query's position is its row.
  op.setAlignment(Alignment::TopLeft);
  auto read = [&](const Element &element) -> Value {
    Value tensor = outside([&] { return arrangeLikeScores(element); });
    return ReadOp::create(b, getElementTypeOrSelf(tensor), tensor,
                          block->getArguments().drop_front(), true);
  };
  Value score = block->getArgument(0);
  for (const Step &step : steps) {
    Value term = tracer.getAxes(step.term.source).empty()
                     ? outside([&] { return buildNumber(step.term); })
                     : convertScalarToDtype(b, b.getLoc(),
                                            read(step.term.source), f32, false);
    if (step.kind == Step::Multiply)
      score = arith::MulFOp::create(b, score, term);
    else if (step.kind == Step::Divide)
      score = arith::DivFOp::create(b, score, term);
    else if (step.kind == Step::Add)
      score = arith::AddFOp::create(b, score, term);
    else if (step.kind == Step::Keep)
      score = arith::SelectOp::create(b, read(step.condition), score, term);
    else
      score = arith::SelectOp::create(b, read(step.condition), term, score);
  }
  YieldOp::create(b, score);
}

Value AttentionBuilder::build() {
  assignAxes();
  if (!isValidDepth(tracer.getSize(valueDepth)) ||
      tracer.getSize(tracer.getAxes(found.output)).factor == 0)
    return nullptr;

  ArrayRef<Step> steps = found.steps;
  Value scale = buildNumber({APFloat(1.0), {}}), bias, mask;
  for (; !steps.empty() && steps[0].kind <= Step::Divide;
       steps.consume_front()) {
    Value number = buildNumber(steps[0].term);
    scale = steps[0].kind == Step::Multiply
                ? b.createOrFold<arith::MulFOp>(scale, number)
                : b.createOrFold<arith::DivFOp>(scale, number);
  }
  if (!steps.empty() && steps[0].kind == Step::Add &&
      !tracer.getAxes(steps[0].term.source).empty())
    bias = arrangeLikeScores(steps.consume_front().term.source);
  // Only -inf hides a key. A row of any finite number has even weights.
  MaskAttrInterface namedMask;
  if (!steps.empty() && steps.back().kind >= Step::Keep) {
    const Step &last = steps.back();
    if (last.term.constant && last.term.constant->isNegInfinity()) {
      mask = arrangeLikeScores(steps.consume_back().condition);
      MaskAttrInterface dense = fa::DenseAttr::get(b.getContext());
      namedMask =
          last.kind == Step::Keep ? dense : NotAttr::get(b.getContext(), dense);
    }
  }

  Type input = getElementTypeOrSelf(found.query.value);
  if (input != getElementTypeOrSelf(found.key.value) ||
      input != getElementTypeOrSelf(found.value.value))
    input = b.getF32Type();
  Type output = getElementTypeOrSelf(found.output.value);
  Axes depth = tracer.flatten(found.depth);
  Shape dims = {batch, rows, heads, valueDepth};
  SmallVector<Value> operands = {
      arrange(found.query, {batch, rows, heads, depth}, input),
      arrange(found.key, {batch, keys, keyHeads, depth}, input),
      arrange(found.value, {batch, keys, keyHeads, valueDepth}, input),
      tensor::EmptyOp::create(b, buildSizes(dims), output)};
  auto op = AttentionOp::create(b, operands[0], operands[1], operands[2],
                                operands[3], namedMask);
  op.getScaleMutable().assign(scale);
  if (bias)
    op.getBiasMutable().assign(bias);
  if (mask)
    op.getDenseMaskMutable().assign(mask);
  if (!steps.empty())
    buildScoreRegion(op, steps);

  Shape original = llvm::map_to_vector<4>(
      found.output.index, [&](const Axes &a) { return tracer.flatten(a); });
  return b.createOrFold<tensor::CastOp>(
      found.output.value.getType(),
      arrange({op.getResult(0), dims}, original, output));
}

Value fa::raising::buildAttention(ImplicitLocOpBuilder &b, const Tracer &tracer,
                                  const Attention &attention) {
  return AttentionBuilder(b, tracer, attention).build();
}
