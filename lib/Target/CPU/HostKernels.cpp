//===- HostKernels.cpp - Outline descriptions for the target cpu ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Target/CPU/Host.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::fa {
#define GEN_PASS_DEF_BUILDHOSTKERNELSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

static bool isHostModule(Operation *op) {
  return isa<ModuleOp>(op) &&
         op->getAttr(kTargetAttrName) ==
             StringAttr::get(op->getContext(), kHostTarget);
}

SmallVector<ModuleOp> fa::getHostModules(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<ModuleOp>(), isHostModule);
}

/// At most the innermost stride is known, where the runtime refuses any but 1.
static Type getParameterType(const NamedOperand &argument) {
  Type type = argument.value.getType();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type;
  SmallVector<int64_t> strides(tensor.getRank(), ShapedType::kDynamic);
  if (!argument.isStrided)
    strides.back() = 1;
  return MemRefType::get(tensor.getShape(), tensor.getElementType(),
                         StridedLayoutAttr::get(type.getContext(), 0, strides));
}

/// Returns the sources of the parameters that the kernel has in the LLVM
/// dialect, where a memref is spelled out as the fields of its descriptor.
static ArrayAttr getParameterSources(Builder &b,
                                     ArrayRef<NamedOperand> arguments) {
  SmallVector<Attribute> sources;
  auto addFormula = [&](const Twine &formula) {
    sources.push_back(StringAttr::get(formula, b.getI64Type()));
  };
  for (const NamedOperand &argument : arguments) {
    auto tensor = dyn_cast<RankedTensorType>(argument.value.getType());
    if (!tensor) {
      sources.push_back(FlatSymbolRefAttr::get(b.getContext(), argument.name));
      continue;
    }
    // The allocated pointer, the aligned pointer and the offset.
    addFormula(argument.name + ".address");
    addFormula(argument.name + ".address");
    addFormula("0");
    for (StringRef field : {".size", ".stride"})
      for (int64_t dim = 0; dim < tensor.getRank(); ++dim)
        addFormula(argument.name + field + Twine(dim));
  }
  return b.getArrayAttr(sources);
}

/// Builds a function on memrefs around a copy of `op`.
static void buildKernel(ImplicitLocOpBuilder &b, StringRef name,
                        DescriptionOpInterface op,
                        ArrayRef<NamedOperand> arguments) {
  SmallVector<Type> types;
  for (const NamedOperand &argument : arguments)
    types.push_back(getParameterType(argument));
  auto kernel = func::FuncOp::create(b, name, b.getFunctionType(types, {}));
  b.setInsertionPointToEnd(kernel.addEntryBlock());

  // By name, because one tensor may be several of the operands.
  llvm::StringMap<Value> passed;
  SmallVector<Value> outputs;
  IRMapping captures;
  for (auto [argument, parameter] :
       llvm::zip_equal(arguments, kernel.getArguments())) {
    Type type = argument.value.getType();
    Value value = parameter;
    if (isa<TensorType>(type))
      value = bufferization::ToTensorOp::create(
          b, type, parameter, /*restrict=*/true, argument.isOutput);
    passed[argument.name] = value;
    if (!captures.contains(argument.value))
      captures.map(argument.value, value);
    if (argument.isOutput)
      outputs.push_back(parameter);
  }
  // A constant scalar is an operand, but not an argument.
  SmallVector<Value> operands;
  for (auto [operand, named] :
       llvm::zip(op->getOperands(), op.getNamedOperands()))
    operands.push_back(passed.contains(named.name)
                           ? passed.at(named.name)
                           : b.clone(*operand.getDefiningOp())->getResult(0));

  Operation *copy = b.clone(*op, captures);
  copy->setOperands(operands);
  for (auto [result, output] : llvm::zip_equal(copy->getResults(), outputs))
    bufferization::MaterializeInDestinationOp::create(
        b, Type(), result, output, /*restrict=*/false, /*writable=*/true);
  func::ReturnOp::create(b);
}

static EntryOp outline(DescriptionOpInterface op, SymbolTable &symbols) {
  if (auto attention = dyn_cast<AttentionOpInterface>(*op);
      attention && failed(checkRegions(attention)))
    return {};

  EntryOp entry = createEntry(op, kHostTarget, symbols);
  SmallVector<NamedOperand> arguments = getEntryArguments(op);
  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  auto module = ModuleOp::create(b.getLoc(), entry.getSymName().str() + "_cpu");
  module->setAttr(kTargetAttrName, b.getStringAttr(kHostTarget));
  module->setAttr(kParametersAttrName, getParameterSources(b, arguments));
  StringRef name = symbols.insert(module);

  b.setInsertionPointToEnd(module.getBody());
  buildKernel(b, name, op, arguments);
  appendPlan(entry, "linalg", /*guard=*/{}, /*warning=*/"",
             {name, /*blocks=*/1});
  return entry;
}

namespace {
struct BuildHostKernels : fa::impl::BuildHostKernelsPassBase<BuildHostKernels> {
  void runOnOperation() override {
    SmallVector<DescriptionOpInterface> ops;
    getOperation().walk([&](DescriptionOpInterface op) {
      if (!isHostModule(op->getParentOfType<ModuleOp>()))
        ops.push_back(op);
    });
    SymbolTable symbols(getOperation());
    auto build = [&](DescriptionOpInterface op) {
      return outline(op, symbols);
    };
    if (failed(replaceWithDispatches(ops, symbols, build)))
      signalPassFailure();
  }
};
} // namespace
