//===- Description.cpp - What a description means -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <cmath>

using namespace fa_mlir::run;
using namespace mlir;
using mlir::fa::AttentionOp;

Result<Description> Description::find(ModuleOp module,
                                      const runtime::Entry &entry) {
  SmallVector<AttentionOp> all, named;
  module.walk([&](AttentionOp op) {
    all.push_back(op);
    auto function = op->getParentOfType<FunctionOpInterface>();
    if (function && function.getName() == entry.name)
      named.push_back(op);
  });
  if (all.empty())
    return invalid("--check needs an 'fa.attention'; give the description "
                   "with --reference");
  if (all.size() > 1 && named.size() != 1)
    return invalid("--check needs exactly one 'fa.attention' in @" +
                   entry.name + ", but there are " + Twine(named.size()));
  AttentionOp op = all.size() == 1 ? all.front() : named.front();
  if (op.getNamedMask() && !isa<mlir::fa::CausalAttr>(*op.getNamedMask()))
    return invalid("the reference does not know this named mask");
  return Description(op);
}

std::optional<double> Description::getFixedScale() {
  if (!op.getScale())
    return 1 / std::sqrt(op.getDepth());
  FloatAttr scale;
  if (matchPattern(op.getScale(), m_Constant(&scale)))
    return scale.getValueAsDouble();
  return std::nullopt;
}

bool Description::maskVariesByHead() {
  Region &mask = op.getMask();
  return !mask.empty() &&
         !(mask.getArgument(0).use_empty() && mask.getArgument(1).use_empty());
}

/// Interprets the region by folding each of its ops on constants.
Result<bool> Description::evaluateMask(ArrayRef<int64_t> arguments) {
  Block &body = op.getMask().front();
  llvm::SmallDenseMap<Value, Attribute, 32> constants;
  for (auto [value, number] : llvm::zip_equal(body.getArguments(), arguments))
    constants[value] = IntegerAttr::get(value.getType(), number);
  auto lookUp = [&](OpFoldResult result) {
    auto value = dyn_cast<Value>(result);
    if (!value)
      return cast<Attribute>(result);
    Attribute constant = constants.lookup(value);
    if (!constant)
      matchPattern(value, m_Constant(&constant));
    return constant;
  };

  for (Operation &inner : body.without_terminator()) {
    SmallVector<Attribute, 3> operands;
    for (Value operand : inner.getOperands())
      operands.push_back(lookUp(operand));
    // What does not fold, such as a division by zero, stays unknown. That is an
    // error only if the result depends on it.
    SmallVector<OpFoldResult, 1> results;
    if (succeeded(inner.fold(operands, results)))
      for (auto [value, result] : llvm::zip(inner.getResults(), results))
        constants[value] = lookUp(result);
  }

  if (auto visible = dyn_cast_if_present<IntegerAttr>(
          lookUp(body.getTerminator()->getOperand(0))))
    return !visible.getValue().isZero();
  return invalid("the mask has no defined value at query position " +
                 Twine(arguments[2]) + " and key " + Twine(arguments[3]));
}

Result<std::vector<bool>> Description::getVisibleKeys(int64_t batch,
                                                      int64_t head, int64_t row,
                                                      int64_t rows,
                                                      int64_t keys) {
  bool topLeft = op.getAlignment() == mlir::fa::Alignment::TopLeft;
  int64_t position = topLeft ? row : row + keys - rows;
  std::vector<bool> visible(keys, row < rows);
  for (int64_t key = 0; row < rows && key < keys; ++key) {
    if (op.getNamedMask()) {
      visible[key] = key <= position;
    } else if (!op.getMask().empty()) {
      Result<bool> seen = evaluateMask({batch, head, position, key});
      if (!seen)
        return seen.error();
      visible[key] = *seen;
    }
  }
  return visible;
}
