//===- EmbedBundle.cpp - Leave only upstream ops behind -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"
#include "HostFunction.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::fa {
#define GEN_PASS_DEF_EMBEDBUNDLEPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

/// Every layout casts to this one, so bufferization copies no operand.
static Type getParameterType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type;
  return bufferization::getMemRefTypeWithFullyDynamicLayout(tensor);
}

/// Whether a call may write to the buffer of `output`. Bufferization does not
/// see that write at the call, so nothing else may want the buffer.
static bool canWriteInPlace(OpOperand &output) {
  auto argument = dyn_cast<BlockArgument>(output.get());
  Operation *op = output.getOwner();
  return argument && argument.getOwner() == op->getBlock() &&
         op->getBlock()->isEntryBlock() &&
         isa<FunctionOpInterface>(op->getParentOp()) &&
         llvm::all_of(argument.getUses(), [&](OpOperand &use) {
           return &use == &output || isa<tensor::DimOp>(use.getOwner());
         });
}

static Value allocateLike(ImplicitLocOpBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Value buffer = memref::AllocOp::create(
      b, MemRefType::get(type.getShape(), type.getElementType()),
      tensor::createDynamicDimValues(b, b.getLoc(), tensor));
  return memref::CastOp::create(b, getParameterType(type), buffer);
}

static void replaceWithCall(DispatchOp op, EntryOp entry) {
  struct Output {
    Value tensor, buffer;
    bool isInPlace;
  };
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> arguments;
  SmallVector<Output> outputs;
  for (auto [declared, operand] :
       llvm::zip_equal(entry.getOps<DeclareOp>(), op->getOpOperands())) {
    bool isOutput = declared.getOutput();
    bool isInPlace = isOutput && canWriteInPlace(operand);
    Value value = operand.get();
    if (isOutput && !isInPlace)
      value = allocateLike(b, value);
    else if (isa<TensorType>(value.getType()))
      value = bufferization::ToBufferOp::create(
          b, getParameterType(value.getType()), value, /*read_only=*/!isOutput);
    arguments.push_back(value);
    if (isOutput)
      outputs.push_back({operand.get(), value, isInPlace});
  }
  func::CallOp::create(b, entry.getSymName(), TypeRange(), arguments);

  for (auto [result, output] : llvm::zip_equal(op.getResults(), outputs)) {
    Value tensor = bufferization::ToTensorOp::create(
        b, result.getType(), output.buffer, /*restrict=*/true,
        /*writable=*/true);
    // This tells bufferization whose buffer the result is in. It then becomes
    // a copy of that buffer onto itself, and folds.
    if (output.isInPlace)
      tensor = linalg::CopyOp::create(b, tensor, output.tensor).getResult(0);
    result.replaceAllUsesWith(tensor);
  }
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
  FailureOr<HostFunctionBuilder> functions =
      HostFunctionBuilder::create(symbols, compilation->bundle);
  if (failed(functions))
    return failure();

  module.walk([&](DispatchOp op) {
    if (SymbolTable::getNearestSymbolTable(op) == module)
      replaceWithCall(op, symbols.lookup<EntryOp>(op.getEntry()));
  });

  llvm::SetVector<Operation *> kernels;
  for (auto [entry, packed] :
       llvm::zip_equal(entries, compilation->bundle.entries)) {
    entry.walk([&](mlir::fa::LaunchOp launch) {
      kernels.insert(symbols.lookup(launch.getKernel()));
    });
    SmallVector<Type> types;
    for (auto declared : entry.getOps<DeclareOp>())
      types.push_back(getParameterType(declared.getType()));
    ImplicitLocOpBuilder b(entry.getLoc(), entry);
    auto function = func::FuncOp::create(b, entry.getSymName(),
                                         b.getFunctionType(types, {}));
    function.setPrivate();
    symbols.erase(entry);
    symbols.insert(function);
    functions->buildBody(function, packed);
  }
  retire(kernels.getArrayRef(), symbols);
  return success();
}

namespace {
struct EmbedBundle : mlir::fa::impl::EmbedBundlePassBase<EmbedBundle> {
  void runOnOperation() override {
    if (failed(embedBundle(getOperation())))
      signalPassFailure();
  }
};
} // namespace
