//===- Interfaces.cpp - Upstream's interfaces for the ops -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The loops of both ops are the batch, the queries and the heads. Those of
// attention are key heads, each of which goes with its group of query heads.

#include "fa/Dialect/FA/Transforms/Interfaces.h"

#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Support/Int.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/TilingInterface.h"

using namespace mlir;
using namespace mlir::fa;

static SmallVector<NamedOperand> getOutputs(DescriptionOpInterface op) {
  return llvm::filter_to_vector(
      op.getNamedOperands(),
      [](const NamedOperand &each) { return each.isOutput; });
}

namespace {
struct Span {
  OpFoldResult offset, size;
};

/// The part of a tensor that has the `Span`s given, and all of the rest.
struct Slice {
  Slice(IRBuilder &b, Value tensor)
      : tensor(tensor), sizes(tensor::getMixedSizes(b, b.getLoc(), tensor)),
        offsets(sizes.size(), b.getIndexAttr(0)) {}

  Slice &limit(std::optional<unsigned> dim, Span span) {
    if (dim) {
      offsets[*dim] = span.offset;
      sizes[*dim] = span.size;
    }
    return *this;
  }

  Value tensor;
  SmallVector<OpFoldResult> sizes, offsets;
};

/// One tile of an op's loops.
class Tiler {
public:
  Tiler(OpBuilder &builder, DescriptionOpInterface op,
        ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes)
      : b(op.getLoc(), builder), op(op),
        batch{offsets[kBatchDim], sizes[kBatchDim]},
        rows{offsets[kRowDim], sizes[kRowDim]},
        keyHeads{offsets[kHeadDim], sizes[kHeadDim]}, heads(keyHeads) {
    if (auto attention = dyn_cast<AttentionOp>(*op)) {
      OpFoldResult group = fold<arith::DivUIOp>(getHeads(attention.getQuery()),
                                                getHeads(attention.getKey()));
      heads = {fold<arith::MulIOp>(heads.offset, group),
               fold<arith::MulIOp>(heads.size, group)};
    }
  }

  /// Returns the tile's part of Q, O or an LSE.
  Slice getRows(const NamedOperand &operand) {
    Dims dims = operand.getDims();
    return Slice(b, operand.value)
        .limit(dims.batch, batch)
        .limit(dims.row, rows)
        .limit(dims.head, heads);
  }

  TilingResult build() {
    Operation *tile = b.clone(*op);
    b.setInsertionPoint(tile);
    if (auto attention = dyn_cast<AttentionOp>(tile)) {
      shiftRegions(attention);
      cutOperands(attention);
    } else {
      for (auto [use, operand] :
           llvm::zip(tile->getOpOperands(), op.getNamedOperands()))
        cut(use, getRows(operand));
    }
    for (auto [result, output] :
         llvm::zip(tile->getResults(),
                   getOutputs(cast<DescriptionOpInterface>(tile))))
      result.setType(output.getType());
    return {{tile}, SmallVector<Value>(tile->getResults()), slices};
  }

private:
  Value toValue(OpFoldResult index) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), index);
  }
  Int toInt(OpFoldResult index) {
    return {b,
            b.createOrFold<arith::IndexCastOp>(b.getI32Type(), toValue(index))};
  }
  template <typename Op>
  OpFoldResult fold(OpFoldResult lhs, OpFoldResult rhs) {
    Value left = toValue(lhs);
    return getAsOpFoldResult(b.createOrFold<Op>(left, toValue(rhs)));
  }
  OpFoldResult getHeads(Value tensor) {
    return tensor::getMixedSizes(b, b.getLoc(), tensor).end()[-2];
  }

  void cut(OpOperand &use, const Slice &slice) {
    slices.push_back(tensor::ExtractSliceOp::create(
        b, slice.tensor, slice.offsets, slice.sizes,
        SmallVector<OpFoldResult>(slice.sizes.size(), b.getIndexAttr(1))));
    use.set(slices.back()->getResult(0));
  }

  /// Cuts the first dimension of an operand that may be absent, or a scalar.
  void cut(const MutableOperandRange &operand, Span span) {
    for (OpOperand &use : operand)
      if (auto type = dyn_cast<RankedTensorType>(use.get().getType());
          type && type.getRank() > 0)
        cut(use, Slice(b, use.get()).limit(0, span));
  }

  void cutOperands(AttentionOp tile) {
    for (OpOperand &use :
         tile->getOpOperands().take_front(tile.getLse() ? 5 : 4)) {
      NamedOperand operand = op.getNamedOperands()[use.getOperandNumber()];
      Dims dims = operand.getDims();
      if (operand.name == "k" || operand.name == "v")
        cut(use,
            Slice(b, operand.value)
                .limit(tile.getPageTable() ? std::nullopt : dims.batch, batch)
                .limit(dims.head, keyHeads));
      else
        cut(use, getRows(operand));
    }
    cut(tile.getKvOffsetsMutable(),
        {batch.offset, fold<arith::AddIOp>(batch.size, b.getIndexAttr(1))});
    for (const MutableOperandRange &each :
         {tile.getQLengthsMutable(), tile.getKvLengthsMutable(),
          tile.getKvStartsMutable(), tile.getPageTableMutable()})
      cut(each, batch);
    cut(tile.getSinksMutable(), heads);
    cut(tile.getQScaleMutable(), heads);
    cut(tile.getKScaleMutable(), keyHeads);
    cut(tile.getVScaleMutable(), keyHeads);
  }

  /// Moves all that depends on a position into the regions, which then add the
  /// tile's origin to it, and read their tensors whole.
  void shiftRegions(AttentionOp tile) {
    expandMask(tile);
    expandScores(tile);
    tile.getSoftcapMutable().clear();
    tile.getBiasMutable().clear();
    tile.getAlibiSlopesMutable().clear();
    tile.getDocumentsMutable().clear();
    tile.getDenseMaskMutable().clear();

    Int firstRow = toInt(rows.offset);
    Int otherRows =
        toInt(tensor::getMixedSize(b, b.getLoc(), tile.getQuery(), kRowDim));
    otherRows = otherRows - toInt(rows.size);
    Value origins[] = {toInt(batch.offset), toInt(heads.offset),
                       tile.getAlignment() == Alignment::TopLeft
                           ? firstRow
                           : firstRow - otherRows};
    for (Region &region : tile->getRegions()) {
      if (region.empty())
        continue;
      for (auto [argument, origin] :
           llvm::zip(region.getArguments().take_back(4), origins))
        shift(argument, origin);
      for (IndexOp index : region.getOps<IndexOp>())
        if (index.getKind() == IndexKind::Row ||
            index.getKind() == IndexKind::QLength)
          shift(index,
                index.getKind() == IndexKind::Row ? firstRow : otherRows);
    }
  }

  void shift(Value value, Value origin) {
    if (value.use_empty())
      return;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(value);
    auto sum = arith::AddIOp::create(b, value, origin);
    value.replaceAllUsesExcept(sum, sum);
  }

  IRBuilder b;
  DescriptionOpInterface op;
  Span batch, rows, keyHeads, heads;
  SmallVector<Operation *> slices;
};

template <typename Op>
struct Tiling : TilingInterface::ExternalModel<Tiling<Op>, Op> {
  static constexpr size_t kLoops = 3;

  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *) const {
    return SmallVector<utils::IteratorType>(kLoops,
                                            utils::IteratorType::parallel);
  }

  SmallVector<Range> getIterationDomain(Operation *op, OpBuilder &b) const {
    SmallVector<Range> loops(
        kLoops, {b.getIndexAttr(0), b.getIndexAttr(1), b.getIndexAttr(1)});
    NamedOperand first = cast<Op>(op).getNamedOperands().front();
    if (first.getType().getRank() < 3)
      return loops;
    auto getSize = [&](const NamedOperand &operand, unsigned dim) {
      return linalg::createFoldedDimOp(b, op->getLoc(), operand.value, dim);
    };
    if (std::optional<unsigned> dim = first.getDims().batch)
      loops[kBatchDim].size = getSize(first, *dim);
    loops[kRowDim].size = getSize(first, first.getDims().row);
    NamedOperand keys = cast<Op>(op).getNamedOperands()[isa<AttentionOp>(op)];
    loops[kHeadDim].size = getSize(keys, keys.getDims().head);
    return loops;
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *op, OpBuilder &b,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    auto attention = dyn_cast<AttentionOp>(op);
    if (getOutputs(cast<Op>(op)).empty())
      return op->emitOpError("needs 'outs' to be tiled");
    if (!findResult<TensorType>(op))
      return op->emitOpError("is on memrefs; tile it before bufferizing");
    if (attention && attention.getQOffsets())
      return op->emitOpError(
          "has ragged queries, which cannot be tiled; pad them");
    if (attention && attention.getDropout())
      return op->emitOpError("has dropout, whose choices would change in a "
                             "tile; leave it whole");
    if (attention && attention.getQLengths() &&
        !isZeroInteger(offsets[kRowDim]))
      return op->emitOpError("has q_lengths, so tile only its batch and heads");
    if (attention && attention.getLengthsBeforeAppend() &&
        !isZeroInteger(offsets[kRowDim]))
      return op->emitOpError(
          "has lengths_before_append, so tile only its batch and heads");
    return Tiler(b, cast<Op>(op), offsets, sizes).build();
  }

  LogicalResult
  getResultTilePosition(Operation *op, OpBuilder &b, unsigned result,
                        ArrayRef<OpFoldResult> offsets,
                        ArrayRef<OpFoldResult> sizes,
                        SmallVector<OpFoldResult> &resultOffsets,
                        SmallVector<OpFoldResult> &resultSizes) const {
    Slice slice = Tiler(b, cast<Op>(op), offsets, sizes)
                      .getRows(getOutputs(cast<Op>(op))[result]);
    resultOffsets = slice.offsets;
    resultSizes = slice.sizes;
    return success();
  }
};

template <typename Op>
struct Shapes
    : ReifyRankedShapedTypeOpInterface::ExternalModel<Shapes<Op>, Op> {
  LogicalResult reifyResultShapes(Operation *op, OpBuilder &b,
                                  ReifiedRankedShapedTypeDims &shapes) const {
    for (const NamedOperand &output : getOutputs(cast<Op>(op)))
      if (isa<TensorType>(output.value.getType()))
        shapes.push_back(tensor::getMixedSizes(b, op->getLoc(), output.value));
    return success(shapes.size() == op->getNumResults());
  }
};

struct CombineDestinations
    : DestinationStyleOpInterface::ExternalModel<CombineDestinations,
                                                 LseCombineOp> {
  MutableOperandRange getDpsInitsMutable(Operation *op) const {
    return cast<LseCombineOp>(op).getInitsMutable();
  }
};
} // namespace

void fa::registerInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FADialect *) {
    context->loadDialect<arith::ArithDialect, math::MathDialect,
                         memref::MemRefDialect, tensor::TensorDialect>();
    AppendOp::attachInterface<Shapes<AppendOp>>(*context);
    AttentionBackwardOp::attachInterface<Shapes<AttentionBackwardOp>>(*context);
    AttentionOp::attachInterface<Tiling<AttentionOp>, Shapes<AttentionOp>>(
        *context);
    LseCombineBackwardOp::attachInterface<Shapes<LseCombineBackwardOp>>(
        *context);
    LseCombineOp::attachInterface<Tiling<LseCombineOp>, Shapes<LseCombineOp>,
                                  CombineDestinations>(*context);
  });
}
