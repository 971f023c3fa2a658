//===- RuntimeCalls.cpp - IR that calls the C API -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RuntimeCalls.h"

#include "fa/Target/CPU/Host.h"

#include "fa-c/Runtime.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::fa;
namespace runtime = ::fa_mlir::runtime;

/// The function with which a module may choose its own device.
constexpr StringLiteral kCreateDeviceName = "fa_create_device";

static Type getPointerType(Builder &b) {
  return LLVM::LLVMPointerType::get(b.getContext());
}

static Value buildInteger(ImplicitLocOpBuilder &b, unsigned bits,
                          int64_t number) {
  return LLVM::ConstantOp::create(b, b.getIntegerType(bits), number);
}

static LLVM::GlobalOp addBytes(SymbolTable &symbols, const Twine &name,
                               StringRef bytes) {
  ImplicitLocOpBuilder b(symbols.getOp()->getLoc(),
                         symbols.getOp()->getContext());
  auto global = LLVM::GlobalOp::create(
      b, LLVM::LLVMArrayType::get(b.getI8Type(), bytes.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, name.str(),
      b.getStringAttr(bytes));
  symbols.insert(global);
  return global;
}

//===----------------------------------------------------------------------===//
// The device
//===----------------------------------------------------------------------===//

/// Returns the `FaStatus (FaDevice **)` that opens the device for `target`.
static FailureOr<LLVM::LLVMFuncOp> getDeviceFactory(SymbolTable &symbols,
                                                    StringRef target) {
  auto module = cast<ModuleOp>(symbols.getOp());
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Type pointer = getPointerType(b), i32 = b.getI32Type();
  auto type = LLVM::LLVMFunctionType::get(i32, pointer);

  if (Operation *own = symbols.lookup(kCreateDeviceName)) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(own);
    if (!function || function.getFunctionType() != type)
      return own->emitError("expected @")
             << kCreateDeviceName << " to be an 'llvm.func' of type " << type;
    return function;
  }
  if (target == kHostTarget)
    return LLVM::lookupOrCreateFn(b, module, "faDeviceCreateHost", pointer,
                                  i32);

  const Target *gpu = lookupTarget(target, module.getLoc());
  if (!gpu)
    return failure();
  StringRef name = gpu->backend.getDeviceFactory();
  if (name.empty())
    return module.emitError("the runtime cannot open a device for ")
           << target << "; define @" << kCreateDeviceName
           << ", or stop at the binaries with stop-at=binary";
  FailureOr<LLVM::LLVMFuncOp> open =
      LLVM::lookupOrCreateFn(b, module, name, {i32, pointer}, i32);
  if (failed(open))
    return failure();
  auto function = LLVM::LLVMFuncOp::create(b, "fa_open_first_gpu", type,
                                           LLVM::Linkage::Private);
  symbols.insert(function);
  b.setInsertionPointToEnd(function.addEntryBlock(b));
  auto call = LLVM::CallOp::create(
      b, *open, ValueRange{buildInteger(b, 32, 0), function.getArgument(0)});
  LLVM::ReturnOp::create(b, call.getResult());
  return function;
}

//===----------------------------------------------------------------------===//
// The arguments
//===----------------------------------------------------------------------===//

namespace {
/// The fields of `FaArgument`.
enum Field : uint8_t { kData, kType, kRank, kSizes, kStrides };
} // namespace

static Type getArgumentType(Builder &b) {
  Type i32 = b.getI32Type();
  Type dims = LLVM::LLVMArrayType::get(b.getI64Type(), FA_MAX_RANK);
  return LLVM::LLVMStructType::getLiteral(
      b.getContext(), {getPointerType(b), i32, i32, dims, dims});
}

/// Returns the address of a copy of `value` on the stack.
static Value spill(ImplicitLocOpBuilder &b, Value value) {
  Value address = LLVM::AllocaOp::create(b, getPointerType(b), value.getType(),
                                         buildInteger(b, 64, 1));
  LLVM::StoreOp::create(b, value, address);
  return address;
}

static Value toI64(ImplicitLocOpBuilder &b, Value index) {
  return arith::IndexCastOp::create(b, b.getI64Type(), index);
}

static Value buildAlignedPointer(ImplicitLocOpBuilder &b, Value buffer) {
  return LLVM::IntToPtrOp::create(
      b, getPointerType(b),
      toI64(b, memref::ExtractAlignedPointerAsIndexOp::create(b, buffer)));
}

/// Returns the `FaArgument` for a memref or a scalar.
static Value describe(ImplicitLocOpBuilder &b, Value value,
                      const runtime::Argument &declared) {
  Value argument = LLVM::ZeroOp::create(b, getArgumentType(b));
  auto set = [&](ArrayRef<int64_t> position, Value field) {
    argument = LLVM::InsertValueOp::create(b, argument, field, position);
  };
  set(kType, buildInteger(b, 32, static_cast<int64_t>(declared.type)));
  auto type = dyn_cast<MemRefType>(value.getType());
  if (!type) {
    set(kData, spill(b, value));
    return argument;
  }

  auto layout = memref::ExtractStridedMetadataOp::create(b, value);
  Value base = buildAlignedPointer(b, value);
  // LLVM has no unsigned types, and only the width matters here.
  Type element = b.getIntegerType(type.getElementTypeBitWidth());
  set(kData, LLVM::GEPOp::create(b, base.getType(), element, base,
                                 ValueRange{toI64(b, layout.getOffset())}));
  set(kRank, buildInteger(b, 32, type.getRank()));
  for (int64_t dim = 0; dim < type.getRank(); ++dim) {
    set({kSizes, dim}, toI64(b, layout.getSizes()[dim]));
    set({kStrides, dim}, toI64(b, layout.getStrides()[dim]));
  }
  return argument;
}

//===----------------------------------------------------------------------===//
// The call
//===----------------------------------------------------------------------===//

FailureOr<RuntimeCalls> RuntimeCalls::create(SymbolTable &symbols,
                                             const runtime::Bundle &bundle) {
  FailureOr<LLVM::LLVMFuncOp> createDevice =
      getDeviceFactory(symbols, bundle.entries.front().target);
  if (failed(createDevice))
    return failure();

  RuntimeCalls calls(symbols);
  calls.bundle = addBytes(symbols, "fa_bundle", runtime::writeBundle(bundle));
  calls.createDevice = *createDevice;
  return calls;
}

/// Adds the `FaEmbedded *` in which the runtime keeps a loaded entry.
static LLVM::GlobalOp addState(SymbolTable &symbols, const Twine &name) {
  ImplicitLocOpBuilder b(symbols.getOp()->getLoc(),
                         symbols.getOp()->getContext());
  auto global =
      LLVM::GlobalOp::create(b, getPointerType(b), /*isConstant=*/false,
                             LLVM::Linkage::Private, name.str(), Attribute());
  symbols.insert(global);
  b.createBlock(&global.getInitializerRegion());
  LLVM::ReturnOp::create(b, LLVM::ZeroOp::create(b, getPointerType(b)));
  return global;
}

RuntimeCalls::Entry RuntimeCalls::add(StringRef stem,
                                      const runtime::Entry &packed) {
  return {packed, addBytes(*symbols, stem + "_name", packed.name + '\0'),
          addState(*symbols, stem + "_state")};
}

/// Returns the arguments with which each function of the runtime starts.
SmallVector<Value> RuntimeCalls::buildArguments(ImplicitLocOpBuilder &b,
                                                const Entry &entry,
                                                ValueRange values) {
  int64_t count = std::ssize(values);
  Value arguments = LLVM::ZeroOp::create(
      b, LLVM::LLVMArrayType::get(getArgumentType(b), count));
  for (int64_t i = 0; i < count; ++i)
    arguments = LLVM::InsertValueOp::create(
        b, arguments, describe(b, values[i], entry.packed.arguments[i]),
        ArrayRef(i));

  auto bytes = cast<LLVM::LLVMArrayType>(bundle.getType());
  return {LLVM::AddressOfOp::create(b, entry.state),
          LLVM::AddressOfOp::create(b, bundle),
          buildInteger(b, 64, bytes.getNumElements()),
          LLVM::AddressOfOp::create(b, entry.name),
          LLVM::AddressOfOp::create(b, createDevice),
          spill(b, arguments),
          buildInteger(b, 64, count)};
}

Value RuntimeCalls::buildCall(ImplicitLocOpBuilder &b, StringRef name,
                              ValueRange arguments, Type result) {
  FailureOr<LLVM::LLVMFuncOp> function = LLVM::lookupOrCreateFn(
      b, symbols->getOp(), name, llvm::to_vector(arguments.getTypes()),
      result ? result : LLVM::LLVMVoidType::get(b.getContext()));
  clashes |= failed(function);
  return LLVM::CallOp::create(b, result ? TypeRange(result) : TypeRange(), name,
                              arguments)
      .getResult();
}

Value RuntimeCalls::buildRun(ImplicitLocOpBuilder &b, const Entry &entry,
                             ValueRange values, bool hasStatus) {
  SmallVector<Value> arguments = buildArguments(b, entry, values);
  return hasStatus ? buildCall(b, "faTryEmbedded", arguments, b.getI32Type())
                   : buildCall(b, "faRunEmbedded", arguments);
}

Value RuntimeCalls::buildEnqueue(ImplicitLocOpBuilder &b, const Entry &entry,
                                 ValueRange values, Value workspace,
                                 Value stream, bool hasStatus) {
  SmallVector<Value> arguments = buildArguments(b, entry, values);
  arguments.append({buildAlignedPointer(b, workspace),
                    toI64(b, memref::DimOp::create(b, workspace, 0)), stream});
  Value status = buildCall(b, "faEnqueueEmbedded", arguments, b.getI32Type());
  if (hasStatus)
    return status;
  return buildCall(b, "faAbortOnFailure",
                   {status, LLVM::AddressOfOp::create(b, entry.name)});
}

Value RuntimeCalls::buildWorkspaceSize(ImplicitLocOpBuilder &b,
                                       const Entry &entry, ValueRange values) {
  Value bytes = buildCall(b, "faGetEmbeddedWorkspace",
                          buildArguments(b, entry, values), b.getI64Type());
  return arith::IndexCastOp::create(b, b.getIndexType(), bytes);
}
