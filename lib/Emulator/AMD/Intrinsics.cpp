//===- Intrinsics.cpp - From LLVM's calls and fences to operations --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Intrinsics.h"

#include "Instructions.h"
#include "Workgroup.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/DataLayout.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/MemoryModelRelaxationAnnotations.h"
#include "llvm/Support/AMDGPUAddrSpace.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::amd;
using namespace llvm;

namespace {

class DecodedCall final : public Operation {
public:
  void execute(Thread &thread) const override {
    thread.site = &site;
    thread.block->scheduler.step(thread);
    action(thread);
  }

  /// Gives a value of `type` the next free slots.
  Operand allocate(Type *type, const DataLayout &layout) {
    Operand operand = {slotCount, unsigned(layout.getTypeStoreSize(type))};
    slotCount += divideCeil(operand.bytes, sizeof(uint64_t));
    return operand;
  }

  Site site;
  Action action;
};

/// Only the lane's own accesses complete, since a fence may be in a branch.
class ReleaseFence final : public Operation {
public:
  explicit ReleaseFence(bool coversGlobal) : coversGlobal(coversGlobal) {}

  void execute(Thread &thread) const override {
    Wave &wave = Wave::of(thread);
    wave.complete(thread);
    if (coversGlobal)
      wave.completeGlobally(thread);
  }

private:
  bool coversGlobal;
};

struct Family {
  Action (*decode)(Call &);
  /// The first chip that has it.
  Chip chip;
  /// Separated by spaces.
  StringLiteral names;
};

} // namespace

static Action decodeHint(Call &) {
  return [](Thread &) {};
}

static constexpr Family kFamilies[] = {
    {decodeIndex, Chip::GFX942,
     "workitem.id.x workitem.id.y workitem.id.z "
     "workgroup.id.x workgroup.id.y workgroup.id.z"},
    {decodeLaneCount, Chip::GFX942, "mbcnt.lo mbcnt.hi"},
    {decodeFunction, Chip::GFX942, "exp2 log rcp rsq sqrt"},
    {decodeMedian, Chip::GFX942, "fmed3"},
    {decodeBytePermute, Chip::GFX942, "perm"},
    {decodeToFloat8, Chip::GFX942, "cvt.pk.fp8.f32"},
    {decodeFromFloat8, Chip::GFX942, "cvt.f32.fp8 cvt.pk.f32.fp8"},
    {decodeScaledFromFloat8, Chip::GFX950,
     "cvt.scalef32.pk.f16.fp8 cvt.scalef32.pk.bf16.fp8 "
     "cvt.scalef32.pk.f32.fp8"},
    {decodeReadLane, Chip::GFX942, "readfirstlane readlane"},
    {decodeBallot, Chip::GFX942, "ballot"},
    {decodePermute, Chip::GFX942, "ds.bpermute"},
    {decodeSwizzle, Chip::GFX942, "ds.swizzle"},
    {decodeDPP, Chip::GFX942, "update.dpp"},
    {decodeSwap, Chip::GFX950, "permlane16.swap permlane32.swap"},
    {decodeTransposingRead, Chip::GFX950, "ds.read.tr16.b64 ds.read.tr8.b64"},
    {decodeMFMA, Chip::GFX942,
     "mfma.f32.32x32x8f16 mfma.f32.32x32x8bf16.1k mfma.f32.32x32x16.fp8.fp8 "
     "mfma.f32.16x16x16f16 mfma.f32.16x16x16bf16.1k mfma.f32.16x16x32.fp8.fp8"},
    {decodeMFMA, Chip::GFX950,
     "mfma.f32.32x32x16.f16 mfma.f32.32x32x16.bf16 "
     "mfma.f32.16x16x32.f16 mfma.f32.16x16x32.bf16"},
    {decodeScaledMFMA, Chip::GFX950,
     "mfma.scale.f32.32x32x64.f8f6f4 mfma.scale.f32.16x16x128.f8f6f4"},
    {decodeMakeResource, Chip::GFX942, "make.buffer.rsrc"},
    {decodeBufferAccess, Chip::GFX942,
     "raw.ptr.buffer.load raw.ptr.buffer.store"},
    {decodeBufferLoadToLDS, Chip::GFX942, "raw.ptr.buffer.load.lds"},
    {decodeGlobalLoadToLDS, Chip::GFX942, "global.load.lds load.to.lds"},
    {decodeBarrier, Chip::GFX942, "s.barrier"},
    {decodeWaveBarrier, Chip::GFX942, "wave.barrier"},
    {decodeWait, Chip::GFX942, "s.waitcnt"},
    {decodeSleep, Chip::GFX942, "s.sleep"},
    {decodeHint, Chip::GFX942,
     "sched.barrier sched.group.barrier iglp.opt s.setprio s.nop"}};

static bool isFatPointer(const Value *value) {
  auto *type = dyn_cast<PointerType>(value->getType());
  return type && (type->getAddressSpace() == AMDGPUAS::BUFFER_FAT_POINTER ||
                  type->getAddressSpace() == AMDGPUAS::BUFFER_STRIDED_POINTER);
}

/// Accepts assembly with no instruction, whose outputs are their tied inputs.
static Error decodeAssembly(const InlineAsm &assembly, DecodedCall &operation) {
  for (StringRef line : split(assembly.getAsmString(), '\n')) {
    line = line.trim();
    if (!line.empty() && !line.starts_with(";") && !line.starts_with("//"))
      return createStringError("the inline assembly '" + line +
                               "' is not emulated");
  }
  InlineAsm::ConstraintInfoVector constraints = assembly.ParseConstraints();
  size_t outputs = count_if(constraints, [](const auto &constraint) {
    return constraint.Type == InlineAsm::isOutput;
  });
  for (const auto &output : ArrayRef(constraints).take_front(outputs)) {
    if (!output.hasMatchingInput() || output.isIndirect)
      return createStringError(
          "an output of empty inline assembly must be tied to an input");
    operation.resultSlots.push_back(
        operation.argumentSlots[output.MatchingInput - outputs]);
  }
  operation.action = [](Thread &) {};
  return Error::success();
}

static Error decodeIntrinsic(const CallInst &instruction, Call &call,
                             DecodedCall &operation) {
  const Function *callee = instruction.getCalledFunction();
  if (!callee)
    return createStringError("an indirect call is not emulated");
  auto refuse = [&](const Twine &reason) {
    return createStringError("'" + callee->getName() + "' " + reason);
  };
  if (Intrinsic::ID id = callee->getIntrinsicID())
    call.name = Intrinsic::getBaseName(id);
  const Family *family = std::end(kFamilies);
  if (call.name.consume_front("llvm.amdgcn."))
    family = find_if(kFamilies, [&](const Family &each) {
      return is_contained(split(each.names, ' '), call.name);
    });
  if (family == std::end(kFamilies))
    return refuse("is not emulated");
  if (call.chip < family->chip)
    return refuse("needs gfx950");
  if (isFatPointer(&instruction) || any_of(instruction.args(), isFatPointer))
    return refuse("is not emulated on buffer fat pointers");

  Type *type = instruction.getType();
  if (!type->isVoidTy()) {
    for (Type *result :
         type->isStructTy() ? type->subtypes() : ArrayRef(type)) {
      call.results.push_back(
          operation.allocate(result, instruction.getDataLayout()));
      operation.resultSlots.push_back(call.results.back().slot);
    }
  }
  operation.action = family->decode(call);
  return operation.action ? Error::success() : refuse(call.refusal);
}

Expected<std::unique_ptr<Operation>>
amd::decodeCall(const CallInst &instruction, StringRef location, Chip chip) {
  auto operation = std::make_unique<DecodedCall>();
  Call call = {.name = "asm", .chip = chip};
  for (const Value *argument : instruction.args()) {
    if (!argument->getType()->isSized())
      return createStringError("a call with metadata is not emulated");
    call.operands.push_back(
        operation->allocate(argument->getType(), instruction.getDataLayout()));
    operation->argumentSlots.push_back(call.operands.back().slot);
    const auto *constant = dyn_cast<ConstantInt>(argument);
    call.constants.push_back(constant ? constant->getValue().tryZExtValue()
                                      : std::nullopt);
  }
  const auto *assembly = dyn_cast<InlineAsm>(instruction.getCalledOperand());
  if (Error error = assembly ? decodeAssembly(*assembly, *operation)
                             : decodeIntrinsic(instruction, call, *operation))
    return error;
  operation->site.text = (call.name + " (" + location + ")").str();
  return operation;
}

/// The back end waits for LDS at a release of these scopes, unless the fence is
/// limited to other memory. It does not at their "one-as" forms.
std::unique_ptr<Operation> amd::decodeFence(const FenceInst &fence) {
  constexpr StringLiteral kSpaces = "amdgpu-synchronize-as";
  std::optional<StringRef> scope =
      fence.getContext().getSyncScopeName(fence.getSyncScopeID());
  MMRAMetadata tags(fence);
  auto covers = [&](StringRef space) {
    return !tags.hasTagWithPrefix(kSpaces) || tags.hasTag(kSpaces, space);
  };
  if (!isReleaseOrStronger(fence.getOrdering()) ||
      (scope != "workgroup" && scope != "agent" && scope != "") ||
      !covers("local"))
    return nullptr;
  return std::make_unique<ReleaseFence>(covers("global"));
}
