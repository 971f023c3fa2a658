//===- FAOps.cpp - Verifiers of the fa dialect's ops ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fa;

/// Checks that `region`, which `op` calls its `role`, is a function from
/// `positions` to a `result`. One that gives a float takes one first.
static LogicalResult verifyFunction(Operation *op, Region &region,
                                    StringRef role,
                                    ArrayRef<StringRef> positions,
                                    Type result) {
  if (region.empty())
    return success();
  SmallVector<Type> types(result.isF32(), result);
  types.append(positions.size(), IntegerType::get(op->getContext(), 32));
  if (!llvm::equal(region.getArgumentTypes(), types))
    return op->emitOpError("expects its ")
           << role << " to take " << (result.isF32() ? "an f32 and " : "")
           << positions.size() << " i32 arguments ("
           << llvm::join(positions, ", ") << ")";
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield || yield.getValue().getType() != result)
    return op->emitOpError("expects its ")
           << role << " to end with 'fa.yield' of " << result;
  return success();
}

static LogicalResult verifyFunctions(AttentionOpInterface op) {
  Builder b(op.getContext());
  StringRef roles[] = {"mask", "score function", "derivative"};
  for (auto [region, role] : llvm::zip(op->getRegions(), roles))
    if (failed(verifyFunction(
            op, region, role, {"batch", "head", "query", "key"},
            &region == &op.getMask() ? Type(b.getI1Type()) : b.getF32Type())))
      return failure();
  return success();
}

LogicalResult AttentionOp::verifyRegions() { return verifyFunctions(*this); }

LogicalResult AttentionBackwardOp::verifyRegions() {
  return verifyFunctions(*this);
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
  if (!getArgumentName(tensor).empty())
    return success();
  return op->emitOpError("expects its tensor to be an argument of the kernel");
}

LogicalResult SoftmaxWarpGroupOp::verify() {
  // The weights, and the sum of a long row of them, must stay finite.
  constexpr int64_t kMaxThreshold = 64;
  int64_t most = getWeights().getType().getElementType().isF16()
                     ? kMaxF16Threshold
                     : kMaxThreshold;
  if (Decimal threshold = getRescaleThreshold();
      !(threshold >= 0 && threshold <= static_cast<double>(most)))
    return emitOpError("has rescale_threshold = ")
           << threshold.str() << ", but for weights of "
           << getWeights().getType().getElementType()
           << " it must be from 0 to " << most;
  return verifyRows(*this, getScores(), {getStats(), getFactor()});
}

LogicalResult ParameterOp::verify() {
  if (isa<StringAttr>(getSource()) && !getType().isSignlessInteger(32) &&
      !getType().isSignlessInteger(64))
    return emitOpError("expects a formula to give i32 or i64");
  return success();
}

LogicalResult SplitKReduceScatterOp::verify() {
  RankedTensorType partial = getPartial().getType();
  auto output = getOutput().getDefiningOp<SequenceOp>();
  if (failed(verifyRows(*this, getPartial(), getStats())) ||
      failed(verifySequence(*this, getOutput(),
                            output ? partial.clone(output.getElementType())
                                   : partial)))
    return failure();
  if (getWorkspace() && getLse().empty())
    return emitOpError("needs a slot for the LSE in the workspace");
  if (getLse().size() > 2)
    return emitOpError(
        "expects one LSE, or a sequence for the maxima and one for the sums");
  return success(llvm::all_of(getLse(), [&](Value lse) {
    return succeeded(verifySequence(
        *this, lse, partial.clone(ArrayRef{getRows(getPartial())})));
  }));
}

LogicalResult ArgumentOp::verify() {
  if (!getWorkspace())
    return success();
  auto type = dyn_cast<RankedTensorType>(getType());
  int64_t more = 1 + (*this)->hasAttr(kComponentAttrName);
  return verifySize(*this, "formulas", type ? type.getRank() + more : 0,
                    std::ssize(getWorkspaceAttr()));
}

LogicalResult LookupOp::verify() {
  return verifyIsArgument(*this, getTensor());
}

LogicalResult ReadOp::verify() {
  if (!isa<AttentionOpInterface>((*this)->getParentOp()) &&
      ((*this)->getParentOfType<gpu::GPUModuleOp>() ||
       (*this)->getParentOfType<KernelOp>()) &&
      failed(verifyIsArgument(*this, getTensor())))
    return failure();
  return verifySize(*this, "indices", getTensor().getType().getRank(),
                    std::ssize(getIndices()));
}

LogicalResult ReadRangeOp::verify() {
  return success(succeeded(verifyIsArgument(*this, getTensor())) &&
                 succeeded(verifySize(*this, "indices",
                                      2 * getTensor().getType().getRank(),
                                      getNumOperands() - 1)));
}

LogicalResult ListTilesOp::verifyRegions() {
  if (!getMarks() != getSeen().empty())
    return emitOpError("expects marks and a region for the keys together");
  if (getMarks() &&
      (failed(verifyIsArgument(*this, getMarks())) ||
       failed(verifyFunction(*this, getSeen(), "second region", {"key"},
                             Builder(*this).getI1Type()))))
    return failure();
  return success(succeeded(verifyIsArgument(*this, getLists())) &&
                 succeeded(verifyFunction(*this, getRegion(), "region",
                                          {"tile"}, getList().getType())));
}

LogicalResult RankListOp::verify() {
  return verifyIsArgument(*this, getLists());
}

LogicalResult SequenceOp::verify() {
  if (failed(verifyIsArgument(*this, getTensor())) ||
      (getPageTable() && failed(verifyIsArgument(*this, getPageTable()))) ||
      (getMarks() && failed(verifyIsArgument(*this, getMarks()))))
    return failure();
  if (!getMarks() != !getList() || (getMarks() && !getPageTable()))
    return emitOpError("expects marks and their list together, with pages");
  RankedTensorType type = getTensor().getType();
  std::optional<Dims> dims =
      Dims::get(getArgumentName(getTensor()), type.getRank());
  if (!dims || (dims->depth && type.isDynamicDim(*dims->depth)))
    return emitOpError("expects a dense or ragged tensor with a static depth");
  if (int64_t depth = dims->depth ? type.getDimSize(*dims->depth) : 1;
      depth < 1 || depth > kMaxDepth)
    return emitOpError("expects a depth from 1 to ") << kMaxDepth;
  if (!getStart() != !getLength() ||
      (getPageTable() &&
       (!getLength() || type.getRank() != 4 || getHeads() != 1)))
    return emitOpError("expects a start and a length together, and both with "
                       "pages, which hold one head of a tensor of rank 4");
  return success();
}

LogicalResult fa::verifySequence(Operation *op, Value sequence,
                                 ShapedType tile) {
  auto source = sequence.getDefiningOp<SequenceOp>();
  if (!source)
    return op->emitOpError("expects its sequence to come from 'fa.sequence'");
  if (source.getElementType() != tile.getElementType())
    return op->emitOpError("has a tile of ")
           << tile.getElementType() << " and a sequence of "
           << source.getElementType();
  return success();
}

LogicalResult WorkLoopOp::verify() {
  if (getBounds().empty() ||
      !llvm::equal(getRegion().getArgumentTypes(), getOperandTypes()))
    return emitOpError("expects bounds, and an i32 argument for each");
  return success();
}

LogicalResult CutWorkOp::verifyRegions() {
  if (!isa<gpu::GPUFuncOp>((*this)->getParentOp()))
    return emitOpError("must stand at the top of a kernel");
  return verifyFunction(*this, getRegion(), "region", {"entry"},
                        getCount().getType());
}

LogicalResult RecordOp::verify() {
  return success(
      succeeded(verifyIsArgument(*this, getTable())) &&
      succeeded(verifySize(*this, "values", getTable().getType().getDimSize(1),
                           std::ssize(getValues()))));
}

LogicalResult MergePartsOp::verify() {
  auto column = RankedTensorType::get(1, Float32Type::get(getContext()));
  for (Value part : {getOutputs(), getMaxima(), getSums()}) {
    if (failed(verifySequence(*this, part, column)))
      return failure();
    if (!part.getDefiningOp<SequenceOp>().getLength())
      return emitOpError("expects parts that have a length");
  }
  for (Value lse : getLse())
    if (failed(verifySequence(*this, lse, column)))
      return failure();
  if (!getOutput().getDefiningOp<SequenceOp>())
    return emitOpError("expects its sequence to come from 'fa.sequence'");
  return success();
}

LogicalResult LoadOp::verify() {
  return verifySequence(*this, getSequence(), getType());
}

LogicalResult StoreOp::verify() {
  return verifySequence(*this, getSequence(), getTile().getType());
}

/// Returns how many `part`s `whole` has room for, and at least one.
static int64_t countSlices(int64_t whole, int64_t part) {
  return std::max<int64_t>(1, whole / std::max<int64_t>(1, part));
}

LogicalResult ScoresOp::verify() {
  int64_t stack = countSlices(getRows(getScores()), getRows(getQueries()));
  int64_t slices = getRows(getKeys()) == getColumns(getScores()) ? 1 : stack;
  Type keys = getKeys().getType().getElementType();
  if (keys != getQueries().getType().getElementType() && !isFp8(keys))
    return emitOpError("expects keys of the queries' type, or of FP8");
  return success(
      succeeded(verifySize(*this, "rows", stack * getRows(getQueries()),
                           getRows(getScores()))) &&
      succeeded(verifySize(*this, "columns of keys", getColumns(getQueries()),
                           getColumns(getKeys()))) &&
      succeeded(verifySize(*this, "columns of scores", getRows(getKeys()),
                           slices * getColumns(getScores()))));
}

LogicalResult MaskOp::verifyRegions() {
  return verifyFunction(*this, getRegion(), "mask", {"row", "column"},
                        IntegerType::get(getContext(), 1));
}

LogicalResult ModifyOp::verifyRegions() {
  return verifyFunction(*this, getRegion(), "region", {"row", "column"},
                        getType().getElementType());
}

LogicalResult ScatterAddOp::verifyRegions() {
  Type i32 = getCopy().getType();
  Type types[] = {getTerms().getType().getElementType(), i32, i32};
  auto yield = dyn_cast<YieldOp>(getRegion().front().back());
  if (!llvm::equal(getRegion().getArgumentTypes(), types) || !yield ||
      yield.getValue().getType() != i32)
    return emitOpError(
        "expects a region from an f32, a row and a column to an i32");
  return verifyIsArgument(*this, getSums());
}

template <typename Op>
static LogicalResult verifyNumbers(Op op) {
  if (op.getNumbers().template getDefiningOp<LoadOp>() &&
      std::cmp_less(op.getColumn(), getColumns(op.getNumbers())))
    return success();
  return op.emitOpError("expects a column of a tile from 'fa.load'");
}

LogicalResult PeekOp::verify() { return verifyNumbers(*this); }

LogicalResult SpreadDownOp::verify() {
  return success(succeeded(verifyNumbers(*this)) &&
                 succeeded(verifySize(*this, "columns", getRows(getNumbers()),
                                      getColumns(getTile()))));
}

LogicalResult JoinBandsOp::verify() {
  return success(succeeded(verifyRows(*this, getBands(), getBandStats())) &&
                 succeeded(verifyRows(*this, getOutput(), getStats())) &&
                 succeeded(verifySize(*this, "elements",
                                      getBands().getType().getNumElements(),
                                      getOutput().getType().getNumElements())));
}

LogicalResult RescaleOp::verify() {
  return verifyRows(*this, getPartial(), getFactor());
}

LogicalResult AccumulateOp::verify() {
  int64_t used = static_cast<int64_t>(getBands()) * getColumns(getPartial());
  return success(
      succeeded(verifyRows(*this, getPartial(), getWeights())) &&
      succeeded(verifySize(
          *this, "rows of values",
          countSlices(getRows(getValues()), getColumns(getWeights())) *
              getColumns(getWeights()),
          getRows(getValues()))) &&
      succeeded(verifySize(*this, "columns of values", used,
                           std::min(used, getColumns(getValues())))));
}

LogicalResult NormalizeOp::verify() {
  return verifyRows(*this, getPartial(), {getStats(), getLse()});
}

//===----------------------------------------------------------------------===//
// Relays
//===----------------------------------------------------------------------===//

LogicalResult WorkQueueOp::verify() {
  if (!llvm::equal(getRegion().getArgumentTypes(),
                   ArrayRef<Type>(getCount().getType())))
    return emitOpError("expects an i32 argument");
  return verifyIsArgument(*this, getCounters());
}

LogicalResult AwaitPeersOp::verify() {
  return verifyIsArgument(*this, getCounters());
}

LogicalResult TellPeersOp::verify() {
  return verifyIsArgument(*this, getCounters());
}

LogicalResult AddProductOp::verify() {
  ArrayRef<int64_t> sum = getSums().getType().getShape().drop_front();
  if (getWeights().getType().getElementType() !=
          getValues().getType().getElementType() ||
      sum.back() < getColumns(getValues()))
    return emitOpError("expects factors of one type, and sums that have at "
                       "least the columns of the values");
  return success(succeeded(verifyIsArgument(*this, getSums())) &&
                 succeeded(verifyRows(*this, getWeights(), getValues())) &&
                 succeeded(verifySize(*this, "rows in a sum",
                                      getColumns(getWeights()), sum.front())));
}

LogicalResult LoadSumOp::verify() {
  if (getSums().getType().getShape().drop_front() != getType().getShape())
    return emitOpError("expects a tile of the shape of the sums");
  return verifyIsArgument(*this, getSums());
}

//===----------------------------------------------------------------------===//
// The host
//===----------------------------------------------------------------------===//

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (symbols.lookupNearestSymbolFrom(*this, getKernelAttr()))
    return success();
  return emitOpError("launches ") << getKernelAttr() << ", which is undefined";
}

LogicalResult DispatchOp::verify() {
  return verifyCall(*this, !!findResult<gpu::AsyncTokenType>(*this),
                    !!findResult<IntegerType>(*this), getTokens());
}

LogicalResult DispatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto entry = symbols.lookupNearestSymbolFrom<EntryOp>(*this, getEntryAttr());
  if (!entry)
    return emitOpError("calls ") << getEntryAttr() << ", which is no entry";
  auto declared = llvm::map_range(entry.getOps<DeclareOp>(),
                                  [](DeclareOp op) { return op.getType(); });
  if (!llvm::equal(declared,
                   llvm::map_range(getArguments().getTypes(), getTensorType)))
    return emitOpError("has other arguments than its entry declares");
  return success();
}
