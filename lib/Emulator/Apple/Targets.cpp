//===- Targets.cpp - apple-m1 and apple-m5 --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Threadgroup.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"

using namespace fa_mlir;
using namespace fa_mlir::emulator;
using llvm::Expected;
using llvm::StringRef;

/// Keeps the number of each instruction for messages.
static void notePositions(llvm::Function &function) {
  llvm::LLVMContext &context = function.getContext();
  unsigned position = 0;
  for (llvm::Instruction &instruction : llvm::instructions(function))
    instruction.setMetadata(
        Target::kPositionKind,
        llvm::MDNode::get(
            context, llvm::MDString::get(context, std::to_string(++position))));
}

namespace {

class AppleTarget final : public Target {
public:
  AppleTarget(StringRef name, apple::Chip chip)
      : Target({.name = name,
                .architecture = "air64",
                .waveSize = apple::kSimdSize,
                .maxBlockThreads = 1024,
                .maxClusterBlocks = 1,
                .sharedBegin = 0,
                .maxSharedBytes = 32 * 1024}),
        chip(chip) {}

  /// The struct of scalars, which is constant memory, is on a thread's stack.
  Space getSpace(unsigned addressSpace) const override {
    return addressSpace == apple::kDevice        ? Space::Global
           : addressSpace == apple::kThreadgroup ? Space::Shared
                                                 : Space::Generic;
  }

  Expected<StringRef> unpack(StringRef bytes, StringRef kernel) const override {
    return bytes.starts_with("MTLB") ? apple::readMetallib(bytes, kernel)
                                     : bytes;
  }

  bool isKernel(const llvm::Function &function) const override {
    return apple::isListedKernel(function);
  }

  Expected<llvm::Function *> adapt(llvm::Function &kernel) const override {
    llvm::for_each(*kernel.getParent(), notePositions);
    if (llvm::Error error = apple::lowerLibrary(*kernel.getParent(), chip))
      return error;
    return apple::bindArguments(kernel);
  }

  /// `adapt` has refused every call of something other than a named function.
  Expected<std::unique_ptr<Operation>>
  decode(const llvm::CallInst &call, StringRef location) const override {
    StringRef name = call.getCalledFunction()->getName();
    std::unique_ptr<apple::Builtin> builtin;
    if (name.consume_front(apple::kOwnPrefix))
      builtin = call.getType()->isVectorTy() ? apple::decodeProduct(call)
                                             : apple::decodePosition(name);
    else if (llvm::Error error =
                 apple::decodeCollective(call).moveInto(builtin))
      return error;
    builtin->site.text = (name + " (" + location + ")").str();
    return builtin;
  }

  std::unique_ptr<Block> createBlock(Cluster &cluster,
                                     unsigned rank) const override {
    return std::make_unique<apple::Threadgroup>(cluster, rank);
  }

private:
  apple::Chip chip;
};

} // namespace

const Target &emulator::getAppleM1() {
  static const AppleTarget target("apple-m1", apple::Chip::M1);
  return target;
}

const Target &emulator::getAppleM5() {
  static const AppleTarget target("apple-m5", apple::Chip::M5);
  return target;
}
