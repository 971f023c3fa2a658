//===- Arguments.cpp - Binds a kernel by its metadata ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Air.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

#include <bitset>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::apple;
using namespace llvm;

//===----------------------------------------------------------------------===//
// Positions
//===----------------------------------------------------------------------===//

namespace {

struct Position {
  StringLiteral name;
  unsigned axes;
  uint32_t (*get)(const Thread &thread, unsigned axis);
};

/// Takes the axis.
class PositionRead final : public Builtin {
public:
  explicit PositionRead(const Position &position) : position(position) {
    argumentSlots = {0};
    slotCount = 1;
  }

private:
  void run(Thread &thread) const override {
    thread.slots[0] = position.get(thread, uint32_t(thread.slots[0]));
  }

  const Position &position;
};

} // namespace

static constexpr Position kPositions[] = {
    {"air.threadgroup_position_in_grid", 3,
     [](const Thread &t, unsigned axis) { return t.block->index[axis]; }},
    {"air.threadgroups_per_grid", 3,
     [](const Thread &t, unsigned axis) { return t.block->grid.size[axis]; }},
    {"air.threads_per_threadgroup", 3,
     [](const Thread &t, unsigned axis) {
       return t.block->grid.blockSize[axis];
     }},
    {"air.thread_position_in_threadgroup", 3,
     [](const Thread &t, unsigned axis) { return t.getCoordinate(axis); }},
    {"air.thread_index_in_threadgroup", 1,
     [](const Thread &t, unsigned) { return t.index; }},
    {"air.thread_index_in_simdgroup", 1,
     [](const Thread &t, unsigned) { return t.index % kSimdSize; }},
    {"air.simdgroup_index_in_threadgroup", 1,
     [](const Thread &t, unsigned) { return t.index / kSimdSize; }}};

static const Position *findPosition(StringRef name) {
  const Position *found = std::ranges::find(kPositions, name, &Position::name);
  return found == std::end(kPositions) ? nullptr : found;
}

std::unique_ptr<Builtin> apple::decodePosition(StringRef name) {
  return std::make_unique<PositionRead>(*findPosition(name));
}

//===----------------------------------------------------------------------===//
// Metadata
//===----------------------------------------------------------------------===//

/// Each of these takes any metadata, and has a value for what it does not find.
static const Metadata *getItem(const Metadata *tuple, unsigned index) {
  const auto *node = dyn_cast_if_present<MDNode>(tuple);
  return node && index < node->getNumOperands() ? node->getOperand(index).get()
                                                : nullptr;
}

static StringRef getText(const Metadata *item) {
  const auto *text = dyn_cast_if_present<MDString>(item);
  return text ? text->getString() : "";
}

static uint64_t getNumber(const Metadata *item) {
  const auto *number = mdconst::dyn_extract_or_null<ConstantInt>(item);
  return number ? number->getLimitedValue(UINT32_MAX) : UINT32_MAX;
}

/// Returns the item after `key`.
static const Metadata *lookup(const Metadata *tuple, StringRef key) {
  for (unsigned index = 0; const Metadata *item = getItem(tuple, index);
       ++index)
    if (getText(item) == key)
      return getItem(tuple, index + 1);
  return nullptr;
}

static const MDNode *findListing(const Function &function) {
  if (auto *kernels = function.getParent()->getNamedMetadata("air.kernel"))
    for (const MDNode *listing : kernels->operands())
      if (mdconst::dyn_extract_or_null<Function>(getItem(listing, 0)) ==
          &function)
        return listing;
  return nullptr;
}

bool apple::isListedKernel(const Function &function) {
  return findListing(function);
}

//===----------------------------------------------------------------------===//
// Binding
//===----------------------------------------------------------------------===//

namespace {

/// Computes a kernel's arguments from stand-ins for the parameters of a launch,
/// whose number and types become known only on the way.
class Binder {
public:
  Binder(Module &module, BasicBlock &block) : module(module), b(&block) {}

  Expected<Value *> bind(const Argument &argument, const Metadata *description);

  /// What stands in for each parameter, by its place in the launch's list.
  std::map<unsigned, Instruction *> parameters;

private:
  Expected<Value *> addParameter(StringRef name, Type *type);
  Expected<Value *> bindPosition(const Position &position, Type *type);
  Expected<Value *> bindScalars(const Metadata *description, Type *type);

  Module &module;
  IRBuilder<> b;
  std::bitset<31> buffers;
  bool hasThreadgroupMemory = false;
};

} // namespace

Expected<Value *> Binder::addParameter(StringRef name, Type *type) {
  unsigned place = 0;
  if (!name.starts_with("arg") || name.drop_front(3).getAsInteger(10, place) ||
      parameters.contains(place))
    return createStringError("has the name '" + name +
                             "', but needs an 'argN' of its own, to take "
                             "parameter N of a launch");
  return parameters[place] = b.Insert(new FreezeInst(PoisonValue::get(type)));
}

Expected<Value *> Binder::bindPosition(const Position &position, Type *type) {
  auto *vector = dyn_cast<FixedVectorType>(type);
  unsigned axes = vector ? vector->getNumElements() : 1;
  Type *element = type->getScalarType();
  if (axes > position.axes ||
      !(element->isIntegerTy(16) || element->isIntegerTy(32)))
    return createStringError("must have at most " + Twine(position.axes) +
                             " integers of 16 or 32 bits");
  FunctionCallee read = module.getOrInsertFunction(
      (kOwnPrefix + position.name).str(), b.getInt32Ty(), b.getInt32Ty());
  Value *result = PoisonValue::get(type);
  for (unsigned axis = 0; axis < axes; ++axis) {
    Value *value = b.CreateTrunc(b.CreateCall(read, b.getInt32(axis)), element);
    result = vector ? b.CreateInsertElement(result, value, axis) : value;
  }
  return result;
}

/// A field has five items: offset, size, array length, type and name.
Expected<Value *> Binder::bindScalars(const Metadata *description, Type *type) {
  constexpr uint64_t kMaxBytes = 4096;
  const Metadata *fields = lookup(description, "air.struct_type_info");
  uint64_t bytes = getNumber(lookup(description, "air.arg_type_size"));
  if (!fields || bytes > kMaxBytes)
    return createStringError("is constant, so must be a struct of at most " +
                             Twine(kMaxBytes) + " bytes");
  AllocaInst *storage = b.CreateAlloca(ArrayType::get(b.getInt8Ty(), bytes));
  storage->setAlignment(Align(16));
  for (unsigned item = 0; getItem(fields, item); item += 5) {
    uint64_t offset = getNumber(getItem(fields, item));
    uint64_t size = getNumber(getItem(fields, item + 1));
    if ((size != 4 && size != 8) || offset % size || offset + size > bytes)
      return createStringError("has a field of " + Twine(size) + " bytes at " +
                               Twine(offset) +
                               ", but each must have 4 or 8, "
                               "and be aligned within the struct");
    Expected<Value *> value =
        addParameter(getText(getItem(fields, item + 4)), b.getIntNTy(8 * size));
    if (!value)
      return value;
    b.CreateStore(*value, b.CreatePtrAdd(storage, b.getInt64(offset)));
  }
  return b.CreateAddrSpaceCast(storage, type);
}

Expected<Value *> Binder::bind(const Argument &argument,
                               const Metadata *description) {
  Type *type = argument.getType();
  StringRef kind = getText(getItem(description, 1));
  if (getNumber(getItem(description, 0)) != argument.getArgNo())
    return createStringError("is not described in its place in air.kernel");
  if (const Position *position = findPosition(kind))
    return bindPosition(*position, type);
  if (kind != "air.buffer")
    return createStringError("is an '" + kind + "', which is not emulated");

  uint64_t space = getNumber(lookup(description, "air.address_space"));
  if (!type->isPointerTy() || type->getPointerAddressSpace() != space ||
      space < kDevice || space > kThreadgroup)
    return createStringError(
        "must point to the address space that it names, from 1 to 3");
  uint64_t location = getNumber(lookup(description, "air.location_index"));
  if (space == kThreadgroup) {
    if (location != 0 || std::exchange(hasThreadgroupMemory, true))
      return createStringError(
          "must be the only one in threadgroup memory, at index 0");
    return new GlobalVariable(module, b.getInt8Ty(), /*isConstant=*/false,
                              GlobalValue::ExternalLinkage, nullptr, "dynamic",
                              nullptr, GlobalValue::NotThreadLocal, space);
  }
  if (location >= buffers.size() || buffers[location])
    return createStringError("has the index " + Twine(location) +
                             ", but needs its own below " +
                             Twine(buffers.size()));
  buffers[location] = true;
  if (space == kConstant)
    return bindScalars(description, type);
  return addParameter(getText(lookup(description, "air.arg_name")), type);
}

Expected<Function *> apple::bindArguments(Function &kernel) {
  Module &module = *kernel.getParent();
  LLVMContext &context = module.getContext();
  const Metadata *descriptions = getItem(findListing(kernel), 2);
  if (getItem(descriptions, kernel.arg_size()))
    return createStringError("air.kernel describes more than its " +
                             Twine(kernel.arg_size()) + " arguments");

  // The draft owns the block until the parameters are known.
  Type *nothing = Type::getVoidTy(context);
  Function *draft = Function::Create(FunctionType::get(nothing, false),
                                     GlobalValue::InternalLinkage, "", module);
  BasicBlock *block = BasicBlock::Create(context, "", draft);
  Binder binder(module, *block);
  SmallVector<Value *> arguments;
  for (const Argument &argument : kernel.args()) {
    Expected<Value *> value =
        binder.bind(argument, getItem(descriptions, argument.getArgNo()));
    if (!value)
      return createStringError("argument " + Twine(argument.getArgNo()) + " " +
                               toString(value.takeError()));
    arguments.push_back(*value);
  }
  CallInst::Create(&kernel, arguments, "", block);
  ReturnInst::Create(context, block);

  SmallVector<Type *> types;
  for (auto [place, parameter] : binder.parameters) {
    if (place != types.size())
      return createStringError("no buffer or field has the name 'arg" +
                               Twine(types.size()) + "'");
    types.push_back(parameter->getType());
  }
  Function *entry = Function::Create(FunctionType::get(nothing, types, false),
                                     GlobalValue::InternalLinkage,
                                     kOwnPrefix + "kernel", module);
  entry->splice(entry->end(), draft);
  draft->eraseFromParent();
  for (auto [place, parameter] : binder.parameters) {
    parameter->replaceAllUsesWith(entry->getArg(place));
    parameter->eraseFromParent();
  }
  return entry;
}
