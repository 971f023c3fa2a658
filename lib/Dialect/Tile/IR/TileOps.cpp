//===- TileOps.cpp - Verifiers of the fa_tile dialect's ops ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

//===----------------------------------------------------------------------===//
// Fragments
//===----------------------------------------------------------------------===//

static LogicalResult verifyElements(Operation *op, Type tile, Type expected) {
  Type found = getTileType(tile).getElementType();
  if (found == expected)
    return success();
  return op->emitOpError("expects elements of ")
         << expected << ", but has " << found;
}

LogicalResult IotaOp::verify() {
  return verifyElements(*this, getType(), IntegerType::get(getContext(), 32));
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *,
                                         std::optional<Location> loc,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  Type source = adaptor.getSource().getType();
  unsigned axis = adaptor.getAxis();
  if (!isFragment(source) || axis > kColumnAxis)
    return emitOptionalError(loc, "expected a fragment and one of its axes");
  const Layout &layout = getLayout(source);
  types.push_back(getFragmentType(adaptor.getInThread()
                                      ? layout.reduceRegisters(axis)
                                      : layout.reduce(axis),
                                  getTileType(source).getElementType()));
  return success();
}

LogicalResult ReduceOp::verify() {
  if (!getInThread() &&
      !getLayout(getSource().getType()).getButterflies(getAxis()))
    return emitOpError("expects the axis to lie within a warp");
  return verifyElements(*this, getType(), Float32Type::get(getContext()));
}

LogicalResult BroadcastOp::verify() {
  if (getLayout(getType()).reduce(getAxis()) !=
      getLayout(getSource().getType()))
    return emitOpError(
        "expects its source in the layout of the reduced result");
  return success();
}

LogicalResult Exp2Op::verify() {
  return verifyElements(*this, getType(), Float32Type::get(getContext()));
}

LogicalResult NarrowOp::verify() {
  const Layout &from = getLayout(getSource().getType()),
               &to = getLayout(getType());
  if (from.getShape() != to.getShape() || from.lanes != to.lanes ||
      from.warps != to.warps || to.registers.getCount() % 4 != 0 ||
      !isFp8(getType().getElementType()))
    return emitOpError("expects each thread to keep its elements, as a "
                       "multiple of 4 FP8s");
  return verifyElements(*this, getSource().getType(),
                        Float32Type::get(getContext()));
}

LogicalResult SaturatedOp::verify() {
  if (getLayout(getSource().getType()).registers.getCount() % 4 != 0)
    return emitOpError("expects a multiple of 4 elements in each thread");
  return verifyElements(*this, getSource().getType(),
                        Float8E4M3FNType::get(getContext()));
}

LogicalResult CastOp::verify() {
  const Layout &from = getLayout(getSource().getType()),
               &to = getLayout(getType());
  if (to != from.transpose() && (from.registers != to.registers ||
                                 from.lanes.getCount() != to.lanes.getCount() ||
                                 from.warps.getCount() != to.warps.getCount()))
    return emitOpError("expects layouts that differ only in where threads are, "
                       "or one and its transpose");
  return success();
}

/// Decides a comparison of constants, as a loop's peeled first trip has them.
LogicalResult AnyOp::canonicalize(AnyOp op, PatternRewriter &rewriter) {
  auto comparison = op.getSource().getDefiningOp<arith::CmpFOp>();
  APFloat lhs(0.F), rhs(0.F);
  if (!comparison ||
      !matchPattern(comparison.getLhs(), m_ConstantFloat(&lhs)) ||
      !matchPattern(comparison.getRhs(), m_ConstantFloat(&rhs)))
    return failure();
  rewriter.replaceOpWithNewOp<arith::ConstantIntOp>(
      op, arith::applyCmpPredicate(comparison.getPredicate(), lhs, rhs), 1);
  return success();
}

LogicalResult AnyOp::verify() {
  return verifyElements(*this, getSource().getType(),
                        IntegerType::get(getContext(), 1));
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

template <typename ProductOp>
static LogicalResult verifyProduct(ProductOp op, int64_t slices = 1,
                                   int64_t bands = 1, RankedTensorType lhs = {},
                                   RankedTensorType rhs = {}) {
  lhs = lhs ? lhs : getTileType(op.getLhs().getType());
  rhs = rhs ? rhs : getTileType(op.getRhs().getType());
  RankedTensorType result = getTileType(op.getType());
  if (!isFragment(result) ||
      (op.getAddend() && op.getAddend().getType() != result))
    return op.emitOpError("expects a fragment of its addend's type as result");
  // Queries are shared by the slices, whether they are in a buffer or not.
  bool isStacked = isFragment(lhs) && lhs.getRank() == 2 &&
                   lhs.getDimSize(kRowAxis) == result.getDimSize(kRowAxis);
  unsigned inner = op.getTransposed() ? kColumnAxis : kRowAxis;
  auto getRight = [&](unsigned axis) {
    return rhs.getDimSize(axis) / (axis == kRowAxis ? slices : 1);
  };
  if (lhs.getRank() != 2 || rhs.getRank() != 2 ||
      rhs.getDimSize(kRowAxis) % slices != 0 ||
      lhs.getDimSize(kRowAxis) * (isStacked ? 1 : slices * bands) !=
          result.getDimSize(kRowAxis) ||
      lhs.getDimSize(kColumnAxis) != getRight(inner) ||
      getRight(1 - inner) <
          result.getDimSize(kColumnAxis) * (isStacked ? bands : 1))
    return op.emitOpError("has shapes that do not form a product");
  return verifyElements(op, result, Float32Type::get(op.getContext()));
}

int64_t MmaOp::getSlices() {
  RankedTensorType other =
      getTileType(getTransposed() ? getType() : getLhs().getType());
  if (other.getRank() != 2 || getBands() > 1 || getTransposedLhs())
    return 1;
  return std::max<int64_t>(
      1, getRhs().getType().getRows() /
             std::max<int64_t>(1, other.getDimSize(kColumnAxis)));
}

LogicalResult MmaOp::verify() {
  Type element = getRhs().getType().getTile().getElementType();
  if (!isFp8(element) &&
      failed(verifyElements(*this, getLhs().getType(), element)))
    return failure();
  if (!getTransposedLhs())
    return verifyProduct(*this, getSlices(), static_cast<int64_t>(getBands()));
  auto lhs = dyn_cast<BufferType>(getLhs().getType());
  if (!lhs || getBands() > 1)
    return emitOpError("expects a transposed lhs in a buffer, and no bands");
  RankedTensorType whole = lhs.getWholeTile();
  return verifyProduct(
      *this, 1, 1, whole.clone({whole.getDimSize(kColumnAxis), lhs.getRows()}),
      getRhs().getType().getWholeTile());
}

LogicalResult tile::RescaleOp::verify() {
  if (getFactor().getType() !=
      getFragmentType(getLayout(getType()).reduce(kColumnAxis),
                      getType().getElementType()))
    return emitOpError("expects a factor for each row");
  return verifyElements(*this, getType(), Float32Type::get(getContext()));
}

LogicalResult UnstackOp::verify() {
  RankedTensorType source = getSource().getType();
  int64_t rows = getType().getDimSize(kRowAxis);
  if (static_cast<int64_t>(getGroup() + 1) * rows >
          source.getDimSize(kRowAxis) ||
      getType().getDimSize(kColumnAxis) != source.getDimSize(kColumnAxis))
    return emitOpError("expects a result with all columns of one group's rows");
  return verifyElements(*this, getType(), source.getElementType());
}

LogicalResult DotOp::verify() {
  if (failed(verifyProduct(*this)))
    return failure();
  Type lhs = getLhs().getType();
  if (!getRhs().getDefiningOp<ViewOp>())
    return emitOpError("expects its views to come from 'fa_tile.view'");
  if (getLhs().getDefiningOp<ViewOp>() && getTransposed())
    return success();
  if (isFragment(lhs) && !getTransposed()) {
    const Layout &layout = getLayout(lhs);
    int64_t lanes = layout.lanes.getCount();
    if (layout.registers == Digits{{layout.registers.getCount(), {0, lanes}}} &&
        layout.lanes == Digits{{lanes, {0, 1}}} &&
        layout.reduce(kColumnAxis) == getLayout(getType()).reduce(kColumnAxis))
      return verifyElements(*this, lhs, Float32Type::get(getContext()));
  }
  return emitOpError("expects a view times a transposed view, or a fragment "
                     "with a column in each lane times a view");
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyRows(Op op, Type tile) {
  return verifySequence(op, op.getSequence(), getTileType(tile));
}

template <typename Op>
static LogicalResult verifyStrip(Op op, Type fragment) {
  if (op.getStrip() < op.getStrips() &&
      (op.getStrips() == 1 || holdsRuns(fragment)))
    return success();
  return op.emitOpError("expects one of its strips, in which each thread holds "
                        "one run of columns");
}

LogicalResult ViewOp::verify() { return verifyRows(*this, getType()); }
LogicalResult FetchOp::verify() { return verifyRows(*this, getType()); }
LogicalResult tile::LoadOp::verify() { return verifyRows(*this, getType()); }

LogicalResult GatherOp::verify() {
  Type indices = getType().clone(IntegerType::get(getContext(), 32));
  if (!getTensor().getDefiningOp<ArgumentOp>() ||
      !llvm::equal(getIndices().getTypes(),
                   SmallVector<Type>(getTensor().getType().getRank(), indices)))
    return emitOpError("expects an 'fa.argument', and for each of its "
                       "dimensions i32s in the result's layout");
  return verifyElements(*this, getType(),
                        getSignlessElement(getTensor().getType()));
}

LogicalResult tile::ScatterAddOp::verify() {
  RankedTensorType terms = getTerms().getType();
  if (!getSums().getDefiningOp<ArgumentOp>() ||
      !terms.getElementType().isF32() ||
      getColumns().getType() != terms.clone(getCopy().getType()))
    return emitOpError("expects an 'fa.argument', terms of f32, and columns of "
                       "i32 in their layout");
  return success();
}

static LogicalResult verifyConversion(Operation *op, BufferType from,
                                      BufferType to) {
  Point shape = {to.getRows(), to.getColumns()};
  if (to.getElementBytes() == 1)
    std::swap(shape[kRowAxis], shape[kColumnAxis]);
  if (from.getElementBytes() != 1 || to.getElementBytes() > 2 ||
      shape != Point{from.getRows(), from.getColumns()} ||
      from.getRows() % 16 != 0)
    return op->emitOpError("expects a multiple of 16 rows of FP8, and to make "
                           "them 16 bits wide or to transpose them");
  return success();
}

LogicalResult ConvertOp::verify() {
  return verifyConversion(*this, getSource().getType(), getType());
}

std::optional<Point> tile::getSumBlock(Type fragment) {
  if (!getElementTypeOrSelf(fragment).isF32())
    return std::nullopt;
  Layout block = getLayout(fragment);
  if (block.lanes.locate(1) == Point{0, 1})
    return Point{1, 1};
  int64_t run = SwizzledLayout::kChunkBytes / sizeof(float);
  while (block.registers.getCount() > run)
    block.registers.pop_back();
  block.warps.clear();
  if (!block.isComplete() || block.registers.getCount() != run)
    return std::nullopt;
  return block.getShape();
}

static LogicalResult verifyShared(Operation *op, RankedTensorType source,
                                  BufferType buffer) {
  if (source.getShape() != buffer.getTile().getShape() ||
      (source.getElementType().isF32() && !getSumBlock(source)))
    return op->emitOpError("expects a fragment of its buffer's shape, which if "
                           "it is of f32 has blocks");
  return verifyElements(op, source, buffer.getTile().getElementType());
}

LogicalResult ShareOp::verify() {
  return verifyShared(*this, getSource().getType(), getType());
}

LogicalResult tile::SendOp::verify() {
  RankedTensorType sums = getSums().getType();
  Type part = getPart().getType();
  if (!getSums().getDefiningOp<ArgumentOp>() ||
      getTileType(part).dropEncoding() !=
          sums.clone(sums.getShape().drop_front()))
    return emitOpError("expects an 'fa.argument' of sums like its part");
  if (isFragment(part) && getSumBlock(part) != Point{1, 1})
    return emitOpError("expects a fragment whose lanes lie along a row");
  return success();
}

LogicalResult ReduceScatterOp::verify() {
  RankedTensorType part = getPart().getType();
  if (!part.getElementType().isF32() ||
      getMax().getType() != getFragmentType(getLayout(part).reduce(kColumnAxis),
                                            part.getElementType()))
    return emitOpError(
        "expects a part of f32, and a maximum and a sum for each of its rows");
  auto output = getSequence().getDefiningOp<SequenceOp>();
  return success(
      succeeded(verifyStrip(*this, part)) &&
      succeeded(verifyRows(*this, output ? part.clone(output.getElementType())
                                         : part)) &&
      llvm::all_of(getLse(), [&](Value lse) {
        return succeeded(verifySequence(*this, lse, getMax().getType()));
      }));
}

template <typename Op>
static LogicalResult verifyFits(Op op, RankedTensorType fragment, uint64_t row,
                                uint64_t strips) {
  BufferType buffer = op.getBuffer().getType();
  auto column = static_cast<int64_t>(op.getColumn());
  if (static_cast<int64_t>(row) + fragment.getDimSize(kRowAxis) >
          buffer.getRows() ||
      column + static_cast<int64_t>(strips) * fragment.getDimSize(kColumnAxis) >
          buffer.getColumns())
    return op.emitOpError("expects a fragment that lies within its buffer");
  if (column % fragment.getDimSize(kColumnAxis) != 0)
    return op.emitOpError("expects a column that is a multiple of its width");
  return verifyElements(op, fragment, buffer.getTile().getElementType());
}

LogicalResult tile::ReadOp::verify() {
  SmallVector<int64_t> shape(getType().getShape());
  if (getTransposed())
    std::ranges::reverse(shape);
  return verifyFits(*this, getType().clone(shape), getRow(), /*strips=*/1);
}

LogicalResult WriteOp::verify() {
  RankedTensorType type = getFragment().getType();
  return success(succeeded(verifyFits(*this, type, /*row=*/0, getStrips())) &&
                 succeeded(verifyStrip(*this, type)));
}

LogicalResult tile::StoreOp::verify() {
  RankedTensorType type = getFragment().getType();
  if (failed(verifyRows(*this, type)) || failed(verifyStrip(*this, type)))
    return failure();
  if (!getStaging())
    return success();
  BufferType buffer = getStaging().getType();
  if (getLayout(type).getWarpRows() %
          getSequence().getDefiningOp<SequenceOp>().getHeads() !=
      0)
    return emitOpError("expects each warp to hold all heads of its positions");
  if (buffer.getRows() != type.getDimSize(kRowAxis) ||
      !getLayout(type).getButterflies(kColumnAxis))
    return emitOpError("expects whole rows in each warp, and a staging buffer "
                       "with all rows");
  if (getStrips() > 1 &&
      type.getDimSize(kColumnAxis) % buffer.getColumns() != 0)
    return emitOpError("expects a strip to fill its staging buffer evenly");
  return verifyElements(*this, buffer, type.getElementType());
}

//===----------------------------------------------------------------------===//
// Roles and channels
//===----------------------------------------------------------------------===//

LogicalResult RolesOp::verify() {
  size_t roles = getWarps().size();
  if (roles == 0 || getRegisters().size() != roles ||
      !llvm::all_of(getWarps(), [](int64_t n) { return n > 0 && n <= 32; }))
    return emitOpError("expects 1 to 32 warps and a register count per role");
  if (getBodies().size() != 1 && getBodies().size() != roles)
    return emitOpError("expects one region, or one per role");
  return success();
}

static LogicalResult verifyChannel(Operation *op, Value channel) {
  if (channel.getDefiningOp<ChannelOp>())
    return success();
  return op->emitOpError("expects its channel to come from 'fa_tile.channel'");
}

LogicalResult AcquireOp::verify() { return verifyChannel(*this, getChannel()); }
LogicalResult WaitOp::verify() { return verifyChannel(*this, getChannel()); }
LogicalResult ReleaseOp::verify() { return verifyChannel(*this, getChannel()); }

static LogicalResult verifyHasConverters(Operation *op, Value channel) {
  if (failed(verifyChannel(op, channel)))
    return failure();
  if (!channel.getDefiningOp<ChannelOp>().getConverters())
    return op->emitOpError("expects a channel with converters");
  return success();
}

LogicalResult PutOp::verify() {
  if (failed(verifyHasConverters(*this, getChannel())))
    return failure();
  return verifyShared(*this, getSource().getType(),
                      getChannel().getType().getBuffer());
}

LogicalResult FillOp::verify() {
  if (failed(verifyHasConverters(*this, getChannel())))
    return failure();
  return verifyConversion(*this, getSource().getType(),
                          getChannel().getType().getBuffer());
}

LogicalResult CommitOp::verify() {
  if (failed(verifyChannel(*this, getChannel())))
    return failure();
  if (failed(verifyRows(*this, getChannel().getType().getBuffer())))
    return failure();
  auto sequence = getSequence().getDefiningOp<SequenceOp>();
  if (getChannel().getDefiningOp<ChannelOp>().getGatherers()
          ? !sequence.getLength()
          : !!sequence.getPageTable())
    return emitOpError(
        "expects gatherers for pages, and a length for gatherers");
  return success();
}
