//===- FAAppendOps.cpp - Writing to a cache -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Descriptions.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// AppendOp
//===----------------------------------------------------------------------===//

LogicalResult AppendOp::inferReturnTypes(MLIRContext *context,
                                         std::optional<Location>,
                                         Adaptor adaptor,
                                         SmallVectorImpl<Type> &types) {
  addResults(types, {adaptor.getKeyCache(), adaptor.getValueCache(),
                     adaptor.getQueryOut(), adaptor.getKvLengthsOut()});
  addCallResults(context, adaptor.getAsync(), adaptor.getStatus(), types);
  return success();
}

MutableOperandRange AppendOp::getDpsInitsMutable() {
  return {*this, getKeyCacheMutable().getOperandNumber(),
          1U + !!getValueCache() + !!getQueryOut() + !!getKvLengthsOut()};
}

SmallVector<NamedOperand> AppendOp::getNamedOperands() {
  auto strided = [](StringRef name, Value value) {
    return NamedOperand{name.str(), value, /*isOutput=*/false,
                        value && isa<ShapedType>(value.getType())};
  };
  SmallVector<NamedOperand> operands = {
      {"k", getKey()},
      {"v", getValue()},
      {"q", getQuery()},
      {"k_cache", getKeyCache(), true},
      {"v_cache", getValueCache(), true},
      {"q_out", getQueryOut(), true},
      {"kv_lengths_out", getKvLengthsOut(), true},
      strided("q_offsets", getQOffsets()),
      strided("q_lengths", getQLengths()),
      strided("kv_lengths", getKvLengths()),
      strided("kv_starts", getKvStarts()),
      strided("page_table", getPageTable()),
      strided("cache_batch_idx", getCacheBatchIdx()),
      strided("slots", getSlots()),
      strided("positions", getPositions()),
      {"rotary_cos", getRotaryCos()},
      {"rotary_sin", getRotarySin()},
      strided("q_scale", getQScale()),
      strided("k_scale", getKScale()),
      strided("v_scale", getVScale())};
  llvm::erase_if(operands,
                 [](const NamedOperand &operand) { return !operand.value; });
  return operands;
}

OperandSize fa::getBatchSize(AppendOp op) {
  if (op.getQOffsets())
    return {{"q_offsets", op.getQOffsets()}, 0, /*isOffsets=*/true};
  return {{"k", op.getKey()}, kBatchDim};
}

SmallVector<SizeRule> AppendOp::getSizeRules() {
  llvm::StringMap<NamedOperand> tensors;
  for (const NamedOperand &operand : getNamedOperands())
    if (auto type = dyn_cast<ShapedType>(operand.value.getType());
        type && type.getRank() > 0)
      tensors[operand.name] = operand;
  SmallVector<SizeRule> rules;
  // A dimension below 0 counts from the last.
  auto match = [&](StringRef what, StringRef lhs, int lhsDim, StringRef rhs,
                   int rhsDim) {
    auto getSize = [&](StringRef name, int64_t dim) {
      const NamedOperand &operand = tensors.at(name);
      dim += dim < 0 ? operand.getType().getRank() : 0;
      return OperandSize{operand, static_cast<unsigned>(dim)};
    };
    if (tensors.contains(lhs) && tensors.contains(rhs))
      rules.push_back({what, getSize(lhs, lhsDim), getSize(rhs, rhsDim)});
  };
  auto matchTokens = [&](StringRef lhs, StringRef rhs, bool inLength = true) {
    if (!isRagged())
      match("batch size", lhs, 0, rhs, 0);
    if (inLength)
      match("length", lhs, !isRagged(), rhs, !isRagged());
  };

  for (StringRef name : {"v", "slots", "positions"})
    matchTokens(name, "k");
  matchTokens("q", "k",
              isRagged() || getSlots() || getPositions() || getQLengths());
  matchTokens("q_out", "q");
  for (auto [lhs, rhs] :
       {std::pair("k", "k_cache"), {"v", "v_cache"}, {"q_out", "q"}}) {
    match("head count", lhs, -2, rhs, -2);
    match("depth", lhs, -1, rhs, -1);
  }
  match("depth", "q", -1, "k", -1);
  match("batch size", "v_cache", 0, "k_cache", 0);
  match("length", "v_cache", 1, "k_cache", 1);
  match("head count", "v_cache", 2, "k_cache", 2);
  match("length", "rotary_sin", 0, "rotary_cos", 0);
  match("depth", "rotary_sin", 1, "rotary_cos", 1);
  for (StringRef name : {"q_scale", "k_scale", "v_scale"})
    match("head count", name, 0, name.take_front(), -2);
  for (StringRef name : {"kv_lengths_out", "q_lengths", "kv_lengths",
                         "kv_starts", "page_table", "cache_batch_idx"})
    if (tensors.contains(name))
      rules.push_back(
          {"batch size", {tensors.at(name), 0}, getBatchSize(*this)});
  return rules;
}

/// Checks which operands and attributes `op` has together.
static LogicalResult verifyClauses(AppendOp op) {
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  auto has = [&](StringRef name) {
    return op->getInherentAttr(name).value_or(nullptr) ||
           llvm::is_contained(
               llvm::map_range(operands, std::mem_fn(&NamedOperand::name)),
               name);
  };
  if (has("slots") == has("kv_lengths"))
    return op.emitOpError("needs either kv_lengths or slots to place its "
                          "tokens, but has ")
           << (has("slots") ? "both" : "neither");
  using Pair = std::pair<StringLiteral, StringLiteral>;
  static constexpr Pair kNeeds[] = {{"v", "v_cache"},
                                    {"v_cache", "v"},
                                    {"q", "q_out"},
                                    {"q_out", "q"},
                                    {"rotary_cos", "rotary_sin"},
                                    {"rotary_sin", "rotary_cos"},
                                    {"q_scale", "q"},
                                    {"v_scale", "v"},
                                    {"kv_lengths_out", "kv_lengths"},
                                    {"q_offsets", "kv_lengths"},
                                    {"q_lengths", "kv_lengths"},
                                    {"kv_starts", "kv_lengths"},
                                    {"page_table", "kv_lengths"},
                                    {"cache_batch_idx", "kv_lengths"},
                                    {"lengths_count_padding", "kv_starts"},
                                    {"positions", "rotary_cos"},
                                    {"interleaved", "rotary_cos"},
                                    {"rotary_start", "rotary_cos"},
                                    {"same_q_position", "rotary_cos"},
                                    {"same_q_position", "q"}};
  static constexpr Pair kConflicts[] = {{"q_offsets", "q_lengths"},
                                        {"page_table", "kv_starts"},
                                        {"page_table", "cache_batch_idx"},
                                        {"positions", "same_q_position"}};
  for (auto [name, needed] : kNeeds)
    if (has(name) && !has(needed))
      return op.emitOpError("has ") << name << ", which needs " << needed;
  for (auto [first, second] : kConflicts)
    if (has(first) && has(second))
      return op.emitOpError("has ")
             << first << " and " << second << "; leave one of them out";
  if (has("slots") && has("rotary_cos") && !has("positions"))
    return op.emitOpError("needs positions to rotate tokens that slots place");
  return success();
}

static LogicalResult verifyRanks(AppendOp op) {
  if (op.getKvLengths() && op.isRagged() != !!op.getQOffsets())
    return op.emitOpError(op.isRagged()
                              ? "has a ragged k, which needs q_offsets or slots"
                              : "has q_offsets, so k must be [total, heads, "
                                "depth]");
  int64_t rank = op.getKey().getType().getRank();
  for (const NamedOperand &operand : op.getNamedOperands()) {
    bool isTokens = llvm::is_contained({"k", "v", "q", "q_out"}, operand.name);
    if (!isTokens && operand.name != "slots" && operand.name != "positions")
      continue;
    if (int64_t expected = isTokens ? rank : rank - 2;
        operand.getType().getRank() != expected)
      return op.emitOpError()
             << operand.name << " has rank " << operand.getType().getRank()
             << ", but k has " << rank << ", so it must have " << expected;
  }
  return success();
}

/// Checks the depths, and the scales that are constants.
static LogicalResult verifyOperand(AppendOp op, const NamedOperand &operand) {
  if (APFloat scale(0.F);
      operand.value.getType().isF32() &&
      matchPattern(operand.value, m_ConstantFloat(&scale)) &&
      (scale.isNegative() || !scale.isNormal()))
    return op.emitOpError("has a ")
           << operand.name << " of " << scale.convertToDouble()
           << ", but it must be positive and normal";
  bool hasDepth = !operand.isStrided &&
                  isa<ShapedType>(operand.value.getType()) &&
                  operand.getType().getRank() > 1;
  return hasDepth ? verifyDepth(op, operand) : success();
}

LogicalResult AppendOp::verify() {
  if (failed(verifyOneForm(*this)) || failed(verifyClauses(*this)) ||
      failed(verifyRanks(*this)))
    return failure();
  for (const NamedOperand &operand : getNamedOperands())
    if (failed(verifyOperand(*this, operand)))
      return failure();
  int64_t depth = getKey().getType().getShape().back();
  if (getFirstRotated() + 2 * getPairs() > depth)
    return emitOpError("rotates ")
           << getPairs() << " pairs from column " << getFirstRotated()
           << ", but k has depth " << depth
           << "; the tables have one column for each pair";
  return verifySizeRules(*this);
}

//===----------------------------------------------------------------------===//
// Runs
//===----------------------------------------------------------------------===//

static LogicalResult verifyRun(Operation *op, Value tensor, ValueRange indices,
                               VectorType run) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!tensor.getDefiningOp<ArgumentOp>())
    return op->emitOpError("expects its tensor to come from 'fa.argument'");
  if (std::ssize(indices) != type.getRank())
    return op->emitOpError("expects ")
           << type.getRank() << " indices, but has " << indices.size();
  constexpr int64_t kMaxElements = 64;
  if (!llvm::isPowerOf2_64(run.getNumElements()) ||
      run.getNumElements() > kMaxElements)
    return op->emitOpError("expects a power of two of elements, up to ")
           << kMaxElements;
  if (run.getElementType().isF32()
          ? !type.getElementType().isFloat()
          : run.getElementTypeBitWidth() != type.getElementTypeBitWidth())
    return op->emitOpError("expects f32s for floats, or integers as wide as ")
           << type.getElementType();
  return success();
}

LogicalResult LoadRunOp::verify() {
  return verifyRun(*this, getTensor(), getIndices(), getType());
}

LogicalResult StoreRunOp::verify() {
  return verifyRun(*this, getTensor(), getIndices(), getRun().getType());
}
