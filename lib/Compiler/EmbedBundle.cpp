//===- EmbedBundle.cpp - Leave only upstream ops behind -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"
#include "RuntimeCalls.h"

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Dialect/FA/Transforms/Buffers.h"
#include "fa/Passes.h"
#include "fa/Target/CPU/Host.h"
#include "fa/Target/Target.h"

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

namespace {
/// Replaces an entry with functions that call the runtime, and its dispatches
/// with calls of those.
class EntryEmbedder {
public:
  EntryEmbedder(EntryOp entry, const ::fa_mlir::runtime::Entry &packed,
                RuntimeCalls &runtime, SymbolTable &symbols);

  void replace(DispatchOp op);
  /// An entry that nothing calls gets its function all the same.
  void finish();

private:
  func::FuncOp addFunction(const Twine &suffix, TypeRange inputs,
                           TypeRange results);
  func::FuncOp addBlocking(TypeRange inputs, bool hasStatus);
  void enqueue(DispatchOp op);

  ImplicitLocOpBuilder b;
  RuntimeCalls &runtime;
  SymbolTable &symbols;
  EntryOp entry;
  RuntimeCalls::Entry loaded;
  SmallVector<unsigned> outputs;
  bool isCalled = false;
};
} // namespace

EntryEmbedder::EntryEmbedder(EntryOp entry,
                             const ::fa_mlir::runtime::Entry &packed,
                             RuntimeCalls &runtime, SymbolTable &symbols)
    : b(entry.getLoc(), entry), runtime(runtime), symbols(symbols),
      entry(entry), loaded(runtime.add(entry.getSymName(), packed)) {
  for (auto [index, declared] : llvm::enumerate(entry.getOps<DeclareOp>()))
    if (declared.getOutput())
      outputs.push_back(index);
  // Its function takes its name.
  symbols.remove(entry);
}

/// Leaves the builder in the function's body.
func::FuncOp EntryEmbedder::addFunction(const Twine &suffix, TypeRange inputs,
                                        TypeRange results) {
  b.setInsertionPoint(entry);
  auto function = func::FuncOp::create(b, (entry.getSymName() + suffix).str(),
                                       b.getFunctionType(inputs, results));
  function.setPrivate();
  function.setNoInline(true);
  symbols.insert(function);
  b.setInsertionPointToEnd(function.addEntryBlock());
  return function;
}

/// `inputs` are tensors or memrefs.
///
/// Bufferization sees an access where a tensor becomes a buffer, not where the
/// runtime uses that buffer. In the caller's code, CSE or hoisting would pull
/// the two apart; a function that is never inlined keeps them together, and its
/// calls bufferize like any op in destination-passing style.
func::FuncOp EntryEmbedder::addBlocking(TypeRange inputs, bool hasStatus) {
  SmallVector<Type> types;
  for (unsigned index : outputs)
    if (isa<TensorType>(inputs[index]))
      types.push_back(inputs[index]);
  if (hasStatus)
    types.push_back(b.getI32Type());
  func::FuncOp function = addFunction("", inputs, types);

  SmallVector<Value> arguments(function.getArguments());
  for (auto [index, argument] : llvm::enumerate(arguments))
    if (auto type = dyn_cast<TensorType>(argument.getType()))
      argument = bufferization::ToBufferOp::create(
          b, bufferization::getMemRefTypeWithFullyDynamicLayout(type), argument,
          /*read_only=*/!llvm::is_contained(outputs, index));
  Value status = runtime.buildRun(b, loaded, arguments, hasStatus);

  SmallVector<Value> results;
  for (unsigned index : outputs) {
    if (!isa<TensorType>(inputs[index]))
      continue;
    Value tensor = bufferization::ToTensorOp::create(
        b, inputs[index], arguments[index], /*restrict=*/true);
    // This tells bufferization whose buffer the result is in. It then becomes
    // a copy of that buffer onto itself, and folds.
    Value init = function.getArgument(index);
    results.push_back(linalg::CopyOp::create(b, tensor, init).getResult(0));
  }
  if (status)
    results.push_back(status);
  func::ReturnOp::create(b, results);
  return function;
}

/// `gpu-to-llvm` turns a token into its stream, and makes later ops wait for
/// what precedes the op that gave their token. So the workspace is freed even
/// if it is empty: that op marks the end of the call.
void EntryEmbedder::enqueue(DispatchOp op) {
  Type token = op.getResults().back().getType(),
       pointer = LLVM::LLVMPointerType::get(b.getContext());
  auto bytes = MemRefType::get(ShapedType::kDynamic, b.getI8Type());
  SmallVector<Value> values(op.getArguments());
  SmallVector<Type> types(op.getArguments().getTypes());

  func::FuncOp measure =
      addFunction("_workspace_bytes", types, b.getIndexType());
  func::ReturnOp::create(
      b, runtime.buildWorkspaceSize(b, loaded, measure.getArguments()));

  types.append({bytes, pointer});
  func::FuncOp launch =
      addFunction("", types, TypeRange(op.getResultTypes()).drop_back());
  ValueRange given = launch.getArguments();
  Value status =
      runtime.buildEnqueue(b, loaded, given.drop_back(2), given[values.size()],
                           given.back(), !!findResult<IntegerType>(op));
  func::ReturnOp::create(b, status ? ValueRange(status) : ValueRange());

  ImplicitLocOpBuilder at(op.getLoc(), op);
  ValueRange dependencies = op.getTokens();
  Value ready =
      dependencies.size() == 1
          ? dependencies[0]
          : gpu::WaitOp::create(at, token, dependencies).getAsyncToken();
  auto workspace = gpu::AllocOp::create(
      at, bytes, token, ready,
      func::CallOp::create(at, measure, values).getResults(), ValueRange());
  ready = workspace.getAsyncToken();
  values.append(
      {workspace.getMemref(),
       UnrealizedConversionCastOp::create(at, pointer, ready).getResult(0)});
  SmallVector<Value> results(
      func::CallOp::create(at, launch, values).getResults());
  results.push_back(
      gpu::DeallocOp::create(at, token, ready, workspace.getMemref())
          .getAsyncToken());
  op->replaceAllUsesWith(results);
  op.erase();
}

void EntryEmbedder::replace(DispatchOp op) {
  isCalled = true;
  if (findResult<gpu::AsyncTokenType>(op) && entry.getTarget() != kHostTarget &&
      lookupTarget(entry.getTarget(), op.getLoc())->backend.hasStreams())
    return enqueue(op);

  ImplicitLocOpBuilder at(op.getLoc(), op);
  SmallVector<OpOperand *> inputs;
  SmallVector<Value> inits;
  for (auto [index, operand] : llvm::enumerate(op->getOpOperands())) {
    if (llvm::is_contained(outputs, index))
      inits.push_back(operand.get());
    else
      inputs.push_back(&operand);
  }
  copyInputs(at, inputs, inits);
  auto call = func::CallOp::create(
      at,
      addBlocking(op.getArguments().getTypes(), !!findResult<IntegerType>(op)),
      op.getArguments());
  for (auto [old, result] : llvm::zip(op.getResults(), call.getResults()))
    old.replaceAllUsesWith(result);
  replaceWithBlockingOps(op, call, findResult<IntegerType>(call));
}

void EntryEmbedder::finish() {
  if (!isCalled)
    addBlocking(llvm::map_to_vector(entry.getOps<DeclareOp>(),
                                    [](DeclareOp op) { return op.getType(); }),
                /*hasStatus=*/false);
  entry.erase();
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

  DenseMap<Operation *, SmallVector<DispatchOp, 1>> dispatches;
  module.walk([&](DispatchOp op) {
    if (SymbolTable::getNearestSymbolTable(op) == module)
      dispatches[symbols.lookup(op.getEntry())].push_back(op);
  });
  llvm::SetVector<Operation *> kernels;
  for (auto [entry, packed] :
       llvm::zip_equal(entries, compilation->bundle.entries)) {
    entry.walk([&](fa::LaunchOp launch) {
      kernels.insert(symbols.lookup(launch.getKernel()));
    });
    EntryEmbedder embedder(entry, packed, *runtime, symbols);
    for (DispatchOp op : dispatches.lookup(entry))
      embedder.replace(op);
    embedder.finish();
  }
  retire(kernels.getArrayRef(), symbols);
  return failure(runtime->hasFailed());
}

namespace {
struct EmbedBundle : fa::impl::EmbedBundlePassBase<EmbedBundle> {
  void runOnOperation() override {
    if (failed(embedBundle(getOperation())))
      signalPassFailure();
  }
};
} // namespace
