//===- Arranger.cpp - Give tensors the dimensions of fa.attention ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arranger.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;
using namespace mlir::fa::raising;

Value Indexer::pick(Value index, ArrayRef<unsigned> axes, unsigned axis) {
  ArrayRef<unsigned> inner(llvm::find(axes, axis) + 1, axes.end());
  index = scalars.make<arith::DivSIOp>(index, getSize(tracer.getSize(inner)));
  if (axis == axes.front())
    return index;
  return scalars.make<arith::RemSIOp>(index, getSize(tracer.getSize(axis)));
}

Value Indexer::build(ArrayRef<unsigned> axes) {
  auto multiplyAdd = [&](Value lhs, Value rhs, Value addend) {
    return scalars.make<arith::AddIOp>(scalars.make<arith::MulIOp>(lhs, rhs),
                                       addend);
  };
  Value zero = scalars.getInteger(0);
  if (axes.size() != 1)
    return axes.empty() ? zero
                        : multiplyAdd(build(axes.drop_back()),
                                      getSize(tracer.getSize(axes.back())),
                                      build(axes.back()));
  const Axis &axis = tracer.getAxis(axes[0]);
  if (axis.view && axis.view->stretches) {
    Value isOne = scalars.make<arith::CmpIOp>(
        arith::CmpIPredicate::eq, getSize(axis.size), scalars.getInteger(1));
    return scalars.make<arith::SelectOp>(isOne, zero, build(axis.view->over));
  }
  if (axis.view)
    return multiplyAdd(build(axis.view->over),
                       scalars.getInteger(axis.view->stride),
                       getSize(axis.view->offset));
  if (!axis.parts.empty())
    return build(axis.parts);
  if (axis.viewed)
    return pick(build(*axis.viewed), tracer.flatten(*axis.viewed), axes[0]);
  return getRoot(axes[0]);
}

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

/// Goes by which operands vary along each axis of the result. Where that leaves
/// a choice, each gives the same result.
Arranger::Arranger(ImplicitLocOpBuilder &b, const Tracer &tracer,
                   const Expressions &all, const Attention &found)
    : keys(tracer.flatten(found.keys)), b(b), tracer(tracer) {
  auto isOfSinks = [&](unsigned axis) {
    return found.sinks && tracer.has(*found.sinks, axis);
  };
  auto isOfScores = [&](unsigned axis) {
    return all.varies(found.scores, axis) || isOfSinks(axis);
  };
  auto isOfQueries = [&](unsigned axis) {
    return !tracer.has(found.key, axis) && !tracer.has(found.value, axis) &&
           !llvm::is_contained(keys, axis);
  };
  for (const Axes &dim : found.weights) {
    Axes axes = tracer.getRoots(dim);
    if (!axes.empty() && llvm::all_of(axes, isOfQueries) &&
        llvm::none_of(axes, isOfSinks))
      rows = axes;
  }
  Axes group;
  for (unsigned axis : tracer.getRoots(found.output)) {
    if (!isOfQueries(axis))
      (isOfScores(axis) ? keyHeads : valueDepth).push_back(axis);
    else if (!llvm::is_contained(rows, axis))
      group.push_back(axis);
  }
  bool leadsQuery = found.query.index.size() >= 4 &&
                    tracer.getRoots(found.query.index[0]) == keyHeads;
  if (!keyHeads.empty() && !isOfSinks(keyHeads.front()) &&
      (keyHeads.size() > 1 || leadsQuery ||
       !tracer.getSize(keyHeads).isStatic())) {
    batch = {keyHeads.front()};
    keyHeads.erase(keyHeads.begin());
  }
  heads = keyHeads;
  heads.append(group);
}

SmallVector<OpFoldResult> Arranger::buildSizes(const Shape &dims) {
  return llvm::map_to_vector(
      dims, [&](const Axes &axes) { return tracer.getSize(axes).build(b); });
}

RankedTensorType Arranger::getType(const Shape &dims, Type element) const {
  auto extent = [&](const Axes &a) { return tracer.getSize(a).getExtent(); };
  return RankedTensorType::get(llvm::map_to_vector(dims, extent), element);
}

/// Transposes, broadcasts and converts.
Value Arranger::copy(Value tensor, const Shape &from, const Shape &to,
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

/// Does the same for an element that is behind a view.
Value Arranger::gather(const Element &element, const Shape &to, Type type) {
  auto init = tensor::EmptyOp::create(b, buildSizes(to), type);
  auto op = linalg::GenericOp::create(
      b, init.getType(), ValueRange(), init.getResult(),
      b.getMultiDimIdentityMap(to.size()),
      SmallVector(to.size(), utils::IteratorType::parallel));
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&op.getRegion(), {}, type, b.getLoc());
  auto cast = [&](Type to, Value index) {
    return b.createOrFold<arith::IndexCastOp>(to, index);
  };
  Scalars scalars(b);
  Indexer indexer{
      scalars, tracer,
      [&](unsigned axis) {
        uint64_t loop = llvm::find(to, Axes{axis}) - to.begin();
        return cast(b.getI64Type(), linalg::IndexOp::create(b, loop));
      },
      [&](const Size &size) {
        return cast(b.getI64Type(), getValueOrCreateConstantIndexOp(
                                        b, b.getLoc(), size.build(b)));
      }};
  auto indices = llvm::map_to_vector(element.index, [&](const Axes &axes) {
    return cast(b.getIndexType(), indexer.build(axes));
  });
  Value held = tensor::ExtractOp::create(b, element.value, indices);
  linalg::YieldOp::create(
      b, convertScalarToDtype(b, b.getLoc(), held, type, false));
  eraseUnused(*op.getBody());
  return op.getResult(0);
}

Value Arranger::expand(Value tensor, const Shape &to,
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

Value Arranger::arrange(const Element &element, const Shape &to, Type type) {
  Shape from = llvm::map_to_vector<4>(
      element.index, [&](const Axes &axes) { return tracer.flatten(axes); });
  SmallVector<ReassociationIndices> fromGroups, toGroups;
  Shape fromAxes = separate(from, fromGroups), toAxes = separate(to, toGroups);
  auto collapse = [&](Value tensor) -> Value {
    if (toAxes == to)
      return tensor;
    return tensor::CollapseShapeOp::create(b, tensor, toGroups);
  };
  if (llvm::any_of(fromAxes, [&](const Axes &axes) {
        return !axes.empty() && tracer.getAxis(axes[0]).viewed;
      }))
    return collapse(gather(element, toAxes, type));

  Type held = getElementTypeOrSelf(element.value);
  Value tensor =
      b.createOrFold<tensor::CastOp>(getType(from, held), element.value);
  if (llvm::all_of(from, [&](const Axes &axes) {
        return axes.empty() || llvm::is_contained(to, axes);
      }))
    return copy(tensor, from, to, type);

  if (fromAxes != from)
    tensor = expand(tensor, fromAxes, fromGroups);
  // A reshape of a slice is no more contiguous than the slice.
  if (fromAxes == toAxes && mayBeStrided(element.value) && fromAxes != from)
    return arrange({copy(element.value, from, from, held), from}, to, type);
  return collapse(copy(tensor, fromAxes, toAxes, type));
}

Value Arranger::arrangeLikeScores(const Element &element) {
  Shape dims = {batch, heads, rows, keys};
  for (Axes &axes : dims)
    if (!tracer.has(element, axes))
      axes.clear();
  return arrange(element, dims, getElementTypeOrSelf(element.value));
}
