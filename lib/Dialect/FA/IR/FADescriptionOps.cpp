//===- FADescriptionOps.cpp - The ops on tensors --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Descriptions.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;

std::optional<Dims> Dims::get(StringRef name, int64_t rank) {
  if (name == kNumbersName) {
    std::optional<Dims> dims = get("lse", rank - 1);
    if (dims)
      dims->depth = rank - 1;
    return dims;
  }
  bool isLse = name.starts_with("lse");
  if (rank == (isLse ? 3 : 4))
    return isLse ? Dims{kBatchDim, kLseRowDim, kLseHeadDim, {}}
                 : Dims{kBatchDim, kRowDim, kHeadDim, kDepthDim};
  if (rank == (isLse ? 2 : 3))
    return isLse ? Dims{{}, 1, 0, {}} : Dims{{}, 0, 1, 2};
  return std::nullopt;
}

bool fa::isConstantScalar(Value value) {
  return value.getType().isIntOrFloat() && matchPattern(value, m_Constant());
}

Type fa::getTensorType(Type type) {
  if (auto buffer = dyn_cast<MemRefType>(type))
    return RankedTensorType::get(buffer.getShape(), buffer.getElementType());
  return type;
}

bool fa::holdsStats(Value lse, Value rows) {
  auto type = dyn_cast_if_present<ShapedType>(lse ? lse.getType() : Type());
  return type && type.getRank() == cast<ShapedType>(rows.getType()).getRank();
}

int64_t OperandSize::getStatic() const {
  int64_t size = operand.getType().getDimSize(dim);
  return ShapedType::isDynamic(size) ? size : size - isOffsets;
}

Formula OperandSize::getFormula() const {
  Formula size = Formula::size(operand.name, dim);
  return isOffsets ? size - 1 : size;
}

static OperandSize getDepth(const NamedOperand &operand) {
  return {operand, static_cast<unsigned>(operand.getType().getRank() - 1)};
}

/// Adds the rules by which `lhs` has the rows of `rhs`.
static void addSameRows(SmallVectorImpl<SizeRule> &rules,
                        const NamedOperand &lhs, const NamedOperand &rhs) {
  Dims left = lhs.getDims(), right = rhs.getDims();
  if (left.batch && right.batch)
    rules.push_back({"batch size", {lhs, *left.batch}, {rhs, *right.batch}});
  rules.push_back({"length", {lhs, left.row}, {rhs, right.row}});
  rules.push_back({"head count", {lhs, left.head}, {rhs, right.head}});
}

void fa::addSameShape(SmallVectorImpl<SizeRule> &rules, const NamedOperand &lhs,
                      const NamedOperand &rhs) {
  addSameRows(rules, lhs, rhs);
  if (lhs.getDims().depth)
    rules.push_back({"depth", getDepth(lhs), getDepth(rhs)});
}

LogicalResult fa::verifySizeRules(DescriptionOpInterface op) {
  for (const SizeRule &rule : op.getSizeRules()) {
    int64_t lhs = rule.lhs.getStatic(), rhs = rule.rhs.getStatic();
    if (failed(verifyCompatibleDims({lhs, rhs})))
      return op.emitOpError()
             << rule.lhs.operand.name << " has " << rule.what << " " << lhs
             << ", but " << rule.rhs.operand.name << " has " << rhs;
  }
  return success();
}

LogicalResult fa::verifyOneForm(Operation *op) {
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) &&
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>))
    return op->emitOpError("has both tensors and memrefs; use one kind");
  return success();
}

void fa::addResults(SmallVectorImpl<Type> &types, ValueRange inits) {
  for (Value init : inits)
    if (init && isa<TensorType>(init.getType()))
      types.push_back(init.getType());
}

LogicalResult fa::verifyTensor(Operation *op, const NamedOperand &operand,
                               bool isRagged) {
  RankedTensorType type = operand.getType();
  Type element = type.getElementType();
  auto error = [&] { return op->emitOpError() << operand.name << " "; };
  if (StringRef(operand.name).starts_with("lse")) {
    if (type.getRank() - operand.isStats != (isRagged ? 2 : 3) ||
        !element.isF32() || (operand.isStats && type.getShape().back() != 2))
      return error() << "must be "
                     << (isRagged ? "[heads, total]" : "[batch, heads, length]")
                     << " of f32"
                     << (operand.isStats ? ", or for stats that and 2" : "")
                     << ", but is " << type;
    return success();
  }
  if (type.getRank() != (isRagged ? 3 : 4))
    return error() << "must be "
                   << (isRagged ? "[total, heads, depth]"
                                : "[batch, length, heads, depth]")
                   << ", but has rank " << type.getRank();
  if (!isa<BFloat16Type, Float16Type, Float32Type>(element) &&
      (operand.isOutput || !isFp8(element)))
    return error() << "must hold bf16, f16"
                   << (operand.isOutput ? " or f32" : ", f32 or f8E4M3FN")
                   << ", but holds " << element;
  return verifyDepth(op, operand);
}

LogicalResult fa::verifyDepth(Operation *op, const NamedOperand &operand) {
  auto error = [&] { return op->emitOpError() << operand.name << " "; };
  int64_t depth = operand.getType().getShape().back();
  if (ShapedType::isDynamic(depth))
    return error() << "must have a static depth";
  if (depth < 1 || depth > kMaxDepth)
    return error() << "has depth " << depth << ", but it must be from 1 to "
                   << kMaxDepth;
  return success();
}

//===----------------------------------------------------------------------===//
// AttentionOpInterface
//===----------------------------------------------------------------------===//

SmallVector<NamedOperand> fa::nameOperands(AttentionOpInterface op,
                                           ArrayRef<NamedOperand> tensors) {
  SmallVector<NamedOperand> operands(tensors);
  operands[4].isStats = op.hasStats();
  operands.append({{"scale", op.getScale()},
                   {"q_offsets", op.getQOffsets()},
                   {"kv_offsets", op.getKvOffsets()},
                   {"q_lengths", op.getQLengths()},
                   {"kv_lengths", op.getKvLengths()},
                   {"kv_starts", op.getKvStarts()},
                   {"page_table", op.getPageTable()}});
  auto add = [&](StringRef name, Value value) {
    operands.push_back({name.str(), value, /*isOutput=*/false,
                        value && isa<ShapedType>(value.getType())});
  };
  add("softcap", op.getSoftcap());
  add("bias", op.getBias());
  add("alibi_slopes", op.getAlibiSlopes());
  add("sinks", op.getSinks());
  add("q_scale", op.getQScale());
  add("k_scale", op.getKScale());
  add("v_scale", op.getVScale());
  add("documents", op.getDocuments());
  add("dense_mask", op.getDenseMask());
  add("dropout", op.getDropout());
  add("seed", op.getSeed());
  llvm::erase_if(operands,
                 [](const NamedOperand &operand) { return !operand.value; });

  SetVector<Value> captures;
  getUsedValuesDefinedAbove(op->getRegions(), captures);
  int64_t count = 0;
  for (Value capture : captures)
    if (!llvm::is_contained(op->getOperands(), capture) &&
        !isConstantScalar(capture))
      add("capture" + std::to_string(count++), capture);
  return operands;
}

OperandSize fa::getBatchSize(AttentionOpInterface op) {
  if (op.getQOffsets())
    return {{"q_offsets", op.getQOffsets()}, 0, /*isOffsets=*/true};
  return {{"q", op.getQuery()}, kBatchDim};
}

SmallVector<SizeRule> fa::getAttentionSizeRules(AttentionOpInterface op) {
  SmallVector<NamedOperand> all = op.getNamedOperands();
  const NamedOperand &q = all[0], &k = all[1], &v = all[2], &out = all[3];
  SmallVector<SizeRule> rules;
  if (!op.getKvOffsets() && !op.getPageTable())
    rules.push_back({"batch size", {k, kBatchDim}, getBatchSize(op)});
  rules.push_back({"depth", getDepth(k), getDepth(q)});
  addSameRows(rules, v, k);
  addSameRows(rules, out, q);
  rules.push_back({"depth", getDepth(out), getDepth(v)});
  if (op.getLse())
    addSameRows(rules, all[4], q);
  for (const NamedOperand &operand : all) {
    auto type = dyn_cast<ShapedType>(operand.value.getType());
    if (!type || !type.hasRank() || type.getRank() == 0)
      continue;
    OperandSize last = getDepth(operand);
    auto isOneOf = [&](ArrayRef<StringRef> names) {
      return llvm::is_contained(names, operand.name);
    };
    if (isOneOf({"kv_offsets", "q_lengths", "kv_lengths", "kv_starts",
                 "page_table"}) ||
        (isOneOf({"alibi_slopes", "documents"}) && type.getRank() == 2))
      rules.push_back({"batch size",
                       {operand, 0, operand.name == "kv_offsets"},
                       getBatchSize(op)});
    if (isOneOf({"alibi_slopes", "sinks", "q_scale"}))
      rules.push_back({"head count", last, {q, q.getDims().head}});
    if (isOneOf({"k_scale", "v_scale"}))
      rules.push_back({"head count", last, {k, k.getDims().head}});
  }
  return rules;
}

static LogicalResult verifyStorage(AttentionOpInterface op) {
  if (op.getQOffsets() && op.getQLengths())
    return op.emitOpError("has q_lengths, but q_offsets already give them");
  if (op.getKvOffsets() &&
      (op.getKvLengths() || op.getKvStarts() || op.getPageTable()))
    return op.emitOpError("has kv_offsets, which go with none of kv_lengths, "
                          "kv_starts and page_table");
  if (op.getKvStarts() && op.getPageTable())
    return op.emitOpError(
        "has kv_starts, but a paged sequence starts with its first page");
  if ((op.getKvStarts() || op.getPageTable()) && !op.getKvLengths())
    return op.emitOpError("needs kv_lengths with kv_starts or a page_table");
  if (op.getLengthsBeforeAppend() && !op.getKvLengths())
    return op.emitOpError("has lengths_before_append, which needs kv_lengths");
  return success();
}

/// Checks that the named mask has the tensors that it reads, and that those
/// that it does not read are left to a region.
static LogicalResult verifyMaskOperands(AttentionOpInterface op) {
  auto verify = [&]<typename Mask>(Mask, StringRef name, Value operand) {
    bool isNamed = false;
    if (Attribute mask = op.getNamedMaskAttr())
      mask.walk([&](Mask) { isNamed = true; });
    if (isNamed == !!operand || (operand && !op.getMask().empty()))
      return success();
    return LogicalResult(op.emitOpError("needs the mask #fa.")
                         << Mask::getMnemonic() << " and the operand " << name
                         << " together");
  };
  if (op.getKvOffsets() && op.getDocuments() &&
      op.getDocuments().getType().getRank() != 1)
    return op.emitOpError("has kv_offsets, so documents must be [total_kv]");
  return success(
      succeeded(verify(DocumentsAttr(), "documents", op.getDocuments())) &&
      succeeded(verify(DenseAttr(), "dense_mask", op.getDenseMask())));
}

/// Checks the scales and the cap that are constants. A call checks the others.
static LogicalResult verifyNumbers(AttentionOpInterface op) {
  for (const NamedOperand &operand : op.getNamedOperands()) {
    APFloat number(0.F);
    if (!operand.value.getType().isF32() ||
        !matchPattern(operand.value, m_ConstantFloat(&number)))
      continue;
    if (!number.isFinite())
      return op.emitOpError("has a ")
             << operand.name << " of " << number.convertToDouble()
             << ", but it must be finite";
    if (operand.name == "softcap" &&
        (number.isNegative() || !number.isNormal()))
      return op.emitOpError("has a softcap of ")
             << number.convertToDouble()
             << ", but it must be positive and normal; leave it out for no cap";
    if (float chance = number.convertToFloat();
        operand.name == "dropout" && (chance < 0 || chance > 1))
      return op.emitOpError("has a dropout of ")
             << chance << ", but it must be from 0 to 1";
  }
  return success();
}

/// Weights in FP8 follow a maximum that is not the scores' own.
static LogicalResult verifyTraining(AttentionOpInterface op) {
  if (!op.getDropout() != !op.getSeed())
    return op.emitOpError("needs a dropout and a seed together");
  if (isFp8(op.getKeyType()) && (op.getDropout() || op.hasStats()))
    return op.emitOpError("has no ")
           << (op.getDropout() ? "dropout" : "stats")
           << " with FP8; widen q, k and v to bf16 or f16";
  return success();
}

LogicalResult fa::verifyAttention(AttentionOpInterface op) {
  if (failed(verifyOneForm(op)) || failed(verifyStorage(op)) ||
      failed(verifyMaskOperands(op)) || failed(verifyNumbers(op)))
    return failure();
  SmallVector<NamedOperand> all = op.getNamedOperands();
  for (const NamedOperand &operand :
       ArrayRef(all).take_front(op.getLse() ? 5 : 4)) {
    bool isKey = operand.name == "k" || operand.name == "v";
    if (failed(verifyTensor(op, operand,
                            isKey ? !!op.getKvOffsets() : !!op.getQOffsets())))
      return failure();
  }
  if (op.getKeyType() != op.getInputType() && !isFp8(op.getKeyType()))
    return op.emitOpError("k holds ")
           << op.getKeyType() << ", but q holds " << op.getInputType();
  if (Type value = op.getValue().getType().getElementType();
      value != op.getKeyType())
    return op.emitOpError("v holds ")
           << value << ", but k holds " << op.getKeyType();
  if (failed(verifyTraining(op)) || failed(verifySizeRules(op)))
    return failure();

  int64_t heads = all[0].getType().getDimSize(all[0].getDims().head);
  int64_t keyHeads = all[1].getType().getDimSize(all[1].getDims().head);
  if (keyHeads == 0)
    return op.emitOpError("needs at least one key head");
  if (ShapedType::isStatic(heads) && ShapedType::isStatic(keyHeads) &&
      heads % keyHeads != 0)
    return op.emitOpError("has ")
           << heads << " query heads, which is not a multiple of its "
           << keyHeads << " key heads";
  return success();
}

LogicalResult fa::foldCasts(DestinationStyleOpInterface op,
                            PatternRewriter &rewriter) {
  if (!tensor::hasFoldableTensorCastOperand(op))
    return failure();
  SmallVector<Type> types(op->getResultTypes());
  OperationState state(op.getLoc(), op->getName());
  state.addOperands(tensor::getUpdatedOperandsAfterCastOpFolding(op, types));
  state.addTypes(types);
  state.addAttributes(op->getAttrs());
  while (state.regions.size() < op->getNumRegions())
    state.addRegion();
  Operation *folded = rewriter.create(state);
  for (auto [from, to] : llvm::zip(op->getRegions(), folded->getRegions()))
    rewriter.inlineRegionBefore(from, to, to.end());
  SmallVector<Value> results;
  for (auto [type, result] :
       llvm::zip(op->getResultTypes(), folded->getResults()))
    results.push_back(
        rewriter.createOrFold<tensor::CastOp>(op.getLoc(), type, result));
  rewriter.replaceOp(op, results);
  return success();
}

//===----------------------------------------------------------------------===//
// AttentionOp
//===----------------------------------------------------------------------===//

void AttentionOp::build(OpBuilder &, OperationState &state, Value query,
                        Value key, Value value, Value output,
                        MaskAttrInterface mask, Value lse) {
  state.addOperands({query, key, value, output});
  if (lse)
    state.addOperands(lse);
  auto &properties = state.getOrAddProperties<Properties>();
  std::fill_n(properties.operandSegmentSizes.begin(), state.operands.size(), 1);
  properties.named_mask = mask;
  addResults(state.types, {output, lse});
  state.addRegion();
  state.addRegion();
}

LogicalResult AttentionOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  addResults(types, {adaptor.getOutput(), adaptor.getLse()});
  addCallResults(context, adaptor.getAsync(), adaptor.getStatus(), types);
  return success();
}

SmallVector<NamedOperand> AttentionOp::getNamedOperands() {
  return nameOperands(*this, {{"q", getQuery()},
                              {"k", getKey()},
                              {"v", getValue()},
                              {"out", getOutput(), true},
                              {"lse", getLse(), true}});
}

SmallVector<SizeRule> AttentionOp::getSizeRules() {
  return getAttentionSizeRules(*this);
}

LogicalResult AttentionOp::verify() { return verifyAttention(*this); }

void AttentionOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                              MLIRContext *) {
  patterns.add(
      +[](AttentionOp op, PatternRewriter &rewriter) {
        return foldCasts(op, rewriter);
      },
      /*benefit=*/2);
}

Type fa::getSignlessElement(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  if (!element.isInteger())
    return element;
  return IntegerType::get(tensor.getContext(), element.getIntOrFloatBitWidth());
}

//===----------------------------------------------------------------------===//
// LseCombineOp
//===----------------------------------------------------------------------===//

LogicalResult LseCombineOp::inferTypes(std::optional<Location> loc,
                                       TypeRange parts, TypeRange inits,
                                       int64_t slices,
                                       SmallVectorImpl<Type> &types) {
  if (parts.empty() || parts.size() > kMaxParts ||
      (!inits.empty() && inits.size() != 2))
    return emitOptionalError(loc, "expected from 1 to ", kMaxParts,
                             " parts, and two outs or none");
  if (!inits.empty()) {
    llvm::copy_if(inits, std::back_inserter(types), llvm::IsaPred<TensorType>);
    return success();
  }
  auto tile = dyn_cast<RankedTensorType>(parts.front());
  if (!tile || tile.getRank() != 2 || !tile.hasStaticShape() || slices < 1 ||
      tile.getDimSize(0) % slices != 0)
    return emitOptionalError(
        loc, "expected 'outs', or else tiles whose rows the slices share");
  int64_t rows = tile.getDimSize(0) / slices;
  types.append(
      {tile.clone({rows, tile.getDimSize(1)}), tile.clone(ArrayRef(rows))});
  return success();
}

LogicalResult LseCombineOp::inferReturnTypes(MLIRContext *context,
                                             std::optional<Location> loc,
                                             Adaptor adaptor,
                                             SmallVectorImpl<Type> &types) {
  addCallResults(context, adaptor.getAsync(), adaptor.getStatus(), types);
  return inferTypes(loc, adaptor.getParts().getTypes(),
                    adaptor.getInits().getTypes(),
                    static_cast<int64_t>(adaptor.getSlices()), types);
}

/// The column of a tile's LSE may be the statistics of as many rows.
bool LseCombineOp::isCompatibleReturnTypes(TypeRange inferred,
                                           TypeRange actual) {
  if (inferred.size() != 2 || actual.size() != 2 ||
      !isa<ShapedType>(inferred.back()))
    return inferred == actual;
  auto stats = dyn_cast<RowStatsType>(actual.back());
  return inferred.front() == actual.front() &&
         (stats ? cast<ShapedType>(inferred.back()).getShape() ==
                      ArrayRef(stats.getRows())
                : inferred.back() == actual.back());
}

SmallVector<NamedOperand> fa::nameParts(ValueRange outputs, ValueRange lses,
                                        StringRef suffix) {
  SmallVector<NamedOperand> operands;
  for (auto [index, output] : llvm::enumerate(outputs))
    operands.push_back({("o" + Twine(index) + suffix).str(), output});
  for (auto [index, lse] : llvm::enumerate(lses))
    operands.push_back({.name = ("lse" + Twine(index) + suffix).str(),
                        .value = lse,
                        .isStats = holdsStats(lse, outputs.front())});
  return operands;
}

SmallVector<SizeRule> fa::getPartSizeRules(DescriptionOpInterface op) {
  SmallVector<NamedOperand> all = op.getNamedOperands();
  SmallVector<SizeRule> rules;
  for (const NamedOperand &operand : llvm::drop_begin(all))
    addSameShape(rules, operand, all.front());
  return rules;
}

LogicalResult fa::verifyParts(DescriptionOpInterface op) {
  SmallVector<NamedOperand> all = op.getNamedOperands();
  for (const NamedOperand &operand : all)
    if (failed(verifyTensor(op, operand, all[0].getType().getRank() == 3)))
      return failure();
  return verifySizeRules(op);
}

SmallVector<NamedOperand> LseCombineOp::getNamedOperands() {
  SmallVector<NamedOperand> operands = nameParts(getParts(), getPartLses());
  if (getInits().empty())
    return operands;
  Value output = getInits().front(), lse = getInits().back();
  operands.push_back({"out", output, true});
  operands.push_back({"lse", lse, true});
  operands.back().isStats = holdsStats(lse, output);
  return operands;
}

SmallVector<SizeRule> LseCombineOp::getSizeRules() {
  return getPartSizeRules(*this);
}

LogicalResult LseCombineOp::verify() {
  if (getParts().empty() || getParts().size() != getPartLses().size())
    return emitOpError("expects an LSE for each part");
  if (failed(verifyOneForm(*this)))
    return failure();
  auto first = cast<ShapedType>(getParts().front().getType());
  if (getInits().empty()) {
    auto isColumn = [&](Type lse) {
      if (auto stats = dyn_cast<RowStatsType>(lse))
        return stats.getRows() == first.getDimSize(0);
      return cast<ShapedType>(lse).getShape() == first.getShape().take_front();
    };
    if (first.getRank() != 2 || !first.getElementType().isF32() ||
        !llvm::all_equal(getParts().getTypes()) ||
        !llvm::all_of(getPartLses().getTypes(), isColumn))
      return emitOpError("expects 'outs', or else tiles of f32 of one shape "
                         "with an LSE for each row");
    return success();
  }
  if (getSlices() != 1 ||
      llvm::any_of(getPartLses().getTypes(), llvm::IsaPred<RowStatsType>))
    return emitOpError("has 'outs', so its parts are whole and normalised");
  return verifyParts(*this);
}
