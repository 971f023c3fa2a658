//===- Entry.cpp - From an op to an entry ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Entry.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fa;
using llvm::formatv;

LogicalResult fa::isolateMask(AttentionOp op) {
  if (op.getNamedMask())
    return op.emitOpError("has a named mask; run -fa-expand-masks first");
  for (Operation &inner : op.getMask().getOps()) {
    auto isScalar = [](Type type) { return type.isIntOrFloat(); };
    if (!isa<fa::YieldOp>(inner) &&
        (!isa_and_present<arith::ArithDialect>(inner.getDialect()) ||
         !llvm::all_of(inner.getResultTypes(), isScalar)))
      return inner.emitOpError("cannot be in a mask, which may hold only "
                               "'arith' ops on integers and floats");
    for (OpOperand &operand : inner.getOpOperands()) {
      if (operand.get().getParentRegion() == &op.getMask())
        continue;
      auto constant = operand.get().getDefiningOp<arith::ConstantOp>();
      if (!constant)
        return inner.emitOpError("uses a value from outside the mask that is "
                                 "not a constant");
      operand.set(OpBuilder(&inner).clone(*constant)->getResult(0));
    }
  }
  return success();
}

std::optional<double> fa::getStaticScale(AttentionOp op) {
  if (!op.getScale())
    return 1 / std::sqrt(static_cast<double>(op.getDepth()));
  FloatAttr scale;
  if (matchPattern(op.getScale(), m_Constant(&scale)))
    return scale.getValueAsDouble();
  return std::nullopt;
}

SmallVector<NamedOperand> fa::getEntryArguments(AttentionOp op) {
  SmallVector<NamedOperand> arguments = op.getNamedOperands();
  if (op.getScale() && getStaticScale(op))
    arguments.pop_back();
  return arguments;
}

/// Returns a name that every assembler accepts. The user's is only a label.
static std::string getSymbolStem(StringRef label) {
  std::string stem = "fa_";
  for (char c : label.take_front(64))
    stem += llvm::isAlnum(c) ? c : '_';
  return stem;
}

static void buildRequirements(ImplicitLocOpBuilder &b, AttentionOp op) {
  auto require = [&](const std::string &condition, const std::string &message) {
    RequireOp::create(b, condition, message);
  };
  for (const SizeRule &rule : op.getSizeRules()) {
    if (rule.lhsDim == kDepthDim)
      continue;
    std::string lhs = formatv("{0}.size{1}", rule.lhs.name, rule.lhsDim);
    std::string rhs = formatv("{0}.size{1}", rule.rhs.name, rule.rhsDim);
    require(formatv("{0} == {1}", lhs, rhs),
            formatv("{0} has {1} {{{2}}, but {3} has {{{4}}", rule.lhs.name,
                    rule.what, lhs, rule.rhs.name, rhs));
  }
  require("q.size2 % max(k.size2, 1) == 0 && k.size2 > 0",
          "q has {q.size2} heads, which is not a multiple of the {k.size2} "
          "heads of k");
  for (StringRef name : {"q", "k"})
    require(formatv("{0}.size1 <= {1}", name, kMaxLength),
            formatv("{0} has length {{{0}.size1}, but the limit is {1}", name,
                    kMaxLength));
  // Work items are counted in an i32, with room for one more round.
  constexpr int64_t kMaxRows = int64_t{1} << 30;
  require(formatv("q.size0 * q.size1 * q.size2 <= {0}", kMaxRows),
          formatv("q has {{q.size0 * q.size1 * q.size2} rows in all, but the "
                  "limit is {0}",
                  kMaxRows));
}

EntryOp fa::createEntry(AttentionOp op, StringRef target,
                        SymbolTable &symbols) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  StringRef label = function ? function.getName() : "attention";
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  auto entry = EntryOp::create(b, getSymbolStem(label), label, target);
  symbols.insert(entry);

  b.createBlock(&entry.getRegion());
  for (const NamedOperand &argument : getEntryArguments(op))
    DeclareOp::create(b, argument.name, argument.value.getType(),
                      argument.isOutput);
  buildRequirements(b, op);
  PlanOp::create(b, "empty", "q.size0 * q.size1 * q.size2 == 0")
      .getRegion()
      .emplaceBlock();
  return entry;
}

void fa::appendPlan(EntryOp entry, StringRef name, StringRef guard,
                    StringRef warning, StringRef kernel, StringRef blocks) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(entry.getLoc(), entry.getBody());
  auto plan = PlanOp::create(b, name, guard);
  if (!warning.empty())
    plan.setWarning(warning);
  b.createBlock(&plan.getRegion());
  fa::LaunchOp::create(b, kernel, blocks);
}

void fa::replaceWithDispatch(AttentionOp op, EntryOp entry) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> arguments = llvm::map_to_vector(
      getEntryArguments(op), [](const NamedOperand &a) { return a.value; });
  op->replaceAllUsesWith(DispatchOp::create(b, op.getResultTypes(),
                                            entry.getSymName(), arguments));
  op.erase();
}
