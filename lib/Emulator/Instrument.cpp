//===- Instrument.cpp - Puts hooks into a function ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instrument.h"

#include "DataFlow.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/LowerAtomic.h"

using namespace fa_mlir::emulator;
using namespace llvm;

namespace {

class Instrumenter {
public:
  Instrumenter(Function &function, const fa_mlir::emulator::Target &target,
               KernelInfo &info)
      : function(function), target(target), info(info),
        layout(function.getDataLayout()), b(function.getContext()) {}

  Error run();

private:
  Error decode(Instruction &instruction);
  void guardTokens();
  void guardLoops();
  void guard(Instruction &instruction);
  void guardAccess(Instruction &instruction, unsigned operand, Value *bytes,
                   Align alignment, Access::Kind kind);
  void guardDivision(Instruction &division);
  void replaceOperations();
  void replace(Instruction &call, const Operation &operation, Value *frame,
               std::vector<Value *> &slots);

  bool isGlobalAtomic(const Instruction &instruction) const;
  std::string locate(const Instruction &instruction) const;
  MemorySite &createSite(const Instruction &instruction, StringRef what = {});
  Constant *getAddress(const void *pointer);
  template <typename Hook>
  Value *callHook(Hook *hook, ArrayRef<Value *> arguments);

  Function &function;
  const fa_mlir::emulator::Target &target;
  KernelInfo &info;
  const DataLayout &layout;
  IRBuilder<> b;
  /// The instructions as they came, each with its position.
  MapVector<Instruction *, unsigned> original;
  MapVector<Instruction *, const Operation *> operations;
};

} // namespace

std::string Instrumenter::locate(const Instruction &instruction) const {
  if (const DebugLoc &location = instruction.getDebugLoc())
    if (location.getLine())
      return "line " + std::to_string(location.getLine());
  if (const MDNode *position = instruction.getMetadata(target.kPositionKind))
    return ("instruction " +
            cast<MDString>(position->getOperand(0))->getString())
        .str();
  return "instruction " + std::to_string(original.lookup(
                              const_cast<Instruction *>(&instruction)));
}

MemorySite &Instrumenter::createSite(const Instruction &instruction,
                                     StringRef what) {
  MemorySite &site = info.sites.emplace_back();
  site.text = ((what.empty() ? instruction.getOpcodeName() : what) + " (" +
               locate(instruction) + ")")
                  .str();
  return site;
}

Constant *Instrumenter::getAddress(const void *pointer) {
  return ConstantExpr::getIntToPtr(b.getInt64(uint64_t(pointer)), b.getPtrTy());
}

template <typename Hook>
Value *Instrumenter::callHook(Hook *hook, ArrayRef<Value *> arguments) {
  SmallVector<Type *> types;
  for (Value *argument : arguments)
    types.push_back(argument->getType());
  bool returns = !std::is_void_v<typename function_traits<Hook *>::result_t>;
  return b.CreateCall(FunctionType::get(returns ? b.getPtrTy() : b.getVoidTy(),
                                        types, /*isVarArg=*/false),
                      getAddress(reinterpret_cast<void *>(hook)), arguments);
}

/// Whether the host can run a call as it is, or once `guard` has seen it.
static bool isPortable(const CallInst &call) {
  const Function *callee = call.getCalledFunction();
  if (!callee || callee->getIntrinsicID() == Intrinsic::not_intrinsic)
    return callee && !callee->isDeclaration();
  const auto &intrinsic = cast<IntrinsicInst>(call);
  return !callee->isTargetIntrinsic() &&
         (call.doesNotAccessMemory() || intrinsic.isAssumeLikeIntrinsic() ||
          isa<MemIntrinsic>(intrinsic) ||
          intrinsic.getIntrinsicID() == Intrinsic::trap);
}

bool Instrumenter::isGlobalAtomic(const Instruction &instruction) const {
  if (!instruction.isAtomic() || isa<FenceInst>(instruction))
    return false;
  Type *pointer =
      instruction.getOperand(isa<StoreInst>(instruction))->getType();
  return target.getSpace(pointer->getPointerAddressSpace()) == Space::Global;
}

Error Instrumenter::decode(Instruction &instruction) {
  auto *alloca = dyn_cast<AllocaInst>(&instruction);
  if ((alloca && !alloca->isStaticAlloca()) ||
      isa<InvokeInst, CallBrInst, IndirectBrInst, VAArgInst>(instruction))
    return createStringError(createSite(instruction).text + " is not emulated");

  if (isGlobalAtomic(instruction))
    if (auto operation = target.decodeAtomic(instruction, locate(instruction)))
      operations[&instruction] =
          info.operations.emplace_back(std::move(operation)).get();

  auto *call = dyn_cast<CallInst>(&instruction);
  if (!call || isPortable(*call))
    return Error::success();
  auto operation = target.decode(*call, locate(*call));
  if (!operation)
    return createStringError(toString(operation.takeError()) + " (" +
                             locate(*call) + ")");
  operations[call] = info.operations.emplace_back(std::move(*operation)).get();
  return Error::success();
}

/// Follows tokens from the operations that produce them, and checks each value
/// that might be one where it is really used.
void Instrumenter::guardTokens() {
  using Tokens = Operation::Tokens;
  auto getTreatment = [&](Instruction *user) {
    if (const Operation *operation = operations.lookup(user))
      return operation->tokens;
    return isMove(*user) ? Tokens::Forwards : Tokens::Rejects;
  };
  SmallVector<Instruction *> worklist;
  for (auto [call, operation] : operations)
    if (operation->tokens == Tokens::Produces)
      worklist.push_back(call);
  DenseSet<Value *> suspects(worklist.begin(), worklist.end());
  while (!worklist.empty())
    for (User *user : worklist.pop_back_val()->users())
      if (getTreatment(cast<Instruction>(user)) >= Tokens::Forwards &&
          suspects.insert(user).second)
        worklist.push_back(cast<Instruction>(user));

  DenseSet<std::pair<Value *, BasicBlock *>> checked;
  for (Instruction *user : original.keys()) {
    if (getTreatment(user) != Tokens::Rejects)
      continue;
    for (Value *value : user->operands()) {
      if (!suspects.contains(value) ||
          !checked.insert({value, user->getParent()}).second)
        continue;
      unsigned bits = value->getType()->getPrimitiveSizeInBits();
      if (!bits || bits % 32)
        continue;
      b.SetInsertPoint(user);
      Constant *site = getAddress(&createSite(*user));
      Type *type = b.getInt32Ty();
      Value *words = b.CreateBitCast(
          value, bits == 32 ? type : FixedVectorType::get(type, bits / 32));
      for (unsigned word = 0; word < bits / 32; ++word)
        callHook(hooks::checkReady,
                 {site, getAddress(&target),
                  bits == 32 ? words : b.CreateExtractElement(words, word)});
    }
  }
}

void Instrumenter::guardLoops() {
  SmallVector<std::pair<const BasicBlock *, const BasicBlock *>> backEdges;
  FindFunctionBackedges(function, backEdges);
  for (const BasicBlock *latch : make_first_range(backEdges)) {
    auto *branch = const_cast<Instruction *>(latch->getTerminator());
    b.SetInsertPoint(branch);
    callHook(hooks::iterate, getAddress(&createSite(*branch)));
  }
}

void Instrumenter::guardAccess(Instruction &instruction, unsigned operand,
                               Value *bytes, Align alignment,
                               Access::Kind kind) {
  Value *pointer = instruction.getOperand(operand);
  MemorySite &site = createSite(instruction);
  site.space = target.getSpace(pointer->getType()->getPointerAddressSpace());
  site.kind = kind;
  site.alignment = alignment.value();
  Value *host =
      callHook(hooks::access,
               {getAddress(&site), b.CreatePtrToInt(pointer, b.getInt64Ty()),
                b.CreateZExt(bytes, b.getInt64Ty())});
  // An intrinsic's signature fixes the address space of its operands.
  if (isa<CallInst>(instruction))
    host = b.CreateAddrSpaceCast(host, pointer->getType());
  instruction.setOperand(operand, host);
}

void Instrumenter::guardDivision(Instruction &division) {
  Value *dividend = division.getOperand(0), *divisor = division.getOperand(1);
  Type *type = division.getType();
  Value *undefined = b.CreateIsNull(divisor);
  if (division.getOpcode() == Instruction::SDiv ||
      division.getOpcode() == Instruction::SRem) {
    APInt lowest = APInt::getSignedMinValue(type->getScalarSizeInBits());
    undefined = b.CreateOr(
        undefined,
        b.CreateAnd(b.CreateICmpEQ(dividend, ConstantInt::get(type, lowest)),
                    b.CreateICmpEQ(divisor, Constant::getAllOnesValue(type))));
  }
  if (type->isVectorTy())
    undefined = b.CreateOrReduce(undefined);
  callHook(hooks::checkDivision, {getAddress(&createSite(division)),
                                  b.CreateZExt(undefined, b.getInt32Ty())});
}

void Instrumenter::guard(Instruction &instruction) {
  using Kind = Access::Kind;
  auto sizeOf = [&](Value *value) {
    return b.getInt64(layout.getTypeStoreSize(value->getType()));
  };
  Kind write = isGlobalAtomic(instruction) ? target.getAtomicKind(instruction)
               : instruction.isAtomic()    ? Kind::Atomic
                                           : Kind::Write;
  b.SetInsertPoint(&instruction);
  auto *call = dyn_cast<CallInst>(&instruction);

  if (auto *load = dyn_cast<LoadInst>(&instruction)) {
    guardAccess(*load, 0, sizeOf(load), load->getAlign(), Kind::Read);
  } else if (auto *store = dyn_cast<StoreInst>(&instruction)) {
    guardAccess(*store, 1, sizeOf(store->getValueOperand()), store->getAlign(),
                write);
  } else if (auto *update = dyn_cast<AtomicRMWInst>(&instruction)) {
    guardAccess(*update, 0, sizeOf(update), update->getAlign(), write);
    // One host thread runs a launch, so there is no need for a locked loop.
    if (write == Kind::Sum)
      lowerAtomicRMWInst(update);
  } else if (auto *swap = dyn_cast<AtomicCmpXchgInst>(&instruction)) {
    guardAccess(*swap, 0, sizeOf(swap->getNewValOperand()), swap->getAlign(),
                write);
  } else if (auto *fill = dyn_cast<MemIntrinsic>(&instruction)) {
    if (auto *copy = dyn_cast<MemTransferInst>(fill))
      guardAccess(*copy, 1, copy->getLength(),
                  copy->getSourceAlign().valueOrOne(), Kind::Read);
    guardAccess(*fill, 0, fill->getLength(), fill->getDestAlign().valueOrOne(),
                Kind::Write);
  } else if (auto *fence = dyn_cast<FenceInst>(&instruction)) {
    if (std::unique_ptr<Operation> operation = target.decodeFence(*fence)) {
      callHook(hooks::execute,
               {getAddress(operation.get()), getAddress(nullptr)});
      info.operations.push_back(std::move(operation));
    }
  } else if (isa<InsertElementInst>(instruction)) {
    // LLVM 22's code for x86 may spread a poison lane that nothing reads. All
    // ones are NaN, so one that is read still shows.
    Type *type = instruction.getType();
    if (isa<PoisonValue>(instruction.getOperand(0)) &&
        !type->isPtrOrPtrVectorTy())
      instruction.setOperand(0, Constant::getAllOnesValue(type));
  } else if (instruction.isIntDivRem()) {
    guardDivision(instruction);
  } else if (isa<UnreachableInst>(instruction) ||
             (call && call->getIntrinsicID() == Intrinsic::trap)) {
    callHook(hooks::trap, getAddress(&createSite(instruction)));
  } else if (call) {
    call->setCallingConv(CallingConv::C);
  }
}

/// `slots` holds the value that each slot of `frame` is known to have. Thanks
/// to it, accumulators stay in place all along a chain of matrix products.
void Instrumenter::replace(Instruction &call, const Operation &operation,
                           Value *frame, std::vector<Value *> &slots) {
  b.SetInsertPoint(&call);
  auto getSlot = [&](unsigned slot) {
    return b.CreateConstGEP1_32(b.getInt64Ty(), frame, slot);
  };
  const Align alignment = Align::Of<uint64_t>();
  auto loadResult = [&](unsigned index, Type *type) {
    unsigned slot =
        operation.resultSlots.empty() ? index : operation.resultSlots[index];
    Value *result = b.CreateAlignedLoad(type, getSlot(slot), alignment);
    if (call.getType()->isStructTy())
      slots[slot] = result;
    return result;
  };
  auto arguments =
      isa<CallInst>(call) ? cast<CallInst>(call).args() : call.operands();
  for (auto [argument, slot] : zip(arguments, operation.argumentSlots))
    if (slots[slot] != argument)
      b.CreateAlignedStore(argument->getType()->isIntegerTy(1)
                               ? b.CreateZExt(argument, b.getInt8Ty())
                               : argument.get(),
                           getSlot(slot), alignment);
  callHook(hooks::execute, {getAddress(&operation), frame});
  std::fill_n(slots.begin(), operation.slotCount, nullptr);

  Type *type = call.getType();
  if (auto *results = dyn_cast<StructType>(type)) {
    Value *whole = PoisonValue::get(type);
    SmallVector<Value *> parts;
    for (auto [index, element] : enumerate(results->elements())) {
      parts.push_back(loadResult(index, element));
      whole = b.CreateInsertValue(whole, parts.back(), index);
    }
    for (User *user : make_early_inc_range(call.users())) {
      if (auto *extract = dyn_cast<ExtractValueInst>(user)) {
        extract->replaceAllUsesWith(parts[extract->getIndices().front()]);
        extract->eraseFromParent();
      }
    }
    call.replaceAllUsesWith(whole);
  } else if (!type->isVoidTy()) {
    call.replaceAllUsesWith(loadResult(0, type));
  }
  call.eraseFromParent();
}

void Instrumenter::replaceOperations() {
  unsigned slotCount = 1;
  for (const Operation *operation : operations.values())
    slotCount = std::max(slotCount, operation->slotCount);
  b.SetInsertPoint(function.getEntryBlock().begin());
  Value *frame = b.CreateAlloca(ArrayType::get(b.getInt64Ty(), slotCount));

  std::vector<Value *> slots;
  BasicBlock *block = nullptr;
  for (auto [call, operation] : operations) {
    if (block != call->getParent())
      slots.assign(slotCount, nullptr);
    block = call->getParent();
    replace(*call, *operation, frame, slots);
  }

  for (BasicBlock &each : function)
    for (Instruction &instruction : make_early_inc_range(reverse(each)))
      if (instruction.use_empty() &&
          isa<LoadInst, GetElementPtrInst, InsertValueInst>(instruction))
        instruction.eraseFromParent();
}

Error Instrumenter::run() {
  for (BasicBlock &block : function)
    for (Instruction &instruction : block)
      original.insert({&instruction, original.size() + 1});
  for (Instruction *instruction : original.keys())
    if (Error error = decode(*instruction))
      return error;

  guardTokens();
  guardLoops();
  for (Instruction *instruction : original.keys())
    if (!operations.contains(instruction))
      guard(*instruction);
  replaceOperations();
  return Error::success();
}

Error fa_mlir::emulator::instrument(Function &function, const Target &target,
                                    KernelInfo &info) {
  return Instrumenter(function, target, info).run();
}
