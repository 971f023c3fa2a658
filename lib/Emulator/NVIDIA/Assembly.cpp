//===- Assembly.cpp - Calls of inline PTX and of NVVM intrinsics ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Assembly.h"

#include "Instructions.h"
#include "Intrinsics.h"
#include "RegisterFence.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using namespace llvm;

namespace {

class Assembly final : public Operation {
public:
  Error decode(const CallInst &call, StringRef text, StringRef location,
               Generation generation);
  void execute(Thread &thread) const override;

private:
  struct Step {
    Site site;
    std::optional<Operand> guard;
    Action action;
    std::optional<unsigned> destination;
  };

  Error assignSlots(const CallInst &call);
  Error append(const CallInst &call, Statement statement, StringRef location);

  /// What `$i` stands for.
  std::vector<Operand> operands;
  /// The results that are tied to an argument.
  std::vector<Operand> tied;
  std::vector<Step> steps;
};

} // namespace

/// It moves a counter that only a profiler reads.
static Action decodeProfilerEvent(Statement &s) {
  s.take("mask");
  return [](Thread &) {};
}

static Action decodeSum(Statement &s) {
  bool isFloat = StringRef(s.spelling).contains(".f32");
  return isFloat ? decodeFloatArithmetic(s) : decodeInteger(s);
}

static Decoder *findDecoder(StringRef opcode) {
  return StringSwitch<Decoder *>(opcode)
      .Case("mov", decodeMove)
      .Cases({"add", "sub"}, decodeSum)
      .Cases({"mul", "fma"}, decodeFloatArithmetic)
      .Cases({"min", "max"}, decodeExtremum)
      .Cases({"and", "or", "xor", "not", "shl", "shr"}, decodeInteger)
      .Case("setp", decodeCompare)
      .Case("selp", decodeSelect)
      .Case("prmt", decodePermute)
      .Cases({"ex2", "lg2", "rcp", "sqrt", "rsqrt", "tanh", "sin", "cos"},
             decodeApproximation)
      .Case("div", decodeDivide)
      .Case("cvt", decodeConvert)
      .Cases({"ld", "st"}, decodeLoadStore)
      .Case("atom", decodeAtomic)
      .Case("nanosleep", decodeSleep)
      .Cases({"ldmatrix", "stmatrix"}, decodeMatrixLoadStore)
      .Case("fence", decodeFence)
      .Case("pmevent", decodeProfilerEvent)
      .Case("shfl", decodeShuffle)
      .Case("vote", decodeVote)
      .Case("elect", decodeElect)
      .Case("setmaxnreg", decodeRegisterLimit)
      .Cases({"bar", "barrier"}, decodeBarrier)
      .Case("mbarrier", decodeMBarrier)
      .Case("mapa", decodeMapAddress)
      .Case("griddepcontrol", decodeGridDependency)
      .Case("cp", decodeCopy)
      .Case("prefetch", decodePrefetch)
      .Case("mma", decodeWarpProduct)
      .Case("wgmma", decodeWGMMA)
      .Case("tcgen05", decodeTcgen05)
      .Default(nullptr);
}

/// The generation that alone has an instruction, if the other lacks it.
static std::optional<Generation> findOnlyGeneration(const Statement &s) {
  if (s.opcode == "wgmma")
    return Generation::Hopper;
  bool isExtremum = s.opcode == "min" || s.opcode == "max";
  if (s.opcode == "tcgen05" || is_contained(s.modifiers, "f32x2") ||
      (isExtremum && s.operands.size() == 4))
    return Generation::Blackwell;
  return std::nullopt;
}

/// Whether a `tcgen05.ld` in `call` can count on a wait that takes and returns
/// its registers. With any other wait it must give its values at once, which
/// is sound: the hardware respects a register dependency (PTX
/// ISA 9.7.16.6.4.5).
static bool hasTiedWait(const CallInst &call) {
  for (const Instruction &instruction : instructions(call.getFunction())) {
    auto *other = dyn_cast<CallInst>(&instruction);
    if (!other)
      continue;
    if (auto *assembly = dyn_cast<InlineAsm>(other->getCalledOperand())) {
      if (assembly->getAsmString().contains("tcgen05.wait::ld") &&
          (other == &call || other->getType()->isVoidTy()))
        return false;
    } else if (other->getCalledOperand()->getName() ==
               "llvm.nvvm.tcgen05.wait.ld") {
      return false;
    }
  }
  return true;
}

/// The width of a type that fits a PTX register, or else 0.
static unsigned getRegisterBits(const Type *type) {
  unsigned bits = type->isPointerTy() ? 64 : type->getPrimitiveSizeInBits();
  return bits <= 64 ? bits : 0;
}

Error Assembly::assignSlots(const CallInst &call) {
  Type *returned = call.getType();
  SmallVector<Type *> types;
  if (returned->isStructTy())
    append_range(types, returned->subtypes());
  else if (!returned->isVoidTy())
    types.push_back(returned);
  unsigned results = types.size();
  for (const Value *argument : call.args())
    types.push_back(argument->getType());
  for (Type *type : types) {
    if (!getRegisterBits(type))
      return createStringError("an operand does not fit a PTX register");
    operands.push_back(
        Operand::getRegister(slotCount++, getRegisterBits(type)));
  }

  InlineAsm::ConstraintInfoVector constraints;
  if (auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand()))
    constraints = assembly->ParseConstraints();
  for (auto [index, constraint] : enumerate(constraints)) {
    if (constraint.isIndirect)
      return createStringError("memory constraints are not emulated");
    if (constraint.hasMatchingInput())
      tied.push_back(operands[constraint.MatchingInput] = operands[index]);
  }

  for (auto [argument, operand] :
       zip_equal(call.args(), drop_begin(operands, results))) {
    argumentSlots.push_back(operand.slot);
    auto *constant = dyn_cast<ConstantInt>(argument);
    if (constant && operand.slot >= results)
      operand = Operand::getImmediate(constant->getZExtValue());
  }
  return Error::success();
}

Error Assembly::append(const CallInst &call, Statement statement,
                       StringRef location) {
  Step &step = steps.emplace_back();
  step.site.text = (statement.spelling + " (" + location + ")").str();
  step.guard = statement.guard;
  step.destination = statement.destination;

  StringRef spelling = statement.spelling;
  bool waitsForLoads = spelling.starts_with("tcgen05.wait::ld");
  if (waitsForLoads)
    tokens = std::max(tokens, Tokens::Resolves);
  if (spelling.starts_with("tcgen05.ld") && hasTiedWait(call)) {
    statement.givesTokens = true;
    tokens = Tokens::Produces;
  }
  if (waitsForLoads || spelling.starts_with("wgmma.wait_group")) {
    statement.operands.push_back({Operand::Kind::Vector});
    statement.operands.back().elements = tied;
  }
  if (statement.destination) {
    statement.take("uni");
    step.action = [](Thread &) {};
  } else if (Decoder *decoder = findDecoder(statement.opcode)) {
    step.action = decoder(statement);
  }
  if (!step.action || !statement.modifiers.empty())
    return createStringError("unknown instruction or operands: " + spelling);
  usesFlags |= statement.usesFlags;

  if (!spelling.starts_with("wgmma."))
    return Error::success();
  tokens = std::max(tokens, Tokens::Forwards);
  if (!spelling.starts_with("wgmma.mma_async"))
    return Error::success();
  tokens = Tokens::Produces;

  // The accumulator, and A if it is in registers.
  SmallVector<const Value *> inputs;
  for (const Operand &matrix : ArrayRef(statement.operands).take_front(2))
    for (const Operand &element : matrix.elements)
      if (auto slot = find(argumentSlots, element.slot);
          element.kind == Operand::Kind::Register &&
          slot != argumentSlots.end())
        inputs.push_back(call.getArgOperand(slot - argumentSlots.begin()));
  if (const Instruction *writer = findUnfencedWrite(call, inputs))
    step.action = [opcode = writer->getOpcodeName()](Thread &thread) {
      thread.fail("no wgmma.fence comes after the " + Twine(opcode) +
                  " that writes one of its registers");
    };
  return Error::success();
}

Error Assembly::decode(const CallInst &call, StringRef text, StringRef location,
                       Generation generation) {
  if (Error error = assignSlots(call))
    return error;
  auto statements = parsePTX(text, operands, slotCount);
  if (!statements)
    return statements.takeError();
  // Empty assembly only pins registers.
  if (statements->empty())
    tokens = Tokens::Forwards;
  for (Statement &statement : *statements) {
    if (findOnlyGeneration(statement).value_or(generation) != generation)
      return createStringError(
          statement.spelling + " needs " +
          (generation == Generation::Hopper ? "sm_100a" : "sm_90a"));
    if (Error error = append(call, std::move(statement), location))
      return error;
  }
  operands = {};
  return Error::success();
}

void Assembly::execute(Thread &thread) const {
  for (size_t next = 0; next < steps.size();) {
    const Step &step = steps[next++];
    if (step.guard && !read(thread, *step.guard))
      continue;
    thread.site = &step.site;
    thread.block->scheduler.step(thread);
    step.action(thread);
    next = step.destination.value_or(next);
  }
}

Expected<std::unique_ptr<Operation>>
nvidia::decodeAssembly(const CallInst &call, StringRef location,
                       Generation generation) {
  std::optional<std::string> text;
  if (auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand()))
    text = assembly->getAsmString();
  else if (!(text = spellIntrinsic(call)))
    return createStringError("a call of '" +
                             call.getCalledOperand()->getName() +
                             "' is not emulated");
  auto assembly = std::make_unique<Assembly>();
  if (Error error = assembly->decode(call, *text, location, generation))
    return std::move(error);
  return assembly;
}
