//===- FAOps.cpp - Verifiers of the fa dialect's ops ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fa;

/// Checks that `region` is a condition on `positions`.
static LogicalResult verifyMaskRegion(Operation *op, Region &region,
                                      ArrayRef<StringRef> positions) {
  if (region.getNumArguments() != positions.size() ||
      !llvm::all_of(region.getArgumentTypes(),
                    [](Type type) { return type.isSignlessInteger(32); }))
    return op->emitOpError("expects its mask to take ")
           << positions.size() << " i32 arguments ("
           << llvm::join(positions, ", ") << ")";
  if (!isa<YieldOp>(region.front().back()))
    return op->emitOpError("expects its mask to end with 'fa.yield'");
  return success();
}

//===----------------------------------------------------------------------===//
// Level 1
//===----------------------------------------------------------------------===//

LogicalResult AttentionOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  types.push_back(adaptor.getOutput().getType());
  if (adaptor.getLse())
    types.push_back(adaptor.getLse().getType());
  return success();
}

SmallVector<NamedOperand> AttentionOp::getNamedOperands() {
  SmallVector<NamedOperand> operands = {{"q", getQuery(), false},
                                        {"k", getKey(), false},
                                        {"v", getValue(), false},
                                        {"out", getOutput(), true}};
  if (getLse())
    operands.push_back({"lse", getLse(), true});
  if (getScale())
    operands.push_back({"scale", getScale(), false});
  return operands;
}

SmallVector<SizeRule> AttentionOp::getSizeRules() {
  SmallVector<NamedOperand> all = getNamedOperands();
  NamedOperand q = all[0], k = all[1], v = all[2], out = all[3];
  SmallVector<SizeRule> rules = {{"batch size", k, kBatchDim, q, kBatchDim},
                                 {"depth", k, kDepthDim, q, kDepthDim},
                                 {"batch size", v, kBatchDim, q, kBatchDim},
                                 {"length", v, kRowDim, k, kRowDim},
                                 {"head count", v, kHeadDim, k, kHeadDim},
                                 {"batch size", out, kBatchDim, q, kBatchDim},
                                 {"length", out, kRowDim, q, kRowDim},
                                 {"head count", out, kHeadDim, q, kHeadDim},
                                 {"depth", out, kDepthDim, v, kDepthDim}};
  if (getLse())
    rules.append({{"batch size", all[4], kBatchDim, q, kBatchDim},
                  {"head count", all[4], kLseHeadDim, q, kHeadDim},
                  {"length", all[4], kLseRowDim, q, kRowDim}});
  return rules;
}

static LogicalResult verifyTensor(AttentionOp op, const NamedOperand &operand) {
  auto type = cast<RankedTensorType>(operand.value.getType());
  Type element = type.getElementType();
  auto error = [&] { return op.emitOpError() << operand.name << " "; };
  if (operand.name == "lse") {
    if (type.getRank() != 3 || !element.isF32())
      return error() << "must be [batch, heads, length] of f32, but is "
                     << type;
    return success();
  }
  if (type.getRank() != 4)
    return error() << "must be [batch, length, heads, depth], but has rank "
                   << type.getRank();
  if (!isa<BFloat16Type, Float16Type, Float32Type>(element))
    return error() << "must hold bf16, f16 or f32, but holds " << element;
  if (!operand.isOutput && element != op.getInputType())
    return error() << "holds " << element << ", but q holds "
                   << op.getInputType();
  if (type.isDynamicDim(kDepthDim))
    return error() << "must have a static depth";
  if (int64_t depth = type.getDimSize(kDepthDim);
      depth < 1 || depth > kMaxDepth)
    return error() << "has depth " << depth << ", but it must be from 1 to "
                   << kMaxDepth;
  return success();
}

LogicalResult AttentionOp::verify() {
  for (const NamedOperand &operand : getNamedOperands())
    if (operand.name != "scale" && failed(verifyTensor(*this, operand)))
      return failure();

  for (const SizeRule &rule : getSizeRules()) {
    int64_t lhs =
        cast<ShapedType>(rule.lhs.value.getType()).getDimSize(rule.lhsDim);
    int64_t rhs =
        cast<ShapedType>(rule.rhs.value.getType()).getDimSize(rule.rhsDim);
    if (failed(verifyCompatibleDims({lhs, rhs})))
      return emitOpError() << rule.lhs.name << " has " << rule.what << " "
                           << lhs << ", but " << rule.rhs.name << " has "
                           << rhs;
  }

  int64_t heads = getQuery().getType().getDimSize(kHeadDim);
  int64_t keyHeads = getKey().getType().getDimSize(kHeadDim);
  if (keyHeads == 0)
    return emitOpError("needs at least one key head");
  if (ShapedType::isStatic(heads) && ShapedType::isStatic(keyHeads) &&
      heads % keyHeads != 0)
    return emitOpError("has ")
           << heads << " query heads, which is not a multiple of its "
           << keyHeads << " key heads";
  return success();
}

LogicalResult AttentionOp::verifyRegions() {
  if (getMask().empty())
    return success();
  if (getNamedMask())
    return emitOpError("has both a named mask and a mask region; "
                       "write the whole condition in the region");
  return verifyMaskRegion(*this, getMask(), {"batch", "head", "query", "key"});
}

//===----------------------------------------------------------------------===//
// Level 2
//===----------------------------------------------------------------------===//

static LogicalResult verifySize(Operation *op, StringRef what, int64_t expected,
                                int64_t found) {
  if (expected == found)
    return success();
  return op->emitOpError("expects ")
         << expected << " " << what << ", but has " << found;
}

static int64_t getRows(Value tile) {
  if (auto stats = dyn_cast<RowStatsType>(tile.getType()))
    return stats.getRows();
  return cast<ShapedType>(tile.getType()).getDimSize(0);
}

static int64_t getColumns(Value tile) {
  return cast<ShapedType>(tile.getType()).getDimSize(1);
}

static LogicalResult verifyRows(Operation *op, Value tile, ValueRange others) {
  for (Value other : others)
    if (failed(verifySize(op, "rows", getRows(tile), getRows(other))))
      return failure();
  return success();
}

static LogicalResult verifyIsArgument(Operation *op, Value tensor) {
  if (tensor.getDefiningOp<ArgumentOp>())
    return success();
  return op->emitOpError("expects its tensor to come from 'fa.argument'");
}

LogicalResult SoftmaxWarpGroupOp::verify() {
  return verifyRows(*this, getScores(), {getStats(), getFactor()});
}

LogicalResult ParameterOp::verify() {
  if (isa<StringAttr>(getSource()) && !getType().isSignlessInteger(32) &&
      !getType().isSignlessInteger(64))
    return emitOpError("expects a formula to give i32 or i64");
  return success();
}

LogicalResult WorkLoopOp::verify() {
  if (!llvm::equal(getRegion().getArgumentTypes(), getOperandTypes()))
    return emitOpError("expects its body to take 3 i32 arguments "
                       "(batch, head, tile)");
  return success();
}

LogicalResult LoadOp::verify() { return verifyIsArgument(*this, getTensor()); }

LogicalResult StoreOp::verify() {
  if (failed(verifySize(*this, "dimensions in its tensor",
                        getTile().getType().getRank() + 2,
                        getTensor().getType().getRank())))
    return failure();
  return verifyIsArgument(*this, getTensor());
}

LogicalResult ScoresOp::verify() {
  return success(
      succeeded(verifyRows(*this, getQueries(), getScores())) &&
      succeeded(verifySize(*this, "columns of keys", getColumns(getQueries()),
                           getColumns(getKeys()))) &&
      succeeded(verifySize(*this, "columns of scores", getRows(getKeys()),
                           getColumns(getScores()))));
}

LogicalResult MaskOp::verifyRegions() {
  return verifyMaskRegion(*this, getRegion(), {"row", "column"});
}

LogicalResult RescaleOp::verify() {
  return verifyRows(*this, getPartial(), getFactor());
}

LogicalResult AccumulateOp::verify() {
  return success(
      succeeded(verifyRows(*this, getPartial(), getWeights())) &&
      succeeded(verifySize(*this, "rows of values", getColumns(getWeights()),
                           getRows(getValues()))) &&
      succeeded(verifySize(*this, "columns of values", getColumns(getPartial()),
                           getColumns(getValues()))));
}

LogicalResult NormalizeOp::verify() {
  return verifyRows(*this, getPartial(), {getStats(), getLse()});
}

//===----------------------------------------------------------------------===//
// The host
//===----------------------------------------------------------------------===//

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (symbols.lookupNearestSymbolFrom(*this, getKernelAttr()))
    return success();
  return emitOpError("launches ") << getKernelAttr() << ", which is undefined";
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto entry = symbols.lookupNearestSymbolFrom<EntryOp>(*this, getEntryAttr());
  if (!entry)
    return emitOpError("calls ") << getEntryAttr() << ", which is no entry";
  auto declared = llvm::map_range(entry.getOps<DeclareOp>(),
                                  [](DeclareOp op) { return op.getType(); });
  if (!llvm::equal(declared, getArguments().getTypes()))
    return emitOpError("has other arguments than its entry declares");
  return success();
}
