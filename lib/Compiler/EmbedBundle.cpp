//===- EmbedBundle.cpp - Leave only upstream ops behind -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"
#include "RuntimeCalls.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fa {
#define GEN_PASS_DEF_EMBEDBUNDLEPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

/// Replaces `entry` with a function that calls the runtime. It takes `inputs`,
/// which are tensors or memrefs.
///
/// Bufferization sees an access where a tensor becomes a buffer, not where the
/// runtime uses that buffer. In the caller's code, CSE or hoisting would pull
/// the two apart; a function that is never inlined keeps them together, and its
/// calls bufferize like any op in destination-passing style.
static void replaceWithFunction(EntryOp entry, TypeRange inputs,
                                const ::fa_mlir::runtime::Entry &packed,
                                RuntimeCalls &runtime, SymbolTable &symbols) {
  SmallVector<Type> results;
  SmallVector<unsigned> outputs;
  for (auto [index, declared] : llvm::enumerate(entry.getOps<DeclareOp>())) {
    if (declared.getOutput() && isa<TensorType>(inputs[index])) {
      outputs.push_back(index);
      results.push_back(declared.getType());
    }
  }
  ImplicitLocOpBuilder b(entry.getLoc(), entry);
  auto function = func::FuncOp::create(b, entry.getSymName(),
                                       b.getFunctionType(inputs, results));
  function.setPrivate();
  function.setNoInline(true);
  symbols.erase(entry);
  symbols.insert(function);
  b.setInsertionPointToEnd(function.addEntryBlock());

  SmallVector<Value> arguments(function.getArguments());
  for (auto [index, argument] : llvm::enumerate(arguments))
    if (auto type = dyn_cast<TensorType>(argument.getType()))
      argument = bufferization::ToBufferOp::create(
          b, bufferization::getMemRefTypeWithFullyDynamicLayout(type), argument,
          /*read_only=*/!llvm::is_contained(outputs, index));
  runtime.build(b, function.getName(), packed, arguments);

  SmallVector<Value> written;
  for (unsigned index : outputs) {
    Value tensor = bufferization::ToTensorOp::create(
        b, inputs[index], arguments[index], /*restrict=*/true);
    // This tells bufferization whose buffer the result is in. It then becomes
    // a copy of that buffer onto itself, and folds.
    Value init = function.getArgument(index);
    written.push_back(linalg::CopyOp::create(b, tensor, init).getResult(0));
  }
  func::ReturnOp::create(b, written);
}

static void replaceWithCall(DispatchOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op->replaceAllUsesWith(func::CallOp::create(
      b, op.getEntryAttr(), op.getResultTypes(), op.getArguments()));
  op.erase();
}

/// The bundle has taken over the code of `kernels`. A `gpu.binary` stays for
/// the tools that read one, but in a nested module: at the top level,
/// translation would make the program load it through MLIR's own GPU runtime.
static void retire(ArrayRef<Operation *> kernels, SymbolTable &symbols) {
  ModuleOp binaries;
  for (Operation *kernel : kernels) {
    auto binary = dyn_cast<gpu::BinaryOp>(kernel);
    if (!binary) {
      symbols.erase(kernel);
      continue;
    }
    if (!binaries) {
      binaries = ModuleOp::create(binary.getLoc(), "fa_binaries");
      symbols.insert(binaries);
    }
    SmallVector<Attribute> objects;
    for (auto object : binary.getObjects().getAsRange<gpu::ObjectAttr>())
      objects.push_back(gpu::ObjectAttr::get(
          object.getTarget(), object.getFormat(), object.getObject()));
    binary.setObjectsAttr(ArrayAttr::get(binary.getContext(), objects));
    symbols.remove(binary);
    binary->moveBefore(binaries.getBody(), binaries.getBody()->end());
  }
}

static LogicalResult embedBundle(ModuleOp module) {
  auto entries = llvm::to_vector(module.getOps<EntryOp>());
  if (entries.empty())
    return success();
  FailureOr<Compilation> compilation = packBundle(module);
  if (failed(compilation))
    return failure();
  SymbolTable symbols(module);
  FailureOr<RuntimeCalls> runtime =
      RuntimeCalls::create(symbols, compilation->bundle);
  if (failed(runtime))
    return failure();

  DenseMap<Operation *, SmallVector<Type>> inputs;
  for (EntryOp entry : entries)
    for (auto declared : entry.getOps<DeclareOp>())
      inputs[entry].push_back(declared.getType());
  module.walk([&](DispatchOp op) {
    if (SymbolTable::getNearestSymbolTable(op) != module)
      return;
    inputs[symbols.lookup(op.getEntry())] =
        llvm::to_vector(op.getOperandTypes());
    replaceWithCall(op);
  });
  llvm::SetVector<Operation *> kernels;
  for (auto [entry, packed] :
       llvm::zip_equal(entries, compilation->bundle.entries)) {
    entry.walk([&](fa::LaunchOp launch) {
      kernels.insert(symbols.lookup(launch.getKernel()));
    });
    replaceWithFunction(entry, inputs[entry], packed, *runtime, symbols);
  }
  retire(kernels.getArrayRef(), symbols);
  return success();
}

namespace {
struct EmbedBundle : fa::impl::EmbedBundlePassBase<EmbedBundle> {
  void runOnOperation() override {
    if (failed(embedBundle(getOperation())))
      signalPassFailure();
  }
};
} // namespace
