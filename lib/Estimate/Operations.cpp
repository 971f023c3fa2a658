//===- Operations.cpp - What LLVM's instructions cost and do --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Operations.h"

#include "Scalarize.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

using namespace llvm;
using namespace mlir::fa;
using namespace mlir::fa::estimate;

Operation estimate::getArithmetic(const Chip &chip, Unit unit, double count) {
  double rate = unit == Exp   ? chip.rates.exps
                : unit == Fma ? chip.rates.fmas
                              : chip.rates.alus;
  Operation operation;
  operation.cycles[unit] = chip.getCycles(unit, count * chip.lanes, rate);
  operation.cycles[Issue] = 1;
  operation.latency =
      unit == Exp ? chip.latencies.exp : chip.latencies.arithmetic;
  return operation;
}

Operation estimate::getAccess(const Chip &chip, double bytes) {
  Operation operation;
  operation.cycles[SharedMemory] =
      std::max(1.0, chip.getCycles(SharedMemory, bytes * chip.lanes,
                                   chip.rates.sharedBytes));
  operation.cycles[Issue] = 1;
  operation.latency = chip.latencies.load;
  return operation;
}

/// Returns one element's share of an instruction on a pair.
static Operation getHalf(const Chip &chip, Unit unit, double count) {
  Operation half = getArithmetic(chip, unit, count);
  half.cycles[Issue] = 0.5;
  return half;
}

/// Packing saves only instructions for 32-bit floats, but time too for 16.
static Operation getFma(const Chip &chip, const Instruction &source) {
  if (!isElement(source))
    return getArithmetic(chip, Fma);
  return getHalf(chip, Fma, source.getType()->getScalarSizeInBits() / 32.0);
}

static bool isMaximum(const Value *value) {
  const auto *call = dyn_cast<IntrinsicInst>(value);
  return call && call->getType()->isFloatTy() &&
         is_contained(
             {Intrinsic::maxnum, Intrinsic::maximum, Intrinsic::maximumnum},
             call->getIntrinsicID());
}

static bool isIntegerMaximum(const Value *value) {
  const auto *call = dyn_cast<IntrinsicInst>(value);
  return call && call->getIntrinsicID() == Intrinsic::smax;
}

/// Returns whether one machine instruction can do both `user` and `operand`.
static bool canFuse(const Chip &chip, const Instruction &user,
                    const Instruction &operand) {
  if (!operand.hasOneUse() || operand.getParent() != user.getParent())
    return false;
  if (isMaximum(&user))
    return chip.hasMax3 && isMaximum(&operand);
  if (isIntegerMaximum(&user))
    return isIntegerMaximum(&operand);
  return is_contained({Instruction::FAdd, Instruction::FSub},
                      user.getOpcode()) &&
         operand.getOpcode() == Instruction::FMul && user.hasAllowContract() &&
         operand.hasAllowContract();
}

/// Returns the operation of an instruction that every target has.
static Operation decodeCommon(const Chip &chip, const Instruction &source) {
  switch (source.getOpcode()) {
  case Instruction::FAdd:
  case Instruction::FSub:
  case Instruction::FMul:
    return getFma(chip, source);
  case Instruction::FDiv:
  case Instruction::FPToSI:
  case Instruction::FPToUI:
    return getArithmetic(chip, Exp);
  case Instruction::Load:
  case Instruction::Store:
    return getAccess(
        chip, static_cast<double>(source.getDataLayout().getTypeStoreSize(
                  getLoadStoreType(&source))));
  // Only names of registers, or modifiers of an operand.
  case Instruction::PHI:
  case Instruction::Freeze:
  case Instruction::FNeg:
  case Instruction::BitCast:
  case Instruction::Trunc:
  case Instruction::ZExt:
  case Instruction::IntToPtr:
  case Instruction::PtrToInt:
  case Instruction::AddrSpaceCast:
  case Instruction::ExtractValue:
  case Instruction::InsertValue:
  case Instruction::ExtractElement:
  case Instruction::InsertElement:
  case Instruction::ShuffleVector:
  case Instruction::Br:
  case Instruction::Switch:
    return {};
  // The back end converts neighbours in pairs.
  case Instruction::FPTrunc:
    return getHalf(chip, Alu, 0.5);
  default:
    break;
  }
  if (const auto *call = dyn_cast<IntrinsicInst>(&source)) {
    Intrinsic::ID id = call->getIntrinsicID();
    if (id == Intrinsic::fabs || call->isAssumeLikeIntrinsic())
      return {};
    if (is_contained({Intrinsic::fma, Intrinsic::fmuladd}, id))
      return getFma(chip, source);
    if (is_contained({Intrinsic::sqrt, Intrinsic::floor, Intrinsic::ceil}, id))
      return getArithmetic(chip, Exp);
  }
  return getArithmetic(chip, Alu);
}

Expected<Operations> estimate::decode(const Chip &chip,
                                      const Function &kernel) {
  Operations operations;
  SmallPtrSet<const Instruction *, 32> fused;
  for (const Instruction &source : instructions(kernel)) {
    const auto *call = dyn_cast<CallInst>(&source);
    const Function *callee = call ? call->getCalledFunction() : nullptr;
    if (call && (!callee || callee->isTargetIntrinsic())) {
      if (Error error = decodeNvidia(chip, *call).moveInto(operations[call]))
        return error;
      continue;
    }
    operations[&source] = {decodeCommon(chip, source)};
    for (const Value *value : source.operands()) {
      const auto *operand = dyn_cast<Instruction>(value);
      if (operand && !fused.contains(operand) &&
          canFuse(chip, source, *operand)) {
        fused.insert(&source);
        operations[operand] = {Operation()};
        break;
      }
    }
  }
  return operations;
}
